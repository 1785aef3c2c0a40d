//! What can be asked of a running daemon. The control socket, HTTP and the signals translate to it.

mod shared_read;
mod startup_settings;
mod stats;

use std::sync::Arc;
use std::time::Instant;

use config::{Config, Flags, Level};
use serde::Serialize;
use tokio::sync::{Mutex, Notify, Semaphore, mpsc, oneshot};

use self::shared_read::SharedRead;
pub(crate) use self::startup_settings::StartupSettings;
use crate::listen::{Listeners, Sockets};
use crate::log::{Verbosity, one_line};
use crate::metrics::Reading;
use crate::query::QueryHandler;
use crate::service::Service;
use crate::transfers::Transfers;
use crate::zones::{Figures, Manager, Report, Zones};

/// A listing of every zone takes a core, and memory in proportion to their number.
const MAX_ZONE_READS: usize = 4;

pub(crate) struct AdminService {
    pub(crate) zones: Zones,
    pub(crate) transfers: Transfers,
    pub(crate) listeners: Arc<Listeners>,
    pub(crate) sockets: Sockets,
    started: Instant,
    stop: Notify,
    upgrades: mpsc::Sender<UpgradeRequest>,
    flags: Flags,
    /// Locked through a whole change, so that two cannot interleave.
    config: Mutex<Arc<Config>>,
    verbosity: Verbosity,
    stats: SharedRead<Reading>,
    /// One for each [`HealthScope`].
    problems: [SharedRead<Vec<String>>; 3],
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

#[derive(Clone, Copy)]
pub(crate) enum HealthScope {
    /// All that `ctl status --check` fails on.
    All,
    /// What makes this server unfit.
    Server,
    /// What is wrong with single zones and their sources.
    Zones,
}

#[derive(Serialize)]
pub(crate) struct Status {
    version: &'static str,
    pid: u32,
    uptime_seconds: u64,
    state_dir: String,
    #[serde(flatten)]
    figures: Figures,
    pub(crate) problems: Vec<String>,
}

#[derive(Serialize)]
pub(crate) struct Reconfigured {
    needs_restart: Vec<String>,
    #[serde(flatten)]
    pub(crate) report: Report,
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
        let transfers = Transfers::start(zones.clone(), config.clone());
        let daemon = Self {
            listeners: Listeners::new(QueryHandler::new(service, &transfers)),
            zones,
            transfers,
            sockets,
            started: Instant::now(),
            stop: Notify::new(),
            upgrades,
            flags,
            config: Mutex::new(config),
            verbosity,
            stats: SharedRead::default(),
            problems: Default::default(),
            zone_reads: Arc::new(Semaphore::new(MAX_ZONE_READS)),
        };
        daemon.update_metered_zones();
        (Arc::new(daemon), requests)
    }

    pub(crate) async fn status(&self) -> Status {
        let uptime_seconds = self.started.elapsed().as_secs();
        self.read_zones(move |zones| {
            let figures = zones.figures();
            Status {
                version: env!("CARGO_PKG_VERSION"),
                pid: std::process::id(),
                uptime_seconds,
                state_dir: zones.state_dir().display().to_string(),
                problems: zones.problems(&figures),
                figures,
            }
        })
        .await
    }

    pub(crate) async fn stats(self: &Arc<Self>) -> Arc<Reading> {
        let daemon = self.clone();
        self.stats.get(move || daemon.read_metrics()).await
    }

    /// A line for each problem. None means healthy.
    pub(crate) async fn problems(&self, scope: HealthScope) -> Arc<Vec<String>> {
        let zones = self.zones.clone();
        let read = move || match (scope, zones.figures()) {
            (HealthScope::All, all) => zones.problems(&all),
            (HealthScope::Server, all) => Vec::from_iter(all.server_problem().map(Into::into)),
            (HealthScope::Zones, all) => zones.problems(&Figures { disk_full: false, ..all }),
        };
        self.problems[scope as usize].get(read).await
    }

    /// Runs work that changes nothing. Few run at once, and a caller that is dropped while it
    /// waits starts none.
    pub(crate) async fn read_zones<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Manager) -> T + Send + 'static,
    ) -> T {
        let permit = self.zone_reads.clone().acquire_owned().await;
        self.zones.run(move |zones| (read(zones), drop(permit)).0).await
    }

    /// Reads the config again and applies it, or on an error changes nothing.
    pub(crate) async fn reconfig(&self) -> Result<Reconfigured, Error> {
        let mut running = self.config.lock().await;
        let (flags, old, old_service) =
            (self.flags.clone(), running.clone(), self.listeners.service());
        let prepared = tokio::task::spawn_blocking(move || {
            let mut config = Config::from_flags(&flags)?;
            let needs_restart = startup_settings::keep_running_values(&mut config, &old);
            anyhow::Ok((old_service.renewed(&config)?, Arc::new(config), needs_restart))
        });
        let prepared = prepared.await.unwrap_or_else(|panic| Err(panic.into()));
        let (service, config, needs_restart) = prepared.map_err(|error| {
            tracing::error!("the config stays as it was: {}", one_line(&error));
            Error::Config(error)
        })?;
        for setting in &needs_restart {
            tracing::warn!("`{setting}` has changed, and needs a restart");
        }
        if config.log.level != running.log.level {
            self.set_verbosity(config.log.level);
        }
        self.listeners.replace_service(service);
        self.transfers.reconfigure(config.clone());
        *running = config.clone();
        let report = self.zones.reconfigure(config).await;
        self.update_metered_zones();
        Ok(Reconfigured { needs_restart, report })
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
