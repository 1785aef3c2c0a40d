//! Plans a version that is given as changes to the served one.

use snapshot::ZoneVersion;
use wire::{Name, Record, Rtype};
use zone::{Changeset, NodeChange, SetKey, ZoneRead};

use crate::commit::plan::{Planned, Planner, Step, has_signed_soa, is_soa, no_soa};
use crate::commit::serial;
use crate::error::ZoneError;
use crate::proposal::Cause;

/// The steps of an IXFR are kept apart while they rewrite no more records than this for each that
/// they change, and this many besides. The rest of them become one step.
const REWRITES_PER_RECORD: usize = 16;
const FREE_REWRITES: usize = 4096;

impl Planner<'_> {
    pub(super) fn changes(&mut self, changes: &[Changeset]) -> Planned {
        if !matches!(self.cause, Cause::Transfer(_)) {
            let current = self.zone.version()?;
            return match changes {
                [change] if self.derived.is_in_use() => {
                    let change = self.derived.follow_change(current, change.clone())?;
                    self.apply(current, &[change])
                }
                _ => self.apply(current, changes),
            };
        }
        let start = changes.first().and_then(|first| first.removed.iter().find_map(serial::of));
        let follows = start == self.metadata.source_serial
            && self.metadata.undone.is_none()
            && !self.zone.stored.has_other_source(self.settings);
        match self.current {
            Some(current) if follows => self.apply(current, changes),
            _ => Err(ZoneError::Diverged),
        }
    }

    pub(super) fn apply(&mut self, current: &ZoneVersion, mut changes: &[Changeset]) -> Planned {
        let (mut version, mut made, mut credit) = (current.clone(), Vec::new(), FREE_REWRITES);
        while let Some(first) = changes.split_off_first() {
            let mut change = self.without_own_records(&version, first)?;
            let mut offered = offered_soa(first, &version);
            // Each step rewrites its names whole, which is quadratic for one set that keeps growing.
            if credit == 0 && self.can_join(first) {
                let joined = changes.iter().take_while(|later| self.can_join(later)).count();
                let mut steps = vec![change];
                for later in changes.split_off(..joined).unwrap_or_default() {
                    steps.push(self.without_own_records(&version, later)?);
                    offered = offered_soa(later, &version).or(offered);
                }
                change =
                    Changeset::joined(&version, &steps).map_err(|error| self.mismatch(error))?;
            }
            if let Some((change, names)) = self.extend(&version, &change, offered)? {
                let rewritten = names.iter().map(|(old, _)| old.view().records().count()).sum();
                credit = (credit + REWRITES_PER_RECORD * change.record_count())
                    .saturating_sub(rewritten);
                version = version.into_replaced(&names).map_err(|error| self.mismatch(error))?;
                made.push(change);
            }
        }
        Ok((if made.is_empty() { Step::Stay } else { Step::Change(made) }, version))
    }

    /// What our signer keeps of a change to the key sets or the ZONEMD depends on the step before.
    fn can_join(&self, change: &Changeset) -> bool {
        let is_shared =
            |it: &Record| dnssec::KEY_TYPES.contains(&it.rtype) || it.rtype == Rtype::ZONEMD;
        self.keys.is_none() || !change.removed.iter().chain(&change.added).any(is_shared)
    }

    /// `change` without the SOA, and without what our signer and our ZONEMD put in its place.
    fn without_own_records(
        &mut self,
        version: &ZoneVersion,
        change: &Changeset,
    ) -> Result<Changeset, ZoneError> {
        let others =
            |records: &[Record]| records.iter().filter(|r| !is_soa(r, version)).cloned().collect();
        let mut rest = Changeset { removed: others(&change.removed), added: others(&change.added) };
        self.leave_out_zonemd(&mut rest)?;
        self.follow_aliases(version, &mut rest)?;
        Ok(self.keys.map(|keys| keys.signer.without_signer_records(version, &rest)).unwrap_or(rest))
    }

    /// Makes `change` exact, puts it between the served SOA and the next, and checks it. The
    /// source's new SOA, if it has one, only offers a serial. Nothing comes of a change that does nothing.
    fn extend(
        &mut self,
        version: &ZoneVersion,
        change: &Changeset,
        offered: Option<&Record>,
    ) -> Result<Option<(Changeset, Vec<NodeChange>)>, ZoneError> {
        let old_soa = version.soa().ok_or_else(no_soa)?;
        let offered = offered.unwrap_or(&old_soa);
        let mut names = change.replacements(version).map_err(|error| self.mismatch(error))?;
        let mut exact = Changeset::of(&names);

        let signs_soa =
            |r: &Record| SetKey::of(r.rtype, &r.rdata) == SetKey::signatures(Rtype::SOA);
        let is_signed = exact.added.iter().any(signs_soa)
            || (has_signed_soa(version)
                && !(self.cause.is_source() && exact.removed.iter().any(signs_soa)));
        let differs = !exact.is_empty() || serial::differ_otherwise(&old_soa, offered);
        let soa = self.choose_soa(serial::of(&old_soa), offered, is_signed, differs)?;
        if exact.is_empty() && soa == old_soa {
            return Ok(None);
        }
        exact.removed.insert(0, old_soa);
        exact.added.insert(0, soa);
        // Only the apex has to be worked out again, with its SOA.
        let is_apex = |owner: &Name| owner == version.apex();
        let at_apex = |records: &[Record]| {
            records.iter().take_while(|record| is_apex(&record.owner)).cloned().collect()
        };
        let apex = Changeset { removed: at_apex(&exact.removed), added: at_apex(&exact.added) };
        names.retain(|(old, new)| {
            !old.view().is_identical(new.view()) && !is_apex(old.view().owner)
        });
        names.splice(..0, apex.replacements(version)?);
        debug_assert!(exact.replacements(version).is_ok_and(|again| again == names));
        zone::check::replaced(version, &names)?;
        Ok(Some((exact, names)))
    }

    fn mismatch(&self, error: zone::ChangeError) -> ZoneError {
        match (self.cause, error.into()) {
            (Cause::Transfer(_), ZoneError::Refused(_)) => ZoneError::Diverged,
            (_, error) => error,
        }
    }
}

fn offered_soa<'a>(change: &'a Changeset, zone: &ZoneVersion) -> Option<&'a Record> {
    change.added.iter().rfind(|record| is_soa(record, zone))
}
