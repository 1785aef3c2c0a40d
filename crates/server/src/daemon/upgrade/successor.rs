//! The new process's part.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::{env, io, mem};

use answer::CookieSecrets;
use anyhow::{Context, bail, ensure};
use tokio::runtime::Runtime;

use super::UPGRADE_VARIABLE;
use super::channel::{Channel, Message, Role};
use crate::admin::AdminService;
use crate::control;
use crate::daemon::Startup;
use crate::listen::Sockets;
use crate::listen::xdp_interface::{self, XdpInterface};
use crate::log::one_line;
use crate::service::Service;
use config::Config;

/// The old process, as the new one sees it.
pub(in crate::daemon) struct Predecessor(Channel);

impl Predecessor {
    /// Present if a running daemon started this process.
    pub(in crate::daemon) fn find() -> anyhow::Result<Option<Self>> {
        let open = || Channel::new(io::stdin().as_fd().try_clone_to_owned()?).map(Self);
        (env::var_os(UPGRADE_VARIABLE).map(|_| open()).transpose()).with_context(|| {
            format!("{UPGRADE_VARIABLE} is set, but no daemon is handing over; unset it")
        })
    }

    /// Takes the sockets in place of binding any, and waits for the state folder.
    pub(in crate::daemon) fn receive(&self, mut config: Config) -> anyhow::Result<Startup> {
        // Not sooner: failing with the offer unread would reset the channel, and lose the reason.
        self.0.send(&Message::Hello, None)?;
        let (mut sockets, mut control) = (Sockets::default(), None);
        let (mut needs_restart, mut secrets) = (Vec::new(), None);
        let mut xdp_descriptors = Vec::new();
        loop {
            match self.0.receive()? {
                (Message::Offer { settings, cookie_secrets }, _) => {
                    needs_restart = settings.apply_to(&mut config);
                    secrets = cookie_secrets.split_first().map(|(&active, accepted)| {
                        CookieSecrets { active, accepted: accepted.into() }
                    });
                }
                (Message::Socket { .. } | Message::XdpDescriptor, None) => {
                    bail!("there is no descriptor free for a socket")
                }
                (Message::XdpDescriptor, Some(descriptor)) => xdp_descriptors.push(descriptor),
                (Message::XdpInterface { name, index, is_native }, _) => {
                    let mode = if is_native { xdp::Mode::Native } else { xdp::Mode::Generic };
                    let attached =
                        xdp::Interface::adopt(index, mode, mem::take(&mut xdp_descriptors))
                            .map_err(|error| xdp_interface::explain(&name, error))?;
                    sockets.xdp.push(XdpInterface::new(name, attached));
                }
                (Message::Socket { role }, Some(socket)) => match role {
                    Role::Udp { worker } => {
                        sockets.udp.resize(sockets.udp.len().max(worker + 1), Vec::new());
                        sockets.udp[worker].push(Arc::new(socket.into()));
                    }
                    Role::Tcp => sockets.tcp.push(socket.into()),
                    Role::Tls if config.tls.is_some() => sockets.tls.push(socket.into()),
                    Role::Api if config.api.is_some() => sockets.api.push(socket.into()),
                    Role::Quic if config.quic.is_some() => sockets.quic.push(socket.into()),
                    Role::Tls | Role::Api | Role::Quic => {}
                    Role::Metrics => sockets.metrics = Some(socket.into()),
                    Role::Control => control = Some(socket),
                },
                (Message::Offered, _) => break,
                _ => {}
            }
        }
        let control = control.context("the control socket was not handed over")?;
        let control = control::Socket::adopt(control, &config.server.control_socket);
        let service = Service::new(&config, secrets.as_ref(), None)?;
        self.0.send(&Message::Prepared, None)?;
        ensure!(matches!(self.0.receive()?.0, Message::Go), "the old process gave up the upgrade");
        Ok(Startup { config: Arc::new(config), sockets, control, service, needs_restart })
    }

    /// Says that this process serves, and takes what the old one leaves until it has gone.
    pub(in crate::daemon) fn take_over(
        &self,
        daemon: Arc<AdminService>,
        streams: &Runtime,
        needs_restart: Vec<String>,
    ) {
        let (channel, streams) = (self.0.clone(), streams.handle().clone());
        tokio::task::spawn_blocking(move || {
            // If the old process has gone already, there is nobody to tell and nothing to take.
            let _ = channel.send(&Message::Serving { needs_restart }, None);
            let mut zones = Vec::new();
            while let Ok(message) = channel.receive() {
                match message {
                    (Message::Connection, Some(socket)) => {
                        let _entered = streams.enter();
                        daemon.listeners.adopt(socket.into());
                    }
                    (Message::Refresh { zone }, _) => zones.push(zone),
                    _ => {}
                }
            }
            if !zones.is_empty() {
                tokio::spawn(async move { daemon.zones.transfer(zones, false).await });
            }
        });
    }

    pub(in crate::daemon) fn report(&self, error: &anyhow::Error) {
        let _ = self.0.send(&Message::Failed { why: one_line(error) }, None);
    }
}
