use std::collections::VecDeque;

use transfer::{Content, Failure, Frames, Received, ReplyWriter, Request, XfrReader, xfr_out};
use wire::tsig::{self, Algorithm, Key, ReplyError};
use wire::{Query, Record, Rtype, Serial};
use zone::{Changeset, Zone};
use zonecast_transfer as transfer;

use crate::{ID, NOW, apex, record, soa};

/// Joins a secondary to a primary that answers with what `write` gives, under TSIG.
fn transfer(
    request: Request<'_>,
    write: impl FnOnce(&ReplyWriter) -> Vec<Frames>,
    spoil: impl Fn(usize) -> bool,
) -> Result<Received, Failure> {
    let key = Key::new("xfr".parse().unwrap(), Algorithm::Sha512, b"secret");
    let limits = (Some(Serial(1)), u64::MAX);
    let (mut incoming, bytes) = XfrReader::start(&apex(), request, limits, (ID, Some(&key)), NOW);
    let query = Query::parse(&bytes).unwrap();
    let start = query.tsig_start.unwrap();
    let mut signer = tsig::verify_request(&bytes, start, |_| Some(&key), NOW).unwrap();
    let reply_writer =
        ReplyWriter::new(&query, 1232, signer.wire_len()).authoritative().expiring_in(77);
    let mut received = None;
    for (index, frames) in write(&reply_writer).into_iter().enumerate() {
        for message in frames.signed((!spoil(index)).then_some(&mut signer), NOW).messages() {
            hickory_proto::op::Message::from_vec(message).unwrap();
            assert!(received.is_none(), "a message follows the last");
            received = incoming.receive(message, NOW)?;
        }
    }
    Ok(received.expect("the transfer has no end"))
}

fn version(zone: &Zone) -> snapshot::ZoneVersion {
    image::ZoneImage::compile(zone).unwrap().into()
}

fn axfr(zone: &Zone, reply_writer: &ReplyWriter) -> Vec<Frames> {
    let zone = &version(zone);
    let mut parts = VecDeque::from(xfr_out::axfr_parts(zone));
    let mut all = Vec::new();
    while let Some(part) = parts.pop_front() {
        let (frames, rest) =
            xfr_out::axfr(zone, part, reply_writer, b"an earlier part".into()).unwrap();
        rest.into_iter().for_each(|rest| parts.push_front(rest));
        all.push(frames);
    }
    all
}

fn opaque(owner: &str, len: usize) -> Record {
    Record { rtype: Rtype(65280), rdata: vec![7; len].into(), ..record(&format!("{owner} TXT x")) }
}

fn zone_of(names: usize, others: &[Record]) -> Zone {
    let text: String = (0..names).map(|n| format!("N{n} NS Ns.n{n}\nN{n} MX 1 MAIL\n")).collect();
    let records = [&[soa(2)], others, &zonefile::records("example.org", &text)].concat();
    Zone::from_records(&apex(), records.iter().map(Record::view))
}

#[test]
fn an_axfr_in_many_parts_keeps_every_record_and_its_case() {
    let large: Vec<_> = (0..12).map(|n| opaque(&format!("big{n}"), 65_000)).collect();
    let zone = zone_of(2500, &large);
    let write = |reply_writer: &ReplyWriter| {
        let parts = axfr(&zone, reply_writer);
        assert_eq!(parts.len(), 3, "one part ends for its size, and one for its nodes");
        parts
    };
    let received = transfer(Request::Axfr, write, |_| false).unwrap();
    assert_eq!((received.serial, received.intervals.expire), (Serial(2), 77));
    let Content::Whole(sorter) = received.content else { panic!("not a whole zone") };
    let copy = sorter.finish(&apex(), budget::Build::unwatched()).unwrap().0;
    assert_eq!(Changeset::between(&zone, &copy), Changeset::default());
}

#[test]
fn a_transfer_whose_first_or_last_message_is_unsigned_fails() {
    let zone = zone_of(2100, &[]);
    for unsigned in [0, 1] {
        let result = transfer(Request::Axfr, |e| axfr(&zone, e), |part| part == unsigned);
        assert_eq!(result.err(), Some(Failure::Tsig(ReplyError::Unsigned)));
    }
}

#[test]
fn a_record_that_no_message_can_hold_is_an_error() {
    let zone = version(&zone_of(1, &[opaque("big", 65_535)]));
    let request = crate::message(0, Rtype::AXFR, &[]);
    let reply_writer = ReplyWriter::new(&Query::parse(&request).unwrap(), 1232, 0);
    let error =
        xfr_out::axfr(&zone, xfr_out::axfr_parts(&zone).remove(0), &reply_writer, Vec::new());
    assert!(error.unwrap_err().to_string().contains("`big.example.org.` is too large"));
}
