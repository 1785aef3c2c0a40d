//! The operator's own commits: `rollback`, `set-serial` and `approve`.

use serde::{Deserialize, Serialize};
use wire::{Name, NameBuf, Serial};
use zone::{Changeset, ZoneRead};

use super::commit::{Cause, CommitError, Committed, Draft, Proposal, Revision};
use super::{Manager, Outcome, Report, Verdict, serial};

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

impl Manager {
    /// Newest first.
    pub(crate) fn history(&self, apex: &Name) -> Result<Vec<Version>, CommitError> {
        self.group(apex).ok_or(CommitError::Unknown)?;
        let versions = self.store.history(apex).into_iter().rev().map(|step| {
            let store::Step { serial, time, cause, records, change, .. } = step;
            let (removed, added) = change.unzip();
            Version { serial, time, cause, records, removed, added }
        });
        Ok(versions.collect())
    }

    pub(crate) fn rollback(&self, apex: &Name, serial: Option<Serial>) -> Report {
        report(
            apex,
            Verdict::RolledBack,
            self.with_draft(apex, |draft| self.roll_back(draft, serial)),
        )
    }

    pub(crate) fn set_serial(&self, apex: &Name, serial: Serial) -> Report {
        let committed = self.with_draft(apex, |draft| {
            let added = draft.version()?.soa().iter().map(|soa| serial::set(soa, serial)).collect();
            let change = Changeset { removed: Vec::new(), added };
            self.commit(draft, Proposal::new(Cause::SetSerial, Revision::Changes(vec![change])))
        });
        report(apex, Verdict::SerialSet, committed)
    }

    pub(crate) fn approve(&self, apex: Option<NameBuf>) -> Report {
        let zones = apex.map_or_else(|| self.held_zones(), |apex| vec![apex]);
        let outcomes = zones.iter().map(|apex| {
            let committed = self.with_draft(apex, |draft| {
                let held = (self.take_held(apex))
                    .ok_or_else(|| CommitError::refused("no version of the zone is held", ""))?;
                self.commit(draft, Proposal { is_approved: true, ..held })
            });
            Outcome::of(apex, Verdict::Approved, committed)
        });
        outcomes.collect::<Report>().logged()
    }

    fn roll_back(
        &self,
        draft: &Draft<'_>,
        serial: Option<Serial>,
    ) -> Result<Committed, CommitError> {
        let apex = draft.apex();
        super::plan::ensure_alterable(draft, Cause::Rollback)?;
        let history = self.store.history(apex);
        // What the signer did on its own is no version to go back from.
        let is_renewal =
            |step: &&store::Step| serial.is_none() && step.cause == Cause::Signer.word();
        let mut earlier = history.iter().rev().skip_while(is_renewal).skip(1);
        let step = earlier.find(|step| serial.is_none_or(|serial| serial == step.serial));
        let version = step.map(|step| self.store.version_at(apex, step.sequence)).transpose()?;
        let (step, mut version) = step.zip(version.flatten()).ok_or_else(|| {
            let with = serial.map(|serial| format!(" with serial {serial}")).unwrap_or_default();
            let advice = "`zonecast ctl history` lists those that are";
            CommitError::refused(format!("no earlier version{with} is kept"), advice)
        })?;
        let highest = highest_serial(&history, step);
        if let Some(soa) = version.soa().filter(|_| highest != step.serial) {
            let change = Changeset { added: vec![serial::set(&soa, highest)], removed: vec![soa] };
            version = (version.apply(&change))
                .map_err(|error| CommitError::refused(error.to_string(), ""))?;
        }
        self.commit(draft, Proposal::new(Cause::Rollback, Revision::whole(version)))
    }
}

/// The serial that a rollback to `target` must outbid: if one went down since, secondaries still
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

fn report(apex: &Name, verdict: Verdict, committed: Result<Committed, CommitError>) -> Report {
    Report::from_iter([Outcome::of(apex, verdict, committed)]).logged()
}
