//! Key policies, the gate and rollovers, with TTLs of a second or two.

mod child_ds;
mod clock;
mod dates;
mod emergencies;
mod folders;
mod import;
mod import_peers;
mod offline;
mod offline_bind;
mod parent;
mod policies;
mod standby;
mod tokens;
mod trust_anchors;
mod validated;
mod verify_command;
mod watched;
mod zonemd;

use std::collections::BTreeSet;

use serde_json::Value;
use testkit::{Daemon, Output, Scratch, zone_text};

use crate::signing::ZONE;

/// A policy whose waits are as short as they can be.
const QUICK: &str = "dnskey-ttl = 1\npropagation-delay = 0\ncheck-interval = 1\n";

fn write_zone(scratch: &Scratch, ttl: u32, records: &str) {
    let text = zone_text(ZONE, 1, "www A 192.0.2.1").replace("300", &ttl.to_string());
    scratch.write("zone", text + records);
}

/// `zone` has more keys of the zone's table, and then any further tables.
fn config(zone: &str) -> String {
    format!(
        "[[zone]]\nname = '{ZONE}'\nfile = 'zone'\nallow-transfer = [{{ from = '127.0.0.1' }}]\n{zone}"
    )
}

fn ctl(daemon: &Daemon, line: &str) -> Output {
    daemon.ctl(&Vec::from_iter(line.split(' ')))
}

fn status(daemon: &Daemon) -> Value {
    ctl(daemon, "zonestatus example.org --json").success().json()["zones"][0].take()
}

/// The tags that `zonestatus` lists, once as many keys are served.
fn published(daemon: &Daemon) -> BTreeSet<u64> {
    let keys = status(daemon)["keys"].take();
    let tags = BTreeSet::from_iter(
        keys.as_array().into_iter().flatten().map(|key| key["tag"].as_u64().unwrap()),
    );
    let served = daemon.client().tcp().ask(ZONE, "DNSKEY").data().len();
    // A step may fall between the two questions.
    if tags.len() == served { tags } else { published(daemon) }
}

/// The keys that have signed any served set of a type.
fn signers(daemon: &Daemon, rtype: &str) -> BTreeSet<u64> {
    let dump = ctl(daemon, "dump example.org").success().stdout;
    let fields = dump.lines().filter_map(|line| line.split_once(&format!("RRSIG\t{rtype} ")));
    fields.map(|(_, fields)| fields.split(' ').nth(5).unwrap().parse().unwrap()).collect()
}

fn cds(daemon: &Daemon) -> BTreeSet<u64> {
    let dump = ctl(daemon, "dump example.org").success().stdout;
    dump.lines()
        .filter_map(|line| line.split_once("\tCDS\t"))
        .map(|(_, it)| it.split(' ').next().unwrap().parse().unwrap())
        .collect()
}

fn only(tags: BTreeSet<u64>) -> u64 {
    assert_eq!(tags.len(), 1, "{tags:?}");
    tags.into_iter().next().unwrap()
}

/// The step, the tag and the time of each entry of the key log.
fn logged(scratch: &Scratch) -> Vec<(String, Option<u64>, i64)> {
    let log = scratch
        .zonecast(&["key", "log", ZONE, "--config", "zonecast.toml", "--json"])
        .success()
        .json();
    let entry = |it: &Value| {
        (it["step"].as_str().unwrap().into(), it["tag"].as_u64(), it["time"].as_i64().unwrap())
    };
    log["steps"].as_array().unwrap().iter().map(entry).collect()
}

#[track_caller]
fn time_of(scratch: &Scratch, step: &str, tag: u64) -> i64 {
    // The log is written just after the version is served.
    testkit::wait_for(&format!("{step} of {tag} in the key log"), || {
        logged(scratch).iter().find(|it| it.0 == step && it.1 == Some(tag)).map(|it| it.2)
    })
}
