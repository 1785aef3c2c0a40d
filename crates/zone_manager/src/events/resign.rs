//! Renews signatures and takes key steps without being asked, and the verbs `resign` and
//! `unsign`.

use std::collections::HashSet;

use config::{Dnssec, ZoneSettings};
use diagnostic::Diagnostic;
use dnssec::{ChangedZones, Denial};
use transfer::refresh_queue::Trigger;
use wire::ZoneName;

use crate::commit::signing_keys::future_signing_time;
use crate::commit::{Action, BatchMode, CommitResult, Committed, LockedZone};
use crate::error::ZoneError;
use crate::files::Rescan;
use crate::keystore::ChangedFolder;
use crate::manager::ZoneManager;
use crate::proposal::{Cause, KeyOrder, Revision, SigningOrder};
use crate::registry::event::Event;
use crate::registry::{Activity, SourceProblem};
use crate::report::{Outcome, Report, Verdict};

/// So many are signed whole in some 20 ms.
const SMALL_ZONE_RECORDS: u64 = 1000;

const DS_WARNING: &str =
    "while the parent has a DS for the zone, validating resolvers reject it unsigned";

impl ZoneManager {
    pub fn resign(&self, apex: &ZoneName, is_forced: bool) -> Report {
        let committed = self.order_signing(apex, SigningOrder::Resign { is_forced });
        committed.iter().for_each(|_| self.end_divergence(apex));
        self.after_order(apex, Outcome::of(apex, Verdict::Signed, committed))
    }

    /// For a signer that is held because a watched server is ahead of it.
    pub(crate) fn resume_signing(&self, apex: &ZoneName) -> Report {
        let committed = self.order_signing(apex, SigningOrder::Resume);
        if committed.is_ok() {
            self.end_divergence(apex);
            self.registry.write().update(apex, |zone| zone.is_serial_unknown = false);
        }
        self.after_order(apex, Outcome::of(apex, Verdict::Approved, committed))
    }

    pub fn unsign(&self, apex: &ZoneName, is_forced: bool) -> Report {
        let has_policy =
            |it: &ZoneSettings| it.dnssec.as_ref().is_some_and(|it| it.rules.policy.is_some());
        if !is_forced
            && self.settings(apex).is_some_and(|it| has_policy(&it))
            && self.metadata(apex).signing.renewal().is_some()
        {
            let committed = self.order_signing(apex, SigningOrder::Keys(KeyOrder::GoInsecure));
            let committed = committed.map(|it| Committed { changed: true, ..it });
            return self.after_order(apex, Outcome::of(apex, Verdict::GoingInsecure, committed));
        }
        let advice = "remove the DS, wait for its TTL, and then run this with --force";
        let committed = match is_forced {
            true => self.order_signing(apex, SigningOrder::Unsign),
            false => Err(ZoneError::refused(DS_WARNING, advice)),
        };
        let mut outcome = Outcome::of(apex, Verdict::Unsigned, committed);
        if outcome.verdict.is_ok() {
            let advice =
                "the keys stay, and with a dnssec table `zonecast ctl resign` signs it again";
            outcome.diagnostics.push(Diagnostic::warning(DS_WARNING, advice));
        }
        self.after_order(apex, outcome)
    }

    /// Signs, before anything is served, the zones that would give bad answers otherwise.
    pub(crate) fn resign_before_serving(&self) {
        let mut zones = self.zones_with(|settings| settings.dnssec.is_some());
        zones.extend(
            self.zones_whose(|it, zone| {
                zone.signing.is_some() && it.config.settings.dnssec.is_none()
            }),
        );
        let mut has_time_gap = false;
        zones.retain(|apex| {
            let Some(table) = self.settings(apex).and_then(|it| it.dnssec.clone()) else {
                return true;
            };
            let (zone, now) = (self.stored(apex).unwrap_or_default(), self.signing_time());
            let is_late = zone.metadata.signing.renewal().map(|it| it.is_late(&table.policy(), now));
            let future = zone.version.and_then(|version| future_signing_time(&version, now));
            if let Some(then) = future.filter(|_| self.may_warn()) {
                tracing::warn!(zone = %apex, "it was signed at {then}, which is in the future, so it is signed anew; check the clock");
            }
            has_time_gap |= is_late == Some(true);
            is_late != Some(false) || future.is_some() || table.denial == Denial::Compact || table.rules.has_offline_ksk()
        });
        // A long outage looks the same as a clock that is far ahead, so neither ends a key's wait.
        if has_time_gap {
            self.clock_watch.lock().accept(self.signing_time(), self.steady_time());
        }
        // A zone with a command is renewed later, but its compact denials need a signer at once.
        for apex in zones.iter().filter(|it| self.has_verify_command(it)) {
            _ = self.lock_zone(apex).and_then(|zone| self.signing_keys(&zone));
            self.publish([apex]);
        }
        self.renew_all(zones);
    }

    /// Signs under their new settings those of `zones` that we sign, or have signed, and adds or
    /// removes a generated ZONEMD.
    pub(crate) fn apply_signing_settings(&self, zones: &[ZoneName]) {
        let is_signed = |apex| self.activity(apex, |it| it.signing.as_ref().map(drop)).is_some();
        let has_outdated_zonemd = |apex| {
            let zone = self.stored(apex).ok().zip(self.settings(apex));
            zone.is_some_and(|(stored, settings)| stored.has_outdated_zonemd(&settings))
        };
        let zones = zones.iter().filter(|&apex| is_signed(apex) || has_outdated_zonemd(apex));
        self.renew_all(zones.cloned().collect());
    }

    /// Has a reload of `zones`, or of all, take in their keys as well.
    pub(crate) fn reload_keys(&self, zones: &[ZoneName]) {
        let mut zones = zones.to_vec();
        if zones.is_empty() {
            self.poll_keys_and_clock(true);
            let now = self.steady_time();
            let is_due = |zone: &Activity| zone.due(Event::Resign).is_some_and(|due| due <= now);
            zones = self
                .zones_whose(|_, it| it.has_job || is_due(it) || it.signing_failure().is_some());
        }
        zones.retain(|apex| self.settings(apex).is_some_and(|it| it.dnssec.is_some()));
        self.renew_all(zones);
    }

    /// Makes one batch of signatures, which paces the zone's IXFRs, and sets the time of the next.
    pub(crate) fn renew_signatures(&self, apex: &ZoneName) {
        let result = self.commit(apex, |zone| self.renewal(zone));
        if !matches!(result, Ok(_) | Err(ZoneError::GivenUp(_))) {
            // A key step that fails, say for want of the KSK's token, must not stop the renewals.
            _ = self.commit(apex, |zone| Ok(self.renewal_without_steps(zone)));
        }
        if self.conclude_renewal(apex, &result) {
            self.reload_if_stale(apex);
        }
    }

    /// Has the zones signed whose key files have changed, and all if the wall clock was set.
    pub(super) fn poll_keys_and_clock(&self, is_reload: bool) {
        let (config, time) = (self.config(), self.signer_time());
        let (mut zones, mut whole_folders) = (Vec::new(), HashSet::new());
        for ChangedFolder { path, zones: changed } in
            self.environment.keys.changed_folders(is_reload)
        {
            let is_here = |apex: &ZoneName| {
                let table = self.settings(apex).and_then(|it| it.dnssec.clone());
                table.is_some_and(|table| config.key_dir(&table) == path)
            };
            match changed {
                ChangedZones::These(named) => {
                    zones.extend(
                        named.iter().flat_map(|apex| self.zones_named(apex)).filter(is_here),
                    );
                }
                ChangedZones::All => _ = whole_folders.insert(path),
            }
        }
        let has_jumped = self.clock_watch.lock().has_changed(time);
        if has_jumped || !whole_folders.is_empty() {
            zones.extend(self.zones_whose(|zone, _| {
                let table = zone.config.settings.dnssec.as_ref();
                table.is_some_and(|it| has_jumped || whole_folders.contains(&config.key_dir(it)))
            }));
        }
        if zones.is_empty() {
            return;
        }
        if let Some(problem) = time.problem().filter(|_| has_jumped) {
            tracing::error!("{problem}");
        }
        self.edit_registry(|registry| {
            zones.iter().for_each(|it| registry.schedule(it, Event::Resign, 0))
        });
    }

    /// A zone that is large or has a token goes alone, so that no other stays locked meanwhile.
    /// One with a `verify-command` is left to its job, so that the caller does not wait either.
    fn renew_all(&self, zones: Vec<ZoneName>) {
        let (later, zones): (Vec<_>, Vec<_>) =
            zones.into_iter().partition(|apex| self.has_verify_command(apex));
        self.edit_registry(|registry| {
            later.iter().for_each(|it| registry.schedule(it, Event::Resign, 0))
        });
        let is_slow = |apex: &ZoneName| {
            self.zone_config(apex).is_some_and(|it| self.find_token_group(apex, &it).is_some())
                || self.content(apex).is_ok_and(|it| it.tally().records > SMALL_ZONE_RECORDS)
        };
        let (slow, others): (Vec<_>, Vec<_>) = zones.into_iter().partition(is_slow);
        let others = others.into_iter().map(|apex| (apex, ())).collect();
        for (apex, result) in
            self.commit_all(others, BatchMode::Parallel, |it, ()| self.renewal(it))
        {
            self.conclude_renewal(&apex, &result);
        }
        slow.iter().for_each(|apex| self.renew_signatures(apex));
    }

    fn has_verify_command(&self, apex: &ZoneName) -> bool {
        self.zone_config(apex).is_some_and(|it| it.has_verify_command())
    }

    fn renewal(&self, zone: &LockedZone<'_>) -> Result<Action, ZoneError> {
        if self.activity(zone.apex(), |it| it.divergence().map(drop)).is_some() {
            // The next bundle may be due, which the renewal does not know of.
            if zone.settings()?.dnssec.as_ref().is_some_and(|it| it.rules.has_offline_ksk()) {
                let order = Revision::Signing(SigningOrder::RenewSignatures);
                return Ok(Action::propose(Cause::Signer, order));
            }
            return Ok(self.renewal_without_steps(zone));
        }
        if zone.stored.version.is_some() {
            return Ok(Action::propose(Cause::Signer, Revision::Signing(SigningOrder::Renew)));
        }
        // Keys are generated only once the source has shown that it is unsigned.
        let is_failing = self.activity(zone.apex(), |it| it.signing_failure().map(drop)).is_some();
        let makes_keys = |table: &Dnssec| table.generate && !table.rules.has_offline_ksk();
        if is_failing && !zone.settings()?.dnssec.as_deref().is_some_and(makes_keys) {
            self.signing_keys(zone)?;
        }
        Ok(Action::Nothing)
    }

    fn renewal_without_steps(&self, zone: &LockedZone<'_>) -> Action {
        let table = zone.settings().ok().and_then(|it| it.dnssec.as_ref());
        let due = zone
            .stored
            .metadata
            .signing
            .renewal()
            .zip(table)
            .map(|(it, table)| it.due(&table.policy()));
        let (now, steady) = (self.signer_time().now, self.steady_time());
        match due.filter(|_| zone.stored.version.is_some()) {
            Some(due) if due <= now => {
                Action::propose(Cause::Signer, Revision::Signing(SigningOrder::RenewSignatures))
            }
            due => {
                let due = due.map(|due| {
                    steady.saturating_add((due.0 - now.0).try_into().unwrap_or(u32::MAX))
                });
                self.edit_registry(|registry| {
                    due.map(|due| registry.schedule(zone.apex(), Event::Resign, due))
                });
                Action::Nothing
            }
        }
    }

    pub(crate) fn end_divergence(&self, apex: &ZoneName) {
        let end = |zone: &mut Activity| zone.signing.as_mut()?.watch.divergence.take();
        let had_one = self.registry.write().update(apex, end).flatten().is_some();
        if let Some(settings) = self.settings(apex).filter(|_| had_one) {
            self.publish([apex]);
            self.edit_registry(|registry| {
                registry.notifies.announce(apex, &settings, true);
                registry.schedule(apex, Event::Resign, 0);
            });
        }
    }

    pub(crate) fn order_signing(&self, apex: &ZoneName, order: SigningOrder) -> CommitResult {
        self.commit(apex, |_| Ok(Action::propose(Cause::Signer, Revision::Signing(order))))
    }

    pub(crate) fn after_order(&self, apex: &ZoneName, outcome: Outcome) -> Report {
        let mut report = Report::from(outcome).logged();
        if report.is_ok() {
            self.conclude_renewal(apex, &Ok(Default::default()));
            report.append(self.reload_if_stale(apex));
        }
        report
    }

    /// Tries again a file or a transfer that was refused while the zone could not be signed.
    fn reload_if_stale(&self, apex: &ZoneName) -> Report {
        let is_stale =
            |zone: &Activity| matches!(zone.problem.as_deref(), Some(SourceProblem::Stale(_)));
        if self.activity(apex, |zone| is_stale(zone).then_some(())).is_none() {
            return Report::default();
        }
        self.edit_registry(|registry| registry.begin_refresh(apex, Trigger::Timer));
        self.reload_zones(&[apex.into()], Rescan::Changes).logged()
    }
}
