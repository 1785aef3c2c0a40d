//! Finds the NSEC3 that matches or covers a hash.
//!
//! Hashes are uniform, so a table on their leading bits narrows the index to a few slots.

use std::ops::Range;

use wire::nsec3::Hash;
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::node::Nsec3Ref;
use crate::{NodeRef, Nsec3Entry, View};

/// So many slots fill a cache line.
pub(crate) const SLOTS_PER_RANGE: usize = 8;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(crate) struct ChainSlot {
    /// The first four bytes of the hash, which nearly always decide.
    pub(crate) prefix: U32,
    pub(crate) reference: U32,
}

/// Where the link that matches or covers a hash is stored.
#[derive(Clone, Copy)]
pub struct LinkPlace(u32);

/// What the chain says of a name.
#[derive(Clone, Copy)]
pub struct Proof<'a> {
    pub link: Nsec3Entry<'a>,
    /// Whether the link is the name's own. If not, it covers the name.
    pub matches: bool,
}

impl<'a> View<'a> {
    /// The proof for the name of `node`, if it was worked out when the zone was compiled.
    #[inline]
    pub fn linked_proof(&self, node: &NodeRef<'_>) -> Option<Proof<'a>> {
        self.follow(node.link()?)
    }

    /// The proof for the wildcard at the apex, which every miss right below the apex needs.
    #[inline]
    pub fn apex_wildcard_proof(&self) -> Option<Proof<'a>> {
        let (reference, matches) =
            (self.trailer.wildcard_link.get(), self.trailer.wildcard_matches != 0);
        self.follow(Nsec3Ref { reference, matches })
    }

    #[inline]
    pub fn proof(&self, hash: &Hash) -> Option<Proof<'a>> {
        self.proof_at(self.find_link(hash)?, hash)
    }

    /// The first half of [`View::proof`]. It starts loading what the second will read.
    #[inline]
    pub fn find_link(&self, hash: &Hash) -> Option<LinkPlace> {
        let slot = self.chain_index[..self.slots_up_to(hash)].last().or(self.chain_index.last())?;
        self.prefetch_link(slot.reference.get());
        Some(LinkPlace(slot.reference.get()))
    }

    #[inline]
    pub fn proof_at(&self, place: LinkPlace, hash: &Hash) -> Option<Proof<'a>> {
        let link = self.link_at(place.0)?;
        Some(Proof { link, matches: *link.hash == hash.0 })
    }

    /// The links at and before `hash`, nearest first, without wrapping round.
    #[inline]
    pub fn links_back_from(&self, hash: &Hash) -> impl Iterator<Item = Nsec3Entry<'a>> {
        self.chain_index[..self.slots_up_to(hash)].iter().rev().map_while(|slot| self.link_in(slot))
    }

    #[inline]
    pub fn link_count(&self) -> usize {
        self.chain_index.len()
    }

    /// The record's data, when joined.
    #[inline]
    pub fn nsec3_parts(&self, link: &Nsec3Entry<'a>) -> [&'a [u8]; 6] {
        link.parts(self.params)
    }

    /// The first of two steps that load what [`View::find_link`] will read.
    #[inline]
    pub fn prefetch_chain_range(&self, hash: &Hash) {
        self.chain_ranges.get(range_of(hash, self.chain_ranges.len())).map(sys::prefetch);
    }

    #[inline]
    pub fn prefetch_chain_index(&self, hash: &Hash) {
        let range = narrow(self.chain_ranges, hash, self.chain_index.len());
        for slot in [range.start.saturating_sub(1), range.end.saturating_sub(1)] {
            self.chain_index.get(slot).map(sys::prefetch);
        }
    }

    #[inline]
    pub(crate) fn prefetch_link(&self, reference: u32) {
        self.chain.at(reference).unwrap_or_default().prefetch::<3>();
    }

    #[inline]
    pub(crate) fn link_in(&self, slot: &ChainSlot) -> Option<Nsec3Entry<'a>> {
        self.link_at(slot.reference.get())
    }

    #[inline]
    fn follow(&self, link: Nsec3Ref) -> Option<Proof<'a>> {
        Some(Proof { link: self.link_at(link.reference)?, matches: link.matches })
    }

    #[inline]
    fn link_at(&self, reference: u32) -> Option<Nsec3Entry<'a>> {
        Nsec3Entry::read(&mut self.chain.at(reference)?, self.chain, self.pool)
    }

    /// How many links have a hash of at most `hash`.
    #[inline]
    fn slots_up_to(&self, hash: &Hash) -> usize {
        let range = narrow(self.chain_ranges, hash, self.chain_index.len());
        let (wanted, slots) = (prefix(hash), &self.chain_index[range.clone()]);
        let below = slots.partition_point(|slot| slot.prefix.get() < wanted);
        let is_tie = slots.get(below).is_some_and(|slot| slot.prefix.get() == wanted);
        range.start + below + if is_tie { self.count_ties(&slots[below..], hash) } else { 0 }
    }

    #[inline(never)]
    fn count_ties(&self, slots: &[ChainSlot], hash: &Hash) -> usize {
        slots.partition_point(|slot| {
            slot.prefix.get() == prefix(hash)
                && self.link_in(slot).is_some_and(|link| *link.hash <= hash.0)
        })
    }
}

#[inline]
pub(crate) fn prefix(hash: &Hash) -> u32 {
    let [a, b, c, d, ..] = hash.0;
    u32::from_be_bytes([a, b, c, d])
}

/// Which of `len` sorted hashes share a range with `hash`.
#[inline]
pub(crate) fn narrow(starts: &[U32], hash: &Hash, len: usize) -> Range<usize> {
    let range = range_of(hash, starts.len());
    let end = starts.get(range + 1).map_or(len, |end| len.min(end.get() as usize));
    starts.get(range).map_or(0, |start| end.min(start.get() as usize))..end
}

/// Where each range starts among the sorted `hashes`.
pub(crate) fn range_starts(hashes: &[Hash]) -> Vec<U32> {
    let ranges = hashes.len() / SLOTS_PER_RANGE;
    let mut starts = Vec::with_capacity(ranges);
    for (index, hash) in (0..).zip(hashes) {
        starts.resize(ranges.min(range_of(hash, ranges) + 1), U32::new(index));
    }
    starts.resize(ranges, U32::new(hashes.len() as u32));
    starts
}

#[inline]
fn range_of(hash: &Hash, ranges: usize) -> usize {
    ((u64::from(prefix(hash)) * ranges as u64) >> 32) as usize
}
