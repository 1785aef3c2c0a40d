//! RFC 5155, appendices A and B (Laurie, Sisson, Arends and Blacka): a zone with NSEC3 and opt-out.
//! The daemon signs the same names with its own key, and with the RFC's salt and iterations.

use testkit::Daemon;

use super::rfc4035::HOSTS;
use super::{answer, ask, name_error, no_data, records_of_type, referral, serve, sorted};

/// The last name is also the owner of the NSEC3 record for `ns1`.
const MORE_NAMES: &str = "a DS 58470 5 1 3079F1593EBAD6DC121E202A8B766A6A4837206C
c NS ns1.c
c NS ns2.c
ns1.c A 192.0.2.7
ns2.c A 192.0.2.8
2t7b4g4vsa5smi47k61mv5bv1a22bojr A 192.0.2.127";

/// Each name with its hash and its types, in the order of the chain.
const CHAIN: [(&str, &str, &str); 12] = [
    ("@", "0p9mhaveqvm6t7vbl5lop2u3t2rp3tom", "NS SOA MX RRSIG DNSKEY NSEC3PARAM"),
    ("ns1", "2t7b4g4vsa5smi47k61mv5bv1a22bojr", "A RRSIG"),
    ("x.y.w", "2vptu5timamqttgl4luu9kg21e0aor3s", "MX RRSIG"),
    ("a", "35mthgpgcu1qg68fab165klnsnk3dpvl", "NS DS RRSIG"),
    ("x.w", "b4um86eghhds6nea196smvmlo4ors995", "MX RRSIG"),
    ("ai", "gjeqe526plbf1g8mklp59enfd789njgi", "A HINFO AAAA RRSIG"),
    ("y.w", "ji6neoaepv8b5o6k4ev33abha8ht9fgc", ""),
    ("w", "k8udemvp1j2f7eg6jebps17vp3n8i58h", ""),
    ("2t7b4g4vsa5smi47k61mv5bv1a22bojr", "kohar7mbb8dc2ce8a9qvl8hon4k53uhi", "A RRSIG"),
    ("ns2", "q04jkcevqvmu85r014c7dkba38o0ji5r", "A RRSIG"),
    ("*.w", "r53bq7cc2uvmubfu5ocmm6pers9tk9en", "MX RRSIG"),
    ("xx", "t644ebqk9bibcna874givr6joj62mlhv", "A HINFO AAAA RRSIG"),
];

fn start() -> Daemon {
    let dnssec = "[zone.dnssec]\ngenerate = true\ncds = false\n\
                  denial = 'nsec3-opt-out'\nsalt = 'aabbccdd'\niterations = 12";
    serve(&[("example.", &[HOSTS, MORE_NAMES].concat(), dnssec)])
}

/// The NSEC3 record that matches `name`.
fn nsec3(name: &str) -> String {
    let (_, hash, _) = CHAIN.iter().find(|entry| entry.0 == name).unwrap();
    format!("{hash}.example. NSEC3")
}

#[test]
fn the_chain_is_that_of_appendix_a() {
    let chain: Vec<_> = (CHAIN.iter().zip(CHAIN.iter().cycle().skip(1)))
        .map(|((_, hash, types), (_, next, _))| {
            format!("{hash}.example. 1 1 12 aabbccdd {next} {types}").trim_end().to_owned()
        })
        .collect();
    assert_eq!(records_of_type(&start(), "example", "NSEC3"), sorted(&chain));
}

#[test]
fn the_responses_are_those_of_appendix_b() {
    const SOA: &str = "example. SOA";
    let daemon = start();
    let servers = ["c.example. NS ns1.c.example.", "c.example. NS ns2.c.example."];
    for (section, question, expected) in [
        ("B.1", "a.c.x.w.example A", name_error(&[SOA, &nsec3("@"), &nsec3("x.w"), &nsec3("a")])),
        ("B.2", "ns1.example MX", no_data(&[SOA, &nsec3("ns1")])),
        ("B.2.1", "y.w.example A", no_data(&[SOA, &nsec3("y.w")])),
        (
            "B.3",
            "mc.c.example MX",
            referral(
                &[servers[0], servers[1], &nsec3("a"), &nsec3("@")],
                &["ns1.c.example. A 192.0.2.7", "ns2.c.example. A 192.0.2.8"],
            ),
        ),
        (
            "B.4",
            "a.z.w.example MX",
            answer(&["a.z.w.example. MX 1 ai.example."]).with_authority(&[&nsec3("ns2")]),
        ),
        ("B.5", "a.z.w.example AAAA", no_data(&[SOA, &nsec3("w"), &nsec3("ns2"), &nsec3("*.w")])),
        ("B.6", "example DS", no_data(&[SOA, &nsec3("@")])),
    ] {
        assert_eq!(ask(daemon.client().dnssec(), question), expected.signed(), "{section}");
    }
}
