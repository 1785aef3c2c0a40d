//! An offline KSK, with one half of the exchange BIND's.

use std::fs;

use testkit::{Daemon, Output, Peer, Scratch, Setup, Software, isolate, wait_until};

use super::offline::{assert_of_one_bundle, configure, import, key_sets, new_ksk, request, sign};
use super::{ctl, write_zone};
use crate::signing::{ZONE, run};

const POLICY: &str = r#"dnssec-policy "p" { offline-ksk yes; keys {
    ksk lifetime unlimited algorithm 13; zsk lifetime 30d algorithm 13; }; };"#;

fn dnssec_ksr(scratch: &Scratch, folder: &str, verb: &str) -> Output {
    fs::create_dir_all(scratch.join(folder)).unwrap();
    let line = format!("-i now -e +70d -k p -l policy.conf -K {folder} {verb} {ZONE}");
    scratch.run("dnssec-ksr", &Vec::from_iter(line.split(' '))).success()
}

fn with_policy(policy: &str) -> Scratch {
    let scratch = Scratch::new();
    write_zone(&scratch, 300, "");
    scratch.write("policy.conf", policy);
    scratch
}

#[test]
#[ignore = "needs BIND"]
fn named_loads_our_response_to_its_request() {
    isolate();
    let scratch = with_policy(POLICY);
    dnssec_ksr(&scratch, "keys", "keygen");
    scratch.write("ksr", dnssec_ksr(&scratch, "keys", "request").stdout);
    new_ksk(&scratch, "");
    let response = sign(&scratch, "--until +70d").success().stdout;
    let key = format!("key xfr {{ algorithm hmac-sha256; secret \"{}\"; }};", testkit::TSIG_SECRET);
    scratch.write("rndc.key", key);
    let port = testkit::free_port().to_string();
    let setup = Setup {
        sections: format!(
            "{POLICY}\ncontrols {{ inet 127.0.0.1 port {port} allow {{ 127.0.0.1; }} keys {{ xfr; }}; }};"
        ),
        zone_lines: r#"dnssec-policy "p"; key-directory "keys";"#.into(),
        ..Setup::primary(ZONE, "zone")
    };
    let named = Peer::start(Software::Bind, &scratch, &setup);
    let line = format!("-s 127.0.0.1 -p {port} -k rndc.key skr -import skr {ZONE}");
    scratch.run("rndc", &Vec::from_iter(line.split(' '))).success();
    let transfer = format!("@127.0.0.1 -p {} {ZONE} AXFR +nocmd +nostats", named.port());
    wait_until("named serves a valid zone", || {
        scratch.write("served", scratch.run("dig", &Vec::from_iter(transfer.split(' '))).stdout);
        run(&scratch, "check served --verify --origin example.org").code == Some(0)
    });
    assert_of_one_bundle(&scratch.read("served"), &response);
}

#[test]
#[ignore = "needs BIND"]
fn we_load_its_response_to_our_request() {
    let scratch = with_policy(POLICY);
    let config = configure(&scratch, "offline-ksk = true\nzsk-lifetime = '30d'");
    dnssec_ksr(&scratch, "vault", "-o keygen");
    request(&scratch, "--until +70d");
    let response = dnssec_ksr(&scratch, "vault", "-f ksr sign").stdout;
    scratch.write("skr", &response);
    import(&scratch).success();
    let daemon = Daemon::start(&scratch, &config);
    ctl(&daemon, "status --check").success();
    let served = ctl(&daemon, "dump example.org").success().stdout;
    assert_of_one_bundle(&served, &response);
    scratch.write("served", served);
    scratch.run("dnssec-verify", &["-o", ZONE, "served"]).success();
    let plan = run(&scratch, "key plan example.org --config zonecast.toml").success().stdout;
    assert_eq!(plan.matches("sign-data zsk").count(), 2, "{plan}");

    run(&scratch, "sign zone --config offline.toml -o signed --at +65d").success();
    assert!(key_sets(&scratch.read("signed")).is_subset(&key_sets(&response)));
}

#[test]
#[ignore = "needs BIND"]
fn its_ksk_rollover_waits_for_the_parent() {
    let scratch = with_policy(&POLICY.replace("unlimited", "40d"));
    configure(&scratch, "offline-ksk = true");
    dnssec_ksr(&scratch, "vault", "-o keygen");
    request(&scratch, "--until +70d");
    scratch.write("skr", dnssec_ksr(&scratch, "vault", "-f ksr sign").stdout);
    import(&scratch).success();
    let plan = run(&scratch, "key plan example.org --config offline.toml").success().stdout;
    let (_, rollover) = plan.split_once("request-ds-removal ksk").expect(&plan);
    assert!(rollover.contains("the old DS gone") && rollover.contains("remove ksk"), "{plan}");
}
