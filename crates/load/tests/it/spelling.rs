//! Misspelt owners, targets and mail policies.

use std::path::Path;

use wire::{NameBuf, Serial};
use zonecast_load::{Options, Origin, load_text};

const V4: &str = "2.0.192.in-addr.arpa";
const V6: &str = "0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.8.b.d.0.1.0.0.2.ip6.arpa";

fn warnings(zone: &str, records: &str) -> Vec<String> {
    let apex: NameBuf = zone.parse().unwrap();
    let options =
        Options { origin: Origin::Given(&apex), thorough: Some(Serial(0)), ..Options::default() };
    let text = format!("@ 60 SOA ns.test. h.test. 1 1 1 1 1\n@ NS ns.test.\n{records}\n");
    let loaded = load_text(Path::new("file"), text.as_bytes(), &options);
    assert!(loaded.zone.is_ok(), "{}", loaded.diagnostics);
    loaded.diagnostics.shown.iter().map(|warning| warning.one_line()).collect()
}

#[test]
fn each_mistake_is_named_with_the_right_spelling() {
    for (zone, records, words) in [
        (V4, "202 PTR host", "`host.example.org.`"),
        (V4, "200 PTR 192.0.2.200", "the address 192.0.2.200"),
        (V4, "200 PTR 192.0.2.200.", "the address 192.0.2.200"),
        (V4, "192.0.2.201 PTR a.test.", "write `201.2.0.192.in-addr.arpa.`"),
        (V4, "201.2.0.192 PTR a.test.", "write `201.2.0.192.in-addr.arpa.`"),
        (V4, "007 PTR a.test.", "write `7.2.0.192.in-addr.arpa.`"),
        (V4, "256 PTR a.test.", "from 0 to 255"),
        ("0.192.in-addr.arpa", "7 PTR a.test.", "it has 3 numbers"),
        ("0/25.2.0.192.in-addr.arpa", "192.0.2.7 PTR a.test.", "write `7.0/25.2."),
        (V6, "1.0.0 PTR a.test.", "it has 31 nibbles"),
        (V6, "1.0.0.0.0 PTR a.test.", "write 4 nibbles"),
        (V6, "2001:db8::1 PTR a.test.", &format!("write `1.0.0.0.{V6}.`")),
        ("a.test", "@ MX 30 192.0.2.26.", "`host A 192.0.2.26`"),
        ("a.test", "@ MX 30 192.0.2.26", "`host A 192.0.2.26`"),
        ("a.test", "kid NS 2001:db8::53.", "`host AAAA 2001:db8::53`"),
        ("a.test", "www CNAME 192.0.2.1.", "write `A 192.0.2.1`"),
        ("a.test", "café A 192.0.2.1", "`xn--caf-dma.a.test.`"),
        ("a.test", "w A 192.0.2.1\nIN A 192.0.2.2", "`IN.a.test.` starts with the class"),
        ("a.test", "w A 192.0.2.1\n300 IN A 192.0.2.2", "`300.a.test.` starts with what looks"),
        ("a.test", "1h IN NS ns2.test.", "like a TTL"),
        ("a.test", "@.a.test. A 192.0.2.1", "has a label `@`"),
        ("a.test", "@ TXT \"v=spf1 mx –all\"", "(U+2013), a typographic dash"),
        ("a.test", "@ TXT \"v=spf1 \" \"-all”\"", "(U+201D), a typographic quote"),
        ("a.test", r#"@ TXT "\"v=spf1 -all\"""#, "starts with a quote"),
        ("a.test", "w CNAME https://site.provider.dev.", "write `site.provider.dev.`"),
        ("a.test", "w CNAME site.provider.dev:8080.", "write `site.provider.dev.`"),
        ("a.test", "@ MX 10 mail@example.net.", "mail address"),
        (V4, "host PTR a.test.", "`7 PTR host.example.org.`"),
        (V6, "host PTR a.test.", "reverse name of no address"),
        (V4, "1-10 PTR a.test.", "$GENERATE"),
        ("bücher.test", "", "`xn--bcher-kva.test.`"),
        ("192.0.2.0/24", "", "`2.0.192.in-addr.arpa.`"),
        ("192.0.2", "", "`2.0.192.in-addr.arpa.`"),
        ("192.0.2.128/25", "", "`128/25.2.0.192.in-addr.arpa.`"),
        ("2001:db8::/32", "", "`8.b.d.0.1.0.0.2.ip6.arpa.`"),
    ] {
        let found = warnings(zone, records);
        assert!(
            matches!(&found[..], [only] if only.contains(words)),
            "{zone} {records}: {found:?}"
        );
    }
}

#[test]
fn sound_zones_have_no_warning() {
    for (zone, records) in [
        (V4, "0 PTR a.test.\n255 PTR a.test.\n* PTR a.test.\nb._dns-sd._udp PTR lan"),
        (V4, "0/25 NS ns.test.\n1 CNAME 1.0/25\n129 CNAME 129.high\n129.high PTR a.test."),
        ("128.2.0.192.in-addr.arpa", "129 PTR a.test."),
        ("0-25.2.0.192.in-addr.arpa", "1 PTR a.test."),
        ("1.2.0.192.in-addr.arpa", "@ PTR a.test."),
        (V6, "f.0.0.0 PTR a.test."),
        (V4, "60 PTR a.test.\n7 CNAME seven\nseven PTR a.test."),
        ("4.4.e164.arpa", "0.0.3 TXT x\n0 TXT x"),
        ("a.test", "in TXT x\n404 TXT x\n3d TXT x\n120.2.0.192 TXT x\n$GENERATE 1-300 $ TXT x"),
        ("tld", "IN NS ns.example.\n300 NS ns.example."),
        ("a.test", "@ TXT \"a – “b”\"\n@ TXT \"\\\"quoted\\\"\""),
        ("list.test", "2.0.0.127 A 127.0.0.2\n3.0.0.127 CNAME 2.0.0.127\n_a._tcp PTR b"),
    ] {
        assert_eq!(warnings(zone, records), [""; 0], "{zone}");
    }
}
