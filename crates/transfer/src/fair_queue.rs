//! Shares a number of slots among keys, such as peers, so that a stalled one holds up only its own
//! work.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;

pub struct FairQueue<K, T> {
    pub(crate) slots: usize,
    slots_for_one: usize,
    active: usize,
    queues: HashMap<K, Queue<T>>,
    /// Every key that has work waiting, once, in the order of their turns.
    turns: VecDeque<K>,
}

struct Queue<T> {
    waiting: VecDeque<T>,
    active: usize,
}

impl<K: Clone + Eq + Hash, T> FairQueue<K, T> {
    pub fn new(slots: usize, slots_for_one: usize) -> Self {
        Self { slots, slots_for_one, active: 0, queues: HashMap::new(), turns: VecDeque::new() }
    }

    pub fn push(&mut self, key: K, work: T, is_urgent: bool) {
        let empty = Queue { waiting: VecDeque::new(), active: 0 };
        let queue = self.queues.entry(key.clone()).or_insert(empty);
        if queue.waiting.is_empty() {
            self.turns.push_back(key);
        }
        if is_urgent { queue.waiting.push_front(work) } else { queue.waiting.push_back(work) }
    }

    pub fn can_start(&self) -> bool {
        self.next_turn().is_some()
    }

    /// Gives a slot to the next key in turn that holds fewer slots than are free. So each key
    /// leaves about half of what it found to the others.
    pub fn start(&mut self) -> Option<(K, T)> {
        let key = self.turns.remove(self.next_turn()?)?;
        let queue = self.queues.get_mut(&key)?;
        let work = queue.waiting.pop_front()?;
        if !queue.waiting.is_empty() {
            self.turns.push_back(key.clone());
        }
        queue.active += 1;
        self.active += 1;
        Some((key, work))
    }

    /// Frees a slot that [`FairQueue::start`] gave.
    pub fn finish(&mut self, key: &K) {
        let queue = self.queues.get_mut(key).expect("a queue stays while it has a slot");
        queue.active -= 1;
        self.active -= 1;
        if queue.active == 0 && queue.waiting.is_empty() {
            self.queues.remove(key);
        }
    }

    /// Takes out up to `most` items that wait under a key which still holds a slot.
    pub fn take(&mut self, key: &K, most: usize) -> Vec<T> {
        let Some(Queue { waiting, .. }) = self.queues.get_mut(key) else { return Vec::new() };
        if waiting.len() <= most {
            self.turns.retain(|other| other != key);
        }
        waiting.drain(..most.min(waiting.len())).collect()
    }

    fn next_turn(&self) -> Option<usize> {
        let share = self.slots.saturating_sub(self.active).min(self.slots_for_one);
        self.turns.iter().take_while(|_| share > 0).position(|key| self.queues[key].active < share)
    }
}
