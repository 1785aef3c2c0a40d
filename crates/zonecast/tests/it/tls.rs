//! DNS over TLS, asked with kdig.

use testkit::certify;
use testkit::{Daemon, Output, Scratch, free_port, loopback, wait_until};

use crate::monitoring::stat;
use crate::serving::example_zone;

fn start(more: &str) -> (Scratch, Daemon, u16) {
    let (scratch, zone) = example_zone("www A 127.0.0.7");
    ["server", "client", "stranger"].into_iter().for_each(|name| certify(&scratch, name));
    let port = free_port();
    let config = format!(
        "[tls]\nlisten = ['{}']\ncertificate = 'server.pem'\nkey = 'server.key'\n{more}
        {zone}allow-transfer = [{{ from = '127.0.0.1' }}]",
        loopback(port)
    );
    let daemon = Daemon::start(&scratch, &config);
    (scratch, daemon, port)
}

fn kdig(scratch: &Scratch, port: u16, arguments: &str) -> Output {
    let arguments = format!("@127.0.0.1 -p {port} +tls-hostname=ns.test +retry=0 {arguments}");
    scratch.run("kdig", &arguments.split(' ').collect::<Vec<_>>())
}

#[test]
#[ignore = "needs kdig and openssl"]
fn answers_are_padded_and_reconfig_renews_the_certificate() {
    let (scratch, daemon, port) = start("");
    let ask = |arguments| kdig(&scratch, port, arguments);
    ask("+tls-ca=server.pem www.example.org").says("127.0.0.7").says("Received 468 B");
    assert!(!ask("+tls-ca=server.pem +nopadding +edns example.org").stdout.contains("PADDING"));
    ask("+tls-ca=server.pem example.org AXFR").success().says("127.0.0.7");

    certify(&scratch, "server");
    ask("+tls-ca=server.pem www.example.org").exits(1);
    daemon.ctl(&["reconfig"]).success();
    ask("+tls-ca=server.pem www.example.org").success();

    scratch.write("server.key", scratch.read("stranger.key"));
    daemon.ctl(&["reconfig"]).exits(1).says("server.key");
    ask("+tls-ca=server.pem www.example.org").success();
}

#[test]
#[ignore = "needs root, kdig and openssl"]
fn the_certificate_is_renewed_after_giving_up_root() {
    let (scratch, zone) = example_zone("");
    let renew = || {
        certify(&scratch, "server");
        scratch.run("chown", &["nobody", ".", "server.key"]).success();
    };
    renew();
    let port = free_port();
    let tls =
        format!("listen = ['{}']\ncertificate = 'server.pem'\nkey = 'server.key'", loopback(port));
    let daemon =
        Daemon::start(&scratch, &format!("[server]\nuser = 'nobody'\n[tls]\n{tls}\n{zone}"));
    renew();
    daemon.ctl(&["reconfig"]).success();
    kdig(&scratch, port, "+tls-ca=server.pem example.org").success();
}

#[test]
#[ignore = "needs kdig and openssl"]
fn with_a_client_ca_only_its_clients_get_in() {
    let (scratch, daemon, port) = start("client-ca = 'client.pem'");
    let ask = |more: &str| kdig(&scratch, port, &format!("+tls-ca=server.pem example.org {more}"));
    ask("AXFR +tls-certfile=client.pem +tls-keyfile=client.key").success().says("127.0.0.7");
    // kdig may die of SIGPIPE here, so its status says nothing.
    for stranger in ["AXFR +tls-certfile=stranger.pem +tls-keyfile=stranger.key", "AXFR"] {
        assert!(!ask(stranger).stdout.contains("127.0.0.7"));
    }
    wait_until("both refusals", || stat(&daemon, "/tls_failures") >= 2);
}
