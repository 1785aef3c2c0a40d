//! Moves from a running BIND, by the steps that `import-bind` prints.

use std::collections::BTreeSet;

use testkit::{Client, Response, ResponseCode};
use testkit::{Daemon, Peer, Scratch, TSIG_SECRET, isolate, txt_update, wait_for, zone_text};

use super::bind::keys;
use super::{PORT, assert_import_allows_the_same, keys_and_denial, run_move, wait_until_signed};
use super::{SOURCES, exchange, query};
use super::{assert_no_difference, import_peer};

pub(super) fn start(scratch: &Scratch, options: &str, zones: &str) -> Peer {
    scratch.write(
        "rndc.key",
        format!("key rndc {{ algorithm hmac-sha256; secret \"{TSIG_SECRET}\"; }};"),
    );
    let folder = scratch.path().display();
    let config = format!(
        "{}include \"{folder}/rndc.key\";
        controls {{ inet 127.0.0.1 allow {{ 127.0.0.1; }} keys {{ rndc; }}; }};
        options {{ directory \"{folder}\"; pid-file none; session-keyfile none; recursion no;
            dnssec-validation no; notify no; listen-on port {PORT} {{ 127.0.0.1; 127.0.0.9; }}; listen-on-v6 {{ none; }};
            {options} }};\n{zones}",
        keys()
    );
    let mut command = scratch.command("named");
    command.args(["-g", "-n", "1", "-c"]).arg(scratch.write("old.conf", config));
    let peer = Peer::launch(command, scratch, PORT);
    peer.wait_for_log("all zones loaded");
    peer
}

fn random_list(random: &mut fastrand::Rng, depth: u8) -> String {
    let plain = [
        "127.0.0.2",
        "127.0.1/24",
        "127.0.1.2",
        "127.0/23",
        "key xfr",
        "key two",
        "any",
        "none",
        "named",
    ];
    let element = |_| {
        let not = ["", "", "!"][random.usize(..3)];
        match depth > 0 && random.usize(..3) == 0 {
            true => format!("{not}{{ {} }}; ", random_list(random, depth - 1)),
            false => format!("{not}{}; ", plain[random.usize(..plain.len())]),
        }
    };
    (0..3).map(element).collect()
}

#[test]
#[ignore = "needs BIND, and root for a network namespace"]
fn the_same_clients_may_query_transfer_and_update() {
    isolate();
    let (scratch, mut random) = (Scratch::new(), fastrand::Rng::with_seed(1));
    scratch.write(
        "shared",
        "$TTL 300\n@ SOA ns hostmaster 1 3600 600 86400 300\n@ NS ns\nns A 127.0.0.1\n",
    );
    scratch.write("zone", zone_text("example.org", 1, ""));
    let zones = Vec::from_iter((0..150).map(|index| format!("z{index}.example")));
    let mut text = String::from(
        "acl named { !127.0.1.1; 127.0.1.0/24; key two; };
        zone example.org { type primary; file \"zone\"; allow-query { !127.0.2.1; any; }; update-policy {
            deny xfr name a.lab.example.org MX; grant xfr subdomain lab.example.org;
            grant xfr wildcard *.k8s.example.org ANY; deny xfr zonesub ANY;
            grant two name *.k8s.example.org MX; grant two name example.org MX;
            grant * self . AAAA; grant *.example.org selfwild . MX;
            grant host.lab.example.org selfsub host.lab.example.org NS; }; };\n",
    );
    for zone in &zones {
        let [query, transfer] = [(); 2].map(|()| random_list(&mut random, 2));
        text += &format!(
            "zone {zone} {{ type primary; file \"shared\"; allow-query {{ {query} }}; allow-transfer {{ {transfer} }}; }};\n"
        );
    }
    let bind = start(&scratch, "", &text);
    assert_import_allows_the_same(&scratch, "bind", bind, &zones);
}

#[test]
#[ignore = "needs BIND, and root for a network namespace"]
fn records_keys_serials_and_denial_carry_over() {
    isolate();
    let scratch = Scratch::new();
    let records = "www CNAME ns\n*.any TXT \"a\"\nsub NS ns.sub\nns.sub A 127.0.0.1\n@ MX 1 ns";
    let signed =
        [("default.example", "NSEC"), ("salted.example", "NSEC3"), ("direct.example", "NSEC3")];
    for zone in ["example.org", "raw.example"].into_iter().chain(signed.map(|it| it.0)) {
        scratch.write(zone, zone_text(zone, 5, records));
    }
    scratch
        .run(
            "named-compilezone",
            &["-i", "none", "-F", "raw", "-o", "raw.db", "raw.example", "raw.example"],
        )
        .success();
    scratch.write("keys/.keep", "");
    let bind = start(
        &scratch,
        "key-directory \"keys\"; allow-update { key xfr; }; serial-update-method date;",
        "dnssec-policy salted { nsec3param salt-length 8;
            keys { ksk lifetime unlimited algorithm rsasha256 2048; zsk lifetime P90D algorithm 8 2048; }; };
        dnssec-policy direct { nsec3param; inline-signing no; };
        zone example.org { type primary; file \"example.org\"; };
        zone raw.example { type primary; file \"raw.db\"; masterfile-format raw; };
        zone default.example { type primary; file \"default.example\"; dnssec-policy default; allow-update { none; }; };
        zone salted.example { type primary; file \"salted.example\"; dnssec-policy salted; };
        zone direct.example { type primary; file \"direct.example\"; dnssec-policy direct; };",
    );
    let address = format!("@127.0.0.1:{PORT}");
    scratch.zonecast(&["diff", &address, "example.org"]).success().says("; 0 of ");
    signed.iter().for_each(|(zone, chain)| wait_until_signed(bind.client(), zone, chain));
    let updated = ["example.org", "raw.example", "salted.example", "direct.example"];
    for zone in updated {
        assert!(super::accepts(bind.client(), txt_update(zone, "new", "text"), None));
    }
    scratch.zonecast(&["diff", &address, "example.org"]).success().says("; 1 of ");
    signed.iter().for_each(|(zone, chain)| wait_until_signed(bind.client(), zone, chain));
    let serials = |server: testkit::Client| {
        [&updated[..], &["default.example"]]
            .concat()
            .into_iter()
            .map(move |zone| wait_for(zone, || server.serial(zone)))
    };
    let (old_serials, old_keys) = (
        Vec::from_iter(serials(bind.client())),
        signed.map(|it| keys_and_denial(bind.client(), it.0)),
    );

    let config = import_peer(&scratch, "bind");
    let trial = super::script_of("bind", "A trial").replace("@127.0.0.1", &address);
    super::run_script(&scratch, "bind", &trial)
        .success()
        .says("trial.zdb: 2 zones")
        .says("; 0 of ");
    // A failure leaves BIND running, with its zones frozen for the next run.
    scratch.write("zonecast.toml", format!("# after-stop: false\n{config}"));
    run_move(&scratch, "bind").exits(1).says("failed: false");
    assert!(bind.client().serial("example.org").is_some());
    scratch.write("zonecast.toml", &config);
    run_move(&scratch, "bind").success();
    bind.wait_for_exit();
    run_move(&scratch, "bind").success();
    let daemon = Daemon::start_on(&scratch, PORT, &config);
    assert!(
        serials(daemon.client())
            .zip(old_serials)
            .all(|(new, old)| new >= old && old > 2_000_000_000)
    );
    assert_eq!(signed.map(|it| keys_and_denial(daemon.client(), it.0)), old_keys);
    for zone in updated {
        assert_eq!(daemon.ask(&format!("new.{zone}"), "TXT").data(), ["text"], "{zone}");
    }
    assert_no_difference(&scratch, &daemon, "example.org");
}

#[test]
#[ignore = "needs BIND, and root for a network namespace"]
fn each_client_gets_the_same_answers_from_the_same_views() {
    isolate();
    let (scratch, mut random) = (Scratch::new(), fastrand::Rng::with_seed(2));
    scratch.run("ip", &["address", "add", "127.0.0.9/8", "dev", "lo"]).success();
    let mut seen = BTreeSet::new();
    for round in 0..8 {
        let mut text = String::from("acl named { !127.0.1.1; 127.0.1.0/24; key two; };\n");
        for view in 0..4 {
            scratch.write(format!("v{view}"), format!("$TTL 300\n@ SOA ns hostmaster 1 3600 600 86400 300\n@ NS ns\nns A 127.0.0.1\n@ TXT v{view}\n"));
            let zone = |name: &str| format!("zone {name} {{ type primary; file \"v{view}\"; }};");
            let clients = if view == 3 && round % 2 == 0 {
                "any;".into()
            } else {
                random_list(&mut random, 1)
            };
            let to = ["any;", "any;", "127.0.0.9;", "!127.0.0.9; any;"]
                [random.usize(..4) * usize::from(view < 3)];
            let shared = match view {
                0 => zone("shared.example"),
                _ if round < 2 || random.bool() => "zone shared.example { in-view v0; };".into(),
                _ => String::new(),
            };
            let (each, own) = (zone("each.example"), zone(&format!("v{view}.each.example")));
            text += &format!(
                "view v{view} {{ match-clients {{ {clients} }}; match-destinations {{ {to} }}; {each} {own} {shared} }};\n"
            );
        }
        let bind = start(&scratch, "", &text);
        let (expected, config) = (answers_to_all(), import_peer(&scratch, "bind"));
        bind.stop();
        let _daemon = Daemon::start_on(&Scratch::new(), PORT, &config);
        assert_eq!(answers_to_all(), expected, "{text}\n{config}");
        seen.extend(expected.into_iter().flat_map(|(_, _, data)| data));
    }
    assert_eq!(seen.len(), 4);
}

fn answers_to_all() -> Vec<(String, ResponseCode, Vec<String>)> {
    let mut answers = Vec::new();
    for to in [[127, 0, 0, 1], [127, 0, 0, 9]] {
        for (from, key) in
            SOURCES.iter().flat_map(|it| [None, Some("xfr"), Some("two")].map(|key| (it, key)))
        {
            for name in ["each.example", "v1.each.example", "shared.example"] {
                let reply =
                    exchange(Client::new((to, PORT).into()).source(from), query(name, "TXT"), key);
                let response = Response::decode(reply);
                answers.push((
                    format!("{name} from {from} {key:?} to {to:?}"),
                    response.rcode(),
                    response.data(),
                ));
            }
        }
    }
    answers
}
