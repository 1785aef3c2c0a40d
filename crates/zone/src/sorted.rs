//! A whole zone on the heap, in canonical order: the form between parsing and compiling.

use std::cmp::Ordering;

use arrayvec::ArrayVec;
use rayon::prelude::*;
use wire::nsec3::Hash;
use wire::{Label, Name, NameArray, NameBuf, Record, RecordRef, Rtype};

use crate::batch::Block;
use crate::read::{active_nsec3_params, chain_link};
use crate::{Batch, ChangeError, Changeset, Cursor, Finding, Findings, Node, NodeBuf};
use crate::{Place, SetKey, Severity, ZoneRead};

pub struct Zone {
    apex: NameBuf,
    blocks: Vec<Block>,
    order: Vec<Address>,
    overruled: Vec<Record>,
    /// How many runs of one owner were sorted.
    runs: usize,
}

/// Addresses ascend in the order in which the records came.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Address {
    block: u32,
    start: u32,
}

#[derive(Clone, Copy)]
struct Keyed {
    key: [u64; 2],
    address: Address,
}

/// A walk starts loading a node this many steps before it reads it.
const LOOK_AHEAD: usize = 12;
/// Less than this is not worth handing to a thread.
const NODES_PER_THREAD: usize = 4096;

/// Sorts after every key of a name in the zone, whose last byte is always 0.
const OUTSIDE: [u64; 2] = [u64::MAX; 2];

impl Zone {
    /// Sorts the records of `batches`, which stand in the order of the input, on all cores.
    /// Records outside the zone are left out, with a warning.
    pub fn from_batches(apex: &Name, batches: Vec<Batch>) -> (Self, Findings) {
        let mut findings = Findings::default();
        let mut zone = Self {
            apex: apex.into(),
            blocks: Vec::new(),
            order: Vec::new(),
            runs: 0,
            overruled: Vec::new(),
        };
        for batch in batches {
            zone.take_blocks(batch, &mut findings);
        }
        let mut keyed = zone.keyed_nodes();
        zone.runs = keyed.len();
        keyed.par_sort_unstable_by(|a, b| zone.compare(a, b).then(a.address.cmp(&b.address)));
        let (inside, outside) = keyed.split_at(keyed.partition_point(|node| node.key != OUTSIDE));
        outside.iter().for_each(|node| zone.report_outside(node.address, &mut findings));

        // Runs of one owner that stood apart in the input are packed again, as one.
        let mut joined = Batch::default();
        let mut order = std::mem::take(&mut zone.order);
        order.clear();
        for runs in inside.chunk_by(|a, b| zone.compare(a, b).is_eq()) {
            order.push(match runs {
                [only] => only.address,
                _ => zone.join(runs, &mut joined),
            });
        }
        zone.take_blocks(joined, &mut findings);
        zone.order = order;
        (zone, findings)
    }

    /// A zone of records that came from no file, and whose findings nobody needs.
    pub fn from_records<'a>(apex: &Name, records: impl IntoIterator<Item = RecordRef<'a>>) -> Self {
        let mut batch = Batch::default();
        records.into_iter().for_each(|record| batch.push(record, Place::NOWHERE));
        Self::from_batches(apex, vec![batch]).0
    }

    /// A copy with `change` applied. This takes time in proportion to the zone.
    pub fn with(&self, change: &Changeset) -> Result<Self, ChangeError> {
        let replaced = change.replacements(self)?;
        let is_kept = |node: &Node<'_>| {
            replaced
                .binary_search_by(|(_, new)| new.view().owner.canonical_cmp(node.owner))
                .is_err()
        };
        let nodes = self.iter().filter(is_kept).chain(replaced.iter().map(|(_, new)| new.view()));
        Ok(Self::from_records(&self.apex, nodes.flat_map(|node| node.records())))
    }

    /// The most heap that the zone took, which was while it was sorted.
    pub fn peak_heap_bytes(&self) -> u64 {
        let blocks: usize = self.blocks.iter().map(Block::len).sum();
        (blocks + self.runs * size_of::<Keyed>() + size_of_val(&self.order[..])) as u64
    }

    /// What `node` adds to [`Zone::peak_heap_bytes`] if its records come together.
    pub fn heap_bytes_for(node: Node<'_>) -> u64 {
        (Block::len_for(node) + size_of::<Keyed>() + size_of::<Address>()) as u64
    }

    /// The records that came with another TTL than their set has. A ZONEMD covers them so.
    pub fn overruled(&self) -> &[Record] {
        &self.overruled
    }

    /// How many names have records.
    pub fn node_count(&self) -> usize {
        self.order.len()
    }

    /// Counts on all cores.
    pub fn record_count(&self) -> u64 {
        let indexes = (0..self.order.len()).into_par_iter().with_min_len(NODES_PER_THREAD);
        indexes.map(|index| self.walk_to(index).records().count() as u64).sum()
    }

    #[inline]
    pub fn node_at(&self, index: usize) -> Node<'_> {
        self.at(self.order[index]).0
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Node<'_>> {
        self.order.iter().map(|&address| self.at(address).0)
    }

    /// The index of the node of `name`, or where it would stand.
    pub fn search(&self, name: &Name) -> Result<usize, usize> {
        // Most searches of a small zone are for its apex.
        if self.iter().next().is_some_and(|first| first.owner.is_identical(name)) {
            return Ok(0);
        }
        self.order.binary_search_by(|&address| self.at(address).0.owner.canonical_cmp(name))
    }

    /// Where the record with this data came from, or without `rdata`, the earliest of the set.
    pub fn place(&self, owner: &Name, key: SetKey, rdata: Option<&[u8]>) -> Place {
        let Ok(index) = self.search(owner) else { return Place::NOWHERE };
        let (node, places) = self.at(self.order[index]);
        (node.records().zip(places))
            .filter(|(record, _)| SetKey::of(record.rtype, record.rdata) == key)
            .filter(|(record, _)| rdata.is_none_or(|rdata| rdata == record.rdata))
            .map(|(_, place)| place)
            .min()
            .unwrap_or_default()
    }

    #[inline]
    fn at(&self, address: Address) -> (Node<'_>, impl Iterator<Item = Place>) {
        self.blocks[address.block as usize].node(address.start)
    }

    /// [`Zone::node_at`], for a caller that will go on to the following nodes.
    #[inline]
    fn walk_to(&self, index: usize) -> Node<'_> {
        self.prefetch(index + LOOK_AHEAD, 4);
        self.node_at(index)
    }

    #[inline]
    fn prefetch(&self, index: usize, lines: usize) {
        if let Some(address) = self.order.get(index) {
            self.blocks[address.block as usize].prefetch(address.start, lines);
        }
    }

    fn take_blocks(&mut self, mut batch: Batch, findings: &mut Findings) {
        batch.end_run();
        batch.blocks.last_mut().map(Block::shrink_to_fit);
        self.blocks.append(&mut batch.blocks);
        self.overruled.append(&mut batch.overruled);
        findings.append(batch.findings);
    }

    /// Leaves the nodes in the order in which they came.
    fn keyed_nodes(&mut self) -> Vec<Keyed> {
        self.order.reserve_exact(self.blocks.iter().map(|block| block.starts.len()).sum());
        for (block, nodes) in (0..).zip(&mut self.blocks) {
            let starts = std::mem::take(&mut nodes.starts).into_iter();
            self.order.extend(starts.map(|start| Address { block, start }));
        }
        let keyed = |(index, &address)| {
            self.prefetch(index + LOOK_AHEAD, 2);
            let key = sort_key(self.at(address).0.owner, &self.apex).unwrap_or(OUTSIDE);
            Keyed { key, address }
        };
        self.order.par_iter().with_min_len(NODES_PER_THREAD).enumerate().map(keyed).collect()
    }

    #[inline]
    fn compare(&self, a: &Keyed, b: &Keyed) -> Ordering {
        let owner = |node: &Keyed| self.at(node.address).0.owner;
        a.key.cmp(&b.key).then_with(|| owner(a).canonical_cmp(owner(b)))
    }

    /// Packs `runs` as the next node of `joined`, whose blocks will follow the zone's.
    fn join(&self, runs: &[Keyed], joined: &mut Batch) -> Address {
        let size: usize = runs.iter().map(|run| self.at(run.address).0.sets.len()).sum();
        if size > Node::MAX_LEN {
            let (node, mut places) = self.at(runs[0].address);
            let message = format!("`{}` holds more than {} MiB", node.owner, Node::MAX_LEN >> 20);
            let place = places.next().unwrap_or_default();
            joined.findings.push(Finding::error(
                place,
                message,
                "spread the records over more names",
            ));
            return runs[0].address;
        }
        for run in runs {
            let (node, places) = self.at(run.address);
            node.records().zip(places).for_each(|(record, place)| joined.extend_run(record, place));
        }
        joined.end_run();
        let start = joined.blocks.last().and_then(|block| block.starts.last());
        let block = (self.blocks.len() + joined.blocks.len() - 1) as u32;
        Address { block, start: *start.expect("a run was just packed") }
    }

    fn report_outside(&self, address: Address, findings: &mut Findings) {
        let (node, mut places) = self.at(address);
        findings.push_with(Severity::Warning, || {
            let message = format!("`{}` is outside the zone `{}`", node.owner, self.apex);
            let advice = "its records are left out; check the name and its final dot";
            Finding::warning(places.next().unwrap_or_default(), message, advice)
        });
    }

    /// The nodes before `name`, nearest first, and then those after it, from the end.
    fn backwards_from(&self, name: &Name) -> impl Iterator<Item = Node<'_>> {
        let (Ok(index) | Err(index)) = self.search(name);
        (index..self.order.len()).chain(0..index).rev().map(|index| self.node_at(index))
    }
}

/// The first bytes of a string that sorts as `name` does in canonical order.
#[inline]
pub fn sort_key(name: &Name, apex: &Name) -> Option<[u64; 2]> {
    let mut left = name.relative_to(apex)?.len();
    let mut labels = ArrayVec::<&Label, { Name::MAX_LABELS }>::new();
    for label in name.labels() {
        let Some(rest) = left.checked_sub(1 + label.len()) else { break };
        labels.push(label);
        left = rest;
    }
    let mut key = [0; 16];
    let mut len = 0;
    'key: for label in labels.iter().rev() {
        for &byte in label.iter().take(15usize.saturating_sub(len)) {
            key[len] = byte.to_ascii_lowercase().max(1);
            len += 1;
            // 0 ends a label here, so the key cannot tell 0 from 1, nor go on after either.
            if byte <= 1 {
                break 'key;
            }
        }
        len += 1;
    }
    let key = u128::from_be_bytes(key);
    Some([(key >> 64) as u64, key as u64])
}

impl ZoneRead for Zone {
    fn apex(&self) -> &Name {
        &self.apex
    }

    fn node(&self, name: &Name) -> Option<NodeBuf> {
        self.search(name).ok().map(|index| self.node_at(index).to_buf())
    }

    fn nodes_from(&self, start: &Name) -> Box<dyn Cursor + '_> {
        let (Ok(next) | Err(next)) = self.search(start);
        Box::new(ZoneCursor { zone: self, next })
    }

    fn landmarks(&self, every: usize) -> Vec<NameBuf> {
        let addresses = self.order.iter().step_by(every).skip(1);
        addresses.map(|&address| self.at(address).0.owner.into()).collect()
    }

    fn nsec_before(&self, name: &Name) -> Option<NodeBuf> {
        self.backwards_from(name).find(|node| node.has(Rtype::NSEC)).map(Node::to_buf)
    }

    fn nsec3_before(&self, hash: Hash) -> Option<NodeBuf> {
        let params = active_nsec3_params(self.iter().next()?)?;
        let owner = NameArray::child(&hash.label(), &self.apex).ok()?;
        let mut nodes = self.backwards_from(&owner);
        nodes.find(|node| chain_link(*node, &self.apex, params).is_some()).map(Node::to_buf)
    }
}

struct ZoneCursor<'a> {
    zone: &'a Zone,
    next: usize,
}

impl Cursor for ZoneCursor<'_> {
    fn next(&mut self) -> Option<Node<'_>> {
        let node = (self.next < self.zone.order.len()).then(|| self.zone.walk_to(self.next))?;
        self.next += 1;
        Some(node)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(text: &str) -> NameBuf {
        text.parse().unwrap()
    }

    fn build(lines: &[(&str, u32, u8)]) -> (Zone, Findings) {
        let batches = (1..).zip(lines).map(|(line, &(owner, ttl, byte))| {
            let mut batch = Batch::default();
            let record = RecordRef { owner: &name(owner), rtype: Rtype::A, ttl, rdata: &[byte; 4] };
            batch.push(record, Place { file: 0, line });
            batch
        });
        Zone::from_batches(&name("org"), batches.collect())
    }

    #[test]
    fn any_names_come_out_in_canonical_order() {
        let mut random = fastrand::Rng::with_seed(1);
        let labels =
            ["a", "A", "b", r"\000", r"\001", r"a\000", r"a\001b", r"\255", "aaaaaaaaaaaaaaa"];
        let mut owner = || {
            let below = (0..random.usize(0..4)).map(|_| random.choice(labels).unwrap());
            below.chain(["org"]).collect::<Vec<_>>().join(".")
        };
        let owners: Vec<String> = (0..2000).map(|_| owner()).collect();
        let (zone, _) = build(&owners.iter().map(|owner| (&**owner, 1, 1)).collect::<Vec<_>>());
        let mut expected: Vec<NameBuf> = owners.iter().map(|owner| name(owner)).collect();
        expected.sort_by(|a, b| a.canonical_cmp(b));
        expected.dedup();
        assert!(zone.iter().map(|node| node.owner).eq(expected.iter().map(|name| &**name)));
    }

    #[test]
    fn scattered_records_form_one_set_with_the_first_ttl_and_case() {
        let lines = [("A.org", 600, 2), ("b.org", 5, 1), ("a.org", 60, 1), ("a.org", 600, 2)];
        let (zone, findings) = build(&lines);
        let node = zone.node_at(0);
        let records: Vec<_> = node.records().map(|record| (record.ttl, record.rdata[0])).collect();
        assert_eq!((node.owner.to_string(), records), ("A.org.".into(), vec![(600, 1), (600, 2)]));
        assert_eq!(findings.kept().iter().map(|f| f.place.line).collect::<Vec<_>>(), [3]);
        assert_eq!(zone.place(node.owner, SetKey::data(Rtype::A), Some(&[1; 4])).line, 3);
    }

    #[test]
    fn each_record_keeps_its_place() {
        let places = [(2, 5), (2, 6), (0, u32::MAX), (0, 0), (u32::MAX, 1), (0, 9)];
        let (owner, mut batch) = (name("org"), Batch::default());
        for (byte, (file, line)) in (0..).zip(places) {
            let record = RecordRef { owner: &owner, rtype: Rtype::A, ttl: 1, rdata: &[byte; 4] };
            batch.push(record, Place { file, line });
        }
        let (zone, _) = Zone::from_batches(&owner, vec![batch]);
        for (byte, (file, line)) in (0..).zip(places) {
            let found = zone.place(&owner, SetKey::data(Rtype::A), Some(&[byte; 4]));
            assert_eq!(found, Place { file, line });
        }
    }

    #[test]
    fn records_outside_the_zone_are_left_out_with_a_warning() {
        let (zone, findings) = build(&[("a.net", 1, 1), ("org", 1, 1)]);
        assert_eq!(zone.node_count(), 1);
        assert_eq!(findings.kept()[0].message, "`a.net.` is outside the zone `org.`");
    }
}
