//! PATCH, and the history of what it has done.

use serde_json::{Value, json};
use testkit::{Scratch, rrset, zone_text};

use super::{Host, PATH, ZONE, lines};

const WWW: &str = "www.example.org.";

fn with(mut set: Value, key: &str, value: Value) -> Value {
    set[key] = value;
    set
}

#[test]
fn a_bad_set_is_named_and_changes_nothing() {
    let host = Host::with_zone("");
    let (good, before) = (rrset(WWW, "A", &["192.0.2.1"]), host.api.get(PATH).text);
    let txt = rrset("t.example.org.", "TXT", &["\"a\""]);
    for (bad, cause) in [
        (
            rrset("t.example.org.", "A", &["192.0.2"]),
            "`t.example.org. A` cannot have the content `192.0.2`",
        ),
        (rrset("t.example.org.", "MX", &["1 mail"]), "relative"),
        (rrset("t.example.org.", "A", &["192.0.2.1", "192.0.2.1"]), "twice"),
        (rrset("t.example.org.", "CNAME", &["a.", "b."]), "more than one"),
        (rrset("t.example.org.", "LUA", &["x"]), "type"),
        (rrset("t.example.org.", "NSEC", &["a. A"]), "signer"),
        (rrset("t.example.org.", "SOA", &["a. b. 1 1 1 1 1"]), "apex"),
        (rrset("t.example.org.", "ALIAS", &["a."]), "no resolver"),
        (rrset("t.example.org", "A", &[]), "dot"),
        (rrset("bücher.example.org.", "A", &[]), "xn--"),
        (rrset("t.example.net.", "A", &[]), "outside the zone"),
        (rrset(WWW, "CNAME", &["a."]), "`www.example.org.` has both a CNAME and A data"),
        (good.clone(), "twice"),
        (with(txt.clone(), "ttl", json!(-1)), "ttl"),
        (with(txt.clone(), "ttl", json!(1_u32 << 31)), "TTL"),
        (with(txt.clone(), "ttl", Value::Null), "ttl"),
        (with(txt.clone(), "changetype", json!("ADD")), "changetype"),
        (with(txt.clone(), "records", Value::Null), "neither"),
        (with(txt, "comments", json!([{ "content": "x".repeat(2 << 20) }])), "MiB"),
    ] {
        host.api.patch(ZONE, &[good.clone(), bad]).is(422).says(cause);
    }
    for body in ["", "{", "[]", &"[".repeat(100_000)] {
        host.api.try_send("PATCH", PATH, body).unwrap().is(400);
    }
    host.api.send("PATCH", &format!("{PATH}?dryrun=1"), &json!({ "rrsets": [good] })).is(422);
    assert_eq!(host.api.get(PATH).text, before);
}

#[test]
fn records_and_comments_change_apart_and_the_soa_stays() {
    let host = Host::with_zone("");
    let set = || {
        host.api.get(&format!("{PATH}?rrset_name={WWW}&rrset_type=A")).json()["rrsets"][0].clone()
    };
    let comments = json!([{ "content": "c", "account": "me", "modified_at": 5 }]);
    host.api.patch(ZONE, &[rrset(WWW, "A", &["192.0.2.1"])]).is(204);
    let serial = host.serial();
    host.api
        .patch(
            ZONE,
            &[json!({ "name": WWW, "type": "A", "changetype": "REPLACE", "comments": comments })],
        )
        .is(204);
    host.api.patch(ZONE, &[with(rrset(ZONE, "SOA", &[]), "changetype", json!("DELETE"))]).is(204);
    assert_eq!((host.serial(), &set()["comments"]), (serial, &comments));
    host.api
        .patch(
            ZONE,
            &[with(rrset(WWW, "A", &["192.0.2.2", "192.0.2.3"]), "changetype", json!("EXTEND"))],
        )
        .is(204);
    host.api
        .patch(ZONE, &[with(rrset(WWW, "A", &["192.0.2.1"]), "changetype", json!("PRUNE"))])
        .is(204);
    assert_eq!(
        (host.data(WWW, "A"), &set()["comments"]),
        (vec!["192.0.2.2".into(), "192.0.2.3".into()], &comments)
    );
    let found = host.api.get("search-data?q=192.0.2.?&max=1").json();
    assert_eq!((found.as_array().unwrap().len(), &found[0]["zone_id"]), (1, &json!(ZONE)));
    assert_eq!(host.api.get("search-data?q=C&object_type=comment").json()[0]["name"], WWW);

    let delete = with(rrset(WWW, "A", &[]), "changetype", json!("delete"));
    host.api.patch(ZONE, &[rrset(WWW, "CNAME", &["a.example."]), delete]).is(204);
    assert_eq!((set(), host.data(WWW, "CNAME")), (Value::Null, vec!["a.example.".into()]));
}

#[test]
fn an_etag_stops_a_lost_update_and_outlasts_a_new_signature() {
    let host = Host::start("");
    let etag = host.api.create(ZONE, &json!({ "dnssec": true })).header("etag").unwrap().to_owned();
    let careful = host.api.with_header("If-Match", &etag);
    host.daemon.ctl(&["resign", ZONE]).success();
    let reply = careful.patch(ZONE, &[rrset(WWW, "A", &["192.0.2.1"])]).is(204);
    assert_eq!(reply.header("etag"), host.api.get(PATH).header("etag"));
    careful.patch(ZONE, &[rrset(WWW, "A", &["192.0.2.2"])]).is(412);
    careful.send("PUT", PATH, &json!({ "account": "x" })).is(412);
    careful.delete(PATH).is(412);
    host.api.with_header("If-Match", "nonsense").delete(PATH).is(412);
    assert_eq!(host.data(WWW, "A"), ["192.0.2.1"]);
}

#[test]
fn a_dry_run_shows_the_change_and_makes_none() {
    let host = Host::with_zone("pattern = 'p'\n[pattern.p]\nmax-zone-size = 500");
    let (before, path) = (host.api.get(PATH).text, format!("{PATH}?dry_run=true"));
    let patch = |set| host.api.send("PATCH", &path, &json!({ "rrsets": [set] }));
    let added = json!([{ "name": WWW, "type": "A", "ttl": 300, "content": "192.0.2.1" }]);
    assert_eq!(
        patch(rrset(WWW, "A", &["192.0.2.1"])).is(200).json(),
        json!({ "removed": [], "added": added })
    );
    patch(rrset(WWW, "TXT", &[&format!("\"{}\"", "x".repeat(500))])).is(422).says("max-zone-size");
    host.api.send("PUT", &path, &json!({ "dnssec": true })).is(204);
    host.api.delete(&path).is(204);
    host.api.send("POST", "zones?dry_run", &json!({ "name": "new." })).is(204);
    host.api
        .send("POST", &format!("{PATH}/cryptokeys?dry_run=1"), &json!({ "keytype": "csk" }))
        .is(422);
    host.api.get("zones/new.").is(404);
    assert_eq!(host.api.get(PATH).text, before);
}

#[test]
fn the_history_names_the_token_and_leads_back() {
    let host = Host::start("[token.ci]\nsecret = 'another-secret-of-the-tests'");
    host.api
        .create(ZONE, &json!({ "dnssec": true, "rrsets": [rrset(WWW, "A", &["192.0.2.1"])] }))
        .is(201);
    let first = host.serial();
    host.api
        .with_secret("another-secret-of-the-tests")
        .patch(ZONE, &[rrset(WWW, "A", &["192.0.2.2"])])
        .is(204);
    host.daemon.ctl(&["history", ZONE]).success().says("by token ci");
    let change = host.api.get(&format!("{PATH}/diff?from={first}")).is(200).json();
    let sides = ["removed", "added"]
        .map(|side| Vec::from_iter(change[side].as_array().unwrap().iter().map(|it| &it["type"])));
    assert_eq!(sides, [["SOA", "A"]; 2]);
    host.api.get(&format!("{PATH}/diff?from=1")).is(404);
    host.api.send("POST", &format!("{PATH}/rollback"), &json!({ "seriall": first })).is(422);
    host.api.send("POST", &format!("{PATH}/rollback"), &json!({ "serial": first })).is(204);
    assert_eq!(host.data(WWW, "A"), ["192.0.2.1"]);
    let history = host.api.get(&format!("{PATH}/history")).json();
    let steps = history.as_array().unwrap().iter().filter(|it| it["cause"] != "signer");
    let steps = Vec::from_iter(steps.map(|it| [&it["cause"], &it["author"]]));
    assert_eq!(
        steps,
        [["rollback", "token panel"], ["update", "token ci"], ["update", "token panel"]]
    );
    host.daemon.ctl(&["status", "--check"]).success();
}

#[test]
fn a_zone_from_a_file_takes_a_patch_as_an_update() {
    let scratch = Scratch::new();
    scratch.write("z", zone_text("example.org", 1, ""));
    let zone = "[[zone]]\nname = 'example.org'\nfile = 'z'";
    let (host, www) = (Host::start_in(scratch, zone), [rrset(WWW, "A", &["192.0.2.1"])]);
    host.api.patch(ZONE, &www).is(422).says("allow-api");
    let rules = "allow-update = [{ key = 'xfr' }, { deny = true, names = ['mail'] }]";
    host.reconfigure(&format!("{zone}\n{rules}\n{}", testkit::tsig_table()));
    host.api.patch(ZONE, &www).is(204);
    host.api.patch(ZONE, &[rrset("mail.example.org.", "A", &["192.0.2.1"])]).is(403);
    host.api.patch(ZONE, &[rrset(ZONE, "NS", &[])]).is(422);
    host.scratch.write("z", zone_text("example.org", 1, "new A 192.0.2.9"));
    host.daemon.ctl(&["reload"]).success();
    let served = lines(&host.api.get(PATH).json());
    assert!(
        ["new.example.org. A 192.0.2.9", "www.example.org. A 192.0.2.1"]
            .iter()
            .all(|it| served.contains(&it.to_string()))
    );
    host.daemon.ctl(&["write"]).success();
    assert!(host.scratch.read("z").contains(WWW));
}

#[test]
fn each_zone_counts_its_queries_by_rcode() {
    let host = Host::with_zone("");
    for name in [ZONE, WWW, WWW, "example.net"] {
        host.daemon.ask(name, "A");
        host.api.patch(ZONE, &[rrset(ZONE, "TXT", &[&format!("\"{name}\"")])]).is(204);
    }
    let counts = host.api.get(&format!("{PATH}/statistics")).json();
    let by_rcode = &counts[1]["value"].as_array().unwrap()[..2];
    assert_eq!(
        by_rcode,
        [json!({ "name": "NOERROR", "value": "1" }), json!({ "name": "NXDOMAIN", "value": "2" })]
    );
}
