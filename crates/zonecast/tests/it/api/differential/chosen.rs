//! The differences that zonecast chooses. Each is named by its words in the manual.

use serde_json::{Value, json};
use testkit::{TSIG_SECRET, rrset};

use super::{PATH, Pair, ZONE, new_zone, with};

const MANUAL: &str = include_str!("../../../../../../docs/migrating-from-powerdns.md");
/// PowerDNS's status, and ours.
type Statuses = [u16; 2];
const WE_TAKE: Statuses = [422, 204];
const WE_REFUSE: Statuses = [204, 422];

/// The sections of `contents.txt`.
const SECTIONS: [(&str, &str, Statuses); 6] = [
    ("other spelling", "content in another valid spelling", WE_TAKE),
    ("unusual", "a type that PowerDNS lacks", WE_TAKE),
    ("wrong digest", "a digest of the wrong length", WE_REFUSE),
    ("lua", "a LUA record", WE_REFUSE),
    ("signer's", "RRSIG and NSEC", WE_REFUSE),
    ("newer name", "`dohpath`", [204, 204]),
];

/// What the random requests leave out of their comparisons.
const NOT_COMPARED: [&str; 7] = [
    "a referral",
    "the SOA of a zone that brings none",
    "a zone's first serial",
    "the order of record sets",
    "a key's `id`",
    "a key's `ds`",
    "a search finds",
];

struct Case {
    words: &'static str,
    statuses: Statuses,
    method: &'static str,
    path: String,
    body: Value,
}

pub(super) fn of_section(section: &str) -> Statuses {
    SECTIONS.iter().find(|it| it.0 == section).expect("an unknown section").2
}

#[test]
fn the_manual_lists_each_difference() {
    let all =
        cases().into_iter().map(|it| it.words).chain(SECTIONS.map(|it| it.1)).chain(NOT_COMPARED);
    assert_eq!(Vec::from_iter(all.filter(|words| !MANUAL.contains(words))), [""; 0]);
}

#[test]
#[ignore = "needs root and PowerDNS"]
fn each_chosen_difference_is_real() {
    let (pair, mut faults) = (Pair::start(), Vec::new());
    for name in ["used", "spare"] {
        pair.agree("POST", "tsigkeys", &json!({ "name": name, "algorithm": "hmac-sha256" }));
    }
    for Case { words, statuses, method, path, body } in cases() {
        pair.send("DELETE", "zones/new.example.", &Value::Null);
        pair.renew_zone();
        pair.agree("PUT", PATH, &json!({ "master_tsig_key_ids": ["used."] }));
        pair.agree("PATCH", PATH, &json!({ "rrsets": [address("www.example.org.")] }));
        let replies = pair.send(method, &path, &body);
        if replies.each_ref().map(|it| it.status) != statuses {
            faults.push(format!("{words}: {:?}", replies.map(|it| (it.status, it.text))));
        }
    }
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

fn address(name: &str) -> Value {
    rrset(name, "A", &["192.0.2.1"])
}

fn cases() -> Vec<Case> {
    let case = |words, statuses, method, path: &str, body| Case {
        words,
        statuses,
        method,
        path: path.into(),
        body,
    };
    let patch = |words, statuses, sets: &[Value]| {
        case(words, statuses, "PATCH", PATH, json!({ "rrsets": sets }))
    };
    let create = |words, statuses, more| {
        case(words, statuses, "POST", "zones", with(new_zone("new.example."), &more))
    };
    let below = |words, statuses, method, tail: &str, body| {
        case(words, statuses, method, &format!("{PATH}/{tail}"), body)
    };
    let metadata = |words, statuses, kind: &str, value: &str| {
        below(words, statuses, "PUT", &format!("metadata/{kind}"), json!({ "metadata": [value] }))
    };
    let key = |words, statuses, body| below(words, statuses, "POST", "cryptokeys", body);
    let (name, other) = ("www.example.org.", "other.example.org.");
    let www = |more| with(address(name), &more);
    let (refused, taken) = ([201, 422], [422, 201]);
    vec![
        patch("a name with unusual characters", WE_TAKE, &[address("a+b.example.org.")]),
        patch("no `ttl` for a set that exists", WE_TAKE, &[www(json!({ "ttl": null }))]),
        patch("`EXTEND` and `PRUNE`", WE_TAKE, &[www(json!({ "changetype": "EXTEND" }))]),
        patch(
            "comments",
            WE_TAKE,
            &[www(json!({ "comments": [{ "content": "c", "account": "" }] }))],
        ),
        patch(
            "a CNAME before the deletion",
            WE_TAKE,
            &[rrset(name, "CNAME", &["a."]), rrset(name, "A", &[])],
        ),
        patch(
            "a DNAME at a delegation",
            WE_TAKE,
            &[rrset(name, "DNAME", &["a."]), rrset(name, "NS", &["a."])],
        ),
        patch("differ only in letter case", WE_REFUSE, &[rrset(name, "PTR", &["a.", "A."])]),
        patch(
            "a KEY beside a CNAME",
            WE_TAKE,
            &[rrset(other, "CNAME", &["a."]), rrset(other, "KEY", &["256 3 15 AAEC"])],
        ),
        patch(
            "a DELETE of the type ANY",
            WE_REFUSE,
            &[www(json!({ "type": "ANY", "changetype": "DELETE" }))],
        ),
        patch("an empty CNAME set beside other records", WE_TAKE, &[rrset(name, "CNAME", &[])]),
        patch("a negative TTL", WE_REFUSE, &[www(json!({ "ttl": -1 }))]),
        patch("above 2147483647", WE_REFUSE, &[www(json!({ "ttl": 1u32 << 31 }))]),
        patch("an ALIAS beside addresses", WE_REFUSE, &[rrset(name, "ALIAS", &["a."])]),
        patch(
            "where PowerDNS answers 500",
            [500, 422],
            &[with(address("a."), &json!({ "changetype": "DELETE" }))],
        ),
        case("a body that is no JSON object", [422, 400], "PATCH", PATH, json!([])),
        case("`rrsets` in a PUT", WE_REFUSE, "PUT", PATH, json!({ "rrsets": [address(ZONE)] })),
        create("no `kind`", taken, json!({ "kind": null })),
        create("`nsec3param` for an unsigned zone", taken, json!({ "nsec3param": "1 0 0 -" })),
        create(
            "`nameservers` for a secondary",
            taken,
            json!({ "kind": "Slave", "masters": ["127.0.0.1:1"], "rrsets": [] }),
        ),
        create("an unknown `kind`", refused, json!({ "kind": "Other" })),
        create("an unknown `soa_edit_api`", refused, json!({ "soa_edit_api": "OTHER" })),
        create("a `catalog` that does not exist", refused, json!({ "catalog": "absent.example." })),
        create("`soa_edit`", refused, json!({ "soa_edit": "EPOCH" })),
        create("`presigned`", refused, json!({ "presigned": true })),
        create(
            "`nsec3narrow`",
            refused,
            json!({ "dnssec": true, "nsec3param": "1 0 0 -", "nsec3narrow": true }),
        ),
        metadata("`SOA-EDIT-API` as metadata", [422, 200], "SOA-EDIT-API", "EPOCH"),
        metadata("`AUTO-NS`", [200, 422], "ALLOW-AXFR-FROM", "AUTO-NS"),
        metadata("`PUBLISH-CDS`", [200, 422], "PUBLISH-CDS", "2"),
        below("a DELETE of metadata", [200, 204], "DELETE", "metadata/X-NOTE", Value::Null),
        key(
            "a key without `algorithm` or `bits`",
            taken,
            json!({ "keytype": "zsk", "active": false, "algorithm": "rsasha256" }),
        ),
        key(
            "RSASHA1",
            refused,
            json!({ "keytype": "zsk", "active": false, "algorithm": "rsasha1", "bits": 1024 }),
        ),
        key(
            "active but not published",
            refused,
            json!({ "keytype": "csk", "active": true, "published": false, "algorithm": "ed25519" }),
        ),
        case(
            "a TSIG key without `algorithm`",
            taken,
            "POST",
            "tsigkeys",
            json!({ "name": "a", "key": TSIG_SECRET }),
        ),
        case(
            "a new name for a TSIG key",
            [200, 422],
            "PUT",
            "tsigkeys/spare.",
            json!({ "name": "c" }),
        ),
        case("a TSIG key that a zone uses", WE_REFUSE, "DELETE", "tsigkeys/used.", Value::Null),
    ]
}
