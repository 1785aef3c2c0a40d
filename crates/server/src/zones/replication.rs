//! What transfers, NOTIFY and UPDATE ask of the zones, and do to them.

use std::sync::Arc;

use rayon::prelude::*;
use snapshot::ZoneVersion;
use store::Timers;
use wire::{Name, NameBuf, Serial};
use zone::{Changeset, Zone};

use super::commit::{Cause, CommitError, Committed, Proposal, Revision};
use super::note::Note;
use super::trouble::Trouble;
use super::{Zones, publish};
use config::ZoneSettings;

/// A zone of up to so many names compiles in less time than a sync takes.
const FEW_NODES: usize = 100;

impl Zones {
    /// The serial of the last version that the source gave, even if that one is held.
    pub fn source_serial(&self, apex: &Name) -> Option<Serial> {
        self.0.held_serial(apex).or_else(|| {
            let entry = self.0.store.get(apex).filter(|entry| entry.version.is_some())?;
            Note::decode(&entry.metadata).source_serial
        })
    }

    /// Why `max-shrink` holds a version of the zone, if it does.
    pub fn held_reason(&self, apex: &Name) -> Option<String> {
        self.0.held_reason(apex)
    }

    /// For a primary whose serial is behind a held version's. Gives the source's serial of the
    /// served version, unless `theirs` is behind that too. If the zone has no other primary, the
    /// held version has been withdrawn, and is dropped.
    pub async fn look_past_hold(&self, apex: &Name, theirs: Serial) -> Option<Serial> {
        let apex = apex.to_owned();
        self.run(move |manager| {
            manager.held_serial(&apex)?;
            let draft = manager.draft(&apex).ok()?;
            let ours = draft.note.source_serial.filter(|&ours| theirs >= ours)?;
            if draft.group.settings.primaries.len() == 1 {
                manager.take_held(&apex);
            }
            Some(ours)
        })
        .await
    }

    /// Serves a whole new version. Like the next two, it returns once that is synced and served.
    pub async fn replace(
        &self,
        apex: &Name,
        zone: Zone,
        cause: Cause,
    ) -> Result<Committed, CommitError> {
        let apex = apex.to_owned();
        let is_plain = |settings: Arc<ZoneSettings>| {
            settings.dnssec.is_none() && settings.catalog.is_none() && !settings.verify
        };
        if cause == Cause::Transfer
            && zone.node_count() <= FEW_NODES
            && self.settings(&apex).is_some_and(is_plain)
        {
            return self.replace_among_others(apex, zone).await;
        }
        self.run(move |manager| {
            let is_large = zone.node_count() > publish::MANY;
            let committed = manager.with_draft(&apex, |draft| {
                manager.commit(draft, manager.checked(draft, zone, cause)?)
            });
            if is_large {
                manager.pack_roster();
                sys::trim_heap();
            }
            committed
        })
        .await
    }

    /// Applies the source's changes, each of which removes its old SOA and adds its new one.
    pub async fn change(
        &self,
        apex: &Name,
        changes: Vec<Changeset>,
        cause: Cause,
    ) -> Result<Committed, CommitError> {
        let (apex, proposal) = (apex.to_owned(), Proposal::new(cause, Revision::Changes(changes)));
        self.run(move |manager| {
            manager.with_draft(&apex, |draft| match manager.held_serial(&apex) {
                Some(_) => Err(CommitError::Diverged),
                None => manager.commit(draft, proposal),
            })
        })
        .await
    }

    /// Applies what `edit` makes of the current version, while nothing else can change the zone.
    /// The serial is raised for it, and an empty change commits nothing.
    pub async fn edit<T: Send + 'static>(
        &self,
        apex: &Name,
        edit: impl FnOnce(&ZoneVersion) -> (Changeset, T) + Send + 'static,
        cause: Cause,
    ) -> Result<T, CommitError> {
        let apex = apex.to_owned();
        self.run(move |manager| {
            manager.with_draft(&apex, |draft| {
                let (change, result) = edit(draft.version()?);
                if !change.is_empty() {
                    manager.commit(draft, Proposal::new(cause, Revision::Changes(vec![change])))?;
                }
                Ok(result)
            })
        })
        .await
    }

    /// The changes from `serial` to the current version, if all are kept. It reads from disk.
    pub fn history_since(&self, apex: &Name, serial: Serial) -> Option<Vec<Changeset>> {
        (self.0.store.changes_since(apex, serial))
            .inspect_err(|error| tracing::warn!(zone = %apex, "cannot read the history: {error}"))
            .ok()?
    }

    pub fn timers(&self, apex: &Name) -> Option<Timers> {
        self.0.store.get(apex)?.timers
    }

    /// Records a refresh that succeeded. It reaches the disk soon.
    pub fn set_timers(&self, apex: &Name, timers: Timers) {
        self.0.store.set_timers(apex, timers);
        let mut troubles = self.0.troubles.lock();
        if matches!(troubles.get(apex), Some(Trouble::Stale(_))) {
            troubles.remove(apex);
        }
    }

    /// Records that a primary has a newer version, which we could not get.
    pub fn set_stale(&self, apex: &Name, reason: String) {
        self.0.troubles.lock().entry(apex.into()).or_insert(Trouble::Stale(reason));
    }

    pub fn set_expired(&self, apex: &Name, is_expired: bool) {
        if self.0.publisher.set_expired(apex, is_expired) {
            self.0.publish([apex]);
        }
    }

    pub fn secondaries(&self) -> Vec<(NameBuf, Arc<ZoneSettings>, Option<Timers>)> {
        let mut zones = self.0.zones_where(|group| group.settings.is_secondary());
        // In the store's own order, each search finds most of its way in the cache.
        zones.par_sort_unstable_by(|(a, _), (b, _)| a.as_bytes().cmp(b.as_bytes()));
        let with_timers = zones.into_par_iter().map(|(apex, group)| {
            let timers = self.timers(&apex);
            (apex, group.settings.clone(), timers)
        });
        with_timers.collect()
    }

    /// The zones that have someone to NOTIFY.
    pub fn notifying(&self) -> Vec<NameBuf> {
        let zones = self.0.zones_where(|group| !group.settings.notify.is_empty());
        zones.into_iter().map(|(apex, _)| apex).collect()
    }
}
