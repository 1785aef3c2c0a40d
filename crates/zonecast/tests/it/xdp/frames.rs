//! Frames that no socket would send.

use data_encoding::HEXLOWER;
use testkit::{Daemon, Scratch, Veth, wait_until};
use xdp::{Datagram, Endpoint, write_frame};

use super::{config, setup};
use crate::monitoring::stat;
use crate::serving::query_bytes;

fn frame(pair: &Veth, family: usize, tags: &[u8], payload: &[u8]) -> Vec<u8> {
    let from = Endpoint { mac: Veth::CLIENT_MAC, address: (pair.host(2)[family], 4000).into() };
    let to = Endpoint { mac: Veth::SERVER_MAC, address: (pair.host(1)[family], 53).into() };
    let mut frame = vec![0; 1000];
    let len = write_frame(from, to, tags, payload, &mut frame);
    frame[..len].to_vec()
}

/// Gives the frames that come back from port 53, sorted.
fn exchange(scratch: &Scratch, pair: &Veth, frames: &[Vec<u8>]) -> Vec<Vec<u8>> {
    let mut command = scratch.command("python3");
    command.args(["-c", include_str!("send_frames.py"), &pair.client_link]);
    command.args(frames.iter().map(|frame| HEXLOWER.encode(frame)));
    let output = pair.at_client(|| testkit::run(&mut command)).success().stdout;
    let received = output.lines().map(|line| HEXLOWER.decode(line.as_bytes()).unwrap());
    let is_reply = |frame: &Vec<u8>| {
        Datagram::parse(frame).is_some_and(|datagram| datagram.source().address.port() == 53)
    };
    let mut replies = Vec::from_iter(received.filter(is_reply));
    replies.sort();
    replies
}

#[test]
#[ignore = "needs root and python3"]
fn a_reply_has_its_querys_vlan_tags() {
    let (scratch, pair) = setup();
    for mode in ["mode = 'native'", "mode = 'generic'"] {
        let daemon = Daemon::start_on(&scratch, 53, &config(&[&pair], "", "", mode));
        let query = query_bytes(daemon.client(), "www.example.org", "A");
        let reply = daemon.client().exchange(&query).unwrap();
        let (mut queries, mut expected) = (Vec::new(), Vec::new());
        for tags in [&b""[..], b"\x81\0\x20\x07", b"\x88\xa8\0\x07\x81\0\0\x09"] {
            for family in 0..2 {
                let (query, mut back) = (frame(&pair, family, tags, &query), vec![0; 1000]);
                let len = Datagram::parse(&query).unwrap().write_reply(&reply, &mut back);
                expected.push(back[..len].to_vec());
                queries.push(query);
            }
        }
        expected.sort();
        assert_eq!(exchange(&scratch, &pair, &queries), expected);
        assert!(daemon.stop().success());
    }
}

#[test]
#[ignore = "needs root and python3"]
fn malformed_and_forged_frames_are_counted_and_dropped() {
    let (scratch, pair) = setup();
    let daemon = Daemon::start_on(&scratch, 53, &config(&[&pair], "", "", ""));
    let query = query_bytes(daemon.client(), "www.example.org", "A");
    let [ipv4, ipv6] = [0, 1].map(|family| frame(&pair, family, &[], &query));
    let flipped =
        |frame: &[u8], at: usize| [&frame[..at], &[!frame[at]], &frame[at + 1..]].concat();
    let from = |source: &str| {
        let (datagram, mut frame) = (Datagram::parse(&ipv4).unwrap(), vec![0; ipv4.len()]);
        let source = Endpoint { address: source.parse().unwrap(), ..datagram.source() };
        write_frame(source, datagram.destination(), &[], &query, &mut frame);
        frame
    };
    let mut frames = vec![from("127.0.0.1:4000"), from("10.53.0.1:4000")];
    // IPv4's length and checksum, UDP's length and checksum, and the payload.
    frames.extend([16, 24, 38, 40, 50].map(|at| flipped(&ipv4, at)));
    frames.extend([18, 58, 60].map(|at| flipped(&ipv6, at)));
    frames.extend([&ipv4, &ipv6].map(|frame| frame[..frame.len() - 1].to_vec()));
    let malformed = frames.len() as u64;
    // One for another host's MAC, and one that is right.
    frames.extend([flipped(&ipv4, 5), ipv4.clone()]);
    assert_eq!(exchange(&scratch, &pair, &frames).len(), 1);
    wait_until("the counts", || super::frames(&daemon) == malformed + 1);
    assert_eq!(stat(&daemon, "/xdp_malformed"), malformed);
}
