//! `key import`, and taking a zone over without it, on files that the tests make.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use testkit::{Daemon, Scratch, free_port, zone_text};

use super::{config, ctl, published, signers, write_zone};
use crate::signing::{ZONE, generate, run};

const IMPORT: &str = "key import example.org --from bind keys --key-dir new";
const NSEC3: &str = "--denial nsec3-opt-out --salt AB12 --iterations 3";

/// Each file under `folder`, with its bytes.
pub(super) fn contents(folder: &Path) -> BTreeMap<String, Vec<u8>> {
    let mut all = BTreeMap::new();
    for path in fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path()) {
        match path.is_dir() {
            true => all.extend(contents(&path)),
            false => _ = all.insert(path.display().to_string(), fs::read(&path).unwrap()),
        }
    }
    all
}

/// Leaves `zone` at serial 1, and `signed` at serial 105 with NSEC3 and TTLs of a day.
fn sign_elsewhere(scratch: &Scratch, signed: &str) -> u64 {
    let tag = generate(scratch, "");
    scratch.write("zone", zone_text(ZONE, 105, "www 86400 A 192.0.2.1\nsub NS ns.example.net."));
    run(scratch, &format!("sign zone --key-dir keys {NSEC3} -o {signed}")).success();
    write_zone(scratch, 1, "");
    tag
}

fn chain(daemon: &Daemon) -> Option<String> {
    let dump = ctl(daemon, "dump example.org").success().stdout;
    let (_, fields) = dump.lines().find_map(|line| line.split_once("\tNSEC3\t"))?;
    Some(Vec::from_iter(fields.split(' ').take(4)).join(" ").to_uppercase())
}

fn serial(daemon: &Daemon) -> u32 {
    daemon.client().serial(ZONE).unwrap()
}

/// The header of a journal of BIND's that has no transaction.
fn journal(end_serial: u32) -> Vec<u8> {
    let fields = [end_serial, 64, end_serial, 64].map(u32::to_be_bytes).concat();
    [&b";BIND LOG V9.2\n\0"[..], &fields, &[0; 32]].concat()
}

#[test]
fn serial_denial_and_ttls_carry_on_until_the_config_gives_a_denial() {
    let scratch = Scratch::new();
    let tag = sign_elsewhere(&scratch, "old");
    run(&scratch, IMPORT).success().says("serial is not known").says("--serial N");
    let result = run(&scratch, &format!("{IMPORT} --signed old --json")).success().json();
    assert_eq!((&result["serial"], &result["ds"][0]["tag"]), (&105.into(), &tag.into()));
    assert!(result["policy"].as_str().unwrap().contains("salt = \"AB12\""), "{result}");

    let table = "key-dir = 'new', policy = 'default'";
    let mut daemon = Daemon::start(&scratch, &config(&format!("dnssec = {{ {table} }}")));
    assert_eq!((serial(&daemon), chain(&daemon)), (106, Some("1 1 3 AB12".into())));
    assert_eq!(signers(&daemon, "A"), [tag].into());
    ctl(&daemon, "status --check").success();
    // The zone's own TTLs are now a second.
    let plan = run(&scratch, "key plan example.org --config zonecast.toml --json").success().json();
    let log = run(&scratch, "key log example.org --config zonecast.toml --json").success();
    let start = log.says("previous signer's serial 105").json()["steps"][0]["time"].as_i64();
    assert!(plan["steps"][0]["time"].as_i64() > Some(start.unwrap() + 86_400), "{plan}");

    ctl(&daemon, "backup saved").success();
    assert!(contents(&scratch.join("saved")).keys().any(|path| path.ends_with("+previous.state")));
    fs::remove_file(scratch.join("new/Kexample.org.+previous.state")).unwrap();
    write_zone(&scratch, 1, "more A 192.0.2.2");
    daemon.restart();
    assert!(serial(&daemon) > 106);
    assert_eq!(chain(&daemon).as_deref(), Some("1 1 3 AB12"));
    daemon.configure(&config(&format!("dnssec = {{ {table}, denial = 'nsec' }}")));
    ctl(&daemon, "reconfig").success();
    assert_eq!(chain(&daemon), None);
}

#[test]
fn a_zone_that_is_served_unsigned_goes_on_from_an_import_whatever_its_serial_policy() {
    let scratch = Scratch::new();
    sign_elsewhere(&scratch, "old");
    let daemon = Daemon::start(&scratch, &config("serial = 'file'"));
    run(&scratch, &format!("{IMPORT} --signed old --serial 200")).success();
    daemon.configure(&config("serial = 'file'\ndnssec = { key-dir = 'new' }"));
    ctl(&daemon, "reconfig").success();
    assert_eq!((serial(&daemon), chain(&daemon)), (201, Some("1 1 3 AB12".into())));
    write_zone(&scratch, 1, "more A 192.0.2.2");
    ctl(&daemon, "reload").success();
    assert_eq!(serial(&daemon), 202);
}

#[test]
fn without_an_import_a_signed_source_or_a_signed_file_beside_it_carries_on() {
    for file in ["zone.signed", "old"] {
        let scratch = Scratch::new();
        let tag = sign_elsewhere(&scratch, file);
        if file == "old" {
            fs::rename(scratch.join(file), scratch.join("zone")).unwrap();
        }
        let mut daemon = Daemon::start(&scratch, &config("dnssec = { key-dir = 'keys' }"));
        daemon.restart();
        assert_eq!((serial(&daemon), chain(&daemon)), (106, Some("1 1 3 AB12".into())));
        assert_eq!(published(&daemon), [tag].into());
    }
}

#[test]
fn no_key_is_generated_for_a_zone_that_is_signed_beside_its_file() {
    let scratch = Scratch::new();
    sign_elsewhere(&scratch, "zone.signed");
    let daemon = Daemon::start(&scratch, &config("dnssec = { policy = 'default' }"));
    assert_eq!(daemon.client().serial(ZONE), None);
    daemon.wait_for_log("key import");
    run(&scratch, "check --config zonecast.toml").exits(1).says("none is generated");
}

#[test]
fn an_unsynced_journal_draws_a_warning_at_the_first_load() {
    let scratch = Scratch::new();
    let mut tables = String::from("[[source]]\npath = 'folder'\n");
    let add = |folder: &str, name: &str, journal_serial: Option<u32>| {
        scratch.write(format!("{folder}/{name}.zone"), zone_text(name, 5, ""));
        journal_serial.map(|it| scratch.write(format!("{folder}/{name}.zone.jnl"), journal(it)));
        format!("[[zone]]\nname = '{name}'\nfile = '{folder}/{name}.zone'\n")
    };
    add("folder", "a.test", Some(6));
    add("folder", "synced.test", Some(5));
    tables += &add("few", "b.test", Some(7));
    tables.extend((0..200).map(|n| add("many", &format!("z{n}.test"), (n == 9).then_some(8))));
    let mut daemon = Daemon::start(&scratch, &tables);
    let mut checked = run(&scratch, "check --config zonecast.toml").success();
    for (file, serial) in [("a.test", 6), ("b.test", 7), ("z9.test", 8)] {
        let warning = format!("{file}.zone.jnl goes on to serial {serial}");
        daemon.wait_for_log(&warning);
        checked = checked.says(&warning);
    }
    assert!(!checked.stderr.contains("synced.test"));
    daemon.restart();
    ctl(&daemon, "reload --force").success();
    assert_eq!(daemon.log().matches("goes on to serial").count(), 3);
}

#[test]
fn damaged_files_of_binds_are_named_and_the_zone_is_served() {
    let cut_raw = [0, 0, 0, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 30, 0, 1];
    let mut endless = journal(9);
    endless[28..32].fill(0xff);
    for (name, bytes) in [
        ("zone.signed", &cut_raw[..]),
        ("zone.signed", b"not a zone"),
        ("zone.signed.jnl", &endless),
        ("zone.jnl", b""),
    ] {
        let scratch = Scratch::new();
        generate(&scratch, "");
        write_zone(&scratch, 1, "");
        scratch.write(name, bytes);
        let daemon = Daemon::start(&scratch, &config("dnssec = { key-dir = 'keys' }"));
        assert_eq!(serial(&daemon), 1);
        daemon.wait_for_log(name);
        run(&scratch, "check --config zonecast.toml").success().says(name);
    }
}

#[test]
fn an_import_copies_all_or_nothing_and_can_be_repeated() {
    let scratch = Scratch::new();
    let [_, zsk] = ["--role ksk", "--role zsk"].map(|flags| generate(&scratch, flags));
    let private = format!("keys/Kexample.org.+013+{zsk:05}.private");
    let text = scratch.read(&private);
    scratch.write(&private, text.replace("PrivateKey", "Lost"));
    run(&scratch, IMPORT).exits(1).says(&format!("key {zsk} cannot be imported"));
    assert!(!scratch.join("new").exists());

    scratch.write(&private, text);
    let source = contents(&scratch.join("keys"));
    let outcomes = || {
        let result = run(&scratch, &format!("{IMPORT} --serial 7 --json")).success().json();
        let keys = result["keys"].as_array().unwrap().iter();
        let mut all = Vec::from_iter(keys.map(|key| key["outcome"].as_str().unwrap().to_owned()));
        all.sort();
        all
    };
    assert_eq!([outcomes(), outcomes()], [["new"; 2], ["unchanged"; 2]]);
    assert_eq!(contents(&scratch.join("keys")), source);
    run(&scratch, &format!("key set {ZONE} {zsk} --key-dir keys --inactive +30d")).success();
    assert_eq!(outcomes(), ["unchanged", "updated"]);

    fs::remove_file(scratch.join(private.replace("keys/", "new/"))).unwrap();
    assert_eq!(outcomes(), ["unchanged", "updated"]);
    assert_eq!(scratch.read(private.replace("keys/", "new/")), scratch.read(&private));

    // Swapping two words of a key keeps its tag.
    let public = private.replace("keys/", "new/").replace("private", "key");
    let text = scratch.read(&public);
    let (head, key) = text.trim_end().rsplit_once(' ').unwrap();
    scratch.write(&public, format!("{head} {}{}{}\n", &key[8..16], &key[..8], &key[16..]));
    let before = contents(&scratch.join("new"));
    run(&scratch, &format!("{IMPORT} --serial 8")).exits(1).says("another key has the tag");
    assert_eq!(contents(&scratch.join("new")), before);
}

#[test]
fn an_import_that_lacks_the_ksk_or_has_a_damaged_state_changes_nothing() {
    let scratch = Scratch::new();
    generate(&scratch, "--role zsk");
    run(&scratch, IMPORT).exits(1).says("no KSK or CSK");
    let ksk = generate(&scratch, "--role ksk");
    let stem = format!("keys/Kexample.org.+013+{ksk:05}");
    let cut = format!(
        "; This is the state of key {ksk}, for {ZONE}.\nKSK: yes\nZSK: no\nDNSKEYState: omnipresent\n"
    );
    let whole = format!("{cut}GoalState: omnipresent\n");
    let other = whole.replace(&format!("key {ksk}"), &format!("key {}", ksk ^ 1));
    for (text, cause) in [("", "cut short"), (&cut, "cut short"), (&other, "another key's")] {
        scratch.write(format!("{stem}.state"), text);
        run(&scratch, IMPORT).exits(1).says(cause);
    }
    scratch.write(format!("{stem}.state"), whole);
    run(&scratch, IMPORT).success();

    let before = contents(&scratch.join("new"));
    fs::remove_dir_all(scratch.join("keys")).unwrap();
    generate(&scratch, "");
    run(&scratch, IMPORT).exits(1).says(&format!("{ksk} came with the last import"));
    assert_eq!(contents(&scratch.join("new")), before);
}

#[test]
fn a_config_that_would_change_the_keys_or_the_denial_draws_a_warning() {
    let scratch = Scratch::new();
    sign_elsewhere(&scratch, "zone.signed");
    let import = |zone: &str| {
        scratch.write("c.toml", format!("[server]\nstate-dir = 'state'\n{}", config(zone)));
        run(&scratch, "key import example.org --from bind keys --config c.toml").success()
    };
    let printed = import("").says("does not sign").says("last serial: 105").stdout;
    let policy = &printed[printed.find("[policy.imported]").unwrap()..];
    assert_eq!(import(&format!("dnssec = {{ policy = 'imported' }}\n{policy}")).stderr, "");
    for (keys, warning) in [
        ("keys = 'split'", "a rollover will start"),
        ("algorithm = 'ed25519'", "a rollover will start"),
        ("denial = 'nsec3'", "will replace NSEC3 with opt-out, salt AB12"),
    ] {
        import(&format!("dnssec = {{ policy = 'default', {keys} }}")).says(warning);
    }
}

#[test]
fn a_ksk_without_its_private_half_is_imported_only_as_an_offline_one() {
    let scratch = Scratch::new();
    let [ksk, _] = ["--role ksk", "--role zsk"].map(|flags| generate(&scratch, flags));
    fs::remove_file(scratch.join(format!("keys/Kexample.org.+013+{ksk:05}.private"))).unwrap();
    run(&scratch, IMPORT).exits(1).says(&format!("key {ksk} cannot be imported"));
    let zone = config("dnssec = { policy = 'default', keys = 'split', offline-ksk = true }");
    scratch.write("c.toml", format!("[server]\nstate-dir = 'state'\n{zone}"));
    let result = run(&scratch, &format!("{IMPORT} --config c.toml")).success();
    result.says("offline-ksk = true").says(&format!("IN DS {ksk} "));
}

#[test]
fn bad_sources_are_refused_with_the_cause() {
    let scratch = Scratch::new();
    generate(&scratch, "");
    write_zone(&scratch, 1, "");
    let signconf = |key: &str| {
        format!(
            "<SignerConfiguration><Zone name='example.org'><Signatures><Validity/></Signatures>\
             <Denial/><Keys>\n<Key>{key}<Publish/></Key></Keys></Zone></SignerConfiguration>"
        )
    };
    let key = |algorithm| {
        format!("<Flags>257</Flags><Algorithm>{algorithm}</Algorithm><Locator>01</Locator>")
    };
    let (knot, ods) = ("knot . --listing input", "opendnssec input");
    scratch.write("keys/ab.pem", "-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----\n");
    for (from, input, cause) in [
        (ods, "zone text".into(), "not XML"),
        (ods, "<a>".repeat(4000), "not XML"),
        (ods, "<a>".repeat(100_000), "over 4000 tags"),
        (ods, signconf("").replace("example.org", "example.net"), "no signconf of `example.org.`"),
        (ods, signconf("<Locator>xy</Locator>"), "input:2"),
        (ods, signconf(&key(7)), "SHA-1"),
        (ods, signconf(&key(8)), "[hsm.NAME]"),
        (knot, String::new(), "no key of `example.org.`"),
        (knot, "[1]".into(), "not keymgr's JSON"),
        (knot, "../ab 1 KSK ED25519".into(), "no valid `id`"),
        (knot, "ab 1 KSK ED25519 publish=-2h".into(), "no valid `publish`"),
        (knot, "ab 1 KSK ED25519 publish=1".into(), "no unencrypted PKCS #8 key"),
        (knot, "cd 1 KSK ED25519 publish=1".into(), "cd.pem"),
        (knot, "\u{feff}cd 1 KSK ED25519 publish=1\r\n".into(), "cd.pem"),
        (knot, "c\0d\0".into(), "UTF-16"),
        (knot, "cd ksk=yes zsk=no tag=1 algorithm=15 publish=1".into(), "cut short"),
        ("knot .", String::new(), "kasp-db"),
        ("bind absent", String::new(), "key-directory"),
        ("bind keys --signed zone", String::new(), "not signed"),
        (&format!("bind keys --server 127.0.0.1:{}", free_port()), String::new(), "cannot ask"),
    ] {
        scratch.write("input", input);
        run(&scratch, &format!("key import {ZONE} --key-dir new --from {from}"))
            .exits(1)
            .says(cause);
    }
    assert!(!scratch.join("new").exists());
}
