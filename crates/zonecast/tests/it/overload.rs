//! TCP clients that are idle, slow or deaf keep nobody out.

use std::fs;
use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::thread::sleep;
use std::time::Duration;

use rustix::net::sockopt::set_socket_recv_buffer_size;
use rustix::net::{AddressFamily, SocketType, socket};
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, prlimit, setrlimit};
use testkit::{DEADLINE, Daemon, Scratch, read_frame, wait_until, write_frame};

use crate::monitoring::stat;
use crate::serving::{example_zone, query_bytes};

fn connect(daemon: &Daemon) -> TcpStream {
    daemon.client().connect().unwrap()
}

fn is_answered(daemon: &Daemon, stream: &mut TcpStream) -> bool {
    let query = query_bytes(daemon.client(), "example.org", "SOA");
    write_frame(stream, &query).and_then(|()| read_frame(stream)).is_ok()
}

/// A field of `/proc/PID/status`, as a number.
fn status(daemon: &Daemon, field: &str) -> u64 {
    let text = fs::read_to_string(format!("/proc/{}/status", daemon.pid())).unwrap();
    text.split_once(field).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
fn a_new_client_is_answered_among_2000_idle_ones() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let (scratch, zone) = example_zone("");
    let daemon = Daemon::start(&scratch, &format!("[server]\ntcp-idle-timeout = '1h'\n{zone}"));
    let mut idle: Vec<_> = (0..2000).map(|_| connect(&daemon)).collect();
    assert!(is_answered(&daemon, &mut connect(&daemon)));
    assert!(is_answered(&daemon, &mut idle[0]));
}

#[test]
fn at_the_cap_the_longest_quiet_connection_makes_room() {
    let (scratch, zone) = example_zone("");
    let server = "[server]\nmax-tcp-connections = 3\ntcp-idle-timeout = '1h'\n";
    let daemon = Daemon::start(&scratch, &format!("{server}{zone}"));
    let mut streams: Vec<_> = (0..3).map(|_| connect(&daemon)).collect();
    for index in [2, 1, 0, 2] {
        assert!(is_answered(&daemon, &mut streams[index]));
    }
    assert!(is_answered(&daemon, &mut connect(&daemon)));
    assert_eq!(streams[1].read(&mut [0]).unwrap(), 0);
    assert!(is_answered(&daemon, &mut streams[0]) && is_answered(&daemon, &mut streams[2]));
    assert_eq!(stat(&daemon, "/tcp_evictions"), 1);
}

#[test]
fn a_burst_of_connections_takes_few_more_descriptors_than_the_cap() {
    let (scratch, zone) = example_zone("");
    let server = "[server]\nmax-tcp-connections = 20\nworkers = 1\n";
    let daemon = Daemon::start(&scratch, &format!("{server}{zone}"));
    let open = fs::read_dir(format!("/proc/{}/fd", daemon.pid())).unwrap().count() as u64;
    let limit = Rlimit { current: Some(open + 20 + 30), ..getrlimit(Resource::Nofile) };
    prlimit(Pid::from_raw(daemon.pid() as i32), Resource::Nofile, limit).unwrap();
    daemon.signal(Signal::STOP);
    let mut burst: Vec<_> = (0..120).map(|_| connect(&daemon)).collect();
    daemon.signal(Signal::CONT);
    assert!(is_answered(&daemon, &mut burst[119]));
    assert!(!daemon.log().contains("cannot accept"));
}

#[test]
fn idle_and_trickling_clients_are_closed() {
    let (scratch, zone) = example_zone("");
    let daemon = Daemon::start(&scratch, &format!("[server]\ntcp-idle-timeout = '300ms'\n{zone}"));
    let (mut idle, mut trickling) = (connect(&daemon), connect(&daemon));
    wait_until("the trickle to be cut off", || trickling.write_all(&[0xff]).is_err());
    assert_eq!(idle.read(&mut [0]).unwrap(), 0);
    wait_until("both to be counted", || stat(&daemon, "/tcp_timeouts") == 2);
}

#[test]
fn a_client_that_never_reads_is_bounded_and_closed_and_nobody_waits() {
    let record = |owner: &str, n| format!("{owner} TXT {n}{}\n", "x".repeat(240));
    let big_set = (0..200).map(|n| record("big", n));
    let records: String = big_set.chain((0..8000).map(|n| record(&format!("h{n}"), n))).collect();
    let (scratch, zone) = example_zone(&records);
    let access = "allow-transfer = [{ from = '127.0.0.1' }]";
    let daemon =
        Daemon::start(&scratch, &format!("[server]\ntcp-idle-timeout = '2s'\n{zone}{access}"));
    let memory = status(&daemon, "RssAnon:");

    let (mut asking, mut transferring) = (connect(&daemon), connect(&daemon));
    write_frame(&mut transferring, &query_bytes(daemon.client(), "example.org", "AXFR")).unwrap();
    // The replies to these would take 50 MB.
    let mut queries = Vec::new();
    for _ in 0..1000 {
        write_frame(&mut queries, &query_bytes(daemon.client(), "big.example.org", "TXT")).unwrap();
    }
    asking.set_write_timeout(Some(DEADLINE)).and(asking.write_all(&queries)).unwrap();
    assert!(is_answered(&daemon, &mut connect(&daemon)));
    for stream in [asking, transferring] {
        wait_until("a reset", || {
            assert!(status(&daemon, "RssAnon:") < memory + 20_000);
            stream.take_error().unwrap().is_some_and(|e| e.kind() == ErrorKind::ConnectionReset)
        });
    }
}

/// Starts a daemon, and asks it for more than a client's buffer takes but less than fills its own.
fn leave_replies_unsent(server: &str) -> (Scratch, Daemon, TcpStream) {
    let records: String = (0..200).map(|n| format!("big TXT {n}{}\n", "x".repeat(240))).collect();
    let (scratch, zone) = example_zone(&records);
    let daemon = Daemon::start(&scratch, &format!("[server]\n{server}\n{zone}"));
    let socket = socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    set_socket_recv_buffer_size(&socket, 4096).unwrap();
    rustix::net::connect(&socket, &SocketAddr::from(([127, 0, 0, 1], daemon.port()))).unwrap();
    let mut stream = TcpStream::from(socket);
    write_frame(&mut stream, &query_bytes(daemon.client(), "big.example.org", "TXT")).unwrap();
    stream.set_read_timeout(Some(DEADLINE)).and(stream.peek(&mut [0])).unwrap();
    (scratch, daemon, stream)
}

fn wait_for_reset(stream: &TcpStream) {
    wait_until("a reset", || stream.take_error().unwrap().is_some());
}

#[test]
fn unread_replies_are_not_left_to_the_kernel() {
    let (_scratch, daemon, evicted) =
        leave_replies_unsent("max-tcp-connections = 1\ntcp-idle-timeout = '1h'");
    assert!(is_answered(&daemon, &mut connect(&daemon)));
    wait_for_reset(&evicted);

    let (_scratch, _daemon, idle) = leave_replies_unsent("tcp-idle-timeout = '1s'");
    wait_for_reset(&idle);

    let (_scratch, _daemon, half_closed) = leave_replies_unsent("tcp-idle-timeout = '1s'");
    half_closed.shutdown(Shutdown::Write).unwrap();
    wait_for_reset(&half_closed);
}

#[test]
fn a_client_that_closes_its_half_still_gets_its_replies() {
    let (_scratch, _daemon, mut stream) = leave_replies_unsent("tcp-idle-timeout = '1h'");
    stream.shutdown(Shutdown::Write).unwrap();
    assert!(read_frame(&mut stream).unwrap().len() > 50_000);
    assert_eq!(stream.read(&mut [0]).unwrap(), 0);
}

#[test]
fn a_transfer_that_is_not_read_gives_way_to_another() {
    let records: String = (0..8000).map(|n| format!("h{n} TXT {}\n", "x".repeat(240))).collect();
    let (scratch, zone) = example_zone(&records);
    let server = "[server]\nmax-transfers-out = 1\ntcp-idle-timeout = '1h'\n";
    let access = "allow-transfer = [{ from = '127.0.0.1' }]";
    let daemon = Daemon::start(&scratch, &format!("{server}{zone}{access}"));
    let mut deaf = connect(&daemon);
    write_frame(&mut deaf, &query_bytes(daemon.client(), "example.org", "AXFR")).unwrap();
    deaf.peek(&mut [0]).unwrap();
    wait_until("the other transfer", || daemon.client().axfr("example.org").is_ok());
    assert_eq!(stat(&daemon, "/tcp_timeouts"), 1);
}

#[test]
fn running_out_of_descriptors_neither_spins_nor_keeps_clients_out() {
    let (scratch, zone) = example_zone("");
    let daemon = Daemon::start(&scratch, &format!("[server]\ntcp-idle-timeout = '1h'\n{zone}"));
    let limit_to = |count| {
        let limit = Rlimit { current: Some(count), ..getrlimit(Resource::Nofile) };
        prlimit(Pid::from_raw(daemon.pid() as i32), Resource::Nofile, limit).unwrap();
    };
    let cpu_ticks = || -> u64 {
        let stat = fs::read_to_string(format!("/proc/{}/stat", daemon.pid())).unwrap();
        stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum()
    };
    limit_to(3);
    let mut waiting = connect(&daemon);
    daemon.wait_for_log("cannot accept");
    let before = cpu_ticks();
    sleep(Duration::from_secs(1));
    assert!(cpu_ticks() - before < 10);

    limit_to(64);
    assert!(is_answered(&daemon, &mut waiting));
    let _idle: Vec<_> = (0..100).map(|_| connect(&daemon)).collect();
    assert!(is_answered(&daemon, &mut connect(&daemon)));
    assert_eq!(daemon.log().matches("cannot accept").count(), 1);
}
