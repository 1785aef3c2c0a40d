//! Updates to a zone whose file someone edits too.

use testkit::{Daemon, ResponseCode, Scratch, wait_until};

use super::update::{ANYTHING, add, delete_name, update};
use super::{ZONE, start_primary, write_zone};

const FILE: &str = "example.org.zone";

fn start(keys: &str) -> (Scratch, Daemon) {
    let scratch = Scratch::new();
    let daemon = start_primary(&scratch, "a TXT file\nb TXT file", &format!("{ANYTHING}\n{keys}"));
    (scratch, daemon)
}

fn set(daemon: &Daemon, owner: &str, text: &str) {
    let entries = [delete_name(owner), add(&format!("{owner} TXT {text}"))];
    assert_eq!(update(daemon, &entries), ResponseCode::NoError);
}

fn texts(daemon: &Daemon) -> [String; 3] {
    ["a", "b", "c"].map(|owner| daemon.ask(&format!("{owner}.{ZONE}"), "TXT").data().concat())
}

#[test]
fn the_files_own_changes_go_on_top_of_updates() {
    let (scratch, mut daemon) = start("");
    set(&daemon, "c", "update");
    assert_eq!(update(&daemon, &[delete_name("b")]), ResponseCode::NoError);
    write_zone(&scratch, 1, "a TXT edit\nb TXT file");
    daemon.ctl(&["reload"]).success().says("serial 4");
    assert_eq!(texts(&daemon), ["edit", "", "update"]);

    daemon.kill();
    write_zone(&scratch, 1, "b TXT file");
    daemon.restart();
    assert_eq!(texts(&daemon), ["", "", "update"]);

    // Once the file has all the updates, it alone counts again.
    write_zone(&scratch, 1, "c 3600 TXT update");
    daemon.ctl(&["reload"]).success();
    write_zone(&scratch, 1, "c TXT edit");
    daemon.ctl(&["reload"]).success();
    assert_eq!(texts(&daemon), ["", "", "edit"]);
}

#[test]
fn a_conflict_is_reported_and_loses_nothing() {
    let (scratch, daemon) = start("");
    set(&daemon, "a", "update");
    set(&daemon, "c", "update");
    write_zone(&scratch, 1, "a TXT edit\nb TXT edit");
    let edited = scratch.read(FILE);
    for verb in ["reload", "write"] {
        daemon.ctl(&[verb]).exits(1).says("conflict").says("`a.example.org. TXT`");
        assert_eq!(texts(&daemon), ["update", "file", "update"]);
        assert_eq!(scratch.read(FILE), edited);
    }
    daemon.ctl(&["reload", "--force"]).success().says("conflict");
    assert_eq!(texts(&daemon), ["edit", "edit", "update"]);
}

#[test]
fn a_write_back_keeps_an_edit_and_an_old_copy_keeps_the_updates() {
    let (scratch, daemon) = start("");
    let untouched = scratch.read(FILE);
    daemon.ctl(&["write", ZONE]).success();
    assert_eq!(scratch.read(FILE), untouched);

    set(&daemon, "c", "update");
    write_zone(&scratch, 1, "a TXT edit\nb TXT file");
    daemon.ctl(&["write"]).success().says("written");
    assert_eq!(scratch.zonecast(&["dump", FILE]).stdout, daemon.ctl(&["dump", ZONE]).stdout);
    assert_eq!(texts(&daemon), ["edit", "file", "update"]);

    write_zone(&scratch, 1, "a TXT edit\nb TXT old");
    daemon.ctl(&["reload"]).success().says("updates that it lacks stay");
    assert_eq!(texts(&daemon), ["edit", "old", "update"]);

    daemon.ctl(&["write"]).success();
    let written = scratch.read(FILE);
    let kept: Vec<_> = written.lines().filter(|line| !line.starts_with("c.")).collect();
    scratch.write(FILE, kept.join("\n"));
    daemon.ctl(&["reload"]).success();
    assert_eq!(texts(&daemon), ["edit", "old", ""]);
}

#[test]
fn updates_are_written_after_the_interval() {
    let (scratch, daemon) = start("write-interval = '1s'");
    set(&daemon, "c", "update");
    wait_until("the write-back", || scratch.read(FILE).contains("update"));
}

#[test]
fn an_edit_that_was_rolled_back_is_no_conflict_later() {
    let (scratch, daemon) = start("");
    set(&daemon, "c", "update");
    write_zone(&scratch, 1, "a TXT slip\nb TXT file");
    daemon.ctl(&["reload"]).success();
    daemon.ctl(&["rollback", ZONE]).success();
    write_zone(&scratch, 1, "a TXT slip\nb TXT file");
    daemon.ctl(&["reload"]).success();
    assert_eq!(texts(&daemon), ["file", "file", "update"]);
    write_zone(&scratch, 1, "a TXT mended\nb TXT file");
    daemon.ctl(&["reload"]).success();
    assert_eq!(texts(&daemon), ["mended", "file", "update"]);
}

#[test]
fn an_soa_that_both_have_changed_is_a_conflict() {
    let (scratch, daemon) = start("");
    let soa = "@ SOA ns updated 5 1 2 3 4";
    assert_eq!(update(&daemon, &[add(soa)]), ResponseCode::NoError);
    write_zone(&scratch, 1, "a TXT edit");
    daemon.ctl(&["reload"]).success();
    scratch.write(FILE, scratch.read(FILE).replace(" SOA ", " SOA edited."));
    daemon.ctl(&["reload"]).exits(1).says("conflict").says("`example.org. SOA`");
    daemon.ctl(&["dump", ZONE]).says("updated");
    daemon.ctl(&["reload", "--force"]).success();
    daemon.ctl(&["dump", ZONE]).says("edited");
}

#[test]
fn a_cname_and_other_data_are_a_conflict_that_the_file_can_win() {
    let (scratch, daemon) = start("");
    assert_eq!(update(&daemon, &[add("c CNAME a")]), ResponseCode::NoError);
    write_zone(&scratch, 1, "a TXT file\nb TXT file\nc TXT edit\nc A 127.0.0.1");
    daemon.ctl(&["reload"]).exits(1).says("conflict").says("`c.example.org. CNAME`");
    daemon.ctl(&["reload", "--force"]).success();
    assert_eq!(texts(&daemon), ["file", "file", "edit"]);
}

#[test]
fn a_copy_from_many_writes_ago_brings_back_nothing_unasked() {
    let (scratch, daemon) = start("");
    set(&daemon, "c", "update");
    daemon.ctl(&["write"]).success();
    let old = scratch.read(FILE);
    assert_eq!(update(&daemon, &[delete_name("c")]), ResponseCode::NoError);
    for text in ["one", "two", "three"] {
        set(&daemon, "b", text);
        daemon.ctl(&["write"]).success();
    }
    scratch.write(FILE, old);
    daemon.ctl(&["reload"]).exits(1).says("conflict").says("`c.example.org. TXT`");
    assert_eq!(texts(&daemon), ["file", "three", ""]);
}

#[test]
fn a_deletion_that_cannot_be_told_from_an_old_copy_is_reported() {
    let (scratch, daemon) = start("");
    set(&daemon, "c", "update");
    daemon.ctl(&["write"]).success();
    set(&daemon, "b", "update");
    write_zone(&scratch, 1, "b TXT file\na TXT file");
    daemon.ctl(&["reload"]).success().says("updates that it lacks stay");
}

#[test]
fn a_ds_and_the_removal_of_its_delegation_are_a_conflict() {
    let (scratch, daemon) = start("");
    write_zone(&scratch, 2, "kid NS ns.example.net.");
    daemon.ctl(&["reload"]).success();
    let ds = add(&format!("kid DS 1 13 2 {}", "00".repeat(32)));
    assert_eq!(update(&daemon, &[ds]), ResponseCode::NoError);
    write_zone(&scratch, 3, "");
    daemon.ctl(&["reload"]).exits(1).says("`kid.example.org. DS`");
    daemon.ctl(&["reload", "--force"]).success();
    assert_eq!(daemon.ask("kid.example.org", "DS").rcode(), ResponseCode::NXDomain);
}

#[test]
fn a_file_that_changes_whole_replaces_the_zone_and_gets_the_updates_again() {
    let hosts = |ttl| String::from_iter((0..6000).map(|n| format!("h{n} {ttl} TXT x\n")));
    let scratch = Scratch::new();
    let daemon = start_primary(&scratch, &hosts(60), ANYTHING);
    set(&daemon, "c", "update");
    write_zone(&scratch, 1, &hosts(61));
    daemon.ctl(&["reload"]).success();
    let history = daemon.ctl(&["history", ZONE]).success().stdout;
    assert!(history.lines().nth(1).unwrap().ends_with("whole"), "{history}");
    assert_eq!(texts(&daemon), ["", "", "update"]);
}
