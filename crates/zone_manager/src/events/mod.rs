//! What happens to a zone by itself, and the tasks that the timer heap hands out for it.

pub(crate) mod alias;
pub(crate) mod cds;
mod divergence;
mod ds_command;
mod expire;
pub(crate) mod job;
pub(crate) mod notify;
mod parent_ds;
pub(crate) mod probe;
pub(crate) mod question;
pub(crate) mod refresh;
mod resign;
mod write_back;
pub(crate) mod xfr_in;

use std::sync::Arc;

use crate::events::alias::Resolution;
use crate::events::cds::CdsScan;
use crate::events::job::Job;
use crate::events::notify::Notification;
use crate::events::probe::Probe;
use crate::events::xfr_in::Refresh;
use crate::manager::ZoneManager;

/// Work for the caller of [`ZoneManager::next_task`]. A task that is dropped counts as failed.
pub enum Task {
    Refresh(Box<Refresh>),
    Notify(Box<Notification>),
    Probe(Box<Probe>),
    Resolve(Box<Resolution>),
    ScanCds(Box<CdsScan>),
    Job(Job),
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
            } else if let Some((slot, apex)) = registry.probes.queue.start() {
                drop(registry);
                return Some(Task::Probe(Box::new(Probe::new(self.clone(), slot, apex))));
            } else if let Some((peer, apex)) = registry.notifies.queue.start() {
                let waiters = registry.notifies.take_waiters(peer, &apex);
                drop(registry);
                if let Some(notification) = Notification::new(self.clone(), peer, apex, waiters) {
                    return Some(Task::Notify(Box::new(notification)));
                }
            } else if let Some(target) = registry.aliases.start(now) {
                return Some(Task::Resolve(Box::new(Resolution::new(self.clone(), target))));
            } else if let Some(apex) = registry.followers.scans.pop() {
                drop(registry);
                if let Some(scan) = CdsScan::new(self, apex) {
                    return Some(Task::ScanCds(Box::new(scan)));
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
