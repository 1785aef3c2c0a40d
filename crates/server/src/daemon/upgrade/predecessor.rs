//! The old process's part.

use std::os::fd::AsFd;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, io, process};

use anyhow::{Context, anyhow, bail, ensure};
use tokio::process::{Child, Command};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::UPGRADE_VARIABLE;
use super::channel::{Channel, Message, Role};
use crate::admin::{AdminService, StartupSettings};
use crate::control;
use crate::listen::ListenerTasks;

/// Reading even a huge config takes seconds.
const PREPARE_TIMEOUT: Duration = Duration::from_secs(30);
/// A new release may have to compile every zone again.
const LOAD_TIMEOUT: Duration = Duration::from_secs(3600);
/// How long a process that has closed the channel gets to exit by itself.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);

/// Where to find the binary later. A path that we were started by is kept as it is, so that a
/// symlink that is pointed elsewhere counts as a new binary.
pub(in crate::daemon) fn program() -> io::Result<PathBuf> {
    match env::args_os().next().filter(|name| name.as_encoded_bytes().contains(&b'/')) {
        Some(path) => path::absolute(path),
        None => env::current_exe(),
    }
}

/// The new process. It is killed if this is dropped before [`Successor::hand_over`].
pub(in crate::daemon) struct Successor {
    child: Child,
    channel: Channel,
}

impl Successor {
    /// Starts the new process and gives it the sockets. So far nothing has changed for this one.
    pub(in crate::daemon) async fn prepare(
        program: &Path,
        daemon: &Arc<AdminService>,
        control: &Arc<control::Socket>,
    ) -> anyhow::Result<Self> {
        ensure!(
            process::id() != 1,
            "zonecast is process 1, whose exit would end the container; run it under an init"
        );
        let (channel, theirs) = Channel::pair()?;
        let child = (Command::new(program).args(env::args_os().skip(1)))
            .env(UPGRADE_VARIABLE, "1")
            .stdin(theirs)
            .kill_on_drop(true)
            .spawn()
            .with_context(|| format!("cannot start {}", program.display()))?;
        let mut successor = Self { child, channel };
        let settings = Box::new(daemon.startup_settings().await);
        let (daemon, control) = (daemon.clone(), control.clone());
        let offered = successor.step(PREPARE_TIMEOUT, move |channel| {
            ensure!(
                matches!(receive_known(channel)?, Message::Hello),
                "it does not know how to take over"
            );
            offer(channel, settings, &daemon, &control)?;
            ensure!(
                matches!(receive_known(channel)?, Message::Prepared),
                "it did not take the sockets"
            );
            Ok(())
        });
        offered.await?;
        Ok(successor)
    }

    /// Lets it have the state folder, which must be unlocked, and waits until it serves. Gives the
    /// settings that it could not apply. After an error the new process is gone.
    pub(in crate::daemon) async fn start(&mut self) -> anyhow::Result<Vec<String>> {
        let started = self.step(LOAD_TIMEOUT, |channel| {
            channel.send(&Message::Go, None)?;
            match receive_known(channel)? {
                Message::Serving { needs_restart } => Ok(needs_restart),
                _ => bail!("it did not say that it serves"),
            }
        });
        started.await
    }

    pub(in crate::daemon) fn pid(&self) -> u32 {
        self.child.id().unwrap_or_default()
    }

    /// Stops answering, and passes on the open connections and the unfinished refreshes.
    pub(in crate::daemon) async fn hand_over(
        self,
        daemon: &Arc<AdminService>,
        serving: ListenerTasks,
    ) {
        let Self { child, channel } = self;
        std::mem::forget(child);
        serving.stop().await;
        let mut connections = daemon.listeners.hand_over_connections();
        let passing = channel.clone();
        let passed = spawn_blocking(move || {
            while let Some(connection) = connections.blocking_recv() {
                passing.send(&Message::Connection, Some(connection.as_fd()))?;
            }
            io::Result::Ok(())
        });
        daemon.listeners.drain().await;
        let zones = daemon.zones.refreshing();
        let told = spawn_blocking(move || {
            zones.into_iter().try_for_each(|zone| channel.send(&Message::Refresh { zone }, None))
        });
        for result in [passed.await, told.await] {
            if let Ok(Err(error)) = result {
                tracing::warn!("the new process did not take all that was left: {error}");
            }
        }
    }

    async fn step<T: Send + 'static>(
        &mut self,
        limit: Duration,
        exchange: impl FnOnce(&Channel) -> anyhow::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let channel = self.channel.clone();
        let error = match timeout(limit, spawn_blocking(move || exchange(&channel))).await {
            Ok(Ok(Ok(result))) => return Ok(result),
            Ok(Ok(Err(error))) => error,
            Ok(Err(panic)) => panic.into(),
            Err(_) => anyhow!("it said nothing for {}", humantime::format_duration(limit)),
        };
        let status = timeout(EXIT_TIMEOUT, self.child.wait()).await;
        // This fails only if it has exited already.
        let _ = self.child.kill().await;
        Err(match status {
            Ok(Ok(status)) if error.is::<io::Error>() => anyhow!("it ended with {status}"),
            _ => error,
        }
        .context("the new process failed"))
    }
}

fn receive_known(channel: &Channel) -> anyhow::Result<Message> {
    loop {
        match channel.receive()?.0 {
            Message::Failed { why } => bail!(why),
            Message::Unknown => {}
            message => return Ok(message),
        }
    }
}

fn offer(
    channel: &Channel,
    settings: Box<StartupSettings>,
    daemon: &AdminService,
    control: &control::Socket,
) -> io::Result<()> {
    let (service, sockets) = (daemon.listeners.service(), daemon.sockets.load_full());
    let secrets = service.settings.cookies.iter();
    let secrets = secrets.flat_map(|all| [&all.active].into_iter().chain(&all.accepted));
    channel.send(&Message::Offer { settings, cookie_secrets: secrets.copied().collect() }, None)?;
    let udp = sockets.udp.iter().enumerate().flat_map(|(worker, sockets)| {
        sockets.iter().map(move |socket| (Role::Udp { worker }, socket.as_fd()))
    });
    let all = udp
        .chain(sockets.tcp.iter().map(|listener| (Role::Tcp, listener.as_fd())))
        .chain(sockets.tls.iter().map(|listener| (Role::Tls, listener.as_fd())))
        .chain(sockets.quic.iter().map(|socket| (Role::Quic, socket.as_fd())))
        .chain(sockets.metrics.iter().map(|listener| (Role::Metrics, listener.as_fd())))
        .chain(sockets.api.iter().map(|listener| (Role::Api, listener.as_fd())))
        .chain([(Role::Control, control.as_fd())]);
    for (role, socket) in all {
        channel.send(&Message::Socket { role }, Some(socket))?;
    }
    for interface in &sockets.xdp {
        for descriptor in interface.attached.descriptors() {
            channel.send(&Message::XdpDescriptor, Some(descriptor))?;
        }
        let (name, xdp::Interface { index, mode, .. }) =
            (interface.name.clone(), &interface.attached);
        let is_native = *mode == xdp::Mode::Native;
        channel.send(&Message::XdpInterface { name, index: *index, is_native }, None)?;
    }
    channel.send(&Message::Offered, None)
}
