//! Every command, flag, config key, verb, JSON field and metric of the manual of 0.1.
//!
//! The names are in `tests/interface-0.1`. Users' scripts rely on them, so none may be removed.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;

use serde_json::{Value, json};
use testkit::{
    DEADLINE, Daemon, Scratch, binary, free_port, loopback, run_with_input, tsig_table, wait_until,
    zone_text,
};

#[test]
fn every_command_flag_and_json_field_exists() {
    run_script(&copy_of_names(), "commands.txt");
}

#[test]
fn every_config_key_loads() {
    let scratch = copy_of_names();
    let check = || scratch.zonecast(&["check", "--config", "every-key/zonecast.toml"]);
    check().success();
    // A config that loads proves its keys only as long as an unknown key is an error.
    scratch.write("every-key/conf.d/unknown.toml", "[pattern.other]\nno-such-key = 1");
    check().exits(1).says("no-such-key");
}

#[test]
fn serve_takes_every_flag() {
    let scratch = copy_of_names();
    let flags = "zones/example.org.zone --origin example.org --include-base zones --workers 1 \
                 --state-dir stored --control-socket control.sock";
    let daemon = Daemon::serve(&scratch, &flags.split(' ').collect::<Vec<_>>());
    daemon.client().wait_for_serial("example.org", 1);
    daemon.ctl(&["stop"]).success();
    daemon.wait_for_exit();
    let daemon = Daemon::serve(&scratch, &["--state-dir", "stored"]);
    daemon.client().wait_for_serial("example.org", 1);
}

#[test]
fn every_verb_and_its_json_fields_exist() {
    let servers = Servers::start();
    run_script(&servers.scratch, "verbs.txt");
    wait_until("the daemon to stop", || servers.daemon.pids().is_empty());
}

#[test]
fn the_control_socket_takes_every_request_field() {
    let servers = Servers::start();
    let socket = UnixStream::connect(servers.scratch.join("control.sock")).unwrap();
    socket.set_read_timeout(Some(DEADLINE)).unwrap();
    let mut lines = BufReader::new(&socket).lines();
    let mut next_line = || serde_json::from_str::<Value>(&lines.next().unwrap().unwrap()).unwrap();
    let backup = servers.scratch.join("backup");
    for request in [
        json!({"verb": "status", "check": true}),
        json!({"verb": "verbosity", "level": "debug"}),
        json!({"verb": "reload", "zones": ["example.org"], "force": true, "no_wait": false}),
        json!({"verb": "set_serial", "zone": "example.org", "serial": 50}),
        json!({"verb": "addzone", "zone": "a.test", "pattern": "added"}),
        json!({"verb": "addzones", "zones": [{"zone": "b.test", "pattern": "added"}]}),
        json!({"verb": "force_transfer", "all": true}),
        json!({"verb": "backup", "dir": backup}),
    ] {
        writeln!(&socket, "{request}").unwrap();
        let reply = next_line();
        assert_eq!(reply["ok"], true, "{request}: {reply}");
    }
    let serials = ["example.org", "a.test", "b.test"].map(|z| servers.daemon.client().serial(z));
    assert_eq!(serials, [Some(50), Some(1), Some(1)]);
    assert!(backup.join("manifest").exists());

    writeln!(&socket, "{}", json!({"verb": "dump", "zone": "a.test"})).unwrap();
    let mut text = String::new();
    let reply = loop {
        let line = next_line();
        let Some(part) = line["text"].as_str() else { break line };
        text += part;
    };
    assert!(reply["ok"] == true && text.contains("SOA"), "{text}{reply}");
}

#[test]
fn every_metric_is_in_a_scrape_and_in_stats() {
    let servers = Servers::start();
    let Servers { scratch, daemon, metrics_port, .. } = &servers;
    // A series with an open set of labels may be absent until it has counted something.
    daemon.ask("example.org", "A");
    daemon.ask("example.org", "TYPE9999");
    for path in ["/ready", "/health", "/healthz"] {
        wait_until(path, || get(*metrics_port, path).starts_with("HTTP/1.1 200"));
    }
    let scrape = get(*metrics_port, "/metrics");
    let stats = daemon.ctl(&["stats", "--json"]).success().json();

    let mut missing = Vec::new();
    for series in entries(&scratch.read("metrics.txt")) {
        let end = if series.contains('{') { "" } else { " " };
        if !scrape.contains(&format!("\nzonecast_{series}{end}")) {
            missing.push(format!("zonecast_{series} in the scrape"));
        }
        // `stats` leaves out `_total`, has a label's value as a key, and an info series as its label.
        let name = series.split('{').next().unwrap().trim_end_matches("_total");
        let name = match name.strip_suffix("_info") {
            Some(stem) => series.split(['{', '=']).nth(1).unwrap_or(stem),
            None => name,
        };
        let label = series.split('"').nth(1).filter(|value| !value.is_empty());
        let pointer = label.map_or(format!("/{name}"), |value| format!("/{name}/{value}"));
        if stats.pointer(&pointer).is_none() {
            missing.push(format!("{pointer} in stats"));
        }
    }
    assert!(missing.is_empty(), "{missing:#?}\n{scrape}\n{stats}");
}

/// A daemon with a zone of each kind that has fields or metrics of its own, and its primary.
struct Servers {
    scratch: Scratch,
    daemon: Daemon,
    metrics_port: u16,
    _primary: Daemon,
}

impl Servers {
    fn start() -> Self {
        let primary_scratch = Scratch::new();
        primary_scratch.write("zone", zone_text("secondary.test", 1, ""));
        let primary = Daemon::start(
            &primary_scratch,
            "[[zone]]\nname = 'secondary.test'\nfile = 'zone'\n\
             allow-transfer = [{ from = '127.0.0.1' }]",
        );
        let (scratch, metrics_port) = (copy_of_names(), free_port());
        for zone in ["signed.test", "a.test", "b.test"] {
            scratch.write(format!("{zone}.zone"), zone_text(zone, 1, ""));
        }
        let config = format!(
            "[server]\nmetrics = '{}'\n{}
            [pattern.added]\nfile = '%s.zone'
            [pattern.other]\nfile = '%s.zone'\nserial = 'increment'
            [[zone]]\nname = 'example.org'\nfile = 'zones/example.org.zone'\nmetrics = true
            max-shrink = '25%'
            [[zone]]\nname = 'signed.test'\nfile = '%s.zone'\ndnssec = {{ generate = true }}
            [[zone]]\nname = 'secondary.test'\nfile = '%s.zone'\nprimaries = ['{}']",
            loopback(metrics_port),
            tsig_table(),
            loopback(primary.port()),
        );
        let daemon = Daemon::start(&scratch, &config);
        daemon.ctl(&["transfer"]).success();
        daemon.client().wait_for_serial("secondary.test", 1);
        Self { scratch, daemon, metrics_port, _primary: primary }
    }
}

/// Runs a list of shell lines, whose format the top of `commands.txt` describes.
fn run_script(scratch: &Scratch, file: &str) {
    let script = scratch.read(file);
    let mut lines = entries(&script).peekable();
    let mut missing = Vec::new();
    while let Some(line) = lines.next() {
        let (line, status) = line.split_once(" # exits ").unwrap_or((line, "0"));
        let mut shell = scratch.command("sh");
        shell.env("ZONECAST_SOCKET", "control.sock");
        shell.args(["-ec", &format!("zonecast() {{ \"$0\" \"$@\"; }}; {line}")]).arg(binary());
        let output = run_with_input(&mut shell, "").exits(status.parse().unwrap());
        while let Some(fields) = lines.next_if(|line| line.starts_with(' ')) {
            let reply = output.json();
            let (parent, fields) = fields.trim().split_once(':').unwrap();
            let is_missing =
                |field: &&str| reply.pointer(parent).and_then(|p| p.get(field)).is_none();
            let describe = |field| format!("`{line}` lacks {parent}/{field}: {reply}");
            missing.extend(fields.split_whitespace().filter(is_missing).map(describe));
        }
    }
    assert!(missing.is_empty(), "{}", missing.join("\n"));
}

fn entries(list: &str) -> impl Iterator<Item = &str> {
    list.lines().filter(|line| !line.is_empty() && !line.starts_with('#'))
}

fn copy_of_names() -> Scratch {
    let scratch = Scratch::new();
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/interface-0.1/.");
    scratch.run("cp", &["-R", folder, "."]).success();
    scratch
}

/// The whole HTTP response.
fn get(port: u16, path: &str) -> String {
    let mut stream = TcpStream::connect(loopback(port)).unwrap();
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    write!(stream, "GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n").unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response
}
