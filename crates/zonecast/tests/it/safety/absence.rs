//! Absence destroys nothing: a removed zone is kept, and a mass removal or a cut file is held.

use std::fs;
use std::ops::Range;

use testkit::{Daemon, Scratch, run_with_input, tsig_table, wait_until, zone_text};

use super::{FILE, OPEN, UPDATED, ZONE, config, ctl, hosts, set, start, status, text, write};
use crate::signing::{generate, run};

const SOURCE: &str = "[[source]]\npath = 'zones'\ncatalog = { role = 'member' }\n";
const PRODUCER: &str =
    "[[zone]]\nname = 'cat.test'\ncatalog = { role = 'producer', pattern = 'p' }\n";
const PATTERN: &str = "[pattern.p]\nfile = 'zones/%s.zone'\n";

fn fill(scratch: &Scratch, zones: Range<usize>) {
    for zone in zones.map(|n| format!("z{n}.test")) {
        scratch.write(format!("zones/{zone}.zone"), zone_text(&zone, 1, ""));
    }
}

fn remove(scratch: &Scratch, zones: Range<usize>) {
    zones.for_each(|n| fs::remove_file(scratch.join(format!("zones/z{n}.test.zone"))).unwrap());
}

fn served(daemon: &Daemon) -> usize {
    (0..30).filter(|n| daemon.client().serial(&format!("z{n}.test")).is_some()).count()
}

fn listed(daemon: &Daemon) -> usize {
    ctl(daemon, "dump cat.test").success().stdout.matches("\tPTR\t").count()
}

fn tables(zones: Range<usize>) -> String {
    let tables = zones.map(|n| format!("[[zone]]\nname = 'z{n}.test'\npattern = 'p'\n"));
    format!("{PATTERN}{PRODUCER}{}", String::from_iter(tables))
}

#[test]
fn an_empty_folder_is_held_across_a_restart_until_it_returns_or_is_approved() {
    for count in [1, 20] {
        let scratch = Scratch::new();
        fill(&scratch, 0..count);
        let mut daemon = Daemon::start(&scratch, &[PATTERN, PRODUCER, SOURCE].concat());
        remove(&scratch, 0..count);
        ctl(&daemon, "reload").exits(1).says(&format!("has lost {count} of its zones"));
        daemon.restart();
        ctl(&daemon, "status --check").exits(1).says("z0.test. is held");
        assert_eq!([served(&daemon), listed(&daemon)], [count; 2]);
        fill(&scratch, 0..count);
        ctl(&daemon, "reload").success();
        ctl(&daemon, "status --check").success();

        remove(&scratch, 0..count);
        ctl(&daemon, "reload --force").exits(1);
        ctl(&daemon, "approve").success();
        ctl(&daemon, "status --check").success();
        assert_eq!([served(&daemon), listed(&daemon)], [0; 2]);
    }
}

#[test]
fn only_the_loss_of_over_half_and_at_least_ten_is_held() {
    for (count, lost, keys, kept) in
        [(20, 10, "", 10), (12, 9, "", 3), (19, 10, "", 19), (20, 20, "max-shrink = 'off'", 0)]
    {
        let scratch = Scratch::new();
        fill(&scratch, 0..count);
        let daemon = Daemon::start(&scratch, &format!("{SOURCE}{keys}"));
        remove(&scratch, 0..lost);
        // New zones make up for none that are lost.
        fill(&scratch, 30..50);
        ctl(&daemon, "reload").exits((kept == count).into());
        assert_eq!(served(&daemon), kept, "{lost} of {count}");
    }
}

#[test]
fn approving_one_removal_leaves_the_others_held() {
    let scratch = Scratch::new();
    fill(&scratch, 0..12);
    let daemon = Daemon::start(&scratch, &tables(0..12));
    daemon.configure(&tables(0..2));
    ctl(&daemon, "reconfig").exits(1).says("the config has lost 10");
    ctl(&daemon, "approve z5.test").success().says("z5.test.: removed");
    assert_eq!([served(&daemon), listed(&daemon)], [11; 2]);
    daemon.configure(&tables(0..12));
    ctl(&daemon, "reconfig").success();
    ctl(&daemon, "status --check").success();
}

#[test]
fn a_start_holds_a_mass_removal_but_delzones_is_not_held() {
    let scratch = Scratch::new();
    fill(&scratch, 0..30);
    let mut daemon = Daemon::start(&scratch, &tables(0..12));
    for is_meant in [false, true] {
        daemon.configure(&tables(0..0));
        daemon.restart();
        ctl(&daemon, "status --check").exits(1).says("the config has lost 12");
        assert_eq!([served(&daemon), listed(&daemon)], [0, 12]);
        if !is_meant {
            daemon.configure(&tables(0..12));
            ctl(&daemon, "reconfig").success();
            assert_eq!(served(&daemon), 12);
        }
    }
    ctl(&daemon, "addzone z12.test p").success();
    assert_eq!([served(&daemon), listed(&daemon)], [1, 13]);
    ctl(&daemon, "approve").success();
    ctl(&daemon, "status --check").success();
    assert_eq!(listed(&daemon), 1);

    for (verb, pattern, count) in [("addzones", "p", 18), ("delzones", "", 1)] {
        let lines = String::from_iter((13..30).map(|n| format!("z{n}.test {pattern}\n")));
        run_with_input(daemon.ctl_command().arg(verb), &lines).success();
        assert_eq!(listed(&daemon), count);
    }
}

#[test]
fn a_consumer_holds_a_mass_removal_and_restores_a_member_that_had_no_pattern() {
    let (scratch, other) = (Scratch::new(), Scratch::new());
    fill(&scratch, 0..12);
    let primary = Daemon::start(&scratch, &format!("{PATTERN}{PRODUCER}{OPEN}{SOURCE}{OPEN}"));
    let primaries = format!("primaries = ['127.0.0.1:{}']", primary.port());
    let consumer =
        format!("[[zone]]\nname = 'cat.test'\ncatalog = {{ role = 'consumer' }}\n{primaries}");
    let mut secondary = Daemon::start(&other, &consumer);
    wait_until("all members", || served(&secondary) == 12);
    remove(&scratch, 0..11);
    ctl(&primary, "reload").exits(1);
    ctl(&primary, "approve").success();
    ctl(&secondary, "transfer cat.test").exits(1).says("removes 11 of its 12 zones");
    assert_eq!(served(&secondary), 12);
    ctl(&secondary, "approve").success();
    assert_eq!(served(&secondary), 1);

    ctl(&secondary, "restore z3.test").success();
    secondary.restart();
    assert_eq!(
        (served(&secondary), &status(&secondary, "z3.test")["listed_in"]),
        (2, &"addzone".into())
    );
    fill(&scratch, 3..4);
    ctl(&primary, "reload").success();
    ctl(&secondary, "transfer cat.test").success();
    assert_eq!(status(&secondary, "z3.test")["listed_in"], "catalog");
}

#[test]
fn a_zone_whose_file_leaves_its_folder_returns_with_its_updates_and_history() {
    let (scratch, file) = (Scratch::new(), format!("zones/{FILE}"));
    fill(&scratch, 0..1);
    scratch.write(&file, zone_text(ZONE, 1, ""));
    let mut daemon = Daemon::start(&scratch, &format!("{}{SOURCE}{UPDATED}", tsig_table()));
    set(&daemon, "lease", &["kept"]);
    fs::remove_file(scratch.join(&file)).unwrap();
    ctl(&daemon, "reload").success().says("updates that its file lacks");
    daemon.restart();
    ctl(&daemon, "status --check").exits(1).says("exist nowhere else");
    assert_eq!(daemon.client().serial(ZONE), None);
    scratch.write(&file, zone_text(ZONE, 1, ""));
    ctl(&daemon, "reload").success();
    assert_eq!(text(&daemon, "lease"), "kept");
    ctl(&daemon, "history example.org").says("update");
}

#[test]
fn a_file_that_loses_half_of_a_hundred_records_is_held() {
    let signed = "dnssec = { generate = true }";
    for (before, after, keys, is_held) in [
        (1000, 100, "", true),
        (1000, 600, "", false),
        (90, 0, "", false),
        (90, 0, signed, false),
        (120, 50, signed, true),
        (1000, 100, "max-shrink = 'off'", false),
    ] {
        let (scratch, mut daemon) = start(&hosts(before), keys);
        write(&scratch, 2, &hosts(after));
        ctl(&daemon, "reload").exits(is_held.into());
        daemon.restart();
        assert_eq!(text(&daemon, &format!("host{after}")).is_empty(), !is_held, "{before} {keys}");
        ctl(&daemon, "approve").success();
        assert_eq!(text(&daemon, &format!("host{after}")), "");
    }
}

#[test]
fn updates_do_not_hide_that_a_file_was_cut() {
    let (scratch, daemon) = start(&hosts(100), UPDATED);
    for lease in 0..30 {
        set(&daemon, &format!("lease{lease}"), &["1", "2", "3", "4", "5"]);
    }
    write(&scratch, 1, &hosts(10));
    ctl(&daemon, "reload").exits(1).says("max-shrink is 50%");
}

#[test]
fn a_signed_file_that_is_cut_at_any_line_is_held() {
    for denial in ["nsec", "nsec3"] {
        let scratch = Scratch::new();
        generate(&scratch, "");
        let sign = |serial| {
            scratch.write(
                "plain",
                zone_text(ZONE, serial, "x TXT x\ny NS ns\nz A 192.0.2.1\nz TXT z\nzz NS ns"),
            );
            run(&scratch, &format!("sign plain --key-dir keys --denial {denial} -o {FILE}"))
                .success();
            scratch.read(FILE)
        };
        sign(1);
        let (daemon, whole) = (Daemon::start(&scratch, &config("")), sign(2));
        let lines = Vec::from_iter(whole.split_inclusive('\n'));
        for cut in 1..=10 {
            scratch.write(FILE, lines[..lines.len() - cut].concat());
            ctl(&daemon, "reload").exits(1).says("looks cut short");
        }
        scratch.write(FILE, whole);
        ctl(&daemon, "reload").success();
    }
}

#[test]
fn a_mistyped_source_takes_no_zone_out_of_the_catalog() {
    let (scratch, config) = (Scratch::new(), [PATTERN, PRODUCER, SOURCE].concat());
    fill(&scratch, 0..3);
    let mut daemon = Daemon::start(&scratch, &config);
    daemon.configure(&config.replace("'zones'", "'znes'"));
    daemon.restart();
    ctl(&daemon, "status --check").exits(1).says("z0.test. is unavailable");
    assert_eq!(listed(&daemon), 3);
    daemon.configure(&config);
    ctl(&daemon, "reconfig").success();
    assert_eq!([served(&daemon), listed(&daemon)], [3; 2]);
}

#[test]
fn approve_does_not_serve_a_cut_file_that_has_been_mended() {
    let (scratch, daemon) = start(&hosts(200), "");
    write(&scratch, 2, &hosts(10));
    ctl(&daemon, "reload").exits(1);
    write(&scratch, 2, &hosts(201));
    ctl(&daemon, "approve").success();
    assert_eq!(text(&daemon, "host200"), "200");
}

#[test]
fn a_signed_file_that_loses_its_signatures_or_is_edited_by_hand_is_held() {
    let scratch = Scratch::new();
    generate(&scratch, "");
    scratch.write("plain", zone_text(ZONE, 1, "a TXT signed"));
    run(&scratch, &format!("sign plain --key-dir keys -o {FILE}")).success();
    let (daemon, signed) = (Daemon::start(&scratch, &config("")), scratch.read(FILE));
    for (file, why) in [
        (signed.replace("\"signed\"", "edited"), "`a.example.org. TXT` has changed"),
        (zone_text(ZONE, 2, "a TXT plain"), "the file is unsigned"),
    ] {
        scratch.write(FILE, file);
        ctl(&daemon, "reload").exits(1).says(why);
        assert_eq!(text(&daemon, "a"), "signed");
    }
    ctl(&daemon, "approve").success();
    assert_eq!(text(&daemon, "a"), "plain");
}
