//! An offline KSK, with both halves ours. The zone's keys are in `keys`, and the KSKs in `vault`.

use std::collections::BTreeSet;
use std::fs;

use dnssec::Time;
use testkit::{Daemon, Output, Scratch, free_port, wait_until};

use super::{
    QUICK, cds, config, ctl, logged, only, published, signers, status, time_of, write_zone,
};
use crate::signing::{ZONE, generate, run};

pub(super) const CONFIG: &str = "--config offline.toml";
/// For commands that are to find no daemon.
const SERVER: &str = "[server]\nlisten = ['127.0.0.1:5300']\nstate-dir = 'unused'\n";
const OFFLINE: &str = "offline-ksk = true\n";

/// Gives the daemon's config, and writes it for the commands too.
pub(super) fn configure(scratch: &Scratch, policy: &str) -> String {
    let text = config(&format!(
        "verify = true\ndnssec = {{ policy = 'p', key-dir = 'keys' }}\n\
         [policy.p]\nkeys = 'split'\nparent-ds-ttl = 1\n{policy}"
    ));
    scratch.write("offline.toml", format!("{SERVER}{text}"));
    text
}

fn setup(policy: &str) -> (Scratch, String, u64) {
    let scratch = Scratch::new();
    write_zone(&scratch, 1, "");
    let (config, ksk) = (configure(&scratch, &format!("{QUICK}{policy}")), new_ksk(&scratch, ""));
    (scratch, config, ksk)
}

pub(super) fn new_ksk(scratch: &Scratch, flags: &str) -> u64 {
    let line = format!("key generate {ZONE} --key-dir vault --role ksk --json {flags}");
    run(scratch, &line).success().json()["tag"].as_u64().unwrap()
}

fn end_ksk(scratch: &Scratch, tag: u64, time: &str) {
    let line = format!("key set {ZONE} {tag} --key-dir vault --inactive {time} --delete {time}");
    run(scratch, &format!("{line} --force")).success();
}

pub(super) fn request(scratch: &Scratch, flags: &str) {
    scratch
        .write("ksr", run(scratch, &format!("key ksr {ZONE} {CONFIG} {flags}")).success().stdout);
}

pub(super) fn sign(scratch: &Scratch, flags: &str) -> Output {
    let output = run(scratch, &format!("key sign-ksr {ZONE} ksr --key-dir vault {flags}"));
    scratch.write("skr", &output.stdout);
    output
}

pub(super) fn import(scratch: &Scratch) -> Output {
    run(scratch, &format!("key import-skr {ZONE} skr {CONFIG}"))
}

fn exchange(scratch: &Scratch, request_flags: &str, sign_flags: &str) {
    request(scratch, request_flags);
    sign(scratch, sign_flags).success();
    import(scratch).success();
}

/// The key sets and their signatures in zone text, without white space.
pub(super) fn key_sets(text: &str) -> BTreeSet<String> {
    let is_key_set = |line: &&str| {
        let mut types = line.split_whitespace().skip(3).skip_while(|&word| word == "RRSIG");
        !line.starts_with(';') && matches!(types.next(), Some("DNSKEY" | "CDS" | "CDNSKEY"))
    };
    text.lines().filter(is_key_set).map(|line| line.split_whitespace().collect()).collect()
}

#[track_caller]
pub(super) fn assert_of_one_bundle(zone: &str, response: &str) {
    let served = key_sets(zone);
    let mut bundles = response.split(";; SignedKeyResponse").skip(1);
    let has_all = |bundle: &str| served.is_subset(&key_sets(&format!(";{bundle}")));
    assert!(served.len() >= 3 && bundles.any(has_all), "{zone}\n{response}");
}

fn dump(daemon: &Daemon) -> String {
    ctl(daemon, "dump example.org").success().stdout
}

fn says(daemon: &Daemon, text: &str) -> bool {
    status(daemon).to_string().contains(text)
}

fn zsks(scratch: &Scratch) -> Vec<serde_json::Value> {
    let list = run(scratch, &format!("key list {ZONE} {CONFIG} --json")).success().json();
    let mut keys = list["keys"].as_array().unwrap().clone();
    keys.retain(|key| key["role"] == "zsk");
    keys.sort_by_key(|key| key["activate"].as_i64());
    keys
}

#[test]
fn two_zsks_and_the_ksk_roll_and_a_bundle_waits_for_the_parent() {
    let (scratch, config, old) = setup(&format!(
        "{OFFLINE}zsk-lifetime = 9\nsignature-lifetime = 60\nds-command = ['tee', '-a', 'sent']"
    ));
    let config = config.replace("'sent'", &format!("{:?}", scratch.write("sent", "")));
    request(&scratch, "--until +100s");
    let new = new_ksk(&scratch, "--publish +6s --activate +6s --force");
    end_ksk(&scratch, old, "+12s");
    sign(&scratch, "--signature-lifetime 60s --signature-refresh 50s").success();
    import(&scratch).success().says(&format!("IN DS {new} "));
    fs::remove_dir_all(scratch.join("vault")).unwrap();
    let (response, schedule) = (scratch.read("skr"), zsks(&scratch));
    let mut daemon = Daemon::start(&scratch, &config);
    let watch = |daemon: &Daemon, what, condition: &dyn Fn() -> bool| {
        wait_until(what, || {
            assert_of_one_bundle(&dump(daemon), &response);
            condition()
        });
    };
    let first = only(signers(&daemon, "A"));
    run(&scratch, "key plan example.org --config zonecast.toml")
        .success()
        .says(&format!("remove ksk {old}"))
        .says("signatures run out at");
    ctl(&daemon, "rollover example.org zsk").exits(1).says("key ksr --new-zsk");
    ctl(&daemon, "rollover example.org ksk").exits(1).says("on its machine");
    ctl(&daemon, "unsign example.org").exits(1).says("offline");

    watch(&daemon, "the delay shows", &|| says(&daemon, "is delayed, since key"));
    assert_eq!((signers(&daemon, "DNSKEY"), cds(&daemon)), ([old, new].into(), [new].into()));
    ctl(&daemon, "zonestatus").says(&format!("the parent to remove the DS of key {old}"));
    let ds = ctl(&daemon, "ds --json").success().json()["zones"][0]["ds"].take();
    assert!(ds.as_array().unwrap().iter().all(|it| it["wanted"] == (it["tag"] == new)), "{ds}");
    wait_until("the DS is sent", || scratch.read("sent").contains(&format!(" IN DS {new} ")));
    daemon.restart();
    ctl(&daemon, "resign example.org").success();
    ctl(&daemon, &format!("ds-seen {ZONE} {new}")).success();
    ctl(&daemon, &format!("ds-seen {ZONE} {old} --gone")).success();
    let count = |step: &str| logged(&scratch).iter().filter(|it| it.0 == step).count();
    watch(&daemon, "two ZSKs and the KSK are gone", &|| count("remove") >= 3);
    assert_eq!(signers(&daemon, "DNSKEY"), [new].into());
    assert!(time_of(&scratch, "remove", old) > time_of(&scratch, "ds-gone", old) + 1);
    for (_, tag, time) in logged(&scratch).into_iter().filter(|it| it.0 == "sign-data").skip(1) {
        assert!(time > time_of(&scratch, "publish", tag.unwrap()) + 1);
    }
    assert!(time_of(&scratch, "remove", first) > time_of(&scratch, "stop-signing-data", first) + 1);
    assert_eq!((count("force"), count("generate")), (0, 0));
    let times =
        |keys: &[serde_json::Value]| Vec::from_iter(keys.iter().map(|it| it["delete"].clone()));
    assert_eq!(times(&zsks(&scratch)), times(&schedule));
}

#[test]
fn a_delayed_bundle_is_entered_before_the_held_one_expires_and_the_end_is_reported() {
    let policy = format!("{OFFLINE}zsk-lifetime = 0\nwatch = ['127.0.0.1:{}']", free_port());
    let (scratch, config, _) = setup(&policy);
    request(&scratch, "--until +1d");
    let first = zsks(&scratch)[0]["tag"].as_u64().unwrap();
    run(&scratch, &format!("key set {ZONE} {first} {CONFIG} --inactive +6s --force")).success();
    request(&scratch, "--until +20s");
    run(&scratch, &format!("key set {ZONE} {first} {CONFIG} --delete +8s --force")).success();
    exchange(&scratch, "--until +14s", "--signature-lifetime 12s --signature-refresh 8s");
    let daemon = Daemon::start(&scratch, &config);
    wait_until("the delay shows", || says(&daemon, "is delayed, since key"));
    assert_eq!(signers(&daemon, "A"), [first].into());
    ctl(&daemon, "status --check").exits(1);
    daemon.wait_for_log("the served bundle expires, so the next is entered");
    wait_until("the old ZSK is gone", || !published(&daemon).contains(&first));
    assert!(logged(&scratch).iter().any(|it| it.0 == "force"));
    wait_until("the response has run out", || status(&daemon)["state"] == "bogus");
    exchange(&scratch, "--until +60d", "");
    wait_until("the new response is served", || status(&daemon)["state"] == "ok");
}

#[test]
fn the_ksk_goes_offline_and_comes_back_with_the_same_ds() {
    let (scratch, online, _) = setup("");
    let daemon = Daemon::start(&scratch, &online);
    wait_until("the CDS", || !cds(&daemon).is_empty());
    let (ksk, zsk) = (only(cds(&daemon)), only(signers(&daemon, "A")));
    request(&scratch, "--until +200d");
    sign(&scratch, "").success();
    run(&scratch, "key import-skr example.org skr --config zonecast.toml")
        .exits(1)
        .says(&format!("but KSK {ksk} is in use"));

    fs::remove_dir_all(scratch.join("vault")).unwrap();
    fs::create_dir(scratch.join("vault")).unwrap();
    let move_ksk = |from: &str, to: &str| {
        for extension in ["key", "private"] {
            let name = format!("K{ZONE}.+013+{ksk:05}.{extension}");
            fs::rename(scratch.join(from).join(&name), scratch.join(to).join(&name)).unwrap();
        }
    };
    daemon.configure(&configure(&scratch, &format!("{QUICK}{OFFLINE}")));
    ctl(&daemon, "reconfig").success();
    move_ksk("keys", "vault");
    write_zone(&scratch, 1, "held A 192.0.2.2\n");
    ctl(&daemon, "reload").success();
    assert_eq!(daemon.ask("held.example.org", "A").data(), ["192.0.2.2"]);
    assert!(says(&daemon, "signatures run out at"));
    ctl(&daemon, "status --check").success();

    sign(&scratch, "--signature-lifetime 20d").success();
    import(&scratch).success();
    let is_served = || key_sets(&dump(&daemon)).is_subset(&key_sets(&scratch.read("skr")));
    wait_until("the response is served", is_served);
    ctl(&daemon, "resign example.org --force").success();
    assert!(is_served() && cds(&daemon) == [ksk].into());
    ctl(&daemon, "status --check").success();
    let backup = scratch.join("backup");
    assert_eq!(daemon.ctl(&["backup", backup.to_str().unwrap()]).success().stderr, "");
    assert!(!scratch.run("find", &["backup", "-name", "*.skr"]).stdout.is_empty());

    // Neither a damaged response nor a lost one keeps the zone from changing.
    scratch.write("damaged", "x");
    fs::rename(scratch.join("damaged"), scratch.join("keys/Kexample.org.skr")).unwrap();
    wait_until("the damage shows", || says(&daemon, "import it again"));
    ctl(&daemon, "resign example.org").success();
    assert!(is_served());

    move_ksk("vault", "keys");
    daemon.configure(&online);
    ctl(&daemon, "reconfig").success();
    ctl(&daemon, "resign example.org").success();
    assert!(!is_served());
    assert_eq!((published(&daemon), cds(&daemon)), ([ksk, zsk].into(), [ksk].into()));
    ctl(&daemon, "status --check").success();
}

#[test]
fn signatures_of_a_bundle_are_not_renewed() {
    let (scratch, config, _) = setup(OFFLINE);
    let daemon = Daemon::start(&scratch, &config);
    ctl(&daemon, "zonestatus").says("has no signed key response");
    // They expire well within the zone's own refresh time.
    exchange(&scratch, "--until +1h", "--signature-lifetime 1d");
    wait_until("the CDS", || daemon.ask(ZONE, "CDS").data().len() == 1);
    let serial = daemon.client().serial(ZONE);
    (0..3).for_each(|_| _ = ctl(&daemon, "reload example.org").success());
    assert_eq!(daemon.client().serial(ZONE), serial);
}

#[test]
fn a_request_goes_on_from_the_zsks_that_exist_and_leaves_slack() {
    const DAY: i64 = 86_400;
    let scratch = Scratch::new();
    write_zone(&scratch, 300, "");
    configure(&scratch, &format!("{OFFLINE}zsk-lifetime = '30d'"));
    new_ksk(&scratch, "");
    exchange(&scratch, "--until +70d", "");
    let keys = zsks(&scratch);
    request(&scratch, "--until +70d");
    assert_eq!((keys.len(), &keys), (3, &zsks(&scratch)));
    let time = |at: usize, name: &str| keys[at][name].as_i64().unwrap();
    assert_eq!(time(1, "activate") - time(0, "activate"), 30 * DAY);
    assert_eq!(time(1, "activate") - time(1, "publish"), 7 * DAY + 3600 + 3600 + 1);
    assert_eq!(time(0, "delete") - time(1, "activate"), 7 * DAY + 300 + 3600 + 1);

    exchange(&scratch, "--from +70d --until +100d", "");
    assert_eq!(zsks(&scratch).len(), 4);
    run(&scratch, &format!("check {CONFIG}")).success();
    for (at, key) in [("now", 0), ("+31d", 1), ("+95d", 3)] {
        run(&scratch, &format!("sign zone {CONFIG} -o signed --at {at}")).success();
        let at = Time::parse(at, Time::now()).unwrap();
        run(&scratch, &format!("check signed --verify --at {at}")).success();
        assert_of_one_bundle(&scratch.read("signed"), &scratch.read("keys/Kexample.org.skr"));
        let tag = &zsks(&scratch)[key]["tag"];
        assert!(scratch.read("signed").contains(&format!(" {tag} {ZONE}. ")));
    }
    run(&scratch, "sign zone --key-dir keys -o signed --at +200d").exits(1).says("expired at");
    run(&scratch, &format!("key ds {ZONE} {CONFIG}")).success().says("IN DS");

    exchange(&scratch, "--until +20d --new-zsk", "");
    let live = Vec::from_iter(zsks(&scratch).into_iter().filter(|it| it["state"] != "deleted"));
    assert_eq!(Vec::from_iter(live.iter().map(|it| &it["state"])), ["active", "published"]);
    run(&scratch, &format!("key ksr {ZONE} {CONFIG} --until +60y")).exits(1).says("520 ZSKs");
}

#[test]
fn the_key_log_tells_the_ksk_in_use_when_the_stored_response_is_lost() {
    let (scratch, config, ksk) = setup(OFFLINE);
    exchange(&scratch, "--until +30d", "");
    let daemon = Daemon::start(&scratch, &config);
    super::time_of(&scratch, "request-ds", ksk);
    drop(daemon);
    let right = scratch.read("skr");
    fs::remove_file(scratch.join("keys/Kexample.org.skr")).unwrap();
    fs::remove_dir_all(scratch.join("vault")).unwrap();
    new_ksk(&scratch, "");
    sign(&scratch, "").success();
    let import = || run(&scratch, &format!("key import-skr {ZONE} skr --config zonecast.toml"));
    import().exits(1).says(&format!("but KSK {ksk} is in use"));
    scratch.write("skr", right);
    import().success();
}

#[test]
fn bad_files_are_refused() {
    let (scratch, _, ksk) = setup(OFFLINE);
    run(&scratch, &format!("check {CONFIG}")).exits(1).says("no signed key response");
    request(&scratch, "--until +30d");
    let (ksr, skr) = (scratch.read("ksr"), sign(&scratch, "").success().stdout);
    let bundles = Vec::from_iter(skr.split_inclusive(";; SignedKeyResponse"));
    for (text, error) in [
        (skr[..skr.len() / 2].into(), "cut short"),
        (String::new(), "cut short"),
        (ksr.clone(), "line 1: expected `;; SignedKeyResponse 1.0`"),
        (skr.replace(ZONE, "example.net"), "those of `example.net.`"),
        (skr.replacen("DNSKEY\t256 3 13", "DNSKEY\t256 3 15", 1), "the file was altered"),
        (skr.replace("\t1\tIN", "\t2\tIN"), "the file was altered"),
        (skr.replacen("\tDNSKEY\t", "\tDNSKEY\tx", 1), "line 2: "),
        (skr.replacen("\n", "\n$GENERATE 1-9 $ A 192.0.2.1\n", 1), "only records"),
        ([&bundles[..2], &bundles[4..]].concat().concat(), "there is a gap"),
        (skr.replace(';', ";\0"), "UTF-16"),
        (" ".repeat(5 << 20), "over 4 MiB"),
    ] {
        scratch.write("skr", text);
        import(&scratch).exits(1).says(error);
    }
    for (text, error) in [
        (ksr[..ksr.len() / 2].into(), "cut short"),
        (ksr.replace(ZONE, "example.net"), "those of `example.net.`"),
        (ksr.replace("256 3 13", "257 3 13"), "no ZSK"),
        (ksr.replace("256 3 13", "256 3 15"), "no KSK of ED25519 is active"),
    ] {
        scratch.write("ksr", text);
        sign(&scratch, "").exits(1).says(error);
    }
    scratch.write("ksr", &ksr);
    sign(&scratch, "--until 20200101").exits(1).says("make a new request");
    sign(&scratch, "--until +2s --signature-lifetime 2s").success();
    wait_until("it has expired", || {
        let output = import(&scratch);
        _ = fs::remove_file(scratch.join("keys/Kexample.org.skr"));
        output.stderr.contains("it expired at")
    });

    let zsk = zsks(&scratch)[0]["file"].as_str().unwrap().replace(".key", ".private");
    fs::rename(scratch.join(&zsk), scratch.join("aside")).unwrap();
    sign(&scratch, "").success();
    import(&scratch).exits(1).says("cannot sign");
    fs::rename(scratch.join("aside"), scratch.join(&zsk)).unwrap();
    import(&scratch).success();

    new_ksk(&scratch, "--publish +9d --activate +10d");
    end_ksk(&scratch, ksk, "+10d");
    sign(&scratch, "").success().says("refuses this response");
    import(&scratch).exits(1).says(&format!("KSK {ksk} stops signing"));
    fs::remove_dir_all(scratch.join("vault")).unwrap();
    new_ksk(&scratch, "");
    sign(&scratch, "").success();
    import(&scratch).exits(1).says(&format!("but KSK {ksk} is in use"));
    run(&scratch, &format!("key import-skr {ZONE} skr {CONFIG} --force")).success();

    for (policy, error) in
        [("", "needs split keys"), ("keys = 'split'\nksk-lifetime = '1y'", "remove ksk-lifetime")]
    {
        scratch.write(
            "bad.toml",
            config(&format!("dnssec = {{ policy = 'p' }}\n[policy.p]\n{OFFLINE}{policy}")),
        );
        run(&scratch, "check --config bad.toml").exits(1).says(error);
    }
}

#[test]
fn a_source_signed_by_an_absent_ksk_is_refused_unless_we_have_a_ksk_too() {
    let (scratch, _, ksk) = setup(OFFLINE);
    request(&scratch, "--until +1d");
    write_zone(&scratch, 1, &sign(&scratch, "--no-cds").success().stdout);
    let config = config("verify = true\ndnssec = { key-dir = 'keys' }");
    scratch.write("plain.toml", format!("{SERVER}{config}"));
    let (cause, public) = (
        format!("signed by KSK {ksk}, whose secret is not here"),
        format!("K{ZONE}.+013+{ksk:05}.key"),
    );
    let daemon = Daemon::start(&scratch, &config);
    for has_public_key in [false, true] {
        if has_public_key {
            fs::copy(scratch.join("vault").join(&public), scratch.join("keys").join(&public))
                .unwrap();
        }
        run(&scratch, "sign zone --key-dir keys -o signed").exits(1).says(&cause);
        run(&scratch, "check --config plain.toml").exits(1).says(&cause).says("offline-ksk");
        ctl(&daemon, "reload example.org").exits(1).says(&cause);
        assert_eq!(status(&daemon)["state"], "unavailable");
    }
    fs::remove_file(scratch.join("keys").join(&public)).unwrap();
    let own = generate(&scratch, "--role ksk");
    run(&scratch, "sign zone --key-dir keys -o signed").success();
    run(&scratch, "check --config plain.toml").success();
    ctl(&daemon, "reload example.org").success();
    assert_eq!(signers(&daemon, "DNSKEY"), [own].into());
    assert_eq!(daemon.ask(ZONE, "DNSKEY").data().len(), 3);
}
