//! Reads the file by which a view changes a zone.

use std::path::Path;

use config::{FileTemplate, ZoneSettings};
use diagnostic::Diagnostic;
use wire::{Name, Rtype};

use crate::error::ZoneError;
use crate::manager::ZoneManager;
use crate::metadata::{FileRead, hash_stamps};
use crate::zone_config::{ConfigKind, ZoneConfig};

/// A view's sets are on the heap while they change, and are signed in one go.
const MAX_VIEW_FILE_SIZE: u64 = 64 << 20;

/// How the files in the `views` of a zone are read. Like the zone's own, those of a zone that is
/// no `[[zone]]` are `confined`.
pub fn view_file_options<'a>(
    apex: &'a Name,
    settings: &'a ZoneSettings,
    is_confined: bool,
) -> load::Options<'a> {
    load::Options {
        origin: load::Origin::Given(apex),
        include_base: settings.include_base.as_deref(),
        include_dirs: is_confined.then_some(&settings.include_dirs),
        max_size: Some(settings.max_zone_size.unwrap_or(u64::MAX).min(MAX_VIEW_FILE_SIZE)),
        is_partial: true,
        ..load::Options::default()
    }
}

/// Whether a view's set takes the place of the zone's `own`, or cannot stand beside it
/// (RFC 1034 §3.6.2).
pub fn is_displaced_by(own: Rtype, of_view: Rtype) -> bool {
    let is_cname = own == Rtype::CNAME || of_view == Rtype::CNAME;
    own == of_view || (is_cname && !own.may_accompany_cname() && !of_view.may_accompany_cname())
}

impl ZoneManager {
    /// Also gives the file's warnings.
    pub(crate) fn read_view_file(
        &self,
        apex: &Name,
        config: &ZoneConfig,
        file: &FileTemplate,
    ) -> Result<(zone::Zone, FileRead, Vec<Diagnostic>), ZoneError> {
        let path = file.path(apex);
        let load::Loaded { zone, files, diagnostics, .. } =
            self.load_view_file(apex, config, &path);
        let unread = || Diagnostic::error("the file cannot be read", "").in_file(&path);
        let zone = zone.map_err(|_| diagnostics.first_error().cloned().unwrap_or_else(unread))?;
        let read = FileRead {
            settings: config.read_hash(&path),
            stamps: Some(hash_stamps(&path, files.iter().map(|file| file.stamp))),
            includes: files.into_iter().skip(1).map(|file| file.path.into()).collect(),
        };
        Ok((zone, read, diagnostics.shown))
    }

    pub(crate) fn load_view_file(
        &self,
        apex: &Name,
        config: &ZoneConfig,
        path: &Path,
    ) -> load::Loaded {
        let options =
            view_file_options(apex, &config.settings, config.kind != ConfigKind::ZoneTable);
        self.environment.files.load(path, &options)
    }
}
