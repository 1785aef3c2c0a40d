//! `key`, `sign`, `check --verify` and `algorithms`.

use std::fs;

use testkit::{Output, Scratch, shared, zone_text};

pub(crate) const ZONE: &str = "example.org";

/// Runs `zonecast` with arguments that hold no spaces.
pub(crate) fn run(scratch: &Scratch, line: &str) -> Output {
    scratch.zonecast(&line.split_whitespace().collect::<Vec<_>>())
}

/// Makes a key in `keys`, and gives its tag.
pub(crate) fn generate(scratch: &Scratch, flags: &str) -> u64 {
    let key = run(scratch, &format!("key generate {ZONE} --key-dir keys --json {flags}")).success();
    key.json()["tag"].as_u64().unwrap()
}

fn with_zone() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("zone", zone_text(ZONE, 1, "www A 192.0.2.1\nkid NS ns.example.net."));
    scratch
}

#[test]
fn a_zone_is_signed_verified_and_signed_again() {
    let scratch = with_zone();
    run(&scratch, "sign zone --key-dir keys -o signed")
        .exits(1)
        .says("has no key of `example.org.`");
    run(&scratch, "check zone --verify").exits(1).says("is not signed");
    let tag = generate(&scratch, "");
    run(&scratch, "key ds example.org --key-dir keys")
        .says(&format!("example.org. IN DS {tag} 13 2 "));
    for (flags, output, links) in [
        ("", "signed", 4),
        ("--denial nsec3 --salt AB --iterations 1 --threads 3", "signed.zdb", 4),
        ("--denial nsec3-opt-out", "signed", 3),
    ] {
        let sign = format!("sign zone --key-dir keys -o {output} --json {flags}");
        let first = run(&scratch, &sign).success().json();
        assert_eq!([&first["records_read"], &first["denial_records"]], [5, links]);
        run(&scratch, &format!("check {output} --verify")).success().says("verified: ");
        let again = run(&scratch, &format!("{sign} --previous {output}")).success().json();
        assert_eq!(
            [&again["signatures_new"], &again["signatures_reused"]],
            [&0.into(), &first["signatures_new"]]
        );
    }
    run(&scratch, "check signed --verify --at 20000101000000").exits(1).says("is not valid before");
    scratch.write("signed", scratch.read("signed").replace("192.0.2.1", "192.0.2.2"));
    run(&scratch, "check signed --verify")
        .exits(1)
        .says("`www.example.org.` A by key")
        .says("signed:");
    run(&scratch, "sign zone --key-dir keys -o signed --salt AB").exits(2).says("NSEC3");
}

#[test]
fn key_set_refuses_times_that_are_too_close_unless_forced() {
    let scratch = with_zone();
    let (old, new) = (generate(&scratch, ""), generate(&scratch, "--activate +2d"));
    let set = |tag, times| run(&scratch, &format!("key set {ZONE} {tag} --key-dir keys {times}"));
    set(new, "--activate +1m").exits(1).says("at least 1h after publish");
    set(old, "--inactive +4d --delete +97h").exits(1).says("at least 1day after inactive");
    set(old, "--inactive +4d --delete +97h --max-ttl 1h").success();
    set(old, "--inactive now --force").success().says("no key of `example.org.` is active");
    set(old, "").exits(2);
    let list = run(&scratch, "key list example.org --key-dir keys --json").json();
    let state = |tag| {
        &list["keys"].as_array().unwrap().iter().find(|key| key["tag"] == tag).unwrap()["state"]
    };
    assert_eq!([state(old), state(new)], ["retired", "published"]);
    run(&scratch, "sign zone --key-dir keys -o signed").exits(1).says("is active at");
}

#[test]
fn key_set_neither_withdraws_nor_backdates_a_key_and_warns_of_any_gap() {
    let scratch = with_zone();
    let (old, new) = (generate(&scratch, ""), generate(&scratch, "--publish +1d"));
    let set = |tag, times| run(&scratch, &format!("key set {ZONE} {tag} --key-dir keys {times}"));
    set(old, "--publish +1d --activate +3d").exits(1).says("leave the DNSKEY set at once");
    set(new, "--publish -2d --activate now").exits(1).says("at least 1h after publish");
    set(old, "--activate +3d").success().says("no key of");
    assert_eq!(set(old, "--activate +2h --inactive +5d").success().stderr, "");
    set(new, "--activate +9d").success().says("no key of");
}

#[test]
fn a_key_that_displaces_a_lone_ksk_too_soon_gets_a_warning() {
    for (ksk, zsk, warns) in [
        ("--activate -9d", "--activate now", true),
        ("--activate -9d", "--activate +2h", false),
        ("", "", false),
    ] {
        let scratch = Scratch::new();
        generate(&scratch, &format!("--role ksk {ksk}"));
        let made = run(&scratch, &format!("key generate {ZONE} --key-dir keys --role zsk {zsk}"));
        assert_eq!(made.success().stderr.contains("before all resolvers"), warns);
    }
}

#[test]
fn a_spare_copy_of_a_keys_files_is_no_key() {
    let scratch = Scratch::new();
    let stem = format!("keys/K{ZONE}.+013+{:05}", generate(&scratch, ""));
    for end in ["key", "private"] {
        scratch.write(format!("{stem}.old.{end}"), scratch.read(format!("{stem}.{end}")));
    }
    let list = run(&scratch, "key list example.org --key-dir keys --json").json();
    assert_eq!(list["keys"].as_array().unwrap().len(), 1);
}

#[test]
fn only_a_signed_zone_is_signed_in_place() {
    let scratch = with_zone();
    generate(&scratch, "");
    let source = scratch.read("zone");
    run(&scratch, "sign zone --key-dir keys -o ./zone").exits(2).says("unsigned source");
    assert_eq!(scratch.read("zone"), source);
    run(&scratch, "sign zone --key-dir keys -o signed").success();
    run(&scratch, "sign signed --key-dir keys -o signed").success();
}

#[test]
fn keys_that_cannot_be_used_say_why() {
    let scratch = with_zone();
    let generate = |flags| run(&scratch, &format!("key generate {ZONE} --key-dir keys {flags}"));
    generate("--algorithm rsasha1").exits(2).says("verified but never signed");
    generate("--algorithm eccgost").exits(2).says("is not implemented").says("ed448");
    generate("--algorithm rsasha256 --bits 1024").exits(1).says("2048, 3072 and 4096");
}

#[test]
fn check_warns_of_rsa_for_compact_denial() {
    let scratch = with_zone();
    let check = |table: &str| {
        let server = "[server]\nlisten = ['127.0.0.1:53']\nstate-dir = 'state'";
        scratch.write(
            "config",
            format!("{server}\n[[zone]]\nname = '{ZONE}'\nfile = 'zone'\ndnssec = {{ {table} }}"),
        );
        run(&scratch, "check --config config")
    };
    check("generate = true, denial = 'compact', algorithm = 'rsasha256'")
        .success()
        .says("compact denial with RSA");
    check("generate = true, denial = 'compact'").success().says("0 warnings");
    check("signature-lifetime = '1d', signature-refresh = '2d'")
        .exits(1)
        .says("less than signature-lifetime");
}

#[test]
fn algorithms_are_compared() {
    let result = run(&Scratch::new(), "algorithms --json --upstream-queries 100 --share-signed 1")
        .success()
        .json();
    assert_eq!(result["validations_per_second"], 100.0);
    let rows = result["algorithms"].as_array().unwrap();
    let column = |name| rows.iter().map(|row| row[name].as_f64().unwrap()).collect::<Vec<_>>();
    assert_eq!(column("signature_bytes"), [256.0, 384.0, 64.0, 96.0, 64.0, 114.0]);
    assert_eq!(
        column("nxdomain_bytes").iter().map(|&bytes| bytes > 1232.0).collect::<Vec<_>>(),
        [true, true, false, false, false, false]
    );
    assert!((column("resolver_core_share")[2] / column("verify_seconds")[2] - 100.0).abs() < 1e-6);
}

#[test]
#[ignore = "needs the outside test data"]
fn outside_zones_get_their_verdicts() {
    let verify = |file: &str, flags: &str| {
        run(
            &Scratch::new(),
            &format!("check --verify {} {flags}", shared(&format!("data/{file}")).display()),
        )
    };
    verify("real/root-2026010500/root.zone", "--at 20260106000000")
        .success()
        .says("ZONEMD matches");
    verify("real/root-2026010500/root.zone", "--at 20260301000000").exits(1).says("expired at");
    verify("rfc/rfc4035-a.zone", "--at 20040420000000").success();
    verify("rfc/rfc5155-a.zone", "--at 20100101000000").exits(1).says("cannot be checked");

    let index = fs::read_to_string(shared("data/rfc/index.tsv")).unwrap();
    let cases: Vec<Vec<&str>> = index
        .lines()
        .filter(|line| line.starts_with("zonemd/"))
        .map(|line| line.split('\t').collect())
        .collect();
    assert!(cases.len() > 30);
    for case in cases {
        let time = match &case[0][7..9] {
            "43" => "20210121000000",
            "50" => "20210630000000",
            _ => "20210526000000",
        };
        let output =
            verify(&format!("rfc/{}", case[0]), &format!("--origin {} --at {time}", case[1]));
        if case[0].contains("uppercase-nsec-rdata") {
            // Its NSECs were put in upper case after signing, which RFC 6840 §5.1 makes bogus.
            output.exits(1).says("ZONEMD matches").says("NSEC by key 29094 does not match");
        } else {
            output.exits(i32::from(case[2].contains("failure")));
        }
    }
}

#[test]
fn a_ttl_that_outlasts_signatures_draws_a_warning() {
    let scratch = Scratch::new();
    generate(&scratch, "");
    let zone = "[[zone]]\nname = 'example.org'\nfile = 'zone'\ndnssec = { key-dir = 'keys' }";
    scratch.write("conf", format!("[server]\nlisten = ['127.0.0.1']\n{zone}"));
    for (line, limit) in [
        ("www 7d TXT x\nkid 30d NS ns.example.net.", None),
        ("www 8d TXT x", Some("above the signature-refresh")),
        ("www 15d TXT x", Some("above the signature-lifetime")),
    ] {
        scratch.write("zone", zone_text(ZONE, 1, line));
        for command in ["sign zone --key-dir keys -o signed", "check --config conf"] {
            let Output { stdout, stderr, .. } = run(&scratch, command).success();
            let said = stdout + &stderr;
            assert_eq!(said.contains(limit.unwrap_or("has a TTL")), limit.is_some(), "{said}");
        }
    }
}

#[test]
fn a_new_algorithm_that_is_active_at_once_draws_a_warning() {
    let scratch = Scratch::new();
    let warns = |flags: &str| {
        let line = format!("key generate {ZONE} --key-dir keys {flags}");
        run(&scratch, &line).success().stderr.contains("before all resolvers")
    };
    let flags = ["", "", "--algorithm ecdsap384sha384", "--algorithm ed25519 --activate +2h"];
    assert_eq!(flags.map(warns), [false, false, false, true]);
}
