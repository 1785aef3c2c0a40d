//! Reads one zone file or image, and tells when that is needed.

use std::cell::LazyCell;
use std::iter;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use budget::Phase;
use config::SourceOrigin;
use diagnostic::{Diagnostic, Diagnostics};
use dnssec::PreviousSigner;
use load::{FileNameForm, Origin, PrivateFiles, Refusal};
use wire::Name;
use wire::ZoneName;
use zone::ZoneRead;
use zonefile::Stamp;

use crate::builds::BuildTask;
use crate::files::Rescan;
use crate::manager::ZoneManager;
use crate::metadata::hash_stamps;
use crate::metadata::{FileRead, ListedIn, StoredZone};
use crate::proposal::Revision;
use crate::zone_config::{ConfigKind, ZoneConfig};

/// A file that is replaced again and again between its text and its mark is refused.
const MAX_READS: usize = 3;

/// A file to read.
pub(crate) struct ZoneFile {
    pub(crate) path: PathBuf,
    pub(crate) config: Arc<ZoneConfig>,
    pub(crate) listed_in: ListedIn,
    /// The zones that it is known to hold.
    pub(crate) known: Vec<ZoneName>,
    /// Whether it may bring other zones than those.
    pub(crate) is_open: bool,
    /// Whether it is read even if it has not changed.
    pub(crate) must_read: bool,
    /// What the metadata of its zones held when it was found to be due.
    pub(crate) stamps_before: Option<Option<u64>>,
    /// Whether it is a new zone's, and has BIND's files beside it. Absent if nobody has looked.
    pub(crate) has_bind_files: Option<bool>,
}

/// What a file gave for one zone.
pub(crate) struct FoundZone {
    pub(crate) apex: ZoneName,
    /// Without it, the diagnostics say why.
    pub(super) revision: Option<Revision>,
    pub(super) read: FileRead,
    pub(super) mark: Option<u64>,
    pub(super) previous_signer: Option<Box<PreviousSigner>>,
    /// The bytes of the file and of all that it includes.
    size: u64,
    pub(super) diagnostics: Vec<Diagnostic>,
}

pub(super) enum FileContents {
    Zones(Vec<FoundZone>),
    /// A file of a folder that is no zone file.
    Skipped,
    /// It is bad, and nothing tells whose it is.
    Nameless(Diagnostics),
}

impl ZoneFile {
    /// The file of a zone that is in the registry, if it has one.
    pub(crate) fn of(
        apex: &ZoneName,
        config: &Arc<ZoneConfig>,
        listed_in: ListedIn,
    ) -> Option<Self> {
        let (path, known) = (config.file(apex, &listed_in)?, vec![apex.into()]);
        Some(Self {
            path,
            config: config.clone(),
            listed_in,
            known,
            is_open: false,
            must_read: false,
            stamps_before: None,
            has_bind_files: None,
        })
    }

    fn zone_named(&self, apex: &Name) -> ZoneName {
        ZoneName::new(apex, self.config.policy.view.clone())
    }

    pub(crate) fn read_anyway(self, must_read: bool) -> Self {
        Self { must_read, ..self }
    }

    /// The same file, as if nothing were known of it.
    pub(crate) fn as_new(&self) -> Self {
        let (path, config, listed_in) =
            (self.path.clone(), self.config.clone(), self.listed_in.clone());
        Self {
            path,
            config,
            listed_in,
            known: Vec::new(),
            is_open: true,
            must_read: true,
            stamps_before: None,
            has_bind_files: self.has_bind_files,
        }
    }

    /// What is stored of a read that failed.
    pub(super) fn failed_read(&self) -> FileRead {
        FileRead { settings: self.config.read_hash(&self.path), ..FileRead::default() }
    }

    fn is_in_folder(&self) -> bool {
        matches!(self.listed_in, ListedIn::Source { file: Some(_), .. })
    }

    pub(crate) fn options(&self) -> load::Options<'_> {
        let settings = &self.config.settings;
        let (origin, is_confined) = match &self.config.kind {
            ConfigKind::Source(source) => {
                let origin = match &source.origin {
                    SourceOrigin::Given(name) => Origin::Given(name),
                    SourceOrigin::FileName if self.is_in_folder() => Origin::FileName,
                    _ => Origin::Soa,
                };
                (origin, source.confined && self.is_in_folder())
            }
            kind => (Origin::Soa, *kind != ConfigKind::ZoneTable),
        };
        load::Options {
            origin: if self.is_open { origin } else { Origin::Given(&self.known[0]) },
            include_base: settings.include_base.as_deref(),
            include_dirs: is_confined.then_some(&settings.include_dirs),
            is_in_folder: self.is_in_folder(),
            max_size: settings.max_zone_size,
            is_transferred: settings.is_secondary(),
            ..load::Options::default()
        }
    }

    /// Blames the file's zones, or else the one that it is named for.
    pub(super) fn failed(&self, diagnostics: Diagnostics, guess: Option<ZoneName>) -> FileContents {
        let failure = |apex: &ZoneName| FoundZone {
            diagnostics: diagnostics.shown.clone(),
            ..FoundZone::new(apex, None, self.failed_read())
        };
        match if self.known.is_empty() { guess.as_slice() } else { &self.known } {
            [] => FileContents::Nameless(diagnostics),
            zones => FileContents::Zones(zones.iter().map(failure).collect()),
        }
    }
}

impl FoundZone {
    fn new(apex: &ZoneName, revision: Option<Revision>, read: FileRead) -> Self {
        Self {
            apex: apex.into(),
            revision,
            read,
            mark: None,
            previous_signer: None,
            size: 0,
            diagnostics: Vec::new(),
        }
    }

    /// Has the file read again by the next scan, since some of its zones are not served from it.
    pub(crate) fn keep_due(&mut self) {
        self.read.stamps = None;
    }
}

impl FileContents {
    pub(super) fn size(&self) -> u64 {
        match self {
            Self::Zones(found) => found.iter().map(|zone| zone.size).sum(),
            Self::Skipped | Self::Nameless(_) => 0,
        }
    }
}

impl ZoneManager {
    /// Gives the file's size, if it must be read.
    pub(super) fn size_if_due(&self, file: &mut ZoneFile, rescan: Rescan) -> Option<u64> {
        let (mut stamps, mut has_version) = (None, false);
        let stamp = LazyCell::new(|| self.stamp(&file.path));
        let private = self.private_files(file).filter(|private| !private.is_empty());
        // A `[[zone]]` may have become private while this file stayed as it was.
        let is_private = |apex: &ZoneName| {
            let refusal = |it: &Arc<PrivateFiles>| it.refusal(&file.path, (*stamp)?.inode, apex);
            private.as_ref().and_then(refusal).is_some()
        };
        let is_due = |apex: &ZoneName| {
            let zone = self.stored(apex).unwrap_or_default();
            if file.config.settings.is_secondary() {
                return zone.takes_seed() && stamp.is_some();
            }
            let StoredZone { version, metadata, .. } = zone;
            (stamps, has_version) = (Some(metadata.last_read.stamps), version.is_some());
            let activity =
                self.activity(apex, |it| Some((it.problem.is_some(), it.is_removal_held)));
            let (has_problem, is_removal_held) = activity.unwrap_or_default();
            file.must_read
                || is_removal_held
                || is_private(apex)
                || metadata.last_read.settings != file.config.read_hash(&file.path)
                || match rescan {
                    Rescan::NewSettings => false,
                    Rescan::Forced => true,
                    Rescan::Start | Rescan::Changes => {
                        version.is_none()
                            || !self.is_fresh_with(&metadata.last_read, &file.path, || *stamp)
                            || has_problem
                    }
                }
        };
        let is_due = file.known.is_empty() || file.known.iter().any(is_due);
        let size = is_due.then(|| stamp.map_or(0, |stamp| stamp.size));
        file.stamps_before = stamps;
        file.has_bind_files = has_version.then_some(false).or(file.has_bind_files);
        size
    }

    /// Whether `path` and the files that it included are still as they were read.
    pub(crate) fn is_fresh(&self, read: &FileRead, path: &Path) -> bool {
        self.is_fresh_with(read, path, || self.stamp(path))
    }

    fn is_fresh_with(
        &self,
        read: &FileRead,
        path: &Path,
        stamp: impl FnOnce() -> Option<Stamp>,
    ) -> bool {
        let included = read.includes.iter().map(|file| self.stamp(Path::new(file)));
        let stamps = iter::once_with(stamp).chain(included).map_while(|stamp| stamp);
        read.stamps.is_some_and(|it| it == hash_stamps(path, stamps))
    }

    /// With `watched_len`, the size of the file without those that it includes, the progress shows.
    pub(super) fn read(
        &self,
        file: &ZoneFile,
        watched_len: Option<u64>,
        progress: &(dyn Fn(u64) + Sync),
    ) -> FileContents {
        if load::is_image(&file.path) {
            return self.read_image(file).unwrap_or_else(|error| file.failed(error.into(), None));
        }
        for _ in 0..MAX_READS {
            let mut found = match self.read_text(file, watched_len, progress) {
                Ok(found) => found,
                Err(contents) => return contents,
            };
            // Only a merge with updates needs the mark, and opening each file again costs time.
            let is_merged = self.metadata(&found.apex).has_bases();
            found.mark = is_merged.then(|| self.mark_of(&file.path)).flatten();
            if !is_merged || self.is_fresh(&found.read, &file.path) {
                return FileContents::Zones(vec![found]);
            }
        }
        let error = Diagnostic::error(
            "the file keeps changing while it is read",
            "reload when it is whole",
        );
        file.failed(error.in_file(&file.path).into(), None)
    }

    fn read_text(
        &self,
        file: &ZoneFile,
        watched_len: Option<u64>,
        progress: &(dyn Fn(u64) + Sync),
    ) -> Result<FoundZone, FileContents> {
        let zone = file.known.first();
        let build = self.environment.builds.begin_if(watched_len.is_some(), zone, BuildTask::Load);
        let reading = build.step(Phase::Reading, watched_len);
        let progress = |bytes| {
            reading.advance(bytes);
            progress(bytes);
        };
        let options =
            load::Options { progress: Some(&progress), build: Some(&build), ..file.options() };
        let load::Loaded { zone, files, mut diagnostics, .. } =
            self.environment.files.load(&file.path, &options);
        let inode = files.first().map_or(0, |own| own.stamp.inode);
        if !matches!(zone, Err(Refusal::NoSoa)) {
            self.keep_private(file, inode, zone.as_ref().ok().map(ZoneRead::apex))?;
        }
        let zone = match (zone, options.origin) {
            (Ok(zone), _) => zone,
            (Err(Refusal::NoSoa), _) if file.known.is_empty() && file.is_in_folder() => {
                let is_overridden = || {
                    load::name_of_file(&file.path).is_some_and(|it| self.has_zone_table(file, &it))
                };
                let error = load::emptied_zone_file(&file.path)
                    .filter(|_| !is_overridden() && !self.is_included(file, inode));
                return Err(
                    error.map_or(FileContents::Skipped, |it| FileContents::Nameless(it.into()))
                );
            }
            (Err(_), Origin::Given(name)) => {
                return Err(file.failed(diagnostics, Some(file.zone_named(name))));
            }
            (Err(_), _) => {
                // A wrong guess would put the error on another file's zone.
                let is_clear = FileNameForm::of(&file.path) != FileNameForm::Ambiguous;
                let guess = load::name_of_file(&file.path)
                    .filter(|name| is_clear && name.label_count() > 1);
                return Err(file.failed(diagnostics, guess.map(|it| file.zone_named(&it))));
            }
        };
        let size = files.iter().map(|file| file.stamp.size).sum();
        let read = FileRead {
            stamps: Some(hash_stamps(&file.path, files.iter().map(|file| file.stamp))),
            includes: files.into_iter().skip(1).map(|file| file.path.into()).collect(),
            ..file.failed_read()
        };
        let (apex, beside) = (file.zone_named(zone.apex()), self.read_bind_files(file, &zone));
        diagnostics.shown.extend(beside.warnings);
        let previous_signer = beside.previous_signer.map(Box::new);
        let found = FoundZone::new(&apex, Some(Revision::whole(zone)), read);
        Ok(FoundZone { size, previous_signer, diagnostics: diagnostics.shown, ..found })
    }

    fn read_image(&self, file: &ZoneFile) -> Result<FileContents, Diagnostic> {
        let refusal = |what: String, advice| Diagnostic::error(what, advice).in_file(&file.path);
        let stamps = self.stamp(&file.path).map(|stamp| hash_stamps(&file.path, [stamp]));
        let read = FileRead { stamps, ..file.failed_read() };
        if let Some(folders) = file.options().include_dirs
            && let Ok(None) = zonefile::resolve_zone_file(&file.path, folders)
        {
            let what =
                "the image is a symbolic link that leads out of its folder and of `include-dirs`";
            return Err(refusal(what.into(), "add the target's folder to `include-dirs`"));
        }
        let zones = (self.store.adopt(&file.path)).map_err(|error| {
            refusal(error.to_string(), "if it is being copied, reload when that is done")
        })?;
        if !self.is_fresh(&read, &file.path) {
            return Err(refusal(
                "the image changed while it was read".into(),
                "reload when it is whole",
            ));
        }
        let may_have_more = matches!(file.config.kind, ConfigKind::Source(_)) && !file.is_open;
        let total = zones.len();
        let mut found = Vec::from_iter(zones.into_iter().filter_map(|staged| {
            let (content, apex) =
                (Box::new(staged.version()), file.zone_named(staged.version().apex()));
            let revision = Revision::Whole { content, staged: Some(staged) };
            (file.is_open || file.known.contains(&apex))
                .then(|| FoundZone::new(&apex, Some(revision), read.clone()))
        }));
        if found.is_empty() && !file.is_open {
            return Err(refusal("the image does not hold this zone".into(), ""));
        }
        if may_have_more && found.len() < total {
            found.iter_mut().for_each(FoundZone::keep_due);
        }
        Ok(FileContents::Zones(found))
    }

    pub(super) fn stamp(&self, path: &Path) -> Option<Stamp> {
        self.environment.files.info(path).ok().map(|file| file.stamp)
    }
}
