//! Decides when to send which NOTIFY, and when to send it again (RFC 1996 §3.6).

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;

use wire::{Name, NameBuf};

use crate::lanes::Lanes;

/// Each NOTIFY under way has a socket of its own.
const MAX_UNDER_WAY: usize = 128;
/// Few enough to fit in a secondary's receive buffer at once.
const MAX_UNDER_WAY_TO_ONE: usize = 32;
/// Seconds before each further try: five retransmissions, as RFC 1996 §3.6 suggests.
const PAUSES: [u32; 5] = [1, 2, 5, 15, 60];

type Notice = (SocketAddr, NameBuf);

/// What became of one try.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// Any answer ends the matter, an error too (RFC 1996 §3.6, §3.12).
    Answered,
    Lost,
}

/// Holds at most one NOTIFY for each zone and peer, however often the zone changes. Times are
/// seconds on a steady clock.
pub struct Notifier {
    pending: HashMap<Notice, Pending>,
    lanes: Lanes<NameBuf>,
    pauses: BTreeMap<u32, Vec<Notice>>,
}

#[derive(Clone, Copy)]
struct Pending {
    failures: u8,
    state: State,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Queued { is_urgent: bool },
    UnderWay { is_outdated: bool },
    Paused { until: u32 },
}

impl Default for Notifier {
    fn default() -> Self {
        let lanes = Lanes::new(MAX_UNDER_WAY, MAX_UNDER_WAY_TO_ONE);
        Self { pending: HashMap::new(), lanes, pauses: BTreeMap::new() }
    }
}

impl Notifier {
    /// Queues a NOTIFY. An urgent one, for a change, goes ahead of those sent at start.
    pub fn announce(&mut self, peer: SocketAddr, apex: &Name, is_urgent: bool) {
        let unknown = Pending { failures: 0, state: State::Paused { until: 0 } };
        let pending = self.pending.entry((peer, apex.into())).or_insert(unknown);
        pending.failures = 0;
        match pending.state {
            State::UnderWay { .. } => pending.state = State::UnderWay { is_outdated: true },
            State::Queued { is_urgent: was_urgent } if was_urgent || !is_urgent => {}
            State::Queued { .. } | State::Paused { .. } => {
                pending.state = State::Queued { is_urgent };
                self.lanes.push(peer, apex.into(), is_urgent);
            }
        }
    }

    /// The next NOTIFY to send now. [`Notifier::finish`] must follow.
    pub fn start(&mut self, now: u32) -> Option<(SocketAddr, NameBuf)> {
        while let Some(entry) = self.pauses.first_entry().filter(|entry| *entry.key() <= now) {
            let (until, notices) = entry.remove_entry();
            for notice in notices {
                let pending = self.pending.get_mut(&notice);
                if let Some(pending) = pending.filter(|p| p.state == State::Paused { until }) {
                    pending.state = State::Queued { is_urgent: false };
                    self.lanes.push(notice.0, notice.1, false);
                }
            }
        }
        while let Some(notice) = self.lanes.start() {
            if let Some(Pending { state: state @ State::Queued { .. }, .. }) =
                self.pending.get_mut(&notice)
            {
                *state = State::UnderWay { is_outdated: false };
                return Some(notice);
            }
            // It was queued again as urgent, and has gone already.
            self.lanes.finish(notice.0);
        }
        None
    }

    /// Tells whether another try will follow.
    pub fn finish(&mut self, notice: (SocketAddr, NameBuf), delivery: Delivery, now: u32) -> bool {
        self.lanes.finish(notice.0);
        let Some(Pending { failures, state }) = self.pending.remove(&notice) else { return false };
        let pause = PAUSES.get(usize::from(failures)).filter(|_| delivery == Delivery::Lost);
        if state == (State::UnderWay { is_outdated: true }) {
            self.announce(notice.0, &notice.1, true);
        } else if let Some(pause) = pause {
            let until = now + pause;
            self.pauses.entry(until).or_default().push(notice.clone());
            let state = State::Paused { until };
            self.pending.insert(notice, Pending { failures: failures + 1, state });
        } else {
            if self.pending.is_empty() {
                self.pending.shrink_to(MAX_UNDER_WAY);
            }
            return false;
        }
        true
    }

    /// When [`Notifier::start`] may next have something, if nothing is announced or finished.
    pub fn next_due(&self) -> Option<u32> {
        self.pauses.keys().next().copied()
    }
}
