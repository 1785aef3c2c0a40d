//! The series of zones that ask for their own with `metrics = true`.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use wire::{Name, NameBuf};
use zone::ZoneRead;

use super::Sheet;
use crate::daemon::Handle;

/// All workers share these counters, which is one reason why they are opt-in.
#[derive(Default)]
pub(crate) struct ZoneQueries(HashMap<NameBuf, Arc<AtomicU64>>);

impl ZoneQueries {
    /// Counters for `zones`, which go on from these.
    pub(crate) fn continued_for(&self, zones: &[NameBuf]) -> Self {
        let counter = |zone: &NameBuf| self.0.get(zone).cloned().unwrap_or_default();
        Self(zones.iter().map(|zone| (zone.clone(), counter(zone))).collect())
    }

    #[inline]
    pub(crate) fn count(&self, zone: Option<&Name>) {
        if !self.0.is_empty()
            && let Some(counter) = zone.and_then(|zone| self.0.get(zone))
        {
            counter.fetch_add(1, Relaxed);
        }
    }
}

pub(super) fn add(sheet: &mut Sheet, daemon: &Handle) {
    let zones = daemon.meter_zones();
    if zones.is_empty() {
        return;
    }
    let queries = daemon.listeners.zone_queries.load();
    let counts = zones.iter().filter_map(|zone| Some((zone, queries.0.get(zone)?.load(Relaxed))));
    sheet.add_by("zone_queries_total", "Ordinary queries answered from the zone.", "zone", counts);
    let versions: Vec<_> = zones.iter().map(|zone| (zone, daemon.zones.version(zone))).collect();
    let served = versions.iter().map(|(zone, version)| (zone, version.is_some()));
    sheet.add_by("zone_served", "0 if the zone answers SERVFAIL, else 1.", "zone", served);
    let versions = versions.iter().filter_map(|(zone, version)| Some((zone, version.as_ref()?)));
    let serials = versions.clone().filter_map(|(zone, version)| Some((zone, version.serial()?.0)));
    sheet.add_by("zone_serial", "The serial served.", "zone", serials);
    let records = versions.map(|(zone, version)| (zone, version.tally().records));
    sheet.add_by("zone_records", "Records in the zone.", "zone", records);
}
