//! `import-bind`, without BIND.

use config::SerialPolicy;
use testkit::{Daemon, Scratch, TSIG_SECRET, free_port, zone_text};

use super::{KEYS, assert_refused, client, import, may_notify, may_transfer, zone};

pub(super) fn keys() -> String {
    KEYS.map(|name| {
        format!("key \"{name}\" {{ algorithm hmac-sha256; secret \"{TSIG_SECRET}\"; }};\n")
    })
    .concat()
}

fn primary(name: &str, options: &str) -> String {
    format!("zone \"{name}\" {{ type primary; file \"zone\"; {options} }};\n")
}

#[test]
fn zones_inherit_options_and_load_the_same_files() {
    let scratch = Scratch::new();
    scratch.write("data/50%.zone", zone_text("example.org", 7, "$INCLUDE part"));
    scratch.write("data/part", "www A 192.0.2.80\n");
    scratch.write("data/conf.d/a.conf", "ZONE example.org IN { type master; file \"50%.zone\"; };");
    let text = keys()
        + r#"# one
        options { // two
            directory "data"; /* three
            */ listen-on port 5353 { 192.0.2.1; 192.0.2.2; }; listen-on-v6 { none; };
            allow-transfer { key xfr; }; notify explicit; notify-source 192.0.2.1;
            also-notify port 54 { 192.0.2.9; others; }; recursion no; version none;
            rate-limit { responses-per-second 7; exempt-clients { 10/8; }; log-only yes; };
        };
        masters others { 192.0.2.10 port 55 key two; };
        server 192.0.2.9 { keys { xfr; }; };
        include "conf.d/*.conf";"#;
    let (output, config) = import(&scratch, "bind", &text);
    assert_eq!(output.stderr, "");
    assert_eq!(format!("{:?}", config.server.listen), "[192.0.2.1:5353, 192.0.2.2:5353]");
    assert!(
        config.server.hide_version
            && config.rrl.as_ref().is_some_and(|it| it.rate == 7 && it.dry_run)
    );
    let notified = zone(&config, "example.org").notify.iter();
    let notified = notified.map(|it| {
        format!("{} {} {}", it.address, it.key.as_ref().unwrap(), it.source.unwrap().ip())
    });
    assert_eq!(
        Vec::from_iter(notified),
        ["192.0.2.9:54 xfr. 192.0.2.1", "192.0.2.10:55 two. 192.0.2.1"]
    );
    scratch
        .zonecast(&["check", "--config", "elsewhere/zonecast.toml"])
        .success()
        .says("example.org.");

    let saved = format!("\u{feff}{}", text.replace("    ", "\t").replace('\n', "\r\n"));
    assert_eq!(import(&scratch, "bind", &saved).0.stdout, output.stdout);
}

#[test]
fn the_first_match_of_a_list_decides() {
    let lists = [
        ("192.0.2.1; !192.0.2.0/24; any;", "192.0.2.1,::1,10.0.0.1 two", "192.0.2.2,192.0.2.2 xfr"),
        (
            "!192.0.2.1; 192.0.2/24; key xfr;",
            "192.0.2.2,::1 xfr",
            "192.0.2.1,192.0.2.1 xfr,::1 two",
        ),
        ("!{ !10/8; any; }; key xfr;", "10.0.0.1 xfr", "10.0.0.1,10.0.0.1 two,192.0.2.1 xfr"),
        ("inner; 10.0.0.1;", "10.0.0.1,10.0.0.3", "10.0.0.2"),
        ("!key two; any;", "::1,::1 xfr", "::1 two"),
        ("none; any;", "", "::1"),
        ("10/8; ::1; !{ 10/8; };", "::1", "10.0.0.1"),
        ("localhost; localnets;", "::1,127.0.0.9", "192.0.2.1"),
        ("key xfr; !geoip country NL; any;", "::1 xfr", "::1,192.0.2.1"),
        ("key old; 2001:db8::/32;", "2001:db8::1", "::1 old"),
        ("any;", "192.0.2.1", "198.51.100.1,198.51.100.1 xfr"),
    ];
    let mut text = keys()
        + &format!("key old {{ algorithm gss-tsig; secret \"{TSIG_SECRET}\"; }};")
        + "options { blackhole { 198.51.100.0/24; }; }; acl inner { !10.0.0.1; !10.0.0.2; 10/8; };";
    for (index, (list, ..)) in lists.iter().enumerate() {
        text += &primary(&format!("z{index}"), &format!("allow-transfer {{ {list} }};"));
    }
    let (output, config) = import(&Scratch::new(), "bind", &text);
    for (index, (list, allowed, refused)) in lists.iter().enumerate() {
        let may = |who| may_transfer(zone(&config, &format!("z{index}")), who);
        assert!(allowed.split_terminator(',').all(may) && !refused.split(',').any(may), "{list}");
    }
    let (address, _) = client("198.51.100.1");
    assert!(!zone(&config, "z0").allow_query.as_ref().unwrap().allows(address, None));
    output.says("there is no GeoIP").says("loopback alone").says("algorithm is not supported");
}

#[test]
fn secondaries_and_catalogs_keep_their_primaries() {
    let text = keys()
        + r#"options { allow-query { 192.0.2.0/24; };
            catalog-zones { zone "catalog" default-primaries { 192.0.2.7; } in-memory yes; }; };
        tls dot { remote-hostname "ns.example"; };
        zone a { type slave; file "a.db"; masters { 192.0.2.1 key xfr; 192.0.2.2 tls dot; }; request-ixfr no; };
        zone catalog { type secondary; file "c.db"; masterfile-format text; primaries { 192.0.2.1; }; };
        zone "." { type hint; file "root"; };"#;
    let scratch = Scratch::new();
    let (output, config) = import(&scratch, "bind", &text);
    let a = zone(&config, "a");
    assert!(
        may_notify(a, "192.0.2.1") && may_notify(a, "192.0.2.2 two") && !may_notify(a, "192.0.2.3")
    );
    assert!(!a.primaries[0].ixfr && a.primaries[1].address.port() == 853);
    let file = |name: &str| {
        zone(&config, name).file.as_ref().unwrap().path(&name.parse::<wire::NameBuf>().unwrap())
    };
    assert!(file("a").ends_with("a.db.txt") && file("catalog").ends_with("c.db"));
    let members = &config.patterns
        [zone(&config, "catalog").catalog.as_ref().unwrap().pattern.as_ref().unwrap()];
    assert!(
        members.allow_query.is_some() && members.primaries[0].address.to_string() == "192.0.2.7:53"
    );
    assert_eq!(config.zones.len(), 2);
    output.says("&& touch -r ").says("old.conf:9").says("its type is `hint`");
}

#[test]
fn update_rules_keep_their_order_or_allow_less() {
    let policy = "update-policy {
        grant xfr wildcard *.k8s.example.org. A(3) TXT; deny xfr zonesub ANY;
        grant *.lab.example.org selfsub . ;
        grant two name www.lab.example.org A; deny two subdomain lab.example.org ANY; grant two zonesub ANY;
        grant EXAMPLE.ORG krb5-self . A; grant xfr name *.example.org TXT; }; serial-update-method date;";
    let text = keys()
        + &primary("example.org", policy)
        + &primary("a", "allow-update { 192.0.2.1; };")
        + &primary("b", "update-policy local;");
    let (output, config) = import(&Scratch::new(), "bind", &text);
    assert_eq!(zone(&config, "example.org").serial, Some(SerialPolicy::Dateserial));
    assert!(
        zone(&config, "a").allow_update.is_empty() && zone(&config, "b").allow_update.is_empty()
    );
    output
        .says(r#"{ key = "xfr", names = ["below k8s"], types = ["TXT"] }"#)
        .says(r#"{ keys-below = "lab.example.org", self = "subdomain", except-types = ["NS", "SOA"] }"#)
        .says(r#"{ key = "two", names = ["**.lab"], deny = true }"#)
        .says(r#"names = ['\*']"#)
        .says("also denies what earlier rules grant")
        .says("the number of records cannot be bounded")
        .says("Kerberos")
        .says("an update needs a TSIG key")
        .says("nsupdate -l");
}

#[test]
fn a_view_that_no_request_reaches_is_left_out_and_one_for_all_needs_no_table() {
    let view = |name: &str, clients: &str| {
        format!(
            "view {name} {{ match-clients {{ {clients} }}; allow-transfer {{ ::1; }};\n{} }};\n",
            primary(name, "")
        )
    };
    let (output, config) =
        import(&Scratch::new(), "bind", &(view("all", "any;") + &view("unreached", "10/8;")));
    assert!(config.zones.len() == 1 && may_transfer(zone(&config, "all"), "::1"));
    assert!(config.views.is_none());
    output.says("old.conf:4").says("no request reaches it");
    assert_refused("bind", &(view("a", "any;") + &primary("b", "")), "every zone must be in one");
    assert_refused("bind", "view a { zone b { in-view c; }; };", "no earlier view");
}

#[test]
fn the_commands_for_a_zone_name_its_view_and_its_own_keys() {
    let scratch = Scratch::new();
    scratch.write("zone", zone_text("example.org", 1, ""));
    let zone = primary("example.org", "dnssec-policy default; allow-update { key xfr; };");
    let text = format!(
        "{}view \"in side\" {{ match-clients {{ 10/8; }}; {zone} }}; view out {{ {zone} }};",
        keys()
    );
    let (output, _) = import(&scratch, "bind", &text);
    scratch.write(
        "zonecast.toml",
        output.stdout.replace("[server]\n", "[server]\nstate-dir = 'state'\n"),
    );
    scratch.zonecast(&["key", "generate", "example.org", "--key-dir", "."]).success();
    let import =
        ["key", "import", "example.org", "--config", "zonecast.toml", "--from", "bind", "."];
    scratch.zonecast(&import).exits(2).says("choose one with --key-dir");
    scratch.zonecast(&[&import[..], &["--key-dir", "keys-out"]].concat()).success();
    output
        .says("rndc freeze example.org IN 'in side'")
        .says("--key-dir keys-in-side")
        .says("each rolls its own keys");
}

#[test]
fn a_signed_zone_is_not_served_until_its_keys_are_imported() {
    let scratch = Scratch::new();
    scratch.write("zone", zone_text("example.org", 1, ""));
    let port = free_port();
    let text = format!(
        "options {{ listen-on port {port} {{ 127.0.0.1; }}; listen-on-v6 {{ none; }}; key-directory \"old keys\"; }};
        dnssec-policy p {{ keys {{ ksk lifetime unlimited algorithm 15; zsk lifetime P60D algorithm ed25519; }};
            nsec3param iterations 0 optout yes salt-length 0; signatures-validity 3w; }};{}",
        primary("example.org", "dnssec-policy p;")
    );
    let (output, config) = import(&scratch, "bind", &text);
    let table = zone(&config, "example.org").dnssec.as_ref().unwrap();
    assert_eq!(
        (table.rules.policy.as_ref().unwrap().zsk_lifetime, table.policy().lifetime),
        (60 * 86_400, 21 * 86_400)
    );
    assert_eq!(table.denial, dnssec::Denial::Nsec3OptOut);

    let mut daemon = Daemon::start_on(&scratch, port, &output.stdout);
    daemon.wait_for_log("run `zonecast key import`");
    assert_eq!(daemon.client().serial("example.org"), None);
    scratch.zonecast(&["check", "--config", "zonecast.toml"]).exits(1).says("zonecast key import");

    for role in ["ksk", "zsk"] {
        let flags = ["--key-dir", "old keys", "--algorithm", "ed25519", "--role", role];
        scratch.zonecast(&[&["key", "generate", "example.org"][..], &flags].concat()).success();
    }
    let steps = &scratch.zonecast(&["import-bind", "old.conf", "--json"]).json()["steps"];
    assert_eq!(
        (&steps[0]["zones"][0], &steps[0]["when"]),
        (&"example.org".into(), &"after-stop".into())
    );
    super::run_script(&scratch, "bind", steps[0]["command"].as_str().unwrap()).success();
    daemon.restart();
    daemon.client().wait_for_serial("example.org", 1);
    assert_eq!(daemon.ask("example.org", "DNSKEY").data().len(), 2);
    daemon.ctl(&["rollover", "example.org", "zsk"]).success();
    assert_eq!(daemon.ask("example.org", "DNSKEY").data().len(), 3);
}

#[test]
fn a_faulty_config_is_refused_with_its_line_and_without_its_secrets() {
    let key = |inside: &str| {
        format!("options {{}};\nkey k {{ algorithm hmac-sha256{inside} \"{TSIG_SECRET}\"; }};")
    };
    for (text, message) in [
        (key(" secret"), "old.conf:2"),
        (key("; secert"), "old.conf:2"),
        (key("; secret;"), "old.conf:2"),
        (
            format!("options {{}}; key k {{ algorithm hmac-sha256; secret \"{TSIG_SECRET}; }};"),
            "quote is never closed",
        ),
        ("options {\n recursion no };".into(), "old.conf:2"),
        ("options {};\n/* a".into(), "comment is never closed"),
        ("options { }\nzone a { };".into(), "a `;` must follow"),
        ("include \"old.conf\";".into(), "includes itself"),
        ("include \"absent\";".into(), "cannot read absent"),
        ("a {".repeat(100_000), "nested too deeply"),
        ("acl a { a; };".to_owned() + &primary("z", "allow-query { a; };"), "in a loop"),
        (
            "primaries a { a; a; }; zone z { type secondary; primaries { a; }; };".into(),
            "in a loop",
        ),
        (primary("z", "allow-query { b; };"), "there is no acl `b`"),
        (primary("z", "") + &primary("Z.", ""), "defined twice"),
        (String::new(), "no options and no zone"),
    ] {
        assert_refused("bind", &text, message);
    }
}
