//! RFC 4592 §2.2.1 (Lewis): when a wildcard applies.

use super::{answer, ask, name_error, no_data, referral, serve};

/// The RFC leaves out the data of the SOA and the SRV records.
const ZONE: &str = r#"$TTL 3600
@ SOA ns.example.com. hostmaster 1 3600 600 86400 300
@ NS ns.example.com.
@ NS ns.example.net.
* TXT "this is a wildcard"
* MX 10 host1
sub.* TXT "this is not a wildcard"
host1 A 192.0.2.1
_ssh._tcp.host1 SRV 0 0 22 host1
_ssh._tcp.host2 SRV 0 0 22 host2
subdel NS ns.example.com.
subdel NS ns.example.net."#;

#[test]
fn a_wildcard_answers_only_for_names_whose_closest_encloser_is_its_parent() {
    let daemon = serve(&[("example.", ZONE, "")]);
    let soa = ["example. SOA"];
    let servers = ["subdel.example. NS ns.example.com.", "subdel.example. NS ns.example.net."];
    for (question, expected) in [
        ("host3.example MX", answer(&["host3.example. MX 10 host1.example."])),
        ("host3.example A", no_data(&soa)),
        ("foo.bar.example TXT", answer(&["foo.bar.example. TXT this is a wildcard"])),
        ("host1.example MX", no_data(&soa)),
        ("sub.*.example MX", no_data(&soa)),
        ("_telnet._tcp.host1.example SRV", name_error(&soa)),
        ("host.subdel.example A", referral(&servers, &[])),
        ("ghost.*.example MX", name_error(&soa)),
    ] {
        assert_eq!(ask(daemon.client(), question), expected, "{question}");
    }
}
