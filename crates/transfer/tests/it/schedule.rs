use std::net::SocketAddr;

use wire::NameBuf;
use zonecast_transfer::Intervals;
use zonecast_transfer::schedule::{
    Attempt, Holding, Method, Outcome, Primaries, Report, Schedule, Urge,
};

use crate::apex;

#[derive(Clone)]
struct Ports(&'static [u16]);

impl Primaries for Ports {
    fn address(&self, index: usize) -> Option<SocketAddr> {
        self.0.get(index).map(|&port| ([127, 0, 0, 1], port).into())
    }

    fn count(&self) -> usize {
        self.0.len()
    }
}

const INTERVALS: Intervals = Intervals { refresh: 1000, retry: 100, expire: 5000 };
const CURRENT: Outcome = Outcome::Current(INTERVALS);

fn failed() -> Outcome {
    Outcome::Failed("refused".into())
}

/// One zone that is due at 0 and expires at 5000.
fn schedule(ports: &'static [u16]) -> Schedule<Ports> {
    let mut schedule = Schedule::new(32, 1);
    let holding = Holding { intervals: INTERVALS, refresh_at: 0, expire_at: 5000 };
    schedule.insert(&apex(), Ports(ports), Some(holding));
    schedule
}

/// Gives the attempts that start at `now` these outcomes, and tells whom they asked.
fn run(schedule: &mut Schedule<Ports>, now: u32, outcomes: &[Outcome]) -> Vec<usize> {
    let mut attempt = |outcome| {
        let attempt = schedule.start(now).expect("no attempt starts");
        let primary = attempt.primary;
        schedule.finish(attempt, outcome, now);
        primary
    };
    let asked = outcomes.iter().map(&mut attempt).collect();
    assert!(schedule.start(now).is_none(), "one attempt too many");
    asked
}

fn reports(schedule: &mut Schedule<Ports>) -> Vec<Report> {
    std::iter::from_fn(|| schedule.report()).collect()
}

fn notify(primary: usize) -> Urge {
    Urge::Notify { primary: Some(primary), is_newer: true }
}

#[test]
fn the_same_serial_restarts_both_timers_and_every_primary_is_asked() {
    let mut schedule = schedule(&[1, 2, 3]);
    assert_eq!(run(&mut schedule, 50, &[failed(), CURRENT, failed()]), [0, 1, 2]);
    let standing = schedule.standing(&apex()).unwrap();
    assert!((850..=1050).contains(&standing.refresh_at.unwrap()));
    assert_eq!((standing.expire_at, standing.error), (Some(5051), None));
}

#[test]
fn the_expire_option_shortens_a_new_version_but_not_one_that_we_hold() {
    let short = Intervals { expire: 10, ..INTERVALS };
    for (outcome, expire_at) in
        [(Outcome::Current(short), 5000), (Outcome::Fetched(short, None), 11)]
    {
        let mut schedule = schedule(&[1]);
        run(&mut schedule, 0, &[outcome]);
        assert_eq!(reports(&mut schedule), [Report::Renewed { apex: apex(), expire_at }]);
    }
}

#[test]
fn failures_back_off_until_a_notify() {
    let mut schedule = schedule(&[1]);
    let mut now = 0;
    for longest in [100, 200, 400, 800, 800] {
        run(&mut schedule, now, &[failed()]);
        let pause = schedule.next_due().unwrap() - now;
        assert!((longest * 4 / 5..=longest).contains(&pause), "{pause} for {longest}");
        now += pause;
    }
    schedule.urge(&apex(), notify(0));
    run(&mut schedule, now - 500, &[Outcome::Fetched(INTERVALS, None)]);
    assert_eq!(schedule.standing(&apex()).unwrap().failures, 0);
}

#[test]
fn a_full_disk_is_tried_again_soon() {
    let mut schedule = schedule(&[1, 2]);
    run(&mut schedule, 0, &[Outcome::NotStored("full".into())]);
    assert_eq!(schedule.next_due(), Some(1));
}

#[test]
fn a_zone_expires_even_while_its_primary_stalls() {
    let mut schedule = schedule(&[1]);
    let attempt = schedule.start(0).unwrap();
    assert!(schedule.start(4999).is_none() && reports(&mut schedule).is_empty());
    assert!(schedule.start(5000).is_none());
    assert_eq!(reports(&mut schedule), [Report::Expired(apex())]);
    schedule.finish(attempt, &CURRENT, 6000);
    assert_eq!(reports(&mut schedule), [Report::Renewed { apex: apex(), expire_at: 11_001 }]);
}

#[test]
fn a_notify_during_a_refresh_is_queued_and_names_the_primary() {
    let mut schedule = schedule(&[1, 2, 3]);
    let attempt = schedule.start(0).unwrap();
    (0..2).for_each(|_| assert!(schedule.urge(&apex(), notify(2))));
    assert!(schedule.start(0).is_none());
    schedule.finish(attempt, &Outcome::Fetched(INTERVALS, None), 0);
    let attempt = schedule.start(0).unwrap();
    assert_eq!((attempt.primary, attempt.method), (2, Method::Transfer));
    schedule.finish(attempt, &CURRENT, 0);
    assert!(schedule.start(0).is_none());
}

#[test]
fn a_failing_primary_cannot_keep_its_turn_by_notifying() {
    let mut schedule = schedule(&[1, 2]);
    let attempt = schedule.start(0).unwrap();
    schedule.urge(&apex(), notify(0));
    schedule.finish(attempt, &failed(), 0);
    assert_eq!(run(&mut schedule, 0, &[CURRENT, CURRENT]), [1, 0]);
}

#[test]
fn an_operator_hears_how_the_round_ended() {
    let mut schedule = schedule(&[1]);
    let attempt = schedule.start(0).unwrap();
    schedule.urge(&apex(), Urge::Operator { force: true });
    schedule.finish(attempt, &failed(), 0);
    assert_eq!(reports(&mut schedule), []);
    run(&mut schedule, 0, &[failed()]);
    let ended = Report::Ended { apex: apex(), error: Some("refused".into()) };
    assert_eq!(reports(&mut schedule), [ended]);

    schedule.urge(&apex(), Urge::Operator { force: false });
    let attempt = schedule.start(0).unwrap();
    schedule.remove(&apex());
    schedule.finish(attempt, &CURRENT, 0);
    assert!(matches!(reports(&mut schedule)[..], [Report::Ended { error: Some(_), .. }]));
    assert_eq!((schedule.next_due(), schedule.standing(&apex())), (None, None));
}

#[test]
fn a_stalled_primary_leaves_slots_to_others_and_its_zones_fail_over_together() {
    let mut schedule = Schedule::new(4, 1);
    for n in 0..100 {
        schedule.insert(&format!("z{n}").parse::<NameBuf>().unwrap(), Ports(&[1, 2]), None);
    }
    let mut stalled: Vec<Attempt<_>> = std::iter::from_fn(|| schedule.start(0)).collect();
    assert_eq!(stalled.len(), 2);
    schedule.insert(&apex(), Ports(&[3]), None);
    run(&mut schedule, 0, &[Outcome::Fetched(INTERVALS, None)]);

    schedule.finish(stalled.remove(0), &Outcome::Unreachable("silent".into()), 10);
    let fetched = vec![Outcome::Fetched(INTERVALS, None); 99];
    assert_eq!(run(&mut schedule, 10, &fetched), [1; 99]);
}
