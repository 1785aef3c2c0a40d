use simulation::Scenario::{Plans, Rollovers, Servers};
use simulation::{Invariant, PlantedFault, run};

#[test]
fn the_invariants_hold_through_every_state_and_fault() {
    let (summary, violations) = run(Servers, 0..200, None);
    assert!(violations.is_empty(), "{}; `cargo simulate --replay SEED` shows it", violations[0]);
    let states = ["ok", "stale", "held", "failing", "bogus", "expired", "unavailable", "removed"];
    let work = ["UPDATE", "rollback", "restore", "refresh: IXFR", "refresh: AXFR"];
    let slips = [
        "revert",
        "slip: empty folder",
        "slip: file cut at a line's end",
        "slip: rollback on a secondary",
    ];
    for what in states.into_iter().chain(work).chain(slips) {
        assert!(summary.counts.contains_key(what), "no run has come to `{what}`");
    }
}

#[test]
fn a_seed_replays_exactly() {
    for (scenario, count) in [(Servers, 10), (Rollovers, 1), (Plans, 1)] {
        let [first, again, other] =
            [1000, 1000, 1010].map(|seed| run(scenario, seed..seed + count, None).0);
        assert_eq!(first, again);
        assert_ne!(first.trace, other.trace);
    }
}

#[test]
fn each_invariant_catches_a_planted_fault() {
    for (fault, invariant) in [
        (PlantedFault::LyingDisk, Invariant::NothingLost),
        (PlantedFault::DroppedCommit, Invariant::TruthfulState),
        (PlantedFault::HangingRefresh, Invariant::Convergence),
        (PlantedFault::UnraisedSerial, Invariant::SerialRises),
        (PlantedFault::HastyRollover, Invariant::NeverBogus),
    ] {
        let mut violations = (0..50).flat_map(|seed| run(Servers, seed..seed + 1, Some(fault)).1);
        assert!(violations.any(|it| it.invariant == invariant), "{fault:?}");
    }
}

#[test]
fn no_rollover_goes_bogus_or_stalls_in_five_years() {
    let (summary, violations) = run(Rollovers, 0..12, None);
    assert!(
        violations.is_empty(),
        "{}; `cargo simulate rollovers --replay SEED` shows it",
        violations[0]
    );
    let orders =
        ["rollover zsk", "rollover ksk", "rollover csk", "rollover --emergency", "ds-seen"];
    let changes =
        ["policy: another algorithm", "policy: CSK to split keys", "policy: split keys to CSK"];
    let steps =
        ["step: the denial changes", "step: the zone goes insecure", "fault: a secondary lags"];
    for what in orders.into_iter().chain(changes).chain(steps) {
        assert!(summary.counts.contains_key(what), "no run has come to `{what}`");
    }
}

#[test]
fn rare_orders_of_events_end_well() {
    for (seed, what) in [
        (3633, "a successor whose DS nobody reports, after one that was reported"),
        (3659, "going insecure, turning back, and going insecure again"),
        (7998, "an emergency for a key that was never published"),
        (8152, "a first signing under a clock that is years ahead"),
    ] {
        let (_, violations) = run(Rollovers, seed..seed + 1, None);
        assert!(violations.is_empty(), "{what}: {}", violations[0]);
    }
}

#[test]
fn the_rollovers_catch_each_planted_fault() {
    for (fault, invariant) in [
        (PlantedFault::UnwatchedSecondaries, Invariant::NeverBogus),
        (PlantedFault::HastyOperator, Invariant::NeverBogus),
        (PlantedFault::DeafParent, Invariant::RolloversEnd),
    ] {
        let mut violations = (0..20).flat_map(|seed| run(Rollovers, seed..seed + 1, Some(fault)).1);
        assert!(violations.any(|it| it.invariant == invariant), "{fault:?}");
    }
}

#[test]
fn apply_serves_what_the_plan_has_foretold() {
    let (summary, violations) = run(Plans, 0..16, None);
    assert!(
        violations.is_empty(),
        "{}; `cargo simulate plans --replay SEED` shows it",
        violations[0]
    );
    let refusals = ["apply, refused as stale", "apply, refused for a conflict", "apply, failed"];
    for what in ["apply", "fault: power cut", "refresh: IXFR"].into_iter().chain(refusals) {
        assert!(summary.counts.contains_key(what), "no run has come to `{what}`");
    }
    for (fault, invariant) in [
        (PlantedFault::UncheckedApply, Invariant::AsForetold),
        (PlantedFault::UnwrittenView, Invariant::FollowsSources),
    ] {
        assert!(
            run(Plans, 0..2, Some(fault)).1.iter().any(|it| it.invariant == invariant),
            "{fault:?}"
        );
    }
}
