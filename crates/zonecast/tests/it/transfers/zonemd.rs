//! A zone's ZONEMD follows whatever the daemon changes (RFC 8976).

use testkit::{Daemon, ResponseCode, Scratch};

use super::update::{ANYTHING, add, update};
use super::{ZONE, start_primary, write_zone};

fn zonemd(hash: u8) -> String {
    format!("@ ZONEMD 1 1 {hash} {}\n", "00".repeat(48))
}

#[track_caller]
fn assert_digest_holds(scratch: &Scratch, daemon: &Daemon) {
    scratch.write("dump", daemon.ctl(&["dump", ZONE]).success().says("ZONEMD").stdout);
    scratch.zonecast(&["check", "--verify", "dump"]).success();
}

#[test]
fn it_follows_updates_merges_rollbacks_and_serials() {
    let scratch = Scratch::new();
    let daemon = start_primary(&scratch, &(zonemd(1) + &zonemd(240)), ANYTHING);
    assert_eq!(update(&daemon, &[add("a TXT update")]), ResponseCode::NoError);
    assert_digest_holds(&scratch, &daemon);
    daemon.wait_for_log("scheme or hash is unknown");
    write_zone(&scratch, 1, &(zonemd(1) + "b TXT edit"));
    for verb in [&["reload"][..], &["rollback", ZONE], &["set-serial", ZONE, "77"]] {
        daemon.ctl(verb).success();
        assert_digest_holds(&scratch, &daemon);
    }
}

#[test]
fn it_outlasts_unsign() {
    let scratch = Scratch::new();
    let daemon = start_primary(&scratch, &zonemd(1), "dnssec = { generate = true }");
    assert_digest_holds(&scratch, &daemon);
    daemon.ctl(&["unsign", ZONE, "--force"]).success();
    assert_digest_holds(&scratch, &daemon);
}
