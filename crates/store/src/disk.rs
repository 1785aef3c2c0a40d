//! The seam between the store and the file system, where tests inject faults.

use std::fmt;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::ops::{Deref, Range};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};

use budget::Budget;
use image::Image;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

pub(crate) type MapImage = fn(&File) -> std::result::Result<Image, image::Error>;
pub(crate) type Bytes = Box<dyn Deref<Target = [u8]> + Send + Sync>;

/// One folder. Data is durable after its file's `sync`, and names after the folder's.
pub trait Disk: Send + Sync {
    fn folder(&self) -> &Path;
    /// Returns false if another store has the lock.
    fn lock(&self) -> io::Result<bool>;
    fn unlock(&self) -> io::Result<()>;
    /// The name and length of each plain file in a subfolder, or with "" in the folder itself.
    /// Names include the subfolder. A missing subfolder is empty.
    fn list(&self, subfolder: &str) -> io::Result<Vec<(String, u64)>>;
    /// Opens a file to add to its end, and creates it if need be.
    fn append(&self, name: &str) -> io::Result<Box<dyn Appender>>;
    fn read(&self, name: &str, range: Range<u64>) -> io::Result<Vec<u8>>;
    /// Writes these bytes of a file again as they are, so that its next sync covers them.
    fn rewrite(&self, name: &str, range: Range<u64>) -> io::Result<()>;
    fn map(&self, name: &str) -> io::Result<Bytes>;
    fn open(&self, name: &str) -> io::Result<File>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
    fn free_bytes(&self) -> io::Result<u64>;
    /// The size of the files that have no name any more, and still take room.
    fn unlinked_bytes(&self) -> u64 {
        0
    }
    /// The salt for a new journal segment, which nobody who sends records can predict.
    fn salt(&self) -> u64;
}

pub trait Appender: Write + Send + Sync {
    fn truncate(&mut self, len: u64) -> io::Result<()>;
    fn sync(&mut self) -> io::Result<()>;
    /// A hint that a sync will come.
    fn start_write_back(&self) {}
}

impl dyn Disk + '_ {
    pub(crate) fn path(&self, name: impl fmt::Display) -> PathBuf {
        self.folder().join(name.to_string())
    }

    pub(crate) fn damaged(&self, name: impl fmt::Display, cause: impl Into<String>) -> Error {
        Error::Damaged { file: self.path(name), cause: cause.into() }
    }

    pub(crate) fn listing(&self, subfolder: &str) -> Result<Vec<(String, u64)>> {
        self.list(subfolder).map_err(|cause| Error::io("list", self.path(subfolder), cause))
    }

    /// The numbered files and their lengths, oldest first.
    pub(crate) fn files(&self) -> Result<Vec<(FileId, u64)>> {
        let parse = |(name, len): (String, u64)| Some((FileId::parse(&name)?, len));
        let mut files: Vec<_> = self.listing("")?.into_iter().filter_map(parse).collect();
        files.sort_unstable_by_key(|(file, _)| file.number);
        Ok(files)
    }

    pub(crate) fn read_range(&self, file: FileId, range: Range<u64>) -> Result<Vec<u8>> {
        self.read(&file.to_string(), range).map_err(|cause| Error::reading(self.path(file), cause))
    }

    pub(crate) fn image(&self, file: impl fmt::Display) -> Result<Image> {
        self.image_by(Image::open, file)
    }

    pub(crate) fn image_by(&self, map: MapImage, file: impl fmt::Display) -> Result<Image> {
        let opened = self.open(&file.to_string()).map_err(image::Error::Io);
        opened.and_then(|opened| map(&opened)).map_err(|error| match error {
            image::Error::Io(cause) => Error::reading(self.path(file), cause),
            image::Error::Newer(_) => Error::Newer(self.path(file)),
            image::Error::NotAnImage => self.damaged(file, "it is no zonecast image"),
            image::Error::Damaged(cause) => self.damaged(file, cause),
        })
    }

    pub(crate) fn sync_names(&self) -> Result<()> {
        self.sync().map_err(|cause| Error::io("sync", self.folder(), cause))
    }
}

/// Files of all kinds draw their numbers from one counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct FileId {
    pub(crate) kind: Kind,
    pub(crate) number: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Kind {
    Image,
    Journal,
    History,
    Delta,
}

impl FileId {
    pub(crate) fn parse(name: &str) -> Option<Self> {
        let number = name.split_once('.')?.0.parse().ok()?;
        let files = [Kind::Image, Kind::Journal, Kind::History, Kind::Delta]
            .map(|kind| Self { kind, number });
        files.into_iter().find(|file| file.to_string() == name)
    }
}

impl fmt::Display for FileId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let extension = match self.kind {
            Kind::Image => "zdb",
            Kind::Journal => "journal",
            Kind::History => "history",
            Kind::Delta => "delta",
        };
        write!(f, "{:08}.{extension}", self.number)
    }
}

/// A folder of the real file system.
pub struct Folder {
    path: PathBuf,
    handle: File,
}

impl Folder {
    /// Opens the folder, and creates it and its parents if need be.
    pub fn create(path: &Path) -> Result<Self> {
        let open = || {
            let absolute = std::path::absolute(path)?;
            let new_folders = absolute.ancestors().take_while(|folder| !folder.exists()).count();
            DirBuilder::new().recursive(true).mode(0o750).create(path)?;
            for parent in absolute.ancestors().skip(1).take(new_folders) {
                File::open(parent)?.sync_all()?;
            }
            Ok(Self { path: path.into(), handle: File::open(path)? })
        };
        open().map_err(|cause| Error::io("create the folder", path, cause))
    }
}

impl Disk for Folder {
    fn folder(&self) -> &Path {
        &self.path
    }

    fn lock(&self) -> io::Result<bool> {
        match self.handle.try_lock() {
            Ok(()) => Ok(true),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    fn unlock(&self) -> io::Result<()> {
        self.handle.unlock()
    }

    fn list(&self, subfolder: &str) -> io::Result<Vec<(String, u64)>> {
        let entries = match fs::read_dir(self.path.join(subfolder)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && !subfolder.is_empty() => {
                return Ok(Vec::new());
            }
            entries => entries?,
        };
        let mut files = Vec::new();
        for entry in entries {
            let entry = entry?;
            let name = Path::new(subfolder).join(entry.file_name());
            match (name.into_os_string().into_string(), fs::metadata(entry.path())) {
                (Ok(name), Ok(info)) if info.is_file() => files.push((name, info.len())),
                (_, Err(error)) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        Ok(files)
    }

    fn append(&self, name: &str) -> io::Result<Box<dyn Appender>> {
        Ok(Box::new(File::options().append(true).create(true).open(self.path.join(name))?))
    }

    fn read(&self, name: &str, range: Range<u64>) -> io::Result<Vec<u8>> {
        let file = File::open(self.path.join(name))?;
        // The range comes from another file's bytes, and must not size a buffer unchecked.
        if range.end > file.metadata()?.len() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let mut bytes = vec![0; (range.end - range.start) as usize];
        file.read_exact_at(&mut bytes, range.start)?;
        Ok(bytes)
    }

    fn rewrite(&self, name: &str, range: Range<u64>) -> io::Result<()> {
        let file = File::options().write(true).open(self.path.join(name))?;
        file.write_all_at(&self.read(name, range.clone())?, range.start)
    }

    fn map(&self, name: &str) -> io::Result<Bytes> {
        Ok(Box::new(sys::Map::open(&File::open(self.path.join(name))?)?))
    }

    fn open(&self, name: &str) -> io::Result<File> {
        File::open(self.path.join(name))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn sync(&self) -> io::Result<()> {
        self.handle.sync_all()
    }

    fn free_bytes(&self) -> io::Result<u64> {
        let info = rustix::fs::fstatvfs(&self.handle)?;
        Ok(info.f_bavail.saturating_mul(info.f_frsize))
    }

    fn unlinked_bytes(&self) -> u64 {
        let folder = self.path.canonicalize().unwrap_or_default();
        let is_ours = |path: &Path| {
            path.strip_prefix(&folder).ok().and_then(|name| FileId::parse(name.to_str()?)).is_some()
        };
        let mapped = sys::mapped_deleted_files().into_iter().filter(|(path, _)| is_ours(path));
        mapped.map(|(_, len)| len).sum::<u64>() + Budget::of_process().spilled_bytes()
    }

    fn salt(&self) -> u64 {
        RandomState::new().hash_one(())
    }
}

impl Appender for File {
    fn truncate(&mut self, len: u64) -> io::Result<()> {
        self.set_len(len)
    }

    fn sync(&mut self) -> io::Result<()> {
        self.sync_data()
    }

    fn start_write_back(&self) {
        sys::start_write_back(self);
    }
}
