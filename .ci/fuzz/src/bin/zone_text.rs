//! Whatever is read from zone text is valid, and reads back the same once it is printed.
#![no_main]

use wire::{Name, rdata};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    for record in zonefile::parse_records(Name::ROOT, input).unwrap_or_default().iter().take(100) {
        assert_eq!(rdata::validate(record.rtype, &record.rdata), Ok(()));
        let line = zonefile::to_text(record.view());
        assert_eq!(zonefile::parse_records(Name::ROOT, line.as_bytes()), Ok(vec![record.clone()]));
    }
});
