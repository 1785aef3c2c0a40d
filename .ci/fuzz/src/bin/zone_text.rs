//! Whatever is read from zone text is valid, and reads back the same once it is printed.
#![no_main]

use wire::{Name, rdata};

libfuzzer_sys::fuzz_target!(init: zonecast_fuzz::seed::zone_text(), |input: &[u8]| {
    if may_generate_much(input) {
        return;
    }
    for record in zonefile::parse_records(Name::ROOT, input).unwrap_or_default().iter().take(100) {
        assert_eq!(rdata::validate(record.rtype, &record.rdata), Ok(()));
        let line = zonefile::to_text(record.view());
        assert_eq!(zonefile::parse_records(Name::ROOT, line.as_bytes()), Ok(vec![record.clone()]));
    }
});

/// A range may make two million records, which would take seconds and find nothing new.
fn may_generate_much(text: &[u8]) -> bool {
    text.windows(9).any(|word| word.eq_ignore_ascii_case(b"$GENERATE"))
        && text.split(|&byte| byte == b'-').skip(1).any(|after| {
            let digits = after.iter().take_while(|byte| b"+0123456789".contains(byte)).count();
            digits > 3
        })
}
