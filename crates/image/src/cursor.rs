//! Reads a compiled zone in canonical order, joining its nodes and its NSEC3 chain again.

use std::cmp::Ordering;
use std::convert::Infallible;

use wire::nsec3::Hash;
use wire::{Name, NameArray, Rtype};
use zone::{Node, NodeBuf, SetKey};

use crate::bytes::{Bytes, Section};
use crate::item::{Encoder, Item};
use crate::node::SplitNode;
use crate::nsec3_entry::HashedName;
use crate::pool::Unshared;
use crate::{NodeRef, Nsec3Entry, View, name_hash};

/// All that is stored for one name.
#[derive(Clone, Copy, Default)]
pub struct Entry<'a> {
    pub node: Option<NodeRef<'a>>,
    pub link: Option<Nsec3Entry<'a>>,
}

/// A piece of an [`Entry`]. A link's signatures follow it as items.
pub enum Stored<'e, 'a> {
    Item(Item<'a>),
    Link(&'e Nsec3Entry<'a>),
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
            None => Some((&*self.link.as_ref()?.relative()).into()),
        }
    }

    /// Sets `owner` to the whole name, in the letter case in which it came.
    #[inline(always)]
    pub fn read_owner(&self, apex: &'a Name, owner: &mut NameArray) -> Option<()> {
        match (&self.link, &self.node) {
            (Some(link), _) => owner.set_under(&link.relative(), link.spelled(apex)).ok(),
            (None, Some(node)) => owner.set_under(node.relative, node.spelled(apex)).ok(),
            (None, None) => None,
        }
    }

    /// Visits the node's items and the link, in the order of their types.
    #[inline(always)]
    pub fn try_for_each<E>(
        &self,
        mut visit: impl FnMut(Stored<'_, 'a>) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut link = self.link.as_ref();
        let mut items = self.node.as_ref().map(NodeRef::items).unwrap_or_default();
        loop {
            let item = items.next();
            let is_due = |_: &mut _| item.as_ref().is_none_or(|it| it.key().subject > Rtype::NSEC3);
            if let Some(link) = link.take_if(is_due) {
                visit(Stored::Link(link))?;
                link.signatures().try_for_each(|item| visit(Stored::Item(item)))?;
            }
            let Some(item) = item else { return Ok(()) };
            visit(Stored::Item(item))?;
        }
    }

    /// Fills `out` with the records, and gives it if there are any.
    #[inline]
    pub fn decode<'n>(&self, zone: &View<'a>, out: &'n mut NodeBuf) -> Option<Node<'n>> {
        let mut owner = NameArray::from(Name::ROOT);
        self.read_owner(zone.apex, &mut owner)?;
        out.reset(&owner);
        let Ok(()) = self.try_for_each(|stored| {
            match stored {
                Stored::Item(item) => item.push_to(out),
                Stored::Link(link) => {
                    out.push(SetKey::data(Rtype::NSEC3), link.ttl, &zone.nsec3_parts(link))
                }
            }
            Ok::<_, Infallible>(())
        });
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
    /// A second place among the nodes, and how many it is ahead, to load their NS sets in time.
    ahead: (Bytes<'a>, u8),
    node: Option<NodeRef<'a>>,
    link: Option<(Nsec3Entry<'a>, HashedName)>,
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
            self.link_in(slot).is_some_and(|link| is_early(&link.relative()))
        });
        let links =
            self.chain_index.get(early_links).and_then(|slot| self.chain.at(slot.reference.get()));
        let (nodes, links) = (self.landmark_before(start), links.unwrap_or_default());
        let mut entries =
            Entries { zone: *self, nodes, links, ahead: (nodes, 0), node: None, link: None };
        entries.next_link();
        entries.next_node();
        while entries.node.is_some_and(|node| is_early(node.relative)) {
            entries.next_node();
        }
        entries
    }
}

impl<'a> Entries<'a> {
    /// The order of the next entry's name and a relative name.
    #[inline]
    pub fn next_cmp(&self, relative: &Name) -> Option<Ordering> {
        let node = self.node.as_ref().map(|node| node.relative.canonical_cmp(relative));
        let link = || self.link.as_ref().map(|(_, name)| name.canonical_cmp(relative));
        if node == Some(Ordering::Less) { node } else { node.into_iter().chain(link()).min() }
    }

    /// Steps to the next node with records, and gives the one before.
    #[inline(always)]
    fn next_node(&mut self) -> Option<NodeRef<'a>> {
        const LEAD: u8 = 8;
        let (previous, (ahead, lead)) = (self.node, &mut self.ahead);
        for _ in 0..1 + u8::from(*lead < LEAD) {
            self.zone.read_node(ahead).map(|node| node.items.prefetch_shared());
        }
        *lead = LEAD.min(*lead + 1);
        loop {
            self.node = self.zone.read_node(&mut self.nodes);
            if self.node.as_ref().is_none_or(|node| !node.is_empty()) {
                return previous;
            }
            *lead = lead.saturating_sub(1);
        }
    }

    #[inline]
    fn next_link(&mut self) -> Option<Nsec3Entry<'a>> {
        let previous = self.link.as_ref().map(|(link, _)| *link);
        let link = Nsec3Entry::read(&mut self.links, self.zone.chain, self.zone.pool);
        self.link = link.map(|link| (link, link.relative()));
        previous
    }
}

impl<'a> Iterator for Entries<'a> {
    type Item = Entry<'a>;

    #[inline(always)]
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

/// A loose entry has the image's encoding but shares no records with it, for an overlay to hold: the
/// length of the node, the node if any, and the link if any.
impl<'a> Entry<'a> {
    /// Adds a node of `zone` to `bytes`. One without records becomes an empty non-terminal.
    pub fn write_loose(node: Node<'_>, zone: &View<'_>, bytes: &mut Vec<u8>) {
        let split = SplitNode::new(node, zone.apex, zone.nsec3_params());
        let (mut encoder, start) = (Encoder::new(Unshared), bytes.len() + size_of::<u32>());
        bytes.resize(start, 0);
        if split.needs_node() {
            // Which link matches or covers a name does not depend on its records.
            let relative = node.owner.without(zone.apex).map(|name| name.to_lowercase());
            let link = relative.and_then(|name| zone.find(&name, name_hash(&name))?.link());
            let slot = encoder.encode_node(&split, zone.apex, link.is_some(), bytes);
            if let Some((slot, link)) = slot.zip(link) {
                slot.fill(link, bytes);
            }
        }
        let node_len = (bytes.len() - start) as u32;
        bytes[start - size_of::<u32>()..start].copy_from_slice(&node_len.to_le_bytes());
        if let Some(link) = split.link {
            encoder.encode_link(&split, link, zone.apex, None, bytes);
        }
    }

    #[inline]
    pub fn read_loose(bytes: &'a [u8]) -> Self {
        let split = |(len, rest): (&[u8; 4], &'a [u8])| {
            rest.split_at_checked(u32::from_le_bytes(*len) as usize)
        };
        let (node, link) = bytes.split_first_chunk().and_then(split).unwrap_or_default();
        let nothing = Section::default();
        Entry {
            node: NodeRef::read(&mut Bytes(node), nothing),
            link: Nsec3Entry::read(&mut Bytes(link), nothing, nothing),
        }
    }
}
