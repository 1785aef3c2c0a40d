//! Stores once what many nodes repeat: NS sets, and the fixed parts of RRSIGs and NSEC3s.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use hashbrown::HashTable;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::bytes::align;

/// Decides whether bytes are shared, and under which reference.
pub(crate) trait Share {
    fn share(&mut self, bytes: &[u8]) -> Option<u32>;
}

/// Shares nothing, so that what is encoded stands alone.
pub(crate) struct Unshared;

impl Share for Unshared {
    fn share(&mut self, _: &[u8]) -> Option<u32> {
        None
    }
}

/// Distinct byte strings in the order of their first use, which makes the image reproducible.
#[derive(Default)]
pub(crate) struct Pool {
    bytes: Vec<u8>,
    ends: Vec<u32>,
    table: HashTable<u32>,
}

/// Bounds the compiler's heap. What comes after this much is stored in its node.
pub(crate) const MAX_POOL_LEN: usize = 64 << 20;

impl Pool {
    pub(crate) fn absorb(&mut self, other: &Self) {
        other.entries().for_each(|bytes| self.insert(bytes));
    }

    pub(crate) fn len(&self) -> usize {
        self.ends.len()
    }

    /// The pool's section, and a way to refer to its entries.
    pub(crate) fn lay_out(self, shift: u8) -> (Vec<u8>, PlacedPool) {
        let mut section = Vec::with_capacity(self.bytes.len());
        let references = (self.entries())
            .map(|bytes| {
                let reference = align(&mut section, shift);
                section.extend_from_slice(bytes);
                reference
            })
            .collect();
        align(&mut section, shift);
        (section, PlacedPool { pool: self, references })
    }

    fn entries(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.ends.len() as u32).map(|index| entry(&self.bytes, &self.ends, index))
    }

    #[inline]
    fn find(&self, bytes: &[u8]) -> Option<u32> {
        self.table
            .find(hash(bytes), |&index| entry(&self.bytes, &self.ends, index) == bytes)
            .copied()
    }

    #[inline]
    fn insert(&mut self, bytes: &[u8]) {
        if self.bytes.len() < MAX_POOL_LEN && self.find(bytes).is_none() {
            let index = self.ends.len() as u32;
            self.bytes.extend_from_slice(bytes);
            self.ends.push(self.bytes.len() as u32);
            let rehash = |&index: &u32| hash(entry(&self.bytes, &self.ends, index));
            self.table.insert_unique(hash(bytes), index, rehash);
        }
    }
}

/// Collects what is offered. The reference is a placeholder.
impl Share for Pool {
    #[inline]
    fn share(&mut self, bytes: &[u8]) -> Option<u32> {
        self.insert(bytes);
        Some(0)
    }
}

pub(crate) struct PlacedPool {
    pool: Pool,
    references: Vec<u32>,
}

impl Share for &PlacedPool {
    #[inline]
    fn share(&mut self, bytes: &[u8]) -> Option<u32> {
        self.pool.find(bytes).map(|index| self.references[index as usize])
    }
}

#[inline]
fn entry<'a>(bytes: &'a [u8], ends: &[u32], index: u32) -> &'a [u8] {
    let start = index.checked_sub(1).map_or(0, |previous| ends[previous as usize]);
    &bytes[start as usize..ends[index as usize] as usize]
}

#[inline]
fn hash(bytes: &[u8]) -> u64 {
    static SEED: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(()));
    xxh3_64_with_seed(bytes, *SEED)
}
