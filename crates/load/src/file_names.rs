//! Zone file names: which files of a folder are zones, and the mapping to and from zone names.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fmt::Write;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use diagnostic::Diagnostic;
use rayon::slice::ParallelSliceMut;
use wire::{Name, NameArray, NameBuf};

/// How editors, patch tools and package managers end the names of their copies.
const BACKUP_ENDINGS: &[&str] = &[
    "~",
    ".bak",
    ".old",
    ".orig",
    ".rej",
    ".save",
    ".swo",
    ".swp",
    ".tmp",
    ".dpkg-dist",
    ".dpkg-new",
    ".dpkg-old",
    ".rpmnew",
    ".rpmsave",
];
/// What people and tools add to the name of a copy, beside numbers and dates.
const COPY_WORDS: &[&str] = &[
    "back", "backup", "bak", "bck", "bkp", "bkup", "broken", "copy", "disable", "disabled", "dist",
    "dpkg", "new", "off", "old", "orig", "original", "prev", "previous", "rej", "rpmnew",
    "rpmorig", "rpmsave", "sav", "save", "saved", "swo", "swp", "temp", "tmp", "ucf", "unused",
];
/// Keys, and what else signers and BIND leave beside zone files.
const KEY_ENDINGS: &[&str] = &[".key", ".private", ".state", ".ds", ".pem", ".jnl", ".jbk"];
/// What BIND adds to the name of a zone file: for its updates, its signed form, and that one's changes.
pub const BIND_ENDINGS: [&str; 3] = [".jnl", ".signed.jnl", ".signed"];
const KEY_BEGINNINGS: &[&str] = &["dsset-", "keyset-"];

/// What stands before and after a zone's name in the name of its file.
const PREFIX: &str = "db.";
const ENDINGS: &[&str] = &[".zone", ".db", ".txt"];
/// These count only if two labels are left, so that `zone.ee` and `corp.dns` name themselves.
const RARE_PREFIXES: &[&str] = &["zone.", "named."];
const RARE_ENDINGS: &[&str] = &[".dns", ".hosts", ".zonefile", ".bind", ".fwd", ".rev", ".signed"];
/// Under a country's domain these are registries, so `named.co.uk` is not the file of `co.uk`.
const REGISTRY_LABELS: &[&str] =
    &["ac", "co", "com", "edu", "gen", "go", "gob", "gov", "ltd", "me", "ne", "net", "or", "org"];
/// What signers and editors add to a name that has its ending already.
const SECOND_ENDINGS: &[&str] = &[".signed", ".txt"];

pub fn is_image(path: &Path) -> bool {
    file_name(path).strip_suffix(b".zdb").is_some_and(|stem| !stem.is_empty())
}

/// What one pass over a folder finds.
#[derive(Default)]
pub struct Listing {
    /// As [`list_folder`] gives them.
    pub files: Vec<PathBuf>,
    /// The paths beside which lies a journal or a signed zone.
    pub with_bind_files: HashSet<PathBuf>,
}

impl Listing {
    pub fn of(folder: &Path) -> io::Result<Self> {
        let mut with_bind_files = HashSet::new();
        let files = list_and_visit(folder, |path| {
            let path = path.as_os_str().as_bytes();
            let stems = BIND_ENDINGS.iter().filter_map(|it| path.strip_suffix(it.as_bytes()));
            with_bind_files.extend(stems.map(|stem| PathBuf::from(OsStr::from_bytes(stem))));
        })?;
        Ok(Self { files, with_bind_files })
    }
}

/// The files of a folder that may hold zone text, and every entry whose name ends in `.zone`.
///
/// They are sorted by [`FileNameForm`], and then by name. Of two files that hold the same
/// zone the first is served, so a name that can be read in two ways displaces no other.
pub fn list_folder(folder: &Path) -> io::Result<Vec<PathBuf>> {
    list_and_visit(folder, |_| {})
}

fn list_and_visit(folder: &Path, mut visit: impl FnMut(&Path)) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let (path, kind) = (entry.path(), entry.file_type()?);
        visit(&path);
        // A dangling link stays in the list, to be reported as a missing file.
        let is_file = kind.is_file()
            || kind.is_symlink() && fs::metadata(&path).ok().is_none_or(|target| target.is_file());
        let name = file_name(&path);
        if strip_ending(name, &[".zone"]).is_some()
            || is_file && !is_image(&path) && !is_ignored(name) && !is_binds_signed_form(&path)
        {
            paths.push(path);
        }
    }
    paths.par_sort_unstable_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
    paths.par_sort_by_cached_key(|path| FileNameForm::of(path));
    Ok(paths)
}

/// A warning about a source's `file` that is not served, because a `[[zone]]` has the zone `apex`
/// from elsewhere. Only a name that ends in `.zone`, or that may mean another zone, draws one.
pub fn warn_if_overridden(
    file: &Path,
    apex: &Name,
    zone_file: Option<&Path>,
) -> Option<Diagnostic> {
    let is_notable = strip_ending(file_name(file), &[".zone"]).is_some()
        || FileNameForm::of(file) == FileNameForm::Ambiguous;
    let is_same =
        |other: &Path| other == file || other.canonicalize().ok() == file.canonicalize().ok();
    (is_notable && !zone_file.is_some_and(is_same)).then(|| {
        let message = format!("the file is skipped, because `{apex}` is a [[zone]] of the config");
        let advice = "remove the file; if it holds another zone, start it with an `$ORIGIN` line";
        Diagnostic::warning(message, advice).in_file(file)
    })
}

/// Whether a file of a folder is hidden, or is a copy. It is never read as a zone.
pub(crate) fn is_hidden(path: &Path) -> bool {
    matches!(file_name(path), [b'.' | b'#', ..]) || is_copy(path)
}

/// Whether a file's name is that of a zone file with tails such as `-old` or `.bak.20260101`. Read as
/// a zone of that name, a copy would publish a private zone's records.
pub fn is_copy(path: &Path) -> bool {
    let (mut name, mut is_sure) = (file_name(path), false);
    if name.ends_with(b".zone") {
        return false;
    }
    while let Some(at) = name.iter().rposition(|byte| b".-_ ".contains(byte)) {
        let (stem, tail) = (&name[..at], &name[at + 1..]);
        let word = tail.split(|byte| !byte.is_ascii_alphabetic()).next().unwrap_or_default();
        let is_number = matches!(tail, [b'0'..=b'9' | b'(', ..]);
        if !is_number && !COPY_WORDS.iter().any(|it| word.eq_ignore_ascii_case(it.as_bytes())) {
            return false;
        }
        // `new` is also a top-level domain, and a reverse zone's file may end in an octet.
        is_sure |= if is_number { tail.len() > 3 } else { !tail.eq_ignore_ascii_case(b"new") };
        let is_domain = |name: &[u8]| {
            let name = strip_prefix(name, &[PREFIX]).unwrap_or(name);
            has_two_labels(name) && !name.last().is_some_and(u8::is_ascii_digit)
        };
        let has_original = || path.with_file_name(OsStr::from_bytes(stem)).is_file();
        if without_ending(stem).is_some_and(has_two_labels)
            || is_domain(stem) && (is_sure || has_original())
        {
            return true;
        }
        name = stem;
    }
    false
}

/// Inline signing leaves this beside the zone's own file.
fn is_binds_signed_form(path: &Path) -> bool {
    file_name(path).ends_with(b".signed") && path.with_extension("").is_file() && is_bind_raw(path)
}

/// Whether the file starts with the number of BIND's raw format.
pub(crate) fn is_bind_raw(path: &Path) -> bool {
    let mut format = [0; 4];
    path.is_file()
        && fs::File::open(path).and_then(|mut file| file.read_exact(&mut format)).is_ok()
        && u32::from_be_bytes(format) == 2
}

fn is_ignored(name: &[u8]) -> bool {
    [".", "#"].iter().chain(KEY_BEGINNINGS).any(|start| name.starts_with(start.as_bytes()))
        || BACKUP_ENDINGS.iter().chain(KEY_ENDINGS).any(|end| name.ends_with(end.as_bytes()))
}

/// The zone that a file's name most likely stands for: the name without its prefix and its ending.
/// A name of one label is too weak a hint to be taken as an origin by itself.
pub fn name_of_file(path: &Path) -> Option<NameBuf> {
    let name = file_name(path);
    let without_prefix = |name| strip_prefix(name, &[PREFIX]).unwrap_or(name);
    let rare = [
        strip_ending(name, SECOND_ENDINGS).and_then(without_ending).map(without_prefix),
        strip_ending(name, RARE_ENDINGS).map(without_prefix),
        strip_prefix(name, RARE_PREFIXES)
            .filter(|rest| without_ending(name).is_none() && !is_registry(rest)),
    ];
    let usual = || without_prefix(strip_ending(name, ENDINGS).unwrap_or(name));
    as_name(rare.into_iter().flatten().find(|rest| has_two_labels(rest)).unwrap_or_else(usual))
}

/// Whether the file's name can be read as `apex`: any part that [`name_of_file`] removes may also be
/// a label of the zone's name.
pub(crate) fn can_name(path: &Path, apex: &Name) -> bool {
    if name_of_file(path).as_deref() == Some(apex) {
        return true;
    }
    let name = file_name(path);
    let stems = [
        Some(name),
        without_ending(name),
        strip_ending(name, SECOND_ENDINGS).and_then(without_ending),
    ];
    let readings =
        stems.into_iter().flatten().flat_map(|it| [Some(it), strip_prefix(it, &[PREFIX])]);
    readings.flatten().filter_map(as_name).any(|reading| *reading == *apex)
}

/// The forms of a file's name, from the one that leaves the least doubt about its zone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FileNameForm {
    /// `example.org`, or `example.org.zone`.
    Plain,
    /// `db.example.org`.
    Prefixed,
    /// `example.org.dns`, or `example.org.zone.signed`.
    Rare,
    /// `db.example.org.zone`, which may as well be the file of `db.example.org`.
    Ambiguous,
}

impl FileNameForm {
    pub fn of(path: &Path) -> Self {
        let name = file_name(path);
        let has_prefix = strip_prefix(name, &[PREFIX]).is_some();
        let is_rare = match strip_ending(name, ENDINGS) {
            Some(_) if has_prefix => return Self::Ambiguous,
            Some(_) => strip_ending(name, SECOND_ENDINGS).and_then(without_ending).is_some(),
            None => {
                strip_ending(name, RARE_ENDINGS).or(strip_prefix(name, RARE_PREFIXES)).is_some()
            }
        };
        match (is_rare, has_prefix) {
            (true, _) => Self::Rare,
            (false, true) => Self::Prefixed,
            (false, false) => Self::Plain,
        }
    }
}

fn file_name(path: &Path) -> &[u8] {
    // `Path::file_name` takes ten times as long, and a folder may have 100,000 files.
    path.as_os_str().as_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default()
}

fn has_two_labels(name: &[u8]) -> bool {
    name.strip_suffix(b".").unwrap_or(name).contains(&b'.')
}

fn is_registry(name: &[u8]) -> bool {
    let [label @ .., b'.', _, _] = name else { return false };
    REGISTRY_LABELS.iter().any(|it| label.eq_ignore_ascii_case(it.as_bytes()))
}

fn without_ending(name: &[u8]) -> Option<&[u8]> {
    strip_ending(name, ENDINGS).or_else(|| strip_ending(name, RARE_ENDINGS))
}

fn strip_prefix<'a>(name: &'a [u8], prefixes: &[&str]) -> Option<&'a [u8]> {
    prefixes.iter().find_map(|prefix| {
        let (start, rest) = name.split_at_checked(prefix.len())?;
        start.eq_ignore_ascii_case(prefix.as_bytes()).then_some(rest)
    })
}

fn strip_ending<'a>(name: &'a [u8], endings: &[&str]) -> Option<&'a [u8]> {
    endings.iter().find_map(|ending| {
        let (rest, end) = name.split_at(name.len().checked_sub(ending.len())?);
        end.eq_ignore_ascii_case(ending.as_bytes()).then_some(rest)
    })
}

fn as_name(text: &[u8]) -> Option<NameBuf> {
    NameArray::from_text(text, Name::ROOT).ok().map(|name| NameBuf::from(&*name.to_lowercase()))
}

/// A zone's name as one part of a path. No two zones share one, and none leads out of a folder.
pub fn file_name_of(apex: &Name) -> String {
    let mut text = String::with_capacity(apex.as_bytes().len());
    for label in apex.labels() {
        for &byte in label {
            if byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_') {
                text.push(byte.to_ascii_lowercase().into());
            } else {
                let _ = write!(text, "\\{byte:03}");
            }
        }
        text.push('.');
    }
    match text.as_str() {
        "" => text.push_str("root"),
        "root." => {}
        _ => _ = text.pop(),
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_loses_its_prefix_and_its_ending() {
        for (file, name) in [
            ("zones/db.example.org", "example.org."),
            ("Example.ORG.ZONE", "example.org."),
            ("example.org..txt", "example.org."),
            ("db.example.zone.db", "example.zone."),
            ("Example.org.DNS", "example.org."),
            ("example.org.hosts", "example.org."),
            ("db.example.org.signed", "example.org."),
            ("example.org.zone.signed", "example.org."),
            ("example.org.dns.txt", "example.org."),
            ("zone.example.org", "example.org."),
            ("zone.example.org.zone", "zone.example.org."),
            ("shop.example.zone.zone", "shop.example.zone."),
            ("example.zone.txt", "example.zone."),
            ("corp.dns", "corp.dns."),
            ("zone.ee", "zone.ee."),
            ("named.co.uk", "named.co.uk."),
            ("named.example.co.uk", "example.co.uk."),
        ] {
            assert_eq!(name_of_file(Path::new(file)).unwrap().to_string(), name);
        }
        assert_eq!(name_of_file(Path::new("a..b.zone")), None);
    }

    #[test]
    fn a_copy_is_told_from_a_zone() {
        let folder = tempfile::tempdir().unwrap();
        let is_copy = |name: &str| is_copy(&folder.path().join(name));
        let tails = ".20260101|.1|.new|.NEW|.backup|.BAK|-old|_bak|.disabled|.ucf-dist|.2026-01-01|.bak2.1| (1)";
        fs::write(folder.path().join("db.a.test"), "").unwrap();
        for original in ["a.test.zone", "A.test.DB", "192.0.2.rev", "db.a.test"] {
            for tail in tails.split('|') {
                assert!(is_copy(&format!("{original}{tail}")), "{original}{tail}");
            }
        }
        assert!(is_copy("b.test.20260101") && is_copy("b.test-old"));
        for zone in [
            "a.zone.example.zone",
            "a.zone.example",
            "a.test.old.zone",
            "example.zone",
            "example.new",
            "shop.example.new",
            "zone.new",
            "db.example.new",
            "a.zone.new.zone",
            "a.news",
            "corp.backup",
            "db.192.0.2",
            "0-25.2.0.192.in-addr.arpa",
            "a.xn--p1ai",
        ] {
            assert!(!is_copy(zone), "{zone}");
        }
    }

    #[test]
    fn no_zone_name_leads_out_of_a_folder() {
        let file = |name: &str| file_name_of(&name.parse::<NameBuf>().unwrap());
        assert_eq!(
            [file("Example.org"), file("."), file("root")],
            ["example.org", "root", "root."]
        );
        assert_eq!(file(r"\.\./etc.x"), r"\046\046\047etc.x");
        let classless = "0/25.2.0.192.in-addr.arpa";
        assert_eq!(name_of_file(Path::new(&file(classless))), classless.parse().ok());
    }
}
