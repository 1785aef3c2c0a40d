//! Which zones follow which others, and the work that waits for them.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::sync::Arc;

use config::{ChildDs, ZoneSettings};
use dnssec::DsRequest;
use snapshot::ZoneVersion;
use wire::ViewName;
use wire::{AddressBlock, Name, NameBuf, Record, ZoneName};

use crate::registry::Registry;
use crate::registry::event::Event;

pub(crate) type ViewVersions = Vec<(ViewName, ZoneVersion)>;

/// Time for whoever made the work to do it, and to report it.
const DELAY_SECONDS: u32 = 1;

/// The part of a zone's activity that comes from its views and from other zones.
#[derive(Clone, Default)]
pub(crate) struct Related {
    /// A version of the zone, and those that its views make of it.
    pub(crate) view_versions: Option<Arc<(ZoneVersion, ViewVersions)>>,
    pub(crate) view_problem: Option<Arc<String>>,
    /// Why the derived sets may not be what other zones call for.
    pub(crate) derived_problem: Option<Arc<String>>,
    pub(crate) is_scanning_cds: bool,
}

/// What may have changed, of all that a zone's sets are derived from.
#[derive(Clone, Default)]
pub(crate) struct DerivedWork {
    pub(crate) is_whole: bool,
    /// Names that may have gained or lost an address.
    pub(crate) addresses: Vec<(NameBuf, IpAddr)>,
    pub(crate) children: Vec<NameBuf>,
    /// Each with the DS set under which it has validated.
    pub(crate) requests: Vec<(Vec<Record>, DsRequest)>,
}

#[derive(Clone, Default)]
pub(crate) struct Followers {
    /// Reverse zones, by each name in their `reverse-from`.
    by_source: HashMap<NameBuf, HashSet<ZoneName>>,
    /// Zones with derived sets, by the name within which they have them.
    by_top: HashMap<NameBuf, HashSet<ZoneName>>,
    pub(crate) waiting: HashMap<ZoneName, DerivedWork>,
    /// The zones whose children are due to be asked for their CDS.
    pub(crate) scans: Vec<ZoneName>,
}

impl DerivedWork {
    pub(crate) fn whole() -> Self {
        Self { is_whole: true, ..Self::default() }
    }
}

impl Followers {
    pub(crate) fn is_empty(&self) -> bool {
        self.by_top.is_empty()
    }

    pub(super) fn replace(
        &mut self,
        apex: &ZoneName,
        old: Option<&ZoneSettings>,
        new: Option<&ZoneSettings>,
    ) {
        for (settings, is_new) in [(old, false), (new, true)] {
            let Some(settings) = settings.filter(|it| it.has_derived_sets()) else { continue };
            let edit = |map: &mut HashMap<NameBuf, HashSet<ZoneName>>, name: &Name| {
                let zones = map.entry(name.into()).or_default();
                _ = if is_new { zones.insert(apex.clone()) } else { zones.remove(apex) };
                _ = zones.is_empty().then(|| map.remove(name));
            };
            settings.reverse_from.iter().for_each(|source| edit(&mut self.by_source, source));
            edit(&mut self.by_top, AddressBlock::of(apex).map_or(apex, |block| block.top()));
            self.waiting.entry(apex.clone()).or_default().is_whole = true;
        }
    }

    pub(crate) fn is_source(&self, apex: &Name) -> bool {
        self.by_source.contains_key(apex)
    }

    pub(crate) fn of_source(&self, apex: &Name) -> impl Iterator<Item = &ZoneName> {
        self.by_source.get(apex).into_iter().flatten()
    }

    /// Those that may have a derived set for `name`, the nearest first.
    pub(crate) fn above(&self, name: &Name) -> impl Iterator<Item = &ZoneName> {
        name.ancestors().filter_map(|it| self.by_top.get(it)).flatten()
    }

    /// Those of them that take their addresses from `source`.
    pub(crate) fn of_address(
        &self,
        source: &Name,
        reverse: &Name,
    ) -> impl Iterator<Item = &ZoneName> {
        let zones = self.by_source.get(source);
        self.above(reverse).filter(move |it| zones.is_some_and(|zones| zones.contains(it)))
    }
}

impl Registry {
    pub(crate) fn add_derived_work(&mut self, apex: &ZoneName, mut work: DerivedWork, now: u32) {
        if self.get(apex).is_none() {
            return;
        }
        let waiting = self.followers.waiting.entry(apex.clone()).or_default();
        waiting.is_whole |= work.is_whole;
        waiting.addresses.append(&mut work.addresses);
        waiting.children.append(&mut work.children);
        waiting.requests.append(&mut work.requests);
        self.schedule(apex, Event::Derive, now + DELAY_SECONDS);
    }

    /// The zones with `child-ds` that may be the parent of `child`, the nearest first.
    pub(crate) fn ds_keepers(&self, child: &ZoneName) -> Vec<ZoneName> {
        let keeps_ds = |zone: &&ZoneName| {
            child.is_below(zone)
                && (child.view().is_none() || child.view() == zone.view())
                && self.get(zone).is_some_and(|it| it.config.settings.child_ds != ChildDs::Off)
        };
        let mut zones = Vec::from_iter(self.followers.above(child).filter(keeps_ds).cloned());
        zones.sort_unstable_by(|a, b| {
            b.label_count().cmp(&a.label_count()).then_with(|| a.bytes_cmp(b))
        });
        zones
    }

    /// The work for others if all of a zone may have changed.
    pub(crate) fn work_for_followers(&self, apex: &ZoneName) -> Vec<(ZoneName, DerivedWork)> {
        if self.followers.is_empty() {
            return Vec::new();
        }
        let reverse =
            self.followers.of_source(apex).map(|zone| (zone.clone(), DerivedWork::whole()));
        reverse.chain(self.work_for_parents(apex)).collect()
    }

    pub(crate) fn work_for_parents(
        &self,
        child: &ZoneName,
    ) -> impl Iterator<Item = (ZoneName, DerivedWork)> {
        let work = || DerivedWork { children: vec![child.name().into()], ..DerivedWork::default() };
        self.ds_keepers(child).into_iter().map(move |parent| (parent, work()))
    }

    /// For a zone that has come, gone or got other settings.
    pub(crate) fn tell_followers(&mut self, apex: &ZoneName, now: u32) {
        for (zone, work) in self.work_for_followers(apex) {
            self.add_derived_work(&zone, work, now);
        }
    }

    pub(crate) fn keep_view_versions(
        &mut self,
        apex: &ZoneName,
        own: &ZoneVersion,
        of_views: ViewVersions,
    ) {
        let versions = (!of_views.is_empty()).then(|| Arc::new((own.clone(), of_views)));
        self.update(apex, |zone| zone.related.get_or_insert_default().view_versions = versions);
    }
}
