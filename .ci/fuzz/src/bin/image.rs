//! A damaged image can be read and answered from, even if its checksums miss the damage.
#![no_main]

use std::sync::LazyLock;

use image::{Image, ImageWriter};
use wire::Rtype;
use xxhash_rust::xxh3::xxh3_64;
use zonecast_fuzz::{ZONES, damage, read_all, replies, snapshot};

/// An image for each zone.
static FILES: LazyLock<[Vec<u8>; 3]> = LazyLock::new(|| {
    ZONES.each_ref().map(|zone| {
        let mut writer = ImageWriter::new(Vec::new());
        writer.add(zone, b"note", budget::Build::unwatched()).unwrap();
        writer.finish().unwrap()
    })
});

const HEADER: &[u8] = b"\0\0\0\0\0\x01\0\0\0\0\0\x01";
/// The class IN, and an OPT record with DO.
const TAIL: &[u8] = b"\0\x01\0\0\x29\x04\xd0\0\0\x80\0\0\0";
const QTYPES: [Rtype; 6] = [Rtype::A, Rtype::NS, Rtype::MX, Rtype::DS, Rtype::RRSIG, Rtype::ANY];

libfuzzer_sys::fuzz_target!(init: zonecast_fuzz::seed::image(), |input: &[u8]| {
    let [file, qtype, edits @ ..] = input else { return };
    let file = usize::from(*file) % FILES.len();
    let qtype = QTYPES[usize::from(*qtype) % QTYPES.len()].0.to_be_bytes();
    let mut bytes = FILES[file].clone();
    damage(&mut bytes, edits);
    // A small image ends in one checksum and the length of what that covers.
    let body_len = bytes.len() - 16;
    let (body, trailer) = bytes.split_at_mut(body_len);
    trailer[..8].copy_from_slice(&xxh3_64(body).to_le_bytes());

    let Ok(image) = Image::from_bytes(bytes) else { return };
    for (zone, _) in image.zones() {
        read_all(&zone);
        let served = snapshot([zone]);
        for node in ZONES[file].iter() {
            for label in [&b""[..], b"\x07missing"] {
                replies(&served, &[HEADER, label, node.owner.as_bytes(), &qtype, TAIL].concat());
            }
        }
    }
});
