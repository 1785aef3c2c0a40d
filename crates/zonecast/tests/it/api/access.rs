//! Metadata and TSIG keys, which set a zone's transfers at run time.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};
use testkit::{ResponseCode, TSIG_NAME, TSIG_SECRET, loopback, rrset, txt_update, wait_until};

use super::{Host, PATH, ZONE};

fn set(host: &Host, kind: &str, values: &[&str]) -> testkit::ApiReply {
    host.api.send("PUT", &format!("{PATH}/metadata/{kind}"), &json!({ "metadata": values }))
}

fn add_key(host: &Host) {
    host.api.send("POST", "tsigkeys", &json!({ "name": TSIG_NAME, "key": TSIG_SECRET })).is(201);
}

#[test]
fn a_key_of_the_api_carries_transfers_and_notifies() {
    let (primary, secondary) = (Host::with_zone(""), Host::start(""));
    [&primary, &secondary].into_iter().for_each(add_key);
    let key_file = primary.scratch.join("state/tsig-keys/xfr.json");
    assert_eq!(key_file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    set(&primary, "TSIG-ALLOW-AXFR", &[TSIG_NAME]).is(200);
    set(&primary, "ALSO-NOTIFY", &[&loopback(secondary.daemon.port()).to_string()]).is(200);
    assert_eq!(primary.api.get(PATH).json()["master_tsig_key_ids"], json!(["xfr."]));
    assert_eq!(primary.daemon.client().axfr(ZONE), Err(ResponseCode::Refused));
    let masters = [loopback(primary.daemon.port()).to_string()];
    secondary
        .api
        .create(
            ZONE,
            &json!({ "kind": "Slave", "masters": masters, "slave_tsig_key_ids": ["xfr."] }),
        )
        .is(201);
    secondary.daemon.client().wait_for_serial(ZONE, primary.serial());
    primary.api.patch(ZONE, &[rrset(ZONE, "A", &["192.0.2.1"])]).is(204);
    wait_until("the NOTIFY's transfer", || secondary.data(ZONE, "A") == ["192.0.2.1"]);
    primary.api.send("PUT", "tsigkeys/xfr", &json!({ "key": "b3RoZXI=" })).is(200);
    secondary.daemon.ctl(&["transfer", ZONE]).exits(1);
}

#[test]
fn metadata_opens_and_closes_transfers_and_updates() {
    let host = Host::with_zone("");
    let update =
        || host.daemon.client().exchange(&txt_update("example.org", "t", "x")).unwrap()[3] & 15;
    assert_eq!(update(), 9);
    add_key(&host);
    assert_eq!(update(), 5);
    set(&host, "TSIG-ALLOW-DNSUPDATE", &[TSIG_NAME]).is(200);
    assert_eq!(update(), 0);
    assert_eq!(host.api.get(&format!("{PATH}/history")).json()[0]["author"], "key xfr.");
    set(&host, "ALLOW-DNSUPDATE-FROM", &["192.0.2.0/24"]).is(200);
    assert_eq!(update(), 5);

    set(&host, "ALLOW-AXFR-FROM", &["127.0.0.0/8"]).is(200);
    assert!(host.daemon.client().axfr(ZONE).is_ok());
    host.api.delete(&format!("{PATH}/metadata/ALLOW-AXFR-FROM")).is(204);
    assert_eq!(host.daemon.client().axfr(ZONE), Err(ResponseCode::Refused));
}

#[test]
fn what_is_not_supported_is_refused() {
    let host = Host::with_zone("");
    for (kind, value) in [
        ("ALLOW-AXFR-FROM", "AUTO-NS"),
        ("ALSO-NOTIFY", "ns.example."),
        ("LUA-AXFR-SCRIPT", "x"),
        ("SOA-EDIT", "EPOCH"),
    ] {
        set(&host, kind, &[value]).is(422).says(kind);
    }
    for body in [
        json!({ "nsec3narrow": true }),
        json!({ "presigned": true }),
        json!({ "kind": "Other" }),
        json!({ "kind": "Producer" }),
    ] {
        host.api.send("PUT", PATH, &body).is(422);
    }
    host.api.send("POST", "tsigkeys", &json!({ "name": "k", "algorithm": "hmac-none" })).is(422);
    host.api.send("POST", "autoprimaries", &Value::Null).is(404).says("/api/docs");
    let prefixes = Vec::from_iter((0..64).map(|at| format!("192.0.2.{at}"))).join(",");
    let many = ["", " ", "  ", "   ", "    "].map(|blanks| format!("{prefixes}{blanks}"));
    set(&host, "ALLOW-DNSUPDATE-FROM", &many.each_ref().map(String::as_str)).is(422).says("256");
    set(&host, "X-NOTE", &["mine"]).is(200);
    let kinds = host.api.get(&format!("{PATH}/metadata")).json();
    assert_eq!(
        Vec::from_iter(kinds.as_array().unwrap().iter().map(|it| &it["kind"])),
        ["SOA-EDIT-API", "X-NOTE"]
    );
}

#[test]
fn an_account_cannot_name_a_key_into_the_operators_rules() {
    let host = Host::with_zone("pattern = 'p'\n[pattern.p]\nallow-update = [{ keys-below = '.' }]");
    let update =
        || host.daemon.client().exchange(&txt_update("example.org", "t", "x")).unwrap()[3] & 15;
    let key = json!({ "name": TSIG_NAME, "key": TSIG_SECRET, "account": "a" });
    host.api.send("POST", "tsigkeys", &key).is(201);
    assert_eq!(update(), 5);
    host.api.delete("tsigkeys/xfr").is(204);
    add_key(&host);
    assert_eq!(update(), 0);
}
