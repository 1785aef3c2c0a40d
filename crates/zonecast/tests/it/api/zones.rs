//! A zone's life through the API.

use serde_json::{Value, json};
use testkit::{Api, Daemon, ResponseCode, Scratch, loopback, rrset, wait_until, zone_text};

use super::{Host, PATH, ZONE, lines, names};

const CATALOG: &str = "pattern = 'customer'
[pattern.customer]
allow-transfer = [{ from = '127.0.0.1' }]
[[zone]]
name = 'catalog'
pattern = 'customer'
catalog = { role = 'producer', pattern = 'customer' }";

#[test]
fn what_was_acknowledged_outlives_a_kill_and_is_in_the_backup() {
    let mut host = Host::start("");
    host.api.create(ZONE, &json!({ "account": "a", "kind": "master" })).is(201);
    let mut set = rrset("www.example.org.", "A", &["192.0.2.1", "192.0.2.2"]);
    (set["records"][1]["disabled"], set["comments"]) = (json!(true), json!([{ "content": "why" }]));
    host.api.patch(ZONE, &[set]).is(204);
    host.api.send("POST", "tsigkeys", &json!({ "name": "k" })).is(201);
    let before = [PATH, "tsigkeys/k"].map(|path| host.api.get(path).is(200).json());
    assert_eq!(
        lines(&before[0])[1..],
        ["www.example.org. A 192.0.2.1", "www.example.org. A 192.0.2.2 (disabled)"]
    );
    host.crash();
    assert_eq!([PATH, "tsigkeys/k"].map(|path| host.api.get(path).json()), before);
    assert_eq!(host.data("www.example.org", "A"), ["192.0.2.1"]);
    assert_eq!(
        host.daemon.ctl(&["zonestatus", ZONE, "--json"]).json()["zones"][0]["listed_in"],
        "api"
    );

    let copy = Scratch::new();
    host.daemon.ctl(&["backup", copy.join("state").to_str().unwrap()]).success();
    let restored = Host::start_in(copy, "");
    assert_eq!([PATH, "tsigkeys/k"].map(|path| restored.api.get(path).json()), before);
    host.daemon.stop();
    host.scratch.zonecast(&["downgrade", "--state-dir", "state"]).exits(1).says("example.org");
}

#[test]
fn secondaries_follow_through_the_catalog_even_without_an_ns() {
    let port = testkit::free_port();
    let notify = format!("notify = ['{}']\nallow-transfer", loopback(port));
    let host = Host::start(&CATALOG.replace("allow-transfer", &notify));
    let primaries = format!("primaries = ['{}']", loopback(host.daemon.port()));
    let config =
        format!("[[zone]]\nname = 'catalog'\n{primaries}\ncatalog = {{ role = 'consumer' }}");
    let secondary = Daemon::start_on(&Scratch::new(), port, &config);
    host.api.create(ZONE, &json!({ "nameservers": [] })).is(201);
    assert!(host.daemon.client().axfr("catalog").unwrap().iter().any(|it| it.ends_with(ZONE)));
    host.api.patch(ZONE, &[rrset("www.example.org.", "A", &["192.0.2.1"])]).is(204);
    wait_until("the record", || secondary.ask("www.example.org", "A").data() == ["192.0.2.1"]);
    host.api.delete(PATH).is(204);
    wait_until("the removal", || secondary.ask(ZONE, "SOA").rcode() == ResponseCode::Refused);
}

#[test]
fn zones_of_every_kind_are_made_and_change_their_kind() {
    let (primary, secondary) = (Host::start(""), Host::start(""));
    let open = json!([{ "kind": "ALLOW-AXFR-FROM", "metadata": ["127.0.0.0/8"] }]);
    primary.api.create("list.", &json!({ "kind": "Producer", "metadata": open })).is(201);
    primary.api.create("a.", &json!({ "catalog": "none." })).is(422).says("no catalog");
    primary.api.create("a.", &json!({ "catalog": "list.", "metadata": open })).is(201);
    primary.api.create(ZONE, &json!({ "metadata": open })).is(201);
    let masters = [loopback(primary.daemon.port()).to_string()];
    secondary.api.create(ZONE, &json!({ "kind": "Slave" })).is(422).says("masters");
    secondary.api.create(ZONE, &json!({ "kind": "Slave", "masters": masters })).is(201);
    secondary.api.create("list.", &json!({ "kind": "Consumer", "masters": masters })).is(201);
    wait_until("the member", || secondary.daemon.client().serial("a").is_some());
    assert_eq!(names(&secondary.api.get("zones").json()), ["a.", "list.", ZONE]);

    let www = [rrset("www.example.org.", "A", &["192.0.2.1"])];
    secondary.api.patch(ZONE, &www).is(422).says("secondary");
    primary.api.patch(ZONE, &www).is(204);
    primary.api.send("PUT", &format!("{PATH}/axfr-retrieve"), &Value::Null).is(422);
    secondary.api.send("PUT", &format!("{PATH}/axfr-retrieve"), &Value::Null).is(200);
    secondary.daemon.client().wait_for_serial(ZONE, primary.serial());
    secondary.api.send("PUT", PATH, &json!({ "kind": "Master" })).is(204);
    secondary.api.patch(ZONE, &[rrset("www.example.org.", "A", &["192.0.2.2"])]).is(204);
    assert_eq!(secondary.serial(), primary.serial() + 1);
    secondary.api.send("PUT", PATH, &json!({ "kind": "Slave" })).is(204);
    wait_until("the primary's zone", || secondary.data("www.example.org", "A") == ["192.0.2.1"]);
}

#[test]
fn the_next_owner_inherits_only_a_higher_serial() {
    let host = Host::start("");
    let open = json!([{ "kind": "ALLOW-AXFR-FROM", "metadata": ["127.0.0.1"] }]);
    let mut set = rrset("www.example.org.", "A", &["192.0.2.1"]);
    set["comments"] = json!([{ "content": "private" }]);
    host.api
        .create(
            ZONE,
            &json!({ "account": "old", "dnssec": true, "metadata": open, "rrsets": [set] }),
        )
        .is(201);
    let (before, serial, key) =
        (host.api.get(PATH).json(), host.serial(), host.data(ZONE, "DNSKEY"));
    host.api.delete(PATH).is(204);
    host.api.get(PATH).is(404);
    host.daemon.ctl(&["restore", ZONE]).success();
    assert_eq!(
        (&host.api.get(PATH).json()["rrsets"][2], host.data(ZONE, "DNSKEY")),
        (&before["rrsets"][2], key.clone())
    );
    host.api.delete(PATH).is(204);

    let reply = host.api.create(ZONE, &json!({ "dnssec": true })).is(201);
    assert_eq!((lines(&reply.json()).len(), &reply.json()["account"]), (1, &json!("")));
    assert!(!reply.text.contains("private") && host.serial() > serial);
    assert!(matches!(&host.data(ZONE, "DNSKEY")[..], [new] if *new != key[0]));
    assert_eq!(host.api.get(&format!("{PATH}/cryptokeys")).json().as_array().unwrap().len(), 1);
    assert_eq!(host.api.get(&format!("{PATH}/history")).json().as_array().unwrap().len(), 1);
    assert_eq!(host.daemon.client().axfr(ZONE), Err(ResponseCode::Refused));
}

#[test]
fn a_zone_follows_its_pattern_and_stays_without_the_api() {
    let mut host = Host::with_zone("pattern = 'p'\n[pattern.p]");
    let private = "[pattern.p]\nallow-query = [{ from = '192.0.2.1' }]";
    host.reconfigure(&format!("pattern = 'p'\n{private}\n[pattern.q]"));
    assert_eq!(host.daemon.ask(ZONE, "SOA").rcode(), ResponseCode::Refused);
    host.daemon.ctl(&["changezone", ZONE, "q"]).success();
    host.api.patch(ZONE, &[rrset(ZONE, "A", &["192.0.2.1"])]).is(204);
    host.daemon.configure("[pattern.q]");
    host.daemon.ctl(&["reconfig"]).success();
    host.api.get(PATH).is(401);
    host.daemon.restart();
    assert_eq!(host.data(ZONE, "A"), ["192.0.2.1"]);
    assert!(Api::new(host.api.port()).try_send("GET", PATH, "").is_err());
}

#[test]
fn a_zone_that_has_left_the_config_is_not_overwritten() {
    let scratch = Scratch::new();
    scratch.write("z", zone_text("example.org", 1, ""));
    let host = Host::start_in(scratch, "[[zone]]\nname = 'example.org'\nfile = 'z'");
    host.api.create(ZONE, &Value::Null).is(409);
    host.api.delete(PATH).is(422).says("config");
    host.reconfigure("");
    host.api.create(ZONE, &Value::Null).is(409).says("purge");
    host.daemon.ctl(&["purge", ZONE]).success();
    host.api.create(ZONE, &Value::Null).is(201);
}

#[test]
fn zone_text_and_export_lead_to_each_other() {
    let host = Host::start("");
    let text = |records| json!({ "nameservers": [], "zone": zone_text("example.org", 7, records) });
    host.api.create(ZONE, &text("$INCLUDE zonecast.toml")).is(422).says("line");
    host.api.create(ZONE, &text("$GENERATE 1-300000 h$ A 192.0.2.1")).is(422);
    host.api.create(ZONE, &text("a A 192.0.2")).is(422).says("line");
    let first = host.api.create(ZONE, &text("$GENERATE 1-5000 h$ TXT t$")).is(201).json();
    assert_eq!(
        (host.serial(), lines(&first).iter().filter(|it| it.contains(" TXT ")).count()),
        (7, 5000)
    );
    let export = host.api.get(&format!("{PATH}/export")).text;
    assert_eq!(
        host.api.with_header("Accept", "application/json").get(&format!("{PATH}/export")).json()["zone"],
        export
    );
    host.api.delete(PATH).is(204);
    assert_eq!(
        lines(&host.api.create(ZONE, &json!({ "nameservers": [], "zone": export })).json()),
        lines(&first)
    );
}

#[test]
fn lists_come_in_pages() {
    let host = Host::start("");
    let sets = ["a", "b", "c"].map(|label| rrset(&format!("{label}.z.b."), "A", &["192.0.2.1"]));
    host.api.create("z.b.", &json!({ "rrsets": sets })).is(201);
    for zone in ["c.", "0/25.a.", "b."] {
        host.api.create(zone, &Value::Null).is(201);
    }
    let pages = |path: &str, items: fn(&Value) -> &Value| {
        let (mut query, mut pages) = (Some("?limit=3".to_owned()), Vec::new());
        while let Some(reply) = query.map(|query| host.api.get(&format!("{path}{query}")).is(200)) {
            pages.push(names(items(&reply.json())).join(" "));
            query = reply.header("link").map(|link| link[1..link.find('>').unwrap()].into());
        }
        pages
    };
    assert_eq!(pages("zones", |it| it), ["0/25.a. b. z.b.", "c."]);
    assert_eq!(pages("zones/z.b", |it| &it["rrsets"]), ["z.b. z.b. a.z.b.", "b.z.b. c.z.b."]);
    for id in ["0=2F25.a.", "0%2F25.A"] {
        assert_eq!(host.api.get(&format!("zones/{id}")).json()["id"], "0=2F25.a.");
    }
}

#[test]
fn zones_made_at_once_are_all_there_and_the_server_stays_healthy() {
    let host = Host::start(CATALOG);
    std::thread::scope(|scope| {
        let create = || {
            (0..20)
                .filter(|at| host.api.create(&format!("z{at}."), &Value::Null).status == 201)
                .count()
        };
        let clients = [(); 4].map(|()| scope.spawn(create));
        while !clients.iter().all(|it| it.is_finished()) {
            host.daemon.ctl(&["reconfig"]).success();
            host.daemon.ctl(&["status", "--check"]).success();
        }
        assert_eq!(clients.map(|it| it.join().unwrap()).iter().sum::<usize>(), 20);
    });
    let catalog = host.daemon.client().axfr("catalog").unwrap();
    assert_eq!(catalog.iter().filter(|it| it.contains("PTR")).count(), 20);
}

#[test]
fn the_api_goes_on_after_an_upgrade() {
    let host = Host::with_zone("");
    host.daemon.ctl(&["upgrade"]).success();
    Api::new(host.api.port()).patch(ZONE, &[rrset(ZONE, "A", &["192.0.2.1"])]).is(204);
    assert_eq!(host.data(ZONE, "A"), ["192.0.2.1"]);
    host.daemon.ctl(&["stop"]).success();
}

#[test]
fn a_zone_table_does_not_take_over_a_zone_of_the_api() {
    let mut host = Host::with_zone("");
    host.scratch.write("z", zone_text("example.org", 1, ""));
    let before = host.api.get(PATH).text;
    host.daemon.configure(&host.api.tables("[[zone]]\nname = 'example.org'\nfile = 'z'"));
    host.daemon.ctl(&["reconfig"]).exits(1).says("the API has made");
    assert_eq!(host.api.get(PATH).text, before);
    host.crash();
    host.daemon.ctl(&["status", "--check"]).exits(1).says("the API has made");
    assert_eq!(host.api.get(PATH).text, before);
    host.api.delete(PATH).is(204);
    host.daemon.ctl(&["reconfig"]).success();
    assert_eq!(host.data("ns.example.org", "A").len(), 1);
}

#[test]
fn a_busy_zone_holds_up_no_other() {
    let command = "verify-command = ['/bin/sh', '-c', 'cat >/dev/null; if rm stop; then touch busy; read a <gate; fi']";
    let scratch = Scratch::new();
    let command = command.replace("'cat", &format!("'cd {}; cat", scratch.path().display()));
    scratch.run("mkfifo", &["gate"]).success();
    let host = Host::start_in(scratch, &format!("pattern = 'p'\n[pattern.p]\n{command}"));
    host.api.create(ZONE, &Value::Null).is(201);
    host.scratch.write("stop", "");
    std::thread::scope(|scope| {
        scope.spawn(|| host.api.patch(ZONE, &[rrset(ZONE, "A", &["192.0.2.1"])]).is(204));
        wait_until("the command", || host.scratch.join("busy").exists());
        scope.spawn(|| host.api.send("PUT", PATH, &json!({ "account": "a" })).is(204));
        for at in 0..10 {
            host.api.get(&format!("{PATH}/history")).is(200);
            host.api.create(&format!("z{at}."), &Value::Null).is(201);
        }
        host.scratch.write("gate", "\n");
    });
}

#[test]
fn a_new_zone_cannot_bring_what_a_patch_could_not() {
    let host =
        Host::start("pattern = 'p'\n[pattern.p]\nallow-update = [{ deny = true, types = ['MX'] }]");
    host.api.create(ZONE, &json!({ "rrsets": [rrset(ZONE, "MX", &["1 a."])] })).is(403);
    let sets = [rrset(ZONE, "CDS", &["0 0 0 00"])];
    host.api.create(ZONE, &json!({ "rrsets": sets, "dnssec": true })).is(422).says("signer");
    host.api.create(ZONE, &json!({ "rrsets": sets })).is(201);
    host.api.send("PUT", PATH, &json!({ "dnssec": true })).is(422).says("CDS");
}
