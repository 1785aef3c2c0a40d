//! What would keep a zone's ALIAS records from having their targets' addresses.

use config::ZoneSettings;
use wire::Rtype;
use zone::{Finding, Findings, Place, ZoneRead};

pub(super) fn check_aliases(
    zone: &dyn ZoneRead,
    settings: &ZoneSettings,
    has_resolver: bool,
) -> Findings {
    let mut findings = Findings::default();
    let owners =
        if settings.is_secondary() { Vec::new() } else { zone_manager::find_aliases(zone) };
    let Some(first) = owners.first() else { return findings };
    let is_signed = zone.node(first).is_some_and(|it| it.view().signatures(Rtype::ALIAS).is_some());
    let fault = if !has_resolver {
        Some(("no resolver is named", "add an [alias] table with `resolvers`"))
    } else {
        (is_signed && settings.dnssec.is_none())
            .then_some(("the zone is signed elsewhere", "sign it here, with a `dnssec` table"))
    };
    if let Some((what, advice)) = fault {
        findings.push(Finding::error(
            Place::NOWHERE,
            format!("`{first}` has an ALIAS, but {what}"),
            advice,
        ));
    }
    if let Some(warning) = zone_manager::warn_of_own_addresses(zone, &owners) {
        findings.push(Finding::warning(Place::NOWHERE, warning.message, warning.advice));
    }
    findings
}
