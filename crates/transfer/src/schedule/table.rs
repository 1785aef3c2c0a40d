//! The secondary zones by name, and their one timer queue.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::ops::{Index, IndexMut};

use hashbrown::HashTable;
use wire::{Name, NameBuf};

use crate::Intervals;

pub(super) const NEVER: u32 = u32::MAX;

pub(super) type Id = u32;

pub(super) struct Entry<P> {
    pub(super) apex: NameBuf,
    pub(super) settings: P,
    /// Absent until we have a version.
    pub(super) intervals: Option<Intervals>,
    refresh_at: u32,
    expire_at: u32,
}

impl<P> Entry<P> {
    pub(super) fn new(apex: &Name, settings: P, intervals: Option<Intervals>) -> Self {
        Self { apex: apex.into(), settings, intervals, refresh_at: NEVER, expire_at: NEVER }
    }

    pub(super) fn refresh_at(&self) -> u32 {
        self.refresh_at
    }

    pub(super) fn expire_at(&self) -> u32 {
        self.expire_at
    }

    fn due(&self) -> u32 {
        self.refresh_at.min(self.expire_at)
    }
}

pub(super) struct Table<P> {
    entries: Vec<Option<Entry<P>>>,
    vacant: Vec<Id>,
    by_name: HashTable<Id>,
    hasher: RandomState,
    /// Every zone once, at the earlier of its two timers.
    queue: BTreeSet<(u32, Id)>,
}

impl<P> Default for Table<P> {
    fn default() -> Self {
        Self {
            entries: Vec::new(),
            vacant: Vec::new(),
            by_name: HashTable::new(),
            hasher: RandomState::new(),
            queue: BTreeSet::new(),
        }
    }
}

impl<P> Table<P> {
    pub(super) fn find(&self, apex: &Name) -> Option<Id> {
        self.by_name.find(self.hasher.hash_one(apex), |&zone| *self[zone].apex == *apex).copied()
    }

    pub(super) fn insert(&mut self, entry: Entry<P>) -> Id {
        let zone = self.vacant.pop().unwrap_or_else(|| {
            self.entries.push(None);
            (self.entries.len() - 1) as Id
        });
        self.entries[zone as usize] = Some(entry);
        let hash = |&zone: &Id| {
            let entry = self.entries[zone as usize].as_ref();
            entry.map_or(0, |entry| self.hasher.hash_one(&entry.apex))
        };
        self.by_name.insert_unique(hash(&zone), zone, hash);
        zone
    }

    pub(super) fn remove(&mut self, zone: Id) {
        self.queue.remove(&(self[zone].due(), zone));
        let hash = self.hasher.hash_one(&self[zone].apex);
        if let Ok(found) = self.by_name.find_entry(hash, |&other| other == zone) {
            found.remove();
        }
        self.entries[zone as usize] = None;
        self.vacant.push(zone);
    }

    /// Sets the timers that are given.
    pub(super) fn set_timers(&mut self, zone: Id, refresh_at: Option<u32>, expire_at: Option<u32>) {
        self.queue.remove(&(self[zone].due(), zone));
        let entry = &mut self[zone];
        entry.refresh_at = refresh_at.unwrap_or(entry.refresh_at);
        entry.expire_at = expire_at.unwrap_or(entry.expire_at);
        self.queue.insert((self[zone].due(), zone));
    }

    /// A zone with a timer that is due. It stays so until that timer is set again.
    pub(super) fn due(&self, now: u32) -> Option<Id> {
        self.queue.first().filter(|(due, _)| *due <= now).map(|&(_, zone)| zone)
    }

    pub(super) fn next_due(&self) -> Option<u32> {
        self.queue.first().map(|&(due, _)| due).filter(|&due| due != NEVER)
    }
}

impl<P> Index<Id> for Table<P> {
    type Output = Entry<P>;

    fn index(&self, zone: Id) -> &Entry<P> {
        self.entries[zone as usize].as_ref().expect("a removed zone's id is forgotten")
    }
}

impl<P> IndexMut<Id> for Table<P> {
    fn index_mut(&mut self, zone: Id) -> &mut Entry<P> {
        self.entries[zone as usize].as_mut().expect("a removed zone's id is forgotten")
    }
}
