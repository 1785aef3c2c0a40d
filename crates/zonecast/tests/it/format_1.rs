//! What the first release wrote must stay readable. The server's own tests read the state
//! folder record by record; here a daemon goes on from it.

use std::collections::HashSet;
use std::fmt::Write;
use std::fs::{self, File};

use answer::{Client, Outcome, Responder, ServedZone, ServedZones, Settings, Transport};
use image::{Image, ZoneImage};
use snapshot::ZoneVersion;
use testkit::{Daemon, ResponseCode, Scratch, format_1, free_port};
use wire::{Entry, Message, Name, Query, Rtype};
use xxhash_rust::xxh3::xxh3_64;
use zone::ZoneRead;

fn zones_of_the_image() -> Vec<ZoneImage> {
    let image = Image::open(&File::open(format_1::copy().join("zones.zdb")).unwrap()).unwrap();
    image.zones().map(|(zone, _)| zone).collect()
}

#[test]
fn the_image_holds_its_records() {
    let mut text = String::new();
    for zone in zones_of_the_image() {
        writeln!(text, "== {} {:?}", zone.apex(), zone.tally()).unwrap();
        let mut nodes = zone.nodes();
        while let Some(node) = nodes.next() {
            assert!(zone.node(node.owner).is_some_and(|found| found.view() == node));
            for record in node.records() {
                writeln!(text, "{}", zonefile::to_text(record).trim_end()).unwrap();
            }
        }
        // A change to a stored zone adds to its digest, so the sum must be made as it was.
        let copy = zonefile::zone(&zone.apex().to_string(), text.rsplit("}\n").next().unwrap());
        assert_eq!(ZoneImage::compile(&copy).unwrap().tally(), zone.tally());
    }
    format_1::assert_holds("image-records.txt", &text);
}

#[test]
fn the_image_gives_its_answers() {
    let mut text = String::new();
    for zone in zones_of_the_image() {
        let served: ServedZones =
            [ServedZone::from(ZoneVersion::from(zone.clone()))].into_iter().collect();
        let (mut questions, mut stored) = (Vec::new(), HashSet::new());
        let mut nodes = zone.nodes();
        while let Some(node) = nodes.next() {
            stored.extend(node.records().map(|record| (record.rtype, record.rdata.to_vec())));
            let mut types: Vec<_> = node.records().map(|record| record.rtype).collect();
            types.retain(|&rtype| rtype != Rtype::RRSIG);
            types.dedup();
            questions.extend(types.into_iter().map(|rtype| (node.owner.to_owned(), rtype)));
            if stored.iter().any(|(rtype, _)| *rtype == Rtype::DNSKEY) {
                questions.push((node.owner.to_owned(), Rtype::DS));
                questions.push((format!("x.{}", node.owner).parse().unwrap(), Rtype::MX));
            }
        }
        for (name, rtype) in questions {
            let reply = ask(&served, &name, rtype);
            let reply = Message::parse(&reply).unwrap();
            write!(text, "{name} {rtype}: {}", reply.rcode()).unwrap();
            let (mut records, mut last) = (reply.records(), None);
            while let Some(Entry { section, record, .. }) = records.read().unwrap() {
                if record.rtype == Rtype::OPT {
                    continue;
                }
                // A DNAME makes a CNAME of its own, and compression may change a name's case.
                let is_stored = |(rtype, rdata): &(Rtype, Vec<u8>)| {
                    *rtype == record.rtype
                        && wire::rdata::canonical_cmp(*rtype, rdata, record.rdata).is_eq()
                };
                assert!(record.rtype == Rtype::CNAME || stored.iter().any(is_stored), "{name}");
                if last.replace(section) != Some(section) {
                    write!(text, "; {section:?}").unwrap();
                }
                match record.rtype {
                    Rtype::RRSIG => write!(text, " RRSIG"),
                    rtype => write!(text, ", {} {} {rtype}", record.owner, record.ttl),
                }
                .unwrap();
            }
            text.push('\n');
        }
    }
    format_1::assert_holds("image-answers.txt", &text);
}

/// Asks over TCP, with DO.
fn ask(zones: &ServedZones, name: &Name, rtype: Rtype) -> Vec<u8> {
    let header = b"\0\0\0\0\0\x01\0\0\0\0\0\x01";
    let class_and_opt = b"\0\x01\0\0\x29\x04\xd0\0\0\x80\0\0\0";
    let query = [header, name.as_bytes(), &rtype.0.to_be_bytes(), class_and_opt].concat();
    let (query, mut out) = (Query::parse(&query).unwrap(), vec![0; 65535]);
    let client = Client::new([127, 0, 0, 1].into(), Transport::Tcp, 0);
    match Responder::default().respond(&Settings::default(), zones, &query, &client, &mut out) {
        Outcome::Reply(reply) => out[..reply.len].to_vec(),
        Outcome::HandOff => panic!("no reply for {name} {rtype}"),
    }
}

/// The committed image has one checksum. This pads it to need two, without the crate's writer.
#[test]
fn a_checksum_covers_two_mebibytes() {
    let file = fs::read(format_1::copy().join("zones.zdb")).unwrap();
    let zones = zones_of_the_image().len();
    let body = &file[..file.len() - 16];
    let (content, directory) = body.split_at(body.len() - 24 * zones - 8);
    let body = [content, &vec![0; 2 << 20], directory].concat();
    let trailer = body.chunks(2 << 20).map(xxh3_64).chain([body.len() as u64]);
    let padded = body.iter().copied().chain(trailer.flat_map(u64::to_le_bytes)).collect();
    assert_eq!(Image::from_bytes(padded).unwrap().zone_count(), zones);
}

/// Every source is read anew, since a copy has other stamps. No primary answers.
fn resume() -> (Scratch, Daemon) {
    let scratch = format_1::copy();
    let config = (scratch.read("zonecast.toml").replace("listen = [\"127.0.0.1:5301\"]", ""))
        .replace(":5302", &format!(":{}", free_port()));
    let daemon = Daemon::start(&scratch, &config);
    (scratch, daemon)
}

#[test]
fn a_daemon_goes_on_with_what_no_source_has() {
    let (scratch, daemon) = resume();
    for (zone, serial) in [
        ("added", 1),
        ("member", 1),
        ("grouped", 1),
        ("secondary", 5),
        ("edited", 100),
        ("undone", 51),
        ("held", 1),
        ("withdrawn", 2),
    ] {
        assert_eq!(daemon.client().serial(&format!("{zone}.example")), Some(serial), "{zone}");
    }
    assert_eq!(daemon.ask("deleted.example", "SOA").rcode(), ResponseCode::Refused);
    assert_eq!(daemon.ask("lost.example", "SOA").rcode(), ResponseCode::ServFail);
    assert!(daemon.ask("withdrawn.example", "DNSKEY").data().is_empty());

    // An edit is told from the updates by the bases that were stored.
    for (zone, updated) in [("updated", "round2"), ("written", "second")] {
        let file = format!("zones/{zone}.example.zone");
        scratch.write(&file, scratch.read(&file) + &format!("new.{zone}.example. 60 TXT new\n"));
        daemon.ctl(&["reload", &format!("{zone}.example")]).success();
        assert_eq!(daemon.ask(&format!("new.{zone}.example"), "TXT").data(), ["new"]);
        assert_eq!(daemon.ask(&format!("{updated}.{zone}.example"), "TXT").data(), ["2"]);
    }
    assert_eq!(daemon.ask("host2.updated.example", "A").rcode(), ResponseCode::NXDomain);

    daemon.ctl(&["rollback", "replaced.example"]).success();
    assert_eq!(daemon.ask("www.replaced.example", "A").data(), ["192.0.2.2"]);
    daemon.ctl(&["rollback", "edited.example", "2"]).success();
    assert_eq!(daemon.ask("round.edited.example", "TXT").data(), ["2"]);
}

#[test]
fn the_keys_still_sign() {
    let (scratch, daemon) = resume();
    let mut keys = String::new();
    for zone in ["signed.example", "compact.example", "withdrawn.example"] {
        daemon.ctl(&["resign", zone]).success();
        let dump = daemon.ctl(&["dump", zone]).success().stdout;
        let is_key = |line: &&str| line.split_whitespace().nth(3) == Some("DNSKEY");
        keys.extend(dump.split_inclusive('\n').filter(is_key));
        // Compact denial has no chain to verify.
        if zone != "compact.example" {
            scratch.write("dumped", dump);
            scratch.zonecast(&["check", "--verify", "dumped"]).success();
        }
    }
    format_1::assert_holds("keys.txt", &keys);
}
