//! Zone text through the crate's public face.

mod bad_input;
mod corpus;
mod files;
mod slips;
mod syntax;
mod types;

use testkit::Scratch;
use wire::NameBuf;
use zone::{Findings, Severity, Zone};
use zonecast_zonefile::{self as zonefile, Options, Origin, Parsed};

const HEAD: &str = "$TTL 300\n@ SOA ns admin 1 2 3 4 5\n";

/// The records of `text` under `example.org`, printed with single spaces.
#[track_caller]
fn lines(text: &str) -> Vec<String> {
    let records = zonefile::records("example.org", text);
    records.iter().map(|record| zonefile::to_text(record.view()).replace('\t', " ")).collect()
}

/// Reads `text` as the file `main` of the zone `example.org`.
fn read_in(scratch: &Scratch, text: impl AsRef<[u8]>, options: Options<'_>) -> Parsed {
    let origin = name("example.org");
    zonefile::read(
        &scratch.write("main", text),
        &Options { origin: Origin::Binding(&origin), ..options },
    )
}

fn read(text: impl AsRef<[u8]>) -> Parsed {
    read_in(&Scratch::new(), text, Options::default())
}

/// Every record but the SOA, shortened: `www 300 A 192.0.2.1`.
#[track_caller]
fn contents(parsed: &Parsed) -> Vec<String> {
    let zone = parsed.zone.as_ref().unwrap_or_else(|_| panic!("{:#?}", parsed.findings));
    let shorten =
        |line: &str| line.replace(".example.org.", "").replace("\tIN", "").replace('\t', " ");
    dump(zone).lines().skip(1).map(shorten).collect()
}

fn dump(zone: &Zone) -> String {
    let mut text = Vec::new();
    zonefile::write_zone(zone, &mut text).unwrap();
    String::from_utf8(text).unwrap()
}

/// Each as `line: message`.
fn listed(findings: &Findings, severity: Severity) -> Vec<String> {
    let of_kind = findings.kept().iter().filter(|finding| finding.severity == severity);
    of_kind.map(|finding| format!("{}: {}", finding.place.line, finding.message)).collect()
}

fn errors(parsed: &Parsed) -> Vec<String> {
    assert_eq!(parsed.zone.is_err(), parsed.findings.has_errors());
    listed(&parsed.findings, Severity::Error)
}

fn warnings(parsed: &Parsed) -> Vec<String> {
    listed(&parsed.findings, Severity::Warning)
}

fn name(text: &str) -> NameBuf {
    text.parse().unwrap()
}
