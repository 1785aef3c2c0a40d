//! Writes transferred and updated zones to their files.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use config::ZoneSettings;
use diagnostic::Diagnostic;
use snapshot::ZoneVersion;
use wire::{Name, NameBuf, Serial};
use zone::ZoneRead;
use zonefile::Stamp;

use super::Event;
use crate::commit::{Action, Cause, LockedZone, Patched, Revision, SigningKeys, serial};
use crate::files::{Rescan, hash_stamps};
use crate::metadata::{FileRead, ListedIn, MergeBase, ZoneMetadata};
use crate::registry::Registry;
use crate::zone_config::{ConfigKind, ZoneConfig};
use crate::{Outcome, Report, Verdict, ZoneError, ZoneManager};

/// How long after a transfer a secondary's file is written, unless `write-interval` says. A
/// primary's file is the operator's, and is written unasked only under that key.
const DEFAULT_INTERVAL: Duration = Duration::from_secs(3600);
/// The first line of a file that we wrote, which tells the version that an edit began from.
const MARK_PREFIX: &str = "; written by zonecast, version ";
/// The operator's own last version and our three latest, one of which an editor may have open.
const MAX_BASES: usize = 4;

/// A zone as its file should hold it: unsigned, and for a secondary under its primary's serial.
struct FileContent {
    path: PathBuf,
    version: ZoneVersion,
    keys: Option<SigningKeys>,
    serial: Option<Serial>,
}

impl ZoneManager {
    /// Writes the files of `zones`, or all that are out of date.
    pub fn write(&self, zones: &[NameBuf]) -> Report {
        if !zones.is_empty() {
            return self.write_files(zones, true);
        }
        let zones = self.zones_where(|_| true).into_iter();
        let behind =
            zones.filter(|(apex, config)| self.is_behind(apex, config, &self.metadata(apex)));
        self.write_files(&behind.map(|(apex, _)| apex).collect::<Vec<_>>(), false)
    }

    /// For a zone whose file has fallen behind.
    pub(crate) fn schedule_write_back(
        &self,
        registry: &mut Registry,
        apex: &Name,
        settings: &ZoneSettings,
    ) {
        let interval = match settings.is_secondary() {
            true => settings.file.as_ref().and(settings.write_interval.or(Some(DEFAULT_INTERVAL))),
            false => settings.write_interval,
        };
        if let Some(seconds) = interval.and_then(|interval| u32::try_from(interval.as_secs()).ok())
        {
            registry.schedule(
                apex,
                Event::WriteBack,
                (self.steady_time() + 1).saturating_add(seconds),
            );
        }
    }

    pub(crate) fn mark_of(&self, path: &Path) -> Option<u64> {
        let line = self.environment.files.first_line(path).ok()?;
        u64::from_str_radix(line.split_once(MARK_PREFIX)?.1.trim(), 16).ok()
    }

    pub(crate) fn mark_of_zone_file(&self, zone: &LockedZone<'_>) -> Option<u64> {
        self.mark_of(&file_of(zone).ok()?)
    }

    pub(super) fn write_files(&self, zones: &[NameBuf], is_named: bool) -> Report {
        let (mut report, users) = (Report::default(), LazyCell::new(|| self.zones_by_file()));
        for apex in zones {
            let Some(settings) = self.settings(apex) else {
                report
                    .outcomes
                    .extend(is_named.then(|| Outcome::failed(Some(apex), ZoneError::Unknown)));
                continue;
            };
            let has_updates = self.metadata(apex).has_updates();
            let may_share = settings.file.as_ref().filter(|file| !file.names_the_zone());
            if let Some(path) = may_share.map(|file| file.path(apex))
                && (settings.is_secondary() || has_updates)
                && let Some(other) = users.get(&path).into_iter().flatten().find(|it| *it != apex)
            {
                let what = format!("cannot write the zone: this is also the file of `{other}`");
                let error = Diagnostic::error(what, "give each zone a `file` of its own");
                report.push(Outcome::failed(Some(apex), error.in_file(&path)));
                continue;
            }
            let written = match settings.is_secondary() {
                true => Some(self.write_copy(apex, is_named)),
                false => (!has_updates || self.load_edits(apex, &mut report))
                    .then(|| self.write_updates(apex)),
            };
            match written {
                Some(Ok(None)) => report.unchanged += 1,
                Some(Ok(serial)) => {
                    report.push(Outcome { serial, ..Outcome::new(apex, Verdict::Written) })
                }
                Some(Err(error)) => report.push(Outcome::failed(Some(apex), error)),
                None => {}
            }
            if self.metadata(apex).is_unwritten {
                self.edit_registry(|registry| self.schedule_write_back(registry, apex, &settings));
            }
        }
        report.logged()
    }

    /// This takes time in proportion to the number of zones.
    fn zones_by_file(&self) -> HashMap<PathBuf, Vec<NameBuf>> {
        let mut users = HashMap::<_, Vec<_>>::new();
        for (apex, config) in self.zones_where(|_| true) {
            let listed_in = match config.kind {
                ConfigKind::Source(_) => self.metadata(&apex).listed_in,
                _ => ListedIn::Config,
            };
            if let Some(path) = config.file(&apex, &listed_in) {
                users.entry(path).or_default().push(apex);
            }
        }
        users
    }

    /// Writes a secondary's file, while transfers go on. Gives the serial, if it wrote anything.
    fn write_copy(&self, apex: &Name, is_named: bool) -> Result<Option<Serial>, ZoneError> {
        let _writing = self.file_locks.lock(apex);
        let zone = self.lock_zone(apex)?;
        let is_behind = self.is_behind(apex, zone.config()?, &zone.stored.metadata);
        if !zone.settings()?.is_secondary() || !(is_named || is_behind && zone.version().is_ok()) {
            return Ok(None);
        }
        let content = self.file_content(&zone)?;
        drop(zone);
        self.write_text(&content, (self.environment.random)(), &|| {
            // The file of a primary is its operator's.
            self.settings(apex).is_some_and(|settings| settings.is_secondary())
        })?;
        self.commit(apex, |zone| {
            let metadata = &zone.stored.metadata;
            Ok(match metadata.is_unwritten && zone.version()?.tally() == content.version.tally() {
                true => {
                    Action::SetMetadata(ZoneMetadata { is_unwritten: false, ..metadata.clone() })
                }
                false => Action::Nothing,
            })
        })?;
        Ok(content.serial)
    }

    /// Loads what someone has changed in the file, so that a write keeps it. Tells if that worked.
    fn load_edits(&self, apex: &Name, report: &mut Report) -> bool {
        let reloaded = self.reload_zones(&[apex.into()], Rescan::Changes);
        let is_ok = reloaded.is_ok();
        report.outcomes.extend(reloaded.outcomes);
        is_ok
    }

    /// Writes a primary's file, if it lacks updates. The new merge base is stored first, so the file
    /// is understood whichever step fails.
    fn write_updates(&self, apex: &Name) -> Result<Option<Serial>, ZoneError> {
        let mut zone = self.lock_zone(apex)?;
        if zone.settings()?.is_secondary()
            || !self.is_behind(apex, zone.config()?, &zone.stored.metadata)
        {
            return Ok(None);
        }
        let (content, mark) = (self.file_content(&zone)?, (self.environment.random)());
        let (before, old_mark) = (zone.stored.metadata.clone(), self.mark_of(&content.path));
        let mut metadata = before.clone();
        metadata.bases.push(MergeBase { digest: content.version.tally().digest, mark: Some(mark) });
        if metadata.bases.len() > MAX_BASES {
            let oldest = metadata.bases.iter().skip(1).position(|base| base.mark != old_mark);
            metadata.bases.remove(1 + oldest.unwrap_or(0));
        }
        self.set_metadata(&mut zone, metadata.clone())?;

        let is_untouched = || self.is_fresh(&before.last_read, &content.path);
        match self.write_text(&content, mark, &is_untouched) {
            Ok(stamp) => {
                let stamps = stamp.map(|stamp| hash_stamps(&content.path, [stamp]));
                metadata.last_read = FileRead { stamps, includes: Vec::new(), ..before.last_read };
                (metadata.source_serial, metadata.undone) = (content.serial, None);
                metadata.is_unwritten = false;
                self.set_metadata(&mut zone, metadata).map(|()| content.serial)
            }
            Err(error) if is_untouched() => {
                metadata.bases.pop();
                self.set_metadata(&mut zone, metadata).and(Err(error))
            }
            Err(error) => Err(error),
        }
    }

    fn is_behind(&self, apex: &Name, config: &ZoneConfig, metadata: &ZoneMetadata) -> bool {
        let Some(path) = config.file(apex, &metadata.listed_in) else { return false };
        match config.settings.is_secondary() {
            true => metadata.is_unwritten || self.environment.files.info(&path).is_err(),
            false => metadata.has_updates(),
        }
    }

    fn file_content(&self, zone: &LockedZone<'_>) -> Result<FileContent, ZoneError> {
        let (path, version) = (file_of(zone)?, zone.version()?.clone());
        let keys = self.signing_keys(zone, &Revision::Changes(Vec::new()), &Cause::Signer)?;
        let is_renumbered = keys.is_some() && zone.settings()?.is_secondary();
        let serial =
            zone.stored.metadata.source_serial.filter(|_| is_renumbered).or(version.serial());
        Ok(FileContent { path, version, keys, serial })
    }

    /// Gives the new file's stamp, unless someone has edited it already.
    fn write_text(
        &self,
        FileContent { path, version, keys, serial }: &FileContent,
        mark: u64,
        may_replace: &dyn Fn() -> bool,
    ) -> Result<Option<Stamp>, ZoneError> {
        let (soa, serial) = version.soa().zip(*serial).ok_or_else(ZoneError::no_content)?;
        let zone = Patched::with_soa(version, &serial::set(&soa, serial));
        let write = |out: &mut dyn Write| {
            writeln!(out, "{MARK_PREFIX}{mark:016x}")?;
            match keys {
                Some(keys) => zonefile::write_zone(&keys.signer.unsigned(&zone), out),
                None => zonefile::write_zone(version, out),
            }
        };
        let edited = || io::Error::other("someone has just edited the file; try again");
        let written = match load::is_image(path) {
            true => Err(io::Error::other("its file is an image, and only text is written back")),
            false => self
                .environment
                .files
                .replace(path, &write, &|| may_replace().then_some(()).ok_or_else(edited)),
        };
        written.map_err(|error| {
            Diagnostic::error(format!("cannot write the zone: {error}"), "").in_file(path).into()
        })
    }
}

fn file_of(zone: &LockedZone<'_>) -> Result<PathBuf, ZoneError> {
    (zone.config()?.file(zone.apex(), &zone.stored.metadata.listed_in))
        .ok_or_else(|| ZoneError::refused("the zone has no `file` to write", ""))
}
