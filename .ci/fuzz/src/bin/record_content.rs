//! Whatever is read from the `content` of an API record is valid, and reads back the same.
#![no_main]

use wire::{Rtype, rdata};

libfuzzer_sys::fuzz_target!(init: zonecast_fuzz::seed::record_content(), |input: &[u8]| {
    let Some((number, text)) = input.split_first_chunk() else { return };
    let (rtype, text) = (Rtype(u16::from_be_bytes(*number)), String::from_utf8_lossy(text));
    let Ok(data) = zonefile::parse_rdata(rtype, &text) else { return };
    assert_eq!(rdata::validate(rtype, &data), Ok(()));
    let mut printed = Vec::new();
    zonefile::print_rdata(rtype, &data, &mut printed);
    assert_eq!(zonefile::parse_rdata(rtype, &String::from_utf8_lossy(&printed)), Ok(data));
});
