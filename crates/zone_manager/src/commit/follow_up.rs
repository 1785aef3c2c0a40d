//! What a stored version means for the zone's state and timers.

use std::sync::Arc;
use std::time::Duration;

use config::ZoneSettings;
use parking_lot::Mutex;
use snapshot::ZoneVersion;
use wire::ZoneName;

use crate::commit::LockedZone;
use crate::commit::plan::{KeyFollowUp, Plan};
use crate::commit::signature_expiry::SignatureSurvey;
use crate::error::ZoneError;
use crate::manager::ZoneManager;
use crate::metadata::{Signing, ZoneMetadata};
use crate::proposal::{Cause, HeldVersion, Proposal, Rejected, Revision};
use crate::registry::catalog_work::CatalogChanges;
use crate::registry::event::Event;
use crate::registry::{Registry, SourceProblem};

/// How long after a transfer a secondary's file is written, unless `write-interval` says. A
/// primary's file is the operator's, and is written unasked only under that key.
const DEFAULT_INTERVAL: Duration = Duration::from_secs(3600);

/// What a new version means for the zone's state and timers.
pub(super) struct FollowUp {
    pub(super) cause: Cause,
    /// The version, if its ALIAS records are not those of the one before.
    pub(super) with_new_aliases: Option<ZoneVersion>,
    pub(super) is_whole: bool,
    pub(super) is_renewal: bool,
    pub(super) is_serial_unknown: bool,
    pub(super) metadata: ZoneMetadata,
    pub(super) signatures: SignatureSurvey,
    pub(super) catalog_changes: Option<CatalogChanges>,
    pub(super) keys: Option<Box<KeyFollowUp>>,
}

impl ZoneManager {
    pub(super) fn follow_up(&self, zone: &LockedZone<'_>, follow_up: FollowUp, changed: bool) {
        let FollowUp {
            cause,
            with_new_aliases,
            is_whole,
            is_renewal,
            is_serial_unknown,
            metadata,
            signatures,
            catalog_changes,
            keys,
        } = follow_up;
        let (apex, Ok(settings)) = (zone.apex(), zone.settings()) else { return };
        keys.into_iter().for_each(|it| self.follow_key_steps(zone, &it.0, it.1));
        if let Some(version) = &with_new_aliases {
            self.watch_aliases(apex, &metadata.extras.aliases, Some(version), true);
        }
        let now = self.steady_time();
        self.edit_registry(|registry| {
            let is_resting = registry.get(apex).is_some_and(|zone| zone.activity().is_none());
            if !is_resting || signatures.is_signed() || is_serial_unknown {
                registry.update(apex, |zone| {
                    // A held change does not fit the version that a rollback brings.
                    let is_whole_catalog = is_whole && matches!(cause, Cause::Catalog);
                    if cause.is_source()
                        || is_whole_catalog
                        || (cause.is_undo() && zone.held().is_some())
                    {
                        zone.problem = None;
                    }
                    // An undo that was asked for before this version would take it back too.
                    let is_of_views = matches!(cause, Cause::Views);
                    if let Some(related) = zone.related.as_mut().filter(|_| is_of_views) {
                        related.view_problem = None;
                    }
                    if cause.is_source()
                        || is_of_views
                        || (changed
                            && !is_renewal
                            && !matches!(cause, Cause::Alias | Cause::Derived))
                    {
                        zone.own_held.take_if(|it| it.rejected != Some(Rejected::Renewal));
                    }
                    zone.open_base.take_if(|it| {
                        metadata.bases.first().is_none_or(|base| base.digest != it.tally().digest)
                    });
                    zone.anchor_fault = None;
                    zone.is_serial_unknown |= is_serial_unknown;
                    zone.is_serial_unknown &= !matches!(cause, Cause::SetSerial);
                    if is_whole && matches!(cause, Cause::Transfer(_)) {
                        zone.resync = Default::default();
                    }
                });
                self.schedule_resign(registry, apex, &metadata.signing, settings);
                self.watch_signatures(registry, apex, signatures);
            }
            if cause.is_source() && settings.view_files.len() > metadata.extras.views.len() {
                registry.schedule(apex, Event::Derive, now + 1);
            }
            if metadata.is_unwritten {
                self.schedule_write_back(registry, apex, settings);
            }
            if let Some(changes) = catalog_changes {
                registry.add_catalog_work_soon(apex, changes, now);
            }
            if zone.stored.version.is_none() {
                registry.tell_producers(apex, now);
            }
            if changed && !(metadata.provenance.is_local && settings.relays_serials()) {
                registry.notifies.announce(apex, settings, true);
            }
        });
    }

    /// Marks the zone stale, if the version that failed is the one that it ought to serve.
    pub(super) fn fail(&self, zone: &LockedZone<'_>, cause: &Cause, error: ZoneError) -> ZoneError {
        if cause.is_source() && !matches!(error, ZoneError::Diverged | ZoneError::Held(_)) {
            self.mark_stale(zone.apex(), error.to_string());
        }
        error
    }

    pub(super) fn hold(
        &self,
        zone: &LockedZone<'_>,
        mut proposal: Proposal,
        plan: &Plan,
        reason: String,
    ) -> ZoneError {
        // A parsed zone takes several times the memory of its image.
        if let Revision::Whole { content, .. } = &mut proposal.revision
            && let Ok(image) = image::ZoneImage::compile(&&**content)
        {
            *content = Box::new(image);
        }
        let is_own = !proposal.cause.is_source() && !matches!(proposal.cause, Cause::Catalog);
        let is_renewal = proposal.is_renewal();
        let rejected = proposal.is_rejected.then(|| match &proposal.cause {
            Cause::File(file) => Rejected::File(file.read.clone()),
            _ if is_renewal => Rejected::Renewal,
            _ => Rejected::Other,
        });
        let (proposal, source_serial) = (Mutex::new(Some(proposal)), plan.metadata.source_serial);
        let held = HeldVersion { proposal, source_serial, reason: reason.clone(), rejected };
        self.registry.write().update(zone.apex(), |zone| match &zone.own_held {
            _ if !is_own => zone.problem = Some(Arc::new(SourceProblem::Held(Box::new(held)))),
            // A renewal comes again by itself, and what the operator has asked for does not.
            Some(old) if is_renewal && old.rejected != Some(Rejected::Renewal) => {}
            _ => zone.own_held = Some(Arc::new(held)),
        });
        ZoneError::Held(reason)
    }

    /// Takes account of a version that is now stored.
    pub(crate) fn schedule_resign(
        &self,
        registry: &mut Registry,
        apex: &ZoneName,
        signing: &Signing,
        settings: &ZoneSettings,
    ) {
        match (signing.renewal(), &settings.dnssec) {
            (Some(renewal), Some(table)) => {
                let clock = self.signer_time();
                let pause = renewal.due(&clock.widen(table.policy())).0 - clock.now.0;
                let pause = pause.clamp(1, i32::MAX.into()) as u32;
                registry.schedule(apex, Event::Resign, self.steady_time() + pause);
            }
            (Some(_), None) => {}
            (None, _) => {
                let state = registry.update(apex, |zone| zone.signing.take()).flatten();
                // Its NOTIFY may have waited for a check of the watched servers, which now ends.
                if state.is_some_and(|it| it.watch.needs_check(settings)) {
                    registry.notifies.announce(apex, settings, false);
                }
            }
        }
    }

    /// For a zone whose file has fallen behind.
    pub(crate) fn schedule_write_back(
        &self,
        registry: &mut Registry,
        apex: &ZoneName,
        settings: &ZoneSettings,
    ) {
        let interval = match settings.is_secondary() {
            true => settings.file.as_ref().and(settings.write_interval.or(Some(DEFAULT_INTERVAL))),
            false => settings.write_interval,
        };
        if let Some(seconds) = interval.and_then(|interval| u32::try_from(interval.as_secs()).ok())
        {
            registry.schedule(
                apex,
                Event::WriteBack,
                (self.steady_time() + 1).saturating_add(seconds),
            );
        }
    }
}
