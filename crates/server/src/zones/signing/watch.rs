//! When each signed zone next needs the signer, and how that last went.

use std::collections::HashMap;
use std::sync::Arc;

use answer::Policy;
use dnssec::{Denial, Signer, Time};
use parking_lot::Mutex;
use snapshot::ZoneVersion;
use wire::{Name, NameBuf, Rtype};
use zone::ZoneRead;

use super::Signing;
use crate::online::Online;
use crate::zones::commit::CommitError;
use config::ZoneSettings;

/// A key file that is edited in place, or a token's return, shows in no folder's time.
const RECHECK_SECONDS: u32 = 3600;
/// The pause after a failure doubles from a second up to this.
const MAX_RETRY_SECONDS: u32 = 60;

/// Zones that we do not sign have no entry.
#[derive(Default)]
pub(in crate::zones) struct Watches(Mutex<HashMap<NameBuf, Watch>>);

struct Watch {
    /// Only [`Watches::take_due`] puts this off, so no reason to look is ever lost.
    due: Time,
    failure: Option<String>,
    retry_seconds: u32,
    earliest_expiry: Option<Time>,
    /// What signs the served version's compact denials, and what will once its keys are served.
    online: Option<Arc<Online>>,
    offered: Option<Arc<Signer>>,
}

impl Default for Watch {
    fn default() -> Self {
        Self {
            due: Time(0),
            failure: None,
            retry_seconds: 0,
            earliest_expiry: None,
            online: None,
            offered: None,
        }
    }
}

impl Watches {
    /// Has the zone looked at soon, if it is not watched yet.
    pub(in crate::zones) fn add(&self, apex: &Name) {
        self.edit(apex, |_| ());
    }

    /// Has a zone with new settings looked at soon, if they or the old ones sign it.
    pub(in crate::zones) fn reconsider(&self, apex: &Name, settings: &ZoneSettings) {
        if settings.dnssec.is_some() || self.0.lock().contains_key(apex) {
            self.wake(apex);
        }
    }

    pub(in crate::zones) fn remove(&self, apex: &Name) {
        self.0.lock().remove(apex);
    }

    /// Takes account of a version that is now stored.
    pub(in crate::zones) fn follow(&self, apex: &Name, signing: &Signing, settings: &ZoneSettings) {
        match (signing.sweep(), &settings.dnssec) {
            (Some(sweep), Some(table)) => self.edit(apex, |watch| {
                watch.due = watch.due.min(sweep.due(&table.policy()));
                watch.earliest_expiry = sweep.earliest_expiry();
            }),
            (Some(_), None) => {}
            (None, _) => self.remove(apex),
        }
    }

    pub(in crate::zones) fn failure(&self, apex: &Name) -> Option<String> {
        self.0.lock().get(apex)?.failure.clone()
    }

    pub(in crate::zones) fn failing(&self) -> Vec<NameBuf> {
        self.select(|watch| watch.failure.is_some())
    }

    pub(in crate::zones) fn earliest_expiry(&self, apex: &Name) -> Option<Time> {
        self.0.lock().get(apex)?.earliest_expiry
    }

    /// `shared` with an online signer, if `version` is signed but has no chain.
    pub(in crate::zones) fn policy(
        &self,
        version: &ZoneVersion,
        shared: &Arc<Policy>,
    ) -> Arc<Policy> {
        let mut watches = self.0.lock();
        let Some(watch) = watches.get_mut(version.apex()) else { return shared.clone() };
        let is_compact = version.node(version.apex()).is_some_and(|apex| {
            let apex = apex.view();
            apex.signatures(Rtype::SOA).is_some()
                && !apex.has(Rtype::NSEC)
                && !apex.has(Rtype::NSEC3PARAM)
        });
        if !is_compact {
            watch.online = None;
            return shared.clone();
        }
        if let Some(signer) = watch.offered.take_if(|signer| signer.continues(version, Time::now()))
        {
            watch.online = Some(Arc::new(Online(Some(signer))));
        }
        let online = watch.online.get_or_insert_with(|| Arc::new(Online(None))).clone();
        Arc::new(Policy { online_signer: Some(online), ..Policy::clone(shared) })
    }

    /// Takes account of the zone's keys as they were just read.
    pub(super) fn offer(&self, apex: &Name, signer: &Arc<Signer>) {
        self.edit(apex, |watch| {
            watch.due = watch.due.min(signer.next_event().unwrap_or(watch.due));
            // Workers cache by signer, so one that does the same stays.
            let online = watch.online.as_ref().and_then(|online| online.0.as_ref());
            let is_same = online.is_some_and(|old| {
                old.policy() == signer.policy() && old.data_keys().eq(signer.data_keys())
            });
            watch.offered =
                (signer.policy().denial == Denial::Compact && !is_same).then(|| signer.clone());
        });
    }

    pub(super) fn has_offer(&self, apex: &Name) -> bool {
        self.0.lock().get(apex).is_some_and(|watch| watch.offered.is_some())
    }

    pub(super) fn fail(&self, apex: &Name, error: &CommitError) {
        let failure = Some(error.to_string());
        self.edit(apex, |watch| {
            watch.due = watch.due.min(Time::now() + watch.retry_seconds.max(1));
            watch.failure = failure;
        });
    }

    pub(super) fn wake(&self, apex: &Name) {
        self.edit(apex, |watch| watch.due = Time(0));
    }

    pub(super) fn all(&self) -> Vec<NameBuf> {
        self.select(|_| true)
    }

    /// The zones that are due, which then are not until someone says so.
    pub(super) fn take_due(&self, now: Time) -> Vec<NameBuf> {
        let mut watches = self.0.lock();
        let due = watches.iter_mut().filter(|(_, watch)| watch.due <= now).map(|(apex, watch)| {
            watch.due = now + RECHECK_SECONDS;
            watch.retry_seconds = match watch.failure {
                Some(_) => (2 * watch.retry_seconds).clamp(1, MAX_RETRY_SECONDS),
                None => 0,
            };
            apex.clone()
        });
        due.collect()
    }

    pub(super) fn clear_failure(&self, apex: &Name) {
        if let Some(watch) = self.0.lock().get_mut(apex) {
            watch.failure = None;
        }
    }

    fn select(&self, keep: impl Fn(&Watch) -> bool) -> Vec<NameBuf> {
        self.0
            .lock()
            .iter()
            .filter(|(_, watch)| keep(watch))
            .map(|(apex, _)| apex.clone())
            .collect()
    }

    fn edit(&self, apex: &Name, edit: impl FnOnce(&mut Watch)) {
        edit(self.0.lock().entry(apex.into()).or_default());
    }
}
