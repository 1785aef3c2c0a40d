//! All zones at one moment: the mapped manifest, and on the heap those that differ from it.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Bound;
use std::sync::{Arc, OnceLock};

use image::Image;
use snapshot::ZoneVersion;

use crate::bases::{self, is_base};
use crate::changes;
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
    /// The zones edited since the manifest or not at rest in it. `None` is a deleted zone.
    pub(crate) hot: BTreeMap<Key, Option<Hot>>,
    /// The files that the journal has named since the manifest.
    pub(crate) named: HashSet<FileId>,
    /// The last sequence number given to a step.
    pub(crate) sequence: u64,
    pub(crate) journal_bytes: u64,
    /// Summed up from `hot` when it is first asked for, and forgotten at each change.
    pub(crate) backlog: OnceLock<Backlog>,
}

#[derive(Clone)]
pub(crate) struct Hot {
    pub(crate) record: Arc<Record>,
    /// The content's base with so many of its changes. It lags only until [`State::build`].
    built: Option<(ZoneVersion, usize)>,
}

/// A place among the zones in the order of their keys, which borrows nothing.
#[derive(Default)]
pub(crate) struct Walk {
    index: usize,
    last: Option<Key>,
}

/// Where a zone's record is.
#[derive(Clone, Copy)]
pub(crate) enum Slot<'a> {
    Hot(&'a Hot),
    Cold(usize),
}

impl State {
    pub(crate) fn new(manifest: Manifest) -> Self {
        let restless = manifest.summary.restless.iter().filter_map(|&index| {
            let hot = Hot { record: Arc::new(manifest.decode(index)?), built: None };
            Some((manifest.key(index)?.into(), Some(hot)))
        });
        let (hot, sequence) = (restless.collect(), manifest.summary.sequence);
        let (images, named, backlog) = Default::default();
        Self {
            manifest: Arc::new(manifest),
            images,
            hot,
            named,
            sequence,
            journal_bytes: 0,
            backlog,
        }
    }

    pub(crate) fn slot(&self, key: &[u8]) -> Option<Slot<'_>> {
        match self.hot.get(key) {
            Some(hot) => hot.as_ref().map(Slot::Hot),
            None => self.manifest.find(key).map(Slot::Cold),
        }
    }

    pub(crate) fn next(&self, walk: &mut Walk) -> Option<(&[u8], Slot<'_>)> {
        loop {
            let after = walk.last.as_deref().map_or(Bound::Unbounded, Bound::Excluded);
            let hot = self.hot.range::<[u8], _>((after, Bound::Unbounded)).next();
            let cold = self.manifest.key(walk.index);
            let Some((key, hot)) = hot.filter(|(key, _)| cold.is_none_or(|cold| ***key <= *cold))
            else {
                walk.index += 1;
                return Some((cold?, Slot::Cold(walk.index - 1)));
            };
            walk.index += usize::from(cold == Some(key));
            walk.last = Some(key.clone());
            if let Some(hot) = hot {
                return Some((key, Slot::Hot(hot)));
            }
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&[u8], Slot<'_>)> {
        let mut walk = Walk::default();
        std::iter::from_fn(move || self.next(&mut walk))
    }

    pub(crate) fn bases(&self) -> impl Iterator<Item = (&[u8], Slot<'_>)> {
        let index = self.manifest.lower_bound(bases::KEY_PREFIX);
        let mut walk = Walk { index, last: Some(bases::KEY_PREFIX.into()) };
        std::iter::from_fn(move || self.next(&mut walk)).take_while(|(key, _)| is_base(key))
    }

    pub(crate) fn record(&self, slot: Slot<'_>) -> Arc<Record> {
        match slot {
            Slot::Hot(hot) => hot.record.clone(),
            Slot::Cold(index) => Arc::new(self.manifest.decode(index).unwrap_or_default()),
        }
    }

    /// Shows a zone's head and current version, in time that does not grow with its history.
    pub(crate) fn view<T>(
        &self,
        slot: Slot<'_>,
        show: impl FnOnce(&Head, Option<ZoneVersion>) -> T,
    ) -> T {
        match slot {
            Slot::Hot(hot) => show(&hot.record.head, hot.version().cloned()),
            Slot::Cold(index) => {
                let head: Head = self.manifest.decode(index).unwrap_or_default();
                show(&head, head.content.as_ref().and_then(|content| self.mapped(content.base)))
            }
        }
    }

    pub(crate) fn current(&self, key: &[u8]) -> (Identity, Option<ZoneVersion>) {
        let current = |slot| self.view(slot, |head, version| (head.identity(), version));
        self.slot(key).map(current).unwrap_or_default()
    }

    fn mapped(&self, base: Base) -> Option<ZoneVersion> {
        let Base::Image { file, index, .. } = base else { return None };
        changes::zone_at(self.images.get(&file)?, index).map(ZoneVersion::from)
    }

    /// The zones on the heap that have content. Bases are left out.
    pub(crate) fn hot_contents(&self) -> impl Iterator<Item = (&Key, &Content, &Hot)> {
        self.hot.iter().filter_map(|(key, hot)| {
            let hot = hot.as_ref().filter(|_| !is_base(key))?;
            Some((key, hot.record.head.content.as_ref()?, hot))
        })
    }

    /// Applies a journalled operation. `version` is the content that it leads to, if known.
    pub(crate) fn apply(&mut self, operation: Operation, version: Option<ZoneVersion>) {
        let key = operation.key.clone();
        let (record, built) = self.take(&key).map(|hot| (hot.record, hot.built)).unzip();
        match &operation.action {
            Action::Replace(_, base, _) => _ = self.named.insert(base.file()),
            // The changes of a base lie in older files, and a zone's in the journal since the manifest.
            Action::Change(_, steps) if is_base(&key) => {
                self.named.extend(steps.iter().map(|(change, _)| change.blob.file));
            }
            _ => {}
        }
        let keeps_base = !matches!(operation.action, Action::Replace(..) | Action::Clear);
        let record = operation.apply(record.map(Arc::unwrap_or_clone), &mut self.sequence);
        let hot = record.map(|record| {
            let changes = record.head.content.as_ref().map_or(0, |content| content.changes.len());
            let kept = built.flatten().filter(|_| keeps_base);
            Hot { built: version.map(|version| (version, changes)).or(kept), record: record.into() }
        });
        self.hot.insert(key, hot);
    }

    /// Drops the content of a zone that cannot be read.
    pub(crate) fn mark_damaged(&mut self, key: &[u8]) {
        if let Some(Hot { mut record, .. }) = self.take(key) {
            Arc::make_mut(&mut record).clear(true);
            self.hot.insert(key.into(), Some(Hot { record, built: None }));
        }
    }

    fn take(&mut self, key: &[u8]) -> Option<Hot> {
        self.backlog.take();
        self.hot.remove(key).unwrap_or_else(|| {
            let record = self.record(Slot::Cold(self.manifest.find(key)?));
            let version =
                record.head.content.as_ref().and_then(|content| self.mapped(content.base));
            Some(Hot { record, built: version.map(|version| (version, 0)) })
        })
    }

    /// The images that current versions are mapped from.
    pub(crate) fn needed_images(&self) -> BTreeSet<FileId> {
        let files = &self.manifest.summary.files;
        let cold = files.iter().filter(|(_, is_mapped)| **is_mapped).map(|(&file, _)| file);
        let hot = self.hot_contents().filter_map(|(_, content, _)| match content.base {
            Base::Image { file, .. } => Some(file),
            Base::Blob(_) => None,
        });
        cold.chain(hot).collect()
    }

    /// Takes from `other` the versions that would otherwise have to be built from the disk.
    pub(crate) fn borrow_versions(&mut self, other: &Self) {
        for (key, hot) in &mut self.hot {
            let Some(Hot { record, built }) = hot else { continue };
            let Some(ours) = &record.head.content else { continue };
            if built.as_ref().is_none_or(|&(_, done)| done < ours.changes.len())
                && let Some(Some(hot)) = other.hot.get(key)
                && let (Some(theirs), Some(version)) = (&hot.record.head.content, hot.version())
                && theirs.sequence() == ours.sequence()
            {
                // A version that is compiled whole on the heap holds no old file open.
                let is_on_heap = !version.has_overlay() && !version.image().is_mapped();
                if theirs.base == ours.base || (is_on_heap && !ours.is_at_rest()) {
                    *built = Some((version.clone(), ours.changes.len()));
                }
            }
        }
    }

    /// Brings every version up to its record, and returns the zones for which that failed.
    pub(crate) fn build(&mut self, disk: &dyn Disk) -> Vec<(Key, Error)> {
        let hot = self.hot.iter_mut().filter_map(|(key, hot)| Some((key, hot.as_mut()?)));
        let hot = hot.filter(|(key, _)| !is_base(key));
        let failure = |(key, hot): (&Key, &mut Hot)| {
            hot.build(disk, &self.images).err().map(|error| (key.clone(), error))
        };
        hot.filter_map(failure).collect()
    }

    /// Whether recovery, or a reader of history, may need `file`.
    pub(crate) fn needs(&self, file: FileId) -> bool {
        let summary = &self.manifest.summary;
        summary.files.contains_key(&file)
            || self.named.contains(&file)
            || (file.kind == summary.journal.kind && file.number >= summary.journal.number)
    }
}

impl Hot {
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
pub(crate) type Identity = Option<(Base, u64)>;

impl Head {
    pub(crate) fn identity(&self) -> Identity {
        self.content.as_ref().map(|content| (content.base, content.sequence()))
    }
}
