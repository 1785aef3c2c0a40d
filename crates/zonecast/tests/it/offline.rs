//! `compile`, `check`, `dump`, `query` and `diff`: the commands that need no daemon.

use std::fs;
use std::process::Stdio;

use serde_json::json;
use testkit::{Scratch, binary, shared, zone_text};

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../zones");
const RELATIVE: &str = "@ 60 SOA ns.example.net. h.example.net. 1 1 1 1 1\n@ NS ns.example.net.\n";

fn words(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn the_examples_are_clean_and_survive_an_image_and_a_dump() {
    let scratch = Scratch::new();
    scratch.zonecast(&["check", "--strict", EXAMPLES]).success().says("3 zones, 0 errors");
    scratch.zonecast(&["compile", EXAMPLES, "-o", "all.zdb"]).success();
    scratch.zonecast(&["check", "--strict", "all.zdb"]).success();
    let text = scratch.zonecast(&["dump", EXAMPLES]).success().stdout;
    assert_eq!(scratch.zonecast(&["dump", "all.zdb"]).success().stdout, text);

    let one = scratch.zonecast(&["dump", "all.zdb", "--zone", "example.net"]).success();
    scratch.write("dumped", one.stdout);
    let signed = format!("{EXAMPLES}/example.net.zone");
    assert_eq!(scratch.zonecast(&["diff", &signed, "dumped"]).success().stdout, "");
    scratch.zonecast(&["dump", "all.zdb", "--zone", "a.b"]).exits(1).says("no zone `a.b.`");
    let dump = scratch.zonecast(&["dump", "dumped", "--json"]).success().json();
    assert_eq!(dump["zones"][0]["records"][0]["type"], "SOA");
}

#[test]
fn the_same_zones_give_the_same_bytes_however_they_come() {
    let scratch = Scratch::new();
    scratch.write("a", zone_text("z.example", 1, "x TXT 1\ny TXT 2"));
    scratch.write("b", zone_text("a.example", 1, ""));
    scratch.write("c", zone_text("z.example", 1, "y TXT 2\nx TXT 1"));
    scratch.zonecast(&["compile", "a", "b", "-o", "1.zdb"]).success();
    scratch.zonecast(&["compile", "c", "-o", "2.zdb"]).success();
    let compiled = scratch.zonecast(&["compile", "b", "2.zdb", "-o", "2.zdb", "--json"]).json();
    let bytes = fs::read(scratch.join("2.zdb")).unwrap();
    assert_eq!(fs::read(scratch.join("1.zdb")).unwrap(), bytes);
    assert_eq!((&compiled["image_bytes"], &compiled["records"]), (&json!(bytes.len()), &json!(8)));
}

#[test]
fn a_failed_compile_reports_every_error_and_leaves_the_old_image() {
    let scratch = Scratch::new();
    scratch.write("z", zone_text("example.org", 1, "a A 1.2.3\nb CNAME a\nb TXT x ; \x1b[2J"));
    scratch.write("out.zdb", "old");
    let failed = scratch.zonecast(&["compile", "z", "-o", "out.zdb", "--json"]).exits(1);
    let failed = failed.says("z:6\n 6 │ a A 1.2.3\n").says("z:8\n").says("the CNAME is on line 7");
    assert!(!failed.stderr.contains('\x1b'));
    let json = failed.json();
    assert_eq!((&json["ok"], &json["errors"]), (&json!(false), &json!(2)));
    assert_eq!(json["diagnostics"][1]["text"], "b TXT x ; \x1b[2J");
    assert_eq!(scratch.read("out.zdb"), "old");
    assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 2);
    scratch.zonecast(&["compile", EXAMPLES, "-o", "z"]).exits(2);
    scratch.zonecast(&["compile", EXAMPLES, "-o", "none/a.zdb"]).exits(1).says("none/a.zdb");
    scratch.zonecast(&["check", "out.zdb"]).exits(1).says("out.zdb");
}

#[test]
fn origins_come_from_the_flag_the_soa_or_the_name() {
    let scratch = Scratch::new();
    let origin = |file: &str, text: &str, flags: &[&str]| {
        scratch.write(file, text);
        let checked = scratch.zonecast(&[&["check", "--json", file], flags].concat()).json();
        json!([checked["zones"][0]["zone"], checked["zones"][0]["origin_from"]])
    };
    let absolute = zone_text("a.org", 1, "");
    assert_eq!(origin("db.b.org", &absolute, &[]), json!(["a.org.", "soa"]));
    assert_eq!(origin("db.b.org", RELATIVE, &[]), json!(["b.org.", "file_name"]));
    assert_eq!(origin("org.zone", RELATIVE, &["--origin", "org"]), json!(["org.", "given"]));
    scratch.zonecast(&["check", "org.zone"]).exits(1).says("--origin");
    scratch.write("a", absolute);
    scratch.zonecast(&["check", "a", "--origin", "b.org"]).exits(1).says("a:3");
}

#[test]
fn a_folder_passes_over_clutter_and_names_both_duplicates() {
    let scratch = Scratch::new();
    let zone = zone_text("a.org", 1, "");
    for file in ["a.org.zone", ".a.swp", "a.org.zone~", "#a#", "a.bak", "Ka.+013+1.key", "sub/a"] {
        scratch.write(format!("zones/{file}"), &zone);
    }
    scratch.zonecast(&["check", "--strict", "zones"]).success().says("1 zone,");
    scratch.write("zones/README", "These are our zones.\n");
    scratch.write("zones/hosts.inc", "www 60 A 192.0.2.1\n");
    scratch.zonecast(&["check", "zones"]).success().says("skipped").says("2 warnings");
    scratch.zonecast(&["check", "--strict", "zones"]).exits(1);
    scratch.zonecast(&["check", "zones/hosts.inc"]).exits(1).says("SOA");
    scratch.write("zones/copy", &zone);
    scratch.zonecast(&["check", "zones"]).exits(1).says("zones/a.org.zone and zones/copy");
    fs::create_dir(scratch.join("empty")).unwrap();
    scratch.zonecast(&["check", "empty"]).exits(1).says("no zone was found");
    scratch.zonecast(&["check", "missing"]).exits(1).says("missing");
}

#[test]
fn includes_start_at_the_base_and_their_lines_are_quoted() {
    let scratch = Scratch::new();
    scratch.write("zones/a", zone_text("a.org", 1, "www A 192.0.2.1\n$INCLUDE parts/b"));
    scratch.write("parts/b", "\u{feff}www CNAME ns\r\n");
    scratch.zonecast(&["check", "zones/a"]).exits(1).says("include-base");
    let checked = scratch.zonecast(&["check", "zones/a", "--include-base", "."]).exits(1);
    checked.says("parts/b:1\n 1 │ www CNAME ns\n").says("line 6 of zones/a");
}

#[test]
fn a_config_binds_names_confines_includes_and_lets_a_zone_beat_a_source() {
    let scratch = Scratch::new();
    let check = |more: &str| {
        let head = "[server]\nlisten = ['127.0.0.1']\n[[source]]\npath = 'zones'\n";
        scratch.write("c.toml", format!("{head}{more}"));
        scratch.zonecast(&["check", "--strict", "--config", "c.toml"])
    };
    scratch.write("zones/b.org", zone_text("a.org", 1, ""));
    check("").exits(1).says("b.org");
    check("origin = 'soa'").success().says("a.org.");
    scratch.write("own", RELATIVE);
    let secondary = "[[zone]]\nname = 'c.org'\nfile = 'later'\nprimaries = ['127.0.0.1']\n";
    check(&format!("{secondary}[[zone]]\nname = 'b.org'\nfile = 'own'")).success().says("1 zone,");

    scratch.write("parts/part", "www A 192.0.2.1");
    scratch.write("zones/b.org", format!("{RELATIVE}$INCLUDE ../parts/part"));
    check("").exits(1).says("include-dirs");
    check("include-dirs = ['parts']\n[rrl]\nslip = 2").success().says("CVE-2013-5661");
    assert_eq!(check("include-dirs = ['parts']\n[rrl]\nslip = 1").success().stderr, "");
    check("pth = 1").exits(1).says("c.toml:5");
}

#[test]
fn a_closed_pipe_is_no_error() {
    let scratch = Scratch::new();
    scratch.write("z", zone_text("example.org", 1, "$GENERATE 1-9000 h$ A 192.0.2.1"));
    let mut command = scratch.command(binary());
    command.args(["dump", "z"]).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), output.stderr.len()), (Some(0), 0));
}

#[test]
fn query_answers_and_explains() {
    let scratch = Scratch::new();
    let query = |args: &[&str]| scratch.zonecast(&[&["query", EXAMPLES], args].concat());
    let text = words(&query(&["blog.example.org"]).success().says("NOERROR, flags: qr aa").stdout);
    assert!(
        text.contains("CNAME www.example.org. www.example.org. 3600 IN A 192.0.2.10"),
        "{text}"
    );
    query(&["example.com", "mx"]).success().says("REFUSED");
    query(&["example.org", "AXFR"]).exits(2).says("dump");

    let proof = query(&["none.example.net", "--dnssec", "--json"]).success().json();
    assert_eq!(proof["rcode"], "NXDOMAIN");
    assert!(proof["authority"].as_array().unwrap().iter().any(|record| record["type"] == "NSEC3"));
    query(&["x.preview.example.org", "--explain"]).success().says("*.preview.example.org.");

    scratch.write("big", zone_text("example.org", 1, "$GENERATE 1-200 big A 192.0.2.$"));
    let big = scratch.zonecast(&["query", "big", "big.example.org", "--json"]).json();
    assert_eq!((big["answer"].as_array().unwrap().len(), &big["needs_tcp"]), (200, &json!(true)));
}

#[test]
fn diff_lists_changed_records_or_changed_answers() {
    let scratch = Scratch::new();
    scratch.write("old/a", zone_text("a.org", 1, "w A 192.0.2.1\n*.x CNAME w\nsame TXT x"));
    scratch.write("new/a", zone_text("a.org", 2, "w A 192.0.2.2\n*.x CNAME w\nsame TXT x"));
    scratch.write("new/b", zone_text("b.org", 1, ""));
    let text = words(&scratch.zonecast(&["diff", "old", "new"]).success().stdout);
    assert!(text.contains("-w.a.org. 300 IN A 192.0.2.1 +w.a.org. 300 IN A 192.0.2.2"), "{text}");
    let records = scratch.zonecast(&["diff", "old", "new", "--json"]).json();
    assert_eq!((&records["removed"], &records["added"]), (&json!(2), &json!(5)));

    scratch.write(
        "q",
        "\u{feff}; log\r\nsame.a.org TXT\r\n\r\n1.x.a.org a\nno.a.org A\nb.org NS\nB.org NS",
    );
    let answers = scratch.zonecast(&["diff", "old", "new", "--queries", "q", "--json"]).json();
    let changed = answers["changed"].as_array().unwrap();
    let names: Vec<_> =
        changed.iter().map(|query| json!([query["name"], query["count"]])).collect();
    assert_eq!(names, [json!(["1.x.a.org.", 1]), json!(["b.org.", 2])]);
    assert_eq!(changed[1]["old"]["rcode"], "REFUSED");
    scratch.write("q", "a.org A\na.org WHAT\n");
    scratch.zonecast(&["diff", "old", "new", "--queries", "q"]).exits(1).says("q:2");
}

#[test]
#[ignore = "needs the shared data"]
fn zones_that_bind_signed_have_no_findings_but_their_dangling_aliases() {
    let scratch = Scratch::new();
    let cases = shared("data/signed.jsonl.gz");
    scratch.run(shared("tools/replay"), &["unpack", cases.to_str().unwrap(), "zones"]).success();
    let check = ["check", "--at", "20300101000000", "zones"];
    let output = scratch.zonecast(&check).success().says("900 zones, 0 errors, 57 warnings");
    assert_eq!(output.stderr.matches("warning: the CNAME of").count(), 57);
}

#[test]
fn an_alias_for_a_missing_name_of_the_zone_is_a_warning() {
    let scratch = Scratch::new();
    let sound = "a CNAME ns\nb CNAME x.wild\n*.wild A 127.0.0.1\nc CNAME x.kid\nkid NS ns\n\
        d CNAME x.old\nold DNAME example.net.\ne CNAME example.net.";
    scratch.write("zone", zone_text("example.org", 1, sound));
    scratch.zonecast(&["check", "--strict", "zone"]).success();
    scratch.write("zone", zone_text("example.org", 1, "www CNAME site.pages.dev"));
    let output = scratch.zonecast(&["check", "--strict", "zone"]).exits(1);
    output.says("`site.pages.dev.example.org.`, which does not exist").says("zone:6");
}

#[test]
fn check_flags_secondaries_that_share_a_file() {
    let scratch = Scratch::new();
    let check = |file: &str| {
        let zone = |name| {
            format!("[[zone]]\nname = '{name}'\nfile = '{file}'\nprimaries = ['127.0.0.1']\n")
        };
        scratch
            .write("conf", format!("[server]\nlisten = ['127.0.0.1']\n{}{}", zone("a"), zone("b")));
        scratch.zonecast(&["check", "--strict", "--config", "conf"])
    };
    check("%s.zone").success();
    check("copy").exits(1).says("`a.` shares its file with `b.`");
}

#[test]
fn an_escaped_hash_without_a_length_is_text() {
    let records = |data: &str| zonefile::records("example.org", &format!("a TXT {data}"));
    assert_eq!(records(r"\#"), records("\"#\""));
    assert_eq!(records(r"\# x"), records("\"#\" x"));
    assert_eq!(records(r"\# 2 0178"), records("x"));
}
