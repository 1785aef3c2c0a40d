//! A zone that gets another role or source.

use std::sync::Mutex;
use std::sync::mpsc::channel;

use testkit::{Daemon, ResponseCode, Scratch, wait_until};

use super::scripted::{Scripted, soa, whole};
use super::secondary::{primaries, start, www};
use super::update::{ANYTHING, add, update};
use super::{ZONE, start_primary, write_zone, zone_config};

const FILE: &str = "file = 'example.org.zone'\n";

fn reconfigure(daemon: &Daemon, keys: &str) -> testkit::Output {
    daemon.configure(&zone_config(keys));
    daemon.ctl(&["reconfig"])
}

#[test]
fn a_primary_that_becomes_a_secondary_takes_the_whole_zone_and_its_serial() {
    let daemon = start_primary(&Scratch::new(), "", ANYTHING);
    for host in ["a", "b", "c"] {
        assert_eq!(update(&daemon, &[add(&format!("{host} TXT lease"))]), ResponseCode::NoError);
    }
    let primary = Scripted::start(whole(soa(2), "theirs"));
    reconfigure(&daemon, &primaries(&[primary.port])).success();
    daemon.client().wait_for_serial(ZONE, 2);
    assert_eq!(daemon.ask("a.example.org", "TXT").rcode(), ResponseCode::NXDomain);
    daemon.wait_for_log("drops the updates to `a.example.org. TXT`");
    daemon.ctl(&["history", ZONE]).success().says("update");
}

#[test]
fn a_new_primary_with_the_same_serial_is_not_taken_to_have_the_same_records() {
    let (_old, mut daemon) = start(5, "");
    let new = Scripted::start(whole(soa(5), "new"));
    daemon.kill();
    daemon.configure(&zone_config(&primaries(&[new.port])));
    daemon.restart();
    wait_until("the new primary's records", || www(&daemon) == ["new"]);
}

#[test]
fn a_transfer_that_ends_after_its_primary_has_left_the_config_changes_nothing() {
    let (primary, daemon) = start(1, "");
    let (open, gate) = channel();
    let (gate, late) = (Mutex::new(gate), whole(soa(2), "late"));
    primary.switch(move |qtype| {
        gate.lock().unwrap().recv().unwrap();
        late(qtype)
    });
    daemon.ctl(&["force_transfer", ZONE, "--no-wait"]).success();
    wait_until("the AXFR", || !primary.asked().is_empty());
    let other = Scripted::start(whole(soa(1), "old"));
    reconfigure(&daemon, &primaries(&[other.port])).success();
    open.send(()).unwrap();
    daemon.wait_for_log("no longer has this primary");
    assert_eq!((daemon.client().serial(ZONE), www(&daemon)), (Some(1), vec!["old".into()]));
}

#[test]
fn an_update_to_a_promoted_secondary_does_not_let_its_older_file_back_in() {
    let (scratch, primary) = (Scratch::new(), Scripted::start(whole(soa(11), "transferred")));
    write_zone(&scratch, 10, "www TXT older");
    let mut daemon = Daemon::start(&scratch, &zone_config(&(primaries(&[primary.port]) + FILE)));
    daemon.client().wait_for_serial(ZONE, 11);
    reconfigure(&daemon, &format!("{FILE}{ANYTHING}")).exits(1).says("older than");
    assert_eq!(update(&daemon, &[add("lease TXT x")]), ResponseCode::NoError);
    daemon.restart();
    daemon.ctl(&["reload"]).exits(1).says("older than");
    assert_eq!(www(&daemon), ["transferred"]);

    scratch.write("example.org.zone", daemon.ctl(&["dump", ZONE]).success().stdout);
    daemon.ctl(&["reload"]).success();
    assert_eq!(daemon.ask("lease.example.org", "TXT").data(), ["x"]);
}
