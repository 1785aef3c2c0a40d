//! The snapshot that queries read, made from the roster and the store.

use std::collections::HashSet;
use std::sync::Arc;

use answer::{Content, ServedZone, Snapshot};
use arc_swap::ArcSwap;
use parking_lot::Mutex;
use snapshot::ZoneVersion;
use wire::{Name, NameBuf};

use super::roster::Group;
use super::signing::Watches;
use super::{Manager, unix_time};

/// From this many names on, a load frees enough heap to be worth returning to the system.
pub(super) const MANY: usize = 10_000;

#[derive(Default)]
pub(super) struct Publisher {
    pub(super) snapshot: Arc<ArcSwap<Snapshot>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    expired: HashSet<NameBuf>,
    sums: Sums,
    /// Kept until no worker reads them, since the last drop of one can unmap a large image.
    retired: Vec<Arc<Snapshot>>,
}

/// Sums over the snapshot's zones.
#[derive(Clone, Copy, Default)]
pub(super) struct Sums {
    pub(super) ready: usize,
    pub(super) digest: u128,
}

impl Manager {
    /// Shows queries what the roster and the store now hold for these zones, all at one moment.
    pub(super) fn publish<'a>(&self, apexes: impl IntoIterator<Item = &'a Name>) {
        let mut state = self.publisher.state.lock();
        let mut table = Snapshot::clone(&self.publisher.snapshot.load());
        for apex in apexes {
            if let Some(old) = table.get(apex).and_then(ServedZone::version) {
                state.sums.ready -= 1;
                state.sums.digest = state.sums.digest.wrapping_sub(old.tally().digest);
            }
            let group = self.group(apex);
            if !group.as_ref().is_some_and(|group| group.settings.is_secondary()) {
                state.expired.remove(apex);
            }
            let Some(group) = group else {
                table.remove(apex);
                self.watches.remove(apex);
                continue;
            };
            let entry = self.store.get(apex).filter(|_| !state.expired.contains(apex));
            let zone = served(&self.watches, apex, &group, entry.and_then(|entry| entry.version));
            state.sums.add(&zone);
            table.insert(zone);
        }
        state.retired.push(self.publisher.snapshot.swap(Arc::new(table)));
        drop(state);
        self.publisher.free_retired();
    }

    /// Builds the first snapshot. The time that the daemon was stopped counts towards expiry.
    pub(super) fn publish_all(&self) {
        let mut state = self.publisher.state.lock();
        let (roster, now) = (self.roster.read(), unix_time());
        let (mut expired, mut sums) = (HashSet::new(), Sums::default());
        // One pass over the store is several times faster than a search of it for each zone.
        let stored = self.store.entries().filter_map(|entry| {
            let group = roster.get(&entry.apex)?;
            let has_expired = group.settings.is_secondary()
                && entry.version.is_some()
                && entry.timers.is_some_and(|timers| timers.expires_at <= now);
            if has_expired {
                expired.insert(entry.apex.clone());
            }
            Some(served(&self.watches, &entry.apex, group, entry.version.filter(|_| !has_expired)))
        });
        let mut table: Snapshot = stored.inspect(|zone| sums.add(zone)).collect();
        if table.len() < roster.len() {
            for (apex, group) in roster.iter() {
                if table.get(apex).is_none() {
                    table.insert(served(&self.watches, apex, group, None));
                }
            }
        }
        *state = State { expired, sums, retired: Vec::new() };
        self.publisher.snapshot.store(Arc::new(table));
    }
}

impl Publisher {
    /// Tells whether that is news.
    pub(super) fn set_expired(&self, apex: &Name, is_expired: bool) -> bool {
        let expired = &mut self.state.lock().expired;
        if is_expired { expired.insert(apex.to_owned()) } else { expired.remove(apex) }
    }

    pub(super) fn is_expired(&self, apex: &Name) -> bool {
        self.state.lock().expired.contains(apex)
    }

    /// The snapshot with its own sums, and how many zones have expired.
    pub(super) fn view(&self) -> (Arc<Snapshot>, Sums, usize) {
        let state = self.state.lock();
        (self.snapshot.load_full(), state.sums, state.expired.len())
    }

    pub(super) fn free_retired(&self) {
        let unread: Vec<_> =
            self.state.lock().retired.extract_if(.., |old| Arc::strong_count(old) == 1).collect();
        drop(unread);
    }
}

impl Sums {
    fn add(&mut self, zone: &ServedZone) {
        if let Some(version) = zone.version() {
            self.ready += 1;
            self.digest = self.digest.wrapping_add(version.tally().digest);
        }
    }
}

fn served(
    watches: &Watches,
    apex: &Name,
    group: &Group,
    version: Option<ZoneVersion>,
) -> ServedZone {
    let policy = version
        .as_ref()
        .map_or_else(|| group.policy.clone(), |version| watches.policy(version, &group.policy));
    let content = match version {
        Some(version) if group.can_serve() => Content::Ready(version),
        _ => Content::Unavailable(apex.to_owned()),
    };
    ServedZone { content, policy }
}
