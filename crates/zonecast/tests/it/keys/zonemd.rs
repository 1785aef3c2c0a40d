//! `zonemd = "require"` and `zonemd = "generate"`.

use testkit::{Daemon, ResponseCode, Scratch, tsig_table, zone_text};

use super::{config, ctl, write_zone};
use crate::signing::ZONE;
use crate::transfers::update::{add, update};

const GENERATE: &str = "zonemd = 'generate'\n";
const REQUIRE: &str = "zonemd = 'require'\n";
const SIGNED: &str = "dnssec = { generate = true }\n";

fn updatable(keys: &str) -> String {
    config(&format!("allow-update = [{{ key = 'xfr' }}]\n{keys}")) + &tsig_table()
}

fn secondary_of(primary: &Daemon, keys: &str) -> String {
    format!("[[zone]]\nname = '{ZONE}'\nprimaries = ['127.0.0.1:{}']\n{keys}", primary.port())
}

fn dump(daemon: &Daemon) -> String {
    ctl(daemon, "dump example.org").success().stdout
}

fn serial(daemon: &Daemon) -> u32 {
    daemon.client().serial(ZONE).unwrap()
}

#[track_caller]
fn assert_digest_holds(text: &str) {
    let scratch = Scratch::new();
    scratch.write("dump", text);
    scratch.zonecast(&["check", "--verify", "dump"]).success().says("ZONEMD matches");
}

#[track_caller]
fn reconfigure(daemon: &Daemon, config: &str) {
    let before = serial(daemon);
    daemon.configure(config);
    ctl(daemon, "reconfig").success();
    assert_eq!(serial(daemon), before + 1);
}

/// `verify` is given every version that should have a ZONEMD.
fn follow_every_change(verify: impl Fn(&str)) {
    for signing in ["", SIGNED] {
        let scratch = Scratch::new();
        write_zone(&scratch, 300, "");
        let [on, off] = [GENERATE, ""].map(|key| updatable(&format!("{key}{signing}")));
        let mut daemon = Daemon::start(&scratch, &on);
        verify(&dump(&daemon));
        assert_eq!(update(&daemon, &[add("a TXT update")]), ResponseCode::NoError);
        verify(&dump(&daemon));
        let own = format!("@ ZONEMD 1 1 2 {}", "00".repeat(64));
        assert_eq!(update(&daemon, &[add(&own)]), ResponseCode::Refused);
        write_zone(&scratch, 300, "b TXT edit");
        for verb in ["reload", "rollback example.org", "set-serial example.org 77", "write"] {
            ctl(&daemon, verb).success();
            verify(&dump(&daemon));
        }
        let file = scratch.read("zone");
        assert!(file.contains("update") && !file.contains("ZONEMD"), "{file}");
        ctl(&daemon, "reload --force").success();
        assert_eq!(serial(&daemon), 77);

        assert_eq!(update(&daemon, &[add("c TXT unwritten")]), ResponseCode::NoError);
        reconfigure(&daemon, &off);
        assert!(!dump(&daemon).contains("ZONEMD") && dump(&daemon).contains("unwritten"));
        reconfigure(&daemon, &on);
        verify(&dump(&daemon));
        daemon.restart();
        assert_eq!(serial(&daemon), 80);
        if !signing.is_empty() {
            for verb in ["resign example.org", "unsign example.org --force"] {
                ctl(&daemon, verb).success();
                verify(&dump(&daemon));
            }
        }
        ctl(&daemon, "status --check").success();
    }
}

#[test]
fn a_generated_zonemd_follows_every_change() {
    follow_every_change(assert_digest_holds);
}

#[test]
#[ignore = "needs ldns-verify-zone and kzonecheck"]
fn others_accept_a_generated_zonemd() {
    follow_every_change(|text| {
        let scratch = Scratch::new();
        scratch.write("dump", text);
        scratch.run("kzonecheck", &["--zonemd", "-o", ZONE, "dump"]).success();
        if text.contains("RRSIG") {
            scratch.run("ldns-verify-zone", &["-ZZ", "dump"]).success();
        }
    });
}

#[test]
fn generating_replaces_the_files_zonemd_until_it_is_turned_off() {
    let scratch = Scratch::new();
    let sha512 =
        |daemon: &Daemon| dump(daemon).contains(&format!("ZONEMD\t{} 1 2", serial(daemon)));
    write_zone(&scratch, 300, &format!("@ ZONEMD 1 1 2 {}", "00".repeat(64)));
    let daemon = Daemon::start(&scratch, &config("serial = 'file'"));
    for (keys, is_files) in [(GENERATE, false), ("", true)] {
        reconfigure(&daemon, &config(&format!("serial = 'file'\n{keys}")));
        assert_digest_holds(&dump(&daemon));
        assert_eq!(sha512(&daemon), is_files);
    }

    let scratch = Scratch::new();
    write_zone(&scratch, 300, &format!("@ ZONEMD 1 1 1 {}", "00".repeat(48)));
    let daemon = Daemon::start(&scratch, &config(""));
    reconfigure(&daemon, &config(GENERATE));
    assert_digest_holds(&dump(&daemon));
}

#[test]
fn a_secondary_generates_one_under_its_own_serials() {
    let (scratch, other) = (Scratch::new(), Scratch::new());
    write_zone(&scratch, 300, "");
    let primary = Daemon::start(&scratch, &updatable(""));
    let mut secondary = Daemon::start(&other, &secondary_of(&primary, ""));
    secondary.client().wait_for_serial(ZONE, 1);
    reconfigure(&secondary, &secondary_of(&primary, GENERATE));
    assert_eq!(update(&primary, &[add("a TXT update")]), ResponseCode::NoError);
    ctl(&secondary, "transfer example.org").success();
    assert_eq!(serial(&secondary), 3);
    assert_digest_holds(&dump(&secondary));
    secondary.configure(&secondary_of(&primary, ""));
    secondary.restart();
    secondary.client().wait_for_serial(ZONE, 4);
    assert!(!dump(&secondary).contains("ZONEMD"));
}

#[test]
fn the_commands_generate_one_but_not_for_a_zone_that_is_signed_elsewhere() {
    let scratch = Scratch::new();
    write_zone(&scratch, 300, "");
    let daemon = Daemon::start(&scratch, &config(&format!("{GENERATE}verify = true")));
    let run = |line: &str| scratch.zonecast(&Vec::from_iter(line.split(' ')));
    run("check --config zonecast.toml").success();
    run("compile --config zonecast.toml -o out.zdb").success();
    assert_eq!(run("dump out.zdb").success().stdout, dump(&daemon));
    run("key generate example.org --key-dir keys").success();
    run("sign zone --config zonecast.toml --key-dir keys -o signed").success();
    assert_digest_holds(&scratch.read("signed"));

    scratch.write("zone", scratch.read("signed"));
    let refusal = "is signed elsewhere, so a ZONEMD";
    ctl(&daemon, "reload").exits(1).says(refusal);
    run("check --config zonecast.toml").exits(1).says(refusal);
    run("compile --config zonecast.toml -o out.zdb").exits(1).says(refusal);
}

#[test]
fn a_required_zonemd_must_match_what_the_source_gave() {
    let scratch = [(); 4].map(|()| Scratch::new());
    write_zone(&scratch[0], 300, "");
    let origin = Daemon::start(&scratch[0], &updatable(GENERATE));
    scratch[1].write("zone", dump(&origin));
    let primary = Daemon::start(&scratch[1], &config("serial = 'file'"));
    let secondaries = [(2, ""), (3, SIGNED)].map(|(at, keys)| {
        let daemon =
            Daemon::start(&scratch[at], &secondary_of(&primary, &format!("{REQUIRE}{keys}")));
        daemon.client().wait_for_serial(ZONE, 1);
        daemon
    });
    assert_eq!(update(&origin, &[add("a TXT true")]), ResponseCode::NoError);
    let good = dump(&origin);
    assert_eq!(update(&origin, &[add("b TXT true")]), ResponseCode::NoError);
    for (text, fault) in [
        (good, None),
        (dump(&origin).replace("true", "forged"), Some("does not match its ZONEMD")),
        (zone_text(ZONE, 4, ""), Some("has no ZONEMD")),
    ] {
        scratch[1].write("zone", text);
        ctl(&primary, "reload").success();
        for secondary in &secondaries {
            let output = ctl(secondary, "transfer example.org").exits(fault.is_some().into());
            output.says(fault.unwrap_or(""));
            assert_eq!(serial(secondary), 2);
            assert_digest_holds(&dump(secondary));
        }
    }
    let ixfrs = |it: &Daemon| ctl(it, "stats --json").json()["transfers_in"]["ixfr"].as_u64();
    assert_eq!(secondaries.each_ref().map(ixfrs), [Some(1), Some(0)]);

    primary.configure(&config(REQUIRE));
    ctl(&primary, "reconfig").exits(1).says("has no ZONEMD");
    scratch[1].zonecast(&["check", "--config", "zonecast.toml"]).exits(1).says("has no ZONEMD");
}

#[test]
fn a_required_zonemd_needs_its_signature_and_outlasts_a_write_back() {
    let scratch = [(); 3].map(|()| Scratch::new());
    write_zone(&scratch[0], 300, "");
    let origin = Daemon::start(&scratch[0], &config(GENERATE));
    scratch[1].write("zone", dump(&origin));
    let signer = Daemon::start(&scratch[1], &updatable(&format!("{REQUIRE}{SIGNED}")));
    assert_eq!(update(&signer, &[add("a TXT update")]), ResponseCode::NoError);
    ctl(&signer, "write").success();
    ctl(&signer, "reload --force").success();

    // The digest leaves out the ZONEMD's own signature.
    let signed = dump(&signer);
    scratch[2].write("zone", &signed);
    let daemon = Daemon::start(&scratch[2], &config(REQUIRE));
    ctl(&daemon, "status --check").success();
    let stripped = signed.lines().filter(|it| !it.contains("RRSIG\tZONEMD"));
    scratch[2].write("zone", Vec::from_iter(stripped).join("\n") + "\n");
    ctl(&daemon, "reload").exits(1).says("ZONEMD has no signature");
}
