//! Any query gets a well-formed reply or none, and any UPDATE a verdict.
#![no_main]

use std::sync::LazyLock;

use answer::Snapshot;
use transfer::update::Update;
use wire::Message;
use zone::ZoneRead;
use zonecast_fuzz::{ZONES, compile, is_well_formed, replies, snapshot};

static SERVED: LazyLock<Snapshot> = LazyLock::new(|| snapshot(ZONES.iter().map(compile)));

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    assert!(replies(&SERVED, input).iter().all(|reply| is_well_formed(reply)));
    if let Ok(message) = Message::parse(input) {
        _ = Update::parse(&message, ZONES[0].apex());
    }
});
