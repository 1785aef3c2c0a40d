//! `zonecast size` against real compiles.

use std::fmt::Write;
use std::fs;

use serde_json::Value;
use testkit::{Scratch, zone_text};

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../zones");

fn size(scratch: &Scratch, args: &[&str]) -> Value {
    scratch.zonecast(&[&["size", "--json"], args].concat()).success().json()
}

#[track_caller]
fn assert_fits(scratch: &Scratch, sized: &Value, image: &str, tolerance: f64) {
    let real = fs::metadata(scratch.join(image)).unwrap().len() as f64;
    let estimate = sized["image_bytes"].as_f64().unwrap();
    assert!((estimate / real - 1.0).abs() <= tolerance, "{estimate} for {real} bytes");
}

/// Shared and own servers, glue, some DS, and empty non-terminals.
fn delegations(count: usize) -> String {
    let mut text = String::new();
    for n in 0..count {
        let name = if n % 5 == 0 { format!("d{n}.e{n}") } else { format!("d{n}") };
        let host = if n % 7 == 0 { name.clone() } else { format!("host{}.net.", n % 40) };
        writeln!(text, "{name} NS a.{host}\n{name} NS b.{host}").unwrap();
        if n % 7 == 0 {
            writeln!(text, "a.{host} A 192.0.2.1").unwrap();
        }
        if n % 3 == 0 {
            writeln!(text, "{name} DS {} 13 2 {n:064}", n % 65536).unwrap();
        }
    }
    text
}

#[test]
fn the_image_of_small_zones_is_known_to_the_byte_from_text_or_image() {
    let scratch = Scratch::new();
    scratch.write("tld", zone_text("tld", 1, &delegations(2000)));
    for source in ["tld", &format!("{EXAMPLES}/example.net.zone")] {
        scratch.zonecast(&["compile", source, "-o", "out.zdb"]).success();
        for source in [source, "out.zdb"] {
            // A zone with a hash table starts on the next cache line.
            assert_fits(&scratch, &size(&scratch, &[source]), "out.zdb", 0.001);
        }
    }
    let sized = size(&scratch, &[EXAMPLES, "tld"]);
    assert_eq!(sized["largest_zones"][0]["zone"], "tld.");
    let bytes = |field: &str| sized[field].as_u64().unwrap();
    assert!(bytes("image_bytes") < bytes("serving_bytes").min(bytes("peak_disk_bytes")));
    assert!(bytes("serving_bytes") < bytes("peak_bytes"));
    scratch.zonecast(&["size", "tld"]).success().says("memory while serving");
}

#[test]
fn a_streamed_zone_is_sized_in_whatever_order_its_records_come() {
    let scratch = Scratch::new();
    // The comments make the file long enough to be read in parts.
    let padding = format!(" ; {}\n", "x".repeat(500));
    let text = delegations(15_000);
    let mut lines: Vec<&str> = text.lines().collect();
    scratch.write("grouped", zone_text("tld", 1, &lines.join(&padding)));
    lines.sort_by_key(|line| line.split_once(' ').unwrap().1);
    scratch.write("scattered", zone_text("tld", 1, &lines.join(&padding)));
    scratch.zonecast(&["compile", "grouped", "-o", "out.zdb"]).success();
    for source in ["grouped", "scattered"] {
        assert_fits(&scratch, &size(&scratch, &[source]), "out.zdb", 0.001);
    }
}

#[test]
fn a_config_counts_the_signatures_and_denial_records_to_come() {
    let scratch = Scratch::new();
    scratch.write("tld", zone_text("tld", 1, &delegations(300)));
    for (denial, role, algorithm) in [
        ("nsec", "csk", "ecdsap256sha256"),
        ("nsec3", "zsk", "ecdsap256sha256"),
        ("nsec3-opt-out", "csk", "ed25519"),
    ] {
        let dnssec = format!("dnssec = {{ key-dir = 'keys', denial = '{denial}' }}");
        scratch.write("c.toml", format!("[[zone]]\nname = 'tld'\nfile = 'tld'\n{dnssec}"));
        let without_keys = size(&scratch, &["--config", "c.toml"]);
        let generate = ["key", "generate", "tld", "--key-dir", "keys", "--role", role];
        scratch.zonecast(&[&generate[..], &["--algorithm", algorithm]].concat()).success();
        let sign = ["sign", "tld", "--key-dir", "keys", "-o", "out.zdb", "--denial", denial];
        scratch.zonecast(&sign).success();
        assert_fits(&scratch, &size(&scratch, &["--config", "c.toml"]), "out.zdb", 0.005);
        if denial == "nsec" {
            assert_fits(&scratch, &without_keys, "out.zdb", 0.005);
        }
    }
}

#[test]
fn ed448_is_counted_with_and_without_its_key() {
    let scratch = Scratch::new();
    scratch.write("tld", zone_text("tld", 1, &delegations(40)));
    let dnssec = "dnssec = { key-dir = 'keys', algorithm = 'ed448' }";
    scratch.write("c.toml", format!("[[zone]]\nname = 'tld'\nfile = 'tld'\n{dnssec}"));
    let without_key = size(&scratch, &["--config", "c.toml"]);
    scratch.zonecast(&["key", "generate", "tld", "--config", "c.toml"]).success();
    scratch.zonecast(&["sign", "tld", "--key-dir", "keys", "-o", "out.zdb"]).success();
    for estimate in [without_key, size(&scratch, &["--config", "c.toml"])] {
        assert_fits(&scratch, &estimate, "out.zdb", 0.005);
    }
}

#[test]
fn scale_projects_growth_and_bad_input_is_refused() {
    let scratch = Scratch::new();
    scratch.write("small", zone_text("tld", 1, &delegations(2000)));
    scratch.write("large", zone_text("tld", 1, &delegations(5000)));
    scratch.zonecast(&["compile", "large", "-o", "out.zdb"]).success();
    assert_fits(&scratch, &size(&scratch, &["small", "--scale", "2.5"]), "out.zdb", 0.05);
    assert_eq!(size(&scratch, &[EXAMPLES, "--scale", "10"])["zones"], 30);
    for scale in ["0", "nan", "1e30"] {
        scratch.zonecast(&["size", "small", "--scale", scale]).exits(2);
    }
    scratch.write("bad", zone_text("tld", 1, "a A b"));
    scratch.zonecast(&["size", "bad"]).exits(1).says("bad:6");
    scratch.write("c.toml", "[[zone]]\nname = 'a.org'\nprimaries = ['127.0.0.1']");
    scratch.zonecast(&["size", "--config", "c.toml"]).success().says("not counted");
}
