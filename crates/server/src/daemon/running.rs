//! The daemon from its first answer to its end, by a stop or by an upgrade.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use sd_notify::NotifyState;
use tokio::runtime::Runtime;
use tokio::signal::unix::Signal;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::handle::{UpgradeRequest, Upgraded};
use super::signals::{Signals, notify};
use super::upgrade::Heir;
use super::{Handle, one_line};
use crate::listen::{self, ListenerTasks};
use crate::{control, metrics};

/// RFC 7873 §7.1 suggests a day.
const COOKIE_SECRET_LIFETIME: Duration = Duration::from_secs(24 * 3600);
/// How long the reply to `ctl upgrade` gets to be written.
const FAREWELL: Duration = Duration::from_secs(1);

pub(super) struct Running {
    daemon: Arc<Handle>,
    serving: ListenerTasks,
    control: Arc<control::Socket>,
    /// Apart from the other tasks, since it rests while an upgrade has the state folder.
    controlling: JoinSet<()>,
    tasks: JoinSet<()>,
}

impl Running {
    pub(super) fn start(
        daemon: Arc<Handle>,
        control: control::Socket,
        streams: &Runtime,
    ) -> anyhow::Result<Self> {
        daemon.meter_zones();
        let mut tasks = JoinSet::new();
        if let Some(listener) = &daemon.sockets.metrics {
            tasks.spawn(metrics::serve(listen::for_tokio(listener)?, Some(daemon.clone())));
        }
        tasks.spawn(rotate_cookie_secrets(daemon.clone()));
        let serving =
            daemon.listeners.serve(&daemon.sockets, streams).context("cannot start the workers")?;
        daemon.zones.start();
        control.set_owned(true);
        let (control, controlling) = (Arc::new(control), JoinSet::new());
        let mut running = Self { daemon, serving, control, controlling, tasks };
        running.take_requests();
        running.announce();
        Ok(running)
    }

    pub(super) async fn run(
        mut self,
        signals: Signals,
        mut upgrades: mpsc::Receiver<UpgradeRequest>,
    ) {
        let (daemon, Signals { hangup, mut stop }) = (self.daemon.clone(), signals);
        self.tasks.spawn(reload_on_hangup(daemon.clone(), hangup));
        let upgraded = tokio::select! {
            () = stop.recv() => None,
            () = daemon.stopping.notified() => None,
            upgraded = self.until_upgraded(&mut upgrades) => Some(upgraded),
        };
        drop(upgrades);
        self.controlling.shutdown().await;
        self.tasks.shutdown().await;
        if let Some((heir, result, request)) = upgraded {
            tracing::info!(pid = result.pid, "the new process serves, and this one ends");
            notify(&[NotifyState::MainPid(result.pid)]);
            self.control.set_owned(false);
            heir.bequeath(&daemon, self.serving).await;
            if request.send(Ok(result)).is_ok() {
                let _ = tokio::time::timeout(FAREWELL, daemon.stopping.notified()).await;
            }
        } else {
            tracing::info!("stopping");
            notify(&[NotifyState::Stopping]);
            self.serving.stop().await;
            daemon.zones.close().await;
        }
    }

    async fn until_upgraded(
        &mut self,
        requests: &mut mpsc::Receiver<UpgradeRequest>,
    ) -> (Heir, Upgraded, UpgradeRequest) {
        loop {
            let request = requests.recv().await.expect("the handle keeps a sender");
            tracing::info!("upgrading");
            match self.upgrade().await {
                Ok((heir, result)) => return (heir, result, request),
                Err(error) => {
                    let error = error.context("not upgraded, and still serving");
                    tracing::error!("{}", one_line(&error));
                    let _ = request.send(Err(error));
                }
            }
        }
    }

    /// Control requests wait in the socket meanwhile, for whichever process goes on.
    async fn upgrade(&mut self) -> anyhow::Result<(Heir, Upgraded)> {
        let mut heir = Heir::prepare(&self.daemon, &self.control).await?;
        let lent = self.daemon.zones.lend().await;
        self.controlling.shutdown().await;
        match heir.start().await {
            Ok(needs_restart) => {
                lent.for_good();
                let pid = heir.pid();
                Ok((heir, Upgraded { pid, needs_restart }))
            }
            Err(error) => {
                lent.take_back().await;
                self.take_requests();
                Err(error)
            }
        }
    }

    fn take_requests(&mut self) {
        let (control, daemon) = (self.control.clone(), self.daemon.clone());
        self.controlling.spawn(async move {
            if let Err(error) = control.serve(daemon).await {
                tracing::error!("the control socket failed: {error}");
            }
        });
    }

    fn announce(&self) {
        let sockets = &self.daemon.sockets;
        for (what, listeners) in [
            ("listening", &sockets.tcp[..]),
            ("serving TLS", &sockets.tls[..]),
            ("serving metrics", sockets.metrics.as_slice()),
        ] {
            for address in listeners.iter().flat_map(|listener| listener.local_addr()) {
                tracing::info!("{what} on {address}");
            }
        }
        let version = env!("CARGO_PKG_VERSION");
        tracing::info!(workers = sockets.udp.len(), "zonecast {version} is ready");
        notify(&[NotifyState::Ready]);
    }
}

async fn reload_on_hangup(daemon: Arc<Handle>, mut hangup: Signal) {
    while hangup.recv().await.is_some() {
        tracing::info!("reloading");
        if let Ok(now) = NotifyState::monotonic_usec_now() {
            notify(&[NotifyState::Reloading, now]);
        }
        // Both log their own errors. A bad config does not keep edited zones from loading.
        let _ = daemon.reconfig().await;
        daemon.zones.reload(Vec::new(), false).await;
        notify(&[NotifyState::Ready]);
    }
}

async fn rotate_cookie_secrets(daemon: Arc<Handle>) {
    loop {
        tokio::time::sleep(COOKIE_SECRET_LIFETIME).await;
        if let Err(error) = daemon.rotate_cookie_secret().await {
            tracing::error!("cannot make a new cookie secret: {error}");
        }
    }
}
