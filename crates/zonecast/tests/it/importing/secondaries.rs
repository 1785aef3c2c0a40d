//! Moves a secondary from a running BIND or Knot. Its primary is a zonecast.

use std::fs::File;
use std::time::{Duration, SystemTime};

use testkit::{Daemon, Scratch, Software, isolate, tsig_table, wait_until, zone_text};

use super::{PORT, bind_peer, import_peer, knot_peer, run_move};

#[test]
#[ignore = "needs BIND and Knot, and root for a network namespace"]
fn a_secondary_starts_from_its_file_and_follows_its_primary() {
    isolate();
    for software in [Software::Bind, Software::Knot] {
        let (scratch, upstream) = (Scratch::new(), Scratch::new());
        upstream.write("zone", zone_text("example.org", 1, "my_host A 192.0.2.1"));
        let zone = format!(
            "[[zone]]\nname = 'example.org'\nfile = 'zone'\nallow-transfer = [{{ key = 'xfr' }}]\n\
             notify = [{{ address = '127.0.0.1:{PORT}', key = 'xfr' }}]\n"
        );
        let mut primary = Daemon::start(&upstream, &(tsig_table() + &zone));
        let port = primary.port();
        let (server, peer) = if software == Software::Bind {
            let zone = format!(
                "server 127.0.0.1 {{ keys xfr; }}; zone example.org {{ type secondary;
                    file \"example.org.zone\"; primaries port {port} {{ 127.0.0.1; }}; }};
                zone absent.example {{ type secondary; file \"absent\"; primaries port {port} {{ 127.0.0.1; }}; }};"
            );
            ("bind", bind_peer::start(&scratch, "", &zone))
        } else {
            let remote =
                format!("remote:\n  - id: up\n    address: 127.0.0.1@{port}\n    key: xfr");
            let zone = "zone:\n  - domain: example.org\n    master: up\n  - domain: absent.example\n    master: up\n    zonefile-sync: 1h";
            ("knot", knot_peer::start(&scratch, &remote, zone))
        };
        wait_until("the secondary's file", || scratch.join("example.org.zone").exists());
        let config = import_peer(&scratch, server);
        primary.stop();
        let file = File::open(scratch.join("example.org.zone")).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(7200)).unwrap();
        run_move(&scratch, server).success();
        peer.wait_for_exit();
        // The time of BIND's file is that of its last refresh, and Knot has that in a timer.
        let (name, ages) = match software {
            Software::Bind => ("example.org.zone.txt", 7200..7260),
            _ => ("example.org.zone", 0..60),
        };
        let modified = scratch.join(name).metadata().unwrap().modified().unwrap();
        let age = (modified - Duration::from_secs(2)).elapsed().unwrap().as_secs();
        assert!(ages.contains(&age), "{server}: {age}");

        let daemon = Daemon::start_on(&scratch, PORT, &config);
        daemon.client().wait_for_serial("example.org", 1);
        upstream.write("zone", zone_text("example.org", 2, "www A 192.0.2.1"));
        primary.restart();
        daemon.client().wait_for_serial("example.org", 2);
    }
}
