//! Compact denial, with a signer that only counts.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use wire::edns::Edns;
use wire::{Name, Rrsig, Serial};
use zone::Rrset;
use zonecast_answer::OnlineSigner;

use crate::ask::{Request, SOA, Server, served};

#[derive(Default)]
struct Counting(AtomicUsize);

impl OnlineSigner for Counting {
    fn sign(&self, owner: &Name, set: Rrset, now: u32, emit: &mut dyn FnMut(&[u8])) {
        self.0.fetch_add(1, Relaxed);
        let mut rdata = Vec::new();
        Rrsig {
            covered: set.rtype(),
            algorithm: 13,
            labels: owner.label_count() as u8,
            original_ttl: set.ttl,
            expiration: Serial(now + 1000),
            inception: Serial(now),
            key_tag: 1,
            signer: Name::ROOT,
            signature: &[1],
        }
        .write(&mut rdata);
        emit(&rdata);
    }
}

fn server() -> (Server, Arc<Counting>) {
    let mut zone =
        served("example.org", "a.ent TXT t\n*.w A 192.0.2.1\nkid NS kid\nkid A 192.0.2.2");
    let signer = Arc::new(Counting::default());
    Arc::make_mut(&mut zone.policy).online_signer = Some(signer.clone());
    let mut server = Server::of([zone]);
    server.client.may_sign = true;
    (server, signer)
}

#[test]
fn one_nsec_denies_each_kind_of_miss() {
    let (mut server, _) = server();
    for (label, next, types) in [
        ("gone", r"\000.gone", "RRSIG NSEC TYPE128"),
        ("ent", r"\000.ent", "RRSIG NSEC"),
        ("a.ent", r"\000.a.ent", "TXT RRSIG NSEC"),
        ("x.w", r"\000.x.w", "A RRSIG NSEC"),
        ("kid", r"kid\000", "NS RRSIG NSEC"),
    ] {
        let reply = server.ask(&format!("{label}.example.org MX +do"));
        let owner = format!("{label}.example.org. 60");
        assert!(reply.status.starts_with("NOERROR"));
        assert_eq!(
            reply.authority[1..],
            [format!("{owner} NSEC {next}.example.org. {types}"), format!("{owner} RRSIG NSEC")]
        );
    }
    let expanded = server.ask("x.w.example.org A +do");
    assert_eq!(
        expanded.answer,
        ["x.w.example.org. 300 A 192.0.2.1", "x.w.example.org. 300 RRSIG A"]
    );
    assert!(expanded.authority.is_empty());
}

#[test]
fn rrsig_is_answered_since_every_nsec_lists_it() {
    let (mut server, signer) = server();
    for label in ["gone", "ent", "x.w"] {
        let reply = server.ask(&format!("{label}.example.org RRSIG +do"));
        assert_eq!((&*reply.status, reply.authority.len()), ("NOERROR aa", 0));
        assert_eq!(reply.answer, [format!("{label}.example.org. 60 RRSIG NSEC")]);
        server.ask(&format!("{label}.example.org MX +do"));
    }
    assert_eq!(signer.0.load(Relaxed), 3, "a denial has the same signature");
    assert_eq!(server.ask("gone.example.org RRSIG").status, "NXDOMAIN aa");
    let knowing = Request {
        edns: Some((1232, Edns::DO | Edns::CO)),
        ..Request::new("gone.example.org RRSIG")
    };
    assert_eq!(server.send(&knowing).status, "NXDOMAIN aa");
    server.client.may_sign = false;
    assert_eq!(server.ask("other.example.org RRSIG +do").status, "NOERROR aa tc");
}

#[test]
fn nxdomain_is_for_clients_that_will_not_stumble_over_it() {
    let (mut server, _) = server();
    let plain = server.ask("gone.example.org A");
    assert_eq!((&*plain.status, plain.authority), ("NXDOMAIN aa", vec![SOA.into()]));
    let knowing = server.send(&Request {
        edns: Some((1232, Edns::DO | Edns::CO)),
        ..Request::new("gone.example.org A")
    });
    assert_eq!((&*knowing.status, knowing.authority.len()), ("NXDOMAIN aa", 3));
    assert_eq!(server.ask("example.org NXNAME").status, "FORMERR");
}

#[test]
fn without_leave_to_sign_a_reply_is_cached_or_truncated() {
    let (mut server, signer) = server();
    let signed = server.ask("gone.example.org A +do");
    server.client.may_sign = false;
    assert_eq!(server.ask("gone.example.org TXT +do"), signed);
    let other = server.ask("other.example.org A +do");
    assert_eq!((&*other.status, other.authority.len()), ("NOERROR aa tc", 0));
    server.client.now += 100;
    assert_eq!(server.ask("gone.example.org A +do").status, "NOERROR aa tc");
    assert_eq!(signer.0.load(Relaxed), 1);
}
