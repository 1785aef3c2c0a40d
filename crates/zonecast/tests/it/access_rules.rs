//! An access rule either matches what was meant, or is an error.

use testkit::{Daemon, Response, ResponseCode, Scratch, tsig_table, txt_update, zone_text};

const ALLOW: &str = "{ key = 'xfr' }";

fn is_accepted(daemon: &Daemon, zone: &str, label: &str) -> bool {
    let reply = daemon.client().exchange(&txt_update(zone, label, "x")).unwrap();
    Response::decode(reply).rcode() == ResponseCode::NoError
}

#[test]
fn any_means_every_type_and_two_stars_a_subtree() {
    let scratch = Scratch::new();
    scratch.write("zone", zone_text("example.org", 1, ""));
    let rules = "{ key = 'xfr', types = ['ANY'] }, { deny = true, names = ['80'], types = ['A', 'any'] }, \
        { deny = true, names = ['**.lab', 'sw.net.@'] }";
    let zone = format!("[[zone]]\nname = 'example.org'\nfile = 'zone'\nallow-update = [{rules}]");
    let daemon = Daemon::start(&scratch, &(tsig_table() + &zone));
    let accepted = ["81", "80", "lab", "a.b.lab", "lab.a", "sw.net"]
        .map(|label| is_accepted(&daemon, "example.org", label));
    assert_eq!(accepted, [true, false, false, false, true, false]);
}

#[test]
fn a_rule_that_cannot_match_is_a_config_error() {
    let scratch = Scratch::new();
    let check = |table: &str, list: String, expected: &str| {
        let server = "[server]\nlisten = ['127.0.0.1']";
        scratch.write("config", format!("{server}\n{}{table}\n{list}", tsig_table()));
        scratch.zonecast(&["check", "--config", "config"]).exits(1).says(expected).says("config:");
    };
    let zone = |name| format!("[[zone]]\nname = '{name}'\nfile = 'zone'");
    let deny = |fields| format!("allow-update = [{ALLOW}, {{ deny = true, {fields} }}]");
    for (fields, expected) in [
        ("names = ['www.Example.de']", "holds the zone's name"),
        ("names = ['example.de']", "holds the zone's name"),
        ("names = ['a.example.de.**']", "holds the zone's name"),
        ("names = ['www.example.de.']", "is absolute"),
        ("names = ['www.exmaple.de']", "looks like a full name"),
        ("names = ['www.example.com']", "looks like a full name"),
        ("names = ['*.lab']", "write `**.lab`"),
        ("names = ['*']", "write `**`"),
        ("names = ['host*']", "no name pattern"),
        ("names = ['a, b']", "no name pattern"),
        ("names = ['bücher']", "xn--"),
        ("names = ['']", "is no name"),
        ("names = []", "empty list"),
        ("types = []", "empty list"),
        ("types = ['AXFR']", "no record has the type AXFR"),
        ("from = '::ffff:192.0.2.0/120'", "write 192.0.2.0/24"),
    ] {
        check(&zone("example.de"), deny(fields), expected);
    }
    check(&zone("2.0.192.in-addr.arpa"), deny("names = ['192.0.2.80']"), "is an address");
    check("[pattern.p]", deny("names = ['www.example.org']"), "looks like a full name");
    let inherits = format!("{}\npattern = 'p'\n[pattern.p]", zone("example.de"));
    check(&inherits, deny("names = ['www.example.de']"), "holds the zone's name");
    for list in ["allow-query", "allow-transfer", "allow-notify"] {
        for (from, expected) in [
            ("::ffff:192.0.2.66", "IPv4-mapped"),
            ("0.0.0.0", "write 0.0.0.0/0"),
            ("::", "write ::/0"),
            ("192.0.2.1/2", "bits set beyond"),
        ] {
            check(
                "[pattern.p]",
                format!("{list} = [{{ from = '{from}', deny = true }}]"),
                expected,
            );
        }
    }
}

#[test]
fn a_patterns_full_name_still_denies_in_a_zone_that_the_config_does_not_name() {
    let scratch = Scratch::new();
    scratch.write("zones/example.test.zone", zone_text("example.test", 1, ""));
    let rules = format!("[{ALLOW}, {{ deny = true, names = ['www.example.test'] }}]");
    let source =
        format!("[pattern.p]\nallow-update = {rules}\n[[source]]\npath = 'zones'\npattern = 'p'");
    let daemon = Daemon::start(&scratch, &(tsig_table() + &source));
    assert_eq!(
        ["www", "ftp"].map(|label| is_accepted(&daemon, "example.test", label)),
        [false, true]
    );
    scratch
        .zonecast(&["check", "--config", "zonecast.toml"])
        .exits(1)
        .says("holds the zone's name");
}
