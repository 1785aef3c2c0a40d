//! Reads all that a state folder of format 1 holds. The test is here, and not in the store, since
//! only here can the metadata be decoded.

use std::fmt::{self, Write};
use std::sync::Arc;

use store::{Entry, Folder, Store, Tuning};
use testkit::format_1;
use wire::Record;
use xxhash_rust::xxh3::xxh3_64;
use zone::{Changeset, Zone};

use crate::metadata::ZoneMetadata;

#[test]
fn every_zone_with_its_metadata_and_version_is_read() {
    let scratch = format_1::copy();
    let folder = Arc::new(Folder::create(&scratch.join("state")).unwrap());
    let (store, damage) = Store::open(folder, Tuning::default()).unwrap();
    assert!(damage.is_empty(), "{damage:?}");
    let mut text = String::new();
    for entry in store.entries() {
        describe_head(&entry, &mut text).unwrap();
        describe_history(&store, &entry, &mut text).unwrap();
    }
    format_1::assert_holds("state.txt", &text);
}

/// The fixture has no zone that is large enough to stop in the middle of a renewal.
#[test]
fn metadata_from_the_middle_of_a_renewal_is_read() {
    let metadata = ZoneMetadata::decode(b"\x01\0\0\0\0\0\0\0\0\0\x01\x02\x01\x02a.\x04\x06\0");
    let pass = "Pass { resume: a., horizon: Time(2), earliest: Time(3) }";
    let renewal = format!("On(Renewal {{ earliest: Time(1), pass: Some({pass}) }})");
    assert_eq!(format!("{:?}", metadata.unwrap().signing), renewal);
}

fn describe_head(entry: &Entry, out: &mut String) -> fmt::Result {
    let Entry { apex, timers, has_updates, is_damaged, .. } = entry;
    writeln!(out, "== {apex}\nupdates {has_updates}, damaged {is_damaged}, timers {timers:?}")?;
    writeln!(out, "{:?}", ZoneMetadata::decode(&entry.metadata).unwrap())?;
    entry.version.iter().try_for_each(|version| writeln!(out, "{:?}", version.tally()))
}

/// Shows each version by how it differs from the one before, and the first one whole.
fn describe_history(store: &Store, entry: &Entry, out: &mut String) -> fmt::Result {
    let apex = &entry.apex;
    let mut versions = Vec::new();
    for step in store.history(apex) {
        let version = store.version_at(apex, step.sequence).unwrap().unwrap();
        let ixfr = store.changes_since(apex, step.serial).unwrap();
        writeln!(out, "-- {step:?}, IXFR {:?}", ixfr.as_ref().map(Vec::len))?;
        let change = match versions.last() {
            Some(before) => Changeset::between(before, &version),
            None => Changeset::between(&Zone::from_records(apex, []), &version),
        };
        for (sign, records) in [('-', change.removed), ('+', change.added)] {
            let line = |record: &Record| {
                format!("{sign} {}\n", zonefile::to_text(record.view()).trim_end())
            };
            let lines: String = records.iter().map(line).collect();
            match records.len() {
                ..1000 => out.push_str(&lines),
                len => writeln!(
                    out,
                    "{sign} {len} lines with XXH3 {:016x}",
                    xxh3_64(lines.as_bytes())
                )?,
            }
        }
        if let Some(changes) = ixfr {
            let end = changes.iter().fold(version.clone(), |at, change| at.apply(change).unwrap());
            assert!(Changeset::between(&end, entry.version.as_ref().unwrap()).is_empty(), "{apex}");
        }
        versions.push(version);
    }
    assert_eq!(versions.is_empty(), entry.version.is_none(), "{apex}");
    Ok(())
}
