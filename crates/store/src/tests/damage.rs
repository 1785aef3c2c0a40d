//! Files that went bad while no store had them open.

use super::{LARGE, advance, checkpoint, name, open, open_sound, put, replacement, serial};
use crate::disk::Disk;
use crate::simulated::SimulatedDisk;
use crate::{Edit, Error};

/// `large` has an image of its own and `small` is in a pack. Each has two changes in the journal.
fn folder() -> SimulatedDisk {
    let disk = SimulatedDisk::default();
    let store = open_sound(&disk);
    let large = replacement(&store, &name("large"), 1, LARGE).metadata(b"metadata".into());
    store.commit(vec![large, replacement(&store, &name("small"), 1, 2)]).unwrap();
    checkpoint(&store);
    for (apex, serial) in [("large", 2), ("small", 2), ("large", 3), ("small", 3)] {
        advance(&store, &name(apex), serial);
    }
    disk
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
    assert_eq!(disk.names_ending(".damaged").len(), before.len() - 1);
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
        disk.tamper(&disk.names_ending(suffix).pop().unwrap(), |bytes| bytes[version] += 1);
        let before = disk.contents();
        assert!(matches!(open(&disk), Err(Error::Newer(_))), "{suffix}");
        assert_eq!(disk.contents(), before);
    }
}

#[test]
fn no_flipped_cut_or_missing_file_goes_unnoticed_but_the_end_of_the_journal() {
    let (sound, mut random) = (folder(), fastrand::Rng::with_seed(1));
    let journal = sound.names_ending(".journal").pop().unwrap();
    for round in 0..300 {
        let disk = sound.after_kill();
        let file = random.choice(disk.names_ending("")).unwrap();
        match round % 10 {
            0 => disk.remove(&file).unwrap(),
            1 => disk.tamper(&file, |bytes| bytes.truncate(random.usize(..bytes.len()))),
            _ => flip(&disk, &file, |len| random.usize(16..len)),
        }
        let (store, damage) = open(&disk).unwrap();
        let serials = ["large", "small"].map(|apex| serial(&store, &name(apex)));
        assert!(!damage.is_empty() || serials == [Some(3); 2] || file == journal, "{file}");
        put(&store, &name("large"), 9, LARGE);
        checkpoint(&store);
        drop(store);
        assert_eq!(serial(&open_sound(&disk), &name("large")), Some(9));
    }
}
