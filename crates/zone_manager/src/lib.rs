//! The life of a zone: which zones there are, what each serves, and the one way to change it.
//!
//! The [`ZoneManager`] has no socket and no event loop. Its calls block, it reaches the world
//! through an [`Environment`], and [`ZoneManager::next_task`] tells its caller what to send and to
//! run. `docs/architecture.md` has the states, the events and the order of the locks.

mod addzone;
mod catalog;
mod commit;
mod environment;
mod error;
mod events;
mod files;
#[cfg(test)]
mod format_1;
mod keystore;
mod lock;
mod metadata;
mod online_signer;
mod publish;
mod registry;
mod removal;
mod report;
mod rollback;
mod state;
mod status;
mod update;
mod xfr_in;
mod xfr_out;
mod zone_config;

use std::path::Path;
use std::sync::Arc;

use arc_swap::ArcSwap;
use config::{Config, Peer, ZoneSettings};
use dnssec::Time;
use parking_lot::{Mutex, RwLock};
use store::Store;
use wire::{Name, NameBuf, tsig};

pub use self::catalog::check_catalog;
pub use self::environment::{Clock, Environment, FileInfo, ZoneFiles};
pub use self::error::ZoneError;
pub use self::events::Task;
pub use self::events::job::Job;
pub use self::events::notify::Notification;
pub use self::events::refresh::NotifyRefusal;
use self::files::Rescan;
pub use self::keystore::{KeyLocation, KeyStore};
use self::lock::ZoneLocks;
pub use self::online_signer::CompactDenialSigner;
use self::publish::Publisher;
use self::registry::Registry;
pub use self::removal::RemovedZone;
pub use self::report::{Outcome, Report, Verdict};
pub use self::rollback::Version;
pub use self::state::{ZoneState, ZoneStatus};
pub use self::status::{Digests, Figures, Health};
pub use self::update::{UpdateRequest, check_update_access};
pub use self::xfr_in::{ReceivedTransfer, Refresh, RefreshError, RefreshResult, RefreshStep};
use self::zone_config::ZoneConfig;

/// Enough to show what is wrong, and too few to fill a disk or hide the rest.
const MAX_WARNINGS_A_SECOND: u32 = 20;

/// Locks are taken in the order of the fields.
pub struct ZoneManager {
    environment: Environment,
    config: ArcSwap<Config>,
    /// Held through a scan, so that two do not remove each other's finds.
    scanning: Mutex<()>,
    /// Held while it is decided who has a zone's name: the config, `addzone` or a catalog.
    naming: Mutex<()>,
    /// Held while a secondary's file is written, which leaves the zone itself free to change.
    file_locks: ZoneLocks,
    zone_locks: ZoneLocks,
    publisher: Publisher,
    registry: RwLock<Registry>,
    store: Store,
    /// Tells the caller of [`ZoneManager::next_task`] to ask again.
    wakeup: tokio::sync::Notify,
    /// The current second, and the warnings logged in it.
    warnings: Mutex<(u32, u32)>,
}

impl ZoneManager {
    /// Loads and publishes every zone. A bad zone is logged, and is no error.
    pub fn open(
        config: Arc<Config>,
        store: Store,
        environment: Environment,
    ) -> Result<Arc<Self>, ZoneError> {
        let registry = Registry::new(config.server.max_transfers_in, (environment.random)());
        let manager = Self {
            environment,
            config: ArcSwap::new(config),
            scanning: Mutex::default(),
            naming: Mutex::default(),
            file_locks: ZoneLocks::default(),
            zone_locks: ZoneLocks::default(),
            publisher: Publisher::default(),
            registry: RwLock::new(registry),
            store,
            wakeup: tokio::sync::Notify::new(),
            warnings: Mutex::default(),
        };
        manager.ensure_sources_exist()?;
        manager.scan(Rescan::Start)?;
        manager.registry.write().compact();
        manager.publish_all();
        manager.resign_before_serving();
        Ok(Arc::new(manager))
    }

    /// Adds, removes and changes zones to match `config`. Other zones' files are not read.
    pub fn reconfigure(&self, config: Arc<Config>) -> Report {
        self.edit_registry(|registry| {
            registry.refreshes.queue.set_max_attempts(config.server.max_transfers_in)
        });
        self.config.store(config);
        self.scan(Rescan::NewSettings).unwrap_or_else(Report::from)
    }

    pub fn config(&self) -> Arc<Config> {
        self.config.load_full()
    }

    pub fn settings(&self, apex: &Name) -> Option<Arc<ZoneSettings>> {
        self.registry.read().get(apex).map(|zone| zone.config.settings.clone())
    }

    /// The zones whose settings pass `keep`.
    pub fn zones_with(&self, keep: impl Fn(&ZoneSettings) -> bool) -> Vec<NameBuf> {
        self.zones_where(|config| keep(&config.settings)).into_iter().map(|zone| zone.0).collect()
    }

    pub fn backup(&self, folder: &Path) -> Result<(), ZoneError> {
        Ok(self.store.backup(folder)?)
    }

    /// Flushes the store and unlocks the state folder. Queries are still answered.
    pub fn release_store(&self) {
        self.store.release();
    }

    /// Locks the state folder again. Another process may have changed any zone meanwhile.
    pub fn reacquire_store(&self) -> Result<(), ZoneError> {
        self.store.reacquire()?.iter().for_each(|damage| tracing::error!("{damage}"));
        let zones = self.zones_with(|_| true);
        self.edit_registry(|registry| {
            zones.iter().for_each(|it| _ = registry.update(it, |it| it.signatures = None))
        });
        self.activate(&zones);
        Ok(())
    }

    /// Gives back the heap that work on many zones has freed.
    pub fn release_memory(&self) {
        self.registry.write().compact();
        sys::trim_heap();
    }

    /// Limits the log lines that strangers can cause, or that befall many zones at once.
    pub fn may_warn(&self) -> bool {
        let (mut warnings, now) = (self.warnings.lock(), self.steady_time());
        *warnings = (now, if warnings.0 == now { warnings.1.saturating_add(1) } else { 1 });
        warnings.1 <= MAX_WARNINGS_A_SECOND
    }

    pub fn unix_time(&self) -> u64 {
        self.environment.clock.unix_time()
    }

    /// An id that nobody off the path can guess (RFC 5452 §9.2).
    fn message_id(&self) -> u16 {
        (self.environment.random)() as u16
    }

    /// A zone can name a key that has just gone, while a new config is being applied.
    fn key_of(&self, peer: &Peer) -> Result<Option<Arc<tsig::Key>>, String> {
        let find = |name| {
            self.config.load().keys.get(name).cloned().ok_or(format!("there is no key `{name}`"))
        };
        peer.key.as_ref().map(find).transpose()
    }

    /// Changes only when the wall clock is set.
    fn clock_offset(&self) -> i64 {
        self.signing_time().0 - i64::from(self.steady_time())
    }

    fn steady_time(&self) -> u32 {
        self.environment.clock.steady_time()
    }

    fn signing_time(&self) -> Time {
        Time(self.unix_time().cast_signed())
    }

    /// The steady time at which the wall clock will show `unix_time`, unless it is set.
    fn steady_time_at(&self, unix_time: i64) -> u32 {
        let wait = unix_time.saturating_sub(self.signing_time().0).clamp(0, i32::MAX.into());
        self.steady_time() + wait as u32
    }

    fn unix_time_at(&self, steady_time: u32) -> u64 {
        (self.unix_time() + u64::from(steady_time)).saturating_sub(self.steady_time().into())
    }

    fn zone_config(&self, apex: &Name) -> Option<Arc<ZoneConfig>> {
        self.registry.read().get(apex).map(|zone| zone.config.clone())
    }
}
