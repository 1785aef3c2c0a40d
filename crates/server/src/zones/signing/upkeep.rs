//! Renews signatures and follows the keys' times, without being asked.

use std::thread;

use dnssec::{Denial, Time};
use parking_lot::Mutex;
use wire::{Name, NameBuf};

use super::Order;
use crate::zones::commit::{Cause, CommitError, Proposal, Revision};
use crate::zones::{Manager, TICK, Zones};

/// Zones that are tended at once share their syncs, and a large one holds up only its own thread.
const THREADS: usize = 8;

impl Zones {
    /// Each zone gets at most one batch of signatures a tick, which paces its IXFRs.
    pub(in crate::zones) fn start_upkeep(&self) {
        let zones = self.clone();
        tokio::spawn(async move {
            loop {
                let due = zones.run(Manager::due_zones).await;
                if !due.is_empty() {
                    let zones = zones.clone();
                    tokio::spawn(async move { zones.run(|manager| manager.keep_up(due)).await });
                }
                tokio::time::sleep(TICK).await;
            }
        });
    }
}

impl Manager {
    /// Tends, before anything is served, the zones that would give bad answers otherwise.
    pub(in crate::zones) fn keep_up_at_start(&self) {
        let mut zones = self.watches.all();
        zones.retain(|apex| {
            let table = self.group(apex).and_then(|group| group.settings.dnssec.clone());
            let (Some(table), Some(note)) = (table, self.note(apex)) else { return true };
            let is_late = note
                .signing
                .sweep()
                .is_none_or(|sweep| sweep.is_late(&table.policy(), Time::now()));
            is_late || (table.denial == Denial::Compact && !self.watches.has_offer(apex))
        });
        self.keep_up(zones);
    }

    /// Has a reload of `zones`, or of all, take in their keys as well.
    pub(in crate::zones) fn reload_keys(&self, zones: &[NameBuf]) {
        let mut zones = zones.to_vec();
        if zones.is_empty() {
            zones = self.watches.failing();
            zones.extend(self.due_zones());
        }
        zones.retain(|apex| self.group(apex).is_some_and(|group| group.settings.dnssec.is_some()));
        self.keep_up(zones);
    }

    pub(super) fn keep_up(&self, zones: Vec<NameBuf>) {
        let queue = Mutex::new(zones.iter());
        let next = || queue.lock().next();
        thread::scope(|scope| {
            for _ in 0..zones.len().min(THREADS) {
                scope.spawn(|| std::iter::from_fn(next).for_each(|apex| self.tend(apex)));
            }
        });
    }

    fn due_zones(&self) -> Vec<NameBuf> {
        let (changed, config) = (self.key_stores.changed_folders(), self.config.load());
        if !changed.is_empty() {
            for apex in self.watches.all() {
                let folder = self
                    .group(&apex)
                    .and_then(|group| Some(config.key_dir(group.settings.dnssec.as_ref()?)));
                if folder.is_some_and(|folder| changed.contains(&folder)) {
                    self.watches.wake(&apex);
                }
            }
        }
        self.watches.take_due(Time::now())
    }

    fn tend(&self, apex: &Name) {
        let failure = self.watches.failure(apex);
        match self.renew(apex, failure.is_some()) {
            Ok(()) if failure.is_some() => {
                self.watches.clear_failure(apex);
                if self.reload_if_stale(apex).is_ok() {
                    tracing::info!(zone = %apex, "signing works again");
                }
            }
            Ok(()) => {}
            Err(CommitError::Unknown) => self.watches.remove(apex),
            Err(error) => {
                if failure != Some(error.to_string()) {
                    tracing::error!(zone = %apex, "{error}");
                }
                self.watches.fail(apex, &error);
            }
        }
    }

    fn renew(&self, apex: &Name, is_failing: bool) -> Result<(), CommitError> {
        let (draft, revision) = (self.draft(apex)?, Revision::Signing(Order::Upkeep));
        if draft.current.is_none() {
            // Keys are generated only once the source has shown that it is unsigned.
            let generates =
                draft.group.settings.dnssec.as_ref().is_some_and(|table| table.generate);
            let checks_keys = is_failing && !generates;
            return if checks_keys {
                self.pen_for(&draft, &revision, Cause::Signer).map(drop)
            } else {
                Ok(())
            };
        }
        let committed = self.commit(&draft, Proposal::new(Cause::Signer, revision))?;
        if committed.changed {
            tracing::debug!(zone = %apex, serial = committed.serial.0, "re-signed");
        } else if self.watches.has_offer(apex) {
            self.publish([apex]);
        }
        Ok(())
    }
}
