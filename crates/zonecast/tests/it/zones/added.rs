//! `addzone` and its kin.

use testkit::ResponseCode::{NoError, Refused, ServFail};
use testkit::{run_with_input, zone_text};

use super::{ZONE, config, rcode, start, status, write_into};

const PATTERNS: &str = "[pattern.open]\nfile = 'zones/%s.zone'\n\
    [pattern.closed]\nfile = 'zones/%s.zone'\nallow-query = [{ from = '127.0.0.2' }]\n";

#[test]
fn added_zones_survive_a_crash_with_their_patterns() {
    let (scratch, mut daemon) = start(PATTERNS);
    for zone in ["a.test", "b.test", "c.test"] {
        write_into(&scratch, "zones", zone, 1);
        daemon.ctl(&["addzone", zone, "open"]).success().says("added, serial 1");
    }
    daemon.ctl(&["addzone", "d.test", "open"]).exits(1).says("d.test.zone");
    daemon.ctl(&["changezone", "b.test", "closed"]).success();
    daemon.ctl(&["delzone", "C.test."]).success();
    for _ in 0..2 {
        let rcodes = ["a.test", "b.test", "c.test", "d.test"].map(|zone| rcode(&daemon, zone));
        assert_eq!(rcodes, [NoError, Refused, Refused, ServFail]);
        assert_eq!(status(&daemon, "b.test")["pattern"], "closed");
        daemon.kill();
        daemon.restart();
    }
    assert!(scratch.join("zones/c.test.zone").exists());
    write_into(&scratch, "zones", "d.test", 1);
    daemon.ctl(&["reload"]).success().says("d.test.: loaded");
}

#[test]
fn what_cannot_be_added_or_deleted_is_refused_with_the_reason() {
    let (scratch, daemon) = start(PATTERNS);
    daemon.ctl(&["addzone", ZONE, "open"]).exits(1).says("exists already");
    daemon.ctl(&["addzone", "a.test", "absent"]).exits(1).says("no pattern `absent`");
    daemon.ctl(&["addzone", "a..test", "open"]).exits(2);
    daemon.ctl(&["delzone", ZONE]).exits(1).says("[[zone]]");
    daemon.ctl(&["changezone", "a.test", "open"]).exits(1).says("no such zone");

    scratch.write("private", "www A 192.0.2.1");
    scratch.write("zones/a.test.zone", zone_text("a.test", 1, "$INCLUDE ../private"));
    daemon.ctl(&["addzone", "a.test", "open"]).exits(1).says("include-dirs");

    let climber = r"\.\./example.org";
    daemon.ctl(&["addzone", climber, "open"]).exits(1);
    let file = status(&daemon, climber)["file"].as_str().map(std::path::PathBuf::from).unwrap();
    assert_eq!(file.parent(), Some(&*scratch.join("zones")));
}

#[test]
fn lists_are_read_from_standard_input_and_a_bad_line_stops_no_other() {
    let (scratch, daemon) = start(PATTERNS);
    for zone in ["a.test", "b.test"] {
        write_into(&scratch, "zones", zone, 1);
    }
    let list = "\u{feff}a.test open\r\n\r\n# a comment\nlonely\nb.test\topen";
    run_with_input(daemon.ctl_command().arg("addzones"), list).exits(1).says("standard input:4");
    assert_eq!(["a.test", "b.test"].map(|zone| rcode(&daemon, zone)), [NoError; 2]);
    run_with_input(daemon.ctl_command().arg("delzones"), "a.test\nb.test\n").success();
    assert_eq!(["a.test", "b.test"].map(|zone| rcode(&daemon, zone)), [Refused; 2]);
}

#[test]
fn losing_its_pattern_neither_opens_a_zone_nor_deletes_it() {
    let (scratch, mut daemon) = start(PATTERNS);
    write_into(&scratch, "zones", "a.test", 1);
    daemon.ctl(&["addzone", "a.test", "closed"]).success();
    daemon.configure(&config(""));
    daemon.ctl(&["reconfig"]).exits(1).says("`closed`");
    assert_eq!(rcode(&daemon, "a.test"), Refused);
    daemon.restart();
    assert_eq!(rcode(&daemon, "a.test"), ServFail);

    daemon.configure(&config(PATTERNS));
    daemon.ctl(&["reconfig"]).success();
    assert_eq!(daemon.client().source("127.0.0.2").serial("a.test"), Some(1));
    daemon.ctl(&["status", "--check"]).success();
}
