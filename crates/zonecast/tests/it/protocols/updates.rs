//! Old TSIG algorithms, truncated MACs, SIG(0), and updates that a secondary forwards.

use testkit::{Daemon, Output, Peer, ResponseCode, Scratch, Setup, Software, TSIG_SECRET};
use testkit::{free_port, isolate, run_with_input, tsig_table, zone_text};
use wire::{Opcode, Rtype};

use super::{ZONE, config, dig, start};
use crate::monitoring::stat;
use crate::transfers::scripted::{request, send, send_signed};
use crate::transfers::update::{add, update};

fn nsupdate(scratch: &Scratch, port: u16, flags: &[&str], change: &str) -> Output {
    let input = format!("server 127.0.0.1 {port}\nzone {ZONE}\n{change}\nsend\n");
    run_with_input(scratch.command("nsupdate").args(flags), &input)
}

/// `tables` come first, and `keys` are more of the zone's.
fn start_secondary(tables: &str, primaries: &[u16], keys: &str) -> Daemon {
    let primaries = Vec::from_iter(primaries.iter().map(|port| format!("127.0.0.1:{port}")));
    let config = format!("{tables}[[zone]]\nname = '{ZONE}'\nprimaries = {primaries:?}\n{keys}");
    Daemon::start(&Scratch::new(), &config)
}

#[test]
fn a_secondary_forwards_signed_updates_whether_or_not_it_has_the_key() {
    let keys = "allow-update = [{ key = 'xfr', types = ['TXT'] }]\nallow-transfer = [{ from = '127.0.0.1' }]";
    let primary = start(&Scratch::new(), "", keys);
    let ports = [free_port(), primary.port()];
    for (label, tables) in [("known", tsig_table()), ("unknown", String::new())] {
        let secondary = start_secondary(&tables, &ports, "forward-updates = true");
        let change = |line: &str| request(Opcode::UPDATE, ZONE, Rtype::SOA, &[add(line)]);
        for client in [secondary.client(), secondary.client().tcp()] {
            assert_eq!(
                send_signed(client, change(&format!("{label} TXT x"))).rcode(),
                ResponseCode::NoError
            );
            assert_eq!(send_signed(client, change("a A 192.0.2.2")).rcode(), ResponseCode::Refused);
            assert_eq!(send(client, &change("a TXT x")).rcode(), ResponseCode::Refused);
        }
        assert_eq!(primary.ask(&format!("{label}.{ZONE}"), "TXT").data(), ["x"]);
        assert_eq!(stat(&secondary, "/updates/forwarded"), 4);
    }
    assert_eq!(
        update(&start_secondary(&tsig_table(), &ports, ""), &[add("a TXT x")]),
        ResponseCode::Refused
    );
    let cut_off = start_secondary(&tsig_table(), &ports[..1], "forward-updates = true");
    assert_eq!(update(&cut_off, &[add("a TXT x")]), ResponseCode::ServFail);
}

#[test]
#[ignore = "needs BIND, and root for a network namespace"]
fn nsupdate_reaches_bind_through_a_secondary() {
    isolate();
    let scratch = Scratch::new();
    let (file, zone_lines) =
        (scratch.write("zone", zone_text(ZONE, 1, "")), "allow-update { key xfr; };".into());
    let bind =
        Peer::start(Software::Bind, &scratch, &Setup { zone_lines, ..Setup::primary(ZONE, file) });
    bind.client().wait_for_serial(ZONE, 1);
    let secondary = start_secondary("", &[bind.port()], "forward-updates = true");
    let key = format!("hmac-sha256:xfr:{TSIG_SECRET}");
    nsupdate(&scratch, secondary.port(), &["-y", &key], "add new.example.org 60 TXT x").success();
    assert_eq!(bind.ask("new.example.org", "TXT").data(), ["x"]);
}

#[test]
#[ignore = "needs dig and nsupdate"]
fn old_algorithms_and_truncated_macs_sign_updates_and_transfers() {
    let (scratch, names) = (Scratch::new(), ["md5", "sha224", "sha256"]);
    let keys = names
        .map(|name| format!("[key.{name}]\nalgorithm = 'hmac-{name}'\nsecret = '{TSIG_SECRET}'\n"));
    let rules = "allow-update = [{ keys-below = '.' }]\nallow-transfer = [{ key = 'md5' }, { key = 'sha224' }, { key = 'sha256' }]\n";
    let many = String::from_iter((0..3000).map(|n| format!("host{n} TXT {n}\n")));
    let daemon = start(&scratch, &many, &(rules.to_owned() + &keys.concat()));
    daemon.wait_for_log("`md5.` has hmac-md5");
    for (name, bits) in [("md5", ""), ("md5", "-80"), ("sha224", ""), ("sha256", "-128")] {
        let (key, owner) =
            (format!("hmac-{name}{bits}:{name}:{TSIG_SECRET}"), format!("{name}{bits}.{ZONE}"));
        nsupdate(&scratch, daemon.port(), &["-y", &key], &format!("add {owner} 60 TXT x"))
            .success();
        let transfer = dig(&scratch, "dig", daemon.port(), &format!("-y {key} {ZONE} AXFR"))
            .says(&owner)
            .says("XFR size");
        assert!(!transfer.stdout.contains("WARNING") && !transfer.stdout.contains("verify"));
    }
}

#[test]
#[ignore = "needs dnssec-keygen and nsupdate"]
fn a_sig0_signer_changes_what_its_rule_grants() {
    let scratch = Scratch::new();
    let make = |algorithm, name: &str| {
        let arguments = ["-a", algorithm, "-T", "KEY", "-n", "HOST", &format!("{name}.{ZONE}")];
        scratch.run("dnssec-keygen", &arguments).success().stdout.trim().to_owned() + ".key"
    };
    let [a, b, other, forged] = [
        ("ECDSAP256SHA256", "a.hosts"),
        ("ED25519", "b.hosts"),
        ("ED25519", "other"),
        ("ED25519", "b.hosts"),
    ]
    .map(|(algorithm, name)| make(algorithm, name));
    let records = [&a, &b, &other].map(|file| scratch.read(file)).concat();
    let keys = |more: &str| {
        format!(
            "allow-transfer = [{{ from = '127.0.0.1' }}]\nallow-update = [{{ keys-below = 'hosts.{ZONE}', self = 'name'{more} }}]"
        )
    };
    let daemon = start(&scratch, &records, &keys(""));
    let change = |port, key: &str, name: &str| {
        nsupdate(&scratch, port, &["-k", key], &format!("add {name}.{ZONE} 60 TXT {port}"))
    };
    change(daemon.port(), &a, "a.hosts").exits(2).says("REFUSED");

    daemon.configure(&config(&keys(", sig0 = true")));
    daemon.ctl(&["reconfig"]).success();
    let unlisting = start_secondary("", &[daemon.port()], "forward-updates = true");
    let secondary = start_secondary(
        "",
        &[daemon.port()],
        &format!("forward-updates = true\n{}", keys(", sig0 = true")),
    );
    [&unlisting, &secondary].iter().for_each(|it| it.client().wait_for_serial(ZONE, 1));
    change(unlisting.port(), &a, "a.hosts").exits(2).says("REFUSED");
    for port in [daemon.port(), secondary.port()] {
        change(port, &a, "a.hosts").success();
        change(port, &b, "b.hosts").success();
        for (key, name) in [(&a, "b.hosts"), (&other, "other"), (&forged, "b.hosts")] {
            change(port, key, name).exits(2).says("REFUSED");
        }
    }
    assert_eq!(stat(&secondary, "/updates/forwarded"), 3, "a forged one goes no further");
    assert_eq!(daemon.ask("b.hosts.example.org", "TXT").data().len(), 2);
    daemon.ctl(&["history", ZONE]).success().says("key b.hosts.example.org.");
}

#[test]
fn a_sig0_needs_the_right_key_time_and_message() {
    use ring::signature::{Ed25519KeyPair, KeyPair};
    let pair = Ed25519KeyPair::from_seed_unchecked(&[7; 32]).unwrap();
    let key =
        dnssec::Dnskey::parse(&[&[2, 0, 3, 15], pair.public_key().as_ref()].concat()).unwrap();
    let record = format!("pc KEY 512 3 15 {}", data_encoding::BASE64.encode(key.public()));
    let daemon =
        start(&Scratch::new(), &record, "allow-update = [{ key = 'pc.example.org', sig0 = true }]");
    let signed = |age: u32, validity: u32| {
        let mut message = request(Opcode::UPDATE, ZONE, Rtype::SOA, &[add("new TXT x")]);
        let start = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() as u32 - age;
        let times = [start + validity, start].map(u32::to_be_bytes);
        let fields = [
            &[0, 0, 15, 0, 0, 0, 0, 0],
            times.as_flattened(),
            &key.tag().to_be_bytes(),
            b"\x02pc\x07example\x03org\0",
        ]
        .concat();
        let rdata = [&fields[..], pair.sign(&[&fields[..], &message].concat()).as_ref()].concat();
        message[11] += 1;
        [&message[..], b"\0\0\x18\0\xff\0\0\0\0\0", &[rdata.len() as u8], &rdata].concat()
    };
    let mut altered = signed(1, 300);
    altered[0] ^= 1;
    let rcodes = [altered, signed(400, 300), signed(1, 86_400), signed(1, 300)]
        .map(|it| send(daemon.client(), &it).rcode());
    assert_eq!(
        rcodes,
        [
            ResponseCode::Refused,
            ResponseCode::Refused,
            ResponseCode::Refused,
            ResponseCode::NoError
        ]
    );
}
