//! The daemon as primary and as secondary, and under UPDATE.

mod edits;
mod faulty_records;
mod fleet;
mod growth;
mod outgoing;
mod peers;
mod primary;
mod random_updates;
mod roles;
pub(crate) mod scripted;
mod secondary;
mod tls;
mod trust;
pub(crate) mod update;
mod zonemd;

use testkit::{Daemon, Scratch, tsig_table, zone_text};

const ZONE: &str = "example.org";

/// A daemon that serves `example.org.zone`, with the key `xfr` and more `keys` for the zone.
fn start_primary(scratch: &Scratch, records: &str, keys: &str) -> Daemon {
    write_zone(scratch, 1, records);
    Daemon::start(scratch, &zone_config(&format!("file = 'example.org.zone'\n{keys}")))
}

fn write_zone(scratch: &Scratch, serial: u32, records: &str) {
    scratch.write("example.org.zone", zone_text(ZONE, serial, records));
}

fn zone_config(keys: &str) -> String {
    format!("{}[[zone]]\nname = '{ZONE}'\n{keys}\n", tsig_table())
}

/// Enough records for a transfer of many messages and parts.
fn many_records() -> String {
    (0..3000).map(|n| format!("Host{n} MX 1 Mail.Host{n}\n")).collect()
}

/// How many AXFRs and IXFRs have gone `in` or `out`.
fn transfers(daemon: &Daemon, way: &str) -> [u64; 2] {
    let stats = daemon.ctl(&["stats", "--json"]).success().json();
    ["axfr", "ixfr"].map(|kind| stats[format!("transfers_{way}")][kind].as_u64().unwrap())
}
