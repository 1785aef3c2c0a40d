use std::net::SocketAddr;

use wire::NameBuf;
use zonecast_transfer::{Delivery, Notifier};

use crate::apex;

fn peer(port: u16) -> SocketAddr {
    ([127, 0, 0, 1], port).into()
}

#[test]
fn a_lost_notify_is_sent_five_more_times() {
    let mut notifier = Notifier::default();
    notifier.announce(peer(1), &apex(), true);
    let (mut now, mut times) = (Some(0), Vec::new());
    while let Some(time) = now {
        let notice = notifier.start(time).unwrap();
        notifier.finish(notice, Delivery::Lost, time);
        assert!(notifier.start(time).is_none());
        times.push(time);
        now = notifier.next_due();
    }
    assert_eq!(times, [0, 1, 3, 8, 23, 83]);
}

#[test]
fn changes_during_a_notify_bring_one_more() {
    let mut notifier = Notifier::default();
    notifier.announce(peer(1), &apex(), true);
    let notice = notifier.start(0).unwrap();
    (0..3).for_each(|_| notifier.announce(peer(1), &apex(), true));
    assert!(notifier.start(0).is_none());
    assert!(notifier.finish(notice, Delivery::Answered, 0));
    let notice = notifier.start(0).unwrap();
    assert!(!notifier.finish(notice, Delivery::Answered, 0));
    assert_eq!((notifier.start(99), notifier.next_due()), (None, None));
}

#[test]
fn a_change_overtakes_the_backlog_and_a_silent_peer_holds_up_no_other() {
    let mut notifier = Notifier::default();
    let zones: Vec<NameBuf> = (0..1000).map(|n| format!("z{n}").parse().unwrap()).collect();
    zones.iter().for_each(|zone| notifier.announce(peer(1), zone, false));
    notifier.announce(peer(1), &zones[999], true);
    assert_eq!(notifier.start(0), Some((peer(1), zones[999].clone())));
    assert_eq!(std::iter::from_fn(|| notifier.start(0)).count(), 31);
    notifier.announce(peer(2), &apex(), false);
    assert_eq!(notifier.start(0), Some((peer(2), apex())));
}
