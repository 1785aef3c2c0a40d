//! Files that went bad while no store had them open.

use super::{LARGE, advance, checkpoint, name, open, open_sound, put, replacement, serial};
use crate::disk::Disk;
use crate::simulated::{Fault, SimulatedDisk};
use crate::{Edit, Error, Store};

/// `large` has an image of its own and `small` is in a pack. Each has two changes in the journal.
fn fill(disk: &SimulatedDisk) -> Store {
    let store = open_sound(disk);
    let large = replacement(&store, &name("large"), 1, LARGE).metadata(b"metadata".into());
    store.commit(vec![large, replacement(&store, &name("small"), 1, 2)]).unwrap();
    checkpoint(&store);
    for (apex, serial) in [("large", 2), ("small", 2), ("large", 3), ("small", 3)] {
        advance(&store, &name(apex), serial);
    }
    store
}

fn folder() -> SimulatedDisk {
    let disk = SimulatedDisk::default();
    drop(fill(&disk));
    disk
}

fn serials(store: &Store) -> [Option<u32>; 2] {
    ["large", "small"].map(|apex| serial(store, &name(apex)))
}

fn journal(disk: &SimulatedDisk) -> String {
    disk.names_ending(".journal").pop().unwrap()
}

fn flip(disk: &SimulatedDisk, name: &str, at: impl FnOnce(usize) -> usize) {
    disk.tamper(name, |bytes| {
        let at = at(bytes.len());
        bytes[at] ^= 1;
    });
}

#[test]
fn a_damaged_image_is_set_aside_and_only_its_zones_are_lost() {
    let (disk, large) = (folder(), name("large"));
    open_sound(&disk).commit(vec![Edit::new(&large).has_updates(true)]).unwrap();
    let image = disk.names_ending(".zdb").remove(0);
    flip(&disk, &image, |len| len / 2);

    let (store, damage) = open(&disk).unwrap();
    let [damage] = &damage[..] else { panic!("{damage:?}") };
    assert!(damage.file.ends_with(&image));
    let lost: Vec<_> = damage.zones.iter().map(|zone| (&zone.apex, zone.had_updates)).collect();
    assert_eq!(lost, [(&large, true)]);
    assert_eq!(disk.names_ending(".damaged"), [image + ".damaged"]);
    assert_eq!(serial(&store, &name("small")), Some(3));

    checkpoint(&store);
    drop(store);
    let store = open_sound(&disk);
    let entry = store.get(&large).unwrap();
    assert!(entry.is_damaged && entry.has_updates && entry.version.is_none());
    assert_eq!(entry.metadata, b"metadata");
    put(&store, &large, 4, LARGE);
    assert!(!store.get(&large).unwrap().is_damaged);
}

#[test]
fn a_damaged_manifest_starts_afresh_unless_updates_would_be_lost() {
    let disk = folder();
    open_sound(&disk).protect().unwrap();
    flip(&disk, "manifest", |len| len / 2);
    let before = disk.contents();
    assert!(matches!(open(&disk), Err(Error::Irreplaceable { .. })));
    assert_eq!(disk.contents(), before);

    disk.remove("irreplaceable").unwrap();
    let (store, damage) = open(&disk).unwrap();
    assert_eq!((store.entries().count(), damage.len()), (0, 1));
    assert_eq!(disk.names_ending(".damaged").len(), before.len() - 2);
}

#[test]
fn damage_inside_the_journal_is_not_taken_for_a_torn_end() {
    let disk = folder();
    open_sound(&disk).protect().unwrap();
    flip(&disk, &disk.names_ending(".journal").pop().unwrap(), |len| len * 5 / 8);
    assert!(matches!(open(&disk), Err(Error::Irreplaceable { .. })));

    disk.remove("irreplaceable").unwrap();
    let (store, damage) = open(&disk).unwrap();
    assert_eq!((serial(&store, &name("large")), damage.len()), (Some(2), 1));
    advance(&store, &name("large"), 3);
    drop(store);
    assert_eq!(serial(&open_sound(&disk), &name("large")), Some(3));
}

#[test]
fn a_newer_format_is_refused_and_left_untouched() {
    for (suffix, version) in [("manifest", 8), (".journal", 8), (".zdb", 12)] {
        let disk = folder();
        disk.tamper(&disk.names_ending(suffix).pop().unwrap(), |bytes| {
            bytes[version] += 2;
            // Another version comes with other checksums, or other contents.
            bytes[16] ^= 1;
        });
        let before = disk.contents();
        assert!(matches!(open(&disk), Err(Error::Newer(_))), "{suffix}");
        assert_eq!(disk.contents(), before);
    }
}

#[test]
fn a_flipped_bit_in_a_version_is_damage_and_no_newer_format() {
    let sound = folder();
    for (suffix, version) in [("manifest", 8), (".journal", 8), (".zdb", 12)] {
        for bit in 0..32 {
            let (disk, file) = (sound.after_kill(), sound.names_ending(suffix).pop().unwrap());
            disk.tamper(&file, |bytes| bytes[version + bit / 8] ^= 1 << (bit % 8));
            let (_, damage) = open(&disk).unwrap();
            assert!(damage[0].file.ends_with(&file), "{damage:?}");
            assert_eq!(damage[0].cause, "its version field is corrupt");
        }
    }
}

#[test]
fn after_a_clean_stop_no_flipped_cut_or_missing_file_goes_unnoticed() {
    let (sound, mut random) = (folder(), fastrand::Rng::with_seed(1));
    let files: Vec<_> = sound.contents().into_iter().filter(|file| !file.1.is_empty()).collect();
    assert_eq!(files.len(), 4, "the manifest, the journal, an image and a pack");
    for round in 0..300 {
        let disk = sound.after_kill();
        let (file, _) = random.choice(&files).unwrap();
        match round % 10 {
            0 => disk.remove(file).unwrap(),
            1 => disk.tamper(file, |bytes| bytes.truncate(random.usize(..bytes.len()))),
            _ => flip(&disk, file, |len| random.usize(..len)),
        }
        let (store, damage) = open(&disk).unwrap();
        assert!(damage.iter().any(|damage| damage.file.ends_with(file)), "{file}: {damage:?}");
        put(&store, &name("large"), 9, LARGE);
        checkpoint(&store);
        drop(store);
        assert_eq!(serial(&open_sound(&disk), &name("large")), Some(9));
    }
}

#[test]
fn a_journal_that_is_cut_or_zeroed_anywhere_is_damage_after_a_clean_stop_or_in_a_backup() {
    let (stopped, backup) = (SimulatedDisk::default(), SimulatedDisk::default());
    let store = fill(&stopped);
    store.protect().unwrap();
    store.shared().copy_to(&backup, || Ok(())).unwrap();
    drop(store);
    for sound in [stopped, backup] {
        let file = journal(&sound);
        let bytes = &sound.contents()[&file];
        for at in 0..=bytes.iter().rposition(|&byte| byte != 0).unwrap() {
            for len in [at, bytes.len()] {
                let disk = sound.after_kill();
                disk.tamper(&file, |bytes| {
                    bytes.truncate(at);
                    bytes.resize(len, 0);
                });
                assert!(matches!(open(&disk), Err(Error::Irreplaceable { .. })), "{at} of {len}");
            }
        }
    }
}

#[test]
fn after_a_crash_only_the_last_frame_can_pass_for_a_torn_write() {
    let running = SimulatedDisk::default();
    let store = fill(&running);
    let (file, last_frame) = (journal(&running), running.contents()[&journal(&running)].len());
    advance(&store, &name("small"), 4);
    for at in (0..running.contents()[&file].len()).step_by(7) {
        let disk = running.after_kill();
        flip(&disk, &file, |_| at);
        let (store, damage) = open(&disk).unwrap();
        assert_eq!(damage.is_empty(), at >= last_frame, "byte {at}");
        assert!(at < last_frame || serials(&store) == [Some(3); 2]);
    }
}

#[test]
fn a_clean_stop_guards_its_commits_through_later_crashes_until_a_checkpoint() {
    let disk = folder();
    let stopped_len = disk.contents()[&journal(&disk)].len();
    let store = open_sound(&disk);
    advance(&store, &name("small"), 4);
    for (len, is_damaged) in [(stopped_len + 1, false), (stopped_len - 1, true)] {
        let crashed = disk.after_kill();
        crashed.tamper(&journal(&crashed), |bytes| bytes.truncate(len));
        let (store, damage) = open(&crashed).unwrap();
        assert_eq!(!damage.is_empty(), is_damaged);
        // The loss is reported once, although the frames are numbered from lower down again.
        assert_eq!(serials(&open_sound(&crashed.after_kill())), serials(&store));
    }
    checkpoint(&store);
    assert_eq!(serials(&open_sound(&disk.after_kill())), [Some(3), Some(4)]);
}

#[test]
fn a_stop_on_a_full_disk_unlocks_the_folder_and_loses_nothing() {
    let disk = SimulatedDisk::default();
    let store = fill(&disk);
    disk.inject(0, Fault::Full);
    drop(store);
    assert_eq!(serials(&open_sound(&disk)), [Some(3); 2]);
}
