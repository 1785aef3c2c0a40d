//! The metrics, the health check and `ctl stats`.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};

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
    wait_until("readiness", || get(port, "/ready").0 == 200);
    (scratch, daemon, port)
}

/// The status code and the body.
pub(crate) fn get(port: u16, path: &str) -> (u16, String) {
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
    assert_eq!(get(port, "/health/zones"), (503, why));
    assert_eq!(get(port, "/health/server"), (200, "ok\n".into()));
    assert_eq!((stat(&daemon, "/healthy"), stat(&daemon, "/server_healthy")), (0, 1));
}

#[test]
fn a_server_is_unfit_if_it_has_zones_and_answers_for_none() {
    let (scratch, port) = (Scratch::new(), free_port());
    let server = format!("[server]\nmetrics = '{}'\n", loopback(port));
    let daemon = Daemon::start(&scratch, &server);
    wait_until("readiness", || get(port, "/ready").0 == 200);
    let fitness = || (get(port, "/health/server").0, stat(&daemon, "/server_healthy"));
    assert_eq!((fitness(), get(port, "/health/zones").0), ((200, 1), 200));
    let zone = |name| format!("[[zone]]\nname = '{name}'\nfile = '{name}'\n");
    daemon.configure(&(server + &zone("a.test") + &zone("b.test")));
    daemon.ctl(&["reconfig"]).exits(1);
    assert_eq!(fitness(), (503, 0));
    scratch.write("a.test", zone_text("a.test", 1, ""));
    daemon.ctl(&["reload", "a.test"]).success();
    assert_eq!((fitness(), get(port, "/health/zones").0), ((200, 1), 503));
}

#[test]
fn a_change_gives_the_digest_a_new_value_and_makes_no_new_series() {
    let (scratch, daemon, port) = start();
    let read = || {
        let digest = daemon.ctl(&["digest", "--json"]).success().json()["digest"].clone();
        assert_eq!(daemon.ctl(&["stats", "--json"]).success().json()["digest"], digest);
        let value = u64::from_str_radix(&digest.as_str().unwrap()[..12], 16).unwrap();
        let text = get(port, "/metrics").1;
        assert!(text.contains(&format!("\nzonecast_digest_info {value}\n")), "{text}");
        (
            value,
            Vec::from_iter(text.lines().map(|line| line.rsplit_once(' ').unwrap().0.to_owned())),
        )
    };
    let before = read();
    scratch.write("net", zone_text("example.net", 2, "new A 127.0.0.2"));
    daemon.ctl(&["reload"]).success();
    let after = read();
    assert_ne!(before.0, after.0);
    assert_eq!(before.1, after.1);
}

#[test]
fn http_clients_are_bounded_in_number_and_in_size() {
    let (_scratch, _daemon, port) = start();
    let connect = || {
        let stream = TcpStream::connect(loopback(port)).unwrap();
        stream.set_read_timeout(Some(testkit::DEADLINE)).unwrap();
        stream
    };
    let status = |mut stream: TcpStream, request: &str| {
        // A closed connection may refuse these, and then has no status to read.
        let _ =
            stream.write_all(request.as_bytes()).and_then(|()| stream.shutdown(Shutdown::Write));
        let mut head = [0; 12];
        stream.read_exact(&mut head).ok().map(|()| String::from_utf8_lossy(&head[9..]).into_owned())
    };
    let mut idle: Vec<_> = (0..64).map(|_| connect()).collect();
    assert_eq!(get(port, "/ready").0, 200);
    let request = "HEAD /metrics?a=b HTTP/1.0\r\n\r\n";
    assert_eq!(idle[0].read(&mut [0]).unwrap(), 0);
    assert_eq!(status(idle.remove(1), request).unwrap(), "200");
    let padded = |len| format!("GET /ready HTTP/1.1\r\nHost: a\r\nA: {}\r\n\r\n", "a".repeat(len));
    assert_eq!(status(connect(), &padded(15 << 10)).unwrap(), "200");
    assert_eq!(status(connect(), &padded(17 << 10)).unwrap(), "431");
    assert_eq!(status(connect(), "POST /ready HTTP/1.0\r\n\r\n").unwrap(), "405");
    assert_eq!(status(connect(), "\0\r\n\r\n").unwrap(), "400");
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
    for path in ["/ready", "/health", "/health/server", "/metrics"] {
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
