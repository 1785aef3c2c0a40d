//! BIND's config.

use super::{Setup, TSIG_NAME, TSIG_SECRET};

pub(super) fn config(setup: &Setup, folder: &str) -> String {
    let Setup { port, server_lines, zone_lines, sections, .. } = setup;
    let key = if setup.tsig { format!("key {TSIG_NAME}") } else { String::new() };
    let allowed = if setup.tsig { &key } else { "127.0.0.0/8" };
    let remote = |port: &u16| format!("127.0.0.1 port {port} {key}; ");
    let notify: String = setup.notify.iter().map(remote).collect();
    // By default BIND sends the whole zone when a difference is larger, as in a tiny zone it is.
    let ixfr =
        if setup.ixfr { "ixfr-from-differences primary; max-ixfr-ratio unlimited;" } else { "" };
    let mut text = format!(
        r#"key {TSIG_NAME} {{ algorithm hmac-sha256; secret "{TSIG_SECRET}"; }};
controls {{ }};
options {{
directory "{folder}";
pid-file none;
session-keyfile none;
listen-on port {port} {{ 127.0.0.1; }};
listen-on-v6 {{ none; }};
recursion no;
dnssec-validation no;
minimal-responses yes;
notify explicit;
notify-delay 0;
also-notify {{ {notify} }};
allow-transfer {{ {allowed}; }};
{ixfr}
{server_lines}
}};
{sections}
"#
    );
    let role = match &setup.primary {
        Some(primary) => format!("type secondary; primaries {{ {} }};", remote(primary)),
        None => "type primary;".into(),
    };
    for (name, file) in &setup.zones {
        text += &format!("zone \"{name}\" {{ {role} file {file:?}; {zone_lines} }};\n");
    }
    text
}
