//! The errors and warnings of `zone::check`, as a loaded file shows them.

use std::fmt::Write;

use diagnostic::Diagnostics;
use image::ZoneImage;
use wire::Serial;
use zone::check::{self, Subject};
use zone::{Changeset, Severity};
use zonecast_load::{Options, load, load_text};

/// In 2030.
const NOW: Serial = Serial(1_900_000_000);
const HEAD: &str = "@ 60 SOA ns.example.net. h.example.net. 1 1 1 1 1\n@ NS ns.example.net.\n";
const SIGNED: &str = include_str!("../../../../zones/example.net.zone");

fn diagnose(file: &str, text: &str, now: Serial) -> Diagnostics {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(file);
    std::fs::write(&path, text).unwrap();
    let options = Options { thorough: Some(now), ..Options::default() };
    let loaded = load(&path, &options);
    std::fs::remove_file(&path).unwrap();
    assert_eq!(load_text(&path, text.as_bytes(), &options).diagnostics, loaded.diagnostics);
    assert_eq!(loaded.zone.is_err(), loaded.diagnostics.has_errors());
    loaded.diagnostics
}

/// `records` start on line 3.
#[track_caller]
fn assert_only(severity: Severity, records: &str, line: u32, words: &str) {
    let found = diagnose("example.org", &format!("{HEAD}{records}\n"), NOW);
    let [only] = &found.shown[..] else { panic!("{records}:\n{found}") };
    assert!(only.message.contains(words), "{found}");
    assert_eq!((only.severity, only.line), (severity, Some(line)), "{found}");
}

#[test]
fn each_error_names_its_line() {
    for (records, line, words) in [
        ("www CNAME a.net.\nb A 192.0.2.1\nwww A 192.0.2.1", 5, "both a CNAME and"),
        ("www A 192.0.2.1\nwww CNAME a.net.", 4, "both a CNAME and"),
        ("@ CNAME a.net.", 3, "both a CNAME and"),
        ("www CNAME b.net.\nwww CNAME a.net.", 4, "more than one CNAME"),
        ("old DNAME a.net.\nold DNAME b.net.", 4, "more than one DNAME"),
        ("@ SOA ns.example.net. h.example.net. 2 1 1 1 1", 3, "more than one SOA"),
        ("@ DS 1 13 200 00", 3, "a DS record, but is the zone's apex"),
        ("$GENERATE 1-4000 big AAAA 2001:db8::$", 3, "more than 65,535 bytes"),
        ("@ NSEC3PARAM 1 0 2501 -", 3, "2501 iterations"),
    ] {
        assert_only(Severity::Error, records, line, words);
    }
    let found = diagnose("example.org", HEAD.lines().next().unwrap(), NOW);
    assert!(found.shown[0].message.contains("no NS record"), "{found}");
}

#[test]
fn each_warning_names_its_line() {
    for (records, line, words) in [
        ("kid NS ns.kid", 3, "has no glue"),
        ("kid NS ns", 3, "has no address"),
        ("kid NS a.net.\nwww.kid A 192.0.2.1", 4, "hidden by the delegation"),
        ("kid NS a.net.\nkid TXT x", 4, "hidden by the delegation"),
        ("kid NS a.net.\nb.kid NS a.net.", 4, "hidden by the delegation"),
        ("old DNAME a.net.\nwww.old A 192.0.2.1", 4, "hidden by the DNAME"),
        ("@ MX 1 mail\nmail CNAME a.net.", 3, "is a CNAME"),
        ("@ NS ns\n* CNAME a.net.", 3, "is a CNAME"),
        ("@ MX 1 a.b\n* A 192.0.2.1\nx.b A 192.0.2.1", 3, "has no address"),
        ("@ MX 1 mail.old\nold DNAME a.net.", 3, "below a DNAME"),
        ("kid DS 1 13 200 00", 3, "no delegation"),
        ("* NS a.net.", 3, "at a wildcard"),
        ("@ CDS 1 13 200 00", 3, "no DNSKEY has"),
        ("$GENERATE 1-3000 big AAAA 2001:db8::$", 3, "too large"),
        ("@ NSEC3PARAM 1 0 0 -", 3, "no NSEC3 record"),
        ("@ NSEC a NS SOA NSEC\na TXT x\na NSEC b TXT NSEC", 5, "leads to `b.example.org.`"),
        ("@ NSEC @ NS SOA NSEC\na TXT x", 4, "has no NSEC"),
        ("@ NSEC @ NS NSEC", 3, "wrong types"),
    ] {
        assert_only(Severity::Warning, records, line, words);
    }
}

#[test]
fn sound_zones_have_no_findings() {
    let records = "kid NS kid\nkid A 192.0.2.1\nother NS ns.kid\nns.kid AAAA ::1\nthird NS x.kid\n\
        @ MX 1 mail.w\n*.w A 192.0.2.1\nnone MX 0 .\nc CNAME a.net.\nc NSEC @ CNAME\n@ CDS 0 0 0 00\n";
    for (file, text) in [("example.org", &*format!("{HEAD}{records}")), ("signed", SIGNED)] {
        let found = diagnose(file, text, NOW);
        assert!(found.is_empty(), "{found}");
    }
}

#[test]
fn untimely_signatures_make_one_warning() {
    for (now, words) in [(2_900_000_000, "has expired, like"), (1_600_000_000, "not valid yet")] {
        let found = diagnose("signed", SIGNED, Serial(now));
        assert!(found.warnings == 1 && found.shown[0].message.contains(words), "{found}");
    }
}

#[test]
fn any_edit_of_a_signed_zone_breaks_its_nsec3_chain() {
    let without = |words: &str| -> String {
        SIGNED.split_inclusive('\n').filter(|line| !line.starts_with(words)).collect()
    };
    let with = |line: &str| format!("{SIGNED}{line}\n");
    for (text, words) in [
        (without("CMUOV4S06KI4O4V00NEFQTD32H7LB9DC"), "comes next"),
        (without("CMUOV4S06KI4O4V00NEFQTD32H7LB9DC"), "`apps.example.net.` has no NSEC3"),
        (without("www.example.net."), "hash of no name"),
        (without("example.net. 0 IN NSEC3PARAM"), "neither an NSEC chain"),
        (with("www.example.net. 1 TXT x"), "wrong types"),
        (with("kid.example.net. 1 NS a.org."), "`kid.example.net.` has no NSEC3"),
    ] {
        let found = diagnose("signed", &text, NOW);
        assert!(found.to_string().contains(words), "{words}:\n{found}");
    }
    let opting_out = with("kid.ent.example.net. 1 NS a.org.").replace("NSEC3 1 0", "NSEC3 1 1");
    assert!(diagnose("signed", &opting_out, NOW).is_empty());
}

#[test]
fn a_cut_hides_names_in_every_part_of_a_large_zone_and_of_its_image() {
    let mut text = format!("{HEAD}kid NS a.net.\nzz NS h7.kid\n");
    (0..20_000).for_each(|n| writeln!(text, "h{n}.kid A 192.0.2.1").unwrap());
    let zone = zonefile::zone("example.org", &text);
    let image = ZoneImage::compile(&zone).unwrap();
    for subject in [Subject::from(&zone), Subject::unplaced(&image)] {
        assert_eq!(subject.warnings(NOW).count(Severity::Warning), 19_999);
    }
}

#[test]
fn a_change_is_held_to_the_same_errors() {
    let zone = zonefile::zone("example.org", &format!("{HEAD}www A 192.0.2.1\n"));
    let change = |removed: &str, added: &str| {
        let [removed, added] = [removed, added].map(|text| zonefile::records("example.org", text));
        check::change(&zone, &Changeset { removed, added }).map_err(|finding| finding.message)
    };
    assert_eq!(change("www A 192.0.2.1", "www CNAME a.net."), Ok(()));
    assert!(change("", "www CNAME a.net.").unwrap_err().contains("both a CNAME"));
    // Only a file must have an NS.
    assert_eq!(change("@ NS ns.example.net.", ""), Ok(()));
    assert!(change(HEAD, "").unwrap_err().contains("no SOA"));
    assert!(change("x A 192.0.2.1", "").unwrap_err().contains("does not have"));
}
