//! Joins many changes into one, in time that does not grow with how often a name is changed.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use foldhash::HashMap;
use wire::{Name, RecordRef, rdata};

use crate::{ChangeError, Changeset, NodeBuf, SetKey, ZoneRead};

/// One name's records so far, and the TTL that was last added to each set.
struct Edited<'a> {
    records: BTreeSet<Canonical<'a>>,
    ttls: HashMap<SetKey, u32>,
}

impl Changeset {
    /// What `changes` come to in `zone`, one after the other, by the rules of
    /// [`Changeset::replacements`].
    pub fn joined(zone: &impl ZoneRead, changes: &[Self]) -> Result<Self, ChangeError> {
        let mut olds = HashMap::<&Name, NodeBuf>::default();
        for record in changes.iter().flat_map(|change| change.removed.iter().chain(&change.added)) {
            let owner = &*record.owner;
            if !owner.is_within(zone.apex()) {
                return Err(ChangeError::Outside(owner.into()));
            }
            olds.entry(owner)
                .or_insert_with(|| zone.node(owner).unwrap_or_else(|| NodeBuf::new(owner)));
        }
        let mut names: HashMap<_, _> =
            olds.iter().map(|(&name, old)| (name, Edited::of(old))).collect();
        for Self { removed, added } in changes {
            let removals = removed.iter().map(|record| record.view());
            // A change may remove one record twice.
            let is_absent = |it: &RecordRef<'_>| !names[it.owner].records.contains(&Canonical(*it));
            if let Some(RecordRef { owner, rtype, .. }) = removals.clone().find(is_absent) {
                return Err(ChangeError::Absent { owner: owner.into(), rtype });
            }
            for record in removals {
                names
                    .entry(record.owner)
                    .and_modify(|it| _ = it.records.remove(&Canonical(record)));
            }
            for record in added.iter().map(|record| Canonical(record.view())) {
                names.entry(record.0.owner).and_modify(|Edited { records, ttls }| {
                    ttls.insert(record.key(), record.0.ttl);
                    records.insert(record);
                });
            }
        }
        let mut joined = Self::default();
        for (owner, Edited { records, ttls }) in names {
            joined.removed.extend(olds[owner].view().records().map(RecordRef::to_record));
            let with_ttl = |it: Canonical<'_>| {
                RecordRef { ttl: *ttls.get(&it.key()).unwrap_or(&it.0.ttl), ..it.0 }.to_record()
            };
            joined.added.extend(records.into_iter().map(with_ttl));
        }
        joined.exact(zone)
    }
}

impl<'a> Edited<'a> {
    fn of(node: &'a NodeBuf) -> Self {
        Self { records: node.view().records().map(Canonical).collect(), ttls: HashMap::default() }
    }
}

/// Orders the records of one name, whatever their TTL and letter case (RFC 4034 §6.3).
struct Canonical<'a>(RecordRef<'a>);

impl Canonical<'_> {
    fn key(&self) -> SetKey {
        SetKey::of(self.0.rtype, self.0.rdata)
    }
}

impl Ord for Canonical<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        let by_data = || rdata::canonical_cmp(self.0.rtype, self.0.rdata, other.0.rdata);
        self.key().cmp(&other.key()).then_with(by_data)
    }
}

impl PartialOrd for Canonical<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Canonical<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Canonical<'_> {}

#[cfg(test)]
mod tests {
    use wire::{NameBuf, Record, Rtype};

    use super::*;
    use crate::Zone;

    #[test]
    fn joined_changes_do_what_they_do_in_turn() {
        let (mut random, mut failures) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..2000 {
            let mut some = |most: usize| {
                let count = random.usize(..=most);
                let record = |_| {
                    let owner = random.choice(["a", "b"]).unwrap().parse().unwrap();
                    let target: NameBuf = random.choice(["x", "X", "y"]).unwrap().parse().unwrap();
                    Record {
                        owner,
                        rtype: Rtype::NS,
                        ttl: random.u32(1..3),
                        rdata: target.as_bytes().into(),
                    }
                };
                Vec::from_iter((0..count).map(record))
            };
            let start = some(6);
            let zone = || Zone::from_records(Name::ROOT, start.iter().map(Record::view));
            let changes = [(); 4].map(|()| Changeset { removed: some(1), added: some(3) });
            let in_turn = changes.iter().try_fold(zone(), |zone, change| zone.with(change));
            let expected = in_turn.map(|last| Changeset::between(&zone(), &last));
            failures += usize::from(expected.is_err());
            assert_eq!(Changeset::joined(&zone(), &changes), expected, "{start:?} {changes:?}");
        }
        assert!((200..1800).contains(&failures));
    }
}
