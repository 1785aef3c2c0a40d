//! Works a plan out again with its zones locked, and makes it the store's in one commit.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use config::Config;
use wire::ZoneName;

use super::rehearsal::{Purpose, Rehearsal};
use crate::error::ZoneError;
use crate::lock::ZoneLock;
use crate::manager::ZoneManager;
use crate::plan_report::{ChangePlan, ZonePlan};
use crate::report::Report;

/// Each try locks the zones that the last one has touched, so a third is rarely needed.
const MAX_TRIES: usize = 4;
const PLAN_AGAIN: &str = "nothing was changed; run `zonecast ctl plan` again";

impl ZoneManager {
    /// Serves `config` and its files, if that changes just what the plan `id` has foretold.
    pub fn apply_plan(&self, id: &str, config: Arc<Config>) -> Result<Report, ZoneError> {
        let kept = self.kept_plan(id);
        if kept.as_ref().is_some_and(|it| it.config_digest != config.digest) {
            return Err(stale("the config has changed"));
        }
        // Whoever else holds a zone waits for no other, so several can be awaited under `scanning`.
        let (scanning, naming, mut locks) = (self.scanning.lock(), self.naming.lock(), Vec::new());
        self.lock_more(&mut locks, kept.iter().flat_map(|it| &it.zones).map(|it| &it.zone));
        for _ in 0..MAX_TRIES {
            let rehearsal = Rehearsal::of(self, Purpose::Apply);
            let (report, zones) = rehearsal.run(config.clone())?;
            judge(id, kept.as_deref(), &rehearsal.describe(&report, &zones))?;
            self.lock_more(&mut locks, &zones);
            if rehearsal.after.store.has_conflict() {
                continue;
            }
            rehearsal.store_new_keys()?;
            rehearsal.after.store.commit_transaction()?;
            self.replace_config(config);
            self.adopt(&rehearsal.after, &zones);
            drop((locks, naming));
            self.resume_after_apply(&zones);
            drop(scanning);
            return Ok(report.logged());
        }
        Err(ZoneError::refused("the plan's zones keep changing", PLAN_AGAIN))
    }

    fn lock_more<'a, 'z>(
        &'a self,
        locks: &mut Vec<ZoneLock<'a>>,
        zones: impl IntoIterator<Item = &'z ZoneName>,
    ) {
        let mut held = HashSet::<_>::from_iter(locks.iter().map(|lock| lock.apex.clone()));
        locks.extend(
            zones
                .into_iter()
                .filter(|&apex| held.insert(apex.clone()))
                .map(|apex| self.zone_locks.lock(apex)),
        );
    }

    /// Takes over the settings and problems that `zones` have in `rehearsed`, and serves them at one moment.
    fn adopt(&self, rehearsed: &Self, zones: &[ZoneName]) {
        self.api_configs.lock().clear();
        let (theirs, released) = (rehearsed.registry.read(), self.held_removals());
        self.edit_registry(|registry| {
            registry.source_problems.clone_from(&theirs.source_problems);
            for apex in &released {
                let is_held = theirs
                    .get(apex)
                    .and_then(|it| it.activity())
                    .is_some_and(|it| it.is_removal_held);
                registry.update(apex, |zone| zone.is_removal_held = is_held);
            }
            for apex in zones {
                let Some(entry) = theirs.get(apex) else {
                    registry.remove(apex);
                    continue;
                };
                registry.insert(apex, &entry.config);
                let new = entry.activity().cloned().unwrap_or_default();
                registry.update(apex, |zone| zone.take_over(new));
            }
        });
        drop(theirs);
        self.publish_views(zones);
    }

    /// Sets the timers that follow from what is stored now, as after any new settings.
    fn resume_after_apply(&self, zones: &[ZoneName]) {
        self.activate(zones);
        let (gone, now) = (
            Vec::from_iter(zones.iter().filter(|it| self.zone_config(it).is_none()).cloned()),
            self.steady_time(),
        );
        for apex in &gone {
            self.track_removed(apex, &self.stored(apex).unwrap_or_default());
        }
        self.edit_registry(|registry| registry.tell_of_removal(&gone, now));
        self.derive_waiting();
    }
}

fn judge(id: &str, kept: Option<&ChangePlan>, now: &ChangePlan) -> Result<(), ZoneError> {
    let errors =
        now.zones.iter().flat_map(|zone| zone.diagnostics.iter().map(|it| (Some(&zone.zone), it)));
    let mut errors = errors
        .chain(now.diagnostics.iter().map(|it| (None, it)))
        .filter(|it| it.1.severity == zone::Severity::Error);
    let error = errors.next().map(|(zone, error)| match zone {
        Some(zone) => format!("{zone}: {}", error.one_line()),
        None => error.one_line(),
    });
    match (kept, error) {
        (_, Some(error)) if now.id == id => Err(ZoneError::refused(
            format!("the plan cannot be applied: {error}"),
            "nothing was changed",
        )),
        (_, None) if now.id == id && now.errors == 0 => Ok(()),
        (Some(_), Some(error)) => Err(stale(&error)),
        (Some(kept), None) => {
            Err(stale(&difference(kept, now).unwrap_or("it would now change other things".into())))
        }
        (None, _) => Err(ZoneError::refused(
            format!(
                "no plan `{}` is kept, and the config and its files give another",
                id.escape_debug()
            ),
            PLAN_AGAIN,
        )),
    }
}

/// The first thing that `now` would do otherwise.
fn difference(kept: &ChangePlan, now: &ChangePlan) -> Option<String> {
    if let Some(line) = now.keys.iter().find(|it| !kept.keys.contains(it)) {
        return Some(line.clone());
    }
    let [old, new] = [kept, now].map(|plan| {
        HashMap::<_, _>::from_iter(
            plan.zones.iter().filter(|it| it.has_effect()).map(|it| ((&it.zone, &it.view), it)),
        )
    });
    let mut zones = kept.zones.iter().chain(&now.zones).map(|it| (&it.zone, &it.view));
    zones.find_map(|key| match (old.get(&key), new.get(&key)) {
        (Some(old), Some(new)) if (old.action, old.digest) == (new.action, new.digest) => None,
        (Some(old), Some(new)) if old.stamps == new.stamps => Some(changed_set(old, new)),
        (Some(_), None) => Some(format!(
            "{} no longer has the change: it is served already, or its file has changed",
            key.0
        )),
        (None, None) => None,
        _ => Some(format!("a file of {} has changed, or a zone that it follows", key.0)),
    })
}

fn changed_set(old: &ZonePlan, new: &ZonePlan) -> String {
    let [olds, news] = [old, new].map(|zone| HashSet::<_>::from_iter(&zone.sets));
    match old
        .sets
        .iter()
        .find(|it| !news.contains(it))
        .or(new.sets.iter().find(|it| !olds.contains(it)))
    {
        Some(set) => format!("an update or another zone has changed `{} {}`", set.name, set.rtype),
        None => format!("{} has changed", old.zone),
    }
}

fn stale(reason: &str) -> ZoneError {
    ZoneError::refused(format!("the plan is stale: {reason}"), PLAN_AGAIN)
}
