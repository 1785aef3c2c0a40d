//! The snapshot that queries read, made from the registry and the store.

use std::sync::Arc;

use answer::{Content, QueryCounts, ServedZone, ServedZones, Snapshot};
use arc_swap::ArcSwap;
use config::ZoneSettings;
use dnssec::Time;
use parking_lot::Mutex;
use snapshot::ZoneVersion;
use store::Timers;
use wire::ViewName;
use wire::ZoneName;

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

impl Publisher {
    pub(crate) fn starting_from(snapshot: Arc<Snapshot>) -> Self {
        Self { snapshot: Arc::new(ArcSwap::new(snapshot)), retired: Mutex::default() }
    }
}

impl ZoneManager {
    pub fn snapshot(&self) -> &Arc<ArcSwap<Snapshot>> {
        &self.publisher.snapshot
    }

    /// What queries see, unless that is SERVFAIL.
    pub fn served(&self, apex: &ZoneName) -> Option<ZoneVersion> {
        self.snapshot().load().get(apex)?.version().cloned()
    }

    /// The same for the clients of `view`, unless they see another zone of that name.
    pub(crate) fn served_in(
        &self,
        apex: &ZoneName,
        view: Option<&ViewName>,
    ) -> Option<ZoneVersion> {
        let snapshot = self.snapshot().load();
        let view = view.map_or(Some(None), |name| snapshot.view(name).map(Some))?;
        snapshot
            .zones_in(view)
            .get(apex)
            .filter(|it| it.policy.view.as_ref() == apex.view())?
            .version()
            .cloned()
    }

    /// Present for the API's zones, and for those with `metrics = true`.
    pub fn query_counts(&self, apex: &ZoneName) -> Option<Arc<QueryCounts>> {
        self.snapshot().load().get(apex)?.queries.clone()
    }

    /// Shows queries what the registry and the store now hold for these zones, all at one moment.
    pub(crate) fn publish<'a>(&self, zones: impl IntoIterator<Item = &'a ZoneName>) {
        let mut zones = zones.into_iter().peekable();
        if zones.peek().is_some() {
            self.publish_over(Snapshot::clone, zones);
        }
    }

    /// The same, if the config's views are not the snapshot's, with all that those show of their own.
    pub(crate) fn publish_views<'a>(&self, zones: impl IntoIterator<Item = &'a ZoneName>) {
        let (views, snapshot) = (self.config().views.clone(), self.snapshot().load_full());
        if views.as_ref().map(|it| it.views()) == snapshot.selector().map(|it| it.views()) {
            return self.publish(zones);
        }
        let own = self.zones_in_views();
        let zones = own.iter().chain(zones.into_iter().map(|it| it as &ZoneName));
        self.publish_over(|old| Snapshot::new(old.zones().clone(), views), zones);
    }

    fn publish_over<'a>(
        &self,
        start: impl FnOnce(&Snapshot) -> Snapshot,
        zones: impl Iterator<Item = &'a ZoneName>,
    ) {
        let (mut retired, now) = (self.publisher.retired.lock(), self.signing_time());
        let old = self.snapshot().load_full();
        let mut snapshot = start(&old);
        for apex in zones {
            let (version, of_views) = match snapshot.views() {
                [] => (self.store.get(apex).and_then(|entry| entry.version), Vec::new()),
                _ => self.stored_versions(apex),
            };
            let queries = old.get(apex).and_then(|old| old.queries.clone());
            let mut registry = self.registry.write();
            let zone = registry.served_zone(apex, version, queries, now);
            let config = apex.view().and_then(|_| Some(registry.get(apex)?.config.clone()));
            drop(registry);
            let in_view = |view: &ViewName| {
                let is_shown = config
                    .as_ref()
                    .map(|it| it.settings.only_in.contains(view) || apex.view() == Some(view));
                let zone = zone.as_ref().filter(|_| is_shown != Some(false))?;
                match of_views.iter().find(|it| it.0 == *view && zone.version().is_some()) {
                    Some((_, own)) => {
                        Some(ServedZone { content: Content::Ready(own.clone()), ..zone.clone() })
                    }
                    None => is_shown.map(|_| zone.clone()),
                }
            };
            snapshot.set(apex, zone.clone(), in_view);
        }
        drop(old);
        retired.push(self.snapshot().swap(Arc::new(snapshot)));
        drop(retired);
        self.free_retired_snapshots();
    }

    /// Builds the first snapshot.
    pub(crate) fn publish_all(&self) {
        let (mut registry, now) = (self.registry.write(), self.signing_time());
        let stored = self.zone_entries().filter_map(|entry| {
            if has_expired_at_start(&entry, &registry.get(&entry.apex)?.config.settings, now) {
                registry.update(&entry.apex, |zone| zone.is_expired = true);
            }
            entry
                .apex
                .view()
                .is_none()
                .then(|| registry.served_zone(&entry.apex, entry.version, None, now))?
        });
        let table: ServedZones = stored.collect();
        let is_whole = table.len() == registry.len();
        drop(registry);
        let views = self.config().views.clone();
        let mut others = if views.is_some() { self.zones_in_views() } else { Vec::new() };
        if !is_whole {
            others.extend(
                self.zones_with(|_| true).into_iter().filter(|apex| table.get(apex).is_none()),
            );
        }
        self.publish_over(|_| Snapshot::new(table, views), others.iter());
    }

    /// The zones that exist in a view alone, or that one changes.
    fn zones_in_views(&self) -> Vec<ZoneName> {
        let mut zones = Vec::new();
        self.for_each_zone(|zone| {
            let is_in_view =
                zone.apex.view().is_some() || !zone.config.settings.view_files.is_empty();
            zones.extend(is_in_view.then(|| zone.apex.clone()));
        });
        zones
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
        apex: &ZoneName,
        version: Option<ZoneVersion>,
        queries: Option<Arc<QueryCounts>>,
        now: Time,
    ) -> Option<ServedZone> {
        let zone = self.get(apex)?;
        let (mut policy, activity) = (zone.config.policy.clone(), zone.activity());
        // The settings that name its view may have left the config.
        if policy.view.as_ref() != apex.view() {
            Arc::make_mut(&mut policy).view = apex.view().cloned();
        }
        let is_counted = zone.config.settings.metrics || zone.config.kind == ConfigKind::Api;
        let queries = is_counted.then(|| queries.unwrap_or_default());
        let is_served = zone.config.can_serve()
            && !activity.is_some_and(|zone| {
                // Resolvers go on to another server after SERVFAIL, and would cache our keys.
                zone.is_expired || zone.divergence().is_some_and(|it| it.has_other_keys)
            });
        let Some(version) = version.filter(|_| is_served) else {
            return Some(ServedZone {
                content: Content::Unavailable(apex.name().into()),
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
