//! No example holds a secret that works, and no error shows a secret.

use std::fs;
use std::path::Path;

use testkit::{Output, Scratch, TSIG_SECRET, zone_text};

use crate::signing::{ZONE, generate, run};

const SERVER: &str = "[server]\nlisten = ['127.0.0.1']\n";
const PIN: &str = "738291";

#[track_caller]
fn assert_hidden(Output { stdout, stderr, .. }: Output, secret: &str) {
    let said = (stdout + &stderr).to_lowercase();
    assert!(!said.contains(&secret.trim_end_matches('=').to_lowercase()), "{said}");
}

/// They name documentation addresses, so they are checked and never served.
#[test]
fn the_examples_work_once_they_are_given_secrets_and_not_before() {
    let scratch = Scratch::new();
    scratch.write("zones/example.org.zone", zone_text(ZONE, 1, ""));
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../config");
    let check = |name: &str| {
        let text = fs::read_to_string(examples.join(name)).unwrap();
        let text = text.replace("user = \"zonecast\"", "state-dir = 'state'");
        scratch.write(format!("config/{name}"), text);
        run(&scratch, &format!("check --config config/{name}"))
    };
    for name in ["primary.toml", "secondary.toml"] {
        check(name).exits(1).says("secret-file");
    }
    scratch.write("config/xfr.secret", TSIG_SECRET);
    scratch.write("config/acme.secret", TSIG_SECRET);
    let names = fs::read_dir(&examples).unwrap().map(|entry| entry.unwrap().file_name());
    let names = names.filter_map(|name| name.into_string().ok().filter(|it| it.ends_with(".toml")));
    let checked = Vec::from_iter(names.map(|name| check(&name).success()));
    assert!(checked.len() >= 4);
    for published in [
        "cmVwbGFjZSB0aGlzIHRyYW5zZmVyIHNlY3JldCAuLi4=",
        "cmVwbGFjZSB0aGlzIHVwZGF0ZSBzZWNyZXQgLi4uLi4=",
    ] {
        scratch.write("config/xfr.secret", published);
        check("primary.toml").exits(1).says("is from an example");
        scratch.write("old.toml", format!("{SERVER}[key.a]\nsecret = '{published}'"));
        run(&scratch, "check --config old.toml").exits(1).says("is from an example");
    }
}

#[test]
fn an_example_that_was_pasted_or_saved_wrong_says_how() {
    let scratch = Scratch::new();
    for (text, cause) in
        [(format!("```toml\n{SERVER}```"), "code fence"), (SERVER.replace('\n', "\r"), "CR alone")]
    {
        scratch.write("config", text);
        run(&scratch, "check --config config").exits(1).says(cause);
    }
}

#[test]
fn a_secret_or_pin_in_the_wrong_place_of_a_config_is_not_shown() {
    let scratch = Scratch::new();
    let (zone, hsm) = ("[[zone]]\nname = 'a'\nprimaries = ['::1']", "[hsm.a]\nmodule = 'm'");
    for text in [
        "[key.a]\nalgorithm = 'SECRET'",
        "[key.a]\nSECRET",
        "[key.'SECRET']",
        "user = 'SECRET'",
        "tsig = 'PIN'",
        "workers = 0 # was SECRET",
        "key \"a\" { algorithm hmac-sha256; secret \"SECRET\"; };",
        "[tls]\ncertificate = 'SECRET'\nkey = 'k'",
        "[tls]\ncertificate = 'c'\nkey = '''-----BEGIN PRIVATE KEY-----\nSECRET'''",
        &format!("{zone}\nallow-transfer = [{{ key = 'SECRET' }}]"),
        &format!("{zone}\nallow-transfer = [\n{{ key = 'hmac-sha256:a:SECRET' }}]"),
        &format!("{zone}\nnotify = [{{ address = '::1', password = 'PIN' }}]"),
        &format!("{zone}\nnotify = ['::1 SECRET']"),
        &format!("{zone}\ndnssec = {{ pin = PIN }}"),
        &format!("{hsm}\npn = 'PIN'"),
        &format!("{hsm}\nthreads = PIN"),
        &format!("{hsm}\nPIN"),
        &format!("{hsm}\ntoken = 'pkcs11:token=a;pin-value=PIN'\npin-file = 'p'"),
    ] {
        let text = text.replace("SECRET", TSIG_SECRET).replace("PIN", PIN);
        scratch.write("config", format!("{SERVER}{text}"));
        for secret in [TSIG_SECRET, PIN] {
            assert_hidden(run(&scratch, "check --config config --json").exits(1), secret);
        }
    }
}

#[test]
fn a_file_of_secrets_that_is_given_to_the_wrong_command_is_not_shown() {
    let scratch = Scratch::new();
    let private = format!("keys/K{ZONE}.+013+{:05}.private", generate(&scratch, ""));
    let text = scratch.read(&private);
    let scalar = text.lines().find_map(|line| line.strip_prefix("PrivateKey: ")).unwrap();
    scratch.write("config", format!("{SERVER}{}", testkit::tsig_table()));
    for command in ["check", "check --config", "import-nsd"] {
        assert_hidden(run(&scratch, &format!("{command} {private}")).exits(1), scalar);
    }
    scratch.write("zone", zone_text(ZONE, 1, ""));
    scratch.write("tsig.conf", format!("key \"k\" {{\n\tsecret \"{TSIG_SECRET}\";\n}};\n"));
    for (file, secret) in [("tsig.conf", TSIG_SECRET), (&private, scalar)] {
        assert_hidden(run(&scratch, &format!("diff zone zone --queries {file}")).exits(1), secret);
    }
    assert_hidden(run(&scratch, "check config").exits(1), TSIG_SECRET);
    scratch
        .write("nsd.conf", format!("key:\n name: a\n secrt: \"{TSIG_SECRET}\"\n secret: YQ==\n"));
    assert_hidden(run(&scratch, "import-nsd nsd.conf --json").says("secrt"), TSIG_SECRET);
}

#[test]
fn a_pin_in_place_of_its_file_is_not_shown() {
    let scratch = Scratch::new();
    scratch.write("zone", zone_text(ZONE, 1, ""));
    let hsm = format!("[hsm.h]\nmodule = 'zone'\ntoken = 't'\npin-file = '{PIN}'");
    let zone = format!("name = '{ZONE}'\nfile = 'zone'\ndnssec = {{ hsm = 'h', generate = true }}");
    scratch.write("config", format!("{SERVER}state-dir = 'state'\n{hsm}\n[[zone]]\n{zone}"));
    assert_hidden(run(&scratch, "check --config config").exits(1).says("pin-file"), PIN);
}
