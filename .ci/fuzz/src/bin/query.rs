//! Any query gets a well-formed reply or none, and any TSIG, SIG(0) or UPDATE a verdict.
#![no_main]

use std::sync::LazyLock;

use answer::ServedZones;
use transfer::update::{UpdatedZone, Update};
use wire::{Message, Query, Sig0, tsig};
use zone::ZoneRead;
use zonecast_fuzz::{KEY, ZONES, compile, is_well_formed, replies, snapshot};

static SERVED: LazyLock<ServedZones> = LazyLock::new(|| snapshot(ZONES.iter().map(compile)));

libfuzzer_sys::fuzz_target!(init: zonecast_fuzz::seed::query(), |input: &[u8]| {
    assert!(replies(&SERVED, input).iter().all(|reply| is_well_formed(reply)));
    let Ok(message) = Message::parse(input) else { return };
    if let Some(start) = message.tsig_start {
        let mut reply = vec![0; 12];
        match tsig::verify_request(input, start, |_| Some(&KEY), 0) {
            Ok(mut signer) => signer.sign(&mut reply, 0, 0),
            Err(rejection) => rejection.append(&mut reply, 0),
        }
    }
    if let Some(sig0) = Query::parse(input).and_then(|query| Sig0::of(&query)) {
        assert!(sig0.signed_data().len() < input.len());
    }
    let zone = &ZONES[0];
    let mut updated = UpdatedZone::new(zone);
    if let Ok(update) = Update::parse(&message, zone.apex())
        && updated.apply(&update, |_, _| true).is_ok()
    {
        _ = updated.into_changeset().exact(zone);
    }
});
