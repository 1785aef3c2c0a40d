//! The store's two threads, and when they work: one saves timers and makes checkpoints, the other
//! merges large zones.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use snapshot::ZoneVersion;
use wire::NameBuf;

use crate::checkpoint::{Extra, Merged};
use crate::error::{Error, Result};
use crate::record::{Base, Content, Key, apex_of};
use crate::shared::Shared;

/// How long timers, and work that has become due, may wait.
const TICK: Duration = Duration::from_secs(1);
/// The wait after a failure, which is most likely a full disk.
const RETRY: Duration = Duration::from_secs(10);
/// A zone is compiled again when its changes weigh one part in this many of its image.
const OVERLAY_SHARE: u64 = 8;
/// However large the zone, it is merged at this weight, which a restart must replay.
const MAX_OVERLAY: u64 = 16 << 20;
/// A checkpoint is due when the journal, or the small zones on the heap, reach this size.
const MAX_BACKLOG: u64 = 8 << 20;
/// When commits pause, this much heap is worth a checkpoint.
const IDLE_BACKLOG: u64 = 256 << 10;
/// About the heap that the record of an edited zone takes.
const RECORD_COST: u64 = 512;

#[derive(Default)]
pub(crate) struct Alarm {
    state: Mutex<AlarmState>,
    bell: Condvar,
}

#[derive(Default)]
struct AlarmState {
    has_rung: bool,
    has_stopped: bool,
}

impl Alarm {
    /// Wakes the keeper.
    pub(crate) fn ring(&self) {
        self.state.lock().has_rung = true;
        self.bell.notify_all();
    }

    pub(crate) fn stop(&self) {
        self.state.lock().has_stopped = true;
        self.bell.notify_all();
    }

    /// Returns false once the store is gone.
    fn wait(&self, timeout: Duration, hears_ring: bool) -> bool {
        let mut state = self.state.lock();
        let is_quiet =
            |state: &mut AlarmState| !(state.has_stopped || hears_ring && state.has_rung);
        self.bell.wait_while_for(&mut state, is_quiet, timeout);
        state.has_rung &= !hears_ring;
        !state.has_stopped
    }
}

pub(crate) fn start(
    shared: &Arc<Shared>,
    on_moved: impl Fn(Vec<NameBuf>) + Send + 'static,
) -> io::Result<()> {
    let (keeper, merger) = (shared.clone(), shared.clone());
    let keep = move || keeper.keep(on_moved);
    std::thread::Builder::new().name("store".into()).spawn(keep)?;
    std::thread::Builder::new().name("store-merge".into()).spawn(move || merger.merge_forever())?;
    Ok(())
}

impl Shared {
    fn keep(&self, on_moved: impl Fn(Vec<NameBuf>)) {
        let mut not_before = Instant::now();
        let mut last_sequence = 0;
        while self.alarm.wait(TICK, true) {
            let sequence = self.state.read().sequence;
            let is_idle = std::mem::replace(&mut last_sequence, sequence) == sequence;
            if Instant::now() >= not_before && !succeeded("a checkpoint", self.tidy(is_idle)) {
                not_before = Instant::now() + RETRY;
            }
            let moved = std::mem::take(&mut *self.moved.lock());
            if !moved.is_empty() {
                on_moved(moved);
            }
        }
    }

    fn tidy(&self, is_idle: bool) -> Result<()> {
        self.flush_timers()?;
        if self.is_due_for_checkpoint(is_idle) { self.checkpoint(Extra::Nothing) } else { Ok(()) }
    }

    fn is_due_for_checkpoint(&self, is_idle: bool) -> bool {
        let state = self.state.read();
        let packable = state.hot_contents().filter_map(|(_, content, hot)| {
            hot.version().filter(|version| self.is_due_for_pack(content, version))
        });
        let zones: u64 = packable.map(|version| version.heap_bytes() as u64).sum();
        let edited = state.hot.len().saturating_sub(state.manifest.summary.restless.len());
        // Each checkpoint writes the whole manifest, so a large one is written more rarely.
        let limit = MAX_BACKLOG.max(state.manifest.as_bytes().len() as u64);
        self.wants_checkpoint.load(Ordering::Relaxed)
            || state.journal_bytes.max(zones + edited as u64 * RECORD_COST) >= limit
            || (is_idle && zones >= IDLE_BACKLOG)
    }

    /// Whether the next checkpoint should put this version into a pack.
    pub(crate) fn is_due_for_pack(&self, content: &Content, version: &ZoneVersion) -> bool {
        self.is_small(version.image())
            && (matches!(content.base, Base::Blob(_))
                || weight(content, version) > content.base.len() / OVERLAY_SHARE)
    }

    fn merge_forever(&self) {
        let mut pause = TICK;
        while self.alarm.wait(pause, false) {
            let merge = |key| {
                let merged = on_one_thread(|| self.merge(key))
                    .map_err(|cause| Error::io("start a thread for", self.disk.folder(), cause))?;
                merged?.map_or(Ok(()), |merged| self.install(&merged))
            };
            let merged = self.due_for_merge().into_iter().try_for_each(merge);
            pause = if succeeded("a merge", merged) { TICK } else { RETRY };
        }
    }

    pub(crate) fn due_for_merge(&self) -> Vec<Key> {
        let is_due = |content: &Content, version: &ZoneVersion| {
            let limit =
                (content.base.len() / OVERLAY_SHARE).clamp(self.tuning.small_zone, MAX_OVERLAY);
            !self.is_small(version.image()) && weight(content, version) >= limit
        };
        let state = self.state.read();
        (state.hot_contents())
            .filter(|(_, content, hot)| {
                hot.version().is_some_and(|version| is_due(content, version))
            })
            .map(|(key, ..)| key.clone())
            .collect()
    }

    /// Compiles a zone's current version into a new image, while commits go on.
    pub(crate) fn merge(&self, key: Key) -> Result<Option<Merged>> {
        let ((_, sequence), version) = match self.state.read().current(&key) {
            (Some(identity), Some(version)) => (identity, version),
            _ => return Ok(None),
        };
        // Filling the disk to find out would make commits fail too.
        let len = version.image().as_bytes().len() as u64;
        if self.disk.free_bytes().is_ok_and(|free| free < len) {
            return Err(self.nursery.failed(
                "a merged image",
                len,
                io::ErrorKind::StorageFull.into(),
            ));
        }
        let staged = self.stream(&version)?;
        let merged = |(base, (image, _))| Merged { key, sequence, base, image };
        Ok(staged.ready_base().zip(staged.home).map(merged))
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
    content.change_bytes().max(version.heap_bytes() as u64)
}

fn succeeded(work: &str, result: Result<()>) -> bool {
    match result {
        Ok(()) | Err(Error::Released) => true,
        Err(error) => {
            tracing::warn!("{work} failed and will be tried again; nothing is lost: {error}");
            false
        }
    }
}

/// Runs `work`, and all that it hands to rayon, without taking more than a core from queries.
fn on_one_thread<T: Send>(work: impl FnOnce() -> T + Send) -> io::Result<T> {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build();
    Ok(pool.map_err(io::Error::other)?.install(work))
}
