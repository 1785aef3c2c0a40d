//! The daemon as a secondary of primaries that misbehave on cue.

use std::sync::Mutex;
use std::sync::mpsc::channel;
use std::thread::sleep;
use std::time::Duration;

use testkit::{Daemon, ResponseCode, Scratch, free_port, wait_until};
use wire::{Class, Opcode, Rcode, Rtype, Section};

use super::scripted::{Answer, Scripted, entry, request, send, send_signed, soa, whole};
use super::{ZONE, zone_config};

pub(super) fn primaries(ports: &[u16]) -> String {
    let peers: Vec<_> =
        ports.iter().map(|port| format!("{{ address = '127.0.0.1:{port}' }}")).collect();
    format!("primaries = [{}]\n", peers.join(", "))
}

/// A secondary that has `serial` from a scripted primary, with `old` at `www`.
pub(super) fn start(serial: u32, keys: &str) -> (Scripted, Daemon) {
    let primary = Scripted::start(whole(soa(serial), "old"));
    let daemon = Daemon::start(&Scratch::new(), &zone_config(&(primaries(&[primary.port]) + keys)));
    daemon.client().wait_for_serial(ZONE, serial);
    (primary, daemon)
}

pub(super) fn www(daemon: &Daemon) -> Vec<String> {
    daemon.ask("www.example.org", "TXT").data()
}

fn notify(serial: u32) -> Vec<u8> {
    request(Opcode::NOTIFY, ZONE, Rtype::SOA, &[entry(Section::Answer, Class::IN, &soa(serial))])
}

fn difference(from: u32, to: u32, old: &str, new: &str) -> Vec<String> {
    vec![soa(to), soa(from), format!("www TXT {old}"), soa(to), format!("www TXT {new}"), soa(to)]
}

#[test]
fn a_notify_brings_an_ixfr_without_an_soa_query() {
    let (primary, daemon) = start(1, "");
    primary.switch(|_| Answer::Records(difference(1, 2, "old", "new")));
    assert_eq!(send(daemon.client(), &notify(2)).rcode(), ResponseCode::NoError);
    daemon.client().wait_for_serial(ZONE, 2);
    assert_eq!((www(&daemon), primary.asked()[0]), (vec!["new".into()], Rtype::IXFR));
}

#[test]
fn an_ixfr_answered_with_the_whole_zone_replaces_it_across_the_serial_wrap() {
    let (primary, daemon) = start(4_294_967_290, "");
    for serial in [0, 5] {
        primary.switch(whole(soa(serial), &format!("v{serial}")));
        daemon.ctl(&["transfer", ZONE]).success();
        assert_eq!(primary.asked(), [Rtype::SOA, Rtype::IXFR]);
        assert_eq!(www(&daemon), [format!("v{serial}")]);
        assert_eq!(daemon.ask(ZONE, "SOA").answer().len(), 1);
    }
}

#[test]
fn an_ixfr_that_fails_or_does_not_fit_is_followed_by_an_axfr_at_once() {
    let (primary, daemon) = start(1, "");
    let faults: [fn(u32) -> Answer; 6] = [
        |_| Answer::Error(Rcode::SERVFAIL),
        |_| Answer::Error(Rcode::REFUSED),
        |_| Answer::Error(Rcode::NOTIMP),
        |serial| Answer::Records(difference(0, serial, "old", "bad")),
        |serial| Answer::Records(difference(serial - 1, serial, "absent", "bad")),
        |serial| Answer::Cut(vec![soa(serial)]),
    ];
    for (serial, fault) in (2..).zip(faults) {
        let good = whole(soa(serial), "good");
        primary.switch(move |qtype| if qtype == Rtype::IXFR { fault(serial) } else { good(qtype) });
        daemon.ctl(&["transfer"]).success();
        assert_eq!(primary.asked(), [Rtype::SOA, Rtype::IXFR, Rtype::AXFR]);
        assert_eq!(
            (daemon.client().serial(ZONE), www(&daemon)),
            (Some(serial), vec!["good".into()])
        );
    }
}

#[test]
fn a_transfer_that_is_cut_inconsistent_or_too_large_changes_nothing() {
    fn zone(last: String) -> Vec<String> {
        vec![soa(2), "@ NS ns.example.net.".into(), "www TXT new".into(), last]
    }
    let (primary, daemon) = start(1, "max-zone-size = '16KiB'");
    let faults: [(fn(_) -> _, _); 4] = [
        (|_| Answer::Cut(zone("a TXT b".into())), "the connection broke"),
        (|_| Answer::Records(zone(soa(3))), "closing SOA differs"),
        (|_| Answer::Records([zone("www CNAME a".into()), vec![soa(2)]].concat()), "CNAME"),
        (|_| Answer::Endless(2), "max-zone-size"),
    ];
    for (fault, cause) in faults {
        primary.switch(fault);
        daemon.ctl(&["force_transfer", ZONE]).exits(1).says(cause);
        daemon.ctl(&["zonestatus", ZONE]).says(cause);
        assert_eq!((daemon.client().serial(ZONE), www(&daemon)), (Some(1), vec!["old".into()]));
    }
}

#[test]
fn a_zone_is_stale_from_a_version_that_it_cannot_get_until_it_gets_one() {
    let (primary, daemon) = start(1, "");
    primary.switch(|_| Answer::Error(Rcode::SERVFAIL));
    daemon.ctl(&["transfer"]).exits(1);
    daemon.ctl(&["status", "--check"]).success();
    primary.switch(|_| Answer::Cut(vec![soa(2)]));
    daemon.ctl(&["transfer"]).exits(1);
    daemon.ctl(&["status", "--check"]).exits(1).says("stale");
    primary.switch(whole(soa(2), "new"));
    daemon.ctl(&["transfer"]).success();
    daemon.ctl(&["status", "--check"]).success();
}

#[test]
fn a_transfer_that_shrinks_the_zone_waits_for_approval() {
    let (primary, daemon) = start(1, "max-shrink = '25%'");
    primary.switch(|_| Answer::Records(vec![soa(2), soa(1), "www TXT old".into(), soa(2), soa(2)]));
    daemon.ctl(&["transfer"]).exits(1).says("max-shrink");
    assert_eq!(www(&daemon), ["old"]);
    daemon.ctl(&["approve"]).success();
    assert_eq!((daemon.client().serial(ZONE), www(&daemon).len()), (Some(2), 0));
}

#[test]
fn an_older_serial_is_taken_only_by_force() {
    let (primary, daemon) = start(9, "");
    primary.switch(whole(soa(3), "older"));
    daemon.ctl(&["transfer", ZONE]).exits(1).says("force_transfer");
    assert_eq!(www(&daemon), ["old"]);
    daemon.ctl(&["force_transfer", "--all"]).success();
    assert_eq!(www(&daemon), ["older"]);
}

#[test]
fn a_stalled_or_dead_primary_gives_way_to_the_next() {
    let stalled = Scripted::start(|_| Answer::Records(vec![soa(2), "www TXT stalled".into()]));
    let good = Scripted::start(whole(soa(2), "good"));
    let keys = primaries(&[free_port(), stalled.port, good.port]) + "max-transfer-time = '2s'";
    let daemon = Daemon::start(&Scratch::new(), &zone_config(&keys));
    daemon.client().wait_for_serial(ZONE, 2);
    assert_eq!(www(&daemon), ["good"]);
    daemon.wait_for_log("max-transfer-time");
}

#[test]
fn zones_share_connections_and_do_not_wait_for_another_primary() {
    let stalled = Scripted::start(|_| Answer::Records(Vec::new()));
    let good = Scripted::start(whole(soa(1), "good"));
    let mut config = "[server]\nmax-transfers-in = 4\n".to_owned();
    for (prefix, port) in [("a", stalled.port), ("b", good.port)] {
        let zone = |n| format!("[[zone]]\nname = '{prefix}{n}.test'\n{}", primaries(&[port]));
        config.extend((0..40).map(zone));
    }
    let daemon = Daemon::start(&Scratch::new(), &config);
    (0..40).for_each(|n| daemon.client().wait_for_serial(&format!("b{n}.test"), 1));
    assert!(good.connections() < 10, "{} connections", good.connections());
    assert!(stalled.asked().len() < 40, "every stalled zone had its turn first");
}

#[test]
fn a_notify_during_a_transfer_is_not_lost() {
    let (primary, daemon) = start(1, "");
    let (open, gate) = channel();
    let gate = Mutex::new(gate);
    primary.switch(move |_| {
        gate.lock().unwrap().recv().unwrap();
        Answer::Records(difference(1, 2, "old", "mid"))
    });
    send(daemon.client(), &notify(2));
    wait_until("the IXFR", || !primary.asked().is_empty());
    primary.switch(whole(soa(3), "new"));
    send(daemon.client(), &notify(3));
    open.send(()).unwrap();
    daemon.client().wait_for_serial(ZONE, 3);
}

#[test]
fn only_primaries_and_those_listed_may_notify() {
    let keys = "allow-notify = [{ from = '127.0.1.0/24', key = 'xfr' }]";
    let (_primary, daemon) = start(1, keys);
    let from = |address| daemon.client().source(address);
    assert_eq!(send(from("127.0.1.1"), &notify(1)).rcode(), ResponseCode::Refused);
    assert_eq!(send_signed(from("127.0.2.1"), notify(1)).rcode(), ResponseCode::Refused);
    assert_eq!(send_signed(from("127.0.1.1").tcp(), notify(1)).rcode(), ResponseCode::NoError);
    let elsewhere = request(Opcode::NOTIFY, "example.net", Rtype::SOA, &[]);
    assert_eq!(send(daemon.client(), &elsewhere).rcode(), ResponseCode::NotAuth);
}

#[test]
fn time_stopped_counts_and_the_same_serial_revives_the_zone() {
    let short = || whole("@ SOA ns hostmaster 1 1 1 3 1".into(), "old");
    let primary = Scripted::start(short());
    let mut daemon = Daemon::start(&Scratch::new(), &zone_config(&primaries(&[primary.port])));
    daemon.client().wait_for_serial(ZONE, 1);
    assert!(daemon.stop().success());
    primary.switch(|_| Answer::Error(Rcode::SERVFAIL));
    sleep(Duration::from_secs(5));
    daemon.restart();
    assert_eq!(daemon.ask(ZONE, "SOA").rcode(), ResponseCode::ServFail);
    wait_until("a refresh", || !primary.asked().is_empty());
    daemon.ctl(&["status", "--check"]).exits(1);

    primary.switch(short());
    daemon.client().wait_for_serial(ZONE, 1);
    primary.switch(|_| Answer::Error(Rcode::SERVFAIL));
    wait_until("expiry", || daemon.ask(ZONE, "SOA").rcode() == ResponseCode::ServFail);
}

#[test]
fn secondaries_that_feed_each_other_expire_without_their_primary() {
    let primary = Scripted::start(whole("@ SOA ns hostmaster 1 1 1 4 1".into(), "old"));
    let ports = [free_port(), free_port()];
    let daemons = [0, 1].map(|n| {
        let keys =
            primaries(&[primary.port, ports[1 - n]]) + "allow-transfer = [{ from = '127.0.0.1' }]";
        Daemon::start_on(&Scratch::new(), ports[n], &zone_config(&keys))
    });
    daemons.iter().for_each(|daemon| daemon.client().wait_for_serial(ZONE, 1));
    primary.switch(|_| Answer::Error(Rcode::SERVFAIL));
    let has_expired = |daemon: &Daemon| daemon.ask(ZONE, "SOA").rcode() == ResponseCode::ServFail;
    wait_until("both to expire", || daemons.iter().all(has_expired));
}

#[test]
fn a_restart_serves_the_stored_zone_without_its_primary() {
    let (primary, mut daemon) = start(1, "");
    primary.switch(|_| Answer::Error(Rcode::SERVFAIL));
    daemon.kill();
    daemon.restart();
    assert_eq!(www(&daemon), ["old"]);
}

#[test]
fn an_expired_zone_takes_a_lower_serial_at_once() {
    let primary = Scripted::start(whole("@ SOA ns hostmaster 50 1 600 3 1".into(), "old"));
    let daemon = Daemon::start(&Scratch::new(), &zone_config(&primaries(&[primary.port])));
    daemon.client().wait_for_serial(ZONE, 50);
    primary.switch(whole(soa(2), "new"));
    daemon.client().wait_for_serial(ZONE, 2);
    assert_eq!(www(&daemon), ["new"]);
    wait_until("the zone to be ok", || daemon.ctl(&["status", "--check"]).code == Some(0));
}

#[test]
fn a_serial_that_went_back_and_caught_up_stands_for_other_records() {
    let (primary, daemon) = start(9, "");
    primary.switch(whole(soa(3), "other"));
    daemon.ctl(&["transfer"]).exits(1);
    daemon.ctl(&["status", "--check"]).exits(1).says("stale");
    primary.switch(whole(soa(9), "other"));
    daemon.ctl(&["transfer"]).success();
    assert_eq!(
        (www(&daemon), primary.asked()),
        (vec!["other".into()], vec![Rtype::SOA, Rtype::AXFR])
    );
    daemon.ctl(&["status", "--check"]).success();
}

#[test]
fn a_stalled_ixfr_is_followed_by_an_axfr_and_ixfr_false_skips_it() {
    let (primary, daemon) = start(1, "max-transfer-time = '1s'");
    let stalling = |serial| {
        let good = whole(soa(serial), "new");
        move |qtype| if qtype == Rtype::IXFR { Answer::Records(Vec::new()) } else { good(qtype) }
    };
    primary.switch(stalling(2));
    daemon.ctl(&["transfer"]).success();
    assert_eq!(primary.asked(), [Rtype::SOA, Rtype::IXFR, Rtype::AXFR]);

    let peer = format!("primaries = [{{ address = '127.0.0.1:{}', ixfr = false }}]", primary.port);
    daemon.configure(&zone_config(&peer));
    daemon.ctl(&["reconfig"]).success();
    primary.switch(stalling(3));
    daemon.ctl(&["transfer"]).success();
    assert_eq!(
        (daemon.client().serial(ZONE), primary.asked().contains(&Rtype::IXFR)),
        (Some(3), false)
    );
}

#[test]
fn a_difference_far_larger_than_the_zone_is_given_up_for_an_axfr() {
    let (primary, daemon) = start(1, "");
    let (good, mut large) = (whole(soa(2), "new"), difference(1, 2, "old", "new"));
    large.splice(4..4, (0..10_000).map(|n| format!("n{n} TXT x")));
    primary.switch(move |qtype| match qtype {
        Rtype::IXFR => Answer::Records(large.clone()),
        _ => good(qtype),
    });
    daemon.ctl(&["transfer"]).success();
    assert_eq!(primary.asked(), [Rtype::SOA, Rtype::IXFR, Rtype::AXFR]);
    daemon.wait_for_log("one difference has more than 10000 records");
}
