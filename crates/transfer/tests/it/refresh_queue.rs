use std::net::SocketAddr;

use wire::ZoneName;
use zonecast_transfer::refresh_queue::{
    Method, Outcome, Primaries, RefreshQueue, RoundEnd, Trigger,
};
use zonecast_transfer::{Intervals, back_off};

use crate::zone_name;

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
const FETCHED: Outcome = Outcome::Fetched(INTERVALS);

fn failed() -> Outcome {
    Outcome::Failed("refused".into())
}

/// One zone whose timer has fired.
fn queue(ports: &'static [u16]) -> RefreshQueue<Ports> {
    let mut queue = RefreshQueue::new(32);
    queue.begin(&zone_name(), Ports(ports), Trigger::Timer);
    queue
}

/// Gives the next attempts these outcomes, and tells whom they asked and which rounds ended.
fn run(queue: &mut RefreshQueue<Ports>, outcomes: &[Outcome]) -> (Vec<usize>, Vec<RoundEnd>) {
    let (mut asked, mut ends) = (Vec::new(), Vec::new());
    for outcome in outcomes {
        let attempt = queue.start().expect("no attempt starts");
        asked.push(attempt.primary);
        ends.extend(queue.finish(attempt, outcome));
    }
    assert!(queue.start().is_none(), "one attempt too many");
    (asked, ends)
}

fn notify(primary: usize) -> Trigger {
    Trigger::Notify { primary: Some(primary), is_newer: true }
}

#[test]
fn a_round_asks_every_primary_and_sums_up_what_they_said() {
    let (missed, behind) = (|| Outcome::Missed("cut".into()), || Outcome::Behind("old".into()));
    for (outcomes, expected) in [
        ([failed(), CURRENT, failed()], (true, None, false, false)),
        ([behind(), CURRENT, behind()], (true, None, false, false)),
        ([failed(), behind(), failed()], (false, Some("old"), false, true)),
        ([behind(), missed(), CURRENT], (true, Some("cut"), true, false)),
        ([CURRENT, missed(), FETCHED], (true, None, false, false)),
    ] {
        let (asked, ends) = run(&mut queue(&[1, 2, 3]), &outcomes);
        let [RoundEnd { findings: it, .. }] = &ends[..] else { panic!("{outcomes:?}") };
        let found = (it.intervals.is_some(), it.error.as_deref(), it.has_missed, it.is_ahead);
        assert_eq!((asked, found), (vec![0, 1, 2], expected), "{outcomes:?}");
    }
}

#[test]
fn a_full_disk_ends_the_round() {
    let (_, ends) = run(&mut queue(&[1, 2]), &[Outcome::NotStored("full".into())]);
    assert!(ends[0].findings.is_our_fault);
}

#[test]
fn the_pause_after_failures_doubles_up_to_a_bound() {
    let mut random = fastrand::Rng::with_seed(1);
    for (failures, longest) in (1..).zip([100, 200, 400, 800, 800]) {
        let pause = back_off(Some(INTERVALS), failures, &mut random);
        assert!((longest * 4 / 5..=longest).contains(&pause), "{pause} for {longest}");
    }
    assert_eq!(back_off(None, 1, &mut random), 1);
}

#[test]
fn a_notify_during_a_refresh_is_queued_and_names_the_primary() {
    let mut queue = queue(&[1, 2, 3]);
    let attempt = queue.start().unwrap();
    (0..2).for_each(|_| queue.begin(&zone_name(), Ports(&[1, 2, 3]), notify(2)));
    assert!(queue.start().is_none());
    queue.finish(attempt, &FETCHED);
    let attempt = queue.start().unwrap();
    assert_eq!((attempt.primary, attempt.method), (2, Method::Transfer));
    queue.finish(attempt, &CURRENT);
    assert!(queue.start().is_none());
}

#[test]
fn a_failing_primary_cannot_keep_its_turn_by_notifying() {
    let mut queue = queue(&[1, 2]);
    let attempt = queue.start().unwrap();
    queue.begin(&zone_name(), Ports(&[1, 2]), notify(0));
    queue.finish(attempt, &failed());
    assert_eq!(run(&mut queue, &[CURRENT, CURRENT]).0, [1, 0]);
}

#[test]
fn an_operator_waits_for_a_round_that_began_after_the_request() {
    let mut queue = queue(&[1]);
    let attempt = queue.start().unwrap();
    queue.begin(&zone_name(), Ports(&[1]), Trigger::Operator { force: true });
    assert!(!queue.finish(attempt, &failed())[0].is_awaited);
    assert!(run(&mut queue, &[failed()]).1[0].is_awaited);
}

#[test]
fn a_cancelled_attempt_counts_for_nothing() {
    let mut queue = queue(&[1]);
    let attempt = queue.start().unwrap();
    queue.cancel(&zone_name());
    queue.begin(&zone_name(), Ports(&[2]), Trigger::Timer);
    assert!(queue.is_cancelled(&attempt) && queue.finish(attempt, &CURRENT).is_empty());
    assert_eq!(run(&mut queue, &[CURRENT]).1.len(), 1);
}

#[test]
fn a_stalled_primary_leaves_slots_to_others_and_its_zones_fail_over_together() {
    let mut queue = RefreshQueue::new(4);
    for n in 0..100 {
        queue.begin(&format!("z{n}").parse::<ZoneName>().unwrap(), Ports(&[1, 2]), Trigger::Timer);
    }
    let mut stalled: Vec<_> = std::iter::from_fn(|| queue.start()).collect();
    assert_eq!(stalled.len(), 2);
    queue.begin(&zone_name(), Ports(&[3]), Trigger::Timer);
    run(&mut queue, &[FETCHED]);

    queue.finish(stalled.remove(0), &Outcome::Unreachable("silent".into()));
    assert_eq!(run(&mut queue, &vec![FETCHED; 99]).0, [1; 99]);
}
