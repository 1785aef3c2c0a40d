//! Folders and images as sources.

use std::fs;

use testkit::ResponseCode::{NoError, Refused, ServFail};
use testkit::{Daemon, Scratch, zone_text};

use super::{FILE, ZONE, config, hosts, rcode, served, status, write, write_into};

const FOLDER: &str = "[[source]]\npath = 'zones'\n";

#[test]
fn files_come_and_go_but_a_missing_folder_removes_nothing() {
    let scratch = Scratch::new();
    write_into(&scratch, "zones", "a.test", 1);
    write_into(&scratch, "zones", "b.test", 1);
    scratch.write("zones/notes.txt", "; nothing here\n");
    let mut daemon = Daemon::start(&scratch, FOLDER);

    write_into(&scratch, "zones", "c.test", 1);
    fs::remove_file(scratch.join("zones/b.test.zone")).unwrap();
    fs::rename(scratch.join("zones/a.test.zone"), scratch.join("zones/db.a.test")).unwrap();
    daemon.ctl(&["reload"]).success().says("b.test.: removed").says("notes.txt");
    let rcodes = |daemon: &Daemon| ["a.test", "b.test", "c.test"].map(|zone| rcode(daemon, zone));
    assert_eq!(rcodes(&daemon), [NoError, Refused, NoError]);
    scratch.write("zones/db.a.test", zone_text("a.test", 2, ""));
    daemon.ctl(&["reload", "a.test"]).success().says("serial 2");

    fs::rename(scratch.join("zones"), scratch.join("away")).unwrap();
    daemon.ctl(&["reload"]).exits(1).says("cannot read the folder");
    daemon.restart();
    assert_eq!(rcodes(&daemon), [NoError, Refused, NoError]);
    assert_eq!(status(&daemon, "a.test")["state"], "stale");
    fs::rename(scratch.join("away"), scratch.join("zones")).unwrap();
    daemon.ctl(&["reload"]).success();
    daemon.ctl(&["status", "--check"]).success();

    daemon.configure("[[source]]\npath = 'zoens'");
    daemon.ctl(&["reconfig"]).exits(1).says("zoens");
    assert_eq!(rcodes(&daemon), [NoError, Refused, NoError]);
    daemon.configure(FOLDER);
    daemon.ctl(&["reconfig"]).success();

    scratch.write("zones/c.test.zone", "");
    daemon.ctl(&["reload"]).exits(1);
    assert_eq!(rcode(&daemon, "c.test"), NoError);
}

#[test]
fn a_customers_file_can_neither_claim_another_zone_nor_read_other_files() {
    let scratch = Scratch::new();
    scratch.write("private", "www A 192.0.2.1");
    scratch.write("zones/a.test.zone", zone_text("bank.test", 1, ""));
    scratch.write("zones/b.test.zone", zone_text("b.test", 1, "$INCLUDE ../private"));
    let daemon = Daemon::start(&scratch, FOLDER);
    let rcodes = || ["a.test", "bank.test", "b.test"].map(|zone| rcode(&daemon, zone));
    assert_eq!(rcodes(), [ServFail, Refused, ServFail]);
    daemon.ctl(&["reload", "b.test"]).exits(1).says("include-dirs");

    daemon.configure(&format!("{FOLDER}origin = 'soa'\ninclude-dirs = ['.']"));
    daemon.ctl(&["reconfig"]).success();
    assert_eq!(rcodes(), [Refused, NoError, NoError]);
}

#[test]
fn a_configured_zone_beats_a_source_and_other_duplicates_name_both_files() {
    let scratch = Scratch::new();
    write(&scratch, 1, "www A 192.0.2.1");
    write_into(&scratch, "zones", ZONE, 7);
    write_into(&scratch, "zones", "a.test", 1);
    let daemon = Daemon::start(&scratch, &config(FOLDER));
    daemon.ctl(&["reload"]).success();
    assert_eq!(served(&daemon), (1, 1));

    scratch.write("zones/a.test.db", zone_text("a.test", 9, ""));
    daemon.ctl(&["reload"]).exits(1).says("a.test.zone").says("a.test.db");
    assert_eq!(daemon.client().serial("a.test"), Some(1));
    daemon.ctl(&["status", "--check"]).exits(1).says("a.test.db");

    fs::remove_file(scratch.join("zones/a.test.db")).unwrap();
    daemon.configure(FOLDER);
    daemon.ctl(&["reconfig"]).success();
    assert_eq!(daemon.client().serial(ZONE), Some(7));
}

#[test]
fn an_image_can_be_overwritten_in_place_and_half_of_one_is_refused() {
    let scratch = Scratch::new();
    let compile = |serial: u32, other: &str| {
        write(&scratch, serial, &format!("{}www A 192.0.2.{serial}", hosts(500)));
        write_into(&scratch, ".", other, 1);
        scratch.zonecast(&["compile", FILE, &format!("{other}.zone"), "-o", "new.zdb"]).success();
        fs::read(scratch.join("new.zdb")).unwrap()
    };
    scratch.write("live.zdb", compile(1, "a.test"));
    let mut daemon = Daemon::start(&scratch, "[[source]]\npath = 'live.zdb'");
    let next = compile(2, "b.test");
    scratch.write("live.zdb", &next[..next.len() / 2]);
    assert_eq!(served(&daemon), (1, 1));
    daemon.ctl(&["reload"]).exits(1).says("live.zdb");
    daemon.restart();
    assert_eq!((served(&daemon), rcode(&daemon, "a.test")), ((1, 1), NoError));

    scratch.write("live.zdb", &next);
    assert_eq!(served(&daemon), (1, 1));
    daemon.ctl(&["reload"]).success();
    assert_eq!(served(&daemon), (2, 2));
    assert_eq!(["a.test", "b.test"].map(|zone| rcode(&daemon, zone)), [Refused, NoError]);
    daemon.ctl(&["status", "--check"]).success();
}

#[test]
fn more_zones_than_a_batch_load_and_come_back_after_a_restart() {
    let scratch = Scratch::new();
    (0..1100).for_each(|n| write_into(&scratch, "zones", &format!("z{n}.test"), n));
    let mut daemon = Daemon::start(&scratch, FOLDER);
    let digest = daemon.ctl(&["digest"]).success().stdout;
    assert_eq!(digest.lines().count(), 1101);
    daemon.kill();
    daemon.restart();
    assert_eq!(daemon.ctl(&["digest"]).success().stdout, digest);
    assert_eq!(daemon.client().serial("z1099.test"), Some(1099));
}

#[test]
fn a_mistyped_source_on_the_command_line_is_an_error() {
    let scratch = Scratch::new();
    let listen = testkit::loopback(testkit::free_port()).to_string();
    scratch.zonecast(&["serve", "zoens", "--listen", &listen]).exits(1).says("zoens");
}

#[test]
fn a_zone_that_moves_to_an_earlier_image_stays_served() {
    let scratch = Scratch::new();
    ["a.test", "b.test", "c.test"].iter().for_each(|zone| write_into(&scratch, "zones", zone, 1));
    let compile = |image: &str, zones: &[&str]| {
        let files = Vec::from_iter(zones.iter().map(|zone| format!("zones/{zone}.test.zone")));
        let words = ["compile", "--output", image].into_iter().chain(files.iter().map(|it| &**it));
        scratch.zonecast(&Vec::from_iter(words)).success();
    };
    compile("1.zdb", &["c"]);
    compile("2.zdb", &["a", "b"]);
    let daemon = Daemon::start(&scratch, "[[source]]\npath = '1.zdb'\n[[source]]\npath = '2.zdb'");
    compile("1.zdb", &["a", "c"]);
    compile("2.zdb", &["b"]);
    daemon.ctl(&["reload"]).success();
    assert!(status(&daemon, "a.test")["file"].as_str().unwrap().ends_with("1.zdb"));
    assert_eq!(daemon.client().serial("a.test"), Some(1));
}
