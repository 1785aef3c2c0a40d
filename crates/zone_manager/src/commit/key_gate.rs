//! The gate for a version that we have signed, and what its keys' states mean for the operator.

use config::Dnssec;
use diagnostic::Diagnostic;
use dnssec::{Key, MissingSuccessor, State, Survey};
use kasp::{Action, Situation};
use snapshot::ZoneVersion;
use wire::{Name, Rtype};
use zone::ZoneRead;

use crate::commit::LockedZone;
use crate::commit::plan::{Plan, Step, has_signed_soa, no_soa};
use crate::commit::signing_keys::ZoneKeys;
use crate::error::ZoneError;
use crate::registry::keys::{KEY_ROLES, KEY_STATES, KeySummary};

impl ZoneKeys {
    /// Refuses a version that resolvers could find bogus, and otherwise puts the keys' states in its
    /// metadata. Gives a new summary, unless the last one holds.
    // The benchmark finds its cost by its name.
    #[inline(never)]
    pub(super) fn pass_gate(
        &mut self,
        zone: &LockedZone<'_>,
        table: &Dnssec,
        plan: &mut Plan,
    ) -> Result<Option<KeySummary>, ZoneError> {
        let (current, now, progress) =
            (zone.stored.version.as_ref(), self.clock.now, self.states.progress());
        // Should the counts ever be off, a pass that ends without its effect must not be repeated.
        let has_passed = self.signing.as_ref().is_some_and(|it| it.replaces_signatures)
            && self.takes_steps
            && plan.metadata.signing.renewal().is_some_and(|it| it.is_between_passes());
        let survey = match (&plan.step, current.filter(|_| !self.is_adopted && !has_passed)) {
            (Step::Stay, Some(_)) => None,
            (Step::Change(changes), Some(current)) => {
                Some(Survey::of_change(current, &plan.next, changes))
            }
            _ => Some(Survey::of_zone(&plan.next)),
        };
        if let Some(mut survey) = survey {
            let before =
                current.filter(|_| !survey.is_whole).map(|it| (it, &zone.stored.metadata, -1));
            // The signatures that only views have count as one RRset, and are by the SOA's keys.
            for (version, metadata, step) in
                before.into_iter().chain([(&plan.next, &plan.metadata, 1)])
            {
                if let Some(ttl) = metadata
                    .extras
                    .views
                    .iter()
                    .map(|it| it.longest_ttl)
                    .max()
                    .filter(|_| version.is_signed())
                {
                    survey.count_rrset(&Vec::from_iter(dnssec::soa_signers(version)), ttl, step);
                }
            }
            let conflict = self.states.admit(&survey, plan.next.serial().ok_or_else(no_soa)?, now);
            match conflict.filter(|_| current.is_some_and(|it| has_signed_soa(it))) {
                Some(conflict) if self.is_forced || self.is_bundle_expiring => {
                    let what = format!("resolvers may find the zone bogus for a while: {conflict}");
                    if self.is_bundle_expiring {
                        tracing::error!(zone = %zone.apex(), "the served bundle expires, so the next is entered, and {what}");
                    }
                    plan.warnings.push(Diagnostic::warning(what, ""));
                }
                Some(conflict) => {
                    let what = format!("the new version is not published, since {conflict}");
                    return Err(ZoneError::refused(
                        what,
                        "`zonecast ctl resign --force` publishes it regardless",
                    ));
                }
                None => {}
            }
            self.log_denial(current, &plan.next);
        }
        if current.is_none() && zone.settings()?.watched().is_empty() {
            self.states.observe_servers(|_| true, "no server is watched", now);
        }
        if self.clock.jump.is_some() {
            // A restart would forget the jump, and believe the clock.
            self.states.suspend_waits();
        }
        let provenance = &mut plan.metadata.provenance;
        provenance.key_states = Some(Box::new(self.states.clone()));
        provenance.keys.clone_from(&self.history);
        provenance.inherited_nsec3.clone_from(&self.inherited_nsec3);
        let is_outdated =
            plan.is_signing_order || self.is_adopted || self.states.progress() != progress;
        Ok(is_outdated.then(|| self.summary(zone.apex(), table)))
    }

    fn log_denial(&mut self, current: Option<&ZoneVersion>, next: &ZoneVersion) {
        let Some((current, signing)) =
            current.zip(self.signing.as_ref()).filter(|_| self.takes_steps)
        else {
            return;
        };
        let chain = |version: &ZoneVersion| {
            let apex = version.node(version.apex())?;
            let parameters = apex.view().rrset(Rtype::NSEC3PARAM).map(|set| set.body.to_vec());
            Some((apex.view().has(Rtype::NSEC), parameters))
        };
        if has_signed_soa(current) && chain(current) != chain(next) {
            let evidence = format!("the config asks for {}", signing.signer.policy().denial);
            self.states.log(self.clock.now, Action::Denial, None, evidence);
        }
    }

    fn summary(&self, apex: &Name, table: &Dnssec) -> KeySummary {
        let (files, now, rules) = (self.in_folder(), self.clock.now, &table.rules);
        let was_published = |key: &Key| self.history.has_key(apex, &key.dnskey);
        let at = Situation {
            rules,
            keys: &files,
            bundles: &self.bundles.all,
            was_published: &was_published,
            now,
            clock_set_at: self.clock.set_at,
        };
        let mut summary = KeySummary {
            outlook: self.states.outlook(&at),
            has_wrong_ds: self.states.has_wrong_ds() && rules.has_parent,
            ..KeySummary::default()
        };
        for key in self.states.key_reports() {
            let role = KEY_ROLES.iter().position(|&role| role == key.role);
            if let Some((role, state)) = role.zip(KEY_STATES.iter().position(|&it| it == key.state))
            {
                summary.counts[role][state] = summary.counts[role][state].saturating_add(1);
            }
        }
        if self.states.follows_bundles(rules) {
            self.report_bundles(table, &at, &mut summary);
            return summary;
        }
        let duties = self.states.duties();
        let missing = MissingSuccessor::among(&files).filter(|_| rules.policy.is_none());
        let unusable = files
            .iter()
            .filter(|key| duties.published.contains(&key.dnskey.id()))
            .find_map(|key| {
                let is_needed = duties.key_signers.contains(&key.dnskey.id())
                    || key.timing.state(now) == State::Active;
                let problem = key.problem().filter(|_| is_needed)?;
                Some(format!("key {} cannot sign, and will have to: {problem}", key.dnskey.tag()))
            });
        let unused = files.iter().find_map(|key| {
            let is_unused = matches!(key.timing.state(now), State::Published | State::Active)
                && !duties.published.contains(&key.dnskey.id())
                && !was_published(key);
            let (tag, policy) = (key.dnskey.tag(), &rules.policy.as_ref().filter(|_| is_unused && self.takes_steps)?.name);
            Some(format!("key {tag} is not used, since policy `{policy}` has no place for it; remove its files, or change the policy"))
        });
        let overdue = missing.filter(|it| it.ends <= now);
        let since = overdue.map(|it| it.ends).or(self.generation_error.as_ref().map(|_| now));
        summary.outlook.overdue_since =
            summary.outlook.overdue_since.into_iter().chain(since).min();
        let generation = self
            .generation_error
            .as_ref()
            .map(|error| format!("a rollover is due, and has no key: {error}"));
        summary.problem =
            generation.or(unusable).or(overdue.map(|it| it.to_string())).map(Box::from);
        summary.warning =
            missing.filter(|it| it.ends > now).map(|it| it.to_string()).or(unused).map(Box::from);
        summary
    }
}
