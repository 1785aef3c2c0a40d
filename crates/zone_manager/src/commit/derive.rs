//! Sets that follow other zones: the PTRs of `reverse-from`, and the DS sets of `child-ds`.
//!
//! A commit leaves work for the zones that follow its own. Whoever made it does that work once it
//! holds no lock, and failing that a timer does. The work names what to look at, and never what
//! was found, so it may be done late, twice, or in any order.

use std::sync::Arc;

use parking_lot::Mutex;
use wire::{Rtype, ZoneName};

use crate::commit::{Action, BatchMode, CommitResult, LockedZone};
use crate::derived_sets::DerivedSets;
use crate::error::ZoneError;
use crate::forward_zones::ForwardZones;
use crate::manager::ZoneManager;
use crate::proposal::{Cause, Revision};
use crate::registry::event::Event;
use crate::registry::related::DerivedWork;

const RETRY_SECONDS: u32 = 30;

impl ZoneManager {
    /// A secondary's sets are all its primary's.
    pub(crate) fn derived_sets(&self, zone: &LockedZone<'_>) -> DerivedSets {
        let has_any = zone.settings().is_ok_and(|it| {
            !it.is_secondary()
                && (it.has_derived_sets() || zone.stored.metadata.extras.has_derived_sets)
        });
        if has_any { DerivedSets::open(&self.store, zone.apex()) } else { DerivedSets::default() }
    }

    /// A zone with a token or a `verify-command` is left to its timer, so that no other's change waits.
    pub(crate) fn derive_quick(&self, mut zones: Vec<ZoneName>) -> Vec<(ZoneName, CommitResult)> {
        zones.sort_unstable_by(ZoneName::bytes_cmp);
        zones.dedup();
        for apex in
            zones.extract_if(.., |apex| !self.is_rehearsal && self.dependencies(apex).is_some())
        {
            self.edit_registry(|registry| registry.schedule(&apex, Event::Derive, 0));
        }
        self.derive(zones)
    }

    pub(crate) fn derive(&self, zones: Vec<ZoneName>) -> Vec<(ZoneName, CommitResult)> {
        let (forward, children) = (ForwardZones::new(self, None), Mutex::new(Vec::new()));
        let zones = zones.into_iter().map(|apex| (apex, ())).collect();
        let results = self.commit_all(zones, BatchMode::Serial, |zone, ()| {
            let work = self.registry.write().followers.waiting.remove(zone.apex());
            let action = work
                .map_or(Ok(Action::Nothing), |work| self.propose_derived(zone, &work, &forward))?;
            if let Action::NewVersion(proposal) = &action
                && let Revision::Derived(sets) = &proposal.revision
            {
                children.lock().extend(
                    sets.iter().filter(|it| it.rtype == Rtype::DS).map(|it| it.owner.clone()),
                );
            }
            Ok(action)
        });
        let now = self.steady_time();
        for child in children.into_inner().iter().flat_map(|apex| self.zones_named(apex)) {
            self.edit_registry(|registry| registry.schedule(&child, Event::Probe, now));
        }
        for (apex, result) in &results {
            let Err(error) = result else { continue };
            let problem = format!("its derived sets cannot be renewed: {error}");
            tracing::error!(zone = %apex, "{problem}");
            self.set_derived_problem(apex, Some(problem));
            self.edit_registry(|it| {
                it.add_derived_work(apex, DerivedWork::whole(), now + RETRY_SECONDS)
            });
        }
        results
    }

    pub(crate) fn propose_derived(
        &self,
        zone: &LockedZone<'_>,
        work: &DerivedWork,
        forward: &ForwardZones<'_>,
    ) -> Result<Action, ZoneError> {
        let (Ok(config), Ok(version)) = (zone.config(), zone.version()) else {
            return Ok(Action::Nothing);
        };
        // Without its settings, nothing says what the zone is to follow.
        if !config.has_own_settings() || config.settings.is_secondary() {
            return Ok(Action::Nothing);
        }
        let (apex, settings, known) = (zone.apex(), &*config.settings, self.derived_sets(zone));
        let mut sets = forward.wanted_ptrs(apex, settings, &known, work);
        sets.append(&mut self.wanted_ds(apex, settings, version, &known, work));
        if work.is_whole {
            self.set_derived_problem(apex, forward.problem(apex, settings));
        }
        sets.retain(|it| !it.is_known(&known));
        Ok(if sets.is_empty() {
            Action::Nothing
        } else {
            Action::propose(Cause::Derived, Revision::Derived(sets))
        })
    }

    fn set_derived_problem(&self, apex: &ZoneName, problem: Option<String>) {
        self.registry.write().update(apex, |zone| {
            if problem.is_some() || zone.related.is_some() {
                zone.related.get_or_insert_default().derived_problem = problem.map(Arc::new);
            }
        });
    }
}
