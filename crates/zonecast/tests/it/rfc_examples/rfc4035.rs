//! RFC 4035, appendices A and B (Arends, Austein, Larson, Massey and Rose): a zone with NSEC.
//! The RFC's private keys are not published, so the daemon signs the same names with its own.

use testkit::Daemon;

use super::{answer, ask, name_error, no_data, records_of_type, referral, serve, sorted};

/// The records that this zone has in common with that of RFC 5155.
pub(super) const HOSTS: &str = "$TTL 3600
@ SOA ns1 bugs.x.w 1081539377 3600 300 3600000 3600
@ NS ns1
@ NS ns2
@ MX 1 xx
a NS ns1.a
a NS ns2.a
ns1.a A 192.0.2.5
ns2.a A 192.0.2.6
ai A 192.0.2.9
ai HINFO KLH-10 ITS
ai AAAA 2001:db8::f00:baa9
ns1 A 192.0.2.1
ns2 A 192.0.2.2
*.w MX 1 ai
x.w MX 1 xx
x.y.w MX 1 xx
xx A 192.0.2.10
xx HINFO KLH-10 TOPS-20
xx AAAA 2001:db8::f00:baaa
";

const DELEGATIONS: &str = "a DS 57855 5 1 B6DCD485719ADCA18E5F3D48A2331627FDD3636B
b NS ns1.b
b NS ns2.b
ns1.b A 192.0.2.7
ns2.b A 192.0.2.8";

fn start() -> Daemon {
    let zone = [HOSTS, DELEGATIONS].concat();
    serve(&[("example.", &zone, "dnssec = { generate = true, cds = false }")])
}

#[test]
fn the_chain_is_that_of_appendix_a() {
    let chain = [
        "example. a.example. NS SOA MX RRSIG NSEC DNSKEY",
        "a.example. ai.example. NS DS RRSIG NSEC",
        "ai.example. b.example. A HINFO AAAA RRSIG NSEC",
        "b.example. ns1.example. NS RRSIG NSEC",
        "ns1.example. ns2.example. A RRSIG NSEC",
        "ns2.example. *.w.example. A RRSIG NSEC",
        "*.w.example. x.w.example. MX RRSIG NSEC",
        "x.w.example. x.y.w.example. MX RRSIG NSEC",
        "x.y.w.example. xx.example. MX RRSIG NSEC",
        "xx.example. example. A HINFO AAAA RRSIG NSEC",
    ];
    assert_eq!(records_of_type(&start(), "example", "NSEC"), sorted(&chain));
}

#[test]
fn the_responses_are_those_of_appendix_b() {
    const SOA: &str = "example. SOA";
    let daemon = start();
    for (section, question, expected) in [
        ("B.1", "x.w.example MX", answer(&["x.w.example. MX 1 xx.example."])),
        ("B.2", "ml.example A", name_error(&[SOA, "b.example. NSEC", "example. NSEC"])),
        ("B.3", "ns1.example MX", no_data(&[SOA, "ns1.example. NSEC"])),
        (
            "B.4",
            "mc.a.example MX",
            referral(
                &["a.example. NS ns1.a.example.", "a.example. NS ns2.a.example.", "a.example. DS"],
                &["ns1.a.example. A 192.0.2.5", "ns2.a.example. A 192.0.2.6"],
            ),
        ),
        (
            "B.5",
            "mc.b.example MX",
            referral(
                &[
                    "b.example. NS ns1.b.example.",
                    "b.example. NS ns2.b.example.",
                    "b.example. NSEC",
                ],
                &["ns1.b.example. A 192.0.2.7", "ns2.b.example. A 192.0.2.8"],
            ),
        ),
        (
            "B.6",
            "a.z.w.example MX",
            answer(&["a.z.w.example. MX 1 ai.example."]).with_authority(&["x.y.w.example. NSEC"]),
        ),
        ("B.7", "a.z.w.example AAAA", no_data(&[SOA, "x.y.w.example. NSEC", "*.w.example. NSEC"])),
        ("B.8", "example DS", no_data(&[SOA, "example. NSEC"])),
    ] {
        assert_eq!(ask(daemon.client().dnssec(), question), expected.signed(), "{section}");
    }
}
