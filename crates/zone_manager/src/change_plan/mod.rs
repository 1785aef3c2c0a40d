//! `plan` and `apply`: what a config and its files would change, and then all of that or none.

mod apply;
mod breaks;
mod differences;
mod rehearsal;
mod resolver;
mod warnings;

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::sync::Arc;

use config::Config;
use diagnostic::Diagnostic;
use rayon::prelude::*;
use wire::ZoneName;
use xxhash_rust::xxh3::Xxh3;
use zone::Severity;

use self::rehearsal::{Purpose, Rehearsal};
use crate::error::ZoneError;
use crate::manager::ZoneManager;
use crate::plan_report::{ChangePlan, ZoneAction, ZonePlan};
use crate::report::{Outcome, Report, Verdict};

/// They are kept to say why one is stale. Any other is known by its id alone.
const PLANS_KEPT: usize = 8;

impl ZoneManager {
    /// What `config` and its files would change. It changes nothing, and holds up no change.
    pub fn plan_config(&self, config: Arc<Config>) -> Result<Arc<ChangePlan>, ZoneError> {
        let locks = (self.scanning.lock(), self.naming.lock());
        let rehearsal = Rehearsal::of(self, Purpose::Plan);
        drop(locks);
        let (report, zones) = rehearsal.run(config)?;
        let mut plan = rehearsal.describe(&report, &zones);
        rehearsal.add_breaks(&mut plan);
        rehearsal.add_warnings(&mut plan);
        let (plan, mut plans) = (Arc::new(plan), self.plans.lock());
        plans.retain(|it| it.id != plan.id);
        _ = (plans.len() == PLANS_KEPT).then(|| plans.pop_front());
        plans.push_back(plan.clone());
        Ok(plan)
    }

    pub fn kept_plan(&self, id: &str) -> Option<Arc<ChangePlan>> {
        self.plans.lock().iter().find(|it| it.id == id).cloned()
    }
}

impl Rehearsal {
    fn describe(&self, report: &Report, zones: &[ZoneName]) -> ChangePlan {
        let (old, new) = (self.before.config(), self.after.config());
        let mut plan = ChangePlan {
            config: new.path.clone(),
            config_changed: old.digest != new.digest,
            config_digest: new.digest,
            views: self.describe_views(),
            keys: describe_keys(&old, &new),
            ..ChangePlan::default()
        };
        let mut outcomes = HashMap::<_, Vec<&Outcome>>::new();
        for outcome in &report.outcomes {
            outcomes.entry(outcome.zone.as_ref()).or_default().push(outcome);
        }
        let known = self.before.registry.read().source_problems.clone();
        for outcome in outcomes.get(&None).into_iter().flatten() {
            let is_old =
                outcome.diagnostics.first().is_some_and(|it| known.contains(&it.one_line()));
            plan.errors += usize::from(!outcome.verdict.is_ok() && !is_old);
            plan.diagnostics.extend(outcome.diagnostics.iter().map(|it| as_old_if(is_old, it)));
        }
        let describe =
            |apex| self.describe_zone(apex, outcomes.get(&Some(apex)).map_or(&[], Vec::as_slice));
        let moved = HashSet::<_>::from_iter(zones.iter().filter_map(|it| self.moved_from(it)));
        plan.zones =
            zones.par_iter().filter(|it| !moved.contains(it)).flat_map_iter(describe).collect();
        plan.errors += plan
            .zones
            .iter()
            .filter(|it| matches!(it.action, ZoneAction::Held | ZoneAction::Failed))
            .count();

        let mut hasher = Xxh3::new();
        (plan.config_digest, &plan.keys, plan.errors).hash(&mut hasher);
        for zone in plan.zones.iter().filter(|it| it.has_effect()) {
            (&zone.zone, &zone.view, zone.action, zone.digest).hash(&mut hasher);
        }
        plan.id = format!("{:016x}", hasher.digest());
        plan
    }

    fn describe_zone(&self, apex: &ZoneName, outcomes: &[&Outcome]) -> Vec<ZonePlan> {
        let (mut own, of_views) = self.differences(apex);
        let failure = outcomes.iter().find(|it| !it.verdict.is_ok());
        // One zone that is broken already must not keep all the others from changing.
        let problems = [&self.before, &self.after].map(|it| it.state_of(apex).and_then(|it| it.1));
        let is_old = failure.is_some() && problems[0].is_some() && problems[0] == problems[1];
        own.action = match failure.filter(|_| !is_old).map(|it| it.verdict) {
            Some(Verdict::Held) => ZoneAction::Held,
            Some(_) => ZoneAction::Failed,
            None => own.action,
        };
        own.diagnostics
            .extend(outcomes.iter().flat_map(|it| &it.diagnostics).map(|it| as_old_if(is_old, it)));
        own.diagnostics.dedup();
        let is_silent =
            own.action == ZoneAction::Kept && own.settings.is_empty() && own.diagnostics.is_empty();
        (!is_silent).then_some(own).into_iter().chain(of_views).collect()
    }

    fn describe_views(&self) -> Vec<String> {
        let configs = [self.before.config(), self.after.config()];
        let [old, new] =
            configs.each_ref().map(|it| it.views.as_ref().map_or(&[][..], |it| it.views()));
        let mut lines = Vec::new();
        for view in new {
            match old.iter().find(|it| it.name == view.name) {
                None => lines.push(format!("the view {} is added", view.name)),
                Some(known) if known != view => {
                    lines.push(format!("the view {} has another `match`", view.name))
                }
                Some(_) => {}
            }
        }
        let gone = old.iter().filter(|view| new.iter().all(|it| it.name != view.name));
        lines.extend(gone.map(|view| format!("the view {} is removed", view.name)));
        let [old, new] = [(old, new), (new, old)].map(|(views, others)| {
            views.iter().map(|it| &it.name).filter(|&name| others.iter().any(|it| it.name == *name))
        });
        lines.extend(old.ne(new).then(|| "the views have another order".into()));
        lines
    }
}

/// A secret may change in its `secret-file`, under the same config.
fn describe_keys(old: &Config, new: &Config) -> Vec<String> {
    let changed = new.keys.iter().filter_map(|(name, key)| match old.keys.get(name) {
        None => Some(format!("the key {name} is added")),
        Some(known) => (known != key).then(|| format!("the key {name} has another secret")),
    });
    let gone = old.keys.keys().filter(|name| !new.keys.contains_key(*name));
    let mut lines =
        Vec::from_iter(changed.chain(gone.map(|name| format!("the key {name} is removed"))));
    lines.sort_unstable();
    lines
}

fn as_old_if(is_old: bool, diagnostic: &Diagnostic) -> Diagnostic {
    match diagnostic.severity {
        Severity::Error if is_old => {
            let message = format!("as before the plan, {}", diagnostic.message);
            Diagnostic { severity: Severity::Warning, message, ..diagnostic.clone() }
        }
        _ => diagnostic.clone(),
    }
}
