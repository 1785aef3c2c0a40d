//! What the answers of the parent's servers come to.

use std::net::SocketAddr;

use dnssec::{Dnskey, KeyIds};
use kasp::ParentView;
use wire::{Name, Record, Rtype, Soa};

use crate::events::question::Answer;
use crate::registry::keys::LOCAL_PARENT;

pub(super) struct ParentDs {
    /// Present if each server has answered.
    pub(super) view: Option<ParentView>,
    /// Which server has not, or how they differ.
    pub(super) error: Option<String>,
}

/// One server's DS set.
#[derive(Default)]
struct DsSet {
    keys: KeyIds,
    has_other_ds: bool,
    /// Of the set, or of its denial.
    ttl: u32,
}

impl ParentDs {
    /// Gives nothing if no server was asked.
    pub(super) fn of<'a>(
        apex: &Name,
        dnskeys: &[Dnskey],
        answers: impl Iterator<Item = (SocketAddr, Answer<'a>)>,
        after_request: Option<u32>,
    ) -> Option<Self> {
        let (mut sets, mut errors) = (Vec::new(), Vec::new());
        for (address, answer) in answers {
            let address =
                if address == LOCAL_PARENT { "this server".into() } else { address.to_string() };
            match answer {
                Ok(records) => sets.push((address, DsSet::of(apex, dnskeys, records))),
                Err(error) => errors.push(format!("{address}: {error}")),
            }
        }
        if !errors.is_empty() {
            return Some(Self { view: None, error: Some(errors.join("; ")) });
        }
        let all = || sets.iter().map(|(_, set)| set);
        let is_denied = all().all(DsSet::is_empty);
        let servers = Vec::from_iter(sets.iter().map(|(address, _)| &**address));
        let view = ParentView {
            at_all: all().map(|it| it.keys.clone()).reduce(|a, b| &a & &b)?,
            at_any: all().flat_map(|it| &it.keys).copied().collect(),
            has_other_ds: all().any(|it| it.has_other_ds),
            ttl: all().filter(|it| is_denied || !it.is_empty()).map(|it| it.ttl).max()?,
            after_request,
            evidence: format!("asked of {}", servers.join(", ")),
        };
        let error = (view.at_all != view.at_any).then(|| {
            let lines = sets.iter().map(|(address, set)| format!("{address} has {}", set.words()));
            format!("its servers differ: {}", Vec::from_iter(lines).join(", "))
        });
        Some(Self { view: Some(view), error })
    }
}

impl DsSet {
    fn of(apex: &Name, dnskeys: &[Dnskey], records: &[Record]) -> Self {
        let mut set = Self::default();
        for record in records.iter().filter(|it| it.rtype == Rtype::DS) {
            let key = dnskeys.iter().find(|key| key.matches_ds(apex, &record.rdata));
            set.keys.extend(key.map(Dnskey::id));
            set.has_other_ds |= key.is_none();
            set.ttl = set.ttl.max(record.ttl);
        }
        if let Some(soa) = records.iter().find(|it| it.rtype == Rtype::SOA && set.is_empty()) {
            set.ttl = soa.ttl.min(Soa::parse(&soa.rdata).map_or(0, |soa| soa.minimum));
        }
        set
    }

    fn is_empty(&self) -> bool {
        self.keys.is_empty() && !self.has_other_ds
    }

    fn words(&self) -> String {
        let ours = self.keys.iter().map(|key| format!("the DS of key {key}"));
        let other = self.has_other_ds.then(|| "a DS that matches no key".into());
        match self.is_empty() {
            true => "no DS".into(),
            false => Vec::from_iter(ours.chain(other)).join(" and "),
        }
    }
}
