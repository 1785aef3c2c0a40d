//! A lock for each zone, which takes memory only while it is held.

use foldhash::HashSet;
use parking_lot::{Condvar, Mutex};
use wire::ZoneName;

/// How many zones share a commit. More would keep each waiting longer for the others.
pub(crate) const BATCH_LEN: usize = 1024;

#[derive(Default)]
pub(crate) struct ZoneLocks {
    held: Mutex<HashSet<ZoneName>>,
    released: Condvar,
}

pub(crate) struct ZoneLock<'a> {
    locks: &'a ZoneLocks,
    pub(crate) apex: ZoneName,
}

impl ZoneLocks {
    /// The caller must hold no other zone's lock, and must not be a thread of the rayon pool, which
    /// the holder may need.
    pub(crate) fn lock(&self, apex: &ZoneName) -> ZoneLock<'_> {
        let mut held = self.held.lock();
        while !held.insert(apex.to_owned()) {
            self.released.wait(&mut held);
        }
        ZoneLock { locks: self, apex: apex.to_owned() }
    }

    pub(crate) fn try_lock(&self, apex: &ZoneName) -> Option<ZoneLock<'_>> {
        let is_free = self.held.lock().insert(apex.to_owned());
        is_free.then(|| ZoneLock { locks: self, apex: apex.to_owned() })
    }

    /// Hands `work` the items with their zones' locks, many at a time. Those of busy zones come
    /// last and singly, so that nobody waits for one zone while holding another.
    pub(crate) fn in_batches<'a, T>(
        &'a self,
        items: impl IntoIterator<Item = (ZoneName, T)>,
        mut work: impl FnMut(Vec<(ZoneLock<'a>, T)>),
    ) {
        let (mut batch, mut busy) = (Vec::new(), Vec::new());
        for (apex, item) in items {
            if self.held.lock().insert(apex.clone()) {
                batch.push((ZoneLock { locks: self, apex }, item));
            } else {
                busy.push((apex, item));
            }
            if batch.len() == BATCH_LEN {
                work(std::mem::take(&mut batch));
            }
        }
        if !batch.is_empty() {
            work(batch);
        }
        for (apex, item) in busy {
            work(vec![(self.lock(&apex), item)]);
        }
    }
}

impl Drop for ZoneLock<'_> {
    fn drop(&mut self) {
        self.locks.held.lock().remove(&self.apex);
        self.locks.released.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_zone_comes_after_the_others() {
        let locks = ZoneLocks::default();
        let names = ["a.", "b.", "c."].map(|name| name.parse::<ZoneName>().unwrap());
        let mut held = Some(locks.lock(&names[0]));
        let mut batches = Vec::new();
        locks.in_batches(names.map(|name| (name, ())), |batch| {
            batches.push(batch.iter().map(|(lock, ())| lock.apex.to_string()).collect::<String>());
            held.take();
        });
        assert_eq!(batches, ["b.c.", "a."]);
    }
}
