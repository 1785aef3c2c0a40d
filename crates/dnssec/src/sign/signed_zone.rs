//! A signed zone as its source and what the signer made, so that the source is never copied.

use std::cmp::Ordering;

use wire::nsec3::Hash;
use wire::{Name, NameBuf, Rtype};
use zone::{Cursor, Node, NodeBuf, Rrset, Zone, ZoneRead};

use crate::walk::{data_sets, has_data, hashed_owner};

pub struct Signed<'a> {
    source: &'a dyn ZoneRead,
    /// Replaces the apex of both the source and the signer's output.
    pub(super) apex: NodeBuf,
    /// Signatures and denial records.
    made: Zone,
}

impl<'a> Signed<'a> {
    pub(super) fn new(source: &'a dyn ZoneRead, apex_data: Node<'_>, made: Zone) -> Self {
        let mut apex = apex_data.to_buf();
        if let Some(proofs) = made.node(apex_data.owner) {
            join(apex_data, proofs.view(), &mut apex);
        }
        Self { source, apex, made }
    }

    /// The same without the ZONEMD records at its apex.
    pub fn without_zonemd(self) -> Self {
        let apex = self.apex.view();
        let others = apex.records().filter(|record| record.rtype != Rtype::ZONEMD);
        Self { apex: NodeBuf::from_records(apex.owner, others), ..self }
    }

    /// The source's data alone.
    pub(super) fn bare(source: &'a dyn ZoneRead, apex_data: Node<'_>) -> Self {
        Self::new(source, apex_data, Zone::from_records(source.apex(), []))
    }
}

impl ZoneRead for Signed<'_> {
    fn apex(&self) -> &Name {
        self.source.apex()
    }

    fn node(&self, name: &Name) -> Option<NodeBuf> {
        if name == self.apex() {
            return Some(self.apex.clone());
        }
        let [source, made] = [self.source.node(name), self.made.node(name)];
        let source = source.as_ref().map(NodeBuf::view).filter(|node| has_data(*node));
        let Some(source) = source else { return made };
        let mut joined = NodeBuf::new(name);
        join(source, made.as_ref().map_or(Node::empty(name), NodeBuf::view), &mut joined);
        Some(joined)
    }

    fn nodes_from(&self, start: &Name) -> Box<dyn Cursor + '_> {
        let (Ok(next_made) | Err(next_made)) = self.made.search(start);
        let (data, joined) = (NodeBuf::new(start), NodeBuf::new(start));
        let source = self.source.nodes_from(start);
        Box::new(Merge { zone: self, source, next_made, data, holds_data: false, joined })
    }

    fn landmarks(&self, every: usize) -> Vec<NameBuf> {
        let mut landmarks = [self.source.landmarks(every), self.made.landmarks(every)].concat();
        landmarks.sort_by(|a, b| a.canonical_cmp(b));
        // With NSEC both have the same names, and spans would be half the size asked for.
        landmarks.dedup();
        landmarks
    }

    fn nsec_before(&self, name: &Name) -> Option<NodeBuf> {
        self.node(self.made.nsec_before(name)?.view().owner)
    }

    fn nsec3_before(&self, hash: Hash) -> Option<NodeBuf> {
        let params = zone::active_nsec3_params(self.apex.view())?;
        let (Ok(index) | Err(index)) = self.made.search(&hashed_owner(hash, self.apex()));
        let before = (index..self.made.node_count()).chain(0..index).rev();
        let mut nodes = before.map(|index| self.made.node_at(index));
        self.node(nodes.find(|node| zone::chain_link(*node, self.apex(), params).is_some())?.owner)
    }
}

struct Merge<'a> {
    zone: &'a Signed<'a>,
    source: Box<dyn Cursor + 'a>,
    next_made: usize,
    /// The source's next node without proofs, if `holds_data`.
    data: NodeBuf,
    holds_data: bool,
    joined: NodeBuf,
}

impl Cursor for Merge<'_> {
    fn next(&mut self) -> Option<Node<'_>> {
        while !self.holds_data {
            let Some(node) = self.source.next() else { break };
            self.holds_data = has_data(node);
            self.data.reset(node.owner);
            data_sets(node).for_each(|set| self.data.push_set(set));
        }
        let Signed { made, apex, .. } = self.zone;
        let data = self.holds_data.then(|| self.data.view());
        let made = (self.next_made < made.node_count()).then(|| made.walk_to(self.next_made));
        let (order, node) = match (data, made) {
            (Some(data), Some(made)) if data.owner == made.owner => {
                join(data, made, &mut self.joined);
                (Ordering::Equal, self.joined.view())
            }
            (Some(data), _)
                if made.is_none_or(|made| data.owner.canonical_cmp(made.owner).is_lt()) =>
            {
                (Ordering::Less, data)
            }
            _ => (Ordering::Greater, made?),
        };
        self.holds_data &= order.is_gt();
        self.next_made += usize::from(order.is_ge());
        Some(if node.owner == apex.view().owner { apex.view() } else { node })
    }
}

/// Fills `joined` with the data of one node and the proofs of another.
fn join(data: Node<'_>, made: Node<'_>, joined: &mut NodeBuf) {
    joined.reset(data.owner);
    let mut made = made.rrsets().peekable();
    for set in data_sets(data) {
        while let Some(earlier) = made.next_if(|other: &Rrset<'_>| other.key < set.key) {
            joined.push_set(earlier);
        }
        joined.push_set(set);
    }
    made.for_each(|set| joined.push_set(set));
}
