//! Any stream of messages, each behind its length, gives a zone, changes or an error.
#![no_main]

use budget::Build;
use transfer::{Content, XfrReader, Request};
use zone::ZoneRead;
use zonecast_fuzz::{ZONES, compile, read_all};

const MAX_ZONE_SIZE: u64 = 1 << 20;

libfuzzer_sys::fuzz_target!(init: zonecast_fuzz::seed::transfer(), |input: &[u8]| {
    let held = &ZONES[0];
    let serial = held.serial().expect("the example has an SOA");
    for request in [Request::Axfr, Request::Ixfr(serial)] {
        let bounds = (Some(serial), MAX_ZONE_SIZE);
        let (mut incoming, _) = XfrReader::start(held.apex(), request, bounds, (0, None), 0);
        let mut rest = input;
        while let Some((&len, after)) = rest.split_first_chunk() {
            let message;
            (message, rest) = after.split_at(after.len().min(u16::from_be_bytes(len).into()));
            match incoming.receive(message, 0).map(|reply| reply.map(|reply| reply.content)) {
                Ok(None) => continue,
                Ok(Some(Content::Whole(sorter))) => {
                    let (zone, _) = sorter.finish(held.apex(), Build::unwatched()).expect("nothing spills");
                    if !zone::check::zone(&zone, Build::unwatched()).has_errors() {
                        read_all(&compile(&zone));
                    }
                }
                Ok(Some(Content::Changes(changes))) => {
                    changes.iter().for_each(|change| _ = held.with(change));
                }
                Ok(Some(Content::SoaOnly)) | Err(_) => {}
            }
            break;
        }
    }
});
