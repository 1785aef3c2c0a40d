//! Outgoing transfers and other requests as a connection or a UDP worker handles them.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::process::{Child, Stdio};

use testkit::{Daemon, Response, ResponseCode, Scratch, TSIG_SECRET};
use testkit::{free_port, loopback, read_frame, write_frame};
use wire::tsig::{self, Algorithm, Key};
use wire::{Class, Message, Opcode, Rtype, Section};

use super::scripted::{Scripted, entry, key, now, request, send, soa, whole};
use super::{ZONE, many_records, start_primary, zone_config};
use testkit::certify;

const OPEN: &str = "allow-transfer = [{ from = '127.0.0.1' }]\nallow-update = [{ key = 'xfr' }]";
const LARGE_RECORDS: usize = 30_000;

/// Far more than the buffers between the daemon and a client hold.
fn large_zone() -> String {
    (0..LARGE_RECORDS).map(|n| format!("h{n} TXT {}\n", "x".repeat(240))).collect()
}

fn query(id: u8, name: &str, qtype: Rtype) -> Vec<u8> {
    let mut bytes = request(Opcode::QUERY, name, qtype, &[]);
    bytes[1] = id;
    bytes
}

fn ixfr() -> Vec<u8> {
    request(Opcode::QUERY, ZONE, Rtype::IXFR, &[entry(Section::Authority, Class::IN, &soa(0))])
}

fn update(line: &str) -> Vec<u8> {
    request(Opcode::UPDATE, ZONE, Rtype::SOA, &[entry(Section::Authority, Class::IN, line)])
}

fn signed(key: &Key, mut bytes: Vec<u8>) -> Vec<u8> {
    tsig::sign_request(key, &mut bytes, now());
    bytes
}

/// Sends `requests` in one write, and closes that half of the connection.
fn pipeline(daemon: &Daemon, requests: &[Vec<u8>]) -> TcpStream {
    let (mut stream, mut bytes) = (daemon.client().connect().unwrap(), Vec::new());
    requests.iter().for_each(|request| write_frame(&mut bytes, request).unwrap());
    stream.write_all(&bytes).and(stream.shutdown(Shutdown::Write)).unwrap();
    stream
}

fn read_all(mut stream: impl Read) -> Vec<Response> {
    std::iter::from_fn(|| read_frame(&mut stream).ok()).map(Response::decode).collect()
}

fn count_records(replies: &[Response], id: u16) -> usize {
    let messages = replies.iter().map(|reply| &reply.message);
    messages.filter(|message| message.metadata.id == id).map(|message| message.answers.len()).sum()
}

#[test]
fn bytes_after_a_transfer_request_are_ignored() {
    let daemon = start_primary(&Scratch::new(), "", OPEN);
    let axfr = query(7, ZONE, Rtype::AXFR);
    for request in [axfr.clone(), signed(&key(), axfr), ixfr()] {
        let requests = [[&request[..], b"MS"].concat(), query(1, ZONE, Rtype::SOA)];
        let replies = read_all(pipeline(&daemon, &requests));
        assert_eq!([7, 1].map(|id| count_records(&replies, id)), [4, 1]);
    }
    let other = [&query(1, ZONE, Rtype::SOA)[..], b"MS"].concat();
    assert_eq!(send(daemon.client(), &other).rcode(), ResponseCode::FormErr);
}

#[test]
fn transfers_and_queries_on_one_connection_are_interleaved() {
    let daemon = start_primary(&Scratch::new(), &large_zone(), OPEN);
    let requests = [(1, Rtype::AXFR), (2, Rtype::AXFR), (3, Rtype::SOA)];
    let replies = read_all(pipeline(&daemon, &requests.map(|(id, qtype)| query(id, ZONE, qtype))));
    let all = LARGE_RECORDS + 4;
    assert_eq!([1, 2, 3].map(|id| count_records(&replies, id)), [all, all, 1]);
    let first_half = &replies[..replies.len() / 2];
    assert!([1, 2, 3].iter().all(|&id| count_records(first_half, id) > 0));
}

#[test]
fn transfers_past_the_limit_of_a_connection_wait_their_turn() {
    let daemon = start_primary(&Scratch::new(), "", OPEN);
    let requests: Vec<_> = (0..100).map(|id| query(id, ZONE, Rtype::AXFR)).collect();
    let replies = read_all(pipeline(&daemon, &requests));
    assert!((0..100).all(|id| count_records(&replies, id) == 4));
}

#[test]
fn a_query_sees_the_update_before_it_on_its_connection() {
    let daemon = start_primary(&Scratch::new(), "", OPEN);
    let requests = [signed(&key(), update("new TXT x")), query(1, "new.example.org", Rtype::TXT)];
    let replies = read_all(pipeline(&daemon, &requests));
    assert_eq!(replies[1].data(), ["x"]);
}

#[test]
fn a_transfer_stops_when_a_reconfig_takes_its_access_away() {
    let daemon = start_primary(&Scratch::new(), &large_zone(), OPEN);
    let config = |keys: &str| zone_config(&format!("file = 'example.org.zone'\n{keys}"));
    for (changed, rcode) in [
        (config(&format!("{OPEN}\nmax-transfer-time = '2h'")), ResponseCode::NoError),
        (config(&OPEN.replace("127.0.0.1", "127.0.0.2")), ResponseCode::Refused),
        (config(&format!("{OPEN}\ntransfer-tls-only = true")), ResponseCode::Refused),
        (config(OPEN).replace(&TSIG_SECRET[..4], "AAAA"), ResponseCode::Refused),
        (testkit::tsig_table(), ResponseCode::NotAuth),
    ] {
        let reconfig = |config: &str| {
            daemon.configure(&format!("[server]\ntcp-idle-timeout = '1h'\n{config}"));
            daemon.ctl(&["reconfig"]).success();
        };
        reconfig(&config(OPEN));
        let stream = pipeline(&daemon, &[signed(&key(), query(1, ZONE, Rtype::AXFR))]);
        stream.peek(&mut [0]).unwrap();
        reconfig(&changed);
        let replies = read_all(stream);
        assert_eq!(replies.last().unwrap().rcode(), rcode, "{changed}");
        assert_eq!(count_records(&replies, 1) > LARGE_RECORDS, rcode == ResponseCode::NoError);
    }
}

/// A request that went through a queue would be overtaken by the query after it.
#[test]
fn what_is_not_allowed_is_refused_without_a_queue() {
    let port = Scripted::start(whole(soa(1), "x")).port;
    let secondary = format!("[[zone]]\nname = 'other.test'\nprimaries = ['127.0.0.1:{port}']");
    let daemon = start_primary(&Scratch::new(), "", &format!("{OPEN}\n{secondary}"));
    let forged = |name: &str| Key::new(name.parse().unwrap(), Algorithm::Sha256, b"guess");
    let notify = |zone| request(Opcode::NOTIFY, zone, Rtype::SOA, &[]);
    let cases = [
        (notify("other.test"), ResponseCode::Refused),
        (notify("unknown.test"), ResponseCode::NotAuth),
        (update("a TXT x"), ResponseCode::Refused),
        (signed(&forged("xfr"), update("a TXT x")), ResponseCode::NotAuth),
        (signed(&forged("unknown"), query(7, ZONE, Rtype::SOA)), ResponseCode::NotAuth),
        (signed(&key(), ixfr()), ResponseCode::Refused),
        (query(7, ZONE, Rtype::SOA), ResponseCode::NoError),
    ];
    let socket = daemon.client().source("127.0.9.1").socket().unwrap();
    socket.set_read_timeout(Some(testkit::DEADLINE)).unwrap();
    for _ in 0..10 {
        cases.iter().for_each(|(request, _)| _ = socket.send(request).unwrap());
        for (_, rcode) in &cases {
            let mut reply = [0; 512];
            let len = socket.recv(&mut reply).unwrap();
            assert_eq!(Response::decode(reply[..len].into()).rcode(), *rcode);
        }
    }
}

/// Ends the `openssl s_client` that carries a TLS session.
struct TlsClient(Child);

impl TlsClient {
    fn send(scratch: &Scratch, port: u16, options: &[&str], request: &[u8]) -> Self {
        let mut command = scratch.command("openssl");
        command.args(["s_client", "-quiet", "-connect", &loopback(port).to_string()]).args(options);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut client = Self(command.spawn().unwrap());
        write_frame(client.0.stdin.as_mut().unwrap(), request).unwrap();
        client
    }

    fn read(&mut self) -> Response {
        Response::decode(read_frame(self.0.stdout.as_mut().unwrap()).unwrap())
    }
}

impl Drop for TlsClient {
    fn drop(&mut self) {
        let _ = self.0.kill().and(self.0.wait());
    }
}

fn start_with_tls(scratch: &Scratch) -> (Daemon, u16) {
    certify(scratch, "server");
    let port = free_port();
    let tls =
        format!("listen = ['{}']\ncertificate = 'server.pem'\nkey = 'server.key'", loopback(port));
    (start_primary(scratch, &many_records(), &format!("{OPEN}\n[tls]\n{tls}")), port)
}

#[test]
#[ignore = "needs openssl"]
fn a_transfer_over_tls_needs_the_dot_alpn() {
    let scratch = Scratch::new();
    let (daemon, port) = start_with_tls(&scratch);
    let rcode = |options, request| TlsClient::send(&scratch, port, options, request).read().rcode();
    let (soa, transfers) = (query(1, ZONE, Rtype::SOA), [query(1, ZONE, Rtype::AXFR), ixfr()]);
    for request in &transfers {
        assert_eq!(rcode(&[], request), ResponseCode::Refused);
        assert_eq!(rcode(&["-alpn", "dot"], request), ResponseCode::NoError);
    }
    assert_eq!(rcode(&[], &soa), ResponseCode::NoError);
    daemon.wait_for_log("ALPN");
}

#[test]
#[ignore = "needs openssl"]
fn every_reply_to_a_padded_request_is_padded_over_tls_only() {
    let scratch = Scratch::new();
    let (daemon, port) = start_with_tls(&scratch);
    let padded = |mut bytes: Vec<u8>| {
        bytes[11] += 1;
        bytes.extend(b"\0\0\x29\x04\xd0\0\0\0\0\0\x04\0\x0c\0\0");
        bytes
    };
    let axfr = padded(query(1, ZONE, Rtype::AXFR));
    for (mut request, records) in
        [(axfr.clone(), 3004), (padded(ixfr()), 3004), (padded(update("a TXT x")), 0)]
    {
        let mut verifier = tsig::sign_request(&key(), &mut request, now());
        let mut client = TlsClient::send(&scratch, port, &["-alpn", "dot"], &request);
        let mut received = 0;
        loop {
            let reply = client.read();
            assert_eq!((reply.rcode(), reply.bytes.len() % 468), (ResponseCode::NoError, 0));
            verifier.verify(&Message::parse(&reply.bytes).unwrap(), now()).unwrap();
            received += reply.message.answers.len();
            if received >= records {
                break;
            }
        }
    }
    let clear = send(daemon.client().tcp(), &axfr).bytes;
    assert_eq!(Message::parse(&clear).unwrap().edns.unwrap().options().count(), 0);
}
