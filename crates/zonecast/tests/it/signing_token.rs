//! Keys in a PKCS#11 token: SoftHSM2, with a store of its own for each test.

use std::fs;

use testkit::{Daemon, Output, Scratch, binary, free_port, wait_until, zone_text};

use crate::signing::ZONE;
use crate::signing_daemon::{config, verified, write_zone};

const HSM: &str =
    "[hsm.main]\nmodule = '/usr/lib/softhsm/libsofthsm2.so'\ntoken = 'zones'\npin-file = 'pin'";

pub(crate) fn command(
    scratch: &Scratch,
    program: impl AsRef<std::path::Path>,
) -> std::process::Command {
    let mut command = scratch.command(program);
    command.env("SOFTHSM2_CONF", scratch.join("softhsm.conf"));
    command
}

pub(crate) fn run(scratch: &Scratch, line: &str) -> Output {
    testkit::run(command(scratch, binary()).args(line.split_whitespace()))
}

pub(crate) fn with_token() -> Scratch {
    let scratch = Scratch::new();
    fs::create_dir(scratch.join("tokens")).unwrap();
    scratch.write(
        "softhsm.conf",
        format!("directories.tokendir = {}\n", scratch.join("tokens").display()),
    );
    scratch.write("pin", "1234\n");
    let arguments = "--init-token --free --label zones --pin 1234 --so-pin 5678".split(' ');
    testkit::run(command(&scratch, "softhsm2-util").args(arguments)).success();
    write_zone(&scratch, 1);
    scratch
}

/// The `[hsm.main]` table for a module whose faults `faulty_token.c` describes.
pub(crate) fn faulty_hsm(scratch: &Scratch) -> String {
    scratch.write("module.c", include_str!("faulty_token.c"));
    scratch.write("calls", "");
    scratch.run("cc", &["-shared", "-fPIC", "-o", "module.so", "module.c"]).success();
    HSM.replace("/usr/lib/softhsm/libsofthsm2.so", scratch.join("module.so").to_str().unwrap())
}

fn with_faulty_token() -> Scratch {
    let scratch = with_token();
    let hsm = faulty_hsm(&scratch);
    scratch
        .write("config", config(&format!("dnssec = {{ hsm = 'main', key-dir = 'keys' }}\n{hsm}")));
    scratch
}

#[test]
#[ignore = "needs SoftHSM2"]
fn keys_of_every_algorithm_are_made_in_the_token_and_sign_there() {
    let scratch = with_token();
    scratch
        .write("config", config(&format!("dnssec = {{ hsm = 'main', key-dir = 'keys' }}\n{HSM}")));
    scratch.write("zone", scratch.read("zone") + "$GENERATE 1-40 host$ NS ns\n");
    for algorithm in
        ["ecdsap256sha256", "ecdsap384sha384", "ed25519", "ed448", "rsasha256", "rsasha512"]
    {
        let key = run(
            &scratch,
            &format!("key generate {ZONE} --config config --algorithm {algorithm} --json"),
        )
        .success();
        let private =
            scratch.read(key.json()["file"].as_str().unwrap().replace(".key", ".private"));
        assert!(
            private.contains("Label: ")
                && !private.contains("PrivateKey")
                && !private.contains("Prime")
        );
    }
    let sign = "sign zone --config config -o signed";
    run(&scratch, sign).success().says("on 16 threads");
    run(&scratch, "check signed --verify").success();
    run(&scratch, &format!("{sign} --denial nsec3")).success();
    run(&scratch, "check signed --verify").success();
    run(&scratch, "sign zone --key-dir keys -o signed").exits(1).says("held in an HSM");
    let server = "[server]\nlisten = ['127.0.0.1']\n";
    scratch.write("whole", server.to_owned() + &scratch.read("config"));
    run(&scratch, "check --config whole").success();
    scratch.write("pin", "4321");
    run(&scratch, "check --config whole").exits(1).says("the PIN in");
    run(&scratch, sign).exits(1).says("the PIN in");
}

#[test]
#[ignore = "needs SoftHSM2"]
fn the_daemon_keeps_serving_while_the_token_is_away_and_reconnects() {
    let scratch = with_token();
    let settings = config(&format!("dnssec = {{ hsm = 'main', generate = true }}\n{HSM}"));
    let daemon = Daemon::launch(command(&scratch, binary()), &scratch, free_port(), &settings);
    daemon.client().wait_for_serial(ZONE, 1);
    let before = verified(&scratch, &daemon);

    fs::rename(scratch.join("tokens"), scratch.join("away")).unwrap();
    write_zone(&scratch, 2);
    daemon.ctl(&["reload"]).exits(1).says("token `zones`");
    daemon.ctl(&["status", "--check"]).exits(1);
    assert_eq!(verified(&scratch, &daemon), before);

    fs::rename(scratch.join("away"), scratch.join("tokens")).unwrap();
    wait_until("signing recovers", || daemon.ctl(&["status", "--check"]).code == Some(0));
    assert!(verified(&scratch, &daemon).contains("192.0.2.2"));
}

#[test]
#[ignore = "needs SoftHSM2"]
fn a_signature_that_hangs_fails_only_its_zone_until_the_token_answers() {
    let scratch = with_token();
    let hsm = faulty_hsm(&scratch);
    let other = "[[zone]]\nname = 'example.net'\nfile = 'other'\ndnssec = { generate = true }";
    let write_other = |serial| scratch.write("other", zone_text("example.net", serial, ""));
    write_other(1);
    let settings = config(&format!("dnssec = {{ hsm = 'main', generate = true }}\n{other}\n{hsm}"));
    let daemon = Daemon::launch(command(&scratch, binary()), &scratch, free_port(), &settings);
    daemon.client().wait_for_serial(ZONE, 1);
    let before = verified(&scratch, &daemon);

    scratch.write("hang", "");
    write_zone(&scratch, 2);
    daemon.ctl(&["reload"]).exits(1).says("token `zones`: it has not answered within 10 s");
    daemon.ctl(&["reload"]).exits(1).says("an earlier call to it has not returned");
    daemon.ctl(&["status", "--check"]).exits(1);
    assert_eq!(verified(&scratch, &daemon), before);
    write_other(20);
    daemon.ctl(&["reload", "example.net"]).success();
    assert_eq!(daemon.client().serial("example.net"), Some(20));

    fs::remove_file(scratch.join("hang")).unwrap();
    wait_until("signing recovers", || daemon.ctl(&["reload"]).code == Some(0));
    assert!(verified(&scratch, &daemon).contains("192.0.2.2"));
}

#[test]
#[ignore = "needs SoftHSM2"]
fn a_check_tries_the_label_and_the_pin_and_shows_no_pin() {
    let scratch = with_token();
    let check = |label: &str, pin: &str| {
        let zone = config(&format!("dnssec = {{ hsm = 'main', generate = true }}\n{HSM}"));
        let server = "[server]\nlisten = ['127.0.0.1']\nstate-dir = 'state'\n";
        scratch.write("config", format!("{server}{}", zone.replace("'zones'", label)));
        scratch.write("pin", pin);
        run(&scratch, "check --config config")
    };
    check("'zones'", "1234").success();
    check("'zones'", "0000").exits(1).says("is wrong");
    check("'zoens'", "1234").exits(1).says("token `zoens`: the module has no token");
    for (label, pin) in [("'987654'", "1234"), ("'hunter2'", "hunter2\n")] {
        check(label, pin).exits(1).says("token `...`");
        run(&scratch, &format!("key generate {ZONE} --config config")).exits(1).says("token `...`");
    }
}

#[test]
#[ignore = "needs SoftHSM2"]
fn generated_keys_can_only_sign() {
    let scratch = with_faulty_token();
    for algorithm in ["ecdsap256sha256", "ed448", "rsasha256"] {
        run(&scratch, &format!("key generate {ZONE} --config config --algorithm {algorithm}"))
            .success();
    }
    assert_eq!(scratch.read("calls"), "sign=1 decrypt=0 unwrap=0 derive=0\n".repeat(3));
}

#[test]
#[ignore = "needs SoftHSM2"]
fn a_token_with_few_sessions_or_write_protection_signs() {
    let scratch = with_faulty_token();
    let generate = format!("key generate {ZONE} --config config");
    let sign = "sign zone --config config -o signed";
    scratch.write("zone", scratch.read("zone") + "$GENERATE 1-2000 host$ NS ns\n");
    scratch.write("sessions", "1");
    run(&scratch, &generate).success();
    scratch.write("protected", "");
    run(&scratch, &generate).exits(1).says("write-protected");
    for sessions in ["4", "1"] {
        scratch.write("sessions", sessions);
        scratch.write("calls", "");
        run(&scratch, sign).success().says("on 16 threads");
        run(&scratch, "check signed --verify").success();
        fs::remove_file(scratch.join("signed")).unwrap();
        assert!(!scratch.read("calls").contains("finalize"));
    }
    assert!(scratch.read("calls").contains("session refused"));
    scratch.write("sessions", "0");
    run(&scratch, &generate).exits(1).says("it allows no more sessions");
}

#[test]
#[ignore = "needs SoftHSM2"]
fn only_a_lost_token_restarts_the_module() {
    let scratch = with_faulty_token();
    run(&scratch, &format!("key generate {ZONE} --config config")).success();
    scratch.write("zone", scratch.read("zone") + "$GENERATE 1-200 host$ NS ns\n");
    let restarts = |fault: &str, code: &str| {
        scratch.write("calls", "");
        scratch.write(fault, code);
        run(&scratch, "sign zone --config config -o signed").success();
        run(&scratch, "check signed --verify").success();
        fs::remove_file(scratch.join("signed")).unwrap();
        assert!(!scratch.join(fault).exists());
        scratch.read("calls").matches("finalize").count()
    };
    // CKR_FUNCTION_FAILED, CKR_DEVICE_ERROR, CKR_SESSION_HANDLE_INVALID, CKR_USER_NOT_LOGGED_IN.
    for code in ["0x6", "0x30", "0xb3", "0x101"] {
        assert_eq!(restarts("fail-once", code), 0, "{code}");
    }
    // CKR_CRYPTOKI_NOT_INITIALIZED.
    assert_eq!(restarts("fail-once", "0x190"), 1);
    assert_eq!(restarts("lost", ""), 1);
}

#[test]
#[ignore = "needs SoftHSM2"]
fn a_missing_token_leaves_the_other_tokens_of_its_module_alone() {
    let scratch = with_token();
    let hsm = faulty_hsm(&scratch);
    let absent = hsm.replace("hsm.main", "hsm.absent").replace("'zones'", "'absent'");
    let settings =
        config(&format!("dnssec = {{ hsm = 'main', generate = true }}\n{hsm}\n{absent}"));
    let other = "[[zone]]\nname = 'example.net'\nfile = 'other'\n\
        dnssec = { hsm = 'absent', generate = true }";
    scratch.write("other", zone_text("example.net", 1, ""));
    let settings = format!("{settings}\n{other}");
    let daemon = Daemon::launch(command(&scratch, binary()), &scratch, free_port(), &settings);
    daemon.client().wait_for_serial(ZONE, 1);
    write_zone(&scratch, 2);
    daemon.ctl(&["reload", ZONE]).success();

    scratch.write("calls", "");
    for _ in 0..3 {
        daemon.ctl(&["reload", "example.net"]).exits(1).says("no token of this label");
    }
    // On a very slow machine, the one restart of a minute may fall here.
    assert!(scratch.read("calls").matches("finalize").count() <= 1);
    write_zone(&scratch, 3);
    daemon.ctl(&["reload", ZONE]).success();
    assert!(verified(&scratch, &daemon).contains("192.0.2.3"));
}
