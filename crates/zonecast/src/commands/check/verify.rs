//! Verification of a zone that is signed already, for `--verify` and `verify = true`.

use std::fmt;

use dnssec::{Denial, Time, Verifier};
use load::Content;
use serde::Serialize;
use wire::{Name, Rtype};
use zone::{Findings, Place, ZoneRead};

use crate::long_work::build;
use crate::report::count;

#[derive(Serialize)]
pub(super) struct Verification {
    valid: bool,
    good_signatures: u64,
    earliest_expiry: Option<Time>,
    denial: Option<Denial>,
    zonemd_matches: bool,
    unchecked: Vec<String>,
    stopped_early: bool,
}

pub(super) fn verify(zone: &Content, now: Time) -> (Findings, Verification) {
    let place = |owner: &Name, key| match zone {
        Content::Parsed(zone) => zone.place(owner, key, None),
        Content::Compiled(_) => Place::NOWHERE,
    };
    let overruled = if let Content::Parsed(zone) = zone { zone.overruled() } else { &[] };
    let verdict = Verifier { place: &place, overruled, build: build(), ..Verifier::at(now) }
        .verify_zone(zone);
    let verification = Verification {
        valid: !verdict.findings.has_errors(),
        good_signatures: verdict.signatures,
        earliest_expiry: verdict.earliest_expiry,
        denial: verdict.denial,
        zonemd_matches: verdict.zonemd,
        unchecked: verdict.unchecked.into_iter().collect(),
        stopped_early: verdict.is_cut_short,
    };
    (verdict.findings, verification)
}

/// Whether the apex has signatures, keys or a ZONEMD.
pub(super) fn is_verifiable(zone: &Content) -> bool {
    let is_dnssec = |rtype| matches!(rtype, Rtype::RRSIG | Rtype::DNSKEY | Rtype::ZONEMD);
    zone.node(zone.apex())
        .is_some_and(|apex| apex.view().rrsets().any(|set| is_dnssec(set.rtype())))
}

impl fmt::Display for Verification {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.valid { "verified: " } else { "not verified: " })?;
        match self.denial {
            Some(denial) => {
                write!(f, "{}, {denial}", count(self.good_signatures, "good signature"))?
            }
            None => f.write_str("no signatures")?,
        }
        if self.stopped_early {
            write!(f, ", the rest skipped after {} errors", Findings::CAP)?;
        }
        if self.zonemd_matches {
            f.write_str(", ZONEMD matches")?;
        }
        self.earliest_expiry.map_or(Ok(()), |time| write!(f, ", first expiry {time}"))
    }
}
