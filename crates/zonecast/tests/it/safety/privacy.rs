//! What is private stays private.

use testkit::ResponseCode::{NoError, Refused};
use testkit::{Daemon, Scratch, zone_text};

use super::{ZONE, config, ctl, start};

const PRIVATE: &str = "allow-query = [{ from = '127.0.0.2' }]\n";
const CATALOG: &str = "[[zone]]\nname = 'cat.test'\ncatalog = { role = 'producer' }\n\
    allow-transfer = [{ from = '127.0.0.2' }]\n";

#[test]
fn a_catalog_answers_those_who_may_transfer_it_unless_allow_query_says_otherwise() {
    for (keys, stranger) in [("", Refused), ("allow-query = [{ from = '127.0.0.0/8' }]", NoError)] {
        let daemon = Daemon::start(&Scratch::new(), &format!("{CATALOG}{keys}"));
        let ask = |from| daemon.client().source(from).ask("version.cat.test", "TXT").rcode();
        assert_eq!(["127.0.0.1", "127.0.0.2"].map(ask), [stranger, NoError]);
    }
}

#[test]
fn a_daemon_without_the_config_answers_for_no_zone_that_was_private() {
    for (first, then, rcode) in
        [(PRIVATE, PRIVATE, Refused), ("", PRIVATE, Refused), (PRIVATE, "", NoError)]
    {
        let (scratch, daemon) = start("", first);
        scratch.write("a.test", zone_text("a.test", 1, ""));
        let patterns =
            format!("[pattern.first]\nfile = '%s'\n{first}[pattern.then]\nfile = '%s'\n{then}");
        daemon.configure(&config(&[then, CATALOG, &patterns].concat()));
        for verb in ["reconfig", "addzone a.test first", "changezone a.test then"] {
            ctl(&daemon, verb).success();
        }
        daemon.stop();
        let alone = Daemon::serve(&scratch, &["--state-dir", "state"]);
        let ask = |zone| alone.ask(zone, "SOA").rcode();
        assert_eq!([ZONE, "a.test", "cat.test"].map(ask), [rcode, rcode, Refused]);
    }
}

#[test]
fn a_private_zone_that_falls_to_a_public_source_is_held() {
    const SOURCE: &str = "[[source]]\npath = 'zones'\n";
    let scratch = Scratch::new();
    scratch.write("zones/a.test.zone", zone_text("a.test", 1, ""));
    let table = format!("[[zone]]\nname = 'a.test'\nfile = 'zones/a.test.zone'\n{PRIVATE}");
    let mut daemon = Daemon::start(&scratch, &[SOURCE, &table].concat());
    daemon.configure(SOURCE);
    ctl(&daemon, "reconfig").exits(1).says("`a.test.` is private");
    assert_eq!(daemon.ask("a.test", "SOA").rcode(), Refused);
    daemon.restart();
    ctl(&daemon, "status --check").exits(1).says("`a.test.` is private");
    assert_eq!(daemon.client().serial("a.test"), None);
    ctl(&daemon, "approve").success();
    ctl(&daemon, "status --check").success();
    assert_eq!(daemon.client().serial("a.test"), Some(1));
}

#[test]
fn a_catalog_that_loses_its_catalog_key_stays_private() {
    let (_scratch, mut daemon) = start("version TXT 2", "catalog = { role = 'consumer' }");
    daemon.configure(&config(""));
    ctl(&daemon, "reconfig").success();
    for _ in 0..2 {
        assert_eq!(daemon.ask(ZONE, "SOA").rcode(), Refused);
        daemon.restart();
    }
}

#[test]
fn a_refused_config_is_a_problem_until_a_good_one_loads() {
    let (_scratch, daemon) = start("", "");
    for (keys, status) in [(&*PRIVATE.replace("query", "querry"), 1), (PRIVATE, 0)] {
        daemon.configure(&config(keys));
        ctl(&daemon, "reconfig").exits(status);
        ctl(&daemon, "status --check").exits(status);
    }
}

#[test]
fn a_private_zone_that_never_loaded_does_not_fall_to_a_public_source_either() {
    let (scratch, source) = (Scratch::new(), "[[source]]\npath = 'zones'\n");
    scratch.write("zones/a.test.zone", zone_text("a.test", 1, ""));
    let table = format!("[[zone]]\nname = 'a.test'\nfile = 'mistyped'\n{PRIVATE}");
    let daemon = Daemon::start(&scratch, &[source, &table].concat());
    daemon.configure(source);
    ctl(&daemon, "reconfig").exits(1).says("`a.test.` is private");
    assert_eq!(daemon.ask("a.test", "SOA").rcode(), Refused);
}
