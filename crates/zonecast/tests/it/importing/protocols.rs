//! The importers' part in QUIC, dnstap, PROXYv2, forwarding and the like.

use config::{Config, DnstapSink, TlsVersion};
use testkit::{Scratch, TSIG_SECRET};
use wire::tsig::Algorithm;

use super::{import, zone};

fn algorithms(config: &Config) -> [Algorithm; 2] {
    ["a", "b"].map(|name| config.keys[&name.parse::<wire::NameBuf>().unwrap()].algorithm())
}

fn proxies(config: &Config) -> String {
    format!("{:?}", config.server.proxy_from)
}

#[test]
fn binds_settings_carry_over() {
    let text = format!(
        "key a {{ algorithm hmac-md5; secret \"{TSIG_SECRET}\"; }}; key b {{ algorithm hmac-sha224-112; secret \"{TSIG_SECRET}\"; }};
        tls t {{ cert-file \"c\"; key-file \"k\"; protocols {{ TLSv1.2; TLSv1.3; }}; }};
        options {{ listen-on port 5353 proxy plain {{ 192.0.2.1; }}; listen-on tls t {{ 192.0.2.1; }}; allow-proxy {{ 192.0.2.8/30; }};
            minimal-responses no; send-report-channel agent.example; dnstap {{ auth; }}; dnstap-output unix \"/run/tap\"; }};
        zone s {{ type secondary; primaries {{ 192.0.2.2; }}; allow-update-forwarding {{ any; }}; }};
        zone p {{ type primary; file \"p\"; update-policy {{ grant pc.p self pc.p A; }}; }};"
    );
    let (_, config) = import(&Scratch::new(), "bind", &text);
    assert_eq!(
        (algorithms(&config), proxies(&config)),
        ([Algorithm::Md5, Algorithm::Sha224], "[192.0.2.8/30]".into())
    );
    assert!(config.server.listen.contains(&"192.0.2.1:5353".parse().unwrap()));
    assert!(!config.server.minimal_responses && config.server.report_channel.is_some());
    assert!(zone(&config, "s").forward_updates && zone(&config, "p").allow_update[0].is_sig0);
    assert_eq!(config.tls.unwrap().min_version, TlsVersion::Tls12);
    assert_eq!(config.dnstap.unwrap().sink, DnstapSink::Unix("/run/tap".into()));

    let (output, config) = import(&Scratch::new(), "bind", &text.replace("192.0.2.8/30", "any"));
    assert!(
        config.server.proxy_from.is_empty()
            && config.server.listen.iter().all(|it| it.port() != 5353)
    );
    output.says("must list the proxies alone");
}

#[test]
fn knots_settings_carry_over() {
    let text = format!(
        "server:\n  listen: 192.0.2.1\n  listen-quic: 192.0.2.1\n  cert-file: c\n  key-file: k\n  proxy-allowlist: [192.0.2.8/30]\n\
         key:\n  - id: a\n    algorithm: hmac-md5\n    secret: {TSIG_SECRET}\n  - id: b\n    algorithm: hmac-sha224\n    secret: {TSIG_SECRET}\n\
         remote:\n  - id: r\n    address: 192.0.2.2\n    quic: on\nacl:\n  - id: u\n    key: a\n    action: update\n\
         mod-dnstap:\n  - id: t\n    sink: tcp:192.0.2.3@6000\ntemplate:\n  - id: default\n    global-module: mod-dnstap/t\n\
         zone:\n  - domain: s\n    master: r\n    acl: u\n"
    );
    let (_, config) = import(&Scratch::new(), "knot", &text);
    assert_eq!(
        (algorithms(&config), proxies(&config)),
        ([Algorithm::Md5, Algorithm::Sha224], "[192.0.2.8/30]".into())
    );
    let (settings, primary) = (zone(&config, "s"), &zone(&config, "s").primaries[0]);
    assert!(
        settings.forward_updates
            && primary.address.port() == 853
            && primary.tls.as_ref().unwrap().is_quic
    );
    assert_eq!(config.quic.unwrap().listen, ["192.0.2.1:853".parse().unwrap()]);
    assert_eq!(config.dnstap.unwrap().sink.to_string(), "tcp:192.0.2.3:6000");
}

#[test]
fn nsds_settings_carry_over() {
    let text = format!(
        "server:\n ip-address: 192.0.2.1@5353\n proxy-protocol-port: 5353\n minimal-responses: no\n zonelistfile: \"\"\n\
         dnstap:\n dnstap-enable: yes\n dnstap-socket-path: /run/tap\n\
         key:\n name: a\n algorithm: md5\n secret: {TSIG_SECRET}\nkey:\n name: b\n algorithm: hmac-sha224\n secret: {TSIG_SECRET}\n\
         zone:\n name: p\n zonefile: p\n allow-proxy: 192.0.2.8/30 NOKEY\n"
    );
    let (_, config) = import(&Scratch::new(), "nsd", &text);
    assert_eq!(
        (algorithms(&config), proxies(&config)),
        ([Algorithm::Md5, Algorithm::Sha224], "[192.0.2.8/30]".into())
    );
    assert!(!config.server.minimal_responses && config.server.listen[0].port() == 5353);
    assert_eq!(config.dnstap.unwrap().sink, DnstapSink::Unix("/run/tap".into()));
}
