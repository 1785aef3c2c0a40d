//! Loading and changing zones in a running daemon, and the control socket.

mod added;
mod catalog;
mod control;
mod reload;
mod removal;
mod secondary;
mod sources;
mod undo;

use serde_json::Value;
use testkit::{Daemon, ResponseCode, Scratch, zone_text};

const ZONE: &str = "example.org";
const FILE: &str = "example.org.zone";

/// A daemon with one zone at serial 1, whose `www` is 192.0.2.1, and more `keys` for the zone.
fn start(keys: &str) -> (Scratch, Daemon) {
    let scratch = Scratch::new();
    write(&scratch, 1, "www A 192.0.2.1");
    let daemon = Daemon::start(&scratch, &config(keys));
    (scratch, daemon)
}

fn config(keys: &str) -> String {
    format!("[[zone]]\nname = '{ZONE}'\nfile = '{FILE}'\n{keys}")
}

fn write(scratch: &Scratch, serial: u32, records: &str) {
    scratch.write(FILE, zone_text(ZONE, serial, records));
}

/// Writes a zone into `folder`, under its own name.
fn write_into(scratch: &Scratch, folder: &str, zone: &str, serial: u32) {
    scratch.write(format!("{folder}/{zone}.zone"), zone_text(zone, serial, ""));
}

fn hosts(count: usize) -> String {
    (0..count).map(|n| format!("host{n} TXT {n}\n")).collect()
}

/// The served serial, and the last byte of `www`'s address.
fn served(daemon: &Daemon) -> (u32, u8) {
    let address = daemon.ask("www.example.org", "A").data().concat();
    (daemon.client().serial(ZONE).unwrap(), address.rsplit('.').next().unwrap().parse().unwrap())
}

fn rcode(daemon: &Daemon, zone: &str) -> ResponseCode {
    daemon.ask(zone, "SOA").rcode()
}

fn status(daemon: &Daemon, zone: &str) -> Value {
    daemon.ctl(&["zonestatus", zone, "--json"]).success().json()["zones"][0].take()
}
