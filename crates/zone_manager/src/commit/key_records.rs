//! What a commit's key steps leave outside the store: new key files before it, and after it the
//! key log, the times in the key files, and the zone's timers.

use std::collections::HashMap;
use std::path::Path;

use dnssec::{Key, NewKey};
use kasp::Action;

use crate::commit::LockedZone;
use crate::commit::signing_keys::{ZoneKeys, location};
use crate::error::ZoneError;
use crate::key_log::LoggedStep;
use crate::manager::ZoneManager;
use crate::registry::event::Event;
use crate::registry::keys::KeySummary;

/// A token's return, or a key file that is edited on another machine, shows only when the keys are
/// read. With more zones than this, one is read each second.
const RECHECK_SECONDS: u32 = 3600;
const RETRY_SECONDS: u32 = 60;

impl ZoneManager {
    /// Makes durable what the commits of a batch rest on. Gives a result for each.
    pub(super) fn store_new_keys(&self, batch: &[Option<&ZoneKeys>]) -> Vec<Result<(), ZoneError>> {
        let (store, mut folders) = (&self.environment.keys, HashMap::<&Path, Vec<&NewKey>>::new());
        for keys in batch.iter().flatten().filter(|keys| !keys.new.is_empty()) {
            folders.entry(&keys.folder).or_default().extend(&keys.new);
        }
        let stored = HashMap::<_, _>::from_iter(
            folders.into_iter().map(|(path, new)| (path, store.store(path, &new))),
        );
        if batch.iter().flatten().any(|keys| keys.forgets_steps)
            && let Err(error) = store.sync_log()
        {
            tracing::error!("the key log may lack its last lines after a crash: {error}");
        }
        let result = |keys: &Option<&ZoneKeys>| {
            stored.get(&*keys.filter(|it| !it.new.is_empty())?.folder).cloned()
        };
        batch.iter().map(|keys| result(keys).unwrap_or(Ok(()))).collect()
    }

    pub(super) fn follow_key_steps(
        &self,
        zone: &LockedZone<'_>,
        keys: &ZoneKeys,
        mut summary: Option<KeySummary>,
    ) {
        let (apex, Ok(settings)) = (zone.apex(), zone.settings()) else { return };
        if zone.stored.version.is_none() {
            self.end_signing_failure(apex);
        }
        let recorded = self.record_steps(zone, keys);
        if let (Err(error), Some(summary)) = (&recorded, &mut summary) {
            summary.warning = Some(format!("a key step is not recorded yet: {error}").into());
        }
        let (now, steady) = (keys.clock.now, self.steady_time());
        let old = self.edit_registry(|registry| {
            let recheck = RECHECK_SECONDS.max(registry.len().try_into().unwrap_or(u32::MAX));
            let mut pause = recheck - registry.jitter.u32(..recheck / 4);
            let (old, is_held) = registry.update(apex, |zone| {
                let state = zone.signing.get_or_insert_default();
                state.are_steps_logged = recorded.is_ok();
                let is_held = keys.clock.jump.is_some() || state.watch.needs_check(settings);
                (summary.as_ref().and_then(|it| state.keys.replace(it.clone())), is_held)
            })?;
            if let Some(KeySummary { outlook, .. }) = summary.as_ref().filter(|_| !is_held) {
                let until = |due: dnssec::Time| (due.0 - now.0).clamp(0, pause.into()) as u32;
                let is_ready = !keys.takes_steps
                    || (outlook.unconfirmed_since.is_some() && settings.watched().is_empty());
                pause = match keys.generation_error.is_some() || recorded.is_err() {
                    _ if is_ready => 0,
                    true => outlook.due.map_or(pause, until).min(RETRY_SECONDS),
                    false => outlook.due.map_or(pause, until),
                };
            }
            if keys.states.rrsets_to_sign_anew() > 0 {
                pause = pause.min(1);
            }
            registry.schedule(apex, Event::Resign, steady + pause);
            registry.schedule_probe(apex, now, steady);
            let has_command = settings.dnssec.as_ref().is_some_and(|it| it.ds_command.is_some());
            let is_scheduled = registry.get(apex)?.activity()?.due(Event::DsCommand).is_some();
            if has_command && !is_held && !is_scheduled && keys.states.unsent_request().is_some() {
                registry.schedule(apex, Event::DsCommand, steady);
            }
            old
        });
        let (Some(new), old) = (summary, old.unwrap_or_default()) else { return };
        if let Some(problem) =
            new.problem.filter(|it| Some(it) != old.problem.as_ref() && self.may_warn())
        {
            tracing::error!(zone = %apex, "{problem}");
        }
        if let Some(warning) =
            new.warning.filter(|it| Some(it) != old.warning.as_ref() && self.may_warn())
        {
            tracing::warn!(zone = %apex, "{warning}");
        }
    }

    fn record_steps(&self, zone: &LockedZone<'_>, keys: &ZoneKeys) -> Result<(), ZoneError> {
        let (apex, steps, config) = (zone.apex(), keys.states.unlogged_steps(), self.config());
        let Some(table) = zone.settings()?.dnssec.as_ref().filter(|_| !steps.is_empty()) else {
            return Ok(());
        };
        let store = &self.environment.keys;
        let update_files = |key: &Key| {
            let own =
                steps.iter().filter(|step| step.key.is_some_and(|(id, _)| id == key.dnskey.id()));
            let (mut timing, at) =
                (key.timing.explicit(), location(apex, &keys.folder, &config, None));
            own.clone().for_each(|step| step.apply_to(&mut timing));
            // With an offline KSK, the times are the schedule that has been signed.
            if timing != key.timing.explicit() && !table.rules.has_offline_ksk() {
                store.set_timing(&at, key, timing)?;
            }
            if key.state_file.is_some() && own.clone().any(|step| step.action == Action::Adopt) {
                store.retire_state_file(&at, key)?;
            }
            Ok(())
        };
        let mut updated = Ok(());
        for key in keys.in_folder().iter().filter(|_| table.rules.policy.is_some()) {
            // A key whose secret is lost has no file for its times, and never will.
            updated =
                updated.and(update_files(key).or_else(|it| key.problem().map(drop).ok_or(it)));
        }
        let stored = zone.stored.metadata.provenance.key_states.as_ref();
        let is_new =
            |step: &&kasp::Step| stored.is_none_or(|it| !it.unlogged_steps().contains(step));
        if updated.is_ok() || steps.iter().any(|step| is_new(&step)) {
            let lines = Vec::from_iter(steps.iter().map(|step| LoggedStep::of(apex, step)));
            store.append_to_log(&config.key_log(), &lines)?;
        }
        for step in
            steps.iter().filter(is_new).filter(|it| it.action.is_visible() && self.may_inform())
        {
            let (role, tag) =
                (step.key.map(|it| tracing::field::display(it.1)), step.key.map(|it| it.0.tag));
            tracing::info!(zone = %apex, role, tag, "key step {}: {}", step.action, step.evidence);
        }
        updated
    }
}
