//! Zones that are no longer served. Each keeps its content for `keep-removed`, and its last serial
//! for good.

use diagnostic::Diagnostic;
use serde::Serialize;
use wire::{Name, NameBuf, Serial};
use zone::ZoneRead;

use crate::addzone::{NewZone, added_config};
use crate::commit::{Action, BatchMode, LockedZone};
use crate::events::Event;
use crate::metadata::{FileRead, ListedIn, MergeBase, Provenance, StoredZone, ZoneMetadata};
use crate::zone_config::{ConfigKind, ZoneConfig, ZoneConfigs};
use crate::{Outcome, Report, Verdict, ZoneError, ZoneManager};

/// How long a purge that failed waits.
const RETRY_SECONDS: u32 = 600;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Removal {
    /// It is absent from the config or from its source, and returns as it was.
    Vanished,
    /// Whoever has the name next starts empty.
    Deleted,
    /// The same, and a secondary's copy on disk goes too (RFC 9432 §5.4, §5.6).
    LeftCatalog,
}

/// A line of `zonestatus --removed`. Times are seconds since 1970.
#[derive(Serialize)]
pub struct RemovedZone {
    pub zone: NameBuf,
    /// `vanished` or `deleted`.
    pub state: &'static str,
    pub serial: Option<Serial>,
    pub removed_at: u64,
    /// Absent if only `purge` ends it.
    pub purge_at: Option<u64>,
    /// Whether it has updates that exist nowhere else.
    pub unwritten: bool,
}

impl ZoneManager {
    /// The removed zones whose content is kept: one, or all in canonical order.
    pub fn removed_zones(&self, zone: Option<&Name>) -> Vec<RemovedZone> {
        let stored =
            self.stored_zones().flatten().filter(|(apex, _)| zone.is_none_or(|it| *it == **apex));
        let mut zones =
            Vec::from_iter(stored.filter_map(|(apex, stored)| self.as_removed(&apex, &stored)));
        zones.sort_unstable_by(|a, b| a.zone.canonical_cmp(&b.zone));
        zones
    }

    /// Drops a removed zone's content and history.
    pub fn purge(&self, apex: &Name) -> Report {
        let _naming = self.naming.lock();
        let advice = "`zonecast ctl zonestatus --removed` lists those that are";
        let purged = self.commit(apex, |zone| match self.as_removed(apex, &zone.stored) {
            Some(_) => Ok(purge(zone)),
            None => Err(ZoneError::refused("no removed zone of this name is kept", advice)),
        });
        Report::from(match purged {
            Ok(_) => {
                self.registry.write().removed_with_updates.remove(apex);
                Outcome::new(apex, Verdict::Purged)
            }
            Err(error) => Outcome::failed(Some(apex), error),
        })
        .logged()
    }

    /// Serves a deleted zone again, as an added zone with the pattern that it had.
    pub fn restore(&self, apex: &Name) -> Report {
        let (naming, mut restored) = (self.naming.lock(), None);
        let committed = self.commit(apex, |zone| {
            let (digest, mut metadata) = deleted_content(zone)?;
            let (ListedIn::Added { pattern } | ListedIn::Catalog { pattern: Some(pattern), .. }) =
                metadata.listed_in.clone()
            else {
                let advice = "list it in its catalog again, or use `addzone`";
                return Err(ZoneError::refused("the zone had no pattern of its own", advice));
            };
            let config =
                added_config(&self.config(), &pattern, &mut ZoneConfigs::new(ConfigKind::Added))?;
            metadata.listed_in = ListedIn::Added { pattern };
            restored =
                Some(NewZone { apex: apex.into(), config, listed_in: metadata.listed_in.clone() });
            self.store.protect()?;
            Ok(Action::Restore(self.open_merge_base(MergeBase { digest, mark: None })?, metadata))
        });
        if let Err(error) = committed {
            return Report::from(Outcome::failed(Some(apex), error)).logged();
        }
        let (mut report, loaded) = self.add(Vec::from_iter(restored), naming);
        report
            .outcomes
            .iter_mut()
            .filter(|it| it.verdict.is_ok())
            .for_each(|it| it.verdict = Verdict::Restored);
        report.append(loaded);
        report.append(self.follow_catalogs());
        report.logged()
    }

    /// Stops serving the zones. The caller holds `naming`.
    pub(crate) fn remove_zones(&self, zones: Vec<NameBuf>, how: Removal) -> Report {
        if zones.is_empty() {
            return Report::default();
        }
        // They leave the registry first, so that no change can begin after the removal is stored.
        let configs = Vec::from_iter(zones.iter().map(|apex| {
            self.edit_registry(|registry| {
                (registry.get(apex).map(|it| it.config.clone()), registry.remove(apex)).0
            })
        }));
        let (zones, now) = (zones.into_iter().map(|apex| (apex, ())).collect(), self.unix_time());
        let results =
            self.commit_all(zones, BatchMode::Serial, |zone, ()| Ok(removal(zone, how, now)));
        let (mut report, mut kept, mut gone) = (Report::default(), Vec::new(), Vec::new());
        for ((apex, result), config) in results.into_iter().zip(configs) {
            report.push(match &result {
                Ok(_) => self.conclude_removal(&apex, config.as_deref(), how),
                Err(error) => Outcome::failed(Some(&apex), error.clone()),
            });
            // The config needs no disk to end a zone's service, and the next scan records that.
            match config.filter(|_| result.is_err() && how != Removal::Vanished) {
                Some(config) => (self.registry.write().insert(&apex, &config), kept.push(apex)).1,
                None => gone.push(apex),
            }
        }
        self.activate(&kept);
        self.publish(gone.iter().map(|apex| &**apex));
        let now = self.steady_time();
        self.edit_registry(|registry| {
            gone.iter().for_each(|apex| registry.tell_producers(apex, now));
            registry.tell_consumers(now);
        });
        report
    }

    /// Has a removed zone purged in time, or named by `status` if it never will be.
    pub(crate) fn track_removed(&self, apex: &Name, stored: &StoredZone) {
        let Some(RemovedZone { purge_at, .. }) = self.as_removed(apex, stored) else { return };
        self.edit_registry(|registry| match purge_at {
            Some(time) => {
                registry.schedule_for_server(Event::Purge, self.steady_time_at(time.cast_signed()))
            }
            None => _ = registry.removed_with_updates.insert(apex.into()),
        });
    }

    pub(crate) fn purge_due(&self) {
        let (_naming, now) = (self.naming.lock(), self.unix_time());
        let mut due = Vec::new();
        for (apex, stored) in self.stored_zones().flatten() {
            match self.as_removed(&apex, &stored).and_then(|zone| zone.purge_at) {
                Some(time) if time <= now => due.push((apex, ())),
                _ => self.track_removed(&apex, &stored),
            }
        }
        let results = self.commit_all(due, BatchMode::Serial, |zone, ()| Ok(purge(zone)));
        let outcomes = results.into_iter().map(|(apex, result)| match result {
            Ok(_) => Outcome::new(&apex, Verdict::Purged),
            Err(error) => Outcome::failed(Some(&apex), error),
        });
        if !outcomes.collect::<Report>().logged().is_ok() {
            let due = self.steady_time() + RETRY_SECONDS;
            self.edit_registry(|registry| registry.schedule_for_server(Event::Purge, due));
        }
    }

    fn conclude_removal(&self, apex: &Name, config: Option<&ZoneConfig>, how: Removal) -> Outcome {
        let (mut outcome, stored) =
            (Outcome::new(apex, Verdict::Removed), self.stored(apex).unwrap_or_default());
        self.track_removed(apex, &stored);
        if self.as_removed(apex, &stored).is_some_and(|zone| zone.unwritten) {
            let advice = match how {
                Removal::Vanished => "they return with the zone; `zonecast ctl purge` drops them",
                _ => {
                    "`zonecast ctl restore` brings the zone back, for as long as keep-removed says"
                }
            };
            outcome
                .diagnostics
                .push(Diagnostic::warning("the zone has updates that its file lacks", advice));
        }
        let copy =
            config.filter(|config| how == Removal::LeftCatalog && config.settings.is_secondary());
        if let Some(path) = copy.and_then(|config| config.file(apex, &ListedIn::Config)) {
            let _writing = self.file_locks.lock(apex);
            let is_own =
                copy.and_then(|it| it.settings.file.as_ref()).is_some_and(|it| it.names_the_zone());
            if is_own
                && self.mark_of(&path).is_some()
                && let Err(error) = self.environment.files.remove(&path)
            {
                let warning =
                    Diagnostic::warning(format!("cannot delete the zone's copy: {error}"), "");
                outcome.diagnostics.push(warning.in_file(&path));
            }
        }
        outcome
    }

    fn as_removed(&self, apex: &Name, zone: &StoredZone) -> Option<RemovedZone> {
        let Provenance { removed_at, last_serial, deleted, .. } = &zone.metadata.provenance;
        let removed_at = removed_at.filter(|_| self.zone_config(apex).is_none())?;
        let (state, serial, unwritten) = match (&zone.version, deleted) {
            (None, Some(deleted)) => ("deleted", *last_serial, deleted.1.has_updates()),
            (None, None) => return None,
            (Some(version), _) => ("vanished", version.serial(), zone.metadata.has_updates()),
        };
        let keep = self.config.load().server.keep_removed.as_secs();
        let purge_at = (!zone.metadata.has_updates()).then(|| removed_at.saturating_add(keep));
        Some(RemovedZone { zone: apex.into(), state, serial, removed_at, purge_at, unwritten })
    }
}

fn removal(zone: &LockedZone<'_>, how: Removal, now: u64) -> Action {
    if zone.stored.version.is_none() {
        return purge(zone);
    }
    if how != Removal::Vanished {
        return Action::DeleteContent(deleted(&zone.stored, now));
    }
    let mut metadata = zone.stored.metadata.clone();
    // Nobody watches its file meanwhile.
    metadata.last_read = FileRead { settings: 0, ..metadata.last_read };
    metadata.provenance.removed_at = Some(now);
    Action::SetMetadata(metadata)
}

/// The metadata of a zone whose content only `restore` brings back.
pub(crate) fn deleted(zone: &StoredZone, now: u64) -> ZoneMetadata {
    let StoredZone { version, metadata, .. } = zone;
    let last_serial = version.as_ref().and_then(ZoneRead::serial);
    let old = || ZoneMetadata { provenance: Provenance::default(), ..metadata.clone() };
    let provenance = Provenance {
        removed_at: Some(now),
        last_serial: last_serial.or(metadata.provenance.last_serial).or(metadata.source_serial),
        deleted: version.as_ref().map(|version| Box::new((version.tally().digest, old()))),
        ..Provenance::default()
    };
    ZoneMetadata { provenance, ..ZoneMetadata::default() }
}

/// Leaves only the last serial, if there was one.
fn purge(zone: &LockedZone<'_>) -> Action {
    let mut metadata = deleted(&zone.stored, 0);
    metadata.provenance.deleted = None;
    metadata.provenance.last_serial.map_or(Action::Forget, |_| Action::DeleteContent(metadata))
}

fn deleted_content(zone: &LockedZone<'_>) -> Result<(u128, ZoneMetadata), ZoneError> {
    let StoredZone { version, metadata, .. } = &zone.stored;
    let (what, advice) = match (zone.config(), version, &metadata.provenance.deleted) {
        (Ok(_), ..) => {
            ("the zone is served", "`zonecast ctl rollback` brings back an earlier version")
        }
        (_, Some(_), _) => (
            "the zone was not deleted",
            "put it back in the config or its source, and it returns as it was",
        ),
        (_, None, Some(deleted)) => return Ok((**deleted).clone()),
        (_, None, None) => (
            "no removed zone of this name is kept",
            "`zonecast ctl zonestatus --removed` lists those that are",
        ),
    };
    Err(ZoneError::refused(what, advice))
}
