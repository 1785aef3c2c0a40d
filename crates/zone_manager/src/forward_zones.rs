//! The PTR records that the addresses in forward zones call for.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::sync::Arc;

use config::ZoneSettings;
use parking_lot::Mutex;
use snapshot::ZoneVersion;
use wire::{
    AddressBlock, Name, NameBuf, Record, RecordRef, Rtype, ViewName, ZoneName, reverse_name,
};
use zone::check::is_below_cut;
use zone::{Node, ZoneRead};

use crate::derived_sets::{DerivedSets, WantedSet};
use crate::manager::ZoneManager;
use crate::registry::related::DerivedWork;

/// Reads forward zones for one round of work, so that many reverse zones share one pass over each.
pub(crate) struct ForwardZones<'a> {
    manager: &'a ZoneManager,
    planned: Option<Planned<'a>>,
    /// The PTRs of each version under the addresses' reverse names, in canonical order.
    read: Mutex<Vec<(ZoneVersion, Arc<[Record]>)>>,
}

/// A zone, with a version and its views' that are not in the store yet.
type Planned<'a> = (&'a ZoneName, &'a ZoneVersion, &'a [(ViewName, ZoneVersion)]);

pub(crate) fn address_of(record: RecordRef<'_>) -> Option<IpAddr> {
    match record.rtype {
        Rtype::A => <[u8; 4]>::try_from(record.rdata).ok().map(IpAddr::from),
        Rtype::AAAA => <[u8; 16]>::try_from(record.rdata).ok().map(IpAddr::from),
        _ => None,
    }
}

impl<'a> ForwardZones<'a> {
    pub(crate) fn new(manager: &'a ZoneManager, planned: Option<Planned<'a>>) -> Self {
        Self { manager, planned, read: Mutex::default() }
    }

    pub(crate) fn problem(&self, reverse: &ZoneName, settings: &ZoneSettings) -> Option<String> {
        let missing =
            settings.reverse_from.iter().find(|apex| self.version(reverse, apex).is_none())?;
        Some(format!(
            "`reverse-from` names `{missing}`, which is not served, so its PTRs stay as they are"
        ))
    }

    pub(crate) fn wanted_ptrs(
        &self,
        apex: &ZoneName,
        settings: &ZoneSettings,
        known: &DerivedSets,
        work: &DerivedWork,
    ) -> Vec<WantedSet> {
        let (mut sources, mut missing) = (Vec::new(), Vec::new());
        for source in settings.reverse_from.iter() {
            match self.version(apex, source) {
                Some(version) => sources.push(version),
                None => missing.push(source),
            }
        }
        let (block, mut sets) = (AddressBlock::of(apex), HashMap::<NameBuf, Vec<Record>>::new());
        let old = |owner: &Name| known.wanted(owner, Rtype::PTR).unwrap_or_default().records;
        let mut found = Vec::new();
        if work.is_whole {
            let is_of_missing = |ptr: &Record| {
                missing.iter().any(|zone| target(ptr).is_some_and(|it| it.is_within(zone)))
            };
            for owner in known.owners(apex, Rtype::PTR) {
                sets.insert(owner.clone(), old(&owner).into_iter().filter(is_of_missing).collect());
            }
            for (block, all) in block
                .iter()
                .flat_map(|block| sources.iter().map(move |it| (block, self.all_ptrs(it))))
            {
                let rest =
                    &all[all.partition_point(|it| it.owner.canonical_cmp(block.top()).is_lt())..];
                found.extend(rest.iter().take_while(|it| it.owner.is_within(block.top())).cloned());
            }
        }
        let mut stale = HashSet::new();
        for (name, address) in work.addresses.iter().filter(|_| !work.is_whole) {
            let reverse = reverse_name(*address);
            let Some(owner) = block.as_ref().and_then(|it| it.owner_of(&reverse)) else { continue };
            sets.entry(owner.clone()).or_insert_with(|| old(&owner));
            stale.insert((owner, name.clone()));
            for zone in sources
                .iter()
                .filter(|zone| name.is_within(zone.apex()) && !is_below_cut(*zone, name))
            {
                let node = zone.node(name);
                found.extend(
                    node.iter()
                        .flat_map(|it| ptrs_of(it.view(), zone.apex()))
                        .filter(|it| it.owner == reverse),
                );
            }
        }
        for (owner, records) in &mut sets {
            records.retain(|ptr| {
                target(ptr).is_none_or(|it| !stale.contains(&(owner.clone(), it.into())))
            });
        }
        for ptr in found {
            if let Some(owner) = block.as_ref().and_then(|it| it.owner_of(&ptr.owner)) {
                sets.entry(owner.clone()).or_default().push(Record { owner, ..ptr });
            }
        }
        let wanted = |(owner, records): (_, Vec<_>)| WantedSet {
            owner,
            rtype: Rtype::PTR,
            wanted: (!records.is_empty()).then(|| records.into()),
        };
        let mut sets = Vec::from_iter(sets.into_iter().map(wanted));
        sets.sort_unstable_by(|a, b| a.owner.canonical_cmp(&b.owner));
        sets
    }

    /// The zone at `apex` as the clients of `reverse` see it.
    fn version(&self, reverse: &ZoneName, apex: &Name) -> Option<ZoneVersion> {
        let manager = self.manager;
        let zone = manager.zone_seen_from(reverse, apex)?;
        // A zone that several views show must not give one of them what only another has.
        let view = reverse
            .view()
            .filter(|_| manager.settings(reverse).is_some_and(|it| it.only_in.len() == 1));
        match self.planned.filter(|it| *it.0 == zone) {
            Some((_, own, of_views)) => {
                Some(of_views.iter().find(|it| Some(&it.0) == view).map_or(own, |it| &it.1).clone())
            }
            None => manager.content_in(&zone, view).ok(),
        }
    }

    fn all_ptrs(&self, zone: &ZoneVersion) -> Arc<[Record]> {
        let mut read = self.read.lock();
        if let Some((_, ptrs)) = read.iter().find(|it| it.0.is_same(zone)) {
            return ptrs.clone();
        }
        let (mut nodes, mut ptrs, mut cut) = (zone.nodes(), Vec::new(), None::<NameBuf>);
        while let Some(node) = nodes.next() {
            if cut.as_ref().is_none_or(|cut| !node.owner.is_below(cut)) {
                ptrs.extend(ptrs_of(node, zone.apex()));
                cut = (is_delegation(node, zone.apex()) || node.has(Rtype::DNAME))
                    .then(|| node.owner.into());
            }
        }
        ptrs.sort_by(|a, b| a.owner.canonical_cmp(&b.owner));
        read.push_mut((zone.clone(), ptrs.into())).1.clone()
    }
}

impl ZoneManager {
    /// The zone at `apex` in the view of `viewer`.
    pub(crate) fn zone_seen_from(&self, viewer: &ZoneName, apex: &Name) -> Option<ZoneName> {
        let plain = || Some(ZoneName::plain(apex)).filter(|it| self.zone_config(it).is_some());
        let Some(view) = viewer.view() else { return plain() };
        let is_own =
            |zone: &ZoneName| self.settings(zone).is_some_and(|it| it.only_in.contains(view));
        self.zones_named(apex).into_iter().find(is_own).or_else(plain)
    }
}

/// Glue, a wildcard and the addresses of an ALIAS name no host of the zone.
fn ptrs_of<'n>(node: Node<'n>, apex: &Name) -> impl Iterator<Item = Record> + use<'n> {
    let is_host =
        !node.owner.is_wildcard() && !node.has(Rtype::ALIAS) && !is_delegation(node, apex);
    node.records().filter(move |_| is_host).filter_map(move |record| {
        let (owner, rdata) = (reverse_name(address_of(record)?), node.owner.as_bytes().into());
        Some(Record { owner, rtype: Rtype::PTR, ttl: record.ttl, rdata })
    })
}

fn is_delegation(node: Node<'_>, apex: &Name) -> bool {
    node.has(Rtype::NS) && node.owner != apex
}

fn target(ptr: &Record) -> Option<&Name> {
    Some(Name::split(&ptr.rdata).ok()?.0)
}
