//! Rate limiting and cookies on the real binary. Exact rates are tested with a hand-moved clock in
//! the `answer` crate; here the rate is 1, so that a slow machine lets few more through.

use std::time::Instant;

use hickory_proto::op::{Message, OpCode};
use hickory_proto::rr::rdata::opt::{EdnsCode, EdnsOption};
use testkit::{
    Client, Daemon, Peer, Response, ResponseCode, Scratch, Setup, Software, isolate, tsig_table,
    wait_until,
};

use crate::monitoring::stat;
use crate::serving::{example_zone, query_bytes};

const RECORDS: &str = "www A 127.0.0.7\n*.wild A 127.0.0.8\nkid NS ns.example.net.\n\
    alias CNAME www\nold DNAME example.net.";
const CLIENT_COOKIE: &[u8] = b"12345678";
const SECRET: &str = "00112233445566778899aabbccddeeff";
const NEXT_SECRET: &str = "ffeeddccbbaa99887766554433221100";

fn start(server: &str, rrl: &str) -> (Scratch, Daemon) {
    let (scratch, zone) = example_zone(RECORDS);
    scratch.write("cookies", SECRET);
    let config = format!("[server]\nworkers = 2\n{server}\n[rrl]\nrate = 1\n{rrl}\n{zone}");
    let daemon = Daemon::start(&scratch, &(config + &tsig_table()));
    (scratch, daemon)
}

/// Asks 40 questions, each from a port of its own, and tells whether they were limited as one.
fn is_limited(client: Client, question: impl Fn(usize) -> (String, String)) -> bool {
    let start = Instant::now();
    let is_whole = |&n: &usize| {
        let (name, rtype) = question(n);
        let reply = client.ask(&name, &rtype);
        let asked = query_bytes(client, &name, &rtype).len();
        assert!(!reply.is_truncated() || reply.bytes.len() <= asked);
        !reply.is_truncated()
    };
    let whole = (0..40).filter(is_whole).count() as u64;
    assert!(whole == 40 || whole <= 2 + start.elapsed().as_secs(), "{whole} got through");
    whole < 40
}

fn www(_: usize) -> (String, String) {
    ("www.example.org".into(), "A".into())
}

fn ask_with_cookie(client: Client, cookie: &[u8]) -> (Response, Vec<u8>) {
    let query = client.query("www.example.org", "A");
    send_with_cookie(client, query, cookie)
}

fn send_with_cookie(client: Client, mut query: Message, cookie: &[u8]) -> (Response, Vec<u8>) {
    query.edns.as_mut().unwrap().options_mut().insert(EdnsOption::Unknown(10, cookie.into()));
    let reply = client.send(&query);
    let cookie = match reply.message.edns.as_ref().unwrap().option(EdnsCode::Cookie) {
        Some(EdnsOption::Unknown(_, cookie)) => cookie.clone(),
        _ => Vec::new(),
    };
    (reply, cookie)
}

/// Only a valid cookie gets past the rate limit.
fn is_accepted(daemon: &Daemon, cookie: &[u8]) -> bool {
    (0..20).all(|_| !ask_with_cookie(daemon.client(), cookie).0.is_truncated())
}

#[test]
fn random_names_and_types_do_not_escape() {
    let (_scratch, daemon) = start("", "slip = 1");
    let below = ["example.org", "wild.example.org", "kid.example.org", "old.example.org", "net"];
    for (index, parent) in below.into_iter().enumerate() {
        let client = daemon.client().source(&format!("127.1.{index}.1"));
        assert!(is_limited(client, |n| (format!("r{n}.{parent}"), "A".into())), "{parent}");
    }
    for (index, name) in ["www.example.org", "alias.example.org"].into_iter().enumerate() {
        let client = daemon.client().source(&format!("127.2.{index}.1"));
        assert!(is_limited(client, |n| (name.into(), format!("TYPE{}", 1000 + n))), "{name}");
    }
    let client = daemon.client().source("127.3.0.1");
    assert!(is_limited(client, |n| (format!("r{n}.net"), "AXFR".into())), "hand-offs");
}

#[test]
fn only_the_loud_prefix_is_limited_and_only_over_udp() {
    let (_scratch, daemon) = start("", "slip = 1\nexempt = ['127.9.0.0/16']");
    let from = |address| daemon.client().source(address);
    assert!(is_limited(from("127.1.1.1"), www));
    assert!(!from("127.1.2.1").ask("www.example.org", "A").is_truncated());
    assert!(!from("127.1.1.1").ask("example.org", "SOA").is_truncated());
    assert!(!is_limited(from("127.1.1.1").tcp(), www));
    assert!(!is_limited(from("127.9.1.1"), www));
    daemon.wait_for_log("starts prefix=127.1.1.0/24 responses=answers name=www.example.org.");
    daemon.wait_for_log("ends prefix=127.1.1.0/24");
}

#[test]
fn slip_0_drops_and_a_dry_run_only_counts() {
    let (_scratch, daemon) = start("", "slip = 0");
    let socket = daemon.client().source("127.1.1.1").socket().unwrap();
    for _ in 0..50 {
        socket.send(&query_bytes(daemon.client(), "www.example.org", "A")).unwrap();
    }
    wait_until("the drops", || stat(&daemon, "/rrl_dropped") >= 40);
    assert_eq!(stat(&daemon, "/rrl_slipped"), 0);

    let (_scratch, daemon) = start("", "dry-run = true");
    assert!(!is_limited(daemon.client(), www));
    assert!(stat(&daemon, "/rrl_dropped") + stat(&daemon, "/rrl_slipped") >= 20);
}

#[test]
fn check_warns_of_dropping_for_a_secondary_that_it_cannot_read() {
    let scratch = Scratch::new();
    let zone = "[[zone]]\nname = 'example.org'\nprimaries = [{ address = '127.0.0.1' }]";
    scratch.write("c.toml", format!("[server]\nlisten = ['127.0.0.1']\n[rrl]\n{zone}"));
    scratch.zonecast(&["check", "--config", "c.toml"]).success().says("has up to 1;");
}

#[test]
fn the_log_is_bounded() {
    let (_scratch, daemon) = start("", "slip = 1");
    for prefix in 0..200 {
        let client = daemon.client().source(&format!("127.4.{prefix}.1"));
        while !client.ask("www.example.org", "A").is_truncated() {}
    }
    daemon.wait_for_log("rate limiting ends");
    assert!(daemon.log().matches("rate limiting starts").count() <= 20);
    assert!(stat(&daemon, "/rrl_starts") >= 200);
}

#[test]
fn a_valid_cookie_lifts_the_limit_through_a_rotation() {
    let (scratch, daemon) = start("cookie-secret-file = 'cookies'", "slip = 1");
    let (_, cookie) = ask_with_cookie(daemon.client().tcp(), CLIENT_COOKIE);
    assert!(cookie.len() == 24 && cookie.starts_with(CLIENT_COOKIE));
    assert!(is_accepted(&daemon, &cookie) && !is_accepted(&daemon, CLIENT_COOKIE));
    assert_eq!(ask_with_cookie(daemon.client().tcp(), b"short").0.rcode(), ResponseCode::FormErr);

    scratch.write("cookies", format!("{NEXT_SECRET}\r\n{SECRET}\r\n"));
    daemon.ctl(&["reconfig"]).success();
    let (_, renewed) = ask_with_cookie(daemon.client(), &cookie);
    assert!(is_accepted(&daemon, &cookie) && renewed != cookie);
    scratch.write("cookies", NEXT_SECRET);
    daemon.ctl(&["reconfig"]).success();
    assert!(is_accepted(&daemon, &renewed) && !is_accepted(&daemon, &cookie));
}

#[test]
#[ignore = "needs BIND, Knot and root"]
fn cookies_are_shared_with_bind_and_knot() {
    isolate();
    let (scratch, daemon) = start("cookie-secret-file = 'cookies'", "slip = 1");
    let primary = || Setup::primary("example.org", scratch.join("example.org.zone"));
    let bind = Setup {
        server_lines: format!("cookie-secret \"{SECRET}\";\nrequire-server-cookie yes;"),
        ..primary()
    };
    let knot = Setup {
        sections: format!("mod-cookies:\n  - id: default\n    secret: 0x{SECRET}\n"),
        zone_lines: "module: mod-cookies/default".into(),
        ..primary()
    };
    for (software, setup) in [(Software::Bind, bind), (Software::Knot, knot)] {
        let peer = Peer::start(software, &Scratch::new(), &setup);
        let (refusal, theirs) = ask_with_cookie(peer.client(), CLIENT_COOKIE);
        assert_eq!(refusal.rcode(), ResponseCode::BADCOOKIE, "{software:?}");
        assert!(is_accepted(&daemon, &theirs), "{software:?}");
        let (_, ours) = ask_with_cookie(daemon.client().tcp(), b"87654321");
        assert_eq!(ask_with_cookie(peer.client(), &ours).0.data(), ["127.0.0.7"], "{software:?}");
    }
}

#[test]
#[ignore = "needs dig"]
fn a_valid_tsig_lifts_the_limit() {
    let (scratch, daemon) = start("", "slip = 1");
    let (port, key) = (daemon.port().to_string(), testkit::TSIG_SECRET);
    let is_ever_truncated = |name: &str, question: &[&str]| {
        let key = format!("hmac-sha256:{name}:{key}");
        let mut arguments = vec!["@127.0.0.1", "-p", &port, "-y", &key, "+ignore", "+nocookie"];
        arguments.extend(question.repeat(20));
        let output = scratch.run("dig", &arguments).stdout;
        assert_eq!(output.matches(";; flags: qr").count(), 20, "{output}");
        output.contains(" tc")
    };
    // The second gets NOTAUTH, as a TSIG that fails does.
    for question in [&["www.example.org"][..], &["example.net", "SOA", "+opcode=notify"]] {
        assert!(!is_ever_truncated(testkit::TSIG_NAME, question), "{question:?}");
        assert!(is_ever_truncated("unknown", question), "{question:?}");
    }
}

#[test]
fn notify_update_and_transfers_get_a_cookie() {
    let zone = crate::signing_daemon::config("");
    let scratch = Scratch::new();
    crate::signing_daemon::write_zone(&scratch, 1);
    let daemon = Daemon::start(&scratch, &zone);
    for (opcode, qtype) in
        [(OpCode::Notify, "SOA"), (OpCode::Update, "SOA"), (OpCode::Query, "AXFR")]
    {
        let send = |cookie: &[u8]| {
            let mut request = daemon.client().query("example.org", qtype);
            request.metadata.op_code = opcode;
            send_with_cookie(daemon.client().tcp(), request, cookie)
        };
        let (reply, cookie) = send(CLIENT_COOKIE);
        assert_eq!(reply.rcode() == ResponseCode::NoError, qtype == "AXFR");
        assert!(cookie.len() == 24 && cookie.starts_with(CLIENT_COOKIE), "{opcode}");
        assert_eq!(ask_with_cookie(daemon.client(), &cookie).1, cookie);
        assert_eq!(send(b"short").0.rcode(), ResponseCode::FormErr);
    }
}
