//! A file without a name, so that no crash can leave it behind. It is written once, and then mapped.

use std::fs::File;
use std::io::{self, Write};
use std::sync::atomic::Ordering::Relaxed;

use crate::{Budget, Error};

/// The kernel caches, and later maps, a file in pieces as large as its writes.
pub(crate) const WRITE_LEN: usize = 256 << 10;

pub(crate) struct SpillFile {
    file: File,
    usage: DiskUsage,
}

/// Counts towards [`Budget::spilled_bytes`] until it is dropped.
pub(crate) struct DiskUsage {
    budget: &'static Budget,
    bytes: u64,
}

impl SpillFile {
    pub(crate) fn create(budget: &'static Budget) -> Result<Self, Error> {
        let file = tempfile::tempfile_in(budget.folder()).map_err(|cause| failed(budget, cause))?;
        Ok(Self { file, usage: DiskUsage { budget, bytes: 0 } })
    }

    pub(crate) fn write(&mut self, bytes: &[u8]) -> Result<(), Error> {
        let (budget, len) = (self.usage.budget, bytes.len() as u64);
        self.ensure_room(len)?;
        self.usage.bytes += len;
        budget.spilled.fetch_add(len, Relaxed);
        let written = bytes.chunks(WRITE_LEN).try_for_each(|bytes| self.file.write_all(bytes));
        written.map_err(|cause| failed(budget, cause))
    }

    /// Spill files leave a third of the room, for what is made from them and for the journal.
    pub(crate) fn ensure_room(&self, more: u64) -> Result<(), Error> {
        let budget = self.usage.budget;
        let disk = rustix::fs::fstatvfs(&self.file).map_err(|it| failed(budget, it.into()))?;
        let spilled = budget.spilled_bytes();
        let room = disk.f_bavail.saturating_mul(disk.f_frsize).saturating_add(spilled);
        // A file system without a size reports no blocks.
        if disk.f_blocks > 0 && spilled + more > room / 3 * 2 {
            return Err(Error::NoRoom { folder: budget.folder(), needed: spilled + more, room });
        }
        Ok(())
    }

    pub(crate) fn map(self) -> Result<(sys::Map, DiskUsage), Error> {
        let map = sys::Map::sequential(&self.file);
        Ok((map.map_err(|cause| failed(self.usage.budget, cause))?, self.usage))
    }
}

impl DiskUsage {
    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }
}

impl Drop for DiskUsage {
    fn drop(&mut self) {
        self.budget.spilled.fetch_sub(self.bytes, Relaxed);
    }
}

fn failed(budget: &Budget, cause: io::Error) -> Error {
    Error::Spill { folder: budget.folder(), cause }
}
