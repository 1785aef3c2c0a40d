//! The jobs that wait for a thread.

use transfer::FairQueue;
use wire::ZoneName;

use crate::registry::Registry;
use crate::registry::dependencies::Dependencies;
use crate::registry::event::Event;

/// Jobs of one kind that run at once. They share their syncs, and a large zone holds up only one.
pub(crate) const JOBS_OF_A_KIND: usize = 8;

/// The event, and what its zones may wait for.
pub(crate) type JobKind = (Event, Option<Dependencies>);

pub(crate) struct JobQueue(pub(crate) FairQueue<JobKind, Option<ZoneName>>);

impl Default for JobQueue {
    fn default() -> Self {
        Self(FairQueue::new(usize::MAX, JOBS_OF_A_KIND))
    }
}

impl JobQueue {
    pub(crate) fn can_start(&self) -> bool {
        self.0.can_start()
    }
}

impl Registry {
    pub(crate) fn queue_job(&mut self, event: Event, zone: Option<ZoneName>, now: u32) {
        let mut dependencies = None;
        if let Some(apex) = &zone {
            if self.update(apex, |zone| std::mem::replace(&mut zone.has_job, true)) == Some(true) {
                return self.schedule(apex, event, now + 1);
            }
            dependencies = self.get(apex).and_then(|zone| zone.dependencies());
        }
        self.jobs.0.push((event, dependencies), zone, false);
    }
}
