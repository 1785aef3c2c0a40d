//! A zone under another SOA, without a copy of the rest.

use wire::nsec3::Hash;
use wire::{Name, NameBuf, Record, Rtype};
use zone::{Cursor, Node, NodeBuf, ZoneRead};

pub(super) struct WithSoa<'a> {
    zone: &'a dyn ZoneRead,
    apex: NodeBuf,
}

impl<'a> WithSoa<'a> {
    pub(super) fn new(zone: &'a dyn ZoneRead, soa: &Record) -> Self {
        let old = zone.node(zone.apex()).unwrap_or_else(|| NodeBuf::new(zone.apex()));
        let others = old.view().records().filter(|record| record.rtype != Rtype::SOA);
        Self { zone, apex: NodeBuf::from_records(old.view().owner, others.chain([soa.view()])) }
    }

    fn patched(&self, node: NodeBuf) -> NodeBuf {
        if node.view().owner == self.apex() { self.apex.clone() } else { node }
    }
}

impl ZoneRead for WithSoa<'_> {
    fn apex(&self) -> &Name {
        self.zone.apex()
    }

    fn node(&self, name: &Name) -> Option<NodeBuf> {
        self.zone.node(name).map(|node| self.patched(node))
    }

    fn nodes_from(&self, start: &Name) -> Box<dyn Cursor + '_> {
        let mut rest = self.zone.nodes_from(start);
        if start != self.apex() {
            return rest;
        }
        rest.next();
        Box::new(ApexFirst { apex: Some(self.apex.view()), rest })
    }

    fn landmarks(&self, every: usize) -> Vec<NameBuf> {
        self.zone.landmarks(every)
    }

    fn nsec_before(&self, name: &Name) -> Option<NodeBuf> {
        self.zone.nsec_before(name).map(|node| self.patched(node))
    }

    fn nsec3_before(&self, hash: Hash) -> Option<NodeBuf> {
        self.zone.nsec3_before(hash)
    }
}

struct ApexFirst<'a> {
    apex: Option<Node<'a>>,
    rest: Box<dyn Cursor + 'a>,
}

impl Cursor for ApexFirst<'_> {
    fn next(&mut self) -> Option<Node<'_>> {
        match self.apex.take() {
            Some(apex) => Some(apex),
            None => self.rest.next(),
        }
    }
}
