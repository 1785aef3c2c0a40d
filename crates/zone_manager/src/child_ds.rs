//! The DS sets that children call for: ours by their keys' states, and others by their CDS.

use std::collections::HashMap;

use config::{ChildDs, ZoneSettings};
use dnssec::{Dnskey, KeyIds};
use snapshot::ZoneVersion;
use wire::{Name, NameBuf, Record, Rtype, ViewName, ZoneName};
use zone::check::is_below_cut;
use zone::{SetKey, ZoneRead};

use crate::derived_sets::{DerivedSets, LOCAL, WantedSet};
use crate::layer::Entry;
use crate::manager::ZoneManager;
use crate::metadata::ZoneMetadata;
use crate::registry::related::DerivedWork;
use crate::rrsets::set;

impl ZoneMetadata {
    /// Absent unless we sign the zone. Within that, absent while its keys ask nothing of the parent.
    pub(crate) fn ds_keys(&self) -> Option<Option<&KeyIds>> {
        self.signing.renewal()?;
        Some(self.provenance.key_states.as_ref().and_then(|it| it.duties().ds.as_ref()))
    }
}

/// Whether `zone` has a delegation to `child`, which is below its apex.
pub(crate) fn delegates(zone: &ZoneVersion, child: &Name) -> bool {
    zone.node(child).is_some_and(|it| it.view().has(Rtype::NS)) && !is_below_cut(zone, child)
}

impl ZoneManager {
    pub(crate) fn wanted_ds(
        &self,
        apex: &ZoneName,
        settings: &ZoneSettings,
        version: &ZoneVersion,
        known: &DerivedSets,
        work: &DerivedWork,
    ) -> Vec<WantedSet> {
        let (mut sets, mut children) =
            (HashMap::<NameBuf, Option<Entry>>::new(), work.children.clone());
        if work.is_whole {
            for owner in known.owners(apex, Rtype::DS) {
                let is_local = known.wanted(&owner, Rtype::DS).is_some_and(|it| it.tag == LOCAL);
                if settings.child_ds == ChildDs::Off
                    || (settings.child_ds == ChildDs::Local && !is_local)
                {
                    sets.insert(owner, None);
                }
            }
            if settings.child_ds != ChildDs::Off {
                children.extend(
                    self.registry.write().zones_below(apex).iter().map(|it| it.apex.name().into()),
                );
            }
        }
        for (validated_under, request) in
            work.requests.iter().filter(|_| settings.child_ds == ChildDs::Cds)
        {
            let Some(Record { owner, ttl, .. }) = validated_under.first() else { continue };
            if set(version, owner, SetKey::data(Rtype::DS)) == *validated_under {
                let records =
                    request.ds.iter().map(|rdata| ds_record(owner, *ttl, rdata)).collect();
                sets.insert(
                    owner.clone(),
                    Some(Entry { tag: request.inception.field().0.max(LOCAL + 1), records }),
                );
            }
        }
        for child in children.into_iter().filter(|_| settings.child_ds != ChildDs::Off) {
            let records = self.ds_of_own_child(apex, version, &child, known);
            sets.extend(records.map(|records| (child, Some(Entry { tag: LOCAL, records }))));
        }
        let mut sets = Vec::from_iter(sets.into_iter().map(|(owner, wanted)| WantedSet {
            owner,
            rtype: Rtype::DS,
            wanted,
        }));
        sets.sort_unstable_by(|a, b| a.owner.canonical_cmp(&b.owner));
        sets
    }

    /// Nothing if the DS set is to stay as it is. A child that has left may live on elsewhere.
    fn ds_of_own_child(
        &self,
        parent: &ZoneName,
        version: &ZoneVersion,
        child: &Name,
        known: &DerivedSets,
    ) -> Option<Vec<Record>> {
        let zone = self.stored(&self.zone_seen_from(parent, child)?).ok()?;
        let (content, old) = (zone.version?, known.wanted(child, Rtype::DS));
        let Some(keys) = zone.metadata.ds_keys() else {
            return old.filter(|it| it.tag == LOCAL && !content.is_signed()).map(|_| Vec::new());
        };
        let (keys, apex) = (keys?, content.node(child)?);
        // The operator's own DS gives the TTL, or else the delegation does.
        let own = known
            .own(child, Rtype::DS)
            .unwrap_or_else(|| set(version, child, SetKey::data(Rtype::DS)));
        let others = set(version, child, SetKey::data(Rtype::NS)).into_iter().chain(version.soa());
        let ttl = own.into_iter().chain(others).next()?.ttl;
        let dnskeys =
            Dnskey::all_at(apex.view()).into_iter().filter(|key| keys.contains(&key.id()));
        Some(dnskeys.map(|key| ds_record(child, ttl, &key.ds(child))).collect())
    }

    /// The versions of `parent` in those views that change it, and that show this `child`.
    pub(crate) fn parent_in_views(&self, parent: &ZoneName, child: &ZoneName) -> Vec<ZoneVersion> {
        let shows_child = |view: &ViewName| {
            self.zone_seen_from(&ZoneName::new(parent.name(), Some(view.clone())), child).as_ref()
                == Some(child)
        };
        self.stored_versions(parent)
            .1
            .into_iter()
            .filter(|it| shows_child(&it.0))
            .map(|it| it.1)
            .collect()
    }

    /// The zone here that keeps the DS of `child`, with its served version.
    pub(crate) fn local_parent(&self, child: &ZoneName) -> Option<(ZoneName, ZoneVersion)> {
        let keepers = self.registry.read().ds_keepers(child);
        let mut keepers = keepers.into_iter().filter(|it| it.view() == child.view());
        keepers.find_map(|zone| {
            self.served(&zone).filter(|it| delegates(it, child)).map(|it| (zone, it))
        })
    }
}

fn ds_record(owner: &Name, ttl: u32, rdata: &[u8]) -> Record {
    Record { owner: owner.into(), rtype: Rtype::DS, ttl, rdata: rdata.into() }
}
