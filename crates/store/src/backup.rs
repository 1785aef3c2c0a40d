//! Copies the folder as it stands between two commits, while commits go on.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;
use std::sync::atomic::Ordering;

use crate::clean_stop::CleanStop;
use crate::disk::{Disk, Folder};
use crate::error::{Error, Result};
use crate::manifest;
use crate::recover::{BACKUP_MARKER, MARKER};
use crate::shared::Shared;

/// How much of a file is on the heap at a time.
const CHUNK_LEN: u64 = 4 << 20;

impl Shared {
    pub(crate) fn backup(&self, path: &Path, add: impl FnOnce() -> io::Result<()>) -> Result<()> {
        let failed = |cause| Error::io("back up into", path, cause);
        let is_new = !path.exists();
        let target = Folder::create(path)?;
        let (ours, theirs) = (self.disk.folder().canonicalize(), path.canonicalize());
        let is_inside = theirs.map_err(failed)?.starts_with(ours.map_err(failed)?);
        if is_inside || fs::read_dir(path).map_err(failed)?.next().is_some() {
            _ = is_new.then(|| fs::remove_dir(path));
            return Err(Error::BackupFolder(path.into()));
        }
        if !target.lock().map_err(failed)? {
            return Err(Error::Locked(path.into()));
        }
        let copied = self.copy_to(&target, || {
            add().map_err(failed)?;
            copy_folders(self.disk.folder(), path, false)
        });
        if copied.is_err() {
            for entry in fs::read_dir(path).into_iter().flatten().flatten() {
                _ = fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path()));
            }
        }
        copied
    }

    /// The manifest comes last, so that a copy which was cut short cannot pass for a whole one.
    pub(crate) fn copy_to(
        &self,
        target: &dyn Disk,
        copy_more: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        // On a full disk, the copy just has older timers.
        _ = self.flush_timers();
        let _reading = self.files_in_use.read_recursive();
        let writer = self.writer.lock();
        let end = writer.as_ref().ok_or(Error::Released)?.journal.end;
        let is_protected = self.is_protected.load(Ordering::Relaxed);
        let (mut files, state) = (self.disk.files()?, self.state.read());
        files.retain(|&(file, _)| state.needs(file));
        let manifest = state.manifest.clone();
        drop((state, writer));

        // Until the copy is whole, the marker keeps a server from starting afresh on it.
        write(target, MARKER, [])?;
        write(target, BACKUP_MARKER, [])?;
        copy_more()?;
        for (file, len) in files {
            let len = if file == end.file { end.offset } else { len };
            let chunk = |start: u64| self.disk.read_range(file, start..len.min(start + CHUNK_LEN));
            write(target, &file.to_string(), (0..len).step_by(CHUNK_LEN as usize).map(chunk))?;
        }
        let chunks = manifest.as_bytes().chunks(CHUNK_LEN as usize);
        write(target, manifest::TEMPORARY_NAME, chunks.map(|chunk| Ok(chunk.to_vec())))?;
        let publish = || {
            // This also syncs the names of the files above.
            CleanStop::at(end).save(target, None)?;
            target.rename(manifest::TEMPORARY_NAME, manifest::NAME)?;
            if !is_protected {
                target.remove(MARKER)?;
            }
            target.sync()
        };
        publish().map_err(|cause| Error::io("back up into", target.folder(), cause))
    }
}

fn write(
    target: &dyn Disk,
    name: &str,
    chunks: impl IntoIterator<Item = Result<Vec<u8>>>,
) -> Result<()> {
    let failed = |cause| Error::io("write", target.path(name), cause);
    let mut out = target.append(name).map_err(failed)?;
    for chunk in chunks {
        out.write_all(&chunk?).map_err(failed)?;
    }
    out.sync().map_err(failed)
}

/// Copies the subfolders, which hold what others keep beside the store, such as signing keys.
fn copy_folders(from: &Path, to: &Path, with_files: bool) -> Result<()> {
    let unreadable = |cause| Error::io("read", from, cause);
    for entry in fs::read_dir(from).map_err(unreadable)? {
        let entry = entry.map_err(unreadable)?;
        let (source, target) = (entry.path(), to.join(entry.file_name()));
        if target.exists() {
            continue;
        }
        let copy = || -> io::Result<bool> {
            let metadata = entry.metadata()?;
            // A state folder that is a file system of its own has this, which only root can read.
            let is_folder = metadata.is_dir() && entry.file_name() != "lost+found";
            if is_folder {
                DirBuilder::new().mode(metadata.mode() | 0o700).create(&target)?;
            } else if metadata.is_symlink() && source.is_dir() {
                std::os::unix::fs::symlink(source.canonicalize()?, &target)?;
            } else if source.is_file() && with_files {
                // This follows a link, whose target may be gone when the backup is needed.
                fs::copy(&source, &target)?;
                File::open(&target)?.sync_all()?;
            }
            Ok(is_folder)
        };
        match copy() {
            Ok(true) => copy_folders(&source, &target, true)?,
            Err(cause) if source.exists() => return Err(Error::io("copy", source, cause)),
            // A temporary file may be gone by now.
            Ok(false) | Err(_) => {}
        }
    }
    File::open(to).and_then(|to| to.sync_all()).map_err(|cause| Error::io("sync", to, cause))
}
