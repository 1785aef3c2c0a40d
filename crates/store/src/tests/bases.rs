//! Bases: what they cost, and that they are checked, counted and collected.

use std::io::Write;

use image::ImageWriter;
use zone::Zone;

use super::{LARGE, WHY, advance, checkpoint, name, open, open_sound, put, records};
use super::{replacement, step_to, zone};
use crate::bases::file_name;
use crate::simulated::{Fault, SimulatedDisk};
use crate::{BaseContent, Disk, Edit, Error, HistoryOptions, Store};

fn keep_current(store: &Store, id: u128) {
    store.commit(vec![Edit::new(&name("test")).keep_base(id, BaseContent::Current)]).unwrap();
}

fn write_base_file(disk: &SimulatedDisk, id: u128, zone: &Zone) {
    let mut writer = ImageWriter::new(disk.append(&file_name(id)).unwrap());
    writer.add(zone, &[], budget::Build::unwatched()).unwrap();
    writer.finish().unwrap();
}

#[test]
fn the_current_version_is_kept_without_a_copy_and_outlives_merges() {
    let (disk, apex) = (SimulatedDisk::default(), name("test"));
    let store = open_sound(&disk);
    put(&store, &apex, 1, 500);
    advance(&store, &apex, 2);
    let expected = records(&store.get(&apex).unwrap().version.unwrap());

    let before = disk.machine().bytes_written;
    let edit = Edit::new(&apex).change(vec![step_to(&apex, 3)], WHY);
    store.commit(vec![edit.keep_base(7, BaseContent::Current)]).unwrap();
    assert!(disk.machine().bytes_written - before < 400);

    for serial in 4..400 {
        advance(&store, &apex, serial);
        store.checkpoint_if_due().unwrap();
        store.merge_if_due(&|_| Box::new(budget::Build::unwatched())).unwrap();
    }
    assert!(store.figures().merges > 0);
    assert_eq!(store.entries().count(), 1);
    assert_eq!(records(&store.base(7).unwrap()), expected);
    assert_eq!(records(&open_sound(&disk.after_kill()).base(7).unwrap()), expected);
}

#[test]
fn a_base_that_is_kept_during_a_checkpoint_holds_on_to_the_files_that_it_empties() {
    let (disk, apex) = (SimulatedDisk::default(), name("test"));
    let store = open_sound(&disk);
    put(&store, &apex, 1, 500);
    advance(&store, &apex, 2);
    let other = store.clone();
    disk.machine().before_manifest = Some(Box::new(move || keep_current(&other, 7)));
    checkpoint(&store);
    let expected = records(&store.get(&apex).unwrap().version.unwrap());
    assert_eq!(records(&open_sound(&disk.after_kill()).base(7).unwrap()), expected);
}

#[test]
fn a_staged_base_is_not_mapped_and_its_image_goes_when_it_is_dropped() {
    let (disk, apex) = (SimulatedDisk::default(), name("test"));
    let store = open_sound(&disk);
    let staged = store.stage(&zone(&apex, 1, 0..LARGE)).unwrap();
    let mut loader = store.loader();
    for apex in ["a", "b", "c"] {
        loader.add(Edit::new(&name(apex))).unwrap();
    }
    loader.add(Edit::new(&apex).keep_base(1, BaseContent::Staged(staged)).drop_base(2)).unwrap();
    loader.finish().unwrap();
    assert!(store.shared().state.read().images.is_empty());
    checkpoint(&store);
    drop(store);

    let store = open_sound(&disk);
    assert!(store.shared().state.read().images.is_empty());
    assert_eq!(records(&store.base(1).unwrap()), records(&zone(&apex, 1, 0..LARGE)));
    store.commit(vec![Edit::delete(&apex).drop_base(1)]).unwrap();
    store.checkpoint_if_due().unwrap();
    assert!(matches!(store.base(1), Err(Error::NoBase(1))));
    assert_eq!(disk.names_ending(".zdb"), [""; 0]);
}

#[test]
fn a_damaged_base_is_reported_at_the_start() {
    let (disk, apex) = (SimulatedDisk::default(), name("test"));
    let store = open_sound(&disk);
    put(&store, &apex, 1, LARGE);
    let staged = store.stage(&zone(&apex, 2, 0..1)).unwrap();
    let edit = Edit::new(&apex).replace(staged, HistoryOptions { history_size: 0, ..WHY });
    store.commit(vec![edit.keep_base(1, BaseContent::Current)]).unwrap();
    drop(store);
    write_base_file(&disk, 2, &zone(&apex, 1, 0..3));
    for image in disk.names_ending(".zdb") {
        disk.tamper(&image, |bytes| bytes[40] ^= 1);
    }

    let (store, damage) = open(&disk).unwrap();
    assert_eq!(damage.iter().map(|damage| damage.zones.len()).collect::<Vec<_>>(), [0, 0]);
    assert!(store.base(1).is_err() && store.base(2).is_err());
    store.retain_bases(|_| true).unwrap();
    assert_eq!(disk.names_ending(".damaged").len(), 2);
    assert!(store.get(&apex).unwrap().version.is_some());
}

#[test]
fn base_files_are_read_counted_and_deleted() {
    let (disk, apex) = (SimulatedDisk::default(), name("test"));
    (1..=3).for_each(|id| write_base_file(&disk, id, &zone(&apex, id as u32, 0..3)));
    disk.append("bases/.tmp1234").unwrap().write_all(b"half").unwrap();
    let store = open_sound(&disk);
    assert_eq!(records(&store.base(2).unwrap()), records(&zone(&apex, 2, 0..3)));
    let total: usize = disk.contents().values().map(Vec::len).sum();
    assert_eq!(store.figures().disk_bytes, total as u64);

    store.retain_bases(|id| id != 1).unwrap();
    let backup = store.shared().files_in_use.read();
    store.commit(vec![Edit::new(&apex).drop_base(2)]).unwrap();
    assert_eq!(disk.list("bases").unwrap().len(), 2, "a backup may still copy the file");
    drop(backup);
    assert!(store.base(1).is_err() && store.base(2).is_err());
    store.checkpoint_if_due().unwrap();
    let names: Vec<_> = disk.list("bases").unwrap().into_iter().map(|file| file.0).collect();
    assert_eq!(names, [file_name(3)]);
}

#[test]
fn retaining_bases_writes_only_if_one_goes_and_needs_no_room() {
    let disk = SimulatedDisk::default();
    let store = open_sound(&disk);
    // These two zones sort before and after the bases.
    store.commit(["a", "test"].map(|apex| replacement(&store, &name(apex), 1, 2)).into()).unwrap();
    keep_current(&store, 1);
    checkpoint(&store);
    keep_current(&store, u128::MAX);
    keep_current(&store, 2);
    keep_current(&store, 2);
    let steps = disk.machine().steps;
    store.retain_bases(|_| true).unwrap();
    assert_eq!(disk.machine().steps, steps);

    disk.inject(0, Fault::Full);
    store.retain_bases(|_| false).unwrap();
    disk.repair();
    store.retain_bases(|id| id == 2).unwrap();
    assert_eq!([1, 2, u128::MAX].map(|id| store.base(id).is_ok()), [false, true, false]);
}
