//! Views: who gets which, and what each shows.

mod config;
mod transfers;

use serde_json::Value;
use testkit::{Client, Daemon, ResponseCode, Scratch, tsig_table, wait_until, zone_text};
use wire::{Opcode, Rtype};

use crate::transfers::scripted::{request, send_signed};
use crate::transfers::update::{add, delete_name, update};

const ZONE: &str = "example.org";
const INNER: &str = "[[view]]\nname = 'inner'\nmatch = [{ from = '127.0.1.0/24' }]\n";
const RECORDS: &str = "www A 192.0.2.1\nwww TXT shared\nmail A 192.0.2.2\nlink CNAME www";
const OF_VIEW: &str = "$TTL 300\nwww A 10.0.0.1\nsecret.deep A 10.0.0.2\nlink A 10.0.0.3\n";

fn write_files(scratch: &Scratch) {
    scratch.write("zone", zone_text(ZONE, 1, RECORDS));
    scratch.write("inner", OF_VIEW);
    scratch.write("corp", zone_text("corp.example", 1, "pc A 10.0.0.4"));
}

/// `keys` are more of the first zone's.
fn config(views: &str, keys: &str) -> String {
    format!(
        "{}{views}\n[[zone]]\nname = '{ZONE}'\nfile = 'zone'\nviews = {{ inner = 'inner' }}\n\
         allow-update = [{{ key = 'xfr' }}]\nallow-transfer = [{{ from = '127.0.0.0/8' }}]\n{keys}\n\
         [[zone]]\nname = 'corp.example'\nfile = 'corp'\nview = 'inner'\n\
         allow-transfer = [{{ from = '127.0.0.0/8' }}]\n",
        tsig_table()
    )
}

fn start(keys: &str) -> (Scratch, Daemon) {
    let scratch = Scratch::new();
    write_files(&scratch);
    let daemon = Daemon::start(&scratch, &config(INNER, keys));
    (scratch, daemon)
}

fn inside(daemon: &Daemon) -> Client {
    daemon.client().source("127.0.1.1")
}

fn ctl(daemon: &Daemon, line: &str) -> testkit::Output {
    daemon.ctl(&Vec::from_iter(line.split(' ')))
}

/// The answers of the zones as `start` has them, outside and inside.
#[track_caller]
fn assert_first_answers(daemon: &Daemon) {
    for (outer, inner) in
        [(daemon.client(), inside(daemon)), (daemon.client().tcp(), inside(daemon).tcp())]
    {
        assert_eq!(outer.ask("www.example.org", "A").data(), ["192.0.2.1"]);
        assert_eq!(inner.ask("www.example.org", "A").data(), ["10.0.0.1"]);
        assert_eq!(inner.ask("www.example.org", "TXT").data(), ["shared"]);
        assert_eq!(inner.ask("link.example.org", "A").data(), ["10.0.0.3"]);
        assert_eq!(inner.ask("deep.example.org", "A").rcode(), ResponseCode::NoError);
        assert_eq!(outer.ask("deep.example.org", "A").rcode(), ResponseCode::NXDomain);
        assert_eq!(inner.ask("pc.corp.example", "A").data(), ["10.0.0.4"]);
        assert_eq!(outer.ask("pc.corp.example", "A").rcode(), ResponseCode::Refused);
    }
}

#[test]
fn a_view_replaces_sets_and_has_zones_of_its_own() {
    let (_scratch, mut daemon) = start("");
    assert_first_answers(&daemon);
    ctl(&daemon, "status").success();
    ctl(&daemon, "zonestatus corp.example").success().says("corp.example.@inner");
    ctl(&daemon, "dump example.org --view inner").success().says("10.0.0.2");
    assert!(!ctl(&daemon, "dump example.org").success().stdout.contains("10.0."));
    let serial = daemon.client().serial(ZONE);
    daemon.kill();
    daemon.restart();
    assert_first_answers(&daemon);
    assert_eq!([daemon.client().serial(ZONE), inside(&daemon).serial(ZONE)], [serial; 2]);
}

#[test]
fn the_first_view_that_matches_the_source_the_destination_or_the_key_is_taken() {
    let (scratch, port) = (Scratch::new(), testkit::free_port());
    let mut config = format!(
        "[server]\nlisten = ['127.0.0.1:{port}', '127.0.0.9:{port}']\n{}\
         [acl]\ncampus = [{{ from = '127.0.1.0/24' }}]\n\
         [[zone]]\nname = '{ZONE}'\nfile = 'zone'\nviews = {{ a = 'a', b = 'b', c = 'c' }}\n",
        tsig_table()
    );
    scratch.write("zone", zone_text(ZONE, 1, "view TXT none"));
    for (view, entries) in [
        ("a", "{ key = 'xfr' }"),
        ("b", "{ acl = 'campus' }, { from = '127.0.1.2', deny = true }"),
        ("c", "{ to = '127.0.0.9' }"),
    ] {
        scratch.write(view, format!("view 300 TXT {view}"));
        config += &format!("[[view]]\nname = '{view}'\nmatch = [{entries}]\n");
    }
    let _daemon = Daemon::start_on(&scratch, port, &config);
    for (from, to, view) in [
        ("127.0.0.1", "127.0.0.1", "none"),
        ("127.0.1.1", "127.0.0.1", "b"),
        ("127.0.1.1", "127.0.0.9", "b"),
        ("127.0.1.2", "127.0.0.1", "none"),
        ("127.0.1.2", "127.0.0.9", "c"),
    ] {
        let client = Client::new(format!("{to}:{port}").parse().unwrap()).source(from);
        for client in [client, client.tcp()] {
            assert_eq!(client.ask("view.example.org", "TXT").data(), [view], "{from} to {to}");
            let signed =
                send_signed(client, request(Opcode::QUERY, "view.example.org", Rtype::TXT, &[]));
            assert_eq!(signed.data(), ["a"]);
        }
    }
}

#[test]
fn an_update_reaches_every_view_but_for_the_sets_that_one_replaces() {
    let (scratch, mut daemon) = start("write-interval = 0");
    let changes =
        [add("new A 192.0.2.7"), add("www A 192.0.2.8"), add("www TXT more"), delete_name("mail")];
    assert_eq!(update(&daemon, &changes), ResponseCode::NoError);
    for _ in 0..2 {
        let inner = inside(&daemon);
        assert_eq!(inner.ask("new.example.org", "A").data(), ["192.0.2.7"]);
        assert_eq!(inner.ask("www.example.org", "A").data(), ["10.0.0.1"]);
        assert_eq!(inner.ask("www.example.org", "TXT").data().len(), 2);
        assert_eq!(inner.ask("mail.example.org", "A").rcode(), ResponseCode::NXDomain);
        assert_eq!(daemon.ask("www.example.org", "A").data().len(), 2);
        daemon.restart();
    }
    ctl(&daemon, "write example.org").success();
    assert!(scratch.read("zone").contains("192.0.2.7") && !scratch.read("zone").contains("10.0."));
    assert_eq!(scratch.read("inner"), OF_VIEW);
}

#[test]
fn a_views_file_is_reloaded_and_a_broken_one_changes_nothing() {
    let (scratch, mut daemon) = start("");
    let serial = inside(&daemon).serial(ZONE);
    scratch.write("inner", format!("{OF_VIEW}bad A 10.0.0"));
    ctl(&daemon, "reload").exits(1).says("inner:5");
    assert_first_answers(&daemon);
    daemon.restart();
    assert_first_answers(&daemon);
    ctl(&daemon, "status").says("example.org. is stale");

    scratch.write("inner", "\u{feff}other 60 IN A 10.0.0.9\r\n");
    ctl(&daemon, "reload").success();
    ctl(&daemon, "status").success();
    assert_eq!(inside(&daemon).ask("other.example.org", "A").data(), ["10.0.0.9"]);
    assert_eq!(inside(&daemon).ask("www.example.org", "A").data(), ["192.0.2.1"]);
    assert_eq!(inside(&daemon).ask("deep.example.org", "A").rcode(), ResponseCode::NXDomain);
    assert!(inside(&daemon).serial(ZONE) > serial);
}

#[test]
fn views_come_and_go_with_the_config() {
    let (scratch, mut daemon) = start("");
    update(&daemon, &[add("new A 192.0.2.7")]);
    let corp = |keys: &str| format!("[[zone]]\nname = 'corp.example'\nfile = 'corp'\n{keys}\n");
    let plain = format!(
        "{}[[zone]]\nname = '{ZONE}'\nfile = 'zone'\nallow-update = [{{ key = 'xfr' }}]\n",
        tsig_table()
    );
    daemon.configure(&(plain + &corp("")));
    ctl(&daemon, "reconfig").success();
    for client in [daemon.client(), inside(&daemon)] {
        assert_eq!(client.ask("www.example.org", "A").data(), ["192.0.2.1"]);
        assert_eq!(client.ask("pc.corp.example", "A").data(), ["10.0.0.4"]);
    }
    daemon.configure(&config(INNER, ""));
    ctl(&daemon, "reconfig").success();
    assert_first_answers(&daemon);

    scratch.write("public", zone_text("corp.example", 1, "pc A 192.0.2.4"));
    daemon.configure(&(config(INNER, "") + &corp("").replace("'corp'", "'public'")));
    daemon.restart();
    assert_eq!(daemon.ask("pc.corp.example", "A").data(), ["192.0.2.4"]);
    assert_eq!(inside(&daemon).ask("pc.corp.example", "A").data(), ["10.0.0.4"]);
    assert_eq!(inside(&daemon).ask("new.example.org", "A").data(), ["192.0.2.7"]);
    scratch.zonecast(&["check", "--config", "zonecast.toml", "--strict"]).success().says("3 zones");
}

#[test]
fn each_view_is_signed_with_the_same_keys_and_proves_only_its_own_names() {
    for denial in ["nsec", "nsec3", "nsec3-opt-out"] {
        let (scratch, mut daemon) =
            start(&format!("dnssec = {{ policy = 'p' }}\n[policy.p]\ndenial = '{denial}'"));
        let verify = |daemon: &Daemon| {
            let dumps = ["", " --view inner"]
                .map(|view| ctl(daemon, &format!("dump {ZONE}{view}")).success().stdout);
            for dump in &dumps {
                scratch.write("dump", dump);
                scratch.zonecast(&["check", "--verify", "dump"]).success();
            }
            assert!(!dumps[0].contains("deep") && dumps[1].contains("secret.deep"));
            let keys = |client: Client| client.tcp().ask(ZONE, "DNSKEY").data();
            assert_eq!(keys(daemon.client()), keys(inside(daemon)));
        };
        verify(&daemon);
        assert_first_answers(&daemon);
        for changes in [
            vec![add("deeo A 192.0.2.7")],
            vec![add("www MX 1 mail"), add("sub NS ns"), delete_name("link")],
            vec![delete_name("www"), delete_name("deeo")],
        ] {
            assert_eq!(update(&daemon, &changes), ResponseCode::NoError);
            verify(&daemon);
        }
        scratch.write("inner", "$TTL 60\nsecret.deep TXT x\n*.any A 10.0.0.5\nmail NS ns\n");
        ctl(&daemon, "reload").success();
        verify(&daemon);
        ctl(&daemon, "resign example.org").success();
        verify(&daemon);
        daemon.kill();
        daemon.restart();
        verify(&daemon);
    }
}

#[test]
fn a_views_signatures_follow_a_key_rollover() {
    let policy = "keys = 'split'\ndnskey-ttl = 1\npropagation-delay = 0\ncheck-interval = 1";
    let scratch = Scratch::new();
    write_files(&scratch);
    scratch.write("zone", zone_text(ZONE, 1, RECORDS).replace("300", "1"));
    scratch.write("inner", OF_VIEW.replace("300", "1"));
    let daemon = Daemon::start(
        &scratch,
        &config(INNER, &format!("dnssec = {{ policy = 'p' }}\n[policy.p]\n{policy}")),
    );
    let signers = || {
        let dump = ctl(&daemon, "dump example.org --view inner").success().stdout;
        scratch.write("dump", &dump);
        scratch.zonecast(&["check", "--verify", "dump"]).success();
        let lines = dump.lines().filter_map(|line| line.split_once("RRSIG\tA "));
        Vec::from_iter(lines.map(|(_, fields)| fields.split(' ').nth(5).unwrap().to_owned()))
    };
    let old = signers().remove(0);
    wait_until("the rollover to start", || {
        ctl(&daemon, "rollover example.org zsk").code == Some(0)
    });
    wait_until("the old key to sign nothing", || !signers().contains(&old));
    wait_until("the old key to go", || inside(&daemon).tcp().ask(ZONE, "DNSKEY").data().len() == 2);
    assert!(!signers().contains(&old));
}

#[test]
fn compact_denial_signs_a_views_answers() {
    let (scratch, daemon) = start("dnssec = { generate = true, denial = 'compact' }");
    let denial = |client: Client| client.dnssec().ask("secret.deep.example.org", "MX").authority();
    let [outer, inner] = [daemon.client(), inside(&daemon)].map(denial);
    assert_ne!(outer, inner);
    scratch.write("inner", "other 60 TXT x");
    ctl(&daemon, "reload").success();
    assert_eq!(
        denial(inside(&daemon))[2],
        outer[2],
        "the outer proof is that of a name that is missing"
    );
    assert_eq!(inside(&daemon).dnssec().ask("www.example.org", "A").rdatas("RRSIG").len(), 1);
}

#[test]
fn an_explanation_names_the_view_and_its_file() {
    let (_scratch, daemon) = start("");
    let explain = |line: &str| -> Value {
        ctl(&daemon, &format!("query {line} --explain --json")).success().json()
    };
    let inner = explain("www.example.org --from 127.0.1.1");
    assert_eq!(
        (&inner["view"], &inner["explanation"][0]["source"]["line"]),
        (&"inner".into(), &2.into())
    );
    assert_eq!(explain("www.example.org --from 192.0.2.9")["view"], Value::Null);
    ctl(&daemon, "query www.example.org --from 127.0.1.1 --explain")
        .says("view: inner")
        .says("/inner:2");
}

#[test]
fn a_zone_takes_its_updates_to_another_view_only_with_its_file() {
    let scratch = Scratch::new();
    let write = |file: &str, records| scratch.write(file, zone_text(ZONE, 1, records));
    let zone =
        |file: &str, keys: &str| format!("[[zone]]\nname = '{ZONE}'\nfile = '{file}'\n{keys}\n");
    let config = |view: &str, zones: String| {
        format!(
            "{}[[view]]\nname = '{view}'\nmatch = [{{ from = '127.0.1.1' }}, {{ key = 'xfr' }}]\n{zones}",
            tsig_table()
        )
    };
    let twins = |view: &str| {
        config(
            view,
            zone("a", "")
                + &zone("b", &format!("view = '{view}'\nallow-update = [{{ key = 'xfr' }}]")),
        )
    };
    ["a", "b", "c"].iter().for_each(|file| _ = write(file, ""));
    let daemon = Daemon::start(&scratch, &twins("old"));
    update(&daemon, &[add("lease A 10.0.0.9")]);

    daemon.configure(&twins("new"));
    ctl(&daemon, "plan --strict")
        .success()
        .says("example.org.@new keeps its records; new settings: view");
    ctl(&daemon, "reconfig").success();
    write("b", "edit TXT x");
    ctl(&daemon, "reload").success();
    assert_eq!(inside(&daemon).ask("lease.example.org", "A").data(), ["10.0.0.9"]);

    daemon.configure(&config("new", zone("c", "view = 'new'")).replace("'new'", "'other'"));
    ctl(&daemon, "plan").success().says("example.org.@new is removed");
    ctl(&daemon, "reconfig").success();
    assert_eq!(inside(&daemon).ask("lease.example.org", "A").rcode(), ResponseCode::NXDomain);
}

#[test]
fn a_views_file_that_has_lost_its_records_is_held() {
    let (scratch, daemon) = start("");
    let hosts = |count| String::from_iter((0..count).map(|n| format!("host{n} 60 A 10.0.0.1\n")));
    let has_last = || inside(&daemon).ask("host199.example.org", "A").data().len() == 1;
    scratch.write("inner", hosts(200));
    assert!(!ctl(&daemon, "reload example.org").success().stdout.contains("unchanged"));
    for is_meant in [false, true] {
        scratch.write("inner", hosts(3));
        scratch.write("zone", zone_text(ZONE, 1, &format!("edit TXT {is_meant}")));
        ctl(&daemon, "reload")
            .exits(1)
            .says("the view inner, the new version has 3 of 200 records");
        assert!(has_last());
        assert_eq!(inside(&daemon).ask("edit.example.org", "TXT").data(), [is_meant.to_string()]);
        if is_meant {
            ctl(&daemon, "approve example.org").success();
        } else {
            scratch.write("inner", hosts(200));
            ctl(&daemon, "reload").success();
        }
        assert_eq!(has_last(), !is_meant);
        ctl(&daemon, "status --check").success();
    }
}

#[test]
fn a_plan_follows_the_clients_that_get_another_view() {
    let (_scratch, daemon) = start("");
    daemon.configure(
        &config(INNER, "")
            .replace("name = 'inner'", "name = 'lan'")
            .replace("{ inner", "{ lan")
            .replace("view = 'inner'", "view = 'lan'"),
    );
    ctl(&daemon, "plan --strict").success();
    let earlier = "[[view]]\nname = 'lab'\nmatch = [{ from = '127.0.1.0/25' }]\n";
    daemon.configure(&config(&format!("{earlier}{INNER}"), ""));
    ctl(&daemon, "plan --strict")
        .exits(1)
        .says("! in the view lab, secret.deep.example.org. stops")
        .says("pc.corp.example.");
}
