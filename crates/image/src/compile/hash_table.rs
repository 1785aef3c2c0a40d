//! Builds the hash table of names. Where the budget has no room for it, it is built a window at a
//! time, with the same bytes.
//!
//! For that the table is cut into fixed segments. A name goes into its own segment if it can. Those
//! that run over the end are entered last, into the first buckets of the next segment.

use std::io::{self, Write};
use std::ops::Range;

use budget::{Budget, Build, Error, Reservation, Table, TableWriter};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::SEARCHES;
use crate::names::{Bucket, MAX_PROBES, bucket_count, first_probe, probes};

/// In buckets. The last segment takes the remainder too. The image's bytes depend on this.
const SEGMENT_LEN: usize = 256;

/// A node that lookups must find.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Listed {
    pub(super) hash: U64,
    pub(super) reference: U32,
}

pub(super) enum HashTable {
    Whole(Window, Reservation),
    /// The number of buckets, and the names in their order.
    Deferred(usize, TableWriter<Listed>),
}

/// Whole segments of a table of `len` buckets.
pub(super) struct Window {
    len: usize,
    start: usize,
    buckets: Vec<Bucket>,
    /// The names that ran over the end of their segment.
    overflow: Vec<Listed>,
}

impl HashTable {
    pub(super) fn new(nodes: usize, budget: &'static Budget) -> Result<Self, Error> {
        let (len, mut reservation) = (bucket_count(nodes), budget.reservation());
        Ok(match reservation.try_resize((len * size_of::<Bucket>()) as u64, 0) {
            true => Self::Whole(Window::new(len, 0..len), reservation),
            false => Self::Deferred(len, TableWriter::spilled(budget)?),
        })
    }

    pub(super) fn len(&self) -> usize {
        let (Self::Whole(Window { len, .. }, _) | Self::Deferred(len, _)) = self;
        *len
    }

    #[inline]
    pub(super) fn extend(&mut self, names: &[Listed]) -> Result<(), Error> {
        match self {
            Self::Whole(window, _) => window.extend(names),
            Self::Deferred(_, all) => all.extend(names)?,
        }
        Ok(())
    }

    pub(super) fn write(self, build: &Build, out: &mut impl Write) -> io::Result<()> {
        let (len, names) = match self {
            Self::Whole(window, _reservation) => return window.write(&[], out).map(drop),
            Self::Deferred(len, names) => (len, names.finish()?),
        };
        let (_reservation, room) = build.budget().reserve_up_to((len * size_of::<Bucket>()) as u64);
        let segments = (room as usize / size_of::<Bucket>() / SEGMENT_LEN).max(1);
        // The last segment's overflow wraps round into the first, which is written before it.
        let mut carried = Window::of(len, segment_of(len - 1, len), &names).overflow;
        let mut start = 0;
        while start < len {
            build.ensure_not_interrupted()?;
            let end = segment_of((start + segments * SEGMENT_LEN).min(len) - 1, len).end;
            let window = Window::of(len, start..end, &names);
            // A window that is the whole table has that overflow itself.
            carried = window.write(if end - start == len { &[] } else { &carried }, out)?;
            start = end;
        }
        Ok(())
    }
}

impl Window {
    fn new(len: usize, range: Range<usize>) -> Self {
        let buckets = vec![Bucket::new_zeroed(); range.len()];
        Self { len, start: range.start, buckets, overflow: Vec::new() }
    }

    fn of(len: usize, range: Range<usize>, names: &Table<Listed>) -> Self {
        let (mut window, mut ours) = (Self::new(len, range.clone()), Vec::new());
        for part in names.parts() {
            ours.clear();
            ours.extend(part.iter().filter(|it| range.contains(&first_probe(it.hash.get(), len))));
            window.extend(&ours);
        }
        window
    }

    #[inline]
    fn extend(&mut self, names: &[Listed]) {
        for names in names.chunks(SEARCHES) {
            for name in names {
                self.buckets[first_probe(name.hash.get(), self.len) - self.start].prefetch();
            }
            for name in names {
                let first = first_probe(name.hash.get(), self.len);
                let end = segment_of(first, self.len).end;
                if !self.enter(name, first..end.min(first + MAX_PROBES)) && first + MAX_PROBES > end
                {
                    self.overflow.push(*name);
                }
            }
        }
    }

    /// Enters a node, unless all of these buckets that the window has are full.
    #[inline]
    fn enter(&mut self, name: &Listed, mut indexes: impl Iterator<Item = usize>) -> bool {
        indexes.any(|index| {
            let bucket = self.buckets.get_mut(index.wrapping_sub(self.start));
            bucket.is_some_and(|bucket| bucket.try_insert(name.hash.get(), name.reference.get()))
        })
    }

    /// Enters what the window before has left over, and gives what is left for the next.
    fn write(mut self, carried: &[Listed], out: &mut impl Write) -> io::Result<Vec<Listed>> {
        let (len, end) = (self.len, self.start + self.buckets.len());
        let mut overflow = std::mem::take(&mut self.overflow);
        for name in carried.iter().chain(&overflow) {
            self.enter(name, probes(name.hash.get(), len));
        }
        out.write_all(self.buckets.as_bytes())?;
        overflow.retain(|name| segment_of(first_probe(name.hash.get(), len), len).end == end);
        Ok(overflow)
    }
}

#[inline]
fn segment_of(bucket: usize, len: usize) -> Range<usize> {
    let last = (len / SEGMENT_LEN).saturating_sub(1) * SEGMENT_LEN;
    let start = (bucket / SEGMENT_LEN * SEGMENT_LEN).min(last);
    start..if start == last { len } else { start + SEGMENT_LEN }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_give_the_bytes_of_the_whole_table_even_if_names_crowd_their_ends() {
        let mut random = fastrand::Rng::with_seed(1);
        for nodes in [1500, 4700, 12_000, 20_000] {
            let len = bucket_count(nodes);
            let names = Vec::from_iter((0..nodes as u32).map(|reference| {
                let near_end = segment_of(random.usize(..len), len).end - random.usize(1..6);
                let bucket = if random.u8(..20) == 0 { near_end } else { random.usize(..len) };
                let high = ((bucket as u64) << 32).div_ceil(len as u64);
                Listed {
                    hash: (high << 32 | random.u64(..256)).into(),
                    reference: reference.into(),
                }
            }));
            let [whole, small, larger] = [Budget::MIN, 8 << 10, 96 << 10].map(|limit| {
                let build = Build::new(Budget::leaked(limit));
                let (mut table, mut bytes) =
                    (HashTable::new(nodes, build.budget()).unwrap(), vec![]);
                assert!(limit > 8 << 10 || matches!(table, HashTable::Deferred(..)));
                table.extend(&names).unwrap();
                table.write(&build, &mut bytes).unwrap();
                bytes
            });
            assert!(whole == small && whole == larger, "{nodes} nodes");

            let buckets = <[Bucket]>::ref_from_bytes(&whole).unwrap();
            for Listed { hash, reference } in &names {
                let probed = probes(hash.get(), len).map(|index| &buckets[index]);
                let has_it =
                    |it: &Bucket| it.candidates(hash.get()).any(|it| it == reference.get());
                assert!({ probed }.find(|it| has_it(it) || !it.is_full()).is_none_or(has_it));
            }
        }
    }
}
