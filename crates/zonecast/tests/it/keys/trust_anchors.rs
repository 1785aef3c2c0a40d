//! `trust-anchors`, for files and transfers.

use testkit::{Daemon, Scratch, wait_until};

use super::{config, ctl, status, write_zone};
use crate::signing::ZONE;

/// Makes a key in `folder`, and gives its DS as a whole record.
fn new_key(scratch: &Scratch, folder: &str) -> String {
    let output = scratch.zonecast(&["key", "generate", ZONE, "--key-dir", folder]).success();
    let ds = scratch.zonecast(&["key", "ds", ZONE, "--key-dir", folder]).success().stdout;
    ds.lines().find(|it| it.contains("DS")).unwrap_or_else(|| panic!("{output:?}")).into()
}

/// Writes `zone`, signed with the keys in `folder`.
fn sign(scratch: &Scratch, folder: &str, serial: u32, records: &str) {
    scratch.write("unsigned", testkit::zone_text(ZONE, serial, records));
    _ = std::fs::remove_file(scratch.join("zone"));
    scratch.zonecast(&["sign", "unsigned", "--key-dir", folder, "-o", "zone"]).success();
}

fn dnskey(scratch: &Scratch) -> String {
    scratch.read("zone").lines().find(|it| it.contains("\tDNSKEY\t")).unwrap().into()
}

#[test]
fn a_secondary_takes_only_what_an_anchored_key_has_signed() {
    let (scratch, other) = (Scratch::new(), Scratch::new());
    let [old, new] = ["old", "new"].map(|folder| new_key(&scratch, folder));
    write_zone(&scratch, 300, "");
    let primary = Daemon::start(&scratch, &config("max-shrink = 'off'"));
    let zone = |anchors: &[&String]| {
        let port = primary.port();
        format!(
            "[[zone]]\nname = '{ZONE}'\nprimaries = ['127.0.0.1:{port}']\ntrust-anchors = {anchors:?}"
        )
    };
    let mut secondary = Daemon::start(&other, &zone(&[&old]));
    secondary.wait_for_log("no signed DNSKEY set");
    assert_eq!(status(&secondary)["state"], "unavailable");
    let publish = |folder, serial, records: &str| {
        sign(&scratch, folder, serial, records);
        ctl(&primary, "reload").success();
    };
    publish("old", 2, "");
    ctl(&secondary, "transfer example.org").success();

    // Anyone can copy the anchored key into a set that their own key signs.
    publish("new", 3, &dnskey(&scratch));
    ctl(&secondary, "transfer example.org").exits(1).says("has no valid signature");
    secondary.wait_for_log("since IXFR failed: the version is not trusted");
    publish("new", 4, "");
    ctl(&secondary, "transfer example.org").exits(1).says("no DNSKEY");
    assert_eq!(secondary.client().serial(ZONE), Some(2));
    secondary.configure(&zone(&[&old, &new]));
    ctl(&secondary, "reconfig").success();
    secondary.client().wait_for_serial(ZONE, 4);

    secondary.configure(&zone(&[&old]));
    ctl(&secondary, "reconfig");
    for _ in 0..2 {
        assert_eq!(status(&secondary)["state"], "bogus");
        ctl(&secondary, "status --check").exits(1).says("served version is not trusted");
        secondary.restart();
    }
    secondary.configure(&zone(&[&new]));
    ctl(&secondary, "reconfig").success();
    wait_until("the zone to be well", || status(&secondary)["state"] == "ok");
}

#[test]
fn anchors_apply_to_files_and_imply_verify() {
    let scratch = Scratch::new();
    let [good, other] = ["good", "other"].map(|folder| new_key(&scratch, folder));
    let keys = |anchor: &str, more: &str| config(&format!("trust-anchors = [{anchor:?}]\n{more}"));
    sign(&scratch, "good", 1, "www A 192.0.2.1");
    let daemon = Daemon::start(&scratch, &keys(&good.to_lowercase(), ""));
    let check = |config: String| {
        daemon.configure(&config);
        scratch.zonecast(&["check", "--config", "zonecast.toml"])
    };
    check(keys(&good, "verify = false")).exits(1).says("would protect nothing");
    check(keys("1 13 2 ABCD", "")).exits(1).says("64 hexadecimal digits");
    check(keys(&other, "")).exits(1).says("no DNSKEY");
    ctl(&daemon, "reconfig").exits(1).says("no DNSKEY");
    assert_eq!(status(&daemon)["state"], "bogus");
    check(keys(&good, "")).success();
    ctl(&daemon, "reconfig").success();
    ctl(&daemon, "status --check").success();

    scratch.write("zone", scratch.read("zone").replace("192.0.2.1", "192.0.2.66"));
    check(keys(&good, "")).exits(1).says("does not match");
    ctl(&daemon, "reload").exits(1).says("does not verify");
}
