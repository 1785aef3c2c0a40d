//! The daemon as a primary: transfers, NOTIFY and TSIG.

use std::net::UdpSocket;

use testkit::{DEADLINE, Daemon, ResponseCode, Scratch, free_port, loopback};
use wire::tsig::{self, Algorithm, Fault, Key, ReplyError};
use wire::{Class, Header, Message, Opcode, Rtype, Section};

use super::scripted::{entry, key, now, request, send, send_signed, soa};
use super::{ZONE, many_records, start_primary, transfers, write_zone, zone_config};

const OPEN: &str = "allow-transfer = [{ from = '127.0.0.0/8' }]";

fn ixfr(serial: u32) -> Vec<u8> {
    request(Opcode::QUERY, ZONE, Rtype::IXFR, &[entry(Section::Authority, Class::IN, &soa(serial))])
}

#[test]
fn nobody_may_transfer_unless_listed() {
    let daemon = start_primary(&Scratch::new(), "", "");
    assert_eq!(daemon.client().axfr(ZONE), Err(ResponseCode::Refused));
    assert_eq!(send(daemon.client(), &ixfr(0)).rcode(), ResponseCode::Refused);
    assert_eq!(daemon.client().axfr("example.net"), Err(ResponseCode::NotAuth));

    let list = "allow-transfer = [{ from = '127.0.1.0/24', key = 'xfr' }, { from = '127.0.1.9', deny = true }]";
    daemon.configure(&zone_config(&format!("file = 'example.org.zone'\n{list}")));
    daemon.ctl(&["reconfig"]).success();
    let from = |address| daemon.client().tcp().source(address);
    let axfr = || request(Opcode::QUERY, ZONE, Rtype::AXFR, &[]);
    assert_eq!(send_signed(from("127.0.1.1"), axfr()).answer().len(), 4);
    assert_eq!(send(from("127.0.1.1"), &axfr()).rcode(), ResponseCode::Refused);
    for address in ["127.0.1.9", "127.0.2.1"] {
        assert_eq!(send_signed(from(address), axfr()).rcode(), ResponseCode::Refused);
    }
}

#[test]
fn a_zone_whose_denials_are_signed_online_is_not_transferred() {
    let keys = format!("{OPEN}\ndnssec = {{ generate = true, denial = 'compact' }}");
    let daemon = start_primary(&Scratch::new(), "", &keys);
    assert_eq!(daemon.client().axfr(ZONE), Err(ResponseCode::Refused));
    daemon.wait_for_log("compact denial");
}

#[test]
fn an_ixfr_gives_the_differences_the_soa_alone_or_the_whole_zone() {
    let scratch = Scratch::new();
    let daemon = start_primary(&scratch, "a TXT One", OPEN);
    write_zone(&scratch, 2, "a TXT Two");
    daemon.ctl(&["reload"]).success();
    let words = |client, serial| {
        let word = |data: &String| data.split(' ').nth(2).unwrap_or(data).to_owned();
        send(client, &ixfr(serial)).data().iter().map(word).collect::<Vec<_>>().join(" ")
    };
    let (udp, tcp) = (daemon.client(), daemon.client().tcp());
    assert_eq!([words(udp, 1), words(tcp, 1)], ["2 1 One 2 Two 2"; 2]);
    assert_eq!([words(tcp, 2), words(tcp, 3), words(udp, 0)], ["2"; 3]);
    assert_eq!(words(tcp, 0), "2 ns.example.org. Two 127.0.0.1 2");

    write_zone(&scratch, 3, &format!("a TXT {}", "long ".repeat(200)));
    daemon.ctl(&["reload"]).success();
    assert_eq!(words(udp, 2), "3");
    let bare = request(Opcode::QUERY, ZONE, Rtype::IXFR, &[]);
    assert_eq!(send(tcp, &bare).rcode(), ResponseCode::FormErr);
    assert_eq!(udp.ask(ZONE, "AXFR").rcode(), ResponseCode::NotImp);
}

#[test]
fn an_ixfr_from_a_serial_that_was_used_twice_gives_the_whole_zone() {
    let scratch = Scratch::new();
    let daemon = start_primary(&scratch, "", "allow-transfer = [{ from = '127.0.0.1' }]");
    for (serial, records) in [(2, "a TXT bad"), (1, ""), (2, "b TXT good"), (3, "b TXT good")] {
        write_zone(&scratch, serial, records);
        daemon.ctl(&["reload"]).success();
    }
    assert!(send(daemon.client().tcp(), &ixfr(2)).data().contains(&"good".into()));
}

#[test]
fn a_secondary_of_our_own_follows_by_notify_and_ixfr() {
    let (scratch, port) = (Scratch::new(), free_port());
    let keys = format!(
        "allow-transfer = [{{ from = '127.0.3.1', key = 'xfr' }}]\n\
         notify = [{{ address = '127.0.0.1:{port}', key = 'xfr', source = '127.0.4.1' }}]"
    );
    let primary = start_primary(&scratch, &many_records(), &keys);
    let keys = format!(
        "primaries = [{{ address = '127.0.0.1:{}', key = 'xfr', source = '127.0.3.1' }}]\n\
         allow-notify = [{{ from = '127.0.4.1' }}]\n{OPEN}",
        primary.port()
    );
    let secondary = Daemon::start_on(&Scratch::new(), port, &zone_config(&keys));
    secondary.client().wait_for_serial(ZONE, 1);
    write_zone(&scratch, 2, &(many_records().replace("MX 1", "MX 2") + "New TXT x"));
    primary.ctl(&["reload"]).success();
    secondary.client().wait_for_serial(ZONE, 2);
    primary.ctl(&["notify", ZONE]).success();
    secondary.ctl(&["transfer", ZONE]).success();

    assert_eq!(transfers(&secondary, "in"), [1, 1]);
    let copy = secondary.client().axfr(ZONE).unwrap();
    assert_eq!(copy.len(), 3005);
    assert!(copy.contains(&"Host7.example.org. 300 MX 2 Mail.Host7.example.org.".into()));
    assert_eq!(primary.ctl(&["dump", ZONE]).stdout, secondary.ctl(&["dump", ZONE]).stdout);
}

#[test]
fn a_notify_is_repeated_until_it_is_answered() {
    let port = free_port();
    let socket = UdpSocket::bind(loopback(port)).unwrap();
    socket.set_read_timeout(Some(DEADLINE)).unwrap();
    let keys = format!("notify = [{{ address = '127.0.0.1:{port}' }}]");
    let daemon = start_primary(&Scratch::new(), "", &keys);
    let mut bytes = [0; 512];
    for _ in 0..2 {
        let len = socket.recv(&mut bytes).unwrap();
        let Message { header, question, .. } = Message::parse(&bytes[..len]).unwrap();
        assert_eq!((header.opcode(), header.has(Header::AA)), (Opcode::NOTIFY, true));
        assert_eq!(question.unwrap().name.to_string(), "example.org.");
    }
    drop(socket);
    daemon.ctl(&["notify"]).exits(1).says(&format!("127.0.0.1:{port}"));
}

#[test]
fn signed_queries_get_signed_answers_or_the_right_error() {
    let daemon = start_primary(&Scratch::new(), "", "allow-query = [{ key = 'xfr' }]");
    let query = || request(Opcode::QUERY, "ns.example.org", Rtype::A, &[]);
    assert_eq!(send(daemon.client(), &query()).rcode(), ResponseCode::Refused);
    for client in [daemon.client(), daemon.client().tcp()] {
        assert_eq!(send_signed(client, query()).data(), ["127.0.0.1"]);
    }
    let other = |name: &str| Key::new(name.parse().unwrap(), Algorithm::Sha256, b"guess");
    for (key, time, fault) in [
        (other("xfr"), now(), Fault::BADSIG),
        (other("unknown"), now(), Fault::BADKEY),
        (key(), now() - 1000, Fault::BADTIME),
    ] {
        let mut bytes = query();
        let mut verifier = tsig::sign_request(&key, &mut bytes, time);
        let response = send(daemon.client(), &bytes);
        assert_eq!((response.rcode(), response.data().len()), (ResponseCode::NotAuth, 0));
        let verdict = verifier.verify(&Message::parse(&response.bytes).unwrap(), time);
        assert_eq!(verdict, Err(ReplyError::Rejected(fault)));
    }
    assert!(!daemon.log().contains(testkit::TSIG_SECRET));
}

#[test]
fn key_tsig_prints_a_table_that_the_daemon_takes() {
    let scratch = Scratch::new();
    let table = || scratch.zonecast(&["key", "tsig", "xfr.example.org"]).success().stdout;
    assert_ne!(table(), table());
    let zone = "[[zone]]\nname = 'a.test'\nprimaries = [{ address = '127.0.0.1:1', key = 'xfr.example.org' }]";
    assert!(Daemon::start(&scratch, &(table() + zone)).stop().success());
}
