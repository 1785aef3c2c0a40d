//! Runs the zone manager's blocking calls on threads, and pauses them for an upgrade.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Instant;

use budget::Budget;
use config::Config;
use parking_lot::Mutex;
use store::{Folder, Store, Tuning};
use tokio::sync::{OwnedRwLockWriteGuard, RwLock, Semaphore};
use tokio::task::{JoinHandle, spawn_blocking};
use wire::ZoneName;
use zone_manager::{Builds, Dependencies, Environment, ZoneManager};

/// Updates and transfers that may wait for one token or `verify-command`, each on a thread.
const MAX_WAITING_THREADS: usize = 8;

/// The manager's calls that do not block can be made on this directly.
#[derive(Clone)]
pub(crate) struct Zones(Arc<Shared>);

struct Shared {
    manager: Arc<ZoneManager>,
    builds: Builds,
    /// What the manager's steady time counts from.
    start: Instant,
    /// Read through each piece of work, and written while another process has the state folder.
    working: Arc<RwLock<()>>,
    threads: Mutex<HashMap<Dependencies, Arc<Semaphore>>>,
}

/// While this lives, all work on zones waits. Queries and outgoing transfers go on.
pub(crate) struct Paused(Zones, OwnedRwLockWriteGuard<()>);

impl Zones {
    /// Locks the state folder and loads every zone. A bad zone is logged, and is no error.
    pub(crate) fn open(config: Arc<Config>, builds: Builds) -> anyhow::Result<Self> {
        sys::bound_idle_heap();
        set_budget(&config);
        let (start, folder) = (Instant::now(), Folder::create(&config.server.state_dir)?);
        let (store, damage) = Store::open(Arc::new(folder), Tuning::default())?;
        damage.iter().for_each(|damage| tracing::error!("{damage}"));
        let manager = ZoneManager::open(
            config,
            store,
            Environment { builds: builds.clone(), ..Environment::system(start) },
        )?;
        sys::trim_heap();
        Ok(Self(Arc::new(Shared {
            manager,
            builds,
            start,
            working: Arc::default(),
            threads: Mutex::default(),
        })))
    }

    pub(crate) fn builds(&self) -> &Builds {
        &self.0.builds
    }

    /// When the manager's steady time reaches `seconds`.
    pub(crate) fn instant_of(&self, seconds: u32) -> Instant {
        self.0.start + std::time::Duration::from_secs(seconds.into())
    }

    /// Runs `work` on a thread that may block. It runs to its end even if nobody waits.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&ZoneManager) -> T + Send + 'static,
    ) -> T {
        let (manager, working) =
            (self.0.manager.clone(), self.0.working.clone().read_owned().await);
        blocking(move || {
            let _working = working;
            work(&manager)
        })
        .await
    }

    /// For work on every zone, whose freed heap would otherwise stay resident.
    pub(crate) async fn run_and_trim<T: Send + 'static>(
        &self,
        work: impl FnOnce(&ZoneManager) -> T + Send + 'static,
    ) -> T {
        self.run(|manager| {
            let result = work(manager);
            manager.release_memory();
            result
        })
        .await
    }

    /// For work on one zone. A token or a command that hangs then holds few threads.
    pub(crate) async fn run_for_zone<T: Send + 'static>(
        &self,
        apex: &ZoneName,
        work: impl FnOnce(&ZoneManager) -> T + Send + 'static,
    ) -> T {
        let threads = self.dependencies(apex).map(|dependencies| {
            let new = || Arc::new(Semaphore::new(MAX_WAITING_THREADS));
            self.0.threads.lock().entry(dependencies).or_insert_with(new).clone()
        });
        let _permit = match &threads {
            Some(threads) => threads.acquire().await.ok(),
            None => None,
        };
        self.run(work).await
    }

    /// Ends each `verify-command` that runs, and starts no more until the zones resume.
    pub(crate) async fn interrupt_commands(&self) {
        let zones = self.clone();
        blocking(move || zones.interrupt_verify_commands(true)).await;
    }

    /// Waits for the work that is under way, then flushes the store and unlocks its folder.
    pub(crate) async fn pause(&self) -> Paused {
        self.interrupt_commands().await;
        let (paused, zones) = (self.0.working.clone().write_owned().await, self.clone());
        // After a panic here the folder is still locked, and the new process will say so.
        let _ = spawn_blocking(move || zones.release_store()).await;
        Paused(self.clone(), paused)
    }
}

impl Deref for Zones {
    type Target = Arc<ZoneManager>;

    fn deref(&self) -> &Arc<ZoneManager> {
        &self.0.manager
    }
}

impl Paused {
    /// The successor owns the store now. Queued changes stay blocked, so no client is told that they
    /// succeeded.
    pub(crate) fn keep_paused(self) {
        std::mem::forget(self.1);
    }

    pub(crate) async fn resume(self) {
        let zones = self.0.clone();
        zones.interrupt_verify_commands(false);
        blocking(move || zones.reacquire_store()).await;
    }
}

/// Applies `compile-memory`.
pub(crate) fn set_budget(config: &Config) {
    let server = &config.server;
    Budget::of_process().set(server.memory_budget(sys::memory_limit()), &server.state_dir);
}

pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    joined(spawn_blocking(work)).await
}

pub(crate) async fn joined<T>(task: JoinHandle<T>) -> T {
    match task.await {
        Ok(result) => result,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is stopping, and drops this future too.
        Err(_) => std::future::pending().await,
    }
}
