//! An array that is appended to and then read. It is on the heap while the budget allows, and
//! otherwise in a spill file.

use std::cmp::Ordering;
use std::io::{self, Write};
use std::ops::{Deref, Range};

use rayon::prelude::*;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::spill_file::{DiskUsage, SpillFile, WRITE_LEN};
use crate::{Budget, Error, Reservation};

/// A reader gives up the pages behind it each time that it has come so far.
const RELEASE_EVERY: usize = 1 << 20;
/// Threads share a pass, so one may have come back to pages that another has given up.
const RELEASE_BEHIND: usize = 8 << 20;

/// A value that is nothing but its bytes.
pub trait Element: Copy + FromBytes + IntoBytes + Immutable + Send + Sync {}

impl<T: Copy + FromBytes + IntoBytes + Immutable + Send + Sync> Element for T {}

pub struct TableWriter<T> {
    /// All elements, or with a file, those that are still to be written.
    buffer: Vec<T>,
    reservation: Reservation,
    file: Option<SpillFile>,
    written: usize,
}

pub struct Table<T>(Storage<T>);

enum Storage<T> {
    Heap(Vec<T>, Reservation),
    Spilled { map: sys::Map, usage: DiskUsage, budget: &'static Budget },
}

impl<T: Element> TableWriter<T> {
    #[inline]
    pub fn new(budget: &'static Budget) -> Self {
        Self::with_capacity(budget, 0)
    }

    /// `capacity` must be too small to count.
    #[inline]
    pub fn with_capacity(budget: &'static Budget, capacity: usize) -> Self {
        let (buffer, reservation) = (Vec::with_capacity(capacity), budget.reservation());
        Self { buffer, reservation, file: None, written: 0 }
    }

    /// For elements that are known not to fit.
    pub fn spilled(budget: &'static Budget) -> Result<Self, Error> {
        let mut writer = Self::new(budget);
        writer.spill().map(|()| writer)
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.written + self.buffer.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn push(&mut self, element: T) -> Result<(), Error> {
        self.extend(&[element])
    }

    #[inline]
    pub fn extend(&mut self, elements: &[T]) -> Result<(), Error> {
        if elements.len() > self.buffer.capacity() - self.buffer.len() {
            return self.extend_beyond_buffer(elements);
        }
        self.buffer.extend_from_slice(elements);
        Ok(())
    }

    /// Fails if the table is in a file, and its disk could not take so many more bytes.
    pub fn ensure_room(&self, bytes: u64) -> Result<(), Error> {
        self.file.iter().try_for_each(|file| file.ensure_room(bytes))
    }

    #[inline]
    pub fn finish(self) -> Result<Table<T>, Error> {
        let Self { buffer, reservation, file, .. } = self;
        let Some(mut file) = file else { return Ok(Table(Storage::Heap(buffer, reservation))) };
        file.write(buffer.as_bytes())?;
        let (map, usage) = file.map()?;
        Ok(Table(Storage::Spilled { map, usage, budget: reservation.budget() }))
    }

    fn extend_beyond_buffer(&mut self, mut elements: &[T]) -> Result<(), Error> {
        if self.file.is_none() && !self.try_grow(elements.len()) {
            self.spill()?;
        }
        if let Some(file) = &mut self.file {
            // Writes of one size keep the file's pieces aligned.
            let room = self.buffer.capacity() - self.buffer.len();
            self.buffer.extend_from_slice(elements.split_off(..room).unwrap_or_default());
            let whole = elements.len() - elements.len() % self.buffer.capacity();
            for part in [&self.buffer[..], elements.split_off(..whole).unwrap_or_default()] {
                file.write(part.as_bytes())?;
                self.written += part.len();
            }
            self.buffer.clear();
        }
        self.buffer.extend_from_slice(elements);
        Ok(())
    }

    fn try_grow(&mut self, more: usize) -> bool {
        let (len, part) = (self.buffer.len(), self.reservation.budget().part_len() as usize);
        // A large table grows in small steps, since all of its capacity counts.
        let capacity = len + more.max(len.min(part / size_of::<T>()).max(len / 8));
        let is_granted = self.reservation.try_resize((capacity * size_of::<T>()) as u64, 0);
        if is_granted {
            self.buffer.reserve_exact(capacity - len);
            (len * size_of::<T>() > part).then(|| self.reservation.budget().trim_if_short());
        }
        is_granted
    }

    fn spill(&mut self) -> Result<(), Error> {
        let budget = self.reservation.budget();
        self.file.insert(SpillFile::create(budget)?).write(self.buffer.as_bytes())?;
        self.written = self.buffer.len();
        let buffer_len = WRITE_LEN.min(budget.part_len() as usize).div_ceil(size_of::<T>());
        self.buffer = Vec::with_capacity(buffer_len);
        self.reservation.resize(0);
        budget.trim_if_short();
        Ok(())
    }
}

impl Write for TableWriter<u8> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.extend(bytes)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<T: Element> Table<T> {
    /// Says that a pass from front to back is at these elements. A spill file's pages then leave
    /// the process's resident set soon after they were read.
    #[inline]
    pub fn passing(&self, elements: Range<usize>) {
        let [start, end] = [elements.start, elements.end].map(|index| index * size_of::<T>());
        if start / RELEASE_EVERY != end / RELEASE_EVERY
            && let Storage::Spilled { map, .. } = &self.0
        {
            map.release(start.saturating_sub(RELEASE_BEHIND)..end / RELEASE_EVERY * RELEASE_EVERY);
        }
    }

    /// All elements in order, for one pass.
    pub fn parts(&self) -> impl Iterator<Item = &[T]> {
        let len = RELEASE_EVERY.div_ceil(size_of::<T>());
        self.chunks(len).enumerate().map(move |(index, part)| {
            self.passing(index.saturating_sub(1) * len..index * len);
            part
        })
    }

    /// The elements, if they are too few for the budget to count them.
    #[inline]
    pub fn into_uncounted(self) -> Result<Vec<T>, Self> {
        match self.0 {
            Storage::Heap(elements, reservation)
                if size_of_val(&*elements) as u64 <= reservation.budget().part_len() =>
            {
                Ok(elements)
            }
            storage => Err(Self(storage)),
        }
    }

    /// Sorts by `order`, and keeps the first of those that are `alike`. Each element has a `hash`
    /// that is uniform, never falls in that order, and is the same for those that are alike.
    pub fn into_set(
        self,
        hash: impl Fn(&T) -> u32,
        order: impl Fn(&T, &T) -> Ordering + Sync,
        alike: impl Fn(&T, &T) -> bool,
    ) -> Result<Self, Error> {
        let sort = |elements: &mut Vec<T>| {
            elements.par_sort_unstable_by(&order);
            elements.dedup_by(|a, b| alike(a, b));
        };
        let (budget, bytes) = match self.0 {
            Storage::Heap(mut elements, reservation) => {
                sort(&mut elements);
                return Ok(Self(Storage::Heap(elements, reservation)));
            }
            Storage::Spilled { budget, ref usage, .. } => (budget, usage.bytes()),
        };
        let (_reservation, room) = budget.reserve_up_to(bytes);
        let passes = bytes.div_ceil(room.max(1));
        let (mut sorted, mut some) = (TableWriter::spilled(budget)?, Vec::new());
        for pass in 0..passes {
            let is_due = |element: &&T| (u64::from(hash(element)) * passes) >> 32 == pass;
            some.clear();
            some.reserve_exact(self.parts().flatten().filter(is_due).count());
            some.extend(self.parts().flatten().filter(is_due));
            sort(&mut some);
            sorted.extend(&some)?;
        }
        sorted.finish()
    }
}

impl<T: Element> Deref for Table<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        match &self.0 {
            Storage::Heap(elements, _) => elements,
            Storage::Spilled { map, .. } => {
                <[T]>::ref_from_bytes(map).expect("whole elements were written from a page's start")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_is_the_same_under_any_budget_and_leaves_nothing_behind() {
        let mut random = fastrand::Rng::with_seed(1);
        for (limit, spills) in [(4 << 10, true), (64 << 10, true), (Budget::MIN, false)] {
            let (budget, mut expected) = (Budget::leaked(limit), Vec::new());
            let mut writer = TableWriter::new(budget);
            while expected.len() < 20_000 {
                let len = random.choice([0, 1, 7, 3000]).unwrap();
                let some = Vec::from_iter((0..len).map(|_| random.u32(..) & 0xfff0_0003));
                writer.extend(&some).unwrap();
                expected.extend(some);
            }
            let table = writer.finish().unwrap();
            assert!(*table == *expected && table.parts().flatten().eq(&expected));
            assert_eq!(budget.spilled_bytes() > 0, spills);

            let set = table.into_set(|&it| it, Ord::cmp, |a, b| a >> 1 == b >> 1).unwrap();
            expected.sort_unstable();
            expected.dedup_by_key(|it| *it >> 1);
            assert!(*set == *expected);
            drop(set);
            assert_eq!(budget.spilled_bytes(), 0);
            assert!(budget.reservation().try_resize(Budget::reservable(limit), 0));
        }
    }

    #[test]
    fn an_empty_spill_file_is_an_empty_table() {
        let table = TableWriter::<u64>::spilled(Budget::leaked(4 << 10)).unwrap().finish().unwrap();
        assert!(table.is_empty());
    }
}
