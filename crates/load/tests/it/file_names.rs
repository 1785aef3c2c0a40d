//! What the name of a folder's file makes of it.

use std::fs;

use zonecast_load::{Input, InputKind, Options, Origin};

/// The zone of a folder with this one file, if it has one, and the diagnostics.
fn read(file: &str, first_line: &str) -> (Option<String>, String) {
    let folder = tempfile::tempdir().unwrap();
    let text = format!("{first_line}\n@ 60 SOA ns.test. h.test. 1 1 1 1 1\n@ NS ns.test.\n");
    fs::write(folder.path().join(file), text).unwrap();
    let options = Options { origin: Origin::FileName, ..Options::default() };
    let inputs = Input::list(folder.path(), InputKind::InFolder, &options, 0).unwrap();
    let found = inputs[0].read(drop);
    assert!(!found.diagnostics.has_errors(), "{}", found.diagnostics);
    (found.zones.first().map(|zone| zone.apex.to_string()), found.diagnostics.to_string())
}

#[test]
fn a_copy_is_skipped_with_a_warning() {
    for first_line in ["", "$ORIGIN corp.example."] {
        let (zone, warning) = read("corp.example.zone.20260101", first_line);
        assert!(zone.is_none() && warning.contains("backup copy"), "{zone:?} {warning}");
    }
}

#[test]
fn a_doubtful_name_draws_a_warning_unless_the_text_settles_it() {
    for (file, zone, other) in [
        ("example.org.conf", "example.org.conf.", "`example.org.`"),
        ("example.de.Forward", "example.de.forward.", "`example.de.`"),
        ("example.org.host", "example.org.host.", "`example.org.`"),
        ("named.example.org", "example.org.", "`named.example.org.`"),
    ] {
        let (found, warning) = read(file, "");
        assert!(found.unwrap() == zone && warning.contains(other), "{file}: {warning}");
        assert_eq!(read(file, &format!("$ORIGIN {zone}")), (Some(zone.into()), String::new()));
    }
}

#[test]
fn a_name_that_is_a_zones_own_draws_no_warning() {
    for zone in ["named.co.uk", "example.com.au", "shop.example.new", "a.zone.example", "a.host"] {
        for file in [zone, &format!("{zone}.zone")] {
            assert_eq!(read(file, ""), (Some(format!("{zone}.")), String::new()));
        }
    }
}
