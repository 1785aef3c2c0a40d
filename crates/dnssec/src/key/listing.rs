//! The names of the key files in a folder, kept so that the keys of many zones cost one listing.
//!
//! A watched folder follows its events. Any other is listed again when its time changes.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{MappedRwLockReadGuard, RwLock, RwLockReadGuard, RwLockWriteGuard};
use wire::NameBuf;

use super::watcher::{Events, FolderWatcher, Watch};
use super::{files, new_files};
use crate::Error;

/// Without a watch, a change by someone else hides behind one of ours that is made at the same time.
const MAX_UNWATCHED_AGE: Duration = Duration::from_secs(3600);

/// The names of the key files without their extension, by their lower case.
pub(super) type Stems = BTreeMap<String, String>;

/// The zones of a folder whose key files someone else has changed.
#[derive(Debug, PartialEq)]
pub enum ChangedZones {
    These(HashSet<NameBuf>),
    All,
}

pub(super) struct Listing {
    pub(super) path: PathBuf,
    watcher: Option<Arc<FolderWatcher>>,
    /// Whether listing the folder also removes what a crash has left in it.
    tidies: bool,
    state: RwLock<State>,
}

#[derive(Default)]
struct State {
    stems: Stems,
    /// Absent if the folder must be listed.
    listed_at: Option<Instant>,
    /// Whether anyone has asked for the names, and so may act on old ones.
    is_in_use: bool,
    /// Absent if there is no folder.
    stamp: Option<Stamp>,
    watch: Option<Watch>,
    /// The keys whose files we are writing.
    own: HashSet<String>,
    /// The names of temporary files that the listing has found.
    temporary: Vec<String>,
    changed: Option<ChangedZones>,
}

#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    inode: (u64, u64),
    modified: (i64, i64),
}

/// While this lives, changes to its keys are ours, and are not reported.
pub(super) struct OwnChange<'a> {
    listing: &'a Listing,
    stems: Vec<String>,
    pub(super) is_done: bool,
}

impl Listing {
    pub(super) fn new(path: PathBuf) -> Self {
        Self { path, watcher: None, tidies: false, state: RwLock::default() }
    }

    pub(super) fn watched(path: PathBuf, watcher: Option<Arc<FolderWatcher>>) -> Self {
        Self { watcher, tidies: true, ..Self::new(path) }
    }

    /// While the folder is unchanged this takes one system call, and threads do not wait.
    pub(super) fn stems(&self) -> Result<MappedRwLockReadGuard<'_, Stems>, Error> {
        let stamp = Stamp::of(&self.path);
        let mut state = self.state.read();
        if state.must_list(stamp) || state.stamp != stamp {
            drop(state);
            state = RwLockWriteGuard::downgrade(self.updated()?);
        }
        Ok(RwLockReadGuard::map(state, |state| &state.stems))
    }

    /// What has changed since the last call, by the events that the watcher has read.
    pub(super) fn take_changes(&self, distrusts_time: bool) -> Option<ChangedZones> {
        let mut state = self.state.write();
        if distrusts_time && state.watch.is_none() && state.stamp.is_some() {
            (state.listed_at, state.changed) = (None, Some(ChangedZones::All));
        }
        // The zones get the error when they read their keys.
        let _ = self.update(&mut state, false);
        state.changed.take()
    }

    pub(super) fn begin_change(&self, stems: Vec<String>) -> Result<OwnChange<'_>, Error> {
        let mut state = self.updated()?;
        state.own.extend(stems.iter().cloned());
        new_files::remove_leftovers(&self.path, &mut state.temporary);
        Ok(OwnChange { listing: self, stems, is_done: false })
    }

    fn updated(&self) -> Result<RwLockWriteGuard<'_, State>, Error> {
        let mut state = self.state.write();
        self.update(&mut state, true).map_err(Error::io(&self.path))?;
        Ok(state)
    }

    fn update(&self, state: &mut State, reads_events: bool) -> io::Result<()> {
        let stamp = Stamp::of(&self.path);
        if let Some(watch) = &state.watch {
            if reads_events || stamp != state.stamp {
                watch.read_events();
            }
            let events = watch.take_events();
            state.follow(&self.path, events);
        }
        if state.must_list(stamp) {
            return self.list(state, stamp);
        }
        state.stamp = stamp;
        Ok(())
    }

    fn list(&self, state: &mut State, stamp: Option<Stamp>) -> io::Result<()> {
        let is_routine = state.watch.is_none() && state.listed_at.is_some() && state.stamp == stamp;
        let had_keys = !std::mem::take(&mut state.stems).is_empty();
        (state.watch, state.listed_at, state.stamp) = (None, None, stamp);
        // The watch comes first, so that no change falls between the two.
        state.watch = self.watcher.as_ref().and_then(|watcher| watcher.watch(&self.path));
        let listed = state.read_names(&self.path);
        match listed {
            Ok(()) => state.listed_at = Some(Instant::now()),
            Err(_) => state.stems.clear(),
        }
        let was_in_use = std::mem::replace(&mut state.is_in_use, true);
        if was_in_use && !is_routine && (had_keys || !state.stems.is_empty()) {
            state.changed = Some(ChangedZones::All);
        }
        if self.tidies && !state.temporary.is_empty() {
            new_files::remove_leftovers(&self.path, &mut state.temporary);
        }
        listed
    }
}

impl State {
    fn must_list(&self, stamp: Option<Stamp>) -> bool {
        let Some(listed_at) = self.listed_at else { return true };
        let inode = |stamp: Option<Stamp>| stamp.map(|it| it.inode);
        let is_outdated = || {
            (stamp != self.stamp && self.own.is_empty()) || listed_at.elapsed() > MAX_UNWATCHED_AGE
        };
        inode(stamp) != inode(self.stamp) || (self.watch.is_none() && is_outdated())
    }

    fn read_names(&mut self, folder: &Path) -> io::Result<()> {
        self.temporary.clear();
        let entries = match fs::read_dir(folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            entries => entries?,
        };
        for entry in entries {
            let entry = entry?;
            let Ok(name) = entry.file_name().into_string() else { continue };
            if new_files::is_temporary(&name) {
                self.temporary.push(name);
            } else if let Some(stem) = files::stem_of_name(&name) {
                // No event tells of a change to what a link leads to.
                if entry.file_type().is_ok_and(|kind| kind.is_symlink()) {
                    self.watch = None;
                }
                if name.ends_with(".key") || name.ends_with(".private") {
                    self.stems.insert(stem.to_lowercase(), stem.into());
                }
            }
        }
        Ok(())
    }

    fn follow(&mut self, folder: &Path, events: Events) {
        if events.is_incomplete {
            self.listed_at = None;
            return;
        }
        for stem in events.stems.into_iter().filter(|stem| !self.own.contains(stem)) {
            // The name of a file for the whole zone has no algorithm and tag.
            let zone = files::zone_of(&stem).or_else(|| files::zone_of(&format!("{stem}.+")));
            let Some(zone) = zone else { continue };
            let found = ["key", "private"]
                .map(|extension| folder.join(format!("{stem}.{extension}")).symlink_metadata());
            if found.iter().flatten().any(|file| file.is_symlink()) {
                self.listed_at = None;
            }
            let is_gone = |file: &io::Result<_>| {
                file.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound)
            };
            let lowercase = stem.to_lowercase();
            if !found.iter().all(is_gone) {
                self.stems.insert(lowercase, stem);
            } else if self.stems.get(&lowercase) == Some(&stem) {
                self.stems.remove(&lowercase);
            }
            let none = || ChangedZones::These(HashSet::new());
            if let ChangedZones::These(zones) = self.changed.get_or_insert_with(none) {
                zones.insert(zone);
            }
        }
    }
}

impl Stamp {
    fn of(folder: &Path) -> Option<Self> {
        let it = fs::metadata(folder).ok()?;
        Some(Self { inode: (it.dev(), it.ino()), modified: (it.mtime(), it.mtime_nsec()) })
    }
}

impl OwnChange<'_> {
    /// Keeps the events of a long change from filling the kernel's queue.
    pub(super) fn read_events(&self) {
        self.listing.watcher.iter().for_each(|watcher| watcher.read_events());
    }
}

impl Drop for OwnChange<'_> {
    fn drop(&mut self) {
        let mut state = self.listing.state.write();
        // A listing that fails is tried again by the next reader.
        let _ = self.listing.update(&mut state, true);
        for stem in self.stems.drain(..) {
            state.own.remove(&stem);
            if self.is_done {
                state.stems.insert(stem.to_lowercase(), stem);
            }
        }
    }
}
