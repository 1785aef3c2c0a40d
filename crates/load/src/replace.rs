//! Writing a file so that it is never seen half done.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Mode, OFlags, linkat};

/// Has `write` fill a new file beside `path`, syncs it, and renames it to `path`. On any
/// failure the old file stays and the new one goes.
///
/// A link is followed, and the permissions of the old file are kept. A device or a pipe, such as
/// `/dev/null`, is written to and never replaced.
pub fn replace_file<T, E: From<io::Error>>(
    path: &Path,
    write: impl FnOnce(&mut File) -> Result<T, E>,
) -> Result<T, E> {
    let old = fs::metadata(path).ok();
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        return write(&mut File::options().write(true).open(path)?);
    }
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let folder = path.parent().ok_or(io::Error::from(io::ErrorKind::IsADirectory))?;
    let folder_file = File::open(folder)?;
    let mut hidden = tempfile::Builder::new();
    hidden.prefix(".zonecast-").suffix(".tmp").permissions(Permissions::from_mode(0o666));
    let (mut file, name) = match nameless_file(folder) {
        Some(file) => (file, None),
        None => {
            hidden.tempfile_in(folder).map(|new| new.into_parts()).map(|(f, n)| (f, Some(n)))?
        }
    };
    if let Some(old) = old {
        file.set_permissions(old.permissions())?;
    }
    let result = write(&mut file)?;
    file.sync_all()?;
    let link = |to: &Path| Ok(linkat(CWD, in_proc(&file), CWD, to, AtFlags::SYMLINK_FOLLOW)?);
    let name = match name {
        Some(name) => name,
        None => hidden.make_in(folder, link)?.into_temp_path(),
    };
    name.persist(&path).map_err(|failure| failure.error)?;
    folder_file.sync_all()?;
    Ok(result)
}

/// A file that goes with the process, however that ends. Some file systems have none, and naming
/// it later needs `/proc`.
fn nameless_file(folder: &Path) -> Option<File> {
    let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(folder, flags, Mode::from(0o666)).ok()?);
    fs::metadata(in_proc(&file)).is_ok().then_some(file)
}

fn in_proc(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_kill_while_writing_would_leave_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let names = || fs::read_dir(&folder).map(Iterator::count);
        let meanwhile = replace_file(&folder.path().join("file"), |_| names()).unwrap();
        let expected = usize::from(nameless_file(folder.path()).is_none());
        assert_eq!((meanwhile, names().unwrap()), (expected, 1));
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
}
