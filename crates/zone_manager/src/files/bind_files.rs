//! Looks for BIND's journals and signed zones beside the files of zones that are new here.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use load::{BIND_ENDINGS, BindFiles, with_ending};
use zone::ZoneRead;

use crate::files::read::ZoneFile;
use crate::manager::ZoneManager;

/// From this many new zones in one folder on, listing it costs less than asking for each name.
const FILES_FOR_ONE_LISTING: usize = 200;

impl ZoneManager {
    /// Settles [`ZoneFile::has_bind_files`] wherever a listing is the cheaper way.
    pub(super) fn list_bind_files<'a>(&self, files: impl Iterator<Item = &'a mut ZoneFile>) {
        let mut folders = HashMap::<PathBuf, Vec<_>>::new();
        for file in files.filter(|file| file.has_bind_files.is_none()) {
            let folder = file.path.parent().unwrap_or(Path::new(""));
            folders.entry(folder.into()).or_default().push(file);
        }
        for (folder, files) in folders.into_iter().filter(|it| it.1.len() >= FILES_FOR_ONE_LISTING)
        {
            let Ok(listing) = self.environment.files.list(&folder) else { continue };
            for file in files {
                file.has_bind_files = Some(listing.with_bind_files.contains(&file.path));
            }
        }
    }

    pub(super) fn read_bind_files(&self, file: &ZoneFile, zone: &dyn ZoneRead) -> BindFiles {
        let exists = |ending| self.stamp(&with_ending(&file.path, ending)).is_some();
        let settings = &file.config.settings;
        let is_due = !settings.is_secondary()
            && file.has_bind_files.unwrap_or_else(|| BIND_ENDINGS.into_iter().any(exists));
        match is_due {
            true => BindFiles::beside(&file.path, zone, settings.dnssec.is_some()),
            false => BindFiles::default(),
        }
    }
}
