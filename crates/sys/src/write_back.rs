//! Starts the disk's work early, so that a later sync has little to wait for.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;

/// Starts writing out what `file` has in the page cache. This makes nothing durable, and leaves
/// any failure for the next sync to report.
pub fn start_write_back(file: &File) {
    // SAFETY: it takes no pointer.
    unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
}

/// Calls [`start_write_back`] after each write, and so suits large ones.
pub struct WriteBack<'a>(pub &'a File);

impl Write for WriteBack<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect(|_| start_write_back(self.0))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
