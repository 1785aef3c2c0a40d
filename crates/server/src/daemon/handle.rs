//! What the control socket, the metrics and the signals can do with a running daemon.

use std::sync::Arc;
use std::time::Instant;

use arc_swap::ArcSwap;
use pipeline::{Diagnostics, Printable};
use tokio::sync::{Mutex, Notify};
use wire::NameBuf;

use crate::config::{Config, Flags};
use crate::log::Verbosity;
use crate::metrics::{self, Sheet};
use crate::net::{Front, Service, Sockets};
use crate::transfers::Transfers;
use crate::zones::{Report, Zones};

pub struct Handle {
    pub zones: Zones,
    pub transfers: Transfers,
    pub started: Instant,
    pub(crate) front: Arc<Front>,
    pub(crate) sockets: Sockets,
    pub(super) stopping: Notify,
    flags: Flags,
    /// Locked through a whole change, so that two cannot interleave.
    config: Mutex<Arc<Config>>,
    verbosity: Verbosity,
}

impl Handle {
    pub(super) fn new(
        flags: Flags,
        config: Arc<Config>,
        verbosity: Verbosity,
        sockets: Sockets,
        service: Service,
        zones: Zones,
    ) -> Self {
        let service = Arc::new(ArcSwap::from_pointee(service));
        let transfers = Transfers::start(zones.clone(), config.clone(), service.clone());
        Self {
            front: Front::new(service, zones.snapshot(), transfers.clone()),
            zones,
            transfers,
            started: Instant::now(),
            sockets,
            stopping: Notify::new(),
            flags,
            config: Mutex::new(config),
            verbosity,
        }
    }

    /// Reads the config again and applies it, or on an error changes nothing. Also gives the
    /// changed settings that need a restart.
    pub async fn reconfig(&self) -> anyhow::Result<(Vec<String>, Report)> {
        let mut running = self.config.lock().await;
        let (flags, old, old_service) = (self.flags.clone(), running.clone(), self.front.service());
        let prepared = tokio::task::spawn_blocking(move || {
            let mut config = Config::from_flags(&flags)?;
            let pending = keep_what_needs_a_restart(&mut config, &old);
            anyhow::Ok((Service::new(&config, Some(&old_service))?, Arc::new(config), pending))
        });
        let (service, config, pending) = prepared.await?.inspect_err(log_refusal)?;
        for setting in &pending {
            tracing::warn!("`{setting}` has changed, and needs a restart");
        }
        if config.log.level != running.log.level {
            self.verbosity.set(config.log.level)?;
        }
        self.front.replace_service(service);
        self.transfers.reconfigure(config.clone());
        *running = config.clone();
        let report = self.zones.reconfigure(config).await;
        self.meter_zones();
        Ok((pending, report))
    }

    /// This takes time in proportion to the number of zones.
    pub fn stats(&self) -> Sheet {
        metrics::read(self)
    }

    /// Counts queries from now on for the zones that have `metrics = true`, and gives them.
    pub(crate) fn meter_zones(&self) -> Vec<NameBuf> {
        let zones = self.zones.metered();
        self.front.zone_queries.rcu(|old| old.continued_for(&zones));
        zones
    }

    pub fn set_verbosity(&self, level: &str) -> anyhow::Result<()> {
        self.verbosity.set(level.parse()?)
    }

    pub fn stop(&self) {
        self.stopping.notify_one();
    }

    /// Secrets from a file are the operator's to rotate, since other servers share them.
    pub(super) async fn rotate_cookie_secret(&self) -> anyhow::Result<()> {
        let config = self.config.lock().await;
        if config.cookie_secrets.is_none() {
            self.front.replace_service(self.front.service().with_new_secret()?);
        }
        Ok(())
    }
}

/// Puts the running values back into `new`, and names those that differed.
fn keep_what_needs_a_restart(new: &mut Config, running: &Config) -> Vec<String> {
    fn keep<T: Clone + PartialEq>(name: &str, new: &mut T, running: &T) -> Option<String> {
        (std::mem::replace(new, running.clone()) != *running).then(|| name.into())
    }
    let (server, old) = (&mut new.server, &running.server);
    let tls_listen = running.tls.as_ref().map(|tls| tls.listen.clone()).unwrap_or_default();
    let tls = match &mut new.tls {
        Some(tls) => keep("tls.listen", &mut tls.listen, &tls_listen),
        None if tls_listen.is_empty() => None,
        None => keep("tls.listen", &mut new.tls, &running.tls),
    };
    let changed = [
        keep("server.listen", &mut server.listen, &old.listen),
        keep("server.workers", &mut server.workers, &old.workers),
        keep("server.state-dir", &mut server.state_dir, &old.state_dir),
        keep("server.control-socket", &mut server.control_socket, &old.control_socket),
        keep("server.metrics", &mut server.metrics, &old.metrics),
        keep("server.user", &mut server.user, &old.user),
        keep("log.format", &mut new.log.format, &running.log.format),
        tls,
    ];
    changed.into_iter().flatten().collect()
}

fn log_refusal(error: &anyhow::Error) {
    let first = error.downcast_ref().and_then(Diagnostics::first_error);
    let cause = first.map_or_else(|| format!("{error:#}"), |first| first.one_line());
    tracing::error!("the config stays as it was: {}", Printable(&cause));
}
