//! The operator's own commits: `rollback` and `set-serial`.

use std::collections::HashSet;

use diagnostic::Diagnostic;
use serde::{Deserialize, Serialize};
use snapshot::ZoneVersion;
use wire::Serial;
use wire::ZoneName;
use zone::{Changeset, SetKey, ZoneRead};

use crate::commit::{Action, CommitResult, LockedZone, serial};
use crate::derived_sets::DERIVED_TYPES;
use crate::error::ZoneError;
use crate::manager::ZoneManager;
use crate::proposal::{Cause, Proposal, Revision};
use crate::report::{Outcome, Report, Verdict};
use crate::rrsets::{is_plain_data, name_sets, set, sets_of};

/// A line of `history`.
#[derive(Serialize, Deserialize)]
pub struct Version {
    pub serial: Serial,
    /// Seconds since 1970.
    pub time: u64,
    pub cause: String,
    /// The API's token or the keys of the updates.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub author: Option<String>,
    pub records: u64,
    /// Absent if the version came whole. The two SOAs are counted.
    pub removed: Option<u64>,
    pub added: Option<u64>,
}

impl ZoneManager {
    /// Newest first.
    pub fn history(&self, apex: &ZoneName) -> Result<Vec<Version>, ZoneError> {
        self.zone_config(apex).ok_or(ZoneError::Unknown)?;
        let versions = self.store.history(apex).into_iter().rev().map(|step| {
            let store::Step { serial, time, cause, author, records, change, .. } = step;
            let (removed, added) = change.unzip();
            Version { serial, time, cause, author, records, removed, added }
        });
        Ok(versions.collect())
    }

    pub fn rollback(&self, apex: &ZoneName, serial: Option<Serial>, is_forced: bool) -> Report {
        let mut warning = None;
        let mut committed = self.commit(apex, |zone| {
            let proposal;
            (proposal, warning) = self.propose_rollback(zone, serial, is_forced)?;
            Ok(Action::NewVersion(proposal))
        });
        committed.iter_mut().for_each(|committed| committed.warnings.extend(warning.take()));
        self.report_commit(apex, Verdict::RolledBack, committed).logged()
    }

    /// Also gives a warning if it drops updates.
    pub(crate) fn propose_rollback(
        &self,
        zone: &LockedZone<'_>,
        serial: Option<Serial>,
        is_forced: bool,
    ) -> Result<(Proposal, Option<Diagnostic>), ZoneError> {
        let history = self.store.history(zone.apex());
        let (step, version) = self.earlier_version(zone, &history, serial)?;
        let loss = self.updates_lost(zone, &history, step, &version)?.map(|sets| {
            format!("going back to serial {} also drops the updates to {sets}", step.serial)
        });
        if let Some(what) = loss.as_ref().filter(|_| !is_forced) {
            let advice = "`zonecast ctl revert` undoes one step alone; `--force` drops them";
            return Err(ZoneError::refused(what, advice));
        }
        let warning = loss.map(|what| Diagnostic::warning(what, ""));
        // The API may have unsigned the zone since.
        let is_of_api =
            zone.stored.metadata.listed_in.api().is_some_and(|it| !it.kind.is_secondary());
        let revision = match is_of_api && version.is_signed() && zone.settings()?.dnssec.is_none() {
            true => Revision::whole(self.store.stage(&dnssec::without_dnssec(&version))?.version()),
            false => Revision::whole(version),
        };
        Ok((Proposal::new(Cause::Rollback, revision), warning))
    }

    pub fn set_serial(&self, apex: &ZoneName, serial: Serial) -> Report {
        let committed = self.commit(apex, |zone| {
            let added = zone.version()?.soa().iter().map(|soa| serial::set(soa, serial)).collect();
            let change = Changeset { removed: Vec::new(), added };
            Ok(Action::propose(Cause::SetSerial, Revision::Changes(vec![change])))
        });
        self.report_commit(apex, Verdict::SerialSet, committed).logged()
    }

    pub(crate) fn report_commit(
        &self,
        apex: &ZoneName,
        verdict: Verdict,
        committed: CommitResult,
    ) -> Report {
        let mut report = Report::from(Outcome::of(apex, verdict, committed));
        report.append(self.follow_catalogs());
        report
    }

    /// The step to go back to, and its version under the serial that the rollback must exceed.
    fn earlier_version<'h>(
        &self,
        zone: &LockedZone<'_>,
        history: &'h [store::Step],
        serial: Option<Serial>,
    ) -> Result<(&'h store::Step, ZoneVersion), ZoneError> {
        zone.ensure_alterable(&Cause::Rollback)?;
        // What the signer or an ALIAS did on its own is no version to go back from.
        let is_renewal =
            |step: &&store::Step| serial.is_none() && Cause::automatic().contains(&&*step.cause);
        let mut earlier = history.iter().rev().skip_while(is_renewal).skip(1);
        let step = earlier.find(|step| serial.is_none_or(|serial| serial == step.serial));
        let version =
            step.map(|step| self.store.version_at(zone.apex(), step.sequence)).transpose()?;
        let (step, mut version) = step.zip(version.flatten()).ok_or_else(|| {
            let with = serial.map(|serial| format!(" with serial {serial}")).unwrap_or_default();
            let advice = "`zonecast ctl history` lists those that are";
            ZoneError::refused(format!("no earlier version{with} is kept"), advice)
        })?;
        // What has followed other zones since is no part of what is undone.
        let (current, mut change) = (zone.version()?, Changeset::default());
        let followed = self.store.changes_by(zone.apex(), Cause::Derived.word(), step.sequence)?;
        let mut sets = HashSet::<_>::from_iter(followed.into_iter().flatten().flat_map(sets_of));
        sets.retain(|(_, key)| DERIVED_TYPES.map(SetKey::data).contains(key));
        for (owner, key) in sets {
            change.removed.extend(set(&version, &owner, key));
            change.added.extend(set(current, &owner, key));
        }
        if !change.is_empty() {
            version = version.apply(&change)?;
        }
        let highest = highest_serial(history, step);
        if let Some(soa) = version.soa().filter(|_| highest != step.serial) {
            let change = Changeset { added: vec![serial::set(&soa, highest)], removed: vec![soa] };
            version = version.apply(&change)?;
        }
        Ok((step, version))
    }

    /// Names the updates that going back to `target` would drop, if it undoes other changes too.
    /// Whoever goes back across updates alone means to drop them.
    fn updates_lost(
        &self,
        zone: &LockedZone<'_>,
        history: &[store::Step],
        target: &store::Step,
        version: &ZoneVersion,
    ) -> Result<Option<String>, ZoneError> {
        let is_other_change = |step: &store::Step| {
            let others = [
                Cause::Update,
                Cause::Signer,
                Cause::Alias,
                Cause::Derived,
                Cause::Views,
                Cause::SetSerial,
            ];
            step.sequence > target.sequence && others.iter().all(|it| it.word() != step.cause)
        };
        // A zone of the API has only updates, which a rollback is there to undo.
        if !history.iter().any(is_other_change) || zone.stored.metadata.listed_in.api().is_some() {
            return Ok(None);
        }
        let (current, mut updates) = (zone.version()?, Changeset::default());
        for change in self.store.changes_by(zone.apex(), Cause::Update.word(), target.sequence)? {
            let change = change.unwrap_or_else(|| Changeset::between(version, current));
            updates.added.extend(change.removed.into_iter().chain(change.added));
        }
        let mut lost = sets_of(updates);
        lost.retain(|it| {
            is_plain_data(it) && set(version, &it.0, it.1) != set(current, &it.0, it.1)
        });
        Ok((!lost.is_empty()).then(|| name_sets(&lost)))
    }
}

/// The serial that a rollback to `target` must exceed: if one went down since, secondaries still
/// have the one before. What `set-serial` lowered was meant, so nothing before that counts.
pub(crate) fn highest_serial(history: &[store::Step], target: &store::Step) -> Serial {
    let mut highest = target.serial;
    for step in history.iter().filter(|step| step.sequence > target.sequence) {
        if step.cause == Cause::SetSerial.word() || step.serial > highest {
            highest = step.serial;
        }
    }
    highest
}
