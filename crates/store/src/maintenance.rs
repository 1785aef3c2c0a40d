//! When checkpoints and merges are due, and how a large zone is merged.

use std::io;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use snapshot::ZoneVersion;

use crate::checkpoint::{Extra, Merged};
use crate::error::{Error, Result};
use crate::record::{Base, Content, Key, apex_of};
use crate::shared::Shared;
use crate::state::State;
use crate::tuning::Tuning;

/// A zone is compiled again when its changes weigh one part in this many of its image.
const OVERLAY_SHARE: u64 = 8;
/// About the heap that the record of an edited zone takes.
const RECORD_COST: u64 = 512;

/// What one call of `checkpoint_if_due` or `merge_if_due` leaves for the next.
#[derive(Default)]
pub(crate) struct Schedule {
    /// The state's sequence number at the last call. If it has not moved, commits have paused.
    last_sequence: AtomicU64,
    /// How many calls are still to be skipped after a failure.
    checkpoint_pause: AtomicU32,
    merge_pause: AtomicU32,
}

/// What the zones on the heap add up to.
#[derive(Clone, Default)]
pub(crate) struct Backlog {
    pub(crate) heap_bytes: u64,
    /// The part of `heap_bytes` that a checkpoint would free.
    packable_bytes: u64,
    due_for_merge: Vec<Key>,
}

impl Shared {
    pub(crate) fn checkpoint_if_due(&self) -> Result<()> {
        self.unless_paused(&self.schedule.checkpoint_pause, || {
            self.drop_base_files([]);
            self.flush_timers()?;
            if self.is_due_for_checkpoint() { self.checkpoint(Extra::Nothing) } else { Ok(()) }
        })
    }

    pub(crate) fn merge_if_due(&self) -> Result<()> {
        self.unless_paused(&self.schedule.merge_pause, || {
            let due = self.backlog(&self.state.read()).due_for_merge.clone();
            due.into_iter().try_for_each(|key| {
                let merged = on_one_thread(|| self.merge(key))
                    .map_err(|cause| Error::io("start a thread for", self.disk.folder(), cause))?;
                merged?.map_or(Ok(()), |merged| self.install(&merged))
            })
        })
    }

    fn unless_paused(&self, pause: &AtomicU32, work: impl FnOnce() -> Result<()>) -> Result<()> {
        if let Some(left) = pause.load(Ordering::Relaxed).checked_sub(1) {
            pause.store(left, Ordering::Relaxed);
            return Ok(());
        }
        match work() {
            // A folder that was released has nothing due.
            Ok(()) | Err(Error::Released) => Ok(()),
            Err(error) => {
                pause.store(self.tuning.retry_pause, Ordering::Relaxed);
                Err(error)
            }
        }
    }

    fn is_due_for_checkpoint(&self) -> bool {
        let state = self.state.read();
        let is_idle =
            self.schedule.last_sequence.swap(state.sequence, Ordering::Relaxed) == state.sequence;
        let zones = self.backlog(&state).packable_bytes;
        let edited = state.on_heap.len().saturating_sub(state.manifest.summary.unmappable.len());
        // Each checkpoint writes the whole manifest, so the limits grow with it. That keeps the
        // cost of checkpoints in proportion to the changes, however many zones there are.
        let manifest = state.manifest.as_bytes().len() as u64;
        let Tuning { checkpoint_backlog, idle_backlog, .. } = self.tuning;
        self.wants_checkpoint.load(Ordering::Relaxed)
            || state.journal_bytes >= checkpoint_backlog.max(manifest)
            || zones + edited as u64 * RECORD_COST >= checkpoint_backlog.max(2 * manifest)
            || (is_idle && zones >= idle_backlog.max(manifest / 8))
    }

    pub(crate) fn backlog<'a>(&self, state: &'a State) -> &'a Backlog {
        state.backlog.get_or_init(|| {
            let mut backlog = Backlog::default();
            for (key, content, on_heap) in state.heap_contents() {
                let Some(version) = on_heap.version() else { continue };
                backlog.heap_bytes += version.heap_bytes() as u64;
                if self.is_due_for_pack(content, version) {
                    backlog.packable_bytes += version.heap_bytes() as u64;
                } else if self.is_due_for_merge(content, version) {
                    backlog.due_for_merge.push(key.clone());
                }
            }
            backlog
        })
    }

    /// Whether the next checkpoint should put this version into a pack.
    pub(crate) fn is_due_for_pack(&self, content: &Content, version: &ZoneVersion) -> bool {
        self.is_small(version.image())
            && (matches!(content.base, Base::Blob(_))
                || weight(content, version) > content.base.len() / OVERLAY_SHARE)
    }

    fn is_due_for_merge(&self, content: &Content, version: &ZoneVersion) -> bool {
        let limit = (content.base.len() / OVERLAY_SHARE).min(self.tuning.max_overlay);
        !self.is_small(version.image())
            && weight(content, version) >= limit.max(self.tuning.small_zone)
    }

    /// Compiles a zone's current version into a new image, while commits go on.
    pub(crate) fn merge(&self, key: Key) -> Result<Option<Merged>> {
        let ((_, sequence), version) = match self.state.read().current(&key) {
            (Some(version_id), Some(version)) => (version_id, version),
            _ => return Ok(None),
        };
        // Filling the disk to find out would make commits fail too.
        let len = version.image().as_bytes().len() as u64;
        if self.disk.free_bytes().is_ok_and(|free| free < len) {
            return Err(self.pending_files.failed(
                "a merged image",
                len,
                io::ErrorKind::StorageFull.into(),
            ));
        }
        let staged = self.stream(&version, budget::Build::unwatched())?;
        staged.preload();
        let merged = |(base, (image, _))| Merged { key, sequence, base, image };
        Ok(staged.location().zip(staged.image_slot).map(merged))
    }

    pub(crate) fn install(&self, merged: &Merged) -> Result<()> {
        self.checkpoint(Extra::Merged(merged))?;
        self.merges.fetch_add(1, Ordering::Relaxed);
        tracing::debug!(zone = %apex_of(&merged.key), "merged the changes into a new image");
        Ok(())
    }
}

/// What a version's changes cost: in heap, or in journal to replay.
fn weight(content: &Content, version: &ZoneVersion) -> u64 {
    content.change_bytes().max(version.unmerged_bytes() as u64)
}

/// Runs `work`, and all that it hands to rayon, without taking more than a core from queries.
fn on_one_thread<T: Send>(work: impl FnOnce() -> T + Send) -> io::Result<T> {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build();
    Ok(pool.map_err(io::Error::other)?.install(work))
}
