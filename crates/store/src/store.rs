//! The public API of the store.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use budget::Build;
use snapshot::ZoneVersion;
use wire::Serial;
use wire::ZoneName;
use zone::{Changeset, ZoneRead};

use crate::bases::{self, is_base};
use crate::checkpoint::Extra;
use crate::disk::Disk;
use crate::error::{Error, Result};
use crate::manifest::DELTA_VERSION;
use crate::record::{Timers, apex_of, key_of};
use crate::shared::Shared;
use crate::state::{KeyCursor, Slot, State};
use crate::transaction::Transaction;
use crate::{Damage, Edit, Loader, Staged, Step, Tuning, Watch};

/// A locked state folder. Dropping the last clone releases it.
#[derive(Clone)]
pub struct Store {
    pub(crate) owner: Arc<Owner>,
    pub(crate) transaction: Option<Arc<Transaction>>,
}

pub(crate) struct Owner(Shared);

/// One zone, as last committed.
#[derive(Clone)]
pub struct Entry {
    /// In lower case.
    pub apex: ZoneName,
    pub version: Option<ZoneVersion>,
    /// The caller's own. It outlives a damaged image.
    pub metadata: Vec<u8>,
    pub timers: Option<Timers>,
    pub has_updates: bool,
    /// Whether the content was lost to damage, and has not been replaced since.
    pub is_damaged: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Figures {
    /// The journal since the last checkpoint.
    pub journal_bytes: u64,
    /// The heap of versions that are not yet wholly in an image.
    pub overlay_bytes: u64,
    /// All files of the store, with spill files, and with deleted ones that are still being read.
    pub disk_bytes: u64,
    /// Large zones merged since the store was opened.
    pub merges: u64,
    /// Whether a write met a full disk, and there is still no room for it.
    pub is_full: bool,
}

impl Store {
    /// Creates or recovers the folder, and locks it. The store reads no clock and does nothing
    /// unasked: see [`Store::checkpoint_if_due`] and [`Store::merge_if_due`].
    pub fn open(disk: Arc<dyn Disk>, tuning: Tuning) -> Result<(Self, Vec<Damage>)> {
        let (shared, damage) = Shared::open(disk, tuning)?;
        Ok((Self { owner: Arc::new(Owner(shared)), transaction: None }, damage))
    }

    pub(crate) fn shared(&self) -> &Shared {
        &self.owner.0
    }

    /// Saves the timers, and makes a checkpoint if one is due. Call it about once a second. An error
    /// loses nothing, and a later call tries again.
    pub fn checkpoint_if_due(&self) -> Result<()> {
        self.shared().checkpoint_if_due()
    }

    /// Moves each large zone's many changes into a delta or a new image. Call it about once a second,
    /// on a thread that may be busy for long. An error loses nothing, and a later call tries again.
    pub fn merge_if_due(&self, watch: Watch<'_>) -> Result<()> {
        self.shared().merge_if_due(watch)
    }

    /// Brings the folder back to format 1, by compiling every version that has a delta. Returns
    /// whether it had a later format.
    pub fn downgrade(&self, build: &Build) -> Result<bool> {
        let is_due = self.shared().state.read().manifest.version == DELTA_VERSION;
        is_due.then(|| self.shared().checkpoint(Extra::Downgrade(build))).transpose()?;
        Ok(is_due)
    }

    /// The zones whose content a checkpoint, merge or load has moved to new files since the last
    /// call. Their old versions stay right, but hold on to memory and disk until they are dropped.
    pub fn take_moved(&self) -> Vec<ZoneName> {
        std::mem::take(&mut *self.shared().moved.lock())
    }

    /// Makes the merged images resident that had no room beside the old ones. Call it once the moved
    /// zones are served.
    pub fn preload_merged(&self) {
        self.shared().preload_merged();
    }

    pub fn get(&self, apex: &ZoneName) -> Option<Entry> {
        let key = key_of(apex);
        let timers = self.shared().timers.lock().get(&key).copied();
        let Some(transaction) = &self.transaction else {
            return Entry::of(&self.shared().state.read(), &key, timers);
        };
        let edited = transaction.pending.read().entries.get(&key).cloned();
        edited.unwrap_or_else(|| Entry::of(&transaction.start, &key, timers))
    }

    /// All zones as they are now, whatever is committed meanwhile.
    pub fn entries(&self) -> impl Iterator<Item = Entry> + use<> {
        let timers = self.shared().timers.lock().clone();
        let (state, mut edited) = match &self.transaction {
            Some(it) => (it.start.clone(), it.pending.read().entries.clone()),
            None => (Arc::new(self.shared().state.read().clone()), BTreeMap::new()),
        };
        let (mut cursor, new) =
            (KeyCursor::default(), Vec::from_iter(edited.values_mut().flat_map(Option::take)));
        let stored = std::iter::from_fn(move || {
            let mut slots = std::iter::from_fn(|| state.next(&mut cursor));
            let (key, slot) = slots.find(|(key, _)| !is_base(key) && !edited.contains_key(*key))?;
            Some(entry(&state, key, slot, timers.get(key).copied()))
        });
        stored.chain(new)
    }

    /// Makes all of `edits` durable, or none. Commits of many threads share one sync.
    pub fn commit(&self, edits: Vec<Edit>) -> Result<()> {
        let mut seen = HashSet::new();
        if let Some(edit) = edits.iter().find(|edit| !seen.insert(&edit.apex)) {
            return Err(Error::Twice(edit.apex.clone()));
        }
        match &self.transaction {
            Some(transaction) => self.add_to_transaction(transaction, edits),
            None => self.shared().commit(&edits),
        }
    }

    /// Compiles a whole zone. A large one streams into an image of its own.
    pub fn stage(&self, zone: &impl ZoneRead) -> Result<Staged> {
        self.stage_within(zone, Build::unwatched())
    }

    /// The same as a part of work that is watched.
    pub fn stage_within(&self, zone: &impl ZoneRead, build: &Build) -> Result<Staged> {
        self.shared().stage(zone, build)
    }

    /// Copies in an image that was compiled elsewhere, and verifies the copy.
    pub fn adopt(&self, image: &Path) -> Result<Vec<Staged>> {
        self.shared().adopt(image)
    }

    pub fn loader(&self) -> Loader<'_> {
        Loader::new(self.shared())
    }

    /// Takes effect at once, and is saved by the next commit or [`Store::checkpoint_if_due`].
    pub fn set_timers(&self, apex: &ZoneName, timers: Timers) {
        let (key, mut waiting) = (key_of(apex), self.shared().timers.lock());
        if self.transaction.is_none() && self.shared().state.read().slot(&key).is_some() {
            waiting.insert(key, timers);
        }
    }

    /// The versions that are kept, oldest first. The last is the current one.
    pub fn history(&self, apex: &ZoneName) -> Vec<Step> {
        self.shared().history(apex)
    }

    /// The changes from `serial` to the current version, if they are all kept and each raised
    /// the serial.
    pub fn changes_since(&self, apex: &ZoneName, serial: Serial) -> Result<Option<Vec<Changeset>>> {
        self.shared().changes_since(apex, serial)
    }

    /// The cause of the latest step with this serial.
    pub fn cause_of(&self, apex: &ZoneName, serial: Serial) -> Option<String> {
        self.shared().cause_of(apex, serial)
    }

    /// The sequence number of the latest step with none of these causes, or else of the oldest.
    pub fn last_sequence(&self, apex: &ZoneName, passed_over: &[&str]) -> Option<u64> {
        self.shared().last_sequence(apex, passed_over)
    }

    /// What each step with this cause has changed, after the one with this sequence number. A step
    /// that replaced the whole zone gives `None`.
    pub fn changes_by(
        &self,
        apex: &ZoneName,
        cause: &str,
        sequence: u64,
    ) -> Result<Vec<Option<Changeset>>> {
        self.shared().changes_by(apex, cause, sequence)
    }

    /// The zone as it was after the [`Step`] with this sequence number, if that is kept.
    pub fn version_at(&self, apex: &ZoneName, sequence: u64) -> Result<Option<ZoneVersion>> {
        self.shared().version_at(apex, sequence)
    }

    /// The version that [`Edit::keep_base`] kept under `id`.
    pub fn base(&self, id: u128) -> Result<ZoneVersion> {
        let pending =
            self.transaction.as_ref().and_then(|it| it.pending.read().bases.get(&id).cloned());
        pending.map_or_else(|| self.shared().base(id), Ok)
    }

    /// Drops every base that `keep` refuses, and temporary files in `bases/`. It writes only if a
    /// base goes, and on a full disk leaves the base where it is.
    pub fn retain_bases(&self, keep: impl Fn(u128) -> bool) -> Result<()> {
        self.shared().retain_bases(keep)
    }

    /// Copies the store, and all subfolders of its folder, into a new or empty folder. `add` may put
    /// more there before the copy counts as whole. A subfolder that it makes is not copied.
    pub fn backup(&self, folder: &Path, add: impl FnOnce() -> std::io::Result<()>) -> Result<()> {
        self.shared().backup(folder, add)
    }

    /// Whether the folder was a backup when it was opened, or had lost its manifest or a part of its
    /// journal. Any zone may then have had later versions.
    pub fn may_lack_commits(&self) -> bool {
        self.shared().may_lack_commits
    }

    pub fn figures(&self) -> Figures {
        let shared = self.shared();
        let files = ["", bases::FOLDER].map(|folder| shared.disk.list(folder).unwrap_or_default());
        let named: u64 = files.iter().flatten().map(|(_, len)| len).sum();
        let disk_bytes = named + shared.disk.unlinked_bytes();
        let (merges, is_full) =
            (shared.merges.load(Ordering::Relaxed), shared.pending_files.is_full());
        let state = shared.state.read();
        let overlay_bytes = shared.backlog(&state).heap_bytes;
        Figures { journal_bytes: state.journal_bytes, overlay_bytes, disk_bytes, merges, is_full }
    }

    /// Marks the folder as holding something that no source can give back. A damaged manifest or
    /// journal then stops the start. [`Edit::has_updates`] does this by itself.
    pub fn protect(&self) -> Result<()> {
        if self.transaction.is_some() { Ok(()) } else { self.shared().protect() }
    }

    /// Saves the timers, stops writing and unlocks the folder. Versions can still be read.
    pub fn release(&self) {
        self.shared().release();
    }

    /// Takes the folder back after [`Store::release`], and reads it anew: any zone may differ.
    pub fn reacquire(&self) -> Result<Vec<Damage>> {
        self.shared().reacquire()
    }
}

impl Entry {
    pub(crate) fn of(state: &State, key: &[u8], timers: Option<Timers>) -> Option<Self> {
        Some(entry(state, key, state.slot(key)?, timers))
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.release();
    }
}

fn entry(state: &State, key: &[u8], slot: Slot<'_>, timers: Option<Timers>) -> Entry {
    state.view(slot, |head, version| Entry {
        apex: apex_of(key),
        version,
        metadata: head.metadata.clone(),
        timers: timers.or(head.timers),
        has_updates: head.has_updates,
        is_damaged: head.is_damaged,
    })
}
