use std::net::SocketAddr;

use wire::ZoneName;
use zonecast_transfer::{Delivery, NextTry, NotifyQueue, Recipient};

use crate::zone_name;

fn peer(port: u16) -> Recipient {
    SocketAddr::from(([127, 0, 0, 1], port)).into()
}

#[test]
fn a_lost_notify_is_sent_five_more_times() {
    let mut queue = NotifyQueue::default();
    queue.announce(peer(1), &zone_name(), true);
    let (mut next, mut times) = (NextTry::At(0), Vec::new());
    while let NextTry::At(time) = next {
        assert_eq!(queue.resume(&zone_name(), time), None);
        assert_eq!(queue.start(), Some((peer(1), zone_name())));
        next = queue.finish(peer(1), &zone_name(), Delivery::Lost, time);
        assert_eq!(queue.resume(&zone_name(), time).map_or(NextTry::Never, NextTry::At), next);
        assert!(queue.start().is_none());
        times.push(time);
    }
    assert_eq!(times, [0, 1, 3, 8, 23, 83]);
}

#[test]
fn changes_during_a_notify_bring_one_more() {
    let mut queue = NotifyQueue::default();
    queue.announce(peer(1), &zone_name(), true);
    queue.start().unwrap();
    (0..3).for_each(|_| queue.announce(peer(1), &zone_name(), true));
    assert!(queue.start().is_none());
    assert_eq!(queue.finish(peer(1), &zone_name(), Delivery::Answered, 0), NextTry::Queued);
    queue.start().unwrap();
    assert_eq!(queue.finish(peer(1), &zone_name(), Delivery::Answered, 0), NextTry::Never);
    assert_eq!((queue.resume(&zone_name(), 99), queue.start()), (None, None));
}

#[test]
fn a_change_overtakes_the_backlog_and_a_silent_peer_holds_up_no_other() {
    let mut queue = NotifyQueue::default();
    let zones: Vec<ZoneName> = (0..1000).map(|n| format!("z{n}").parse().unwrap()).collect();
    zones.iter().for_each(|zone| queue.announce(peer(1), zone, false));
    queue.announce(peer(1), &zones[999], true);
    assert_eq!(queue.start(), Some((peer(1), zones[999].clone())));
    assert_eq!(std::iter::from_fn(|| queue.start()).count(), 31);
    queue.announce(peer(2), &zone_name(), false);
    assert_eq!(queue.start(), Some((peer(2), zone_name())));
}
