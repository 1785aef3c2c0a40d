//! `import-nsd`: what it writes must load, and must allow no more than NSD did.

use std::net::IpAddr;

use config::{Config, ZoneSettings};
use testkit::{Daemon, Output, Peer, Scratch, free_port, isolate, wait_until, zone_text};
use wire::NameBuf;

const SECRET: &str = "c2VjcmV0LXNlY3JldC1zZWNyZXQtc2VjcmV0LTEyMzQ=";

/// The start of a config whose zones and zone list lie in the scratch folder.
fn head(scratch: &Scratch, server_lines: &str) -> String {
    let keys = ["one", "Two."]
        .map(|name| format!("key:\n name: {name}\n algorithm: sha256\n secret: \"{SECRET}\"\n"));
    let folder = scratch.path().display();
    format!(
        "server:\n zonesdir: \"{folder}\"\n zonelistfile: zone.list\n username: \"\"\n{server_lines}\n{}",
        keys.concat()
    )
}

/// The options that let NSD run on loopback from the scratch folder.
fn nsd_server(port: u16) -> String {
    format!(
        "ip-address: 127.0.0.1@{port}\n pidfile: \"\"\n xfrdfile: \"\"\n xfrdir: .\n cookie-secret-file: \"\"\n\
         rrl-ratelimit: 0\nremote-control:\n control-enable: no"
    )
}

fn import(scratch: &Scratch, text: &str) -> (Output, Config) {
    scratch.write("nsd.conf", text);
    let output = scratch.zonecast(&["import-nsd", "nsd.conf"]).success();
    let config = Config::load(&scratch.write("elsewhere/zonecast.toml", &output.stdout));
    let config = config.unwrap_or_else(|errors| panic!("{errors}\n{}", output.stdout));
    (output, config)
}

fn zone<'a>(config: &'a Config, name: &str) -> &'a ZoneSettings {
    &config.zones.iter().find(|zone| zone.name == name.parse().unwrap()).unwrap().settings
}

fn client(address: &str, key: Option<&str>) -> (IpAddr, Option<NameBuf>) {
    (address.parse().unwrap(), key.map(|key| key.parse().unwrap()))
}

#[test]
fn a_pattern_may_have_quotes_and_backslashes_in_its_name() {
    let scratch = Scratch::new();
    let text = head(&scratch, "")
        + r"
pattern:
  name: it's\x
  zonefile: odd.zone
zone:
  name: example.org
  include-pattern: it's\x
";
    let (_, config) = import(&scratch, &text);
    assert!(zone(&config, "example.org").file.is_some());
}

#[test]
fn a_pattern_named_like_the_one_for_unserved_members_is_refused() {
    let scratch = Scratch::new();
    let clauses = "pattern:\n name: unserved-member\nzone:\n name: catalog.invalid\n \
                   catalog: consumer\n request-xfr: 127.0.0.1 NOKEY\n";
    scratch.write("nsd.conf", head(&scratch, "") + clauses);
    let output = scratch.zonecast(&["import-nsd", "nsd.conf"]);
    assert!(
        output.stdout.is_empty() && output.stderr.contains("rename yours"),
        "{}",
        output.stderr
    );
}

#[test]
fn server_options_are_carried_over() {
    let scratch = Scratch::new();
    let lines = "ip-address: 192.0.2.1 ip-address: 2001:db8::@5353 # a comment\r\n\
        ip-address: 192.0.2.1@853\n port: 54 # ends in CR\r server-count: 2\n tcp-count: 50\n nsid: \"aaBB\"\n\
        tls-service-key: k.pem\n tls-service-pem: c.pem\n hide-identity: yes\n rrl-slip: 3\n\
        ipv4-edns-size: 1400\n ipv6-edns-size: 1400\n metrics-enable: yes\n minimal-responses: yes";
    scratch.write("nsd.conf", head(&scratch, lines));
    let output = scratch.zonecast(&["import-nsd", "nsd.conf"]).success();
    assert_eq!(output.stderr, "");
    for line in [
        r#"listen = ["192.0.2.1:54", "[2001:db8::]:5353"]"#,
        "workers = 2\nmax-tcp-connections = 100\nedns-size = 1400",
        "identity = \"\"\nnsid = \"0xaabb\"\nmetrics = \"127.0.0.1:9100\"",
        "[tls]\nlisten = [\"192.0.2.1:853\"]",
        "[rrl]\nrate = 200\nslip = 3",
    ] {
        assert!(output.stdout.contains(line), "{line} is not in {}", output.stdout);
    }
}

#[test]
fn patterns_includes_and_the_zone_list_give_the_same_zones() {
    let scratch = Scratch::new();
    scratch.write(
        "conf.d/a.conf",
        "zone:\n name: example.org\n include-pattern: more\n notify: 192.0.2.3 NOKEY",
    );
    scratch.write("conf.d/b.conf", "zone:\n name: Example.NET.\n include-pattern: base\n");
    scratch.write("zone.list", "# NSD zone list\nadd example.com more\ndel example.edu more\n");
    let patterns = "pattern:\n name: base\n zonefile: \"%z/%s.100%\"\n notify: 192.0.2.1@54 one\n\
        pattern:\n name: more\n include-pattern: base\n notify: 192.0.2.2 NOKEY\n\
        outgoing-interface: 192.0.2.9@55\ninclude: \"conf.d/*.conf\"";
    let (_, config) = import(&scratch, &(head(&scratch, "") + patterns));
    let files =
        config.zones.iter().map(|zone| zone.settings.file.as_ref().unwrap().path(&zone.name));
    let expected = ["org/example.org.100%", "net/Example.NET..100%", "com/example.com.100%"];
    assert_eq!(files.collect::<Vec<_>>(), expected.map(|file| scratch.join(file)));
    let settings = zone(&config, "example.org");
    assert_eq!(settings.include_base.as_deref(), Some(scratch.path()));
    let peers = settings
        .notify
        .iter()
        .map(|peer| format!("{} {}", peer.address, peer.source.unwrap().ip()));
    assert!(peers.eq([
        "192.0.2.1:54 192.0.2.9",
        "192.0.2.2:53 192.0.2.9",
        "192.0.2.3:53 192.0.2.9"
    ]));
    assert!(config.patterns.keys().eq(["base", "more"]));
}

#[test]
fn what_cannot_be_matched_exactly_allows_less() {
    let scratch = Scratch::new();
    let rest = format!(
        "key:\n name: old\n algorithm: hmac-sha3\n secret: \"{SECRET}\"\n\
         tls-auth:\n name: mutual\n auth-domain-name: ns.example\n\
         zone:\n name: example.org\n zonefile: f\n\
         provide-xfr: 192.0.2.3-192.0.2.9 NOKEY\n provide-xfr: 192.0.2.8@99 BLOCKED\n\
         provide-xfr: 198.51.100.0&255.255.255.128 two\n provide-xfr: 10.0.0.1&255.0.0.255 NOKEY\n\
         provide-xfr: 192.0.2.20@53 NOKEY\n provide-xfr: 192.0.2.21 old\n\
         provide-xfr: 192.0.2.22 NOKEY mutual\n allow-query: 192.0.2.1@53 NOKEY\n\
         zone:\n name: example.net\n request-xfr: 192.0.2.1 NOKEY mutual\n request-xfr: 192.0.2.2 NOKEY\n\
         allow-notify: 192.0.2.2 one\n\
         zone:\n name: example.com\n zonefile: f\n request-xfr: 192.0.2.1 old\n"
    );
    let (output, config) = import(&scratch, &(head(&scratch, "") + &rest));
    let settings = zone(&config, "example.org");
    let allows = |address, key| {
        let (address, key) = client(address, key);
        settings.allow_transfer.allows(address, key.as_deref())
    };
    assert!(
        allows("192.0.2.3", None)
            && allows("192.0.2.9", None)
            && allows("198.51.100.127", Some("two"))
    );
    for address in [
        "192.0.2.2",
        "192.0.2.8",
        "192.0.2.10",
        "192.0.2.20",
        "192.0.2.21",
        "192.0.2.22",
        "10.0.0.2",
    ] {
        assert!(!allows(address, None), "{address}");
    }
    assert!(!allows("192.0.2.3", Some("one")) && !allows("198.51.100.1", Some("one")));
    assert_eq!(settings.allow_query.as_ref().map(|list| list.rules().len()), Some(0));

    let secondary = zone(&config, "example.net");
    assert_eq!(secondary.primaries[0].address.port(), 853);
    let denied = secondary.allow_notify.rules().iter().filter(|rule| rule.deny);
    let denied =
        denied.map(|rule| format!("{} {:?} {}", rule.from.unwrap(), rule.key, rule.unsigned));
    assert!(denied.eq([
        "192.0.2.1/32 None false",
        "192.0.2.2/32 Some(two.) false",
        "192.0.2.2/32 None true"
    ]));
    assert_eq!(config.zones.len(), 2);
    assert!(!output.stderr.contains(SECRET));
}

#[test]
fn an_option_that_is_left_is_reported_with_its_line_and_kept_as_a_comment() {
    let scratch = Scratch::new();
    let lines = "round-robin: yes\ncookie-secret: 00112233\nproxy-protocol-port: 54\nip-address: 192.0.2.1@54\nip-address: eth0";
    let (output, config) = import(&scratch, &head(&scratch, lines));
    assert!(config.server.listen.iter().all(|address| address.ip().is_loopback()));
    for (line, text) in (5..).zip(lines.lines()) {
        assert!(output.stdout.contains(&format!("\n# {text}\n")), "{}", output.stdout);
        assert!(output.stderr.contains(&format!("nsd.conf:{line}\n")), "{}", output.stderr);
    }
    let json = scratch.zonecast(&["import-nsd", "nsd.conf", "--json"]).success();
    assert_eq!(json.json()["warnings"], 5);
    assert!(!(output.stderr + &json.stdout).contains("00112233") && !json.stdout.contains(SECRET));
}

#[test]
fn catalogs_keep_their_roles() {
    let scratch = Scratch::new();
    scratch.write("zone.list", "cat a.example member 1a2b\ncat b.example listed 3c4d\n");
    let rest = "pattern:\n name: member\n request-xfr: 192.0.2.1 one\n\
        pattern:\n name: listed\n zonefile: %s\n catalog-producer-zone: out.invalid\n\
        zone:\n name: in.invalid\n catalog: consumer\n catalog-member-pattern: member\n request-xfr: 192.0.2.1 one\n\
        zone:\n name: out.invalid\n catalog: producer\n";
    let (output, config) = import(&scratch, &(head(&scratch, "") + rest));
    assert!(config.zones.iter().map(|zone| zone.name.to_string()).eq([
        "in.invalid.",
        "out.invalid.",
        "b.example."
    ]));
    output
        .says(r#"{ role = "consumer", pattern = "member", groups = { member = "member" } }"#)
        .says(r#"{ role = "member", zone = "out.invalid", group = "listed" }"#);
}

#[test]
fn a_member_that_nsd_has_no_pattern_for_is_served_to_nobody() {
    let scratch = Scratch::new();
    let rest = "zone:\n name: in.invalid\n catalog: consumer\n request-xfr: 192.0.2.1 one\n\
        provide-xfr: 192.0.2.2 NOKEY\n";
    let (_, config) = import(&scratch, &(head(&scratch, "") + rest));
    let catalog = zone(&config, "in.invalid").catalog.as_ref().unwrap();
    let member = &config.patterns[catalog.pattern.as_ref().unwrap()];
    let (address, _) = client("192.0.2.2", None);
    assert!(!member.allow_transfer.allows(address, None));
    assert!(!member.allow_query.as_ref().unwrap().allows(address, None));
}

#[test]
fn a_config_that_nsd_would_refuse_gives_nothing() {
    let scratch = Scratch::new();
    for (text, error) in [
        ("zone:\n name: a\n zonefile: f\n provide-xfr: 192.0.2.1 nokey", "there is no key `nokey`"),
        ("zone:\n name: a\n zonefile: f\n provide-xfr: 192.0.2.300 BLOCKED", "nsd.conf:4"),
        ("zone:\n name: a\n include-pattern: none", "no pattern of this name"),
        ("include: nsd.conf", "includes itself"),
        ("include: missing.conf", "cannot read missing.conf"),
        ("server:\n identity: \"open", "a quote is never closed"),
        ("[server]\nlisten = []", "this is no option"),
    ] {
        scratch.write("nsd.conf", text);
        assert_eq!(scratch.zonecast(&["import-nsd", "nsd.conf"]).exits(1).says(error).stdout, "");
    }
}

#[test]
#[ignore = "needs NSD, dig and a network namespace"]
fn the_imported_config_answers_and_refuses_as_nsd_does() {
    isolate();
    let (scratch, home, port) = (Scratch::new(), Scratch::new(), free_port());
    let zones = ["example.org", "example.net", "example.com"];
    for zone in zones {
        scratch.write(format!("zones/{zone}.zone"), zone_text(zone, 7, "$INCLUDE common"));
    }
    scratch.write("common", "www A 192.0.2.1\n*.lab CNAME www\n");
    scratch.write("zone.list", "# NSD zone list\n# name pattern\nadd example.com open\n");
    let server = nsd_server(port);
    let rest = "pattern:\n name: open\n zonefile: zones/%s.zone\n provide-xfr: 127.0.0.2-127.0.0.4 NOKEY\n\
        zone:\n name: example.org\n include-pattern: open\n provide-xfr: 127.0.0.0/29 one\n provide-xfr: 127.0.0.3 BLOCKED\n\
        zone:\n name: example.net\n zonefile: zones/example.net.zone\n\
        provide-xfr: 127.0.0.4&255.255.255.254 Two.\n allow-query: 127.0.0.0/30 NOKEY\n";
    let (output, _) = import(&scratch, &(head(&scratch, &server) + rest));
    let mut command = scratch.command("nsd");
    command.args(["-d", "-c", "nsd.conf"]);
    let nsd = Peer::launch(command, &scratch, port);
    let ours = free_port();
    let daemon = Daemon::start_on(
        &home,
        ours,
        &output.stdout.replace(&format!(":{port}\""), &format!(":{ours}\"")),
    );
    wait_until("NSD's zones", || zones.iter().all(|zone| nsd.client().serial(zone) == Some(7)));

    let mut transfers = Vec::new();
    for (zone, host) in zones.iter().flat_map(|zone| [1, 2, 3, 5].map(|host| (zone, host))) {
        let source = format!("127.0.0.{host}");
        for name in ["www", "a.lab", "missing"].map(|label| format!("{label}.{zone}")) {
            let [theirs, ours] = [nsd.client(), daemon.client()]
                .map(|client| client.source(&source).ask(&name, "A"));
            assert_eq!(
                (ours.rcode(), ours.answer()),
                (theirs.rcode(), theirs.answer()),
                "{name} from {source}"
            );
        }
        for key in [None, Some("one"), Some("two")] {
            let [theirs, ours] = [port, ours].map(|port| {
                let mut dig = scratch.command("dig");
                dig.args(["@127.0.0.1", "-p", &port.to_string(), "-b", &source, zone, "AXFR"]);
                dig.args(key.map(|key| format!("-yhmac-sha256:{key}:{SECRET}")));
                testkit::run(&mut dig).stdout.contains("XFR size")
            });
            assert_eq!(ours, theirs, "AXFR of {zone} from {source} with {key:?}");
            transfers.push(ours);
        }
    }
    assert_eq!(transfers.iter().filter(|&&is_allowed| is_allowed).count(), 7);
}

/// A zone's name as NSD's config spells it, and the file that NSD 4.12 reads for `%1/%z/%y/%s.zone`.
const UNUSUAL_NAMES: [(&str, &str); 12] = [
    ("plain.example", "p/example/plain/plain.example.zone"),
    ("Upper.Example.", "U/example/upper/Upper.Example..zone"),
    ("0/25.example", r"0/example/0\04725/0/25.example.zone"),
    (r"a\047b.example", r"a/example/a\047b/a\047b.example.zone"),
    (r"a\046b.example", r"a/example/a\.b/a\046b.example.zone"),
    (r"\042x.example", r"\/example/*x/\042x.example.zone"),
    ("a+b.example", r"a/example/a\043b/a+b.example.zone"),
    ("a b.example", r"a/example/a\032b/a b.example.zone"),
    ("a%s.example", r"a/example/a\037s/a%s.example.zone"),
    ("aé.example", r"a/example/a\195\169/aé.example.zone"),
    ("root.", "r/root/root..zone"),
    (".", "..zone"),
];

/// Writes the file of each of [`UNUSUAL_NAMES`], with its index as the serial, and imports a config
/// that names them all in `zone:` clauses or in the zone list.
fn import_unusual_names(scratch: &Scratch, server: &str, is_listed: bool) -> (Output, Config) {
    let mut config = head(scratch, server) + "pattern:\n name: p\n zonefile: z/%1/%z/%y/%s.zone\n";
    let mut list = String::from("# NSD zone list\n# name pattern\n");
    for (serial, (name, file)) in UNUSUAL_NAMES.into_iter().enumerate() {
        let text = format!("@ 60 SOA ns.test. h.test. {serial} 60 60 60 60\n@ 60 NS ns.test.\n");
        scratch.write(format!("z/{file}"), text);
        match is_listed {
            true => list += &format!("add {name} p\n"),
            false => config += &format!("zone:\n name: \"{name}\"\n include-pattern: p\n"),
        }
    }
    scratch.write("zone.list", list);
    import(scratch, &config)
}

#[test]
fn unusual_names_get_the_files_that_nsd_reads() {
    for is_listed in [false, true] {
        let scratch = Scratch::new();
        let (output, config) = import_unusual_names(&scratch, "", is_listed);
        assert_eq!(output.stderr, "");
        let files = config.zones.iter().map(|z| z.settings.file.as_ref().unwrap().path(&z.name));
        let expected = UNUSUAL_NAMES.map(|(_, file)| scratch.join("z").join(file));
        assert_eq!(files.collect::<Vec<_>>(), expected);
    }
}

#[test]
#[ignore = "needs NSD up to 4.14.0, dig and a network namespace"]
fn unusual_names_are_served_from_the_same_files_as_by_nsd() {
    isolate();
    for is_listed in [false, true] {
        let (scratch, home, port, ours) =
            (Scratch::new(), Scratch::new(), free_port(), free_port());
        let (output, config) = import_unusual_names(&scratch, &nsd_server(port), is_listed);
        let mut command = scratch.command("nsd");
        command.args(["-d", "-c", "nsd.conf"]);
        let _nsd = Peer::launch(command, &scratch, port);
        let toml = output.stdout.replace(&format!(":{port}\""), &format!(":{ours}\""));
        let _daemon = Daemon::start_on(&home, ours, &toml);
        assert_eq!(config.zones.len(), UNUSUAL_NAMES.len());
        for (serial, zone) in config.zones.iter().enumerate() {
            for port in [port, ours] {
                let (port, name) = (port.to_string(), zone.name.to_string());
                let dig = ["@127.0.0.1", "-p", &port, "+short", "+tries=1", "-q", &name, "SOA"];
                wait_until(&format!("{name} on port {port}"), || {
                    scratch.run("dig", &dig).stdout.contains(&format!("h.test. {serial} "))
                });
            }
        }
    }
}

#[test]
fn a_slash_is_escaped_as_in_later_versions_of_nsd_unless_the_disk_shows_otherwise() {
    let scratch = Scratch::new();
    let (_, config) =
        import(&scratch, &(head(&scratch, "") + "zone:\n name: 0/25.example\n zonefile: %s.zone"));
    let file = config.zones[0].settings.file.as_ref().unwrap().path(&config.zones[0].name);
    assert_eq!(file, scratch.join(r"0\04725.example.zone"));
}

#[test]
fn a_file_name_that_toml_cannot_hold_is_reported() {
    let scratch = Scratch::new();
    let zones = b"zone:\n name: caf\xe9.example\n zonefile: a\nzone:\n name: \xc3\xa9.example\n zonefile: %1/a";
    scratch.write("nsd.conf", [head(&scratch, "").as_bytes(), zones].concat());
    let output =
        scratch.zonecast(&["import-nsd", "nsd.conf", "--json"]).success().says("not UTF-8");
    assert_eq!((&output.json()["zones"], &output.json()["warnings"]), (&0.into(), &2.into()));
}

#[test]
fn the_zone_list_is_found_where_nsd_keeps_it_by_default() {
    let scratch = Scratch::new();
    scratch.write("etc/nsd/nsd.conf", "pattern:\n name: p\n zonefile: %s.zone\n");
    let import = || scratch.zonecast(&["import-nsd", "etc/nsd/nsd.conf"]).success();
    scratch.write("var/db/nsd/zone.list", "# NSD zone list\nadd upstream.example p\n");
    import().says("name = \"upstream.example\"");
    scratch.write("var/lib/nsd/zone.list", "# NSD zone list\nadd packaged.example p\n");
    import().says("name = \"packaged.example\"").says("var/db/nsd/zone.list");
}

#[test]
fn a_primary_that_nsd_asks_for_axfr_alone_is_not_asked_for_ixfr() {
    let scratch = Scratch::new();
    let rest = "zone:\n name: a\n request-xfr: AXFR 192.0.2.1 NOKEY\n request-xfr: 192.0.2.2 NOKEY";
    let (output, config) = import(&scratch, &(head(&scratch, "") + rest));
    assert!(zone(&config, "a").primaries.iter().map(|peer| peer.ixfr).eq([false, true]));
    assert_eq!(output.stderr, "");
}
