//! What a token with a scope can see and do.

use serde_json::{Value, json};
use testkit::rrset;

use super::{Host, PATH, ZONE, lines, names};

const TOKENS: &str = "
[token.a]
secret = 'a'
account = 'a'
[token.b]
secret = 'b'
account = 'b'
[token.listed]
secret = 'listed'
zones = ['*.example.org']
[token.acme]
secret = 'acme'
zones = ['example.org']
names = ['_acme-challenge.**']
types = ['TXT']
[token.audit]
secret = 'audit'
read-only = true";

#[test]
fn another_accounts_zone_is_like_one_that_does_not_exist() {
    let host = Host::start(TOKENS);
    let [a, b] = ["a", "b"].map(|secret| host.api.with_secret(secret));
    assert_eq!(a.create(ZONE, &json!({ "dnssec": true })).is(201).json()["account"], "a");
    b.create("b.example.", &Value::Null).is(201);
    let description = host.api.get("/api/docs").json();
    let paths = description["paths"]
        .as_object()
        .unwrap()
        .iter()
        .filter(|(path, _)| path.contains("{zone_id}"));
    let bodies = [
        json!({ "rrsets": [], "keytype": "csk", "active": true, "kind": "X-A", "metadata": [] }),
        json!({}),
    ];
    for ((path, methods), body) in
        paths.flat_map(|path| bodies.iter().map(move |body| (path, body)))
    {
        for method in methods.as_object().unwrap().keys().map(|it| it.to_uppercase()) {
            let [others, absent] = [ZONE, "example.com."].map(|zone| {
                let reply =
                    b.send(&method, &path.replace("{zone_id}", zone).replace("{id}", "1"), body);
                (reply.status, reply.text)
            });
            assert!(
                others == absent && matches!(others.0, 404 | 422),
                "{method} {path}: {others:?}"
            );
        }
    }
    assert_eq!(names(&b.get("zones").json()), ["b.example."]);
    for path in ["zones?zone=example.org.", "zones?account=a", "search-data?q=*org*"] {
        assert_eq!(b.get(path).json(), json!([]));
    }
    assert_eq!(names(&b.get("statistics").json()), ["uptime"]);
    host.api.get(PATH).is(200);
}

#[test]
fn a_token_cannot_shadow_or_enclose_the_zones_of_others() {
    let host = Host::start(TOKENS);
    let [a, b, listed] = ["a", "b", "listed"].map(|secret| host.api.with_secret(secret));
    host.api.create(ZONE, &Value::Null).is(201);
    a.create("a.example.", &Value::Null).is(201);
    a.create("sub.a.example.", &Value::Null).is(201);
    a.create("a.example.", &Value::Null).is(409);
    a.create("b.c.d.example.", &Value::Null).is(201);
    let taken = [
        "a.example.",
        "www.a.example.",
        "example.",
        ".",
        "com.",
        "c.d.example.",
        "www.example.org.",
    ];
    let refusals = taken.map(|zone| b.create(zone, &Value::Null).is(403).text);
    assert!(refusals.iter().all(|it| *it == refusals[0]));
    listed.create("x.example.org.", &Value::Null).is(201);
    listed.create("x.example.net.", &Value::Null).is(403);
    host.api.create("a.example.org.", &json!({ "account": "a" })).is(201);
    listed.create("www.a.example.org.", &Value::Null).is(403);
    b.create("b.example.", &json!({ "account": "a" })).is(403);
    a.send("PUT", "zones/a.example.", &json!({ "account": "b" })).is(403);
}

#[test]
fn only_a_token_with_no_scope_sees_private_keys_or_names_a_primary() {
    let host = Host::start(TOKENS);
    let [a, audit] = ["a", "audit"].map(|secret| host.api.with_secret(secret));
    a.create(ZONE, &json!({ "dnssec": true })).is(201);
    let key = format!("{PATH}/cryptokeys/{}", a.get(&format!("{PATH}/cryptokeys")).json()[0]["id"]);
    host.api.get(&key).says("PrivateKey");
    assert!([&a, &audit].iter().all(|it| !it.get(&key).is(200).text.contains("rivate")));
    let masters = json!({ "kind": "Slave", "masters": ["127.0.0.1:1"] });
    a.create("a.example.", &masters).is(403);
    a.send("PUT", PATH, &masters).is(403);
    a.create("a.example.", &json!({ "kind": "Producer" })).is(403);
    a.send("PUT", PATH, &a.get(&format!("{PATH}?rrsets=false")).json()).is(204);
    audit.patch(ZONE, &[]).is(403);
    audit.delete(PATH).is(403);
    audit.create("new.", &Value::Null).is(403);
    audit.send("POST", "tsigkeys", &json!({ "name": "k" })).is(403);
}

#[test]
fn a_token_for_challenges_sees_and_changes_only_those() {
    let host = Host::start(TOKENS);
    host.api
        .create(ZONE, &json!({ "rrsets": [rrset("secret.example.org.", "TXT", &["\"secret\""])] }))
        .is(201);
    let acme = host.api.with_secret("acme");
    acme.patch(ZONE, &[rrset("_acme-challenge.www.example.org.", "TXT", &["\"t\""])]).is(204);
    acme.send("PUT", &format!("{PATH}/notify"), &Value::Null).is(200);
    acme.patch(ZONE, &[rrset("secret.example.org.", "TXT", &[])])
        .is(403)
        .says("secret.example.org. TXT");
    acme.patch(ZONE, &[rrset("_acme-challenge.example.org.", "NS", &["a."])]).is(403);
    for (method, path) in [
        ("DELETE", ""),
        ("PUT", ""),
        ("POST", "/rollback"),
        ("GET", "/history"),
        ("GET", "/metadata"),
        ("DELETE", "/metadata/X-A"),
    ] {
        acme.send(method, &format!("{PATH}{path}"), &json!({})).is(403);
    }
    host.api.patch(ZONE, &[rrset("secret.example.org.", "TXT", &[])]).is(204);
    assert_eq!(acme.get(&format!("{PATH}/diff")).json(), json!({ "removed": [], "added": [] }));
    assert_eq!(lines(&acme.get(PATH).json()), ["_acme-challenge.www.example.org. TXT \"t\""]);
    assert_eq!(acme.get(&format!("{PATH}/export")).text.lines().count(), 1);
    assert_eq!(acme.get("search-data?q=*&object_type=record").json().as_array().unwrap().len(), 1);
}

#[test]
fn an_accounts_tsig_keys_are_its_own() {
    let host = Host::start(&format!("{TOKENS}\n{}", testkit::tsig_table()));
    let [a, b] = ["a", "b"].map(|secret| host.api.with_secret(secret));
    assert_eq!(
        a.send("POST", "tsigkeys", &json!({ "name": "of-a" })).is(201).json()["key"]
            .as_str()
            .unwrap()
            .len(),
        44
    );
    assert_eq!(a.get("tsigkeys/of-a.").json()["key"], "");
    assert_eq!(host.api.get("tsigkeys/xfr").json()["key"], "");
    assert_eq!(
        (names(&a.get("tsigkeys").json()), b.get("tsigkeys").json()),
        (vec!["of-a"], json!([]))
    );
    b.delete("tsigkeys/of-a.").is(404);
    b.send("PUT", "tsigkeys/of-a.", &json!({ "key": "a2V5" })).is(404);
    for name in ["of-a", "xfr"] {
        b.send("POST", "tsigkeys", &json!({ "name": name })).is(403);
        b.create("b.example.", &json!({ "master_tsig_key_ids": [name] }))
            .is(422)
            .says("no TSIG key");
    }
    a.create(ZONE, &json!({ "master_tsig_key_ids": ["of-a."] })).is(201);
    host.api.send("PUT", PATH, &json!({ "account": "b" })).is(422).says("another account");
    a.delete("tsigkeys/of-a.").is(422).says(ZONE);
    a.delete(PATH).is(204);
    a.delete("tsigkeys/of-a.").is(204);
    b.send("POST", "tsigkeys", &json!({ "name": "of-a" })).is(201);
    host.daemon.ctl(&["restore", ZONE]).exits(1).says("another account");
}
