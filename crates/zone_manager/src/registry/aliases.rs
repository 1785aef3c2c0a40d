//! The targets of all ALIAS records. Each is asked for once, however many zones name it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};

use tokio::sync::oneshot;
use wire::ZoneName;
use wire::{Name, NameBuf};

use crate::alias::AddressSet;

/// Targets wait apart by how they last fared, so that dead ones cannot hold up those that work.
#[derive(Clone, Copy)]
enum Standing {
    Resolved,
    New,
    Failing,
}

/// Resolutions at once, by standing. Each has two sockets, for seconds if nothing answers.
const MAX_RESOLUTIONS: [usize; 3] = [64, 64, 16];

#[derive(Default)]
pub(crate) struct Aliases {
    targets: HashMap<NameBuf, Target>,
    of_zones: HashMap<ZoneName, Vec<NameBuf>>,
    queues: [Queue; 3],
    queued: u64,
}

#[derive(Default)]
struct Queue {
    /// By when they are due, and then the last to come first: a request may wait for that one.
    waiting: BTreeMap<(u32, Reverse<u64>), NameBuf>,
    running: usize,
}

#[derive(Default)]
pub(crate) struct Target {
    pub(crate) zones: HashSet<ZoneName>,
    /// The last answer for A and for AAAA, if there has been one.
    pub(crate) sets: [Option<AddressSet>; 2],
    /// Why the last resolution failed.
    pub(crate) failure: Option<String>,
    /// They hear when the next resolution ends.
    pub(crate) waiters: Vec<oneshot::Sender<()>>,
}

impl Target {
    fn standing(&self) -> Standing {
        match self.failure {
            Some(_) => Standing::Failing,
            None if self.is_new() => Standing::New,
            None => Standing::Resolved,
        }
    }

    pub(crate) fn is_new(&self) -> bool {
        self.failure.is_none() && self.sets.iter().all(Option::is_none)
    }
}

impl Aliases {
    /// What is known of the targets, with nothing to ask.
    pub(crate) fn copy(&self) -> Self {
        let copy = |it: &Target| Target {
            sets: it.sets.clone(),
            failure: it.failure.clone(),
            ..Target::default()
        };
        Self {
            targets: self.targets.iter().map(|(name, it)| (name.clone(), copy(it))).collect(),
            ..Self::default()
        }
    }

    pub(crate) fn target(&self, name: &Name) -> Option<&Target> {
        self.targets.get(name)
    }

    /// A target that is new is asked for at once.
    pub(crate) fn add(&mut self, name: &Name) -> &mut Target {
        if !self.targets.contains_key(name) {
            self.targets.insert(name.into(), Target::default());
            self.enqueue(name, 0);
        }
        self.targets.get_mut(name).expect("it was just added")
    }

    pub(crate) fn has_zone(&self, apex: &ZoneName) -> bool {
        self.of_zones.contains_key(apex)
    }

    pub(crate) fn set_targets(&mut self, apex: &ZoneName, targets: Vec<NameBuf>) {
        for old in self.of_zones.remove(apex).unwrap_or_default() {
            self.targets.get_mut(&old).map(|target| target.zones.remove(apex));
        }
        for name in &targets {
            self.add(name).zones.insert(apex.into());
        }
        self.of_zones.extend((!targets.is_empty()).then(|| (apex.into(), targets)));
    }

    pub(crate) fn next_due(&self) -> Option<u32> {
        self.first().map(|(due, _)| due)
    }

    /// A target to ask for now. Those that nobody names any more are forgotten on the way.
    pub(crate) fn start(&mut self, now: u32) -> Option<NameBuf> {
        while let Some((_, at)) = self.first().filter(|&(due, _)| due <= now) {
            let (_, name) = self.queues[at].waiting.pop_first()?;
            let target = self.targets.get(&name)?;
            if !target.zones.is_empty() || !target.waiters.is_empty() {
                self.queues[at].running += 1;
                return Some(name);
            }
            self.targets.remove(&name);
        }
        None
    }

    /// Ends what [`Self::start`] began. `update` takes in the result.
    pub(crate) fn finish<T>(
        &mut self,
        name: &Name,
        next_due: u32,
        update: impl FnOnce(&mut Target) -> T,
    ) -> T {
        let standing = self.add(name).standing();
        self.queues[standing as usize].running -= 1;
        let result = update(self.add(name));
        self.enqueue(name, next_due);
        result
    }

    /// For new resolvers, which may give other answers.
    pub(crate) fn make_all_due(&mut self) {
        let waiting = self.queues.each_mut().map(|queue| std::mem::take(&mut queue.waiting));
        waiting.into_iter().flat_map(BTreeMap::into_values).for_each(|name| self.enqueue(&name, 0));
    }

    /// The earliest time in a queue that has room, and that queue.
    fn first(&self) -> Option<(u32, usize)> {
        let open = self
            .queues
            .iter()
            .enumerate()
            .filter(|&(at, queue)| queue.running < MAX_RESOLUTIONS[at]);
        open.filter_map(|(at, queue)| Some((queue.waiting.keys().next()?.0, at))).min()
    }

    fn enqueue(&mut self, name: &Name, due: u32) {
        self.queued += 1;
        let standing = self.targets.get(name).map_or(Standing::New, Target::standing);
        self.queues[standing as usize].waiting.insert((due, Reverse(self.queued)), name.into());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dead_targets_leave_room_for_a_live_one_and_a_new_one() {
        let (mut aliases, name) =
            (Aliases::default(), |text: &str| text.parse::<NameBuf>().unwrap());
        let mut targets = Vec::from_iter((0..1000).map(|at| name(&format!("dead{at}."))));
        targets.push(name("live."));
        aliases.set_targets(&ZoneName::plain(Name::ROOT), targets);
        while let Some(target) = aliases.start(0) {
            let is_live = target == name("live.");
            aliases.finish(&target, if is_live { 2 } else { 1 }, |it| match is_live {
                true => it.sets[0] = Some(AddressSet { rdatas: Vec::new(), ttl: 1 }),
                false => it.failure = Some("no answer".into()),
            });
        }
        aliases.set_targets(&ZoneName::plain(name("other.")), vec![name("new.")]);
        let started = Vec::from_iter(std::iter::from_fn(|| aliases.start(2)));
        assert!(started.contains(&name("live.")) && started.contains(&name("new.")));
        assert_eq!((started.len(), aliases.next_due()), (18, None));
    }
}
