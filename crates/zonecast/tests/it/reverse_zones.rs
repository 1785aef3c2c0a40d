//! `reverse-from`: PTR records that follow the addresses of other zones.

use testkit::{Daemon, ResponseCode, Scratch, tsig_table, zone_text};
use wire::{Opcode, Rtype};

use crate::transfers::scripted::{request, send_signed};
use crate::transfers::update::{add, delete_name, update};

const V4: &str = "2.0.192.in-addr.arpa";
const V6: &str = "8.b.d.0.1.0.0.2.ip6.arpa";
const FORWARD: &str = "www A 192.0.2.1\nwww AAAA 2001:db8::1\nmail A 192.0.2.2\n*.any A 192.0.2.3\n\
    far A 198.51.100.1\nsub NS ns.sub\nns.sub A 192.0.2.4\nlab A 192.0.2.65";

fn config(zones: &[&str], keys: &str) -> String {
    let zone = |(at, name)| {
        format!(
            "[[zone]]\nname = '{name}'\nfile = 'reverse{at}'\nreverse-from = ['example.org']\n{keys}\n"
        )
    };
    let forward =
        "[[zone]]\nname = 'example.org'\nfile = 'zone'\nallow-update = [{ key = 'xfr' }]\n";
    tsig_table() + &String::from_iter(zones.iter().enumerate().map(zone)) + forward
}

fn start(zones: &[(&str, &str)], keys: &str) -> (Scratch, Daemon) {
    let scratch = Scratch::new();
    scratch.write("zone", zone_text("example.org", 1, FORWARD));
    for (at, (name, records)) in zones.iter().enumerate() {
        scratch.write(format!("reverse{at}"), zone_text(name, 1, records));
    }
    let daemon =
        Daemon::start(&scratch, &config(&Vec::from_iter(zones.iter().map(|it| it.0)), keys));
    (scratch, daemon)
}

/// The last records of the answer for `address`.
fn names(daemon: &Daemon, address: &str) -> Vec<String> {
    let name = wire::reverse_name(address.parse().unwrap()).to_string();
    let answer = daemon.ask(&name, "PTR").answer();
    answer
        .iter()
        .filter_map(|line| Some(line.split_once("PTR ")?.1.replace(".example.org.", "")))
        .collect()
}

#[test]
fn ptrs_follow_each_update_and_each_edit() {
    let (scratch, mut daemon) = start(&[(V4, "2 PTR own.example.org."), (V6, "")], "");
    for (address, expected) in [
        ("192.0.2.1", &["www"][..]),
        ("2001:db8::1", &["www"]),
        ("192.0.2.2", &["own"]),
        ("192.0.2.3", &[]),
        ("192.0.2.4", &[]),
    ] {
        assert_eq!(names(&daemon, address), expected, "{address}");
    }
    let serial = daemon.client().serial(V4);
    update(&daemon, &[add("pc A 192.0.2.9"), add("pc AAAA 2001:db8::9"), add("pd A 192.0.2.1")]);
    assert_eq!([names(&daemon, "192.0.2.9"), names(&daemon, "2001:db8::9")], [["pc"]; 2]);
    assert_eq!(names(&daemon, "192.0.2.1"), ["pd", "www"]);
    assert!(daemon.client().serial(V4) > serial);
    update(&daemon, &[delete_name("www")]);
    daemon.kill();
    daemon.restart();
    assert_eq!(
        (names(&daemon, "192.0.2.1"), names(&daemon, "2001:db8::1")),
        (vec!["pd".into()], vec![])
    );

    scratch.write("reverse0", zone_text(V4, 1, "9 PTR fixed.example.org."));
    scratch.write("zone", zone_text("example.org", 1, &format!("{FORWARD}\nnew A 192.0.2.10")));
    daemon.ctl(&["reload"]).success();
    assert_eq!(
        ["2", "9", "10"].map(|it| names(&daemon, &format!("192.0.2.{it}"))),
        [["mail"], ["fixed"], ["new"]]
    );
    daemon.ctl(&["query", "-x", "192.0.2.10", "--explain"]).success().says("reverse-from");
    daemon.ctl(&["status"]).success();

    daemon.configure(&config(&[V4, V6], "").replace("reverse-from", "#"));
    daemon.ctl(&["reconfig"]).success();
    assert_eq!(
        (names(&daemon, "192.0.2.10"), names(&daemon, "192.0.2.9")),
        (vec![], vec!["fixed".into()])
    );
}

#[test]
fn generated_ptrs_stay_out_of_the_file_and_give_way_to_an_update() {
    let (scratch, daemon) =
        start(&[(V4, "")], "allow-update = [{ key = 'xfr' }]\ndnssec = { generate = true }");
    let change = |entry| {
        let rcode =
            send_signed(daemon.client(), request(Opcode::UPDATE, V4, Rtype::SOA, &[entry])).rcode();
        assert_eq!(rcode, ResponseCode::NoError);
    };
    change(add(&format!("1.{V4}. PTR lease")));
    assert_eq!(names(&daemon, "192.0.2.1"), ["lease"]);
    assert!(!daemon.ctl(&["drift", V4]).stdout.contains("mail"));
    daemon.ctl(&["write", V4]).success();
    assert!(
        scratch.read("reverse0").contains("lease") && !scratch.read("reverse0").contains("mail")
    );
    change(delete_name(&format!("1.{V4}.")));
    assert_eq!(names(&daemon, "192.0.2.1"), ["www"]);

    update(&daemon, &[add("twin A 192.0.2.2")]);
    let replacement = [delete_name(&format!("2.{V4}.")), add(&format!("2.{V4}. PTR twin"))];
    send_signed(daemon.client(), request(Opcode::UPDATE, V4, Rtype::SOA, &replacement));
    assert_eq!(names(&daemon, "192.0.2.2"), ["twin"]);

    let serial = daemon.client().serial(V4).unwrap().to_string();
    change(add(&format!("7.{V4}. PTR lease")));
    update(&daemon, &[add("pc A 192.0.2.9")]);
    daemon.ctl(&["rollback", V4, &serial]).success();
    assert_eq!(
        (names(&daemon, "192.0.2.7"), names(&daemon, "192.0.2.9")),
        (vec![], vec!["pc".into()])
    );
    scratch.write("dump", daemon.ctl(&["dump", V4]).success().stdout);
    scratch.zonecast(&["check", "--verify", "dump"]).success();
}

/// RFC 2317.
#[test]
fn a_delegated_part_of_a_network_gets_its_ptrs_in_the_child() {
    let delegation = "64-26 NS ns\n$GENERATE 64-127 $ CNAME $.64-26";
    let (_scratch, daemon) = start(&[(V4, delegation), ("64-26.2.0.192.in-addr.arpa", "")], "");
    update(&daemon, &[add("pc A 192.0.2.66"), add("pd A 192.0.2.128")]);
    for (owner, name) in [("65.64-26", "lab"), ("66.64-26", "pc"), ("128", "pd")] {
        assert_eq!(
            daemon.ask(&format!("{owner}.{V4}"), "PTR").data(),
            [format!("{name}.example.org.")]
        );
    }
    assert_eq!(daemon.ask(&format!("128.64-26.{V4}"), "PTR").rcode(), ResponseCode::NXDomain);
    assert!(!daemon.ctl(&["dump", V4]).success().stdout.contains("lab"));
}

#[test]
fn a_views_addresses_get_ptrs_only_in_that_view() {
    let scratch = Scratch::new();
    scratch.write("zone", zone_text("example.org", 1, FORWARD));
    scratch.write("inner", "secret 300 A 192.0.2.50\n");
    scratch.write("reverse0", zone_text(V4, 1, ""));
    let config = config(&[V4], "")
        + "views = { inner = 'inner' }\n[[view]]\nname = 'inner'\nmatch = [{ from = '127.0.1.1' }]\n"
        + &format!(
            "[[zone]]\nname = '{V4}'\nfile = 'reverse0'\nview = 'inner'\nreverse-from = ['example.org']"
        );
    let daemon = Daemon::start(&scratch, &config);
    let inside =
        |host: u8| daemon.client().source("127.0.1.1").ask(&format!("{host}.{V4}"), "PTR").data();
    assert_eq!(
        (inside(50), names(&daemon, "192.0.2.50")),
        (vec!["secret.example.org.".into()], vec![])
    );
    update(&daemon, &[add("pc A 192.0.2.9")]);
    scratch.write("inner", "secret 300 A 192.0.2.51\n");
    daemon.ctl(&["reload"]).success();
    assert_eq!(
        [9, 50, 51].map(|host| inside(host).concat()),
        ["pc.example.org.", "", "secret.example.org."]
    );
}
