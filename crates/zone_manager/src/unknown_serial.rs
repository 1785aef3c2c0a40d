//! Zones whose secondaries may hold a higher serial than the state folder knows of.

use config::SerialPolicy;
use wire::{Name, Serial};

use crate::manager::ZoneManager;

pub(crate) const UNKNOWN_SERIAL: &str = "the last serial that was served is not known, so \
    secondaries may have a higher one, and would not follow; ask them for theirs, and run \
    `zonecast ctl set-serial` with one above it";

impl ZoneManager {
    /// Marks each zone whose serials are ours, if the store is a backup or has lost commits.
    pub(crate) fn doubt_serials_after_loss(&self) {
        if !self.store.may_lack_commits() {
            return;
        }
        let mut count = 0;
        for (apex, zone) in self.stored_zones().flatten() {
            let is_managed = self.settings(&apex).is_some_and(|settings| {
                settings.serial_policy() != SerialPolicy::File
                    || settings.raises_serial()
                    || (zone.metadata.is_altered && !settings.is_secondary())
            });
            if is_managed {
                self.registry.write().update(&apex, |zone| zone.is_serial_unknown = true);
                count += 1;
            }
        }
        if count > 0 {
            tracing::warn!(
                "the state folder is a backup, or has lost commits. For {count} zones, which \
                 `zonecast ctl status` names, {UNKNOWN_SERIAL}"
            );
        }
    }

    /// For a secondary that has asked for the changes since a serial which is ahead of ours.
    pub fn note_higher_serial(&self, apex: &Name, theirs: Serial) {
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
