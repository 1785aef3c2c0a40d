//! Lending the state folder to another process, for an upgrade.

use std::sync::Arc;

use tokio::sync::OwnedRwLockWriteGuard;

use super::{Manager, Zones};

/// While this lives, all work on zones waits. Queries and outgoing transfers go on.
pub(crate) struct Lent {
    manager: Arc<Manager>,
    standstill: OwnedRwLockWriteGuard<()>,
}

impl Zones {
    /// Waits for the work that is under way, then flushes the store and unlocks its folder.
    pub(crate) async fn lend(&self) -> Lent {
        let standstill = self.0.working.clone().write_owned().await;
        let manager = self.0.clone();
        // After a panic here the folder is still locked, and the new process will say so.
        let _ = tokio::task::spawn_blocking(move || manager.store.release()).await;
        Lent { manager: self.0.clone(), standstill }
    }
}

impl Lent {
    /// The work that waits is never done, and so never acknowledged.
    pub(crate) fn for_good(self) {
        std::mem::forget(self.standstill);
    }

    /// The other process may have changed any zone before it failed.
    pub(crate) async fn take_back(self) {
        let manager = self.manager;
        let taken = tokio::task::spawn_blocking(move || {
            manager.store.reacquire()?.iter().for_each(|damage| tracing::error!("{damage}"));
            let zones = manager.zones_where(|_| true);
            manager.publish(zones.iter().map(|(apex, _)| &**apex));
            anyhow::Ok(())
        });
        if let Err(error) = taken.await.unwrap_or_else(|panic| Err(panic.into())) {
            tracing::error!("no zone can change until a restart: {error}");
        }
    }
}
