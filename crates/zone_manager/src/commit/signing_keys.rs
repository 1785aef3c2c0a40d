//! Finds the keys for a commit. They are read afresh each time, so a lost key is noticed at once.

use std::sync::Arc;

use config::Dnssec;
use dnssec::{Denial, Dnskey, Signer, Time, Timing};
use rayon::ThreadPool;
use wire::Name;
use zone::ZoneRead;

use crate::commit::LockedZone;
use crate::commit::plan::has_signed_soa;
use crate::error::ZoneError;
use crate::keystore::KeyLocation;
use crate::manager::ZoneManager;
use crate::metadata::Signing;
use crate::proposal::{Cause, Revision, SigningOrder};
use crate::registry::event::Event;

/// A key file that is edited in place, or a token's return, shows in no folder's time.
const RECHECK_SECONDS: u32 = 3600;

/// What one commit signs with.
pub(crate) struct SigningKeys {
    pub(crate) signer: Arc<Signer>,
    pub(super) now: Time,
    /// Whether the keys were made for this commit, so that nothing has been served with them.
    pub(super) are_new: bool,
    token_threads: Option<Arc<ThreadPool>>,
}

impl SigningKeys {
    pub(super) fn run<T: Send>(&self, work: impl FnOnce(&Signer) -> T + Send) -> T {
        match &self.token_threads {
            Some(threads) => threads.install(|| work(&self.signer)),
            None => work(&self.signer),
        }
    }
}

impl ZoneManager {
    /// The keys for a revision, or none if the result is not for us to sign.
    pub(crate) fn signing_keys(
        &self,
        zone: &LockedZone<'_>,
        revision: &Revision,
        cause: &Cause,
    ) -> Result<Option<SigningKeys>, ZoneError> {
        let (order, brings_signatures) = match revision {
            Revision::Signing(order) => (Some(*order), false),
            Revision::Whole { content, .. } => {
                (None, cause.is_source() && has_signed_soa(&**content))
            }
            Revision::Changes(_) => (None, false),
        };
        let is_resign = matches!(order, Some(SigningOrder::Resign { .. }));
        let is_forced = order == Some(SigningOrder::Resign { is_forced: true });
        let keys = match (&zone.settings()?.dnssec, &zone.stored.metadata.signing) {
            _ if order == Some(SigningOrder::Unsign) => return Ok(None),
            (None, _) if is_resign => {
                let advice = "add one, and run `zonecast ctl reconfig`";
                return Err(ZoneError::refused("the zone has no dnssec table", advice));
            }
            (None, Signing::On(_)) if !brings_signatures => Err(ZoneError::refused(
                "the zone is signed, but has lost its dnssec table, so it can neither change nor be re-signed",
                "restore the table, or have the parent's DS removed and run `zonecast ctl unsign --force`",
            )),
            (None, _) => return Ok(None),
            (_, Signing::Withdrawn) if !is_resign => return Ok(None),
            (Some(table), _) => self.read_keys(zone, table, brings_signatures, is_forced),
        };
        let keys = keys.inspect_err(|error| self.record_signing_failure(zone.apex(), error))?;
        self.record_signer(zone.apex(), &keys.signer);
        Ok(Some(keys))
    }

    fn read_keys(
        &self,
        zone: &LockedZone<'_>,
        table: &Dnssec,
        brings_signatures: bool,
        is_forced: bool,
    ) -> Result<SigningKeys, ZoneError> {
        let (apex, now, config) = (zone.apex(), self.signing_time(), self.config());
        let (store, folder, served) =
            (&self.environment.keys, config.key_dir(table), zone.stored.version.as_ref());
        let hsm = table.hsm.as_ref().and_then(|name| config.hsms.get_key_value(name));
        let (at, place) = (KeyLocation { zone: apex, folder: &folder, hsm }, folder.display());
        let lost = |what: String| {
            let advice = "restore the files; `zonecast ctl resign --force` goes on without them, \
                which breaks validation until the parent's DS names a present key";
            ZoneError::refused(format!("cannot sign: {place} lacks {what}"), advice)
        };

        let mut keys = store.load(&at)?;
        let are_new = keys.is_empty();
        if are_new {
            let was_signed = served.is_some_and(|version| has_signed_soa(version))
                || zone.stored.metadata.signing.renewal().is_some();
            if was_signed && !is_forced {
                return Err(lost("the keys that have signed the zone".into()));
            }
            if !table.generate || brings_signatures {
                let advice = match table.generate {
                    true => {
                        "its source is signed, so none is generated: copy its keys here, or run `zonecast key generate`"
                    }
                    false => "run `zonecast key generate`, or set generate = true",
                };
                let what = format!("cannot sign: {place} has no key of the zone");
                return Err(ZoneError::refused(what, advice));
            }
            keys.push(store.generate(&at, table.algorithm, Timing::active_from(now))?);
            tracing::info!(zone = %apex, tag = keys[0].dnskey.tag(), "generated a key; `zonecast key ds` prints its DS");
        }

        let served = served.and_then(|version| version.node(apex));
        let mut history = zone.stored.metadata.provenance.keys.clone();
        history.record(apex, &keys, served.as_ref().map(|apex| apex.view()), now);
        let mut signer = Signer::with_history(apex, &keys, history, table.policy(), now)?;
        let missing = served.map(|apex| signer.lost_keys(apex.view())).unwrap_or_default();
        if let Some(tag) = missing.first().map(Dnskey::tag).filter(|_| !is_forced) {
            return Err(lost(format!("key {tag}, which has signed the zone")));
        }
        signer.drop_keys(missing);
        let token_threads = store.token_threads(&at)?.filter(|_| signer.uses_token());
        Ok(SigningKeys { signer: Arc::new(signer), now, are_new, token_threads })
    }

    /// Takes account of the zone's keys as they were just read.
    pub(crate) fn record_signer(&self, apex: &Name, signer: &Arc<Signer>) {
        self.edit_registry(|registry| {
            registry.update(apex, |zone| {
                let state = zone.signing.get_or_insert_default();
                // Workers cache by signer, so one that does the same stays.
                let is_same =
                    state.online.as_ref().and_then(|it| it.0.as_ref()).is_some_and(|old| {
                        old.policy() == signer.policy() && old.data_keys().eq(signer.data_keys())
                    });
                let is_compact = signer.policy().denial == Denial::Compact;
                state.next_online = (is_compact && !is_same).then(|| signer.clone());
            });
            let now = self.steady_time();
            let event = signer.next_event().map_or(u32::MAX, |time| self.steady_time_at(time.0));
            registry.schedule(apex, Event::Resign, event.clamp(now + 1, now + RECHECK_SECONDS));
        });
    }

    pub(crate) fn record_signing_failure(&self, apex: &Name, error: &ZoneError) {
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
}
