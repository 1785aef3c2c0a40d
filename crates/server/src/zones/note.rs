//! What is remembered of a zone besides its records. The store keeps it beside each version, so
//! the two never disagree, and a resting zone needs no heap for it.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use wire::{NameBuf, Serial};
use xxhash_rust::xxh3::xxh3_64;

use super::signing::Signing;

/// The first byte of a note. The rest is in postcard's format.
const FORMAT: u8 = 1;
const USUAL_LEN: usize = 96;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Note {
    pub(super) home: Home,
    pub(super) reading: Reading,
    /// What a refresh compares with. The served serial can be ahead of it.
    pub(super) source_serial: Option<Serial>,
    /// While a rollback holds: the digest of what the source gave, and was undone.
    pub(super) undone: Option<u128>,
    /// Whether the served serial is ours, so that the next change must outbid it.
    pub(super) is_altered: bool,
    /// Whether a transfer or an update has come since the zone's file was written.
    pub(super) is_unwritten: bool,
    /// What the file has held since updates began, oldest first.
    pub(super) bases: Vec<Base>,
    pub(super) signing: Signing,
    /// Whether the stored version has passed `verify`, so that a change to it is checked alone.
    pub(super) is_verified: bool,
}

/// Why the zone exists.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum Home {
    #[default]
    Config,
    /// `source` is a [`path_id`]. `file` is the name within it, if it is a folder.
    Source {
        source: u64,
        file: Option<OsString>,
    },
    Added {
        pattern: String,
    },
    Catalog {
        catalog: NameBuf,
        id: Vec<u8>,
        pattern: Option<String>,
    },
}

/// How the zone's files were last read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Reading {
    /// A hash of the settings that bear on what a file gives.
    pub(super) settings: u32,
    /// A hash of the path, size, inode and ctime of each file. Absent after a failure.
    pub(super) stamps: Option<u64>,
    pub(super) includes: Vec<OsString>,
}

/// A version of the zone's file, against which a later one shows the operator's own edits.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Base {
    /// Names the image that holds its records.
    pub(super) digest: u128,
    /// What its first line says, if we wrote it.
    pub(super) mark: Option<u64>,
}

impl Note {
    /// A zone that has no note yet gets the default.
    pub(super) fn decode(bytes: &[u8]) -> Self {
        let body = bytes.strip_prefix(&[FORMAT]);
        body.and_then(|body| postcard::from_bytes(body).ok()).unwrap_or_default()
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(USUAL_LEN);
        bytes.push(FORMAT);
        postcard::to_extend(self, bytes).expect("a Vec has room, and every length is known")
    }

    /// Whether the store holds the only copy of some update.
    pub(super) fn has_updates(&self) -> bool {
        self.is_unwritten && !self.bases.is_empty()
    }
}

/// Stands for a source's path in the note of each of its zones.
pub(super) fn path_id(path: &Path) -> u64 {
    xxh3_64(path.components().as_path().as_os_str().as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_fixed() {
        let note = Note {
            home: Home::Added { pattern: "p".into() },
            reading: Reading { settings: 7, stamps: Some(300), includes: vec!["/i".into()] },
            source_serial: Some(Serial(5)),
            is_altered: true,
            bases: vec![Base { digest: 9, mark: None }],
            ..Note::default()
        };
        let stored = b"\x01\x02\x01p\x07\x01\xac\x02\x01\0\x02/i\x01\x05\0\x01\0\x01\x09\0\0\0";
        assert_eq!(note.encode(), stored);
        assert_eq!(Note::decode(stored), note);
    }

    #[test]
    fn a_final_slash_does_not_make_another_source() {
        assert_eq!(path_id(Path::new("/srv/zones/")), path_id(Path::new("/srv/zones")));
    }
}
