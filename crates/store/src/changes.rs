//! Changesets as bytes, and the versions that they lead to.

use image::{Image, ZoneImage};
use snapshot::ZoneVersion;
use wire::{Name, Record, RecordRef, Rtype};
use zone::{ChangeError, Changeset};

use crate::delta;
use crate::disk::{Disk, FileId};
use crate::error::{Error, Result};
use crate::record::{self, Base, Blob};

/// Owner, type, TTL and data.
type Stored<'a> = (&'a [u8], u16, u32, &'a [u8]);

pub(crate) fn encode(change: &Changeset, bytes: &mut Vec<u8>) {
    fn stored(record: &Record) -> Stored<'_> {
        (record.owner.as_bytes(), record.rtype.0, record.ttl, &record.rdata)
    }
    let lists = [&change.removed, &change.added];
    record::encode(&lists.map(|list| list.iter().map(stored).collect::<Vec<_>>()), bytes);
}

pub(crate) fn read(disk: &dyn Disk, blob: Blob) -> Result<Changeset> {
    decode(&blob.read(disk)?).ok_or_else(|| malformed(disk, blob.file))
}

pub(crate) fn malformed(disk: &dyn Disk, file: FileId) -> Error {
    disk.damaged(file, "a change is malformed")
}

fn decode(bytes: &[u8]) -> Option<Changeset> {
    let read_all = |list: &mut List| {
        (0..list.left)
            .map(|_| read_record(bytes, list).map(RecordRef::to_record))
            .collect::<Option<_>>()
    };
    let mut list = List::at(bytes, 0)?;
    Some(Changeset { removed: read_all(&mut list)?, added: read_all(&mut list.following(bytes)?)? })
}

/// What is still to be read of the removed or of the added records of a stored change.
#[derive(Clone, Copy)]
pub(crate) struct List {
    offset: usize,
    left: usize,
}

impl List {
    pub(crate) fn at(bytes: &[u8], offset: usize) -> Option<Self> {
        let (left, rest) = postcard::take_from_bytes(bytes.get(offset..)?).ok()?;
        Some(Self { offset: bytes.len() - rest.len(), left })
    }

    pub(crate) fn is_empty(self) -> bool {
        self.left == 0
    }

    /// The added records, once the removed ones have been read.
    pub(crate) fn following(self, bytes: &[u8]) -> Option<Self> {
        Self::at(bytes, self.offset)
    }
}

pub(crate) fn read_record<'a>(bytes: &'a [u8], list: &mut List) -> Option<RecordRef<'a>> {
    let left = list.left.checked_sub(1)?;
    let ((owner, rtype, ttl, rdata), rest): (Stored<'a>, _) =
        postcard::take_from_bytes(bytes.get(list.offset..)?).ok()?;
    *list = List { offset: bytes.len() - rest.len(), left };
    Some(RecordRef { owner: Name::split(owner).ok()?.0, rtype: Rtype(rtype), ttl, rdata })
}

/// Applies stored deltas and changes in turn.
pub(crate) fn replay(
    disk: &dyn Disk,
    version: ZoneVersion,
    changes: &[(u64, Blob)],
) -> Result<ZoneVersion> {
    changes.iter().try_fold(version, |version, &(_, blob)| {
        if blob.is_delta() {
            return Ok(version.into_delta_version(usize::MAX, delta::open(disk, blob)?));
        }
        version.into_applied(&read(disk, blob)?).map_err(|error| match error {
            ChangeError::NotCompiled(_) => error.into(),
            _ => disk.damaged(blob.file, error.to_string()),
        })
    })
}

/// The zone at `base`. `image` is the base's file, if that is an image and could be opened.
pub(crate) fn read_base(disk: &dyn Disk, base: Base, image: Option<&Image>) -> Result<ZoneImage> {
    let zone = match base {
        Base::Image { index, .. } => image.and_then(|image| zone_at(image, index)),
        Base::Blob(blob) => ZoneImage::from_bytes(blob.read(disk)?).ok(),
    };
    zone.filter(|zone| zone.as_bytes().len() as u64 == base.len())
        .ok_or_else(|| disk.damaged(base.file(), "a zone is missing from it"))
}

pub(crate) fn zone_at(image: &Image, index: u32) -> Option<ZoneImage> {
    image.zone(index as usize).map(|(zone, _)| zone)
}
