//! A lock for each zone, which takes memory only while it is held.

use std::collections::HashSet;

use parking_lot::{Condvar, Mutex};
use wire::{Name, NameBuf};

/// How many zones share a sync. More would keep each waiting longer for the others.
pub(super) const BATCH_LEN: usize = 1024;

#[derive(Default)]
pub(super) struct Turns {
    taken: Mutex<HashSet<NameBuf>>,
    released: Condvar,
}

/// The right to change one zone.
pub(super) struct Turn<'a> {
    turns: &'a Turns,
    pub(super) apex: NameBuf,
}

impl Turns {
    /// The caller must hold no other turn, and must not be a thread of the rayon pool, which
    /// the holder may need.
    pub(super) fn take(&self, apex: &Name) -> Turn<'_> {
        let mut taken = self.taken.lock();
        while !taken.insert(apex.to_owned()) {
            self.released.wait(&mut taken);
        }
        Turn { turns: self, apex: apex.to_owned() }
    }

    /// Hands `work` the items with their turns, many at a time. Those of busy zones come last and
    /// singly, so that nobody waits for one zone while holding another.
    pub(super) fn in_batches<'a, T>(
        &'a self,
        items: impl IntoIterator<Item = T>,
        apex_of: impl Fn(&T) -> &Name,
        mut work: impl FnMut(Vec<(Turn<'a>, T)>),
    ) {
        let (mut batch, mut busy) = (Vec::new(), Vec::new());
        for item in items {
            let apex = apex_of(&item).to_owned();
            if self.taken.lock().insert(apex.clone()) {
                batch.push((Turn { turns: self, apex }, item));
            } else {
                busy.push(item);
            }
            if batch.len() == BATCH_LEN {
                work(std::mem::take(&mut batch));
            }
        }
        if !batch.is_empty() {
            work(batch);
        }
        for item in busy {
            work(vec![(self.take(apex_of(&item)), item)]);
        }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.turns.taken.lock().remove(&self.apex);
        self.turns.released.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_zone_comes_after_the_others() {
        let turns = Turns::default();
        let names: Vec<NameBuf> = ["a.", "b.", "c."].map(|name| name.parse().unwrap()).into();
        let mut held = Some(turns.take(&names[0]));
        let mut batches = Vec::new();
        turns.in_batches(
            &names,
            |name| name,
            |batch| {
                batches
                    .push(batch.iter().map(|(turn, _)| turn.apex.to_string()).collect::<String>());
                held.take();
            },
        );
        assert_eq!(batches, ["b.c.", "a."]);
    }
}
