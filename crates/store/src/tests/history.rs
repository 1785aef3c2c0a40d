//! What history keeps, and what it gives out.

use wire::Serial;
use zone::Changeset;

use super::{LARGE, WHY, advance, checkpoint, host, name, open_sound, put, records, serial};
use super::{soa, step_to, zone};
use crate::simulated::SimulatedDisk;
use crate::{Edit, Error, HistoryOptions, Store};

fn serials(store: &Store) -> Vec<u32> {
    store.history(&name("test")).iter().map(|step| step.serial.0).collect()
}

#[test]
fn changes_since_a_serial_survive_a_restart_and_end_at_a_replacement() {
    let (disk, apex) = (SimulatedDisk::default(), name("test"));
    let store = open_sound(&disk);
    put(&store, &apex, 1, 3);
    put(&store, &apex, 2, 4);
    (3..=4).for_each(|serial| advance(&store, &apex, serial));
    checkpoint(&store);
    drop(store);

    let store = open_sound(&disk);
    let since = |serial| store.changes_since(&name("TEST"), Serial(serial)).unwrap();
    assert_eq!(since(2), Some(vec![step_to(&apex, 3), step_to(&apex, 4)]));
    assert_eq!((since(4), since(1), since(7)), (Some(vec![]), None, None));
    let last = store.history(&apex).pop().unwrap();
    assert_eq!((&*last.cause, last.previous_serial), ("test", Some(Serial(3))));
    assert_eq!((last.records, last.change), (7, Some((1, 2))));
}

#[test]
fn a_serial_that_stood_for_two_contents_gives_no_changes() {
    let (store, apex) = (open_sound(&SimulatedDisk::default()), name("test"));
    put(&store, &apex, 1, 3);
    advance(&store, &apex, 2);
    let same_serial = Changeset { removed: vec![], added: vec![host(&apex, 9)] };
    store.commit(vec![Edit::new(&apex).change(vec![same_serial], WHY)]).unwrap();
    (3..=4).for_each(|serial| advance(&store, &apex, serial));
    let count = |serial| store.changes_since(&apex, Serial(serial)).unwrap().map(|all| all.len());
    assert_eq!([1, 2, 3].map(count), [None, None, Some(1)]);
}

#[test]
fn history_is_bounded_but_keeps_a_way_back_across_the_last_replacement() {
    let (store, apex) = (open_sound(&SimulatedDisk::default()), name("test"));
    let why = HistoryOptions { history_size: 600, ..WHY };
    for serial in 1..=3 {
        let staged = store.stage(&zone(&apex, serial, 0..LARGE + serial)).unwrap();
        store.commit(vec![Edit::new(&apex).replace(staged, why)]).unwrap();
    }
    let change = |serial, why| {
        store.commit(vec![Edit::new(&apex).change(vec![step_to(&apex, serial)], why)]).unwrap();
        checkpoint(&store);
    };
    change(4, why);
    assert_eq!(serials(&store), [2, 3, 4]);
    let oldest = store.version_at(&apex, store.history(&apex)[0].sequence).unwrap().unwrap();
    assert_eq!(records(&oldest), records(&zone(&apex, 2, 0..LARGE + 2)));
    (5..=9).for_each(|serial| change(serial, why));
    assert_eq!(serials(&store), [7, 8, 9]);
    change(10, HistoryOptions { history_size: 0, ..WHY });
    assert_eq!(serials(&store), [10]);
}

#[test]
fn a_commit_with_one_bad_edit_stores_nothing() {
    let (store, apex) = (open_sound(&SimulatedDisk::default()), name("test"));
    put(&store, &apex, 1, 3);
    let commit = |edit| store.commit(vec![Edit::new(&name("other")), edit]).unwrap_err();
    let change = |changes| Edit::new(&apex).change(changes, WHY);
    assert!(matches!(commit(change(vec![step_to(&apex, 2), step_to(&apex, 7)])), Error::Change(_)));
    let no_soa = Changeset { removed: vec![soa(&apex, 1)], added: vec![] };
    assert!(matches!(commit(change(vec![no_soa])), Error::NoSoa(_)));
    assert!(matches!(commit(Edit::new(&name("OTHER"))), Error::Twice(_)));
    assert!(matches!(commit(Edit::new(&name("new")).change(vec![], WHY)), Error::NoContent(_)));
    let staged = store.stage(&zone(&name("net"), 1, 0..1)).unwrap();
    assert!(matches!(commit(Edit::new(&apex).replace(staged, WHY)), Error::WrongZone(_)));
    assert_eq!((store.entries().count(), serial(&store, &apex)), (1, Some(1)));
}

#[test]
fn a_stream_gives_each_soa_first_however_it_is_cut_and_whatever_moves_meanwhile() {
    let (disk, apex) = (SimulatedDisk::default(), name("test"));
    let store = open_sound(&disk);
    put(&store, &apex, 1, 2);
    let ns = wire::Record { rtype: wire::Rtype::NS, rdata: [0].into(), ..super::soa(&apex, 0) };
    let mut large = super::step_to(&apex, 2);
    large.added.extend((2000..6000).map(|number| super::host(&apex, number)).chain([ns]));
    store.commit(vec![Edit::new(&apex).change(vec![large], WHY)]).unwrap();
    (3..6).for_each(|serial| advance(&store, &apex, serial));
    let lists = store.changes_since(&apex, Serial(1)).unwrap().unwrap().into_iter();
    let mut lists = Vec::from_iter(lists.flat_map(|change| [change.removed, change.added]));
    assert_eq!(lists[1][0].rtype, wire::Rtype::NS);
    lists.iter_mut().for_each(|list| list.sort_by_key(|record| record.rtype != wire::Rtype::SOA));

    let (mut stream, mut seen) = (store.stream_changes(&apex, Serial(1)).unwrap(), Vec::new());
    let mut late = stream.clone();
    advance(&store, &apex, 6);
    let mut one = |record: wire::RecordRef<'_>| {
        seen.push(record.to_record());
        (seen.len() % 1000 == 0).then(|| super::checkpoint(&store));
        std::ops::ControlFlow::Break(())
    };
    while !stream.read(&mut one).unwrap() {}
    assert!(seen == lists.concat() && stream.soa == super::soa(&apex, 5));

    let why = HistoryOptions { history_size: 0, ..WHY };
    store.commit(vec![Edit::new(&apex).change(vec![super::step_to(&apex, 7)], why)]).unwrap();
    assert!(matches!(late.read(&mut |_| unreachable!()), Err(crate::Error::Forgotten)));
}
