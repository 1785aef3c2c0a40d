//! Which zones there are, all that is in memory about each, and the one heap of their timers.

pub(crate) mod aliases;
pub(crate) mod catalog_work;
pub(crate) mod dependencies;
pub(crate) mod event;
pub(crate) mod jobs;
pub(crate) mod keys;
pub(crate) mod notifies;
pub(crate) mod refreshes;
pub(crate) mod related;
pub(crate) mod signing;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::BuildHasher;
use std::path::PathBuf;
use std::sync::Arc;

use config::CatalogRole;
use foldhash::quality::RandomState;
use hashbrown::HashTable;
use wire::ZoneName;
use wire::{Name, NameBuf};

use crate::proposal::HeldVersion;
use crate::registry::aliases::Aliases;
use crate::registry::catalog_work::CatalogWork;
use crate::registry::event::Event;
use crate::registry::jobs::JobQueue;
use crate::registry::keys::Probes;
use crate::registry::notifies::Notifies;
use crate::registry::refreshes::{RefreshFailure, Refreshes, Resync};
use crate::registry::related::{Followers, Related};
use crate::registry::signing::{SignatureExpiry, SigningState};
use crate::zone_config::ZoneConfig;

/// From this many names on, a load frees enough heap to be worth returning to the system.
pub(crate) const MANY_NAMES: usize = 10_000;

/// An index into [`Registry::zones`].
type ZoneIndex = u32;
/// The zones that read a file, with the path by which each does, by the file's inode number.
pub(crate) type SharedFiles = HashMap<u64, Vec<(ZoneName, PathBuf)>>;

/// Owns the timers that are no zone's.
const SERVER: ZoneIndex = ZoneIndex::MAX;
const NEVER: u32 = u32::MAX;

pub(crate) struct Registry {
    pub(crate) zones: Vec<Option<ZoneEntry>>,
    vacant: Vec<ZoneIndex>,
    by_name: HashTable<ZoneIndex>,
    hasher: RandomState,
    /// Each name that has had a zone below it, once [`Self::zones_below`] has been called.
    ancestors: Option<HashSet<NameBuf>>,
    added_since_compaction: usize,
    /// Every timer that is set, by its steady time.
    heap: BTreeSet<(u32, ZoneIndex, Event)>,
    server_timers: Timers,
    /// The zones that consume or produce a catalog.
    pub(crate) catalogs: Vec<ZoneName>,
    /// What the last scan could not load, nor blame on a zone.
    pub(crate) source_problems: Vec<String>,
    /// Why the config was refused when it was last read.
    pub(crate) config_problem: Option<String>,
    /// Why the state folder could not be taken back after an upgrade that failed.
    pub(crate) store_failure: Option<String>,
    /// Until the start: the zones that need a timer for what is stored, whatever their settings.
    pub(crate) stored_with_timers: Vec<ZoneName>,
    /// Rises whenever a zone may have got another file.
    pub(crate) generation: u64,
    /// The files that several zones name, and the generation for which that was worked out.
    pub(crate) shared_files: Option<(u64, Arc<SharedFiles>)>,
    /// Removed zones whose updates exist nowhere else.
    pub(crate) removed_with_updates: HashSet<ZoneName>,
    pub(crate) refreshes: Refreshes,
    pub(crate) notifies: Notifies,
    pub(crate) jobs: JobQueue,
    pub(crate) probes: Probes,
    pub(crate) aliases: Aliases,
    pub(crate) followers: Followers,
    pub(crate) jitter: fastrand::Rng,
}

#[derive(Clone)]
pub(crate) struct ZoneEntry {
    pub(crate) apex: ZoneName,
    pub(crate) config: Arc<ZoneConfig>,
    /// Absent for a resting primary, whose state follows from the store alone.
    activity: Option<Box<Activity>>,
}

#[derive(Clone, Default)]
pub(crate) struct Activity {
    timers: Timers,
    /// Whether a job of the zone is queued or running.
    pub(crate) has_job: bool,
    /// Whether the API is making or deleting the zone, which no list and no other request shows meanwhile.
    pub(crate) is_hidden: bool,
    pub(crate) is_expired: bool,
    /// Whether the zone has left its source with so many others that it stays until `approve`.
    pub(crate) is_removal_held: bool,
    /// Whether secondaries may have got a higher serial from us than the one that is served.
    pub(crate) is_serial_unknown: bool,
    pub(crate) resync: Resync,
    pub(crate) problem: Option<Arc<SourceProblem>>,
    /// A version of the signer's or of a verb's that `verify-command` has rejected.
    pub(crate) own_held: Option<Arc<HeldVersion>>,
    /// Why the served version, which came under other `trust-anchors`, fails the present ones.
    pub(crate) anchor_fault: Option<Arc<String>>,
    /// Why an ALIAS may not have its target's addresses.
    pub(crate) alias_problem: Option<Arc<String>>,
    /// The first merge base of a zone with `file-wins`, which every update reads.
    pub(crate) open_base: Option<Box<snapshot::ZoneVersion>>,
    pub(crate) refresh_failure: Option<Box<RefreshFailure>>,
    /// Present if we sign the zone, or have signed the stored version.
    pub(crate) signing: Option<Box<SigningState>>,
    pub(crate) signatures: Option<Box<SignatureExpiry>>,
    pub(crate) catalog: Option<Box<CatalogWork>>,
    pub(crate) related: Option<Box<Related>>,
}

/// Why a zone does not serve what its source has.
pub(crate) enum SourceProblem {
    Stale(String),
    Held(Box<HeldVersion>),
}

/// When each event is due.
#[derive(Clone, Copy, PartialEq)]
struct Timers([u32; Event::TIMERS]);

/// What registering a zone changed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Registration {
    New,
    Reconfigured,
    Same,
}

impl Registry {
    pub(crate) fn new(max_refreshes: usize, seed: u64) -> Self {
        Self {
            zones: Vec::new(),
            vacant: Vec::new(),
            by_name: HashTable::new(),
            hasher: RandomState::default(),
            ancestors: None,
            added_since_compaction: 0,
            heap: BTreeSet::new(),
            server_timers: Timers::default(),
            catalogs: Vec::new(),
            source_problems: Vec::new(),
            config_problem: None,
            store_failure: None,
            stored_with_timers: Vec::new(),
            generation: 0,
            shared_files: None,
            removed_with_updates: HashSet::new(),
            refreshes: Refreshes::new(max_refreshes),
            notifies: Notifies::default(),
            jobs: JobQueue::default(),
            probes: Probes::default(),
            aliases: Aliases::default(),
            followers: Followers::default(),
            jitter: fastrand::Rng::with_seed(seed),
        }
    }

    /// The same zones and problems, with no timer and nothing under way.
    pub(crate) fn copy(&self) -> Self {
        Self {
            zones: self.zones.clone(),
            vacant: self.vacant.clone(),
            by_name: self.by_name.clone(),
            hasher: self.hasher.clone(),
            catalogs: self.catalogs.clone(),
            source_problems: self.source_problems.clone(),
            generation: self.generation,
            removed_with_updates: self.removed_with_updates.clone(),
            aliases: self.aliases.copy(),
            followers: self.followers.clone(),
            ..Self::new(1, 0)
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.by_name.len()
    }

    pub(crate) fn get(&self, apex: &ZoneName) -> Option<&ZoneEntry> {
        self.zones[self.find(apex)? as usize].as_ref()
    }

    /// It goes through all zones only for a name that may have some below it.
    pub(crate) fn zones_below(&mut self, name: &Name) -> Vec<ZoneEntry> {
        let zones = self.zones.iter().flatten();
        let ancestors = self.ancestors.get_or_insert_with(|| {
            let mut known = HashSet::new();
            zones.clone().for_each(|zone| add_ancestors(&mut known, &zone.apex));
            known
        });
        match ancestors.contains(name) {
            true => zones.filter(|zone| zone.apex.is_below(name)).cloned().collect(),
            false => Vec::new(),
        }
    }

    /// Changes a zone's activity, which takes memory only while it differs from the default.
    pub(crate) fn update<T>(
        &mut self,
        apex: &ZoneName,
        change: impl FnOnce(&mut Activity) -> T,
    ) -> Option<T> {
        self.update_by_id(self.find(apex)?, change)
    }

    /// Adds a zone, or gives it other settings. Queries see that once it is published.
    pub(crate) fn insert(&mut self, apex: &ZoneName, config: &Arc<ZoneConfig>) -> Registration {
        let is_catalog =
            config.settings.catalog.as_ref().is_some_and(|c| c.role != CatalogRole::Member);
        self.catalogs.retain(|other| other != apex);
        self.generation += 1;
        self.catalogs.extend(is_catalog.then(|| apex.to_owned()));
        let Some(zone) = self.find(apex).and_then(|id| self.zones[id as usize].as_mut()) else {
            self.removed_with_updates.remove(apex);
            self.followers.replace(apex, None, Some(&config.settings));
            self.push(ZoneEntry { apex: apex.into(), config: config.clone(), activity: None });
            return Registration::New;
        };
        let old = std::mem::replace(&mut zone.config, config.clone());
        if (&old.kind, &old.settings) == (&config.kind, &config.settings) {
            return Registration::Same;
        }
        self.followers.replace(apex, Some(&old.settings), Some(&config.settings));
        let has_new_role = old.settings.is_secondary() != config.settings.is_secondary();
        let has_new_primaries = old.settings.primaries != config.settings.primaries;
        let has_new_command = (&old.settings.verify_command, old.settings.verify_timeout)
            != (&config.settings.verify_command, config.settings.verify_timeout);
        self.update(apex, |zone| {
            // A stale secondary is refreshed at once, and so its version is judged again.
            if let Some(held) = zone.held().filter(|it| has_new_command && it.rejected.is_some()) {
                let reason = config.settings.is_secondary().then(|| held.reason.clone());
                zone.problem = reason.map(|it| Arc::new(SourceProblem::Stale(it)));
            }
            zone.own_held.take_if(|_| has_new_command || has_new_role);
            if let Some(state) = &mut zone.signing {
                state.watch.reconfigure(&old.settings, &config.settings);
            }
            if has_new_role || (has_new_primaries && zone.held().is_some()) {
                zone.problem = None;
            }
            zone.catalog.take_if(|_| !is_catalog);
        });
        if !config.settings.is_secondary() {
            self.stop_refreshing(apex);
        } else if has_new_primaries {
            self.set_timer(apex, Event::Refresh, Some(0));
        }
        Registration::Reconfigured
    }

    pub(crate) fn remove(&mut self, apex: &ZoneName) -> Option<ZoneEntry> {
        let id = self.find(apex)?;
        self.stop_refreshing(apex);
        Event::OF_ZONES.into_iter().for_each(|event| self.set_timer_by_id(id, event, NEVER));
        if let Ok(found) = self.by_name.find_entry(self.hasher.hash_one(apex), |&it| it == id) {
            found.remove();
        }
        self.aliases.set_targets(apex, Vec::new());
        self.vacant.push(id);
        self.generation += 1;
        self.catalogs.retain(|other| other != apex);
        // Retransmissions find nothing to send, and end.
        self.notifies.queue.resume(apex, NEVER);
        let zone = self.zones[id as usize].take()?;
        self.followers.replace(apex, Some(&zone.config.settings), None);
        self.followers.waiting.remove(apex);
        Some(zone)
    }

    /// Leaves work for the catalogs and other zones that follow the zones that are `gone`.
    pub(crate) fn tell_of_removal(&mut self, gone: &[ZoneName], now: u32) {
        for apex in gone {
            self.tell_producers(apex, now);
            self.tell_followers(apex, now);
        }
        self.tell_consumers(gone, now);
    }

    /// Undoes a removal that could not be stored. The zone's timers are still to be set.
    pub(crate) fn put_back(&mut self, ZoneEntry { apex, config, activity }: ZoneEntry) {
        self.insert(&apex, &config);
        self.update(&apex, |zone| zone.problem = activity.and_then(|old| old.problem));
    }

    /// Makes room for this many zones in all.
    pub(crate) fn reserve(&mut self, zones: usize) {
        let more = zones.saturating_sub(self.zones.len());
        self.zones.reserve(more);
        self.by_name.reserve(more, |&id| hash_of(&self.hasher, &self.zones, id));
    }

    /// The names of a large load lie scattered among its freed scratch data, where each keeps a
    /// page resident. Copies lie together if a new thread makes them, whose arena has no holes.
    pub(crate) fn compact(&mut self) {
        if self.added_since_compaction >= MANY_NAMES {
            self.added_since_compaction = 0;
            let copy = || self.zones.clone();
            let copy = std::thread::scope(|scope| {
                std::thread::Builder::new().spawn_scoped(scope, copy).ok()?.join().ok()
            });
            self.zones = copy.unwrap_or_else(|| std::mem::take(&mut self.zones));
        }
    }

    pub(crate) fn set_timer(&mut self, apex: &ZoneName, event: Event, due: Option<u32>) {
        if let Some(id) = self.find(apex) {
            self.set_timer_by_id(id, event, due.map_or(NEVER, |due| due.min(NEVER - 1)));
        }
    }

    /// Has `event` happen at `due` or sooner, so that no earlier reason for it is lost.
    pub(crate) fn schedule(&mut self, apex: &ZoneName, event: Event, due: u32) {
        let earlier = self.get(apex).and_then(|zone| zone.activity()?.due(event));
        self.set_timer(apex, event, Some(due.min(earlier.unwrap_or(NEVER))));
    }

    pub(crate) fn schedule_for_server(&mut self, event: Event, due: u32) {
        self.set_timer_by_id(SERVER, event, due.min(self.server_timers.0[event.slot()]));
    }

    pub(crate) fn next_due(&self) -> Option<u32> {
        self.heap.first().map(|&(due, ..)| due).into_iter().chain(self.aliases.next_due()).min()
    }

    /// Unsets a timer that is due, and gives its event and its zone.
    pub(crate) fn pop_due(&mut self, now: u32) -> Option<(Event, Option<ZoneName>)> {
        let &(_, id, event) = self.heap.first().filter(|(due, ..)| *due <= now)?;
        self.set_timer_by_id(id, event, NEVER);
        let zone = self.zones.get(id as usize).and_then(Option::as_ref);
        Some((event, zone.map(|zone| zone.apex.clone())))
    }

    fn set_timer_by_id(&mut self, id: ZoneIndex, event: Event, due: u32) {
        let replace = |timers: &mut Timers| std::mem::replace(&mut timers.0[event.slot()], due);
        let old = match id {
            SERVER => Some(replace(&mut self.server_timers)),
            _ => self.update_by_id(id, |zone| replace(&mut zone.timers)),
        };
        if let Some(old) = old.filter(|&old| old != due) {
            self.heap.remove(&(old, id, event));
            self.heap.extend((due != NEVER).then_some((due, id, event)));
        }
    }

    fn update_by_id<T>(
        &mut self,
        id: ZoneIndex,
        change: impl FnOnce(&mut Activity) -> T,
    ) -> Option<T> {
        let activity = &mut self.zones[id as usize].as_mut()?.activity;
        let mut resting = Activity::default();
        let result = change(activity.as_deref_mut().unwrap_or(&mut resting));
        if !resting.is_empty() {
            *activity = Some(Box::new(resting));
        }
        activity.take_if(|activity| activity.is_empty());
        Some(result)
    }

    fn find(&self, apex: &ZoneName) -> Option<ZoneIndex> {
        let is_it =
            |&id: &ZoneIndex| self.zones[id as usize].as_ref().is_some_and(|z| z.apex == *apex);
        self.by_name.find(self.hasher.hash_one(apex), is_it).copied()
    }

    fn push(&mut self, zone: ZoneEntry) {
        self.ancestors.iter_mut().for_each(|known| add_ancestors(known, &zone.apex));
        let id = self.vacant.pop().unwrap_or_else(|| {
            self.zones.push(None);
            (self.zones.len() - 1) as ZoneIndex
        });
        self.zones[id as usize] = Some(zone);
        let hash = |&id: &ZoneIndex| hash_of(&self.hasher, &self.zones, id);
        self.by_name.insert_unique(hash(&id), id, hash);
        self.added_since_compaction += 1;
    }

    pub(crate) fn can_start_task(&self) -> bool {
        self.refreshes.queue.can_start()
            || self.notifies.queue.can_start()
            || self.probes.queue.can_start()
            || self.jobs.can_start()
            || !self.followers.scans.is_empty()
    }
}

fn add_ancestors(known: &mut HashSet<NameBuf>, apex: &ZoneName) {
    let mut parents = std::iter::successors(apex.parent(), |name| name.parent());
    while let Some(name) = parents.next().filter(|name| !known.contains(*name)) {
        known.insert(name.into());
    }
}

fn hash_of(hasher: &RandomState, zones: &[Option<ZoneEntry>], id: ZoneIndex) -> u64 {
    zones[id as usize].as_ref().map_or(0, |zone| hasher.hash_one(&zone.apex))
}

impl ZoneEntry {
    pub(crate) fn activity(&self) -> Option<&Activity> {
        self.activity.as_deref()
    }

    pub(crate) fn is_hidden(&self) -> bool {
        self.activity().is_some_and(|it| it.is_hidden)
    }
}

impl Activity {
    pub(crate) fn due(&self, event: Event) -> Option<u32> {
        Some(self.timers.0[event.slot()]).filter(|&due| due != NEVER)
    }

    pub(crate) fn held(&self) -> Option<&HeldVersion> {
        match self.problem.as_deref()? {
            SourceProblem::Held(held) => Some(held),
            SourceProblem::Stale(_) => None,
        }
    }

    /// Takes what a rehearsal has learnt of the zone's version. The timers and tasks stay ours.
    pub(crate) fn take_over(&mut self, rehearsed: Self) {
        (self.problem, self.own_held) = (rehearsed.problem, rehearsed.own_held);
        self.is_serial_unknown |= rehearsed.is_serial_unknown;
        (self.signatures, self.open_base) = (None, None);
        if let Some(theirs) = rehearsed.signing {
            let ours = self.signing.get_or_insert_default();
            (ours.online, ours.next_online, ours.tokens) =
                (theirs.online, theirs.next_online, theirs.tokens);
            ours.are_steps_logged = false;
        }
        if let Some(theirs) = rehearsed.related {
            let is_scanning_cds = self.related.as_ref().is_some_and(|it| it.is_scanning_cds);
            self.related = Some(Box::new(Related { is_scanning_cds, ..*theirs }));
        }
    }

    fn is_empty(&self) -> bool {
        matches!(self, Self {
            timers,
            has_job: false,
            is_hidden: false,
            is_expired: false,
            is_removal_held: false,
            is_serial_unknown: false,
            resync: Resync::NotNeeded,
            problem: None,
            own_held: None,
            anchor_fault: None,
            alias_problem: None,
            open_base: None,
            refresh_failure: None,
            signing: None,
            signatures: None,
            catalog: None,
            related: None,
        } if *timers == Timers::default())
    }
}

impl Default for Timers {
    fn default() -> Self {
        Self([NEVER; Event::TIMERS])
    }
}
