use transfer::{Content, Failure, Received, Request, XfrReader};
use wire::{Class, Header, Rcode, Record, Rtype, Section, Serial};
use zone::Changeset;
use zonecast_transfer as transfer;

use crate::{ID, NOW, apex, message, record, soa};

const MAX_SIZE: u64 = 10_000;

fn start(request: Request<'_>, held: u32) -> XfrReader {
    XfrReader::start(&apex(), request, (Some(Serial(held)), MAX_SIZE), (ID, None), NOW).0
}

fn reply(records: &[Record]) -> Vec<u8> {
    let answers: Vec<_> = records.iter().map(|r| (Section::Answer, Class::IN, r.clone())).collect();
    message(Header::QR | Header::AA, Rtype::IXFR, &answers)
}

/// Answers an IXFR from `held` with `each` records a message. The reply must end with the last.
fn ixfr(held: u32, records: &[Record], each: usize) -> Result<Option<Received>, Failure> {
    let mut incoming = start(Request::Ixfr(Serial(held)), held);
    records.chunks(each).try_fold(None, |earlier, chunk| {
        assert!(earlier.is_none(), "the transfer ended early");
        incoming.receive(&reply(chunk), NOW)
    })
}

fn failure(held: u32, records: &[Record]) -> String {
    ixfr(held, records, usize::MAX).err().expect("the transfer was accepted").to_string()
}

fn a(owner: &str) -> Record {
    record(&format!("{owner} A 192.0.2.1"))
}

#[test]
fn an_ixfr_may_be_answered_with_the_whole_zone_one_record_a_message() {
    let received = ixfr(1, &[soa(2), record("@ NS ns"), a("ns"), soa(2)], 1).unwrap().unwrap();
    let Content::Whole(sorter) = received.content else { panic!("not a whole zone") };
    let zone = sorter.finish(&apex(), budget::Build::unwatched()).unwrap().0;
    let records: Vec<_> = zone.iter().flat_map(|n| n.records()).map(|r| r.to_record()).collect();
    assert_eq!(records, [record("@ NS ns"), soa(2), a("ns")]);
}

#[test]
fn differences_are_read_however_they_are_divided() {
    let records = [soa(3), soa(1), a("x"), soa(2), a("y"), a("z.net."), soa(2), soa(3), soa(3)];
    let expected = [
        Changeset { removed: vec![soa(1), a("x")], added: vec![soa(2), a("y")] },
        Changeset { removed: vec![soa(2)], added: vec![soa(3)] },
    ];
    for each in 1..=records.len() {
        let received = ixfr(1, &records, each).unwrap().unwrap();
        assert!(matches!(received.content, Content::Changes(changes) if changes == expected));
    }
}

#[test]
fn an_soa_alone_is_the_end_only_if_it_is_not_newer() {
    for (held, serial, is_newer) in [(1, 2, true), (4_294_967_290, 5, true), (u32::MAX, 0, true)]
        .into_iter()
        .chain([(0, 0, false), (5, 4_294_967_290, false), (0, 1 << 31, false)])
    {
        assert_eq!(ixfr(held, &[soa(serial)], 1).unwrap().is_none(), is_newer, "{held} {serial}");
    }
}

#[test]
fn an_inconsistent_transfer_fails() {
    let other_soa = record("@ SOA ns other 2 3600 600 86400 60");
    for (records, cause) in [
        (vec![soa(2), a("x"), soa(3)], "closing SOA differs"),
        (vec![soa(2), a("x"), other_soa.clone()], "closing SOA differs"),
        (vec![soa(2), soa(1), other_soa, soa(2)], "closing SOA differs"),
        (vec![soa(2), a("x"), soa(2), a("y")], "follow the closing SOA"),
        (vec![a("x"), soa(2)], "starts with no SOA"),
        (vec![soa(3), soa(2), soa(3), soa(3)], "starts at serial 2, where 1 was due"),
        (vec![soa(9), soa(1), soa(2), soa(9)], "starts at serial 9, where 2 was due"),
        (vec![soa(2), soa(1), soa(1), soa(2)], "does not raise the serial"),
    ] {
        assert!(failure(1, &records).contains(cause), "{cause}: {}", failure(1, &records));
    }
}

#[test]
fn a_transfer_ends_at_its_size_limit() {
    let records: Vec<_> = [soa(2)].into_iter().chain((0..400).map(|_| a("x"))).collect();
    assert_eq!(ixfr(1, &records, 50).err(), Some(Failure::TooLarge(MAX_SIZE)));
    let steps = (1..200).flat_map(|serial| [soa(serial), soa(serial + 1)]);
    let records: Vec<_> = [soa(999)].into_iter().chain(steps).collect();
    assert_eq!(ixfr(1, &records, 50).err(), Some(Failure::TooLarge(MAX_SIZE)));
}

#[test]
fn the_limit_on_records_holds_for_each_difference() {
    let receive = |limit| {
        let mut incoming = start(Request::Ixfr(Serial(1)), 1);
        incoming.limit_differences(limit);
        let steps = [1, 2].map(|serial| [soa(serial), a("x"), soa(serial + 1), a("y")]).concat();
        incoming.receive(&reply(&[&[soa(3)], &steps[..], &[soa(3)]].concat()), NOW).err()
    };
    assert_eq!([receive(4), receive(3)], [None, Some(Failure::LargeDifference(3))]);
}

#[test]
fn errors_strays_and_lame_answers_fail() {
    let receive = |request, bytes: &[u8]| start(request, 1).receive(bytes, NOW).err();
    let refused = message(Header::QR | Rcode::REFUSED.0, Rtype::AXFR, &[]);
    assert_eq!(receive(Request::Axfr, &refused), Some(Failure::Rcode(Rcode::REFUSED)));
    assert!(matches!(receive(Request::Axfr, &reply(&[])), Some(Failure::Inconsistent(_))));
    let mut bytes = reply(&[soa(2)]);
    assert_eq!(receive(Request::Soa, &bytes), None);
    bytes[2] &= !(Header::AA >> 8) as u8;
    assert!(matches!(receive(Request::Soa, &bytes), Some(Failure::Inconsistent(_))));
    bytes[1] ^= 1;
    assert_eq!(receive(Request::Axfr, &bytes), Some(Failure::Stray));
}

#[test]
fn no_bytes_cause_a_panic() {
    let mut random = fastrand::Rng::with_seed(3);
    let others = ["@ MX 1 mail", "s HTTPS 1 . port=1", "@ NSEC a A", "t TXT a b"].map(record);
    let samples = [
        reply(&[&[soa(2)], &others[..], &[soa(2)]].concat()),
        reply(&[&[soa(2), soa(1)], &others[..], &[soa(2), a("x"), soa(2)]].concat()),
    ];
    let mut accepted = 0;
    for _ in 0..5000 {
        let mut bytes = random.choice(&samples).unwrap().clone();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..bytes.len());
            match random.u8(..8) {
                0 => bytes.truncate(at + 1),
                1 => bytes[at] = 0xc0,
                _ => bytes[at] = random.u8(..),
            }
        }
        if let Ok(Some(received)) = start(Request::Ixfr(Serial(1)), 1).receive(&bytes, NOW) {
            accepted += 1;
            if let Content::Whole(sorter) = received.content {
                assert!(
                    sorter.finish(&apex(), budget::Build::unwatched()).unwrap().0.node_count() > 0
                );
            }
        }
    }
    assert!(accepted > 50, "only {accepted} changed messages got past the checks");
}
