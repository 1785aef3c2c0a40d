//! An undo undoes only what was asked.

use testkit::{Daemon, ResponseCode, Scratch};

use super::{FILE, UPDATED, ctl, serial, set, start, text, write};
use crate::transfers::update::{add, delete_name, update};

/// Serial 2 is a typo in the file, and 3 a lease.
fn typo_and_lease(keys: &str) -> (Scratch, Daemon) {
    let (scratch, daemon) = start("a TXT good\nb TXT good", &format!("{UPDATED}{keys}"));
    write(&scratch, 2, "a TXT typo\nb TXT typo");
    ctl(&daemon, "reload").success();
    set(&daemon, "lease", &["x"]);
    (scratch, daemon)
}

fn texts(daemon: &Daemon) -> [String; 3] {
    ["a", "b", "lease"].map(|owner| text(daemon, owner))
}

#[test]
fn a_rollback_across_edits_and_updates_names_the_updates_and_needs_force() {
    let (_scratch, daemon) = typo_and_lease("");
    ctl(&daemon, "rollback example.org 1").exits(1).says("`lease.example.org. TXT`");
    assert_eq!(texts(&daemon), ["typo", "typo", "x"]);
    ctl(&daemon, "rollback example.org 1 --force").success().says("`lease.example.org. TXT`");
    assert_eq!(texts(&daemon), ["good", "good", ""]);

    // Updates that have cancelled out are no loss.
    let (_scratch, daemon) = typo_and_lease("");
    set(&daemon, "lease", &[]);
    ctl(&daemon, "rollback example.org 1").success();
}

#[test]
fn revert_undoes_one_step_and_holds_until_the_file_changes() {
    for keys in ["", "verify = true\ndnssec = { generate = true, denial = 'nsec3' }"] {
        let (scratch, mut daemon) = typo_and_lease(keys);
        ctl(&daemon, "revert example.org 1").exits(1).says("was the first");
        ctl(&daemon, "revert example.org 2").success().says("reverted, serial 4");
        ctl(&daemon, "revert example.org 2").success().says("unchanged");
        daemon.restart();
        ctl(&daemon, "reload").success();
        assert_eq!((texts(&daemon), serial(&daemon)), (["good", "good", "x"].map(String::from), 4));
        write(&scratch, 3, "a TXT mended\nb TXT good");
        ctl(&daemon, "reload").success();
        assert_eq!(texts(&daemon), ["mended", "good", "x"]);
        ctl(&daemon, "revert example.org 3").success();
        assert_eq!(texts(&daemon), ["mended", "good", ""]);
    }
}

#[test]
fn revert_keeps_what_later_steps_did_to_the_same_set() {
    let (_scratch, daemon) = typo_and_lease("");
    set(&daemon, "a", &["later", "typo"]);
    set(&daemon, "b", &["later"]);
    ctl(&daemon, "revert example.org 2").exits(1).says("changed `b.example.org. TXT` again");
    assert_eq!(serial(&daemon), 5);
    ctl(&daemon, "revert example.org 2 --force").success();
    assert_eq!(texts(&daemon), ["good,later", "later", "x"]);
}

#[test]
fn a_forced_reload_serves_each_set_of_the_file_and_keeps_other_updates() {
    let (scratch, mut daemon) = start("a TXT file\nb TXT file", UPDATED);
    let original = scratch.read(FILE);
    set(&daemon, "a", &["file", "more"]);
    set(&daemon, "lease", &["x"]);
    assert_eq!(update(&daemon, &[delete_name("b"), add("b CNAME lease")]), ResponseCode::NoError);
    ctl(&daemon, "reload --force").success().says("`b.example.org. TXT`");
    scratch.write(FILE, original);
    daemon.restart();
    assert_eq!(texts(&daemon), ["file", "file", "x"]);
}

#[test]
fn an_update_that_an_undo_brings_back_outlives_the_next_edit() {
    for undo in ["revert example.org 3", "rollback example.org"] {
        for is_lost_by_force in [false, true] {
            let (scratch, daemon) = start("a TXT 1", UPDATED);
            set(&daemon, "lease", &["x"]);
            let in_file = if is_lost_by_force { "lease TXT file" } else { "" };
            if is_lost_by_force {
                write(&scratch, 1, &format!("a TXT 1\n{in_file}"));
                ctl(&daemon, "reload --force").success();
            } else {
                set(&daemon, "lease", &[]);
            }
            ctl(&daemon, undo).success();
            write(&scratch, 1, &format!("a TXT 1\nb TXT 2\n{in_file}"));
            ctl(&daemon, "reload").success();
            assert_eq!(texts(&daemon), ["1", "2", "x"], "{undo} {is_lost_by_force}");
        }
    }
}
