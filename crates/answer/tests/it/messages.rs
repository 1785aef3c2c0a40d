//! Headers, EDNS, and queries that are broken.

use fastrand::Rng;
use wire::{Class, Header, Message};
use zonecast_answer::Transport;

use crate::ask::{Answer, Request, Server, version};
use crate::random::{self, Contents, Denial};

#[test]
fn another_edns_version_gets_badvers_with_the_question() {
    let mut query =
        Request { options: vec![(3, b"")], ..Request::new("example.org SOA +do") }.bytes();
    query[35] = 1;
    let mut server = Server::new("");
    server.settings.nsid = Some(b"one".into());
    let reply = server.exchange(&query).unwrap();
    let message = Message::parse(&reply).unwrap();
    assert_eq!((message.header.counts, message.edns.unwrap().version), ([1, 0, 0, 1], 0));
    assert_eq!(
        Answer::read(&reply),
        Answer { status: "BADVERS".into(), options: Some(vec![]), ..Answer::default() }
    );
}

#[test]
fn unknown_options_and_flags_are_not_echoed() {
    let mut server = Server::new("");
    server.settings.nsid = Some(b"one".into());
    let options = vec![(100, &b"x"[..]), (3, b""), (12, b"")];
    let mut query =
        Request { options, edns: Some((0, 0xffff)), ..Request::new("example.org SOA") }.bytes();
    (query[2], query[3]) = (0x07, 0xff);
    let reply = server.exchange(&query).unwrap();
    let message = Message::parse(&reply).unwrap();
    assert_eq!(message.header.flags, Header::QR | Header::AA | Header::RD | Header::CD);
    assert_eq!(message.edns.unwrap().flags, 0x8000);
    assert_eq!(Answer::read(&reply).options, Some(vec![(3, b"one".into())]));
}

#[test]
fn an_answer_too_big_is_truncated_to_its_question_and_opt() {
    let mut server = Server::new(&format!("$GENERATE 1-6 big TXT {}$", "x".repeat(200)));
    let query = Request::new("big.example.org TXT").bytes();
    let reply = server.exchange(&query).unwrap();
    assert_eq!((&*Answer::read(&reply).status, reply.len()), ("NOERROR aa tc", query.len()));
    assert_eq!(server.over_tcp().ask("big.example.org TXT").answer.len(), 6);
}

#[test]
fn over_tls_a_padded_query_gets_a_padded_reply() {
    let mut server = Server::new("");
    server.client.transport = Transport::Tls;
    let query = Request { options: vec![(12, b"\0\0")], ..Request::new("example.org SOA") }.bytes();
    assert_eq!(server.exchange(&query).unwrap().len(), 468);
}

#[test]
fn the_identity_is_told_only_if_set() {
    let mut server = Server::new("");
    server.settings.identity = Some("ns1".into());
    let chaos = |text| Request { class: Class::CH, ..Request::new(text) };
    assert_eq!(server.send(&chaos("ID.server TXT")).answer, ["ID.server. 0 TXT \"ns1\""]);
    assert_eq!(server.send(&chaos("version.bind TXT")).status, "REFUSED");
}

#[test]
fn an_unknown_opcode_is_not_implemented_and_no_question_is_malformed() {
    let mut server = Server::new("");
    for (flags, rcode) in [(0x7800, 4), (0, 1)] {
        let reply = server.exchange(&Header { id: 5, flags, counts: [0; 4] }.to_bytes()).unwrap();
        assert_eq!(
            reply,
            Header { id: 5, flags: Header::QR | flags | rcode, counts: [0; 4] }.to_bytes()
        );
    }
}

#[test]
fn any_bytes_get_a_readable_reply_or_none() {
    let (mut random, mut contents) = (Rng::with_seed(1), Contents::default());
    contents.change(&mut random, 60);
    let mut server = Server::of([version(&contents.zone(Denial::OptOut)).into()]);
    let mut replies = 0;
    for _ in 0..5000 {
        let mut query =
            Request { options: vec![(10, &[1; 8])], ..random::request(&mut random) }.bytes();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..query.len());
            query[at] = random.choice([0, 1, 0xc0, 0xff, random.clone().u8(..)]).unwrap();
        }
        query.truncate(random.usize(..query.len() * 8));
        let Some(reply) = server.exchange(&query) else { continue };
        replies += 1;
        assert!(reply.len() <= 1232 && reply[..2] == query[..2] && query[2] & 0x80 == 0);
        Message::parse(&reply).unwrap();
    }
    assert!(replies > 4000, "{replies}");
}
