//! What is remembered of a zone besides its records. The store keeps it beside each version, so
//! the two never disagree, and a resting zone needs no heap for it.
//!
//! These types are stored in postcard's encoding, in which the order of fields and variants counts
//! and their names do not.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::net::IpAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use config::{Peer, ZoneSettings};
use dnssec::{KeyHistory, Nsec3Chain, Renewal, Time};
use kasp::KeyStates;
use serde::{Deserialize, Serialize};
use snapshot::ZoneVersion;
use store::Timers;
use wire::ZoneName;
use wire::{NameBuf, Serial, ViewName};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};
use zonefile::Stamp;

use crate::annotations::Annotations;
use crate::api_zone::ApiZone;
use crate::layer;

const FORMAT: u8 = 1;
const USUAL_LEN: usize = 96;

/// The store can replace timers but not remove them, so these stand for none.
pub(crate) const NO_TIMERS: Timers = Timers { refreshed_at: 0, expires_at: 0 };

/// A zone as last committed.
#[derive(Default)]
pub(crate) struct StoredZone {
    pub(crate) version: Option<ZoneVersion>,
    pub(crate) metadata: ZoneMetadata,
    pub(crate) timers: Option<Timers>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ZoneMetadata {
    pub(crate) listed_in: ListedIn,
    pub(crate) last_read: FileRead,
    /// What a refresh compares with. The served serial can be ahead of it.
    pub(crate) source_serial: Option<Serial>,
    /// While a rollback holds: the digest of what the source gave, and was undone.
    pub(crate) undone: Option<u128>,
    /// Whether the served serial is ours, so that the next change must exceed it.
    pub(crate) is_altered: bool,
    /// Whether a transfer or an update has come since the zone's file was written.
    pub(crate) is_unwritten: bool,
    /// What the file has held since updates began, oldest first.
    pub(crate) bases: Vec<MergeBase>,
    pub(crate) signing: Signing,
    /// Whether the stored version has passed `verify`, so that a change to it is checked alone.
    pub(crate) is_verified: bool,
    /// Stored after the other fields unless it is empty. A reader that lacks it passes over it.
    #[serde(skip)]
    pub(crate) provenance: Provenance,
    /// Stored last unless it is empty, and with that of the deleted content.
    #[serde(skip)]
    pub(crate) extras: Extras,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Extras {
    pub(crate) annotations: Annotations,
    /// The names of a primary that have an ALIAS, in canonical order.
    pub(crate) aliases: Vec<NameBuf>,
    /// Each has a layer.
    pub(crate) views: Vec<StoredView>,
    /// Whether there is a layer of derived sets.
    pub(crate) has_derived_sets: bool,
}

/// A view that changes the zone, or has done so.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredView {
    pub(crate) name: ViewName,
    /// Absent once the view has no file. Its layer stays, for the IXFR that takes its records away.
    pub(crate) last_read: Option<FileRead>,
    pub(crate) longest_ttl: u32,
    /// No signature that only this view has expires before this.
    pub(crate) first_expiry: Option<Time>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Provenance {
    /// The [`primary_id`] of each primary that the zone had when its content came.
    pub(crate) primaries: Vec<u32>,
    /// When the zone ceased to be served, in seconds since 1970.
    pub(crate) removed_at: Option<u64>,
    /// The last serial of content that has been deleted, or a served one that is not the source's.
    pub(crate) last_serial: Option<Serial>,
    /// What `restore` brings back: the merge base that holds that content, and its metadata.
    pub(crate) deleted: Option<Box<(u128, ZoneMetadata)>>,
    /// Whether updates began on a transferred version that the zone's file does not have.
    pub(crate) is_ahead_of_file: bool,
    /// Whether a secondary has made up the served serial, so that nobody may transfer the version.
    pub(crate) is_local: bool,
    /// Whether queries are restricted, which a daemon without the config must know.
    pub(crate) is_private: bool,
    pub(crate) keys: KeyHistory,
    /// Whether the state folder has lost serials of ours, which secondaries may have.
    pub(crate) is_serial_unknown: bool,
    /// Whether the zone's file is just as we wrote it.
    pub(crate) is_file_unedited: bool,
    /// The last serial of a primary that has become a secondary, until it is a primary again.
    pub(crate) serial_as_primary: Option<Serial>,
    pub(crate) key_states: Option<Box<KeyStates>>,
    /// Whether the stored version's ZONEMD is ours, and not the source's.
    pub(crate) has_generated_zonemd: bool,
    /// The previous signer's chain, which stays until the config gives a denial.
    pub(crate) inherited_nsec3: Option<Box<Nsec3Chain>>,
}

/// Why the zone exists.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum ListedIn {
    #[default]
    Config,
    /// `source` is a [`source_id`]. `file` is the name within it, if it is a folder.
    Source {
        source: u64,
        file: Option<FileName>,
    },
    Added {
        pattern: String,
    },
    Catalog {
        catalog: ZoneName,
        id: Vec<u8>,
        pattern: Option<String>,
    },
    /// Added by `restore`, with the settings that it had as a member.
    Restored {
        catalog: ZoneName,
        pattern: Option<String>,
    },
    /// Made by the API. It lives in the store alone.
    Api(Box<ApiZone>),
}

impl ListedIn {
    pub(crate) fn api(&self) -> Option<&ApiZone> {
        match self {
            Self::Api(zone) => Some(zone),
            _ => None,
        }
    }
}

/// Stored as serde stores an `OsString`, but not a byte at a time.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum FileName {
    Unix(#[serde(with = "serde_bytes")] Vec<u8>),
}

impl fmt::Debug for FileName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_path().fmt(f)
    }
}

impl FileName {
    pub(crate) fn of(path: &Path) -> Option<Self> {
        Some(Self::Unix(path.file_name()?.as_bytes().into()))
    }

    pub(crate) fn as_path(&self) -> &Path {
        let Self::Unix(bytes) = self;
        OsStr::from_bytes(bytes).as_ref()
    }
}

/// How the zone's files were last read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct FileRead {
    /// A hash of the path, and of the settings that bear on what the file gives.
    pub(crate) settings: u32,
    /// A hash of the path, size, inode and ctime of each file. Absent after a failure.
    pub(crate) stamps: Option<u64>,
    pub(crate) includes: Vec<OsString>,
}

/// A version of the zone's file, against which a later one shows the operator's own edits.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct MergeBase {
    /// The digest of its records, under which the store keeps them.
    pub(crate) digest: u128,
    /// What the file's first line says, if we wrote it.
    pub(crate) mark: Option<u64>,
}

/// Whether the stored version is of our signing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Signing {
    #[default]
    Off,
    On(Renewal),
    /// `unsign` overrides the zone's `dnssec` table.
    Withdrawn,
}

impl StoredZone {
    /// Whether a secondary's content came from elsewhere than its primaries, so that their serials
    /// say nothing about it.
    pub(crate) fn has_other_source(&self, settings: &ZoneSettings) -> bool {
        let known = &self.metadata.provenance.primaries;
        settings.is_secondary()
            && self.version.is_some()
            && !self.has_unrecorded_primaries()
            && !settings.primaries.iter().any(|primary| known.contains(&primary_id(primary)))
    }

    /// The first release stored a secondary's timers, but not its primaries.
    pub(crate) fn has_unrecorded_primaries(&self) -> bool {
        let ZoneMetadata { provenance, bases, .. } = &self.metadata;
        let was_refreshed = self.timers.is_some_and(|timers| timers.refreshed_at != 0);
        provenance.primaries.is_empty()
            && was_refreshed
            && bases.is_empty()
            && self.version.is_some()
    }

    /// Whether a secondary's file is read. It is not after a deletion, which it would undo.
    pub(crate) fn takes_seed(&self) -> bool {
        let ZoneMetadata { provenance, source_serial, .. } = &self.metadata;
        self.version.is_none() && (provenance.last_serial.is_none() || source_serial.is_some())
    }
}

impl ZoneMetadata {
    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let body = bytes.strip_prefix(&[FORMAT])?;
        let (mut metadata, mut rest): (Self, _) = postcard::take_from_bytes(body).ok()?;
        if !rest.is_empty() {
            (metadata.provenance, rest) = postcard::take_from_bytes(rest).ok()?;
        }
        if !rest.is_empty() {
            let (extras, of_deleted) = postcard::from_bytes(rest).ok()?;
            metadata.extras = extras;
            if let Some(deleted) = &mut metadata.provenance.deleted {
                deleted.1.extras = of_deleted;
            }
        }
        Some(metadata)
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(USUAL_LEN);
        bytes.push(FORMAT);
        let none = &Extras::default();
        let extras =
            (&self.extras, self.provenance.deleted.as_ref().map_or(none, |it| &it.1.extras));
        if extras != (none, none) {
            postcard::to_extend(&(self, &self.provenance, extras), bytes)
        } else if self.provenance != Provenance::default() {
            postcard::to_extend(&(self, &self.provenance), bytes)
        } else {
            postcard::to_extend(self, bytes)
        }
        .expect("a Vec has room, and every length is known")
    }

    /// Whether the store holds the only copy of some update.
    pub(crate) fn has_updates(&self) -> bool {
        self.is_unwritten && self.has_bases()
    }

    pub(crate) fn has_bases(&self) -> bool {
        !self.bases.is_empty()
    }

    /// All that the store must keep for the zone besides its versions.
    pub(crate) fn base_ids(&self) -> impl Iterator<Item = u128> {
        let deleted = self.provenance.deleted.as_deref();
        let bases = self.bases.iter().chain(deleted.into_iter().flat_map(|(_, old)| &old.bases));
        bases.map(|base| base.digest).chain(deleted.map(|(digest, _)| *digest))
    }

    /// The names under which the store keeps the layers of the zone.
    pub(crate) fn layers(&self, apex: &ZoneName) -> impl Iterator<Item = ZoneName> {
        let of_views = self.extras.views.iter().map(|view| layer::of_view(apex, &view.name));
        of_views.chain(self.extras.has_derived_sets.then(|| layer::of_derived_sets(apex)))
    }

    /// The same for a zone that is no longer removed. Deleted content stays until other content comes.
    pub(crate) fn listed(mut self, listed_in: ListedIn) -> Self {
        (self.listed_in, self.provenance.removed_at) = (listed_in, None);
        self
    }

    pub(crate) fn record_primaries(&mut self, settings: &ZoneSettings) {
        self.provenance.primaries = settings.primaries.iter().map(primary_id).collect();
    }
}

impl Signing {
    pub(crate) fn renewal(&self) -> Option<&Renewal> {
        match self {
            Self::On(renewal) => Some(renewal),
            Self::Off | Self::Withdrawn => None,
        }
    }
}

/// Stands for a source's path in the metadata of each of its zones.
pub(crate) fn source_id(path: &Path) -> u64 {
    xxh3_64(path.components().as_path().as_os_str().as_bytes())
}

/// Stands for a primary's address and port.
fn primary_id(primary: &Peer) -> u32 {
    let address = match primary.address.ip() {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    };
    xxh3_64_with_seed(&address.octets(), primary.address.port().into()) as u32
}

/// The hash is stored.
pub(crate) fn hash_stamps(path: &Path, stamps: impl IntoIterator<Item = Stamp>) -> u64 {
    let mut bytes = path.as_os_str().as_bytes().to_vec();
    for Stamp { size, inode, ctime_ns } in stamps {
        bytes
            .extend_from_slice([size, inode, ctime_ns as u64].map(u64::to_le_bytes).as_flattened());
    }
    xxh3_64(&bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_fixed() {
        let mut metadata = ZoneMetadata {
            listed_in: ListedIn::Added { pattern: "p".into() },
            last_read: FileRead { settings: 7, stamps: Some(300), includes: vec!["/i".into()] },
            source_serial: Some(Serial(5)),
            is_altered: true,
            bases: vec![MergeBase { digest: 9, mark: None }],
            ..ZoneMetadata::default()
        };
        let stored = b"\x01\x02\x01p\x07\x01\xac\x02\x01\0\x02/i\x01\x05\0\x01\0\x01\x09\0\0\0";
        assert_eq!(metadata.encode(), stored);
        assert_eq!(ZoneMetadata::decode(stored).as_ref(), Some(&metadata));

        metadata.provenance = Provenance {
            primaries: vec![3],
            removed_at: Some(4),
            last_serial: Some(Serial(6)),
            deleted: None,
            is_ahead_of_file: true,
            is_private: true,
            ..Provenance::default()
        };
        let longer = [&stored[..], b"\x01\x03\x01\x04\x01\x06\0\x01\0\x01\0\0\0\0\0\0\0"].concat();
        assert_eq!(metadata.encode(), longer);
        assert_eq!(ZoneMetadata::decode(&longer), Some(metadata));
        for bad in [&longer[..longer.len() - 1], &stored[..5], b"\x02", b""] {
            assert_eq!(ZoneMetadata::decode(bad), None);
        }
    }

    #[test]
    fn the_stored_form_of_a_zone_of_the_api_is_fixed() {
        let zone = ApiZone {
            account: "a".into(),
            kind: crate::api_zone::ZoneKind::Secondary,
            primaries: vec![([192, 0, 2, 1], 53).into()],
            signing: crate::api_zone::ApiSigning::OwnKeys,
            metadata: [("X-K".into(), vec!["v".into()])].into(),
            ..ApiZone::default()
        };
        let mut metadata =
            ZoneMetadata { listed_in: ListedIn::Api(zone.into()), ..ZoneMetadata::default() };
        metadata.extras.aliases = vec!["b.".parse().unwrap()];
        let listed = b"\x01\x05\0\x01a\x02\x01\0\xc0\0\x02\x01\x35\0\x02\0\x01\x03X-K\x01\x01v";
        let stored = [&listed[..], &[0; 10 + 14], b"\0\x01\x02b.\0\0\0\0\0\0"].concat();
        assert_eq!(metadata.encode(), stored);
        assert_eq!(ZoneMetadata::decode(&stored), Some(metadata));
    }

    #[test]
    fn a_final_slash_does_not_make_another_source() {
        assert_eq!(source_id(Path::new("/srv/zones/")), source_id(Path::new("/srv/zones")));
    }
}
