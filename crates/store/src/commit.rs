//! Commits. Each thread prepares its own, and one of them writes and syncs all that are waiting.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use parking_lot::MutexGuard;
use snapshot::ZoneVersion;
use zone::Changeset;

use crate::changes;
use crate::disk::{FileId, Kind};
use crate::edit::{Edit, Work};
use crate::error::{Error, Result};
use crate::new_file::NewImage;
use crate::record::{Action, Base, Blob, Change, Key, Operation, Timers, key_of};
use crate::shared::{Shared, Writer};
use crate::state::{Identity, State};

/// Stands in a blob until its frame is laid out.
const UNPLACED: FileId = FileId { kind: Kind::Journal, number: 0 };

#[derive(Default)]
pub(crate) struct Queue {
    waiting: Vec<(Request, Arc<OnceLock<Result<Outcome>>>)>,
    has_leader: bool,
}

/// One atomic commit.
#[derive(Default)]
pub(crate) struct Request {
    pub(crate) operations: Vec<Operation>,
    /// For each operation, the version that it leads to.
    pub(crate) versions: Vec<Option<ZoneVersion>>,
    pub(crate) images: Vec<Arc<NewImage>>,
    blobs: Vec<u8>,
    /// The versions that its changes were applied to.
    premises: Vec<(Key, Identity)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outcome {
    Done,
    /// Another commit or a merge came between. Nothing was written.
    Overtaken,
}

impl Shared {
    pub(crate) fn commit(&self, edits: &[Edit]) -> Result<()> {
        let mut seen = HashSet::new();
        if let Some(edit) = edits.iter().find(|edit| !seen.insert(&edit.apex)) {
            return Err(Error::Twice(edit.apex.clone()));
        }
        if edits.iter().any(|edit| edit.has_updates == Some(true)) {
            self.protect()?;
        }
        loop {
            let mut request = Request::default();
            edits.iter().try_for_each(|edit| self.prepare(edit, &mut request))?;
            if self.submit(request)? == Outcome::Done {
                return Ok(());
            }
        }
    }

    pub(crate) fn flush_timers(&self) -> Result<()> {
        let is_due = self.nursery.is_open() && !self.timers.lock().is_empty();
        if is_due { self.commit(&[]) } else { Ok(()) }
    }

    fn prepare(&self, edit: &Edit, request: &mut Request) -> Result<()> {
        let (action, version) = match &edit.work {
            Work::Plain(action) => (action.clone(), None),
            Work::Replace(reason, staged) => {
                let version = staged.version();
                let base = staged.ready_base().unwrap_or_else(|| {
                    Base::Blob(request.blob(|bytes| bytes.extend(staged.zone.as_bytes())))
                });
                request.images.extend(staged.home.iter().map(|(image, _)| image.clone()));
                (Action::Replace(reason.clone(), base, edit.facts(&version)?), Some(version))
            }
            Work::Change(reason, changesets) => {
                let key = key_of(&edit.apex);
                let (identity, version) = self.state.read().current(&key);
                let mut version = version.ok_or_else(|| Error::NoContent(edit.apex.clone()))?;
                request.premises.push((key, identity));
                let mut steps = Vec::new();
                if let Some((before, after)) = &edit.foreseen
                    && before.is_same(&version)
                {
                    let mut facts = edit.facts(before)?;
                    for exact in changesets {
                        facts = facts.after(exact);
                        steps.push((request.change(exact), facts));
                    }
                    debug_assert_eq!(facts, edit.facts(after)?);
                    version = after.clone();
                } else {
                    for changeset in changesets {
                        // Only an exact change can be undone.
                        let exact = changeset.exact(&version)?;
                        version = version.into_applied(&exact)?;
                        steps.push((request.change(&exact), edit.facts(&version)?));
                    }
                }
                (Action::Change(reason.clone(), steps), Some(version))
            }
        };
        request.operations.push(edit.operation(action));
        request.versions.push(version);
        Ok(())
    }

    /// Returns once some thread, perhaps this one, has dealt with `request`.
    pub(crate) fn submit(&self, request: Request) -> Result<Outcome> {
        let outcome = Arc::new(OnceLock::new());
        let mut queue = self.queue.lock();
        queue.waiting.push((request, outcome.clone()));
        loop {
            if let Some(outcome) = outcome.get() {
                return outcome.clone();
            }
            if queue.has_leader {
                self.group_done.wait(&mut queue);
                continue;
            }
            queue.has_leader = true;
            let group = std::mem::take(&mut queue.waiting);
            MutexGuard::unlocked(&mut queue, || self.lead(group));
            queue.has_leader = false;
            self.group_done.notify_all();
        }
    }

    fn lead(&self, group: Vec<(Request, Arc<OnceLock<Result<Outcome>>>)>) {
        let writer = self.writer();
        let mut edited = HashSet::new();
        let (mut requests, mut outcomes) = (Vec::new(), Vec::new());
        for (request, outcome) in group {
            if !request.images.iter().all(|image| image.file.is_current()) {
                _ = outcome.set(Err(Error::Released));
            } else if request.is_overtaken(&self.state.read(), &edited) {
                _ = outcome.set(Ok(Outcome::Overtaken));
            } else {
                edited.extend(request.operations.iter().map(|operation| operation.key.clone()));
                requests.push(request);
                outcomes.push(outcome);
            }
        }
        let result = writer.and_then(|mut writer| self.write(&mut writer, requests));
        for outcome in outcomes {
            _ = outcome.set(result.clone().map(|()| Outcome::Done));
        }
    }

    fn write(&self, writer: &mut Writer, mut requests: Vec<Request>) -> Result<()> {
        let timers = self.timers.lock().clone();
        let mut operations: Vec<_> = timers.iter().map(touch).collect();
        let mut versions = vec![None; operations.len()];
        let (file, mut offset) = (writer.journal.end.file, writer.journal.blobs_offset());
        for request in &mut requests {
            request.place_blobs(file, offset);
            offset += request.blobs.len() as u64;
            operations.append(&mut request.operations);
            versions.append(&mut request.versions);
        }
        if operations.is_empty() {
            return Ok(());
        }
        let blobs: Vec<&[u8]> = requests.iter().map(|request| &request.blobs[..]).collect();
        let frame = writer.journal.frame(&blobs, &operations);
        let written = writer.journal.append(&frame);
        let images = || requests.iter().flat_map(|request| &request.images);
        if written.is_ok() || writer.is_in_doubt() {
            images().for_each(|image| image.file.keep());
        }
        written.map_err(|cause| self.nursery.failed(file, frame.len() as u64, cause))?;
        self.nursery.succeeded(frame.len() as u64);

        let mut waiting = self.timers.lock();
        let mut state = self.state.write();
        state.journal_bytes += frame.len() as u64;
        state.images.extend(images().map(|image| (image.id, image.image.clone())));
        for (operation, version) in operations.into_iter().zip(versions) {
            forget_timers(&mut waiting, &operation);
            if self.frees_large_image(&state, &operation) {
                self.wants_checkpoint.store(true, Ordering::Relaxed);
            }
            state.apply(operation, version);
        }
        Ok(())
    }

    fn frees_large_image(&self, state: &State, operation: &Operation) -> bool {
        matches!(operation.action, Action::Delete | Action::Clear | Action::Replace(..))
            && (state.current(&operation.key).0)
                .is_some_and(|(base, _)| base.len() > self.tuning.small_zone)
    }
}

impl Request {
    fn blob(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> Blob {
        let start = self.blobs.len();
        write(&mut self.blobs);
        Blob::of(&self.blobs[start..], UNPLACED, start as u64)
    }

    fn change(&mut self, exact: &Changeset) -> Change {
        let blob = self.blob(|bytes| changes::encode(exact, bytes));
        Change { blob, removed: exact.removed.len() as u64, added: exact.added.len() as u64 }
    }

    fn place_blobs(&mut self, file: FileId, offset: u64) {
        let place = |blob: &mut Blob| (blob.file, blob.offset) = (file, blob.offset + offset);
        for operation in &mut self.operations {
            match &mut operation.action {
                Action::Replace(_, Base::Blob(blob), _) => place(blob),
                Action::Change(_, steps) => {
                    steps.iter_mut().for_each(|step| place(&mut step.0.blob))
                }
                _ => {}
            }
        }
    }

    fn is_overtaken(&self, state: &State, edited: &HashSet<Key>) -> bool {
        (self.premises.iter())
            .any(|(key, identity)| edited.contains(key) || state.current(key).0 != *identity)
    }
}

fn touch((key, &timers): (&Key, &Timers)) -> Operation {
    let (key, timers) = (key.clone(), Some(timers));
    Operation { key, action: Action::Touch, note: None, timers, has_updates: None }
}

/// Drops the waiting timers that `operation` has saved or overridden.
pub(crate) fn forget_timers(waiting: &mut HashMap<Key, Timers>, operation: &Operation) {
    let is_outdated = match operation.action {
        Action::Touch => waiting.get(&operation.key) == operation.timers.as_ref(),
        Action::Delete => true,
        _ => operation.timers.is_some(),
    };
    if is_outdated {
        waiting.remove(&operation.key);
        if waiting.is_empty() {
            waiting.shrink_to_fit();
        }
    }
}
