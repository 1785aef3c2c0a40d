//! The store on the real file system, with its threads.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use image::ImageWriter;
use zone::{Changeset, ZoneRead};

use super::{WHY, advance, checkpoint, host, name, put, records, serial, zone};
use crate::record::Blob;
use crate::{Damage, Edit, Error, Folder, Store, Tuning};

fn try_open(path: &Path) -> Result<(Store, Vec<Damage>), Error> {
    Store::open(Arc::new(Folder::create(path)?), Tuning::default())
}

fn open(path: &Path) -> Store {
    let (store, damage) = try_open(path).unwrap();
    assert!(damage.is_empty(), "{damage:?}");
    store
}

#[test]
fn another_store_takes_over_a_released_folder_and_can_give_it_back() {
    let (folder, apex) = (tempfile::tempdir().unwrap(), name("test"));
    let old = open(folder.path());
    put(&old, &apex, 1, 3);
    checkpoint(&old);
    let staged = old.shared().stream(&zone(&apex, 9, 0..1), budget::Build::unwatched()).unwrap();
    assert!(matches!(try_open(folder.path()), Err(Error::Locked(_))));

    old.release();
    assert!(matches!(old.commit(vec![Edit::new(&apex)]), Err(Error::Released)));
    let new = open(folder.path());
    advance(&new, &apex, 2);
    checkpoint(&new);
    assert_eq!(records(&old.get(&apex).unwrap().version.unwrap()), records(&zone(&apex, 1, 0..3)));
    assert!(matches!(old.reacquire(), Err(Error::Locked(_))));

    drop(new);
    old.reacquire().unwrap();
    // The other store has deleted the staged image.
    assert!(matches!(
        old.commit(vec![Edit::new(&apex).replace(staged, WHY)]),
        Err(Error::Released)
    ));
    advance(&old, &apex, 3);
}

#[test]
fn an_adopted_image_is_a_copy_and_half_of_one_is_refused() {
    let (folder, apex) = (tempfile::tempdir().unwrap(), name("b"));
    let (path, store) = (folder.path().join("in.zdb"), open(&folder.path().join("state")));
    let mut writer = ImageWriter::new(File::create(&path).unwrap());
    ["a", "b"].iter().for_each(|apex| {
        writer.add(&zone(&name(apex), 1, 0..9), &[], budget::Build::unwatched()).unwrap()
    });
    let file = writer.finish().unwrap();
    let edit = |zone: crate::Staged| {
        Edit::new(&wire::ZoneName::plain(zone.version().apex())).replace(zone, WHY)
    };
    store.commit(store.adopt(&path).unwrap().into_iter().map(edit).collect()).unwrap();

    let before = store.figures().disk_bytes;
    file.set_len(file.metadata().unwrap().len() / 2).unwrap();
    assert!(matches!(store.adopt(&path), Err(Error::Damaged { file, .. }) if file == path));
    assert_eq!(
        records(&store.get(&apex).unwrap().version.unwrap()),
        records(&zone(&apex, 1, 0..9))
    );
    assert_eq!(store.figures().disk_bytes, before);
}

#[test]
fn a_backup_holds_the_keys_and_overwrites_nothing() {
    let (folder, apex) = (tempfile::tempdir().unwrap(), name("test"));
    let (state, copy) = (folder.path().join("state"), folder.path().join("backups/monday"));
    let store = open(&state);
    put(&store, &apex, 1, 3);
    fs::create_dir(state.join("keys")).unwrap();
    let key = File::create(state.join("keys/k.private")).unwrap();
    key.set_permissions(PermissionsExt::from_mode(0o600)).unwrap();

    store.backup(&copy, || Ok(())).unwrap();
    advance(&store, &apex, 2);
    assert!(matches!(store.backup(&copy, || Ok(())), Err(Error::BackupFolder(_))));
    assert!(matches!(store.backup(&state.join("inside"), || Ok(())), Err(Error::BackupFolder(_))));
    assert!(!state.join("inside").exists());
    assert_eq!(serial(&open(&copy), &apex), Some(1));
    let mode = fs::metadata(copy.join("keys/k.private")).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);
}

#[test]
fn a_grown_overlay_is_merged_when_due_and_reported() {
    let (folder, apex) = (tempfile::tempdir().unwrap(), name("test"));
    let store = open(folder.path());
    put(&store, &apex, 1, 0);
    let bulky = |number| {
        let (rtype, rdata) = (wire::Rtype(999), vec![number as u8; 60_000].into());
        wire::Record { rtype, rdata, ..host(&apex, number) }
    };
    for hosts in [0..20, 20..40] {
        let change = Changeset { removed: vec![], added: hosts.map(bulky).collect() };
        store.commit(vec![Edit::new(&apex).change(vec![change], WHY)]).unwrap();
        store.merge_if_due(&|_| Box::new(budget::Build::unwatched())).unwrap();
        assert_eq!(store.take_moved(), std::slice::from_ref(&apex));
    }
    let version = store.get(&apex).unwrap().version.unwrap();
    assert_eq!((version.tally().records, version.heap_bytes()), (41, 0));
}

#[test]
fn a_blob_that_claims_more_than_its_file_is_damage() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path());
    let disk = &*store.shared().disk;
    let (file, _) = disk.files().unwrap()[0];
    for (offset, len) in [(0, 1 << 60), (2, u64::MAX)] {
        let blob = Blob { file, offset, len, checksum: [0; 8] };
        assert!(matches!(blob.read(disk), Err(Error::Damaged { .. })));
    }
}
