//! Which of a zone's PTR and DS sets are derived.
//!
//! For each such set a layer holds what other zones call for, and what the zone's own source has.
//! So the served set can be chosen anew when either changes, and the source's can be put back.

use std::collections::BTreeSet;

use snapshot::ZoneVersion;
use store::Store;
use wire::{Name, NameBuf, Record, Rtype, ZoneName};
use zone::check::is_below_cut;
use zone::{Changeset, NodeBuf, SetKey, ZoneRead};

use crate::error::ZoneError;
use crate::layer::{self, Entry, Layer, Part};
use crate::patched::Patched;
use crate::rrsets::set;

pub(crate) const DERIVED_TYPES: [Rtype; 2] = [Rtype::PTR, Rtype::DS];
/// The tag of a DS set that follows a child of ours. Any other is the inception of a CDS's signature.
pub(crate) const LOCAL: u32 = 0;
/// More PTRs for one address would fill a message, and no client reads them.
const MAX_PTRS: usize = 200;

pub(crate) struct WantedSet {
    pub(crate) owner: NameBuf,
    pub(crate) rtype: Rtype,
    /// Absent if the set is no longer derived.
    pub(crate) wanted: Option<Entry>,
}

#[derive(Default)]
pub(crate) struct DerivedSets {
    /// Absent for a zone that has none, and is to have none.
    layer: Option<Layer>,
    entries: Vec<(NameBuf, Part, Option<Entry>)>,
}

fn parts(rtype: Rtype) -> Option<(Part, Part)> {
    match rtype {
        Rtype::PTR => Some((Part::WantedPtr, Part::OwnPtr)),
        Rtype::DS => Some((Part::WantedDs, Part::OwnDs)),
        _ => None,
    }
}

impl WantedSet {
    pub(crate) fn is_known(&self, known: &DerivedSets) -> bool {
        let sorted = |entry: &Entry| {
            let records =
                BTreeSet::from_iter(entry.records.iter().map(|it| (it.ttl, it.rdata.clone())));
            (entry.tag, records)
        };
        self.wanted.as_ref().map(sorted)
            == known.wanted(&self.owner, self.rtype).as_ref().map(sorted)
    }
}

impl DerivedSets {
    pub(crate) fn open(store: &Store, apex: &ZoneName) -> Self {
        Self { layer: Some(Layer::open(store, layer::of_derived_sets(apex))), entries: Vec::new() }
    }

    pub(crate) fn is_in_use(&self) -> bool {
        self.layer.as_ref().is_some_and(|layer| !layer.is_empty())
    }

    pub(crate) fn into_layer(self) -> Option<Layer> {
        self.layer.filter(|layer| !layer.is_empty())
    }

    pub(crate) fn wanted(&self, owner: &Name, rtype: Rtype) -> Option<Entry> {
        self.layer.as_ref()?.get(owner, parts(rtype)?.0)
    }

    /// The source's records, if the set is among these.
    pub(crate) fn own(&self, owner: &Name, rtype: Rtype) -> Option<Vec<Record>> {
        self.wanted(owner, rtype)?;
        Some(self.layer.as_ref()?.get(owner, parts(rtype)?.1).unwrap_or_default().records)
    }

    /// Whether the served records of this set come from another zone.
    pub(crate) fn is_derived(&self, owner: &Name, rtype: Rtype) -> bool {
        self.own(owner, rtype).is_some_and(|own| rtype == Rtype::DS || own.is_empty())
    }

    /// Those at and below `top`.
    pub(crate) fn owners(&self, top: &Name, rtype: Rtype) -> Vec<NameBuf> {
        self.layer
            .as_ref()
            .zip(parts(rtype))
            .map(|(it, part)| it.owners(top, part.0))
            .unwrap_or_default()
    }

    fn names(&self, top: &Name) -> Vec<(NameBuf, Rtype)> {
        let of_type = |rtype| self.owners(top, rtype).into_iter().map(move |owner| (owner, rtype));
        DERIVED_TYPES.into_iter().flat_map(of_type).collect()
    }

    /// The served version, without its signatures, as its source has it.
    pub(crate) fn remove_from<'z>(&self, served: Box<dyn ZoneRead + 'z>) -> Box<dyn ZoneRead + 'z> {
        let mut change = Changeset::default();
        for (owner, rtype) in self.names(served.apex()) {
            change.removed.extend(set(&*served, &owner, SetKey::data(rtype)));
            change.added.extend(self.own(&owner, rtype).unwrap_or_default());
        }
        if change.is_empty() {
            return served;
        }
        Box::new(
            Patched::owning(served, &change).expect("it removes what is there, and adds what was"),
        )
    }

    /// A whole version with the derived sets. If it is an earlier one that is to replace `served`,
    /// it has derived sets already.
    pub(crate) fn add_to<'z>(
        &mut self,
        content: &'z dyn ZoneRead,
        served: Option<&ZoneVersion>,
    ) -> Result<Box<dyn ZoneRead + 'z>, ZoneError> {
        let mut change = Changeset::default();
        for (owner, rtype) in self.names(content.apex()) {
            let given = set(content, &owner, SetKey::data(rtype));
            let own = match served {
                Some(served) => self.own_after(served, &owner, rtype, given.clone()),
                None => given.clone(),
            };
            change.added.extend(self.choose(
                content,
                &owner,
                rtype,
                self.wanted(&owner, rtype),
                own,
            ));
            change.removed.extend(given);
        }
        self.save()?;
        Ok(if change.is_empty() {
            Box::new(content)
        } else {
            Box::new(Patched::new(content, &change)?)
        })
    }

    /// `change` to the served version, with what it means for the derived sets.
    pub(crate) fn follow_change(
        &mut self,
        served: &impl ZoneRead,
        mut change: Changeset,
    ) -> Result<Changeset, ZoneError> {
        let mut names = Vec::new();
        for Record { owner, rtype, .. } in change.removed.iter().chain(&change.added) {
            match *rtype {
                Rtype::NS | Rtype::DNAME => names.append(&mut self.names(owner)),
                _ => names.extend(DERIVED_TYPES.map(|it| (owner.clone(), it))),
            }
        }
        names.sort_unstable_by(|a, b| a.0.canonical_cmp(&b.0).then(a.1.0.cmp(&b.1.0)));
        names.dedup();
        names.retain(|(owner, rtype)| self.wanted(owner, *rtype).is_some());
        let changed = Patched::new(served, &change)?;
        for records in [&mut change.removed, &mut change.added] {
            records.retain(|it| self.wanted(&it.owner, it.rtype).is_none());
        }
        for (owner, rtype) in names {
            let own =
                self.own_after(served, &owner, rtype, set(&changed, &owner, SetKey::data(rtype)));
            change.removed.extend(set(served, &owner, SetKey::data(rtype)));
            change.added.extend(self.choose(
                &changed,
                &owner,
                rtype,
                self.wanted(&owner, rtype),
                own,
            ));
        }
        self.save().map(|()| change)
    }

    /// The change to the served version that other zones call for. Each set may come once.
    pub(crate) fn follow_wanted(
        &mut self,
        served: &impl ZoneRead,
        sets: Vec<WantedSet>,
    ) -> Result<Changeset, ZoneError> {
        let mut change = Changeset::default();
        for WantedSet { owner, rtype, wanted } in sets {
            let old = set(served, &owner, SetKey::data(rtype));
            let own = self.own(&owner, rtype).unwrap_or_else(|| old.clone());
            change.added.extend(self.choose(served, &owner, rtype, wanted, own));
            change.removed.extend(old);
        }
        self.save().map(|()| change)
    }

    /// The source's set, once an update or an undo has made `new` of the served one.
    fn own_after(
        &self,
        served: &dyn ZoneRead,
        owner: &Name,
        rtype: Rtype,
        new: Vec<Record>,
    ) -> Vec<Record> {
        let wanted = self.wanted(owner, rtype).map(|it| as_set(owner, rtype, it.records));
        let has = |set: &[Record], record: &Record| set.iter().any(|it| it.rdata == record.rdata);
        match rtype {
            Rtype::PTR
                if Some(&new) == wanted.as_ref()
                    && new != set(served, owner, SetKey::data(rtype)) =>
            {
                Vec::new()
            }
            _ if new == set(served, owner, SetKey::data(rtype))
                || Some(&new) == wanted.as_ref() =>
            {
                self.own(owner, rtype).unwrap_or_default()
            }
            // What is added to a generated set takes its place, and must not take it into the file.
            Rtype::PTR
                if self.is_derived(owner, rtype)
                    && wanted.iter().flatten().all(|it| has(&new, it)) =>
            {
                new.into_iter()
                    .filter(|it| !has(wanted.as_deref().unwrap_or_default(), it))
                    .collect()
            }
            _ => new,
        }
    }

    /// Gives the set to serve in `zone`, and notes what it was chosen from.
    fn choose(
        &mut self,
        zone: &dyn ZoneRead,
        owner: &Name,
        rtype: Rtype,
        wanted: Option<Entry>,
        own: Vec<Record>,
    ) -> Vec<Record> {
        let Some((wanted_part, own_part)) = parts(rtype) else { return own };
        let node = zone.node(owner);
        let has = |rtype| node.as_ref().is_some_and(|it| it.view().has(rtype));
        let is_cut = has(Rtype::NS) && owner != zone.apex();
        // A child's request is void once the operator has set its DS, or ended its delegation.
        let is_overruled =
            || !is_cut || self.own(owner, rtype).is_some_and(|old| !is_same_data(&old, &own));
        let wanted = wanted.filter(|it| it.tag == LOCAL || !is_overruled());
        // A CNAME leads to the PTR of a classless delegation (RFC 2317 §4).
        let has_place = if rtype == Rtype::DS {
            is_cut
        } else {
            own.is_empty() && !is_cut && !has(Rtype::CNAME)
        };
        let served = match wanted.as_ref().filter(|_| has_place && !is_below_cut(zone, owner)) {
            Some(wanted) => as_set(owner, rtype, wanted.records.clone()),
            None => own.clone(),
        };
        let own = (wanted.is_some() && !own.is_empty()).then(|| own.into());
        self.entries.extend([(owner.into(), wanted_part, wanted), (owner.into(), own_part, own)]);
        served
    }

    fn save(&mut self) -> Result<(), ZoneError> {
        let entries = std::mem::take(&mut self.entries);
        self.layer.as_mut().map_or(Ok(()), |layer| layer.set(entries))
    }
}

/// In canonical order, and with the lowest of their TTLs (RFC 2181 §5.2).
fn as_set(owner: &Name, rtype: Rtype, mut records: Vec<Record>) -> Vec<Record> {
    let ttl = records.iter().map(|it| it.ttl).min().unwrap_or(0);
    records.iter_mut().for_each(|it| it.ttl = ttl);
    let node = NodeBuf::from_records(owner, records.iter().map(Record::view));
    node.view()
        .records()
        .filter(|it| it.rtype == rtype)
        .take(MAX_PTRS)
        .map(|it| it.to_record())
        .collect()
}

fn is_same_data(a: &[Record], b: &[Record]) -> bool {
    a.iter().map(|it| &it.rdata).eq(b.iter().map(|it| &it.rdata))
}
