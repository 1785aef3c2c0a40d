//! The daemon overwrites only what is the zone's own, and only for a reason.

use std::fs;
use std::os::unix::fs::symlink;

use testkit::{Daemon, Scratch, wait_until, zone_text};

use super::{FILE, OPEN, UPDATED, ZONE, config, ctl, set, start, text, write};
use crate::signing::{generate, run};

const TEMPLATE: &str = "$TTL 60\n@ SOA ns hostmaster 1 60 60 600 60\n@ NS ns.example.net.\n";

#[test]
fn a_file_that_another_zone_reads_is_never_written() {
    for (ours, theirs) in [(FILE, "other"), ("template", FILE), (FILE, "includes")] {
        let scratch = Scratch::new();
        let link = |name| symlink(scratch.join("template"), scratch.join(name)).unwrap();
        scratch.write("template", TEMPLATE);
        scratch.write("includes", "$INCLUDE template\n");
        [FILE, "other"].into_iter().for_each(link);
        let other = format!("{UPDATED}[[zone]]\nname = 'other.test'\nfile = '{theirs}'");
        let daemon = Daemon::start(&scratch, &config(&other).replacen(FILE, ours, 1));
        set(&daemon, "lease", &["x"]);
        ctl(&daemon, "write").exits(1).says("also the file of `other.test.`");
        assert_eq!(scratch.read("template"), TEMPLATE);
    }
}

#[test]
fn a_secondary_replaces_only_a_copy_of_its_own_zone() {
    let ((_scratch, primary), scratch) = (start("a TXT new", OPEN), Scratch::new());
    let keys = format!("primaries = ['127.0.0.1:{}']", primary.port());
    let daemon = Daemon::start(&scratch, &config(&keys));
    daemon.client().wait_for_serial(ZONE, 1);
    let written = "; written by zonecast, version 01\n";
    for (content, is_own) in [
        ("Private-key-format: v1.3\nAlgorithm: 13\n".into(), false),
        (zone_text("other.test", 1, ""), false),
        (format!("{written}{}", zone_text("other.test", 1, "")), false),
        (zone_text(ZONE, 1, "a A not-an-address"), true),
        (zone_text(ZONE, 1, &"a TXT ( one\n two )\n".repeat(10_000)), true),
        (String::new(), true),
    ] {
        scratch.write(FILE, &content);
        ctl(&daemon, "write example.org").exits((!is_own).into());
        assert_eq!(scratch.read(FILE) != content, is_own);
    }
}

#[test]
fn a_file_that_lacks_nothing_is_left_alone_and_the_original_is_kept() {
    for keys in ["", "dnssec = { generate = true }"] {
        let (scratch, daemon) = start("a TXT file ; a comment", &format!("{UPDATED}{keys}"));
        let original = scratch.read(FILE);
        set(&daemon, "_acme-challenge", &["token"]);
        set(&daemon, "_acme-challenge", &[]);
        ctl(&daemon, "write").success();
        set(&daemon, "b", &["undone"]);
        ctl(&daemon, "rollback example.org").success();
        ctl(&daemon, "write example.org").success();
        assert_eq!(scratch.read(FILE), original);

        set(&daemon, "lease", &["x"]);
        ctl(&daemon, "write").success();
        assert!(scratch.read(FILE).contains("lease"));
        assert_eq!(scratch.read(format!("{FILE}.1.orig")), original);
    }
}

/// The tags of the keys that sign the SOA, and how many keys there are.
fn signers(daemon: &Daemon) -> (Vec<u64>, usize) {
    let dump = ctl(daemon, "dump example.org").success().stdout;
    let signatures = dump.lines().filter_map(|line| line.split_once("\tRRSIG\tSOA "));
    let tags = signatures.map(|(_, rest)| rest.split(' ').nth(5).unwrap().parse().unwrap());
    (tags.collect(), dump.matches("\tDNSKEY\t").count())
}

#[test]
fn a_new_key_signs_only_once_caches_have_it_whatever_its_file_says() {
    for (ttl, role) in [(3600, "ksk"), (3600, "csk"), (2, "ksk")] {
        let scratch = Scratch::new();
        write(&scratch, 1, "");
        let old = generate(&scratch, &format!("--role {role}"));
        let keys = format!("dnssec = {{ key-dir = 'keys', dnskey-ttl = {ttl} }}");
        let mut daemon = Daemon::start(&scratch, &config(&keys));
        let new = generate(&scratch, "--role zsk --publish 20200101 --activate 20200201");
        wait_until("the new key", || signers(&daemon).1 == 2);
        daemon.restart();
        ctl(&daemon, "resign example.org").success();
        match ttl {
            2 => wait_until("its signatures", || signers(&daemon).0 == [new]),
            _ => assert_eq!(signers(&daemon).0, [old]),
        }
    }
}

#[test]
fn a_key_that_was_ours_never_returns_by_way_of_the_file() {
    let scratch = Scratch::new();
    scratch.write(FILE, testkit::zone_text(ZONE, 1, "").replace("300", "1"));
    let old = generate(&scratch, "");
    let mut daemon =
        Daemon::start(&scratch, &config("dnssec = { key-dir = 'keys', dnskey-ttl = 1 }"));
    wait_until("the CDS", || !daemon.ask(ZONE, "CDS").data().is_empty());
    let dump = ctl(&daemon, "dump example.org").success().stdout;
    scratch.write(FILE, &dump);
    let new = generate(&scratch, "--activate now");
    run(
        &scratch,
        &format!("key set {ZONE} {old} --key-dir keys --inactive now --delete now --force"),
    )
    .success();
    wait_until("the rollover", || signers(&daemon) == (vec![new], 1));
    for ending in ["key", "private"] {
        fs::remove_file(scratch.join(format!("keys/K{ZONE}.+013+{old:05}.{ending}"))).unwrap();
    }
    scratch.write(FILE, format!("{dump}a.{ZONE}. 60 TXT edit\n"));
    daemon.restart();
    assert_eq!((text(&daemon, "a"), signers(&daemon)), ("edit".into(), (vec![new], 1)));
    for rtype in ["CDS", "CDNSKEY"] {
        assert_eq!(daemon.ask(ZONE, rtype).data().len(), 1);
    }
}

#[test]
fn each_edition_of_the_operators_file_is_kept() {
    let (scratch, daemon) = start("; first", UPDATED);
    let lease_and_write = |lease| {
        set(&daemon, lease, &["x"]);
        ctl(&daemon, "write").success();
    };
    lease_and_write("one");
    write(&scratch, 1, "; second");
    lease_and_write("two");
    lease_and_write("three");
    scratch.write(FILE, scratch.read(FILE) + "; third\n");
    lease_and_write("four");
    let names = fs::read_dir(scratch.join("")).unwrap().map(|it| it.unwrap().path());
    let copies = names.filter(|path| path.extension().is_some_and(|it| it == "orig"));
    let mut comments = Vec::from_iter(copies.map(|path| {
        fs::read_to_string(path).unwrap().trim_end().lines().next_back().unwrap().to_owned()
    }));
    comments.sort();
    assert_eq!(comments, ["; first", "; second", "; third"]);
}

#[test]
fn a_primary_that_was_a_secondary_by_mistake_keeps_its_file_and_raises_its_serial() {
    let (_other, other) = start("a TXT other", OPEN);
    let (scratch, daemon) = start("a TXT own ; by hand", OPEN);
    let original = scratch.read(FILE);
    ctl(&daemon, "set-serial example.org 9").success();
    daemon.configure(&config(&format!("{OPEN}primaries = ['127.0.0.1:{}']", other.port())));
    ctl(&daemon, "reconfig").success();
    wait_until("the other zone", || text(&daemon, "a") == "other");
    ctl(&daemon, "write example.org").success();
    fs::rename(scratch.join(format!("{FILE}.9.orig")), scratch.join(FILE)).unwrap();
    assert_eq!(scratch.read(FILE), original);
    daemon.configure(&config(OPEN));
    ctl(&daemon, "reconfig").success();
    assert_eq!((text(&daemon, "a"), daemon.client().serial(ZONE)), ("own".into(), Some(10)));
}

#[test]
fn a_file_that_was_written_and_edited_after_a_backup_wins_after_the_restore() {
    let (scratch, mut daemon) = start("a TXT old", UPDATED);
    for lease in ["before", "after"] {
        set(&daemon, lease, &["x"]);
        ctl(&daemon, "write").success();
        if lease == "before" {
            daemon.ctl(&["backup", scratch.join("copy").to_str().unwrap()]).success();
        }
    }
    scratch.write(FILE, scratch.read(FILE).replace("old", "new"));
    daemon.stop();
    fs::remove_dir_all(scratch.join("state")).unwrap();
    fs::rename(scratch.join("copy"), scratch.join("state")).unwrap();
    daemon.restart();
    ctl(&daemon, "status --check").success();
    assert_eq!(["a", "before", "after"].map(|it| text(&daemon, it)), ["new", "x", "x"]);
}

#[test]
fn a_saved_dump_does_not_sign_a_zone_again_after_unsign() {
    let (scratch, daemon) = start("", "dnssec = { generate = true }");
    let dump = ctl(&daemon, "dump example.org").success().stdout;
    ctl(&daemon, "unsign example.org --force").success();
    daemon.configure(&config(""));
    ctl(&daemon, "reconfig").success();
    scratch.write(FILE, dump);
    ctl(&daemon, "reload").exits(1).says("a key of ours");
    assert_eq!(signers(&daemon), (vec![], 0));
}
