//! The work that waits for each catalog.

use std::collections::{BTreeSet, HashMap};

use config::CatalogRole;
use wire::ZoneName;

use crate::registry::Registry;
use crate::registry::event::Event;

/// At least a second, in which a verb gets to do the work and to report it.
const DELAY_SECONDS: u32 = 2;

#[derive(Clone, Default)]
pub(crate) struct CatalogWork {
    pub(crate) pending: Option<CatalogChanges>,
    /// Why the catalog and its members differ.
    pub(crate) failure: Option<String>,
    /// The zones that a consumed catalog lists and someone else has, with their labels.
    pub(crate) skipped: HashMap<ZoneName, Vec<u8>>,
}

/// Which members may be affected.
#[derive(Clone)]
pub(crate) enum CatalogChanges {
    All,
    /// For a consumer: the labels that changed, and the zones whose PTR records were removed. For a
    /// producer: the zones that have come, gone or changed.
    Some {
        labels: BTreeSet<Vec<u8>>,
        zones: Vec<ZoneName>,
    },
}

impl Registry {
    pub(crate) fn add_catalog_work_soon(
        &mut self,
        apex: &ZoneName,
        changes: CatalogChanges,
        now: u32,
    ) {
        self.add_catalog_work(apex, changes, now + DELAY_SECONDS);
    }

    /// Does nothing unless the zone is a catalog.
    pub(crate) fn add_catalog_work(&mut self, apex: &ZoneName, changes: CatalogChanges, due: u32) {
        if !self.catalogs.iter().any(|catalog| catalog == apex) {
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
    pub(crate) fn tell_producers(&mut self, zone: &ZoneName, now: u32) {
        for apex in self.catalogs_with(CatalogRole::Producer).iter().filter(|apex| *apex != zone) {
            let changes =
                CatalogChanges::Some { labels: BTreeSet::new(), zones: vec![zone.into()] };
            self.add_catalog_work_soon(apex, changes, now);
        }
    }

    /// For zones that have gone, whose names a catalog may now take.
    pub(crate) fn tell_consumers(&mut self, gone: &[ZoneName], now: u32) {
        for apex in self.catalogs_with(CatalogRole::Consumer) {
            let freed = |work: &mut CatalogWork| {
                BTreeSet::from_iter(gone.iter().filter_map(|zone| work.skipped.remove(zone)))
            };
            let labels = self.update(&apex, |it| it.catalog.as_deref_mut().map(freed)).flatten();
            if let Some(labels) = labels.filter(|labels| !labels.is_empty()) {
                self.add_catalog_work_soon(
                    &apex,
                    CatalogChanges::Some { labels, zones: Vec::new() },
                    now,
                );
            }
        }
    }

    pub(crate) fn catalogs_with(&self, role: CatalogRole) -> Vec<ZoneName> {
        let has_role =
            |apex: &&ZoneName| self.get(apex).is_some_and(|it| it.config.catalog(role).is_some());
        self.catalogs.iter().filter(has_role).cloned().collect()
    }
}
