//! What the threads of a store share, and the order in which they lock it.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::{Condvar, MappedMutexGuard, Mutex, MutexGuard, RwLock};
use wire::ZoneName;

use crate::bases::BaseFiles;
use crate::clean_stop::CleanStop;
use crate::commit::Queue;
use crate::disk::Disk;
use crate::error::{Error, Result};
use crate::journal::Journal;
use crate::maintenance::Schedule;
use crate::manifest;
use crate::merge::Switch;
use crate::new_file::{self, Output, PendingFiles};
use crate::record::{Key, Timers};
use crate::recover::{self, Damage, Recovered};
use crate::state::State;
use crate::tuning::Tuning;

/// Locks are taken in the order of the fields.
pub(crate) struct Shared {
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) tuning: Tuning,
    /// Held through a checkpoint, and to release or reacquire the folder.
    pub(crate) checkpointing: Mutex<()>,
    /// Held for reading by whoever reads files by name, and for writing to delete some.
    pub(crate) files_in_use: RwLock<()>,
    /// `None` while the folder is released. Only its holder changes `state`.
    pub(crate) writer: Mutex<Option<Writer>>,
    /// Timers that wait for the next frame.
    pub(crate) timers: Mutex<BTreeMap<Key, Timers>>,
    pub(crate) state: RwLock<State>,
    pub(crate) queue: Mutex<Queue>,
    pub(crate) group_done: Condvar,
    pub(crate) pending_files: Arc<PendingFiles>,
    /// Zones whose versions moved to other files, of which the caller has not been told.
    pub(crate) moved: Mutex<Vec<ZoneName>>,
    pub(crate) switches: Mutex<Vec<Switch>>,
    pub(crate) base_files: Mutex<BaseFiles>,
    pub(crate) schedule: Schedule,
    /// Set when a checkpoint would free a large file, or record damage.
    pub(crate) wants_checkpoint: AtomicBool,
    /// Whether the folder has its `irreplaceable` file. Only the holder of `writer` sets it.
    pub(crate) is_protected: AtomicBool,
    pub(crate) merges: AtomicU64,
    pub(crate) may_lack_commits: bool,
}

pub(crate) struct Writer {
    pub(crate) journal: Journal,
    /// Whether the folder may hold a manifest that failed to be published.
    pub(crate) is_manifest_uncertain: bool,
    /// What the folder said of the last clean stop when it was opened.
    pub(crate) last_stop: Option<CleanStop>,
}

impl Writer {
    /// Whether a crash now might bring back something that was reported as failed.
    pub(crate) fn is_uncertain(&self) -> bool {
        self.is_manifest_uncertain || self.journal.has_partial_frame
    }
}

impl Shared {
    pub(crate) fn open(disk: Arc<dyn Disk>, tuning: Tuning) -> Result<(Self, Vec<Damage>)> {
        let pending_files = Arc::new(PendingFiles::new(disk.clone()));
        let Recovered { state, writer, base_files, is_protected, may_lack_commits, damage } =
            recover::open(&pending_files)?;
        let shared = Self {
            disk,
            tuning,
            checkpointing: Mutex::default(),
            files_in_use: RwLock::default(),
            writer: Mutex::new(Some(writer)),
            timers: Mutex::default(),
            state: RwLock::new(state),
            queue: Mutex::default(),
            group_done: Condvar::new(),
            pending_files,
            moved: Mutex::default(),
            switches: Mutex::default(),
            base_files: Mutex::new(base_files),
            schedule: Schedule::default(),
            wants_checkpoint: AtomicBool::new(!damage.is_empty()),
            is_protected: AtomicBool::new(is_protected),
            merges: AtomicU64::new(0),
            may_lack_commits,
        };
        shared.delete_unused_files();
        Ok((shared, damage))
    }

    pub(crate) fn release(&self) {
        if let Err(error) = self.flush_timers() {
            tracing::warn!("the latest refresh times are not saved: {error}");
        }
        self.pending_files.close();
        let _checkpointing = self.checkpointing.lock();
        // Taking the writer repairs what a failed write left behind.
        drop(self.writer());
        let Some(writer) = self.writer.lock().take() else { return };
        let stop = CleanStop::at(writer.journal.end);
        if let Err(error) = stop.save(&*self.disk, writer.last_stop) {
            tracing::warn!(
                "cannot write {}, so the next start will take this stop for a crash: {error}",
                self.disk.path(stop).display()
            );
        }
        if let Err(error) = self.disk.unlock() {
            tracing::warn!("cannot unlock {}: {error}", self.disk.folder().display());
        }
    }

    pub(crate) fn reacquire(&self) -> Result<Vec<Damage>> {
        let _checkpointing = self.checkpointing.lock();
        let mut writer = self.writer.lock();
        if writer.is_some() {
            return Ok(Vec::new());
        }
        let Recovered { state, writer: new_writer, base_files, is_protected, damage, .. } =
            recover::open(&self.pending_files)?;
        *self.state.write() = state;
        *writer = Some(new_writer);
        self.is_protected.store(is_protected, Ordering::Relaxed);
        *self.base_files.lock() = base_files;
        self.wants_checkpoint.store(true, Ordering::Relaxed);
        Ok(damage)
    }

    /// The right to write, once the folder is known to match the state again.
    pub(crate) fn writer(&self) -> Result<MappedMutexGuard<'_, Writer>> {
        let mut writer =
            MutexGuard::try_map(self.writer.lock(), Option::as_mut).map_err(|_| Error::Released)?;
        self.repair(&mut writer)?;
        Ok(writer)
    }

    pub(crate) fn repair(&self, writer: &mut Writer) -> Result<()> {
        let segment = writer.journal.end.file;
        writer
            .journal
            .truncate_partial_frame()
            .map_err(|cause| self.pending_files.failed(segment, 0, cause))?;
        if writer.is_manifest_uncertain {
            let manifest = self.state.read().manifest.clone();
            // A checkpoint may be writing under the usual temporary name.
            let mut draft = Output::named(&self.pending_files, RESTORED)?;
            let written = io::Write::write_all(&mut draft, manifest.as_bytes());
            written.map_err(new_file::unwrap)?;
            draft.finish()?.rename(manifest::NAME)?;
            writer.is_manifest_uncertain = false;
        }
        Ok(())
    }

    pub(crate) fn protect(&self) -> Result<()> {
        // Every update comes here. Waiting for the writer would keep it out of the next shared sync.
        if !self.is_protected.load(Ordering::Relaxed) {
            let _writer = self.writer()?;
            let created = self.disk.append(recover::MARKER).and_then(|mut marker| marker.sync());
            created.map_err(|cause| self.pending_files.failed(recover::MARKER, 0, cause))?;
            self.disk.sync_names()?;
            self.is_protected.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Deletes the files that nothing needs. What it cannot delete now is left for the next time.
    /// The caller is the only one that may start a checkpoint.
    pub(crate) fn delete_unused_files(&self) {
        let Some(_deleting) = self.files_in_use.try_write() else {
            return self.wants_checkpoint.store(true, Ordering::Relaxed);
        };
        let Ok(mut files) = self.disk.files() else { return };
        // A file stops being pending only after the state has come to need it.
        files.retain(|&(file, _)| !self.pending_files.holds(file));
        {
            let writer = self.writer.lock();
            if writer.as_ref().is_none_or(Writer::is_uncertain) {
                return;
            }
            let state = self.state.read();
            files.retain(|&(file, _)| !state.needs(file));
        }
        for (file, _) in files {
            _ = self.disk.remove(&file.to_string());
        }
    }
}

/// The name under which the current manifest is written again.
pub(crate) const RESTORED: &str = "manifest.old";
