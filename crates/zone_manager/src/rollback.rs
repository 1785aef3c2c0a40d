//! The operator's own commits: `rollback`, `set-serial` and `approve`.

use serde::{Deserialize, Serialize};
use wire::{Name, Serial};
use zone::{Changeset, ZoneRead};

use crate::commit::{Action, CommitResult, LockedZone, serial};
use crate::error::ZoneError;
use crate::manager::ZoneManager;
use crate::proposal::{Cause, Proposal, Revision};
use crate::report::{Outcome, Report, Verdict};

/// A line of `history`.
#[derive(Serialize, Deserialize)]
pub struct Version {
    pub serial: Serial,
    /// Seconds since 1970.
    pub time: u64,
    pub cause: String,
    pub records: u64,
    /// Absent if the version came whole. The two SOAs are counted.
    pub removed: Option<u64>,
    pub added: Option<u64>,
}

impl ZoneManager {
    /// Newest first.
    pub fn history(&self, apex: &Name) -> Result<Vec<Version>, ZoneError> {
        self.zone_config(apex).ok_or(ZoneError::Unknown)?;
        let versions = self.store.history(apex).into_iter().rev().map(|step| {
            let store::Step { serial, time, cause, records, change, .. } = step;
            let (removed, added) = change.unzip();
            Version { serial, time, cause, records, removed, added }
        });
        Ok(versions.collect())
    }

    pub fn rollback(&self, apex: &Name, serial: Option<Serial>) -> Report {
        let committed = self.commit(apex, |zone| self.earlier_version(zone, serial));
        self.report_commit(apex, Verdict::RolledBack, committed).logged()
    }

    pub fn set_serial(&self, apex: &Name, serial: Serial) -> Report {
        let committed = self.commit(apex, |zone| {
            let added = zone.version()?.soa().iter().map(|soa| serial::set(soa, serial)).collect();
            let change = Changeset { removed: Vec::new(), added };
            Ok(Action::propose(Cause::SetSerial, Revision::Changes(vec![change])))
        });
        self.report_commit(apex, Verdict::SerialSet, committed).logged()
    }

    /// Serves the held version of one zone, or of all.
    pub fn approve(&self, apex: Option<&Name>) -> Report {
        let all = || self.zones_whose(|_, zone| zone.held().is_some());
        let mut report = Report::default();
        for apex in apex.map_or_else(all, |apex| vec![apex.into()]) {
            let committed = self.commit(&apex, |zone| {
                zone.config()?;
                let none = || ZoneError::refused("no version of the zone is held", "");
                let mut held = self.take_held(&apex).ok_or_else(none)?;
                if let (Cause::Transfer(source), Some(timers)) =
                    (&mut held.cause, zone.stored.timers)
                {
                    source.timers = timers;
                }
                Ok(Action::NewVersion(Proposal { is_approved: true, ..held }))
            });
            report.append(self.report_commit(&apex, Verdict::Approved, committed));
        }
        report.logged()
    }

    fn report_commit(&self, apex: &Name, verdict: Verdict, committed: CommitResult) -> Report {
        let mut report = Report::from(Outcome::of(apex, verdict, committed));
        report.append(self.follow_catalogs());
        report
    }

    fn earlier_version(
        &self,
        zone: &LockedZone<'_>,
        serial: Option<Serial>,
    ) -> Result<Action, ZoneError> {
        zone.ensure_alterable(&Cause::Rollback)?;
        let history = self.store.history(zone.apex());
        // What the signer did on its own is no version to go back from.
        let is_renewal =
            |step: &&store::Step| serial.is_none() && step.cause == Cause::Signer.word();
        let mut earlier = history.iter().rev().skip_while(is_renewal).skip(1);
        let step = earlier.find(|step| serial.is_none_or(|serial| serial == step.serial));
        let version =
            step.map(|step| self.store.version_at(zone.apex(), step.sequence)).transpose()?;
        let (step, mut version) = step.zip(version.flatten()).ok_or_else(|| {
            let with = serial.map(|serial| format!(" with serial {serial}")).unwrap_or_default();
            let advice = "`zonecast ctl history` lists those that are";
            ZoneError::refused(format!("no earlier version{with} is kept"), advice)
        })?;
        let highest = highest_serial(&history, step);
        if let Some(soa) = version.soa().filter(|_| highest != step.serial) {
            let change = Changeset { added: vec![serial::set(&soa, highest)], removed: vec![soa] };
            version = version.apply(&change)?;
        }
        Ok(Action::propose(Cause::Rollback, Revision::whole(version)))
    }
}

/// The serial that a rollback to `target` must exceed: if one went down since, secondaries still
/// have the one before. What `set-serial` lowered was meant, so nothing before that counts.
fn highest_serial(history: &[store::Step], target: &store::Step) -> Serial {
    let mut highest = target.serial;
    for step in history.iter().filter(|step| step.sequence > target.sequence) {
        if step.cause == Cause::SetSerial.word() || step.serial > highest {
            highest = step.serial;
        }
    }
    highest
}
