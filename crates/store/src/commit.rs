//! Commits. Each thread prepares its own, and one of them writes and syncs all that are waiting.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::Write;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use parking_lot::MutexGuard;
use snapshot::ZoneVersion;
use zone::Changeset;

use crate::bases::{BaseContent, is_base};
use crate::changes;
use crate::disk::{FileId, Kind};
use crate::edit::{Edit, Work};
use crate::error::{Error, Result};
use crate::manifest::Manifest;
use crate::new_file::{self, NewFile, NewImage, Output};
use crate::record::{Action, Base, Blob, Change, Key, Operation, Timers, key_of};
use crate::shared::{Shared, Writer};
use crate::stage::Staged;
use crate::state::{State, VersionId};

/// The file id that a blob has until its frame is laid out.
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
    versions: Vec<Option<ZoneVersion>>,
    images: Vec<Arc<NewImage>>,
    large_changes: Vec<NewFile>,
    blobs: Vec<u8>,
    /// The versions that its changes were applied to.
    expected_versions: Vec<(Key, Option<VersionId>)>,
    /// Set if it refers to stored blobs and images, which the next checkpoint may move.
    manifest: Option<Arc<Manifest>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outcome {
    Done,
    /// Another commit or a merge came between. Nothing was written.
    Conflict,
}

impl Shared {
    /// Edits of one zone take effect in their order.
    pub(crate) fn commit(&self, edits: &[Edit]) -> Result<()> {
        let mut seen = HashSet::new();
        let repeated = edits.iter().filter(|edit| edits.len() > 1 && !seen.insert(&edit.apex));
        let repeated = HashSet::<_>::from_iter(repeated.map(|edit| &edit.apex));
        if edits.iter().any(|edit| edit.has_updates == Some(true)) {
            self.protect()?;
        }
        loop {
            let mut request = Request::default();
            let mut latest = HashMap::new();
            for edit in edits {
                self.prepare(edit, latest.get(&edit.apex), &mut request)?;
                if repeated.contains(&edit.apex)
                    && let Some(Some(version)) = request.versions.last()
                {
                    latest.insert(&edit.apex, version.clone());
                }
            }
            if self.submit(request)? == Outcome::Done {
                break;
            }
        }
        let bases = edits.iter().flat_map(|edit| &edit.bases);
        self.drop_base_files(bases.filter(|(_, content)| content.is_none()).map(|&(id, _)| id));
        Ok(())
    }

    pub(crate) fn flush_timers(&self) -> Result<()> {
        let is_due = self.pending_files.is_open() && !self.timers.lock().is_empty();
        if is_due { self.commit(&[]) } else { Ok(()) }
    }

    /// `latest` is what an earlier edit of the request has made of the zone.
    fn prepare(
        &self,
        edit: &Edit,
        latest: Option<&ZoneVersion>,
        request: &mut Request,
    ) -> Result<()> {
        self.prepare_bases(edit, request)?;
        let (action, version) = match &edit.work {
            Work::Plain(action) => (action.clone(), None),
            Work::Replace(reason, staged) => {
                let version = staged.version();
                staged.preload();
                let base = request.staged(staged);
                (Action::Replace(reason.clone(), base, edit.info(&version)?), Some(version))
            }
            Work::Change { reason, changes: changesets, known_versions } => {
                let key = key_of(&edit.apex);
                let (version_id, version) = self.state.read().current(&key);
                let mut version = latest
                    .cloned()
                    .or(version)
                    .ok_or_else(|| Error::NoContent(edit.apex.clone()))?;
                request.expected_versions.push((key, version_id));
                let mut steps = Vec::new();
                if let Some((before, after)) = known_versions
                    && before.is_same(&version)
                {
                    let mut info = edit.info(before)?;
                    for exact in changesets {
                        info = info.after(exact);
                        steps.push((self.encode_change(exact, request)?, info));
                    }
                    debug_assert_eq!(info, edit.info(after)?);
                    version = after.clone();
                } else {
                    for changeset in changesets {
                        // Only an exact change can be undone.
                        let exact = changeset.exact(&version)?;
                        version = version.into_applied(&exact)?;
                        steps.push((self.encode_change(&exact, request)?, edit.info(&version)?));
                    }
                }
                (Action::Change(reason.clone(), steps), Some(version))
            }
        };
        request.push(edit.operation(action), version);
        Ok(())
    }

    /// A large change gets a file of its own, since every commit waits for the frame before it.
    fn encode_change(&self, exact: &Changeset, request: &mut Request) -> Result<Change> {
        let start = request.blobs.len();
        let mut blob = request.blob(|bytes| changes::encode(exact, bytes));
        if (request.blobs.len() - start) as u64 > self.tuning.small_zone {
            let (file, mut output) = Output::history(&self.pending_files)?;
            (blob.file, blob.offset) = (file, output.len());
            output.write_all(&request.blobs[start..]).map_err(new_file::unwrap)?;
            request.blobs = request.blobs[..start].to_vec();
            request.large_changes.push(output.finish()?);
            self.disk.sync_names()?;
        }
        Ok(Change { blob, removed: exact.removed.len() as u64, added: exact.added.len() as u64 })
    }

    fn prepare_bases(&self, edit: &Edit, request: &mut Request) -> Result<()> {
        for (id, content) in &edit.bases {
            match content {
                None => request.drop_base(*id),
                Some(BaseContent::Staged(staged)) => {
                    let compiled = request.staged(staged);
                    request.keep_base(*id, compiled, &[]);
                }
                Some(BaseContent::Current) => {
                    let (key, state) = (key_of(&edit.apex), self.state.read());
                    let content = |slot| state.view(slot, |head, _| head.content.clone());
                    let content = state.slot(&key).and_then(content);
                    let content = content.ok_or_else(|| Error::NoContent(edit.apex.clone()))?;
                    request.expected_versions.push((key, Some(content.version_id())));
                    request.manifest.get_or_insert_with(|| state.manifest.clone());
                    request.keep_base(*id, content.base, &content.changes);
                }
            }
        }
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
            if !request.new_files().all(NewFile::is_current) {
                _ = outcome.set(Err(Error::Released));
            } else if request.has_conflict(&self.state.read(), &edited) {
                _ = outcome.set(Ok(Outcome::Conflict));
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
        if written.is_ok() || writer.is_uncertain() {
            requests.iter().flat_map(Request::new_files).for_each(NewFile::keep);
        }
        written.map_err(|cause| self.pending_files.failed(file, frame.len() as u64, cause))?;
        self.pending_files.succeeded(frame.len() as u64);

        let mut waiting = self.timers.lock();
        let mut state = self.state.write();
        state.journal_bytes += frame.len() as u64;
        let served: HashSet<_> = operations.iter().filter_map(served_file).collect();
        let served = images().filter(|image| served.contains(&image.id));
        state.images.extend(served.map(|image| (image.id, image.image.clone())));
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
                .is_some_and(|id| id.base.len() > self.tuning.small_zone)
    }
}

impl Request {
    pub(crate) fn push(&mut self, operation: Operation, version: Option<ZoneVersion>) {
        self.operations.push(operation);
        self.versions.push(version);
    }

    fn staged(&mut self, staged: &Staged) -> Base {
        self.images.extend(staged.image_slot.iter().map(|(image, _)| image.clone()));
        (staged.location())
            .unwrap_or_else(|| Base::Blob(self.blob(|bytes| bytes.extend(staged.zone.as_bytes()))))
    }

    fn blob(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> Blob {
        let start = self.blobs.len();
        write(&mut self.blobs);
        Blob::of(&self.blobs[start..], UNPLACED, start as u64)
    }

    fn new_files(&self) -> impl Iterator<Item = &NewFile> {
        self.images.iter().map(|image| &image.file).chain(&self.large_changes)
    }

    fn place_blobs(&mut self, file: FileId, offset: u64) {
        let place = |blob: &mut Blob| {
            if blob.file == UNPLACED {
                (blob.file, blob.offset) = (file, blob.offset + offset);
            }
        };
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

    fn has_conflict(&self, state: &State, edited: &HashSet<Key>) -> bool {
        self.manifest.as_ref().is_some_and(|manifest| !Arc::ptr_eq(manifest, &state.manifest))
            || (self.expected_versions.iter()).any(|(key, version_id)| {
                edited.contains(key) || state.current(key).0 != *version_id
            })
    }
}

fn touch((key, &timers): (&Key, &Timers)) -> Operation {
    Operation { timers: Some(timers), ..Operation::new(key.clone(), Action::Touch) }
}

/// The file from which `operation` has a zone served.
fn served_file(operation: &Operation) -> Option<FileId> {
    match operation.action {
        Action::Replace(_, base, _) if !is_base(&operation.key) => Some(base.file()),
        _ => None,
    }
}

/// Drops the waiting timers that `operation` has saved or overridden.
pub(crate) fn forget_timers(waiting: &mut BTreeMap<Key, Timers>, operation: &Operation) {
    let is_outdated = match operation.action {
        Action::Touch => waiting.get(&operation.key) == operation.timers.as_ref(),
        Action::Delete => true,
        _ => operation.timers.is_some(),
    };
    if is_outdated {
        waiting.remove(&operation.key);
    }
}
