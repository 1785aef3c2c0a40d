//! dnstap, to a file and to a collector.

use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};

use testkit::{Daemon, Scratch, wait_until};

use super::{config, start};
use crate::monitoring::stat;
use crate::transfers::update::{add, update};

fn read_word(stream: &mut impl Read) -> u32 {
    let mut word = [0; 4];
    stream.read_exact(&mut word).unwrap();
    u32::from_be_bytes(word)
}

/// A control frame's type, or a data frame.
fn read_frame(stream: &mut impl Read) -> Result<Vec<u8>, u8> {
    let (len, is_control) = match read_word(stream) {
        0 => (read_word(stream), true),
        len => (len, false),
    };
    let mut frame = vec![0; len as usize];
    stream.read_exact(&mut frame).unwrap();
    if is_control { Err(frame[3]) } else { Ok(frame) }
}

fn accept(listener: &UnixListener) -> UnixStream {
    let (mut stream, _) = listener.accept().unwrap();
    stream.set_read_timeout(Some(testkit::DEADLINE)).unwrap();
    assert_eq!(read_frame(&mut stream), Err(4), "READY");
    stream
        .write_all(b"\0\0\0\0\0\0\0\x22\0\0\0\x01\0\0\0\x01\0\0\0\x16protobuf:dnstap.Dnstap")
        .unwrap();
    assert_eq!(read_frame(&mut stream), Err(2), "START");
    stream
}

fn ask(daemon: &Daemon) {
    assert_eq!(daemon.ask("www.example.org", "A").data(), ["192.0.2.1"]);
}

#[test]
fn a_collector_that_is_absent_or_slow_costs_no_query() {
    let scratch = Scratch::new();
    let long = String::from_iter((0..200).map(|n| format!("big TXT {n:0250}\n")));
    let daemon = start(&scratch, &long, "[dnstap]\nsink = 'unix:tap'");
    ask(&daemon);
    wait_until("frames to be dropped", || stat(&daemon, "/dnstap_dropped") >= 2);
    let listener = UnixListener::bind(scratch.join("tap")).unwrap();
    let mut stream = accept(&listener);
    ask(&daemon);
    let has_answer = |frame: Vec<u8>| frame.windows(4).any(|it| it == [192, 0, 2, 1]);
    assert_eq!([(); 2].map(|()| has_answer(read_frame(&mut stream).unwrap())), [false, true]);

    let dropped = stat(&daemon, "/dnstap_dropped");
    (0..400).for_each(|_| {
        assert_eq!(daemon.client().tcp().ask("big.example.org", "TXT").data().len(), 200)
    });
    assert!(stat(&daemon, "/dnstap_dropped") > dropped);
    drop(stream);
    let mut stream = accept(&listener);
    let reader = std::thread::spawn(move || {
        std::iter::repeat_with(|| read_frame(&mut stream)).find_map(Result::err)
    });
    ask(&daemon);
    daemon.stop();
    assert_eq!(reader.join().unwrap(), Some(3), "STOP");
}

#[test]
fn a_sample_is_logged_and_no_file_is_overwritten() {
    let scratch = Scratch::new();
    scratch.write("other", "not dnstap");
    let mut daemon = start(&scratch, "", "[dnstap]\nsink = 'file:other'");
    daemon.wait_for_log("something else than dnstap");
    scratch.run("mkfifo", &["pipe"]).success();
    daemon.configure(&config("[dnstap]\nsink = 'file:pipe'"));
    daemon.ctl(&["reconfig"]).success();
    wait_until("the problem to show", || {
        daemon.ctl(&["status"]).stdout.contains("no regular file")
    });
    daemon.configure(&config("[dnstap]\nsink = 'file:tap'\nsample = 10"));
    daemon.ctl(&["reconfig"]).success();
    (0..100).for_each(|_| ask(&daemon));
    wait_until("ten queries and their replies", || stat(&daemon, "/dnstap_frames") == 20);
    std::fs::rename(scratch.join("tap"), scratch.join("tap.rotated")).unwrap();
    wait_until("a new file", || scratch.join("tap").exists());
    daemon.restart();
    wait_until("three files", || scratch.run("sh", &["-c", "ls tap*"]).stdout.lines().count() == 3);
    assert_eq!(scratch.read("other"), "not dnstap");
}

#[test]
#[ignore = "needs dnstap-read and dig"]
fn dnstap_read_shows_each_request_with_its_real_client() {
    let scratch = Scratch::new();
    let keys = "allow-update = [{ key = 'xfr' }]\n[server]\nproxy-from = ['127.0.9.9']\n[dnstap]\nsink = 'file:tap'";
    let daemon = start(&scratch, "", keys);
    daemon.client().tcp().ask("www.example.org", "AAAA");
    update(&daemon, &[add("new TXT x")]);
    let proxied = "-b 127.0.9.9 +proxy=2001:db8::7#1024-2001:db8::53#53 www.example.org";
    super::dig(&scratch, "dig", daemon.port(), proxied).success();
    daemon.stop();
    let (port, read) =
        (daemon.port(), |flags: &[&str]| scratch.run("dnstap-read", flags).success());
    let lines = read(&["tap"])
        .says(&format!("-> 127.0.0.1:{port} TCP"))
        .says("www.example.org/IN/AAAA")
        .says(" UQ ")
        .says(" UR ");
    lines.says("AQ 2001:db8::7:1024 -> 2001:db8::53:53 UDP").says("AR 2001:db8::7:1024 <- ");
    read(&["-y", "tap"]).says("version: zonecast").says("192.0.2.1");
}
