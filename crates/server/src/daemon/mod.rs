//! Puts the daemon together, and runs it until it is told to stop.

mod handle;
mod user;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sd_notify::NotifyState;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::JoinSet;

pub use self::handle::Handle;
use self::user::Account;
use crate::config::{Config, Flags};
use crate::net::{self, Service, Sockets};
use crate::zones::Zones;
use crate::{control, log, metrics};

/// RFC 7873 §7.1 suggests a day.
const COOKIE_SECRET_LIFETIME: Duration = Duration::from_secs(24 * 3600);

/// Serves in the foreground. All that needs root is done before any zone is read.
pub fn run(flags: Flags) -> anyhow::Result<()> {
    let config = Arc::new(Config::from_flags(&flags)?);
    let verbosity = log::start(config.log)?;
    raise_descriptor_limit();
    let sockets = Sockets::bind(&config, config.path.is_none() && flags.listen.is_empty())?;
    let service = Service::new(&config, None)?;
    let account = Account::to_assume(&config.server)?;
    let control = bind_control(&config, &flags)?;
    if let Some(account) = account {
        account.assume(&config.server)?;
    }
    // A second thread keeps the control socket answering while the first is busy.
    let threads = config.server.worker_count().max(2);
    let runtime = (tokio::runtime::Builder::new_multi_thread().worker_threads(threads))
        .enable_all()
        .build()
        .context("cannot start threads")?;
    let result = runtime.block_on(async {
        let mut signals = Signals::catch()?;
        let for_zones = config.clone();
        let zones = tokio::select! {
            zones = tokio::task::spawn_blocking(|| Zones::open(for_zones)) => zones??,
            () = signals.stop.recv() => return Ok(()),
        };
        let daemon = Handle::new(flags, config, verbosity, sockets, service, zones);
        serve(Arc::new(daemon), control, signals).await
    });
    // The store is safe against a crash, so a compile that is under way need not be waited for.
    runtime.shutdown_background();
    result
}

async fn serve(
    daemon: Arc<Handle>,
    control: control::Socket,
    mut signals: Signals,
) -> anyhow::Result<()> {
    daemon.meter_zones();
    let serving = daemon.front.serve(&daemon.sockets).context("cannot start the workers")?;
    daemon.zones.start();
    let mut tasks = JoinSet::new();
    let control = control.serve(daemon.clone());
    tasks.spawn(async {
        if let Err(error) = control.await {
            tracing::error!("the control socket failed: {error}");
        }
    });
    if let Some(listener) = &daemon.sockets.metrics {
        tasks.spawn(metrics::serve(net::for_tokio(listener)?, daemon.clone()));
    }
    tasks.spawn(reload_on_hangup(daemon.clone(), signals.hangup));
    tasks.spawn(rotate_cookie_secrets(daemon.clone()));
    announce(&daemon.sockets);

    tokio::select! {
        () = signals.stop.recv() => {}
        () = daemon.stopping.notified() => {}
    }
    tracing::info!("stopping");
    notify(&[NotifyState::Stopping]);
    serving.stop().await;
    daemon.zones.close().await;
    tasks.shutdown().await;
    Ok(())
}

fn announce(sockets: &Sockets) {
    let listeners = [("listening", &sockets.tcp[..]), ("serving TLS", &sockets.tls[..])];
    for (what, listeners) in listeners.into_iter().chain([("metrics", sockets.metrics.as_slice())])
    {
        for address in listeners.iter().flat_map(|listener| listener.local_addr()) {
            tracing::info!("{what} on {address}");
        }
    }
    tracing::info!(workers = sockets.udp.len(), "zonecast {} is ready", env!("CARGO_PKG_VERSION"));
    notify(&[NotifyState::Ready]);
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

/// Several daemons without a config can run side by side if each has a `--state-dir`.
fn bind_control(config: &Config, flags: &Flags) -> anyhow::Result<control::Socket> {
    let may_move = config.path.is_none() && flags.control_socket.is_none();
    control::Socket::bind(&config.server.control_socket).or_else(|error| {
        if !may_move || flags.state_dir.is_none() {
            return Err(error);
        }
        let path = config.server.state_dir.join("control.sock");
        tracing::warn!("{error:#}; use `zonecast ctl --socket {}`", path.display());
        control::Socket::bind(&path)
    })
}

/// The usual soft limit of 1024 is there for `select`, which we do not call.
fn raise_descriptor_limit() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
}

/// Tells systemd, if it started us.
fn notify(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!("cannot notify the service manager: {error}");
    }
}

struct Signals {
    hangup: Signal,
    stop: StopSignals,
}

struct StopSignals([Signal; 2]);

impl Signals {
    fn catch() -> std::io::Result<Self> {
        let stop = [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
        Ok(Self { hangup: signal(SignalKind::hangup())?, stop: StopSignals(stop) })
    }
}

impl StopSignals {
    async fn recv(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}
