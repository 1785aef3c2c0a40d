//! The work that a planned version leaves for the zones that follow it.

use std::collections::HashMap;

use snapshot::ZoneVersion;
use wire::{Rtype, ViewName, ZoneName, reverse_name};

use crate::commit::plan::{Plan, Step};
use crate::commit::{LockedZone, Prepared};
use crate::forward_zones::{ForwardZones, address_of};
use crate::manager::ZoneManager;
use crate::registry::related::DerivedWork;

/// More reverse zones than this are not kept locked for one change's sync.
const MAX_JOINED: usize = 8;

/// What other zones and the snapshot need of a planned version.
pub(super) struct Relations {
    pub(super) version: ZoneVersion,
    pub(super) of_views: Vec<(ViewName, ZoneVersion)>,
    pub(super) work: Vec<(ZoneName, DerivedWork)>,
}

impl ZoneManager {
    pub(super) fn relations(&self, zone: &LockedZone<'_>, plan: &Plan) -> Option<Box<Relations>> {
        let (work, had_views) =
            (self.work_after(zone, plan), !zone.stored.metadata.extras.views.is_empty());
        let of_views = Vec::from_iter(plan.views.iter().filter_map(|view| view.served()));
        (had_views || !of_views.is_empty() || !work.is_empty())
            .then(|| Box::new(Relations { version: plan.next.clone(), of_views, work }))
    }

    fn work_after(&self, zone: &LockedZone<'_>, plan: &Plan) -> Vec<(ZoneName, DerivedWork)> {
        let (apex, registry) = (zone.apex(), self.registry.read());
        if registry.followers.is_empty() {
            return Vec::new();
        }
        let changes = match &plan.step {
            Step::Stay => &[][..],
            Step::Change(changes) => changes,
            Step::Replace(_) => {
                let is_follower = zone.settings().is_ok_and(|it| it.has_derived_sets());
                let own = is_follower.then(|| (apex.clone(), DerivedWork::whole()));
                return registry.work_for_followers(apex).into_iter().chain(own).collect();
            }
        };
        let records =
            || changes.iter().flat_map(|change| change.removed.iter().chain(&change.added));
        let is_source = registry.followers.is_source(apex);
        let hides_names =
            || records().any(|it| matches!(it.rtype, Rtype::NS | Rtype::DNAME | Rtype::ALIAS));
        if is_source && (plan.views.iter().any(|it| it.is_edited) || hides_names()) {
            return registry.work_for_followers(apex);
        }
        let mut by_zone = HashMap::<&ZoneName, DerivedWork>::new();
        for (record, address) in
            records().filter(|_| is_source).filter_map(|it| Some((it, address_of(it.view())?)))
        {
            for reverse in registry.followers.of_address(apex, &reverse_name(address)) {
                by_zone.entry(reverse).or_default().addresses.push((record.owner.clone(), address));
            }
        }
        let mut work = Vec::from_iter(by_zone.into_iter().map(|(zone, work)| (zone.clone(), work)));
        work.sort_unstable_by(|a, b| a.0.bytes_cmp(&b.0));
        if zone.stored.metadata.ds_keys() != plan.metadata.ds_keys() {
            work.extend(registry.work_for_parents(apex));
        }
        work
    }

    /// For a version that is stored. Gives the zones that have work.
    pub(super) fn pass_on(
        &self,
        zone: &LockedZone<'_>,
        relations: &mut Relations,
    ) -> Vec<ZoneName> {
        let Relations { version, of_views, work } = relations;
        let (zones, now) = (Vec::from_iter(work.iter().map(|it| it.0.clone())), self.steady_time());
        self.edit_registry(|registry| {
            if !of_views.is_empty() || !zone.stored.metadata.extras.views.is_empty() {
                registry.keep_view_versions(zone.apex(), version, std::mem::take(of_views));
            }
            work.drain(..).for_each(|(zone, work)| registry.add_derived_work(&zone, work, now));
        });
        zones
    }

    /// Prepares the PTRs of a change in those reverse zones that are free, so that they share its sync.
    pub(super) fn prepare_reverse_zones(
        &self,
        apex: &ZoneName,
        Relations { version, of_views, work }: &mut Relations,
    ) -> Vec<(LockedZone<'_>, Prepared)> {
        let (forward, mut joined) =
            (ForwardZones::new(self, Some((apex, version, of_views))), Vec::new());
        work.retain(|(reverse, work)| {
            let may_join = joined.len() < MAX_JOINED
                && !work.addresses.is_empty()
                && self.dependencies(reverse).is_none();
            let zone = may_join
                .then(|| self.read_locked(self.zone_locks.try_lock(reverse)?).ok())
                .flatten();
            let prepare = |zone| {
                let action = self.propose_derived(&zone, work, &forward).ok()?;
                self.prepare(&zone, action).ok().map(|prepared| (zone, prepared))
            };
            zone.and_then(prepare).map(|it| joined.push(it)).is_none()
        });
        joined
    }
}
