//! Reads a compiled zone in canonical order, joining its nodes and its NSEC3 chain again.

use std::cmp::Ordering;

use wire::nsec3::Hash;
use wire::{Name, NameArray, Rtype};
use zone::{Node, NodeBuf};

use crate::bytes::{Bytes, Section};
use crate::item::Encoder;
use crate::node::SplitNode;
use crate::pool::Unshared;
use crate::{NodeRef, Nsec3Entry, View, name_hash};

/// All that is stored for one name.
#[derive(Clone, Copy, Default)]
pub struct Entry<'a> {
    pub node: Option<NodeRef<'a>>,
    pub link: Option<Nsec3Entry<'a>>,
}

impl<'a> Entry<'a> {
    /// Whether the name has no records: it is an empty non-terminal, or is not there.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.link.is_none() && self.node.is_none_or(|node| node.is_empty())
    }

    #[inline]
    pub fn relative(&self) -> Option<NameArray> {
        match self.node {
            Some(node) => Some(node.relative.into()),
            None => NameArray::child(&self.link?.label(), Name::ROOT).ok(),
        }
    }

    /// Fills `out` with the records, and gives it if there are any.
    #[inline]
    pub fn decode<'n>(&self, zone: &View<'a>, out: &'n mut NodeBuf) -> Option<Node<'n>> {
        let owner = match (self.link, self.node) {
            (Some(link), _) => link.owner(zone.apex),
            (None, node) => node?.owner(zone.apex),
        };
        out.reset(&owner?);
        let mut link = self.link;
        for item in self.node.iter().flat_map(NodeRef::items) {
            if let Some(link) = link.take_if(|_| item.key().subject > Rtype::NSEC3) {
                link.push_to(zone.params, out);
            }
            item.push_to(out);
        }
        if let Some(link) = link {
            link.push_to(zone.params, out);
        }
        Some(out.view()).filter(|node| !node.is_empty())
    }

    pub fn to_buf(self, zone: &View<'a>) -> Option<NodeBuf> {
        let mut node = NodeBuf::with_room();
        self.decode(zone, &mut node)?;
        Some(node)
    }
}

/// The entries that have records, in canonical order.
pub struct Entries<'a> {
    zone: View<'a>,
    nodes: Bytes<'a>,
    links: Bytes<'a>,
    node: Option<NodeRef<'a>>,
    link: Option<(Nsec3Entry<'a>, NameArray)>,
}

impl<'a> View<'a> {
    /// What is stored for an absolute name.
    pub fn entry(&self, name: &Name) -> Option<Entry<'a>> {
        let relative = name.without(self.apex)?.to_lowercase();
        if Hash::of_owner(name, self.apex).is_none() {
            return Some(Entry { node: self.find(&relative, name_hash(&relative)), link: None });
        }
        self.entries_from(&relative).next().filter(|entry| entry.relative() == Some(relative))
    }

    /// The entries at and after a relative name.
    pub fn entries_from(&self, start: &Name) -> Entries<'a> {
        let is_early = |name: &Name| name.canonical_cmp(start).is_lt();
        let early_links = self.chain_index.partition_point(|slot| {
            let entry = Entry { node: None, link: self.link_in(slot) };
            entry.relative().is_some_and(|name| is_early(&name))
        });
        let links =
            self.chain_index.get(early_links).and_then(|slot| self.chain.at(slot.reference.get()));
        let (nodes, links) = (self.landmark_before(start), links.unwrap_or_default());
        let mut entries = Entries { zone: *self, nodes, links, node: None, link: None };
        entries.next_link();
        entries.next_node();
        while entries.node.is_some_and(|node| is_early(node.relative)) {
            entries.next_node();
        }
        entries
    }
}

impl<'a> Entries<'a> {
    /// Steps to the next node with records, and gives the one before.
    #[inline]
    fn next_node(&mut self) -> Option<NodeRef<'a>> {
        let mut nodes = std::iter::from_fn(|| self.zone.read_node(&mut self.nodes));
        let next = nodes.find(|node| !node.is_empty());
        std::mem::replace(&mut self.node, next)
    }

    #[inline]
    fn next_link(&mut self) -> Option<Nsec3Entry<'a>> {
        let previous = self.link.as_ref().map(|(link, _)| *link);
        let link = Nsec3Entry::read(&mut self.links, self.zone.chain, self.zone.pool);
        self.link = link.zip(Entry { node: None, link }.relative());
        previous
    }
}

impl<'a> Iterator for Entries<'a> {
    type Item = Entry<'a>;

    #[inline]
    fn next(&mut self) -> Option<Entry<'a>> {
        let order = match (&self.node, &self.link) {
            (None, None) => return None,
            (Some(node), Some((_, link))) => node.relative.canonical_cmp(link),
            (Some(_), None) => Ordering::Less,
            (None, Some(_)) => Ordering::Greater,
        };
        let node = if order.is_le() { self.next_node() } else { None };
        let link = if order.is_ge() { self.next_link() } else { None };
        Some(Entry { node, link })
    }
}

/// An entry in the image's encoding that refers to nothing else, for an overlay to hold.
pub struct LooseEntry {
    /// The node, if any, and then the link, if any.
    bytes: Box<[u8]>,
    node_len: usize,
}

impl LooseEntry {
    /// Encodes a node of `zone`. One without records becomes an empty non-terminal.
    pub fn new(node: Node<'_>, zone: &View<'_>) -> Self {
        let split = SplitNode::new(node, zone.apex, zone.nsec3_params());
        let (mut encoder, mut bytes) = (Encoder::new(Unshared), Vec::new());
        if split.needs_node() {
            encoder.encode_node(&split, zone.apex, false, &mut bytes);
        }
        let node_len = bytes.len();
        if let Some(link) = split.link {
            encoder.encode_link(&split, link, zone.apex, None, &mut bytes);
        }
        Self { bytes: bytes.into(), node_len }
    }

    #[inline]
    pub fn entry(&self) -> Entry<'_> {
        let (node, link) = self.bytes.split_at(self.node_len);
        let nothing = Section::default();
        Entry {
            node: NodeRef::read(&mut Bytes(node), nothing),
            link: Nsec3Entry::read(&mut Bytes(link), nothing, nothing),
        }
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }
}
