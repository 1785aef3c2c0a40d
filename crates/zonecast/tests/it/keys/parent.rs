//! Parent servers that are lame, that differ, or that have a wrong DS.

use std::sync::atomic::{AtomicU32, Ordering};

use testkit::{Daemon, Peer, Scratch, Setup, Software, isolate, wait_until, zone_text};

use super::{QUICK, cds, config, ctl, logged, only, signers, status, write_zone};
use crate::monitoring::stat;
use crate::signing::ZONE;

pub(super) const PARENT: &str = "org";

/// Knot, signing the parent zone with a key of its own.
pub(super) struct ParentServer {
    knot: Peer,
    scratch: Scratch,
    ttl: u32,
    serial: AtomicU32,
}

impl ParentServer {
    pub(super) fn start(ttl: u32) -> Self {
        let scratch = Scratch::new();
        let zone_lines = "dnssec-signing: on\nzonefile-sync: -1\njournal-content: none".into();
        let file = scratch.write("zone", parent_text(1, ttl, &[]));
        let setup = Setup { ixfr: false, zone_lines, ..Setup::primary(PARENT, file) };
        Self { knot: Peer::start(Software::Knot, &scratch, &setup), scratch, ttl, serial: 1.into() }
    }

    pub(super) fn port(&self) -> u16 {
        self.knot.port()
    }

    /// Its DNSKEY records, as zone text.
    pub(super) fn anchor(&self) -> String {
        let line = format!("@127.0.0.1 -p {} {PARENT} DNSKEY +noall +answer", self.port());
        self.scratch.run("kdig", &Vec::from_iter(line.split(' '))).success().stdout
    }

    /// Each of `ds` is a record's data, as text.
    pub(super) fn set_ds(&self, ds: &[String]) {
        // Signing raises the serial too.
        let serial = self.serial.fetch_add(100, Ordering::SeqCst) + 100;
        self.scratch.write("zone", parent_text(serial, self.ttl, ds));
        self.scratch.run("knotc", &["-s", "knot.sock", "-b", "zone-reload", PARENT]).success();
        wait_until("the parent to load", || self.knot.client().serial(PARENT) >= Some(serial));
    }
}

fn parent_text(serial: u32, ttl: u32, ds: &[String]) -> String {
    let ds = String::from_iter(ds.iter().map(|data| format!("{ZONE}. DS {data}\n")));
    format!(
        "$TTL {ttl}\n@ SOA ns hostmaster {serial} 3600 600 86400 {ttl}\n@ NS ns\nns A 127.0.0.1\n\
         {ZONE}. NS ns\n{ds}"
    )
}

fn with_parents(ports: &[u16]) -> String {
    let parents = Vec::from_iter(ports.iter().map(|port| format!("127.0.0.1:{port}")));
    config(&format!("dnssec = {{ policy = 'p' }}\n[policy.p]\n{QUICK}parent = {parents:?}"))
}

/// Gives the daemon once it asks for its first DS.
fn start(scratch: &Scratch, parents: &[u16]) -> Daemon {
    write_zone(scratch, 1, "");
    let daemon = Daemon::start(scratch, &with_parents(parents));
    wait_until("the CDS", || !cds(&daemon).is_empty());
    daemon
}

fn wanted_ds(daemon: &Daemon) -> Vec<String> {
    let lines = ctl(daemon, "ds example.org").success().stdout;
    let wanted = lines.lines().filter(|line| !line.starts_with(';'));
    wanted.map(|line| line.split_once(" IN DS ").unwrap().1.into()).collect()
}

#[track_caller]
fn wait_until_it_waits_for(daemon: &Daemon, text: &str) {
    wait_until(text, || status(daemon)["waits_for"].to_string().contains(text));
}

fn has_logged(scratch: &Scratch, step: &str) -> bool {
    logged(scratch).iter().any(|it| it.0 == step)
}

#[test]
#[ignore = "needs Knot, NSD and root"]
fn a_server_that_is_not_the_parents_never_shows_that_the_ds_is_gone() {
    isolate();
    let (scratch, parent) = (Scratch::new(), ParentServer::start(1));
    let daemon = start(&scratch, &[parent.port()]);
    parent.set_ds(&wanted_ds(&daemon));
    wait_until("the DS is seen", || has_logged(&scratch, "ds-seen"));
    ctl(&daemon, "unsign example.org").success();

    let serving = |zone: &str, records: &str| {
        let theirs = Scratch::new();
        let file = theirs.write("zone", zone_text(zone, 1, records));
        Peer::start(Software::Nsd, &theirs, &Setup::primary(zone, file))
    };
    for (server, cause) in [
        (serving("example.net", ""), "the peer answers REFUSED"),
        (serving(".", "org NS ns"), "the answer is not authoritative"),
        (serving(ZONE, ""), "it serves the zone itself, and not its parent"),
        (serving(PARENT, "example CNAME example.net."), "the answer has neither a DS nor"),
    ] {
        daemon.configure(&with_parents(&[server.port()]));
        ctl(&daemon, "reconfig").success();
        wait_until_it_waits_for(&daemon, &format!("127.0.0.1:{}: {cause}", server.port()));
    }
    assert!(!has_logged(&scratch, "ds-gone"));

    let without_delegation = serving(PARENT, "");
    daemon.configure(&with_parents(&[without_delegation.port()]));
    ctl(&daemon, "reconfig").success();
    wait_until("the zone is unsigned", || status(&daemon)["signed"] == false);
}

#[test]
#[ignore = "needs Knot and root"]
fn a_ds_with_the_right_tag_and_a_wrong_digest_makes_the_zone_bogus() {
    isolate();
    let (scratch, parent) = (Scratch::new(), ParentServer::start(1));
    let daemon = start(&scratch, &[parent.port()]);
    let right = wanted_ds(&daemon);
    parent.set_ds(&[format!("{} {}", right[0].rsplit_once(' ').unwrap().0, "AB".repeat(32))]);
    wait_until("the problem", || ctl(&daemon, "status --check").code == Some(1));
    ctl(&daemon, "status").says("is bogus: none of the parent's DS records");
    assert!(!has_logged(&scratch, "ds-seen"));
    parent.set_ds(&right);
    wait_until("the problem ends", || ctl(&daemon, "status --check").code == Some(0));
    wait_until("the DS is seen", || has_logged(&scratch, "ds-seen"));
}

#[test]
#[ignore = "needs Knot and root"]
fn the_old_key_stays_while_the_parents_servers_differ() {
    isolate();
    let (scratch, [quick, slow]) = (Scratch::new(), [1, 1].map(ParentServer::start));
    let daemon = start(&scratch, &[quick.port(), slow.port()]);
    let old = only(cds(&daemon));
    [&quick, &slow].iter().for_each(|it| it.set_ds(&wanted_ds(&daemon)));
    wait_until("the DS is seen", || has_logged(&scratch, "ds-seen"));
    ctl(&daemon, "rollover example.org csk").success();
    wait_until("the new CDS", || cds(&daemon) != [old].into());
    let new = only(cds(&daemon));
    quick.set_ds(&wanted_ds(&daemon));
    wait_until_it_waits_for(&daemon, &format!("127.0.0.1:{} has the DS of key {old}", slow.port()));
    wait_until("the step is overdue", || stat(&daemon, "/key_step_overdue_seconds") >= 6);
    assert_eq!(signers(&daemon, "DNSKEY"), [old, new].into());
    slow.set_ds(&wanted_ds(&daemon));
    wait_until("the old key is gone", || signers(&daemon, "DNSKEY") == [new].into());
}
