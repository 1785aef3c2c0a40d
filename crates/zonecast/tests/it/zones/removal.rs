//! Zones that are no longer served: `restore`, `purge` and `keep-removed`.

use testkit::ResponseCode::{NoError, Refused};
use testkit::{Daemon, wait_until};

use super::{ZONE, config, rcode, start, status, write_into};

const PATTERNS: &str = "[pattern.open]\nfile = 'zones/%s.zone'\n[pattern.typo]\nfile = 'zone/%s'\n";

fn removed(daemon: &Daemon) -> Vec<String> {
    let reply = daemon.ctl(&["zonestatus", "--removed", "--json"]).success().json();
    let describe = |zone: &serde_json::Value| format!("{} {}", zone["zone"], zone["state"]);
    reply["zones"].as_array().unwrap().iter().map(|it| describe(it).replace('"', "")).collect()
}

#[test]
fn a_deleted_zone_can_be_restored_until_it_is_purged_and_its_serial_stays_for_good() {
    let (scratch, mut daemon) = start(PATTERNS);
    write_into(&scratch, "zones", "a.test", 1);
    for verb in ["addzone a.test open", "set-serial a.test 50", "delzone a.test"] {
        daemon.ctl(&Vec::from_iter(verb.split(' '))).success();
    }
    // A zone that never loads does not take its place.
    daemon.ctl(&["addzone", "a.test", "typo"]).exits(1);
    daemon.ctl(&["delzone", "a.test"]).success();
    daemon.kill();
    daemon.restart();
    assert_eq!(
        (rcode(&daemon, "a.test"), removed(&daemon)),
        (Refused, vec!["a.test. deleted".into()])
    );
    daemon.ctl(&["restore", "a.test"]).success().says("restored, serial 50");

    daemon.ctl(&["delzone", "a.test"]).success();
    daemon.ctl(&["purge", "a.test"]).success();
    daemon.ctl(&["restore", "a.test"]).exits(1).says("no removed zone");
    daemon.ctl(&["addzone", "a.test", "open"]).success().says("added, serial 51");
}

#[test]
fn a_zone_that_leaves_the_config_is_kept_for_keep_removed() {
    let (_scratch, daemon) = start("");
    daemon.configure("");
    daemon.ctl(&["reconfig"]).success();
    assert_eq!(removed(&daemon), ["example.org. vanished"]);
    daemon.configure("[server]\nkeep-removed = '1s'");
    daemon.ctl(&["reconfig"]).success();
    wait_until("the purge", || removed(&daemon).is_empty());
    daemon.configure(&config(""));
    daemon.ctl(&["reconfig"]).success();
    assert_eq!((rcode(&daemon, ZONE), &status(&daemon, ZONE)["serial"]), (NoError, &2.into()));
}
