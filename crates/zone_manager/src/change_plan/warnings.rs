//! The warnings of `check --config` about zones seen together, as far as a plan brings them about.

use std::collections::HashSet;

use answer::{ServedZone, ServedZones};
use diagnostic::Diagnostic;
use dnssec::Dnskey;
use snapshot::HasApex;
use wire::{Name, NameBuf, Rtype};
use zone::check::{KnownZone, KnownZones, Subject};
use zone::{Rrset, ZoneRead};

use super::breaks::comparisons;
use super::rehearsal::Rehearsal;
use crate::plan_report::ChangePlan;

impl Rehearsal {
    pub(super) fn add_warnings(&self, plan: &mut ChangePlan) {
        let changed = Vec::from_iter(
            plan.zones.iter().filter(|it| it.has_effect()).map(|it| NameBuf::from(it.zone.name())),
        );
        let (before, after) =
            (self.before.snapshot().load_full(), self.after.snapshot().load_full());
        let mut seen = HashSet::new();
        for (view, zones) in comparisons(&before, &after) {
            let has_own =
                view.is_none_or(|name| after.view(name).is_some_and(|it| !it.own.is_empty()));
            let new = if has_own { warnings_about(zones.after, &changed) } else { Vec::new() };
            let old =
                if new.is_empty() { Vec::new() } else { warnings_about(zones.before, &changed) };
            let old = HashSet::<_>::from_iter(old.into_iter().map(|it| it.message));
            for mut warning in new
                .into_iter()
                .filter(|it| !old.contains(&it.message) && seen.insert(it.message.clone()))
            {
                view.inspect(|view| {
                    warning.message.insert_str(0, &format!("in the view {view}, "))
                });
                plan.diagnostics.push(warning);
            }
        }
        let known = HashSet::<_>::from_iter(self.before.config().warnings().map(|it| it.message));
        plan.diagnostics
            .extend(self.after.config().warnings().filter(|it| !known.contains(&it.message)));
    }
}

/// Those that stand in the `changed` zones, and in their parents.
fn warnings_about(zones: &ServedZones, changed: &[NameBuf]) -> Vec<Diagnostic> {
    let closest = |name: &Name| zones.closest(&name.to_lowercase()).map(|it| it.0);
    let parents = changed.iter().filter_map(|apex| closest(apex.parent()?));
    let mut seen = HashSet::new();
    let subjects = changed.iter().filter_map(|apex| zones.get(apex)).chain(parents);
    let subjects = Vec::from_iter(
        subjects.filter(|it| seen.insert(it.zone_apex())).filter_map(ServedZone::version),
    );
    if subjects.is_empty() {
        return Vec::new();
    }
    let is_ds_wrong = |child: KnownZone<'_>, ds: Rrset<'_>| {
        child.content.and_then(|it| it.node(child.apex)).is_some_and(|apex| {
            let keys = apex.view().signatures(Rtype::DNSKEY).map(|_| Dnskey::all_at(apex.view()));
            Dnskey::none_matches(&keys.unwrap_or_default(), child.apex, ds)
        })
    };
    let find = |name: &Name| closest(name).map(as_known);
    let is_below_subject =
        |zone: &&ServedZone| zone.zone_apex().ancestors().skip(1).any(|it| seen.contains(it));
    let children = Vec::from_iter(zones.iter().filter(is_below_subject).map(as_known));
    let known = KnownZones::new(&find, &children, &is_ds_wrong);
    let findings = subjects.into_iter().map(|zone| Subject::unplaced(zone).warnings_among(&known));
    let warnings = |found: zone::Findings| {
        Vec::from_iter(found.kept().iter().map(|it| Diagnostic::warning(&it.message, &it.advice)))
    };
    findings.flat_map(warnings).collect()
}

fn as_known(zone: &ServedZone) -> KnownZone<'_> {
    let version = zone.version();
    KnownZone {
        apex: zone.zone_apex(),
        content: version.map(|it| it as &dyn ZoneRead),
        is_signed: version.is_some_and(|it| it.is_signed()),
    }
}
