//! When a zone's signing counts as failing, and when as working again.

use wire::ZoneName;

use crate::commit::CommitResult;
use crate::commit::signing_keys::location_of_keys;
use crate::error::ZoneError;
use crate::manager::ZoneManager;
use crate::proposal::Rejected;
use crate::registry::event::Event;

/// The pause after a failure doubles from a second up to this.
const MAX_RETRY_SECONDS: u32 = 60;

impl ZoneManager {
    pub(crate) fn record_signing_failure(&self, apex: &ZoneName, error: &ZoneError) {
        let failure = Some(error.to_string());
        let is_changed = self.edit_registry(|registry| {
            let (pause, old) = registry.update(apex, |zone| {
                let state = zone.signing.get_or_insert_default();
                (state.retry_seconds.max(1), std::mem::replace(&mut state.failure, failure.clone()))
            })?;
            registry.schedule(apex, Event::Resign, self.steady_time() + pause);
            Some(old != failure)
        });
        if is_changed == Some(true) {
            tracing::error!(zone = %apex, "{error}");
        }
    }

    /// The zone's failure then lasts until the key with this tag has signed.
    pub(crate) fn record_failed_key(&self, apex: &ZoneName, tag: u16) {
        self.registry.write().update(apex, |zone| {
            let tags = &mut zone.signing.get_or_insert_default().failed_keys;
            if !tags.contains(&tag) {
                tags.push(tag);
            }
        });
    }

    /// For a zone's first version, which every key has signed.
    pub(crate) fn end_signing_failure(&self, apex: &ZoneName) {
        if self.activity(apex, |it| it.signing_failure().map(drop)).is_some() {
            self.registry.write().update(apex, |zone| {
                zone.signing.iter_mut().for_each(|state| _ = state.end_failure());
            });
            log_recovery(apex);
        }
    }

    /// Tells whether a source that was refused for a signing failure is worth another try.
    pub(crate) fn conclude_renewal(&self, apex: &ZoneName, result: &CommitResult) -> bool {
        let was_failing = self.activity(apex, |it| it.signing_failure().map(drop)).is_some();
        let proof = match result {
            Ok(_) if was_failing => self.try_failed_keys(apex),
            Ok(_) => Ok(true),
            Err(error) => Err(error.clone()),
        };
        if let Err(error) = &proof {
            self.record_signing_failure(apex, error);
        }
        let works = matches!(proof, Ok(true));
        let state = self.registry.write().update(apex, |zone| {
            zone.own_held.take_if(|it| result.is_ok() && it.rejected == Some(Rejected::Renewal));
            let state = zone.signing.as_mut()?;
            let longer = (2 * state.retry_seconds).clamp(2, MAX_RETRY_SECONDS);
            state.retry_seconds = if works { 0 } else { longer };
            Some((was_failing && works && state.end_failure(), state.next_online.is_some()))
        });
        let (has_recovered, has_next_online) = state.flatten().unwrap_or_default();
        if has_next_online {
            self.publish([apex]);
        }
        if has_recovered {
            log_recovery(apex);
        }
        was_failing && proof.is_ok()
    }

    /// A renewal that had nothing to sign proves nothing, so each key that has failed and is still
    /// needed makes a signature. Gives false if only the zone's first version can tell.
    fn try_failed_keys(&self, apex: &ZoneName) -> Result<bool, ZoneError> {
        let Some(table) = self.settings(apex).and_then(|it| it.dnssec.clone()) else {
            return Ok(true);
        };
        let (zone, config) = (self.stored(apex)?, self.config());
        let tags = self.activity(apex, |it| Some(it.signing.as_ref()?.failed_keys.clone()));
        let mut tags = tags.unwrap_or_default();
        if let Some(states) = &zone.metadata.provenance.key_states {
            tags.retain(|&tag| states.duties().signers().any(|id| id.tag == tag));
        }
        if !tags.is_empty() {
            let folder = config.key_dir(&table);
            let keys =
                self.environment.keys.load(&location_of_keys(apex, &folder, &config, &table))?;
            let mut failed = keys.iter().filter(|key| tags.contains(&key.dnskey.tag()));
            failed.try_for_each(|key| key.try_signing())?;
        }
        Ok(zone.version.is_some() || !table.generate)
    }
}

fn log_recovery(apex: &ZoneName) {
    tracing::info!(zone = %apex, "signing works again");
}
