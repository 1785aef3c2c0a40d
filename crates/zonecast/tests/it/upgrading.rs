//! `ctl upgrade`, with the binary replaced by a rename.

use std::fs::{self, Permissions};
use std::net::TcpStream;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use testkit::{
    DEADLINE, Daemon, Response, Scratch, Signal, binary, free_port, isolate, loopback, read_frame,
    wait_until, write_frame, zone_text,
};

use crate::monitoring::stat;
use crate::serving::{example_zone, query_bytes};

/// Starts the daemon as `bin` in its folder.
fn start(scratch: &Scratch, port: u16, config: &str) -> Daemon {
    let mut command = scratch.command(scratch.join("bin"));
    command.env("NOTIFY_SOCKET", scratch.join("notify"));
    let daemon = Daemon::launch(command, scratch, port, config);
    daemon.client().wait_for_serial("example.org", 1);
    daemon
}

fn install(scratch: &Scratch, program: impl AsRef<Path>) {
    symlink(program, scratch.join("new")).unwrap();
    fs::rename(scratch.join("new"), scratch.join("bin")).unwrap();
}

/// The test's own handle on the daemon is its first process, which is gone after one upgrade.
pub(crate) fn upgrade(daemon: &Daemon) -> u32 {
    let pid = daemon.ctl(&["upgrade", "--json"]).success().json()["pid"].as_u64().unwrap() as u32;
    wait_until("only the new process to be in the group", || daemon.pids() == [pid]);
    pid
}

#[test]
fn no_query_is_lost_and_tcp_connections_live_on() {
    let (scratch, zone) = example_zone("");
    install(&scratch, binary());
    let config = format!("[server]\nworkers = 2\ntcp-idle-timeout = '1h'\n{zone}");
    let daemon = start(&scratch, free_port(), &config);
    let (client, is_done) = (daemon.client(), AtomicBool::new(false));
    let query = query_bytes(client, "example.org", "SOA");
    let (socket, idle) = (client.socket().unwrap(), client.connect().unwrap());
    let busy = client.connect().unwrap();
    socket.set_read_timeout(Some(DEADLINE)).unwrap();
    let over = |mut stream: &TcpStream| {
        write_frame(&mut stream, &query).and_then(|()| read_frame(&mut stream))
    };
    let over_udp = || {
        let mut reply = vec![0; 512];
        let len = socket.send(&query).and_then(|_| socket.recv(&mut reply))?;
        Ok(reply[..len].to_vec())
    };
    let ways: [&(dyn Fn() -> std::io::Result<Vec<u8>> + Sync); 3] =
        [&over_udp, &|| over(&busy), &|| client.tcp().exchange(&query)];
    thread::scope(|scope| {
        for ask in ways {
            let is_done = &is_done;
            scope.spawn(move || {
                while !is_done.load(Ordering::Relaxed) {
                    assert_eq!(Response::decode(ask().unwrap()).serial(), Some(1));
                }
            });
        }
        let upgrades = scope.spawn(|| (0..5).for_each(|_| _ = upgrade(&daemon))).join();
        is_done.store(true, Ordering::Relaxed);
        upgrades.unwrap();
    });
    assert!(daemon.wait_for_exit().success());
    assert_eq!(Response::decode(over(&idle).unwrap()).serial(), Some(1));
    daemon.ctl(&["stop"]).success();
    assert!(!scratch.join("control.sock").exists());
}

#[test]
fn if_the_new_process_fails_the_old_one_goes_on_and_says_why() {
    let (scratch, zone) = example_zone("");
    install(&scratch, binary());
    let daemon = start(&scratch, free_port(), zone);
    let mut serial = 1;
    let mut fails_with = |cause: &str| {
        daemon.ctl(&["upgrade"]).exits(1).says("still serving").says(cause);
        assert_eq!(daemon.pids(), [daemon.pid()]);
        serial += 1;
        scratch.write("example.org.zone", zone_text("example.org", serial, ""));
        daemon.ctl(&["reload"]).success();
        assert_eq!(daemon.client().serial("example.org"), Some(serial));
    };
    install(&scratch, "/nowhere");
    fails_with("cannot start");
    install(&scratch, "/bin/false");
    fails_with("exit status: 1");
    install(&scratch, binary());
    daemon.configure("[server]\nworker = 2");
    fails_with("did you mean `workers`?");

    // This one fails only once it has the state folder.
    daemon.configure(zone);
    let manifest = fs::read(scratch.join("state/manifest")).unwrap();
    fs::remove_file(scratch.join("state/manifest")).unwrap();
    fs::create_dir(scratch.join("state/manifest")).unwrap();
    daemon.ctl(&["upgrade"]).exits(1).says("still serving").says("manifest");
    assert_eq!(daemon.client().serial("example.org"), Some(serial));
    fs::remove_dir(scratch.join("state/manifest")).unwrap();
    scratch.write("state/manifest", manifest);
    upgrade(&daemon);
    assert_eq!(daemon.client().serial("example.org"), Some(serial));
}

#[test]
fn queries_go_first_also_after_an_upgrade() {
    let (scratch, zone) = example_zone("");
    install(&scratch, binary());
    let daemon = start(&scratch, free_port(), zone);
    let niceness = |pid: u32| {
        let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
        let stats: Vec<_> = threads
            .filter_map(|thread| fs::read_to_string(thread.path().join("stat")).ok())
            .collect();
        ["(udp-0) ", "(tcp) ", "(manage) ", "(compile) "].map(|name| {
            let (_, fields) = stats.iter().find_map(|stat| stat.split_once(name)).unwrap();
            fields.split(' ').nth(16).unwrap().parse::<i32>().unwrap()
        })
    };
    let [udp, tcp, manage, compile] = niceness(daemon.pids()[0]);
    assert_eq!((tcp, manage, compile), (udp, (udp + 7).min(19), manage));
    let pid = upgrade(&daemon);
    daemon.client().wait_for_serial("example.org", 1);
    assert_eq!(niceness(pid), [udp, tcp, manage, compile]);
}

#[test]
fn systemd_is_told_and_settings_that_need_a_restart_are_named() {
    let (scratch, zone) = example_zone("");
    install(&scratch, binary());
    let systemd = UnixDatagram::bind(scratch.join("notify")).unwrap();
    let daemon = start(&scratch, free_port(), zone);
    daemon.configure(&format!("[server]\nworkers = 2\nedns-size = 700\n{zone}"));
    let reply = daemon.ctl(&["upgrade", "--json"]).success().json();
    assert_eq!(reply["needs_restart"], serde_json::json!(["server.workers"]));
    assert_eq!(daemon.ask("example.org", "SOA").message.max_payload(), 700);
    systemd.set_nonblocking(true).unwrap();
    let (mut told, mut text) = (String::new(), [0; 200]);
    while let Ok(len) = systemd.recv(&mut text) {
        told += str::from_utf8(&text[..len]).unwrap();
    }
    assert_eq!(told, format!("READY=1\nREADY=1\nMAINPID={}\n", reply["pid"]));
}

#[test]
fn a_refresh_that_was_under_way_is_taken_up() {
    let primary_port = free_port();
    let (theirs, zone) = example_zone("");
    let primary = format!("{zone}allow-transfer = [{{ from = '127.0.0.1' }}]");
    let first = Daemon::start_on(&theirs, primary_port, &primary);
    let scratch = Scratch::new();
    install(&scratch, binary());
    let config =
        format!("[[zone]]\nname = 'example.org'\nprimaries = ['{}']", loopback(primary_port));
    let daemon = start(&scratch, free_port(), &config);

    theirs.write("example.org.zone", zone_text("example.org", 2, ""));
    first.ctl(&["reload"]).success();
    first.signal(Signal::STOP);
    daemon.ctl(&["transfer", "--no-wait"]).success();
    wait_until("the refresh", || stat(&daemon, "/zones_refreshing") == 1);
    upgrade(&daemon);
    first.signal(Signal::CONT);
    daemon.client().wait_for_serial("example.org", 2);
}

#[test]
#[ignore = "needs root"]
fn works_after_giving_up_root() {
    isolate();
    let (scratch, zone) = example_zone("");
    fs::set_permissions(scratch.path(), Permissions::from_mode(0o755)).unwrap();
    let copy_in = || {
        scratch.run("cp", &[binary().to_str().unwrap(), "new"]).success();
        fs::rename(scratch.join("new"), scratch.join("bin")).unwrap();
    };
    copy_in();
    let daemon = start(&scratch, 53, &format!("[server]\nuser = 'nobody'\nworkers = 2\n{zone}"));
    for serial in 2..4 {
        copy_in();
        let pid = upgrade(&daemon);
        assert_eq!(fs::read_link(format!("/proc/{pid}/exe")).unwrap(), scratch.join("bin"));
        assert!(!scratch.read(format!("/proc/{pid}/status")).contains("Uid:\t0"));
        scratch.write("example.org.zone", zone_text("example.org", serial, ""));
        daemon.ctl(&["reload"]).success();
        assert_eq!(daemon.client().serial("example.org"), Some(serial));
    }
}
