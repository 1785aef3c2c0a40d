//! `serve` itself: sockets, signals, the log and the example configs.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, UdpSocket};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixDatagram;
use std::{fs, thread};

use testkit::{
    Client, DEADLINE, Daemon, Process, Response, Scratch, Signal, binary, free_port, isolate,
    loopback, read_frame, tsig_table, wait_for, wait_until, write_frame, zone_text,
};

/// A folder with the zone `example.org`, and the end of a config that serves it.
pub(crate) fn example_zone(records: &str) -> (Scratch, &'static str) {
    let scratch = Scratch::new();
    scratch.write("example.org.zone", zone_text("example.org", 1, records));
    (scratch, "[[zone]]\nname = 'example.org'\nfile = 'example.org.zone'\n")
}

pub(crate) fn query_bytes(client: Client, name: &str, rtype: &str) -> Vec<u8> {
    client.query(name, rtype).to_vec().unwrap()
}

#[test]
fn serves_a_folder_without_a_config_and_stops_on_sigterm() {
    let (scratch, _) = example_zone("www A 127.0.0.7");
    let daemon = Daemon::serve(&scratch, &["example.org.zone", "--workers", "3"]);
    for client in [daemon.client(), daemon.client().tcp()] {
        for _ in 0..20 {
            assert_eq!(client.ask("www.example.org", "A").data(), ["127.0.0.7"]);
        }
    }
    assert!(scratch.join("zonecast/control.sock").exists());
    assert!(daemon.stop().success());
    assert!(!scratch.join("zonecast/control.sock").exists());
}

#[test]
#[ignore = "needs root, for a network namespace"]
fn on_a_wildcard_address_the_reply_leaves_from_the_address_asked() {
    isolate();
    let (scratch, zone) = example_zone("");
    scratch.run("ip", &["address", "add", "fd00::53/128", "dev", "lo", "nodad"]).success();
    let port = free_port();
    let listen = ["127.0.0.1", "0.0.0.0", "[::]", "[::1]"].map(|ip| format!("{ip}:{port}"));
    let listen = format!("[server]\nlisten = {listen:?}\nworkers = 2\n");
    let _daemon = Daemon::start_on(&scratch, port, &(listen + zone));
    // A client's socket is connected, so it hears only the address that it asked.
    for (server, source) in [("127.0.0.9", "127.0.0.1"), ("[fd00::53]", "::1")] {
        let client = Client::new(format!("{server}:{port}").parse().unwrap()).source(source);
        assert_eq!(client.serial("example.org"), Some(1));
        assert_eq!(client.tcp().serial("example.org"), Some(1));
        assert!(client.probe("example.org", "AXFR").is_some(), "a hand-off got no reply");
    }
}

#[test]
fn a_port_that_is_held_is_an_error_that_says_so() {
    let (scratch, zone) = example_zone("");
    let daemon = Daemon::start(&scratch, &format!("[server]\nworkers = 2\n{zone}"));
    let (udp_port, tcp_port) = (free_port(), free_port());
    let _held = (UdpSocket::bind(loopback(udp_port)), TcpListener::bind(loopback(tcp_port)));
    for port in [daemon.port(), udp_port, tcp_port] {
        let address = loopback(port).to_string();
        let arguments = ["serve", "example.org.zone", "--listen", &address, "--workers", "2"];
        scratch.zonecast(&arguments).exits(1).says(&address).says("in use");
    }
}

#[test]
fn udp_replies_stay_within_edns_size() {
    let records: String = (0..4).map(|n| format!("big TXT {n}{}\n", "x".repeat(200))).collect();
    let (scratch, zone) = example_zone(&records);
    let daemon = Daemon::start(&scratch, &format!("[server]\nedns-size = 600\n{zone}"));
    let client = daemon.client().edns_size(Some(4096));
    assert!(client.ask("big.example.org", "TXT").is_truncated());
    assert_eq!(client.tcp().ask("big.example.org", "TXT").data().len(), 4);
}

/// RFC 8906 §8.1 and §8.2.
#[test]
fn unknown_flags_types_opcodes_options_and_versions_get_their_replies() {
    const QR: u16 = 0x8000;
    const AA: u16 = 0x0400;
    const RD: u16 = 0x0100;
    const Z: u16 = 0x0040;
    const AD: u16 = 0x0020;
    const CD: u16 = 0x0010;
    const DO: u16 = 0x8000;
    const BADVERS: u8 = 1;
    let (scratch, zone) = example_zone("");
    let daemon = Daemon::start(&scratch, zone);
    let words =
        |words: &[u16]| words.iter().flat_map(|word| word.to_be_bytes()).collect::<Vec<_>>();
    let opt = |rcode: u8, version: u8, flags: u16, options: &[u8]| {
        let fields = [41, 1232, u16::from_be_bytes([rcode, version]), flags, options.len() as u16];
        [&[0], &words(&fields)[..], options].concat()
    };
    for client in [daemon.client(), daemon.client().tcp()] {
        let exchange = |query: &[u8]| wait_for("a reply", || client.exchange(query).ok());
        let ask = |flags: u16, qtype: u16, opt: &[u8]| {
            let header = words(&[7, flags, 1, 0, 0, (!opt.is_empty()).into()]);
            let query = [&header[..], b"\x07example\x03org\0", &words(&[qtype, 1]), opt].concat();
            exchange(&query)
        };
        for (flags, echoed) in [(0, 0), (CD, CD), (AD, 0), (Z, 0), (RD, RD)] {
            assert_eq!(ask(flags, 6, &[])[..12], words(&[7, QR | AA | echoed, 1, 1, 0, 0]));
        }
        assert_eq!(ask(0, 1000, &[])[..12], words(&[7, QR | AA, 1, 0, 1, 0]));
        let reply = exchange(&words(&[7, 15 << 11, 0, 0, 0, 0]));
        assert_eq!(reply, words(&[7, QR | 15 << 11 | 4, 0, 0, 0, 0]));

        for flags in [0, 0x40, DO, DO | 0x40] {
            for options in [&[][..], &[0, 100, 0, 0]] {
                let reply = ask(0, 6, &opt(0, 0, flags, options));
                assert_eq!(reply[..12], words(&[7, QR | AA, 1, 1, 0, 1]));
                assert!(reply.ends_with(&opt(0, 0, flags & DO, &[])));
                let reply = ask(0, 6, &opt(0, 1, flags, options));
                assert_eq!(reply[..12], words(&[7, QR, 1, 0, 0, 1]));
                assert!(reply.ends_with(&opt(BADVERS, 0, flags & DO, &[])));
            }
        }
    }
}

#[test]
fn pipelined_queries_are_all_answered_however_they_are_cut() {
    let (scratch, zone) = example_zone("");
    let daemon = Daemon::start(&scratch, zone);
    let mut bytes = Vec::new();
    for id in 0..2000_u16 {
        let rtype = if id == 700 { "AXFR" } else { "SOA" };
        let mut query = query_bytes(daemon.client(), "example.org", rtype);
        query[..2].copy_from_slice(&id.to_be_bytes());
        write_frame(&mut bytes, &query).unwrap();
        if id == 900 {
            query[2] |= 0x80;
            write_frame(&mut bytes, &query).and(write_frame(&mut bytes, b"")).unwrap();
        }
    }
    let stream = daemon.client().connect().unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            let (start, rest) = bytes.split_at(100);
            start.chunks(1).chain([rest]).for_each(|part| (&stream).write_all(part).unwrap());
            stream.shutdown(Shutdown::Write).unwrap();
        });
        for id in 0..2000 {
            assert_eq!(Response::decode(read_frame(&mut &stream).unwrap()).message.metadata.id, id);
        }
    });
    assert_eq!((&stream).read(&mut [0]).unwrap(), 0);
}

#[test]
fn sighup_applies_what_it_can_and_tells_systemd() {
    let (scratch, zone) = example_zone("");
    let systemd = UnixDatagram::bind(scratch.join("notify")).unwrap();
    systemd.set_read_timeout(Some(DEADLINE)).unwrap();
    let told = || {
        let mut text = [0; 200];
        let len = systemd.recv(&mut text).unwrap();
        String::from_utf8_lossy(&text[..len]).into_owned()
    };
    let mut command = scratch.command(binary());
    command.env("NOTIFY_SOCKET", scratch.join("notify"));
    let daemon = Daemon::launch(command, &scratch, free_port(), zone);
    assert_eq!(told(), "READY=1\n");

    daemon.configure(&format!("[server]\nworkers = 2\nedns-size = 700\n{zone}"));
    scratch.write("example.org.zone", zone_text("example.org", 2, ""));
    daemon.signal(Signal::HUP);
    assert!(told().starts_with("RELOADING=1\nMONOTONIC_USEC="));
    assert_eq!(told(), "READY=1\n");
    let reply = daemon.ask("example.org", "SOA");
    assert_eq!((reply.serial(), reply.message.max_payload()), (Some(2), 700));
    assert!(daemon.log().contains("`server.workers` has changed, and needs a restart"));

    daemon.configure("[server]\nworker = 2");
    daemon.ctl(&["reconfig"]).exits(1).says("zonecast.toml:").says("did you mean `workers`?");
    assert_eq!(daemon.client().serial("example.org"), Some(2));
    assert!(daemon.stop().success());
    assert_eq!(told(), "STOPPING=1\n");
}

#[test]
fn a_file_that_names_no_zone_takes_one_line_of_the_log() {
    let (scratch, _) = example_zone("");
    scratch.write("zones/README", "hello");
    let daemon = Daemon::serve(&scratch, &["example.org.zone", "zones"]);
    daemon.wait_for_log("is ready");
    let log = daemon.log();
    assert_eq!(log.matches("skipped").count(), 1, "{log}");
    assert!(log.contains("README") && log.contains("loaded zone=example.org."), "{log}");
}

#[test]
#[ignore = "needs `script`, for a terminal"]
fn a_start_that_compiles_shows_progress_on_a_terminal_only() {
    let (scratch, zone) = example_zone("$GENERATE 1-1000 h$ A 127.0.0.1");
    let address = loopback(free_port());
    let serve = format!("{} serve example.org.zone --listen {address}", binary().display());
    let mut script = scratch.command("script");
    script.env("TERM", "xterm").args(["-qfc", &serve, "/dev/null"]);
    let terminal = Process::spawn(&mut script, scratch.join("terminal"));
    terminal.wait_for_log("is ready");
    scratch.zonecast(&["ctl", "stop"]).success();
    assert!(terminal.log().contains("loading "), "{}", terminal.log());
    assert!(!Daemon::start(&scratch, zone).log().contains("loading "));
}

#[test]
fn the_log_can_be_json() {
    let (scratch, zone) = example_zone("");
    let config = format!("[log]\nformat = 'json'\nlevel = 'trace'\n{}{zone}", tsig_table());
    let daemon = Daemon::start(&scratch, &config);
    daemon.wait_for_log("is ready");
    daemon.stop();
    for line in daemon.log().lines() {
        let line: serde_json::Value = serde_json::from_str(line).unwrap();
        assert!(line["level"].is_string() && line["message"].is_string(), "{line}");
    }
}

#[test]
#[ignore = "needs root"]
fn binds_and_then_becomes_the_user() {
    isolate();
    let (scratch, zone) = example_zone("");
    fs::set_permissions(scratch.path(), fs::Permissions::from_mode(0o755)).unwrap();
    let daemon = Daemon::start_on(&scratch, 53, &format!("[server]\nuser = 'nobody'\n{zone}"));
    let nobody = scratch.run("id", &["-u", "nobody"]).success().stdout;
    let nobody = nobody.trim();
    for thread in fs::read_dir(format!("/proc/{}/task", daemon.pid())).unwrap() {
        let Ok(status) = fs::read_to_string(thread.unwrap().path().join("status")) else {
            continue;
        };
        assert!(status.contains(&format!("Uid:{}", format!("\t{nobody}").repeat(4))), "{status}");
        assert!(status.contains("CapPrm:\t0000000000000000"), "{status}");
    }
    for name in ["state", "control.sock"] {
        assert_eq!(fs::metadata(scratch.join(name)).unwrap().uid().to_string(), nobody);
    }
    scratch.write("example.org.zone", zone_text("example.org", 2, ""));
    daemon.signal(Signal::HUP);
    wait_until("the reload", || daemon.client().serial("example.org") == Some(2));
}

#[test]
#[ignore = "needs root"]
fn the_user_can_sign_with_a_key_that_root_made_before_the_first_start() {
    let (scratch, zone) = example_zone("");
    fs::set_permissions(scratch.path(), fs::Permissions::from_mode(0o755)).unwrap();
    let config = format!("[server]\nuser = 'nobody'\nstate-dir = 'state'\n{zone}dnssec = {{}}");
    scratch.write("zonecast.toml", &config);
    scratch.zonecast(&["key", "generate", "example.org", "--config", "zonecast.toml"]).success();
    let daemon = Daemon::start(&scratch, &config);
    daemon.ctl(&["dump", "example.org"]).success().says("RRSIG");
    scratch.zonecast(&["ctl", "--config", "zonecast.toml", "stop"]).success();

    std::os::unix::fs::chown(scratch.join("state"), Some(0), Some(0)).unwrap();
    scratch.zonecast(&["serve", "-c", "zonecast.toml"]).exits(1).says("`user` may not write to");
}
