//! Lists the files of a source, and reads the zones in each.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use image::{Image, ZoneImage};
use rayon::prelude::*;
use wire::{Name, NameBuf};
use zone::check::{self, Subject};
use zone::{Findings, ZoneRead};
use zonefile::{STANDARD_INPUT, Stamp};

use crate::zone_file::describe;
use crate::{Content, Loaded, Options, Origin, OriginFrom, Refusal};
use crate::{in_order, is_image, list_folder, load};
use diagnostic::{Diagnostic, Diagnostics};

/// One file to read: zone text or an image.
pub struct Input<'a> {
    pub path: Box<Path>,
    pub size: u64,
    pub inode: u64,
    pub kind: InputKind,
    pub options: &'a Options<'a>,
    /// The number of its source, for the caller.
    pub source: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum InputKind {
    /// The file of a `[[zone]]`.
    Configured,
    /// A source that is one file.
    SingleFile,
    InFolder,
}

/// The good zones of one file, and what is wrong with the file.
pub struct FileZones<T> {
    pub zones: Vec<LoadedZone<T>>,
    pub diagnostics: Diagnostics,
    /// The files that the good zones include.
    pub includes: Vec<PathBuf>,
    /// Whether this is a file in a folder that has no SOA.
    pub is_skipped: bool,
}

pub struct LoadedZone<T> {
    pub apex: NameBuf,
    pub origin_from: OriginFrom,
    pub value: T,
}

/// Has `read` work on all cores, and passes the zones of each input to `sink`, in order.
///
/// A zone among `configured` is dropped from every source. Any other duplicate is dropped with an
/// error.
pub fn read_all<'a, T: Send>(
    inputs: &'a [Input<'a>],
    configured: &HashSet<&Name>,
    read: impl Fn(&Input<'a>) -> FileZones<T> + Sync,
    mut sink: impl FnMut(&Input<'a>, FileZones<T>),
) {
    let mut seen: HashMap<NameBuf, &Input<'_>> = HashMap::with_capacity(inputs.len());
    let drop_duplicates = |input: &'a Input<'a>, mut loaded: FileZones<T>| {
        loaded.zones.retain(|found| match seen.entry(found.apex.clone()) {
            // Two of them may have one name, in different views.
            _ if input.kind == InputKind::Configured => true,
            _ if configured.contains(&*found.apex) => false,
            Entry::Vacant(place) => {
                place.insert(input);
                true
            }
            Entry::Occupied(first) => {
                let first = &first.get().path;
                loaded.diagnostics.push(Diagnostic::duplicate(&found.apex, first, &input.path));
                false
            }
        });
        sink(input, loaded);
        Ok::<(), Infallible>(())
    };
    let Ok(()) = in_order(inputs, |input| input.size, read, drop_duplicates);
}

impl<'a> Input<'a> {
    /// The files at `path`, which is a file or, unless it is a `[[zone]]`'s, a folder.
    pub fn list(
        path: &Path,
        kind: InputKind,
        options: &'a Options<'a>,
        source: u32,
    ) -> Result<Vec<Self>, Diagnostic> {
        let input = |path: PathBuf, kind| {
            let (size, inode) = fs::metadata(&path).map_or((0, 0), |file| (file.len(), file.ino()));
            Self { path: path.into(), size, inode, kind, options, source }
        };
        if path == Path::new(STANDARD_INPUT) {
            return Ok(vec![Self { size: 0, inode: 0, ..input(path.into(), kind) }]);
        }
        if kind == InputKind::Configured || !path.is_dir() {
            return Ok(vec![input(path.into(), kind)]);
        }
        let paths = list_folder(path).map_err(|error| {
            Diagnostic::error(format!("cannot list the folder: {error}"), "").in_file(path)
        })?;
        Ok(paths.into_par_iter().map(|path| input(path, InputKind::InFolder)).collect())
    }

    /// Reads and checks the file, and has `work` make something of each good zone.
    pub fn read<T: Send>(&self, work: impl Fn(Content) -> T + Sync) -> FileZones<T> {
        self.read_and_check(|_| (Findings::default(), ()), |content, ()| work(content))
    }

    /// Like [`Input::read`], with a further check. A zone that fails it is still worked on.
    pub fn read_and_check<E, T: Send>(
        &self,
        check_more: impl Fn(&Content) -> (Findings, E) + Sync,
        work: impl Fn(Content, E) -> T + Sync,
    ) -> FileZones<T> {
        if is_image(&self.path) {
            return self.read_image(check_more, work).unwrap_or_else(FileZones::from);
        }
        let Loaded { zone, origin_from, files, mut diagnostics } =
            load(&self.path, &self.file_options());
        let content = match zone {
            Ok(zone) => Content::Parsed(zone),
            Err(refusal) => return self.refused(refusal, diagnostics),
        };
        let (findings, checked) = check_more(&content);
        diagnostics.append(describe(&findings, &self.path, &files));
        let found =
            LoadedZone { apex: content.apex().into(), origin_from, value: work(content, checked) };
        let includes = files.into_iter().skip(1).map(|file| file.path).collect();
        FileZones { includes, ..FileZones::new(vec![found], diagnostics) }
    }

    pub(crate) fn file_options(&self) -> Options<'a> {
        Options { is_in_folder: self.kind == InputKind::InFolder, ..*self.options }
    }

    pub(crate) fn refused<T>(&self, refusal: Refusal, diagnostics: Diagnostics) -> FileZones<T> {
        if refusal == Refusal::NoSoa && self.kind == InputKind::InFolder {
            return FileZones { is_skipped: true, ..Diagnostic::skipped(&self.path).into() };
        }
        FileZones::new(Vec::new(), diagnostics)
    }

    fn read_image<E, T: Send>(
        &self,
        check_more: impl Fn(&Content) -> (Findings, E) + Sync,
        work: impl Fn(Content, E) -> T + Sync,
    ) -> Result<FileZones<T>, Diagnostic> {
        let zones = self.zones_of_image()?;
        let read = |zone: ZoneImage| {
            let mut findings = Findings::default();
            if let Some(now) = self.options.thorough {
                findings = check::any(&zone, self.options.build());
                findings
                    .append(Subject::unplaced(&zone).within(self.options.build()).warnings(now));
            }
            let content = Content::Compiled(zone);
            let (further, checked) = check_more(&content);
            findings.append(further);
            let (apex, origin_from) = (content.apex().into(), OriginFrom::Image);
            let diagnostics = describe(&findings, &self.path, &[]);
            (LoadedZone { apex, origin_from, value: work(content, checked) }, diagnostics)
        };
        let (zones, all): (_, Vec<_>) = zones.into_par_iter().map(read).unzip();
        let mut diagnostics = Diagnostics::default();
        all.into_iter().for_each(|part| diagnostics.append(part));
        self.options.progress.inspect(|progress| progress(self.size));
        Ok(FileZones::new(zones, diagnostics))
    }

    fn zones_of_image(&self) -> Result<Vec<ZoneImage>, Diagnostic> {
        let fail = |message: String, advice| Diagnostic::error(message, advice).in_file(&self.path);
        let file = File::open(&self.path).map_err(|e| fail(format!("cannot read it: {e}"), ""))?;
        let stamp = || file.metadata().ok().map(|metadata| Stamp::of(&metadata));
        let before = stamp();
        let image = Image::copy_of(&file).map_err(|error| match stamp() == before {
            true => fail(error.to_string(), ""),
            false => fail(
                "the image changed while it was read".into(),
                "try again; to replace an image, copy it beside the old one and rename it",
            ),
        })?;
        let zones = image.zones().map(|(zone, _)| zone);
        let Origin::Given(name) = self.options.origin else { return Ok(zones.collect()) };
        let zone = { zones }.find(|zone| zone.apex() == name).ok_or_else(|| {
            fail(format!("the image has no zone `{name}`"), "`zonecast check` lists its zones")
        })?;
        Ok(vec![zone])
    }
}

impl<T> FileZones<T> {
    pub(crate) fn new(zones: Vec<LoadedZone<T>>, diagnostics: Diagnostics) -> Self {
        Self { zones, diagnostics, includes: Vec::new(), is_skipped: false }
    }
}

impl<T> From<Diagnostic> for FileZones<T> {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::new(Vec::new(), diagnostic.into())
    }
}
