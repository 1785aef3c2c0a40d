//! Zone transfer over TLS, with ourselves and with NSD, Knot and BIND.

use testkit::{Daemon, Peer, ResponseCode, Scratch, Setup, Software, free_port, isolate};

use super::{ZONE, many_records, start_primary, write_zone, zone_config};
use testkit::certify;

/// Our primary with a TLS listener on `port`, and the certificate `server.pem`.
fn start_tls_primary(scratch: &Scratch, port: u16, more: &str) -> Daemon {
    certify(scratch, "server");
    let keys = format!(
        "allow-transfer = [{{ key = 'xfr' }}]\ntransfer-tls-only = true\n[tls]\n\
         listen = ['127.0.0.1:{port}']\ncertificate = 'server.pem'\nkey = 'server.key'\n{more}"
    );
    start_primary(scratch, &many_records(), &keys)
}

fn secondary_config(port: u16, tls: &str) -> String {
    zone_config(&format!("primaries = [{{ address = '127.0.0.1:{port}', key = 'xfr'{tls} }}]"))
}

#[test]
#[ignore = "needs openssl"]
fn both_ends_verify_the_other() {
    let (theirs, ours, port) = (Scratch::new(), Scratch::new(), free_port());
    certify(&ours, "client");
    theirs.write("client.pem", ours.read("client.pem"));
    let primary = start_tls_primary(&theirs, port, "client-ca = 'client.pem'");
    ours.write("server.pem", theirs.read("server.pem"));
    let secondary = Daemon::start(&ours, &secondary_config(primary.port(), ""));
    secondary.ctl(&["transfer"]).exits(1).says("REFUSED");

    let transfer = |tls: &str| {
        secondary.configure(&secondary_config(port, &format!(", tls = {{ {tls} }}")));
        secondary.ctl(&["reconfig"]).success();
        secondary.ctl(&["transfer"])
    };
    let shown = "certificate = 'client.pem', key = 'client.key'";
    transfer(&format!("name = 'other.test', ca = 'server.pem', {shown}")).exits(1).says("name");
    transfer(&format!("name = 'ns.test', ca = 'client.pem', {shown}")).exits(1).says("certificate");
    transfer("name = 'ns.test', ca = 'server.pem'").exits(1);
    assert_eq!(secondary.ask(ZONE, "SOA").rcode(), ResponseCode::ServFail);
    transfer(&format!("name = 'ns.test', ca = 'server.pem', {shown}")).success();
    assert_eq!(secondary.client().serial(ZONE), Some(1));
}

#[test]
#[ignore = "needs root, openssl and the peers"]
fn each_peer_is_our_primary() {
    isolate();
    for software in Software::ALL {
        let (scratch, port) = (Scratch::new(), free_port());
        certify(&scratch, "server");
        write_zone(&scratch, 1, &many_records());
        let (pem, key) = (scratch.join("server.pem"), scratch.join("server.key"));
        let server_lines = match software {
            Software::Nsd => format!(
                "ip-address: 127.0.0.1@{port}\ntls-port: {port}\ntls-service-pem: {pem:?}\ntls-service-key: {key:?}"
            ),
            Software::Knot => {
                format!("listen-tls: 127.0.0.1@{port}\ncert-file: {pem:?}\nkey-file: {key:?}")
            }
            Software::Bind => format!("listen-on port {port} tls ours {{ 127.0.0.1; }};"),
        };
        let mut setup =
            Setup { tsig: true, server_lines, ..Setup::primary(ZONE, "example.org.zone") };
        if software == Software::Bind {
            setup.sections = format!("tls ours {{ cert-file {pem:?}; key-file {key:?}; }};");
        }
        let _peer = Peer::start(software, &scratch, &setup);
        let tls = format!(", tls = {{ name = 'ns.test', ca = {pem:?} }}");
        let daemon = Daemon::start(&Scratch::new(), &secondary_config(port, &tls));
        daemon.ctl(&["transfer"]).success();
        assert_eq!(daemon.client().serial(ZONE), Some(1));
    }
}

#[test]
#[ignore = "needs root, openssl and the peers"]
fn each_peer_is_our_secondary() {
    isolate();
    let (ours, port) = (Scratch::new(), free_port());
    let _daemon = start_tls_primary(&ours, port, "");
    let pem = ours.join("server.pem");
    for software in Software::ALL {
        let (scratch, mut setup) =
            (Scratch::new(), Setup { tsig: true, ..Setup::secondary(ZONE, port) });
        let (plain, with_tls) = match software {
            Software::Nsd => {
                setup.server_lines = format!("tls-cert-bundle: {pem:?}");
                setup.sections = "tls-auth:\nname: ours\nauth-domain-name: ns.test".into();
                (format!("@{port} xfr"), " ours")
            }
            Software::Knot => (format!("@{port}"), "\n    tls: on"),
            Software::Bind => {
                setup.sections =
                    format!("tls ours {{ ca-file {pem:?}; remote-hostname \"ns.test\"; }};");
                (format!("port {port} key xfr"), " tls ours")
            }
        };
        let command = Peer::prepare(software, &scratch, &setup);
        scratch.write(
            "peer.conf",
            scratch.read("peer.conf").replace(&plain, &format!("{plain}{with_tls}")),
        );
        Peer::launch(command, &scratch, setup.port).client().wait_for_serial(ZONE, 1);
    }
}
