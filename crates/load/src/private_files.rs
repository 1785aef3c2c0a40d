//! Keeps a source from publishing the file of a private `[[zone]]` under another zone's name.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use diagnostic::Diagnostic;
use wire::{Name, NameBuf};

/// The files of the private `[[zone]]`s, known by what they are and not by their paths.
#[derive(Default)]
pub struct PrivateFiles {
    /// By inode, the device and the zone of each file.
    files: HashMap<u64, Vec<(u64, NameBuf)>>,
    /// All `[[zone]]`s, if any is private. No source serves these names.
    configured: HashSet<NameBuf>,
}

impl PrivateFiles {
    pub fn new<'a>(
        private: impl Iterator<Item = (&'a Name, impl AsRef<Path>)>,
        configured: impl Iterator<Item = &'a Name>,
    ) -> Self {
        let mut files = HashMap::<_, Vec<_>>::new();
        for (apex, path) in private {
            if let Ok(file) = fs::metadata(path) {
                files.entry(file.ino()).or_default().push((file.dev(), apex.into()));
            }
        }
        let configured = configured.take_while(|_| !files.is_empty()).map(Into::into).collect();
        Self { files, configured }
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// Why a source may not serve the file at `path` as the zone `apex`. The caller knows the
    /// `inode` already, so that a file that is not private costs no system call.
    pub fn refusal(&self, path: &Path, inode: u64, apex: &Name) -> Option<Diagnostic> {
        let candidates = self.files.get(&inode).filter(|_| !self.configured.contains(apex))?;
        let device = fs::metadata(path).ok().map(|file| file.dev());
        let (_, owner) = candidates.iter().find(|it| device.is_none_or(|device| device == it.0))?;
        let message = format!(
            "this is the file of the private zone `{owner}`, and the source would publish it as \
             `{apex}`"
        );
        let advice = "if it is a link, remove it; or else correct the `name` of the [[zone]], or \
            move the file out of the source";
        Some(Diagnostic::error(message, advice).in_file(path))
    }
}
