//! Tells in one read that a hash is not in an overlay.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// Every version on one image shares the bits, which are only ever set: to copy them would cost
/// time in proportion to the zone. A bit that another version set only costs a needless search.
#[derive(Clone)]
pub(crate) struct Filter(Arc<[AtomicU64]>);

impl Filter {
    pub(crate) fn new(bits: u64) -> Self {
        Self((0..=bits / 64).map(|_| AtomicU64::new(0)).collect())
    }

    /// Publishing the version orders this before its readers' loads.
    pub(crate) fn insert(&self, hash: u64) {
        self.word(hash).fetch_or(bits(hash), Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn may_hold(&self, hash: u64) -> bool {
        self.word(hash).load(Ordering::Relaxed) & bits(hash) == bits(hash)
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        size_of_val(&*self.0)
    }

    #[inline]
    fn word(&self, hash: u64) -> &AtomicU64 {
        &self.0[(((hash >> 32) * self.0.len() as u64) >> 32) as usize]
    }
}

#[inline]
fn bits(hash: u64) -> u64 {
    1 << (hash % 64) | 1 << ((hash >> 6) % 64)
}

#[inline]
pub(crate) fn link_filter_hash(hash: &[u8; 20]) -> u64 {
    u64::from_le_bytes(hash.as_chunks().0[0])
}
