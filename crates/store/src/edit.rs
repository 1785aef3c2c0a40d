//! What a commit does to one zone.

use snapshot::ZoneVersion;
use wire::ZoneName;
use wire::{Rtype, Soa};
use zone::{Changeset, ZoneRead};

use crate::bases::BaseContent;
use crate::error::{Error, Result};
use crate::record::{AUTHOR_MARK, Action, Operation, Reason, Timers, VersionInfo, key_of};
use crate::stage::Staged;
use crate::store::Entry;

/// Whatever an edit does not set stays as it is.
#[derive(Clone)]
#[must_use]
pub struct Edit {
    pub(crate) apex: ZoneName,
    pub(crate) work: Work,
    metadata: Option<Vec<u8>>,
    timers: Option<Timers>,
    pub(crate) has_updates: Option<bool>,
    /// The bases to keep, or with `None` to drop, in the order of the calls.
    pub(crate) bases: Vec<(u128, Option<BaseContent>)>,
}

#[derive(Clone)]
pub(crate) enum Work {
    /// An action that needs no content.
    Plain(Action),
    Replace(Reason, Staged),
    Change {
        reason: Reason,
        changes: Vec<Changeset>,
        /// The versions before and after the changes, if the caller has both.
        known_versions: Option<(ZoneVersion, ZoneVersion)>,
    },
}

/// What the history of a zone says of a new version, and how much of it is kept.
#[derive(Clone, Copy, Debug)]
pub struct HistoryOptions<'a> {
    pub cause: &'a str,
    /// Who asked for it, if that is known.
    pub author: Option<&'a str>,
    /// In seconds since 1970.
    pub time: u64,
    /// In bytes. Unless it is 0, the version before this one is kept whatever its size.
    pub history_size: u64,
}

impl Edit {
    /// Creates the zone, without content, if the store does not have it.
    pub fn new(apex: &ZoneName) -> Self {
        let work = Work::Plain(Action::Create);
        Self {
            apex: apex.into(),
            work,
            metadata: None,
            timers: None,
            has_updates: None,
            bases: Vec::new(),
        }
    }

    /// Forgets the zone, with its metadata and history. Its bases stay until they are dropped.
    pub fn delete(apex: &ZoneName) -> Self {
        Self { work: Work::Plain(Action::Delete), ..Self::new(apex) }
    }

    pub fn replace(self, zone: Staged, why: HistoryOptions<'_>) -> Self {
        Self { work: Work::Replace(why.into(), zone), ..self }
    }

    /// Applies all of `changes` in turn, or none. Each becomes a step of history.
    pub fn change(self, changes: Vec<Changeset>, why: HistoryOptions<'_>) -> Self {
        Self { work: Work::Change { reason: why.into(), changes, known_versions: None }, ..self }
    }

    /// Promises that the changes are exact, and turn `before` into `after`. If the store still has
    /// `before`, that saves applying them again. Call it after [`Edit::change`].
    pub fn with_versions(mut self, before: ZoneVersion, after: ZoneVersion) -> Self {
        if let Work::Change { known_versions, .. } = &mut self.work {
            *known_versions = Some((before, after));
        }
        self
    }

    /// Drops the content and the history.
    pub fn clear(self) -> Self {
        Self { work: Work::Plain(Action::Clear), ..self }
    }

    /// Sets the caller's own bytes about the zone.
    pub fn metadata(self, metadata: Vec<u8>) -> Self {
        Self { metadata: Some(metadata), ..self }
    }

    /// Keeps a version for [`Store::base`](crate::Store::base), in place of any that has this id.
    pub fn keep_base(mut self, id: u128, content: BaseContent) -> Self {
        self.bases.push((id, Some(content)));
        self
    }

    /// Forgets a base, if the store has it.
    pub fn drop_base(mut self, id: u128) -> Self {
        self.bases.push((id, None));
        self
    }

    pub fn timers(self, timers: Timers) -> Self {
        Self { timers: Some(timers), ..self }
    }

    /// Says whether the zone holds changes that its source does not.
    pub fn has_updates(self, has_updates: bool) -> Self {
        Self { has_updates: Some(has_updates), ..self }
    }

    pub(crate) fn operation(&self, action: Action) -> Operation {
        let Self { timers, has_updates, .. } = *self;
        Operation {
            key: key_of(&self.apex),
            action,
            metadata: self.metadata.clone(),
            timers,
            has_updates,
        }
    }

    pub(crate) fn entry_after(
        &self,
        apex: ZoneName,
        old: Option<Entry>,
        version: Option<ZoneVersion>,
    ) -> Entry {
        let old = old.as_ref();
        Entry {
            apex,
            metadata: self
                .metadata
                .as_ref()
                .or(old.map(|it| &it.metadata))
                .cloned()
                .unwrap_or_default(),
            timers: self.timers.or(old.and_then(|it| it.timers)),
            has_updates: self.has_updates.or(old.map(|it| it.has_updates)).unwrap_or(false),
            is_damaged: version.is_none() && old.is_some_and(|it| it.is_damaged),
            version,
        }
    }

    /// What history shows of `version`, if that can be this zone's content.
    pub(crate) fn info(&self, version: &ZoneVersion) -> Result<VersionInfo> {
        if *version.apex() != *self.apex {
            return Err(Error::WrongZone(self.apex.clone()));
        }
        let serial = version.serial().ok_or_else(|| Error::NoSoa(self.apex.clone()))?;
        Ok(VersionInfo { serial: serial.0, records: version.tally().records })
    }
}

impl VersionInfo {
    pub(crate) fn after(self, exact: &Changeset) -> Self {
        let soa = exact.added.iter().find(|record| record.rtype == Rtype::SOA);
        Self {
            serial: soa
                .and_then(|soa| Soa::parse(&soa.rdata))
                .map_or(self.serial, |soa| soa.serial.0),
            records: self.records + exact.added.len() as u64 - exact.removed.len() as u64,
        }
    }
}

impl From<HistoryOptions<'_>> for Reason {
    fn from(why: HistoryOptions<'_>) -> Self {
        let author = why.author.map(|author| format!("{AUTHOR_MARK}{author}")).unwrap_or_default();
        Self {
            time: why.time,
            cause: [why.cause, &author].concat(),
            history_size: why.history_size,
        }
    }
}
