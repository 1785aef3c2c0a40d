//! `ctl plan` and `ctl apply`.

use serde_json::{Value, json};
use testkit::{Daemon, Output, ResponseCode, Scratch, tsig_table, zone_text};

use crate::transfers::update::{add, update};

const ORG: &str = "www A 192.0.2.1\nmail A 192.0.2.2";
const NET: &str = "link CNAME www.example.org.\n@ MX 1 mail.example.org.";

fn config(more: &str) -> String {
    format!(
        "{}[[zone]]\nname = 'example.net'\nfile = 'net'\n\
         [[zone]]\nname = 'example.org'\nfile = 'org'\nallow-update = [{{ key = 'xfr' }}]\n{more}\n",
        tsig_table()
    )
}

fn write(scratch: &Scratch, file: &str, records: &str) {
    scratch.write(file, zone_text(&format!("example.{file}"), 1, records));
}

fn start(more: &str) -> (Scratch, Daemon) {
    let scratch = Scratch::new();
    write(&scratch, "org", ORG);
    write(&scratch, "net", NET);
    let daemon = Daemon::start(&scratch, &config(more));
    (scratch, daemon)
}

fn plan(daemon: &Daemon) -> Value {
    daemon.ctl(&["plan", "--json"]).json()
}

fn apply(daemon: &Daemon, plan: &Value) -> Output {
    daemon.ctl(&["apply", plan["id"].as_str().unwrap()])
}

fn column(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|it| it[field].clone()).collect()
}

#[test]
fn a_plan_changes_nothing_and_apply_serves_all_of_it() {
    let (scratch, mut daemon) = start("dnssec = { generate = true }");
    daemon.ctl(&["plan", "--strict"]).success().says("0 zones to change, 0 to add, 0 to remove");
    update(&daemon, &[add("lease A 192.0.2.100")]);
    write(&scratch, "org", &ORG.replace("2.1", "2.9"));
    write(&scratch, "com", "");
    scratch.write("reverse", zone_text("2.0.192.in-addr.arpa", 1, ""));
    let more = "dnssec = { generate = true }\n[[zone]]\nname = 'example.com'\nfile = 'com'\ndnssec = { generate = true }\n\
        [[zone]]\nname = '2.0.192.in-addr.arpa'\nfile = 'reverse'\nreverse-from = ['example.org']";
    daemon.configure(&config(more).replace("[[zone]]\nname = 'example.net'\nfile = 'net'\n", ""));
    let state =
        || scratch.run("sh", &["-c", "find state -type f | sort | xargs cksum"]).success().stdout;
    let before = state();

    let planned = plan(&daemon);
    assert_eq!(
        column(&planned["zones"], "action"),
        json!(["added", "added", "removed", "changed"])
    );
    let sets = &planned["zones"][3]["sets"];
    assert_eq!(
        (column(sets, "name"), column(sets, "type")),
        (json!(["www.example.org."]), json!(["A"]))
    );
    let text =
        daemon.ctl(&["plan"]).success().says("- www.example.org.").says("example.net. is removed");
    assert!(text.stdout.ends_with(&format!("id: {}\n", planned["id"].as_str().unwrap())));
    assert_eq!(
        (state(), daemon.ask("www.example.org", "A").data()),
        (before, vec!["192.0.2.1".into()])
    );
    assert_eq!(daemon.client().serial("example.com"), None);

    // A lease that touches none of its sets leaves it valid.
    update(&daemon, &[add("other TXT lease")]);
    apply(&daemon, &planned).success();
    for _ in 0..2 {
        assert_eq!(daemon.ask("www.example.org", "A").data(), ["192.0.2.9"]);
        assert_eq!(daemon.ask("other.example.org", "TXT").data(), ["lease"]);
        assert_eq!(daemon.ask("100.2.0.192.in-addr.arpa", "PTR").data(), ["lease.example.org."]);
        assert_eq!(daemon.ask("example.com", "DNSKEY").data().len(), 1);
        assert_eq!(daemon.ask("example.net", "SOA").rcode(), ResponseCode::Refused);
        assert_eq!(plan(&daemon)["zones"], json!([]));
        daemon.ctl(&["status"]).success();
        daemon.kill();
        daemon.restart();
    }
    update(&daemon, &[add("pc A 192.0.2.7")]);
    assert_eq!(daemon.ask("7.2.0.192.in-addr.arpa", "PTR").data(), ["pc.example.org."]);
}

#[test]
fn a_stream_of_leases_with_ptrs_spoils_no_plan() {
    let scratch = Scratch::new();
    write(&scratch, "org", ORG);
    write(&scratch, "net", NET);
    scratch.write("reverse", zone_text("2.0.192.in-addr.arpa", 1, ""));
    let more =
        "[[zone]]\nname = '2.0.192.in-addr.arpa'\nfile = 'reverse'\nreverse-from = ['example.org']";
    let daemon = Daemon::start(&scratch, &config(more));
    std::thread::scope(|scope| {
        let leases = scope.spawn(|| {
            for host in 100..250 {
                assert_eq!(
                    update(&daemon, &[add(&format!("pc{host} A 192.0.2.{host}"))]),
                    ResponseCode::NoError
                );
            }
        });
        for host in (10..90).take_while(|&host| host < 13 || !leases.is_finished()) {
            write(&scratch, "org", &format!("{ORG}\nnew A 192.0.2.{host}"));
            apply(&daemon, &plan(&daemon)).success();
            assert_eq!(
                daemon.ask(&format!("{host}.2.0.192.in-addr.arpa"), "PTR").data(),
                ["new.example.org."]
            );
        }
    });
    for zone in ["example.org", "2.0.192.in-addr.arpa"] {
        assert_eq!(daemon.ctl(&["dump", zone]).success().stdout.matches("pc").count(), 150);
    }
}

#[test]
fn a_stale_plan_is_refused_with_the_reason() {
    let (scratch, mut daemon) = start("");
    let edit = |address: &str| write(&scratch, "org", &ORG.replace("192.0.2.1", address));
    edit("192.0.2.9");
    let planned = plan(&daemon);
    edit("192.0.2.10");
    apply(&daemon, &planned).exits(1).says("a file of example.org. has changed");
    edit("192.0.2.9");
    daemon.configure(&config("max-shrink = '90%'"));
    apply(&daemon, &planned).exits(1).says("the config has changed");
    daemon.configure(&config(""));
    daemon.ctl(&["apply", "0123"]).exits(1).says("no plan `0123`");

    daemon.stop();
    edit("192.0.2.1");
    daemon.restart();
    edit("192.0.2.9");
    let planned = plan(&daemon);
    update(&daemon, &[add("www A 192.0.2.50")]);
    apply(&daemon, &planned).exits(1).says("stale").says("www.example.org.");
    assert_eq!(daemon.ask("www.example.org", "A").data(), ["192.0.2.1", "192.0.2.50"]);
}

#[test]
fn one_conflict_hold_or_bad_line_keeps_every_zone_as_it_is() {
    let (scratch, daemon) = start("");
    let many = String::from_iter((0..200).map(|n| format!("\nhost{n} A 192.0.2.1")));
    write(&scratch, "org", &format!("{ORG}{many}"));
    daemon.ctl(&["reload"]).success();
    update(&daemon, &[add("lease A 192.0.2.100")]);
    write(&scratch, "net", &format!("{NET}\nnew TXT x"));
    for (records, action, message) in [
        (format!("{ORG}{many}\nlease CNAME www"), "failed", "lease.example.org."),
        (format!("{ORG}{many}\nbad A 192.0.2"), "failed", "org:208"),
        (ORG.into(), "held", "max-shrink"),
    ] {
        write(&scratch, "org", &records);
        daemon.ctl(&["plan"]).exits(1).says(message);
        let planned = plan(&daemon);
        assert_eq!(column(&planned["zones"], "action"), json!(["changed", action]));
        apply(&daemon, &planned).exits(1).says("cannot be applied");
        assert_eq!(daemon.ask("new.example.net", "TXT").rcode(), ResponseCode::NXDomain);
        daemon.ctl(&["status"]).success();
    }
}

#[test]
fn each_name_that_would_stop_resolving_is_named_in_its_view() {
    let (scratch, daemon) = start("");
    scratch.write("inner", "printer 300 A 10.0.0.1\n");
    write(&scratch, "com", "print CNAME printer.example.org.");
    let view = "views = { inner = 'inner' }\n[[view]]\nname = 'inner'\nmatch = [{ from = '127.0.1.1' }]\n\
        [[zone]]\nname = 'example.com'\nfile = 'com'\nview = 'inner'";
    daemon.configure(&config(view));
    daemon.ctl(&["plan"]).success().says("the view inner is added").says("+ printer.example.org.");
    apply(&daemon, &plan(&daemon)).success();
    assert_eq!(
        daemon.client().source("127.0.1.1").ask("printer.example.org", "A").data(),
        ["10.0.0.1"]
    );

    write(&scratch, "org", "web A 192.0.2.1\nmail TXT gone");
    scratch.write("inner", "scanner 300 A 10.0.0.1\n");
    let breaks = plan(&daemon)["breaks"].take();
    let mut found = Vec::from_iter(
        breaks
            .as_array()
            .unwrap()
            .iter()
            .map(|it| (it["name"].as_str().unwrap(), it["view"].as_str())),
    );
    found.sort_unstable();
    let expected = [
        ("example.net.", None),
        ("link.example.net.", None),
        ("mail.example.org.", None),
        ("print.example.com.", Some("inner")),
        ("printer.example.org.", Some("inner")),
        ("www.example.org.", None),
    ];
    assert_eq!(found, expected, "{breaks:#}");
    daemon.ctl(&["plan"]).success().says("! link.example.net.");
    daemon.ctl(&["plan", "--strict"]).exits(1);
}

#[test]
fn a_child_that_would_stop_validating_is_named() {
    let (scratch, daemon) = start("dnssec = { generate = true }");
    scratch.write("child", zone_text("child.example.org", 1, ""));
    let child = |keys: &str| {
        config(&format!(
            "dnssec = {{ generate = true }}\n{keys}\n[[zone]]\nname = 'child.example.org'\nfile = 'child'\ndnssec = {{ generate = true }}"
        ))
    };
    let delegation = format!("{ORG}\nchild NS ns.child\nns.child A 127.0.0.1");
    write(&scratch, "org", &delegation);
    daemon.configure(&child("child-ds = 'local'"));
    daemon.ctl(&["plan", "--strict"]).success();
    apply(&daemon, &plan(&daemon)).success();

    daemon.configure(&child(""));
    write(&scratch, "org", &format!("{delegation}\nchild DS 1 13 2 {}", "ab".repeat(32)));
    daemon.ctl(&["plan", "--strict"]).exits(1).says("! child.example.org.").says("validat");
}

#[test]
fn a_checkout_is_planned_before_it_is_merged_and_applied_after() {
    let (scratch, daemon) = start("");
    for file in ["zonecast.toml", "net"] {
        scratch.write(format!("checkout/{file}"), scratch.read(file));
    }
    let edited = zone_text("example.org", 1, &format!("{ORG}\nnew TXT x"));
    scratch.write("checkout/org", &edited);
    let planned =
        daemon.ctl(&["plan", "checkout/zonecast.toml", "--json", "--strict"]).success().json();
    assert_eq!(column(&planned["zones"], "zone"), json!(["example.org."]));
    scratch.write("org", &edited);
    std::fs::remove_dir_all(scratch.join("checkout")).unwrap();
    apply(&daemon, &planned).success();
    assert_eq!(daemon.ask("new.example.org", "TXT").data(), ["x"]);
    daemon.ctl(&["status"]).success();
}

#[test]
fn commands_take_and_show_internationalised_names() {
    let (scratch, daemon) = start("");
    scratch.write("books", zone_text("xn--bcher-kva.example", 1, ""));
    daemon.configure(&config("[[zone]]\nname = 'xn--bcher-kva.example'\nfile = 'books'"));
    daemon.ctl(&["plan"]).success().says("xn--bcher-kva.example. (bücher.example.) is added");
    daemon.ctl(&["reconfig"]).success();
    daemon.ctl(&["zonestatus", "Bücher.example"]).success().says("xn--bcher-kva.example.");
    daemon.ctl(&["query", "ns.bücher.example"]).success().says("127.0.0.1");
    scratch.zonecast(&["check", "books", "--origin", "bücher.example"]).success();
}

#[test]
fn a_new_secret_is_part_of_a_plan() {
    let (scratch, daemon) = start("");
    let write_secret =
        |first: &str| scratch.write("secret", format!("{first}{}", &testkit::TSIG_SECRET[1..]));
    write_secret("A");
    daemon.configure(&config("[key.other]\nsecret-file = 'secret'"));
    daemon.ctl(&["plan"]).success().says("the key other. is added");
    apply(&daemon, &plan(&daemon)).success();
    let planned = plan(&daemon);
    write_secret("B");
    apply(&daemon, &planned).exits(1).says("stale: the key other. has another secret");
}
