//! A first corpus for each target, so that a run starts inside its parser. Each function writes
//! into the folder that `cargo fuzz run` gives the target of its name.

use std::fs;
use std::path::Path;

use wire::{Class, Compressor, Header, Name, Opcode, Question, Rcode, Record, Rtype, Section};
use wire::{Writer, edns, tsig};
use xxhash_rust::xxh3::xxh3_64;
use zone::{Zone, ZoneRead};

use crate::{KEY, NSEC_ZONE, ZONES};

const EVERY_TYPE: &str =
    include_str!("../../../crates/zonecast/tests/format-1/sources/types.example.zone");

pub fn query() {
    let apex = ZONES[0].apex();
    for record in ZONES.iter().flat_map(records_of) {
        save("query", &question(&record.owner, record.rtype));
    }
    for record in every_type() {
        let update = message(u16::from(Opcode::UPDATE.0) << 11, apex, Rtype::SOA, |writer| {
            writer.record(Section::Authority, record.view()).unwrap();
        });
        save("query", &update);
    }
    let mut signed = question(apex, Rtype::AXFR);
    tsig::sign_request(&KEY, &mut signed, 0);
    save("query", &signed);
}

pub fn frame() {
    let query = question(ZONES[0].apex(), Rtype::A);
    for address in ["192.0.2.1:53", "[2001:db8::1]:53"] {
        for tags in [&b""[..], b"\x81\0\0\x07", b"\x88\xa8\0\x07\x81\0\0\x09"] {
            let end = xdp::Endpoint { mac: [2; 6], address: address.parse().unwrap() };
            let mut frame = [0; 200];
            let len = xdp::write_frame(end, end, tags, &query, &mut frame);
            save("frame", &frame[..len]);
        }
    }
}

pub fn zone_text() {
    save("zone_text", NSEC_ZONE.as_bytes());
    EVERY_TYPE.lines().for_each(|line| save("zone_text", line.as_bytes()));
    for record in every_type() {
        save("zone_text", zonefile::to_text(record.view()).as_bytes());
    }
}

pub fn record_content() {
    for record in every_type() {
        let mut input = record.rtype.0.to_be_bytes().to_vec();
        zonefile::print_rdata(record.rtype, &record.rdata, &mut input);
        save("record_content", &input);
    }
}

pub fn image() {
    (0..ZONES.len() as u8).for_each(|file| save("image", &[file, 0]));
}

pub fn transfer() {
    let old = ZONES[0].soa().unwrap();
    let mut new = old.clone();
    new.rdata[old.rdata.len() - 17] += 1;
    let ns = records_of(&ZONES[0]).find(|record| record.rtype == Rtype::NS).unwrap();
    for record in &every_type() {
        save("transfer", &stream(&[&[&new, &ns, record, &new]]));
        save("transfer", &stream(&[&[&new, &old, &ns], &[&new, record, &new]]));
    }
    for zone in &*ZONES {
        let records: Vec<_> = moved(zone).filter(|record| record.rtype != Rtype::SOA).collect();
        save("transfer", &stream(&[&[&new], &Vec::from_iter(&records), &[&new]]));
    }
}

pub fn named_conf() {
    save("named_conf", include_bytes!("../samples/named.conf"));
}

pub fn knot_conf() {
    save("knot_conf", include_bytes!("../samples/knot.conf"));
}

pub fn nsd_conf() {
    save("nsd_conf", include_bytes!("../samples/nsd.conf"));
}

fn save(target: &str, input: &[u8]) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join(format!("seed-{:016x}", xxh3_64(input))), input).unwrap();
}

fn records_of(zone: &Zone) -> impl Iterator<Item = Record> {
    zone.iter().flat_map(|node| node.records().map(|record| record.to_record()))
}

/// The zone's records under the apex of the first zone, which updates and transfers are for.
fn moved(zone: &Zone) -> impl Iterator<Item = Record> {
    records_of(zone).map(|record| {
        let owner = record.owner.as_bytes();
        let labels = &owner[..owner.len() - zone.apex().as_bytes().len()];
        let owner = [labels, ZONES[0].apex().as_bytes()].concat();
        Record { owner: Name::split(&owner).unwrap().0.into(), ..record }
    })
}

fn every_type() -> Vec<Record> {
    let unsigned = zonefile::zone("types.example", EVERY_TYPE);
    [&unsigned, &ZONES[1], &ZONES[2]].into_iter().flat_map(moved).collect()
}

fn message(flags: u16, name: &Name, qtype: Rtype, fill: impl FnOnce(&mut Writer<'_>)) -> Vec<u8> {
    let (mut bytes, mut compressor) = (vec![0; 65535], Compressor::default());
    let header = Header { id: 0, flags, counts: [0; 4] };
    let mut writer = Writer::new(&mut bytes, &mut compressor, header);
    writer.question(Question { name, qtype, class: Class::IN }).unwrap();
    fill(&mut writer);
    writer.message().to_vec()
}

fn question(name: &Name, qtype: Rtype) -> Vec<u8> {
    const DNSSEC_OK: u16 = 0x8000;
    message(0, name, qtype, |writer| {
        let options: [(_, &[u8]); 2] = [(edns::COOKIE, &[1; 24]), (edns::NSID, &[])];
        writer.opt(1232, Rcode::NOERROR, DNSSEC_OK, &options).unwrap();
    })
}

fn stream(messages: &[&[&Record]]) -> Vec<u8> {
    let framed = |records: &&[&Record]| {
        let bytes = message(Header::QR | Header::AA, ZONES[0].apex(), Rtype::AXFR, |writer| {
            for record in *records {
                writer.record(Section::Answer, record.view()).unwrap();
            }
        });
        [&(bytes.len() as u16).to_be_bytes()[..], &bytes].concat()
    };
    messages.iter().flat_map(framed).collect()
}
