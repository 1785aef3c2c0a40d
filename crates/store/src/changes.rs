//! Changesets as bytes, and the versions that they lead to.

use image::{Image, ZoneImage};
use snapshot::ZoneVersion;
use wire::{Name, Record, Rtype};
use zone::Changeset;

use crate::disk::Disk;
use crate::error::Result;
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
    decode(&blob.read(disk)?).ok_or_else(|| disk.damaged(blob.file, "a change is malformed"))
}

fn decode(bytes: &[u8]) -> Option<Changeset> {
    let record = |(owner, rtype, ttl, rdata): Stored<'_>| {
        let owner = Name::split(owner).ok()?.0.into();
        Some(Record { owner, rtype: Rtype(rtype), ttl, rdata: rdata.into() })
    };
    let lists: [Vec<Stored<'_>>; 2] = postcard::from_bytes(bytes).ok()?;
    let [removed, added] = lists.map(|list| list.into_iter().map(record).collect::<Option<_>>());
    Some(Changeset { removed: removed?, added: added? })
}

/// Applies stored changes in turn.
pub(crate) fn replay(
    disk: &dyn Disk,
    version: ZoneVersion,
    changes: &[(u64, Blob)],
) -> Result<ZoneVersion> {
    changes.iter().try_fold(version, |version, &(_, blob)| {
        version
            .into_applied(&read(disk, blob)?)
            .map_err(|error| disk.damaged(blob.file, error.to_string()))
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
