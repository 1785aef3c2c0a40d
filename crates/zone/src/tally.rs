//! Sums over a zone's records, which a change updates without reading the rest.

use std::ops::{AddAssign, SubAssign};

use wire::{Name, rdata};
use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128_with_seed};

use crate::Node;
use crate::ZoneRead;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub records: u64,
    /// The records' size in a message without compression. Size limits are held against this.
    pub bytes: u64,
    /// The sum of a hash of each record in canonical form. It detects drift, not forgery.
    pub digest: u128,
}

impl Tally {
    pub fn of_zone(zone: &dyn ZoneRead) -> Self {
        let (mut tally, mut nodes) = (Self::default(), zone.nodes());
        while let Some(node) = nodes.next() {
            tally += Self::of(node);
        }
        tally
    }

    #[inline]
    pub fn of(node: Node<'_>) -> Self {
        node.owner.with_lowercase(|owner| Self::under(owner, node))
    }

    #[inline]
    fn under(owner: &Name, node: Node<'_>) -> Self {
        let mut tally = Self::default();
        for set in node.rrsets() {
            let fields = u64::from(set.rtype().0) << 32 | u64::from(set.ttl);
            let seed = xxh3_64_with_seed(owner.as_bytes(), fields);
            for record in set.records(node.owner) {
                let digest =
                    xxh3_128_with_seed(&rdata::canonical(record.rtype, record.rdata), seed);
                tally += Self { records: 1, bytes: record.wire_len() as u64, digest };
            }
        }
        tally
    }
}

impl AddAssign for Tally {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.records = self.records.wrapping_add(other.records);
        self.bytes = self.bytes.wrapping_add(other.bytes);
        self.digest = self.digest.wrapping_add(other.digest);
    }
}

impl SubAssign for Tally {
    #[inline]
    fn sub_assign(&mut self, other: Self) {
        self.records = self.records.wrapping_sub(other.records);
        self.bytes = self.bytes.wrapping_sub(other.bytes);
        self.digest = self.digest.wrapping_sub(other.digest);
    }
}
