//! Tells a zone file that has lost its text from a stray file, such as a README.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use diagnostic::Diagnostic;

use crate::file_names::{is_hidden, name_of_file};

/// The error for a folder's file without an SOA, if it is named like a zone file and has no records.
/// The caller passes over a file that a zone includes.
pub fn emptied_zone_file(path: &Path) -> Option<Diagnostic> {
    (is_named_like_zone_file(path) && !is_hidden(path) && has_no_records(path)).then(|| {
        let advice = "restore the file; if it is no zone, delete it or move it to a subfolder";
        Diagnostic::error("the zone file has no records", advice).in_file(path)
    })
}

pub fn is_named_like_zone_file(path: &Path) -> bool {
    let file_name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let has_zone_affix = file_name.starts_with("db.")
        || [".zone", ".db", ".dns"].iter().any(|ending| file_name.ends_with(ending));
    has_zone_affix && name_of_file(path).is_some_and(|name| name.label_count() > 1)
}

/// A crash can leave a file full of zero bytes.
pub fn has_no_records(path: &Path) -> bool {
    let is_record = |line: Vec<u8>| !matches!(line.trim_ascii(), [] | [b';' | b'$' | 0, ..]);
    let lines = |file| BufReader::new(file).split(b'\n').map_while(Result::ok);
    // Opening a pipe would wait for a writer.
    path.is_file() && File::open(path).is_ok_and(|file| !lines(file).any(is_record))
}
