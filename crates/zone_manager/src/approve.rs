//! The verb `approve`, for held versions and held removals.

use foldhash::HashSet;
use wire::ZoneName;

use crate::commit::Action;
use crate::error::ZoneError;
use crate::files::Rescan;
use crate::manager::ZoneManager;
use crate::proposal::{Cause, Proposal, Revision, SigningOrder};
use crate::report::{Outcome, Report, Verdict};

impl ZoneManager {
    /// Carries out what is held of one zone, or of all.
    pub fn approve(&self, apex: Option<&ZoneName>) -> Report {
        if apex.is_none() && self.signer_time().jump.is_some() {
            self.clock_watch.lock().accept(self.signing_time(), self.steady_time());
            self.reload_keys(&[]);
        }
        let mut leaving = self.held_removals();
        leaving.retain(|zone| apex.is_none_or(|apex| zone == apex));
        let mut report = Report::default();
        if !leaving.is_empty() {
            // The scan looks again, so that a zone which has come back stays.
            report = self.scan_with(Rescan::NewSettings, leaving).unwrap_or_else(Report::from);
            if let Some(apex) = apex {
                report.outcomes.retain(|it| it.zone.is_some() || it.verdict != Verdict::Held);
                return if report.outcomes.is_empty() {
                    self.outcome(apex, Verdict::Unchanged).into()
                } else {
                    report
                };
            }
        }
        // Zones that go may have a produced catalog held, and that is approved with them.
        let all = || {
            self.zones_whose(|_, it| {
                it.held().is_some() || it.own_held.is_some() || it.divergence().is_some()
            })
        };
        let held = apex.map_or_else(all, |apex| vec![apex.into()]);
        let approved = HashSet::<_>::from_iter(&held);
        report.outcomes.retain(|it| it.zone.as_ref().is_none_or(|zone| !approved.contains(zone)));
        held.iter().for_each(|apex| report.append(self.approve_zone(apex)));
        report
    }

    /// Of several things that are held, it carries out the one that the zone's state names.
    fn approve_zone(&self, apex: &ZoneName) -> Report {
        if self.activity(apex, |zone| zone.own_held.as_ref().map(drop)).is_some() {
            return self.approve_own_version(apex);
        }
        match self.activity(apex, |zone| zone.divergence().map(drop)) {
            Some(()) => self.resume_signing(apex),
            None => self.approve_version(apex).logged(),
        }
    }

    fn approve_own_version(&self, apex: &ZoneName) -> Report {
        let mut order = None;
        let committed = self.commit(apex, |_| {
            let held = self.registry.write().update(apex, |zone| zone.own_held.take()).flatten();
            let none = || ZoneError::refused("no version of the zone is held", "");
            let held = held.and_then(|it| it.proposal.lock().take()).ok_or_else(none)?;
            if let Revision::Signing(held) = held.revision {
                order = Some(held);
            }
            Ok(Action::NewVersion(Proposal { is_approved: true, ..held }))
        });
        if committed.is_ok()
            && matches!(order, Some(SigningOrder::Resign { .. } | SigningOrder::Resume))
        {
            self.end_divergence(apex);
        }
        match order {
            Some(_) => self.after_order(apex, Outcome::of(apex, Verdict::Approved, committed)),
            None => self.report_commit(apex, Verdict::Approved, committed).logged(),
        }
    }

    /// If so, the held version may be a cut file that has been mended since.
    fn has_held_file_changed(&self, apex: &ZoneName) -> bool {
        let cause =
            self.activity(apex, |it| Some(it.held()?.proposal.lock().as_ref()?.cause.clone()));
        let Some(Cause::File(file)) = cause else { return false };
        let path = self.zone_config(apex).and_then(|config| config.file(apex, &file.listed_in));
        path.is_some_and(|path| file.read.stamps.is_some() && !self.is_fresh(&file.read, &path))
    }

    fn approve_version(&self, apex: &ZoneName) -> Report {
        if self.has_held_file_changed(apex) {
            return self.reload_zones(&[apex.into()], Rescan::Changes);
        }
        let committed = self.commit(apex, |zone| {
            zone.config()?;
            let none = || ZoneError::refused("no version of the zone is held", "");
            let mut held = self.take_held(apex).ok_or_else(none)?;
            match (&mut held.cause, zone.stored.timers) {
                (Cause::Transfer(source), Some(timers)) => source.timers = timers,
                // Members may have come and gone since the version was made.
                (Cause::Catalog, _) => held.revision = self.catalog_as_it_stands(zone)?,
                _ => {}
            }
            Ok(Action::NewVersion(Proposal { is_approved: true, ..held }))
        });
        self.report_commit(apex, Verdict::Approved, committed)
    }
}
