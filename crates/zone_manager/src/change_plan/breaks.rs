//! The names that a plan would keep from resolving or validating, in any zone and view.

use std::collections::{HashMap, HashSet};

use answer::{ServedZone, Snapshot, View, ViewSelector};
use rayon::prelude::*;
use snapshot::{HasApex, ZoneVersion};
use wire::{Name, NameBuf, Record, Rtype, ViewName, rdata};
use zone::ZoneRead;

use super::rehearsal::Rehearsal;
use super::resolver::Comparison;
use crate::plan_report::{Break, ChangePlan};
use crate::trust::{Trust, trust_in};

const MAX_LISTED: usize = 10_000;
const POINTING_TYPES: [Rtype; 5] = [Rtype::CNAME, Rtype::MX, Rtype::NS, Rtype::SRV, Rtype::PTR];
/// Each step of a chain of aliases that enters another zone takes a pass over all zones.
const MAX_PASSES: usize = 8;

/// With a fast hash, since every pointer of every zone is looked up.
type Names = foldhash::HashSet<NameBuf>;

impl Rehearsal {
    pub(super) fn add_breaks(&self, plan: &mut ChangePlan) {
        let changed = Names::from_iter(
            plan.zones.iter().filter(|it| it.has_effect()).map(|it| it.zone.name().into()),
        );
        let (before, after) =
            (self.before.snapshot().load_full(), self.after.snapshot().load_full());
        let comparisons = comparisons(&before, &after);
        let changed = with_moved_zones(changed, &before, &after);
        let lost = |comparison: &Comparison<'_>| {
            let mut found =
                Vec::from_iter(changed.iter().flat_map(|apex| lost_names(comparison, apex)));
            found.sort_unstable_by(|a, b| a.0.canonical_cmp(&b.0).then_with(|| a.1.cmp(&b.1)));
            found.dedup();
            found
        };
        let mut found = Vec::from_iter(comparisons.iter().map(|(_, it)| lost(it)));
        let pointers = if found.iter().all(Vec::is_empty) {
            Vec::new()
        } else {
            pointers_into(&after, changed.clone())
        };
        let zones =
            Vec::from_iter(after.iter().filter(|zone| is_within_any(zone.zone_apex(), &changed)));
        let mut breaks = Vec::new();
        let mut for_all = HashSet::new();
        for ((view, comparison), found) in comparisons.iter().zip(&mut found) {
            found.append(&mut broken_pointers(comparison, &pointers));
            found.extend(zones.iter().filter_map(|zone| lost_trust(comparison, zone.zone_apex())));
            let mut seen = HashSet::new();
            found.retain(|it| !for_all.contains(it) && seen.insert(it.clone()));
            for_all = if view.is_none() { seen } else { for_all };
            breaks.extend(found.drain(..).map(|(name, problem)| Break {
                name,
                view: view.cloned(),
                problem,
            }));
        }
        breaks.sort_by(|a, b| a.view.cmp(&b.view).then_with(|| a.name.canonical_cmp(&b.name)));
        breaks.dedup();
        plan.more_breaks = breaks.len().saturating_sub(MAX_LISTED);
        breaks.truncate(MAX_LISTED);
        plan.breaks = breaks;
    }
}

/// For each pair of views that some client has without the plan and with it, first for no view.
pub(super) fn comparisons<'a>(
    before: &'a Snapshot,
    after: &'a Snapshot,
) -> Vec<(Option<&'a ViewName>, Comparison<'a>)> {
    let compare = |[old, new]: [Option<&'a View>; 2]| {
        (
            new.or(old).map(|it| &it.name),
            Comparison { before: before.zones_in(old), after: after.zones_in(new) },
        )
    };
    view_pairs(before, after).map(compare).collect()
}

fn view_pairs<'a>(
    before: &'a Snapshot,
    after: &'a Snapshot,
) -> impl Iterator<Item = [Option<&'a View>; 2]> {
    let pairs = ViewSelector::pairs([before, after].map(Snapshot::selector)).into_iter();
    pairs.map(|[old, new]| [old.map(|at| &before.views()[at]), new.map(|at| &after.views()[at])])
}

/// Also the zones that differ for the clients who get another view.
fn with_moved_zones(mut changed: Names, before: &Snapshot, after: &Snapshot) -> Names {
    let moves = view_pairs(before, after)
        .filter(|[old, new]| old.map(|it| &it.name) != new.map(|it| &it.name));
    changed.extend(
        moves
            .flatten()
            .flatten()
            .flat_map(|view| view.own.iter())
            .map(|zone| zone.zone_apex().into()),
    );
    changed
}

fn is_within_any(name: &Name, tops: &Names) -> bool {
    name.ancestors().any(|it| tops.contains(it))
}

/// Of the names that had records in or under the zone at `apex`, or that it gives records.
fn lost_names(comparison: &Comparison<'_>, apex: &Name) -> Vec<(NameBuf, String)> {
    let old = comparison.before.closest(&apex.to_lowercase()).and_then(|it| it.0.version());
    let new = comparison.after.get(apex).and_then(ServedZone::version);
    let Some(old) = old.filter(|old| new.is_none_or(|new| !new.is_same(old))) else {
        return Vec::new();
    };
    let mut names = Vec::new();
    let mut note = |name: &Name| {
        let loss = comparison.loss(name, &|_| true, false);
        names.extend(loss.map(|it| (name.to_owned(), format!("stops resolving: it {it}"))));
    };
    // Below a DNAME that comes, names change their answers and keep their records.
    let (mut nodes, mut top) = (old.nodes_from(apex), None::<NameBuf>);
    let mut others = new.map(ZoneRead::nodes);
    let mut other = others.as_mut().and_then(|it| it.next());
    while let Some(node) = nodes.next().filter(|it| it.owner.is_within(apex)) {
        while let Some(added) =
            other.filter(|it| it.owner != node.owner && it.owner.canonical_cmp(node.owner).is_lt())
        {
            // It may keep a wildcard from itself, and from the names above it.
            added
                .owner
                .ancestors()
                .take_while(|it| it.is_below(apex) && old.node(it).is_none())
                .for_each(&mut note);
            top = added.has(Rtype::DNAME).then(|| added.owner.into()).or(top);
            other = others.as_mut().and_then(|it| it.next());
        }
        let same = other.filter(|it| it.owner == node.owner);
        let is_changed = same.is_none_or(|it| !it.is_identical(node));
        top =
            same.filter(|it| is_changed && it.has(Rtype::DNAME)).map(|it| it.owner.into()).or(top);
        if (is_changed || top.as_ref().is_some_and(|top| node.owner.is_below(top)))
            && !node.has(Rtype::NSEC3)
        {
            note(node.owner);
        }
        if same.is_some() {
            other = others.as_mut().and_then(|it| it.next());
        }
    }
    while let Some(added) = other {
        added
            .owner
            .ancestors()
            .take_while(|it| it.is_below(apex) && old.node(it).is_none())
            .for_each(&mut note);
        other = others.as_mut().and_then(|it| it.next());
    }
    names
}

/// The records of all zones and views that point within `tops`, also by way of aliases.
fn pointers_into(snapshot: &Snapshot, mut tops: Names) -> Vec<Record> {
    let of_views = snapshot.views().iter().flat_map(|view| view.own.iter());
    let versions =
        Vec::from_iter(snapshot.zones().iter().chain(of_views).filter_map(ServedZone::version));
    let (mut pointers, mut searched) = (Vec::new(), Names::default());
    for _ in 0..MAX_PASSES {
        let found: Vec<_> =
            versions.par_iter().flat_map_iter(|it| pointers_of(it, &tops)).collect();
        searched.extend(tops);
        let aliases = found
            .iter()
            .filter(|it| it.rtype == Rtype::CNAME && !is_within_any(&it.owner, &searched));
        tops = aliases
            .map(|it| {
                it.owner.parent().filter(|_| it.owner.is_wildcard()).unwrap_or(&it.owner).into()
            })
            .collect();
        pointers.extend(found);
        if tops.is_empty() {
            break;
        }
    }
    pointers
}

fn pointers_of(zone: &ZoneVersion, tops: &Names) -> Vec<Record> {
    let (mut nodes, mut found) = (zone.nodes(), Vec::new());
    while let Some(node) = nodes.next() {
        let sets = node.rrsets().filter(|set| POINTING_TYPES.contains(&set.rtype()));
        let records = sets.flat_map(|set| set.records(node.owner)).filter(|record| {
            rdata::names(record.rtype, record.rdata)
                .next()
                .is_some_and(|it| is_within_any(it, tops))
        });
        found.extend(records.map(|it| it.to_record()));
    }
    found
}

/// Only a record that the view has both with the plan and without it can break by its target.
fn broken_pointers(comparison: &Comparison<'_>, pointers: &[Record]) -> Vec<(NameBuf, String)> {
    let (mut losses, mut found) = (HashMap::new(), Vec::new());
    for Record { owner, rtype, rdata, .. } in pointers {
        let Some(target) = rdata::names(*rtype, rdata).next() else { continue };
        let wanted = |it: Rtype| {
            matches!(*rtype, Rtype::CNAME | Rtype::PTR) || matches!(it, Rtype::A | Rtype::AAAA)
        };
        let loss = losses
            .entry((target, *rtype))
            .or_insert_with(|| comparison.loss(target, &wanted, *rtype != Rtype::CNAME));
        let is_in = |zones: &answer::ServedZones| {
            let owners = [Some(&**owner), owner.parent().filter(|_| *rtype == Rtype::NS)];
            let versions = owners
                .into_iter()
                .flatten()
                .filter_map(|it| zones.closest(&it.to_lowercase())?.0.version());
            versions.filter_map(|it| it.node(owner)).any(|node| {
                node.view().records().any(|it| it.rtype == *rtype && *it.rdata == **rdata)
            })
        };
        let Some(loss) =
            loss.as_ref().filter(|_| is_in(comparison.before) && is_in(comparison.after))
        else {
            continue;
        };
        found.extend(
            match *rtype {
                Rtype::CNAME => comparison
                    .loss(owner, &wanted, false)
                    .map(|it| format!("stops resolving: it {it}")),
                _ => Some(format!("has the {rtype} target {target}, which {loss}")),
            }
            .map(|problem| (owner.clone(), problem)),
        );
    }
    found
}

fn lost_trust(comparison: &Comparison<'_>, apex: &Name) -> Option<(NameBuf, String)> {
    let (old, new) = (
        comparison.before.get(apex).and_then(ServedZone::version),
        comparison.after.get(apex)?.version()?,
    );
    let (was, is) =
        (old.map(|it| trust_in(comparison.before, it)), trust_in(comparison.after, new));
    let problem = match (was, is) {
        (Some(Trust::WrongDs(_) | Trust::Undelegated(_)), _) => return None,
        (_, Trust::WrongDs(parent)) => format!("its DS in {parent} matches none of its keys"),
        (_, Trust::Undelegated(parent)) => {
            format!("{parent} is signed, and has no delegation to it")
        }
        (Some(Trust::Secure), Trust::Insecure) => "its parent has no signed DS for it".into(),
        (_, Trust::Unknown) if old?.is_signed() && !new.is_signed() => {
            "it is no longer signed".into()
        }
        _ => return None,
    };
    Some((apex.into(), format!("stops validating, with every name in it: {problem}")))
}
