//! `zonecast import-powerdns`, with PowerDNS itself as its source.

use serde_json::{Value, json};
use testkit::{
    Output, PowerDns, ResponseCode, TSIG_NAME, TSIG_SECRET, Unbound, binary, isolate, loopback,
    rrset, run, txt_update, wait_until,
};

use super::{Host, PATH, ZONE, add_key, dnskeys, import, lines, set_metadata};

#[test]
#[ignore = "needs root, PowerDNS and Unbound"]
fn signed_zones_of_powerdns_keep_their_keys_denial_and_answers() {
    isolate();
    let (from, to) = (PowerDns::start(&[]), Host::start(""));
    let key = |keytype, algorithm, active| json!({ "keytype": keytype, "algorithm": algorithm, "active": active, "bits": if algorithm == "rsasha256" { 2048 } else { 256 } });
    let zones = [
        ("nsec.example.", "", vec![key("csk", "ecdsa256", true)]),
        (
            "nsec3.example.",
            "1 0 3 abcd",
            vec![
                key("ksk", "rsasha256", true),
                key("zsk", "rsasha256", true),
                key("zsk", "rsasha256", false),
            ],
        ),
        ("alone.example.", "1 0 0 -", vec![key("zsk", "ed25519", true)]),
    ];
    for (zone, nsec3param, keys) in &zones {
        let soa = rrset(zone, "SOA", &["ns.example.net. a.example.net. 5 3600 600 86400 300"]);
        let sets =
            [soa, rrset(&format!("*.w.{zone}"), "A", &["192.0.2.1"]), rrset(zone, "MX", &["1 a."])];
        from.api
            .create(
                zone,
                &json!({ "rrsets": sets, "soa_edit_api": "", "soa_edit": "INCREMENT-WEEKS" }),
            )
            .is(201);
        let path = format!("zones/{zone}");
        keys.iter().for_each(|key| {
            drop(from.api.send("POST", &format!("{path}/cryptokeys"), key).is(201))
        });
        from.api.send("PUT", &path, &json!({ "nsec3param": nsec3param })).is(204);
        from.api.send("PUT", &format!("{path}/rectify"), &Value::Null).is(200);
    }
    import(&from.api.url(), &to, &[]).success().says("3 created").says("SOA-EDIT");
    for (zone, nsec3param, _) in &zones {
        let path = format!("zones/{zone}");
        assert_eq!(dnskeys(&from.api, zone), dnskeys(&to.api, zone));
        assert_eq!(to.api.get(&path).json()["nsec3param"], *nsec3param);
        let served = from.client().serial(zone).unwrap();
        assert!(served > 1000 && to.daemon.client().serial(zone) == Some(served + 1));
        let keys = from.api.get(&format!("{path}/cryptokeys")).json();
        let ds = keys.as_array().unwrap().iter().find_map(|key| key["ds"].get(1)).unwrap();
        let resolver = Unbound::start(
            to.daemon.port(),
            &[zone],
            &format!("{zone} DS {}\n", ds.as_str().unwrap()),
            "",
        );
        for name in [format!("x.w.{zone}"), format!("absent.{zone}")] {
            assert!(resolver.ask(&name, "A").is_authentic(), "{name}");
        }
        to.scratch.write("names.zone", from.api.get(&format!("{path}/export")).text);
        let [old, new] = [from.port, to.daemon.port()].map(|port| format!("@{}", loopback(port)));
        let diff = to
            .scratch
            .zonecast(&["diff", &old, &new, "--names", "names.zone", "--json"])
            .success()
            .json();
        let is_of_signer = |it: &Value| {
            ["DNSKEY", "NSEC3PARAM", "CDS", "CDNSKEY"].iter().any(|rtype| it["type"] == *rtype)
        };
        assert!(diff["changed"].as_array().unwrap().iter().all(is_of_signer), "{diff}");
    }
}

#[test]
#[ignore = "needs root and PowerDNS"]
fn access_and_catalogs_of_powerdns_carry_over_and_the_rest_is_named() {
    isolate();
    let settings =
        ["--dnsupdate", "--allow-dnsupdate-from=192.0.2.0/24", "--also-notify=127.0.0.9"];
    let (from, to, primary) = (PowerDns::start(&settings), Host::start(""), Host::start(""));
    add_key(&from.api, TSIG_NAME, "hmac-sha256", TSIG_SECRET);
    from.api.send("PUT", "tsigkeys/xfr.", &json!({ "key": TSIG_SECRET })).is(200);
    add_key(&from.api, "gone", "hmac-sha256", TSIG_SECRET);
    from.api.delete("tsigkeys/gone.").is(204);
    add_key(&from.api, "old", "hmac-md5", TSIG_SECRET);
    from.api.create("z.catalog.", &json!({ "kind": "Producer" })).is(201);
    let mut set = rrset("www.example.org.", "A", &["192.0.2.1", "192.0.2.2"]);
    set["records"][1]["disabled"] = json!(true);
    let more = json!({ "kind": "Master", "catalog": "z.catalog.", "rrsets": [set], "master_tsig_key_ids": ["xfr.", "old."] });
    from.api.create(ZONE, &more).is(201);
    set_metadata(&from.api, "ALLOW-AXFR-FROM", &["AUTO-NS", "127.0.0.2"]);
    set_metadata(&from.api, "TSIG-ALLOW-DNSUPDATE", &[TSIG_NAME]);
    from.api
        .create("lua.", &json!({ "rrsets": [rrset("a.lua.", "LUA", &["A \"'192.0.2.1'\""])] }))
        .is(201);
    let signature = "A 13 2 300 20300101000000 20200101000000 1 signed. AAEC";
    from.api
        .create("signed.", &json!({ "rrsets": [rrset("signed.", "RRSIG", &[signature])] }))
        .is(201);
    from.api.create("sha1.", &Value::Null).is(201);
    let key = json!({ "keytype": "csk", "active": true, "algorithm": "rsasha1", "bits": 1024 });
    from.api.send("POST", "zones/sha1./cryptokeys", &key).is(201);
    add_key(&primary.api, TSIG_NAME, "hmac-sha256", TSIG_SECRET);
    primary.api.create("secondary.", &json!({ "master_tsig_key_ids": ["xfr."] })).is(201);
    let masters = [loopback(primary.daemon.port()).to_string()];
    from.api.create("secondary.", &json!({ "kind": "Slave", "nameservers": [], "masters": masters, "slave_tsig_key_ids": ["xfr."] })).is(201);

    let output = import(&from.api.url(), &to, &[]).exits(1).says("6 zones, 3 created, 3 failed");
    let named = [
        "`a.lua. LUA`",
        "`signed. RRSIG`",
        "RSASHA1",
        "AUTO-NS",
        "2 TSIG keys, 2 created",
        "allow-axfr-ips=127",
        "also-notify=127.0.0.9",
    ];
    named.into_iter().fold(output, Output::says);
    let zone = to.api.get(PATH).json();
    assert!(lines(&zone).contains(&"www.example.org. A 192.0.2.2 (disabled)".into()));
    assert_eq!(
        (&zone["catalog"], &zone["master_tsig_key_ids"]),
        (&json!("z.catalog."), &json!(["xfr.", "old."]))
    );
    assert_eq!(Some(to.serial()), from.client().serial(ZONE));
    assert!(to.daemon.client().source("127.0.0.2").axfr(ZONE).is_ok());
    assert_eq!(to.daemon.client().axfr(ZONE), Err(ResponseCode::Refused));
    for client in [from.client(), to.daemon.client()] {
        let reply = testkit::Response::decode(
            client.exchange(&txt_update("example.org", "t", "x")).unwrap(),
        );
        assert_eq!(reply.rcode(), ResponseCode::Refused);
    }
    wait_until("the secondary's transfer", || to.daemon.client().serial("secondary.").is_some());

    let mut swapped = to.scratch.command(binary());
    swapped.args(["import-powerdns", "--from", &to.api.url(), "--to", &from.api.url()]);
    swapped.args(["--from-key-file", "key", "--to-key-file", "key"]);
    run(&mut swapped).exits(1).says("is not a zonecast");
}

#[test]
#[ignore = "needs root and PowerDNS"]
fn a_consumer_brings_its_members_and_a_producer_can_go_on_from_its_serial() {
    isolate();
    let primary =
        Host::start("pattern = 'p'\n[pattern.p]\nallow-transfer = [{ from = '127.0.0.1' }]");
    primary.api.create("in.catalog.", &json!({ "kind": "Producer" })).is(201);
    primary.api.create(ZONE, &json!({ "catalog": "in.catalog." })).is(201);
    let (from, to) = (PowerDns::start(&[]), Host::start(""));
    let masters = [loopback(primary.daemon.port()).to_string()];
    for (zone, kind, catalog) in [("in.catalog.", "Consumer", ""), (ZONE, "Slave", "in.catalog.")] {
        let more =
            json!({ "kind": kind, "catalog": catalog, "masters": masters, "nameservers": [] });
        from.api.create(zone, &more).is(201);
    }
    let soa = rrset("out.catalog.", "SOA", &["a. b. 2100000000 3600 600 86400 300"]);
    from.api
        .create("out.catalog.", &json!({ "kind": "Producer", "rrsets": [soa], "soa_edit_api": "" }))
        .is(201);

    let output = import(&from.api.url(), &to, &[]).success().says("2 created, 1 left to a catalog");
    wait_until("the member's transfer", || to.daemon.client().serial(ZONE).is_some());
    output.says("ctl set-serial out.catalog. 2100000001");
    to.daemon.ctl(&["set-serial", "out.catalog.", "2100000001"]).success();
    to.api.create("member.", &json!({ "catalog": "out.catalog." })).is(201);
    assert!(to.api.get("zones/out.catalog.").json()["serial"].as_u64() > Some(2_100_000_001));
}
