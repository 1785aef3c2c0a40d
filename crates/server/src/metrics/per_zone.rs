//! Counts of queries for the zones that have `metrics = true`.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use wire::{Name, NameBuf};

/// All workers share these counters, which is one reason why they are opt-in.
#[derive(Default)]
pub(crate) struct ZoneQueries(HashMap<NameBuf, Arc<AtomicU64>>);

impl ZoneQueries {
    /// Counters for `zones`, which go on from these.
    pub(crate) fn continued_for(&self, zones: &[NameBuf]) -> Self {
        let counter = |zone: &NameBuf| self.0.get(zone).cloned().unwrap_or_default();
        Self(zones.iter().map(|zone| (zone.clone(), counter(zone))).collect())
    }

    pub(crate) fn get(&self, zone: &Name) -> Option<u64> {
        Some(self.0.get(zone)?.load(Relaxed))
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
