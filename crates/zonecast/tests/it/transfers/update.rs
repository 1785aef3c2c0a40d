//! Dynamic UPDATE, with requests of our own making.

use std::thread;

use testkit::{Daemon, ResponseCode, Scratch};
use wire::{Class, Opcode, Rtype, Section};

use super::scripted::{Entry, entry, request, send, send_signed};
use super::{ZONE, start_primary, zone_config};

pub(super) const ANYTHING: &str =
    "allow-update = [{ key = 'xfr' }]\nallow-transfer = [{ key = 'xfr' }]";

pub(crate) fn add(line: &str) -> Entry {
    entry(Section::Authority, Class::IN, line)
}

pub(crate) fn delete_name(owner: &str) -> Entry {
    let (section, _, mut record) = add(&format!("{owner} 0 TXT x"));
    (record.rtype, record.rdata) = (Rtype::ANY, [].into());
    (section, Class::ANY, record)
}

pub(crate) fn update(daemon: &Daemon, entries: &[Entry]) -> ResponseCode {
    send_signed(daemon.client().tcp(), request(Opcode::UPDATE, ZONE, Rtype::SOA, entries)).rcode()
}

#[test]
fn a_key_may_change_only_its_names_and_types() {
    let rule = "allow-update = [{ key = 'xfr', names = ['_acme-challenge.**'], types = ['TXT'] }, \
                { names = ['_acme-challenge.bank'], deny = true }]";
    let daemon = start_primary(&Scratch::new(), "_acme-challenge.mail MX 1 ns", rule);
    let token = add("_acme-challenge.www TXT token");
    let unsigned = request(Opcode::UPDATE, ZONE, Rtype::SOA, std::slice::from_ref(&token));
    assert_eq!(send(daemon.client(), &unsigned).rcode(), ResponseCode::Refused);
    for beyond in [
        add("www TXT x"),
        add("_acme-challenge A 192.0.2.1"),
        add("_acme-challenge.bank TXT x"),
        delete_name("_acme-challenge.mail"),
        delete_name("absent"),
    ] {
        assert_eq!(update(&daemon, &[token.clone(), beyond]), ResponseCode::Refused);
    }
    assert_eq!(daemon.client().serial(ZONE), Some(1));

    assert_eq!(update(&daemon, &[token]), ResponseCode::NoError);
    assert_eq!(daemon.ask("_acme-challenge.www.example.org", "TXT").data(), ["token"]);
    assert_eq!(update(&daemon, &[delete_name("_acme-challenge.www")]), ResponseCode::NoError);
    assert_eq!(daemon.ask("www.example.org", "TXT").rcode(), ResponseCode::NXDomain);
    assert_eq!(daemon.client().serial(ZONE), Some(3));
}

#[test]
fn acknowledged_updates_outlast_a_kill_and_a_bad_one_spoils_no_other() {
    let mut daemon = start_primary(&Scratch::new(), "", ANYTHING);
    thread::scope(|scope| {
        for client in 0..8 {
            let daemon = &daemon;
            scope.spawn(move || {
                for n in 0..10 {
                    let rcode = update(daemon, &[add(&format!("c{client} TXT {n}"))]);
                    assert_eq!(rcode, ResponseCode::NoError);
                }
                let outside = add("example.net. TXT x");
                assert_eq!(update(daemon, &[add("no TXT x"), outside]), ResponseCode::NotZone);
            });
        }
    });
    daemon.kill();
    daemon.restart();
    for client in 0..8 {
        assert_eq!(daemon.ask(&format!("c{client}.example.org"), "TXT").data().len(), 10);
    }
    assert_eq!(daemon.ask("no.example.org", "TXT").rcode(), ResponseCode::NXDomain);
}

#[test]
fn of_updates_that_depend_on_one_serial_just_one_succeeds() {
    let daemon = start_primary(&Scratch::new(), "", ANYTHING);
    let serial = entry(Section::Answer, Class::IN, "@ 0 SOA ns hostmaster 1 3600 600 86400 300");
    let rcodes: Vec<_> = thread::scope(|scope| {
        let (daemon, serial) = (&daemon, &serial);
        let race =
            |n| scope.spawn(move || update(daemon, &[serial.clone(), add(&format!("a TXT {n}"))]));
        (0..8).map(race).collect::<Vec<_>>().into_iter().map(|t| t.join().unwrap()).collect()
    });
    assert_eq!(rcodes.iter().filter(|&&rcode| rcode == ResponseCode::NXRRSet).count(), 7);
    assert_eq!(daemon.ask("a.example.org", "TXT").data().len(), 1);
}

#[test]
fn an_update_goes_on_as_an_ixfr_and_may_set_the_serial() {
    let daemon = start_primary(&Scratch::new(), "", ANYTHING);
    let soa = |serial| format!("@ 300 SOA ns hostmaster {serial} 3600 600 86400 300");
    assert_eq!(update(&daemon, &[add(&soa(50)), add("a TXT x")]), ResponseCode::NoError);
    let since = entry(Section::Authority, Class::IN, &soa(1));
    let ixfr = send_signed(daemon.client(), request(Opcode::QUERY, ZONE, Rtype::IXFR, &[since]));
    assert_eq!((ixfr.serial(), ixfr.data().len()), (Some(50), 5));
}

#[test]
fn an_update_is_signed_where_we_sign_and_refused_where_another_did() {
    let scratch = Scratch::new();
    let daemon =
        start_primary(&scratch, "", &format!("{ANYTHING}\ndnssec = {{ generate = true }}"));
    let signed = || daemon.client().dnssec().ask("a.example.org", "TXT");
    assert_eq!(update(&daemon, &[add("a TXT x")]), ResponseCode::NoError);
    assert_eq!(signed().data(), ["x", "TXT"]);
    assert_eq!(update(&daemon, &[delete_name("a")]), ResponseCode::NoError);
    assert_eq!(signed().rcode(), ResponseCode::NXDomain);

    let elsewhere = Scratch::new();
    elsewhere.write("signed.zone", daemon.ctl(&["dump", ZONE]).success().stdout);
    let daemon =
        Daemon::start(&elsewhere, &zone_config(&format!("file = 'signed.zone'\n{ANYTHING}")));
    assert_eq!(daemon.ask(ZONE, "SOA").rcode(), ResponseCode::NoError);
    assert_eq!(update(&daemon, &[add("a TXT x")]), ResponseCode::Refused);
}

#[test]
fn an_update_that_would_break_a_limit_is_refused_alone() {
    let daemon = start_primary(&Scratch::new(), "", &format!("{ANYTHING}\nmax-zone-size = '2KiB'"));
    let large = add(&format!("large TXT {}", "0123456789 ".repeat(200)));
    thread::scope(|scope| {
        for n in 0..6 {
            let (daemon, large) = (&daemon, large.clone());
            scope.spawn(move || {
                assert_eq!(update(daemon, &[large]), ResponseCode::Refused);
                assert_eq!(update(daemon, &[add(&format!("a TXT {n}"))]), ResponseCode::NoError);
            });
        }
    });
    assert_eq!(daemon.ask("a.example.org", "TXT").data().len(), 6);
}

#[test]
fn an_update_is_signed_and_the_file_stays_unsigned() {
    let scratch = Scratch::new();
    let settings = format!("{ANYTHING}\nverify = true\ndnssec = {{ generate = true }}");
    let daemon = start_primary(&scratch, "old TXT x", &settings);
    let signed = |name| daemon.client().dnssec().ask(name, "TXT").data().len() == 2;
    assert_eq!(update(&daemon, &[add("new TXT x"), delete_name("old")]), ResponseCode::NoError);
    assert!(signed("new.example.org") && !signed("old.example.org"));

    let file = daemon.ctl(&["zonestatus", ZONE, "--json"]).json()["zones"][0]["file"].clone();
    let file = file.as_str().unwrap();
    for (line, owner) in [
        ("\nfirst TXT x\n", "first.example.org"),
        ("second.example.org. 1 TXT x\n", "second.example.org"),
    ] {
        scratch.write(file, scratch.read(file) + line);
        daemon.ctl(&["reload"]).success();
        assert!(signed(owner) && signed("new.example.org"));
        daemon.ctl(&["write"]).success();
        assert!(scratch.read(file).contains("new.") && !scratch.read(file).contains("DNSKEY"));
    }
}

#[test]
fn a_change_cannot_list_a_skipped_member_of_a_catalog_twice() {
    let keys = format!(
        "{ANYTHING}\ncatalog = {{ role = 'consumer', pattern = 'p' }}\n[pattern.p]\nfile = '%s'"
    );
    let daemon = start_primary(&Scratch::new(), "version TXT 2\na.zones PTR example.org.", &keys);
    assert_eq!(update(&daemon, &[add("b.zones PTR example.org.")]), ResponseCode::Refused);
    assert_eq!(update(&daemon, &[add("group.a.zones TXT x")]), ResponseCode::NoError);
}

#[test]
fn an_update_of_the_signers_records_takes_effect_or_is_refused() {
    let signed = format!("{ANYTHING}\ndnssec = {{ generate = true }}");
    let daemon = start_primary(&Scratch::new(), "", &signed);
    let serial = daemon.client().serial(ZONE);
    for line in [
        "@ CDS 1 13 200 00",
        "@ CDNSKEY 257 3 13 AAAA",
        "@ DNSKEY 256 3 13 AAAA",
        "@ NSEC3PARAM 1 0 0 -",
        "a NSEC b A",
    ] {
        let (section, _, mut set) = add(line);
        (set.ttl, set.rdata) = (0, [].into());
        for change in [add(line), (section, Class::ANY, set)] {
            assert_eq!(update(&daemon, &[add("a TXT x"), change]), ResponseCode::Refused, "{line}");
        }
    }
    assert_eq!(daemon.client().serial(ZONE), serial);

    for (rtype, data) in [("CDS", "0 0 0 00"), ("CDNSKEY", "0 3 0 AA==")] {
        let served = || daemon.ask(ZONE, rtype).data();
        let (own, removal) = (served(), add(&format!("@ 300 {rtype} {data}")));
        assert_eq!(update(&daemon, std::slice::from_ref(&removal)), ResponseCode::NoError);
        assert!(served().len() == 1 && served() != own, "{:?}", served());
        let (section, _, mut record) = removal;
        record.ttl = 0;
        assert_eq!(update(&daemon, &[(section, Class::NONE, record)]), ResponseCode::NoError);
        assert_eq!(served(), own);
    }

    let unsigned = start_primary(&Scratch::new(), "", ANYTHING);
    assert_eq!(update(&unsigned, &[add("@ CDS 0 0 0 00")]), ResponseCode::NoError);
    assert_eq!(unsigned.ask(ZONE, "CDS").data().len(), 1);
}

#[test]
fn the_serial_skips_zero_and_the_log_names_what_was_ignored() {
    let daemon = start_primary(&Scratch::new(), "www TXT x", ANYTHING);
    daemon.ctl(&["set-serial", ZONE, &u32::MAX.to_string()]).success();
    assert_eq!(update(&daemon, &[add("a TXT x"), add("www CNAME a")]), ResponseCode::NoError);
    assert_eq!(daemon.client().serial(ZONE), Some(1));
    daemon.wait_for_log("updated; ignored");
}
