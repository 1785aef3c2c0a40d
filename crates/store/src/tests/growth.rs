//! What work costs, counted in syncs, bytes and files.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use wire::ZoneName;
use zone::Changeset;

use super::{
    LARGE, WHY, advance, checkpoint, host, name, open_sound, put, replacement, serial, soa,
    step_to, zone,
};
use crate::simulated::{Fault, SimulatedDisk};
use crate::{Edit, HistoryOptions, Store, Timers, Tuning};

fn apexes(count: usize) -> Vec<ZoneName> {
    (0..count).map(|number| name(&format!("zone{number}"))).collect()
}

fn load(store: &Store, apexes: &[ZoneName]) {
    let mut loader = store.loader();
    apexes.iter().for_each(|apex| loader.add(replacement(store, apex, 1, 2)).unwrap());
    loader.finish().unwrap();
}

fn cost(disk: &SimulatedDisk, work: impl FnOnce()) -> (usize, usize) {
    let counts = || Some(disk.machine()).map(|machine| (machine.syncs, machine.bytes_written));
    let (syncs, bytes) = counts().unwrap();
    work();
    counts().map(|after| (after.0 - syncs, after.1 - bytes)).unwrap()
}

#[test]
fn a_change_costs_one_sync_and_a_few_bytes() {
    let (disk, apex) = (SimulatedDisk::default(), name("test"));
    let store = open_sound(&disk);
    put(&store, &apex, 1, 2000);
    let (syncs, bytes) = cost(&disk, || advance(&store, &apex, 2));
    assert!(syncs == 1 && bytes < 300, "{syncs} syncs, {bytes} bytes");
}

#[test]
fn a_load_syncs_each_pack_once_and_leaves_nothing_on_the_heap() {
    let disk = SimulatedDisk::default();
    let store = open_sound(&disk);
    let (syncs, _) = cost(&disk, || load(&store, &apexes(200)));
    let packs = disk.names_ending(".zdb").len();
    assert!(packs < 50 && syncs == packs + 3, "{syncs} syncs, {packs} packs");
    assert!(store.shared().state.read().on_heap.is_empty());
    assert_eq!(store.entries().filter(|entry| entry.version.is_some()).count(), 200);
}

#[test]
fn timers_show_at_once_and_share_one_sync() {
    let (disk, apexes) = (SimulatedDisk::default(), apexes(20));
    let (store, timers) = (open_sound(&disk), Timers { refreshed_at: 1, expires_at: 2 });
    load(&store, &apexes);
    let (syncs, _) = cost(&disk, || {
        apexes.iter().chain([&name("unknown")]).for_each(|apex| store.set_timers(apex, timers));
        assert_eq!(store.get(&apexes[0]).unwrap().timers, Some(timers));
        drop(store);
    });
    let stored: Vec<_> = open_sound(&disk).entries().map(|entry| entry.timers).collect();
    // The second sync records the clean stop.
    assert_eq!((syncs, stored), (2, vec![Some(timers); 20]));
}

#[test]
fn half_dead_packs_are_rewritten_and_their_zones_reported() {
    let (disk, apexes) = (SimulatedDisk::default(), apexes(60));
    let store = open_sound(&disk);
    load(&store, &apexes);
    let before = store.figures().disk_bytes;
    let to_compact = apexes.iter().enumerate().filter(|(index, _)| index % 6 > 0);
    store.commit(to_compact.map(|(_, apex)| Edit::delete(apex)).collect()).unwrap();
    checkpoint(&store);
    assert!(store.figures().disk_bytes < before / 4);
    assert_eq!(store.take_moved().len(), 10);
    assert_eq!(store.entries().filter(|entry| entry.version.is_some()).count(), 10);
}

#[test]
fn disk_files_and_heap_level_off_under_steady_changes() {
    let (disk, mut apexes) = (SimulatedDisk::default(), apexes(3));
    let store = open_sound(&disk);
    load(&store, &apexes);
    apexes.push(name("large"));
    put(&store, &apexes[3], 1, LARGE);
    let mut peaks = [[0; 3]; 3];
    for serial in 2..300 {
        let swap = |apex: &ZoneName| {
            let removed = vec![soa(apex, serial - 1), host(apex, serial % 2)];
            let mut added = vec![soa(apex, serial), host(apex, serial % 2)];
            added[1].ttl = serial;
            let why = HistoryOptions { history_size: 2000, ..WHY };
            Edit::new(apex).change(vec![Changeset { removed, added }], why)
        };
        store.commit(apexes.iter().map(swap).collect()).unwrap();
        store.merge_if_due(&|_| Box::new(budget::Build::unwatched())).unwrap();
        let (figures, files) = (store.figures(), disk.names_ending("").len() as u64);
        let now = [figures.disk_bytes, figures.overlay_bytes, files];
        let peaks = &mut peaks[serial as usize / 100];
        *peaks = std::array::from_fn(|index| peaks[index].max(now[index]));
    }
    assert!(store.figures().merges > 10);
    assert!((0..3).all(|index| peaks[2][index] <= peaks[1][index] * 11 / 10), "{peaks:?}");
}

/// Changes every zone, in twenty commits with a chance of a checkpoint after each.
fn change_all(store: &Store, apexes: &[ZoneName]) -> usize {
    let mut checkpoints = 0;
    for batch in apexes.chunks(apexes.len() / 20) {
        let edit = |apex: &ZoneName| {
            let (before, change) = (store.get(apex).unwrap().version.unwrap(), step_to(apex, 2));
            let after = before.apply(&change).unwrap();
            Edit::new(apex).change(vec![change], WHY).with_versions(before, after)
        };
        store.commit(batch.iter().map(edit).collect()).unwrap();
        store.checkpoint_if_due().unwrap();
        checkpoints += usize::from(store.figures().journal_bytes == 0);
    }
    checkpoints
}

#[test]
fn a_change_to_every_zone_costs_the_same_for_each_however_many_there_are() {
    let [few, many] = [200, 800].map(|count| {
        let (disk, apexes) = (SimulatedDisk::default(), apexes(count));
        let tuning = Tuning { pack: 1 << 20, ..Tuning::TINY };
        let (store, _) = Store::open(Arc::new(disk.clone()), tuning).unwrap();
        let mut loader = store.loader();
        for apex in &apexes {
            loader.add(replacement(&store, apex, 1, 2).metadata(vec![0; 100])).unwrap();
        }
        loader.finish().unwrap();
        let mut checkpoints = 0;
        let (_, bytes) = cost(&disk, || checkpoints = change_all(&store, &apexes));
        assert!((1..=3).contains(&checkpoints), "{checkpoints} checkpoints");
        assert!(disk.machine().reads < 20, "a file was opened for each blob");
        bytes / count
    });
    assert!(many <= few * 11 / 10 && many < 2000, "{few} and {many} bytes for each zone");
}

#[test]
fn a_small_zone_that_changes_during_a_checkpoint_is_not_built_again() {
    let (disk, apex) = (SimulatedDisk::default(), name("test"));
    let store = open_sound(&disk);
    put(&store, &apex, 1, 2);
    let ((sender, changed), other) = (mpsc::channel(), store.clone());
    disk.machine().before_manifest = Some(Box::new(move || {
        advance(&other, &name("test"), 2);
        sender.send(other.get(&name("test")).unwrap().version.unwrap()).unwrap();
    }));
    checkpoint(&store);
    assert!(store.get(&apex).unwrap().version.unwrap().is_same(&changed.recv().unwrap()));
}

#[test]
fn a_commit_goes_through_while_an_image_is_staged_or_merged() {
    let (disk, large, small) = (SimulatedDisk::default(), name("large"), name("small"));
    let store = open_sound(&disk);
    put(&store, &small, 1, 2);
    let commit_before_the_next_write = |serial| {
        let (store, small, (sender, done)) = (store.clone(), small.clone(), mpsc::channel());
        disk.machine().before_write = Some(Box::new(move || {
            std::thread::spawn(move || {
                advance(&store, &small, serial);
                sender.send(())
            });
            done.recv_timeout(Duration::from_secs(60)).expect("the commit waits for the image");
        }));
    };
    commit_before_the_next_write(2);
    let staged = store.stage(&zone(&large, 1, 0..LARGE)).unwrap();
    store.commit(vec![Edit::new(&large).replace(staged, WHY)]).unwrap();
    (2..40).for_each(|serial| advance(&store, &large, serial));
    commit_before_the_next_write(3);
    store.merge_if_due(&|_| Box::new(budget::Build::unwatched())).unwrap();
    assert_eq!((serial(&store, &small), store.figures().merges), (Some(3), 1));
}

#[test]
fn after_a_failed_checkpoint_the_next_call_leaves_the_disk_alone() {
    let (disk, apex) = (SimulatedDisk::default(), name("test"));
    let store = open_sound(&disk);
    put(&store, &apex, 1, 2);
    (2..40).for_each(|serial| advance(&store, &apex, serial));
    disk.inject(0, Fault::Errors(1));
    assert!(store.checkpoint_if_due().is_err());
    assert_eq!(cost(&disk, || store.checkpoint_if_due().unwrap()), (0, 0));
    store.checkpoint_if_due().unwrap();
    assert_eq!(store.figures().journal_bytes, 0);
}

#[test]
fn changes_of_many_threads_to_one_zone_all_arrive_through_checkpoints() {
    let (disk, apex) = (SimulatedDisk::default(), name("test"));
    let store = open_sound(&disk);
    put(&store, &apex, 1, 0);
    std::thread::scope(|scope| {
        for thread in 0..4 {
            let (store, apex) = (&store, &apex);
            scope.spawn(move || {
                for number in 0..15 {
                    let added = vec![host(apex, thread * 100 + number)];
                    let change = vec![Changeset { removed: vec![], added }];
                    store.commit(vec![Edit::new(apex).change(change, WHY)]).unwrap();
                }
            });
        }
        (0..10).for_each(|_| checkpoint(&store));
    });
    let count = |store: &Store| store.get(&apex).unwrap().version.unwrap().tally().records;
    assert_eq!((count(&store), serial(&store, &apex)), (61, Some(1)));
    assert_eq!(count(&open_sound(&disk.after_kill())), 61);
}
