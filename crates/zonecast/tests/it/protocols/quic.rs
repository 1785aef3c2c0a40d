//! DNS over QUIC.

use futures_util::future::join_all;
use testkit::{Daemon, Peer, QuicClient, Response, Scratch, Setup, Software};
use testkit::{certify, free_port, isolate, loopback, tsig_table, wait_until, zone_text};
use wire::{Rtype, edns};

use super::{ZONE, config, dig, query, start, with_options};
use crate::monitoring::stat;
use crate::transfers::update::{add, update};

fn many_records() -> String {
    String::from_iter((0..20_000).map(|n| format!("host{n} TXT {n}\n")))
}

fn keys(port: u16, more: &str) -> String {
    format!(
        "allow-transfer = [{{ key = 'xfr' }}]\nallow-update = [{{ key = 'xfr' }}]\ntransfer-tls-only = true\n{more}\n\
         [tls]\ncertificate = 'server.pem'\nkey = 'server.key'\n[quic]\nlisten = ['127.0.0.1:{port}']"
    )
}

fn start_with_quic(scratch: &Scratch, records: &str, more: &str) -> (Daemon, u16) {
    certify(scratch, "server");
    let port = free_port();
    (start(scratch, records, &keys(port, more)), port)
}

fn www() -> Vec<u8> {
    QuicClient::frame(&query("www.example.org", Rtype::A))
}

async fn ask_anew(client: &QuicClient) -> Vec<String> {
    let reply = QuicClient::exchange(&client.connect().await.unwrap(), &www()).await.unwrap();
    Response::decode(reply[2..].into()).data()
}

#[test]
fn quic_needs_a_certificate_and_a_port_of_its_own() {
    let scratch = Scratch::new();
    scratch
        .write("zonecast.toml", "[server]\nlisten = ['127.0.0.1']\n[quic]\nlisten = ['127.0.0.1']");
    scratch
        .zonecast(&["check", "--config", "zonecast.toml"])
        .exits(1)
        .says("zonecast.toml:3")
        .says("[tls]");
    scratch.write(
        "zonecast.toml",
        "[server]\nlisten = ['0.0.0.0']\n[quic]\nlisten = ['127.0.0.1:53']",
    );
    scratch
        .zonecast(&["check", "--config", "zonecast.toml"])
        .exits(1)
        .says("give QUIC another port");
}

#[test]
#[ignore = "needs kdig and openssl"]
fn kdig_gets_answers_and_transfers_through_a_renewal_and_an_upgrade() {
    let scratch = Scratch::new();
    let (daemon, port) = start_with_quic(&scratch, &many_records(), "");
    let ask = |arguments: &str| {
        dig(
            &scratch,
            "kdig",
            port,
            &format!("+quic +tls-hostname=ns.test +tls-ca=server.pem {arguments}"),
        )
    };
    ask("www.example.org").success().says("192.0.2.1").says("Received 468 B");
    ask(&format!("-y hmac-sha256:xfr:{} example.org AXFR", testkit::TSIG_SECRET))
        .success()
        .says("host19999");
    ask("example.org AXFR").says("REFUSED");
    certify(&scratch, "server");
    daemon.ctl(&["reconfig"]).success();
    ask("www.example.org").success();
    assert_eq!(stat(&daemon, "/queries/quic"), 4);
    daemon.ctl(&["upgrade"]).success();
    ask("www.example.org").success().says("192.0.2.1");
    daemon.ctl(&["stop"]).success();
    std::net::UdpSocket::bind(loopback(port)).unwrap();
}

/// A handshake that never ends lingers for longer than a stop waits.
#[test]
#[ignore = "needs openssl"]
fn a_stop_frees_the_port_under_an_unfinished_handshake() {
    let (scratch, relay) = (Scratch::new(), std::net::UdpSocket::bind(loopback(0)).unwrap());
    let (daemon, port) = start_with_quic(&scratch, "", "");
    let client = QuicClient::new(relay.local_addr().unwrap(), &scratch.join("server.pem"));
    std::thread::spawn(move || client.run(client.connect()).is_ok());
    relay.set_read_timeout(Some(testkit::DEADLINE)).unwrap();
    let mut packet = [0; 2000];
    let len = relay.recv(&mut packet).unwrap();
    relay.connect(loopback(port)).unwrap();
    relay.send(&packet[..len]).unwrap();
    while relay.recv_from(&mut packet).unwrap().1.port() != port {}
    daemon.ctl(&["stop"]).success();
    std::net::UdpSocket::bind(loopback(port)).unwrap();
    assert!(!scratch.read("zonecast.log").contains("stays bound"));
}

/// RFC 9250 §4.3.3.
#[test]
#[ignore = "needs openssl"]
fn a_protocol_error_ends_its_connection_alone() {
    let scratch = Scratch::new();
    let (_daemon, port) = start_with_quic(&scratch, "", "");
    let client = QuicClient::new(loopback(port), &scratch.join("server.pem"));
    let mut with_id = www();
    with_id[3] = 1;
    let keepalive =
        QuicClient::frame(&with_options(query(ZONE, Rtype::A), &[(edns::TCP_KEEPALIVE, &[])]));
    client.run(async {
        let good = client.connect().await.unwrap();
        for bad in
            [with_id, keepalive, www().repeat(2), www()[..20].into(), Vec::new(), vec![0; 70_000]]
        {
            let connection = client.connect().await.unwrap();
            assert!(QuicClient::exchange(&connection, &bad).await.is_err());
            assert!(
                connection.closed().await.to_string().contains("code 2"),
                "{:?}",
                connection.close_reason()
            );
        }
        let (frame, count) = (www(), 500);
        let replies = join_all((0..count).map(|_| QuicClient::exchange(&good, &frame))).await;
        assert_eq!(replies.into_iter().flatten().count(), count);
    });
}

#[test]
#[ignore = "needs openssl"]
fn a_crowd_must_prove_its_addresses_and_stays_within_the_limit() {
    let scratch = Scratch::new();
    let (daemon, port) = start_with_quic(&scratch, "", "[server]\nmax-tcp-connections = 300");
    let client = QuicClient::new(loopback(port), &scratch.join("server.pem"));
    let connections = client.run(join_all((0..400).map(|_| client.connect())));
    assert!(connections.iter().all(Result::is_ok));
    wait_until("the oldest to be closed", || {
        assert_eq!(client.run(ask_anew(&client)), ["192.0.2.1"]);
        connections.iter().flatten().filter(|it| it.close_reason().is_none()).count() <= 300
    });
    assert!(stat(&daemon, "/quic_retries") > 0 && stat(&daemon, "/tcp_evictions") >= 100);
}

fn secondary_config(port: u16) -> String {
    let tls = "quic = true, tls = { name = 'ns.test', ca = 'server.pem' }";
    format!(
        "{}[[zone]]\nname = '{ZONE}'\nprimaries = [{{ address = '127.0.0.1:{port}', key = 'xfr', {tls} }}]",
        tsig_table()
    )
}

#[test]
#[ignore = "needs Knot, openssl, and root for a network namespace"]
fn knot_is_our_primary() {
    isolate();
    let (theirs, ours, port) = (Scratch::new(), Scratch::new(), free_port());
    certify(&theirs, "server");
    let file = theirs.write("zone", zone_text(ZONE, 1, &many_records()));
    let server_lines = format!(
        "listen-quic: 127.0.0.1@{port}\ncert-file: {:?}\nkey-file: {:?}",
        theirs.join("server.pem"),
        theirs.join("server.key")
    );
    let knot = Peer::start(
        Software::Knot,
        &theirs,
        &Setup { tsig: true, server_lines, ..Setup::primary(ZONE, file) },
    );
    knot.client().wait_for_serial(ZONE, 1);
    certify(&ours, "server");
    let secondary = Daemon::start(&ours, &secondary_config(port));
    secondary.ctl(&["transfer"]).exits(1).says("certificate");
    ours.write("server.pem", theirs.read("server.pem"));
    secondary.ctl(&["reconfig"]).success();
    secondary.ctl(&["transfer"]).success();
    theirs.write("zone", zone_text(ZONE, 2, &(many_records() + "new TXT x")));
    knot.reload();
    knot.client().wait_for_serial(ZONE, 2);
    secondary.ctl(&["transfer"]).success();
    assert_eq!(secondary.ask("new.example.org", "TXT").data(), ["x"]);
    assert_eq!(stat(&secondary, "/transfers_in/ixfr"), 1);
}

#[test]
#[ignore = "needs Knot, openssl, and root for a network namespace"]
fn knot_and_zonecast_are_our_secondaries() {
    isolate();
    let (ours, theirs, knot_port) = (Scratch::new(), Scratch::new(), free_port());
    let (primary, port) = start_with_quic(&ours, &many_records(), "");
    let sections = format!(
        "remote:\n  - id: quic\n    address: 127.0.0.1@{port}\n    quic: on\n    key: xfr\n"
    );
    let server_lines = format!("listen-quic: 127.0.0.1@{}", free_port());
    let setup = Setup {
        port: knot_port,
        sections,
        server_lines,
        zone_lines: "master: quic".into(),
        ..Setup::primary(ZONE, "copy")
    };
    let knot = Peer::start(Software::Knot, &theirs, &setup);
    knot.client().wait_for_serial(ZONE, 1);

    let (scratch, own_port) = (Scratch::new(), free_port());
    scratch.write("server.pem", ours.read("server.pem"));
    let secondary = Daemon::start_on(&scratch, own_port, &secondary_config(port));
    secondary.client().wait_for_serial(ZONE, 1);
    primary.configure(&config(&keys(
        port,
        &format!("notify = ['127.0.0.1:{knot_port}', {{ address = '127.0.0.1:{own_port}', key = 'xfr' }}]"),
    )));
    primary.ctl(&["reconfig"]).success();
    update(&primary, &[add("new TXT x")]);
    for client in [knot.client(), secondary.client()] {
        client.wait_for_serial(ZONE, 2);
        assert_eq!(client.ask("host19999.example.org", "TXT").data(), ["19999"]);
    }
    assert_eq!(stat(&primary, "/transfers_out/ixfr"), 2);
}
