//! A wall clock that is a month ahead, and comes back.

use std::time::SystemTime;

use testkit::{Daemon, FakeClock, Scratch, binary, free_port, run, wait_until};

use super::{QUICK, config, ctl, logged, only, published, signers, status, write_zone};
use crate::signing::ZONE;

const MONTH: u32 = 30;
/// Its waits take hours.
const SLOW: &str = "keys = 'split'";

fn start(scratch: &Scratch, clock: &FakeClock, policy: &str) -> Daemon {
    let config = config(&format!("dnssec = {{ policy = 'p' }}\n[policy.p]\n{policy}"));
    let daemon =
        Daemon::launch(clock.apply_to(scratch.command(binary())), scratch, free_port(), &config);
    wait_until("the zone", || daemon.client().serial(ZONE).is_some());
    daemon
}

/// More than one batch of renewals signs.
fn many_records() -> String {
    String::from_iter((0..600).map(|n| format!("h{n} TXT x\n")))
}

/// A daemon at the right time, whose new ZSK waits for caches.
fn start_in_a_rollover(scratch: &Scratch, clock: &FakeClock) -> Daemon {
    write_zone(scratch, 300, &many_records());
    let daemon = start(scratch, clock, SLOW);
    ctl(&daemon, "rollover example.org zsk").success();
    wait_until("the wait", || status(&daemon)["waits_for"].to_string().contains("caches"));
    daemon
}

/// Whether all signatures are good, so many days from the true time.
fn is_valid_in(days: u32, scratch: &Scratch, daemon: &Daemon) -> bool {
    scratch.write("dump", ctl(daemon, "dump example.org").success().stdout);
    let clock = FakeClock::ahead_by(days);
    let output = run(clock.apply_to(scratch.command(binary())).args(["check", "dump", "--verify"]));
    assert!(output.code == Some(0) || output.stderr.contains("is not valid before"), "{output:?}");
    output.code == Some(0)
}

/// The key log, without the start of a wait.
fn steps(scratch: &Scratch) -> Vec<String> {
    let steps = logged(scratch).into_iter().map(|it| it.0);
    steps.filter(|step| step != "propagated").collect()
}

#[track_caller]
fn assert_next_step_is_within_hours(daemon: &Daemon) {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    wait_until("a next step within hours", || {
        let at = status(daemon)["next_key_step_at"].as_u64();
        at.is_some_and(|at| (now + 1800..now + 3 * 3600).contains(&at))
    });
}

fn says_of_clock(daemon: &Daemon, direction: &str) -> bool {
    let output = ctl(daemon, "status --check");
    let text = output.stdout + &output.stderr;
    output.code == Some(1) && text.contains(&format!("the clock has jumped {direction} by"))
}

#[test]
#[ignore = "needs libfaketime"]
fn a_jump_ahead_takes_no_key_step_and_leaves_no_signature_from_the_future() {
    let (scratch, clock) = (Scratch::new(), FakeClock::ahead_by(0));
    let daemon = start_in_a_rollover(&scratch, &clock);
    let before = steps(&scratch);
    clock.set_ahead_by(MONTH);
    daemon.wait_for_log("the clock has jumped ahead");
    assert!(says_of_clock(&daemon, "ahead"));
    write_zone(&scratch, 300, &(many_records() + "new A 192.0.2.2"));
    ctl(&daemon, "reload").success();
    ctl(&daemon, "resign example.org").success();
    assert_eq!(daemon.ask("new.example.org", "A").data(), ["192.0.2.2"]);
    assert!(is_valid_in(0, &scratch, &daemon));

    clock.set_ahead_by(0);
    wait_until("the problem ends", || ctl(&daemon, "status --check").code == Some(0));
    assert_next_step_is_within_hours(&daemon);
    assert!(is_valid_in(0, &scratch, &daemon));
    assert_eq!(steps(&scratch), before);
    daemon.stop();
}

#[test]
#[ignore = "needs libfaketime"]
fn a_start_a_month_ahead_ends_no_wait_and_its_signatures_are_replaced_at_the_next() {
    let (scratch, clock) = (Scratch::new(), FakeClock::ahead_by(0));
    start_in_a_rollover(&scratch, &clock).stop();
    let before = steps(&scratch);
    clock.set_ahead_by(MONTH);
    let daemon = start(&scratch, &clock, SLOW);
    ctl(&daemon, "reload example.org").success();
    assert!(!is_valid_in(0, &scratch, &daemon) && is_valid_in(MONTH, &scratch, &daemon));
    assert_eq!(steps(&scratch), before);
    daemon.stop();

    clock.set_ahead_by(0);
    let daemon = start(&scratch, &clock, SLOW);
    assert!(is_valid_in(0, &scratch, &daemon));
    daemon.wait_for_log("which is in the future");
    ctl(&daemon, "status --check").success();
    assert_next_step_is_within_hours(&daemon);
    assert_eq!(steps(&scratch), before);
    daemon.stop();
}

#[test]
#[ignore = "needs libfaketime"]
fn keys_that_were_made_a_month_ahead_sign_and_roll_once_the_clock_is_mended() {
    let (scratch, clock) = (Scratch::new(), FakeClock::ahead_by(MONTH));
    write_zone(&scratch, 1, &many_records());
    let daemon = start(&scratch, &clock, &format!("{QUICK}{SLOW}"));
    let old = only(signers(&daemon, "A"));
    assert!(!is_valid_in(0, &scratch, &daemon));
    clock.set_ahead_by(0);
    wait_until("good signatures", || is_valid_in(0, &scratch, &daemon));
    // Nobody has said yet which of the two times is right.
    assert!(says_of_clock(&daemon, "back") && is_valid_in(MONTH, &scratch, &daemon));

    ctl(&daemon, "approve").success();
    ctl(&daemon, "status --check").success();
    ctl(&daemon, "rollover example.org zsk").success();
    wait_until("the old ZSK is gone", || !published(&daemon).contains(&old));
    assert!(is_valid_in(0, &scratch, &daemon));
    daemon.stop();
}
