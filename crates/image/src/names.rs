//! Finds nodes by name: through a hash table, or in order through the landmarks.

use wide::u8x16;
use wire::Name;
use xxhash_rust::xxh3::xxh3_64;
use zerocopy::little_endian::{U32, U128};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::bytes::Bytes;
use crate::{NodeRef, View};

/// Every so many nodes one is listed in order. A zone of no more has no index at all.
pub(crate) const LANDMARK_EVERY: usize = 16;
/// Names come from customers, and the hash has no key. Past so many buckets, search in order.
pub(crate) const MAX_PROBES: usize = 4;
const SLOTS: usize = 12;
/// Three quarters full, a miss reads 1.2 buckets on average.
const NAMES_PER_BUCKET: usize = 9;

/// One cache line of the hash table. Slots fill from the front.
#[derive(Clone, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(crate) struct Bucket {
    /// A byte of each slot's hash, or 0 for a free slot. Four bytes are spare.
    tags: U128,
    references: [U32; SLOTS],
}

impl Bucket {
    /// Takes a node, unless it is full.
    #[inline]
    pub(crate) fn try_insert(&mut self, hash: u64, reference: u32) -> bool {
        let slot = 16 - self.tags.get().leading_zeros() as usize / 8;
        let Some(free) = self.references.get_mut(slot) else { return false };
        *free = reference.into();
        self.tags |= u128::from(tag(hash)) << (8 * slot);
        true
    }

    /// On the heap a bucket may lie across two cache lines.
    #[inline]
    pub(crate) fn prefetch(&self) {
        sys::prefetch(self);
        sys::prefetch(&self.references[SLOTS - 1]);
    }

    #[inline(always)]
    pub(crate) fn is_full(&self) -> bool {
        self.tags.as_bytes()[SLOTS - 1] != 0
    }

    /// The references whose tag is that of `hash`.
    #[inline(always)]
    pub(crate) fn candidates(&self, hash: u64) -> impl Iterator<Item = u32> {
        let tags = u8x16::new(self.tags.to_bytes());
        let mut matches = tags.cmp_eq(u8x16::splat(tag(hash))).move_mask();
        std::iter::from_fn(move || {
            let reference = self.references.get(matches.trailing_zeros() as usize)?;
            matches &= matches - 1;
            Some(reference.get())
        })
    }
}

/// The hash of a relative name in lower case.
#[inline]
pub fn name_hash(lowercase: &Name) -> u64 {
    xxh3_64(lowercase.as_bytes())
}

impl<'a> View<'a> {
    #[inline]
    pub fn apex_node(&self) -> Option<NodeRef<'a>> {
        self.node_at(0)
    }

    /// The node of a relative name with this [`name_hash`].
    #[inline(always)]
    pub fn find(&self, relative: &Name, hash: u64) -> Option<NodeRef<'a>> {
        // Nearly always the first bucket and its first candidate decide.
        if let Some(bucket) = self.buckets.get(first_probe(hash, self.buckets.len())) {
            match bucket.candidates(hash).next() {
                None if !bucket.is_full() => return None,
                Some(reference)
                    if let Some(node) =
                        NodeRef::read(&mut self.nodes.at(reference)?, self.pool)
                        && node.relative.is_identical(relative)
                        && !node.is_hidden() =>
                {
                    return Some(node);
                }
                _ => {}
            }
        }
        self.search(relative, hash)
    }

    #[inline(never)]
    fn search(&self, relative: &Name, hash: u64) -> Option<NodeRef<'a>> {
        for bucket in probes(hash, self.buckets.len()).map(|index| &self.buckets[index]) {
            for reference in bucket.candidates(hash) {
                let node = NodeRef::read(&mut self.nodes.at(reference)?, self.pool)?;
                if node.relative == relative && !node.is_hidden() {
                    return Some(node);
                }
            }
            if !bucket.is_full() {
                return None;
            }
        }
        let mut rest = self.landmark_before(relative);
        (0..=LANDMARK_EVERY + 1)
            .map_while(|_| self.read_node(&mut rest))
            .find(|node| node.relative == relative && !node.is_hidden())
    }

    /// The nodes with an NSEC that stand before `relative`, nearest first. Without a name, all.
    pub fn nsec_owners_before(&self, relative: Option<&Name>) -> impl Iterator<Item = NodeRef<'a>> {
        let end = relative
            .map_or(self.nsec_owners.len(), |name| self.count_before(self.nsec_owners, name));
        self.nsec_owners[..end].iter().rev().map_while(|reference| self.node_at(reference.get()))
    }

    /// Whether the zone is large enough for a lookup to be worth preparing in steps.
    #[inline]
    pub fn is_indexed(&self) -> bool {
        !self.buckets.is_empty()
    }

    /// The first of three steps that load what an answer from a node will read.
    #[inline]
    pub fn prefetch_bucket(&self, hash: u64) {
        let first = first_probe(hash, self.buckets.len());
        for index in [first, first + 1] {
            self.buckets.get(index).map(sys::prefetch);
        }
    }

    /// Tells whether the name seems to have a node.
    #[inline]
    pub fn prefetch_node(&self, hash: u64) -> bool {
        for bucket in probes(hash, self.buckets.len()).map(|index| &self.buckets[index]) {
            if let Some(reference) = bucket.candidates(hash).next() {
                self.nodes.at(reference).unwrap_or_default().prefetch::<3>();
                return true;
            }
            if !bucket.is_full() {
                break;
            }
        }
        false
    }

    #[inline]
    pub fn prefetch_shared(&self, node: &NodeRef<'_>, with_proof: bool) {
        node.items.prefetch_shared();
        if with_proof && let Some(link) = node.link() {
            self.prefetch_link(link.reference);
        }
    }

    /// The nodes from the last landmark that stands before `relative`.
    #[inline]
    pub(crate) fn landmark_before(&self, relative: &Name) -> Bytes<'a> {
        let before = &self.landmarks[..self.count_before(self.landmarks, relative)];
        self.nodes.at(before.last().map_or(0, |reference| reference.get())).unwrap_or_default()
    }

    /// Leaves `rest` at the start of the next node.
    #[inline(always)]
    pub(crate) fn read_node(&self, rest: &mut Bytes<'a>) -> Option<NodeRef<'a>> {
        let node = NodeRef::read(rest, self.pool)?;
        *rest = self.nodes.next(*rest);
        Some(node)
    }

    #[inline]
    pub(crate) fn node_at(&self, reference: u32) -> Option<NodeRef<'a>> {
        NodeRef::read(&mut self.nodes.at(reference)?, self.pool)
    }

    #[inline]
    fn count_before(&self, ordered: &[U32], relative: &Name) -> usize {
        ordered.partition_point(|reference| {
            self.node_at(reference.get())
                .is_some_and(|node| node.relative.canonical_cmp(relative).is_lt())
        })
    }
}

pub(crate) fn bucket_count(nodes: usize) -> usize {
    if nodes > LANDMARK_EVERY { nodes.div_ceil(NAMES_PER_BUCKET) } else { 0 }
}

#[inline]
fn tag(hash: u64) -> u8 {
    (hash as u8).max(1)
}

#[inline]
pub(crate) fn first_probe(hash: u64, buckets: usize) -> usize {
    (((hash >> 32) * buckets as u64) >> 32) as usize
}

#[inline]
pub(crate) fn probes(hash: u64, buckets: usize) -> impl Iterator<Item = usize> {
    let first = first_probe(hash, buckets);
    (first..first + MAX_PROBES.min(buckets))
        .map(move |index| index.checked_sub(buckets).unwrap_or(index))
}
