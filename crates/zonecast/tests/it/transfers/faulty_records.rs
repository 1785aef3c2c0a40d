//! A secondary whose primary sends records that no zone file of ours may hold.

use testkit::{Daemon, Scratch, read_frame, write_frame};
use wire::{Class, Message, Opcode, Record, Rtype, Section};

use super::scripted::{Answer, Scripted, entry, request, soa};
use super::{ZONE, transfers, zone_config};

/// Each as `owner type hex`.
const FAULTY: [&str; 25] = [
    "s HTTPS 0001000008000161",
    "unsorted SVCB 0001000003000200350001000201",
    "cut HTTPS 000100000300",
    "h SSHFP 0101616263",
    "kid DS 00010D02AABB",
    "@ DS 00010DC8AA",
    "@ CDS 0001",
    "@ DNSKEY 0100030D",
    "@ ZONEMD 000000010101AA",
    "@ NSEC3PARAM 0100",
    "tag CAA 00012D41",
    "empty TXT ",
    "overrun TXT 0561",
    "x X25 0161",
    "loc LOC 00FFFFFF000000000000000000000000",
    "apl APL 0001210100",
    "tlsa TLSA 030101",
    "nsec NSEC 016100000100",
    "z NSEC3 010000000001AA",
    "sig RRSIG 00010D030000000100000002000000010001014100",
    "srv SRV 000100020003014100FF",
    "gateway IPSECKEY 010901AA",
    "hinfo HINFO 0161",
    "eui EUI48 0102",
    "sync CSYNC 0000000100000000",
];

fn record(line: &str) -> Record {
    entry(Section::Answer, Class::IN, line).2
}

fn faulty(line: &str) -> Record {
    let [owner, rtype, hex] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
    let unknown = record(&format!("{owner} TYPE999 \\# {} {hex}", hex.len() / 2));
    Record { rtype: rtype.parse().unwrap(), ..unknown }
}

fn whole(serial: u32, records: &[Record]) -> Vec<Record> {
    let head = [soa(serial), "@ NS ns.example.net.".into()].map(|line| record(&line));
    [&head, records, &head[..1]].concat()
}

fn serving(records: Vec<Record>) -> impl Fn(Rtype) -> Answer {
    move |qtype| Answer::Wire(records[..if qtype == Rtype::SOA { 1 } else { records.len() }].into())
}

fn secondary(scratch: &Scratch, primary: u16, keys: &str) -> Daemon {
    let primaries = format!("primaries = [{{ address = '127.0.0.1:{primary}' }}]");
    let open = "allow-transfer = [{ from = '127.0.0.0/8' }]";
    Daemon::start(scratch, &zone_config(&format!("{primaries}\n{open}\n{keys}")))
}

/// The answers to a question over TCP. For an AXFR, those up to the second SOA.
fn answers(daemon: &Daemon, name: &str, qtype: Rtype) -> Vec<Record> {
    let mut stream = daemon.client().connect().unwrap();
    write_frame(&mut stream, &request(Opcode::QUERY, name, qtype, &[])).unwrap();
    let mut answers: Vec<Record> = Vec::new();
    loop {
        let bytes = read_frame(&mut stream).unwrap();
        let mut records = Message::parse(&bytes).unwrap().records();
        while let Some(entry) = records.read_unvalidated().unwrap() {
            answers.extend((entry.section == Section::Answer).then(|| entry.record.to_record()));
        }
        if qtype != Rtype::AXFR || (answers.len() > 1 && answers.first() == answers.last()) {
            return answers;
        }
    }
}

#[track_caller]
fn assert_holds(daemon: &Daemon, serial: u32, records: &[Record]) {
    daemon.client().wait_for_serial(ZONE, serial);
    let sorted = |mut records: Vec<Record>| {
        records.sort_by_key(|record| (record.owner.to_string(), record.rtype));
        records
    };
    assert_eq!(sorted(answers(daemon, ZONE, Rtype::AXFR)), sorted(whole(serial, records)));
}

#[test]
fn they_are_served_written_read_back_and_transferred_on_unchanged() {
    let mut all = FAULTY.map(faulty).to_vec();
    all.push(Record { ttl: u32::MAX, ..record("ttl TXT x") });
    let (early, late) = all.split_at(12);
    let (primary, scratch) = (Scripted::start(serving(whole(1, early))), Scratch::new());
    let first = secondary(&scratch, primary.port, "file = 'copy.zone'");
    assert_holds(&first, 1, early);
    assert!(
        first.log().contains("at `h.example.org.`, the SSHFP record's fingerprint has the wrong")
    );
    assert!(first.log().contains("2 more faulty records"));
    let second = secondary(&Scratch::new(), first.port(), "");
    assert_holds(&second, 1, early);

    let [old, new] = [1, 2].map(|serial| [record(&soa(serial))]);
    primary.switch(serving([&new, &old, &early[..1], &new, late, &new].concat()));
    for daemon in [&first, &second] {
        daemon.ctl(&["transfer", ZONE]).success();
        assert_holds(daemon, 2, &all[1..]);
        assert_eq!(transfers(daemon, "in"), [1, 1]);
    }
    // An NSEC3 is never an answer (RFC 5155 §7.2.8).
    for record in all[1..].iter().filter(|record| record.rtype != Rtype::NSEC3) {
        assert_eq!(
            answers(&first, &record.owner.to_string(), record.rtype),
            std::slice::from_ref(record)
        );
    }

    first.ctl(&["write"]).success();
    let (copy, elsewhere) = (scratch.read("copy.zone"), Scratch::new());
    assert!(copy.contains("SSHFP\t\\# 5 0101616263"));
    assert_eq!(first.ctl(&["dump", ZONE]).success().stdout, copy.split_once('\n').unwrap().1);
    elsewhere.write("copy.zone", &copy);
    primary.switch(|_| Answer::Error(wire::Rcode::REFUSED));
    assert_holds(&secondary(&elsewhere, primary.port, "file = 'copy.zone'"), 2, &all[1..]);
    elsewhere.zonecast(&["check", "copy.zone"]).exits(1).says("the SSHFP record's fingerprint");
}

#[test]
fn a_secondary_that_signs_signs_them_too() {
    let mut all = FAULTY.map(faulty).to_vec();
    all.push(record("kid NS ns.example.net."));
    let (primary, scratch) = (Scripted::start(serving(whole(1, &all))), Scratch::new());
    let daemon = secondary(&scratch, primary.port, "verify = true\ndnssec = { generate = true }");
    daemon.client().wait_for_serial(ZONE, 1);
    let signed = answers(&daemon, ZONE, Rtype::AXFR);
    let srv = faulty(FAULTY[20]);
    let covers_srv =
        |rrsig: &Record| rrsig.rtype == Rtype::RRSIG && rrsig.rdata.starts_with(&[0, 33]);
    assert!(signed.contains(&srv) && signed.iter().any(covers_srv));
}

#[test]
fn data_that_breaks_names_or_lookups_refuses_the_zone() {
    let primary = Scripted::start(serving(whole(1, &[])));
    let daemon = secondary(&Scratch::new(), primary.port, "");
    assert_holds(&daemon, 1, &[]);
    for (line, cause) in [
        ("a A C00002", "the A record's address is cut short"),
        ("a AAAA ", "the AAAA record's address is cut short"),
        ("a NS 0161", "the NS record's name server is not a valid name"),
        ("a CNAME 016100FF", "the CNAME record's data is too long"),
        ("a MX 0001", "the MX record's mail server is not a valid name"),
        ("a SRV 0001", "the SRV record's weight is cut short"),
        ("a HTTPS 0001C0FF", "the HTTPS record's target is not a valid name"),
        ("@ SOA 0000", "the SOA record's serial is cut short"),
        ("@ CNAME 00", "both a CNAME and"),
    ] {
        primary.switch(serving(whole(2, &[faulty(line)])));
        daemon.ctl(&["transfer", ZONE]).exits(1).says(cause);
        assert_holds(&daemon, 1, &[]);
    }
}
