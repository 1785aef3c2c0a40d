//! ALIAS records. Another zonecast stands in for the resolver.

use serde_json::json;
use testkit::{
    Daemon, ResponseCode, Scratch, free_port, loopback, rrset, tsig_table, wait_until, zone_text,
};

use super::{Host, PATH, ZONE, lines};
use crate::transfers::update::{add, delete_name, update};

const TARGET: &str = "cdn.example.net.";

struct Resolver(Host);

impl Resolver {
    fn start(ttl: u32) -> Self {
        let resolver = Self(Host::start(""));
        let sets = [
            rrset("far.example.net.", "CNAME", &[TARGET]),
            rrset(TARGET, "AAAA", &["2001:db8::1"]),
        ];
        resolver.0.api.create("example.net.", &json!({ "rrsets": sets })).is(201);
        resolver.set("192.0.2.1", ttl);
        resolver
    }

    fn set(&self, address: &str, ttl: u32) {
        let mut set = rrset(TARGET, "A", &[address]);
        set["ttl"] = json!(ttl);
        self.0.api.patch("example.net.", &[set]).is(204);
    }

    fn table(&self, min_ttl: u32) -> String {
        let [dead, live] = [free_port(), self.0.daemon.port()].map(loopback);
        format!("[alias]\nresolvers = ['{dead}', '{live}']\nmin-ttl = {min_ttl}\n")
    }

    fn queries(&self) -> u32 {
        let counts = self.0.api.get("zones/example.net./statistics").json();
        counts[0]["value"].as_str().unwrap().parse().unwrap()
    }
}

fn problem(host: &Host) -> String {
    host.api.get(PATH).json()["problem"].as_str().unwrap_or_default().into()
}

#[test]
fn it_is_served_at_once_follows_its_target_and_outlasts_the_resolver() {
    let mut resolver = Resolver::start(1);
    let mut host = Host::start(&resolver.table(1));
    let alias = [rrset(ZONE, "ALIAS", &["far.example.net."])];
    let zone = host.api.create(ZONE, &json!({ "dnssec": true, "rrsets": alias })).is(201).json();
    assert_eq!([host.data(ZONE, "A"), host.data(ZONE, "AAAA")], [["192.0.2.1"], ["2001:db8::1"]]);
    assert_eq!(lines(&zone)[1..], ["example.org. ALIAS far.example.net."]);
    assert_eq!(host.daemon.client().dnssec().ask(ZONE, "A").rdatas("RRSIG").len(), 1);
    let etag = host.api.get(PATH).header("etag").unwrap().to_owned();
    resolver.set("192.0.2.2", 1);
    wait_until("the new address", || host.data(ZONE, "A") == ["192.0.2.2"]);
    assert_eq!(host.api.get(PATH).header("etag"), Some(&*etag));

    resolver.0.daemon.stop();
    host.crash();
    wait_until("the report", || problem(&host).contains("`far.example.net.` cannot be resolved"));
    host.daemon.ctl(&["status", "--check"]).exits(1);
    assert_eq!(host.data(ZONE, "A"), ["192.0.2.2"]);
    resolver.0.crash();
    wait_until("the recovery", || problem(&host).is_empty());
    resolver
        .0
        .api
        .patch("example.net.", &[rrset(TARGET, "A", &[]), rrset(TARGET, "AAAA", &[])])
        .is(204);
    wait_until("the removal", || {
        problem(&host).contains("has no address") && host.data(ZONE, "A").is_empty()
    });
}

#[test]
fn its_ttl_is_the_targets_between_the_floor_and_its_own() {
    for (of_target, served) in [(5, 60), (100, 100), (5000, 300)] {
        let resolver = Resolver::start(of_target);
        let host = Host::with_zone(&resolver.table(60));
        host.api.patch(ZONE, &[rrset(ZONE, "ALIAS", &[TARGET])]).is(204);
        assert_eq!(
            host.daemon.ask(ZONE, "A").answer(),
            [format!("example.org. {served} A 192.0.2.1")]
        );
    }
}

#[test]
fn it_replaces_addresses_and_is_replaced_in_one_step() {
    let resolver = Resolver::start(300);
    let host = Host::with_zone(&resolver.table(30));
    let (alias, own) = (rrset(ZONE, "ALIAS", &[TARGET]), rrset(ZONE, "A", &["192.0.2.9"]));
    host.api.patch(ZONE, std::slice::from_ref(&own)).is(204);
    host.api.patch(ZONE, std::slice::from_ref(&alias)).is(422).says("both an ALIAS and addresses");
    assert_eq!(resolver.queries(), 0);
    host.api.patch(ZONE, &[alias, rrset(ZONE, "A", &[])]).is(204);
    let with_alias = host.serial();
    host.api.patch(ZONE, &[own]).is(422);
    host.api.patch(ZONE, &[rrset(ZONE, "ALIAS", &[]), rrset(ZONE, "A", &["192.0.2.1"])]).is(204);
    assert_eq!(
        (lines(&host.api.get(PATH).json())[0].as_str(), host.data(ZONE, "AAAA").len()),
        ("example.org. A 192.0.2.1", 0)
    );
    host.api.send("POST", &format!("{PATH}/rollback"), &json!({ "serial": with_alias })).is(204);
    assert_eq!(host.data(ZONE, "AAAA"), ["2001:db8::1"]);
    host.daemon.ctl(&["revert", ZONE, &with_alias.to_string()]).success();
    assert_eq!([host.data(ZONE, "A"), host.data(ZONE, "AAAA")], [vec!["192.0.2.9"], vec![]]);
}

#[test]
fn an_update_adds_and_removes_one_and_cannot_put_an_address_beside_it() {
    let resolver = Resolver::start(300);
    let pattern = "pattern = 'p'\n[pattern.p]\nallow-update = [{ key = 'xfr' }]";
    let host = Host::with_zone(&format!("{pattern}\n{}{}", resolver.table(30), tsig_table()));
    let www = || host.data("www.example.org", "A");
    assert_eq!(update(&host.daemon, &[add(&format!("www ALIAS {TARGET}"))]), ResponseCode::NoError);
    wait_until("the address", || www() == ["192.0.2.1"]);
    assert_eq!(update(&host.daemon, &[add("www A 192.0.2.9")]), ResponseCode::Refused);
    assert_eq!(www(), ["192.0.2.1"]);
    assert_eq!(update(&host.daemon, &[delete_name("www")]), ResponseCode::NoError);
    assert_eq!(host.daemon.ask("www.example.org", "A").rcode(), ResponseCode::NXDomain);
}

#[test]
fn many_files_share_one_lookup_and_a_secondary_gets_the_addresses() {
    let (resolver, scratch) = (Resolver::start(300), Scratch::new());
    for zone in (0..200).map(|at| format!("z{at}.test")) {
        scratch
            .write(format!("zones/{zone}.zone"), zone_text(&zone, 1, &format!("@ ALIAS {TARGET}")));
    }
    let source =
        "[[source]]\npath = 'zones'\nallow-transfer = [{ from = '127.0.0.1' }]\nallow-api = true";
    let host = Host::start_in(scratch, source);
    wait_until("the report", || {
        host.daemon.ctl(&["zonestatus", "z7.test"]).stdout.contains("[alias]")
    });
    host.scratch.zonecast(&["check", "--config", "zonecast.toml"]).exits(1).says("[alias]");
    host.reconfigure(&format!("{source}\n{}", resolver.table(30)));
    wait_until("all addresses", || {
        (0..200).all(|at| host.data(&format!("z{at}.test"), "A") == ["192.0.2.1"])
    });
    assert_eq!(resolver.queries(), 2);
    let config =
        format!("[[zone]]\nname = 'z7.test'\nprimaries = ['{}']", loopback(host.daemon.port()));
    let secondary = Daemon::start(&Scratch::new(), &config);
    wait_until("the transfer", || secondary.ask("z7.test", "A").data() == ["192.0.2.1"]);
    secondary.ctl(&["status", "--check"]).success();

    let serial = host.daemon.client().serial("z7.test");
    host.daemon.ctl(&["reload", "--force", "z7.test"]).success();
    assert_eq!(host.daemon.client().serial("z7.test"), serial);
    host.api.patch("z7.test.", &[rrset("t.z7.test.", "TXT", &["\"t\""])]).is(204);
    host.daemon.ctl(&["write"]).success();
    let file = host.scratch.read("zones/z7.test.zone");
    assert!(file.contains("ALIAS") && !file.contains("2001:db8::1"), "{file}");
    host.scratch.write(
        "zones/z7.test.zone",
        file.replace("z7.test.\t300\tIN\tALIAS", "w.z7.test.\t300\tIN\tALIAS"),
    );
    host.daemon.ctl(&["reload"]).success();
    assert_eq!(
        [host.data("z7.test", "A"), host.data("w.z7.test", "A")],
        [vec![], vec!["192.0.2.1"]]
    );
    host.daemon.ctl(&["status", "--check"]).success();
}
