//! Shares a number of slots among peers, so that a stalled peer holds up only its own work.

use std::collections::{HashMap, VecDeque};
use std::net::SocketAddr;

pub(crate) struct Lanes<T> {
    pub(crate) slots: usize,
    slots_for_one: usize,
    active: usize,
    lanes: HashMap<SocketAddr, Lane<T>>,
    /// Every lane that has work waiting, once, in the order of their turns.
    turns: VecDeque<SocketAddr>,
}

struct Lane<T> {
    waiting: VecDeque<T>,
    active: usize,
}

impl<T> Lanes<T> {
    pub(crate) fn new(slots: usize, slots_for_one: usize) -> Self {
        Self { slots, slots_for_one, active: 0, lanes: HashMap::new(), turns: VecDeque::new() }
    }

    pub(crate) fn push(&mut self, peer: SocketAddr, work: T, is_urgent: bool) {
        let lane = self.lanes.entry(peer).or_insert(Lane { waiting: VecDeque::new(), active: 0 });
        if lane.waiting.is_empty() {
            self.turns.push_back(peer);
        }
        if is_urgent { lane.waiting.push_front(work) } else { lane.waiting.push_back(work) }
    }

    /// Gives a slot to the next peer in turn that holds fewer slots than are free. So each peer
    /// leaves about half of what it found to the others.
    pub(crate) fn start(&mut self) -> Option<(SocketAddr, T)> {
        let share = self.slots.saturating_sub(self.active).min(self.slots_for_one);
        if share == 0 {
            return None;
        }
        let turn = self.turns.iter().position(|peer| self.lanes[peer].active < share)?;
        let peer = self.turns.remove(turn)?;
        let lane = self.lanes.get_mut(&peer)?;
        let work = lane.waiting.pop_front()?;
        if !lane.waiting.is_empty() {
            self.turns.push_back(peer);
        }
        lane.active += 1;
        self.active += 1;
        Some((peer, work))
    }

    /// Frees a slot that [`Lanes::start`] gave.
    pub(crate) fn finish(&mut self, peer: SocketAddr) {
        let lane = self.lanes.get_mut(&peer).expect("a lane stays while it has a slot");
        lane.active -= 1;
        self.active -= 1;
        if lane.active == 0 && lane.waiting.is_empty() {
            self.lanes.remove(&peer);
        }
    }

    /// Takes out all that waits for a peer which still holds a slot.
    pub(crate) fn drain(&mut self, peer: SocketAddr) -> VecDeque<T> {
        self.turns.retain(|&other| other != peer);
        self.lanes.get_mut(&peer).map(|lane| std::mem::take(&mut lane.waiting)).unwrap_or_default()
    }
}
