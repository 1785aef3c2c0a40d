//! EDNS options, TCP Fast Open, TLS 1.2, and replies that are not minimal.

use testkit::{Client, ResponseCode, Scratch, certify, free_port, isolate};
use wire::{Message, Rtype, edns};

use super::{ZONE, config, dig, query, start, with_options};
use crate::transfers::scripted::send;

/// The rcode, and the reply's option `code`.
fn ask(
    client: Client,
    name: &str,
    options: &[(u16, &[u8])],
    code: u16,
) -> (ResponseCode, Option<Vec<u8>>) {
    let response = send(client, &with_options(query(name, Rtype::A), options));
    let message = Message::parse(&response.bytes).unwrap();
    (response.rcode(), message.edns.unwrap().option(code).map(Vec::from))
}

#[test]
fn the_zones_version_comes_with_each_reply_from_it() {
    let daemon = start(&Scratch::new(), "sub NS ns", "");
    let ask = |name, options: &[&[u8]]| {
        let options = Vec::from_iter(options.iter().map(|&value| (edns::ZONE_VERSION, value)));
        ask(daemon.client(), name, &options, edns::ZONE_VERSION)
    };
    for name in ["www.example.org", "missing.example.org", "a.sub.example.org", ZONE] {
        assert_eq!(ask(name, &[&[]]).1, Some(vec![2, 0, 0, 0, 0, 1]), "{name}");
    }
    assert_eq!(ask("example.net", &[&[]]), (ResponseCode::Refused, None));
    assert_eq!(ask(ZONE, &[]), (ResponseCode::NoError, None));
    assert_eq!(
        [ask(ZONE, &[&[0]]), ask(ZONE, &[&[], &[]])],
        [const { (ResponseCode::FormErr, None) }; 2]
    );
}

#[test]
fn keepalive_gives_the_idle_timeout_over_tcp_alone() {
    let keys = "allow-transfer = [{ from = '127.0.0.1' }]\n[server]\ntcp-idle-timeout = '30s'";
    let daemon = start(&Scratch::new(), "", keys);
    let (udp, code) = (daemon.client(), edns::TCP_KEEPALIVE);
    assert_eq!(
        ask(udp.tcp(), ZONE, &[(code, &[])], code),
        (ResponseCode::NoError, Some(vec![1, 44]))
    );
    assert_eq!(ask(udp.tcp(), ZONE, &[], code).1, None);
    assert_eq!(ask(udp.tcp(), ZONE, &[(code, &[0, 1])], code).0, ResponseCode::FormErr);
    assert_eq!(ask(udp, ZONE, &[(code, &[0, 1])], code), (ResponseCode::NoError, None));
    let transfer = send(udp.tcp(), &with_options(query(ZONE, Rtype::AXFR), &[(code, &[])])).bytes;
    assert_eq!(Message::parse(&transfer).unwrap().edns.unwrap().option(code), Some(&[1, 44][..]));
}

#[test]
fn the_report_channel_is_named_but_for_the_agents_own_zone() {
    let daemon = start(&Scratch::new(), "", "[server]\nreport-channel = 'agent.example.net'");
    let channel = |name| ask(daemon.client(), name, &[], edns::REPORT_CHANNEL).1;
    assert_eq!(channel("missing.example.org"), Some(b"\x05agent\x07example\x03net\0".into()));
    assert_eq!(channel("example.com"), None);
    assert!(
        Message::parse(&send(daemon.client(), &query(ZONE, Rtype::A)).bytes)
            .unwrap()
            .edns
            .is_none()
    );
    daemon.configure(&config("[server]\nreport-channel = 'agent.example.org'"));
    daemon.ctl(&["reconfig"]).success();
    assert_eq!(channel(ZONE), None);
}

#[test]
fn a_reply_that_is_not_minimal_has_the_zones_own_addresses_as_far_as_they_fit() {
    let many = String::from_iter((0..40).map(|n| format!("big A 192.0.2.{n}\n")));
    let records = format!(
        "www AAAA 2001:db8::1\n@ MX 1 www\n@ MX 2 WWW\n@ MX 3 mail.example.net.\n@ MX 4 ns.sub\nsub NS ns.sub\nns.sub A 192.0.2.9\n\
         srv SRV 0 0 1 ns\nlink CNAME srv\nwww HTTPS 1 .\nalias HTTPS 0 .\nalias A 192.0.2.3\n*.any SVCB 0 ns\n\
         large MX 1 big\nlarge MX 2 ns\n{many}"
    );
    let daemon = start(&Scratch::new(), &records, "");
    assert!(daemon.ask(ZONE, "MX").additional().is_empty());
    daemon.configure(&config("[server]\nminimal-responses = false"));
    daemon.ctl(&["reconfig"]).success();
    for (label, rtype, owners) in [
        ("", "NS", &["ns"][..]),
        ("", "MX", &["www", "www"]),
        ("link.", "SRV", &["ns"]),
        ("www.", "HTTPS", &["www", "www"]),
        ("alias.", "HTTPS", &[]),
        ("a.any.", "SVCB", &["ns"]),
        ("www.", "A", &[]),
        ("large.", "MX", &["ns"]),
    ] {
        let response = daemon.client().edns_size(None).ask(&format!("{label}{ZONE}"), rtype);
        let additional = response.additional();
        assert_eq!(
            Vec::from_iter(additional.iter().map(|it| it.split('.').next().unwrap())),
            owners,
            "{label} {rtype}"
        );
        assert!(!response.is_truncated());
    }
}

#[test]
#[ignore = "needs dig, kdig, and root for a network namespace"]
fn dig_and_kdig_read_the_options_and_open_fast() {
    isolate();
    let scratch = Scratch::new();
    scratch.run("sh", &["-c", "echo 3 > /proc/sys/net/ipv4/tcp_fastopen"]).success();
    let daemon = start(&scratch, "", "[server]\nreport-channel = 'agent.example.net'");
    let ask = |program, arguments| dig(&scratch, program, daemon.port(), arguments).success();
    ask("kdig", "+zoneversion www.example.org").says("ZONEVERSION: example.org. SOA-SERIAL 1");
    ask("dig", "+tcp +keepalive www.example.org").says("10.0 secs").says("agent.example.net");
    (0..2).for_each(|_| _ = ask("kdig", "+fastopen www.example.org").says("192.0.2.1"));
    let counts = scratch.run("nstat", &["-asz", "TcpExtTCPFastOpenPassive"]).success().stdout;
    assert_eq!(counts.lines().last().unwrap().split_whitespace().nth(1), Some("1"), "{counts}");
}

#[test]
#[ignore = "needs openssl"]
fn tls_1_2_carries_queries_where_allowed_and_never_a_transfer() {
    let (scratch, port) = (Scratch::new(), free_port());
    certify(&scratch, "server");
    let keys = format!(
        "allow-transfer = [{{ from = '127.0.0.1' }}]\n[tls]\nlisten = ['127.0.0.1:{port}']\ncertificate = 'server.pem'\nkey = 'server.key'\n"
    );
    let daemon = start(&scratch, "", &format!("{keys}[server]\ntcp-idle-timeout = 1"));
    let rcode = |version: &str, rtype| {
        scratch.write("query", testkit::QuicClient::frame(&query(ZONE, rtype)));
        let command = format!(
            "openssl s_client -quiet -alpn dot -{version} -connect 127.0.0.1:{port} <query >reply"
        );
        scratch.run("sh", &["-c", &command]);
        std::fs::read(scratch.join("reply")).unwrap().get(5).map(|flags| flags & 0xf)
    };
    assert_eq!(rcode("tls1_2", Rtype::SOA), None);
    daemon
        .configure(&config(&format!("{keys}min-version = '1.2'\n[server]\ntcp-idle-timeout = 1")));
    daemon.ctl(&["reconfig"]).success();
    assert_eq!(
        [rcode("tls1_2", Rtype::SOA), rcode("tls1_2", Rtype::AXFR), rcode("tls1_3", Rtype::AXFR)],
        [0, 5, 0].map(Some)
    );
}
