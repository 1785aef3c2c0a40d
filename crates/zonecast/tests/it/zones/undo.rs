//! `rollback`, `set-serial`, `max-shrink` and `backup`.

use std::fs;

use testkit::{Daemon, Scratch};

use super::{FILE, ZONE, config, hosts, served, start, status, write};

#[test]
fn a_rollback_holds_until_the_file_changes() {
    let (scratch, mut daemon) = start("");
    daemon.ctl(&["rollback", ZONE]).exits(1).says("no earlier version");
    for n in [2, 3] {
        write(&scratch, n, &format!("www A 192.0.2.{n}"));
        daemon.ctl(&["reload"]).success();
    }
    daemon.ctl(&["rollback", ZONE]).success().says("serial 4");
    assert_eq!(served(&daemon), (4, 2));
    daemon.ctl(&["rollback", ZONE, "99"]).exits(1).says("serial 99");
    daemon.ctl(&["rollback", ZONE, "1"]).success();
    daemon.ctl(&["history", ZONE]).success().says("rollback");

    write(&scratch, 3, "www A 192.0.2.3 ; saved again, with the same records");
    daemon.ctl(&["reload"]).success();
    daemon.kill();
    daemon.restart();
    assert_eq!(served(&daemon), (5, 1));
    assert_eq!(status(&daemon, ZONE)["rolled_back"], true);

    write(&scratch, 4, "www A 192.0.2.4");
    daemon.ctl(&["reload"]).success();
    assert_eq!(served(&daemon), (6, 4));
    daemon.ctl(&["rollback", ZONE]).success();
    daemon.ctl(&["reload", "--force"]).success();
    assert_eq!(served(&daemon), (8, 4));
}

#[test]
fn a_rollback_crosses_a_whole_replacement() {
    let (scratch, daemon) = start("");
    write(&scratch, 2, &(hosts(10_100) + "www A 192.0.2.2"));
    daemon.ctl(&["reload"]).success();
    daemon.ctl(&["rollback", ZONE]).success();
    assert_eq!((served(&daemon), &status(&daemon, ZONE)["records"]), ((3, 1), &4.into()));
}

#[test]
fn later_changes_outbid_a_serial_that_was_set() {
    let (scratch, daemon) = start("");
    daemon.ctl(&["set-serial", ZONE, "100"]).success();
    daemon.ctl(&["reload", "--force"]).success();
    assert_eq!(served(&daemon), (100, 1));
    write(&scratch, 2, "www A 192.0.2.2");
    daemon.ctl(&["reload"]).success();
    assert_eq!(served(&daemon), (101, 2));
    daemon.ctl(&["set_serial", ZONE, "7"]).success().says("secondaries will not follow");
    assert_eq!(served(&daemon), (7, 2));
}

#[test]
fn a_zone_signed_elsewhere_keeps_its_serial() {
    let signature = "@ RRSIG SOA 13 2 300 20900101000000 20200101000000 1 example.org. AAAA";
    let (scratch, daemon) = start("");
    write(&scratch, 2, &format!("www A 192.0.2.2\n{signature}"));
    daemon.ctl(&["reload"]).success();
    daemon.ctl(&["rollback", ZONE]).exits(1).says("signed elsewhere");
    daemon.ctl(&["set-serial", ZONE, "9"]).exits(1).says("signed elsewhere");
    daemon.ctl(&["status", "--check"]).success();
    daemon.configure(&config("serial = 'increment'"));
    daemon.ctl(&["reconfig"]).exits(1).says("signed elsewhere");
    assert_eq!(served(&daemon), (2, 2));
}

#[test]
fn a_truncated_file_waits_for_approval() {
    let (scratch, mut daemon) = start("max-shrink = '25%'");
    let reload = |daemon: &Daemon, serial: u32, records: usize| {
        write(&scratch, serial, &format!("www A 192.0.2.{serial}\n{}", hosts(records - 4)));
        daemon.ctl(&["reload"])
    };
    daemon.ctl(&["approve", ZONE]).exits(1);
    reload(&daemon, 2, 100).success();
    reload(&daemon, 3, 75).exits(1).says("75 of 100").says("approve");
    daemon.restart();
    assert_eq!(served(&daemon), (2, 2));
    assert_eq!(status(&daemon, ZONE)["held_serial"], 3);
    daemon.ctl(&["status", "--check"]).exits(1).says("is held: the new version has 75");

    reload(&daemon, 4, 76).success();
    daemon.ctl(&["approve", ZONE]).exits(1);
    reload(&daemon, 5, 10).exits(1);
    daemon.ctl(&["approve"]).success().says("approved, serial 5");
    daemon.restart();
    assert_eq!(served(&daemon), (5, 5));
    daemon.ctl(&["status", "--check"]).success();
}

#[test]
fn a_backup_serves_without_the_config_or_the_files() {
    let (scratch, daemon) = start("");
    write(&scratch, 2, "www A 192.0.2.2");
    daemon.ctl(&["reload"]).success();
    daemon.ctl(&["rollback", ZONE]).success();
    daemon.ctl(&["backup", "copy"]).success();
    daemon.ctl(&["backup", "copy"]).exits(1).says("new or empty");
    fs::remove_file(scratch.join(FILE)).unwrap();

    let elsewhere = Scratch::new();
    let copy = Daemon::serve(&elsewhere, &["--state-dir", scratch.join("copy").to_str().unwrap()]);
    assert_eq!(served(&copy), (3, 1));
    assert_eq!(elsewhere.zonecast(&["ctl", "digest"]).stdout, daemon.ctl(&["digest"]).stdout);
}

#[test]
fn a_rollback_outbids_a_serial_that_went_down_unless_that_was_meant() {
    let (scratch, daemon) = start("");
    for serial in [20, 5] {
        write(&scratch, serial, &format!("www A 192.0.2.{serial}"));
        daemon.ctl(&["reload"]).success();
    }
    daemon.ctl(&["rollback", ZONE, "1"]).success();
    assert_eq!(served(&daemon), (21, 1));
    daemon.ctl(&["set-serial", ZONE, "7"]).success();
    daemon.ctl(&["rollback", ZONE, "20"]).success();
    assert_eq!(served(&daemon), (8, 20));
}
