//! PROXYv2.

use std::io::Write;
use std::time::Duration;

use testkit::{
    Client, Daemon, Response, ResponseCode, Scratch, certify, free_port, read_frame, wait_until,
    write_frame,
};
use wire::{Message, Rtype, edns};

use super::{dig, query, start, with_options};
use crate::monitoring::stat;

const PROXY: &str = "127.0.9.9";
const SIGNATURE: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";
const KEYS: &str = "allow-query = [{ from = '192.0.2.0/24' }, { from = '127.0.0.1' }]\n\
    allow-transfer = [{ from = '192.0.2.7' }]\n[server]\nproxy-from = ['127.0.9.9']\n";

/// From 192.0.`network`.7, with a TLV.
fn header(network: u8) -> Vec<u8> {
    [SIGNATURE, &[0x21, 0x12, 0, 16, 192, 0, network, 7, 198, 51, 100, 1, 4, 0, 0, 53, 4, 0, 1, 0]]
        .concat()
}

fn by_udp(client: Client, header: &[u8], message: &[u8]) -> Option<Response> {
    let (socket, mut reply) = (client.socket().unwrap(), [0; 1232]);
    socket.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
    socket.send(&[header, message].concat()).unwrap();
    socket.recv(&mut reply).ok().map(|len| Response::decode(reply[..len].into()))
}

fn by_tcp(client: Client, header: &[u8], message: &[u8]) -> Option<Response> {
    let mut stream = client.connect().unwrap();
    header.chunks(5).try_for_each(|part| stream.write_all(part)).ok()?;
    write_frame(&mut stream, message).ok()?;
    read_frame(&mut stream).ok().map(Response::decode)
}

fn proxy(daemon: &Daemon) -> Client {
    daemon.client().source(PROXY)
}

#[test]
fn access_goes_by_the_client_that_a_listed_proxy_names() {
    let daemon = start(&Scratch::new(), "", KEYS);
    let www = query("www.example.org", Rtype::A);
    let health_check = [SIGNATURE, &[0x20, 0, 0, 0]].concat();
    for send in [by_udp, by_tcp] {
        let rcode = |header: &[u8]| send(proxy(&daemon), header, &www).map(|it| it.rcode());
        assert_eq!(rcode(&header(2)), Some(ResponseCode::NoError));
        assert_eq!([rcode(&header(3)), rcode(&health_check)], [Some(ResponseCode::Refused); 2]);
        assert_eq!(rcode(&[]), None);
    }
    wait_until("both errors to be counted", || stat(&daemon, "/proxy_errors") == 2);
    let transfer = |network| {
        by_tcp(proxy(&daemon), &header(network), &query("example.org", Rtype::AXFR))
            .unwrap()
            .rcode()
    };
    assert_eq!([transfer(2), transfer(3)], [ResponseCode::NoError, ResponseCode::Refused]);

    let (socket, mut reply) = (daemon.client().socket().unwrap(), [0; 512]);
    socket.send(&[header(2), www].concat()).unwrap();
    assert_eq!(
        (socket.recv(&mut reply).unwrap(), reply[3] & 0xf),
        (12, 1),
        "FORMERR for anyone else"
    );
}

#[test]
fn views_cookies_and_rate_limits_see_the_real_client() {
    let scratch = Scratch::new();
    scratch.write("inner", "www 60 A 10.0.0.1");
    let keys = "views = { v = 'inner' }\n[server]\nproxy-from = ['127.0.9.9']\n[rrl]\nrate = 1\nslip = 1\n\
        [[view]]\nname = 'v'\nmatch = [{ from = '192.0.2.0/24', to = '198.51.100.1' }]";
    let daemon = start(&scratch, "", keys);
    let ask = |network, cookie: &[u8]| {
        let message = with_options(query("www.example.org", Rtype::A), &[(edns::COOKIE, cookie)]);
        by_udp(proxy(&daemon), &header(network), &message).unwrap()
    };
    let first = ask(2, b"12345678");
    assert_eq!(
        (first.data(), ask(3, b"12345678").data()),
        (vec!["10.0.0.1".into()], vec!["192.0.2.1".into()])
    );
    let cookie = Message::parse(&first.bytes).unwrap().edns.unwrap().option(edns::COOKIE).unwrap();
    let is_limited = |network, cookie| (0..20).any(|_| ask(network, cookie).data().is_empty());
    assert!(!is_limited(2, cookie), "a valid cookie is exempt");
    assert!(is_limited(3, cookie), "it is not valid for another client");
    assert_eq!(ask(4, b"12345678").data(), ["192.0.2.1"]);
}

#[test]
#[ignore = "needs dig, kdig and openssl"]
fn dig_and_kdig_speak_it_over_udp_tcp_and_tls() {
    let (scratch, port) = (Scratch::new(), free_port());
    certify(&scratch, "server");
    let tls = format!(
        "[tls]\nlisten = ['127.0.0.1:{port}']\ncertificate = 'server.pem'\nkey = 'server.key'"
    );
    let daemon = start(&scratch, "", &format!("{KEYS}{tls}"));
    for (program, port, flags) in [
        ("kdig", daemon.port(), "+proxy"),
        ("dig", daemon.port(), "+proxy"),
        ("dig", daemon.port(), "+tcp +proxy"),
        ("dig", port, "+tls +proxy-plain"),
    ] {
        let ask = |from| {
            dig(
                &scratch,
                program,
                port,
                &format!("-b {PROXY} {flags}={from}#1024-198.51.100.1#53 www.example.org"),
            )
        };
        ask("192.0.2.7").success().says("192.0.2.1");
        ask("203.0.113.7").says("REFUSED");
    }
}
