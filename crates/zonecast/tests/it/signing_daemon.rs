//! Zones that the daemon signs or verifies.

use std::fs;

use testkit::{Daemon, ResponseCode, Scratch, wait_until, zone_text};

use crate::monitoring::stat;
use crate::signing::{ZONE, generate, run};

pub(crate) fn config(more: &str) -> String {
    format!(
        "[[zone]]\nname = '{ZONE}'\nfile = 'zone'\nallow-transfer = [{{ from = '127.0.0.1' }}]\n{more}"
    )
}

/// Starts on a zone in which `www` is 192.0.2.1.
pub(crate) fn start(scratch: &Scratch, more: &str) -> Daemon {
    write_zone(scratch, 1);
    Daemon::start(scratch, &config(more))
}

pub(crate) fn write_zone(scratch: &Scratch, host: u8) {
    scratch.write(
        "zone",
        zone_text(ZONE, 1, &format!("www A 192.0.2.{host}\n*.wild TXT x\nkid NS ns")),
    );
}

/// The served zone, which must verify.
#[track_caller]
pub(crate) fn verified(scratch: &Scratch, daemon: &Daemon) -> String {
    scratch.write("served", daemon.ctl(&["dump", ZONE]).success().stdout);
    run(scratch, "check served --verify").success();
    scratch.read("served")
}

fn www(daemon: &Daemon) -> Vec<String> {
    daemon.client().dnssec().ask("www.example.org", "A").data()
}

fn serial(daemon: &Daemon) -> u32 {
    daemon.client().serial(ZONE).unwrap()
}

#[test]
fn a_change_signs_only_what_it_touches_and_a_rollback_is_signed() {
    for denial in ["nsec", "nsec3", "nsec3-opt-out"] {
        let scratch = Scratch::new();
        let mut daemon = start(
            &scratch,
            &format!("verify = true\ndnssec = {{ generate = true, denial = '{denial}' }}"),
        );
        let before = verified(&scratch, &daemon);
        daemon.ctl(&["reload", "--force"]).success();
        daemon.restart();
        assert_eq!(verified(&scratch, &daemon), before);

        write_zone(&scratch, 2);
        daemon.ctl(&["reload"]).success();
        let after = verified(&scratch, &daemon);
        assert_eq!(after.lines().filter(|line| !before.contains(line)).count(), 4, "{after}");
        daemon.ctl(&["resign", ZONE]).success();
        assert!(
            verified(&scratch, &daemon)
                .lines()
                .all(|line| !line.contains("\tRRSIG\t") || !after.contains(line))
        );

        daemon.ctl(&["rollback", ZONE]).success();
        daemon.restart();
        daemon.ctl(&["reload"]).success();
        assert!(verified(&scratch, &daemon).contains("192.0.2.1"));
        assert_eq!(serial(&daemon), 4);
    }
}

#[test]
fn a_lost_key_leaves_the_last_version_and_is_never_replaced() {
    let scratch = Scratch::new();
    let mut daemon = start(&scratch, "dnssec = { generate = true, key-dir = 'keys' }");
    let before = verified(&scratch, &daemon);
    fs::rename(scratch.join("keys"), scratch.join("lost")).unwrap();
    wait_until("the loss shows", || daemon.ctl(&["status", "--check"]).code == Some(1));
    write_zone(&scratch, 2);
    daemon.ctl(&["reload"]).exits(1).says("lacks the keys");
    daemon.restart();
    daemon.ctl(&["status", "--check"]).exits(1).says("cannot sign");
    assert_eq!(verified(&scratch, &daemon), before);
    assert!(!scratch.join("keys").exists());

    fs::rename(scratch.join("lost"), scratch.join("keys")).unwrap();
    wait_until("signing recovers", || daemon.ctl(&["status", "--check"]).code == Some(0));
    assert!(verified(&scratch, &daemon).contains("192.0.2.2"));

    fs::remove_dir_all(scratch.join("keys")).unwrap();
    generate(&scratch, "");
    daemon.ctl(&["resign", ZONE]).exits(1).says("which has signed the zone");
    daemon.ctl(&["resign", ZONE, "--force"]).success();
    assert_eq!(verified(&scratch, &daemon).matches("\tDNSKEY\t").count(), 1);
    daemon.ctl(&["status", "--check"]).success();
}

#[test]
fn without_a_key_nothing_is_served_until_there_is_one() {
    let scratch = Scratch::new();
    let daemon = start(&scratch, "dnssec = { key-dir = 'keys' }");
    assert_eq!(daemon.ask(ZONE, "SOA").rcode(), ResponseCode::ServFail);
    daemon.ctl(&["status", "--check"]).exits(1).says("has no key");
    generate(&scratch, "");
    wait_until("the zone is signed", || www(&daemon).len() == 2);
}

#[test]
fn a_zone_is_unsigned_only_by_force() {
    let scratch = Scratch::new();
    let mut daemon = start(&scratch, "dnssec = { generate = true }");
    daemon.ctl(&["unsign", ZONE]).exits(1).says("DS").says("--force");
    daemon.ctl(&["unsign", ZONE, "--force"]).success().says("DS");
    write_zone(&scratch, 2);
    daemon.restart();
    assert_eq!(www(&daemon), ["192.0.2.2"]);
    daemon.ctl(&["resign", ZONE]).success();
    let signed = verified(&scratch, &daemon);

    daemon.configure(&config(""));
    daemon.ctl(&["reconfig"]).exits(1).says("unsign --force");
    assert_eq!(verified(&scratch, &daemon), signed);
    daemon.ctl(&["unsign", ZONE, "--force"]).success();
    assert_eq!(www(&daemon), ["192.0.2.2"]);
    daemon.ctl(&["status", "--check"]).success();
}

#[test]
fn signatures_are_renewed_while_running_and_at_once_after_downtime() {
    let scratch = Scratch::new();
    let mut daemon = start(
        &scratch,
        "dnssec = { generate = true, signature-lifetime = '1h', signature-refresh = '3598s' }",
    );
    wait_until("two renewals", || serial(&daemon) >= 3);
    verified(&scratch, &daemon);

    let table = |times| config(&format!("dnssec = {{ {times} }}"));
    daemon.configure(&table("signature-lifetime = '2s'"));
    daemon.ctl(&["reconfig"]).success();
    daemon.ctl(&["resign", ZONE]).success();
    scratch.write("served", daemon.ctl(&["dump", ZONE]).stdout);
    daemon.stop();
    wait_until("expiry", || run(&scratch, "check served --verify").code == Some(1));
    daemon.configure(&table(""));
    daemon.restart();
    verified(&scratch, &daemon);
}

#[test]
fn a_scheduled_rollover_and_a_new_chain_take_effect() {
    let scratch = Scratch::new();
    let old = generate(&scratch, "");
    scratch.write("zone", zone_text(ZONE, 1, "").replace("300", "1"));
    let daemon = Daemon::start(
        &scratch,
        &config("verify = true\ndnssec = { key-dir = 'keys', dnskey-ttl = 1 }"),
    );
    let new = generate(&scratch, "--algorithm ed25519 --publish +2s --activate +3s");
    let signs = |tag| verified(&scratch, &daemon).contains(&format!(" {tag} example.org. "));
    wait_until("the new key signs", || signs(new));
    assert!(signs(old));
    run(
        &scratch,
        &format!("key set {ZONE} {old} --key-dir keys --inactive +3s --delete +4s --force"),
    )
    .success();
    wait_until("the old key is gone", || !signs(old));

    daemon.configure(&config("verify = true\ndnssec = { key-dir = 'keys', denial = 'nsec3' }"));
    daemon.ctl(&["reconfig"]).success();
    assert!(!verified(&scratch, &daemon).contains("\tNSEC\t"));
}

#[test]
fn verify_keeps_a_bad_version_from_being_served() {
    let scratch = Scratch::new();
    generate(&scratch, "");
    let sign = |serial, host| {
        scratch.write("plain", zone_text(ZONE, serial, &format!("www A 192.0.2.{host}")));
        run(&scratch, "sign plain --key-dir keys -o zone").success();
    };
    sign(1, 1);
    let daemon = Daemon::start(&scratch, &config("verify = true"));
    sign(2, 2);
    let good = scratch.read("zone");
    for bad in [good.replace("192.0.2.2", "192.0.2.3"), scratch.read("plain")] {
        scratch.write("zone", bad);
        daemon.ctl(&["reload"]).exits(1).says("does not verify");
        assert_eq!(serial(&daemon), 1);
    }
    scratch.write("zone", good);
    daemon.ctl(&["reload"]).success();
    assert_eq!(serial(&daemon), 2);
}

#[test]
fn the_first_expiry_is_found_anywhere_in_a_zone_signed_elsewhere() {
    let scratch = Scratch::new();
    generate(&scratch, "");
    let sign = |serial, flags| {
        scratch.write("plain", zone_text(ZONE, serial, "www A 192.0.2.1"));
        run(&scratch, &format!("sign plain --key-dir keys -o zone {flags}")).success();
        scratch.read("zone")
    };
    let (short, long) = (sign(1, "--signature-lifetime 1d"), sign(1, ""));
    let is_www = |line: &&str| line.starts_with("www.");
    let lines = long.lines().filter(|line| !is_www(line)).chain(short.lines().filter(is_www));
    scratch.write("zone", lines.collect::<Vec<_>>().join("\n"));
    let daemon = Daemon::start(&scratch, &config("verify = true"));
    let days = || stat(&daemon, "/next_signature_expiry_seconds") / 86_400;
    assert!(days() <= 1);
    sign(2, "");
    daemon.ctl(&["reload"]).success();
    wait_until("the new signatures count", || days() >= 13);
}

#[test]
fn compact_denials_are_signed_online_or_not_given() {
    let scratch = Scratch::new();
    let mut daemon = start(
        &scratch,
        "verify = true\ndnssec = { generate = true, key-dir = 'keys', denial = 'compact' }",
    );
    let miss = |daemon: &Daemon| daemon.client().tcp().dnssec().ask("missing.example.org", "A");
    assert_eq!(miss(&daemon).authority().len(), 4);
    assert!(!daemon.ctl(&["dump", ZONE]).stdout.contains("NSEC"));
    daemon.restart();
    assert_eq!(miss(&daemon).authority().len(), 4);
    assert_eq!(daemon.client().axfr(ZONE), Err(ResponseCode::Refused));

    fs::remove_dir_all(scratch.join("keys")).unwrap();
    daemon.restart();
    assert_eq!((miss(&daemon).rcode(), www(&daemon).len()), (ResponseCode::ServFail, 2));
}

#[test]
fn a_hidden_primary_is_signed_on_its_way_to_a_secondary_that_verifies() {
    let [hidden, signing, public] = [(); 3].map(|()| Scratch::new());
    let write = |serial, records| hidden.write("zone", zone_text(ZONE, serial, records));
    let secondary_of = |daemon: &Daemon, more: &str| {
        config(&format!("primaries = ['127.0.0.1:{}']\n{more}", daemon.port()))
    };
    write(7, "kid NS ns");
    let primary = Daemon::start(&hidden, &config(""));
    let table = "dnssec = { generate = true, denial = 'nsec3-opt-out' }";
    let signer = Daemon::start(&signing, &secondary_of(&primary, table));
    signer.client().wait_for_serial(ZONE, 7);
    let secondary = Daemon::start(&public, &secondary_of(&signer, "verify = true"));
    secondary.client().wait_for_serial(ZONE, 7);
    signer.ctl(&["resign", ZONE]).success();

    write(8, "kid NS ns\nkid DS 1 13 200 AA\na.b A 192.0.2.1");
    primary.ctl(&["reload"]).success();
    signer.ctl(&["transfer", ZONE]).success();
    secondary.ctl(&["transfer", ZONE]).success();
    assert_eq!(serial(&secondary), 9);
    assert_eq!(verified(&public, &secondary), verified(&signing, &signer));
    signer.wait_for_log("IXFR sent");

    signer.ctl(&["write", ZONE]).success();
    let written = signing.read("zone");
    assert!(
        written.contains(" 8 3600 ") && !written.contains("RRSIG") && !written.contains("DNSKEY")
    );
}

#[test]
fn a_zonemd_does_not_stand_in_for_signatures() {
    let scratch = Scratch::new();
    generate(&scratch, "");
    scratch.write("plain", zone_text(ZONE, 1, ""));
    run(&scratch, "sign plain --key-dir keys -o zone").success();
    let daemon = Daemon::start(&scratch, &config("verify = true"));
    scratch.write(
        "zone",
        "example.org. 60 SOA ns.example.net. ns.example.net. 2 3600 600 86400 60\n\
         example.org. 60 NS ns.example.net.\n\
         example.org. 60 ZONEMD 2 1 1 4fed3d3c207e939fdf2afbbd5d571f4b7aa074d739d6194d \
         91bb4b5ae1651fc55dbff4098fc3094061c203c30961afa1\n",
    );
    run(&scratch, "check zone --verify").success().says("ZONEMD matches");
    daemon.ctl(&["reload"]).exits(1).says("it is unsigned");
    assert_eq!(serial(&daemon), 1);

    daemon.configure(&config(""));
    daemon.ctl(&["reconfig"]);
    daemon.ctl(&["reload"]).success();
    assert_eq!(serial(&daemon), 2);
}

#[test]
fn signatures_from_elsewhere_are_warned_of_and_then_a_problem() {
    let scratch = Scratch::new();
    generate(&scratch, "");
    write_zone(&scratch, 1);
    run(&scratch, "sign zone --key-dir keys --output signed --signature-lifetime 8s").success();
    let daemon = Daemon::start(&scratch, &config("").replace("'zone'", "'signed'"));
    daemon.wait_for_log("have not been renewed");
    assert_eq!(stat(&daemon, "/zones_signatures_expiring"), 1);
    daemon.wait_for_log("the zone is bogus");
    daemon.ctl(&["status", "--check"]).exits(1).says("signatures have expired");
    assert_eq!(stat(&daemon, "/zones_bogus"), 1);

    let future = "20900101000000 20890101000000";
    let signature =
        format!("@ RRSIG SOA 13 2 3600 {future} 1 {ZONE}. AAAA\n@ DNSKEY 257 3 13 AAAA");
    scratch.write("signed", zone_text(ZONE, 2, &signature));
    daemon.ctl(&["reload"]).exits(1);
    daemon.ctl(&["approve"]).success();
    daemon.ctl(&["status", "--check"]).exits(1).says("not valid yet");
}
