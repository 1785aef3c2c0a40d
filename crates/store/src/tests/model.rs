//! Random work on a store, beside a model that is only a map of what each zone should hold.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc;

use budget::Build;
use fastrand::Rng;
use wire::Record;
use wire::ZoneName;
use zone::{Changeset, Zone};

use super::{LARGE, WHY, name, open, open_sound, records, zone};
use crate::checkpoint::Extra;
use crate::error::Result;
use crate::record::key_of;
use crate::simulated::SimulatedDisk;
use crate::{BaseContent, Edit, Entry, HistoryOptions, Store, Timers};

const ZONES: u8 = 6;
/// The seeds from this one on also write deltas and downgrade the folder.
pub(super) const WITH_DELTAS: u64 = 1000;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Model(BTreeMap<NameKey, Modelled>);

type NameKey = u8;

#[derive(Clone, Debug, Default, PartialEq)]
struct Modelled {
    /// The serial and hosts of each version since the zone last had none.
    versions: Vec<(u32, BTreeSet<u32>)>,
    metadata: Vec<u8>,
    timers: Option<Timers>,
    /// The base whose id is the zone's key.
    base: Option<(u32, BTreeSet<u32>)>,
}

type Seen = Vec<(ZoneName, Option<Vec<Record>>, Vec<u8>, Option<Timers>, Option<Vec<Record>>)>;

pub(super) struct Trial {
    pub(super) disk: SimulatedDisk,
    pub(super) store: Option<Store>,
    /// What has been acknowledged.
    pub(super) model: Model,
    /// What commits that failed since would have led to. A crash may bring one of them back.
    pub(super) possible_models: Vec<Model>,
    random: Rng,
    has_deltas: bool,
}

fn apex(key: NameKey) -> ZoneName {
    name(&format!("zone{key}.test"))
}

fn zone_of(key: NameKey, (serial, hosts): &(u32, BTreeSet<u32>)) -> Zone {
    zone(&apex(key), *serial, hosts.iter().copied())
}

impl Trial {
    pub(super) fn new(disk: SimulatedDisk, seed: u64) -> Self {
        let (model, possible_models) = Default::default();
        Self {
            disk,
            store: None,
            model,
            possible_models,
            random: Rng::with_seed(seed),
            has_deltas: seed >= WITH_DELTAS,
        }
    }

    /// Does one random thing.
    pub(super) fn step(&mut self) -> Result<()> {
        let Some(store) = self.store.clone() else { return self.restart() };
        if self.has_deltas && self.random.u8(..3) == 0 {
            return self.work_on_deltas(&store);
        }
        match self.random.u8(..20) {
            0..=9 => self.commit(&store),
            10..=11 => self.load(&store),
            12..=15 => self.checkpoint(&store, Extra::Nothing),
            16..=18 => {
                // The zones with the lowest keys are the large ones.
                let merged =
                    store.shared().merge(key_of(&apex(self.random.u8(..2))), Build::unwatched())?;
                self.commit(&store)?;
                merged.map_or(Ok(()), |merged| self.checkpoint(&store, Extra::Merged(&merged)))
            }
            _ => {
                drop(store);
                self.restart()
            }
        }
    }

    fn work_on_deltas(&mut self, store: &Store) -> Result<()> {
        let write = |key| store.shared().write_delta(key_of(&apex(key)), Build::unwatched());
        match (0..2).find_map(|key| write(key).transpose()).transpose()? {
            Some(delta) => {
                self.commit(store)?;
                self.checkpoint(store, Extra::Delta(&delta))
            }
            None if store.shared().state.read().manifest.version > 1 && self.random.bool() => {
                self.checkpoint(store, Extra::Downgrade(Build::unwatched()))
            }
            None => self.commit(store),
        }
    }

    fn restart(&mut self) -> Result<()> {
        self.store = None;
        let (store, damage) = open(&self.disk)?;
        assert!(damage.is_empty(), "{damage:?}");
        self.accept(store);
        Ok(())
    }

    /// Goes on with what a crash left of the disk.
    pub(super) fn recover(&mut self, disk: SimulatedDisk) {
        self.accept(open_sound(&disk));
        self.disk = disk;
    }

    /// Checks what a crash might have left of the disk, without going on with it.
    pub(super) fn imagine(&self, disk: SimulatedDisk) -> Self {
        let (model, possible_models) = (self.model.clone(), self.possible_models.clone());
        let mut other = Self { model, possible_models, ..Self::new(disk.clone(), 0) };
        other.recover(disk);
        other
    }

    fn accept(&mut self, store: Store) {
        let seen = look(&store);
        let matching = self.possible_models.drain(..).find(|model| model.expected() == seen);
        self.model =
            matching.filter(|_| self.model.expected() != seen).unwrap_or(self.model.clone());
        self.store = Some(store);
        self.check();
    }

    fn commit(&mut self, store: &Store) -> Result<()> {
        let count = self.random.usize(1..=2);
        let (edits, next) = self.edits(store, count, true)?;
        self.settle(next, store.commit(edits))
    }

    fn load(&mut self, store: &Store) -> Result<()> {
        let count = self.random.usize(1..=ZONES.into());
        let (edits, next) = self.edits(store, count, false)?;
        let mut loader = store.loader();
        edits.into_iter().try_for_each(|edit| loader.add(edit))?;
        self.settle(next, loader.finish())
    }

    /// A commit comes in while the manifest is being written.
    fn checkpoint(&mut self, store: &Store, extra: Extra<'_>) -> Result<()> {
        let count = self.random.usize(0..=2);
        let (edits, next) = self.edits(store, count, true)?;
        let ((sender, committed), other) = (mpsc::channel(), store.clone());
        if count > 0 {
            let commit = move || sender.send(other.commit(edits)).unwrap();
            self.disk.machine().before_manifest = Some(Box::new(commit));
        }
        let result = store.shared().checkpoint(extra);
        let unused = self.disk.machine().before_manifest.take();
        drop(unused);
        committed.try_recv().map_or(Ok(()), |committed| self.settle(next, committed)).and(result)
    }

    fn settle(&mut self, next: Model, result: Result<()>) -> Result<()> {
        if result.is_ok() {
            self.model = next;
            self.possible_models.clear();
        } else {
            self.possible_models.push(next);
        }
        result
    }

    fn edits(&mut self, store: &Store, count: usize, changes: bool) -> Result<(Vec<Edit>, Model)> {
        let mut next = self.model.clone();
        // A zone of a few kilobytes is compiled again for each change, and never has a delta.
        let (zones, large) = if self.has_deltas { (3, 4 * LARGE) } else { (ZONES, LARGE) };
        let keys = self.random.choose_multiple(0..zones, count);
        let edits =
            keys.into_iter().map(|key| next.edit(key, store, (changes, large), &mut self.random));
        Ok((edits.collect::<Result<_>>()?, next))
    }

    pub(super) fn check(&self) {
        if let Some(store) = &self.store {
            assert_eq!(look(store), self.model.expected());
        }
    }

    /// Every step of history must lead back to what the zone held then.
    pub(super) fn check_history(&self) {
        let Some(store) = &self.store else { return };
        for (&key, modelled) in &self.model.0 {
            let (apex, versions) = (apex(key), &modelled.versions);
            let steps = store.history(&apex);
            assert!((versions.len().min(2)..=versions.len()).contains(&steps.len()));
            for (step, version) in steps.iter().rev().zip(versions.iter().rev()) {
                let mut expected = zone_of(key, version);
                let stored = store.version_at(&apex, step.sequence).unwrap().unwrap();
                assert_eq!(records(&stored), records(&expected));
                if let Some(changes) = store.changes_since(&apex, step.serial).unwrap() {
                    changes.iter().for_each(|change| expected = expected.with(change).unwrap());
                    assert_eq!(
                        records(&expected),
                        records(&zone_of(key, &versions[versions.len() - 1]))
                    );
                }
            }
        }
    }
}

impl Model {
    fn edit(
        &mut self,
        key: NameKey,
        store: &Store,
        (changes, large): (bool, u32),
        random: &mut Rng,
    ) -> Result<Edit> {
        let modelled = self.0.entry(key).or_default();
        let why = HistoryOptions { history_size: 1000, ..WHY };
        let mut edit = Edit::new(&apex(key));
        // In a load, an edit of a base is a commit of its own, which the model does not follow.
        match (random.u8(..8), modelled.versions.last()) {
            (0..=1, Some(current)) if changes => {
                modelled.base = Some(current.clone());
                edit = edit.keep_base(key.into(), BaseContent::Current);
            }
            (2, _) if changes => {
                let base = (0, (0..if key < 2 { large } else { 4 }).collect());
                let staged = store.stage(&zone_of(key, &base))?;
                modelled.base = Some(base);
                edit = edit.keep_base(key.into(), BaseContent::Staged(staged));
            }
            (3, _) if changes => {
                modelled.base = None;
                edit = edit.drop_base(key.into());
            }
            _ => {}
        }
        match (random.u8(..16), modelled.versions.last().cloned()) {
            (0, _) if changes || modelled.base.is_none() => {
                self.0.remove(&key);
                let edit = Edit::delete(&apex(key));
                return Ok(if changes { edit.drop_base(key.into()) } else { edit });
            }
            (1, _) => {
                modelled.versions.clear();
                edit = edit.clear();
            }
            (2, _) => {}
            (3..=12, Some(mut version)) if changes => {
                let next = |_| {
                    let (old, host) = (zone_of(key, &version), random.u32(..8));
                    version.0 += 1;
                    _ = version.1.remove(&host) || version.1.insert(host);
                    modelled.versions.push(version.clone());
                    Changeset::between(&old, &zone_of(key, &version))
                };
                edit = edit.change((0..=key % 2).map(next).collect(), why);
            }
            (_, last) => {
                let hosts = (0..if key < 2 { large } else { 4 }).filter(|_| random.u8(..8) > 0);
                let version = (last.map_or(1, |(serial, _)| serial + 1), hosts.collect());
                edit = edit.replace(store.stage(&zone_of(key, &version))?, why);
                modelled.versions.push(version);
            }
        }
        if random.bool() {
            modelled.metadata = random.u32(..).to_le_bytes().into();
            edit = edit.metadata(modelled.metadata.clone());
        }
        if random.bool() {
            let timers = Timers { refreshed_at: random.u64(..), expires_at: random.u64(..) };
            modelled.timers = Some(timers);
            edit = edit.timers(timers);
        }
        Ok(edit)
    }

    fn expected(&self) -> Seen {
        let zone = |(&key, zone): (&NameKey, &Modelled)| {
            let records = zone.versions.last().map(|version| records(&zone_of(key, version)));
            let base = zone.base.as_ref().map(|base| super::records(&zone_of(key, base)));
            (apex(key), records, zone.metadata.clone(), zone.timers, base)
        };
        self.0.iter().map(zone).collect()
    }
}

fn look(store: &Store) -> Seen {
    let zone = |zone: Entry| {
        let key = (0..ZONES).find(|&key| apex(key) == zone.apex).unwrap();
        let base = store.base(key.into()).ok().as_ref().map(records);
        (zone.apex, zone.version.as_ref().map(records), zone.metadata, zone.timers, base)
    };
    store.entries().map(zone).collect()
}

#[test]
fn any_changes_merges_and_restarts_match_the_model() {
    for seed in [0, 1, WITH_DELTAS, WITH_DELTAS + 1] {
        let mut trial = Trial::new(SimulatedDisk::default(), seed);
        for step in 1..=120 {
            trial.step().unwrap();
            trial.check();
            if step % 20 == 0 {
                trial.check_history();
            }
        }
    }
}

#[test]
fn the_same_seed_takes_the_same_steps_and_writes_the_same_bytes() {
    let [first, second] = [(); 2].map(|()| {
        let mut trial = Trial::new(SimulatedDisk::default(), 1);
        (0..60).for_each(|_| trial.step().unwrap());
        let steps = trial.disk.machine().steps;
        (steps, trial.disk.contents())
    });
    assert!(first == second);
}

#[test]
fn a_backup_at_any_moment_holds_every_commit() {
    let mut trial = Trial::new(SimulatedDisk::default(), 7);
    for step in 0..40 {
        trial.step().unwrap();
        let copy = SimulatedDisk::default();
        trial.store.as_ref().unwrap().shared().copy_to(&copy, || Ok(())).unwrap();
        trial.imagine(copy.after_power_cut(&mut Rng::with_seed(step))).check_history();
    }
}
