//! Tells an edit from a zone file that parses but was cut short, or is not the one that was meant.

use config::{MaxShrink, Percent};
use snapshot::ZoneVersion;
use wire::nsec3::{Hash, Nsec3};
use wire::{Name, NameArray, Rtype, bitmap};
use zone::{Node, ZoneRead, active_nsec3_params};

use crate::commit::plan::{Planner, has_signed_soa};

/// A smaller zone often loses half of its records to an ordinary edit.
const MIN_RECORDS: u64 = 100;

impl Planner<'_> {
    /// Compares a file with the served version, for a zone that holds nothing but its file.
    pub(super) fn compare_with_served(&mut self, current: &ZoneVersion, file: &dyn ZoneRead) {
        if self.keys.is_some() {
            return self.look_for_cut(&*self.served_source(current), file);
        }
        self.judge_size(|| current.tally().records, file);
        if self.settings.max_shrink == Some(MaxShrink::Off) {
            return;
        }
        if !has_signed_soa(current) {
            let keys = &self.metadata.provenance.keys;
            if has_signed_soa(file)
                && file.node(file.apex()).is_some_and(|it| keys.has_key_at(it.view()))
            {
                self.doubt = Some("the file has a key of ours from before `unsign`".into());
            }
        } else if !has_signed_soa(file) {
            // `verify` refuses such a file, so whoever has just turned that off means it.
            if !self.metadata.is_verified {
                self.doubt = Some("the file is unsigned, and the served version is signed".into());
            }
        } else if let Err(fault) = check_chain(file)
            && check_chain(current).is_ok()
        {
            self.doubt = Some(format!("the signed file looks cut short: {fault}"));
        }
    }

    /// Compares a file with what it held before, which leaves out updates and our signatures.
    pub(super) fn look_for_cut(&mut self, before: &dyn ZoneRead, file: &dyn ZoneRead) {
        self.judge_size(|| count_records(before), file);
    }

    fn judge_size(&mut self, before: impl FnOnce() -> u64, file: &dyn ZoneRead) {
        self.doubt = self.doubt_of_size(before, file).or(self.doubt.take());
    }

    pub(super) fn doubt_of_size(
        &self,
        before: impl FnOnce() -> u64,
        file: &dyn ZoneRead,
    ) -> Option<String> {
        let (limit, least) = match self.settings.max_shrink {
            Some(MaxShrink::Off) => return None,
            // A catalog's limit counts its members' records alone.
            Some(MaxShrink::At(_)) if self.is_consumer() => return None,
            Some(MaxShrink::At(limit)) => (limit, 0),
            None => (Percent::HALF, MIN_RECORDS),
        };
        describe_shrinkage(Some(before()).filter(|&it| it >= least)?, count_records(file), limit)
    }

    fn is_consumer(&self) -> bool {
        self.zone.config().is_ok_and(|it| it.catalog(config::CatalogRole::Consumer).is_some())
    }
}

pub(super) fn describe_shrinkage(before: u64, after: u64, limit: Percent) -> Option<String> {
    (after < before && limit.is_reached_by(before - after, before)).then(|| {
        format!("the new version has {after} of {before} records, and max-shrink is {limit}")
    })
}

fn count_records(zone: &dyn ZoneRead) -> u64 {
    let (mut count, mut nodes) = (0, zone.nodes());
    while let Some(node) = nodes.next() {
        count += node.records().count() as u64;
    }
    count
}

/// Checks that each NSEC or NSEC3 record leads to the next, and that signed names lack nothing. It
/// neither hashes nor verifies, so that every reload can afford it.
fn check_chain(zone: &dyn ZoneRead) -> Result<(), String> {
    let apex = zone.node(zone.apex());
    let params = apex.as_ref().and_then(|apex| active_nsec3_params(apex.view()));
    let (mut listed, mut present) = (SetCounts::default(), SetCounts::default());
    let mut next_of = |node: Node<'_>| -> Option<NameArray> {
        let Some(params) = params else {
            return Some(Name::split(node.rrset(Rtype::NSEC)?.first()?).ok()?.0.into());
        };
        let Some(links) = node.rrset(Rtype::NSEC3) else {
            present.add(node.rrsets().map(|set| set.rtype()));
            return None;
        };
        let link = links.rdatas().filter_map(Nsec3::parse).find(|link| link.params == params)?;
        listed.add(bitmap::types(link.bitmap));
        NameArray::child(&Hash(link.next.try_into().ok()?).label(), zone.apex()).ok()
    };
    let broken = |next: &Name| format!("the chain of NSEC or NSEC3 records lacks `{next}`");
    let (mut ends, mut nodes) = (None::<(NameArray, NameArray)>, zone.nodes());
    while let Some(node) = nodes.next() {
        let next = next_of(node);
        check_signed_name(node, zone.apex(), next.is_some())?;
        match (&mut ends, next) {
            (_, None) => {}
            (None, Some(next)) => ends = Some((node.owner.into(), next)),
            (Some((_, expected)), Some(next)) if **expected == *node.owner => *expected = next,
            (Some((_, expected)), Some(_)) => return Err(broken(expected)),
        }
    }
    if present.signed < listed.signed || present.delegations < listed.delegations {
        return Err("it lacks RRsets that its NSEC3 records list".into());
    }
    match ends {
        Some((first, expected)) if *first == *expected => Ok(()),
        Some((_, expected)) => Err(broken(&expected)),
        None => Err("it has no chain of NSEC or NSEC3 records".into()),
    }
}

/// What NSEC3 records list, or what the names hold. Counts can be compared without hashing.
#[derive(Default)]
struct SetCounts {
    /// The sets at names that have a signature.
    signed: u64,
    delegations: u64,
}

impl SetCounts {
    fn add(&mut self, types: impl Iterator<Item = Rtype>) {
        let (mut sets, mut is_signed) = (0, false);
        for rtype in types {
            is_signed |= rtype == Rtype::RRSIG;
            sets += u64::from(rtype != Rtype::RRSIG);
            self.delegations += u64::from(rtype == Rtype::NS);
        }
        self.signed += if is_signed { sets } else { 0 };
    }
}

fn check_signed_name(node: Node<'_>, apex: &Name, is_link: bool) -> Result<(), String> {
    let owner = node.owner;
    if !is_link && node.rrsets().all(|set| set.rtype() != Rtype::RRSIG) {
        return Ok(());
    }
    // At a delegation, only these two are the parent's to sign (RFC 4035 §2.2).
    let is_cut = owner != apex && node.has(Rtype::NS);
    let types = node.rrsets().map(|set| set.rtype()).filter(|&rtype| rtype != Rtype::RRSIG);
    let mut to_sign = types.filter(|rtype| !is_cut || matches!(*rtype, Rtype::DS | Rtype::NSEC));
    if let Some(rtype) = to_sign.find(|&rtype| node.signatures(rtype).is_none()) {
        return Err(format!("`{owner} {rtype}` has no signature"));
    }
    let nsec = node.rrset(Rtype::NSEC).and_then(|set| Name::split(set.first()?).ok());
    let mut listed = nsec.into_iter().flat_map(|(_, types)| bitmap::types(types));
    match listed.find(|&rtype| rtype != Rtype::RRSIG && !node.has(rtype)) {
        Some(rtype) => Err(format!("`{owner} {rtype}` is missing, though its NSEC lists it")),
        None => Ok(()),
    }
}
