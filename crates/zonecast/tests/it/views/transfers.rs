//! Each view's transfers, history, NOTIFY and catalog.

use testkit::{Client, Daemon, Peer, ResponseCode, Scratch, Setup, Software};
use testkit::{free_port, isolate, tsig_table, wait_until, zone_text};
use wire::{Class, Opcode, Rtype, Section};

use super::{INNER, OF_VIEW, ZONE, config, ctl, inside, start, write_files};
use crate::transfers::scripted::{entry, request, send};
use crate::transfers::update::{add, update};

const BY_KEY: &str = "[[view]]\nname = 'inner'\nmatch = [{ key = 'xfr' }]\n";

fn ixfr(client: Client, serial: u32) -> String {
    let soa =
        entry(Section::Authority, Class::IN, &format!("@ SOA ns hostmaster {serial} 1 1 1 1"));
    send(client.tcp(), &request(Opcode::QUERY, ZONE, Rtype::IXFR, &[soa])).answer().join("\n")
}

#[test]
fn a_transfer_holds_what_its_client_may_see() {
    let (scratch, mut daemon) = start("");
    let first = daemon.client().serial(ZONE).unwrap();
    update(&daemon, &[add("www A 192.0.2.8"), add("new A 192.0.2.7")]);
    scratch.write("inner", format!("{OF_VIEW}more A 10.0.0.9\n"));
    ctl(&daemon, "reload").success();
    for _ in 0..2 {
        let [outer, inner] =
            [daemon.client(), inside(&daemon)].map(|it| it.axfr(ZONE).unwrap().join("\n"));
        assert!(
            !outer.contains("10.0.") && inner.contains("10.0.0.2") && !inner.contains("192.0.2.8")
        );
        let [outer, inner] = [daemon.client(), inside(&daemon)].map(|it| ixfr(it, first));
        assert!(!outer.contains("10.0.") && outer.contains("192.0.2.8") && !outer.contains("mail"));
        assert!(inner.contains("10.0.0.9") && inner.contains("192.0.2.7"), "{inner}");
        assert!(!inner.contains("192.0.2.8") && !inner.contains("mail"), "{inner}");
        assert!(inside(&daemon).axfr("corp.example").is_ok());
        assert_eq!(daemon.client().axfr("corp.example"), daemon.client().axfr("unknown.example"));
        daemon.restart();
    }
}

#[test]
fn a_catalog_lists_no_zone_of_another_view() {
    let scratch = Scratch::new();
    write_files(&scratch);
    let catalog = "[[zone]]\nname = 'catalog'\ncatalog = { role = 'producer' }\nallow-transfer = [{ from = '127.0.0.0/8' }]\n";
    let member = "catalog = { role = 'member', zone = 'catalog' }\n";
    let daemon = Daemon::start(&scratch, &(config(INNER, member) + catalog));
    assert!(daemon.client().axfr("catalog").unwrap().join("\n").contains(ZONE));
    daemon.configure(&(config(INNER, member) + member + catalog));
    ctl(&daemon, "reconfig");
    assert!(!daemon.client().axfr("catalog").unwrap().join("\n").contains("corp"));
}

/// Changes the zone and its view in turn, and waits for the secondaries of each.
fn assert_followed(scratch: &Scratch, primary: &Daemon, outer: Client, inner: Client) {
    let has = |client: Client, name: &str, data: &[&str]| {
        wait_until(name, || {
            client.probe(&format!("{name}.{ZONE}"), "A").is_some_and(|it| it.data() == data)
        });
    };
    has(outer, "www", &["192.0.2.1"]);
    has(inner, "www", &["10.0.0.1"]);
    assert_eq!(update(primary, &[add("new A 192.0.2.7")]), ResponseCode::NoError);
    has(outer, "new", &["192.0.2.7"]);
    has(inner, "new", &["192.0.2.7"]);
    scratch.write("inner", "new 60 A 10.0.0.7\n");
    ctl(primary, "reload").success();
    has(inner, "new", &["10.0.0.7"]);
    has(inner, "www", &["192.0.2.1"]);
    outer.wait_for_serial(ZONE, primary.client().serial(ZONE).unwrap());
    has(outer, "new", &["192.0.2.7"]);
    let stats = ctl(primary, "stats --json").success().json();
    assert_eq!(stats["transfers_out"]["axfr"], 2, "all but the first of each is an IXFR");
}

fn start_primary(scratch: &Scratch, outer: u16, inner: u16, keys: &str) -> Daemon {
    write_files(scratch);
    let view = format!("{BY_KEY}notify = [{{ address = '127.0.0.1:{inner}', key = 'xfr' }}]\n");
    Daemon::start(scratch, &config(&view, &format!("notify = ['127.0.0.1:{outer}']\n{keys}")))
}

#[test]
fn a_secondary_follows_each_view_by_notify_and_ixfr() {
    let (scratch, ports) = (Scratch::new(), [free_port(), free_port()]);
    let primary = start_primary(&scratch, ports[0], ports[1], "dnssec = { generate = true }");
    let [outer, inner] = [(ports[0], ""), (ports[1], ", key = 'xfr'")].map(|(port, key)| {
        let zone = format!("[[zone]]\nname = '{ZONE}'\nverify = true\nprimaries = [{{ address = '127.0.0.1:{}'{key} }}]", primary.port());
        Daemon::start_on(&Scratch::new(), port, &(tsig_table() + &zone))
    });
    assert_followed(&scratch, &primary, outer.client(), inner.client());
}

#[test]
fn one_secondary_keeps_a_copy_for_each_of_its_views() {
    let (scratch, port) = (Scratch::new(), free_port());
    let primary = start_primary(&scratch, port, port, "");
    let zone = |keys: &str, key: &str| {
        format!(
            "[[zone]]\nname = '{ZONE}'\n{keys}\nprimaries = [{{ address = '127.0.0.1:{}'{key} }}]\n",
            primary.port()
        )
    };
    let view = INNER.replace("}]", "}, { key = 'xfr' }]");
    let config =
        [tsig_table(), view, zone("", ""), zone("view = 'inner'", ", key = 'xfr'")].concat();
    let secondary = Daemon::start_on(&Scratch::new(), port, &config);
    assert_followed(&scratch, &primary, secondary.client(), inside(&secondary));
}

#[test]
fn an_update_goes_to_the_zone_of_its_senders_view() {
    let scratch = Scratch::new();
    let zone = |keys: &str| {
        format!("[[zone]]\nname = '{ZONE}'\nallow-update = [{{ key = 'xfr' }}]\n{keys}\n")
    };
    for file in ["a", "b"] {
        scratch.write(file, zone_text(ZONE, 1, ""));
    }
    let view = INNER.replace("}]", "}, { key = 'xfr' }]");
    let daemon = Daemon::start(
        &scratch,
        &[tsig_table(), view, zone("file = 'a'"), zone("file = 'b'\nview = 'inner'")].concat(),
    );
    assert_eq!(update(&daemon, &[add("pc A 10.0.0.1")]), ResponseCode::NoError);
    assert_eq!(inside(&daemon).ask("pc.example.org", "A").data(), ["10.0.0.1"]);
    assert_eq!(daemon.ask("pc.example.org", "A").rcode(), ResponseCode::NXDomain);
}

#[test]
#[ignore = "needs NSD, and root for a network namespace"]
fn nsd_follows_each_view() {
    isolate();
    let (scratch, ports) = (Scratch::new(), [free_port(), free_port()]);
    let primary = start_primary(&scratch, ports[0], ports[1], "dnssec = { generate = true }");
    let [outer, inner] = [(ports[0], false), (ports[1], true)].map(|(port, tsig)| {
        Peer::start(
            Software::Nsd,
            &Scratch::new(),
            &Setup { port, tsig, ..Setup::secondary(ZONE, primary.port()) },
        )
    });
    assert_followed(&scratch, &primary, outer.client(), inner.client());
}
