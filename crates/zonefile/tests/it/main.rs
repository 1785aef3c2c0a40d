//! Zone text through the crate's public face.

mod syntax;

use zonecast_zonefile as zonefile;

/// The records of `text` under `example.org`, printed with single spaces.
#[track_caller]
fn lines(text: &str) -> Vec<String> {
    let records = zonefile::records("example.org", text);
    records.iter().map(|record| zonefile::to_text(record.view()).replace('\t', " ")).collect()
}
