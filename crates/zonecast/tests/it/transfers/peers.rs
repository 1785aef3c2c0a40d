//! Transfers and updates with NSD, Knot and BIND, and with their tools.

use std::net::SocketAddr;

use testkit::{Daemon, Peer, Scratch, Setup, Software, TSIG_SECRET};
use testkit::{free_port, isolate, loopback, run_with_input};

use super::{ZONE, many_records, start_primary, transfers, write_zone, zone_config};

const OPEN: &str = "allow-transfer = [{ from = '127.0.0.0/8' }]";

/// The sorted lines of the zone as `dig` fetches it with the key, checking each MAC.
pub(super) fn records_at(server: SocketAddr) -> Vec<String> {
    let arguments = format!(
        "@{} -p {} -y hmac-sha256:xfr:{TSIG_SECRET} {ZONE} AXFR +nocmd +nostats",
        server.ip(),
        server.port()
    );
    let output = Scratch::new().run("dig", &arguments.split(' ').collect::<Vec<_>>()).success();
    assert!(!output.stdout.contains(';'), "{}", output.stdout);
    let plain = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase();
    let mut lines: Vec<_> =
        output.stdout.lines().map(plain).filter(|line| !line.contains(" tsig ")).collect();
    lines.sort();
    lines
}

fn assert_same_zone(daemon: &Daemon, peer: &Peer) {
    let ours = records_at(loopback(daemon.port()));
    assert!(ours.len() > 3000 && ours == records_at(loopback(peer.port())));
}

fn follows_a_primary(software: Software) {
    isolate();
    let (theirs, port) = (Scratch::new(), free_port());
    write_zone(&theirs, 1, &(many_records() + "a TXT old"));
    let setup =
        Setup { tsig: true, notify: vec![port], ..Setup::primary(ZONE, "example.org.zone") };
    let peer = Peer::start(software, &theirs, &setup);
    let keys =
        format!("primaries = [{{ address = '127.0.0.1:{}', key = 'xfr' }}]\n{OPEN}", peer.port());
    let daemon = Daemon::start_on(&Scratch::new(), port, &zone_config(&keys));
    daemon.client().wait_for_serial(ZONE, 1);

    // The peers tell a changed file by its time, in whole seconds.
    std::thread::sleep(std::time::Duration::from_millis(1100));
    write_zone(&theirs, 2, &(many_records() + "a TXT new\ns HTTPS 1 . port=8443"));
    peer.reload();
    daemon.client().wait_for_serial(ZONE, 2);
    daemon.ctl(&["transfer", ZONE]).success();
    assert_eq!(transfers(&daemon, "in"), [1, 1]);
    assert_same_zone(&daemon, &peer);
}

fn feeds_a_secondary(software: Software) {
    isolate();
    let (ours, port) = (Scratch::new(), free_port());
    let keys = format!(
        "allow-transfer = [{{ key = 'xfr' }}]\nnotify = [{{ address = '127.0.0.1:{port}', key = 'xfr' }}]"
    );
    let daemon = start_primary(&ours, &(many_records() + "a TXT old"), &keys);
    let setup = Setup { tsig: true, port, ..Setup::secondary(ZONE, daemon.port()) };
    let peer = Peer::start(software, &Scratch::new(), &setup);
    peer.client().wait_for_serial(ZONE, 1);

    write_zone(&ours, 2, &(many_records() + "a TXT new\ns HTTPS 1 . port=8443"));
    daemon.ctl(&["reload"]).success();
    peer.client().wait_for_serial(ZONE, 2);
    daemon.ctl(&["notify"]).success();
    assert!(matches!(transfers(&daemon, "out"), [1, (1..)]));
    assert_same_zone(&daemon, &peer);
}

macro_rules! with_each_peer {
    ($($name:ident: $test:ident($software:ident),)*) => {$(
        #[test]
        #[ignore = "needs root, dig and the peer"]
        fn $name() {
            $test(Software::$software);
        }
    )*};
}

with_each_peer! {
    nsd_as_primary: follows_a_primary(Nsd),
    knot_as_primary: follows_a_primary(Knot),
    bind_as_primary: follows_a_primary(Bind),
    nsd_as_secondary: feeds_a_secondary(Nsd),
    knot_as_secondary: feeds_a_secondary(Knot),
    bind_as_secondary: feeds_a_secondary(Bind),
}

#[test]
#[ignore = "needs root, nsupdate and knsupdate"]
fn nsupdate_and_knsupdate_change_a_zone() {
    isolate();
    for program in ["nsupdate", "knsupdate"] {
        let scratch = Scratch::new();
        let daemon = start_primary(&scratch, "", "allow-update = [{ key = 'xfr' }]");
        let send = |lines: &str| {
            let script =
                format!("server 127.0.0.1 {}\nzone {ZONE}.\n{lines}\nsend\n", daemon.port());
            let key = format!("hmac-sha256:xfr:{TSIG_SECRET}");
            run_with_input(scratch.command(program).args(["-y", &key]), &script)
        };
        let create =
            "prereq nxdomain a.example.org.\nupdate add a.example.org. 60 MX 1 ns.example.org.";
        send(create).success();
        assert_eq!(daemon.ask("a.example.org", "MX").data(), ["1 ns.example.org."]);
        assert_ne!(send(create).says("YXDOMAIN").code, Some(0));
        send("prereq yxrrset a.example.org. MX 1 ns.example.org.\nupdate delete a.example.org. MX")
            .success();
        assert_eq!(
            (daemon.ask("a.example.org", "MX").data().len(), daemon.client().serial(ZONE)),
            (0, Some(3))
        );
    }
}

#[test]
#[ignore = "needs root, dig and kdig"]
fn dig_and_kdig_accept_every_algorithm_and_read_the_expire_option() {
    isolate();
    let (scratch, algorithms) = (Scratch::new(), ["sha1", "sha256", "sha384", "sha512"]);
    let table =
        |name| format!("[key.{name}]\nalgorithm = 'hmac-{name}'\nsecret = '{TSIG_SECRET}'\n");
    let daemon = start_primary(&scratch, "", &algorithms.map(table).concat());
    let port = daemon.port().to_string();
    for (program, name) in ["dig", "kdig"].into_iter().flat_map(|p| algorithms.map(|a| (p, a))) {
        let key = format!("hmac-{name}:{name}:{TSIG_SECRET}");
        let output = scratch.run(program, &["@127.0.0.1", "-p", &port, "-y", &key, ZONE, "SOA"]);
        let output = output.success().says("TSIG PSEUDOSECTION").says("hostmaster");
        assert!(!(output.stdout + &output.stderr).contains("verif"), "{program} {name}");
    }
    scratch.run("dig", &["@127.0.0.1", "-p", &port, "+expire", ZONE, "SOA"]).says("EXPIRE: 86400");
}
