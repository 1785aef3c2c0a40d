//! Zones that are no longer served. Each keeps its content for `keep-removed`, and its last serial
//! for good.

use diagnostic::Diagnostic;
use serde::Serialize;
use wire::Serial;
use wire::ZoneName;
use zone::ZoneRead;

use crate::commit::{Action, BatchMode, LockedZone};
use crate::error::ZoneError;
use crate::manager::ZoneManager;
use crate::metadata::{FileRead, ListedIn, Provenance, StoredZone, ZoneMetadata};
use crate::registry::event::Event;
use crate::report::{Outcome, Report, Verdict};
use crate::zone_config::ZoneConfig;

/// How long a purge that failed waits.
const RETRY_SECONDS: u32 = 600;
const PURGES_IN_KEEP_TIME: u64 = 100;
/// A purged zone remembers this many keys, which keeps it under 100 bytes.
const KEYS_AFTER_PURGE: usize = 4;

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
    pub zone: ZoneName,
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
    pub fn removed_zones(&self, zone: Option<&ZoneName>) -> Vec<RemovedZone> {
        if let Some(apex) = zone {
            return Vec::from_iter(
                self.stored(apex).ok().and_then(|it| self.as_removed(apex, &it)),
            );
        }
        let stored = self.stored_zones().flatten();
        let mut zones =
            Vec::from_iter(stored.filter_map(|(apex, stored)| self.as_removed(&apex, &stored)));
        zones.sort_unstable_by(|a, b| a.zone.listing_cmp(&b.zone));
        zones
    }

    /// Drops a removed zone's content and history.
    pub fn purge(&self, apex: &ZoneName) -> Report {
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

    /// Stops serving the zones. The caller holds `naming`.
    pub(crate) fn remove_zones(&self, zones: Vec<ZoneName>, how: Removal) -> Report {
        if zones.is_empty() {
            return Report::default();
        }
        // They leave the registry first, so that no change can begin after the removal is stored.
        let entries =
            Vec::from_iter(zones.iter().map(|apex| self.edit_registry(|it| it.remove(apex))));
        let (zones, now) = (zones.into_iter().map(|apex| (apex, ())).collect(), self.unix_time());
        let results =
            self.commit_all(zones, BatchMode::Serial, |zone, ()| Ok(removal(zone, how, now)));
        let (mut report, mut kept, mut gone) = (Report::default(), Vec::new(), Vec::new());
        for ((apex, result), entry) in results.into_iter().zip(entries) {
            report.push(match &result {
                Ok(_) => self.conclude_removal(&apex, entry.as_ref().map(|it| &*it.config), how),
                Err(error) => Outcome::failed(Some(&apex), error.clone()),
            });
            // The config needs no disk to end a zone's service, and the next scan records that.
            match entry.filter(|_| result.is_err() && how != Removal::Vanished) {
                Some(entry) => {
                    self.registry.write().put_back(entry);
                    kept.push(apex);
                }
                None => gone.push(apex),
            }
        }
        self.activate(&kept);
        self.publish(gone.iter());
        let now = self.steady_time();
        // At one moment, so that a producer judges the removal as a whole.
        self.edit_registry(|registry| registry.tell_of_removal(&gone, now));
        report
    }

    /// Has a removed zone purged in time, or named by `status` if it never will be.
    pub(crate) fn track_removed(&self, apex: &ZoneName, stored: &StoredZone) {
        let Some(RemovedZone { purge_at, .. }) = self.as_removed(apex, stored) else { return };
        let keep = self.config.load().server.keep_removed.as_secs();
        self.edit_registry(|registry| match purge_at {
            Some(time) => {
                // Each purge reads all zones, so zones that went at about the same time share one.
                let time = time.next_multiple_of((keep / PURGES_IN_KEEP_TIME).max(1));
                // A timer that is due already would start a purge for each zone of a large removal.
                let due = self.steady_time_at(time.cast_signed()).max(self.steady_time() + 1);
                registry.schedule_for_server(Event::Purge, due)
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

    fn conclude_removal(
        &self,
        apex: &ZoneName,
        config: Option<&ZoneConfig>,
        how: Removal,
    ) -> Outcome {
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
                && !self.is_rehearsal
                && self.mark_of(&path).is_some()
                && self.holds_zone(&path, apex)
                && let Err(error) = self.environment.files.remove(&path)
            {
                let warning =
                    Diagnostic::warning(format!("cannot delete the zone's copy: {error}"), "");
                outcome.diagnostics.push(warning.in_file(&path));
            }
        }
        outcome
    }

    fn as_removed(&self, apex: &ZoneName, zone: &StoredZone) -> Option<RemovedZone> {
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
    let is_empty = zone.stored.version.is_none();
    if is_empty && zone.stored.metadata.provenance.deleted.is_none() {
        return purge(zone);
    }
    if is_empty || how != Removal::Vanished {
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
    let old = || {
        let provenance =
            Provenance { removed_at: None, deleted: None, ..metadata.provenance.clone() };
        ZoneMetadata { provenance, ..metadata.clone() }
    };
    let provenance = Provenance {
        removed_at: Some(now),
        last_serial: last_serial.or(metadata.provenance.last_serial).or(metadata.source_serial),
        deleted: (version.as_ref().map(|version| Box::new((version.tally().digest, old()))))
            .or_else(|| metadata.provenance.deleted.clone()),
        keys: metadata.provenance.keys.clone(),
        ..Provenance::default()
    };
    ZoneMetadata { provenance, ..ZoneMetadata::default() }
}

/// Leaves only the last serial, if there was one, and the ids of the last keys.
fn purge(zone: &LockedZone<'_>) -> Action {
    let mut metadata = deleted(&zone.stored, 0);
    metadata.provenance.deleted = None;
    metadata.provenance.keys = metadata.provenance.keys.latest(KEYS_AFTER_PURGE);
    metadata.provenance.last_serial.map_or(Action::Forget, |_| Action::DeleteContent(metadata))
}
