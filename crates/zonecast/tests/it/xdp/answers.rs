//! What comes through AF_XDP gets what the sockets would give.

use std::net::UdpSocket;

use hickory_proto::op::OpCode;
use hickory_proto::rr::rdata::opt::EdnsOption;
use testkit::{DEADLINE, Daemon, Response, ResponseCode, TSIG_NAME, Veth, txt_update, wait_until};

use super::{QUEUES, client, config, frames, is_answered_by_xdp, setup, status};
use crate::monitoring::stat;
use crate::serving::query_bytes;

#[test]
#[ignore = "needs root"]
fn every_queue_of_each_interface_gives_the_sockets_bytes() {
    let (scratch, first) = setup();
    let pairs = [&first, &Veth::new(1, QUEUES)];
    for (mode, expected) in [("auto", "native"), ("generic", "generic")] {
        let rest = format!("mode = '{mode}'");
        let daemon = Daemon::start_on(&scratch, 53, &config(&pairs, "nsid = 'one'", "", &rest));
        let plain = daemon.client();
        let questions = [("WwW", "A"), ("www", "MX"), ("nx", "A"), ("big", "TXT"), ("huge", "TXT")];
        let mut queries = vec![query_bytes(plain, "example.net", "A")];
        for client in [plain, plain.dnssec(), plain.edns_size(None)] {
            let query = |(name, rtype)| query_bytes(client, &format!("{name}.example.org"), rtype);
            queries.extend(questions.map(query));
        }
        queries.push(queries[1][..20].to_vec());
        let expected_replies = Vec::from_iter(queries.iter().map(|it| plain.exchange(it).unwrap()));
        let mut sent = 0;
        for (pair, server) in pairs.iter().flat_map(|pair| pair.host(1).map(|ip| (pair, ip))) {
            // Each query has a port of its own, and so together they reach every queue.
            for (query, reply) in queries.iter().zip(&expected_replies) {
                assert_eq!(pair.at_client(|| client(server).exchange(query)).unwrap(), *reply);
                sent += 1;
            }
        }
        assert_eq!(frames(&daemon), sent);
        assert!(stat(&daemon, "/queries/udp") > sent + queries.len() as u64);
        for (pair, status) in pairs.iter().zip(status(&daemon)["xdp"].as_array().unwrap()) {
            let expected = serde_json::json!({
                "interface": pair.server_link, "mode": expected, "zero_copy": false,
                "queues": QUEUES, "state": "up",
            });
            assert_eq!(*status, expected);
        }
        daemon.wait_for_log(&format!("mode={expected} zero_copy=false queues={QUEUES}"));
        assert!(daemon.stop().success());
    }
}

#[test]
#[ignore = "needs root"]
fn requests_that_take_a_task_are_answered_from_the_address_asked() {
    let (scratch, pair) = setup();
    let zone = format!("allow-update = [{{ key = '{TSIG_NAME}' }}]");
    let daemon = Daemon::start_on(&scratch, 53, &config(&[&pair], "", &zone, ""));
    for (server, prefix) in pair.host(9).into_iter().zip(["24", "64 nodad"]) {
        Veth::ip(&format!("address add {server}/{prefix} dev {}", pair.server_link));
        wait_until("the filter to take the address", || is_answered_by_xdp(&daemon, &pair, server));
        let exchange = |request: &[u8]| {
            Response::decode(pair.at_client(|| client(server).exchange(request)).unwrap()).rcode()
        };
        let (before, label) = (frames(&daemon), format!("v{}", server.is_ipv4()));
        let mut update = txt_update("example.org", &label, "added");
        assert_eq!(exchange(&update), ResponseCode::NoError);
        assert_eq!(daemon.ask(&format!("{label}.example.org"), "TXT").data().len(), 1);
        update[30] ^= 1;
        assert_eq!(exchange(&update), ResponseCode::NotAuth);
        let mut notify = client(server).query("example.org", "SOA");
        notify.metadata.op_code = OpCode::Notify;
        assert_eq!(exchange(&notify.to_vec().unwrap()), ResponseCode::NotAuth);
        assert_eq!(frames(&daemon), before + 3);
    }
}

#[test]
#[ignore = "needs root"]
fn access_lists_rate_limits_and_cookies_see_the_client() {
    let (scratch, pair) = setup();
    let zone = format!("allow-query = [{{ from = '{}' }}]", pair.host(2)[0]);
    let rrl = "[rrl]\nrate = 1\nslip = 1\nexempt = ['127.0.0.0/8']";
    let daemon = Daemon::start_on(&scratch, 53, &config(&[&pair], "", &zone, rrl));
    let [ipv4, ipv6] = pair.host(1).map(client);
    pair.at_client(|| {
        assert_eq!(ipv6.ask("www.example.org", "A").rcode(), ResponseCode::Refused);
        let with_cookie = |cookie: &[u8]| {
            let mut query = ipv4.query("www.example.org", "A");
            query
                .edns
                .as_mut()
                .unwrap()
                .options_mut()
                .insert(EdnsOption::Unknown(10, cookie.into()));
            ipv4.send(&query)
        };
        let first = with_cookie(b"a cookie");
        assert_eq!(first.data(), ["192.0.2.7"]);
        wait_until("a slip", || with_cookie(b"a cookie").is_truncated());
        let cookie = first.bytes.last_chunk::<24>().unwrap();
        assert!((0..10).all(|_| with_cookie(cookie).data() == ["192.0.2.7"]));
    });
    assert!(frames(&daemon) >= 13 && stat(&daemon, "/rrl_slipped") > 0);
}

#[test]
#[ignore = "needs root"]
fn a_reply_never_exceeds_the_mtu() {
    let (scratch, pair) = setup();
    let set_mtu = |mtu| {
        Veth::ip(&format!("link set {} mtu {mtu}", pair.server_link));
        pair.at_client(|| Veth::ip(&format!("link set {} mtu {mtu}", pair.client_link)));
    };
    let daemon = Daemon::start_on(&scratch, 53, &config(&[&pair], "edns-size = 4096", "", ""));
    let ipv4 = client(pair.host(1)[0]).edns_size(Some(4096));
    let ask = |name| pair.at_client(|| ipv4.ask(&format!("{name}.example.org"), "TXT"));
    assert!(ask("huge").is_truncated());
    let whole = ask("big").bytes.len();
    assert!(whole > 1000);
    for (mtu, name, is_truncated) in
        [(whole + 27, "big", true), (whole + 28, "big", false), (3400, "huge", false)]
    {
        set_mtu(mtu);
        wait_until("the new MTU to count", || ask(name).is_truncated() == is_truncated);
    }
    assert_eq!(ask("huge").data().len(), 12);
    assert!(is_answered_by_xdp(&daemon, &pair, pair.host(1)[0]));
}

#[test]
#[ignore = "needs root"]
fn all_else_is_left_to_the_kernel() {
    let (scratch, pair) = setup();
    let daemon = Daemon::start_on(&scratch, 53, &config(&[&pair], "", "", ""));
    for server in pair.host(1) {
        let other = UdpSocket::bind((server, 54)).unwrap();
        other.set_read_timeout(Some(DEADLINE)).unwrap();
        pair.at_client(|| {
            assert_eq!(client(server).tcp().ask("www.example.org", "A").data(), ["192.0.2.7"]);
            let mut fragmented = client(server).query("www.example.org", "A");
            let padding = EdnsOption::Unknown(12, vec![0; 2000]);
            fragmented.edns.as_mut().unwrap().options_mut().insert(padding);
            assert_eq!(client(server).send(&fragmented).data(), ["192.0.2.7"]);
            let socket = client(server).socket().unwrap();
            socket.send_to(b"not DNS", (server, 54)).unwrap();
        });
        assert_eq!(other.recv(&mut [0; 10]).unwrap(), 7);
    }
    // A query that is only routed through us.
    let elsewhere = "198.51.100.1".parse().unwrap();
    pair.at_client(|| {
        Veth::ip(&format!("route add {elsewhere} via {}", pair.host(1)[0]));
        assert!(client(elsewhere).probe("www.example.org", "A").is_none());
    });
    assert_eq!(frames(&daemon), 0);

    Veth::ip(&format!("address add {elsewhere} dev lo"));
    wait_until("the filter to take the address", || is_answered_by_xdp(&daemon, &pair, elsewhere));
    Veth::ip(&format!("address del {elsewhere}/32 dev lo"));
    let is_silent = || client(elsewhere).probe("www.example.org", "A").is_none();
    pair.at_client(|| wait_until("the filter to drop the address", is_silent));
}
