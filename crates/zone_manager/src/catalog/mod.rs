//! Catalog zones (RFC 9432): a zone that lists other zones.
//!
//! A change leaves work for a catalog, since no zone's lock may be held while another's is awaited.
//! Whoever made the change then does that work, and failing that a timer does.

pub(crate) mod consumer;
mod producer;

use config::CatalogRole;
use wire::ZoneName;

use crate::error::catch_panic;
use crate::manager::ZoneManager;
use crate::registry::catalog_work::CatalogChanges;
use crate::registry::event::Event;
use crate::report::{Outcome, Report};

impl ZoneManager {
    /// Does the work that waits for any catalog. The caller holds no lock.
    pub(crate) fn follow_catalogs(&self) -> Report {
        let mut report = Report::default();
        for apex in self.catalogs(CatalogRole::Consumer) {
            report.append(self.follow_catalog(&apex));
        }
        report.append(self.produce_catalogs());
        report
    }

    /// One that has a `verify-command` is left to its timer, so that no other zone's change waits.
    pub(crate) fn produce_catalogs(&self) -> Report {
        let mut producers = self.catalogs(CatalogRole::Producer);
        producers.retain(|apex| self.zone_config(apex).is_some_and(|it| !it.has_verify_command()));
        producers.iter().flat_map(|apex| self.follow_catalog(apex).outcomes).collect()
    }

    /// Does the work that waits for this zone, if it is a catalog.
    pub(crate) fn follow_catalog(&self, apex: &ZoneName) -> Report {
        if self.activity(apex, |zone| zone.catalog.as_ref().map(drop)).is_none() {
            return Report::default();
        }
        let is_producer =
            self.zone_config(apex).is_some_and(|it| it.catalog(CatalogRole::Producer).is_some());
        let work = || Ok(if is_producer { self.produce(apex) } else { self.consume(apex) });
        catch_panic(work).unwrap_or_else(|error| {
            self.conclude_catalog_work(apex, Some(error.to_string()));
            Outcome::failed(Some(apex), error).into()
        })
    }

    fn catalogs(&self, role: CatalogRole) -> Vec<ZoneName> {
        self.registry.read().catalogs_with(role)
    }

    fn take_catalog_work(&self, apex: &ZoneName) -> Option<CatalogChanges> {
        let mut registry = self.registry.write();
        let changes = registry.update(apex, |zone| zone.catalog.as_mut()?.pending.take())??;
        registry.set_timer(apex, Event::Catalog, None);
        Some(changes)
    }

    /// After a failure, all is tried again soon.
    fn conclude_catalog_work(&self, apex: &ZoneName, failure: Option<String>) {
        self.edit_registry(|registry| {
            if failure.is_some() {
                registry.add_catalog_work_soon(apex, CatalogChanges::All, self.steady_time());
            }
            registry.update(apex, |zone| zone.catalog.as_mut().map(|work| work.failure = failure));
        });
    }
}
