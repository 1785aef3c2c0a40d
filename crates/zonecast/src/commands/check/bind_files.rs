//! What the daemon makes of BIND's journals and signed zones beside a zone file.

use std::path::Path;

use config::ZoneSettings;
use dnssec::Time;
use load::{BindFiles, Content};
use zone::{Finding, Findings, Place};

/// Also tells whether another signer has lately served the zone signed.
pub(super) fn check(
    path: &Path,
    zone: &Content,
    settings: &ZoneSettings,
    now: Time,
) -> (Findings, bool) {
    let mut findings = Findings::default();
    if settings.is_secondary() || matches!(zone, Content::Compiled(_)) {
        return (findings, false);
    }
    let BindFiles { previous_signer, warnings } =
        BindFiles::beside(path, zone, settings.dnssec.is_some());
    for warning in warnings {
        findings.push(Finding::warning(Place::NOWHERE, warning.message, warning.advice));
    }
    (findings, previous_signer.is_some_and(|it| it.is_recent(now)))
}
