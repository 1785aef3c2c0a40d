//! The commands and the lists of a config with many zones.

use testkit::{Scratch, zone_text};

use super::{bind, import, may_transfer, run_script, zone};

#[test]
fn every_command_runs_and_those_that_fail_are_listed() {
    for server in ["bind", "knot"] {
        let scratch = Scratch::new();
        run_script(&scratch, server, "steps after-stop").exits(1);
        let commands = ["exit 3", "cat", "test 'a\\b' = c", "touch last"];
        scratch.write("zonecast.toml", commands.map(|it| format!("# after-stop: {it}\n")).concat());
        let output = run_script(&scratch, server, "steps after-stop").exits(1);
        assert_eq!(output.stdout, "failed: exit 3\nfailed: test 'a\\b' = c\n");
        assert!(scratch.join("last").exists());
        run_script(&scratch, server, "steps before-stop").success();
    }
}

#[test]
fn one_call_imports_the_keys_of_many_zones_and_goes_on_after_a_failure() {
    let scratch = Scratch::new();
    let generate =
        |name| scratch.zonecast(&["key", "generate", name, "--key-dir", "old"]).success();
    let mut text = String::from("options { key-directory old; dnssec-policy default; };");
    for name in ["a", "b", "c"] {
        scratch.write(name, zone_text(name, 1, ""));
        text += &format!("zone {name} {{ type primary; file {name}; }};");
    }
    generate("a");
    generate("c");
    scratch.write("old.conf", text);
    let config = super::import_peer(&scratch, "bind");
    assert_eq!(config.matches("# after-stop: ").count(), 1);
    let output = run_script(&scratch, "bind", "steps after-stop").exits(1);
    output.says("failed for 1 of 3 zones: b.\n").says("zone: a.\n").says("zone: c.\n");
    generate("b");
    run_script(&scratch, "bind", "steps after-stop").success();
    scratch.zonecast(&["check", "--config", "zonecast.toml"]).success();

    let call = ["key", "import", "a", "c", "--key-dir", "new", "--from", "bind", "old"];
    let call_with = |flags: &[&str]| scratch.zonecast(&[&call[..], flags].concat());
    call_with(&["--serial", "1"]).exits(2).says("take one zone");
    call_with(&["--signed", "a"]).exits(2).says("once for each zone");
    for (name, serial) in [("a", 70), ("c", 90)] {
        scratch.write(name, zone_text(name, serial, ""));
        let output = format!("{name}.out");
        scratch.zonecast(&["sign", name, "--key-dir", "old", "-o", &output]).success();
    }
    let output = call_with(&["--signed", "a.out", "--signed", "c.out", "--json"]).success();
    let zones = output.stdout.lines().map(|line| {
        let result: serde_json::Value = serde_json::from_str(line).unwrap();
        format!("{} {}", result["zone"], result["signed_zone"]).replace('"', "")
    });
    assert_eq!(Vec::from_iter(zones), ["a. a.out", "c. c.out"]);
}

#[test]
fn a_long_blackhole_is_written_once_for_zones_with_the_same_lists() {
    let holes = String::from_iter((0..500).map(|it| format!("10.{}.{}.7; ", it / 250, it % 250)));
    let mut text = bind::keys()
        + &format!(
            "options {{ blackhole {{ {holes} }}; allow-transfer {{ any; }}; allow-update {{ key xfr; }}; }};
            zone own {{ type primary; file own; allow-transfer {{ 10/8; }}; }};"
        );
    text.extend((0..1000).map(|it| format!("zone z{it} {{ type primary; file z{it}; }};")));
    let (output, config) = import(&Scratch::new(), "bind", &text);
    assert_eq!(output.stdout.matches("allow-query = ").count(), 2);
    let [own, last] = ["own", "z999"].map(|name| zone(&config, name));
    assert!(may_transfer(last, "192.0.2.1") && !may_transfer(last, "10.1.9.7"));
    assert!(may_transfer(own, "10.1.9.8") && !may_transfer(own, "192.0.2.1"));
    assert!(!last.allow_update.is_empty());
}
