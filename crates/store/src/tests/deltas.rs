//! Deltas: what they save, their damage, and the way back to format 1.

use std::sync::Arc;

use budget::Build;
use wire::ZoneName;
use zone::Changeset;

use super::{WHY, advance, host, name, open, open_sound, put, records, serial, soa, write_delta};
use crate::simulated::SimulatedDisk;
use crate::{BaseContent, Edit, Store, Tuning};

const HOSTS: u32 = 300;

fn with_deltas(disk: &SimulatedDisk, apex: &ZoneName) -> Store {
    let store = open_sound(disk);
    put(&store, apex, 1, HOSTS);
    for serials in [2..40, 40..42] {
        serials.for_each(|serial| advance(&store, apex, serial));
        assert!(write_delta(&store, apex).unwrap());
    }
    advance(&store, apex, 42);
    assert_eq!(disk.names_ending(".delta").len(), 2);
    store
}

fn format(store: &Store) -> u32 {
    store.shared().state.read().manifest.version
}

#[test]
fn a_stream_of_changes_writes_about_as_much_in_a_zone_of_eight_times_the_size() {
    let [small, large] = [1500, 12_000].map(|hosts| {
        let (disk, apex) = (SimulatedDisk::default(), name("test"));
        let tuning = Tuning { merge_share: 2, max_overlay: 8 << 10, ..Tuning::TINY };
        let (store, _) = Store::open(Arc::new(disk.clone()), tuning).unwrap();
        put(&store, &apex, 1, hosts);
        let (before, mut random) = (disk.machine().bytes_written, fastrand::Rng::with_seed(1));
        for serial in 2..200 {
            let mut added = Vec::from_iter((0..40).map(|_| host(&apex, random.u32(..hosts))));
            added.iter_mut().for_each(|record| record.ttl = serial);
            added.push(soa(&apex, serial));
            let change = Changeset { removed: vec![soa(&apex, serial - 1)], added };
            let why = crate::HistoryOptions { history_size: 0, ..WHY };
            store.commit(vec![Edit::new(&apex).change(vec![change], why)]).unwrap();
            store.merge_if_due(&|_| Box::new(budget::Build::unwatched())).unwrap();
            assert!(
                store.figures().overlay_bytes < 20 << 10 && disk.names_ending(".delta").len() < 5
            );
        }
        assert!(store.figures().merges > 0);
        disk.machine().bytes_written - before
    });
    assert!(large < small * 2, "{small} and {large} bytes");
}

#[test]
fn a_downgrade_keeps_every_version_and_leaves_no_delta() {
    let (disk, apex, other) = (SimulatedDisk::default(), name("test"), name("other"));
    let store = with_deltas(&disk, &apex);
    store.commit(vec![Edit::new(&apex).keep_base(7, BaseContent::Current)]).unwrap();
    put(&store, &apex, 50, HOSTS);
    put(&store, &other, 1, HOSTS);
    advance(&store, &other, 2);
    assert!(write_delta(&store, &other).unwrap());
    let all = |store: &Store| {
        let steps = store.history(&apex).into_iter();
        let earlier = steps.map(|step| store.version_at(&apex, step.sequence).unwrap().unwrap());
        let rest = [store.base(7).unwrap(), store.get(&other).unwrap().version.unwrap()];
        Vec::from_iter(earlier.chain(rest).map(|version| records(&version)))
    };
    let before = all(&store);
    assert_eq!(format(&store), 2);
    assert!(
        store.downgrade(Build::unwatched()).unwrap()
            && !store.downgrade(Build::unwatched()).unwrap()
    );
    assert!(disk.names_ending(".delta").is_empty() && all(&store) == before);
    drop(store);

    let store = open_sound(&disk);
    assert!(format(&store) == 1 && all(&store) == before);
    let why = crate::HistoryOptions { history_size: 0, ..WHY };
    store.commit(vec![Edit::new(&apex).change(vec![super::step_to(&apex, 51)], why)]).unwrap();
    assert_eq!(store.history(&apex).len(), 1);
}

#[test]
fn a_damaged_delta_loses_its_zone_alone() {
    let (disk, apex, other) = (SimulatedDisk::default(), name("test"), name("other"));
    put(&with_deltas(&disk, &apex), &other, 1, 2);
    disk.tamper(&disk.names_ending(".delta")[0], |bytes| bytes[100] ^= 1);
    let (store, damage) = open(&disk).unwrap();
    assert_eq!((damage.len(), &damage[0].zones[0].apex), (1, &apex));
    assert_eq!((serial(&store, &apex), serial(&store, &other)), (None, Some(1)));
}
