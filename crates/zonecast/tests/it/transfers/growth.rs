//! Transfers whose cost must stay bounded, however they are made or read.

use std::net::TcpStream;

use testkit::{Daemon, Response, ResponseCode, Scratch, read_frame, wait_until, write_frame};
use wire::{Class, Opcode, Rtype, Section};

use super::scripted::{Answer, Scripted, entry, request, soa, whole};
use super::{ZONE, start_primary, write_zone, zone_config};

const OPEN: &str = "allow-transfer = [{ from = '127.0.0.1' }]";
const LARGE: usize = 20_000;

/// Far more than the buffers between the daemon and a client hold.
fn large_records(count: usize, version: u32) -> String {
    let text = "x".repeat(250);
    (0..count).map(|n| format!("h{n} TXT {version} {text} {text}\n")).collect()
}

/// Asks, and reads only the first message.
fn begin(daemon: &Daemon, request: &[u8]) -> (TcpStream, Response) {
    let mut stream = daemon.client().connect().unwrap();
    write_frame(&mut stream, request).unwrap();
    let first = Response::decode(read_frame(&mut stream).unwrap());
    (stream, first)
}

/// How many records come in all, up to `expected` or a failure.
fn finish((mut stream, first): (TcpStream, Response), expected: usize) -> usize {
    let mut count = first.message.answers.len();
    while count < expected
        && let Ok(bytes) = read_frame(&mut stream)
    {
        match Response::decode(bytes).message.answers.len() {
            0 => break,
            more => count += more,
        }
    }
    count
}

fn secondary_of(primary: &Scripted, server: &str) -> Daemon {
    let from = format!("primaries = [{{ address = '127.0.0.1:{}' }}]", primary.port);
    let daemon = Daemon::start(&Scratch::new(), &(server.to_owned() + &zone_config(&from)));
    daemon.client().wait_for_serial(ZONE, 1);
    daemon
}

#[test]
fn slow_readers_keep_few_replaced_images_and_those_count_as_disk() {
    let scratch = Scratch::new();
    let daemon = start_primary(&scratch, "", "");
    let keys = format!("file = 'example.org.zone'\nhistory-size = 0\n{OPEN}");
    daemon.configure(&format!("server.tcp-idle-timeout = '10m'\n{}", zone_config(&keys)));
    let readers = Vec::from_iter((2..7).map(|serial| {
        write_zone(&scratch, serial, &large_records(LARGE, serial));
        daemon.ctl(&["reconfig", "--reload"]).success();
        begin(&daemon, &request(Opcode::QUERY, ZONE, Rtype::AXFR, &[]))
    }));
    let unnamed_images = || {
        let files = std::fs::read_dir(scratch.join("state")).unwrap().flatten();
        let named: u64 = files.flat_map(|file| file.metadata()).map(|file| file.len()).sum();
        let counted = daemon.ctl(&["stats", "--json"]).json()["disk_bytes"].as_u64().unwrap();
        counted.saturating_sub(named) / (500 * LARGE as u64)
    };
    wait_until("three deleted images", || unnamed_images() == 3);
    let are_whole = readers.into_iter().map(|reader| finish(reader, LARGE + 4) == LARGE + 4);
    assert_eq!(Vec::from_iter(are_whole), [false, true, true, true, true]);
    wait_until("no deleted image", || unnamed_images() == 0);
}

#[test]
fn a_large_ixfr_is_sent_in_parts_while_the_zone_goes_on() {
    let scratch = Scratch::new();
    let daemon = start_primary(&scratch, "", OPEN);
    let reload = |serial, count| {
        write_zone(&scratch, serial, &large_records(count, 0));
        daemon.ctl(&["reload"]).success();
    };
    reload(2, 9000);
    reload(3, 18_000);
    let since = [entry(Section::Authority, Class::IN, &soa(1))];
    let reader = begin(&daemon, &request(Opcode::QUERY, ZONE, Rtype::IXFR, &since));
    assert_eq!((reader.1.rcode(), reader.1.serial()), (ResponseCode::NoError, Some(3)));
    reload(4, 18_001);
    assert_eq!(finish(reader, 18_006), 18_006);
    wait_until("the count of IXFRs", || super::transfers(&daemon, "out") == [0, 1]);
}

#[test]
fn many_steps_that_grow_one_set_become_few() {
    const STEPS: u32 = 1500;
    let primary = Scripted::start(whole(soa(1), "first"));
    let daemon = secondary_of(&primary, "");
    let step = |n: u32| format!("{}\n{}\nset A 192.0.{}.{}", soa(n), soa(n + 1), n / 256, n % 256);
    let last = [soa(STEPS + 1)];
    let lines = [&last[..], &Vec::from_iter((1..=STEPS).map(step)), &last].concat();
    primary.switch(move |qtype| {
        Answer::Records(lines[..if qtype == Rtype::SOA { 1 } else { lines.len() }].into())
    });
    daemon.ctl(&["transfer"]).success();
    daemon.client().wait_for_serial(ZONE, STEPS + 1);
    assert_eq!(daemon.client().tcp().ask("set.example.org", "A").data().len(), STEPS as usize);
    let versions =
        daemon.ctl(&["history", ZONE, "--json"]).json()["versions"].as_array().unwrap().len();
    assert!((50..300).contains(&versions) && !primary.asked().contains(&Rtype::AXFR), "{versions}");
}

#[test]
fn an_ixfr_that_the_budget_has_no_room_for_gives_way_to_an_axfr() {
    let primary = Scripted::start(whole(soa(1), "first"));
    let daemon = secondary_of(&primary, "server.compile-memory = '32MiB'\n");
    let step = |n| format!("{}\n{}\n{}", soa(n), soa(n + 1), large_records(100, n));
    let (changes, all) = (
        Vec::from_iter(String::from_iter((1..200).map(step)).lines().map(String::from)),
        whole(soa(200), "second"),
    );
    primary.switch(move |qtype| match qtype {
        Rtype::IXFR => Answer::Records([&[soa(200)], &changes[..], &[soa(200)]].concat()),
        other => all(other),
    });
    daemon.ctl(&["transfer"]).success();
    daemon.wait_for_log("do not fit what is left of `compile-memory`");
    daemon.client().wait_for_serial(ZONE, 200);
    assert_eq!(daemon.ask("www.example.org", "TXT").data(), ["second"]);
}

#[test]
fn an_endless_transfer_shows_its_progress_and_can_be_cancelled() {
    let primary = Scripted::start(whole(soa(1), "first"));
    let daemon = secondary_of(&primary, "");
    primary.switch(|_| Answer::Endless(2));
    daemon.ctl(&["force_transfer", ZONE, "--no-wait"]).success();
    let status = || daemon.ctl(&["zonestatus", "--json"]).json()["zones"][0].take();
    wait_until("progress", || status()["progress"]["bytes"].as_u64() > Some(1000));
    daemon.ctl(&["zonestatus"]).says("progress.phase: receiving");
    daemon.ctl(&["cancel"]).success().says(ZONE);
    wait_until("the failure", || status()["refresh_error"].to_string().contains("interrupted"));
    assert_eq!(daemon.ask("www.example.org", "TXT").data(), ["first"]);
}
