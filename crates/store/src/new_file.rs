//! Files that are being written, or that no commit names yet. Dropped, they leave nothing behind.

use std::collections::HashSet;
use std::fmt::Display;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use image::Image;
use parking_lot::Mutex;

use crate::disk::{Appender, Disk, FileId, Kind, MapImage};
use crate::error::{self, Error, Result};
use crate::manifest::{VERSION, preamble};

const HISTORY_MAGIC: [u8; 8] = *b"ZCASTHIS";
/// Whole, aligned writes of this size let the kernel cache and map a file with huge pages.
const WRITE_LEN: usize = 2 << 20;
/// A large file is synced this often, so that a commit never queues behind all of it at the disk.
const SYNC_LEN: u64 = 8 << 20;
/// A disk that was full has room again once this much is free beyond what had not fitted.
const ROOM_MARGIN: u64 = 64 << 10;

/// Numbers new files, and knows which are not yet named by the manifest or the journal.
pub(crate) struct PendingFiles {
    pub(crate) disk: Arc<dyn Disk>,
    inner: Mutex<Inner>,
}

#[derive(Default)]
struct Inner {
    last_number: u64,
    unnamed: HashSet<FileId>,
    /// Counts the releases of the folder. Another process may have deleted the files from before one.
    generation: u64,
    is_open: bool,
    /// The size of the write that last met a full disk.
    failed_len: Option<u64>,
}

impl PendingFiles {
    pub(crate) fn new(disk: Arc<dyn Disk>) -> Self {
        Self { disk, inner: Mutex::default() }
    }

    pub(crate) fn open(&self) {
        self.inner.lock().is_open = true;
    }

    /// Makes every write in progress fail.
    pub(crate) fn close(&self) {
        let mut inner = self.inner.lock();
        inner.is_open = false;
        inner.generation += 1;
        inner.unnamed.clear();
    }

    pub(crate) fn is_open(&self) -> bool {
        self.inner.lock().is_open
    }

    pub(crate) fn skip_numbers_to(&self, number: u64) {
        let mut inner = self.inner.lock();
        inner.last_number = inner.last_number.max(number);
    }

    pub(crate) fn next_id(&self, kind: Kind) -> FileId {
        let mut inner = self.inner.lock();
        inner.last_number = inner.last_number.wrapping_add(1);
        FileId { kind, number: inner.last_number }
    }

    pub(crate) fn holds(&self, file: FileId) -> bool {
        self.inner.lock().unnamed.contains(&file)
    }

    /// Describes a failure to write `len` bytes, and remembers a full disk.
    pub(crate) fn failed(&self, name: impl Display, len: u64, cause: io::Error) -> Error {
        if error::is_full(&cause) {
            self.inner.lock().failed_len = Some(len);
        }
        Error::io("write", self.disk.path(name), cause)
    }

    pub(crate) fn succeeded(&self, len: u64) {
        self.inner.lock().failed_len.take_if(|failed_len| len >= *failed_len);
    }

    pub(crate) fn is_full(&self) -> bool {
        if self.inner.lock().failed_len.is_some()
            && let Some(room) = self.disk.free_bytes().ok().and_then(|n| n.checked_sub(ROOM_MARGIN))
        {
            self.succeeded(room);
        }
        self.inner.lock().failed_len.is_some()
    }
}

/// A file that is deleted on drop, unless it was kept.
pub(crate) struct NewFile {
    pending_files: Arc<PendingFiles>,
    name: String,
    generation: u64,
    is_kept: AtomicBool,
}

impl NewFile {
    /// Called once the manifest or the journal names the file, or might.
    pub(crate) fn keep(&self) {
        self.is_kept.store(true, Ordering::Relaxed);
    }

    /// Whether the folder has been ours ever since the file was begun.
    pub(crate) fn is_current(&self) -> bool {
        self.pending_files.inner.lock().generation == self.generation
    }

    /// Puts the file in the place of `name`, durably.
    pub(crate) fn rename(self, name: &str) -> Result<()> {
        let renamed = self.pending_files.disk.rename(&self.name, name);
        renamed.map_err(|cause| self.pending_files.failed(name, 0, cause))?;
        self.keep();
        self.pending_files.disk.sync_names()
    }
}

impl Drop for NewFile {
    fn drop(&mut self) {
        if !*self.is_kept.get_mut() && self.is_current() {
            // A file that stays is deleted later, with the other unused ones.
            _ = self.pending_files.disk.remove(&self.name);
        }
        if let Some(file) = FileId::parse(&self.name) {
            self.pending_files.inner.lock().unnamed.remove(&file);
        }
    }
}

/// A synced and mapped image that no commit names yet.
pub(crate) struct NewImage {
    pub(crate) file: NewFile,
    pub(crate) id: FileId,
    pub(crate) image: Image,
}

impl NewImage {
    pub(crate) fn open(map: MapImage, id: FileId, output: Output) -> Result<Self> {
        let file = output.finish()?;
        let image = file.pending_files.disk.image_by(map, id)?;
        Ok(Self { file, id, image })
    }
}

/// Writes a [`NewFile`].
pub(crate) struct Output {
    out: Box<dyn Appender>,
    file: NewFile,
    buffer: Vec<u8>,
    len: u64,
}

impl Output {
    pub(crate) fn numbered(
        pending_files: &Arc<PendingFiles>,
        kind: Kind,
    ) -> Result<(FileId, Self)> {
        let id = pending_files.next_id(kind);
        let mut inner = pending_files.inner.lock();
        if !inner.is_open {
            return Err(Error::Released);
        }
        inner.unnamed.insert(id);
        // Under the lock, so that no file appears after the folder was released.
        let (generation, out) = (inner.generation, pending_files.disk.append(&id.to_string()));
        drop(inner);
        Ok((id, Self::new(pending_files, id.to_string(), generation, out)?))
    }

    /// A file of blobs.
    pub(crate) fn history(pending_files: &Arc<PendingFiles>) -> Result<(FileId, Self)> {
        let (file, mut output) = Self::numbered(pending_files, Kind::History)?;
        output.write_all(&preamble(HISTORY_MAGIC, VERSION)).map_err(unwrap)?;
        Ok((file, output))
    }

    /// A file with a fixed name. The caller keeps the folder from being released meanwhile.
    pub(crate) fn named(pending_files: &Arc<PendingFiles>, name: &str) -> Result<Self> {
        // An earlier file of this name may still be mapped, so it is not truncated.
        let out = match pending_files.disk.remove(name) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => pending_files.disk.append(name),
        };
        let generation = pending_files.inner.lock().generation;
        Self::new(pending_files, name.into(), generation, out)
    }

    fn new(
        pending_files: &Arc<PendingFiles>,
        name: String,
        generation: u64,
        out: io::Result<Box<dyn Appender>>,
    ) -> Result<Self> {
        let file = NewFile {
            pending_files: pending_files.clone(),
            name,
            generation,
            is_kept: false.into(),
        };
        let out = out.map_err(|cause| pending_files.failed(&file.name, 0, cause))?;
        Ok(Self { out, file, buffer: Vec::new(), len: 0 })
    }

    pub(crate) fn len(&self) -> u64 {
        self.len
    }

    /// Syncs the file's data. Its name is durable only after the folder's next sync.
    pub(crate) fn finish(mut self) -> Result<NewFile> {
        self.drain(&[], true).map_err(unwrap)?;
        self.file.pending_files.succeeded(self.len);
        Ok(self.file)
    }

    /// Writes the buffer, and then `more`.
    fn drain(&mut self, more: &[u8], sync: bool) -> io::Result<()> {
        if !self.file.is_current() {
            return Err(io::Error::other(Error::Released));
        }
        let written = self.out.write_all(&self.buffer).and_then(|()| self.out.write_all(more));
        self.buffer.clear();
        if !sync {
            self.out.start_write_back();
        }
        let synced = written.and_then(|()| if sync { self.out.sync() } else { Ok(()) });
        let NewFile { pending_files, name, .. } = &self.file;
        synced.map_err(|cause| io::Error::other(pending_files.failed(name, self.len, cause)))
    }
}

/// Its errors carry an [`Error`], which [`unwrap`] takes out again.
impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let len = bytes.len().min(WRITE_LEN - self.buffer.len());
        self.len += len as u64;
        let sync = self.len.is_multiple_of(SYNC_LEN);
        if len == WRITE_LEN {
            self.drain(&bytes[..len], sync)?;
        } else {
            self.buffer.extend_from_slice(&bytes[..len]);
            if self.buffer.len() == WRITE_LEN {
                self.drain(&[], sync)?;
            }
        }
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The error behind a failure to write to an [`Output`].
pub(crate) fn unwrap(error: io::Error) -> Error {
    error.downcast().unwrap_or_else(|cause| Error::io("compile", "the zone", cause))
}
