//! Zone file names: which files of a folder are zones, and the mapping to and from zone names.

use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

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
/// Keys, and what else signers and BIND leave beside zone files.
const KEY_ENDINGS: &[&str] = &[".key", ".private", ".state", ".ds", ".pem", ".jnl", ".jbk"];
const KEY_BEGINNINGS: &[&str] = &["dsset-", "keyset-"];

pub fn is_image(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "zdb")
}

/// The files of a folder that may hold zone text, sorted by name.
pub fn list_folder(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let (path, kind) = (entry.path(), entry.file_type()?);
        // A dangling link stays in the list, to be reported as a missing file.
        let is_file = kind.is_file()
            || kind.is_symlink() && fs::metadata(&path).ok().is_none_or(|target| target.is_file());
        if is_file && !is_image(&path) && !is_ignored(entry.file_name().as_bytes()) {
            paths.push(path);
        }
    }
    paths.sort_unstable_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
    Ok(paths)
}

fn is_ignored(name: &[u8]) -> bool {
    [".", "#"].iter().chain(KEY_BEGINNINGS).any(|start| name.starts_with(start.as_bytes()))
        || BACKUP_ENDINGS.iter().chain(KEY_ENDINGS).any(|end| name.ends_with(end.as_bytes()))
}

/// The file's name as a domain name, without a leading `db.` and a trailing `.zone`, `.db` or
/// `.txt`. One of a single label is too weak a hint to be taken as an origin by itself.
pub fn name_of_file(path: &Path) -> Option<NameBuf> {
    let name = path.file_name()?.as_bytes().to_ascii_lowercase();
    let endings = [&b".zone"[..], b".db", b".txt"];
    let name = endings.iter().find_map(|ending| name.strip_suffix(*ending)).unwrap_or(&name);
    let name = name.strip_prefix(b"db.").unwrap_or(name);
    NameArray::from_text(name, Name::ROOT).ok().map(|name| NameBuf::from(&*name))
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
    fn a_name_loses_one_prefix_and_one_ending() {
        for (file, name) in [
            ("zones/db.example.org", "example.org."),
            ("Example.ORG.ZONE", "example.org."),
            ("example.org..txt", "example.org."),
            ("db.example.zone.db", "example.zone."),
        ] {
            assert_eq!(name_of_file(Path::new(file)).unwrap().to_string(), name);
        }
        assert_eq!(name_of_file(Path::new("a..b.zone")), None);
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
