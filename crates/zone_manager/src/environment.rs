//! All that the zone manager takes from the world besides its store. The simulation replaces it.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use zonefile::Stamp;

use crate::builds::Builds;
use crate::commands::{Commands, SystemCommands};
use crate::keystore::{KeyFolders, KeyStore};

#[derive(Clone)]
pub struct Environment {
    pub clock: Arc<dyn Clock>,
    pub files: Arc<dyn ZoneFiles>,
    pub keys: Arc<dyn KeyStore>,
    pub commands: Arc<dyn Commands>,
    /// Message ids come from it, so nobody must be able to guess it (RFC 5452 §9.2).
    pub random: fn() -> u64,
    /// The bytes of memory that the process may use.
    pub memory_limit: u64,
    pub builds: Builds,
}

pub trait Clock: Send + Sync {
    /// Seconds since 1970. It may jump.
    fn unix_time(&self) -> u64;
    /// Seconds since about the start of the process. It never jumps.
    fn steady_time(&self) -> u32;
}

#[derive(Clone, Copy)]
pub struct FileInfo {
    pub stamp: Stamp,
    pub is_folder: bool,
    /// Seconds since 1970.
    pub modified: u64,
}

pub trait ZoneFiles: Send + Sync {
    fn info(&self, path: &Path) -> io::Result<FileInfo>;
    /// The files of a folder that may hold zone text.
    fn list(&self, folder: &Path) -> io::Result<load::Listing>;
    fn load(&self, path: &Path, options: &load::Options<'_>) -> load::Loaded;
    /// The first bytes of a file, `len` at most.
    fn head(&self, path: &Path, len: u64) -> io::Result<Vec<u8>>;
    /// Makes a durable copy with the same mode.
    fn copy(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Puts what `write` writes in the place of `path`, atomically and durably, unless
    /// `may_replace` objects at the last moment. After an error the file is the old or the new one.
    /// Gives the new file's stamp, unless someone has edited it already.
    fn replace(
        &self,
        path: &Path,
        write: &dyn Fn(&mut dyn Write) -> io::Result<()>,
        may_replace: &dyn Fn() -> io::Result<()>,
    ) -> io::Result<Option<Stamp>>;
    fn remove(&self, path: &Path) -> io::Result<()>;
}

impl Environment {
    /// The real machine, whose steady time counts from `start`.
    pub fn system(start: Instant) -> Self {
        Self {
            clock: Arc::new(SystemClock(start)),
            files: Arc::new(SystemFiles),
            keys: Arc::new(KeyFolders::default()),
            commands: Arc::new(SystemCommands),
            random: || getrandom::u64().expect("the kernel gives random bytes"),
            memory_limit: sys::memory_limit(),
            builds: Builds::default(),
        }
    }
}

struct SystemClock(Instant);

impl Clock for SystemClock {
    fn unix_time(&self) -> u64 {
        SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs())
    }

    fn steady_time(&self) -> u32 {
        self.0.elapsed().as_secs() as u32
    }
}

struct SystemFiles;

impl ZoneFiles for SystemFiles {
    fn info(&self, path: &Path) -> io::Result<FileInfo> {
        let file = fs::metadata(path)?;
        let modified = file.mtime().try_into().unwrap_or(0);
        Ok(FileInfo { stamp: Stamp::of(&file), is_folder: file.is_dir(), modified })
    }

    fn list(&self, folder: &Path) -> io::Result<load::Listing> {
        load::Listing::of(folder)
    }

    fn load(&self, path: &Path, options: &load::Options<'_>) -> load::Loaded {
        load::load(path, options)
    }

    fn head(&self, path: &Path, len: u64) -> io::Result<Vec<u8>> {
        let mut head = Vec::new();
        // Opening a pipe would wait for a writer.
        if fs::metadata(path)?.is_file() {
            File::open(path)?.take(len).read_to_end(&mut head)?;
        }
        Ok(head)
    }

    fn copy(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut original = File::open(from)?;
        load::replace_file(to, |copy| {
            copy.set_permissions(original.metadata()?.permissions())?;
            io::copy(&mut original, copy).map(drop)
        })
    }

    fn replace(
        &self,
        path: &Path,
        write: &dyn Fn(&mut dyn Write) -> io::Result<()>,
        may_replace: &dyn Fn() -> io::Result<()>,
    ) -> io::Result<Option<Stamp>> {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let modified = load::replace_file(path, |file| {
            let mut out = BufWriter::new(&*file);
            write(&mut out)?;
            out.flush()?;
            // The sync comes first, so that little time passes between the check and the rename.
            file.sync_all()?;
            may_replace()?;
            file.metadata()?.modified()
        })?;
        let file = fs::metadata(path)?;
        Ok((file.modified()? == modified).then(|| Stamp::of(&file)))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }
}
