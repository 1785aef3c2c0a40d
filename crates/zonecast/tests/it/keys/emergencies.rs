//! Rollovers of keys that are compromised or lost.

use std::fs;

use testkit::{Scratch, free_port, wait_until};

use super::policies::{start, with_policy};
use super::{cds, ctl, logged, only, published, signers, time_of};
use crate::monitoring::stat;

fn lose(scratch: &Scratch, tag: u64, extension: &str) {
    let file = format!("state/keys/Kexample.org.+013+{tag:05}.{extension}");
    fs::remove_file(scratch.join(file)).unwrap();
}

#[test]
fn a_compromised_ksk_that_waits_for_the_parent_hastens_no_other_rollover() {
    let scratch = Scratch::new();
    let (daemon, ksk) = start(&scratch, "keys = 'split'");
    daemon
        .configure(&with_policy(&format!("keys = 'split'\nwatch = ['127.0.0.1:{}']", free_port())));
    ctl(&daemon, "reconfig").success();
    ctl(&daemon, "rollover example.org ksk --emergency").success();
    wait_until("the new CDS", || cds(&daemon) != [ksk].into());
    let zsk = signers(&daemon, "A");
    ctl(&daemon, "rollover example.org zsk").success();
    wait_until("the step is overdue", || stat(&daemon, "/key_step_overdue_seconds") >= 7);
    assert_eq!(signers(&daemon, "A"), zsk);
    ctl(&daemon, "zonestatus").says("to serve serial");
}

#[test]
fn a_lost_secret_stops_neither_the_rollover_nor_the_key_log() {
    let scratch = Scratch::new();
    let (daemon, _) = start(&scratch, "keys = 'split'");
    let old = only(signers(&daemon, "A"));
    lose(&scratch, old, "private");
    ctl(&daemon, "rollover example.org zsk --emergency").success();
    wait_until("the old ZSK is gone", || !published(&daemon).contains(&old));
    time_of(&scratch, "remove", old);
    assert!(logged(&scratch).iter().any(|it| it.0 == "force"));
    assert!(!ctl(&daemon, "zonestatus").stdout.contains("not recorded"));
}

#[test]
fn the_only_key_is_replaced_though_its_files_are_gone() {
    let scratch = Scratch::new();
    let (daemon, old) = start(&scratch, "");
    lose(&scratch, old, "key");
    lose(&scratch, old, "private");
    ctl(&daemon, "rollover example.org csk").exits(1).says("lacks the keys");
    ctl(&daemon, "rollover example.org csk --emergency").success();
    let new = only(signers(&daemon, "A"));
    assert_ne!(new, old);
    wait_until("the new CDS", || cds(&daemon) == [new].into());
}
