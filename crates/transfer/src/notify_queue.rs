//! Decides which NOTIFY to send next, and when to send it again (RFC 1996 §3.6).

use std::collections::HashMap;
use std::net::SocketAddr;

use wire::ZoneName;

use crate::FairQueue;

/// Each NOTIFY under way has a socket of its own.
const MAX_UNDER_WAY: usize = 128;
/// Few enough to fit in a secondary's receive buffer at once.
const MAX_UNDER_WAY_TO_ONE: usize = 32;
/// Seconds before each further try: five retransmissions, as RFC 1996 §3.6 suggests.
const PAUSES: [u32; 5] = [1, 2, 5, 15, 60];

/// What became of one try.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// Any answer ends the matter, an error too (RFC 1996 §3.6, §3.12).
    Answered,
    Lost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NextTry {
    Never,
    /// The zone has changed meanwhile.
    Queued,
    /// The caller calls [`NotifyQueue::resume`] at this time.
    At(u32),
}

/// A secondary with views has several entries at one address, each with a key or a source of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Recipient {
    pub address: SocketAddr,
    /// How many entries with this address come before it.
    pub nth: u16,
}

impl From<SocketAddr> for Recipient {
    fn from(address: SocketAddr) -> Self {
        Self { address, nth: 0 }
    }
}

/// Holds at most one NOTIFY for each zone and peer, however often the zone changes. Times are
/// seconds on a steady clock.
pub struct NotifyQueue {
    pending: HashMap<ZoneName, Vec<Pending>>,
    queue: FairQueue<Recipient, ZoneName>,
}

struct Pending {
    peer: Recipient,
    failures: u8,
    state: State,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Queued { is_urgent: bool },
    UnderWay { is_outdated: bool },
    Paused { until: u32 },
}

impl Default for NotifyQueue {
    fn default() -> Self {
        Self { pending: HashMap::new(), queue: FairQueue::new(MAX_UNDER_WAY, MAX_UNDER_WAY_TO_ONE) }
    }
}

impl NotifyQueue {
    /// Queues a NOTIFY. An urgent one, for a change, goes ahead of those sent at start.
    pub fn announce(&mut self, peer: Recipient, apex: &ZoneName, is_urgent: bool) {
        let peers = self.pending.entry(apex.into()).or_default();
        let at = peers.iter().position(|pending| pending.peer == peer).unwrap_or_else(|| {
            peers.reserve_exact(1);
            peers.push(Pending { peer, failures: 0, state: State::Paused { until: 0 } });
            peers.len() - 1
        });
        let pending = &mut peers[at];
        pending.failures = 0;
        match pending.state {
            State::UnderWay { .. } => pending.state = State::UnderWay { is_outdated: true },
            State::Queued { is_urgent: was_urgent } if was_urgent || !is_urgent => {}
            State::Queued { .. } | State::Paused { .. } => {
                pending.state = State::Queued { is_urgent };
                self.queue.push(peer, apex.into(), is_urgent);
            }
        }
    }

    /// Queues the zone's retransmissions that are due by `now`, and tells when the next one is.
    pub fn resume(&mut self, apex: &ZoneName, now: u32) -> Option<u32> {
        let paused = self.pending.get_mut(apex)?.iter_mut().filter_map(|pending| {
            let State::Paused { until } = pending.state else { return None };
            if until <= now {
                pending.state = State::Queued { is_urgent: false };
                self.queue.push(pending.peer, apex.into(), false);
            }
            Some(until).filter(|&until| until > now)
        });
        paused.min()
    }

    pub fn can_start(&self) -> bool {
        self.queue.can_start()
    }

    /// The next NOTIFY to send now. [`NotifyQueue::finish`] must follow.
    pub fn start(&mut self) -> Option<(Recipient, ZoneName)> {
        while let Some((peer, apex)) = self.queue.start() {
            let pending =
                self.pending.get_mut(&apex).into_iter().flatten().find(|p| p.peer == peer);
            if let Some(Pending { state: state @ State::Queued { .. }, .. }) = pending {
                *state = State::UnderWay { is_outdated: false };
                return Some((peer, apex));
            }
            // It was queued again as urgent, and has gone already.
            self.queue.finish(&peer);
        }
        None
    }

    pub fn finish(
        &mut self,
        peer: Recipient,
        apex: &ZoneName,
        delivery: Delivery,
        now: u32,
    ) -> NextTry {
        self.queue.finish(&peer);
        let Some(peers) = self.pending.get_mut(apex) else { return NextTry::Never };
        let Some(pending) = peers.iter_mut().find(|it| it.peer == peer) else {
            return NextTry::Never;
        };
        let pause =
            PAUSES.get(usize::from(pending.failures)).filter(|_| delivery == Delivery::Lost);
        if pending.state == (State::UnderWay { is_outdated: true }) {
            pending.state = State::Queued { is_urgent: true };
            self.queue.push(peer, apex.into(), true);
            return NextTry::Queued;
        }
        if let Some(until) = pause.map(|pause| now + pause) {
            (pending.failures, pending.state) = (pending.failures + 1, State::Paused { until });
            return NextTry::At(until);
        }
        peers.retain(|pending| pending.peer != peer);
        if peers.is_empty() {
            self.pending.remove(apex);
        }
        if self.pending.is_empty() {
            self.pending.shrink_to(MAX_UNDER_WAY);
        }
        NextTry::Never
    }
}
