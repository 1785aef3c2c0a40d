//! Tests of the whole store, most of them on a simulated disk and against a trivial model.

mod answers;
mod bases;
mod damage;
mod deltas;
mod faults;
mod folder;
mod growth;
mod history;
mod model;

use std::sync::Arc;

use wire::ZoneName;
use wire::{Record, Rtype, Serial, Soa};
use zone::{Changeset, Zone, ZoneRead};

use crate::checkpoint::Extra;
use crate::error::Result;
use crate::record::key_of;
use crate::simulated::SimulatedDisk;
use crate::{Damage, Edit, HistoryOptions, Store, Tuning};

const WHY: HistoryOptions<'static> =
    HistoryOptions { cause: "test", author: None, time: 1_800_000_000, history_size: 1 << 20 };
/// So many hosts make a zone too large for a pack under [`Tuning::TINY`].
const LARGE: u32 = 60;

fn open(disk: &SimulatedDisk) -> Result<(Store, Vec<Damage>)> {
    Store::open(Arc::new(disk.clone()), Tuning::TINY)
}

fn open_sound(disk: &SimulatedDisk) -> Store {
    let (store, damage) = open(disk).unwrap();
    assert!(damage.is_empty(), "{damage:?}");
    store
}

fn checkpoint(store: &Store) {
    store.shared().checkpoint(Extra::Nothing).unwrap();
}

/// Returns whether the zone had changes for one.
fn write_delta(store: &Store, apex: &ZoneName) -> Result<bool> {
    let delta = store.shared().write_delta(key_of(apex), budget::Build::unwatched())?;
    delta.iter().try_for_each(|delta| store.shared().checkpoint(Extra::Delta(delta)))?;
    Ok(delta.is_some())
}

fn name(text: &str) -> ZoneName {
    text.parse().unwrap()
}

fn soa(apex: &ZoneName, serial: u32) -> Record {
    let (primary, mailbox, serial) = (apex, apex, Serial(serial));
    let soa = Soa { primary, mailbox, serial, refresh: 1, retry: 1, expire: 1, minimum: 1 };
    Record { owner: apex.name().into(), rtype: Rtype::SOA, ttl: 60, rdata: soa.to_rdata() }
}

fn host(apex: &ZoneName, number: u32) -> Record {
    let owner = name(&format!("host{number}.{apex}"));
    Record {
        owner: owner.name().into(),
        rtype: Rtype::A,
        ttl: 60,
        rdata: number.to_be_bytes().into(),
    }
}

fn zone(apex: &ZoneName, serial: u32, hosts: impl IntoIterator<Item = u32>) -> Zone {
    let hosts = hosts.into_iter().map(|number| host(apex, number));
    let records: Vec<Record> = hosts.chain([soa(apex, serial)]).collect();
    Zone::from_records(apex, records.iter().map(Record::view))
}

fn records(zone: &impl ZoneRead) -> Vec<Record> {
    let mut records = Vec::new();
    let Ok(()) = zone.try_for_each_record(|record| {
        records.push(record.to_record());
        Ok::<_, std::convert::Infallible>(())
    });
    records
}

fn replacement(store: &Store, apex: &ZoneName, serial: u32, hosts: u32) -> Edit {
    Edit::new(apex).replace(store.stage(&zone(apex, serial, 0..hosts)).unwrap(), WHY)
}

fn put(store: &Store, apex: &ZoneName, serial: u32, hosts: u32) {
    store.commit(vec![replacement(store, apex, serial, hosts)]).unwrap();
}

/// Leads from the serial before `serial` to `serial`, and adds a host.
fn step_to(apex: &ZoneName, serial: u32) -> Changeset {
    let added = vec![soa(apex, serial), host(apex, 1000 + serial)];
    Changeset { removed: vec![soa(apex, serial - 1)], added }
}

fn advance(store: &Store, apex: &ZoneName, serial: u32) {
    store.commit(vec![Edit::new(apex).change(vec![step_to(apex, serial)], WHY)]).unwrap();
}

fn serial(store: &Store, apex: &ZoneName) -> Option<u32> {
    Some(store.get(apex)?.version?.serial()?.0)
}
