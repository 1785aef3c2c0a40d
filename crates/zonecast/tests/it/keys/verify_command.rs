//! `verify-command`, for each cause of a new version.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{fs, thread};

use testkit::{Daemon, ResponseCode, Scratch, tsig_table, wait_for, wait_until, zone_text};

use super::{QUICK, config, ctl, logged, only, published, signers, status, write_zone};
use crate::signing::ZONE;
use crate::transfers::update::{add, update};

/// It rejects a zone with the word `bad`, and obeys the files `reject` and `hang`.
const CHECKER: &str = r#"cd "$(dirname "$0")"
cat > "seen-$ZONECAST_ZONE"
echo "$ZONECAST_ZONE $ZONECAST_OLD_SERIAL>$ZONECAST_SERIAL $ZONECAST_CAUSE" >> runs
if [ -e hang ]; then echo $$ >> hanging; exec sleep 100; fi
if [ -e reject ] || grep -q bad "seen-$ZONECAST_ZONE"; then seq 50000; echo 'not so' >&2; exit 3; fi
"#;

fn checker(scratch: &Scratch) -> String {
    format!("verify-command = ['sh', '{}']\n", scratch.write("checker", CHECKER).display())
}

fn lines(scratch: &Scratch, file: &str) -> Vec<String> {
    fs::read_to_string(scratch.join(file)).unwrap_or_default().lines().map(Into::into).collect()
}

fn remove(scratch: &Scratch, file: &str) {
    fs::remove_file(scratch.join(file)).unwrap();
}

fn start(scratch: &Scratch, keys: &str) -> Daemon {
    write_zone(scratch, 1, "");
    let keys = format!("allow-update = [{{ key = 'xfr' }}]\n{}{keys}\n", checker(scratch));
    let daemon = Daemon::start(scratch, &(config(&keys) + &tsig_table()));
    daemon.client().wait_for_serial(ZONE, 1);
    daemon
}

fn has(daemon: &Daemon, label: &str) -> bool {
    !daemon.ask(&format!("{label}.{ZONE}"), "TXT").data().is_empty()
}

#[track_caller]
fn wait_until_held(daemon: &Daemon, cause: &str) {
    wait_until("the hold", || status(daemon)["state"] == "held");
    let problem = status(daemon)["problem"].to_string();
    assert!(problem.contains(cause) && problem.ends_with("50000 not so\""), "{problem}");
    ctl(daemon, "status --check").exits(1);
}

#[test]
fn a_rejected_file_is_held_and_judged_once() {
    let scratch = Scratch::new();
    let daemon = start(&scratch, "dnssec = { policy = 'default' }");
    assert_eq!(scratch.read("seen-example.org."), ctl(&daemon, "dump example.org").stdout);
    assert!(scratch.read("seen-example.org.").contains("RRSIG"));
    write_zone(&scratch, 1, "; only a comment");
    ctl(&daemon, "reload").success();

    write_zone(&scratch, 1, "a TXT bad");
    for _ in 0..2 {
        ctl(&daemon, "reload").exits(1).says("exit status: 3").says("ctl approve");
    }
    wait_until_held(&daemon, "serial 2 (file)");
    assert!(!has(&daemon, "a"));
    assert_eq!(lines(&scratch, "runs"), ["example.org. >1 file", "example.org. 1>2 file"]);
    ctl(&daemon, "reload --force").exits(1);
    ctl(&daemon, "approve").success();
    assert!(has(&daemon, "a"));
    assert_eq!(lines(&scratch, "runs").len(), 3);
    ctl(&daemon, "status --check").success();
}

#[test]
fn approving_a_loss_does_not_skip_the_command() {
    let scratch = Scratch::new();
    let daemon = start(&scratch, "max-shrink = '10%'");
    scratch.write("zone", "$ORIGIN example.org.\n@ 1 SOA ns h 2 1 1 1 1\n@ 1 NS bad.example.\n");
    ctl(&daemon, "reload").exits(1).says("max-shrink");
    ctl(&daemon, "approve example.org").exits(1).says("not so");
    ctl(&daemon, "approve example.org").success();
    assert_eq!(daemon.client().serial(ZONE), Some(2));
}

#[test]
fn a_rejected_update_is_refused_and_cannot_be_approved() {
    let scratch = Scratch::new();
    let daemon = start(&scratch, "");
    assert_eq!(update(&daemon, &[add("a TXT bad")]), ResponseCode::Refused);
    daemon.wait_for_log("not so");
    ctl(&daemon, "approve example.org").exits(1).says("no version of the zone is held");
    assert_eq!(update(&daemon, &[add("b TXT good")]), ResponseCode::NoError);
    assert!(has(&daemon, "b") && !has(&daemon, "a"));
    ctl(&daemon, "status --check").success();
}

#[test]
fn a_rejected_undo_is_held_until_a_later_version_comes() {
    let scratch = Scratch::new();
    let daemon = start(&scratch, "");
    assert_eq!(update(&daemon, &[add("a TXT one")]), ResponseCode::NoError);
    scratch.write("reject", "");
    ctl(&daemon, "rollback example.org").exits(1);
    wait_until_held(&daemon, "(rollback)");
    remove(&scratch, "reject");
    assert_eq!(update(&daemon, &[add("b TXT two")]), ResponseCode::NoError);
    ctl(&daemon, "approve example.org").exits(1);

    scratch.write("reject", "");
    ctl(&daemon, "rollback example.org").exits(1);
    ctl(&daemon, "approve example.org").success();
    assert!(has(&daemon, "a") && !has(&daemon, "b"));
    ctl(&daemon, "status --check").success();
}

#[test]
fn a_rejected_key_step_stores_nothing_and_is_tried_again() {
    let scratch = Scratch::new();
    let policy =
        format!("dnssec = {{ policy = 'p', key-dir = 'keys' }}\n[policy.p]\n{QUICK}keys = 'split'");
    let daemon = start(&scratch, &policy);
    let stored = || {
        let files = fs::read_dir(scratch.join("keys")).unwrap().map(|it| it.unwrap().path());
        (files.filter(|it| it.extension() == Some("key".as_ref())).count(), published(&daemon))
    };
    wait_until("the CDS", || !daemon.ask(ZONE, "CDS").data().is_empty());
    let (before, old) = (stored(), only(signers(&daemon, "A")));
    scratch.write("reject", "");
    ctl(&daemon, "rollover example.org zsk").exits(1).says("not so");
    assert_eq!(stored(), before);

    ctl(&daemon, "approve example.org").success();
    assert_eq!(published(&daemon).len(), 3);
    wait_until_held(&daemon, "(signer)");
    let (steps, runs) = (logged(&scratch), lines(&scratch, "runs").len());
    wait_until("another try", || lines(&scratch, "runs").len() > runs);
    assert_eq!((logged(&scratch), only(signers(&daemon, "A"))), (steps, old));
    let serial = daemon.client().serial(ZONE);
    ctl(&daemon, "approve").success();
    assert!(daemon.client().serial(ZONE) > serial);
    remove(&scratch, "reject");
    wait_until("the rollover", || !published(&daemon).contains(&old));
    ctl(&daemon, "status --check").success();
}

#[test]
fn a_rejected_transfer_is_judged_again_only_by_another_command() {
    let scratch = [Scratch::new(), Scratch::new()];
    write_zone(&scratch[0], 1, "");
    let primary = Daemon::start(&scratch[0], &config(""));
    let zone = format!("[[zone]]\nname = '{ZONE}'\nprimaries = ['127.0.0.1:{}']\n", primary.port());
    let secondary = Daemon::start(&scratch[1], &format!("{zone}{}", checker(&scratch[1])));
    secondary.client().wait_for_serial(ZONE, 1);
    write_zone(&scratch[0], 1, "a TXT bad");
    ctl(&primary, "reload").success();
    for _ in 0..2 {
        ctl(&secondary, "transfer example.org");
        wait_until_held(&secondary, "serial 2 (transfer)");
    }
    assert_eq!(lines(&scratch[1], "runs").len(), 2);
    secondary.configure(&format!("{zone}verify-command = ['true']"));
    ctl(&secondary, "reconfig").success();
    secondary.client().wait_for_serial(ZONE, 2);
}

#[test]
fn a_hanging_command_holds_up_no_other_zone_no_upgrade_and_no_stop() {
    let scratch = Scratch::new();
    let write = |name: &str, serial| {
        let folder = if name == "plain.test" { "plain" } else { "checked" };
        scratch.write(format!("{folder}/{name}.zone"), zone_text(name, serial, ""))
    };
    ["a.test", "b.test", "c.test", "plain.test"].iter().for_each(|name| _ = write(name, 1));
    let sources =
        |keys: &str| format!("[[source]]\npath = 'plain'\n[[source]]\npath = 'checked'\n{keys}");
    let hanging = |count| {
        wait_for("the commands", || Some(lines(&scratch, "hanging")).filter(|it| it.len() >= count))
    };
    let are_gone = |pids: &[String]| pids.iter().all(|pid| !Path::new("/proc").join(pid).exists());
    scratch.write("hang", "");
    let mut daemon = Daemon::start(&scratch, &sources(&checker(&scratch)));
    assert_eq!(daemon.client().serial("plain.test"), Some(1));
    let first = hanging(3);
    ctl(&daemon, "upgrade").success();
    assert!(are_gone(&first));
    hanging(6);

    thread::scope(|scope| {
        for serial in [2, 3] {
            write("plain.test", serial);
            scratch.write("checked/b.test.zone", zone_text("b.test", 1, "www A mistake"));
            scope.spawn(|| ctl(&daemon, "reload"));
            daemon.client().wait_for_serial("plain.test", serial);
        }
        write("b.test", 1);
        daemon.configure(&sources("verify-command = ['true']"));
        ctl(&daemon, "reconfig").success();
    });
    daemon.client().wait_for_serial("c.test", 1);

    daemon.configure(&sources(&checker(&scratch)));
    ctl(&daemon, "stop").success();
    wait_until("the stop", || !daemon.is_running());
    remove(&scratch, "hanging");
    write("a.test", 2);
    daemon.restart();
    let last = hanging(1);
    assert_eq!(daemon.client().serial("a.test"), Some(1));
    assert!(daemon.stop().success() && are_gone(&last));
}

#[test]
fn a_command_that_is_late_or_missing_holds_the_version() {
    let scratch = Scratch::new();
    let daemon = start(&scratch, "verify-timeout = 2");
    scratch.write("hang", "");
    assert_eq!(update(&daemon, &[add("a TXT late")]), ResponseCode::ServFail);
    write_zone(&scratch, 1, "b TXT late");
    ctl(&daemon, "reload").exits(1).says("was stopped after 2s");
    daemon.configure(&config("verify-command = ['./missing']"));
    ctl(&daemon, "reconfig").exits(1).says("cannot run");
    assert_eq!(status(&daemon)["state"], "held");
    daemon.configure(&config(
        "pattern = 'p'\nverify-command = []\n[pattern.p]\nverify-command = ['false']",
    ));
    ctl(&daemon, "reconfig").success();
    assert!(has(&daemon, "b") && !has(&daemon, "a"));
}

#[test]
fn a_process_that_keeps_the_pipes_open_is_not_waited_for() {
    let scratch = Scratch::new();
    write_zone(&scratch, 1, "$GENERATE 1-20000 h$ TXT more-than-a-pipe-holds");
    // It leaves the command's group, and ends once the test has removed its folder.
    let script = "exec 3<&0; setsid sh -c 'touch left; while [ -e \"$HOME/left\" ]; do sleep 1; done' &\n\
                  until [ -e left ]; do sleep 0.1; done";
    scratch.write("checker", script);
    let daemon = Daemon::start(&scratch, &config("verify-command = ['sh', 'checker']"));
    daemon.client().wait_for_serial(ZONE, 1);
}

#[test]
fn check_finds_a_program_that_cannot_run_and_runs_none() {
    let scratch = Scratch::new();
    write_zone(&scratch, 1, "");
    let check = |keys: &str| {
        scratch.write("c.toml", format!("[server]\nlisten = ['127.0.0.1']\n{}", config(keys)));
        scratch.zonecast(&["check", "--config", "c.toml"])
    };
    let program = scratch.write("program", "#!/bin/sh\ntouch ran");
    check("verify-command = ['./program']").exits(1).says("not executable");
    check("verify-command = ['sh -c true']").exits(1).says("in PATH");
    check("dnssec = { policy = 'default', ds-command = ['./none'] }")
        .exits(1)
        .says("`ds-command` cannot run");
    check("verify-command = 'true'").exits(1).says("a command is a list");
    check("verify-timeout = 0").exits(1).says("a second or more");
    fs::set_permissions(program, fs::Permissions::from_mode(0o755)).unwrap();
    check("verify-command = ['./program']").success();
    check("verify-command = ['sh']").success();
    assert!(!scratch.join("ran").exists());
}

#[test]
#[ignore = "needs ldns-verify-zone, dnssec-verify and kzonecheck"]
fn the_checkers_of_the_manual_pass_a_good_zone_and_hold_a_forged_one() {
    let manual = include_str!("../../../../../docs/verifying.md");
    let commands =
        Vec::from_iter(manual.lines().filter(|it| it.starts_with("verify-command = [\"")));
    assert_eq!(commands.len(), 3);
    for command in commands {
        let scratch = Scratch::new();
        write_zone(&scratch, 300, "");
        let keys = format!("{command}\ndnssec = {{ policy = 'default' }}\nzonemd = 'generate'");
        let signer = Daemon::start(&scratch, &config(&keys));
        wait_until("the verdict", || status(&signer)["problem"] != "no version has come yet");
        ctl(&signer, "status --check").success();

        let (signed, scratch) = (ctl(&signer, "dump example.org").stdout, Scratch::new());
        scratch.write("zone", &signed);
        let daemon = Daemon::start(
            &scratch,
            &config(&format!("{command}\nmax-shrink = 'off'\nserial = 'file'")),
        );
        daemon.client().wait_for_serial(ZONE, 1);
        scratch.write("zone", signed.replace("192.0.2.1", "192.0.2.66"));
        println!("{}", ctl(&daemon, "reload").exits(1).says("ended with exit status").stderr);
    }
}
