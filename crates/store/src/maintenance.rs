//! When checkpoints, deltas and merges are due.

use std::ops::Deref;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use budget::Build;
use parking_lot::Mutex;
use snapshot::ZoneVersion;
use wire::ZoneName;

use crate::checkpoint::Extra;
use crate::error::{Error, Result};
use crate::record::{Base, Content, Key, apex_of};
use crate::shared::Shared;
use crate::state::State;
use crate::tuning::Tuning;

/// A small zone is compiled again when its changes weigh one part in this many of its image.
const PACK_SHARE: u64 = 8;
/// About the heap that the record of an edited zone takes.
const RECORD_COST: u64 = 512;

/// Gives the build for long work on a zone, and learns of its end by the drop.
pub type Watch<'a> = &'a (dyn Fn(&ZoneName) -> Box<dyn Deref<Target = Build>> + Sync);

/// What one call of `checkpoint_if_due` or `merge_if_due` leaves for the next.
#[derive(Default)]
pub(crate) struct Schedule {
    /// The state's sequence number at the last call. If it has not moved, commits have paused.
    last_sequence: AtomicU64,
    /// How many calls are still to be skipped after a failure.
    checkpoint_pause: AtomicU32,
    merge_pause: AtomicU32,
    /// A delta fits only the image that it was written for, so none is written during a merge.
    merging: Mutex<()>,
}

/// What the zones on the heap add up to.
#[derive(Clone, Default)]
pub(crate) struct Backlog {
    pub(crate) heap_bytes: u64,
    /// The part of `heap_bytes` that a checkpoint would free.
    packable_bytes: u64,
    due_for_delta: Vec<Key>,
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

    pub(crate) fn merge_if_due(&self, watch: Watch<'_>) -> Result<()> {
        let _merging = self.schedule.merging.lock();
        self.unless_paused(&self.schedule.merge_pause, || {
            let Backlog { due_for_delta, due_for_merge, .. } =
                self.backlog(&self.state.read()).clone();
            if due_for_delta.is_empty() && due_for_merge.is_empty() {
                return Ok(());
            }
            // In the common pool, a load or a signing would queue behind the merge.
            let pool = rayon::ThreadPoolBuilder::new().thread_name(|_| "merge".into()).build();
            let no_threads = |cause| Error::io("start threads for", self.disk.folder(), cause);
            pool.map_err(|cause| no_threads(std::io::Error::other(cause)))?.install(|| {
                let deltas = due_for_delta.into_iter().map(|key| {
                    let delta = self.write_delta(key.clone(), &watch(&apex_of(&key)))?;
                    delta.iter().try_for_each(|delta| self.checkpoint(Extra::Delta(delta)))
                });
                // After a merge that had no room in memory, the old image must go before the next.
                let merges =
                    due_for_merge.into_iter().take_while(|_| self.switches.lock().is_empty());
                let merges = merges.map(|key| {
                    let merged = self.merge(key.clone(), &watch(&apex_of(&key)))?;
                    merged.iter().try_for_each(|merged| self.install(merged))
                });
                // A zone that keeps failing must not hold up the others.
                Vec::from_iter(deltas.chain(merges)).into_iter().collect()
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
                } else if !self.is_small(version.image()) {
                    let (delta, merge) = self.due_for_large(state, content, version);
                    backlog.due_for_delta.extend(delta.then(|| key.clone()));
                    backlog.due_for_merge.extend(merge.then(|| key.clone()));
                }
            }
            backlog
        })
    }

    /// Whether the next checkpoint should put this version into a pack.
    pub(crate) fn is_due_for_pack(&self, content: &Content, version: &ZoneVersion) -> bool {
        self.is_small(version.image())
            && (matches!(content.base, Base::Blob(_))
                || weight(content, version) > content.base.len() / PACK_SHARE)
    }

    /// Whether a large zone is due for a delta, and whether for a merge.
    fn due_for_large(
        &self,
        state: &State,
        content: &Content,
        version: &ZoneVersion,
    ) -> (bool, bool) {
        let Tuning { small_zone, max_overlay, merge_share, .. } = self.tuning;
        if !state.is_on_base(content, version) {
            return (false, true);
        }
        let limit = (content.base.len() / merge_share).max(small_zone);
        let recent = weight(content, version);
        (recent >= max_overlay && limit > max_overlay, recent + delta_bytes(content) >= limit)
    }
}

/// What the changes that are in no delta cost: in heap, or in journal to replay.
fn weight(content: &Content, version: &ZoneVersion) -> u64 {
    (content.change_bytes() - delta_bytes(content)).max(version.unmerged_bytes() as u64)
}

fn delta_bytes(content: &Content) -> u64 {
    content.deltas().iter().map(|(_, blob)| blob.len).sum()
}
