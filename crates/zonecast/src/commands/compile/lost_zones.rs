//! Finds the zones that a new image would lack by accident: those of an emptied file or folder.

use std::collections::HashSet;
use std::path::Path;

use diagnostic::{Diagnostic, Diagnostics};
use load::Content;
use wire::NameBuf;
use zone::ZoneRead;

use crate::output_file::{file_id, zones_missing_from};
use crate::sources::FilesRead;

pub(super) fn check(old_image: &Path, zones: &[Content], files: &FilesRead) -> Diagnostics {
    let mut errors = Diagnostics::default();
    if files.skipped.is_empty() && files.empty_folders.is_empty() {
        return errors;
    }
    let lost = zones_missing_from(old_image, zones.iter().map(ZoneRead::apex)).unwrap_or_default();
    let included = files.included_ids();
    let is_included = |path: &Path| file_id(path).is_some_and(|id| included.contains(&id));
    for path in files.skipped.iter().filter(|path| !is_included(path) && was_zone(path, &lost)) {
        let message = "the file is empty or has no SOA record, so the image would lack its zone";
        let advice = "restore the file; if it is no zone, delete it or move it to a subfolder";
        errors.push(Diagnostic::error(message, advice).in_file(path));
    }
    if let Some(zone) = lost.iter().min_by(|a, b| a.canonical_cmp(b)) {
        for folder in &files.empty_folders {
            let message = format!("the folder is empty, and the image would lose `{zone}`");
            let advice =
                "mount or restore the folder; if that is meant, delete the old image first";
            errors.push(Diagnostic::error(message, advice).in_file(folder));
        }
    }
    errors
}

/// Tells a zone file that has lost its SOA from a stray file, such as a README.
fn was_zone(path: &Path, lost: &HashSet<NameBuf>) -> bool {
    load::is_named_like_zone_file(path)
        || load::name_of_file(path).is_some_and(|name| lost.contains(&name))
        || load::has_no_records(path)
}
