//! A whole zone in canonical order, on the heap or in spill files: the form between parsing and
//! compiling.

use budget::{Budget, Reservation};
use rayon::prelude::*;
use wire::nsec3::Hash;
use wire::{Name, NameArray, NameBuf, Record, RecordRef, Rtype};

use crate::block::{Block, Packed};
use crate::read::{active_nsec3_params, chain_link, nodes_per_span};
use crate::sort::NODES_PER_THREAD;
use crate::sort::order::{Addressed, LOOK_AHEAD};
use crate::sort::runs::Runs;
use crate::{
    Batch, ChangeError, Changeset, Cursor, Node, NodeBuf, Place, SetKey, Sorter, ZoneRead,
};

pub struct Zone {
    apex: NameBuf,
    nodes: Nodes,
    overruled: Vec<Record>,
    sorting_bytes: u64,
}

pub(crate) enum Nodes {
    Heap {
        blocks: Vec<Block>,
        order: Vec<u64>,
        /// Of all blocks.
        len: usize,
        _reservation: Reservation,
    },
    /// A single run.
    Spilled(Box<Runs>),
}

impl Zone {
    pub(crate) fn new(
        apex: &Name,
        nodes: Nodes,
        overruled: Vec<Record>,
        sorting_bytes: u64,
    ) -> Self {
        Self { apex: apex.into(), nodes, overruled, sorting_bytes }
    }

    /// A zone on the heap, of records that came from no file, and whose findings nobody needs.
    pub fn from_records<'a>(apex: &Name, records: impl IntoIterator<Item = RecordRef<'a>>) -> Self {
        let (mut batch, mut sorter) = (Batch::default(), Sorter::new(Budget::of_process()));
        records.into_iter().for_each(|record| batch.push(record, Place::NOWHERE));
        sorter.push(batch);
        sorter.finish_on_heap(apex)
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

    /// The heap that the records take to sort, if none is spilled.
    pub fn sorting_bytes(&self) -> u64 {
        self.sorting_bytes
    }

    /// The records that came with another TTL than their set has, in the order in which that was
    /// found. A ZONEMD covers them so.
    pub fn overruled(&self) -> &[Record] {
        &self.overruled
    }

    /// How many names have records.
    #[inline]
    pub fn node_count(&self) -> usize {
        match &self.nodes {
            Nodes::Heap { order, .. } => order.len(),
            Nodes::Spilled(run) => run.node_count(),
        }
    }

    /// Counts on all cores.
    pub fn record_count(&self) -> u64 {
        let indexes = (0..self.node_count()).into_par_iter().with_min_len(NODES_PER_THREAD);
        indexes.map(|index| self.walk_to(index).records().count() as u64).sum()
    }

    #[inline]
    pub fn node_at(&self, index: usize) -> Node<'_> {
        self.packed_at(index).node()
    }

    /// [`Zone::node_at`], for a caller that will go on to the following nodes.
    #[inline]
    pub fn walk_to(&self, index: usize) -> Node<'_> {
        match &self.nodes {
            Nodes::Heap { blocks, order, .. } => {
                order.get(index + LOOK_AHEAD).inspect(|&&later| blocks.at(later).prefetch(4));
            }
            Nodes::Spilled(run) => run.passing(index..index + 1),
        }
        self.node_at(index)
    }

    pub fn iter(&self) -> impl Iterator<Item = Node<'_>> {
        (0..self.node_count()).map(|index| self.walk_to(index))
    }

    /// The index of the node of `name`, or where it would stand.
    pub fn search(&self, name: &Name) -> Result<usize, usize> {
        let is_at = |index| index < self.node_count() && self.packed_at(index).owner() == name;
        match &self.nodes {
            // Most searches of a small zone are for its apex.
            Nodes::Heap { .. }
                if name.as_bytes().len() == self.apex.as_bytes().len() && is_at(0) =>
            {
                Ok(0)
            }
            Nodes::Heap { blocks, order, .. } => {
                order.binary_search_by(|&address| blocks.at(address).owner().canonical_cmp(name))
            }
            Nodes::Spilled(run) => {
                let index = run.count_before(0, name);
                if is_at(index) { Ok(index) } else { Err(index) }
            }
        }
    }

    /// Where the record with this data came from, or without `rdata`, the earliest of the set.
    pub fn place(&self, owner: &Name, key: SetKey, rdata: Option<&[u8]>) -> Place {
        let Ok(index) = self.search(owner) else { return Place::NOWHERE };
        let (node, places) = self.packed_at(index).split();
        (node.records().zip(places))
            .filter(|(record, _)| SetKey::of(record.rtype, record.rdata) == key)
            .filter(|(record, _)| rdata.is_none_or(|rdata| rdata == record.rdata))
            .map(|(_, place)| place)
            .min()
            .unwrap_or_default()
    }

    #[inline]
    fn packed_at(&self, index: usize) -> Packed<'_> {
        match &self.nodes {
            Nodes::Heap { blocks, order, .. } => blocks.at(order[index]),
            Nodes::Spilled(run) => run.at(index as u64),
        }
    }

    /// The nodes before `name`, nearest first, and then those after it, from the end.
    fn backwards_from(&self, name: &Name) -> impl Iterator<Item = Node<'_>> {
        let (Ok(index) | Err(index)) = self.search(name);
        (index..self.node_count()).chain(0..index).rev().map(|index| self.node_at(index))
    }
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
        let every = match &self.nodes {
            Nodes::Heap { len, .. } => nodes_per_span(every, self.node_count(), *len),
            Nodes::Spilled(run) => nodes_per_span(every, self.node_count(), run.len()),
        };
        match &self.nodes {
            Nodes::Spilled(run) if let Some(owners) = run.sampled_owners(every) => owners,
            _ => Vec::from_iter((every..self.node_count()).step_by(every).map(|index| {
                if let Nodes::Spilled(run) = &self.nodes {
                    run.passing(index - every..index);
                }
                self.packed_at(index).owner().into()
            })),
        }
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
        let node = (self.next < self.zone.node_count()).then(|| self.zone.walk_to(self.next))?;
        self.next += 1;
        Some(node)
    }
}
