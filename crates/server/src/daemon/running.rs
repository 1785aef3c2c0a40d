//! The daemon from its first answer to its end, by a stop or by an upgrade.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::runtime::Runtime;
use tokio::signal::unix::Signal;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use zone_manager::ZoneManager;

use super::signals::Signals;
use super::systemd::{notify, notify_reloading};
use super::tasks;
use super::upgrade::Successor;
use crate::admin::{AdminService, Error, UpgradeRequest, Upgraded};
use crate::listen::{self, ListenerTasks};
use crate::log::one_line;
use crate::{api, control, http};

/// RFC 7873 §7.1 suggests a day.
const COOKIE_SECRET_LIFETIME: Duration = Duration::from_secs(24 * 3600);
/// How long the reply to `ctl upgrade` gets to be written.
const UPGRADE_REPLY_TIMEOUT: Duration = Duration::from_secs(1);
/// How long the first answer waits for the watched servers. Those that are slower are heard later.
const CHECK_TIMEOUT: Duration = Duration::from_secs(1);
const CHECK_PAUSE: Duration = Duration::from_millis(5);

pub(super) struct Running {
    daemon: Arc<AdminService>,
    serving: ListenerTasks,
    control: Arc<control::Socket>,
    /// The listeners of the control socket and the API. They stop while an upgrade has the state folder.
    control_task: JoinSet<()>,
    tasks: JoinSet<()>,
    /// The binary that an upgrade starts.
    program: Option<PathBuf>,
}

impl Running {
    /// Queries are answered first, unless a signer must ask whether its keys are out of date. The
    /// zones' states are reported once their timers are set.
    pub(super) async fn start(
        daemon: Arc<AdminService>,
        control: Arc<control::Socket>,
        program: Option<PathBuf>,
        streams: &Runtime,
        mut not_ready: JoinSet<()>,
    ) -> anyhow::Result<Self> {
        let serve = || daemon.listeners.serve(&daemon.sockets.load(), streams);
        let watches = daemon.zones.config().all_settings().any(|zone| !zone.watched().is_empty());
        let serving = (!watches).then(serve);
        daemon.zones.run_and_trim(ZoneManager::start).await;
        tokio::spawn(tasks::run(daemon.zones.clone(), daemon.xfr_client.clone()));
        let checked = async {
            while watches && daemon.zones.has_unchecked_zones() {
                tokio::time::sleep(CHECK_PAUSE).await;
            }
        };
        _ = tokio::time::timeout(CHECK_TIMEOUT, checked).await;
        let serving = serving.unwrap_or_else(serve).context("cannot start the workers")?;
        not_ready.shutdown().await;
        let mut tasks = JoinSet::new();
        if let Some(listener) = &daemon.sockets.load().metrics {
            tasks.spawn(http::serve(listen::for_tokio(listener)?, daemon.clone()));
        }
        tasks.spawn(rotate_cookie_secrets(daemon.clone()));
        control.set_owned(true);
        let control_task = JoinSet::new();
        let mut running = Self { daemon, serving, control, control_task, tasks, program };
        running.serve_requests()?;
        running.report_ready();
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
            () = daemon.stop_requested() => None,
            upgraded = self.until_upgraded(&mut upgrades) => Some(upgraded),
        };
        drop(upgrades);
        self.control_task.shutdown().await;
        self.tasks.shutdown().await;
        if let Some((successor, result, request)) = upgraded {
            tracing::info!(pid = result.pid, "the new process serves, and this one ends");
            notify(&format!("MAINPID={}", result.pid));
            self.control.set_owned(false);
            successor.hand_over(&daemon, self.serving).await;
            daemon.listeners.handler.dispatcher.dnstap.stop().await;
            if request.send(Ok(result)).is_ok() {
                let _ = tokio::time::timeout(UPGRADE_REPLY_TIMEOUT, daemon.stop_requested()).await;
            }
        } else {
            tracing::info!("stopping");
            notify("STOPPING=1");
            daemon.zones.interrupt_commands().await;
            self.serving.stop().await;
            daemon.listeners.handler.dispatcher.dnstap.stop().await;
            // At the exit, the kernel may close the connection of `ctl stop` before it frees the ports.
            daemon.sockets.store(Arc::default());
            daemon.zones.run(ZoneManager::release_store).await;
        }
    }

    async fn until_upgraded(
        &mut self,
        requests: &mut mpsc::Receiver<UpgradeRequest>,
    ) -> (Successor, Upgraded, UpgradeRequest) {
        loop {
            let request = requests.recv().await.expect("the service keeps a sender");
            tracing::info!("upgrading");
            match self.upgrade().await {
                Ok((successor, result)) => return (successor, result, request),
                Err(error) => {
                    let error = error.context("not upgraded, and still serving");
                    tracing::error!("{}", one_line(&error));
                    let _ = request.send(Err(Error::Upgrade(error)));
                }
            }
        }
    }

    /// Control requests wait in the socket meanwhile, for whichever process goes on.
    async fn upgrade(&mut self) -> anyhow::Result<(Successor, Upgraded)> {
        let program = self.program.as_ref().context("the path of the binary is not known")?;
        let mut successor = Successor::prepare(program, &self.daemon, &self.control).await?;
        let paused = self.daemon.zones.pause().await;
        self.control_task.shutdown().await;
        match successor.start().await {
            Ok(needs_restart) => {
                paused.keep_paused();
                let pid = successor.pid();
                Ok((successor, Upgraded { pid, needs_restart }))
            }
            Err(error) => {
                paused.resume().await;
                self.serve_requests()?;
                Err(error)
            }
        }
    }

    fn serve_requests(&mut self) -> anyhow::Result<()> {
        self.control.set_ready(self.daemon.clone());
        self.control_task.spawn(self.control.clone().serve(self.daemon.zones.builds().clone()));
        let listeners =
            self.daemon.sockets.load().api.iter().map(listen::for_tokio).collect::<Result<_, _>>();
        self.control_task
            .spawn(api::serve(listeners.context("cannot serve the API")?, self.daemon.clone()));
        Ok(())
    }

    fn report_ready(&self) {
        let sockets = self.daemon.sockets.load();
        for (what, listeners) in [
            ("listening", &sockets.tcp[..]),
            ("serving TLS", &sockets.tls[..]),
            ("serving the API", &sockets.api[..]),
            ("serving metrics", sockets.metrics.as_slice()),
        ] {
            for address in listeners.iter().flat_map(|listener| listener.local_addr()) {
                tracing::info!("{what} on {address}");
            }
        }
        for address in sockets.quic.iter().flat_map(|socket| socket.local_addr()) {
            tracing::info!("serving QUIC on {address}");
        }
        let version = env!("CARGO_PKG_VERSION");
        tracing::info!(workers = sockets.udp.len(), "zonecast {version} is ready");
        notify("READY=1");
    }
}

async fn reload_on_hangup(daemon: Arc<AdminService>, mut hangup: Signal) {
    while hangup.recv().await.is_some() {
        tracing::info!("reloading");
        notify_reloading();
        // The errors are in the log already.
        let _ = daemon.reconfig_and_reload().await;
        notify("READY=1");
    }
}

async fn rotate_cookie_secrets(daemon: Arc<AdminService>) {
    loop {
        tokio::time::sleep(COOKIE_SECRET_LIFETIME).await;
        if let Err(error) = daemon.rotate_cookie_secret().await {
            tracing::error!("cannot make a new cookie secret: {error}");
        }
    }
}
