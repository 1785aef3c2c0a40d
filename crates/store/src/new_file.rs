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

/// Whole, aligned writes of this size let the kernel cache and map a file with huge pages.
const WRITE_LEN: usize = 2 << 20;
/// A large file is synced this often, so that a commit never queues behind all of it at the disk.
const SYNC_LEN: u64 = 32 << 20;
/// A disk that was full has room again once this much is free beyond what had not fitted.
const ROOM_MARGIN: u64 = 64 << 10;

/// Numbers new files, and knows which are not yet named by the manifest or the journal.
pub(crate) struct Nursery {
    pub(crate) disk: Arc<dyn Disk>,
    inner: Mutex<Inner>,
}

#[derive(Default)]
struct Inner {
    last_number: u64,
    unnamed: HashSet<FileId>,
    /// Counts the releases of the folder. Another process may have deleted an earlier term's files.
    term: u64,
    is_open: bool,
    /// The size of the write that last met a full disk.
    shortage: Option<u64>,
}

impl Nursery {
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
        inner.term += 1;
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
            self.inner.lock().shortage = Some(len);
        }
        Error::io("write", self.disk.path(name), cause)
    }

    pub(crate) fn succeeded(&self, len: u64) {
        self.inner.lock().shortage.take_if(|shortage| len >= *shortage);
    }

    pub(crate) fn is_full(&self) -> bool {
        if self.inner.lock().shortage.is_some()
            && let Some(room) = self.disk.free_bytes().ok().and_then(|n| n.checked_sub(ROOM_MARGIN))
        {
            self.succeeded(room);
        }
        self.inner.lock().shortage.is_some()
    }
}

/// A file that is deleted on drop, unless it was kept.
pub(crate) struct NewFile {
    nursery: Arc<Nursery>,
    name: String,
    term: u64,
    is_kept: AtomicBool,
}

impl NewFile {
    /// Called once the manifest or the journal names the file, or might.
    pub(crate) fn keep(&self) {
        self.is_kept.store(true, Ordering::Relaxed);
    }

    /// Whether the folder has been ours ever since the file was begun.
    pub(crate) fn is_current(&self) -> bool {
        self.nursery.inner.lock().term == self.term
    }

    /// Puts the file in the place of `name`, durably.
    pub(crate) fn rename(self, name: &str) -> Result<()> {
        let renamed = self.nursery.disk.rename(&self.name, name);
        renamed.map_err(|cause| self.nursery.failed(name, 0, cause))?;
        self.keep();
        self.nursery.disk.sync_names()
    }
}

impl Drop for NewFile {
    fn drop(&mut self) {
        if !*self.is_kept.get_mut() && self.is_current() {
            // What stays is swept up later.
            _ = self.nursery.disk.remove(&self.name);
        }
        if let Some(file) = FileId::parse(&self.name) {
            self.nursery.inner.lock().unnamed.remove(&file);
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
        let image = file.nursery.disk.image_by(map, id)?;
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
    pub(crate) fn numbered(nursery: &Arc<Nursery>, kind: Kind) -> Result<(FileId, Self)> {
        let id = nursery.next_id(kind);
        let mut inner = nursery.inner.lock();
        if !inner.is_open {
            return Err(Error::Released);
        }
        inner.unnamed.insert(id);
        // Under the lock, so that no file appears after the folder was released.
        let (term, out) = (inner.term, nursery.disk.append(&id.to_string()));
        drop(inner);
        Ok((id, Self::new(nursery, id.to_string(), term, out)?))
    }

    /// A file with a fixed name. The caller keeps the folder from being released meanwhile.
    pub(crate) fn draft(nursery: &Arc<Nursery>, name: &str) -> Result<Self> {
        // An earlier draft may still be mapped, so it is not truncated.
        let out = match nursery.disk.remove(name) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => nursery.disk.append(name),
        };
        let term = nursery.inner.lock().term;
        Self::new(nursery, name.into(), term, out)
    }

    fn new(
        nursery: &Arc<Nursery>,
        name: String,
        term: u64,
        out: io::Result<Box<dyn Appender>>,
    ) -> Result<Self> {
        let file = NewFile { nursery: nursery.clone(), name, term, is_kept: false.into() };
        let out = out.map_err(|cause| nursery.failed(&file.name, 0, cause))?;
        Ok(Self { out, file, buffer: Vec::new(), len: 0 })
    }

    pub(crate) fn len(&self) -> u64 {
        self.len
    }

    /// Syncs the file's data. Its name is durable only after the folder's next sync.
    pub(crate) fn finish(mut self) -> Result<NewFile> {
        self.drain(&[], true).map_err(unwrap)?;
        self.file.nursery.succeeded(self.len);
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
        let NewFile { nursery, name, .. } = &self.file;
        synced.map_err(|cause| io::Error::other(nursery.failed(name, self.len, cause)))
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
