//! `zonecast import-powerdns`, with another zonecast as its source.

mod real_server;

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread;

use serde_json::{Value, json};
use testkit::{
    API_SECRET, Api, Output, Scratch, TSIG_NAME, TSIG_SECRET, binary, loopback, rrset, run,
};

use super::{Host, PATH, ZONE, lines};

fn import(from: &str, to: &Host, more: &[&str]) -> Output {
    to.scratch.write("key", format!("{API_SECRET}\n"));
    let mut command = to.scratch.command(binary());
    command.args([
        "import-powerdns",
        "--from",
        from,
        "--to",
        &to.api.url(),
        "--to-key-file",
        "key",
    ]);
    let output = run(command.args(more).env("ZONECAST_FROM_KEY", API_SECRET));
    for secret in [API_SECRET, TSIG_SECRET, "PrivateKey"] {
        assert!(!output.stdout.contains(secret) && !output.stderr.contains(secret), "{output:?}");
    }
    output
}

fn add_key(api: &Api, name: &str, algorithm: &str, secret: &str) {
    api.send("POST", "tsigkeys", &json!({ "name": name, "algorithm": algorithm, "key": secret }))
        .is(201);
}

fn set_metadata(api: &Api, kind: &str, values: &[&str]) {
    api.send("PUT", &format!("{PATH}/metadata/{kind}"), &json!({ "metadata": values })).is(200);
}

fn dnskeys(api: &Api, zone: &str) -> Vec<String> {
    let keys = api.get(&format!("zones/{zone}/cryptokeys")).json();
    let line = |key: &Value| format!("{} {}", key["dnskey"], key["active"]);
    let mut keys = Vec::from_iter(keys.as_array().unwrap().iter().map(line));
    keys.sort();
    keys
}

#[test]
fn zones_arrive_whole_and_a_second_run_changes_nothing() {
    let from = Host::start("");
    let to = Host::start("pattern = 'p'\n[pattern.p]\ndnssec = { denial = 'nsec3' }");
    add_key(&from.api, TSIG_NAME, "hmac-sha256", TSIG_SECRET);
    from.api.create("z.catalog.", &json!({ "kind": "Producer" })).is(201);
    let mut set = rrset("www.example.org.", "A", &["192.0.2.1", "192.0.2.2"]);
    set["records"][1]["disabled"] = json!(true);
    set["comments"] = json!([{ "content": "why", "account": "me", "modified_at": 5 }]);
    let more = json!({ "dnssec": true, "account": "customer", "catalog": "z.catalog.", "rrsets": [set], "master_tsig_key_ids": ["xfr."] });
    from.api.create(ZONE, &more).is(201);
    from.api.create("0/25.plain.", &Value::Null).is(201);
    let masters = [loopback(from.daemon.port()).to_string()];
    from.api.create("secondary.", &json!({ "kind": "Slave", "masters": masters })).is(201);

    import(&from.api.url(), &to, &[]).success().says("4 zones, 4 created").says("new labels");
    for path in [PATH, "zones/0=2F25.plain.", "zones/secondary."] {
        let [old, new] = [&from, &to].map(|host| host.api.get(path).json());
        assert_eq!(lines(&old), lines(&new));
        for field in
            ["kind", "account", "catalog", "masters", "dnssec", "nsec3param", "master_tsig_key_ids"]
        {
            assert_eq!(old[field], new[field], "{path} {field}");
        }
    }
    let www = to.api.get(&format!("{PATH}?rrset_name=www.example.org.")).json();
    assert_eq!(www["rrsets"][0]["comments"], set["comments"]);
    assert_eq!(dnskeys(&from.api, ZONE), dnskeys(&to.api, ZONE));
    assert_eq!(to.serial(), from.serial() + 1);
    assert_eq!(to.api.get("tsigkeys/xfr").json()["key"], TSIG_SECRET);

    let serial = to.serial();
    let again = import(&from.api.url(), &to, &["--json"]).success();
    assert!(!again.stderr.contains("exists already"), "{}", again.stderr);
    assert!(again.json()["zones"].as_array().unwrap().iter().all(|it| it["state"] == "exists"));
    from.api.patch(ZONE, &[rrset("new.example.org.", "A", &["192.0.2.3"])]).is(204);
    import(&from.api.url(), &to, &["--zone", "Example.org"])
        .success()
        .says("first at `new.example.org. A`")
        .says("2 zones");
    assert_eq!(to.serial(), serial);
}

#[test]
fn a_key_of_the_same_name_gets_no_access_and_a_refused_zone_stops_no_other() {
    let (from, to) = (Host::with_zone("[alias]\nresolvers = ['127.0.0.1:1']"), Host::start(""));
    add_key(&from.api, TSIG_NAME, "hmac-sha256", TSIG_SECRET);
    add_key(&to.api, TSIG_NAME, "hmac-sha256", "b3RoZXI=");
    set_metadata(&from.api, "TSIG-ALLOW-AXFR", &[TSIG_NAME]);
    from.api.create("alias.", &json!({ "rrsets": [rrset("alias.", "ALIAS", &["a."])] })).is(201);
    let output = import(&from.api.url(), &to, &[]).exits(1);
    output
        .says("secret differs")
        .says("the zone `alias.` is not copied")
        .says("1 created, 1 failed");
    assert_eq!(to.api.get(PATH).json()["master_tsig_key_ids"], json!([]));
    to.api.get("zones/alias.").is(404);
}

#[test]
#[ignore = "slow: 33 MiB of JSON in a debug build"]
fn a_zone_above_the_limit_of_a_body_arrives_whole() {
    let (from, to) = (Host::with_zone(""), Host::start(""));
    set_metadata(&from.api, "ALLOW-AXFR-FROM", &["127.0.0.1"]);
    // Each of these bytes takes five in JSON.
    let text = Vec::from_iter((0..200).map(|_| format!("\"{}\"", "\\001".repeat(255)))).join(" ");
    let sets = Vec::from_iter((0..135).map(|at| rrset(&format!("t{at}.{ZONE}"), "TXT", &[&text])));
    sets.chunks(20).for_each(|part| drop(from.api.patch(ZONE, part).is(204)));
    // This is what an interrupted run leaves.
    to.api
        .create(
            ZONE,
            &json!({ "metadata": [{ "kind": "X-ZONECAST-INCOMPLETE", "metadata": ["1"] }] }),
        )
        .is(201);
    import(&from.api.url(), &to, &[]).success().says("1 created");
    assert_eq!(to.api.get(&format!("{PATH}/history")).json().as_array().unwrap().len(), 2);
    let [old, new] = [&from, &to].map(|host| host.daemon.client().axfr(ZONE).unwrap());
    assert!(old.len() == 138 && old[1..137] == new[1..new.len() - 1]);
    let metadata = format!("{PATH}/metadata");
    assert_eq!(from.api.get(&metadata).json(), to.api.get(&metadata).json());
}

#[test]
fn a_redirect_is_not_followed_and_a_key_is_needed() {
    let (to, listener) = (Host::with_zone(""), TcpListener::bind(loopback(0)).unwrap());
    let (url, location) = (format!("http://{}", listener.local_addr().unwrap()), to.api.url());
    let redirect = thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
        write!(stream, "HTTP/1.1 307 Moved\r\nLocation: {location}\r\nContent-Length: 0\r\n\r\n")
            .unwrap();
    });
    import(&url, &to, &[]).exits(1).says("redirect is not followed");
    redirect.join().unwrap();
    import(&url, &to, &["--json"]).exits(1).says("got no reply").says(r#""ok":false"#);
    import(&format!("http://user:{API_SECRET}@127.0.0.1:1"), &to, &[]).exits(2);
    import(&to.api.url(), &to, &["--zone", "absent"]).exits(1).says("no zone `absent`");
    to.scratch
        .zonecast(&["import-powerdns", "--from", &url, "--to", &url])
        .exits(2)
        .says("ZONECAST_FROM_KEY");
}

#[test]
#[ignore = "needs openssl"]
fn https_needs_a_certificate_that_the_system_trusts() {
    let scratch = Scratch::new();
    let request = "req -x509 -newkey ed25519 -nodes -keyout k.pem -out c.pem -subj /CN=a \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    scratch.run("openssl", &Vec::from_iter(request.split(' '))).success();
    let host = Host::start_in(scratch, "tls = true\n[tls]\ncertificate = 'c.pem'\nkey = 'k.pem'");
    let url = host.api.url().replace("http", "https");
    let mut command = host.scratch.command(binary());
    command.args(["import-powerdns", "--from", &url, "--to", &url]);
    command.env("ZONECAST_FROM_KEY", API_SECRET).env("ZONECAST_TO_KEY", API_SECRET);
    run(&mut command).exits(1).says("certificate");
    run(command.env("SSL_CERT_FILE", "c.pem")).success().says("0 zones");
}
