//! A state folder opens or is refused, even if its journal's checksums miss the damage.
#![no_main]

use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use store::{Damage, Edit, Folder, HistoryOptions, Store, Timers, Tuning};
use wire::{Name, ZoneName};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};
use zone::{Changeset, ZoneRead};
use zonecast_fuzz::{ZONES, damage, read_all};

/// As `docs/state-folder.md` lays a segment out.
const SALT_AT: usize = 12;
const HEADER_LEN: usize = 28;
const FRAME_HEADER_LEN: usize = 40;

/// The files of a store that is still running, so that its commits are in the journal.
static FILES: LazyLock<Vec<(OsString, Vec<u8>)>> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    let (store, _) = open(folder.path()).unwrap();
    let why = || HistoryOptions { cause: "file", author: None, history_size: 1 << 20, time: 0 };
    for zone in &*ZONES {
        let (old, mut new) = (zone.soa().unwrap(), zone.soa().unwrap());
        let serial_end = new.rdata.len() - 17;
        new.rdata[serial_end] ^= 1;
        let change = Changeset { removed: vec![old], added: vec![new] };
        let edit = || Edit::new(&ZoneName::plain(zone.apex()));
        store.commit(vec![edit().replace(store.stage(zone).unwrap(), why())]).unwrap();
        store.commit(vec![edit().change(vec![change], why()).metadata(vec![1])]).unwrap();
    }
    let [replaced, noted] = [&ZONES[0], &ZONES[1]];
    let edit =
        Edit::new(&ZoneName::plain(replaced.apex())).replace(store.stage(replaced).unwrap(), why());
    store.commit(vec![edit.timers(Timers { refreshed_at: 1, expires_at: 2 })]).unwrap();
    store
        .commit(vec![
            Edit::new(&ZoneName::plain(Name::ROOT)).clear(),
            Edit::new(&ZoneName::plain(noted.apex())).metadata(vec![2]),
        ])
        .unwrap();
    let entries = fs::read_dir(folder.path()).unwrap().map(Result::unwrap);
    entries.filter_map(|entry| Some((entry.file_name(), fs::read(entry.path()).ok()?))).collect()
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let folder = tempfile::tempdir().unwrap();
    for (name, mut bytes) in FILES.clone() {
        if name.as_encoded_bytes().ends_with(b".journal") && bytes.len() > HEADER_LEN {
            let intact = bytes.clone();
            damage(&mut bytes[HEADER_LEN..], input);
            mend_checksums(&mut bytes, &intact);
        }
        fs::write(folder.path().join(name), bytes).unwrap();
    }
    let Ok((store, _)) = open(folder.path()) else { return };
    for entry in store.entries() {
        entry.version.iter().for_each(read_all);
        for step in store.history(&entry.apex) {
            _ = store.version_at(&entry.apex, step.sequence);
            _ = store.changes_since(&entry.apex, step.serial);
        }
    }
});

fn open(path: &Path) -> Result<(Store, Vec<Damage>), store::Error> {
    Store::open(Arc::new(Folder::create(path)?), Tuning::default())
}

/// Each frame of [`FILES`] has at most one blob, whose checksum stands among its operations.
fn mend_checksums(segment: &mut [u8], intact: &[u8]) -> Option<()> {
    let word = |bytes: &[u8], at: usize| Some(u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
    let salt = word(segment, SALT_AT)?;
    let (mut rest, mut intact) = (&mut segment[HEADER_LEN..], &intact[HEADER_LEN..]);
    loop {
        let (header, after) = rest.split_at_mut_checked(FRAME_HEADER_LEN)?;
        let blob_len = word(header, 8)? as usize;
        let len = blob_len.checked_add(word(header, 16)? as usize)?;
        let body;
        (body, rest) = after.split_at_mut_checked(len)?;
        let (blob, operations) = body.split_at_mut(blob_len);
        let stale = xxh3_64(&intact[FRAME_HEADER_LEN..][..blob_len]).to_le_bytes();
        if let Some(at) = operations.windows(8).position(|bytes| bytes == stale) {
            operations[at..][..8].copy_from_slice(&xxh3_64(blob).to_le_bytes());
        }
        intact = &intact[FRAME_HEADER_LEN + len..];
        header[24..32].copy_from_slice(&xxh3_64(body).to_le_bytes());
        let checksum = xxh3_64_with_seed(&header[..32], salt);
        header[32..].copy_from_slice(&checksum.to_le_bytes());
    }
}
