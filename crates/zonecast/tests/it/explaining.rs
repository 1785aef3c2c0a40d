//! `ctl query`: the live daemon's answer to a given client, and its reasons.

use serde_json::{Value, json};
use testkit::{Daemon, Output, Scratch, tsig_table, zone_text};

use crate::transfers::update::{add, delete_name, update};

const RECORDS: &str = "*.lab A 192.0.2.1\n_acme-challenge.pc.lab TXT x\nlink CNAME x.pc.lab\n\
    xn--bcher-kva A 192.0.2.2\n$INCLUDE more";

fn start(keys: &str) -> (Scratch, Daemon) {
    let scratch = Scratch::new();
    scratch.write("zone", zone_text("example.org", 1, RECORDS));
    scratch.write("more", "; more\nwww A 192.0.2.3\nwww A 192.0.2.4\n");
    let zone = "[[zone]]\nname = 'example.org'\nfile = 'zone'\nallow-update = [{ key = 'xfr' }]";
    let daemon = Daemon::start(&scratch, &format!("{}{zone}\n{keys}", tsig_table()));
    (scratch, daemon)
}

fn query(daemon: &Daemon, line: &str) -> Output {
    daemon.ctl(&Vec::from_iter(["query"].into_iter().chain(line.split(' '))))
}

fn explain(daemon: &Daemon, line: &str) -> Value {
    query(daemon, &format!("{line} --explain --json")).success().json()
}

#[test]
fn a_record_has_its_file_and_line_or_its_key() {
    let (scratch, daemon) = start("dnssec = { generate = true }");
    update(&daemon, &[add("www A 192.0.2.5")]);
    let reasons = explain(&daemon, "www.example.org --dnssec")["explanation"].take();
    let sources = Vec::from_iter(reasons.as_array().unwrap().iter().map(|it| &it["source"]));
    let field = |name| json!(Vec::from_iter(sources.iter().map(|it| &it[name])));
    assert_eq!(field("kind"), json!(["file", "file", "update", "signer"]));
    assert_eq!(field("line"), json!([2, 3, null, null]));
    assert_eq!(sources[2]["change"]["author"], "key xfr.");
    query(&daemon, "www.example.org --explain").says("/more:3\n").says("(update by key xfr., 2");
    query(&daemon, "a.b.lab.example.org --explain").says("node *.lab.example.org.").says("/zone:");

    scratch.write("more", "www A 192.0.2.3\n");
    let source = explain(&daemon, "www.example.org")["explanation"][0]["source"].take();
    assert_eq!((&source["kind"], &source["line"]), (&json!("file"), &Value::Null));
}

#[test]
fn a_missing_name_has_its_blocked_wildcard_or_its_removal() {
    let (_scratch, daemon) = start("");
    let blocked = json!({
        "wildcard": "*.lab.example.org.",
        "name": "pc.lab.example.org.",
        "below": "_acme-challenge.pc.lab.example.org.",
    });
    for name in ["pc.lab", "x.pc.lab", "link"] {
        assert_eq!(explain(&daemon, &format!("{name}.example.org"))["blocked_wildcard"], blocked);
    }
    for line in ["pc.lab.example.org MX", "other.lab.example.org", "other.example.org"] {
        assert_eq!(explain(&daemon, line)["blocked_wildcard"], Value::Null, "{line}");
    }
    query(&daemon, "pc.lab.example.org --explain").says("*.lab.example.org. does not apply");
    update(&daemon, &[delete_name("www")]);
    query(&daemon, "www.example.org --explain")
        .says("NXDOMAIN")
        .says("removed in serial 2 (update by key xfr.");
}

#[test]
fn the_answer_is_the_given_clients() {
    let list = "allow-query = [{ acl = 'campus' }]\n[acl]\ncampus = [{ from = '192.0.2.0/24' }, { key = 'xfr' }]";
    let (_scratch, daemon) =
        start(&format!("{list}\n[[zone]]\nname = 'bad.test'\nfile = 'absent'"));
    assert_eq!(daemon.ask("www.example.org", "A").rcode(), testkit::ResponseCode::Refused);
    for (client, rcode) in [
        ("--from 192.0.2.9", "NOERROR"),
        ("--from ::ffff:192.0.2.9", "NOERROR"),
        ("--key xfr", "NOERROR"),
        ("--from 198.51.100.1", "REFUSED"),
    ] {
        assert_eq!(explain(&daemon, &format!("www.example.org {client}"))["rcode"], rcode);
    }
    query(&daemon, "www.example.org --explain").says("does not admit 127.0.0.1 with no key");
    query(&daemon, "www.example.org --key other").exits(1).says("no TSIG key");
    query(&daemon, "bad.test --explain").success().says("SERVFAIL").says("absent");
    query(&daemon, "other.test --explain").says("no zone here");
}

#[test]
fn an_address_or_an_international_name_is_asked_as_a_client_would() {
    let (_scratch, daemon) = start("");
    query(&daemon, "Bücher.example.org")
        .success()
        .says("xn--bcher-kva.example.org.\t")
        .says("192.0.2.2");
    query(&daemon, "-x 192.0.2.1").says(";; 1.2.0.192.in-addr.arpa. IN PTR");
    let name = format!("f.1.{}8.b.d.0.1.0.0.2.ip6.arpa.", "0.".repeat(22));
    query(&daemon, "-x 2001:db8::1f").says(&format!(";; {name} IN PTR"));
}
