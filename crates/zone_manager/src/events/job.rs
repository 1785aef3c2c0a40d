//! Events whose work blocks. A zone runs one at a time, and slow ones delay only their own kind.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use wire::ZoneName;

use crate::builds::BuildTask;
use crate::files::Rescan;
use crate::lock::BATCH_LEN;
use crate::manager::ZoneManager;
use crate::registry::event::Event;
use crate::registry::jobs::{JobKind, JobQueue};

/// How long a zone waits after its job has panicked, or was dropped.
const RETRY_SECONDS: u32 = 10;

pub struct Job {
    manager: Arc<ZoneManager>,
    kind: JobKind,
    /// Empty for an event of the server.
    zones: Vec<ZoneName>,
    is_done: bool,
}

impl Job {
    pub(super) fn next(manager: &Arc<ZoneManager>, JobQueue(queue): &mut JobQueue) -> Option<Self> {
        let (kind, zone) = queue.start()?;
        // Write-backs share one search for files that two zones name, and loads one copy of an image.
        // The zones of one ALIAS target share a sync, unless each may wait for a token or a command.
        let is_batched = matches!(
            kind,
            (Event::WriteBack | Event::Load, _) | (Event::Alias | Event::Derive, None)
        );
        let more = queue.take(&kind, if is_batched { BATCH_LEN - 1 } else { 0 });
        let zones = zone.into_iter().chain(more.into_iter().flatten()).collect();
        Some(Self { manager: manager.clone(), kind, zones, is_done: false })
    }

    /// Whether it only tidies the store, which may be released meanwhile.
    pub fn is_store_maintenance(&self) -> bool {
        matches!(self.kind.0, Event::Checkpoint | Event::Merge)
    }

    pub fn run(mut self) {
        self.is_done = catch_unwind(AssertUnwindSafe(|| self.handle())).is_ok();
    }

    fn handle(&self) {
        let (manager, zones) = (&*self.manager, self.zones.iter());
        match self.kind.0 {
            Event::Resign => zones.for_each(|apex| manager.renew_signatures(apex)),
            Event::CheckSignatures => zones.for_each(|apex| manager.check_signatures(apex)),
            Event::WarnOfSignatures => zones.for_each(|apex| manager.warn_of_signatures(apex)),
            Event::DsCommand => zones.for_each(|apex| _ = manager.run_ds_command(apex)),
            Event::WriteBack => _ = manager.write_files(&self.zones, false),
            Event::Catalog => zones.for_each(|apex| _ = manager.follow_catalog(apex).logged()),
            Event::Load => _ = manager.reload_zones(&self.zones, Rescan::Changes).logged(),
            Event::Alias => manager.follow_targets(&self.zones),
            Event::Derive => {
                manager.reload_views(&self.zones, Rescan::NewSettings).logged();
                manager.derive(self.zones.clone());
            }
            Event::Checkpoint => manager.after_maintenance(manager.store.checkpoint_if_due()),
            Event::Merge => manager.after_maintenance(manager.store.merge_if_due(&|apex| {
                Box::new(manager.environment.builds.begin(Some(apex), BuildTask::Merge))
            })),
            Event::Poll if manager.registry.read().store_failure.is_some() => {
                manager.reacquire_store()
            }
            Event::Poll => manager.poll_keys_and_clock(false),
            Event::Purge => manager.purge_due(),
            Event::Refresh | Event::Expire | Event::Notify | Event::Probe | Event::ScanCds => {}
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let (event, now) = (self.kind.0, self.manager.steady_time());
        self.manager.edit_registry(|registry| {
            registry.jobs.0.finish(&self.kind);
            for apex in &self.zones {
                registry.update(apex, |zone| zone.has_job = false);
                if !self.is_done {
                    registry.schedule(apex, event, now + RETRY_SECONDS);
                }
            }
            if matches!(event, Event::Checkpoint | Event::Merge | Event::Poll) {
                registry.schedule_for_server(event, now + 1);
            }
        });
    }
}

impl ZoneManager {
    fn after_maintenance(&self, result: Result<(), store::Error>) {
        if let Err(error) = result {
            tracing::warn!("a checkpoint or merge failed and will be tried again: {error}");
        }
        self.publish(self.store.take_moved().iter());
        self.store.preload_merged();
        self.free_retired_snapshots();
    }
}
