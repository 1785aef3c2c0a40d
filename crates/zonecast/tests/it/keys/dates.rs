//! Zones without a policy follow their key files' times, as far as caches allow.

use std::fs;

use testkit::{Daemon, Scratch, wait_until};

use super::{cds, config, ctl, published, signers, status, time_of, write_zone};
use crate::signing::{ZONE, generate, run};

fn start(scratch: &Scratch, dnskey_ttl: u32) -> Daemon {
    Daemon::start(
        scratch,
        &config(&format!(
            "verify = true\ndnssec = {{ key-dir = 'keys', dnskey-ttl = {dnskey_ttl} }}"
        )),
    )
}

fn set(scratch: &Scratch, tag: u64, times: &str) -> testkit::Output {
    run(scratch, &format!("key set {ZONE} {tag} --key-dir keys {times} --force")).success()
}

fn split_keys(scratch: &Scratch) -> [u64; 2] {
    ["--role ksk", "--role zsk"].map(|flags| generate(scratch, flags))
}

#[test]
fn the_only_ksk_outlives_its_times() {
    let scratch = Scratch::new();
    let [ksk, _] = split_keys(&scratch);
    write_zone(&scratch, 1, "");
    set(&scratch, ksk, "--inactive +1d --delete +2d").says("no successor");
    let daemon = start(&scratch, 1);
    assert!(status(&daemon)["warning"].as_str().unwrap().contains("no successor"));
    run(&scratch, "check --config zonecast.toml").success().says("no successor");
    run(&scratch, "sign zone --key-dir keys -o signed --at +3d").success().says("no successor");
    assert!(scratch.read("signed").contains("DNSKEY\t257 "));

    set(&scratch, ksk, "--inactive now --delete now");
    ctl(&daemon, "reload").success();
    ctl(&daemon, "status --check").exits(1).says("no successor");
    assert_eq!(signers(&daemon, "DNSKEY"), [ksk].into());
    let new = generate(&scratch, "--role ksk");
    wait_until("the successor takes over", || signers(&daemon, "DNSKEY") == [new].into());
    assert!(time_of(&scratch, "remove", ksk) > time_of(&scratch, "publish", new) + 1);
}

#[test]
fn a_wait_counts_from_when_the_key_was_served() {
    let scratch = Scratch::new();
    let [_, old] = split_keys(&scratch);
    write_zone(&scratch, 1, "");
    let mut daemon = start(&scratch, 2);
    daemon.stop();
    let new = generate(&scratch, "--role zsk --publish -2d --activate -1d");
    set(&scratch, old, "--inactive -1d --delete -1h");
    daemon.restart();
    wait_until("the old key is gone", || !published(&daemon).contains(&old));
    assert!(time_of(&scratch, "sign-data", new) > time_of(&scratch, "publish", new) + 2);
}

#[test]
fn a_retired_key_stays_for_the_longest_ttl_that_was_served_though_its_files_go() {
    let scratch = Scratch::new();
    let [_, old] = split_keys(&scratch);
    write_zone(&scratch, 1, "");
    let daemon = start(&scratch, 1);
    for records in ["long 604800 TXT x", ""] {
        write_zone(&scratch, 1, records);
        ctl(&daemon, "reload").success();
    }
    let new = generate(&scratch, "--role zsk --activate now");
    set(&scratch, old, "--inactive now");
    wait_until("the new key signs", || signers(&daemon, "A") == [new].into());
    for ending in ["private", "key"] {
        fs::remove_file(scratch.join(format!("keys/K{ZONE}.+013+{old:05}.{ending}"))).unwrap();
    }
    ctl(&daemon, "resign example.org").success();
    let status = status(&daemon);
    assert_eq!(status["next_key_step"], format!("remove zsk {old}"));
    assert!(
        status["next_key_step_at"].as_i64().unwrap() > time_of(&scratch, "publish", new) + 604_000
    );
    assert!(published(&daemon).contains(&old));

    ctl(&daemon, "resign example.org --force").success().says("bogus");
    assert!(!published(&daemon).contains(&old));
}

#[test]
fn a_zone_that_was_unsigned_gets_its_cds_once_that_has_left_the_caches() {
    let scratch = Scratch::new();
    let tag = generate(&scratch, "--activate -9d");
    write_zone(&scratch, 3, "");
    let daemon = Daemon::start(&scratch, &config(""));
    daemon.configure(&config("dnssec = { key-dir = 'keys', dnskey-ttl = 1 }"));
    ctl(&daemon, "reconfig").success();
    wait_until("the CDS", || cds(&daemon) == [tag].into());
    assert!(time_of(&scratch, "request-ds", tag) > time_of(&scratch, "publish", tag) + 3);
}

#[test]
fn the_ksks_secret_is_needed_only_for_the_key_sets() {
    let scratch = Scratch::new();
    let [ksk, _] = split_keys(&scratch);
    write_zone(&scratch, 300, "");
    let daemon = start(&scratch, 1);
    let private = scratch.join(format!("keys/K{ZONE}.+013+{ksk:05}.private"));
    fs::rename(&private, scratch.join("away")).unwrap();
    let new = generate(&scratch, "--role zsk");
    write_zone(&scratch, 300, "more TXT x");
    ctl(&daemon, "reload").success();
    ctl(&daemon, "status --check").exits(1).says(&format!("key {ksk} cannot sign"));
    assert_eq!((signers(&daemon, "TXT").len(), published(&daemon).len()), (1, 2));
    fs::rename(scratch.join("away"), &private).unwrap();
    wait_until("the new key is published", || published(&daemon).contains(&new));
}
