//! `serve` itself: sockets, signals, the log and the example configs.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, UdpSocket};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::{fs, thread};

use server::config::Config;
use testkit::{
    Client, DEADLINE, Daemon, Response, Scratch, Signal, binary, free_port, isolate, loopback,
    read_frame, tsig_table, wait_until, write_frame, zone_text,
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
    let listen = format!("[server]\nlisten = ['0.0.0.0:{port}', '[::]:{port}']\nworkers = 2\n");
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

/// They name documentation addresses, so they are loaded and never served.
#[test]
fn the_example_configs_load() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../config");
    let paths = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path());
    let configs: Vec<_> = paths.filter(|path| path.extension() == Some("toml".as_ref())).collect();
    assert!(configs.len() >= 4);
    for path in configs {
        Config::load(&path).unwrap_or_else(|errors| panic!("{errors}"));
        Scratch::new().zonecast(&["check", "--config", path.to_str().unwrap()]).success();
    }
}
