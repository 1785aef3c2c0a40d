//! Finds and reads the files of another server's config, within limits.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::{self, Path, PathBuf};

use diagnostic::Diagnostic;

use crate::origin::HasOrigin;

/// Real configs nest two or three deep.
const MAX_INCLUDE_DEPTH: usize = 32;
/// Room for a million zones, each in a file of its own.
const MAX_FILES: usize = 1 << 20;
const MAX_TEXT_LEN: u64 = 256 << 20;

/// The chain of includes that leads to the file being read, and the sum of what was read.
#[derive(Default)]
pub(crate) struct OpenFiles {
    open: Vec<PathBuf>,
    files: usize,
    bytes: u64,
}

impl OpenFiles {
    /// The text of `path`, which counts as open until [`Self::close`].
    pub(crate) fn open(
        &mut self,
        path: &Path,
        include: Option<&impl HasOrigin>,
    ) -> Result<String, Diagnostic> {
        let fail = |message: String, advice| {
            let error = Diagnostic::error(message, advice);
            include.map_or_else(|| error.clone(), |include| include.place(error.clone()))
        };
        let shown = path.display();
        // Opening a pipe waits for its writer. Only the main config may be one, as in `<(...)`.
        if include.is_some() && path.metadata().is_ok_and(|it| it.file_type().is_fifo()) {
            return Err(fail(format!("{shown} is a pipe"), "include a file"));
        }
        let text =
            read_text(path).map_err(|error| fail(format!("cannot read {shown}: {error}"), ""))?;
        let real = path.canonicalize().unwrap_or_else(|_| path.into());
        (self.files, self.bytes) = (self.files + 1, self.bytes + text.len() as u64);
        if self.open.contains(&real) {
            return Err(fail(format!("{shown} includes itself"), "remove the loop"));
        } else if self.open.len() > MAX_INCLUDE_DEPTH
            || self.files > MAX_FILES
            || self.bytes > MAX_TEXT_LEN
        {
            return Err(fail("the includes go past a limit".into(), "see docs/limits.md"));
        }
        self.open.push(real);
        Ok(text)
    }

    pub(crate) fn close(&mut self) {
        self.open.pop();
    }
}

/// What the glob `patterns` match, in the first of `folders` where they match anything.
pub(crate) fn matching_files(
    folders: impl IntoIterator<Item = PathBuf>,
    patterns: &[String],
) -> Result<Vec<PathBuf>, String> {
    let options =
        glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let mut paths = Vec::new();
    for folder in folders {
        let folder = PathBuf::from(glob::Pattern::escape(&folder.to_string_lossy()));
        for pattern in patterns {
            let matches = glob::glob_with(&folder.join(pattern).to_string_lossy(), options);
            for path in matches.map_err(|error| error.msg)? {
                paths.push(path.map_err(|error| error.to_string())?);
            }
        }
        if !paths.is_empty() {
            break;
        }
    }
    Ok(paths)
}

pub(crate) fn read_text(path: &Path) -> io::Result<String> {
    read_text_up_to(path, MAX_TEXT_LEN)
}

/// Bytes that are not UTF-8 are replaced, as they mostly stand in comments.
pub(crate) fn read_text_up_to(path: &Path, limit: u64) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        return Err(io::Error::other(format!("it is larger than {} MiB", limit >> 20)));
    } else if bytes.contains(&0) {
        return Err(io::Error::other("it is binary or UTF-16, not plain text"));
    }
    let text = String::from_utf8_lossy(&bytes);
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// A server starts a relative path at the folder it is run in. That need not be ours, so the main
/// config's folder is tried too.
pub(crate) fn starting_folders(main: &Path) -> impl Iterator<Item = PathBuf> {
    [Path::new("."), &main.with_file_name(".")].map(path::absolute).into_iter().flatten()
}

/// The folder that the config `main` calls `name`, as an absolute path.
pub(crate) fn find_folder(main: &Path, name: &str) -> PathBuf {
    let places: Vec<_> = starting_folders(main).map(|folder| folder.join(name)).collect();
    let place = places.iter().find(|place| place.is_dir()).or(places.last());
    place.map(|place| place.components().collect()).unwrap_or_default()
}

/// The folder of the config `main`, as an absolute path.
pub(crate) fn folder_of(main: &Path) -> PathBuf {
    starting_folders(main).last().unwrap_or_default().components().collect()
}

/// A value for `file` that has no placeholder.
pub(crate) fn literal(path: &Path) -> String {
    path.to_string_lossy().replace('%', "%%")
}
