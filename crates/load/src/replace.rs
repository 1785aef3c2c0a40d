//! Atomic replacement of a file, so that no reader sees it half written.

use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

/// The new files that [`replace_file`] is writing.
static UNFINISHED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// For a process that is about to end. No further file is begun while the result lives.
pub fn remove_unfinished_files() -> impl Sized {
    let paths = UNFINISHED.lock();
    paths.iter().for_each(|path| _ = fs::remove_file(path));
    paths
}

/// Lists a path in [`UNFINISHED`] until it is dropped.
struct Unfinished(PathBuf);

impl Drop for Unfinished {
    fn drop(&mut self) {
        UNFINISHED.lock().retain(|path| *path != self.0);
    }
}

/// Has `write` fill a new file beside `path`, syncs it, and renames it to `path`. On any
/// failure the old file stays and the new one goes. A kill leaves the new one behind, under a
/// hidden name that folder sources and config includes pass over.
///
/// A link is followed, and the old file's mode, owner and group are kept. A device or a pipe, such
/// as `/dev/null`, is written to and never replaced.
///
/// Only a privileged process may give a file away. Any other still replaces the file, as NSD, Knot
/// and BIND do, and logs a warning that the owner has changed.
pub fn replace_file<T, E: From<io::Error>>(
    path: &Path,
    write: impl FnOnce(&mut File) -> Result<T, E>,
) -> Result<T, E> {
    let old = fs::metadata(path).ok();
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        return write(&mut File::options().write(true).open(path)?);
    }
    let path = if old.is_some() { fs::canonicalize(path) } else { std::path::absolute(path) }?;
    let folder = path.parent().ok_or(io::Error::from(io::ErrorKind::IsADirectory))?;
    let folder_file = File::open(folder)?;
    // Until the new file has the old one's mode, nobody else may open it.
    let mode = Permissions::from_mode(if old.is_some() { 0o600 } else { 0o666 });
    let (mut builder, mut unfinished) = (tempfile::Builder::new(), UNFINISHED.lock());
    let mut new =
        builder.prefix(".zonecast-").suffix(".tmp").permissions(mode).tempfile_in(folder)?;
    unfinished.push(new.path().into());
    drop(unfinished);
    let _unfinished = Unfinished(new.path().into());
    let mut owner_change = None;
    if let Some(old) = &old {
        owner_change = copy_owner(old, new.as_file())?;
        new.as_file().set_permissions(old.permissions())?;
    }
    let result = write(new.as_file_mut())?;
    new.as_file().sync_all()?;
    new.persist(&path).map_err(|failure| failure.error)?;
    if let Some(change) = owner_change {
        tracing::warn!("{}: {change}", path.display());
    }
    folder_file.sync_all()?;
    Ok(result)
}

/// Gives `file` the owner and group of `old`. Describes the change if that is not permitted.
fn copy_owner(old: &Metadata, file: &File) -> io::Result<Option<String>> {
    let (uid, gid, created) = (old.uid(), old.gid(), file.metadata()?);
    // Two calls, since any member of the group may set the group, but only root the owner.
    let group = if created.gid() == gid { Ok(()) } else { fchown(file, None, Some(gid)) };
    let owner = if created.uid() == uid { Ok(()) } else { fchown(file, Some(uid), None) };
    let Err(error) = owner.and(group) else { return Ok(None) };
    let new = file.metadata()?;
    Ok(Some(format!(
        "the file's owner changed from {uid}:{gid} to {}:{}, since zonecast may not keep it: \
         {error}; if others edit the file, let them write it through a group that they share \
         with zonecast's user",
        new.uid(),
        new.gid()
    )))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn what_a_kill_would_leave_is_hidden_from_folder_sources() {
        let folder = tempfile::tempdir().unwrap();
        let names = || -> Vec<String> {
            let entries = fs::read_dir(&folder).unwrap();
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
        };
        let look = |_: &mut File| crate::list_folder(folder.path()).map(|zones| (names(), zones));
        let (during, zones) = replace_file(&folder.path().join("a.zone"), look).unwrap();
        assert!(matches!(&during[..], [name] if name.starts_with('.')), "{during:?}");
        assert!(zones.is_empty(), "{zones:?}");
        assert_eq!(names(), ["a.zone"]);
    }

    #[test]
    fn failure_leaves_the_old_file_alone_and_success_keeps_its_mode_and_links() {
        let folder = tempfile::tempdir().unwrap();
        let (path, link) = (folder.path().join("file"), folder.path().join("link"));
        fs::write(&path, "old").unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o640)).unwrap();
        std::os::unix::fs::symlink(&path, &link).unwrap();

        let fail =
            |file: &mut File| file.write_all(b"half").and(Err::<(), _>(io::Error::other("")));
        assert!(replace_file(&link, fail).is_err());
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);

        replace_file(&link, |file| file.write_all(b"new")).unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"new");
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o640);
    }

    #[test]
    #[ignore = "needs root"]
    fn another_users_file_keeps_its_owner_and_group() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        fs::write(&path, "old").unwrap();
        std::os::unix::fs::chown(&path, Some(1234), Some(5678)).unwrap();
        replace_file(&path, |file| file.write_all(b"new")).unwrap();
        let new = fs::metadata(&path).unwrap();
        assert_eq!((new.uid(), new.gid(), fs::read(&path).unwrap()), (1234, 5678, b"new".into()));
    }
}
