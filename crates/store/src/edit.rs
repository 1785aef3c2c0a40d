//! What a commit does to one zone.

use std::time::SystemTime;

use snapshot::ZoneVersion;
use wire::{Name, NameBuf, Rtype, Soa};
use zone::{Changeset, ZoneRead};

use crate::error::{Error, Result};
use crate::record::{Action, Facts, Operation, Reason, Timers, key_of};
use crate::stage::Staged;

/// Whatever an edit does not set stays as it is.
#[derive(Clone)]
#[must_use]
pub struct Edit {
    pub(crate) apex: NameBuf,
    pub(crate) work: Work,
    note: Option<Vec<u8>>,
    timers: Option<Timers>,
    pub(crate) has_updates: Option<bool>,
    pub(crate) foreseen: Option<(ZoneVersion, ZoneVersion)>,
}

#[derive(Clone)]
pub(crate) enum Work {
    /// An action that needs no content.
    Plain(Action),
    Replace(Reason, Staged),
    Change(Reason, Vec<Changeset>),
}

/// What the history of a zone says of a new version, and how much of it is kept.
#[derive(Clone, Copy, Debug)]
pub struct Why<'a> {
    pub cause: &'a str,
    /// In bytes. Unless it is 0, the version before this one is kept whatever its size.
    pub history_size: u64,
}

impl Edit {
    /// Creates the zone, without content, if the store does not have it.
    pub fn new(apex: &Name) -> Self {
        let work = Work::Plain(Action::Create);
        Self {
            apex: apex.into(),
            work,
            note: None,
            timers: None,
            has_updates: None,
            foreseen: None,
        }
    }

    /// Forgets the zone, with its note and history.
    pub fn delete(apex: &Name) -> Self {
        Self { work: Work::Plain(Action::Delete), ..Self::new(apex) }
    }

    pub fn replace(self, zone: Staged, why: Why<'_>) -> Self {
        Self { work: Work::Replace(why.into(), zone), ..self }
    }

    /// Applies all of `changes` in turn, or none. Each becomes a step of history.
    pub fn change(self, changes: Vec<Changeset>, why: Why<'_>) -> Self {
        Self { work: Work::Change(why.into(), changes), ..self }
    }

    /// Promises that the changes are exact, and turn `before` into `after`. If the store still has
    /// `before`, that saves applying them again.
    pub fn foreseeing(self, before: ZoneVersion, after: ZoneVersion) -> Self {
        Self { foreseen: Some((before, after)), ..self }
    }

    /// Drops the content and the history.
    pub fn clear(self) -> Self {
        Self { work: Work::Plain(Action::Clear), ..self }
    }

    pub fn note(self, note: Vec<u8>) -> Self {
        Self { note: Some(note), ..self }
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
        Operation { key: key_of(&self.apex), action, note: self.note.clone(), timers, has_updates }
    }

    /// What history shows of `version`, if that can be this zone's content.
    pub(crate) fn facts(&self, version: &ZoneVersion) -> Result<Facts> {
        if *version.apex() != *self.apex {
            return Err(Error::WrongZone(self.apex.clone()));
        }
        let serial = version.serial().ok_or_else(|| Error::NoSoa(self.apex.clone()))?;
        Ok(Facts { serial: serial.0, records: version.tally().records })
    }
}

impl Facts {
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

impl From<Why<'_>> for Reason {
    fn from(why: Why<'_>) -> Self {
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        Self { time, cause: why.cause.into(), history_size: why.history_size }
    }
}
