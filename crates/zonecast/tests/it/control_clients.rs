//! What the control socket and the service manager hear, however they address the daemon.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixStream};

use testkit::{DEADLINE, Daemon, Scratch, Signal, binary, free_port};

use crate::serving::example_zone;

fn send(scratch: &Scratch, request: &str) -> UnixStream {
    let mut socket = UnixStream::connect(scratch.join("control.sock")).unwrap();
    socket.set_read_timeout(Some(DEADLINE)).unwrap();
    writeln!(socket, "{request}").unwrap();
    socket
}

/// Closes the sending side before it reads, as `nc` does.
fn ask(scratch: &Scratch, request: &str) -> String {
    let (mut socket, mut reply) = (send(scratch, request), String::new());
    socket.shutdown(Shutdown::Write).unwrap();
    socket.read_to_string(&mut reply).unwrap();
    reply
}

#[test]
fn a_verb_has_one_spelling_in_which_hyphen_and_underscore_are_alike() {
    let (scratch, zone) = example_zone("");
    let daemon = Daemon::start(&scratch, zone);
    for verb in ["force-transfer", "force_transfer"] {
        daemon.ctl(&[verb, "example.org"]).exits(1).says("not a secondary");
    }
    for (verb, serial) in [("set-serial", 5), ("set_serial", 6)] {
        ask(&scratch, &format!(r#"{{"verb":"{verb}","zone":"example.org","serial":{serial}}}"#));
        assert_eq!(daemon.client().serial("example.org"), Some(serial));
    }
    daemon.ctl(&["stats_noreset"]).exits(2);
    daemon.ctl(&["del-zone", "example.org"]).exits(2);
    daemon.ctl(&["verbosity", "2"]).exits(1).says("`debug`");
}

#[test]
fn of_the_requests_of_clients_that_have_gone_only_changes_are_carried_out() {
    let (scratch, zone) = example_zone("");
    let daemon = Daemon::start(&scratch, zone);
    daemon.ctl(&["stats"]).success();
    let threads = || std::fs::read_dir(format!("/proc/{}/task", daemon.pid())).unwrap().count();
    let before = threads();
    daemon.signal(Signal::STOP);
    for verb in ["stats", "status", "zonestatus", "digest"].repeat(200) {
        send(&scratch, &format!(r#"{{"verb":"{verb}"}}"#));
    }
    send(&scratch, r#"{"verb":"set_serial","zone":"example.org","serial":9}"#);
    daemon.signal(Signal::CONT);
    daemon.client().wait_for_serial("example.org", 9);
    assert!(ask(&scratch, r#"{"verb":"stats"}"#).starts_with(r#"{"ok":true"#));
    // On a busy machine, a read may start before the last one's thread is idle. A pile-up takes hundreds.
    assert!(threads() < before + 100, "from {before} threads to {}", threads());
}

#[test]
fn readiness_is_sent_to_an_abstract_socket() {
    let (scratch, zone) = example_zone("");
    let name = scratch.path().to_str().unwrap();
    let systemd = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(name).unwrap()).unwrap();
    systemd.set_read_timeout(Some(DEADLINE)).unwrap();
    let mut command = scratch.command(binary());
    command.env("NOTIFY_SOCKET", format!("@{name}"));
    let _daemon = Daemon::launch(command, &scratch, free_port(), zone);
    let mut message = [0; 100];
    let len = systemd.recv(&mut message).unwrap();
    assert_eq!(&message[..len], b"READY=1\n");
}
