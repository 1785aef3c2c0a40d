//! The digest of an unsigned zone.

use wire::Rtype;
use zonecast_dnssec::zonemd;

/// The zone of RFC 8976 Appendix A.1, without its ZONEMD.
const SIMPLE_ZONE: &str = "$TTL 86400\n@ SOA ns1 admin 2018031900 1800 900 604800 86400\n\
    @ NS ns1\n@ NS ns2\nns1 3600 A 203.0.113.63\nns2 3600 AAAA 2001:db8::63\n";
const SIMPLE_DIGEST: &str = "c68090d90a7aed716bc459f9340e3d7c1370d4d24b7e2fc3\
    a1ddc0b9a87153b9a9713b3c9ae5cc27777f98b8e730044c";

#[test]
fn stale_digests_are_computed_afresh_once_and_unknown_ones_left_out() {
    let stale = "ab".repeat(48);
    let lines =
        ["7 1 1", "8 1 1", "7 1 240", "7 241 1"].map(|kind| format!("@ ZONEMD {kind} {stale}\n"));
    let zone = zonefile::zone("example", &format!("{SIMPLE_ZONE}{}", lines.concat()));
    let record = |data: String| zonefile::records("example", &format!("@ 86400 ZONEMD {data}"));
    assert_eq!(zonemd::records(&zone), record(format!("2018031900 1 1 {SIMPLE_DIGEST}")));
    assert_eq!(zonemd::placeholders(zone.node_at(0)), record(format!("0 1 1 {}", "00".repeat(48))));

    let without = zonefile::zone("example", SIMPLE_ZONE);
    assert!(!without.node_at(0).has(Rtype::ZONEMD) && zonemd::records(&without).is_empty());
}
