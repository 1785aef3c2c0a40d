//! A damaged image can be read and answered from, even if its checksums miss the damage.
#![no_main]

use std::sync::LazyLock;

use image::{Image, ZoneImage};
use zone::ZoneRead;
use zonecast_fuzz::{ZONES, compile, damage, read_all, replies, snapshot};

static IMAGES: LazyLock<[ZoneImage; 2]> = LazyLock::new(|| ZONES.each_ref().map(compile));

const HEADER: &[u8] = b"\0\0\0\0\0\x01\0\0\0\0\0\x01";
/// The type A, the class IN, and an OPT record with DO.
const TAIL: &[u8] = b"\0\x01\0\x01\0\0\x29\x04\xd0\0\0\x80\0\0\0";

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    _ = Image::from_bytes(input.to_vec());
    for (zone, image) in ZONES.iter().zip(&*IMAGES) {
        let mut bytes = image.as_bytes().to_vec();
        damage(&mut bytes, input);
        let Ok(image) = ZoneImage::from_bytes(bytes) else { continue };
        read_all(&image);
        let served = snapshot([image]);
        for (label, name) in [(&b"\x07missing"[..], zone.apex())]
            .into_iter()
            .chain(zone.iter().map(|node| (&b""[..], node.owner)))
        {
            replies(&served, &[HEADER, label, name.as_bytes(), TAIL].concat());
        }
    }
});
