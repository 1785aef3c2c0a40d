//! Every type's text form, against itself and against BIND.

use fastrand::Rng;
use testkit::Scratch;
use wire::rdata::{self, Field};
use wire::{Record, Rtype};

use crate::{lines, name, zonefile};

/// One or more of each kind of field, as they are printed.
pub(crate) const EXAMPLES: &str = r#"A 192.0.2.1
AAAA 2001:db8::1
SOA ns.example. a\.b.example. 4294967295 1 2 3 4
NULL \# 2 00FF
WKS 192.0.2.1 6 21 25 443
HINFO "" "a \"b\" \\ \255"
TXT "a" "" "b;c"
X25 "311061700956"
ISDN "150862028003217" "004"
NSAP 0x47000580
KEY 49152 3 13
LOC 52 22 23.000 N 4 53 32.000 W -2.50m 0.10m 10000m 10m
NXT next.example. A MX NXT
ATMA +35840012345
ATMA 39246F00
NAPTR 1 2 "u" "sip+E2U" "!^.*$!sip:a@example.org!" .
CERT 3 0 0 AAEC
A6 64 ::1:2:3:4 prefix.example.
A6 128 prefix.example.
A6 0 2001:db8::1
APL 1:192.0.2.0/24 !2:2001:db8::/32 1:0.0.0.0/0
APL \# 0
DS 1 13 1 000102030405060708090A0B0C0D0E0F10111213
IPSECKEY 1 0 2 . AAEC
IPSECKEY 1 1 2 192.0.2.1 AAEC
IPSECKEY 1 3 2 gateway.example. AAEC
RRSIG A 13 2 300 21060207062815 19700101000000 1 example. AAECAw==
NSEC next.example. A RRSIG CAA TYPE65535
NSEC3 1 1 0 - 0P9MHAVEQVM6T7VBL5LOP2U3T2RP3TOM NS DS
NSEC3PARAM 1 0 5 AABB
TLSA 3 1 1 00FF
HIP 2 200100107B1A74DF AAEC one.example. two.example.
CSYNC 1 3 A NS
ZONEMD 1 1 240 000102030405060708090A0B
SVCB 0 alias.example.
HTTPS 1 . mandatory=alpn,port alpn="h2,h3" no-default-alpn port=443 ipv4hint=192.0.2.1,192.0.2.2
HTTPS 1 . ech=AAEC ipv6hint=2001:db8::1 dohpath="/q{?dns}" key8 key65280="\000a b"
DSYNC CDS 1 5359 scanner.example.
NID 1 0014:4FFF:FF20:EE64
EUI48 00-00-5E-00-53-2A
URI 1 2 "https://example.org/"
CAA 128 issue "ca.example; a=b"
CAA 0 issue ""
DOA 0 1 2 "" -
AMTRELAY 1 1 0 .
AMTRELAY 1 0 2 2001:db8::1
AMTRELAY \# 3 0104FF
TYPE999 \# 0"#;

fn data(text: &str) -> String {
    lines(&format!("a {text}"))[0].replace("a.example.org. 3600 IN ", "")
}

fn examples() -> impl Iterator<Item = Record> {
    EXAMPLES.lines().flat_map(|line| zonefile::records("example.org", &format!("a {line}")))
}

#[test]
fn the_examples_print_as_they_are_written() {
    EXAMPLES.lines().for_each(|line| assert_eq!(data(line), line));
}

#[test]
fn other_spellings_mean_the_same() {
    for (written, printed) in [
        (r"A \# 4 c0 00 0201", "A 192.0.2.1"),
        (r#"TXT "\#" \065\b"#, r##"TXT "#" "Ab""##),
        ("SOA . . 1 1h 2D 1w1s 0", "SOA . . 1 3600 172800 604801 0"),
        ("WKS 192.0.2.1 TCP smtp 21", "WKS 192.0.2.1 6 21 25"),
        ("LOC 42 N 71 6 W 24", "LOC 42 0 0.000 N 71 6 0.000 W 24.00m 1m 10000m 10m"),
        ("DNSKEY 257 DNSSEC ed25519 AA EC A w==", "DNSKEY 257 3 15 AAECAw=="),
        ("CERT PGP 0 RSASHA256 AAEC", "CERT 3 0 8 AAEC"),
        (
            "RRSIG 1 13 2 3 86400 0 1 . AAEC",
            "RRSIG A 13 2 3 19700102000000 19700101000000 1 . AAEC",
        ),
        ("NSEC . mx A type1", "NSEC . A MX"),
        (
            "SVCB 1 . ohttp tls-supported-groups=29 key3=\\000P",
            "SVCB 1 . port=80 key8 key9=\"\\000\\029\"",
        ),
        ("L64 1 2001:db8:0:1", "L64 1 2001:0DB8:0000:0001"),
        ("IPN 977", r"TYPE264 \# 8 00000000000003D1"),
        ("IPN 1.2", r"TYPE264 \# 8 0000000100000002"),
        ("UNECE 20 -5 CEL \"a\"", r"TYPE69 \# 11 023230022D350343454C61"),
        ("ISO 4217 - EUR", r"TYPE70 \# 10 04343231370003455552"),
        (r"DELEG \# 1 00", r"TYPE61440 \# 1 00"),
        ("NSEC . A UNECE ISO DELEG", "NSEC . A TYPE69 TYPE70 TYPE61440"),
        ("KEY zone|SIG1 3 13 AAEC", "KEY 257 3 13 AAEC"),
        ("SINK 1 2 AAECAw==", "SINK 1 2 0 AQID"),
        ("APL", r"APL \# 0"),
    ] {
        assert_eq!(data(written), printed);
    }
}

/// Valid records of every type: random ones, and examples with a few bytes changed.
fn random_records(each: usize) -> Vec<Record> {
    let mut random = Rng::with_seed(1);
    let examples: Vec<Record> = examples().collect();
    let mut records = Vec::new();
    for rtype in Rtype::known().chain([Rtype(999)]).filter(|rtype| !rtype.is_meta()) {
        let layout = |record: &&Record| record.rtype.layout().fields == rtype.layout().fields;
        let similar: Vec<&Record> = examples.iter().filter(layout).collect();
        let before = records.len();
        for _ in 0..each * 100 {
            let rdata = match random.choice(&similar).filter(|_| random.bool()) {
                Some(example) => changed(&example.rdata, &mut random),
                None => random_data(rtype, &mut random),
            };
            if rdata::validate(rtype, &rdata).is_ok() && records.len() < before + each {
                let owner = name(&format!("r{}.example.org", records.len()));
                records.push(Record {
                    owner,
                    rtype,
                    ttl: random.u32(..1 << 31),
                    rdata: rdata.into(),
                });
            }
            if records.len() == before + each {
                break;
            }
        }
        assert_eq!(records.len(), before + each, "too few {rtype} records");
    }
    records
}

fn changed(rdata: &[u8], random: &mut Rng) -> Vec<u8> {
    let mut rdata = rdata.to_vec();
    for _ in 0..rdata.len().min(random.usize(..3)) {
        let at = random.usize(..rdata.len());
        rdata[at] = awkward_byte(random);
    }
    rdata
}

fn random_data(rtype: Rtype, random: &mut Rng) -> Vec<u8> {
    let mut rdata = Vec::new();
    for &(_, field) in rtype.layout().fields {
        let field = field.resolve(&rdata, random.bool());
        let len = match field {
            Field::U16 | Field::KeyFlags | Field::Type | Field::CertificateType => 2,
            Field::U32 | Field::Period | Field::Time | Field::Ipv4 => 4,
            Field::NodeNumber | Field::Locator64 => 8,
            Field::Ipv6 => 16,
            Field::Eui(len) => len,
            Field::Absent | Field::NoGateway => 0,
            Field::Name | Field::String | Field::Strings | Field::Salt => {
                rdata.push(random.u8(..9));
                rdata[rdata.len() - 1]
            }
            Field::Base64 | Field::Hex | Field::Text | Field::Opaque | Field::Digest(..) => {
                random.u8(..40)
            }
            _ => 1,
        };
        rdata.extend((0..len).map(|_| awkward_byte(random)));
        rdata.extend((field == Field::Name && len > 0).then_some(0));
    }
    rdata
}

fn awkward_byte(random: &mut Rng) -> u8 {
    if random.bool() {
        random.u8(..)
    } else {
        *random.choice(b"\0\x01\x02\x03\n \"$(),.;=@\\#Aa").unwrap()
    }
}

fn text_of(records: &[Record]) -> String {
    records.iter().map(|record| zonefile::to_text(record.view()) + "\n").collect()
}

#[test]
fn records_of_every_type_survive_printing() {
    for record in random_records(100) {
        let text = zonefile::to_text(record.view());
        assert!(text.bytes().all(|byte| matches!(byte, b'\t' | b' '..=b'~')), "{text}");
        assert_eq!(
            zonefile::parse_records(&name("other"), text.as_bytes()),
            Ok(vec![record]),
            "{text}"
        );
    }
}

#[test]
fn arbitrary_data_can_be_printed_decompressed_and_canonicalised() {
    let mut random = Rng::with_seed(2);
    for record in random_records(30) {
        let mut rdata = changed(&record.rdata, &mut random);
        rdata.truncate(random.usize(..=2 * rdata.len()));
        let (rtype, mut text, mut expanded) = (record.rtype, Vec::new(), Vec::new());
        zonefile::print_rdata(rtype, &rdata, &mut text);
        let result = rdata::decompress(rtype, &rdata, 0..rdata.len(), &mut expanded);
        match rdata::validate(rtype, &rdata) {
            Ok(()) => assert_eq!((result, &expanded), (Ok(()), &rdata)),
            Err(_) => assert!(text.starts_with(b"\\# ")),
        }
        assert!(rdata::canonical(rtype, &rdata).eq_ignore_ascii_case(&rdata));
    }
}

#[test]
fn whatever_a_transfer_may_hold_reads_back_from_a_secondarys_file() {
    let (mut random, mut faulty, origin) = (Rng::with_seed(3), 0, name("example.org"));
    let origin = zonefile::Origin::Binding(&origin);
    for record in random_records(60).into_iter().filter(|record| record.rtype != Rtype::SOA) {
        let mut rdata = changed(&record.rdata, &mut random);
        rdata.truncate(random.usize(..=2 * rdata.len()));
        let Ok(fault) = rdata::validate_transferred(record.rtype, &rdata) else { continue };
        faulty += usize::from(fault.is_some());
        let record = Record { rdata: rdata.into(), ..record };
        let text = format!("{}{}", crate::HEAD, zonefile::to_text(record.view()));
        let read = |is_transferred| {
            let options = zonefile::Options { origin, is_transferred, ..Default::default() };
            zonefile::read_text(text.as_bytes(), &options).zone
        };
        assert_eq!(read(false).is_err(), fault.is_some(), "{text}");
        let zone = read(true).expect(&text);
        assert!(
            zone.iter().flat_map(|node| node.records()).any(|r| r.to_record() == record),
            "{text}"
        );
    }
    assert!(faulty > 1000, "{faulty}");
}

/// BIND holds some types to more rules than their RFCs' wire formats do. So it is first given
/// each record in generic form, and those that it takes are compared.
#[test]
#[ignore = "needs named-compilezone"]
fn bind_reads_what_we_print_and_we_read_what_it_prints() {
    let scratch = Scratch::new();
    let compile = |text: &str| {
        scratch.write("zone", format!("@ 5 SOA . . 1 2 3 4 5\n@ 5 NS .\n{text}"));
        crate::corpus::compile(&scratch, "example.org", "zone".as_ref())
    };
    let generic = |records: &[Record]| {
        let line = |record: &Record| {
            let unknown = zonefile::to_text(Record { rtype: Rtype(999), ..record.clone() }.view());
            unknown.replace("TYPE999", &format!("TYPE{}", record.rtype.0)) + "\n"
        };
        records.iter().map(line).collect::<String>()
    };
    let mut records = random_records(40);
    // ALIAS has a number for private use, for which BIND has no word.
    records.retain(|record| ![Rtype::SOA, Rtype::ALIAS].contains(&record.rtype));
    let count = records.len();
    let printed = loop {
        match compile(&generic(&records)) {
            Ok(printed) => break printed,
            Err(log) => {
                let lines = log
                    .split("zone:")
                    .skip(1)
                    .filter_map(|rest| rest.split(':').next()?.parse().ok());
                let refused: Vec<usize> = lines.collect();
                assert!(!refused.is_empty(), "{log}");
                let mut line = 3..;
                records.retain(|_| !refused.contains(&line.next().unwrap()));
            }
        }
    };
    assert!(records.len() > count * 3 / 4, "BIND took only {} of {count}", records.len());
    assert_eq!(compile(&text_of(&records)).as_ref(), Ok(&printed));
    let mut read = zonefile::records("example.org", &printed.join("\n"));
    read.retain(|record| !records.contains(record) && record.owner != name("example.org"));
    assert_eq!(text_of(&read), "");
}
