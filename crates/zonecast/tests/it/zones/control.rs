//! The socket, its protocol, and the verbs that only ask.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;

use serde_json::Value;
use testkit::{Daemon, Scratch, binary, run, wait_until};

use super::{FILE, ZONE, config, hosts, served, start, write, write_into};

#[test]
fn the_socket_is_the_users_and_the_groups_and_goes_with_the_daemon() {
    let (scratch, daemon) = start("");
    daemon.ctl(&["status"]).success().says("zones: 1");
    let socket = scratch.join("control.sock");
    assert_eq!(socket.metadata().unwrap().permissions().mode() & 0o777, 0o660);
    daemon.ctl(&["stop"]).success();
    assert!(!socket.exists());
    assert!(daemon.wait_for_exit().success());
    scratch.zonecast(&["ctl", "--socket", "control.sock", "status"]).exits(3).says("control.sock");
}

#[test]
fn a_killed_daemons_socket_means_that_none_runs() {
    let (scratch, daemon) = start("");
    daemon.ctl(&["status"]).success();
    daemon.kill();
    scratch.zonecast(&["ctl", "--config", "zonecast.toml", "status"]).exits(3);
}

#[test]
fn the_socket_is_found_by_config_environment_or_custom() {
    let (scratch, daemon) = start("");
    daemon.configure(&config("misspelt = 1"));
    scratch.zonecast(&["ctl", "status", "--config", "zonecast.toml"]).success();
    let mut command = scratch.command(binary());
    run(command.env("ZONECAST_SOCKET", "control.sock").args(["ctl", "status"])).success();

    let scratch = Scratch::new();
    write_into(&scratch, "zones", ZONE, 1);
    let _daemon = Daemon::serve(&scratch, &["zones"]);
    scratch.zonecast(&["ctl", "zonestatus"]).success().says("state: ok");
}

#[test]
fn the_protocol_is_one_object_a_line_and_survives_nonsense() {
    let (scratch, daemon) = start("");
    daemon.ctl(&["status"]).success();
    let mut socket = UnixStream::connect(scratch.join("control.sock")).unwrap();
    let requests = b"\xff{\n{\"verb\":\"dance\"}\n\n{\"verb\":\"reload\"}\r\n{\"verb\":\"status\"}";
    socket.write_all(requests).unwrap();
    socket.shutdown(std::net::Shutdown::Write).unwrap();
    let replies =
        BufReader::new(socket).lines().map(|line| line.unwrap().parse::<Value>().unwrap());
    let verdicts: Vec<_> = replies.map(|reply| reply["ok"] == true).collect();
    assert_eq!(verdicts, [false, false, true, true]);
}

#[test]
fn every_verb_has_json_and_an_unknown_zone_fails() {
    let (_scratch, daemon) = start("");
    for verb in ["status", "stats", "reconfig", "write", "approve", "verbosity debug"] {
        let args: Vec<_> = verb.split(' ').chain(["--json"]).collect();
        assert_eq!(daemon.ctl(&args).success().json()["ok"], true, "{verb}");
    }
    for verb in ["zonestatus", "reload", "write", "history", "dump", "digest"] {
        assert_eq!(daemon.ctl(&["--json", verb, ZONE]).success().json()["ok"], true, "{verb}");
        assert_eq!(daemon.ctl(&["--json", verb, "a.test"]).exits(1).json()["ok"], false, "{verb}");
        daemon.ctl(&[verb, "a.test"]).exits(1).says("no such zone");
    }
    daemon.ctl(&["verbosity", "loud"]).exits(1);
    daemon.ctl(&["dance"]).exits(2);
}

#[test]
fn no_wait_queues_the_work() {
    let (scratch, daemon) = start("");
    write(&scratch, 2, "www A broken");
    daemon.ctl(&["reload", "--no-wait"]).success().says("queued");
    daemon.wait_for_log("example.org.zone:6");
    write(&scratch, 2, "www A 192.0.2.2");
    daemon.ctl(&["--no-wait", "reload"]).success();
    wait_until("the reload", || served(&daemon) == (2, 2));
}

#[test]
fn dump_and_digest_tell_the_records_however_they_came() {
    let (scratch, daemon) = start("");
    let first = daemon.ctl(&["digest"]).success().stdout;
    write(&scratch, 2, &hosts(3000));
    daemon.ctl(&["reload"]).success();
    let dump = daemon.ctl(&["dump", ZONE]).success().stdout;
    assert_eq!(dump, scratch.zonecast(&["dump", FILE]).success().stdout);

    let other = Scratch::new();
    other.write(FILE, dump.replace("host", "HOST").lines().rev().collect::<Vec<_>>().join("\n"));
    let digest = daemon.ctl(&["digest"]).success().stdout;
    assert_ne!(digest, first);
    assert_eq!(Daemon::start(&other, &config("")).ctl(&["digest"]).success().stdout, digest);
}
