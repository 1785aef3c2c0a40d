//! A zone's ZONEMD (RFC 8976): keeping it up to date, requiring it, and generating it.
//!
//! A generated ZONEMD is no part of a version's source form, so that neither a comparison with the
//! file nor a merge with updates sees it. It is put in last, before the version is signed.

use config::ZoneSettings;
use diagnostic::Diagnostic;
use dnssec::Verifier;
use dnssec::zonemd::{new_placeholder, placeholders, records};
use snapshot::ZoneVersion;
use wire::{Record, Rtype};
use zone::{Changeset, Finding, Place, SetKey, ZoneRead};

use crate::commit::LockedZone;
use crate::commit::gate::first_error;
use crate::commit::plan::{Planned, Planner, Step, has_signed_soa};
use crate::error::ZoneError;
use crate::metadata::{StoredZone, ZoneMetadata};
use crate::patched::Patched;
use crate::proposal::{Cause, Revision};
use crate::rrsets::set;

/// Who decides which ZONEMD records a new version has.
pub(super) enum ZonemdOwner {
    Source,
    Daemon,
    /// `generate` has been turned off, and these placeholders of the source's replace our record.
    SourceAgain(Vec<Record>),
}

/// `zone` with the placeholder of a generated ZONEMD in the place of any other, for a signer.
pub fn with_zonemd_placeholder(zone: &dyn ZoneRead) -> impl ZoneRead + '_ {
    Patched::with_apex_set(zone, Rtype::ZONEMD, zone.soa().as_ref().map(new_placeholder).as_slice())
}

/// An unsigned `zone` as `zonemd = "generate"` serves it.
pub fn with_generated_zonemd(zone: &dyn ZoneRead) -> impl ZoneRead + '_ {
    Patched::with_apex_set(zone, Rtype::ZONEMD, &records(&with_zonemd_placeholder(zone)))
}

/// Refuses to generate a ZONEMD for a zone that we do not sign, if another has signed it.
pub fn ensure_zonemd_can_be_added(zone: &dyn ZoneRead) -> Result<(), Finding> {
    if !has_signed_soa(zone) {
        return Ok(());
    }
    Err(Finding::error(
        Place::NOWHERE,
        format!(
            r#"`{}` is signed elsewhere, so a ZONEMD from zonemd = "generate" would have no signature"#,
            zone.apex()
        ),
        "have its signer add the ZONEMD and remove that key, or sign the zone here with `dnssec`",
    ))
}

impl ZonemdOwner {
    pub(super) fn of(
        zone: &LockedZone<'_>,
        cause: &Cause,
        revision: &Revision,
        is_signed_here: bool,
    ) -> Result<Self, ZoneError> {
        let content = match revision {
            Revision::Whole { content, .. } if cause.is_source() => Some(&**content),
            _ => None,
        };
        let is_signed_elsewhere = !is_signed_here && content.is_some_and(|it| has_signed_soa(it));
        Ok(if zone.settings()?.generates_zonemd() {
            content
                .filter(|_| is_signed_elsewhere)
                .map_or(Ok(()), |it| ensure_zonemd_can_be_added(it))?;
            Self::Daemon
        } else if zone.stored.has_outdated_zonemd(zone.settings()?) && !is_signed_elsewhere {
            let apex = content.and_then(|it| it.node(it.apex()));
            Self::SourceAgain(apex.map(|apex| placeholders(apex.view())).unwrap_or_default())
        } else {
            Self::Source
        })
    }
}

impl StoredZone {
    /// Whether `generate` has been turned on or off since the stored version was made.
    pub(crate) fn has_outdated_zonemd(&self, settings: &ZoneSettings) -> bool {
        self.version.is_some()
            && self.metadata.provenance.has_generated_zonemd != settings.generates_zonemd()
    }
}

impl Planner<'_> {
    pub(super) fn owns_zonemd(&self) -> bool {
        !matches!(self.zonemd, ZonemdOwner::Source)
    }

    /// Applies `require` to a version as its source gave it, before anything of ours is in it.
    pub(super) fn check_source_zonemd(&self, zone: &dyn ZoneRead) -> Result<(), ZoneError> {
        if !self.settings.requires_zonemd() || !self.cause.is_source() {
            return Ok(());
        }
        first_error(&Verifier::at(self.manager.signing_time()).verify_zonemd(zone).findings)
    }

    /// A change of our own gets its digest computed, so under `require` it need only keep the record.
    pub(super) fn ensure_zonemd_stays(&self, next: &ZoneVersion) -> Result<(), ZoneError> {
        let is_lost = self.settings.requires_zonemd()
            && !self.owns_zonemd()
            && self.current.is_some_and(|current| !zonemd_set(current).is_empty())
            && zonemd_set(next).is_empty();
        match is_lost {
            true => Err(ZoneError::refused(
                r#"the new version has no ZONEMD, and the zone has zonemd = "require""#,
                "",
            )),
            false => Ok(()),
        }
    }

    /// Takes out of a change what it does to a ZONEMD that is ours.
    pub(super) fn leave_out_zonemd(&self, change: &mut Changeset) -> Result<(), ZoneError> {
        if !self.owns_zonemd() {
            return Ok(());
        }
        for records in [&mut change.removed, &mut change.added] {
            let len = records.len();
            records.retain(|it| it.rtype != Rtype::ZONEMD || *it.owner != *self.zone.apex().name());
            if records.len() < len && matches!(self.cause, Cause::Update) {
                return Err(ZoneError::refused(
                    "the zone's ZONEMD is generated, so no update may change it",
                    "",
                ));
            }
        }
        Ok(())
    }

    /// `zone` with the placeholders that it is to have, if those are for us to decide.
    pub(super) fn with_own_zonemd<'z>(&self, zone: &'z dyn ZoneRead) -> Box<dyn ZoneRead + 'z> {
        match &self.zonemd {
            ZonemdOwner::Source => Box::new(zone),
            ZonemdOwner::Daemon => Box::new(with_zonemd_placeholder(zone)),
            ZonemdOwner::SourceAgain(set) => {
                Box::new(Patched::with_apex_set(zone, Rtype::ZONEMD, set))
            }
        }
    }

    /// Adds or removes our ZONEMD in a planned version, under a new serial if nothing else changes.
    pub(super) fn place_zonemd(&mut self, step: Step, next: ZoneVersion) -> Planned {
        if !self.owns_zonemd() {
            return Ok((step, next));
        }
        if self.keys.is_none() {
            ensure_zonemd_can_be_added(&next)?;
        }
        let (found, wanted) = (zonemd_set(&next), self.with_own_zonemd(&next));
        let kinds =
            next.node(next.apex()).map(|apex| placeholders(apex.view())).unwrap_or_default();
        let is_staying = matches!(step, Step::Stay);
        // The source's own record was served as it came, with whatever digest.
        let has_wrong_digest = || {
            is_staying
                && self.keys.is_none()
                && !self.metadata.provenance.has_generated_zonemd
                && records(&next) != found
        };
        if found.len() == kinds.len() && kinds == zonemd_set(&*wanted) && !has_wrong_digest() {
            drop(wanted);
            return Ok((step, next));
        }
        match is_staying {
            true => {
                let soa = self.next_soa(&next)?;
                self.install(&Patched::with_soa(&*wanted, &soa))
            }
            false => self.install(&*wanted),
        }
    }

    /// Whether `zone` has a ZONEMD that cannot be served as its source gave it, since what is
    /// served is, or was, not just the source's version (RFC 8976 §3).
    pub(super) fn replaces_zonemd(&self, zone: &dyn ZoneRead) -> bool {
        let is_ours = |metadata: &ZoneMetadata| metadata.is_altered || !metadata.bases.is_empty();
        (!self.cause.is_source()
            || self.owns_zonemd()
            || is_ours(&self.zone.stored.metadata)
            || is_ours(&self.metadata))
            && zone.node(zone.apex()).is_some_and(|apex| {
                apex.view().has(Rtype::ZONEMD) && apex.view().signatures(Rtype::SOA).is_none()
            })
    }

    /// Computes the digests. The signer does that for a signed zone.
    pub(super) fn renew_zonemd(&mut self, step: Step, next: ZoneVersion) -> Planned {
        self.metadata.provenance.has_generated_zonemd = self.settings.generates_zonemd();
        if matches!(step, Step::Stay) || !self.replaces_zonemd(&next) {
            return Ok((step, next));
        }
        let digests = records(&next);
        if zonemd_set(&next).len() > digests.len() {
            let what =
                "a ZONEMD whose scheme or hash is unknown cannot follow the change, and is dropped";
            self.warnings.push(Diagnostic::warning(what, ""));
        }
        self.install(&Patched::with_apex_set(&next, Rtype::ZONEMD, &digests))
    }
}

/// Makes a change that removes a ZONEMD's placeholder remove the records that are served.
pub(super) fn name_served_zonemd(current: &ZoneVersion, change: &mut Changeset) {
    let is_zonemd =
        |record: &Record| record.rtype == Rtype::ZONEMD && *record.owner == *current.apex();
    let placeholders: Vec<_> = change.removed.extract_if(.., |record| is_zonemd(record)).collect();
    // The scheme and the hash algorithm follow the serial (RFC 8976 §2.2).
    let is_removed = |record: &Record| {
        placeholders.iter().any(|other| other.rdata.get(4..6) == record.rdata.get(4..6))
    };
    change.removed.extend(zonemd_set(current).into_iter().filter(is_removed));
}

fn zonemd_set(zone: &dyn ZoneRead) -> Vec<Record> {
    set(zone, zone.apex(), SetKey::data(Rtype::ZONEMD))
}
