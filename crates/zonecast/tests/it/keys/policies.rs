//! Rollovers that run by themselves, and what an operator sees of them.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use testkit::{Daemon, Scratch, free_port, wait_until};

use super::{
    QUICK, cds, config, ctl, logged, only, published, signers, status, time_of, write_zone,
};
use crate::monitoring::stat;
use crate::signing::{ZONE, generate, run};

pub(super) fn with_policy(policy: &str) -> String {
    config(&format!("verify = true\ndnssec = {{ policy = 'p' }}\n[policy.p]\n{QUICK}{policy}"))
}

/// Starts, and waits until the first DS is asked for.
pub(super) fn start(scratch: &Scratch, policy: &str) -> (Daemon, u64) {
    write_zone(scratch, 1, "");
    let daemon = Daemon::start(scratch, &with_policy(policy));
    wait_until("the CDS", || !cds(&daemon).is_empty());
    let tag = only(cds(&daemon));
    (daemon, tag)
}

#[test]
fn the_default_policy_signs_at_once_and_asks_for_a_ds_only_when_caches_have_the_key() {
    let scratch = Scratch::new();
    write_zone(&scratch, 300, "");
    let daemon = Daemon::start(&scratch, &config("dnssec = { policy = 'default' }"));
    let tag = only(signers(&daemon, "A"));
    assert_eq!((signers(&daemon, "DNSKEY"), cds(&daemon)), ([tag].into(), [].into()));
    ctl(&daemon, "ds").success().says(&format!("; not yet: {ZONE}. IN DS {tag} 13 2 "));
    ctl(&daemon, "zonestatus").success().says(&format!("next_key_step: request-ds csk {tag}"));
    ctl(&daemon, "status --check").success();
    assert_eq!(stat(&daemon, "/keys_active/csk"), 1);

    let plan = run(&scratch, "key plan example.org --config zonecast.toml --json").success().json();
    let [step] = &plan["steps"].as_array().unwrap()[..] else { panic!("{plan}") };
    assert_eq!(step["time"].as_i64(), Some(time_of(&scratch, "publish", tag) + 300 + 3600 + 1));
}

#[test]
fn a_zsk_rolls_by_its_lifetime_and_the_key_files_follow() {
    let scratch = Scratch::new();
    let (mut daemon, ksk) = start(&scratch, "zsk-lifetime = '4s'");
    let first = logged(&scratch).into_iter().find(|it| it.0 == "sign-data").unwrap().1.unwrap();
    wait_until("the first ZSK is gone", || !published(&daemon).contains(&first));
    time_of(&scratch, "remove", first);
    daemon.restart();
    let log = logged(&scratch);
    let second = log.iter().filter(|it| it.0 == "sign-data").nth(1).unwrap().1.unwrap();
    assert!(time_of(&scratch, "sign-data", second) > time_of(&scratch, "publish", second) + 1);
    assert!(time_of(&scratch, "remove", first) > time_of(&scratch, "stop-signing-data", first) + 1);
    assert_eq!(log.iter().filter(|it| it.0 == "remove" && it.1 == Some(first)).count(), 1);
    assert_eq!(signers(&daemon, "DNSKEY"), [ksk].into());
    let files =
        run(&scratch, "key list example.org --config zonecast.toml --json").success().json();
    let file = files["keys"].as_array().unwrap().iter().find(|key| key["tag"] == first).unwrap();
    assert_eq!(file["delete"].as_i64(), Some(time_of(&scratch, "remove", first)));
}

#[test]
fn a_ksk_stays_until_the_operator_has_confirmed_both_changes_at_the_parent() {
    let scratch = Scratch::new();
    let script = scratch
        .write("send-ds", "#!/bin/sh\n{ echo $ZONECAST_ACTION $ZONECAST_ZONE; cat; } >>\"$1\"\n");
    fs::set_permissions(script, fs::Permissions::from_mode(0o755)).unwrap();
    let sent = scratch.write("sent", "");
    let (daemon, old) = start(
        &scratch,
        &format!("keys = 'split'\nparent-ds-ttl = 1\nds-command = ['./send-ds', {sent:?}]"),
    );
    wait_until("the first DS is sent", || {
        scratch.read("sent").contains(&format!("replace {ZONE}.\n{ZONE}. IN DS {old} "))
    });
    ctl(&daemon, &format!("ds-seen {ZONE} {old}")).success();
    ctl(&daemon, "rollover example.org csk").exits(1).says("its ksk or its zsk");
    ctl(&daemon, "rollover example.org ksk").success();
    ctl(&daemon, "rollover example.org ksk").exits(1).says("under way");
    wait_until("the new CDS", || cds(&daemon) != [old].into());
    let new = only(cds(&daemon));
    wait_until("the new DS is sent", || scratch.read("sent").contains(&format!(" IN DS {new} ")));
    ctl(&daemon, "zonestatus").says(&format!("the parent to add the DS of key {new}"));
    ctl(&daemon, "ds-seen example.org 0").exits(1).says("tag 0");
    ctl(&daemon, &format!("ds-seen {ZONE} {new}")).success();
    wait_until("the step is overdue", || stat(&daemon, "/key_step_overdue_seconds") >= 4);
    ctl(&daemon, "zonestatus").says(&format!("the parent to remove the DS of key {old}"));
    assert_eq!(signers(&daemon, "DNSKEY"), [old, new].into());
    ctl(&daemon, &format!("ds-seen {ZONE} {old} --gone")).success();
    wait_until("the old KSK is gone", || signers(&daemon, "DNSKEY") == [new].into());
    assert_eq!(scratch.read("sent").matches("replace").count(), 2);
}

#[test]
fn a_failing_ds_command_is_a_problem_until_it_works() {
    let scratch = Scratch::new();
    let flag = scratch.join("flag");
    let (daemon, _) = start(&scratch, &format!("ds-command = ['ls', {flag:?}]"));
    wait_until("the failure shows", || ctl(&daemon, "status --check").code == Some(1));
    ctl(&daemon, "zonestatus").says("ds-command failed").says("flag");
    scratch.write("flag", "");
    wait_until("it is run again", || ctl(&daemon, "status --check").code == Some(0));
}

#[test]
fn a_step_waits_for_a_watched_server_and_names_it() {
    let (scratch, elsewhere, port) = (Scratch::new(), Scratch::new(), free_port());
    write_zone(&scratch, 1, "");
    let daemon = Daemon::start(
        &scratch,
        &with_policy(&format!("keys = 'split'\nwatch = ['127.0.0.1:{port}']")),
    );
    let old = only(signers(&daemon, "A"));
    ctl(&daemon, "rollover example.org zsk").success();
    wait_until("the step is overdue", || stat(&daemon, "/key_step_overdue_seconds") >= 4);
    ctl(&daemon, "zonestatus").says(&format!("waits_for: 127.0.0.1:{port} to serve serial 2"));
    assert_eq!((signers(&daemon, "A"), cds(&daemon)), ([old].into(), [].into()));

    let secondary =
        format!("[[zone]]\nname = '{ZONE}'\nprimaries = ['127.0.0.1:{}']", daemon.port());
    let _secondary = Daemon::start_on(&elsewhere, port, &secondary);
    wait_until("the new ZSK signs", || !signers(&daemon, "A").contains(&old));
    run(&scratch, "key log example.org --config zonecast.toml")
        .says(&format!("seen at 127.0.0.1:{port}"));
    // Nobody notifies the secondary, so it keeps the old signatures.
    wait_until("the next step is overdue", || stat(&daemon, "/key_step_overdue_seconds") >= 4);
    assert!(published(&daemon).contains(&old));
    ctl(&daemon, "rollover example.org zsk --emergency").success().says("bogus").says("forge");
    wait_until("the emergency goes on without it", || published(&daemon).len() == 2);
}

#[test]
fn a_new_zsk_takes_over_in_batches_of_a_renewals_size() {
    let scratch = Scratch::new();
    write_zone(&scratch, 1, &String::from_iter((0..1200).map(|n| format!("h{n} TXT x\n"))));
    let daemon =
        Daemon::start(&scratch, &with_policy("keys = 'split'").replace("verify = true", ""));
    let old = only(signers(&daemon, "SOA"));
    ctl(&daemon, "rollover example.org zsk").success();
    wait_until("the old ZSK is gone", || !published(&daemon).contains(&old));
    assert!(!signers(&daemon, "TXT").contains(&old) && !signers(&daemon, "NSEC").contains(&old));
    let history = ctl(&daemon, "history example.org --json").json();
    let added =
        history["versions"].as_array().unwrap().iter().filter_map(|it| it["added"].as_u64());
    assert!((1000..1020).contains(&added.max().unwrap()), "{history}");
}

#[test]
fn going_insecure_asks_for_the_removal_of_the_ds_and_waits_for_it() {
    for is_ordered in [true, false] {
        let scratch = Scratch::new();
        let (daemon, old) = start(&scratch, "parent-ds-ttl = 1");
        ctl(&daemon, &format!("ds-seen {ZONE} {old}")).success();
        if is_ordered {
            ctl(&daemon, "unsign example.org").success().says("going insecure");
        } else {
            daemon.configure(&with_policy("parent-ds-ttl = 1\nkeys = 'none'"));
            ctl(&daemon, "reconfig").success();
        }
        assert_eq!(cds(&daemon), [0].into());
        ctl(&daemon, "zonestatus").says(&format!("remove the DS of key {old}"));
        ctl(&daemon, &format!("ds-seen {ZONE} {old} --gone")).success();
        wait_until("the zone is unsigned", || status(&daemon)["signed"] == false);
        assert!(!ctl(&daemon, "dump example.org").stdout.contains("CDS"));
        ctl(&daemon, "status --check").success();

        daemon.configure(&with_policy(""));
        ctl(&daemon, if is_ordered { "resign example.org" } else { "reconfig" }).success();
        wait_until("a new key signs", || !signers(&daemon, "A").is_empty());
        assert_ne!(only(signers(&daemon, "A")), old);
    }
}

#[test]
fn a_policy_adopts_the_keys_that_sign_and_rolls_only_what_differs() {
    let scratch = Scratch::new();
    let [ksk, zsk] = ["--role ksk", "--role zsk"].map(|flags| generate(&scratch, flags));
    write_zone(&scratch, 1, "");
    let daemon = Daemon::start(&scratch, &config("dnssec = { key-dir = 'keys', dnskey-ttl = 1 }"));
    daemon.configure(&with_policy("key-dir = 'keys'\nkeys = 'split'"));
    ctl(&daemon, "reconfig").success();
    wait_until("the CDS", || cds(&daemon) == [ksk].into());
    assert_eq!(published(&daemon), [ksk, zsk].into());
    run(&scratch, &format!("key set {ZONE} {zsk} --config zonecast.toml --inactive now"))
        .exits(1)
        .says("ctl rollover");

    daemon.configure(&with_policy("key-dir = 'keys'\nalgorithm = 'ed25519'\nparent-ds-ttl = 1"));
    ctl(&daemon, "reconfig").success();
    let new = only(&published(&daemon) - &BTreeSet::from([ksk, zsk]));
    assert_eq!(signers(&daemon, "A"), [zsk, new].into());
    wait_until("the new CDS", || cds(&daemon) == [new].into());
    ctl(&daemon, &format!("ds-seen {ZONE} {new}")).success();
    ctl(&daemon, &format!("ds-seen {ZONE} {ksk} --gone")).success();
    wait_until("the old algorithm is gone", || published(&daemon) == [new].into());
}

#[test]
fn the_ds_of_a_key_that_was_taken_over_is_wanted_until_its_successors_is() {
    let scratch = Scratch::new();
    let old = generate(&scratch, "--algorithm ed25519");
    write_zone(&scratch, 300, "");
    run(&scratch, "sign zone --key-dir keys --no-cds -o signed").success();
    fs::rename(scratch.join("signed"), scratch.join("zone")).unwrap();
    let daemon =
        Daemon::start(&scratch, &config("dnssec = { policy = 'default', key-dir = 'keys' }"));
    let lines = ctl(&daemon, "ds").success().says("; not yet: ").stdout;
    let wanted = format!("{ZONE}. IN DS {old} 15 ");
    assert!(lines.lines().any(|line| line.starts_with(&wanted)), "{lines}");
}

#[test]
fn a_signer_that_takes_over_a_ksk_rollover_tells_the_parent_itself() {
    let (first, second) = (Scratch::new(), Scratch::new());
    let (daemon, old) = start(&first, "keys = 'split'");
    ctl(&daemon, "rollover example.org ksk").success();
    wait_until("the new CDS", || cds(&daemon) != [old].into());
    let new = only(cds(&daemon));
    second.write("zone", ctl(&daemon, "dump example.org").success().stdout);
    daemon.stop();
    let (keys, sent) = (first.join("state/keys"), second.write("sent", ""));
    let policy = format!("keys = 'split'\nkey-dir = {keys:?}\nds-command = ['tee', {sent:?}]");
    let daemon = Daemon::start(&second, &with_policy(&policy));
    wait_until("the DS is sent", || second.read("sent").contains(&format!(" IN DS {new} ")));
    wait_until("the step is overdue", || stat(&daemon, "/key_step_overdue_seconds") >= 1);
}

#[test]
fn a_plan_needs_no_daemon_and_a_bad_policy_shows_its_arithmetic() {
    let scratch = Scratch::new();
    write_zone(&scratch, 300, "");
    let write = |policy: &str| {
        let server =
            "[server]\nlisten = ['192.0.2.1']\nstate-dir = 'state'\ncontrol-socket = 'socket'\n";
        scratch.write(
            "c.toml",
            format!("{server}{}", config(&format!("dnssec = {{ policy = 'p' }}\n{policy}"))),
        )
    };
    write("[policy.p]\nzsk-lifetime = '30d'\nksk-lifetime = '50d'\nparent = ['192.0.2.53']");
    run(&scratch, "check --config c.toml").success();
    let plan = run(&scratch, "key plan example.org --config c.toml --until +55d").success();
    assert_eq!(plan.stdout.matches("remove new").count(), 2, "{}", plan.stdout);
    plan.says("the new DS, at 192.0.2.53:53");
    assert!(!scratch.join("state").exists());

    for (policy, message) in [
        (
            "[policy.p]\nzsk-lifetime = '2h'",
            "dnskey-ttl 1h + propagation-delay 1h + propagation-delay 1h = 3h",
        ),
        ("[policy.p]\nkeys = 'csk'\nzsk-lifetime = '30d'", "no key would roll"),
        ("[policy.q]", "there is no [policy.p]"),
        ("[policy.p]\nds-command = 'send ds'", "a list of a program"),
        ("[policy.p]\nzsk-lifetme = '2h'", "zsk-lifetime"),
    ] {
        write(policy);
        run(&scratch, "check --config c.toml").exits(1).says(message);
    }
}
