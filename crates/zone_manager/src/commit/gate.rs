//! What a finished version must pass before it is stored: `verify`, `max-zone-size` and
//! `max-shrink`.

use config::CatalogRole;
use dnssec::{Denial, Verifier};
use snapshot::ZoneVersion;
use zone::Severity;

use crate::catalog_members::FIXED_RECORDS;
use crate::commit::LockedZone;
use crate::commit::plan::{Planner, Step, has_signed_soa};
use crate::error::ZoneError;
use crate::metadata::Signing;
use crate::proposal::Proposal;

impl Planner<'_> {
    pub(super) fn gate(&mut self, step: &Step, next: &ZoneVersion) -> Result<(), ZoneError> {
        self.verify(step, next)?;
        let size = next.tally().bytes;
        // A zone that is over the limit already may still be mended a step at a time.
        let has_grown = self.current.is_none_or(|current| size > current.tally().bytes);
        match self.settings.max_zone_size {
            Some(limit) if size > limit && has_grown => Err(ZoneError::refused(
                format!("the zone would take {size} bytes, over its max-zone-size of {limit}"),
                "raise `max-zone-size`, or make the zone smaller",
            )),
            _ => Ok(()),
        }
    }

    fn verify(&mut self, step: &Step, next: &ZoneVersion) -> Result<(), ZoneError> {
        let is_wanted = self.settings.verify && self.metadata.signing != Signing::Withdrawn;
        let was_verified = std::mem::replace(&mut self.metadata.is_verified, is_wanted);
        if !is_wanted {
            return Ok(());
        }
        // Anyone can compute a ZONEMD, so it does not stand in for the signatures.
        if self.current.is_some_and(|current| has_signed_soa(current)) && !has_signed_soa(next) {
            return Err(ZoneError::refused(
                "the new version does not verify: it is unsigned, and the served one is signed",
                "sign it, or if that is meant, load it once with verify = false",
            ));
        }
        let is_compact = self.keys.is_some_and(|it| it.signer.policy().denial == Denial::Compact);
        let verifier = Verifier { is_compact, ..Verifier::at(self.manager.signing_time()) };
        let findings = match (step, self.current.filter(|_| was_verified)) {
            (Step::Stay, Some(_)) => return Ok(()),
            (Step::Change(changes), Some(current)) => {
                verifier.verify_change(current, next, changes)
            }
            _ => verifier.verify_zone(next),
        }
        .findings;
        let mut errors = findings.kept().iter().filter(|found| found.severity == Severity::Error);
        let Some(first) = errors.next() else { return Ok(()) };
        let more = match findings.count(Severity::Error) - 1 {
            0 => String::new(),
            more => format!(" (and {more} more)"),
        };
        let what = format!("the new version does not verify: {}{more}", first.message);
        Err(ZoneError::refused(what, &first.advice))
    }
}

/// Why `max-shrink` holds this version back, if it does.
pub(super) fn shrinkage(
    zone: &LockedZone<'_>,
    next: &ZoneVersion,
    proposal: &Proposal,
) -> Option<String> {
    let config = zone.config().ok()?;
    let limit = config.settings.max_shrink?;
    let fixed = config.catalog(CatalogRole::Consumer).map_or(0, |_| FIXED_RECORDS);
    let [before, after] =
        [zone.version().ok()?, next].map(|version| version.tally().records.saturating_sub(fixed));
    let is_too_much = limit.is_reached_by(before.checked_sub(after).filter(|&n| n > 0)?, before);
    (is_too_much && proposal.cause.is_source() && !proposal.is_approved).then(|| {
        format!("the new version has {after} of {before} records, and max-shrink is {limit}")
    })
}
