//! What all work on zones shares: the config, the clocks, the registry and the store.

pub(crate) mod publish;
pub(crate) mod views;
pub(crate) mod zones;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use arc_swap::ArcSwap;
use config::{Config, Peer};
use diagnostic::Diagnostic;
use dnssec::Time;
use parking_lot::{Mutex, RwLock};
use store::Store;
use wire::ZoneName;
use wire::{Name, NameBuf, tsig};

use crate::api_zone::ApiZone;
use crate::clock::{ClockWatch, SignerTime};
use crate::environment::Environment;
use crate::error::ZoneError;
use crate::lock::ZoneLocks;
use crate::manager::publish::Publisher;
use crate::plan_report::ChangePlan;
use crate::proposal::Proposal;
use crate::registry::{Registry, SourceProblem};
use crate::tsig_store::ApiKey;
use crate::zone_config::{ApiConfigs, ZoneConfig};

/// Enough to show what is wrong, and too few to fill a disk or hide the rest.
const MAX_WARNINGS_A_SECOND: u32 = 20;

/// Locks are taken in the order of the fields.
pub struct ZoneManager {
    pub(crate) environment: Environment,
    pub(crate) config: ArcSwap<Config>,
    /// Held through a scan, so that two do not remove each other's finds.
    pub(crate) scanning: Mutex<()>,
    /// Held while it is decided who has a zone's name: the config, `addzone` or a catalog.
    pub(crate) naming: Mutex<()>,
    /// Held while a secondary's file is written, which leaves the zone itself free to change.
    pub(crate) file_locks: ZoneLocks,
    pub(crate) zone_locks: ZoneLocks,
    /// Read while a `verify-command` runs.
    pub(crate) running_commands: Arc<RwLock<()>>,
    pub(crate) are_commands_interrupted: Arc<AtomicBool>,
    pub(crate) publisher: Publisher,
    pub(crate) registry: RwLock<Registry>,
    pub(crate) store: Store,
    /// Tells the caller of [`ZoneManager::next_task`] to ask again.
    pub(crate) wakeup: tokio::sync::Notify,
    /// The current second, and the warnings logged in it.
    pub(crate) warnings: Mutex<(u32, u32)>,
    /// The same for key steps, which must not crowd out warnings.
    pub(crate) notices: Mutex<(u32, u32)>,
    pub(crate) clock_watch: Mutex<ClockWatch>,
    /// Used and cleared under `naming`, so that it never holds what an earlier config gave.
    pub(crate) api_configs: Mutex<ApiConfigs>,
    /// Those that the API has made. They change under `naming`.
    pub(crate) tsig_keys: ArcSwap<imbl::HashMap<NameBuf, ApiKey>>,
    /// The latest last.
    pub(crate) plans: Mutex<VecDeque<Arc<ChangePlan>>>,
    /// Whether this is a copy that works out a plan, and so must leave no trace.
    pub(crate) is_rehearsal: bool,
}

impl ZoneManager {
    pub(crate) fn new(
        config: Arc<Config>,
        store: Store,
        environment: Environment,
        registry: Registry,
    ) -> Self {
        Self {
            environment,
            config: ArcSwap::new(config),
            scanning: Mutex::default(),
            naming: Mutex::default(),
            file_locks: ZoneLocks::default(),
            zone_locks: ZoneLocks::default(),
            running_commands: Arc::default(),
            are_commands_interrupted: Arc::default(),
            publisher: Publisher::default(),
            registry: RwLock::new(registry),
            store,
            wakeup: tokio::sync::Notify::new(),
            warnings: Mutex::default(),
            notices: Mutex::default(),
            clock_watch: Mutex::default(),
            api_configs: Mutex::default(),
            tsig_keys: ArcSwap::default(),
            plans: Mutex::default(),
            is_rehearsal: false,
        }
    }

    /// The zones follow at the next scan.
    pub(crate) fn replace_config(&self, config: Arc<Config>) {
        self.edit_registry(|registry| {
            registry.config_problem = None;
            registry.refreshes.queue.set_max_attempts(config.server.max_transfers_in)
        });
        log_warnings(&config);
        let old = self.config.swap(config.clone());
        if old.alias != config.alias {
            self.edit_registry(|registry| registry.aliases.make_all_due());
        }
    }

    pub fn config(&self) -> Arc<Config> {
        self.config.load_full()
    }

    /// Gives back the heap that work on many zones has freed.
    pub fn release_memory(&self) {
        self.registry.write().compact();
        sys::trim_heap();
    }

    /// Limits the log lines that any client can cause, or that many zones cause at once.
    pub fn may_warn(&self) -> bool {
        self.is_within_rate(&self.warnings)
    }

    pub(crate) fn may_inform(&self) -> bool {
        self.is_within_rate(&self.notices)
    }

    fn is_within_rate(&self, lines: &Mutex<(u32, u32)>) -> bool {
        let (mut lines, now) = (lines.lock(), self.steady_time());
        *lines = (now, if lines.0 == now { lines.1.saturating_add(1) } else { 1 });
        lines.1 <= MAX_WARNINGS_A_SECOND && !self.is_rehearsal
    }

    pub fn unix_time(&self) -> u64 {
        self.environment.clock.unix_time()
    }

    /// An id that nobody off the path can guess (RFC 5452 §9.2).
    pub(crate) fn message_id(&self) -> u16 {
        (self.environment.random)() as u16
    }

    /// A zone can name a key that has just gone, while a new config is being applied.
    pub(crate) fn key_of(&self, peer: &Peer) -> Result<Option<Arc<tsig::Key>>, String> {
        let find = |name: &NameBuf| self.tsig_key(name).ok_or(format!("there is no key `{name}`"));
        peer.key.as_ref().map(find).transpose()
    }

    /// A key of the config, or else of the API. It takes no lock, so a UDP worker may call it.
    pub fn tsig_key(&self, name: &Name) -> Option<Arc<tsig::Key>> {
        let of_api = || Some(self.tsig_keys.load().get(name)?.key.clone());
        self.config.load().keys.get(name).cloned().or_else(of_api)
    }

    pub(crate) fn load_tsig_keys(&self) -> Result<(), ZoneError> {
        let stored = self.environment.keys.tsig_keys(&self.config().tsig_key_dir())?;
        let keys = stored.into_iter().map(|stored| {
            let name = stored.name.clone();
            let unusable =
                |why| ZoneError::refused(format!("the TSIG key `{name}` is unusable: {why}"), "");
            Ok((name.clone(), ApiKey::try_from(stored).map_err(unusable)?))
        });
        self.tsig_keys.store(Arc::new(keys.collect::<Result<_, ZoneError>>()?));
        Ok(())
    }

    /// The caller holds `naming`.
    pub(crate) fn api_config(
        &self,
        config: &Config,
        zone: &ApiZone,
    ) -> Result<Arc<ZoneConfig>, Diagnostic> {
        self.api_configs.lock().of(config, zone)
    }

    /// What our own signatures and key steps go by.
    pub(crate) fn signer_time(&self) -> SignerTime {
        self.clock_watch.lock().read(self.signing_time(), self.steady_time())
    }

    pub(crate) fn steady_time(&self) -> u32 {
        self.environment.clock.steady_time()
    }

    pub(crate) fn signing_time(&self) -> Time {
        Time(self.unix_time().cast_signed())
    }

    /// The steady time at which the wall clock will show `unix_time`, unless it is set.
    pub(crate) fn steady_time_at(&self, unix_time: i64) -> u32 {
        let wait = unix_time.saturating_sub(self.signing_time().0).clamp(0, i32::MAX.into());
        self.steady_time() + wait as u32
    }

    pub(crate) fn unix_time_at(&self, steady_time: u32) -> u64 {
        (self.unix_time() + u64::from(steady_time)).saturating_sub(self.steady_time().into())
    }

    /// Changes the registry, and has [`ZoneManager::next_task`] called if that may have made work.
    pub(crate) fn edit_registry<T>(&self, edit: impl FnOnce(&mut Registry) -> T) -> T {
        let mut registry = self.registry.write();
        let due = registry.next_due();
        let result = edit(&mut registry);
        if registry.next_due() != due || registry.can_start_task() {
            self.wakeup.notify_one();
        }
        result
    }

    pub(crate) fn mark_stale(&self, apex: &ZoneName, reason: String) {
        let problem = Some(Arc::new(SourceProblem::Stale(reason)));
        self.registry.write().update(apex, |zone| zone.problem = problem);
    }

    pub(crate) fn take_held(&self, apex: &ZoneName) -> Option<Proposal> {
        let is_held = |problem: &mut std::sync::Arc<_>| matches!(**problem, SourceProblem::Held(_));
        let problem =
            self.registry.write().update(apex, |zone| zone.problem.take_if(is_held))??;
        let SourceProblem::Held(held) = &*problem else { return None };
        held.proposal.lock().take()
    }
}

pub(crate) fn log_warnings(config: &Config) {
    config.warnings().for_each(|warning| tracing::warn!("{}", warning.one_line()));
}
