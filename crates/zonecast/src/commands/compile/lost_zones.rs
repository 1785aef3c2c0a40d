//! Finds the zones that a new image would lack by accident: those of an emptied file or folder.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufRead, BufReader};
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
    let included: HashSet<_> = files.includes.iter().filter_map(|path| file_id(path)).collect();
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
    let file_name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let has_zone_affix = file_name.starts_with("db.")
        || [".zone", ".db", ".dns"].iter().any(|ending| file_name.ends_with(ending));
    let names_zone =
        |name: NameBuf| lost.contains(&name) || (has_zone_affix && name.label_count() > 1);
    load::name_of_file(path).is_some_and(names_zone) || has_no_records(path)
}

fn has_no_records(path: &Path) -> bool {
    let is_record = |line: Vec<u8>| !matches!(line.trim_ascii(), [] | [b';' | b'$' | 0, ..]);
    File::open(path)
        .is_ok_and(|file| !BufReader::new(file).split(b'\n').map_while(Result::ok).any(is_record))
}
