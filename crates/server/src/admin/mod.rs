//! What can be asked of a running daemon. The control socket, HTTP and the signals translate to it.

mod reconfig;
mod shared_read;
mod startup_settings;
mod stats;

use std::sync::Arc;
use std::time::Instant;

use arc_swap::ArcSwap;
use config::{Config, Flags, Level};
use serde::Serialize;
use tokio::sync::{Mutex, Notify, Semaphore, mpsc, oneshot};
use wire::ZoneName;
use zone_manager::{Figures, Health, Report, ZoneManager};

use self::shared_read::SharedRead;
pub(crate) use self::startup_settings::StartupSettings;
use crate::listen::xdp_interface::XdpStatus;
use crate::listen::{Listeners, Sockets};
use crate::log::Verbosity;
use crate::metrics::{Reading, TransferCounters};
use crate::query::QueryHandler;
use crate::service::Service;
use crate::xfr::XfrClient;
use crate::zones::Zones;

/// A listing of every zone takes a core, and memory in proportion to their number.
const MAX_ZONE_READS: usize = 4;

pub(crate) struct AdminService {
    pub(crate) zones: Zones,
    pub(crate) xfr_client: Arc<XfrClient>,
    pub(crate) listeners: Arc<Listeners>,
    /// Empty once the daemon has stopped.
    pub(crate) sockets: ArcSwap<Sockets>,
    counters: Arc<TransferCounters>,
    pub(crate) started: Instant,
    stop: Notify,
    upgrades: mpsc::Sender<UpgradeRequest>,
    flags: Flags,
    /// Locked through a whole change, so that two cannot interleave.
    config: Mutex<Arc<Config>>,
    verbosity: Verbosity,
    stats: SharedRead<Reading>,
    health: SharedRead<Health>,
    zone_reads: Arc<Semaphore>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    /// The config, or a file that it names, cannot be used. Nothing has changed.
    #[error(transparent)]
    Config(anyhow::Error),
    /// The new process did not take over, and this one still serves.
    #[error(transparent)]
    Upgrade(anyhow::Error),
    #[error("this process is ending, by a stop or by another upgrade")]
    Ending,
}

#[derive(Serialize)]
pub(crate) struct Status {
    version: &'static str,
    pid: u32,
    uptime_seconds: u64,
    state_dir: String,
    #[serde(flatten)]
    figures: Figures,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    xdp: Vec<XdpStatus>,
    pub(crate) problems: Vec<String>,
    /// What will become a problem.
    warnings: Vec<String>,
}

pub(crate) type UpgradeRequest = oneshot::Sender<Result<Upgraded, Error>>;

pub(crate) struct Upgraded {
    pub(crate) pid: u32,
    pub(crate) needs_restart: Vec<String>,
}

impl AdminService {
    /// Also gives the requests for an upgrade, which the caller must carry out.
    pub(crate) fn new(
        flags: Flags,
        config: Arc<Config>,
        verbosity: Verbosity,
        sockets: Sockets,
        service: Service,
        zones: Zones,
    ) -> (Arc<Self>, mpsc::Receiver<UpgradeRequest>) {
        let (upgrades, requests) = mpsc::channel(1);
        let counters = Arc::<TransferCounters>::default();
        let daemon = Self {
            listeners: Listeners::new(QueryHandler::new(service, &zones, counters.clone())),
            xfr_client: Arc::new(XfrClient::new(zones.clone(), counters.clone())),
            zones,
            counters,
            sockets: ArcSwap::from_pointee(sockets),
            started: Instant::now(),
            stop: Notify::new(),
            upgrades,
            flags,
            config: Mutex::new(config),
            verbosity,
            stats: SharedRead::default(),
            health: SharedRead::default(),
            zone_reads: Arc::new(Semaphore::new(MAX_ZONE_READS)),
        };
        (Arc::new(daemon), requests)
    }

    pub(crate) async fn status(&self) -> Status {
        let (health, sockets) = (self.health().await, self.sockets.load_full());
        let xdp = sockets.xdp.iter();
        Status {
            version: env!("CARGO_PKG_VERSION"),
            pid: std::process::id(),
            uptime_seconds: self.started.elapsed().as_secs(),
            state_dir: self.zones.config().server.state_dir.display().to_string(),
            figures: health.figures,
            xdp: xdp.clone().map(|interface| interface.status()).collect(),
            problems: health.problems(),
            warnings: health
                .warnings
                .iter()
                .cloned()
                .chain(xdp.filter_map(|it| it.warning()))
                .chain(self.listeners.handler.dispatcher.dnstap.problem())
                .collect(),
        }
    }

    pub(crate) async fn stats(self: &Arc<Self>) -> Arc<Reading> {
        let daemon = self.clone();
        self.stats.get(move || daemon.read_metrics()).await
    }

    pub(crate) async fn health(&self) -> Arc<Health> {
        let zones = self.zones.clone();
        self.health.get(move || zones.health()).await
    }

    /// Runs work that changes nothing. Few run at once, and a caller that is dropped while it
    /// waits starts none.
    pub(crate) async fn read_zones<T: Send + 'static>(
        &self,
        read: impl FnOnce(&ZoneManager) -> T + Send + 'static,
    ) -> T {
        let permit = self.zone_reads.clone().acquire_owned().await;
        self.zones
            .run(move |zones| {
                let _permit = permit;
                read(zones)
            })
            .await
    }

    /// Loads the files of `zones` that changed. Without any, it looks at every source.
    pub(crate) async fn reload(&self, zones: Vec<ZoneName>, force: bool) -> Report {
        match zones.is_empty() {
            true => self.zones.run_and_trim(move |all| all.reload(&[], force)).await,
            false => self.zones.run(move |all| all.reload(&zones, force)).await,
        }
    }

    pub(crate) fn set_verbosity(&self, level: Level) {
        self.verbosity.set(level);
    }

    pub(crate) fn stop(&self) {
        self.stop.notify_one();
    }

    pub(crate) async fn stop_requested(&self) {
        self.stop.notified().await;
    }

    /// Once this succeeds, another process serves, and this one waits only for [`Self::stop`].
    pub(crate) async fn upgrade(&self) -> Result<Upgraded, Error> {
        let (request, result) = oneshot::channel();
        self.upgrades.send(request).await.map_err(|_| Error::Ending)?;
        result.await.map_err(|_| Error::Ending)?
    }

    pub(crate) async fn startup_settings(&self) -> StartupSettings {
        StartupSettings::of(&**self.config.lock().await)
    }

    /// Secrets from a file are the operator's to rotate, since other servers share them.
    pub(crate) async fn rotate_cookie_secret(&self) -> anyhow::Result<()> {
        let config = self.config.lock().await;
        if config.cookie_secrets.is_none() {
            self.listeners.replace_service(self.listeners.service().with_new_secret()?);
        }
        Ok(())
    }
}
