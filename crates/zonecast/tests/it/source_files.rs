//! Files of a `[[source]]` that the daemon, `check` and `compile` refuse alike.

use std::fs;
use std::os::unix::fs::symlink;

use testkit::ResponseCode::{NoError, Refused};
use testkit::{Daemon, Scratch, zone_text};

use crate::signing::run;

const SOURCE: &str = "[[source]]\npath = 'zones'\n";
const PRIVATE: &str = "allow-query = [{ from = '127.0.0.2' }]";
const TEXT: &str = "@ 60 SOA ns.test. h.test. 1 1 1 1 1\n@ 60 NS ns.test.\n";

fn config(name: &str, keys: &str) -> String {
    format!("{SOURCE}[[zone]]\nname = '{name}'\nfile = 'zones/corp.test.zone'\n{keys}")
}

fn start(keys: &str) -> (Scratch, Daemon) {
    let scratch = Scratch::new();
    scratch.write("zones/corp.test.zone", TEXT);
    scratch.write("zones/a.test.zone", zone_text("a.test", 1, ""));
    let daemon = Daemon::start(&scratch, &config("corp.test", keys));
    daemon.ctl(&["reload"]).success();
    (scratch, daemon)
}

#[track_caller]
fn assert_all_refuse(scratch: &Scratch, daemon: &Daemon, cause: &str) {
    daemon.ctl(&["reload"]).exits(1).says(cause);
    daemon.ctl(&["status", "--check"]).exits(1);
    run(scratch, "check --config zonecast.toml").exits(1).says(cause);
    run(scratch, "compile --config zonecast.toml -o all.zdb").exits(1).says(cause);
}

#[test]
fn a_link_to_a_private_zones_file_is_refused() {
    let (scratch, daemon) = start(PRIVATE);
    let (file, link) = (scratch.join("zones/corp.test.zone"), scratch.join("zones/b.test.zone"));
    for make_link in [symlink, fs::hard_link] {
        make_link(&file, &link).unwrap();
        assert_all_refuse(&scratch, &daemon, "private zone `corp.test.`");
        assert_eq!(daemon.ask("b.test", "SOA").rcode(), Refused);
        fs::remove_file(&link).unwrap();
        daemon.ctl(&["reload"]).success();
    }
    fs::rename(scratch.write("edited", TEXT), &file).unwrap();
    fs::remove_file(scratch.join("zones/a.test.zone")).unwrap();
    symlink(&file, scratch.join("zones/a.test.zone")).unwrap();
    daemon.ctl(&["reload", "a.test"]).exits(1).says("private zone `corp.test.`");
}

#[test]
fn a_link_is_no_longer_served_once_its_target_is_private() {
    let (scratch, daemon) = start("");
    symlink("corp.test.zone", scratch.join("zones/b.test.zone")).unwrap();
    daemon.ctl(&["reload"]).success();
    assert_eq!(daemon.ask("b.test", "SOA").rcode(), NoError);
    daemon.configure(&config("corp.test", PRIVATE));
    daemon.ctl(&["reconfig"]);
    assert_eq!(daemon.ask("b.test", "SOA").rcode(), Refused);
    assert_all_refuse(&scratch, &daemon, "private zone `corp.test.`");
}

#[test]
fn a_private_zone_does_not_fall_to_the_source_when_its_table_is_mistyped() {
    let (scratch, daemon) = start(PRIVATE);
    let reconfig = |config: &str| {
        daemon.configure(config);
        daemon.ctl(&["reconfig"])
    };
    let rcode = || daemon.ask("corp.test", "SOA").rcode();
    reconfig(&config("crop.test", PRIVATE)).exits(1);
    assert_all_refuse(&scratch, &daemon, "private zone `crop.test.`");
    assert_eq!(rcode(), Refused);
    reconfig(&config("corp.test", PRIVATE)).success();
}

#[test]
fn an_empty_zone_file_is_an_error_unless_a_zone_includes_it() {
    let (scratch, daemon) = start("");
    scratch.write("zones/README", "");
    daemon.ctl(&["reload"]).success();
    scratch.write("zones/b.test.zone", "");
    assert_all_refuse(&scratch, &daemon, "has no records");
    scratch.write("zones/corp.test.zone", format!("{TEXT}$INCLUDE b.test.zone\n"));
    daemon.ctl(&["reload", "corp.test"]).success();
    daemon.ctl(&["reload"]).success();
    run(&scratch, "check --config zonecast.toml").success();
}
