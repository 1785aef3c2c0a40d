//! Work within a memory budget, its progress, and its interruption.

use std::fs;
use std::process::Stdio;

use serde_json::Value;
use testkit::{Daemon, Process, Scratch, Signal, binary, free_port, run, run_with_input};
use testkit::{wait_for, wait_until, zone_text};

const ZONE: &str = "[[zone]]\nname = 'tld'\nfile = 'tld.zone'\n";
const LEAST: [&str; 2] = ["--memory", "32MiB"];

/// About 20 MB of records, which the least budget must spill. They come in no order.
fn large_zone(serial: u32) -> String {
    let text = "x".repeat(250);
    let line = |n: u32| format!("h{} TXT {n} {text} {text} {text} {text}\n", n * 7919 % 19_000);
    zone_text("tld", serial, &(0..20_000).map(line).collect::<String>())
}

fn names_in(scratch: &Scratch, folder: &str) -> Vec<String> {
    let entries = fs::read_dir(scratch.join(folder)).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

fn status(daemon: &Daemon) -> Value {
    daemon.ctl(&["zonestatus", "--json"]).success().json()["zones"][0].take()
}

#[test]
fn a_pipe_within_the_least_budget_gives_the_image_of_the_file() {
    let (scratch, text) = (Scratch::new(), large_zone(1));
    scratch.write("tld.zone", &text);
    scratch.write("spill/kept", "");
    scratch.zonecast(&["compile", "tld.zone", "-o", "free.zdb"]).success();
    let piped = |args: &[&str]| {
        let mut command = scratch.command(binary());
        run_with_input(command.args(args).args(LEAST).args(["--spill-dir", "spill"]), &text)
    };
    piped(&["compile", "-", "-o", "bound.zdb"]).success();
    assert!(
        fs::read(scratch.join("free.zdb")).unwrap() == fs::read(scratch.join("bound.zdb")).unwrap()
    );
    piped(&["check", "-"]).success().says("20003 records");
    scratch.zonecast(&["key", "generate", "tld", "--key-dir", "keys"]).success();
    piped(&["sign", "-", "--key-dir", "keys", "--denial", "nsec3", "-o", "signed"]).success();
    scratch
        .zonecast(&[&["check", "signed", "--verify"], &LEAST[..]].concat())
        .success()
        .says("verified");
    assert_eq!(names_in(&scratch, "spill"), ["kept"]);
}

#[test]
fn a_budget_or_a_spill_folder_that_cannot_work_is_an_error() {
    let scratch = Scratch::new();
    scratch.write("tld.zone", large_zone(1));
    scratch.zonecast(&["check", "tld.zone", "--memory", "1MiB"]).exits(2).says("at least 32MiB");
    scratch
        .zonecast(&["check", "tld.zone", "--spill-dir", "gone"])
        .exits(1)
        .says("spill file in gone");
    let mut check = scratch.command(binary());
    check.args(["check", "tld.zone"]).env("TMPDIR", "gone");
    run(&mut check).success();
    run(check.args(LEAST)).exits(1).says("spill file in gone");
    scratch.write("other.zone", zone_text("other", 1, ""));
    scratch.write("twice.zone", large_zone(1) + &large_zone(1).replace("\nh", "\ng"));
    scratch.zonecast(&["compile", "twice.zone", "-o", "old.zdb"]).success();
    let mut compile = scratch.command("sh");
    compile.args(["-c", "ulimit -f 1000; trap '' XFSZ; exec \"$@\"", "sh"]).arg(binary());
    compile.args(["compile", "other.zone", "-o", "old.zdb"]).args(LEAST);
    run(&mut compile).exits(1).says("the old image cannot be read");
    scratch.write("small.toml", "server.compile-memory = '1MiB'");
    scratch.zonecast(&["check", "--config", "small.toml"]).exits(1).says("at least 32MiB");
}

#[test]
fn size_tells_what_a_budget_spills_and_has_no_table_for_no_zones() {
    let scratch = Scratch::new();
    scratch.write("tld.zone", large_zone(1));
    let size = |budget: &str| {
        scratch.zonecast(&["size", "tld.zone", "--json", "--memory", budget]).success().json()
    };
    let bound = size(LEAST[1]);
    assert!(bound["peaks"]["compile"]["spill_bytes"].as_u64() > Some(20_000_000));
    let enough = bound["budget"]["unspilled_bytes"].to_string();
    assert_eq!(size(&enough)["peaks"]["compile"]["spill_bytes"], 0);
    let mut check = scratch.command(binary());
    run(check.args(["check", "tld.zone", "--memory", &enough]).env("TMPDIR", "gone")).success();

    scratch.write("empty.toml", "");
    let none = scratch.zonecast(&["size", "--config", "empty.toml"]).success();
    assert_eq!(none.stdout, "0 zones, 0 records\n");
}

#[test]
fn a_signal_leaves_the_old_output_and_no_other_file() {
    let scratch = Scratch::new();
    scratch.write("tld.zone", zone_text("tld", 1, ""));
    fs::create_dir(scratch.join("out")).unwrap();
    scratch.zonecast(&["compile", "tld.zone", "-o", "out/tld.zdb"]).success();
    let old = fs::read(scratch.join("out/tld.zdb")).unwrap();
    scratch.write("tld.zone", zone_text("tld", 2, "$GENERATE 1-300000 h$ NS ns$.example."));
    let mut compile = scratch.command(binary());
    compile.args(["compile", "tld.zone", "-o", "out/tld.zdb"]).stdin(Stdio::null());
    let process = Process::spawn(&mut compile, scratch.join("log"));
    wait_until("the temporary file", || names_in(&scratch, "out").len() > 1);
    process.signal(Signal::TERM);
    assert_eq!(process.wait_for_exit().code(), None);
    assert_eq!(names_in(&scratch, "out"), ["tld.zdb"]);
    assert!(fs::read(scratch.join("out/tld.zdb")).unwrap() == old);
}

#[test]
fn a_primary_and_its_secondary_serve_within_the_least_budget() {
    let ([ours, theirs], budget) =
        ([(); 2].map(|()| Scratch::new()), "server.compile-memory = '32MiB'\n");
    ours.write("tld.zone", large_zone(1));
    let primary =
        Daemon::start(&ours, &format!("{budget}{ZONE}allow-transfer = [{{ from = '127.0.0.1' }}]"));
    let from = format!("primaries = [{{ address = '127.0.0.1:{}' }}]", primary.port());
    let secondary = Daemon::start(&theirs, &format!("{budget}[[zone]]\nname = 'tld'\n{from}"));
    secondary.client().wait_for_serial("tld", 1);
    let [sent, received] = [&primary, &secondary].map(|it| it.ctl(&["digest"]).success().stdout);
    assert_eq!((sent, &status(&secondary)["records"]), (received, &20_003.into()));
}

#[test]
fn long_work_shows_even_at_the_start_and_can_be_cancelled() {
    let scratch = Scratch::new();
    let write = |serial, names| {
        scratch
            .write("tld.zone", zone_text("tld", serial, &format!("$GENERATE 1-{names} h$ TXT x")))
    };
    write(1, 50_000);
    let config = format!("{ZONE}dnssec = {{ generate = true, algorithm = 'rsasha256' }}");
    let daemon = Daemon::launch(scratch.command(binary()), &scratch, free_port(), &config);
    let cancel_signing = || {
        let is_signing = |it: &Value| it["phase"] == "signing";
        let progress =
            wait_for("signing", || Some(status(&daemon)["progress"].take()).filter(is_signing));
        assert!(progress["task"] == "load" && progress["percent"].as_u64().unwrap() < 100);
        daemon.ctl(&["cancel", "tld"]).success().says("cancelled: tld.");
    };
    cancel_signing();
    daemon.wait_for_log("is ready");
    assert_eq!(status(&daemon)["state"], "unavailable");

    write(2, 1);
    daemon.ctl(&["reload"]).success();
    write(3, 50_000);
    std::thread::scope(|scope| {
        scope.spawn(cancel_signing);
        daemon.ctl(&["reload"]).exits(1).says("interrupted");
    });
    let after = status(&daemon);
    assert!(after["state"] == "stale" && after["progress"].is_null(), "{after}");
    assert_eq!(daemon.ask("h1.tld", "TXT").data(), ["x"]);
    daemon.ctl(&["cancel", "tld"]).exits(1).says("no long work");
}
