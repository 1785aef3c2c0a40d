//! Writes transferred and updated zones to their files.

use std::io::{self, Write};
use std::path::PathBuf;

use diagnostic::Diagnostic;
use snapshot::ZoneVersion;
use store::Staged;
use wire::ZoneName;
use wire::{Rtype, Serial};
use zone::ZoneRead;
use zonefile::Stamp;

use crate::alias::without_addresses;
use crate::commit::merge::is_same_but_for_serial;
use crate::commit::signing_keys::SigningKeys;
use crate::commit::{Action, LockedZone, file_of, serial};
use crate::error::ZoneError;
use crate::file_mark::MARK_PREFIX;
use crate::files::Rescan;
use crate::files::read::ZoneFile;
use crate::manager::ZoneManager;
use crate::metadata::hash_stamps;
use crate::metadata::{FileRead, MergeBase, ZoneMetadata};
use crate::patched::Patched;
use crate::report::{Outcome, Report, Verdict};
use crate::zone_config::ZoneConfig;

/// The operator's own last version and our three latest, one of which an editor may have open.
const MAX_BASES: usize = 4;

/// A zone as its file should hold it: unsigned, and for a secondary under its primary's serial.
struct FileContent {
    path: PathBuf,
    version: ZoneVersion,
    keys: Option<SigningKeys>,
    serial: Option<Serial>,
    has_generated_zonemd: bool,
    requires_zonemd: bool,
    has_alias_addresses: bool,
    /// Holds `version`, if that is not the served one, since it is without the derived sets.
    staged: Option<Staged>,
}

impl FileContent {
    /// `zone` without what we compute: signatures, our keys, digests and the addresses of an ALIAS.
    fn comparable<'z>(&self, zone: &'z dyn ZoneRead) -> Box<dyn ZoneRead + 'z> {
        let unsigned: Box<dyn ZoneRead> = match (&self.keys, zone.node(zone.apex())) {
            (Some(keys), _) if self.has_generated_zonemd => {
                Box::new(keys.signer.unsigned(zone).without_zonemd())
            }
            (Some(keys), _) => Box::new(keys.signer.unsigned(zone)),
            (None, apex) => {
                let apex = apex.filter(|_| !self.has_generated_zonemd);
                let digests = apex.map(|apex| dnssec::zonemd::placeholders(apex.view()));
                Box::new(Patched::with_apex_set(zone, Rtype::ZONEMD, &digests.unwrap_or_default()))
            }
        };
        without_addresses(unsigned, self.has_alias_addresses)
    }
}

impl ZoneManager {
    /// Writes the files of `zones`, or all that are out of date.
    pub fn write(&self, zones: &[ZoneName]) -> Report {
        if !zones.is_empty() {
            return self.write_files(zones, true);
        }
        let zones = self.zones_where(|_| true).into_iter();
        let behind =
            zones.filter(|(apex, config)| self.is_behind(apex, config, &self.metadata(apex)));
        self.write_files(&behind.map(|(apex, _)| apex).collect::<Vec<_>>(), false)
    }

    pub(super) fn write_files(&self, zones: &[ZoneName], is_named: bool) -> Report {
        let mut report = Report::default();
        for apex in zones {
            let Some(settings) = self.settings(apex) else {
                report
                    .outcomes
                    .extend(is_named.then(|| Outcome::failed(Some(apex), ZoneError::Unknown)));
                continue;
            };
            let has_updates = self.metadata(apex).has_updates();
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

    /// Writes a secondary's file, while transfers go on. Gives the serial, if it wrote anything.
    fn write_copy(&self, apex: &ZoneName, is_named: bool) -> Result<Option<Serial>, ZoneError> {
        let _writing = self.file_locks.lock(apex);
        let zone = self.lock_zone(apex)?;
        let is_behind = self.is_behind(apex, zone.config()?, &zone.stored.metadata);
        if !zone.settings()?.is_secondary() || !(is_named || is_behind && zone.version().is_ok()) {
            return Ok(None);
        }
        let (content, as_primary) =
            (self.file_content(&zone)?, zone.stored.metadata.provenance.serial_as_primary);
        drop(zone);
        self.ensure_own_file(&content.path, apex, false)?;
        if as_primary.is_some() && self.mark_of(&content.path).is_none() {
            self.keep_original(&content.path, as_primary)?;
        }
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
    fn load_edits(&self, apex: &ZoneName, report: &mut Report) -> bool {
        let reloaded = self.reload_zones(&[apex.into()], Rescan::Changes);
        let is_ok = reloaded.is_ok();
        report.outcomes.extend(reloaded.outcomes);
        is_ok
    }

    /// Writes a primary's file, if it lacks updates. The new merge base is stored first, so the file
    /// is understood whichever step fails.
    fn write_updates(&self, apex: &ZoneName) -> Result<Option<Serial>, ZoneError> {
        let mut zone = self.lock_zone(apex)?;
        if zone.settings()?.is_secondary()
            || !self.is_behind(apex, zone.config()?, &zone.stored.metadata)
        {
            return Ok(None);
        }
        let (content, mark) = (self.file_content(&zone)?, (self.environment.random)());
        let (before, old_mark) = (zone.stored.metadata.clone(), self.mark_of(&content.path));
        let mut metadata = before.clone();
        if self.lacks_nothing(&zone, &content, old_mark) {
            metadata.is_unwritten = false;
            return self.set_metadata(&mut zone, metadata).map(|()| None);
        }
        self.ensure_own_file(&content.path, apex, true)?;
        if !before.provenance.is_file_unedited {
            self.keep_original(&content.path, before.source_serial)?;
        }
        metadata.bases.push(MergeBase { digest: content.version.tally().digest, mark: Some(mark) });
        if metadata.bases.len() > MAX_BASES {
            let oldest = metadata.bases.iter().skip(1).position(|base| base.mark != old_mark);
            metadata.bases.remove(1 + oldest.unwrap_or(0));
        }
        self.commit_locked(&zone, |_| {
            Ok(match content.staged.clone() {
                Some(base) => Action::SetMetadataAndBase(metadata.clone(), base),
                None => Action::SetMetadata(metadata.clone()),
            })
        })?;
        zone.stored.metadata = metadata.clone();

        let is_untouched = || self.is_fresh(&before.last_read, &content.path);
        match self.write_text(&content, mark, &is_untouched) {
            Ok(stamp) => {
                let stamps = stamp.map(|stamp| hash_stamps(&content.path, [stamp]));
                metadata.last_read = FileRead { stamps, includes: Vec::new(), ..before.last_read };
                (metadata.source_serial, metadata.undone) = (content.serial, None);
                (metadata.is_unwritten, metadata.provenance.is_file_unedited) = (false, true);
                self.set_metadata(&mut zone, metadata).map(|()| content.serial)
            }
            Err(error) if is_untouched() => {
                metadata.bases.pop();
                self.set_metadata(&mut zone, metadata).and(Err(error))
            }
            Err(error) => Err(error),
        }
    }

    /// Whether the updates cancel out, so that the file holds the zone but for its serial.
    fn lacks_nothing(
        &self,
        zone: &LockedZone<'_>,
        content: &FileContent,
        mark: Option<u64>,
    ) -> bool {
        let is_served = |other: &dyn ZoneRead| {
            is_same_but_for_serial(
                &*content.comparable(other),
                &*content.comparable(&content.version),
            )
        };
        let metadata = &zone.stored.metadata;
        let base = metadata.bases.iter().rfind(|base| base.mark == mark);
        let file = || {
            let file = ZoneFile::of(zone.apex(), zone.config().ok()?, metadata.listed_in.clone())?;
            self.environment.files.load(&file.path, &file.options()).zone.ok()
        };
        // The base costs no parsing, but a rollback has changed it, and not the file.
        base.and_then(|&base| self.open_merge_base(base).ok()).is_some_and(|base| is_served(&base))
            && (metadata.undone.is_none() || file().is_some_and(|file| is_served(&file)))
    }

    fn is_behind(&self, apex: &ZoneName, config: &ZoneConfig, metadata: &ZoneMetadata) -> bool {
        let Some(path) = config.file(apex, &metadata.listed_in) else { return false };
        match config.settings.is_secondary() {
            true => metadata.is_unwritten || self.environment.files.info(&path).is_err(),
            false => metadata.has_updates(),
        }
    }

    fn file_content(&self, zone: &LockedZone<'_>) -> Result<FileContent, ZoneError> {
        let (path, version) = (file_of(zone)?, zone.version()?.clone());
        let keys = self.signing_keys(zone)?;
        let has_generated_zonemd = zone.stored.metadata.provenance.has_generated_zonemd;
        let requires_zonemd = zone.settings()?.requires_zonemd();
        let is_renumbered =
            (keys.is_some() || has_generated_zonemd) && zone.settings()?.is_secondary();
        let serial =
            zone.stored.metadata.source_serial.filter(|_| is_renumbered).or(version.serial());
        let has_alias_addresses = !zone.stored.metadata.extras.aliases.is_empty()
            && self.resolves_aliases(zone.settings()?);
        let mut content = FileContent {
            staged: None,
            path,
            version,
            keys,
            serial,
            has_generated_zonemd,
            requires_zonemd,
            has_alias_addresses,
        };
        let derived = self.derived_sets(zone);
        if derived.is_in_use() {
            let staged =
                self.store.stage(&&*derived.remove_from(content.comparable(&content.version)))?;
            (content.version, content.staged) = (staged.version(), Some(staged));
        }
        Ok(content)
    }

    /// Gives the new file's stamp, unless someone has edited it already.
    fn write_text(
        &self,
        content @ FileContent { path, version, keys, serial, .. }: &FileContent,
        mark: u64,
        may_replace: &dyn Fn() -> bool,
    ) -> Result<Option<Stamp>, ZoneError> {
        let (soa, serial) = version.soa().zip(*serial).ok_or_else(ZoneError::no_content)?;
        let zone = Patched::with_soa(version, &serial::set(&soa, serial));
        let write = |out: &mut dyn Write| {
            writeln!(out, "{MARK_PREFIX}{mark:016x}")?;
            if keys.is_none()
                && !content.has_generated_zonemd
                && !content.has_alias_addresses
                && content.staged.is_none()
            {
                return zonefile::write_zone(version, out);
            }
            let zone = &*content.comparable(&zone);
            if !content.requires_zonemd {
                return zonefile::write_zone(zone, out);
            }
            // With a placeholder, the file would be refused when it is read.
            let digests = dnssec::zonemd::records(zone);
            zonefile::write_zone(&Patched::with_apex_set(zone, Rtype::ZONEMD, &digests), out)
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
