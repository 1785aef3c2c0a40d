//! All that one changed name now has. It hides what the image and older deltas have for that name.

use std::cmp::Ordering;
use std::sync::Arc;

use equivalent::{Comparable, Equivalent};
use image::{Entry, NodeRef, View};
use wire::{Name, Rtype};
use zone::{Node, sort_key};

/// The relative name in lower case, the length of a non-terminal, that as a loose entry if there is
/// one, and the records as a loose entry. Deltas store these bytes.
#[derive(Clone, Copy)]
pub(crate) struct Replacement<'a> {
    pub(crate) relative: &'a Name,
    pub(crate) bytes: &'a [u8],
}

impl<'a> Replacement<'a> {
    /// With `is_non_terminal`, lookups find the name although it has no visible records.
    pub(crate) fn encode(
        relative: &Name,
        node: Node<'_>,
        is_non_terminal: bool,
        image: &View<'_>,
        bytes: &mut Vec<u8>,
    ) {
        bytes.clear();
        bytes.extend_from_slice(relative.as_bytes());
        let start = bytes.len() + size_of::<u16>();
        bytes.resize(start, 0);
        if is_non_terminal {
            Entry::write_loose(Node::empty(node.owner), image, bytes);
            let len = (bytes.len() - start) as u16;
            bytes[start - size_of::<u16>()..start].copy_from_slice(&len.to_le_bytes());
        }
        Entry::write_loose(node, image, bytes);
    }

    #[inline]
    pub(crate) fn read(bytes: &'a [u8]) -> Self {
        Self { relative: Name::split(bytes).map_or(Name::ROOT, |(name, _)| name), bytes }
    }

    #[inline]
    pub(crate) fn entry(self) -> Entry<'a> {
        Entry::read_loose(self.parts().1)
    }

    #[inline]
    pub(crate) fn visible_node(self) -> Option<NodeRef<'a>> {
        match self.parts() {
            ([], records) => Entry::read_loose(records).node.filter(has_visible_records),
            (non_terminal, _) => Entry::read_loose(non_terminal).node,
        }
    }

    pub(crate) fn has_nsec(self) -> bool {
        self.entry().node.is_some_and(|node| node.rrset(Rtype::NSEC).is_some())
    }

    #[inline]
    fn parts(self) -> (&'a [u8], &'a [u8]) {
        let split = || {
            let (len, rest) =
                self.bytes.get(self.relative.as_bytes().len()..)?.split_first_chunk()?;
            rest.split_at_checked(u16::from_le_bytes(*len).into())
        };
        split().unwrap_or_default()
    }
}

pub(crate) fn has_visible_records(node: &NodeRef<'_>) -> bool {
    !node.is_empty() && !node.is_hidden()
}

/// A name to look for among replacements that are in canonical order.
#[derive(Clone, Copy)]
pub(crate) struct Canonical<'a> {
    /// The start of the name's [`sort_key`]. It decides most comparisons, which then need not wait
    /// for the other name to come from memory.
    pub(crate) order: u64,
    pub(crate) name: &'a Name,
}

impl<'a> Canonical<'a> {
    pub(crate) fn new(name: &'a Name) -> Self {
        let [order, _] = sort_key(name, Name::ROOT).unwrap_or_default();
        Self { order, name }
    }
}

impl Comparable<Key> for Canonical<'_> {
    #[inline]
    fn compare(&self, key: &Key) -> Ordering {
        self.order.cmp(&key.order).then_with(|| self.name.canonical_cmp(key.get().relative))
    }
}

impl Equivalent<Key> for Canonical<'_> {
    fn equivalent(&self, key: &Key) -> bool {
        self.compare(key).is_eq()
    }
}

/// A replacement on the heap, which stands for its name in a map.
#[derive(Clone)]
pub(crate) struct Key {
    bytes: Arc<[u8]>,
    order: u64,
}

impl Key {
    pub(crate) fn new(Replacement { relative, bytes }: Replacement<'_>) -> Self {
        Self { bytes: bytes.into(), order: Canonical::new(relative).order }
    }

    #[inline]
    pub(crate) fn get(&self) -> Replacement<'_> {
        Replacement::read(&self.bytes)
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Key {}

impl Ord for Key {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        let by_name = || self.get().relative.canonical_cmp(other.get().relative);
        self.order.cmp(&other.order).then_with(by_name)
    }
}

impl PartialOrd for Key {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
