//! Writes the next manifest. On the way it packs small zones, and compacts half-unused files.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use budget::Build;
use image::{Image, ZoneImage};
use snapshot::ZoneVersion;
use wire::ZoneName;

use crate::changes;
use crate::checkpoint::Extra;
use crate::disk::{FileId, Kind};
use crate::error::Result;
use crate::journal::Position;
use crate::manifest::{self, DELTA_VERSION, ManifestWriter, VERSION};
use crate::new_file::{self, NewFile, NewImage, Output};
use crate::packer::ImagePacker;
use crate::record::{Base, Blob, Content, Key, Record, Undo, apex_of};
use crate::shared::Shared;
use crate::stage::Staged;
use crate::state::{Slot, State};

/// Small files of one kind are joined when there are this many.
const MANY_SMALL_FILES: usize = 16;
/// A checkpoint keeps at most so many file descriptors for reading blobs.
const MAX_OPEN_SOURCES: usize = 32;
/// What a zone takes in an image beside its own bytes, at most.
const DIRECTORY_ENTRY_LEN: u64 = 88;

/// A manifest and the new files that it names, all durable but for the manifest's name.
pub(crate) struct NewManifest {
    pub(crate) manifest: NewFile,
    pub(crate) images: Vec<Arc<NewImage>>,
    pub(crate) history: Option<NewFile>,
    /// The zones whose current version has a new base.
    pub(crate) moved: Vec<ZoneName>,
}

/// `journal` is where the journal stood at `state`.
pub(crate) fn write_manifest(
    shared: &Shared,
    state: &State,
    journal: Position,
    extra: Extra<'_>,
) -> Result<NewManifest> {
    let mut compactor = Compactor {
        shared,
        to_compact: files_to_compact(shared, state, extra)?,
        images: state.images.iter().map(|(&file, image)| (file, Some(image.clone()))).collect(),
        packer: ImagePacker::new(shared),
        history: None,
        sources: HashMap::new(),
        blobs: HashMap::new(),
        downgrade: if let Extra::Downgrade(build) = extra { Some(build) } else { None },
        compiled: HashMap::new(),
    };
    let version = match extra {
        Extra::Delta(_) => DELTA_VERSION,
        Extra::Downgrade(_) => VERSION,
        _ => state.manifest.version,
    };
    let output = Output::named(&shared.pending_files, manifest::TEMPORARY_NAME)?;
    let mut writer = ManifestWriter::new(output, version, journal);
    let mut moved = Vec::new();
    let sequence = for_each_zone(state, extra, |key, mut record, version| {
        if let Some(content) = &mut record.head.content {
            let is_merged = matches!(extra, Extra::Merged(merged) if content.base == merged.base);
            let has_new_delta = extra.delta().is_some_and(|delta| *delta.key == *key);
            if compactor.move_current(content, version)? || is_merged || has_new_delta {
                moved.push(apex_of(key));
            }
        }
        compactor.move_history(&mut record)?;
        writer.push(key, &record).map_err(new_file::unwrap)
    })?;
    writer.summary.sequence = sequence;
    let manifest = writer.finish().map_err(new_file::unwrap)?.finish()?;
    let mut images = compactor.packer.finish()?;
    images.extend(compactor.compiled.into_values().filter_map(|it| Some(it.image_slot?.0)));
    let history = compactor.history.map(|(_, output)| output.finish()).transpose()?;
    shared.disk.sync_names()?;
    Ok(NewManifest { manifest, images, history, moved })
}

/// Visits the records that the manifest is to hold, with the versions of those that are on the
/// heap and that `extra` left alone. Returns the last sequence number.
fn for_each_zone(
    state: &State,
    extra: Extra<'_>,
    mut visit: impl FnMut(&[u8], Record, Option<&ZoneVersion>) -> Result<()>,
) -> Result<u64> {
    let load = if let Extra::Load(load) = extra { Some(load) } else { None };
    let mut operations = load.into_iter().flat_map(|load| load.operations()).peekable();
    let mut zones = state.iter().peekable();
    let mut sequence = state.sequence;
    loop {
        let keys = [zones.peek().map(|(key, _)| *key), operations.peek().map(|next| &*next.key)];
        let Some(key) = keys.into_iter().flatten().min().map(Key::from) else {
            return Ok(sequence);
        };
        let slot = zones.next_if(|(next, _)| **next == *key).map(|(_, slot)| slot);
        let mut record = slot.map(|slot| Arc::unwrap_or_clone(state.record(slot)));
        while let Some(operation) = operations.next_if(|next| next.key == key) {
            record = operation.apply(record, &mut sequence);
        }
        let Some(mut record) = record else { continue };
        match (extra, &mut record.head.content) {
            (Extra::Merged(merged), Some(content)) if merged.key == key => {
                content.rebase(merged.base, merged.sequence);
            }
            (Extra::Delta(delta), Some(content)) if delta.key == key => delta.insert_into(content),
            _ => {}
        }
        let version = match slot {
            Some(Slot::Heap(on_heap))
                if on_heap.record.head.version_id() == record.head.version_id() =>
            {
                on_heap.version()
            }
            _ => None,
        };
        visit(&key, record, version)?;
    }
}

/// The files that are at least half unused, or small and many, with their lengths.
fn files_to_compact(
    shared: &Shared,
    state: &State,
    extra: Extra<'_>,
) -> Result<BTreeMap<FileId, u64>> {
    // The files of a first load are all new.
    if state.iter().next().is_none() {
        return Ok(BTreeMap::new());
    }
    let mut live: BTreeMap<FileId, u64> = BTreeMap::new();
    for_each_zone(state, extra, |_, record, version| {
        let packed = (record.head.content.as_ref().zip(version))
            .filter(|(content, version)| shared.is_due_for_pack(content, version));
        let leaving = packed.map(|(content, _)| content.base);
        record.for_each_use(|file, len| {
            let overhead = if file.kind == Kind::Image { DIRECTORY_ENTRY_LEN } else { 0 };
            *live.entry(file).or_default() += len + overhead;
        });
        leaving.inspect(|base| _ = live.entry(base.file()).and_modify(|live| *live -= base.len()));
        Ok(())
    })?;
    let mut files = shared.disk.files()?;
    files.retain(|(file, _)| live.contains_key(file) && file.kind != Kind::Delta);
    let half_unused = files.iter().filter(|(file, len)| live[file] <= len / 2);
    let mut to_compact: BTreeMap<_, _> = half_unused.copied().collect();
    files.retain(|&(file, len)| {
        len <= shared.tuning.small_zone && !shared.pending_files.holds(file)
    });
    let (images, others): (Vec<_>, _) =
        files.into_iter().partition(|(file, _)| file.kind == Kind::Image);
    to_compact
        .extend([images, others].into_iter().filter(|f| f.len() >= MANY_SMALL_FILES).flatten());
    Ok(to_compact)
}

/// Copies what is still needed out of the files that are compacted. What cannot be read stays where it is.
struct Compactor<'a> {
    shared: &'a Shared,
    to_compact: BTreeMap<FileId, u64>,
    images: HashMap<FileId, Option<Image>>,
    packer: ImagePacker<'a>,
    history: Option<(FileId, Output)>,
    /// The files that blobs were last read from, since opening one costs more than a read.
    sources: HashMap<FileId, File>,
    /// The blobs of this zone that have moved: its content and its history share some.
    blobs: HashMap<Blob, Blob>,
    downgrade: Option<&'a Build>,
    /// The images that a downgrade has made, by the newest delta in each. A base may share one.
    compiled: HashMap<Blob, Staged>,
}

impl Compactor<'_> {
    /// Returns whether the base moved.
    fn move_current(
        &mut self,
        content: &mut Content,
        version: Option<&ZoneVersion>,
    ) -> Result<bool> {
        let old = content.base;
        if let Some(version) = version.filter(|v| self.shared.is_due_for_pack(content, v)) {
            let zone = match version.has_overlay() {
                false => version.image().clone(),
                true => ZoneImage::compile(version).map_err(new_file::unwrap)?,
            };
            content.rebase(self.packer.add(&zone)?, content.sequence());
        }
        self.move_content(content)?;
        Ok(content.base != old)
    }

    fn move_history(&mut self, record: &mut Record) -> Result<()> {
        for step in &mut record.history.steps {
            match &mut step.undo {
                Undo::Start => {}
                Undo::Change(change) => self.move_blob(&mut change.blob)?,
                Undo::Replaced(content) => self.move_content(content)?,
            }
        }
        if self.downgrade.is_some() {
            record.history.recount();
        }
        if !self.blobs.is_empty() {
            self.blobs = HashMap::new();
        }
        Ok(())
    }

    /// Makes one image of the base and its deltas.
    fn compile_deltas(&mut self, content: &mut Content, build: &Build) -> Result<()> {
        let Some(&(sequence, newest)) = content.deltas().last() else { return Ok(()) };
        if !self.compiled.contains_key(&newest) {
            let start = Content { changes: content.deltas().into(), ..*content };
            self.shared.ensure_room("a merged image", content.base.len())?;
            self.compiled.insert(newest, self.shared.stream(&self.shared.rebuild(&start)?, build)?);
        }
        self.compiled[&newest].location().inspect(|&base| content.rebase(base, sequence));
        Ok(())
    }

    fn move_content(&mut self, content: &mut Content) -> Result<()> {
        self.downgrade.into_iter().try_for_each(|build| self.compile_deltas(content, build))?;
        match &mut content.base {
            Base::Blob(blob) => self.move_blob(blob)?,
            &mut Base::Image { file, .. } if self.to_compact.contains_key(&file) => {
                let disk = &*self.shared.disk;
                let open = || disk.image(file).ok();
                let image = self.images.entry(file).or_insert_with(open).as_ref();
                if let Ok(zone) = changes::read_base(disk, content.base, image) {
                    content.base = self.packer.add(&zone)?;
                }
            }
            Base::Image { .. } => {}
        }
        content.changes.iter_mut().try_for_each(|(_, blob)| self.move_blob(blob))
    }

    fn move_blob(&mut self, blob: &mut Blob) -> Result<()> {
        if !self.to_compact.contains_key(&blob.file) {
            return Ok(());
        }
        if let Some(&moved) = self.blobs.get(blob) {
            *blob = moved;
            return Ok(());
        }
        let Some(bytes) = self.read(*blob) else { return Ok(()) };
        let (file, output) = match &mut self.history {
            Some(history) => history,
            none => none.insert(Output::history(&self.shared.pending_files)?),
        };
        let moved = Blob { file: *file, offset: output.len(), ..*blob };
        self.blobs.insert(std::mem::replace(blob, moved), moved);
        output.write_all(&bytes).map_err(new_file::unwrap)
    }

    fn read(&mut self, blob: Blob) -> Option<Vec<u8>> {
        if !self.sources.contains_key(&blob.file) {
            if self.sources.len() == MAX_OPEN_SOURCES {
                self.sources.clear();
            }
            self.sources.insert(blob.file, self.shared.disk.open(&blob.file.to_string()).ok()?);
        }
        // The blob's length must not size a buffer unchecked.
        let fits = blob.offset.checked_add(blob.len)? <= self.to_compact[&blob.file];
        let mut bytes = fits.then(|| vec![0; blob.len as usize])?;
        self.sources[&blob.file].read_exact_at(&mut bytes, blob.offset).ok()?;
        (Blob::of(&bytes, blob.file, blob.offset) == blob).then_some(bytes)
    }
}
