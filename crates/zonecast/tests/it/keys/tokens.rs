//! A key's `Label`, and a zone whose keys lie in several tokens.

use std::fs;

use data_encoding::BASE64;
use testkit::{Daemon, Scratch, binary, free_port, wait_until, zone_text};

use super::{config, ctl, status};
use crate::monitoring::get;
use crate::signing::ZONE;
use crate::signing_daemon::{verified, write_zone};
use crate::signing_token::{command, faulty_hsm, run, with_token};

const SIGN: &str = "sign zone --config config -o /dev/null";
const CHECK: &str = "check --config config";

/// The tokens `zones` and `vault`, and their tables `main` and `safe`.
fn two_tokens() -> (Scratch, String) {
    let scratch = with_token();
    let arguments = "--init-token --free --label vault --pin 1234 --so-pin 5678".split(' ');
    testkit::run(command(&scratch, "softhsm2-util").args(arguments)).success();
    let main = faulty_hsm(&scratch);
    let safe = main.replace("hsm.main", "hsm.safe").replace("'zones'", "'vault'");
    (scratch, format!("{main}\n{safe}\nthreads = 3\n"))
}

/// Writes the file `config`, and gives its text for a daemon.
fn configure(scratch: &Scratch, dnssec: &str, more: &str) -> String {
    let text = config(&format!("dnssec = {{ key-dir = 'keys', {dnssec} }}\n{more}"));
    let server = "[server]\nlisten = ['127.0.0.1']\nstate-dir = 'state'\n";
    scratch.write("config", format!("{server}{text}"));
    text
}

fn launch(scratch: &Scratch, config: &str) -> Daemon {
    let daemon = Daemon::launch(command(scratch, binary()), scratch, free_port(), config);
    wait_until("the daemon is ready", || ctl(&daemon, "zonestatus").code == Some(0));
    daemon
}

/// Gives the path of the new `.private` file.
fn generate(scratch: &Scratch, flags: &str) -> String {
    let line = format!("key generate {ZONE} --config config --json {flags}");
    run(scratch, &line).success().json()["file"].as_str().unwrap().replace(".key", ".private")
}

fn label(scratch: &Scratch, private: &str) -> String {
    let text = scratch.read(private);
    let value = text.lines().find_map(|line| line.strip_prefix("Label: ")).unwrap();
    String::from_utf8(BASE64.decode(value.as_bytes()).unwrap()).unwrap().replace('\0', "")
}

fn set_label(scratch: &Scratch, private: &str, new: &str) {
    let encode = |label: &str| BASE64.encode(format!("{label}\0").as_bytes());
    let old = encode(&label(scratch, private));
    scratch.write(private, scratch.read(private).replace(&old, &encode(new)));
}

fn object(label: &str) -> String {
    label.split_once("object=").unwrap().1.into()
}

#[test]
#[ignore = "needs SoftHSM2"]
fn a_key_is_found_by_its_id_or_its_label_in_the_token_that_the_uri_names() {
    let (scratch, hsms) = two_tokens();
    configure(&scratch, "hsm = 'main'", &hsms);
    let private = generate(&scratch, "--hsm safe");
    let object = object(&label(&scratch, &private));
    assert_eq!(label(&scratch, &private), format!("pkcs11:token=vault;object={object}"));
    // The label of a generated key ends in its CKA_ID.
    let hex = object.rsplit('.').next().unwrap();
    let id =
        String::from_iter((0..hex.len()).step_by(2).map(|at| format!("%{}", &hex[at..at + 2])));
    for uri in [
        format!("pkcs11:token=vault;id={id}?pin-value=0000"),
        format!("pkcs11:model=x;token=%76ault;object={};type=private", object.replace('.', "%2E")),
        format!("token=vault;object={object};id={id};pin-source=/absent"),
    ] {
        set_label(&scratch, &private, &uri);
        run(&scratch, SIGN).success().says("on 3 threads");
        run(&scratch, CHECK).success();
    }
    for (uri, problem) in [
        (format!("pkcs11:token=vault;object={object};id=%01%02"), "with the id 0102"),
        (format!("pkcs11:token=vault;object=other;id={id}"), "no object `other`"),
        (format!("pkcs11:token=spare;id={id}"), "[hsm.NAME] with the token `spare`"),
        (format!("pkcs11:object={object}"), "token `zones`: it has no object"),
    ] {
        set_label(&scratch, &private, &uri);
        run(&scratch, SIGN).exits(1).says(problem);
        run(&scratch, CHECK).exits(1).says(problem);
    }
    configure(&scratch, "hsm = 'main', ksk-hsm = 'safe'", &hsms);
    run(&scratch, SIGN).success();
}

#[test]
#[ignore = "needs SoftHSM2"]
fn a_pin_in_a_label_is_never_shown() {
    let (scratch, hsms) = two_tokens();
    let text = configure(&scratch, "hsm = 'main'", &hsms);
    let (private, port) = (generate(&scratch, ""), free_port());
    let daemon = launch(&scratch, &format!("[server]\nmetrics = '127.0.0.1:{port}'\n{text}"));
    for uri in [
        "pkcs11:token=zones;id=%01%02?pin-value=hunter2",
        "pkcs11:token=zones;pin-value=hunter2",
        "pkcs11:token=zones&pin-value=hunter2;id=%01",
        "pkcs11:object=k&pin-value=hunter2",
        "pkcs11:id=%01&pin-value=hunter2",
        "pkcs11:id=%?pin-value=hunter2",
        "pkcs11:hunter2",
        "k?pin-value=hunter2",
    ] {
        set_label(&scratch, &private, uri);
        let outputs = [
            ctl(&daemon, "resign example.org").exits(1),
            ctl(&daemon, "zonestatus --json"),
            run(&scratch, SIGN).exits(1),
            run(&scratch, &format!("{CHECK} --json")).exits(1),
            run(&scratch, "key list example.org --config config").success(),
            run(&scratch, "key list example.org --key-dir keys --json").success(),
        ];
        let outputs = outputs.into_iter().flat_map(|it| [it.stdout, it.stderr]);
        let shown = String::from_iter(outputs.chain([get(port, "/health").1, daemon.log()]));
        assert!(!shown.contains("hunter2") && !shown.contains("68756e74657232"), "{shown}");
    }
}

#[test]
#[ignore = "needs SoftHSM2"]
fn data_changes_go_on_without_the_token_of_the_ksk() {
    for zsk_hsm in ["hsm = 'main'", ""] {
        let (scratch, hsms) = two_tokens();
        let policy = format!("[policy.p]\nkeys = 'split'\nksk-hsm = 'safe'\n{zsk_hsm}\n{hsms}");
        configure(&scratch, "policy = 'p'", &policy.replace("'vault'", "'absent'"));
        run(&scratch, CHECK).exits(1).says("token `absent`");
        let text = configure(&scratch, "policy = 'p'", &policy);
        run(&scratch, CHECK).success();
        let daemon = launch(&scratch, &text);
        verified(&scratch, &daemon);
        run(&scratch, SIGN).success();
        let keys = run(&scratch, "key list example.org --config config --json").success().json();
        assert_eq!(keys["keys"].as_array().unwrap().len(), 2);
        for key in keys["keys"].as_array().unwrap() {
            let private = key["file"].as_str().unwrap().replace(".key", ".private");
            match key["role"].as_str().unwrap() {
                "ksk" => assert!(label(&scratch, &private).contains("token=vault;")),
                _ if zsk_hsm.is_empty() => assert!(scratch.read(private).contains("PrivateKey")),
                _ => assert!(label(&scratch, &private).contains("token=zones;")),
            }
        }

        scratch.write("dead-vault", "");
        write_zone(&scratch, 2);
        ctl(&daemon, "reload").success();
        assert!(verified(&scratch, &daemon).contains("192.0.2.2"));
        ctl(&daemon, "status --check").success();
        run(&scratch, CHECK).exits(1).says("token `vault`");

        // Signatures by the ZSK do not show that the KSK works again.
        ctl(&daemon, "resign example.org").exits(1).says("token `vault`");
        write_zone(&scratch, 3);
        ctl(&daemon, "reload").success();
        assert!(verified(&scratch, &daemon).contains("192.0.2.3"));
        ctl(&daemon, "status --check").exits(1);
        assert!(!daemon.log().contains("signing works again"));
        fs::remove_file(scratch.join("dead-vault")).unwrap();
        daemon.wait_for_log("signing works again");
        ctl(&daemon, "status --check").success();
    }
}

#[test]
#[ignore = "needs SoftHSM2"]
fn a_zone_is_failing_until_its_key_has_signed() {
    let (scratch, hsms) = two_tokens();
    scratch.write("dead-zones", "");
    let daemon = launch(&scratch, &configure(&scratch, "hsm = 'main', generate = true", &hsms));
    for recoveries in 0..2 {
        for _ in 0..3 {
            ctl(&daemon, "reload");
            ctl(&daemon, "status --check").exits(1);
        }
        assert_eq!(daemon.log().matches("signing works again").count(), recoveries);
        fs::remove_file(scratch.join("dead-zones")).unwrap();
        ctl(&daemon, "reload");
        wait_until("it recovers", || ctl(&daemon, "status --check").code == Some(0));
        wait_until("the log says so", || daemon.log().matches("works again").count() > recoveries);
        scratch.write("dead-zones", "");
        ctl(&daemon, "resign example.org").exits(1).says("token `zones`");
        assert_eq!(status(&daemon)["state"], "failing");
    }
}

#[test]
#[ignore = "needs SoftHSM2"]
fn a_hung_token_that_the_zone_does_not_name_holds_up_no_other_zone() {
    let (scratch, hsms) = two_tokens();
    let other = "[[zone]]\nname = 'example.net'\nfile = 'other'\ndnssec = { generate = true }";
    // Small zones are not signed on the pool.
    for (file, zone) in [("zone", ZONE), ("other", "example.net")] {
        scratch.write(file, zone_text(zone, 1, "$GENERATE 1-1100 host$ NS ns"));
    }
    let text = configure(&scratch, "cds = true", &format!("{other}\n{hsms}"));
    generate(&scratch, "--hsm safe --role ksk");
    generate(&scratch, "--role zsk");
    let mut program = command(&scratch, binary());
    program.env("RAYON_NUM_THREADS", "1");
    let daemon = Daemon::launch(program, &scratch, free_port(), &text);
    daemon.client().wait_for_serial(ZONE, 1);

    scratch.write("hang-vault", "");
    std::thread::scope(|scope| {
        let resign = scope.spawn(|| ctl(&daemon, "resign example.org"));
        wait_until("the token hangs", || scratch.read("calls").contains("hanging"));
        ctl(&daemon, "resign example.net").success();
        fs::remove_file(scratch.join("hang-vault")).unwrap();
        // Had the other zone waited for the token's deadline, this would have failed.
        resign.join().unwrap().success();
    });
}

#[test]
#[ignore = "needs SoftHSM2"]
fn under_compact_denial_only_a_ksk_may_be_in_a_token() {
    let (scratch, hsms) = two_tokens();
    configure(&scratch, "denial = 'compact', ksk-hsm = 'safe', generate = true", &hsms);
    run(&scratch, CHECK).exits(1).says("too slow with an HSM");
    let text = configure(&scratch, "denial = 'compact', ksk-hsm = 'safe'", &hsms);
    let refused = run(&scratch, "key generate example.org --config config --role zsk --hsm main");
    refused.exits(1).says("too slow with an HSM");
    generate(&scratch, "--role ksk");
    run(&scratch, CHECK).exits(1).says("too slow with key");
    let daemon = launch(&scratch, &text);
    ctl(&daemon, "zonestatus").says("too slow with key");
    generate(&scratch, "--role zsk");
    run(&scratch, CHECK).success();
    ctl(&daemon, "reload").success();
    daemon.client().wait_for_serial(ZONE, 1);
}

#[test]
#[ignore = "needs SoftHSM2"]
fn an_offline_ksk_and_its_zsks_lie_in_different_tokens() {
    let (scratch, hsms) = two_tokens();
    let policy = "policy = 'default', keys = 'split', offline-ksk = true";
    let config = configure(&scratch, &format!("{policy}, hsm = 'main', ksk-hsm = 'safe'"), &hsms);
    let ksk = generate(&scratch, "--role ksk --key-dir vault");
    assert!(label(&scratch, &ksk).contains("token=vault"));
    let key = |line: &str| run(&scratch, &format!("key {line} --config config")).success();
    scratch.write("ksr", key("ksr example.org --until +100d").stdout);
    let zsk = key("list example.org --json").json()["keys"][1]["file"].take();
    let zsk = zsk.as_str().unwrap().replace(".key", ".private");
    assert!(label(&scratch, &zsk).contains("token=zones"));
    scratch.write("skr", key("sign-ksr example.org ksr --key-dir vault").stdout);
    key("import-skr example.org skr");

    let config = config.replace("'vault'", "'absent'");
    scratch.write("config", scratch.read("config").replace("'vault'", "'absent'"));
    run(&scratch, CHECK).success();
    let daemon = launch(&scratch, &config);
    scratch.write("served", ctl(&daemon, "dump example.org").success().stdout);
    run(&scratch, "check served --verify").success();
}
