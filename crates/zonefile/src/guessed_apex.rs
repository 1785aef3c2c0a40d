//! Finds a zone whose name was taken from its file's name alone, and is probably the wrong one.

use std::path::Path;

use wire::Name;
use zone::{Finding, Place};

/// These end the names of files, and are no top-level domains.
const FILE_ENDINGS: &[&str] = &[
    "backup", "bak", "cfg", "conf", "config", "external", "forward", "fw", "master", "old", "orig",
    "primary", "reverse", "tmp", "zon", "zones",
];
/// A name such as `example.org.host` was probably meant to end at one of these.
const TOP_LEVELS: &[&str] = &["arpa", "com", "net", "org"];
/// People put whole names under these, for tests and for policy zones.
const PRIVATE_TOP_LEVELS: &[&str] = &["example", "invalid", "lan", "local", "rpz", "test"];
/// A file's name loses these, although they are likely first labels too.
const DOUBTFUL_PREFIXES: &[&str] = &["zone", "named"];

pub(crate) fn warning(path: &Path, apex: &Name) -> Option<Finding> {
    let file = path.file_name()?.to_str()?.to_ascii_lowercase();
    let zone = apex.to_lowercase().to_string();
    let zone = zone.strip_suffix('.')?;
    let other = with_prefix(&file, zone).or_else(|| without_ending(zone))?;
    let message =
        format!("the file's name is read as the zone `{apex}`, but may also mean `{other}.`");
    let advice = format!(
        "name the file `{other}.zone` if that zone is meant; otherwise start it with `$ORIGIN {apex}`"
    );
    Some(Finding::warning(Place::NOWHERE, message, advice))
}

fn with_prefix<'a>(file: &'a str, zone: &str) -> Option<&'a str> {
    let (prefix, rest) = file.split_once('.')?;
    (rest == zone && DOUBTFUL_PREFIXES.contains(&prefix)).then_some(file)
}

fn without_ending(zone: &str) -> Option<&str> {
    let (rest, last) = zone.rsplit_once('.')?;
    let (_, before) = rest.rsplit_once('.')?;
    // A country's domain has registries such as `com.au`.
    let may_follow_top_level = last.len() == 2 || PRIVATE_TOP_LEVELS.contains(&last);
    (FILE_ENDINGS.contains(&last)
        || (TOP_LEVELS.contains(&before) && !may_follow_top_level && !TOP_LEVELS.contains(&last)))
    .then(|| rest.strip_suffix(".zone").filter(|it| it.contains('.')).unwrap_or(rest))
}
