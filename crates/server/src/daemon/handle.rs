//! What the control socket, the metrics and the signals can do with a running daemon.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Context;
use arc_swap::ArcSwap;
use tokio::sync::{Mutex, Notify, mpsc, oneshot};
use wire::NameBuf;

use super::fixed::{Fixed, keep};
use super::one_line;
use crate::listen::{Listeners, Sockets};
use crate::log::Verbosity;
use crate::metrics::{self, Sheet};
use crate::service::Service;
use crate::transfers::Transfers;
use crate::zones::{Report, Zones};
use config::{Config, Flags};

pub struct Handle {
    pub zones: Zones,
    pub transfers: Transfers,
    pub started: Instant,
    pub(crate) listeners: Arc<Listeners>,
    pub(crate) sockets: Sockets,
    pub(super) stopping: Notify,
    /// The binary that an upgrade starts.
    pub(super) program: Option<PathBuf>,
    upgrades: mpsc::Sender<UpgradeRequest>,
    flags: Flags,
    /// Locked through a whole change, so that two cannot interleave.
    config: Mutex<Arc<Config>>,
    verbosity: Verbosity,
}

pub(super) type UpgradeRequest = oneshot::Sender<anyhow::Result<Upgraded>>;

pub(crate) struct Upgraded {
    pub(crate) pid: u32,
    pub(crate) needs_restart: Vec<String>,
}

impl Handle {
    pub(super) fn new(
        program: Option<PathBuf>,
        flags: Flags,
        config: Arc<Config>,
        verbosity: Verbosity,
        sockets: Sockets,
        service: Service,
        zones: Zones,
    ) -> (Arc<Self>, mpsc::Receiver<UpgradeRequest>) {
        let (upgrades, requests) = mpsc::channel(1);
        let service = Arc::new(ArcSwap::from_pointee(service));
        let transfers = Transfers::start(zones.clone(), config.clone(), service.clone());
        let handle = Self {
            listeners: Listeners::new(service, zones.snapshot(), transfers.clone()),
            zones,
            transfers,
            started: Instant::now(),
            sockets,
            stopping: Notify::new(),
            program,
            upgrades,
            flags,
            config: Mutex::new(config),
            verbosity,
        };
        (Arc::new(handle), requests)
    }

    /// Reads the config again and applies it, or on an error changes nothing. Also gives the
    /// changed settings that need a restart.
    pub async fn reconfig(&self) -> anyhow::Result<(Vec<String>, Report)> {
        let mut running = self.config.lock().await;
        let (flags, old, old_service) =
            (self.flags.clone(), running.clone(), self.listeners.service());
        let prepared = tokio::task::spawn_blocking(move || {
            let mut config = Config::from_flags(&flags)?;
            let pending = keep_what_needs_a_restart(&mut config, &old);
            anyhow::Ok((old_service.renewed(&config)?, Arc::new(config), pending))
        });
        let (service, config, pending) = prepared.await?.inspect_err(|error| {
            tracing::error!("the config stays as it was: {}", one_line(error));
        })?;
        for setting in &pending {
            tracing::warn!("`{setting}` has changed, and needs a restart");
        }
        if config.log.level != running.log.level {
            self.verbosity.set(config.log.level)?;
        }
        self.listeners.replace_service(service);
        self.transfers.reconfigure(config.clone());
        *running = config.clone();
        let report = self.zones.reconfigure(config).await;
        self.meter_zones();
        Ok((pending, report))
    }

    /// This takes time in proportion to the number of zones, and may read the signed ones.
    pub fn stats(&self) -> Sheet {
        metrics::read(self)
    }

    /// Counts queries from now on for the zones that have `metrics = true`, and gives them.
    pub(crate) fn meter_zones(&self) -> Vec<NameBuf> {
        let zones = self.zones.metered();
        self.listeners.zone_queries.rcu(|old| old.continued_for(&zones));
        zones
    }

    pub fn set_verbosity(&self, level: &str) -> anyhow::Result<()> {
        self.verbosity.set(level.parse()?)
    }

    pub fn stop(&self) {
        self.stopping.notify_one();
    }

    /// Once this succeeds, another process serves, and this one waits only for [`Handle::stop`].
    pub(crate) async fn upgrade(&self) -> anyhow::Result<Upgraded> {
        let (request, result) = oneshot::channel();
        // If it cannot be sent it is dropped, which the next line hears.
        let _ = self.upgrades.send(request).await;
        result.await.ok().context("this process is ending, by a stop or by another upgrade")?
    }

    pub(super) async fn config(&self) -> Arc<Config> {
        self.config.lock().await.clone()
    }

    /// Secrets from a file are the operator's to rotate, since other servers share them.
    pub(super) async fn rotate_cookie_secret(&self) -> anyhow::Result<()> {
        let config = self.config.lock().await;
        if config.cookie_secrets.is_none() {
            self.listeners.replace_service(self.listeners.service().with_new_secret()?);
        }
        Ok(())
    }
}

fn keep_what_needs_a_restart(new: &mut Config, running: &Config) -> Vec<String> {
    let mut changed = Fixed::of(running).impose(new);
    changed.extend(keep("log.format", &mut new.log.format, running.log.format));
    if new.tls.is_none() && running.tls.as_ref().is_some_and(|tls| !tls.listen.is_empty()) {
        changed.extend(keep("tls.listen", &mut new.tls, running.tls.clone()));
    }
    changed
}
