//! Bases: versions of zones that the caller keeps by id, for a three-way merge.
//!
//! A base is a record like a zone's, under a key that no zone can have. It is never mapped, packed
//! or merged. zonecast 0.1.0 kept each base as an image in `bases/`; those are read and deleted.

use std::collections::BTreeSet;

use snapshot::ZoneVersion;

use crate::changes;
use crate::commit::Request;
use crate::disk::Disk;
use crate::error::{Error, Result};
use crate::record::{Action, Base, Blob, Change, Key, Operation, Reason, VersionInfo};
use crate::shared::Shared;
use crate::stage::Staged;

pub(crate) const FOLDER: &str = "bases";
/// A first label in upper case, which no zone's key has. All bases sort together under it.
pub(crate) const KEY_PREFIX: &[u8] = b"\x04BASE";

/// What [`Edit::keep_base`](crate::Edit::keep_base) keeps.
#[derive(Clone)]
pub enum BaseContent {
    /// The zone's version just before the edit. It shares the zone's files, so nothing is copied.
    Current,
    Staged(Staged),
}

/// The files in `bases/`.
#[derive(Default)]
pub(crate) struct BaseFiles {
    pub(crate) ids: BTreeSet<u128>,
    /// The names of dropped bases and of temporary files, which wait to be deleted.
    unused: Vec<String>,
}

pub(crate) fn is_base(key: &[u8]) -> bool {
    key.starts_with(KEY_PREFIX)
}

fn key(id: u128) -> Key {
    [KEY_PREFIX, format!("\x20{id:032x}\0").as_bytes()].concat().into()
}

fn id_of_key(key: &[u8]) -> Option<u128> {
    let digits = key.strip_prefix(KEY_PREFIX)?.get(1..33)?;
    u128::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}

pub(crate) fn file_name(id: u128) -> String {
    format!("{FOLDER}/{id:032x}.zdb")
}

pub(crate) fn id_of_file(name: &str) -> Option<u128> {
    let id = u128::from_str_radix(name.split(['/', '.']).nth(1)?, 16).ok()?;
    (file_name(id) == name).then_some(id)
}

pub(crate) fn read_file(disk: &dyn Disk, id: u128) -> Result<ZoneVersion> {
    let name = file_name(id);
    let zone = changes::zone_at(&disk.image(&name)?, 0);
    zone.map(ZoneVersion::from).ok_or_else(|| disk.damaged(name, "it holds no zone"))
}

impl Request {
    /// Adds the operations that make the base `id` a compiled zone with these changes.
    pub(crate) fn keep_base(&mut self, id: u128, compiled: Base, changes: &[(u64, Blob)]) {
        // A base has no history, so nothing reads these.
        let reason = Reason { time: 0, cause: String::new(), history_size: 0 };
        let info = VersionInfo { serial: 0, records: 0 };
        self.push(Operation::new(key(id), Action::Replace(reason.clone(), compiled, info)), None);
        if !changes.is_empty() {
            let step = |&(_, blob): &(u64, Blob)| (Change { blob, removed: 0, added: 0 }, info);
            let action = Action::Change(reason, changes.iter().map(step).collect());
            self.push(Operation::new(key(id), action), None);
        }
    }

    pub(crate) fn drop_base(&mut self, id: u128) {
        self.push(Operation::new(key(id), Action::Delete), None);
    }
}

impl Shared {
    pub(crate) fn base(&self, id: u128) -> Result<ZoneVersion> {
        let _reading = self.files_in_use.read_recursive();
        let state = self.state.read();
        let record = state.slot(&key(id)).map(|slot| state.record(slot));
        drop(state);
        match record.as_ref().and_then(|record| record.head.content.as_ref()) {
            Some(content) => self.rebuild(content),
            None if self.base_files.lock().ids.contains(&id) => read_file(&*self.disk, id),
            None => Err(Error::NoBase(id)),
        }
    }

    pub(crate) fn retain_bases(&self, keep: impl Fn(u128) -> bool) -> Result<()> {
        let names = self.disk.listing(FOLDER)?.into_iter().map(|(name, _)| name);
        let (files, others): (Vec<_>, Vec<_>) = names.partition(|name| id_of_file(name).is_some());
        let temporary = others.into_iter().filter(|name| !name.ends_with(".damaged"));
        self.base_files.lock().unused.extend(temporary);
        self.drop_base_files(
            files.iter().filter_map(|name| id_of_file(name)).filter(|&id| !keep(id)),
        );

        let ids: Vec<_> = self.state.read().bases().filter_map(|(key, _)| id_of_key(key)).collect();
        let mut request = Request::default();
        ids.into_iter().filter(|&id| !keep(id)).for_each(|id| request.drop_base(id));
        if request.operations.is_empty() {
            return Ok(());
        }
        match self.submit(request) {
            // A start must need no room. The next start drops these bases.
            Err(error) if error.is_full() => Ok(()),
            result => result.map(drop),
        }
    }

    /// Deletes the files of these bases, and those that had to wait for a backup to end.
    pub(crate) fn drop_base_files(&self, ids: impl IntoIterator<Item = u128>) {
        let ids: Vec<_> = ids.into_iter().collect();
        let mut files = self.base_files.lock();
        for id in ids {
            if files.ids.remove(&id) {
                files.unused.push(file_name(id));
            }
        }
        if !files.unused.is_empty()
            && self.pending_files.is_open()
            && let Some(_deleting) = self.files_in_use.try_write()
        {
            // A file that stays is found again by the next `retain_bases`.
            files.unused.drain(..).for_each(|name| _ = self.disk.remove(&name));
        }
    }
}
