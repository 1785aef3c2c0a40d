//! NSD's config.

use super::{Setup, TSIG_NAME, TSIG_SECRET};

pub(super) fn config(setup: &Setup, folder: &str) -> String {
    let Setup { port, workers, server_lines, zone_lines, sections, .. } = setup;
    let key = if setup.tsig { TSIG_NAME } else { "NOKEY" };
    let mut text = format!(
        r#"server:
ip-address: 127.0.0.1@{port}
server-count: {workers}
reuseport: yes
minimal-responses: yes
rrl-ratelimit: 0
rrl-whitelist-ratelimit: 0
xfrd-reload-timeout: 0
username: ""
zonesdir: "{folder}"
xfrdir: "{folder}"
pidfile: "{folder}/nsd.pid"
xfrdfile: "{folder}/xfrd.state"
zonelistfile: "{folder}/zone.list"
cookie-secret-file: ""
{server_lines}
remote-control:
control-enable: yes
control-interface: "{folder}/nsd.sock"
key:
name: {TSIG_NAME}
algorithm: hmac-sha256
secret: "{TSIG_SECRET}"
{sections}
pattern:
name: common
provide-xfr: 127.0.0.0/8 {key}
{zone_lines}
"#
    );
    if setup.ixfr {
        text += "store-ixfr: yes\ncreate-ixfr: yes\n";
    }
    if let Some(primary) = setup.primary {
        text +=
            &format!("request-xfr: 127.0.0.1@{primary} {key}\nallow-notify: 127.0.0.0/8 {key}\n");
    }
    for secondary in &setup.notify {
        text += &format!("notify: 127.0.0.1@{secondary} {key}\n");
    }
    for (name, file) in &setup.zones {
        text += &format!("zone:\nname: \"{name}\"\nzonefile: {file:?}\ninclude-pattern: common\n");
    }
    text
}
