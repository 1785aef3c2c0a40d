//! Derives a zone's timers from its settings and from what is stored: at the start, and whenever
//! the zone is added or gets other settings.

use std::sync::Arc;

use config::{ChildDs, ZoneSettings};
use dnssec::TrustAnchor;
use transfer::refresh_queue::Trigger;
use wire::ZoneName;

use crate::manager::ZoneManager;
use crate::metadata::StoredZone;
use crate::proposal::Rejected;
use crate::registry::catalog_work::CatalogChanges;
use crate::registry::event::Event;
use crate::registry::refreshes::Resync;
use crate::registry::related::DerivedWork;
use crate::registry::{Registry, SourceProblem};

/// A NOTIFY may have come while the daemon was stopped. So every zone is checked soon after a
/// start, once those that are overdue have had these seconds, at this many zones a second.
const CATCH_UP_DELAY: u32 = 15;
const CATCH_UP_RATE: u32 = 500;

impl ZoneManager {
    /// Sets every timer. Call it once, before the first [`ZoneManager::next_task`].
    pub fn start(&self) {
        let (now, mut secondaries) = (self.steady_time(), 0);
        // A resting primary has no timer.
        let mut zones = self.zones_with(|it| {
            it.is_secondary()
                || it.dnssec.is_some()
                || it.generates_zonemd()
                || it.has_derived_sets()
                || !it.trust_anchors.is_empty()
        });
        zones.append(&mut self.registry.write().stored_with_timers);
        let stored: Box<dyn Iterator<Item = _>> = match zones.len() > self.registry.read().len() / 4
        {
            true => Box::new(self.stored_zones()),
            false => {
                Box::new(zones.into_iter().map(|apex| self.stored(&apex).map(|it| (apex, it))))
            }
        };
        for (apex, stored) in stored.flatten() {
            let Some(config) = self.zone_config(&apex) else { continue };
            let latest = now + CATCH_UP_DELAY + secondaries / CATCH_UP_RATE;
            secondaries += u32::from(config.settings.is_secondary());
            self.set_zone_timers(&apex, &config.settings, &stored, Some(latest));
        }
        let is_waiting =
            |apex: &ZoneName| self.activity(apex, |it| it.due(Event::Refresh)).is_none();
        let mut unstored = self.zones_with(ZoneSettings::is_secondary);
        unstored.retain(is_waiting);
        let notifying = self.zones_where(|config| !config.settings.notify.is_empty());
        self.edit_registry(|registry| {
            unstored.iter().for_each(|apex| registry.schedule(apex, Event::Refresh, 0));
            // A change may have been stored and never announced, before the daemon stopped.
            for (apex, config) in notifying {
                registry.notifies.announce(&apex, &config.settings, false);
            }
            // Or the stop came between a catalog's change and its members'.
            for apex in registry.catalogs.clone() {
                registry.add_catalog_work(&apex, CatalogChanges::All, 0);
            }
            registry.stored_with_timers = Vec::new();
            for event in [Event::Checkpoint, Event::Merge, Event::Poll] {
                registry.schedule_for_server(event, now + 1);
            }
        });
    }

    /// Whether some signed zone's watched servers have yet to show that no other signer is ahead.
    pub fn has_unchecked_zones(&self) -> bool {
        let mut has_any = false;
        self.for_each_zone(|zone| {
            let state =
                zone.activity().and_then(|it| it.signing.as_ref().zip(it.signatures.as_ref()));
            has_any |= state.is_some_and(|(it, _)| {
                !it.watch.is_checked && it.watch.needs_check(&zone.config.settings)
            });
        });
        has_any
    }

    /// Locks the state folder again. Another process may have changed any zone meanwhile. After a
    /// failure the server is unfit, and tries again each second.
    pub fn reacquire_store(&self) {
        let reacquired = self.store.reacquire();
        let failure = reacquired.as_ref().err().map(|error| format!("no zone can change: {error}"));
        let old = std::mem::replace(&mut self.registry.write().store_failure, failure.clone());
        let Ok(damage) = reacquired else {
            return failure
                .iter()
                .filter(|_| failure != old)
                .for_each(|it| tracing::error!("{it}"));
        };
        damage.iter().for_each(|damage| tracing::error!("{damage}"));
        self.load_tsig_keys().unwrap_or_else(|error| tracing::error!("{error}"));
        let zones = self.zones_with(|_| true);
        self.edit_registry(|registry| {
            zones.iter().for_each(|it| {
                _ = registry.update(it, |it| {
                    it.signatures = None;
                    it.signing.iter_mut().for_each(|state| state.are_steps_logged = false);
                })
            })
        });
        self.activate(&zones);
    }

    /// Serves zones that are new or have other settings. It waits for changes that began under the
    /// old settings.
    pub(crate) fn activate(&self, zones: &[ZoneName]) {
        self.zone_locks.in_batches(zones.iter().map(|apex| (apex.clone(), ())), |batch| {
            let zones: Vec<_> =
                batch.into_iter().flat_map(|(it, ())| self.read_locked(it)).collect();
            let known = || zones.iter().filter_map(|zone| Some((zone, zone.settings().ok()?)));
            for (zone, settings) in known() {
                self.set_zone_timers(zone.apex(), settings, &zone.stored, None);
            }
            self.publish(zones.iter().map(|zone| zone.apex()));
            let now = self.steady_time();
            self.edit_registry(|registry| {
                for (zone, settings) in known() {
                    registry.notifies.announce(zone.apex(), settings, false);
                    registry.add_catalog_work_soon(zone.apex(), CatalogChanges::All, now);
                    registry.tell_producers(zone.apex(), now);
                    registry.tell_followers(zone.apex(), now);
                }
            });
        });
    }

    /// A secondary that has no refresh ahead of it gets one at once, or by the time `at_start`.
    fn set_zone_timers(
        &self,
        apex: &ZoneName,
        settings: &ZoneSettings,
        stored: &StoredZone,
        at_start: Option<u32>,
    ) {
        let (is_start, refresh_by) = (at_start.is_some(), at_start.unwrap_or(0));
        let StoredZone { version, metadata, .. } = stored;
        self.watch_aliases(apex, &metadata.extras.aliases, version.as_ref(), false);
        let survey =
            version.as_ref().and_then(|version| self.survey_if_unknown(apex, version, metadata));
        let anchor_fault = version.as_ref().and_then(|version| {
            let fault = TrustAnchor::check(&settings.trust_anchors, version, None).err()?;
            let what =
                format!("the served version is not trusted: {}; {}", fault.message, fault.advice);
            self.may_warn().then(|| tracing::error!(zone = %apex, "{what}"));
            Some(Arc::new(what))
        });
        self.edit_registry(|registry| {
            registry.update(apex, |zone| zone.anchor_fault = anchor_fault);
            if stored.has_outdated_zonemd(settings) {
                registry.schedule(apex, Event::Resign, 0);
            }
            if !is_start && (settings.has_derived_sets() || metadata.extras.has_derived_sets) {
                registry.add_derived_work(apex, DerivedWork::whole(), self.steady_time());
            }
            let has_views = !settings.view_files.is_empty() || !metadata.extras.views.is_empty();
            if has_views && !is_start {
                registry.schedule(apex, Event::Derive, self.steady_time() + 1);
            }
            registry.set_timer(
                apex,
                Event::ScanCds,
                (settings.child_ds == ChildDs::Cds).then_some(0),
            );
            if settings.is_secondary() {
                self.set_secondary_timers(registry, apex, settings, stored, refresh_by);
            } else {
                registry.stop_refreshing(apex);
            }
            if settings.dnssec.is_some() || metadata.signing.renewal().is_some() {
                let has_read_keys = registry
                    .update(apex, |zone| zone.signing.get_or_insert_default().keys.is_some());
                if !is_start || has_read_keys != Some(true) {
                    registry.schedule(apex, Event::Resign, 0);
                }
                registry.schedule_probe(apex, self.signer_time().now, self.steady_time());
            } else {
                registry.update(apex, |zone| {
                    zone.signing = None;
                    zone.own_held.take_if(|it| it.rejected == Some(Rejected::Renewal));
                });
            }
            if metadata.provenance.is_serial_unknown {
                registry.update(apex, |zone| zone.is_serial_unknown = true);
            }
            if let Some(survey) = survey {
                self.watch_signatures(registry, apex, survey);
            }
            if metadata.is_unwritten {
                self.schedule_write_back(registry, apex, settings);
            }
        });
    }

    fn set_secondary_timers(
        &self,
        registry: &mut Registry,
        apex: &ZoneName,
        settings: &ZoneSettings,
        stored: &StoredZone,
        refresh_by: u32,
    ) {
        let has_other_source = stored.has_other_source(settings);
        let Some((has_expiry, has_refresh)) = registry.update(apex, |zone| {
            zone.resync = match zone.resync {
                _ if has_other_source => Resync::Now,
                Resync::Now => Resync::NotNeeded,
                resync => resync,
            };
            let has_expiry = zone.is_expired || zone.due(Event::Expire).is_some();
            let is_stale = matches!(zone.problem.as_deref(), Some(SourceProblem::Stale(_)));
            let is_well = zone.refresh_failure.is_none() && !is_stale;
            (has_expiry, is_well && zone.due(Event::Refresh).is_some())
        }) else {
            return;
        };
        let due =
            stored.version.as_ref().map(|it| self.resume_timers(apex, it, settings, stored.timers));
        if let Some((_, expire_at)) = due.filter(|_| !has_expiry) {
            registry.update(apex, |zone| zone.is_expired = expire_at <= self.steady_time());
            registry.set_timer(apex, Event::Expire, Some(expire_at));
        }
        if registry.refreshes.queue.contains(apex) {
            // The round must go on under the new settings.
            registry.begin_refresh(apex, Trigger::Timer);
        } else if !has_refresh || has_other_source {
            let refresh_at =
                due.filter(|_| !has_other_source).map_or(0, |(refresh_at, _)| refresh_at);
            registry.schedule(apex, Event::Refresh, refresh_at.min(refresh_by));
        }
    }
}
