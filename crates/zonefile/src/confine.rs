//! Opens files so that no symbolic link leads out of the folders that a zone may read.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, openat};
use rustix::io::Errno;

/// Opening a FIFO would otherwise wait for a writer.
const READ: OFlags =
    OFlags::RDONLY.union(OFlags::CLOEXEC).union(OFlags::NONBLOCK).union(OFlags::NOCTTY);

/// Each part of a missing file's path is resolved by itself, which takes quadratic time.
const MAX_PATH_PARTS: usize = 256;

/// Opens any file, without waiting.
pub(crate) fn open(path: &Path) -> io::Result<File> {
    Ok(openat(CWD, path, READ, Mode::empty())?.into())
}

/// Opens a zone's own file. Gives nothing for a link that [`resolve_zone_file`] refuses.
pub(crate) fn open_zone_file(path: &Path, include_dirs: &[PathBuf]) -> io::Result<Option<File>> {
    // A file that is no link takes this one call, as it would without confinement.
    match openat(CWD, path, READ | OFlags::NOFOLLOW, Mode::empty()) {
        Err(Errno::LOOP) => {
            // The error for a dangling link would tell which files exist outside.
            let real = resolve_zone_file(path, include_dirs).unwrap_or(None);
            real.as_deref().map(open_without_links).transpose()
        }
        opened => Ok(Some(opened?.into())),
    }
}

/// The real path of a zone's own file, if that lies in the file's folder or in `include_dirs`.
pub fn resolve_zone_file(path: &Path, include_dirs: &[PathBuf]) -> io::Result<Option<PathBuf>> {
    let path = std::path::absolute(path)?;
    let real = path.canonicalize()?;
    let folders = path.parent().into_iter().chain(include_dirs.iter().map(PathBuf::as_path));
    Ok(is_inside(&real, folders).then_some(real))
}

/// Opens an included file. Gives nothing if it lies outside `include_dirs`.
pub(crate) fn open_included(path: &Path, include_dirs: &[PathBuf]) -> io::Result<Option<File>> {
    let is_allowed = |real: &Path| is_inside(real, include_dirs.iter().map(PathBuf::as_path));
    if include_dirs.is_empty() || path.iter().count() > MAX_PATH_PARTS {
        return Ok(None);
    }
    let path = std::path::absolute(path)?;
    match path.canonicalize() {
        Ok(real) => is_allowed(&real).then(|| open_without_links(&real)).transpose(),
        // The error would tell the zone's author which files exist outside.
        Err(error) => {
            let folders = path.ancestors().collect::<Vec<_>>().into_iter().rev();
            let nearest = folders.map_while(|folder| folder.canonicalize().ok()).last();
            if nearest.is_some_and(|folder| is_allowed(&folder)) { Err(error) } else { Ok(None) }
        }
    }
}

fn is_inside<'a>(real: &Path, folders: impl Iterator<Item = &'a Path>) -> bool {
    folders.filter_map(|folder| folder.canonicalize().ok()).any(|folder| real.starts_with(folder))
}

/// Fails if a part of the resolved path has been swapped for a link since it was checked.
fn open_without_links(real: &Path) -> io::Result<File> {
    let step = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let mut folder = openat(CWD, "/", step, Mode::empty())?;
    let mut parts = real.iter();
    let name = parts.next_back().unwrap_or(OsStr::new("."));
    for part in parts {
        folder = openat(&folder, part, step, Mode::empty())?;
    }
    Ok(openat(&folder, name, READ | OFlags::NOFOLLOW, Mode::empty())?.into())
}
