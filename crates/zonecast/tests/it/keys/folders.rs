//! What else lies in a key folder, what a crash leaves there, and whom a change in it wakes.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::symlink;

use testkit::{Daemon, Scratch, binary, free_port, wait_until, zone_text};

use super::{QUICK, config, ctl, only, signers, status, write_zone};
use crate::signing::{ZONE, generate, run};

const SIGN: &str = "sign zone --key-dir keys -o /dev/null";
const CHECK: &str = "check --config zonecast.toml";

fn key_file(tag: u64, extension: &str) -> String {
    format!("keys/K{ZONE}.+013+{tag:05}.{extension}")
}

fn names_in(scratch: &Scratch, folder: &str) -> BTreeSet<String> {
    let entries = fs::read_dir(scratch.join(folder)).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

fn dnskeys(daemon: &Daemon, zone: &str) -> usize {
    daemon.client().tcp().ask(zone, "DNSKEY").data().len()
}

/// Starts a daemon under strace, which writes to the file `trace`.
fn traced(scratch: &Scratch, options: &str, config: &str) -> Daemon {
    let mut program = scratch.command("strace");
    // With -D the daemon is the child that the test ends.
    program.args("-D -f -y -o trace".split(' ').chain(options.split(' '))).arg(binary());
    let daemon = Daemon::launch(program, scratch, free_port(), config);
    daemon.wait_for_log("is ready");
    daemon
}

#[test]
fn the_keys_of_sig0_and_tsig_are_passed_over() {
    let scratch = Scratch::new();
    write_zone(&scratch, 300, "");
    let sig0 = generate(&scratch, "");
    let record = scratch.read(key_file(sig0, "key")).replace("DNSKEY 257", "KEY 512");
    scratch.write(key_file(sig0, "key"), record);
    scratch.write("keys/Kexample.org.+163+00007.key", "example.org. IN KEY 512 3 163 c2VjcmV0\n");
    scratch.write("keys/Kexample.org.+163+00007.private", "Algorithm: 163\nKey: c2VjcmV0\n");
    run(&scratch, SIGN).exits(1).says("has no key of");
    let daemon = Daemon::start(&scratch, &config("dnssec = { key-dir = 'keys', generate = true }"));
    assert_ne!(only(signers(&daemon, "A")), sig0);
    assert_eq!(dnskeys(&daemon, ZONE), 1);
    run(&scratch, SIGN).success();
    run(&scratch, CHECK).success();
}

#[test]
fn a_published_key_with_a_revoke_time_is_refused() {
    let scratch = Scratch::new();
    write_zone(&scratch, 300, "");
    let add_time = |tag| {
        let private = scratch.read(key_file(tag, "private"));
        scratch.write(key_file(tag, "private"), format!("{private}Revoke: 20990101000000\n"));
        private
    };
    add_time(generate(&scratch, "--activate -9d --inactive -7d --delete -1d --force"));
    generate(&scratch, "--activate -9d");
    let unused = generate(&scratch, "--role ksk --activate +9d");
    let daemon = Daemon::start(&scratch, &config("dnssec = { key-dir = 'keys' }"));
    ctl(&daemon, "status --check").success();

    let (before, refusal) = (add_time(unused), "it has a `Revoke` time");
    run(&scratch, SIGN).exits(1).says(&format!("key {unused} cannot sign: {refusal}"));
    run(&scratch, CHECK).exits(1).says(refusal);
    run(&scratch, "key list example.org --key-dir keys").success().says(refusal);
    daemon.wait_for_log(refusal);
    assert_eq!(status(&daemon)["state"], "failing");
    scratch.write(key_file(unused, "private"), before);
    daemon.wait_for_log("signing works again");
}

#[test]
fn nsec3_iterations_draw_one_warning() {
    let scratch = Scratch::new();
    write_zone(&scratch, 300, "");
    scratch.write("other", zone_text("example.net", 1, ""));
    let with = |iterations| {
        config(&format!(
            "pattern = 'p'\n[[zone]]\nname = 'example.net'\nfile = 'other'\npattern = 'p'\n\
             [pattern.p]\ndnssec = {{ generate = true, denial = 'nsec3', iterations = {iterations} }}"
        ))
    };
    let daemon = Daemon::start(&scratch, &with(500));
    let warnings = || daemon.log().matches("RFC 9276").count();
    assert_eq!(warnings(), 1);
    assert_eq!(run(&scratch, CHECK).success().stderr.matches("RFC 9276").count(), 1);
    run(&scratch, "sign zone --config zonecast.toml -o /dev/null").success().says("RFC 9276");
    for iterations in [0, 1] {
        daemon.configure(&with(iterations));
        ctl(&daemon, "reconfig").success();
    }
    daemon.wait_for_log("above 0, here 1,");
    assert_eq!(warnings(), 2);
}

#[test]
#[ignore = "needs strace"]
fn a_zone_starts_after_a_crash_at_any_point_of_storing_its_keys() {
    let text = config("verify = true\ndnssec = { key-dir = 'keys', policy = 'default' }");
    let mut halves = 0;
    for (call, count) in [("write", 2), ("renameat2", 2)] {
        for when in 1..=count {
            let scratch = Scratch::new();
            write_zone(&scratch, 300, "");
            let line = format!(
                "-e trace={call} -e inject={call}:signal=KILL:when={when} {} key generate {ZONE} --key-dir keys",
                binary().display()
            );
            assert_ne!(scratch.run("strace", &Vec::from_iter(line.split(' '))).code, Some(0));
            let left = names_in(&scratch, "keys");
            assert!(
                !left.is_empty() && left.iter().all(|name| !name.ends_with(".key")),
                "{left:?}"
            );
            halves += left.iter().filter(|name| name.ends_with(".private")).count();
            run(&scratch, SIGN).exits(1).says("has no key of");

            let daemon = Daemon::start(&scratch, &text);
            ctl(&daemon, "status --check").success();
            let tag = only(signers(&daemon, "A"));
            let wanted = ["key", "private"].map(|it| key_file(tag, it).replace("keys/", ""));
            assert_eq!(names_in(&scratch, "keys"), wanted.into());
        }
    }
    assert_eq!(halves, 1);
}

#[test]
fn a_lost_public_file_is_an_error_and_costs_no_private_one() {
    let scratch = Scratch::new();
    write_zone(&scratch, 300, "");
    let (ksk, _) = (generate(&scratch, "--role ksk"), generate(&scratch, "--role zsk"));
    let mut daemon =
        Daemon::start(&scratch, &config("dnssec = { key-dir = 'keys', generate = true }"));
    fs::remove_file(scratch.join(key_file(ksk, "key"))).unwrap();
    daemon.restart();
    ctl(&daemon, "resign example.org").exits(1).says(&key_file(ksk, "key"));
    run(&scratch, SIGN).exits(1).says("restore it");
    assert_eq!(names_in(&scratch, "keys").len(), 3);
}

/// Zones `z0.test` and so on, whose keys share the folder `keys`.
fn many_zones(scratch: &Scratch, count: usize, dnssec: &str) -> String {
    for zone in (0..count).map(|number| format!("z{number}.test")) {
        scratch.write(format!("zones/{zone}.zone"), zone_text(&zone, 1, "").replace("300", "1"));
    }
    format!(
        "[[source]]\npath = 'zones'\npattern = 'p'\n[pattern.p]\n\
         dnssec = {{ key-dir = 'keys', {dnssec} }}\n[policy.quick]\n{QUICK}"
    )
}

fn add_key(scratch: &Scratch, zone: &str) {
    run(scratch, &format!("key generate {zone} --key-dir keys --role ksk")).success();
}

#[test]
#[ignore = "needs strace"]
fn a_new_key_wakes_only_its_zone_and_our_own_writes_wake_none() {
    let scratch = Scratch::new();
    let text = many_zones(&scratch, 40, "generate = true");
    let daemon = traced(&scratch, "--seccomp-bpf -e trace=openat,getdents64", &text);
    // It reads the keys of each zone that is due.
    ctl(&daemon, "reload").success();
    let start = scratch.read("trace").len();

    scratch.write("zones/new.test.zone", zone_text("new.test", 1, ""));
    ctl(&daemon, "reload").success();
    assert_eq!(dnskeys(&daemon, "new.test"), 1);
    scratch.write("keys/notes.txt", "");
    add_key(&scratch, "z7.test");
    wait_until("the key is published", || dnskeys(&daemon, "z7.test") == 2);
    ctl(&daemon, "reload").success();

    let trace = scratch.read("trace").split_off(start);
    let zones = trace.split("/keys/K").skip(1).map(|rest| rest.split_once('+').unwrap().0);
    assert_eq!(BTreeSet::from_iter(zones), ["new.test.", "z7.test."].into());
    assert!(!trace.lines().any(|line| line.contains("getdents64") && line.contains("/keys>")));
}

#[test]
#[ignore = "needs strace"]
fn the_times_that_a_policy_writes_cause_no_listing() {
    for fault in ["", " -e inject=inotify_add_watch:error=ENOSPC"] {
        let scratch = Scratch::new();
        let text = many_zones(&scratch, 2, "policy = 'quick'");
        let options = format!("--seccomp-bpf -e trace=getdents64,inotify_add_watch{fault}");
        let daemon = traced(&scratch, &options, &text);
        let has_time = |name: &String| {
            name.ends_with(".key") && scratch.read(format!("keys/{name}")).contains("SyncPublish")
        };
        wait_until("the CDS", || {
            names_in(&scratch, "keys").into_iter().filter(has_time).count() == 2
        });
        ctl(&daemon, "resign z0.test").success();
        // The one listing, of the new and empty folder, takes two calls.
        let trace = scratch.read("trace");
        let calls = trace.lines().filter(|it| it.contains("getdents64(") && it.contains("/keys>"));
        assert_eq!(calls.count(), 2, "{trace}");
    }
}

#[test]
#[ignore = "needs strace"]
fn without_inotify_a_new_key_is_noticed_and_a_reload_finds_an_edit() {
    let scratch = Scratch::new();
    write_zone(&scratch, 300, "");
    let tag = generate(&scratch, "");
    let options =
        "--seccomp-bpf -e trace=inotify_add_watch -e inject=inotify_add_watch:error=ENOSPC";
    let daemon = traced(&scratch, options, &config("dnssec = { key-dir = 'keys' }"));
    assert!(scratch.read("trace").contains("INJECTED"));
    add_key(&scratch, ZONE);
    wait_until("the key is published", || dnskeys(&daemon, ZONE) == 2);
    ctl(&daemon, "reload").success();

    // The folder's time stays as it is.
    fs::write(scratch.join(key_file(tag, "private")), "Created: soon\n").unwrap();
    ctl(&daemon, "reload");
    ctl(&daemon, "zonestatus").says("`Created` is not");
}

#[test]
fn a_replaced_folder_a_flood_of_events_and_a_link_lose_no_change() {
    let scratch = Scratch::new();
    let daemon = Daemon::start(&scratch, &many_zones(&scratch, 2, "generate = true"));
    let is_well = || ctl(&daemon, "status --check").code == Some(0);
    let expect = |zone, count| wait_until("the key", || dnskeys(&daemon, zone) == count);

    fs::rename(scratch.join("keys"), scratch.join("away")).unwrap();
    wait_until("the keys are missed", || !is_well());
    scratch.run("cp", &["-a", "away", "copy"]).success();
    fs::rename(scratch.join("copy"), scratch.join("keys")).unwrap();
    ctl(&daemon, "reload").success();
    assert!(is_well());
    add_key(&scratch, "z0.test");
    expect("z0.test", 2);

    let limit = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap();
    let (a, b) = (scratch.write("keys/a", ""), scratch.join("keys/b"));
    daemon.signal(testkit::Signal::STOP);
    for _ in 0..=limit.trim().parse::<usize>().unwrap().min(1 << 20) / 4 {
        fs::rename(&a, &b).and_then(|()| fs::rename(&b, &a)).unwrap();
    }
    add_key(&scratch, "z1.test");
    daemon.signal(testkit::Signal::CONT);
    expect("z1.test", 2);

    run(&scratch, "key generate z1.test --key-dir elsewhere --role ksk").success();
    let names = names_in(&scratch, "elsewhere");
    for name in names.iter().rev() {
        symlink(scratch.join("elsewhere").join(name), scratch.join("keys").join(name)).unwrap();
    }
    expect("z1.test", 3);
    ctl(&daemon, "reload").success();
    fs::write(scratch.join("elsewhere").join(names.first().unwrap()), "").unwrap();
    ctl(&daemon, "reload");
    assert!(!is_well());
}
