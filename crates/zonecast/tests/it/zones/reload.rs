//! `reload`, `reconfig` and restarts of configured zones.

use std::fs;

use testkit::{Daemon, ResponseCode, Scratch, Signal, wait_until, zone_text};

use super::{FILE, ZONE, config, hosts, rcode, served, start, status, write};

#[test]
fn an_edited_file_becomes_a_change_and_an_overhaul_a_replacement() {
    let (scratch, daemon) = start("");
    daemon.ctl(&["reload"]).success().says("1 zone unchanged");
    write(&scratch, 2, "www A 192.0.2.2");
    daemon.ctl(&["reload", ZONE]).success().says("example.org.: loaded, serial 2");
    assert_eq!(served(&daemon), (2, 2));
    write(&scratch, 3, &(hosts(10_100) + "www A 192.0.2.3"));
    daemon.ctl(&["reload"]).success();
    assert_eq!(served(&daemon), (3, 3));

    let history = daemon.ctl(&["history", ZONE, "--json"]).success().json();
    let added = history["versions"].as_array().unwrap().iter().map(|step| step["added"].as_u64());
    assert_eq!(added.collect::<Vec<_>>(), [None, Some(2), None]);
}

#[test]
fn a_change_to_an_included_file_alone_is_served() {
    let (scratch, mut daemon) = start("serial = 'increment'");
    scratch.write("hosts", "www A 192.0.2.2");
    write(&scratch, 1, "$INCLUDE hosts");
    daemon.ctl(&["reload"]).success();
    scratch.write("hosts", "www A 192.0.2.3");
    daemon.ctl(&["reload"]).success();
    assert_eq!(served(&daemon), (3, 3));
    scratch.write("hosts", "www A 192.0.2.4");
    daemon.restart();
    assert_eq!(served(&daemon), (4, 4));
    fs::remove_file(scratch.join("hosts")).unwrap();
    daemon.ctl(&["reload"]).exits(1).says("example.org.zone:6");
}

#[test]
fn a_restart_reads_only_files_that_changed_or_whose_settings_did() {
    // Each reading of this file gives a warning.
    let (scratch, mut daemon) = start("");
    write(&scratch, 2, "www 60 A 192.0.2.2\nwww 70 A 192.0.2.9");
    daemon.ctl(&["reload"]).success().says("TTLs");
    let readings = |daemon: &Daemon| daemon.log().matches("TTLs").count();
    daemon.stop();
    scratch.write("zonecast.log", "");
    daemon.restart();
    daemon.ctl(&["reload"]).success();
    assert_eq!(readings(&daemon), 0);
    daemon.ctl(&["reload", "--force"]).success().says("TTLs");

    daemon.configure(&config("max-zone-size = '50B'"));
    daemon.restart();
    assert_eq!(status(&daemon, ZONE)["state"], "stale");
}

#[test]
fn a_typo_leaves_the_old_version_serving_until_it_is_mended() {
    let (scratch, mut daemon) = start("");
    write(&scratch, 2, "www A 192.0.2.2\nmail A 192.0.2");
    daemon.ctl(&["reload"]).exits(1).says("example.org.zone:7").says("serial 1 is still served");
    let failure = daemon.ctl(&["reload", ZONE, "--json"]).exits(1).json();
    assert_eq!(failure["zones"][0]["diagnostics"][0]["line"], 7);
    for _ in 0..2 {
        assert_eq!(served(&daemon), (1, 1));
        daemon.ctl(&["status"]).success();
        daemon.ctl(&["status", "--check"]).exits(1).says("example.org. is stale");
        daemon.restart();
    }
    write(&scratch, 2, "www A 192.0.2.2");
    daemon.ctl(&["reload"]).success();
    assert_eq!(served(&daemon), (2, 2));
    daemon.ctl(&["status", "--check"]).success();
}

#[test]
fn a_zone_that_never_loaded_answers_servfail_beside_the_others() {
    let (scratch, mut daemon) = start("");
    daemon.configure(&config("[[zone]]\nname = 'example.net'\nfile = 'net'"));
    fs::remove_file(scratch.join(FILE)).unwrap();
    daemon.restart();
    assert_eq!(served(&daemon), (1, 1));
    assert_eq!(rcode(&daemon, "example.net"), ResponseCode::ServFail);
    assert_eq!(status(&daemon, "example.net")["state"], "unavailable");

    scratch.write("net", zone_text("example.com", 1, ""));
    daemon.ctl(&["reload", "example.net"]).exits(1).says("example.com");
    scratch.write("net", zone_text("example.net", 1, ""));
    daemon.ctl(&["reload", "example.net"]).success();
    assert_eq!(rcode(&daemon, "example.net"), ResponseCode::NoError);
}

#[test]
fn content_that_changes_without_its_serial_is_served_with_a_warning() {
    let (scratch, daemon) = start("");
    write(&scratch, 1, "www A 192.0.2.2");
    daemon.ctl(&["reload"]).success().says("secondaries will not follow");
    assert_eq!(served(&daemon), (1, 2));
}

#[test]
fn managed_serials_rise_only_when_something_changes() {
    let (scratch, daemon) = start("serial = 'increment'");
    for (serial, address, expected) in [(1, 1, 1), (1, 2, 2), (1, 2, 2), (50, 2, 50), (3, 3, 51)] {
        write(&scratch, serial, &format!("www A 192.0.2.{address}"));
        daemon.ctl(&["reload"]).success();
        assert_eq!(served(&daemon), (expected, address));
    }
    write(&scratch, 3, &(hosts(10_100) + "www A 192.0.2.4"));
    daemon.ctl(&["reload"]).success();
    assert_eq!(served(&daemon), (52, 4));
    assert_eq!(status(&daemon, ZONE)["source_serial"], 3);

    let before = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() as u32;
    let (_scratch, daemon) = start("serial = 'unixtime'");
    assert!(served(&daemon).0 >= before);
}

#[test]
fn a_file_that_is_rewritten_during_reloads_is_never_served_mixed() {
    use std::sync::atomic::{AtomicU32, Ordering};

    const HOSTS: usize = 500;
    let (scratch, daemon) = start("serial = 'increment'\nmax-shrink = '0%'");
    let write_version = |version: u32| {
        let hosts = (0..HOSTS).map(|host| format!("h{host} TXT v{version:06}\n"));
        write(&scratch, 1, &hosts.collect::<String>());
    };
    let served_version = || {
        let dump = daemon.ctl(&["dump", ZONE]).success().stdout;
        let versions = dump.lines().filter_map(|line| line.split_once("\"v")?.1[..6].parse().ok());
        let versions: Vec<u32> = versions.collect();
        assert_eq!(versions, [versions[0]; HOSTS], "the zone is mixed or cut short");
        versions[0]
    };
    write_version(0);
    daemon.ctl(&["reload"]).success();

    let written = AtomicU32::new(0);
    std::thread::scope(|scope| {
        let reloading = scope.spawn(|| {
            let (mut served, mut new_versions) = (0, 0);
            wait_until("reloads to load ten versions", || {
                let complete_before = written.load(Ordering::SeqCst);
                let has_succeeded = daemon.ctl(&["reload"]).code == Some(0);
                let before = std::mem::replace(&mut served, served_version());
                if has_succeeded {
                    assert!(served >= complete_before, "{served} after {complete_before}");
                } else {
                    assert_eq!(served, before, "a reload that failed changed the zone");
                }
                new_versions += usize::from(served != before);
                new_versions == 10
            });
        });
        // The short pauses put writes inside reads, and the long ones let a slow machine finish one.
        let pauses = [5, 5, 5, 5, 5, 5, 5, 5, 20, 50, 300].into_iter().cycle();
        for (version, pause) in (1..).zip(pauses).take_while(|_| !reloading.is_finished()) {
            write_version(version);
            written.store(version, Ordering::SeqCst);
            std::thread::sleep(std::time::Duration::from_millis(pause));
        }
    });
    daemon.ctl(&["reload"]).success();
    assert_eq!(served_version(), written.into_inner());
}

#[test]
fn reconfig_applies_zones_and_access_lists_and_names_what_needs_a_restart() {
    let (scratch, daemon) = start("");
    scratch.write("net", zone_text("example.net", 1, ""));
    write(&scratch, 2, "www A 192.0.2.2");
    let more = "[[zone]]\nname = 'example.net'\nfile = 'net'\n[server]\nworkers = 2";
    daemon.configure(&config(&format!("allow-query = [{{ from = '127.0.0.2' }}]\n{more}")));
    daemon.ctl(&["reconfig"]).success().says("server.workers").says("example.org.: reconfigured");
    assert_eq!(rcode(&daemon, ZONE), ResponseCode::Refused);
    assert_eq!(daemon.client().source("127.0.0.2").serial(ZONE), Some(1), "the file was read");
    assert_eq!(rcode(&daemon, "example.net"), ResponseCode::NoError);

    daemon.configure(&config("alow-query = []"));
    daemon.ctl(&["reconfig"]).exits(1).says("zonecast.toml:").says("allow-query");
    assert_eq!(rcode(&daemon, "example.net"), ResponseCode::NoError);

    daemon.configure(&config(""));
    daemon.signal(Signal::HUP);
    wait_until("the reload", || daemon.client().serial(ZONE) == Some(2));
    assert_eq!(rcode(&daemon, "example.net"), ResponseCode::Refused);
}

#[test]
fn a_zone_that_left_the_config_while_stopped_returns_as_it_was() {
    let scratch = Scratch::new();
    write(&scratch, 1, "www A 192.0.2.1");
    let mut daemon = Daemon::start(&scratch, &config(""));
    daemon.configure("");
    daemon.restart();
    assert_eq!(rcode(&daemon, ZONE), ResponseCode::Refused);
    fs::remove_file(scratch.join(FILE)).unwrap();
    daemon.configure(&config(""));
    daemon.restart();
    assert_eq!(served(&daemon), (1, 1));
    assert_eq!(status(&daemon, ZONE)["state"], "stale");
}
