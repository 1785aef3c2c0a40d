//! A zone under a higher serial than its own, with no copy of its records.

use wire::nsec3::Hash;
use wire::{Name, NameBuf, RecordRef, Rtype, Serial};
use zone::{Cursor, Node, NodeBuf, ZoneRead};

/// SERIAL and the four timers end an SOA's data (RFC 1035 §3.3.13).
const SOA_NUMBERS_LEN: usize = 20;

pub(super) struct RaisedSerial<'a> {
    zone: &'a dyn ZoneRead,
    apex: NodeBuf,
}

struct Nodes<'a> {
    nodes: Box<dyn Cursor + 'a>,
    apex: Node<'a>,
}

impl<'a> RaisedSerial<'a> {
    /// Gives nothing if the zone's serial is above `earlier` already.
    pub(super) fn above(zone: &'a dyn ZoneRead, earlier: Serial) -> Option<Self> {
        if zone.serial()? > earlier {
            return None;
        }
        let (mut soa, apex) = (zone.soa()?.rdata.to_vec(), zone.node(zone.apex())?);
        soa.last_chunk_mut::<SOA_NUMBERS_LEN>()?[..4]
            .copy_from_slice(&earlier.next().0.to_be_bytes());
        let records = apex.view().records().map(|record| match record.rtype {
            Rtype::SOA => RecordRef { rdata: &soa, ..record },
            _ => record,
        });
        Some(Self { zone, apex: NodeBuf::from_records(zone.apex(), records) })
    }

    fn replace_apex(&self, node: NodeBuf) -> NodeBuf {
        if node.view().owner == self.apex() { self.apex.view().to_buf() } else { node }
    }
}

impl ZoneRead for RaisedSerial<'_> {
    fn apex(&self) -> &Name {
        self.zone.apex()
    }

    fn node(&self, name: &Name) -> Option<NodeBuf> {
        self.zone.node(name).map(|node| self.replace_apex(node))
    }

    fn nodes_from(&self, start: &Name) -> Box<dyn Cursor + '_> {
        Box::new(Nodes { nodes: self.zone.nodes_from(start), apex: self.apex.view() })
    }

    fn landmarks(&self, every: usize) -> Vec<NameBuf> {
        self.zone.landmarks(every)
    }

    fn nsec_before(&self, name: &Name) -> Option<NodeBuf> {
        self.zone.nsec_before(name).map(|node| self.replace_apex(node))
    }

    fn nsec3_before(&self, hash: Hash) -> Option<NodeBuf> {
        self.zone.nsec3_before(hash)
    }
}

impl Cursor for Nodes<'_> {
    fn next(&mut self) -> Option<Node<'_>> {
        let apex = self.apex;
        self.nodes.next().map(|node| if node.owner == apex.owner { apex } else { node })
    }
}
