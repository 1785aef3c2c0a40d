//! Knot's config.

use super::{Setup, TSIG_NAME, TSIG_SECRET, indent};

/// Room in Knot's config database for 100,000 zones.
pub(super) const CONFIG_MEBIBYTES: &str = "2000";

pub(super) fn config(setup: &Setup, folder: &str) -> String {
    let Setup { address, port, workers, sections, .. } = setup;
    let key = if setup.tsig { format!("    key: {TSIG_NAME}\n") } else { String::new() };
    let remote =
        |port: &u16| format!("remote:\n  - id: port{port}\n    address: 127.0.0.1@{port}\n{key}");
    let remotes: String = setup.primary.iter().chain(&setup.notify).map(remote).collect();
    let server_lines = indent(&setup.server_lines, 2);
    let zone_lines = indent(&setup.zone_lines, 4);
    let mut text = format!(
        r#"server:
  listen: {address}@{port}
  rundir: "{folder}"
  udp-workers: {workers}
  tcp-workers: {workers}
{server_lines}
log:
  - target: stderr
    any: info
database:
  storage: "{folder}"
key:
  - id: {TSIG_NAME}
    algorithm: hmac-sha256
    secret: {TSIG_SECRET}
{remotes}
acl:
  - id: loopback
    address: 127.0.0.0/8
    action: [transfer, notify]
{key}
{sections}
template:
  - id: default
    storage: "{folder}"
    acl: loopback
{zone_lines}
"#
    );
    match setup.primary {
        Some(primary) => text += &format!("    master: port{primary}\n"),
        None if setup.ixfr => text += "    zonefile-load: difference\n",
        None => {}
    }
    for secondary in &setup.notify {
        text += &format!("    notify: port{secondary}\n");
    }
    for (name, file) in &setup.zones {
        text += &format!("zone:\n  - domain: \"{name}\"\n    file: {file:?}\n");
    }
    text
}
