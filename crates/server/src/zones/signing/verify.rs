//! `verify = true`: nothing is served that does not verify.

use dnssec::{Denial, Time, Verifier};
use snapshot::ZoneVersion;
use wire::Rtype;
use zone::{Severity, ZoneRead};

use super::Signing;
use crate::zones::commit::CommitError;
use crate::zones::plan::{Planner, Step};

impl Planner<'_> {
    pub(in crate::zones) fn verify(
        &mut self,
        step: &Step,
        next: &ZoneVersion,
    ) -> Result<(), CommitError> {
        let is_wanted = self.draft.group.settings.verify && self.note.signing != Signing::Withdrawn;
        let was_verified = std::mem::replace(&mut self.note.is_verified, is_wanted);
        // Anyone can compute a ZONEMD, so it does not stand in for the signatures.
        if is_wanted && self.draft.current.as_ref().is_some_and(is_signed) && !is_signed(next) {
            return Err(CommitError::refused(
                "the new version does not verify: it is unsigned, and the served one is signed",
                "sign it, or if that is meant, load it once with verify = false",
            ));
        }
        let is_compact = self.pen.is_some_and(|pen| pen.signer.policy().denial == Denial::Compact);
        let verifier = Verifier { is_compact, ..Verifier::at(Time::now()) };
        let findings = match (step, self.draft.current.as_ref().filter(|_| was_verified)) {
            _ if !is_wanted => return Ok(()),
            (Step::Stay, Some(_)) => return Ok(()),
            (Step::Change(changes), Some(current)) => {
                verifier.verify_change(current, next, changes)
            }
            _ => verifier.verify_zone(next),
        }
        .findings;
        let Some(first) =
            findings.kept().iter().find(|finding| finding.severity == Severity::Error)
        else {
            return Ok(());
        };
        let more = match findings.count(Severity::Error) - 1 {
            0 => String::new(),
            more => format!(" (and {more} more)"),
        };
        Err(CommitError::refused(
            format!("the new version does not verify: {}{more}", first.message),
            &first.advice,
        ))
    }
}

fn is_signed(zone: &ZoneVersion) -> bool {
    zone.node(zone.apex()).is_some_and(|apex| apex.view().signatures(Rtype::SOA).is_some())
}
