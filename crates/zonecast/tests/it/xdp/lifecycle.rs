//! Privileges, upgrades, crashes, and links that come and go.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use testkit::{DEADLINE, Daemon, Response, Scratch, Veth, binary, wait_until};

use super::{client, config, frames, is_answered_by_xdp, setup, status};
use crate::serving::query_bytes;
use crate::upgrading::upgrade;

const ONLY_BIND_SERVICE: &str = "0000000000000400";

/// The name of each thread of a process, with the value of one line of its status.
fn of_threads(pid: u32, field: &str) -> Vec<(String, String)> {
    let read = |thread: fs::DirEntry| {
        let status = fs::read_to_string(thread.path().join("status")).ok()?;
        let value =
            |field| status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(":\t"));
        Some((value("Name")?.into(), value(field)?.into()))
    };
    fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten().filter_map(read).collect()
}

fn config_without_xdp() -> String {
    config(&[], "", "", "").split("[xdp]").next().unwrap().into()
}

/// With the capabilities of the drop-in, and no other privilege.
fn start_as_under_systemd(scratch: &Scratch, config: &str) -> Daemon {
    fs::set_permissions(scratch.path(), Permissions::from_mode(0o777)).unwrap();
    fs::copy(binary(), scratch.join("bin")).unwrap();
    let capabilities = "=+bpf,+net_admin,+net_raw,+ipc_lock,+net_bind_service";
    let mut command = scratch.command("setpriv");
    command.args(["--reuid=65534", "--regid=65534", "--clear-groups"]);
    command.args(["--inh-caps", "--ambient-caps"].map(|flag| format!("{flag}{capabilities}")));
    command.arg(scratch.join("bin"));
    let daemon = Daemon::launch(command, scratch, 53, config);
    daemon.client().wait_for_serial("example.org", 1);
    daemon
}

#[test]
#[ignore = "needs root and nft"]
fn upgrades_without_privileges_lose_no_query() {
    let (scratch, pair) = setup();
    let daemon = start_as_under_systemd(&scratch, &config(&[&pair], "", "", ""));
    // So no query can be answered by a socket.
    let rule = format!("iifname {} udp dport 53 drop", pair.server_link);
    let chain = format!("chain input {{ type filter hook input priority 0; {rule}; }}");
    scratch.run("nft", &[&format!("table inet test {{ {chain}; }}")]).success();

    let (query, is_done) =
        (query_bytes(daemon.client(), "example.org", "SOA"), AtomicBool::new(false));
    let sockets = pair.at_client(|| [0, 1, 0, 1, 0, 1].map(|at| client(pair.host(1)[at]).socket()));
    let ask_until_done = || {
        while !is_done.load(Ordering::Relaxed) {
            for socket in sockets.iter().flatten() {
                socket.set_read_timeout(Some(DEADLINE)).unwrap();
                (0..8).for_each(|_| _ = socket.send(&query).unwrap());
            }
            for socket in sockets.iter().flatten().flat_map(|socket| [socket; 8]) {
                let mut reply = [0; 512];
                let len = socket.recv(&mut reply).unwrap();
                assert_eq!(Response::decode(reply[..len].to_vec()).serial(), Some(1));
            }
        }
    };
    let upgrade_often = || {
        let mut pid = daemon.pid();
        for _ in 0..4 {
            assert!(of_threads(pid, "CapPrm").iter().all(|(_, set)| set == ONLY_BIND_SERVICE));
            // More than the rings hold, so that each process goes round them.
            wait_until("the frames to be used again", || frames(&daemon) > 3000);
            pid = upgrade(&daemon);
        }
    };
    thread::scope(|scope| {
        scope.spawn(ask_until_done);
        let upgrades = scope.spawn(upgrade_often).join();
        is_done.store(true, Ordering::Relaxed);
        upgrades.unwrap();
    });
    let added = pair.host(9)[0];
    Veth::ip(&format!("address add {added}/24 dev {}", pair.server_link));
    assert!(is_answered_by_xdp(&daemon, &pair, added));
}

#[test]
#[ignore = "needs root"]
fn a_killed_daemon_leaves_nothing_behind() {
    let (scratch, pair) = setup();
    let show = || Veth::ip(&format!("-details link show {}", pair.server_link));
    let before = show();
    let mut daemon = Daemon::start_on(&scratch, 53, &config(&[&pair], "", "", ""));
    assert!(show().contains("prog/xdp"));
    daemon.kill();
    daemon.restart();
    assert!(is_answered_by_xdp(&daemon, &pair, pair.host(1)[0]));
    daemon.kill();
    assert_eq!(show(), before);
    daemon.configure(&config_without_xdp());
    daemon.restart();
    assert!(!is_answered_by_xdp(&daemon, &pair, pair.host(1)[0]));

    daemon.configure(&config(&[&pair], "", "", ""));
    daemon.ctl(&["reconfig"]).success().says("xdp has changed, and needs a restart");
}

#[test]
#[ignore = "needs root"]
fn a_link_may_go_down_and_up_or_away_and_the_workers_sleep() {
    let (scratch, pair) = setup();
    let (link, server) = (&pair.server_link, pair.host(1)[0]);
    Veth::ip(&format!("link set {link} down"));
    let daemon = Daemon::start_on(&scratch, 53, &config(&[&pair], "user = 'root'", "", ""));
    let wait_for_state = |state: &str| {
        wait_until(state, || status(&daemon)["xdp"][0]["state"] == state);
        // A worker that woke would switch, and one that spun would not be asleep.
        let read = || {
            let fields = ["voluntary_ctxt_switches", "State"];
            let mut threads = fields.map(|field| of_threads(daemon.pid(), field)).concat();
            threads.retain(|(name, _)| name.starts_with("xdp-"));
            threads
        };
        wait_until("the workers to sleep", || {
            let before = read();
            thread::sleep(Duration::from_millis(300));
            assert_eq!(before.len(), 2 * 3);
            before == read() && before[3..].iter().all(|(_, state)| state.starts_with('S'))
        });
    };
    for _ in 0..2 {
        wait_for_state("down");
        Veth::ip(&format!("link set {link} up"));
        wait_for_state("up");
        assert!(is_answered_by_xdp(&daemon, &pair, server));
        Veth::ip(&format!("link set {link} down"));
    }
    Veth::ip(&format!("link del {link}"));
    wait_for_state("gone");
    let again = Veth::new(0, 1);
    assert!(!is_answered_by_xdp(&daemon, &again, server));
    daemon.ctl(&["status"]).success().says("the interface was removed; restart");
}

#[test]
#[ignore = "needs root"]
fn the_user_keeps_no_capability_and_the_filter_follows_a_bridge() {
    let (scratch, pair) = setup();
    fs::set_permissions(scratch.path(), Permissions::from_mode(0o777)).unwrap();
    let daemon = Daemon::start_on(&scratch, 53, &config(&[&pair], "user = 'nobody'", "", ""));
    assert!(of_threads(daemon.pid(), "CapPrm").iter().all(|(_, set)| set == "0000000000000000"));

    let (link, server) = (&pair.server_link, pair.host(9)[0]);
    Veth::ip("link add name br0 address 02:00:00:00:00:99 up type bridge");
    Veth::ip(&format!("link set {link} master br0"));
    Veth::ip(&format!("address flush dev {link}"));
    Veth::ip(&format!("address add {server}/24 dev br0"));
    wait_until("the bridge's address", || is_answered_by_xdp(&daemon, &pair, server));

    Veth::ip("link set br0 mtu 500");
    wait_until("the state", || status(&daemon)["xdp"][0]["state"] == "unused");
    assert!(!is_answered_by_xdp(&daemon, &pair, server));
    daemon.ctl(&["status"]).success().says("AF_XDP is not in use");
}

#[test]
#[ignore = "needs root"]
fn the_capabilities_of_the_drop_in_go_without_xdp_too() {
    let (scratch, _) = setup();
    let daemon = start_as_under_systemd(&scratch, &config_without_xdp());
    assert!(of_threads(daemon.pid(), "CapPrm").iter().all(|(_, set)| set == ONLY_BIND_SERVICE));
}
