//! `diff` with a running server as a side.

use std::net::TcpListener;
use std::thread;

use testkit::{Daemon, Scratch, free_port, read_frame, write_frame, zone_text};

const RECORDS: &str = "www CNAME ns\n*.any TXT \"a\"\nsub NS ns.sub\nns.sub A 127.0.0.1";

fn serve(serial: u32, settings: &str) -> (Scratch, Daemon, String) {
    let scratch = Scratch::new();
    scratch.write("zone", zone_text("example.org", serial, RECORDS));
    let daemon = Daemon::start(
        &scratch,
        &format!("[[zone]]\nname = 'example.org'\nfile = 'zone'\n{settings}"),
    );
    let address = format!("@127.0.0.1:{}", daemon.port());
    (scratch, daemon, address)
}

#[test]
fn only_what_matters_differs() {
    let (scratch, _daemon, server) = serve(5, "");
    let diff = |serial, records: &str| {
        scratch.write("new", zone_text("example.org", serial, records));
        let result = scratch.zonecast(&["diff", &server, "new", "--json"]).success().json();
        let changed = result["changed"].as_array().unwrap().iter();
        Vec::from_iter(changed.map(|it| format!("{} {}", it["name"], it["type"]).replace('"', "")))
    };
    assert_eq!(diff(6, &RECORDS.replace("CNAME ns", "CNAME NS")), [""; 0]);
    assert_eq!(diff(4, RECORDS), ["example.org. SOA"]);
    assert_eq!(diff(5, &RECORDS.replace("www", "www 60")), ["www.example.org. CNAME"]);
    assert_eq!(
        diff(5, &RECORDS.replace("\"a\"", "b")),
        ["*.any.example.org. TXT", "zonecast-diff.any.example.org. TXT"]
    );
    assert_eq!(diff(5, &format!("{RECORDS}\nmail A 192.0.2.1")), ["mail.example.org. A"]);
}

#[test]
fn two_servers_agree_if_they_sign_with_the_same_key() {
    let keys = Scratch::new();
    keys.zonecast(&["key", "generate", "example.org", "--key-dir", "."]).success();
    let signed = format!("dnssec = {{ key-dir = {:?} }}", keys.path());
    let (scratch, _old, old) = serve(5, &signed);
    let (_, _same, same) = serve(9, &signed);
    let (_, _other, other) = serve(9, "dnssec = { generate = true }");
    scratch
        .zonecast(&["diff", &old, &same, "--names", "zone", "--dnssec"])
        .success()
        .says("; 0 of ");
    scratch
        .zonecast(&["diff", &old, &other, "--names", "zone"])
        .success()
        .says("; 1 of ")
        .says("DNSKEY");
    scratch.write("queries", "ns.example.org A\n");
    scratch.zonecast(&["diff", &old, &other, "--queries", "queries", "--dnssec"]).says("; 1 of 1 ");
    scratch.zonecast(&["diff", &old, &same]).exits(2).says("need --names or --queries");
}

#[test]
fn glue_is_compared() {
    let (scratch, _daemon, server) = serve(5, "");
    for glue in ["ns.sub A 127.0.0.2", "ns.sub A 127.0.0.1\nns.sub AAAA ::1"] {
        let records = RECORDS.replace("ns.sub A 127.0.0.1", glue);
        scratch.write("new", zone_text("example.org", 5, &records));
        scratch.zonecast(&["diff", &server, "new"]).success().says("sub.example.org. NS\n");
    }
}

#[test]
fn a_zone_that_neither_side_serves_is_not_compared() {
    let (scratch, _daemon, server) = serve(5, "");
    for name in ["example.org", "example.net", "sub.example.org"] {
        scratch.write(format!("all/{name}.zone"), zone_text(name, 5, ""));
    }
    let diff = ["diff", &server, &server, "--names", "all"];
    scratch.zonecast(&diff).exits(1).says("; not compared: example.net.\n");
    let result = scratch.zonecast(&[&diff[..], &["--json"]].concat()).exits(1).json();
    assert_eq!(result["not_compared"], serde_json::json!(["example.net.", "sub.example.org."]));
}

#[test]
fn records_for_the_parent_are_asked_although_the_file_lacks_them() {
    let (scratch, _daemon, server) = serve(5, "");
    let records = format!("{RECORDS}\n@ CDS 0 0 0 00\n@ CDNSKEY 0 3 0 AA==");
    scratch.write("new", zone_text("example.org", 5, &records));
    let output = scratch.zonecast(&["diff", &server, "new", "--names", "zone"]).success();
    output.says("example.org. CDS\n").says("example.org. CDNSKEY\n").says("; 2 of ");
}

#[test]
fn the_rate_and_the_time_are_bounded() {
    let (scratch, _daemon, server) = serve(5, "");
    let result =
        scratch.zonecast(&["diff", "zone", &server, "--rate", "2", "--time-limit", "1s", "--json"]);
    let result = result.exits(1).says("raise --time-limit").json();
    assert!(result["complete"] == false && result["queries"].as_u64() <= Some(2), "{result}");
    scratch.zonecast(&["diff", "zone", "zone", "--rate", "2"]).exits(2);
    scratch.zonecast(&["diff", "zone", "@ns.example.org"]).exits(2);
}

#[test]
fn a_server_that_does_not_answer_ends_the_comparison() {
    let scratch = Scratch::new();
    scratch.write("zone", zone_text("example.org", 1, ""));
    let diff =
        |port: u16| scratch.zonecast(&["diff", &format!("@127.0.0.1:{port}"), "zone"]).exits(1);
    diff(free_port()).says("cannot ask 127.0.0.1");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let echo = thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        let query = read_frame(&mut stream).unwrap();
        write_frame(&mut stream, &query).unwrap();
    });
    diff(port).says("its reply is for another query");
    echo.join().unwrap();
}
