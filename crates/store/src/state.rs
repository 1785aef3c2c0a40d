//! All zones at one moment: the mapped manifest, and on the heap those that differ from it.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Bound;
use std::sync::{Arc, OnceLock};

use image::Image;
use snapshot::ZoneVersion;

use crate::bases::{self, is_base};
use crate::changes;
use crate::delta::NewDelta;
use crate::disk::{Disk, FileId};
use crate::error::{Error, Result};
use crate::maintenance::Backlog;
use crate::manifest::Manifest;
use crate::record::{Action, Base, Content, Head, Key, Operation, Record};

pub(crate) type Images = HashMap<FileId, Image>;

#[derive(Clone)]
pub(crate) struct State {
    pub(crate) manifest: Arc<Manifest>,
    /// At least the images that current versions are mapped from.
    pub(crate) images: Images,
    /// The zones that were edited since the manifest, or cannot be served straight from an image.
    /// `None` is a deleted zone.
    pub(crate) on_heap: BTreeMap<Key, Option<HeapZone>>,
    /// The files that the journal has named since the manifest.
    pub(crate) named: HashSet<FileId>,
    /// The last sequence number given to a step.
    pub(crate) sequence: u64,
    pub(crate) journal_bytes: u64,
    /// Summed from `on_heap` when it is first asked for, and forgotten at each change.
    pub(crate) backlog: OnceLock<Backlog>,
}

#[derive(Clone)]
pub(crate) struct HeapZone {
    pub(crate) record: Arc<Record>,
    /// The content's base with so many of its changes. It lags only until [`State::build`].
    built: Option<(ZoneVersion, usize)>,
}

/// A place among the zones in the order of their keys, which borrows nothing.
#[derive(Default)]
pub(crate) struct KeyCursor {
    index: usize,
    last: Option<Key>,
}

/// Where a zone's record is.
#[derive(Clone, Copy)]
pub(crate) enum Slot<'a> {
    Heap(&'a HeapZone),
    Manifest(usize),
}

impl State {
    pub(crate) fn new(manifest: Manifest) -> Self {
        let unmappable = manifest.summary.unmappable.iter().filter_map(|&index| {
            let on_heap = HeapZone { record: Arc::new(manifest.decode(index)?), built: None };
            Some((manifest.key(index)?.into(), Some(on_heap)))
        });
        let (on_heap, sequence) = (unmappable.collect(), manifest.summary.sequence);
        let (images, named, backlog) = Default::default();
        Self {
            manifest: Arc::new(manifest),
            images,
            on_heap,
            named,
            sequence,
            journal_bytes: 0,
            backlog,
        }
    }

    pub(crate) fn slot(&self, key: &[u8]) -> Option<Slot<'_>> {
        match self.on_heap.get(key) {
            Some(on_heap) => on_heap.as_ref().map(Slot::Heap),
            None => self.manifest.find(key).map(Slot::Manifest),
        }
    }

    pub(crate) fn next(&self, cursor: &mut KeyCursor) -> Option<(&[u8], Slot<'_>)> {
        loop {
            let after = cursor.last.as_deref().map_or(Bound::Unbounded, Bound::Excluded);
            let on_heap = self.on_heap.range::<[u8], _>((after, Bound::Unbounded)).next();
            let in_manifest = self.manifest.key(cursor.index);
            let Some((key, on_heap)) = on_heap
                .filter(|(key, _)| in_manifest.is_none_or(|in_manifest| ***key <= *in_manifest))
            else {
                cursor.index += 1;
                return Some((in_manifest?, Slot::Manifest(cursor.index - 1)));
            };
            cursor.index += usize::from(in_manifest == Some(key));
            cursor.last = Some(key.clone());
            if let Some(on_heap) = on_heap {
                return Some((key, Slot::Heap(on_heap)));
            }
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&[u8], Slot<'_>)> {
        let mut cursor = KeyCursor::default();
        std::iter::from_fn(move || self.next(&mut cursor))
    }

    pub(crate) fn bases(&self) -> impl Iterator<Item = (&[u8], Slot<'_>)> {
        let index = self.manifest.lower_bound(bases::KEY_PREFIX);
        let mut cursor = KeyCursor { index, last: Some(bases::KEY_PREFIX.into()) };
        std::iter::from_fn(move || self.next(&mut cursor)).take_while(|(key, _)| is_base(key))
    }

    pub(crate) fn record(&self, slot: Slot<'_>) -> Arc<Record> {
        match slot {
            Slot::Heap(on_heap) => on_heap.record.clone(),
            Slot::Manifest(index) => Arc::new(self.manifest.decode(index).unwrap_or_default()),
        }
    }

    /// The same for a request of a client, which may come again.
    pub(crate) fn cached_record(&self, key: &[u8]) -> Option<Arc<Record>> {
        Some(match self.slot(key)? {
            Slot::Heap(on_heap) => on_heap.record.clone(),
            Slot::Manifest(index) => self.manifest.cached_record(index),
        })
    }

    /// Shows a zone's head and current version, in time that does not grow with its history.
    pub(crate) fn view<T>(
        &self,
        slot: Slot<'_>,
        show: impl FnOnce(&Head, Option<ZoneVersion>) -> T,
    ) -> T {
        match slot {
            Slot::Heap(on_heap) => show(&on_heap.record.head, on_heap.version().cloned()),
            Slot::Manifest(index) => {
                let head: Head = self.manifest.decode(index).unwrap_or_default();
                show(&head, head.content.as_ref().and_then(|content| self.mapped(content.base)))
            }
        }
    }

    pub(crate) fn current(&self, key: &[u8]) -> (Option<VersionId>, Option<ZoneVersion>) {
        let current = |slot| self.view(slot, |head, version| (head.version_id(), version));
        self.slot(key).map(current).unwrap_or_default()
    }

    fn mapped(&self, base: Base) -> Option<ZoneVersion> {
        let Base::Image { file, index, .. } = base else { return None };
        changes::zone_at(self.images.get(&file)?, index).map(ZoneVersion::from)
    }

    /// Whether the image under `version` is the mapped base of `content`, and not one that a change
    /// had to compile.
    pub(crate) fn is_on_base(&self, content: &Content, version: &ZoneVersion) -> bool {
        let is_same =
            |base: ZoneVersion| std::ptr::eq(base.image().as_bytes(), version.image().as_bytes());
        self.mapped(content.base).is_some_and(is_same)
    }

    /// A zone's content and version, if that is its mapped base and changes that are in no delta.
    pub(crate) fn overlaid(&self, key: &[u8]) -> Option<(Content, ZoneVersion)> {
        let zone = self.on_heap.get(key)?.as_ref()?;
        let (content, version) = zone.record.head.content.as_ref().zip(zone.version())?;
        (content.changes.len() > content.deltas().len() && self.is_on_base(content, version))
            .then(|| (content.clone(), version.clone()))
    }

    /// Saves mapping and checking a zone's deltas again.
    pub(crate) fn start_from(&mut self, delta: &NewDelta) {
        if let Some(Some(HeapZone { record, built })) = self.on_heap.get_mut(&delta.key) {
            *built = record.head.content.as_ref().and_then(|content| delta.version_for(content));
        }
    }

    /// The zones on the heap that have content. Bases are left out.
    pub(crate) fn heap_contents(&self) -> impl Iterator<Item = (&Key, &Content, &HeapZone)> {
        self.on_heap.iter().filter_map(|(key, on_heap)| {
            let on_heap = on_heap.as_ref().filter(|_| !is_base(key))?;
            Some((key, on_heap.record.head.content.as_ref()?, on_heap))
        })
    }

    /// Applies a journalled operation. `version` is the content that it leads to, if known.
    pub(crate) fn apply(&mut self, operation: Operation, version: Option<ZoneVersion>) {
        let key = operation.key.clone();
        let (record, built) =
            self.take(&key).map(|on_heap| (on_heap.record, on_heap.built)).unzip();
        match &operation.action {
            Action::Replace(_, base, _) => _ = self.named.insert(base.file()),
            // The changes of a base lie in older files, and a large change in a file of its own.
            Action::Change(_, steps) => {
                self.named.extend(steps.iter().map(|(change, _)| change.blob.file));
            }
            _ => {}
        }
        let keeps_base = !matches!(operation.action, Action::Replace(..) | Action::Clear);
        let record = operation.apply(record.map(Arc::unwrap_or_clone), &mut self.sequence);
        let on_heap = record.map(|record| {
            let changes = record.head.content.as_ref().map_or(0, |content| content.changes.len());
            let kept = built.flatten().filter(|_| keeps_base);
            HeapZone {
                built: version.map(|version| (version, changes)).or(kept),
                record: record.into(),
            }
        });
        self.on_heap.insert(key, on_heap);
    }

    /// Drops the content of a zone that cannot be read.
    pub(crate) fn mark_damaged(&mut self, key: &[u8]) {
        if let Some(HeapZone { mut record, .. }) = self.take(key) {
            Arc::make_mut(&mut record).clear(true);
            self.on_heap.insert(key.into(), Some(HeapZone { record, built: None }));
        }
    }

    fn take(&mut self, key: &[u8]) -> Option<HeapZone> {
        self.backlog.take();
        self.on_heap.remove(key).unwrap_or_else(|| {
            let record = self.record(Slot::Manifest(self.manifest.find(key)?));
            let version =
                record.head.content.as_ref().and_then(|content| self.mapped(content.base));
            Some(HeapZone { record, built: version.map(|version| (version, 0)) })
        })
    }

    /// The images that current versions are mapped from.
    pub(crate) fn needed_images(&self) -> BTreeSet<FileId> {
        let files = &self.manifest.summary.files;
        let in_manifest = files.iter().filter(|(_, is_mapped)| **is_mapped).map(|(&file, _)| file);
        let on_heap = self.heap_contents().filter_map(|(_, content, _)| match content.base {
            Base::Image { file, .. } => Some(file),
            Base::Blob(_) => None,
        });
        in_manifest.chain(on_heap).collect()
    }

    /// Takes from `other` the versions that would otherwise have to be built from the disk.
    pub(crate) fn borrow_versions(&mut self, other: &Self) {
        for (key, on_heap) in &mut self.on_heap {
            let Some(HeapZone { record, built }) = on_heap else { continue };
            let Some(ours) = &record.head.content else { continue };
            if built.as_ref().is_none_or(|&(_, done)| done < ours.changes.len())
                && let Some(Some(on_heap)) = other.on_heap.get(key)
                && let (Some(theirs), Some(version)) =
                    (&on_heap.record.head.content, on_heap.version())
                && theirs.sequence() == ours.sequence()
            {
                // A version that is compiled whole on the heap holds no old file open.
                let is_on_heap = !version.has_overlay() && !version.image().is_mapped();
                if theirs.version_id() == ours.version_id() || (is_on_heap && !ours.is_mappable()) {
                    *built = Some((version.clone(), ours.changes.len()));
                }
            }
        }
    }

    /// Brings every version up to its record, and returns the zones for which that failed.
    pub(crate) fn build(&mut self, disk: &dyn Disk) -> Vec<(Key, Error)> {
        let on_heap =
            self.on_heap.iter_mut().filter_map(|(key, on_heap)| Some((key, on_heap.as_mut()?)));
        let on_heap = on_heap.filter(|(key, _)| !is_base(key));
        let failure = |(key, on_heap): (&Key, &mut HeapZone)| {
            on_heap.build(disk, &self.images).err().map(|error| (key.clone(), error))
        };
        on_heap.filter_map(failure).collect()
    }

    /// Whether recovery, or a reader of history, may need `file`.
    pub(crate) fn needs(&self, file: FileId) -> bool {
        let summary = &self.manifest.summary;
        summary.files.contains_key(&file)
            || self.named.contains(&file)
            || (file.kind == summary.journal.kind && file.number >= summary.journal.number)
    }
}

impl HeapZone {
    pub(crate) fn version(&self) -> Option<&ZoneVersion> {
        self.built.as_ref().map(|(version, _)| version)
    }

    fn build(&mut self, disk: &dyn Disk, images: &Images) -> Result<()> {
        let Some(content) = &self.record.head.content else { return Ok(()) };
        let (version, done) = match self.built.take() {
            Some(built) => built,
            None => (
                changes::read_base(disk, content.base, images.get(&content.base.file()))?.into(),
                0,
            ),
        };
        let version = changes::replay(disk, version, &content.changes[done..])?;
        self.built = Some((version, content.changes.len()));
        Ok(())
    }
}

/// Two equal identities are the same version, held in the same way.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct VersionId {
    pub(crate) base: Base,
    pub(crate) sequence: u64,
    newest_delta: Option<FileId>,
}

impl Content {
    pub(crate) fn version_id(&self) -> VersionId {
        let newest_delta = self.deltas().last().map(|(_, blob)| blob.file);
        VersionId { base: self.base, sequence: self.sequence(), newest_delta }
    }
}

impl Head {
    pub(crate) fn version_id(&self) -> Option<VersionId> {
        self.content.as_ref().map(Content::version_id)
    }
}
