//! Records that the store keeps beside a zone, and commits with it: what a view changes, and which
//! of its sets are derived.
//!
//! To the store a layer is a zone. Its records are wrapped, one set of a private type for each
//! part, so that no check or chain takes them for what they are.

use std::sync::Arc;

use image::ZoneImage;
use snapshot::ZoneVersion;
use store::{Edit, HistoryOptions, Store};
use wire::{Name, NameBuf, Record, Rtype, Serial, Soa, ZoneName};
use zone::{Changeset, SetKey, Zone, ZoneRead};

use crate::error::ZoneError;
use crate::rrsets::set;

/// No view's name has it.
const SEPARATOR: char = '/';
/// The wrapped record of this type has the entry's tag for a TTL, and its owner as it is spelled.
const HEADER: Rtype = Rtype(0);

/// The numbers are stored, and are for private use (RFC 6895 §3.1).
#[derive(Clone, Copy)]
pub(crate) enum Part {
    ViewFile = 65_280,
    ViewNode = 65_281,
    WantedPtr = 65_282,
    OwnPtr = 65_283,
    WantedDs = 65_284,
    OwnDs = 65_285,
}

/// What one part holds at one name. It may have no records.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Entry {
    pub(crate) tag: u32,
    pub(crate) records: Vec<Record>,
}

pub(crate) struct Layer {
    name: ZoneName,
    stored: Option<ZoneVersion>,
    version: Option<ZoneVersion>,
    /// From the one to the other.
    changes: Vec<Changeset>,
}

pub(crate) fn of_view(zone: &ZoneName, view: &str) -> ZoneName {
    name(zone, &format!("view{SEPARATOR}{view}"))
}

pub(crate) fn of_derived_sets(zone: &ZoneName) -> ZoneName {
    name(zone, "derived")
}

fn name(zone: &ZoneName, kind: &str) -> ZoneName {
    let view = zone.view().map_or("", |view| view);
    ZoneName::new(zone.name(), Some(Arc::new(format!("{view}{SEPARATOR}{kind}"))))
}

pub(crate) fn is_layer(name: &ZoneName) -> bool {
    name.view().is_some_and(|view| view.contains(SEPARATOR))
}

impl From<Vec<Record>> for Entry {
    fn from(records: Vec<Record>) -> Self {
        Self { tag: 0, records }
    }
}

impl Layer {
    /// It is empty if the store lacks it.
    pub(crate) fn open(store: &Store, name: ZoneName) -> Self {
        let stored = store.get(&name).and_then(|entry| entry.version);
        Self { name, version: stored.clone(), stored, changes: Vec::new() }
    }

    pub(crate) fn name(&self) -> &ZoneName {
        &self.name
    }

    pub(crate) fn serial(&self) -> Option<Serial> {
        self.version.as_ref()?.serial()
    }

    pub(crate) fn get(&self, owner: &Name, part: Part) -> Option<Entry> {
        let node = self.version.as_ref()?.node(owner)?;
        let mut records = node.view().rrset(part.rtype())?.rdatas().filter_map(unwrap);
        let (_, tag, owner) = records.next()?;
        let owner = Name::split(owner).ok()?.0;
        let record = |(rtype, ttl, rdata): (_, _, &[u8])| Record {
            owner: owner.into(),
            rtype,
            ttl,
            rdata: rdata.into(),
        };
        Some(Entry { tag, records: records.map(record).collect() })
    }

    /// The names at and below `top` that have an entry, in canonical order.
    pub(crate) fn owners(&self, top: &Name, part: Part) -> Vec<NameBuf> {
        let Some(version) = &self.version else { return Vec::new() };
        let (mut nodes, mut owners) = (version.nodes_from(top), Vec::new());
        while let Some(node) = nodes.next().filter(|node| node.owner.is_within(top)) {
            owners.extend(node.has(part.rtype()).then(|| node.owner.to_owned()));
        }
        owners
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.version.as_ref().is_none_or(|version| version.tally().records <= 1)
    }

    /// Each name and part may come once.
    pub(crate) fn set(
        &mut self,
        entries: Vec<(NameBuf, Part, Option<Entry>)>,
    ) -> Result<(), ZoneError> {
        let mut change = Changeset::default();
        for (owner, part, entry) in entries {
            let old =
                self.version.iter().flat_map(|it| set(it, &owner, SetKey::data(part.rtype())));
            change.removed.extend(old);
            let Some(Entry { tag, records }) = entry else { continue };
            let spelled = records.first().map_or(&owner, |it| &it.owner);
            let records = records.iter().map(|it| (it.rtype, it.ttl, &*it.rdata));
            for (rtype, ttl, rdata) in
                [(HEADER, tag, spelled.as_bytes())].into_iter().chain(records)
            {
                let rdata = [&rtype.0.to_be_bytes()[..], &ttl.to_be_bytes(), rdata].concat();
                if rdata.len() > usize::from(u16::MAX) {
                    return Err(ZoneError::refused(
                        format!("no message could hold `{owner} {rtype}`"),
                        "shorten it",
                    ));
                }
                change.added.push(Record {
                    owner: owner.clone(),
                    rtype: part.rtype(),
                    ttl: 0,
                    rdata: rdata.into(),
                });
            }
        }
        if change.is_empty() { Ok(()) } else { self.apply(&change) }
    }

    pub(crate) fn set_serial(&mut self, serial: Serial) -> Result<(), ZoneError> {
        let removed = Vec::from_iter(self.version()?.soa());
        self.apply(&Changeset { removed, added: vec![self.soa(serial)] })
    }

    /// The layer as it was before `changes`, which lead up to it.
    pub(crate) fn before(&self, changes: &[Changeset]) -> Option<Self> {
        let version = Some(undo(self.version.clone()?, changes)?);
        Some(Self { name: self.name.clone(), stored: None, version, changes: Vec::new() })
    }

    /// All that has been set is one step of its history.
    pub(crate) fn into_edit(
        self,
        store: &Store,
        why: HistoryOptions<'_>,
    ) -> Result<Option<Edit>, ZoneError> {
        let (Some(version), false) = (self.version, self.changes.is_empty()) else {
            return Ok(None);
        };
        let edit = Edit::new(&self.name);
        let Some(stored) = self.stored else {
            return Ok(Some(edit.replace(store.stage(&version)?, why)));
        };
        let change = Changeset::joined(&stored, &self.changes)?.exact(&stored)?;
        Ok(Some(edit.change(vec![change], why).with_versions(stored, version)))
    }

    fn apply(&mut self, change: &Changeset) -> Result<(), ZoneError> {
        let version = self.version()?;
        let exact = change.exact(&version)?;
        self.version =
            Some(if exact.is_empty() { version } else { version.into_applied(&exact)? });
        self.changes.extend(Some(exact).filter(|it| !it.is_empty() || self.stored.is_none()));
        Ok(())
    }

    fn version(&self) -> Result<ZoneVersion, ZoneError> {
        let empty =
            || ZoneImage::compile(&Zone::from_records(&self.name, [self.soa(Serial(0)).view()]));
        let version = self.version.clone().map_or_else(|| empty().map(ZoneVersion::from), Ok);
        version.map_err(|error| ZoneError::GivenUp(error.to_string()))
    }

    fn soa(&self, serial: Serial) -> Record {
        let (primary, mailbox) = (Name::ROOT, Name::ROOT);
        let soa = Soa { primary, mailbox, serial, refresh: 0, retry: 0, expire: 0, minimum: 0 };
        Record { owner: self.name.name().into(), rtype: Rtype::SOA, ttl: 0, rdata: soa.to_rdata() }
    }
}

impl Part {
    fn rtype(self) -> Rtype {
        Rtype(self as u16)
    }
}

/// `version` as it was before the exact `changes`, which lead up to it.
pub(crate) fn undo(version: ZoneVersion, changes: &[Changeset]) -> Option<ZoneVersion> {
    changes
        .iter()
        .rev()
        .try_fold(version, |it, change| it.into_applied(&change.clone().inverse()).ok())
}

fn unwrap(wrapped: &[u8]) -> Option<(Rtype, u32, &[u8])> {
    let (rtype, rest) = wrapped.split_first_chunk()?;
    let (ttl, rdata) = rest.split_first_chunk()?;
    Some((Rtype(u16::from_be_bytes(*rtype)), u32::from_be_bytes(*ttl), rdata))
}
