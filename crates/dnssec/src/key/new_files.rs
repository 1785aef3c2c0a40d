//! Writes key files so that a crash leaves each key whole, or plainly unfinished.
//!
//! All files are first written and synced under temporary names. That of `STEM.key` is
//! `STEM.pending`, and it is renamed last, once the other renames are synced. So a `.private` file
//! with a `.pending` and no `.key` has never been used, while one with neither has lost its `.key`.

use std::fs::{self, File, Metadata, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, flock};
use tempfile::TempPath;

use super::files;
use super::listing::Listing;
use crate::Error;

/// No longer than `private`, so that it fits wherever a key's name does.
const PENDING: &str = "pending";
const TEMPORARY_PREFIX: &str = ".zonecast-key-";
/// From this many files on, syncing their whole file system is faster than syncing each.
const FILES_FOR_ONE_SYNC: usize = 32;
/// A file causes up to three events at a time, and the kernel queues 16,384 by default.
const FILES_BETWEEN_READS: usize = 256;

/// An open key folder. Its shared lock tells other processes that its temporary files are in use.
struct Writer<'a> {
    path: &'a Path,
    folder: File,
    /// Whom new files are given to, if that is not who makes them.
    owner: Option<(u32, u32)>,
}

/// Stores new files. After a failure none is left, since a key that may not be on the disk must
/// not be found and used by the next attempt.
pub(super) fn create_all(listing: &Listing, files: &[(PathBuf, String)]) -> Result<(), Error> {
    create_folder(listing)?;
    let mut change = listing.begin_change(stems(files))?;
    let writer = Writer::open(&listing.path)?;
    let are_few = files.len() < FILES_FOR_ONE_SYNC;
    let (mut public, mut others) = (Vec::new(), Vec::new());
    for chunk in files.chunks(FILES_BETWEEN_READS) {
        for (path, text) in chunk {
            let is_public = path.extension().is_some_and(|it| it == "key");
            let name = is_public.then(|| path.with_extension(PENDING));
            let file = writer.write(path, name, text, writer.owner, are_few)?;
            if is_public { &mut public } else { &mut others }.push((file, path));
        }
        change.read_events();
    }
    if !are_few {
        rustix::fs::syncfs(&writer.folder).map_err(|it| Error::io(writer.path)(it.into()))?;
    }
    let mut created = Vec::new();
    let mut rename = |files: Vec<(TempPath, &PathBuf)>| {
        for (file, path) in files {
            file.persist_noclobber(path).map_err(|failure| Error::io(path)(failure.error))?;
            created.push(path.clone());
            if created.len() % FILES_BETWEEN_READS == 0 {
                change.read_events();
            }
        }
        writer.sync()
    };
    let renamed = rename(others).and_then(|()| rename(public));
    renamed.inspect_err(|_| created.iter().for_each(|path| _ = fs::remove_file(path)))?;
    change.is_done = true;
    Ok(())
}

/// Replaces files one by one, and keeps their owners.
pub(super) fn replace_all(listing: &Listing, files: &[(PathBuf, String)]) -> Result<(), Error> {
    let _change = listing.begin_change(stems(files))?;
    let writer = Writer::open(&listing.path)?;
    for (path, text) in files {
        let owner = fs::metadata(path).map_or(writer.owner, |old| other_owner(&old));
        let file = writer.write(path, None, text, owner, true)?;
        file.persist(path).map_err(|failure| Error::io(path)(failure.error))?;
    }
    writer.sync()
}

pub(super) fn rename(listing: &Listing, stem: &str, from: &Path, to: &Path) -> Result<(), Error> {
    let _change = listing.begin_change(vec![stem.into()])?;
    fs::rename(from, to).map_err(Error::io(from))?;
    Writer::open(&listing.path)?.sync()
}

/// A crash must not take away the folder of a key that has signed. Whoever made a folder that is
/// still empty may not have synced its name, so that is done here too.
pub(super) fn create_folder(listing: &Listing) -> Result<(), Error> {
    let (path, is_empty) = (&listing.path, listing.stems()?.is_empty());
    if is_empty {
        let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(path);
        made.and_then(|()| sync_parents(path)).map_err(Error::io(path))?;
    }
    Ok(())
}

/// Whether the key with this `.key` file is being stored, or was when its writer crashed.
pub(super) fn is_unfinished(public: &Path) -> bool {
    public.with_extension(PENDING).exists() && is_missing(public)
}

pub(super) fn is_missing(path: &Path) -> bool {
    path.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound)
}

pub(super) fn is_temporary(name: &str) -> bool {
    let is_pending = |(stem, extension)| extension == PENDING && files::zone_of(stem).is_some();
    name.starts_with(TEMPORARY_PREFIX) || name.rsplit_once('.').is_some_and(is_pending)
}

/// Removes the temporary files of these `names` and the keys that they leave unfinished, unless a
/// writer is at work. What cannot be removed does no harm.
pub(super) fn remove_leftovers(folder: &Path, names: &mut Vec<String>) {
    if names.is_empty() {
        return;
    }
    let Ok(locked) = File::open(folder) else { return };
    if flock(&locked, FlockOperation::NonBlockingLockExclusive).is_err() {
        return;
    }
    let (mut paths, mut private) =
        (Vec::from_iter(names.drain(..).map(|it| folder.join(it))), Vec::new());
    for path in paths.iter().filter(|path| is_unfinished(&path.with_extension("key"))) {
        let _ = fs::remove_file(path.with_extension("state"));
        let _ = fs::remove_file(path.with_extension("private"));
        private.push(path.with_extension("private"));
    }
    // A `.private` file that outlived its `.pending` would pass for a key that has lost its `.key`.
    if locked.sync_all().is_ok() && private.iter().all(|path| is_missing(path)) {
        paths.drain(..).for_each(|path| _ = fs::remove_file(path));
    }
}

impl<'a> Writer<'a> {
    fn open(path: &'a Path) -> Result<Self, Error> {
        let folder = File::open(path).map_err(Error::io(path))?;
        // Whoever holds the lock removes only files that it has listed before.
        let _ = flock(&folder, FlockOperation::NonBlockingLockShared);
        let owner = other_owner(&folder.metadata().map_err(Error::io(path))?);
        Ok(Self { path, folder, owner })
    }

    /// Writes what is to become the file at `path`, under `name` or else a random one.
    fn write(
        &self,
        path: &Path,
        name: Option<PathBuf>,
        text: &str,
        owner: Option<(u32, u32)>,
        syncs: bool,
    ) -> Result<TempPath, Error> {
        let write = || {
            let (mut file, name) = match name {
                Some(name) => {
                    let file =
                        OpenOptions::new().write(true).create_new(true).mode(0o600).open(&name)?;
                    (file, TempPath::try_from_path(name)?)
                }
                None => tempfile::Builder::new()
                    .prefix(TEMPORARY_PREFIX)
                    .tempfile_in(self.path)?
                    .into_parts(),
            };
            if path.extension().is_none_or(|it| it != "private") {
                file.set_permissions(Permissions::from_mode(0o644))?;
            }
            // What root writes must stay readable by the daemon's user. Nobody else can do this.
            if let Some((user, group)) = owner {
                let _ = fchown(&file, Some(user), Some(group));
            }
            file.write_all(text.as_bytes())?;
            if syncs {
                file.sync_all()?;
            }
            Ok(name)
        };
        write().map_err(Error::io(path))
    }

    fn sync(&self) -> Result<(), Error> {
        self.folder.sync_all().map_err(Error::io(self.path))
    }
}

fn other_owner(file: &Metadata) -> Option<(u32, u32)> {
    let ours = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    Some((file.uid(), file.gid())).filter(|&owner| owner != ours)
}

fn stems(files: &[(PathBuf, String)]) -> Vec<String> {
    let mut stems = Vec::from_iter(files.iter().filter_map(|(path, _)| path.file_stem()?.to_str()));
    stems.dedup();
    stems.into_iter().map(String::from).collect()
}

/// Syncs the folders above `folder` on its file system, any of which may be new.
fn sync_parents(folder: &Path) -> io::Result<()> {
    let (folder, device) = (folder.canonicalize()?, folder.metadata()?.dev());
    for parent in folder.ancestors().skip(1) {
        match File::open(parent) {
            Ok(parent) if parent.metadata()?.dev() == device => parent.sync_all()?,
            // A folder that this user may not read was not made by this user.
            Err(error) if error.kind() != ErrorKind::PermissionDenied => return Err(error),
            _ => break,
        }
    }
    Ok(())
}
