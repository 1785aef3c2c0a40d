//! The targets of all ALIAS records. Each is asked for once, however many zones name it.

use std::collections::{BTreeMap, HashMap, HashSet};

use tokio::sync::oneshot;
use wire::{Name, NameBuf};

use crate::alias::AddressSet;

/// Each has a socket for a round trip, or for some seconds if the resolver is down.
const MAX_RESOLUTIONS: usize = 64;

#[derive(Default)]
pub(crate) struct Aliases {
    targets: HashMap<NameBuf, Target>,
    of_zones: HashMap<NameBuf, Vec<NameBuf>>,
    /// The targets that are not being asked for, by when they are due and then as they came.
    queue: BTreeMap<(u32, u64), NameBuf>,
    queued: u64,
    running: usize,
}

#[derive(Default)]
pub(crate) struct Target {
    pub(crate) zones: HashSet<NameBuf>,
    /// The last answer for A and for AAAA, if there has been one.
    pub(crate) sets: [Option<AddressSet>; 2],
    /// Why the last resolution failed.
    pub(crate) failure: Option<String>,
    /// They hear when the next resolution ends.
    pub(crate) waiters: Vec<oneshot::Sender<()>>,
}

impl Target {
    pub(crate) fn is_new(&self) -> bool {
        self.failure.is_none() && self.sets.iter().all(Option::is_none)
    }
}

impl Aliases {
    pub(crate) fn target(&self, name: &Name) -> Option<&Target> {
        self.targets.get(name)
    }

    /// A target that is new is asked for at once, before those that are merely due.
    pub(crate) fn add(&mut self, name: &Name) -> &mut Target {
        if !self.targets.contains_key(name) {
            self.targets.insert(name.into(), Target::default());
            self.enqueue(name, 0);
        }
        self.targets.get_mut(name).expect("it was just added")
    }

    pub(crate) fn has_zone(&self, apex: &Name) -> bool {
        self.of_zones.contains_key(apex)
    }

    pub(crate) fn set_targets(&mut self, apex: &Name, targets: Vec<NameBuf>) {
        for old in self.of_zones.remove(apex).unwrap_or_default() {
            self.targets.get_mut(&old).map(|target| target.zones.remove(apex));
        }
        for name in &targets {
            self.add(name).zones.insert(apex.into());
        }
        self.of_zones.extend((!targets.is_empty()).then(|| (apex.into(), targets)));
    }

    pub(crate) fn next_due(&self) -> Option<u32> {
        self.queue.keys().next().filter(|_| self.running < MAX_RESOLUTIONS).map(|&(due, _)| due)
    }

    /// A target to ask for now. Those that nobody names any more are forgotten on the way.
    pub(crate) fn start(&mut self, now: u32) -> Option<NameBuf> {
        while self.next_due()? <= now {
            let (_, name) = self.queue.pop_first()?;
            let target = self.targets.get(&name)?;
            if !target.zones.is_empty() || !target.waiters.is_empty() {
                self.running += 1;
                return Some(name);
            }
            self.targets.remove(&name);
        }
        None
    }

    /// Ends what [`Self::start`] began.
    pub(crate) fn finish(&mut self, name: &Name, next_due: u32) -> &mut Target {
        self.running -= 1;
        self.enqueue(name, next_due);
        self.add(name)
    }

    /// For new resolvers, which may give other answers.
    pub(crate) fn make_all_due(&mut self) {
        for name in std::mem::take(&mut self.queue).into_values() {
            self.enqueue(&name, 0);
        }
    }

    fn enqueue(&mut self, name: &Name, due: u32) {
        self.queued += 1;
        self.queue.insert((due, self.queued), name.into());
    }
}
