//! `check --config` and a start say why a certificate or its key cannot be used.

use testkit::{Daemon, Scratch, binary, free_port};

use testkit::certify;

#[test]
#[ignore = "needs openssl"]
fn each_unusable_file_is_named_with_a_way_out() {
    let scratch = Scratch::new();
    let openssl = |line: &str| scratch.run("openssl", &Vec::from_iter(line.split(' '))).success();
    ["good", "other"].into_iter().for_each(|name| certify(&scratch, name));
    openssl(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-521 -nodes -subj /CN=a -keyout p521.key -out p521.pem",
    );
    openssl("pkey -in good.key -aes128 -passout pass:test -out encrypted.key");
    scratch.write("v1.pem", include_str!("../x509-v1.pem"));
    for (certificate, key, expected) in [
        ("absent.pem", "good.key", "absent.pem"),
        ("good.pem", "absent.key", "absent.key"),
        ("good.key", "good.key", "holds no certificate"),
        ("v1.pem", "good.key", "X.509 v1"),
        ("p521.pem", "p521.key", "use P-256"),
        ("good.pem", "encrypted.key", "passphrase"),
        ("good.pem", "other.key", "is not the key of"),
    ] {
        let files = format!("certificate = '{certificate}'\nkey = '{key}'");
        let config = format!("[tls]\n{files}");
        let daemon = Daemon::launch(scratch.command(binary()), &scratch, free_port(), &config);
        assert_eq!(daemon.wait_for_exit().code(), Some(1));
        assert!(daemon.log().contains(expected), "{}", daemon.log());
        let check = || scratch.zonecast(&["check", "--config", "zonecast.toml"]);
        check().exits(1).says(expected);
        let peer = "[[pattern.p.primaries]]\naddress = '127.0.0.1'\n[pattern.p.primaries.tls]";
        daemon.configure(&format!("{peer}\n{files}"));
        check().exits(1).says(expected);
    }
}

#[test]
#[ignore = "needs openssl"]
fn a_certificate_outside_its_dates_draws_a_warning() {
    let scratch = Scratch::new();
    certify(&scratch, "own");
    let tls = "[tls]\ncertificate = 'own.pem'\nkey = 'own.key'";
    scratch.write("config", format!("[server]\nlisten = ['127.0.0.1']\n{tls}"));
    let check =
        |flags: &[&str]| scratch.zonecast(&[&["check", "--config", "config"], flags].concat());
    check(&["--strict"]).success();
    check(&["--at", "21000101000000"]).success().says("has expired");
    check(&["--at", "20000101000000", "--strict"]).exits(1).says("not valid yet");
}
