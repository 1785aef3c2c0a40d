//! RRsets by owner and type: finding those that a change touches, and naming them in a message.

use std::collections::HashSet;

use wire::{Name, NameBuf, Record, RecordRef, Rtype};
use zone::{Changeset, SetKey, ZoneRead};

/// How many sets a message names.
const MAX_NAMED: usize = 10;

pub(crate) type SetName = (NameBuf, SetKey);

/// The sets, but for the SOA, that a change touches.
pub(crate) fn sets_of(change: Changeset) -> Vec<SetName> {
    let mut seen = HashSet::new();
    (change.removed.into_iter().chain(change.added))
        .filter(|record| record.rtype != Rtype::SOA)
        .map(|record| (record.owner, SetKey::of(record.rtype, &record.rdata)))
        .filter(|set| seen.insert(set.clone()))
        .collect()
}

/// The names that `changes` touch, in canonical order.
pub(crate) fn owners_of(changes: &[Changeset]) -> Vec<NameBuf> {
    let records = changes.iter().flat_map(|change| change.removed.iter().chain(&change.added));
    let mut owners = Vec::from_iter(records.map(|record| &*record.owner));
    owners.sort_by(|a, b| a.canonical_cmp(b));
    owners.dedup();
    owners.into_iter().map(NameBuf::from).collect()
}

pub(crate) fn set(zone: &dyn ZoneRead, owner: &Name, key: SetKey) -> Vec<Record> {
    let Some(node) = zone.node(owner) else { return Vec::new() };
    let sets = node.view().rrsets().filter(|set| set.key == key);
    sets.flat_map(|set| set.records(node.view().owner)).map(RecordRef::to_record).collect()
}

pub(crate) fn name_sets(sets: &[SetName]) -> String {
    let named =
        sets.iter().take(MAX_NAMED).map(|(owner, key)| format!("`{owner} {}`", key.rtype()));
    let more = (sets.len() > MAX_NAMED).then(|| format!("{} more", sets.len() - MAX_NAMED));
    named.chain(more).collect::<Vec<_>>().join(", ")
}

/// Whether the set is data that a file or an update gives, and no signature, proof or digest.
pub(crate) fn is_plain_data((_, key): &SetName) -> bool {
    let of_signer = [Rtype::RRSIG, Rtype::NSEC, Rtype::NSEC3, Rtype::NSEC3PARAM, Rtype::ZONEMD];
    !of_signer.contains(&key.rtype())
}
