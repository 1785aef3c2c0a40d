//! A file and updates in one zone: `file-wins`, and `ctl drift`.

use serde_json::json;
use testkit::{Api, Daemon, ResponseCode, Scratch, free_port, rrset};

use super::{UPDATED, ZONE, config, ctl, set, start, text, write};
use crate::transfers::update::{add, delete_name, update};

const WINS: &str = "allow-update = [{ key = 'xfr' }]\nfile-wins = true\n";

fn drift(daemon: &Daemon) -> Vec<String> {
    let text = ctl(daemon, "drift").success().stdout;
    let lines = text.lines().filter(|line| !line.starts_with(';'));
    let without_ttl = |line: &str| {
        let fields = Vec::from_iter(line.split('\t'));
        format!("{} {} {}", fields[0].replace(".example.org.", ""), fields[3], fields[4])
    };
    lines.map(without_ttl).collect()
}

#[test]
fn an_update_cannot_touch_the_files_sets_and_may_have_all_others() {
    for signing in ["", "dnssec = { generate = true }"] {
        let (scratch, mut daemon) =
            start("www TXT file\nold TXT file", &format!("{WINS}{signing}"));
        let is_refused = |daemon: &Daemon| {
            let soa = add("@ SOA ns other 99 3600 600 86400 300");
            let entries = [add("www TXT more"), delete_name("www"), add("www 5 TXT file"), soa];
            entries.map(|it| update(daemon, &[add("beside TXT x"), it]))
                == [ResponseCode::Refused; 4]
        };
        assert!(is_refused(&daemon));
        set(&daemon, "pc", &["1"]);
        assert_eq!(update(&daemon, &[add("www A 192.0.2.1")]), ResponseCode::NoError);
        assert!(is_refused(&daemon));
        daemon.kill();
        daemon.restart();
        set(&daemon, "pc", &["2"]);
        assert!(is_refused(&daemon));
        assert_eq!(["www", "pc", "beside"].map(|it| text(&daemon, it)), ["file", "2", ""]);
        assert!(daemon.log().contains("its file defines `www.example.org. TXT`"));

        write(&scratch, 2, "www TXT file\nnew TXT file");
        ctl(&daemon, "reload").success();
        set(&daemon, "old", &["free"]);
        assert_eq!(update(&daemon, &[delete_name("new")]), ResponseCode::Refused);
        ctl(&daemon, "write").success();
        set(&daemon, "pc", &["3"]);
        assert!(is_refused(&daemon));
    }
}

#[test]
fn a_file_that_claims_a_leased_name_gets_it_and_says_so() {
    let (scratch, daemon) = start("", WINS);
    ["printer", "alias", "pc"].into_iter().for_each(|name| set(&daemon, name, &["lease"]));
    write(&scratch, 2, "printer TXT file\nalias CNAME printer");
    ctl(&daemon, "reload").success().says("`printer.example.org. TXT`").says("`alias.example.org.");
    assert_eq!(["printer", "pc"].map(|it| text(&daemon, it)), ["file", "lease"]);
    assert_eq!(drift(&daemon), ["+ pc TXT \"lease\""]);
}

#[test]
fn a_patch_is_bound_as_an_update_is() {
    let (scratch, api) = (Scratch::new(), Api::new(free_port()));
    write(&scratch, 1, "www TXT file");
    let _daemon = Daemon::start(&scratch, &api.tables(&config(WINS)));
    let patch = |name| api.patch("example.org.", &[rrset(name, "TXT", &["\"api\""])]);
    patch("www.example.org.").is(422).says("file-wins");
    patch("pc.example.org.").is(204);
}

#[test]
fn drift_lists_just_what_updates_have_changed() {
    for signing in ["", "dnssec = { generate = true }"] {
        let records = "a TXT file\nb TXT file\nc TXT file";
        let (scratch, daemon) = start(records, &format!("{UPDATED}{signing}"));
        assert_eq!(drift(&daemon), [""; 0]);
        set(&daemon, "b", &["new"]);
        set(&daemon, "a", &[]);
        set(&daemon, "d", &["lease"]);
        let expected =
            ["- a TXT \"file\"", "- b TXT \"file\"", "+ b TXT \"new\"", "+ d TXT \"lease\""];
        assert_eq!(drift(&daemon), expected);
        write(&scratch, 2, &format!("{records}\ne TXT file"));
        ctl(&daemon, "reload").success();
        assert_eq!(drift(&daemon), expected);
        let sets = &ctl(&daemon, &format!("drift {ZONE} --json")).json()["zones"][0]["sets"];
        assert_eq!((&sets[2]["name"], &sets[2]["file"]), (&json!("d.example.org."), &json!([])));
        ctl(&daemon, "write").success();
        assert_eq!(drift(&daemon), [""; 0]);
        set(&daemon, "d", &[]);
        assert_eq!(drift(&daemon), ["- d TXT \"lease\""]);
        ctl(&daemon, "drift other.example").exits(1).says("other.example.");
    }
}
