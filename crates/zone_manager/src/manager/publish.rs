//! The snapshot that queries read, made from the registry and the store.

use std::sync::Arc;

use answer::{Content, QueryCounts, ServedZone, Snapshot};
use arc_swap::ArcSwap;
use config::ZoneSettings;
use dnssec::Time;
use parking_lot::Mutex;
use snapshot::ZoneVersion;
use store::Timers;
use wire::Name;

use crate::manager::ZoneManager;
use crate::metadata::NO_TIMERS;
use crate::registry::Registry;
use crate::zone_config::ConfigKind;

#[derive(Default)]
pub(crate) struct Publisher {
    snapshot: Arc<ArcSwap<Snapshot>>,
    /// Old snapshots, kept until no worker reads them, since the last drop of one can unmap a large
    /// image. The lock is held through each publication.
    retired: Mutex<Vec<Arc<Snapshot>>>,
}

impl ZoneManager {
    pub fn snapshot(&self) -> &Arc<ArcSwap<Snapshot>> {
        &self.publisher.snapshot
    }

    /// What queries see, unless that is SERVFAIL.
    pub fn served(&self, apex: &Name) -> Option<ZoneVersion> {
        self.snapshot().load().get(apex)?.version().cloned()
    }

    /// The settings that go with what queries see. It takes no lock, so a UDP worker may call it.
    pub fn published_settings(&self, apex: &Name) -> Option<Arc<ZoneSettings>> {
        self.snapshot().load().get(apex)?.policy.settings.clone()?.downcast().ok()
    }

    /// Present for the API's zones, and for those with `metrics = true`.
    pub fn query_counts(&self, apex: &Name) -> Option<Arc<QueryCounts>> {
        self.snapshot().load().get(apex)?.queries.clone()
    }

    /// Shows queries what the registry and the store now hold for these zones, all at one moment.
    pub(crate) fn publish<'a>(&self, zones: impl IntoIterator<Item = &'a Name>) {
        let mut zones = zones.into_iter().peekable();
        if zones.peek().is_none() {
            return;
        }
        let (mut retired, now) = (self.publisher.retired.lock(), self.signing_time());
        let mut table = Snapshot::clone(&self.snapshot().load());
        for apex in zones {
            let version = self.store.get(apex).and_then(|entry| entry.version);
            let queries = table.get(apex).and_then(|old| old.queries.clone());
            let zone = self.registry.write().served_zone(apex, version, queries, now);
            match zone {
                Some(zone) => table.insert(zone),
                None => table.remove(apex),
            };
        }
        retired.push(self.snapshot().swap(Arc::new(table)));
        drop(retired);
        self.free_retired_snapshots();
    }

    /// Builds the first snapshot.
    pub(crate) fn publish_all(&self) {
        let (mut registry, now) = (self.registry.write(), self.signing_time());
        let stored = self.store.entries().filter_map(|entry| {
            if has_expired_at_start(&entry, &registry.get(&entry.apex)?.config.settings, now) {
                registry.update(&entry.apex, |zone| zone.is_expired = true);
            }
            registry.served_zone(&entry.apex, entry.version, None, now)
        });
        let table: Arc<Snapshot> = Arc::new(stored.collect());
        let is_whole = table.len() == registry.len();
        drop(registry);
        self.snapshot().store(table.clone());
        if !is_whole {
            let zones = self.zones_with(|_| true);
            self.publish(zones.iter().map(|apex| &**apex).filter(|apex| table.get(apex).is_none()));
        }
    }

    pub(crate) fn free_retired_snapshots(&self) {
        let mut retired = self.publisher.retired.lock();
        let unread: Vec<_> = retired.extract_if(.., |old| Arc::strong_count(old) == 1).collect();
        drop(retired);
        drop(unread);
    }
}

impl Registry {
    fn served_zone(
        &mut self,
        apex: &Name,
        version: Option<ZoneVersion>,
        queries: Option<Arc<QueryCounts>>,
        now: Time,
    ) -> Option<ServedZone> {
        let zone = self.get(apex)?;
        let (mut policy, activity) = (zone.config.policy.clone(), zone.activity());
        let is_counted = zone.config.settings.metrics || zone.config.kind == ConfigKind::Api;
        let queries = is_counted.then(|| queries.unwrap_or_default());
        let is_served = zone.config.can_serve()
            && !activity.is_some_and(|zone| {
                // Resolvers go on to another server after SERVFAIL, and would cache our keys.
                zone.is_expired || zone.divergence().is_some_and(|it| it.has_other_keys)
            });
        let Some(version) = version.filter(|_| is_served) else {
            return Some(ServedZone {
                content: Content::Unavailable(apex.into()),
                policy,
                queries,
            });
        };
        if activity.is_some_and(|zone| zone.signing.is_some()) {
            let signer =
                self.update(apex, |zone| zone.signing.as_mut()?.online_signer(&version, now));
            if let Some(signer) = signer.flatten() {
                Arc::make_mut(&mut policy).online_signer = Some(signer);
            }
        }
        Some(ServedZone { content: Content::Ready(version), policy, queries })
    }
}

pub(crate) fn has_expired_at_start(
    entry: &store::Entry,
    settings: &ZoneSettings,
    now: Time,
) -> bool {
    let has_passed =
        |timers: Timers| timers != NO_TIMERS && timers.expires_at.cast_signed() <= now.0;
    settings.is_secondary() && entry.version.is_some() && entry.timers.is_some_and(has_passed)
}
