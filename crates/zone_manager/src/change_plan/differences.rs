//! The sets of one zone that a plan changes, without what a signer or an ALIAS makes of them.

use std::collections::HashSet;
use std::hash::Hash;

use snapshot::ZoneVersion;
use wire::{Record, Rtype, Serial, ViewName, ZoneName};
use xxhash_rust::xxh3::Xxh3;
use zone::{Changeset, SetKey, Tally, ZoneRead};

use super::rehearsal::Rehearsal;
use crate::alias::without_addresses;
use crate::commit::serial;
use crate::manager::ZoneManager;
use crate::patched::Patched;
use crate::plan_report::{SetDifference, ZoneAction, ZonePlan};
use crate::rrsets::{set, sets_of};

/// Of a larger change to one zone, only the size is given.
const MAX_LISTED_RECORDS: usize = 100_000;

impl Rehearsal {
    /// The name that a zone had, if the plan gives it another `view`. A removed zone stays in the store.
    pub(super) fn moved_from(&self, apex: &ZoneName) -> Option<ZoneName> {
        let is_new =
            self.before.zone_config(apex).is_none() && self.after.zone_config(apex).is_some();
        let others = is_new.then(|| self.before.zones_named(apex))?;
        others
            .into_iter()
            .find(|it| self.before.store.get(it).is_some() && self.after.store.get(it).is_none())
    }

    /// What changes for all who see the zone, and what in single views.
    pub(super) fn differences(&self, apex: &ZoneName) -> (ZonePlan, Vec<ZonePlan>) {
        let former = &self.moved_from(apex).unwrap_or_else(|| apex.clone());
        let managers = [(&self.before, former), (&self.after, apex)];
        let [old_settings, new_settings] = managers.map(|(it, apex)| it.settings(apex));
        let [(old, old_views), (new, new_views)] =
            managers.map(|(it, apex)| match it.zone_config(apex) {
                Some(_) => it.stored_versions(apex),
                None => Default::default(),
            });
        let compare = |old: Option<&ZoneVersion>, new: Option<&ZoneVersion>| {
            let [old, new] = [(managers[0], old), (managers[1], new)]
                .map(|((it, apex), version)| Some(it.plain_form(apex, version?)));
            difference(apex, old.as_deref(), new.as_deref())
        };
        let mut own = compare(old.as_ref(), new.as_ref());
        let metadata = self.after.metadata(apex);
        let reads =
            metadata.extras.views.iter().flat_map(|it| &it.last_read).chain([&metadata.last_read]);
        own.stamps = reads.map(|it| it.stamps).collect();
        match (old_settings, new_settings) {
            (None, Some(_)) => own.action = ZoneAction::Added,
            (Some(_), None) => own.action = ZoneAction::Removed,
            (Some(old), Some(new)) if self.before.config().digest != self.after.config().digest => {
                let keys = config::changed_keys(
                    (&self.before.config(), &old),
                    (&self.after.config(), &new),
                );
                own.settings = keys.into_iter().map(String::from).collect();
            }
            _ => {}
        }
        // A new serial alone is a change too, if the file gives it.
        let has_new_serial =
            || self.before.metadata(former).source_serial != metadata.source_serial;
        if own.action == ZoneAction::Kept
            && old.as_ref().map(ZoneRead::serial) != new.as_ref().map(ZoneRead::serial)
            && has_new_serial()
        {
            own.action = ZoneAction::Changed;
        }

        let mut names = Vec::from_iter(
            old_views.iter().chain(&new_views).map(|it| &it.0).filter(|_| new.is_some()),
        );
        names.sort_unstable();
        names.dedup();
        let of_view = |name: &ViewName| {
            let [in_old, in_new] = [&old_views, &new_views]
                .map(|views| views.iter().find(|it| it.0 == *name).map(|it| &it.1));
            // In a new zone, the view's sets are shown against the zone's.
            let mut plan =
                compare(in_old.or(old.as_ref()).or(new.as_ref()), in_new.or(new.as_ref()));
            let shared = HashSet::<_>::from_iter(&own.sets);
            let is_alike = plan.digest == own.digest;
            plan.sets.retain(|it| !shared.contains(it));
            let has_own = !is_alike && (!plan.sets.is_empty() || plan.more_records > 0);
            has_own.then(|| ZonePlan {
                view: Some(name.clone()),
                stamps: own.stamps.clone(),
                ..plan
            })
        };
        let of_views = names.into_iter().filter_map(of_view).collect();
        (own, of_views)
    }
}

impl ZoneManager {
    fn plain_form<'z>(&self, apex: &ZoneName, version: &'z ZoneVersion) -> Box<dyn ZoneRead + 'z> {
        let settings = self.settings(apex).unwrap_or_default();
        let zone = without_addresses(
            Box::new(dnssec::without_dnssec(version)),
            self.resolves_aliases(&settings),
        );
        let soa = version.soa();
        let mut change = Changeset {
            added: Vec::from_iter(soa.iter().map(|it| serial::set(it, Serial(0)))),
            removed: Vec::from_iter(soa),
        };
        // Another signer's keys are the file's.
        if self.metadata(apex).signing.renewal().is_none() {
            change.added.extend(
                dnssec::KEY_TYPES.into_iter().flat_map(|it| set(version, apex, SetKey::data(it))),
            );
        }
        Box::new(Patched::owning(zone, &change).expect("it removes only the SOA"))
    }
}

fn difference(apex: &ZoneName, old: Option<&dyn ZoneRead>, new: Option<&dyn ZoneRead>) -> ZonePlan {
    let mut plan = ZonePlan::new(apex, ZoneAction::Changed);
    let Some((old, new, change)) = old.zip(new).and_then(|(old, new)| {
        Some((old, new, Changeset::between_within(&old, &new, MAX_LISTED_RECORDS)?))
    }) else {
        let [old, new] = [old, new].map(|zone| zone.map(Tally::of_zone).unwrap_or_default());
        // Updates to a zone that goes are no part of the plan.
        plan.digest = if new.records == 0 { 0 } else { new.digest.wrapping_sub(old.digest) };
        plan.more_records = if old.records == 0 || new.records == 0 {
            old.records + new.records
        } else {
            new.records
        };
        plan.action = if plan.more_records == 0 { ZoneAction::Kept } else { plan.action };
        return plan;
    };
    let soa = change
        .added
        .iter()
        .any(|it| it.rtype == Rtype::SOA)
        .then(|| (apex.name().into(), SetKey::data(Rtype::SOA)));
    let mut sets = Vec::from_iter(sets_of(change).into_iter().chain(soa));
    sets.sort_unstable_by(|a, b| a.0.canonical_cmp(&b.0).then(a.1.cmp(&b.1)));
    let lines =
        |records: Vec<Record>| records.iter().map(|it| zonefile::to_text(it.view())).collect();
    plan.sets.extend(sets.into_iter().map(|(name, key)| {
        let [before, after] = [old, new].map(|zone| lines(set(zone, &name, key)));
        SetDifference { name, rtype: key.rtype(), before, after }
    }));
    let mut hasher = Xxh3::new();
    plan.sets.hash(&mut hasher);
    plan.digest = hasher.digest128();
    plan.action = if plan.sets.is_empty() { ZoneAction::Kept } else { plan.action };
    plan
}
