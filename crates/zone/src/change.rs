//! The difference between two versions of a zone.

use std::cmp::Ordering;

use foldhash::{HashMap, HashSet};
use wire::{Name, NameBuf, Record, RecordRef, Rtype, rdata};

use crate::{Node, NodeBuf, SetKey, ZoneRead};

/// Records to remove, and then records to add. The SOAs stand among them like any other.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Changeset {
    pub removed: Vec<Record>,
    pub added: Vec<Record>,
}

/// One name before and after a change.
pub type NodeChange = (NodeBuf, NodeBuf);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ChangeError {
    #[error("the change removes a record of type {rtype} that `{owner}` does not have")]
    Absent { owner: NameBuf, rtype: Rtype },
    #[error("the change touches `{0}`, which is outside the zone")]
    Outside(NameBuf),
    #[error("the change would put more than {} MiB at `{owner}`", Node::MAX_LEN >> 20)]
    TooLarge { owner: NameBuf },
    /// The change is sound, and may be tried again.
    #[error("the change needs the zone to be compiled again, which failed: {0}")]
    NotCompiled(String),
}

impl Changeset {
    /// What turns `old` into `new`.
    pub fn between(old: &impl ZoneRead, new: &impl ZoneRead) -> Self {
        Self::between_within(old, new, usize::MAX).expect("memory ends before the limit does")
    }

    /// Like [`Changeset::between`], but gives up once more than `max_records` differ.
    pub fn between_within(
        old: &impl ZoneRead,
        new: &impl ZoneRead,
        max_records: usize,
    ) -> Option<Self> {
        let mut change = Self::default();
        let (mut olds, mut news) = (old.nodes(), new.nodes());
        let (mut old, mut new) = (olds.next(), news.next());
        while change.record_count() <= max_records {
            let (order, before, after) = match (old, new) {
                (None, None) => return Some(change),
                (Some(old), Some(new)) if old.owner == new.owner => (Ordering::Equal, old, new),
                (Some(old), _)
                    if new.is_none_or(|new| old.owner.canonical_cmp(new.owner).is_lt()) =>
                {
                    (Ordering::Less, old, Node::empty(old.owner))
                }
                (_, new) => (Ordering::Greater, Node::empty(new?.owner), new?),
            };
            change.push_difference(before, after);
            if order.is_le() {
                old = olds.next();
            }
            if order.is_ge() {
                new = news.next();
            }
        }
        None
    }

    /// Adds what turns one version of a name into another. Letter case and TTL count: a record
    /// that differs only in them is removed and added.
    pub fn push_difference(&mut self, old: Node<'_>, new: Node<'_>) {
        if old.is_identical(new) {
            return;
        }
        let same_owner = old.owner.is_identical(new.owner);
        for (ours, theirs, list) in [(old, new, &mut self.removed), (new, old, &mut self.added)] {
            let shared: HashSet<_> = (theirs.records().filter(|_| same_owner))
                .map(|record| (record.rtype, record.ttl, record.rdata))
                .collect();
            let only_ours = ours.records().filter(|r| !shared.contains(&(r.rtype, r.ttl, r.rdata)));
            list.extend(only_ours.map(RecordRef::to_record));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.record_count() == 0
    }

    pub fn record_count(&self) -> usize {
        self.removed.len() + self.added.len()
    }

    /// The size of all its records in a message without compression.
    pub fn wire_len(&self) -> usize {
        self.removed.iter().chain(&self.added).map(|record| record.view().wire_len()).sum()
    }

    /// The change that undoes this one, if this one is [exact](Changeset::exact).
    #[must_use]
    pub fn inverse(self) -> Self {
        Self { removed: self.added, added: self.removed }
    }

    /// The same change to `zone`, listing just the records that go and come.
    pub fn exact(&self, zone: &impl ZoneRead) -> Result<Self, ChangeError> {
        Ok(Self::of(&self.replacements(zone)?))
    }

    /// The exact change that makes these [replacements](Changeset::replacements).
    pub fn of(replacements: &[NodeChange]) -> Self {
        let mut exact = Self::default();
        for (old, new) in replacements {
            exact.push_difference(old.view(), new.view());
        }
        exact
    }

    /// Each name that the change touches, before and after, in canonical order.
    ///
    /// A removal matches in canonical form, whatever its TTL. Adding a record that is there is
    /// no fault. A set takes the TTL of the last record added to it.
    pub fn replacements(&self, zone: &impl ZoneRead) -> Result<Vec<NodeChange>, ChangeError> {
        let removals = self.removed.iter().map(|record| (record.view(), false));
        let additions = self.added.iter().map(|record| (record.view(), true));
        let mut edits: Vec<Edit<'_>> = removals.chain(additions).collect();
        edits.sort_by(|(a, _), (b, _)| a.owner.canonical_cmp(b.owner));
        let replace = |edits: &[Edit<'_>]| {
            let owner = edits[0].0.owner;
            if !owner.is_within(zone.apex()) {
                return Err(ChangeError::Outside(owner.into()));
            }
            let old = zone.node(owner).unwrap_or_else(|| NodeBuf::new(owner));
            let new = edited(old.view(), edits)?;
            Ok((old, new))
        };
        edits.chunk_by(|(a, _), (b, _)| a.owner == b.owner).map(replace).collect()
    }
}

/// A record, and whether it is added.
type Edit<'a> = (RecordRef<'a>, bool);

/// Applies the edits of one name, of which the removals come first.
fn edited<'a>(old: Node<'a>, edits: &[Edit<'a>]) -> Result<NodeBuf, ChangeError> {
    let key = |record: &RecordRef<'_>| SetKey::of(record.rtype, record.rdata);
    let order = |a: &RecordRef<'_>, b: &RecordRef<'_>| {
        key(a).cmp(&key(b)).then_with(|| rdata::canonical_cmp(a.rtype, a.rdata, b.rdata))
    };
    let (removals, additions) = edits.split_at(edits.partition_point(|(_, is_added)| !is_added));
    let mut held: Vec<(RecordRef<'a>, bool)> = old.records().map(|record| (record, true)).collect();
    for (removal, _) in removals {
        let absent = |_| ChangeError::Absent { owner: removal.owner.into(), rtype: removal.rtype };
        let index = held.binary_search_by(|(record, _)| order(record, removal)).map_err(absent)?;
        held[index].1 = false;
    }
    let ttls: HashMap<_, _> =
        additions.iter().map(|(record, _)| (key(record), record.ttl)).collect();
    let records: Vec<RecordRef<'a>> = (held.iter())
        .filter_map(|&(record, stays)| stays.then_some(record))
        .chain(additions.iter().map(|(record, _)| *record))
        .map(|record| RecordRef { ttl: *ttls.get(&key(&record)).unwrap_or(&record.ttl), ..record })
        .collect();
    let owner: &Name = records.first().map_or(old.owner, |record| record.owner);
    if records.iter().map(|record| 2 + record.rdata.len()).sum::<usize>() > Node::MAX_LEN {
        return Err(ChangeError::TooLarge { owner: owner.into() });
    }
    Ok(NodeBuf::from_records(owner, records))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Zone;

    fn ns(owner: &str, ttl: u32, target: &str) -> Record {
        let rdata = target.parse::<NameBuf>().unwrap().as_bytes().into();
        Record { owner: owner.parse().unwrap(), rtype: Rtype::NS, ttl, rdata }
    }

    fn zone(records: &[Record]) -> Zone {
        Zone::from_records(Name::ROOT, records.iter().map(Record::view))
    }

    #[test]
    fn a_difference_applies_and_its_inverse_undoes_it() {
        let old = zone(&[ns("a", 1, "x"), ns("b", 1, "x"), ns("b", 1, "y"), ns("d", 1, "x")]);
        let new = zone(&[ns("b", 1, "x"), ns("b", 1, "Y"), ns("c", 1, "x"), ns("D", 1, "x")]);
        let change = Changeset::between(&old, &new);
        assert_eq!((change.removed.len(), change.added.len()), (3, 3));
        assert!(Changeset::between_within(&old, &new, 3).is_none());
        assert!(Changeset::between(&old.with(&change).unwrap(), &new).is_empty());
        assert!(Changeset::between(&new.with(&change.inverse()).unwrap(), &old).is_empty());
    }

    #[test]
    fn removals_match_in_canonical_form_and_must_match() {
        let old = zone(&[ns("a", 1, "x")]);
        let remove = |record| old.with(&Changeset { removed: vec![record], added: vec![] });
        assert_eq!(remove(ns("A", 9, "X")).unwrap().node_count(), 0);
        assert!(matches!(remove(ns("a", 1, "y")), Err(ChangeError::Absent { .. })));
    }

    #[test]
    fn an_added_record_gives_its_ttl_to_the_set() {
        let change = Changeset { removed: vec![], added: vec![ns("a", 2, "y")] };
        let exact = change.exact(&zone(&[ns("a", 1, "x")])).unwrap();
        assert_eq!(exact.removed, [ns("a", 1, "x")]);
        assert_eq!(exact.added, [ns("a", 2, "x"), ns("a", 2, "y")]);
    }
}
