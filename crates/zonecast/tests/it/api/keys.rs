//! Signing, and DNSSEC keys.

use serde_json::{Value, json};
use testkit::{rrset, wait_until};

use super::{Host, PATH, ZONE, lines};

const KEYS: &str = "zones/example.org./cryptokeys";

impl Host {
    fn verify(&self) {
        self.scratch.write("dump.zone", self.daemon.ctl(&["dump", ZONE]).success().stdout);
        self.scratch.zonecast(&["check", "--verify", "dump.zone"]).success();
        self.daemon.ctl(&["status", "--check"]).success();
    }

    fn keys(&self) -> Vec<Value> {
        self.api.get(KEYS).is(200).json().as_array().unwrap().clone()
    }

    fn set_dnssec(&self, is_signed: bool) -> testkit::ApiReply {
        self.api.send("PUT", PATH, &json!({ "dnssec": is_signed }))
    }
}

#[test]
fn dnssec_goes_on_and_off_and_shows_no_record_of_the_signer() {
    let mut host = Host::with_zone("");
    host.set_dnssec(true).is(204);
    host.api.send("PUT", PATH, &json!({ "nsec3param": "1 0 0 ab" })).is(204);
    host.api.patch(ZONE, &[rrset("www.example.org.", "A", &["192.0.2.1"])]).is(204);
    host.api.patch(ZONE, &[rrset(ZONE, "DNSKEY", &[])]).is(422).says("signer");
    host.crash();
    host.verify();
    let (zone, first) = (host.api.get(PATH).json(), host.keys().remove(0));
    assert_eq!(
        (lines(&zone).len(), &zone["dnssec"], &zone["nsec3param"]),
        (2, &json!(true), &json!("1 0 0 ab"))
    );
    assert_eq!(host.data(ZONE, "NSEC3PARAM").len(), 1);
    let digest = first["ds"][0].as_str().unwrap().to_uppercase();
    host.daemon.ctl(&["ds", ZONE]).says(&digest);

    host.set_dnssec(false).is(204);
    assert!(host.keys().is_empty() && host.data(ZONE, "DNSKEY").is_empty());
    host.api.patch(ZONE, &[rrset("www.example.org.", "A", &["192.0.2.2"])]).is(204);
    host.set_dnssec(true).is(204);
    assert_ne!(host.keys()[0]["dnskey"], first["dnskey"]);
    host.verify();
}

#[test]
fn the_patterns_policy_signs_and_its_keys_are_not_the_clients_to_change() {
    let policy = "[policy.p]\nkeys = 'split'\nalgorithm = 'ed25519'";
    let host = Host::with_zone(&format!(
        "pattern = 'c'\n[pattern.c]\ndnssec = {{ policy = 'p' }}\n{policy}"
    ));
    let keys = host.keys();
    assert_eq!(Vec::from_iter(keys.iter().map(|it| &it["algorithm"])), ["ED25519"; 2]);
    host.api.delete(&format!("{KEYS}/{}", keys[0]["id"])).is(422).says("policy");
    host.api.send("POST", KEYS, &json!({ "keytype": "zsk" })).is(422).says("policy");
    host.verify();
    assert_eq!(host.api.create("plain.", &json!({ "dnssec": false })).json()["dnssec"], false);
    let key = json!({ "keytype": "ksk", "active": true });
    assert_eq!(
        host.api.send("POST", "zones/plain./cryptokeys", &key).is(201).json()["algorithm"],
        "ED25519"
    );
}

#[test]
fn a_zone_whose_ds_was_seen_stays_signed() {
    let host = Host::start("[policy.default]\npropagation-delay = 0\ndnskey-ttl = 1");
    let soa = rrset(ZONE, "SOA", &["a. b. 1 60 60 600 1"]);
    let sets = [soa, rrset(ZONE, "NS", &["a."])].map(|mut set| {
        set["ttl"] = json!(1);
        set
    });
    host.api.create(ZONE, &json!({ "dnssec": true, "nameservers": [], "rrsets": sets })).is(201);
    wait_until("the CDS", || !host.data(ZONE, "CDS").is_empty());
    let key = host.keys().remove(0);
    host.daemon
        .ctl(&["ds-seen", ZONE, key["ds"][0].as_str().unwrap().split(' ').next().unwrap()])
        .success();
    host.set_dnssec(false).is(422).says("DS");
    host.api.delete(&format!("{KEYS}/{}", key["id"])).is(422).says("DS");
    assert_eq!(host.keys(), [key]);
}

#[test]
fn a_client_makes_activates_and_deletes_its_own_keys() {
    let host = Host::with_zone("");
    let ksk = host
        .api
        .send("POST", KEYS, &json!({ "keytype": "ksk", "algorithm": "ed25519" }))
        .is(201)
        .json();
    assert!(ksk["active"] == false && host.data(ZONE, "DNSKEY").is_empty());
    let path = |key: &Value| format!("{KEYS}/{}", key["id"]);
    host.api.send("PUT", &path(&ksk), &json!({ "active": true, "published": false })).is(422);
    host.api.send("PUT", &path(&ksk), &json!({ "active": true })).is(204);
    let zsk = host
        .api
        .send("POST", KEYS, &json!({ "keytype": "zsk", "algorithm": 15, "active": true }))
        .is(201)
        .json();
    assert_eq!((host.data(ZONE, "DNSKEY").len(), &zsk["keytype"]), (2, &json!("zsk")));
    host.verify();
    host.api.delete(&path(&zsk)).is(204);
    host.api.get(&path(&zsk)).is(404);
    host.verify();
    host.api.send("PUT", &path(&ksk), &json!({ "active": false })).is(204);
    assert_eq!(host.api.get(PATH).json()["dnssec"], false);
    host.api.send("PUT", &path(&ksk), &json!({ "active": true })).is(204);
    assert_eq!(host.data(ZONE, "DNSKEY").len(), 1);
    host.verify();
    host.api.delete(&path(&ksk)).is(204);
    assert!(host.keys().is_empty() && host.data(ZONE, "DNSKEY").is_empty());
    host.set_dnssec(true).is(204);
    host.verify();
}

#[test]
fn a_private_key_moves_to_another_server() {
    let (old, new) = (Host::start(""), Host::start(""));
    old.api.create(ZONE, &json!({ "dnssec": true })).is(201);
    let key = old.api.get(&format!("{KEYS}/{}", old.keys()[0]["id"])).json();
    let mut damaged = key.clone();
    damaged["privatekey"] = json!("Algorithm: 13\nPrivateKey: c2VjcmV0");
    assert!(
        !new.api
            .create(ZONE, &json!({ "cryptokeys": [damaged] }))
            .is(422)
            .text
            .contains("c2VjcmV0")
    );
    new.api.get(PATH).is(404);
    new.api.create(ZONE, &json!({ "cryptokeys": [key] })).is(201);
    assert_eq!(new.data(ZONE, "DNSKEY"), old.data(ZONE, "DNSKEY"));
    new.verify();
}

#[test]
fn a_refused_zone_leaves_a_deleted_one_its_keys() {
    let host = Host::start("pattern = 'p'\n[pattern.p]\nmax-zone-size = 3000");
    host.api.create(ZONE, &json!({ "dnssec": true })).is(201);
    host.api.delete(PATH).is(204);
    let junk = json!({ "name": ZONE, "cryptokeys": [{ "keytype": "csk", "privatekey": "junk" }] });
    for path in ["zones", "zones?dry_run"] {
        host.api.send("POST", path, &junk).is(422);
    }
    let large = rrset(ZONE, "TXT", &[&format!("\"{}\"", "x".repeat(3000))]);
    host.api
        .create(ZONE, &json!({ "dnssec": true, "rrsets": [large] }))
        .is(422)
        .says("max-zone-size");
    host.daemon.ctl(&["restore", ZONE]).success();
    host.api.patch(ZONE, &[rrset(ZONE, "A", &["192.0.2.1"])]).is(204);
    host.verify();
}

#[test]
fn a_signed_secondary_becomes_a_primary_only_with_its_keys() {
    let (old, new) = (Host::start(""), Host::start(""));
    let open = json!([{ "kind": "ALLOW-AXFR-FROM", "metadata": ["127.0.0.1"] }]);
    old.api.create(ZONE, &json!({ "dnssec": true, "metadata": open })).is(201);
    let masters = [testkit::loopback(old.daemon.port()).to_string()];
    new.api.create(ZONE, &json!({ "kind": "Slave", "masters": masters })).is(201);
    new.daemon.client().wait_for_serial(ZONE, old.serial());
    let promote = || new.api.send("PUT", PATH, &json!({ "kind": "Native" }));
    promote().is(422).says("import its keys");
    new.api.send("POST", KEYS, &json!({ "keytype": "csk", "active": true })).is(422);
    new.api
        .send("POST", KEYS, &old.api.get(&format!("{KEYS}/{}", old.keys()[0]["id"])).json())
        .is(201);
    promote().is(204);
    new.api.patch(ZONE, &[rrset(ZONE, "A", &["192.0.2.1"])]).is(204);
    new.verify();
}

#[test]
fn losing_the_ksk_unsigns_and_signed_versions_can_still_return() {
    let host = Host::with_zone("");
    let add = |role| {
        host.api.send("POST", KEYS, &json!({ "keytype": role, "active": true })).is(201).json()
    };
    let keys = [add("ksk"), add("zsk")];
    host.api.patch(ZONE, &[rrset(ZONE, "A", &["192.0.2.1"])]).is(204);
    let signed = host.serial();
    host.api.patch(ZONE, &[rrset(ZONE, "A", &["192.0.2.2"])]).is(204);
    for key in keys {
        host.api.delete(&format!("{KEYS}/{}", key["id"])).is(204);
        assert_eq!(host.api.get(PATH).json()["dnssec"], false);
    }
    host.api.send("POST", &format!("{PATH}/rollback"), &json!({ "serial": signed })).is(204);
    assert_eq!([host.data(ZONE, "A"), host.data(ZONE, "DNSKEY")], [vec!["192.0.2.1"], vec![]]);
    host.daemon.ctl(&["status", "--check"]).success();
}
