//! Nodes with the places of their records, as they are held on the heap and in spill files.
//!
//! A packed node is `owner, length of the sets, sets, a place for each record`. A place is its line
//! alone while the file stays the same, starting with the zone's own. Any other is
//! `WHOLE_PLACE, file, line`.

use wire::Name;

use crate::node::RrsetPacker;
use crate::{Node, Place, SetKey};

const WHOLE_PLACE: u32 = u32::MAX;
const WRITTEN: &str = "a node starts where one was written";

/// Packed nodes, one after the other.
pub(crate) struct Block {
    packer: RrsetPacker,
    pub(crate) starts: Vec<u32>,
}

/// Bytes that start with a packed node.
#[derive(Clone, Copy)]
pub(crate) struct Packed<'a>(pub(crate) &'a [u8]);

impl Block {
    pub(crate) fn with_capacity(len: usize) -> Self {
        Self { packer: Vec::with_capacity(len).into(), starts: Vec::new() }
    }

    /// The most that a node takes beyond its owner and its records' data.
    pub(crate) const fn overhead(records: usize) -> usize {
        4 + records * 25
    }

    /// Each record is its set, TTL, data and place. They come in the node's order.
    #[inline]
    pub(crate) fn push<'a>(
        &mut self,
        owner: &Name,
        records: impl Iterator<Item = (SetKey, u32, &'a [u8], Place)> + Clone,
    ) {
        let packer = &mut self.packer;
        self.starts.push(packer.bytes.len() as u32);
        packer.bytes.extend_from_slice(owner.as_bytes());
        packer.bytes.extend_from_slice(&[0; 4]);
        let start = packer.bytes.len();
        packer.close();
        records.clone().for_each(|(key, ttl, rdata, _)| packer.push(key, ttl, &[rdata]));
        let len = (packer.bytes.len() - start) as u32;
        packer.bytes[start - 4..start].copy_from_slice(&len.to_le_bytes());
        let mut file = 0;
        for (.., place) in records {
            if place.file != file || place.line == WHOLE_PLACE {
                file = place.file;
                packer.bytes.extend([WHOLE_PLACE, file].map(u32::to_le_bytes).as_flattened());
            }
            packer.bytes.extend_from_slice(&place.line.to_le_bytes());
        }
    }

    pub(crate) fn push_packed(&mut self, node: Packed<'_>) {
        self.starts.push(self.len() as u32);
        self.packer.bytes.extend_from_slice(node.bytes());
    }

    #[inline]
    pub(crate) fn at(&self, start: u32) -> Packed<'_> {
        Packed(&self.packer.bytes[start as usize..])
    }

    pub(crate) fn len(&self) -> usize {
        self.packer.bytes.len()
    }

    pub(crate) fn len_for(node: Node<'_>) -> usize {
        let places = node.records().count() * size_of::<u32>();
        node.owner.as_bytes().len() + 4 + node.sets.len() + places
    }

    pub(crate) fn clear(&mut self) {
        self.packer.bytes.clear();
        self.starts.clear();
    }

    pub(crate) fn shrink_to_fit(&mut self) {
        self.packer.bytes.shrink_to_fit();
    }
}

impl<'a> Packed<'a> {
    #[inline]
    pub(crate) fn owner(self) -> &'a Name {
        Name::split(self.0).expect(WRITTEN).0
    }

    #[inline]
    pub(crate) fn node(self) -> Node<'a> {
        self.node_and_rest().0
    }

    /// The node, and an iterator that begins with the places of its records.
    #[inline]
    pub(crate) fn split(self) -> (Node<'a>, impl Iterator<Item = Place>) {
        let (node, rest) = self.node_and_rest();
        let mut numbers = rest.as_chunks().0.iter().copied().map(u32::from_le_bytes);
        let mut file = 0;
        let places = std::iter::from_fn(move || {
            let mut line = numbers.next()?;
            if line == WHOLE_PLACE {
                (file, line) = (numbers.next()?, numbers.next()?);
            }
            Some(Place { file, line })
        });
        (node, places)
    }

    /// Without what follows the node.
    #[inline]
    pub(crate) fn bytes(self) -> &'a [u8] {
        let (node, mut rest) = self.node_and_rest();
        for _ in node.rrsets().flat_map(|set| set.rdatas()) {
            rest = &rest[if rest.starts_with(&WHOLE_PLACE.to_le_bytes()) { 12 } else { 4 }..];
        }
        &self.0[..self.0.len() - rest.len()]
    }

    /// Starts loading the first cache lines.
    #[inline]
    pub(crate) fn prefetch(self, lines: usize) {
        self.0.iter().step_by(64).take(lines).for_each(sys::prefetch);
    }

    #[inline]
    fn node_and_rest(self) -> (Node<'a>, &'a [u8]) {
        let (owner, rest) = Name::split(self.0).expect(WRITTEN);
        let (&len, rest) = rest.split_first_chunk().expect(WRITTEN);
        let (sets, rest) = rest.split_at(u32::from_le_bytes(len) as usize);
        (Node { owner, sets }, rest)
    }
}
