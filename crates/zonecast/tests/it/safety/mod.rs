//! The five rules of `docs/safety.md`, under default settings.

mod absence;
mod file_wins;
mod overwriting;
mod privacy;
mod serials;
mod undoing;

use serde_json::Value;
use testkit::{Daemon, Output, ResponseCode, Scratch, tsig_table, zone_text};

use crate::transfers::update::{add, delete_name, update};

const ZONE: &str = "example.org";
const FILE: &str = "example.org.zone";
const OPEN: &str = "allow-transfer = [{ from = '127.0.0.1' }]\n";
const UPDATED: &str = "allow-update = [{ key = 'xfr' }]\n";

fn start(records: &str, keys: &str) -> (Scratch, Daemon) {
    let scratch = Scratch::new();
    write(&scratch, 1, records);
    let daemon = Daemon::start(&scratch, &config(keys));
    (scratch, daemon)
}

fn config(keys: &str) -> String {
    format!("{}[[zone]]\nname = '{ZONE}'\nfile = '{FILE}'\n{keys}\n", tsig_table())
}

fn write(scratch: &Scratch, serial: u32, records: &str) {
    scratch.write(FILE, zone_text(ZONE, serial, records));
}

fn ctl(daemon: &Daemon, line: &str) -> Output {
    daemon.ctl(&Vec::from_iter(line.split(' ')))
}

fn status(daemon: &Daemon, zone: &str) -> Value {
    daemon.ctl(&["zonestatus", zone, "--json"]).success().json()["zones"][0].take()
}

fn serial(daemon: &Daemon) -> u32 {
    daemon.client().serial(ZONE).unwrap()
}

fn hosts(count: usize) -> String {
    (0..count).map(|n| format!("host{n} TXT {n}\n")).collect()
}

/// The TXT records at `owner`, joined by commas.
fn text(daemon: &Daemon, owner: &str) -> String {
    daemon.ask(&format!("{owner}.{ZONE}"), "TXT").data().join(",")
}

/// Replaces all that `owner` has by an UPDATE. Empty `texts` delete the name.
fn set(daemon: &Daemon, owner: &str, texts: &[&str]) {
    let added = texts.iter().map(|text| add(&format!("{owner} 3600 TXT {text}")));
    let entries = Vec::from_iter([delete_name(owner)].into_iter().chain(added));
    assert_eq!(update(daemon, &entries), ResponseCode::NoError);
}
