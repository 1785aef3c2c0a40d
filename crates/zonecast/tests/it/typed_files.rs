//! Zone files as people name, paste and export them, from the command line and in the daemon.

use std::fs;
use std::os::unix::fs::symlink;

use testkit::ResponseCode::{Refused, ServFail};
use testkit::{Daemon, Scratch, shared, zone_text};

const FOLDER: &str = "[[source]]\npath = 'zones'\n";

/// A zone that only its file's name can name.
fn relative_zone(serial: u32) -> String {
    format!("@ 60 SOA ns.test. h.test. {serial} 1 1 1 1\n@ NS ns.test.\n")
}

#[test]
fn check_the_start_and_reload_give_the_same_warnings() {
    let slips = [
        ("a TXT \"x\u{200b}\"", "U+200B"),
        ("b TXT „x“", "typographic quote"),
        ("c TXT v=DMARC1; p=none", "`;` starts a comment"),
        ("d TXT v=spf1 -all", "without quotes, each word"),
        ("\\052 TXT x", "octal"),
        ("#e TXT x", "starts no comment"),
        ("f CNAME site.provider.dev", "has no final dot"),
    ];
    let scratch = Scratch::new();
    let records = slips.map(|(line, _)| line).join("\n");
    let write = |serial| scratch.write("zones/a.test.zone", zone_text("a.test", serial, &records));
    write(1);
    let daemon = Daemon::start(&scratch, FOLDER);
    write(2);
    let mut reload = daemon.ctl(&["reload"]).success();
    let mut check = scratch.zonecast(&["check", "--strict", "zones"]).exits(1);
    for (_, words) in slips {
        (check, reload) = (check.says(words), reload.says(words));
        let log = daemon.log();
        assert!(log.split("is ready").next().unwrap().contains(words), "{words}: {log}");
    }
}

#[test]
fn a_file_name_with_two_readings_displaces_no_zone() {
    let scratch = Scratch::new();
    scratch.write("zones/example.org.zone", relative_zone(1));
    scratch.write("zones/db.example.org.zone", relative_zone(2));
    scratch.write("zones/example.org.dns", relative_zone(3));
    scratch.write("zones/example.net.dns", relative_zone(4));
    let daemon = Daemon::start(&scratch, FOLDER);
    let serials = |zones: [&str; 2]| zones.map(|zone| daemon.client().serial(zone));
    assert_eq!(serials(["example.org", "example.net"]), [Some(1), Some(4)]);
    fs::remove_file(scratch.join("zones/example.org.dns")).unwrap();
    daemon.ctl(&["reload"]).exits(1).says("two ways").says("$ORIGIN db.example.org.");
    scratch.zonecast(&["check", "zones"]).exits(1).says("two ways");

    scratch.write("zones/db.example.org.zone", zone_text("db.example.org", 2, "a A bad"));
    daemon.ctl(&["reload"]).exits(1).says("`bad` is not valid");
    scratch.write("zones/db.example.org.zone", zone_text("db.example.org", 2, ""));
    daemon.ctl(&["reload"]).success();
    assert_eq!(serials(["example.org", "db.example.org"]), [Some(1), Some(2)]);
}

#[test]
fn a_file_name_with_two_readings_yields_to_a_later_source_and_to_a_configured_zone() {
    let scratch = Scratch::new();
    for file in ["zones/db.a.test.zone", "zones/db.b.test.zone"] {
        scratch.write(file, relative_zone(9));
    }
    for file in ["more/a.test.zone", "more/b.test.zone"] {
        scratch.write(file, relative_zone(1));
    }
    let zone = "[[zone]]\nname = 'b.test'\nfile = 'more/b.test.zone'";
    let daemon = Daemon::start(&scratch, &format!("{FOLDER}[[source]]\npath = 'more'\n{zone}"));
    assert_eq!(["a.test", "b.test"].map(|zone| daemon.client().serial(zone)), [Some(1); 2]);
    let reload = daemon.ctl(&["reload"]).exits(1).says("two ways").says("db.b.test.zone");
    assert!(!format!("{}{}", reload.stdout, reload.stderr).contains("more/b.test.zone"));
}

#[test]
fn no_name_that_ends_in_zone_is_passed_over_in_silence() {
    let scratch = Scratch::new();
    for file in ["keyset-a.test.zone", ".b.test.zone", "#c.test.zone", "d.test.zone/text"] {
        scratch.write(format!("zones/{file}"), relative_zone(1));
    }
    let daemon = Daemon::start(&scratch, FOLDER);
    assert_eq!(daemon.client().serial("keyset-a.test"), Some(1));
    assert_eq!(daemon.ask("b.test", "SOA").rcode(), Refused);
    for output in [daemon.ctl(&["reload"]), scratch.zonecast(&["check", "zones"])] {
        let output = output.success().says(".b.test.zone").says("#c.test.zone").says("hidden");
        output.says("d.test.zone").says("not a regular file");
    }
}

#[test]
fn a_link_to_a_private_zone_is_not_served_from_a_source_or_for_an_added_zone() {
    let scratch = Scratch::new();
    let private = scratch.write("private/text", relative_zone(1));
    for link in ["zones/a.test.zone", "added/b.test.zone"].map(|link| scratch.join(link)) {
        fs::create_dir(link.parent().unwrap()).unwrap();
        symlink(&private, link).unwrap();
    }
    let config =
        |keys: &str| format!("{FOLDER}{keys}\n[pattern.p]\nfile = 'added/%s.zone'\n{keys}");
    let daemon = Daemon::start(&scratch, &config(""));
    daemon.ctl(&["reload"]).exits(1).says("symbolic link");
    daemon.ctl(&["addzone", "b.test", "p"]).exits(1).says("symbolic link");
    assert_eq!(["a.test", "b.test"].map(|zone| daemon.ask(zone, "SOA").rcode()), [ServFail; 2]);

    daemon.configure(&config("include-dirs = ['private']"));
    daemon.ctl(&["reconfig"]).success();
    assert_eq!(["a.test", "b.test"].map(|zone| daemon.client().serial(zone)), [Some(1); 2]);
}

#[test]
#[ignore = "needs the shared data"]
fn typed_files_have_their_twins_records_or_a_warning_for_each_doubtful_line() {
    let scratch = Scratch::new();
    let files = fs::read_dir(shared("data/typed")).unwrap().map(|entry| entry.unwrap().path());
    let files: Vec<_> = files.filter(|file| file.extension().unwrap() != "clean").collect();
    assert!(!files.is_empty());
    for file in files {
        let (twin, name) =
            (file.with_extension("clean"), file.file_name().unwrap().to_str().unwrap());
        let run = |words: &[&str], file: &std::path::Path| {
            let origin =
                ["--origin", "example.org"].into_iter().filter(|_| name.starts_with("windows-"));
            let words = words.iter().copied().chain(origin).chain(file.to_str());
            scratch.zonecast(&Vec::from_iter(words)).success()
        };
        if run(&["dump"], &file).stdout == run(&["dump"], &twin).stdout {
            continue;
        }
        let must_match = ["dot-at", "nbsp-", "windows-", "example.org"];
        assert!(!must_match.iter().any(|start| name.starts_with(start)), "{name}");
        // `dump` gives the warnings that the daemon gives, without those that only `check` seeks.
        let [typed, clean] = [&file, &twin].map(|path| fs::read_to_string(path).unwrap());
        for (number, line) in (1..).zip(typed.lines()) {
            if !clean.lines().any(|meant| meant == line) {
                run(&["dump"], &file).says(&format!("{name}:{number}\n"));
            }
        }
    }
}

#[test]
#[ignore = "needs the shared data"]
fn real_zones_draw_no_warning_about_how_they_are_typed() {
    let folder = shared("data/real");
    let index = fs::read_to_string(folder.join("index.tsv")).unwrap();
    let rows = index.lines().map(|row| Vec::from_iter(row.split('\t')));
    let zones: Vec<_> = rows.filter(|row| row[4] == "loads").collect();
    assert!(!zones.is_empty());
    for row in zones {
        let file = folder.join(row[0]);
        let words = ["check", "--json", "--origin", row[1], file.to_str().unwrap()];
        let report = Scratch::new().zonecast(&words).success().json();
        for warning in report["diagnostics"].as_array().unwrap() {
            let message = warning["message"].as_str().unwrap();
            assert!(TRUE_OF_REAL_ZONES.iter().any(|words| message.contains(words)), "{warning}");
        }
    }
}

/// Faults that those zones do have. One CNAME lacks its final dot, and one has no target.
const TRUE_OF_REAL_ZONES: [&str; 4] =
    ["has expired", "is outside the zone", "googlehosted.com", "the CNAME of `tc.exampledns.com.`"];
