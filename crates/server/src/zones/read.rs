//! Reading zone files and images, and telling when that is needed.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use diagnostic::{Diagnostic, Diagnostics};
use load::{Origin, Refusal};
use wire::{Name, NameBuf};
use xxhash_rust::xxh3::xxh3_64;
use zone::ZoneRead;
use zonefile::Stamp;

use super::Manager;
use super::commit::Revision;
use super::note::{Home, Note, Reading};
use super::roster::{Group, Kind};
use config::SourceOrigin;

/// Which files are read.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Depth {
    /// Those that changed, before anything is served.
    Start,
    /// Those that are new, or whose settings changed.
    Settings,
    Changes,
    Forced,
}

/// A file to read.
pub(super) struct Job {
    pub(super) path: PathBuf,
    pub(super) group: Arc<Group>,
    pub(super) home: Home,
    /// The zones that it is known to hold.
    pub(super) known: Vec<NameBuf>,
    /// Whether it may bring other zones than those.
    pub(super) is_open: bool,
    /// Whether it is read even if it has not changed.
    pub(super) is_urgent: bool,
}

/// What a file gave for one zone.
pub(super) struct Found {
    pub(super) apex: NameBuf,
    /// Without it, the diagnostics say why.
    pub(super) revision: Option<Revision>,
    pub(super) reading: Reading,
    pub(super) diagnostics: Vec<Diagnostic>,
}

pub(super) enum Contents {
    Zones(Vec<Found>),
    /// A file of a folder that is no zone file.
    Skipped,
    /// It is bad, and nothing tells whose it is.
    Nameless(Diagnostics),
}

impl Job {
    /// The job of a zone that is on the roster, if it has a file.
    pub(super) fn of(apex: &Name, group: &Arc<Group>, home: Home) -> Option<Self> {
        let path = group.file(apex, &home)?;
        let (group, known) = (group.clone(), vec![apex.into()]);
        Some(Self { path, group, home, known, is_open: false, is_urgent: false })
    }

    fn options(&self) -> load::Options<'_> {
        let settings = &self.group.settings;
        let is_in_folder = matches!(self.home, Home::Source { file: Some(_), .. });
        let (origin, is_confined) = match &self.group.kind {
            Kind::Source(source) => {
                let origin = match &source.origin {
                    SourceOrigin::Given(name) => Origin::Given(name),
                    SourceOrigin::FileName if is_in_folder => Origin::FileName,
                    _ => Origin::Soa,
                };
                (origin, source.confined && is_in_folder)
            }
            kind => (Origin::Soa, *kind != Kind::Config),
        };
        load::Options {
            origin: if self.is_open { origin } else { Origin::Given(&self.known[0]) },
            include_base: settings.include_base.as_deref(),
            include_dirs: is_confined.then_some(&settings.include_dirs),
            max_size: settings.max_zone_size,
            is_transferred: settings.is_secondary(),
            ..load::Options::default()
        }
    }

    fn failure(&self, apex: &Name, diagnostics: &Diagnostics) -> Found {
        let reading = Reading { settings: self.group.reading_hash, ..Reading::default() };
        Found { apex: apex.into(), revision: None, reading, diagnostics: diagnostics.shown.clone() }
    }

    /// Blames the file's zones, or else the one that it is named for.
    fn failed(&self, diagnostics: Diagnostics, guess: Option<NameBuf>) -> Contents {
        let zones = if self.known.is_empty() { guess.as_slice() } else { &self.known };
        if zones.is_empty() {
            return Contents::Nameless(diagnostics);
        }
        Contents::Zones(zones.iter().map(|apex| self.failure(apex, &diagnostics)).collect())
    }
}

impl Manager {
    pub(super) fn is_due(&self, job: &Job, depth: Depth) -> bool {
        let is_secondary = job.group.settings.is_secondary();
        let is_due = |apex: &NameBuf| {
            let entry = self.store.get(apex);
            let is_empty = entry.as_ref().is_none_or(|entry| entry.version.is_none());
            if is_secondary {
                // Its file only seeds an empty store.
                return is_empty && job.path.exists();
            }
            let Some(note) = entry.map(|entry| Note::decode(&entry.metadata)) else { return true };
            note.reading.settings != job.group.reading_hash
                || match depth {
                    Depth::Settings => false,
                    Depth::Forced => true,
                    Depth::Start | Depth::Changes => {
                        is_empty || !note.reading.is_fresh(&job.path) || self.has_trouble(apex)
                    }
                }
        };
        job.is_urgent || job.known.is_empty() || job.known.iter().any(is_due)
    }

    pub(super) fn read(&self, job: &Job, progress: &(dyn Fn(u64) + Sync)) -> Contents {
        if load::is_image(&job.path) {
            return self.read_image(job).unwrap_or_else(|error| job.failed(error.into(), None));
        }
        let options = load::Options { progress: Some(progress), ..job.options() };
        let load::Loaded { zone, files, diagnostics, .. } = load::load(&job.path, &options);
        let zone = match zone {
            Ok(zone) => zone,
            Err(Refusal::NoSoa)
                if job.known.is_empty()
                    && matches!(job.home, Home::Source { file: Some(_), .. }) =>
            {
                return Contents::Skipped;
            }
            Err(_) => {
                let guess = match options.origin {
                    Origin::Given(name) => Some(name.to_owned()),
                    _ => load::name_of_file(&job.path).filter(|name| name.label_count() > 1),
                };
                return job.failed(diagnostics, guess);
            }
        };
        let reading = Reading {
            settings: job.group.reading_hash,
            stamps: Some(hash_stamps(&job.path, files.iter().map(|file| file.stamp))),
            includes: files.into_iter().skip(1).map(|file| file.path.into()).collect(),
        };
        let (apex, revision) = (zone.apex().to_owned(), Some(Revision::whole(zone)));
        Contents::Zones(vec![Found { apex, revision, reading, diagnostics: diagnostics.shown }])
    }

    fn read_image(&self, job: &Job) -> Result<Contents, Diagnostic> {
        let refusal = |what: String, advice| Diagnostic::error(what, advice).in_file(&job.path);
        let before = Reading::of_plain_file(&job.path, job.group.reading_hash);
        let zones = self.store.adopt(&job.path).map_err(|error| {
            refusal(error.to_string(), "if it is being copied, reload when that is done")
        })?;
        if !before.is_fresh(&job.path) {
            let what = "the image changed while it was read".into();
            return Err(refusal(what, "reload when it is whole"));
        }
        let wanted = zones.into_iter().filter_map(|staged| {
            let version = staged.version();
            let apex = version.apex().to_owned();
            (job.is_open || job.known.contains(&apex)).then(|| {
                let revision = Revision::Whole { content: Box::new(version), staged: Some(staged) };
                Found {
                    apex,
                    revision: Some(revision),
                    reading: before.clone(),
                    diagnostics: Vec::new(),
                }
            })
        });
        let found: Vec<_> = wanted.collect();
        if found.is_empty() && !job.is_open {
            return Err(refusal("the image does not hold this zone".into(), ""));
        }
        Ok(Contents::Zones(found))
    }
}

impl Reading {
    /// Of a file that includes no other, as it is now.
    pub(super) fn of_plain_file(path: &Path, settings: u32) -> Self {
        let stamps = stamp(path).map(|stamp| hash_stamps(path, [stamp]));
        Self { settings, stamps, includes: Vec::new() }
    }

    pub(super) fn as_failed(&self) -> Self {
        Self { settings: self.settings, ..Self::default() }
    }

    /// Whether `path` and the files that it included are still as they were read.
    pub(super) fn is_fresh(&self, path: &Path) -> bool {
        let files = [path].into_iter().chain(self.includes.iter().map(Path::new));
        self.stamps.is_some_and(|stamps| stamps == hash_stamps(path, files.map_while(stamp)))
    }
}

fn stamp(path: &Path) -> Option<Stamp> {
    fs::metadata(path).ok().map(|metadata| Stamp::of(&metadata))
}

fn hash_stamps(path: &Path, stamps: impl IntoIterator<Item = Stamp>) -> u64 {
    let mut bytes = path.as_os_str().as_bytes().to_vec();
    for Stamp { size, inode, ctime_ns } in stamps {
        bytes
            .extend_from_slice([size, inode, ctime_ns as u64].map(u64::to_le_bytes).as_flattened());
    }
    xxh3_64(&bytes)
}
