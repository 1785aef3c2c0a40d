//! What a finished version must pass before it is stored: `trust-anchors`, `verify`,
//! `max-zone-size`, and the checks that hold it for `approve`.

use config::{CatalogRole, MaxShrink};
use dnssec::{Denial, Time, TrustAnchor, Verifier};
use snapshot::ZoneVersion;
use wire::{Record, Rtype};
use zone::{Findings, Rrset, Severity, ZoneRead};

use crate::catalog_members::FIXED_RECORDS;
use crate::commit::LockedZone;
use crate::commit::cut_file::describe_shrinkage;
use crate::commit::plan::{Plan, Planner, Step, has_signed_soa};
use crate::error::ZoneError;
use crate::manager::ZoneManager;
use crate::metadata::Signing;
use crate::proposal::{Cause, Proposal};

/// Fewer zones than this may well go together on purpose.
pub(crate) const MIN_LOST: usize = 10;

impl Planner<'_> {
    pub(super) fn gate(&mut self, step: &Step, next: &ZoneVersion) -> Result<(), ZoneError> {
        self.check_anchors(step, next)?;
        self.ensure_zonemd_stays(next)?;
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

    fn check_anchors(&self, step: &Step, next: &ZoneVersion) -> Result<(), ZoneError> {
        let now = (!matches!(step, Step::Stay)).then(|| self.verification_time());
        TrustAnchor::check(&self.settings.trust_anchors, next, now).map_err(|fault| {
            ZoneError::refused(
                format!("the version is not trusted: {}", fault.message),
                fault.advice,
            )
        })
    }

    fn verification_time(&self) -> Time {
        self.keys.map_or_else(|| self.manager.signing_time(), |keys| keys.now)
    }

    fn verify(&mut self, step: &Step, next: &ZoneVersion) -> Result<(), ZoneError> {
        let is_insecure = self.keys.is_none()
            && self.settings.dnssec.as_ref().is_some_and(|it| it.rules.is_insecure());
        let is_wanted =
            self.settings.verify && self.metadata.signing != Signing::Withdrawn && !is_insecure;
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
        let verifier =
            Verifier { is_compact, build: self.build, ..Verifier::at(self.verification_time()) };
        let findings = match (step, self.current.filter(|_| was_verified)) {
            (Step::Stay, Some(_)) => return Ok(()),
            (Step::Change(changes), Some(current)) => {
                verifier.verify_change(current, next, changes)
            }
            _ => verifier.verify_zone(next),
        }
        .findings;
        first_error(&findings)
    }
}

pub(super) fn first_error(findings: &Findings) -> Result<(), ZoneError> {
    let mut errors = findings.kept().iter().filter(|found| found.severity == Severity::Error);
    let Some(first) = errors.next() else { return Ok(()) };
    let more = match findings.count(Severity::Error) - 1 {
        0 => String::new(),
        more if more + 1 >= Findings::CAP => format!(" (and at least {more} more)"),
        more => format!(" (and {more} more)"),
    };
    let what = format!("the new version does not verify: {}{more}", first.message);
    Err(ZoneError::refused(what, &first.advice))
}

impl ZoneManager {
    /// Why the version waits for `approve`, if it does. Only `verify-command` holds others.
    pub(super) fn reason_to_hold(
        &self,
        zone: &LockedZone<'_>,
        plan: &Plan,
        proposal: &Proposal,
    ) -> Option<String> {
        let is_judged =
            proposal.cause.is_source() || matches!(proposal.cause, Cause::Catalog | Cause::Views);
        if !is_judged || proposal.is_approved || matches!(plan.step, Step::Stay) {
            return None;
        }
        shrinkage(zone, &plan.next, proposal)
            .or_else(|| self.lost_members(zone, &plan.next, plan.changes(false)))
            .or_else(|| plan.doubt.clone())
            .or_else(|| edit_without_signing(zone, plan, proposal))
    }
}

/// Finds a set of a signed file that has changed while its signatures have not. That takes no
/// cryptography, so every reload can afford it.
fn edit_without_signing(zone: &LockedZone<'_>, plan: &Plan, proposal: &Proposal) -> Option<String> {
    let (Cause::File(_), Step::Change(changes)) = (&proposal.cause, &plan.step) else {
        return None;
    };
    let settings = zone.settings().ok()?;
    if settings.dnssec.is_some()
        || settings.max_shrink == Some(MaxShrink::Off)
        || !plan.next.is_signed()
    {
        return None;
    }
    let versions = [zone.version().ok()?, &plan.next];
    let is_stale = |record: &&Record| {
        let [Some(old), Some(new)] = versions.map(|it| it.node(&record.owner)) else {
            return false;
        };
        let nodes = [old.view(), new.view()];
        let is_same = |[old, new]: [Option<Rrset<'_>>; 2]| {
            old.zip(new).map(|(old, new)| old.rdatas().eq(new.rdatas()))
        };
        // Letter case in a name is not signed (RFC 4034 §6.2).
        let differs = |(old, new): (Rrset<'_>, Rrset<'_>)| {
            !old.rdatas()
                .map(<[u8]>::to_ascii_lowercase)
                .eq(new.rdatas().map(<[u8]>::to_ascii_lowercase))
        };
        is_same(nodes.map(|node| node.signatures(record.rtype))) == Some(true)
            && nodes[0].rrset(record.rtype).zip(nodes[1].rrset(record.rtype)).is_some_and(differs)
    };
    let records = changes.iter().flat_map(|change| change.removed.iter().chain(&change.added));
    let stale =
        records.filter(|it| !matches!(it.rtype, Rtype::SOA | Rtype::RRSIG)).find(is_stale)?;
    Some(format!(
        "`{} {}` has changed and its signature has not; sign the zone again",
        stale.owner, stale.rtype
    ))
}

/// Whether a source, the config or a catalog has lost too many zones.
pub(crate) fn is_mass_removal(lost: usize, before: usize) -> bool {
    lost >= MIN_LOST && 2 * lost > before
}

/// Applies a `max-shrink` that the config gives to all that is served.
fn shrinkage(zone: &LockedZone<'_>, next: &ZoneVersion, proposal: &Proposal) -> Option<String> {
    let config = zone.config().ok()?;
    let MaxShrink::At(limit) = config.settings.max_shrink? else { return None };
    let fixed = config.catalog(CatalogRole::Consumer).map_or(0, |_| FIXED_RECORDS);
    let [before, after] =
        [zone.version().ok()?, next].map(|version| version.tally().records.saturating_sub(fixed));
    describe_shrinkage(before, after, limit).filter(|_| proposal.cause.is_source())
}
