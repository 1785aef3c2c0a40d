//! Read-only file mappings.

use std::fs::File;
use std::io;
use std::ops::Deref;

use memmap2::{Advice, Mmap};

/// A whole file in memory.
pub struct Map(Mmap);

impl Map {
    /// Nobody may write to the file while it is mapped: the bytes would change under their
    /// readers, and reading past a new end is SIGBUS.
    pub fn open(file: &File) -> io::Result<Self> {
        // SAFETY: the daemon maps only files in its locked state folder, and never changes them.
        let map = unsafe { Mmap::map(file) }?;
        // Advice is a hint, which an older kernel refuses without harm.
        let _ = map.advise(Advice::HugePage);
        Ok(Self(map))
    }

    /// Makes every page resident, so that no later read has to wait for a fault.
    pub fn preload(&self) {
        let _ = self.0.advise(Advice::PopulateRead);
    }
}

impl Deref for Map {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}
