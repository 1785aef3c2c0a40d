//! Catalog zones, consumed and produced.

use testkit::ResponseCode::{NoError, Refused};
use testkit::{Daemon, Peer, Scratch, Setup, Software, free_port, isolate, wait_until};

use super::{ZONE, config, rcode, status, write, write_into};

const PATTERNS: &str = "[pattern.open]\nfile = 'zones/%s.zone'\n\
    [pattern.closed]\nfile = 'zones/%s.zone'\nallow-query = [{ from = '127.0.0.2' }]\n";

fn consumer(name: &str, keys: &str) -> String {
    format!(
        "[[zone]]\nname = '{name}'\nfile = '{name}'\n{keys}\n\
         catalog = {{ role = 'consumer', pattern = 'open', groups = {{ private = 'closed' }} }}\n"
    )
}

fn write_catalog(scratch: &Scratch, name: &str, serial: u32, members: &str) {
    let head =
        format!("$ORIGIN {name}.\n$TTL 0\n@ SOA invalid. invalid. {serial} 3600 600 86400 0");
    scratch.write(
        name,
        format!("{head}\n@ NS invalid.\nversion TXT 2\n$ORIGIN zones.{name}.\n{members}\n"),
    );
}

/// A daemon with `example.org`, files for three members, and two empty catalogs.
fn start(keys: &str) -> (Scratch, Daemon) {
    let scratch = Scratch::new();
    write(&scratch, 1, "");
    for zone in ["a.test", "b.test", "c.test", ZONE] {
        write_into(&scratch, "zones", zone, 7);
    }
    for name in ["cat.test", "new.test"] {
        write_catalog(&scratch, name, 1, "");
    }
    let catalogs = consumer("cat.test", keys) + &consumer("new.test", "");
    let daemon = Daemon::start(&scratch, &config(&(catalogs + PATTERNS)));
    (scratch, daemon)
}

fn rcodes(daemon: &Daemon) -> [testkit::ResponseCode; 3] {
    ["a.test", "b.test", "c.test"].map(|zone| rcode(daemon, zone))
}

#[test]
fn members_follow_the_catalog_and_their_groups() {
    let (scratch, mut daemon) = start("");
    write_catalog(&scratch, "cat.test", 2, "a PTR a.test.\nb PTR b.test.\nx PTR example.org.");
    daemon.ctl(&["reload", "cat.test"]).success().says("a.test.: added").says("[[zone]]");
    assert_eq!(rcodes(&daemon), [NoError, NoError, Refused]);
    daemon.ctl(&["delzone", "a.test"]).exits(1).says("catalog");

    write_catalog(&scratch, "cat.test", 3, "b PTR b.test.\ngroup.b TXT private\nc PTR c.test.");
    daemon.ctl(&["reload"]).success();
    daemon.restart();
    assert_eq!(rcodes(&daemon), [Refused, Refused, NoError]);
    assert_eq!(status(&daemon, "b.test")["pattern"], "closed");
    assert_eq!(daemon.client().serial(ZONE), Some(1));

    daemon.configure(&config(PATTERNS));
    daemon.ctl(&["reconfig"]).success().says("c.test.: removed");
    assert_eq!(daemon.ctl(&["status", "--json"]).json()["zones"], 1);
}

#[test]
fn a_broken_or_emptied_catalog_changes_nothing() {
    let (scratch, mut daemon) = start("max-shrink = '90%'");
    write_catalog(&scratch, "cat.test", 2, "a PTR a.test.");
    daemon.ctl(&["reload"]).success();
    write_catalog(&scratch, "cat.test", 3, "b PTR b.test.\nc PTR b.test.");
    daemon.ctl(&["reload"]).exits(1).says("two labels");
    daemon.restart();
    write_catalog(&scratch, "cat.test", 4, "");
    daemon.ctl(&["reload"]).exits(1).says("held");
    assert_eq!(rcodes(&daemon), [NoError, Refused, Refused]);
    daemon.ctl(&["approve"]).success();
    assert_eq!(rcodes(&daemon), [Refused; 3]);
}

#[test]
fn a_member_changes_hands_only_by_coo_and_a_new_label_resets_it() {
    let (scratch, daemon) = start("");
    let publish = |name, serial, members| {
        write_catalog(&scratch, name, serial, members);
        daemon.ctl(&["reload", name]).success();
        let member = status(&daemon, "a.test");
        format!("{} {}", member["catalog"].as_str().unwrap(), member["serial"])
    };
    publish("cat.test", 2, "a PTR a.test.");
    daemon.ctl(&["set-serial", "a.test", "50"]).success();
    assert_eq!(publish("new.test", 2, "a PTR a.test."), "cat.test. 50");
    assert_eq!(publish("cat.test", 3, "a PTR a.test.\ncoo.a PTR new.test."), "cat.test. 50");
    assert_eq!(publish("new.test", 3, "a PTR a.test."), "new.test. 50");
    assert_eq!(publish("cat.test", 4, ""), "new.test. 50");
    // Only the last serial outlives the reset, since our own secondaries still have it.
    assert_eq!(publish("new.test", 4, "other PTR a.test."), "new.test. 51");
    daemon.ctl(&["rollback", "a.test"]).exits(1).says("no earlier version");
}

/// Produces `cat.test`, with `a.test` in it and a file for `b.test`.
fn start_producer(scratch: &Scratch, port: u16, secondary: u16) -> Daemon {
    for zone in ["a.test", "b.test"] {
        write_into(scratch, "zones", zone, 7);
    }
    let config = format!(
        "[pattern.out]\nallow-transfer = [{{ from = '127.0.0.0/8' }}]\n\
         notify = ['127.0.0.1:{secondary}']\n\
         [pattern.customer]\npattern = 'out'\nfile = 'zones/%s.zone'\n\
         [[zone]]\nname = 'cat.test'\npattern = 'out'\n\
         catalog = {{ role = 'producer', groups = {{ gold = 'customer' }} }}\n\
         [[zone]]\nname = 'a.test'\npattern = 'out'\nfile = 'zones/%s.zone'\n\
         catalog = {{ role = 'member', zone = 'cat.test' }}"
    );
    Daemon::start_on(scratch, port, &config)
}

fn start_consumer(scratch: &Scratch, port: u16, primary: u16) -> Daemon {
    let keys = format!("primaries = ['127.0.0.1:{primary}']\ncatalog = {{ role = 'consumer' }}");
    Daemon::start_on(scratch, port, &format!("[[zone]]\nname = 'cat.test'\n{keys}"))
}

fn add_and_delete(producer: &Daemon, consumer: testkit::Client) {
    consumer.wait_for_serial("a.test", 7);
    producer.ctl(&["addzone", "b.test", "customer"]).success();
    consumer.wait_for_serial("b.test", 7);
    producer.ctl(&["dump", "cat.test"]).success().says("gold");
    producer.ctl(&["delzone", "b.test"]).success();
    wait_until("the member to go", || consumer.serial("b.test").is_none());
    assert_eq!(consumer.serial("a.test"), Some(7));
}

#[test]
fn a_consumer_follows_a_producer() {
    let (here, there, port) = (Scratch::new(), Scratch::new(), free_port());
    let mut producer = start_producer(&here, free_port(), port);
    let consumer = start_consumer(&there, port, producer.port());
    add_and_delete(&producer, consumer.client());
    producer.restart();
    assert_eq!(consumer.ctl(&["digest"]).stdout, producer.ctl(&["digest"]).stdout);
}

#[test]
#[ignore = "needs NSD, Knot, BIND and a network namespace"]
fn each_peer_consumes_our_catalog() {
    isolate();
    for software in Software::ALL {
        let (here, there, port) = (Scratch::new(), Scratch::new(), free_port());
        let mut setup = Setup::secondary("cat.test", port);
        match software {
            Software::Nsd => {
                let source =
                    format!("request-xfr: 127.0.0.1@{port} NOKEY\nallow-notify: 127.0.0.1 NOKEY");
                setup.sections =
                    format!("pattern:\nname: member\n{source}\npattern:\nname: gold\n{source}");
                setup.zone_lines = "catalog: consumer\ncatalog-member-pattern: member".into();
            }
            Software::Knot => {
                setup.sections = format!(
                    "template:\n  - id: member\n    storage: {:?}\n    master: port{port}",
                    there.path()
                );
                setup.zone_lines = "catalog-role: interpret\ncatalog-template: member".into();
            }
            Software::Bind => {
                setup.server_lines = format!(
                    "catalog-zones {{ zone \"cat.test\" default-primaries {{ 127.0.0.1 port {port}; }} \
                     in-memory yes min-update-interval 0; }};"
                );
            }
        }
        let producer = start_producer(&here, port, setup.port);
        let peer = Peer::start(software, &there, &setup);
        add_and_delete(&producer, peer.client());
    }
}

#[test]
#[ignore = "needs NSD, Knot, BIND and a network namespace"]
fn we_consume_each_peers_catalog() {
    isolate();
    for software in Software::ALL {
        let (here, there, port) = (Scratch::new(), Scratch::new(), free_port());
        let mut setup = Setup { notify: vec![port], ..Setup::primary("cat.test", "cat.test") };
        for zone in ["a.test", "b.test"] {
            write_into(&there, "zones", zone, 7);
            setup.zones.push((zone.into(), format!("zones/{zone}.zone").into()));
        }
        write_catalog(&there, "cat.test", 1, "a PTR a.test.");
        let peer = Peer::start(software, &there, &setup);
        let consumer = start_consumer(&here, port, peer.port());
        consumer.client().wait_for_serial("a.test", 7);

        write_catalog(&there, "cat.test", 2, "b PTR b.test.");
        // Some peers compare a file's time by the second.
        let file = std::fs::File::open(there.join("cat.test")).unwrap();
        file.set_modified(std::time::SystemTime::now() + std::time::Duration::from_secs(5))
            .unwrap();
        peer.reload();
        consumer.client().wait_for_serial("b.test", 7);
        assert_eq!(rcode(&consumer, "a.test"), Refused, "{software:?}");
    }
}

#[test]
#[ignore = "needs Knot and a network namespace"]
fn we_consume_the_catalog_that_knot_generates() {
    isolate();
    let (here, there) = (Scratch::new(), Scratch::new());
    write_into(&there, "zones", "a.test", 7);
    let mut setup = Setup::primary("a.test", "zones/a.test.zone");
    setup.sections =
        "zone:\n  - domain: cat.test\n    catalog-role: generate\n    acl: loopback".into();
    setup.zone_lines = "catalog-role: member\ncatalog-zone: cat.test\ncatalog-group: gold".into();
    let peer = Peer::start(Software::Knot, &there, &setup);
    wait_until("the member", || {
        peer.client().axfr("cat.test").is_ok_and(|all| all.concat().contains("PTR"))
    });
    let consumer = start_consumer(&here, free_port(), peer.port());
    consumer.client().wait_for_serial("a.test", 7);
}

#[test]
#[ignore = "needs NSD and a network namespace"]
fn we_consume_the_catalog_that_nsd_produces() {
    isolate();
    let (here, there, port) = (Scratch::new(), Scratch::new(), free_port());
    write_into(&there, "zones", "a.test", 7);
    let sections = format!(
        "zone:\nname: cat.test\ncatalog: producer\nstore-ixfr: yes\n\
         provide-xfr: 127.0.0.1 NOKEY\nnotify: 127.0.0.1@{port} NOKEY\n\
         pattern:\nname: gold\ncatalog-producer-zone: cat.test\nzonefile: zones/%s.zone\n\
         provide-xfr: 127.0.0.1 NOKEY"
    );
    let peer = Peer::start(Software::Nsd, &there, &Setup { sections, ..Setup::default() });
    there.run("nsd-control", &["-c", "peer.conf", "addzone", "a.test", "gold"]).success();
    wait_until("the catalog and its member", || {
        peer.client().axfr("cat.test").is_ok_and(|all| all.concat().contains("PTR"))
            && peer.client().serial("a.test").is_some()
    });
    let consumer = start_consumer(&here, port, peer.port());
    consumer.client().wait_for_serial("a.test", 7);
    there.run("nsd-control", &["-c", "peer.conf", "delzone", "a.test"]).success();
    wait_until("the member to go", || rcode(&consumer, "a.test") == Refused);
}

#[test]
fn a_zone_is_listed_once_it_has_loaded_and_addzone_can_be_tried_again() {
    let scratch = Scratch::new();
    let daemon = start_producer(&scratch, free_port(), free_port());
    daemon.ctl(&["addzone", "c.test", "customer"]).exits(1).says("the zone was added");
    assert!(!daemon.ctl(&["dump", "cat.test"]).success().stdout.contains("c.test"));
    write_into(&scratch, "zones", "c.test", 7);
    daemon.ctl(&["addzone", "c.test", "customer"]).success();
    daemon.ctl(&["dump", "cat.test"]).success().says("c.test");
}

#[test]
fn a_new_label_drops_a_members_copy_on_disk_too() {
    let (there, scratch) = (Scratch::new(), Scratch::new());
    let primary = start_producer(&there, free_port(), free_port());
    write_catalog(&scratch, "cat.test", 1, "old PTR a.test.");
    let source = format!("primaries = ['127.0.0.1:{}']", primary.port());
    let config = consumer("cat.test", "")
        + PATTERNS
        + &format!("[pattern.copy]\n{source}\nfile = 'copies/%s'");
    let daemon = Daemon::start(&scratch, &config.replace("pattern = 'open'", "pattern = 'copy'"));
    daemon.client().wait_for_serial("a.test", 7);
    daemon.ctl(&["write", "a.test"]).success();
    assert!(scratch.join("copies/a.test").exists());

    primary.ctl(&["set-serial", "a.test", "2"]).success();
    write_catalog(&scratch, "cat.test", 2, "new PTR a.test.");
    daemon.ctl(&["reload"]).success();
    daemon.client().wait_for_serial("a.test", 2);
    assert!(!scratch.join("copies/a.test").exists());
}
