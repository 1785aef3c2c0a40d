//! A fault at every step of the disk, each in a run of its own.

use fastrand::Rng;

use super::model::{Trial, WITH_DELTAS};
use super::{LARGE, WHY, advance, checkpoint, name, open, open_sound, put, serial, step_to, zone};
use crate::simulated::{Fault, SimulatedDisk};
use crate::{Edit, Error};

/// This seed's first steps hold every kind of work, as `the_work_reaches_every_kind_of_file` shows.
const SEED: u64 = 47;
const DELTA_SEED: u64 = WITH_DELTAS;
const STEPS: usize = 12;

/// Runs the same work once for each step of the disk, with `fault` from that step on, up to the
/// first failure. `go_on` does the rest.
fn at_every_step(seed: u64, steps: usize, fault: Fault, go_on: impl Fn(Trial, &mut Rng)) {
    for at in 0.. {
        let mut trial = Trial::new(SimulatedDisk::default(), seed);
        trial.disk.inject(at, fault);
        _ = (0..steps).find(|_| trial.step().is_err() || trial.disk.has_stopped());
        if trial.disk.machine().steps <= at {
            return assert!(at > 2 * steps, "the work took only {at} steps of the disk");
        }
        trial.check();
        go_on(trial, &mut Rng::with_seed(at as u64));
    }
}

fn cut_power(trial: &mut Trial, random: &mut Rng) {
    trial.recover(trial.disk.after_power_cut(random));
}

fn power_cuts(seed: u64, steps: usize) {
    at_every_step(seed, steps, Fault::Stop, |mut trial, random| {
        trial.disk.without_each_renaming().for_each(|disk| _ = trial.imagine(disk));
        cut_power(&mut trial, random);
        trial.check_history();
        trial.step().unwrap();
        cut_power(&mut trial, random);
    });
}

/// What the next process finds, it serves. A power cut must not take that back.
fn kills(seed: u64, steps: usize) {
    at_every_step(seed, steps, Fault::Stop, |mut trial, random| {
        trial.recover(trial.disk.after_kill());
        cut_power(&mut trial, random);
    });
}

fn errors(seed: u64, steps: usize, in_a_row: usize) {
    at_every_step(seed, steps, Fault::Errors(in_a_row), |mut trial, random| {
        if in_a_row == 1 {
            // Nothing kept the failure from being undone, so it must never come back.
            trial.possible_models.clear();
            trial.imagine(trial.disk.after_kill());
        }
        for _ in 0..random.usize(..4) {
            _ = trial.step();
            trial.check();
        }
        cut_power(&mut trial, random);
        trial.check_history();
    });
}

fn full_disks(seed: u64, steps: usize) {
    at_every_step(seed, steps, Fault::Full, |mut trial, random| {
        assert!(trial.step().err().is_none_or(|error| error.is_full()));
        // A failure for lack of room is undone at once, so it never comes back.
        trial.possible_models.clear();
        trial.check();
        if random.bool() {
            trial.disk.repair();
            trial.step().unwrap();
            trial.step().unwrap();
        }
        cut_power(&mut trial, random);
    });
}

#[test]
fn a_power_cut_at_any_step_loses_no_commit() {
    power_cuts(SEED, STEPS);
}

#[test]
fn a_kill_at_any_step_loses_no_commit() {
    kills(SEED, STEPS);
}

#[test]
fn a_failed_write_or_sync_at_any_step_changes_nothing() {
    errors(SEED, STEPS, 1);
}

#[test]
fn a_failure_while_undoing_a_failure_does_no_harm() {
    errors(SEED, STEPS, 3);
}

#[test]
fn a_full_disk_at_any_step_changes_nothing_and_passes() {
    full_disks(SEED, STEPS);
}

#[test]
fn no_fault_in_a_delta_or_a_downgrade_loses_a_commit() {
    let (seed, mut trial) = (DELTA_SEED, Trial::new(SimulatedDisk::default(), DELTA_SEED));
    let format = |_| {
        trial.step().unwrap();
        trial.store.as_ref().unwrap().shared().state.read().manifest.version
    };
    assert!(Vec::from_iter((0..STEPS).map(format)).windows(2).any(|formats| formats == [2, 1]));
    power_cuts(seed, STEPS);
    errors(seed, STEPS, 1);
}

#[test]
#[ignore = "slow"]
fn every_fault_at_every_step_of_longer_work() {
    power_cuts(2, 30);
    kills(3, 20);
    errors(4, 20, 2);
    errors(1, 20, 3);
    full_disks(6, 20);
    power_cuts(WITH_DELTAS, 30);
    full_disks(DELTA_SEED, STEPS);
}

#[test]
fn the_work_reaches_every_kind_of_file() {
    let mut trial = Trial::new(SimulatedDisk::default(), SEED);
    let (mut names, mut most_bases) = (Vec::new(), 0);
    for _ in 0..STEPS {
        trial.step().unwrap();
        names.extend(trial.disk.names_ending(""));
        let state = trial.store.as_ref().unwrap().shared().state.read();
        most_bases = most_bases.max(state.bases().count());
    }
    let left = trial.disk.names_ending("");
    for kind in [".zdb", ".journal", ".history"] {
        let is_gone = |name: &String| name.ends_with(kind) && !left.contains(name);
        assert!(names.iter().any(is_gone), "no {kind} file came and went");
    }
    assert!(names.iter().any(|name| name.starts_with("stopped-at-")), "no clean stop");
    assert!(most_bases > 1);
}

#[test]
fn a_full_disk_leaves_no_partial_file_and_shows_until_there_is_room() {
    let (disk, apex) = (SimulatedDisk::default(), name("test"));
    let store = open_sound(&disk);
    put(&store, &apex, 1, LARGE);
    let before = disk.contents();
    disk.inject(1, Fault::Full);
    assert!(store.stage(&zone(&apex, 2, 0..LARGE)).err().unwrap().is_full());
    let change = Edit::new(&apex).change(vec![step_to(&apex, 2)], WHY);
    assert!(store.commit(vec![change]).unwrap_err().is_full());
    assert_eq!((disk.contents(), serial(&store, &apex)), (before, Some(1)));
    assert!(store.figures().is_full);

    drop(store);
    let store = open_sound(&disk);
    assert_eq!(serial(&store, &apex), Some(1), "a start needs no room");
    assert!(store.protect().is_err() && store.figures().is_full);
    disk.repair();
    assert!(!store.figures().is_full);
    advance(&store, &apex, 2);
}

#[test]
fn a_backup_that_was_cut_short_never_passes_for_a_whole_one() {
    let (store, apex) = (open_sound(&SimulatedDisk::default()), name("test"));
    put(&store, &apex, 1, LARGE);
    checkpoint(&store);
    advance(&store, &apex, 2);
    for at in 0.. {
        let copy = SimulatedDisk::default();
        copy.inject(at, Fault::Stop);
        let is_whole = store.shared().copy_to(&copy, || Ok(())).is_ok();
        match open(&copy.after_kill()) {
            Ok((restored, _)) => assert!(at == 0 || serial(&restored, &apex) == Some(2)),
            Err(error) => assert!(!is_whole && matches!(error, Error::Irreplaceable { .. })),
        }
        if is_whole {
            break;
        }
    }
}
