//! Read-only file mappings.

use std::fs::File;
use std::io;
use std::ops::{Deref, Range};

use memmap2::{Advice, Mmap, UncheckedAdvice};

/// A whole file in memory.
pub struct Map(Mmap);

impl Map {
    /// Nobody may write to the file while it is mapped: the bytes would change under their
    /// readers, and reading past a new end is SIGBUS.
    pub fn open(file: &File) -> io::Result<Self> {
        Self::with_advice(file, Advice::HugePage)
    }

    /// The same for a file that is read from front to back. Its pages are the first to be evicted.
    pub fn sequential(file: &File) -> io::Result<Self> {
        Self::with_advice(file, Advice::Sequential)
    }

    fn with_advice(file: &File, advice: Advice) -> io::Result<Self> {
        // SAFETY: only spill files, which have no name, and files in the locked state folder are
        // mapped. What is read of them is never changed.
        let map = unsafe { Mmap::map(file) }?;
        // Advice is a hint, which an older kernel refuses without harm.
        let _ = map.advise(advice);
        Ok(Self(map))
    }

    /// Takes these bytes out of the resident set. They stay in the page cache, and can still be read.
    pub fn release(&self, range: Range<usize>) {
        let len = self.0.get(range.clone()).map_or(0, <[u8]>::len);
        // SAFETY: the mapping is shared and read-only, so a later read gets the file's bytes again.
        let _ = unsafe {
            self.0.unchecked_advise_range(
                UncheckedAdvice::DontNeed,
                range.start.min(self.len()),
                len,
            )
        };
    }

    /// Makes every page resident, so that no later read has to wait for a fault.
    pub fn preload(&self) {
        self.advise([Advice::Normal, Advice::HugePage, Advice::PopulateRead]);
    }

    /// Until [`Map::preload`], a fault reads one small page, and so evicts little else.
    pub fn read_sparingly(&self) {
        self.advise([Advice::Random, Advice::NoHugePage]);
    }

    /// Frees its pages now, although they were in use until a moment ago.
    pub fn evict(&self) {
        // SAFETY: the range is this mapping, and a later read gets the file's bytes again.
        unsafe { libc::madvise(self.0.as_ptr().cast_mut().cast(), self.len(), libc::MADV_PAGEOUT) };
    }

    fn advise(&self, hints: impl IntoIterator<Item = Advice>) {
        hints.into_iter().for_each(|advice| _ = self.0.advise(advice));
    }
}

impl Deref for Map {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}
