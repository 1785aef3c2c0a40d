//! Stores once what many nodes repeat: NS sets, and the fixed parts of RRSIGs and NSEC3s.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::sync::LazyLock;

use arrayvec::ArrayVec;
use hashbrown::HashTable;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::layout::MAX_SHIFT;

/// Decides whether bytes are shared, and under which reference.
pub(crate) trait Share {
    fn share(&mut self, bytes: &[u8]) -> Option<u32>;

    /// The same for an NS set. A zone has too many distinct ones for the processor's cache.
    #[inline]
    fn share_servers(&mut self, bytes: &[u8]) -> Option<u32> {
        self.share(bytes)
    }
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

/// In place of the index of an entry that had no room.
const NO_ROOM: u32 = u32::MAX;
/// So many look-ups wait for memory together.
const LOOK_UPS: usize = 32;

impl Pool {
    /// Takes in what `part` was offered, and leaves it empty. Gives the entry of each NS set.
    pub(crate) fn absorb(&mut self, part: &mut PoolCandidates) -> Vec<u32> {
        if self.ends.is_empty() {
            std::mem::swap(self, &mut part.pool);
            return std::mem::take(&mut part.servers);
        }
        let mut indexes = Vec::with_capacity(part.pool.len());
        let mut entries = part.pool.entries().map(|bytes| (hash(bytes), bytes));
        while indexes.len() < part.pool.len() {
            let some: ArrayVec<_, LOOK_UPS> = entries.by_ref().take(LOOK_UPS).collect();
            some.iter().for_each(|&(hash, _)| self.prefetch(hash));
            indexes.extend(some.iter().map(|&(hash, bytes)| self.insert(hash, bytes)));
        }
        drop(entries);
        part.pool.clear();
        let renumbered = |index| indexes.get(index as usize).copied().unwrap_or(NO_ROOM);
        part.servers.drain(..).map(renumbered).collect()
    }

    pub(crate) fn len(&self) -> usize {
        self.ends.len()
    }

    /// Whether anything may have been turned away.
    pub(crate) fn is_full(&self) -> bool {
        self.bytes.len() >= MAX_POOL_LEN
    }

    pub(crate) fn heap_bytes(&self) -> u64 {
        heap_bytes(self.bytes.len(), self.len())
    }

    /// Writes the pool's section. Gives its size in units, and a way to refer to its entries.
    pub(crate) fn write(self, shift: u8, out: &mut impl Write) -> io::Result<(u32, PlacedPool)> {
        let (mut units, mut references) = (0, Vec::with_capacity(self.len()));
        for bytes in self.entries() {
            let padding = bytes.len().next_multiple_of(1 << shift) - bytes.len();
            out.write_all(bytes)?;
            out.write_all(&[0; 1 << MAX_SHIFT][..padding])?;
            references.push(units);
            units += ((bytes.len() + padding) >> shift) as u32;
        }
        Ok((units, PlacedPool { pool: self, references }))
    }

    fn entries(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.ends.len() as u32).map(|index| entry(&self.bytes, &self.ends, index))
    }

    fn clear(&mut self) {
        self.bytes.clear();
        self.ends.clear();
        self.table.clear();
    }

    #[inline]
    fn prefetch(&self, hash: u64) {
        if let Some(&index) = self.table.find(hash, |_| true) {
            let bytes = entry(&self.bytes, &self.ends, index);
            [bytes.first(), bytes.last()].into_iter().flatten().for_each(sys::prefetch);
        }
    }

    #[inline]
    fn find(&self, hash: u64, bytes: &[u8]) -> Option<u32> {
        self.table.find(hash, |&index| entry(&self.bytes, &self.ends, index) == bytes).copied()
    }

    #[inline]
    fn insert(&mut self, hash: u64, bytes: &[u8]) -> u32 {
        self.find(hash, bytes).unwrap_or_else(|| {
            if self.is_full() {
                return NO_ROOM;
            }
            let index = self.ends.len() as u32;
            self.bytes.extend_from_slice(bytes);
            self.ends.push(self.bytes.len() as u32);
            let rehash = |&index: &u32| self::hash(entry(&self.bytes, &self.ends, index));
            self.table.insert_unique(hash, index, rehash);
            index
        })
    }
}

/// Collects what a part of a zone offers. The references that it gives are placeholders.
#[derive(Default)]
pub(crate) struct PoolCandidates {
    pool: Pool,
    /// The entry of each NS set in turn.
    servers: Vec<u32>,
}

impl Share for &mut PoolCandidates {
    #[inline]
    fn share(&mut self, bytes: &[u8]) -> Option<u32> {
        Some(self.pool.insert(hash(bytes), bytes))
    }

    #[inline]
    fn share_servers(&mut self, bytes: &[u8]) -> Option<u32> {
        self.share(bytes).inspect(|&index| self.servers.push(index))
    }
}

pub(crate) struct PlacedPool {
    pool: Pool,
    references: Vec<u32>,
}

impl Share for &PlacedPool {
    #[inline]
    fn share(&mut self, bytes: &[u8]) -> Option<u32> {
        self.pool.find(hash(bytes), bytes).map(|index| self.references[index as usize])
    }
}

/// Refers to NS sets without a look-up, since they come in the order in which they were offered.
pub(crate) struct Replay<'a> {
    pub(crate) pool: &'a PlacedPool,
    /// What is left of the entries that [`Pool::absorb`] gave.
    pub(crate) servers: &'a [u32],
}

impl Share for Replay<'_> {
    #[inline]
    fn share(&mut self, bytes: &[u8]) -> Option<u32> {
        self.pool.share(bytes)
    }

    #[inline]
    fn share_servers(&mut self, bytes: &[u8]) -> Option<u32> {
        let index = self.servers.split_off_first().copied().unwrap_or(NO_ROOM);
        self.pool.references.get(index as usize).copied().or_else(|| self.share(bytes))
    }
}

/// Beside its bytes, an entry has an end, a reference, and a slot in a table that may be half
/// empty and is copied when it grows.
pub(crate) fn heap_bytes(len: usize, entries: usize) -> u64 {
    (len + 22 * entries) as u64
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replay_gives_what_look_ups_would_even_if_the_pool_is_full() {
        let set = |number: u8| vec![number; if number < 10 { 9 } else { MAX_POOL_LEN / 2 }];
        // The second part is full before its 2, and the whole before the 3.
        let parts: [&[u8]; 3] = [&[1, 2, 1], &[4, 10, 11, 2], &[3, 4, 4]];
        let (mut pool, mut offers) = (Pool::default(), PoolCandidates::default());
        let entries = parts.map(|part| {
            part.iter().for_each(|&number| _ = (&mut offers).share_servers(&set(number)));
            pool.absorb(&mut offers)
        });
        let (_, pool) = pool.write(0, &mut io::sink()).unwrap();
        for (part, servers) in parts.iter().zip(&entries) {
            let mut replay = Replay { pool: &pool, servers };
            for &number in *part {
                let reference = replay.share_servers(&set(number));
                assert_eq!(reference, (&pool).share(&set(number)));
                assert_eq!(reference.is_some(), number != 3);
            }
        }
    }
}
