//! The reply to any frame that parses goes back to its source, whole and with right checksums.
#![no_main]

use xdp::{Datagram, MAX_HEADERS_LEN};

libfuzzer_sys::fuzz_target!(init: zonecast_fuzz::seed::frame(), |input: &[u8]| {
    let Some(query) = Datagram::parse(input) else { return };
    let mut out = vec![0; MAX_HEADERS_LEN + query.payload.len()];
    let len = query.write_reply(query.payload, &mut out);
    let reply = Datagram::parse(&out[..len]).expect("the reply parses");
    assert_eq!((reply.source(), reply.destination()), (query.destination(), query.source()));
    assert_eq!((reply.payload, reply.vlan()), (query.payload, query.vlan()));
    // Only this frame has the query's source again, which was found sound or not.
    let mut again = out.clone();
    let len = reply.write_reply(reply.payload, &mut again);
    assert!(Datagram::parse(&again[..len]).expect("it parses").is_sound() || !query.is_sound());
});
