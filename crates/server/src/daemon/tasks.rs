//! The event loop of the zones: it sleeps until the zone manager has a task, and starts that.

use std::sync::Arc;

use tokio::task::spawn_blocking;
use tokio::time::timeout_at;
use zone_manager::Task;

use crate::xfr::XfrClient;
use crate::zones::Zones;

pub(super) async fn run(zones: Zones, client: Arc<XfrClient>) {
    loop {
        while let Some(task) = zones.next_task() {
            let (zones, client) = (zones.clone(), client.clone());
            match task {
                Task::Refresh(refresh) => {
                    tokio::spawn(async move { client.refresh(refresh).await })
                }
                Task::Notify(notification) => {
                    tokio::spawn(async move { client.notify(notification).await })
                }
                Task::Probe(probe) => tokio::spawn(client.probe(probe)),
                Task::Resolve(resolution) => tokio::spawn(client.resolve(resolution)),
                Task::ScanCds(scan) => tokio::spawn(client.scan_cds(scan)),
                // A long merge must not hold up an upgrade, which ends it.
                Task::Job(job) if job.is_store_maintenance() => spawn_blocking(|| job.run()),
                Task::Job(job) => tokio::spawn(async move { zones.run(|_| job.run()).await }),
            };
        }
        match zones.next_due() {
            Some(due) => _ = timeout_at(zones.instant_of(due).into(), zones.wakeup()).await,
            None => zones.wakeup().await,
        }
    }
}
