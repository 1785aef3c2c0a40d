//! The metrics, the health check and `ctl stats`.

use std::fs::File;
use std::io::{Read, Write};
use std::net::TcpStream;

use rustix::fs::{Mode, OFlags};
use testkit::{
    Daemon, Scratch, Signal, binary, free_port, loopback, run_with_input, wait_until, zone_text,
};

use crate::serving::{example_zone, query_bytes};

/// A figure of `ctl stats`, by its JSON pointer.
pub(crate) fn stat(daemon: &Daemon, pointer: &str) -> u64 {
    let stats = daemon.ctl(&["stats", "--json"]).success().json();
    stats.pointer(pointer).and_then(|value| value.as_u64()).expect(pointer)
}

/// Serves `example.org` with series of its own, an oddly named zone too, and `example.net` without.
fn start() -> (Scratch, Daemon, u16) {
    let (scratch, zone) = example_zone("");
    scratch.write("net", zone_text("example.net", 1, ""));
    scratch.write("odd", zone_text(r#"a\"b.test"#, 1, ""));
    let port = free_port();
    let config = format!(
        "[server]\nmetrics = '{}'\n{zone}metrics = true
        [[zone]]\nname = 'example.net'\nfile = 'net'
        [[zone]]\nname = 'a\\\"b.test'\nfile = 'odd'\nmetrics = true",
        loopback(port)
    );
    let daemon = Daemon::start(&scratch, &config);
    (scratch, daemon, port)
}

/// The status code and the body.
fn get(port: u16, path: &str) -> (u16, String) {
    let mut stream = TcpStream::connect(loopback(port)).unwrap();
    stream.set_read_timeout(Some(testkit::DEADLINE)).unwrap();
    write!(stream, "GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.into())
}

#[test]
fn metrics_and_stats_count_the_same() {
    let (_scratch, daemon, port) = start();
    let tcp = daemon.client().tcp();
    for (name, rtype) in [("no.example.org", "MX"), ("example.org", "TYPE9999"), ("com", "MX")] {
        tcp.ask(name, rtype);
    }
    let text = get(port, "/metrics").1;
    for (series, pointer, count) in [
        (r#"queries_total{transport="tcp"}"#, "/queries/tcp", 3),
        (r#"queries_by_type_total{type="MX"}"#, "/queries_by_type/MX", 2),
        (r#"queries_by_type_total{type="other"}"#, "/queries_by_type/other", 1),
        (r#"responses_total{rcode="NXDOMAIN"}"#, "/responses/NXDOMAIN", 1),
        (r#"zone_queries_total{zone="example.org."}"#, "/zone_queries/example.org.", 2),
        (r#"zone_serial{zone="a\\\"b.test."}"#, r#"/zone_serial/a\"b.test."#, 1),
        ("zones", "/zones", 3),
    ] {
        assert!(text.contains(&format!("\nzonecast_{series} {count}\n")), "{series} in {text}");
        assert_eq!(stat(&daemon, pointer), count);
    }
    assert!(!text.contains("example.net"));
}

#[test]
fn health_follows_the_zones() {
    let (scratch, daemon, port) = start();
    assert_eq!(["/health", "/ready", "/x"].map(|path| get(port, path).0), [200, 200, 404]);
    scratch.write("net", "a typo");
    daemon.ctl(&["reload"]).exits(1);
    let (status, why) = get(port, "/health");
    assert!(status == 503 && why.contains("example.net. is stale"), "{status} {why}");
    assert_eq!((get(port, "/ready").0, stat(&daemon, "/zones_stale")), (200, 1));
}

#[test]
fn a_daemon_is_not_ready_while_it_loads() {
    let ((scratch, zone), port) = (example_zone(""), free_port());
    // The load logs each zone, and so cannot end while the log's pipe is full.
    scratch.run("mkfifo", &["log"]).success();
    let flags = OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let mut log = File::from(rustix::fs::open(scratch.join("log"), flags, Mode::empty()).unwrap());
    while log.write(&[0; 4096]).is_ok() {}
    let mut wrapper = scratch.command("sh");
    wrapper.args(["-c", r#"exec "$0" "$@" 2>log"#]).arg(binary());
    let config = format!("[server]\nmetrics = '{}'\n{zone}", loopback(port));
    let daemon = Daemon::launch(wrapper, &scratch, free_port(), &config);

    wait_until("the port", || TcpStream::connect(loopback(port)).is_ok());
    for path in ["/ready", "/health", "/metrics"] {
        assert_eq!(get(port, path), (503, "the zones are loading\n".into()));
    }
    while log.read(&mut [0; 4096]).is_ok() {}
    wait_until("the load", || get(port, "/ready").0 == 200);
    assert_eq!(daemon.client().serial("example.org"), Some(1));
}

#[test]
fn the_kernels_drops_are_counted() {
    let (_scratch, daemon, _) = start();
    let socket = daemon.client().socket().unwrap();
    let mut query = query_bytes(daemon.client(), "example.org", "A");
    query.resize(30_000, 0);
    daemon.signal(Signal::STOP);
    for _ in 0..2000 {
        socket.send(&query).unwrap();
    }
    daemon.signal(Signal::CONT);
    wait_until("the drops", || stat(&daemon, "/udp_receive_drops") > 0);
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_metrics_and_the_alert_rules() {
    let (scratch, _daemon, port) = start();
    let text = get(port, "/metrics").1;
    run_with_input(scratch.command("promtool").args(["check", "metrics"]), &text).success();
    let rules = concat!(env!("CARGO_MANIFEST_DIR"), "/../../config/alerts.yml");
    scratch.run("promtool", &["check", "rules", rules]).success();
    let rules = scratch.read(rules);
    let words = rules.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    for name in words.filter(|word| word.starts_with("zonecast_")) {
        assert!(text.contains(&format!("# TYPE {name} ")), "the rules use {name}");
    }
}
