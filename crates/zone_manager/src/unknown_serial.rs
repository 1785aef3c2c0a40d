//! Zones whose secondaries may hold a higher serial than the state folder knows of.

use config::SerialPolicy;
use wire::Serial;
use wire::ZoneName;

use crate::commit::BatchMode;
use crate::commit::serial::UNKNOWN_SERIAL;
use crate::manager::ZoneManager;

impl ZoneManager {
    /// Marks each zone whose serials are ours, if the store is a backup or has lost commits.
    pub(crate) fn doubt_serials_after_loss(&self) {
        if !self.store.may_lack_commits() {
            return;
        }
        let (mut count, mut lasting) = (0, Vec::new());
        for (apex, zone) in self.stored_zones().flatten() {
            let Some(settings) = self.settings(&apex) else { continue };
            let is_ours = settings.serial_policy() != SerialPolicy::File
                || (zone.metadata.is_altered && !settings.is_secondary());
            if is_ours || settings.raises_serial() {
                self.registry.write().update(&apex, |zone| zone.is_serial_unknown = true);
                count += 1;
            }
            // The others have their files' serials, and are too many to confirm one by one.
            lasting.extend(is_ours.then_some((apex, ())));
        }
        let results = self.commit_all(lasting, BatchMode::Serial, |zone, ()| {
            let mut metadata = zone.stored.metadata.clone();
            metadata.provenance.is_serial_unknown = true;
            Ok(zone.set_metadata(metadata))
        });
        if let Some(error) = results.into_iter().find_map(|(_, result)| result.err()) {
            tracing::error!("cannot store that serials are unknown: {error}");
        }
        if count > 0 {
            tracing::warn!(
                "the state folder is a backup, or has lost commits. For {count} zones, which \
                 `zonecast ctl status` names, {UNKNOWN_SERIAL}"
            );
        }
    }

    /// For a secondary that has asked for the changes since a serial which is ahead of ours.
    pub fn note_higher_serial(&self, apex: &ZoneName, theirs: Serial) {
        // A client of several primaries is often ahead of one of them.
        if self.settings(apex).is_none_or(|settings| settings.relays_serials()) {
            return;
        }
        let mark = |zone: &mut crate::registry::Activity| {
            std::mem::replace(&mut zone.is_serial_unknown, true)
        };
        if self.registry.write().update(apex, mark) == Some(false) {
            tracing::warn!(zone = %apex, "a secondary has serial {theirs}: {UNKNOWN_SERIAL}");
        }
    }
}
