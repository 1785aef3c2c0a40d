//! Catalog zones (RFC 9432): a zone that lists other zones.
//!
//! A change leaves work for a catalog, since no zone's lock may be held while another's is awaited.
//! Whoever made the change then does that work, and failing that a timer does.

mod consumer;
mod members;
mod producer;

use std::collections::BTreeSet;

use config::CatalogRole;
use wire::{Name, NameBuf};

pub(crate) use self::consumer::MemberConfigs;
pub use self::consumer::check_catalog;
use crate::error::catch_panic;
use crate::events::Event;
use crate::registry::Registry;
use crate::{Outcome, Report, ZoneManager};

/// The SOA, the NS and the version, which a catalog has even when it lists nothing.
pub(crate) const FIXED_RECORDS: u64 = 3;
/// At least a second, in which a verb gets to do the work and to report it.
const DELAY_SECONDS: u32 = 2;

#[derive(Clone, Default)]
pub(crate) struct CatalogWork {
    pending: Option<CatalogChanges>,
    /// Why the catalog and its members differ.
    pub(crate) failure: Option<String>,
    /// Whether a consumed catalog lists a zone that someone else has.
    has_skipped: bool,
}

/// Which members may be affected.
#[derive(Clone)]
pub(crate) enum CatalogChanges {
    All,
    /// For a consumer: the labels that changed, and the zones whose PTR records were removed. For a
    /// producer: the zones that have come, gone or changed.
    Some {
        labels: BTreeSet<Vec<u8>>,
        zones: Vec<NameBuf>,
    },
}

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

    pub(crate) fn produce_catalogs(&self) -> Report {
        let producers = self.catalogs(CatalogRole::Producer);
        producers.iter().flat_map(|apex| self.follow_catalog(apex).outcomes).collect()
    }

    /// Does the work that waits for this zone, if it is a catalog.
    pub(crate) fn follow_catalog(&self, apex: &Name) -> Report {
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

    fn catalogs(&self, role: CatalogRole) -> Vec<NameBuf> {
        self.registry.read().catalogs_with(role)
    }

    fn take_catalog_work(&self, apex: &Name) -> Option<CatalogChanges> {
        let mut registry = self.registry.write();
        let changes = registry.update(apex, |zone| zone.catalog.as_mut()?.pending.take())??;
        registry.set_timer(apex, Event::Catalog, None);
        Some(changes)
    }

    /// After a failure, all is tried again soon.
    fn conclude_catalog_work(&self, apex: &Name, failure: Option<String>) {
        self.edit_registry(|registry| {
            if failure.is_some() {
                registry.add_catalog_work_soon(apex, CatalogChanges::All, self.steady_time());
            }
            registry.update(apex, |zone| zone.catalog.as_mut().map(|work| work.failure = failure));
        });
    }
}

impl Registry {
    pub(crate) fn add_catalog_work_soon(&mut self, apex: &Name, changes: CatalogChanges, now: u32) {
        self.add_catalog_work(apex, changes, now + DELAY_SECONDS);
    }

    /// Does nothing unless the zone is a catalog.
    pub(crate) fn add_catalog_work(&mut self, apex: &Name, changes: CatalogChanges, due: u32) {
        if !self.catalogs.iter().any(|catalog| **catalog == *apex) {
            return;
        }
        self.update(apex, |zone| {
            match (&mut zone.catalog.get_or_insert_default().pending, changes) {
                (Some(CatalogChanges::All), _) => {}
                (
                    Some(CatalogChanges::Some { labels, zones }),
                    CatalogChanges::Some { labels: a, zones: b },
                ) => {
                    labels.extend(a);
                    zones.extend(b);
                }
                (pending, changes) => *pending = Some(changes),
            }
        });
        self.schedule(apex, Event::Catalog, due);
    }

    /// For a zone that has come, gone, got other settings or its first content.
    pub(crate) fn tell_producers(&mut self, zone: &Name, now: u32) {
        for apex in self.catalogs_with(CatalogRole::Producer).iter().filter(|apex| ***apex != *zone)
        {
            let changes =
                CatalogChanges::Some { labels: BTreeSet::new(), zones: vec![zone.into()] };
            self.add_catalog_work_soon(apex, changes, now);
        }
    }

    /// For zones that have gone, whose names a catalog may now take.
    pub(crate) fn tell_consumers(&mut self, now: u32) {
        for apex in self.catalogs_with(CatalogRole::Consumer) {
            let has_skipped =
                self.update(&apex, |it| it.catalog.as_ref().is_some_and(|it| it.has_skipped));
            if has_skipped == Some(true) {
                self.add_catalog_work_soon(&apex, CatalogChanges::All, now);
            }
        }
    }

    fn catalogs_with(&self, role: CatalogRole) -> Vec<NameBuf> {
        let has_role =
            |apex: &&NameBuf| self.get(apex).is_some_and(|it| it.config.catalog(role).is_some());
        self.catalogs.iter().filter(has_role).cloned().collect()
    }
}
