//! Reads what the registry and the store hold about zones.

use std::sync::Arc;

use config::ZoneSettings;
use snapshot::ZoneVersion;
use wire::Name;
use wire::ZoneName;

use crate::error::ZoneError;
use crate::layer::is_layer;
use crate::manager::ZoneManager;
use crate::metadata::{ListedIn, NO_TIMERS, StoredZone, ZoneMetadata};
use crate::registry::dependencies::Dependencies;
use crate::registry::{Activity, ZoneEntry};
use crate::zone_config::ZoneConfig;

/// A walk over all zones lets go of the registry after this many, so that changes need not wait.
const WALK_LEN: usize = 1024;

impl ZoneManager {
    pub fn settings(&self, apex: &ZoneName) -> Option<Arc<ZoneSettings>> {
        self.registry.read().get(apex).map(|zone| zone.config.settings.clone())
    }

    pub(crate) fn zone_config(&self, apex: &ZoneName) -> Option<Arc<ZoneConfig>> {
        self.registry.read().get(apex).map(|zone| zone.config.clone())
    }

    /// The zone with this apex, and those that views have in its place.
    pub fn zones_named(&self, apex: &Name) -> Vec<ZoneName> {
        let config = self.config.load();
        let views = config.views.iter().flat_map(|it| it.views()).map(|it| Some(it.name.clone()));
        let names = [None].into_iter().chain(views).map(|view| ZoneName::new(apex, view));
        names.filter(|name| self.zone_config(name).is_some()).collect()
    }

    /// As of the last time that the zone's keys were read. It waits for no disk.
    pub fn dependencies(&self, apex: &ZoneName) -> Option<Dependencies> {
        self.registry.read().get(apex)?.dependencies()
    }

    /// The zones whose settings pass `keep`.
    pub fn zones_with(&self, keep: impl Fn(&ZoneSettings) -> bool) -> Vec<ZoneName> {
        self.zones_where(|config| keep(&config.settings)).into_iter().map(|zone| zone.0).collect()
    }

    pub(crate) fn zones_where(
        &self,
        keep: impl Fn(&ZoneConfig) -> bool,
    ) -> Vec<(ZoneName, Arc<ZoneConfig>)> {
        let mut zones = Vec::new();
        self.for_each_zone(|zone| {
            zones.extend(keep(&zone.config).then(|| (zone.apex.clone(), zone.config.clone())));
        });
        zones
    }

    pub(crate) fn zones_whose(
        &self,
        keep: impl Fn(&ZoneEntry, &Activity) -> bool,
    ) -> Vec<ZoneName> {
        let mut zones = Vec::new();
        self.for_each_zone(|zone| {
            zones.extend(zone.activity().filter(|it| keep(zone, it)).map(|_| zone.apex.clone()));
        });
        zones
    }

    pub(crate) fn for_each_zone(&self, mut visit: impl FnMut(&ZoneEntry)) {
        for start in (0..).step_by(WALK_LEN) {
            let registry = self.registry.read();
            let Some(rest) = registry.zones.get(start..) else { return };
            let zones = rest.iter().take(WALK_LEN).flatten();
            zones.filter(|zone| !zone.is_hidden()).for_each(&mut visit);
        }
    }

    /// Reads a zone's activity, if it has any.
    pub(crate) fn activity<T>(
        &self,
        apex: &ZoneName,
        read: impl FnOnce(&Activity) -> Option<T>,
    ) -> Option<T> {
        read(self.registry.read().get(apex)?.activity()?)
    }

    /// A zone that the store lacks is empty.
    pub(crate) fn stored(&self, apex: &ZoneName) -> Result<StoredZone, ZoneError> {
        self.store.get(apex).map_or(Ok(StoredZone::default()), |entry| Ok(decode(entry)?.1))
    }

    /// For readers that can do without it. No zone is changed on such a default.
    pub(crate) fn metadata(&self, apex: &ZoneName) -> ZoneMetadata {
        self.stored(apex).unwrap_or_default().metadata
    }

    /// One pass over the store is several times faster than a search of it for each zone.
    pub(crate) fn stored_zones(
        &self,
    ) -> impl Iterator<Item = Result<(ZoneName, StoredZone), ZoneError>> + use<> {
        self.zone_entries().map(decode)
    }

    pub(crate) fn zone_entries(&self) -> impl Iterator<Item = store::Entry> + use<> {
        self.store.entries().filter(|entry| !is_layer(&entry.apex))
    }

    /// The zone's content, even if it has expired.
    pub fn content(&self, apex: &ZoneName) -> Result<ZoneVersion, ZoneError> {
        self.zone_config(apex).ok_or(ZoneError::Unknown)?;
        self.stored(apex)?.version.ok_or_else(ZoneError::no_content)
    }

    /// Also if its content has been lost to damage since.
    pub(crate) fn has_loaded(&self, apex: &ZoneName) -> bool {
        self.stored(apex)
            .is_ok_and(|zone| zone.version.is_some() || zone.metadata.source_serial.is_some())
    }

    /// The catalog that the zone was added from, and its label there.
    pub(crate) fn membership(&self, zone: &ZoneName) -> Option<(ZoneName, Vec<u8>)> {
        self.zone_config(zone).filter(|config| !config.is_configured())?;
        match self.metadata(zone).listed_in {
            ListedIn::Catalog { catalog, id, .. } => Some((catalog, id)),
            _ => None,
        }
    }
}

pub(crate) fn decode(entry: store::Entry) -> Result<(ZoneName, StoredZone), ZoneError> {
    let store::Entry { apex, version, metadata, timers, .. } = entry;
    let timers = timers.filter(|timers| *timers != NO_TIMERS);
    match ZoneMetadata::decode(&metadata) {
        Some(metadata) => Ok((apex, StoredZone { version, metadata, timers })),
        None => Err(ZoneError::BadMetadata(apex)),
    }
}
