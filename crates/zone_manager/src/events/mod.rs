//! What happens to a zone by itself, and the tasks that the timer heap hands out for it.

pub(crate) mod activate;
pub(crate) mod expire;
pub(crate) mod job;
pub(crate) mod notify;
pub(crate) mod refresh;
pub(crate) mod resign;
pub(crate) mod signature_expiry;
pub(crate) mod write_back;

use std::sync::Arc;

use transfer::refresh_queue::Trigger;
use wire::NameBuf;

use self::job::Job;
use self::notify::Notification;
use crate::registry::Registry;
use crate::{Refresh, ZoneManager};

/// So many timers fire under one hold of the registry's lock.
const TIMERS_AT_ONCE: usize = 256;

/// A zone, and the server, has at most one timer for each of its events.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Event {
    Refresh,
    Expire,
    /// A NOTIFY is to be sent again.
    Notify,
    Resign,
    CheckSignatures,
    WriteBack,
    Catalog,
    // The rest are the server's.
    Checkpoint,
    Merge,
    /// Look for changes in the key folders, and of the wall clock.
    Poll,
    Purge,
}

/// Work for the caller of [`ZoneManager::next_task`]. A task that is dropped counts as failed.
pub enum Task {
    Refresh(Box<Refresh>),
    Notify(Box<Notification>),
    Job(Job),
}

impl Event {
    pub(crate) const TIMERS: usize = Self::OF_ZONES.len();
    pub(crate) const OF_ZONES: [Self; 7] = [
        Self::Refresh,
        Self::Expire,
        Self::Notify,
        Self::Resign,
        Self::CheckSignatures,
        Self::WriteBack,
        Self::Catalog,
    ];

    /// Its place among its owner's timers.
    pub(crate) fn slot(self) -> usize {
        self as usize % Self::TIMERS
    }
}

impl ZoneManager {
    /// Fires the timers that are due, and gives a task that may start now. It waits for no disk.
    pub fn next_task(self: &Arc<Self>) -> Option<Task> {
        loop {
            let (mut registry, now) = (self.registry.write(), self.steady_time());
            let expired = registry.fire_timers(now);
            if !expired.is_empty() {
                drop(registry);
                self.stop_serving_expired(&expired);
            } else if let Some(attempt) = registry.refreshes.queue.start() {
                drop(registry);
                return Some(Task::Refresh(Box::new(Refresh::new(self.clone(), attempt))));
            } else if let Some((peer, apex)) = registry.notifies.queue.start() {
                let waiters = registry.notifies.take_waiters(peer, &apex);
                drop(registry);
                if let Some(notification) = Notification::new(self.clone(), peer, apex, waiters) {
                    return Some(Task::Notify(Box::new(notification)));
                }
            } else if let Some(job) = Job::next(self, &mut registry.jobs) {
                return Some(Task::Job(job));
            } else if registry.next_due().is_none_or(|due| due > now) {
                return None;
            }
        }
    }

    /// The steady time at which [`ZoneManager::next_task`] must be called again.
    pub fn next_due(&self) -> Option<u32> {
        self.registry.read().next_due()
    }

    /// Returns when [`ZoneManager::next_task`] must be called sooner than that.
    pub async fn wakeup(&self) {
        self.wakeup.notified().await;
    }
}

impl Registry {
    pub(crate) fn can_start_task(&self) -> bool {
        self.refreshes.queue.can_start() || self.notifies.queue.can_start() || self.jobs.can_start()
    }

    /// Gives the zones that have expired.
    fn fire_timers(&mut self, now: u32) -> Vec<NameBuf> {
        let mut expired = Vec::new();
        for _ in 0..TIMERS_AT_ONCE {
            let Some((event, zone)) = self.pop_due(now) else { break };
            match (event, zone) {
                (Event::Refresh, Some(apex)) => _ = self.begin_refresh(&apex, Trigger::Timer),
                (Event::Expire, Some(apex)) => {
                    self.update(&apex, |zone| zone.is_expired = true);
                    expired.push(apex);
                }
                (Event::Notify, Some(apex)) => {
                    let due = self.notifies.queue.resume(&apex, now);
                    self.set_timer(&apex, event, due);
                }
                (_, zone) => self.queue_job(event, zone, now),
            }
        }
        expired
    }
}
