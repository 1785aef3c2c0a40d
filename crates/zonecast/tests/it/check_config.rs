//! `check --config` fails just when the daemon would not serve a zone.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use testkit::{Daemon, Output, Scratch, zone_text};

use crate::signing::{ZONE, run};

/// Has `unsigned`, `signed`, `expired`, `image.zdb` and the folder `keys` that signed them.
fn zones_and_keys() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("unsigned", zone_text(ZONE, 1, "$GENERATE 1-20 host$ A 192.0.2.$"));
    for line in [
        &*format!("key generate {ZONE} --key-dir keys --activate 20200101000000"),
        "sign unsigned --key-dir keys -o signed",
        "sign unsigned --key-dir keys -o expired --at 20200201000000",
        "compile unsigned -o image.zdb",
    ] {
        run(&scratch, line).success();
    }
    scratch
}

fn zone(file: &str, settings: &str) -> String {
    format!("[[zone]]\nname = '{ZONE}'\nfile = '{file}'\n{settings}")
}

/// Checks `config`, and then starts the daemon on it with an empty state folder. With a `fault`,
/// the check must fail and name it, and `zone` must not be served. Without one, both must succeed.
#[track_caller]
fn compare(scratch: &Scratch, config: &str, zone: &str, fault: Option<&str>) -> Output {
    let config = format!("[server]\nstate-dir = 'state'\n{config}");
    scratch.write("check.toml", config.replacen('\n', "\nlisten = ['127.0.0.1']\n", 1));
    let check = run(scratch, "check --config check.toml");
    assert!(!scratch.join("state").exists(), "the check wrote to the state folder");
    let daemon = Daemon::start(scratch, &config);
    // The daemon answers this once its first load is over.
    daemon.ctl(&["status"]);
    assert_eq!(daemon.client().serial(zone).is_some(), fault.is_none(), "{config}");
    daemon.stop();
    fs::remove_dir_all(scratch.join("state")).unwrap();
    match fault {
        Some(fault) => check.exits(1).says(fault),
        None => check.success(),
    }
}

#[test]
fn keys_that_are_missing_or_unusable() {
    let scratch = zones_and_keys();
    run(&scratch, &format!("key generate {ZONE} --key-dir later --activate +30d")).success();
    let key = run(&scratch, &format!("key generate {ZONE} --key-dir halved --json")).success();
    let private = key.json()["file"].as_str().unwrap().replace(".key", ".private");
    fs::remove_file(scratch.join(private)).unwrap();
    let hsm = "[hsm.h]\nmodule = 'absent.so'\ntoken = 't'\npin-file = 'unsigned'";
    for (file, table, fault) in [
        ("signed", "generate = true", Some("none is generated for a source that is signed")),
        ("unsigned", "generate = true", None),
        ("signed", "key-dir = 'keys'", None),
        ("unsigned", "", Some("has no key")),
        ("unsigned", "key-dir = 'later'", Some("is active")),
        ("unsigned", "key-dir = 'halved', generate = true", Some(".private")),
        ("unsigned", "key-dir = 'unsigned/keys', generate = true", Some("Not a directory")),
        ("unsigned", "hsm = 'h', generate = true", Some("absent.so")),
    ] {
        compare(&scratch, &zone(file, &format!("dnssec = {{ {table} }}\n{hsm}")), ZONE, fault);
    }
}

#[test]
fn a_zone_that_is_signed_elsewhere() {
    let scratch = zones_and_keys();
    for (file, settings, fault) in [
        ("signed", "serial = 'increment'", Some("signed elsewhere")),
        ("signed", "serial = 'unixtime'", Some("signed elsewhere")),
        ("signed", "serial = 'file'\nverify = true", None),
        ("expired", "", None),
        ("expired", "verify = true", Some("expired")),
        ("unsigned", "verify = true", Some("is not signed")),
    ] {
        compare(&scratch, &zone(file, settings), ZONE, fault);
    }
    let updates = "allow-update = [{ key = 'k' }]\n[key.k]\nsecret = 'c2VjcmV0'";
    compare(&scratch, &zone("signed", updates), ZONE, None).says("every update is refused");
}

#[test]
fn what_shows_only_once_the_zone_is_signed_or_compiled() {
    let scratch = zones_and_keys();
    for (file, hash) in [("sha384", 1), ("private-hash", 240)] {
        let zonemd = format!("@ ZONEMD 0 1 {hash} {}", "0".repeat(96));
        scratch.write(file, zone_text(ZONE, 1, &zonemd));
    }
    for (file, settings, fault) in [
        ("sha384", "dnssec.generate = true\nverify = true", None),
        ("private-hash", "dnssec.generate = true", Some("cannot compute a ZONEMD")),
        ("private-hash", "", None),
        ("expired", "dnssec = { key-dir = 'keys', denial = 'nsec3' }\nverify = true", None),
        ("unsigned", "dnssec = { generate = true, denial = 'compact' }\nverify = true", None),
        ("unsigned", "max-zone-size = 2000", None),
        ("unsigned", "max-zone-size = 2000\ndnssec.generate = true", Some("max-zone-size")),
        ("unsigned", "max-zone-size = 10000\ndnssec.generate = true", None),
        ("unsigned", "max-zone-size = 500", Some("max-zone-size")),
        ("image.zdb", "max-zone-size = 500", Some("max-zone-size")),
        ("image.zdb", "max-zone-size = 2000", None),
    ] {
        compare(&scratch, &zone(file, settings), ZONE, fault);
    }
}

#[test]
fn a_zone_without_a_file() {
    let scratch = zones_and_keys();
    let primary = zone("unsigned", "allow-transfer = [{ from = '127.0.0.1' }]");
    let primary = Daemon::start(&scratch, &primary);
    let secondary =
        format!("[[zone]]\nname = '{ZONE}'\nprimaries = ['127.0.0.1:{}']", primary.port());
    let producer = "[[zone]]\nname = 'cat.invalid'\ncatalog.role = 'producer'\n\
        allow-query = [{ from = '127.0.0.1' }]";
    let scratch = Scratch::new();
    compare(&scratch, &format!("{secondary}\ndnssec = {{}}"), ZONE, Some("has no key"));
    for (settings, fault) in [
        ("", None),
        ("dnssec.generate = true\nverify = true", None),
        ("dnssec = {}", Some("has no key")),
        ("verify = true", Some("cannot verify")),
    ] {
        compare(&scratch, &format!("{producer}\n{settings}"), "cat.invalid", fault);
    }
}

#[test]
#[ignore = "needs root"]
fn root_checks_with_the_rights_of_the_daemons_user() {
    let scratch = zones_and_keys();
    let set_mode = |name: &str, mode| {
        fs::set_permissions(scratch.join(name), Permissions::from_mode(mode)).unwrap();
    };
    set_mode(".", 0o755);
    set_mode("signed", 0o600);
    for (file, settings, fault) in [
        ("unsigned", "dnssec.generate = true", None),
        ("signed", "", Some("Permission denied")),
        ("unsigned", "dnssec.key-dir = 'keys'", Some("Permission denied")),
        ("unsigned", "dnssec = { key-dir = 'new', generate = true }", Some("cannot write a key")),
    ] {
        compare(&scratch, &format!("user = 'nobody'\n{}", zone(file, settings)), ZONE, fault);
    }
}
