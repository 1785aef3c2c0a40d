//! The settings that only a restart can change, since they are used to bind sockets and to give
//! up root.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use config::{Api, Config, Tokens, Xdp};

/// The field names are part of the upgrade protocol.
#[derive(Serialize, Deserialize)]
pub(crate) struct StartupSettings {
    listen: Vec<SocketAddr>,
    workers: Option<NonZeroUsize>,
    state_dir: PathBuf,
    control_socket: PathBuf,
    metrics: Option<SocketAddr>,
    user: Option<String>,
    tls_listen: Vec<SocketAddr>,
    xdp: Option<Xdp>,
    #[serde(default)]
    api_listen: Vec<SocketAddr>,
    #[serde(default)]
    quic_listen: Vec<SocketAddr>,
}

impl StartupSettings {
    pub(crate) fn of(config: &Config) -> Self {
        let server = config.server.clone();
        Self {
            listen: server.listen,
            workers: server.workers,
            state_dir: server.state_dir,
            control_socket: server.control_socket,
            metrics: server.metrics,
            user: server.user,
            tls_listen: config.tls.as_ref().map(|tls| tls.listen.clone()).unwrap_or_default(),
            xdp: config.xdp.clone(),
            quic_listen: config.quic.as_ref().map(|quic| quic.listen.clone()).unwrap_or_default(),
            api_listen: config.api.as_ref().map(|api| api.listen.clone()).unwrap_or_default(),
        }
    }

    /// Puts these values into `config`, and names those that differed.
    pub(crate) fn apply_to(self, config: &mut Config) -> Vec<String> {
        let server = &mut config.server;
        let changed = [
            keep("server.listen", &mut server.listen, self.listen),
            keep("server.workers", &mut server.workers, self.workers),
            keep("server.state-dir", &mut server.state_dir, self.state_dir),
            keep("server.control-socket", &mut server.control_socket, self.control_socket),
            keep("server.metrics", &mut server.metrics, self.metrics),
            keep("server.user", &mut server.user, self.user),
            keep("xdp", &mut config.xdp, self.xdp),
            config
                .quic
                .as_mut()
                .and_then(|quic| keep("quic.listen", &mut quic.listen, self.quic_listen)),
            config
                .tls
                .as_mut()
                .and_then(|tls| keep("tls.listen", &mut tls.listen, self.tls_listen)),
            config
                .api
                .as_mut()
                .and_then(|api| keep("api.listen", &mut api.listen, self.api_listen)),
        ];
        changed.into_iter().flatten().collect()
    }
}

/// Undoes in `new` the changes that need a restart, and names them.
pub(super) fn keep_running_values(new: &mut Config, running: &Config) -> Vec<String> {
    let mut changed = StartupSettings::of(running).apply_to(new);
    changed.extend(keep("log.format", &mut new.log.format, running.log.format));
    if new.tls.is_none() && running.tls.as_ref().is_some_and(|tls| !tls.listen.is_empty()) {
        changed.extend(keep("tls.listen", &mut new.tls, running.tls.clone()));
    }
    if new.quic.is_none() && running.quic.as_ref().is_some_and(|quic| !quic.listen.is_empty()) {
        changed.extend(keep("quic.listen", &mut new.quic, running.quic.clone()));
        new.tls = new.tls.take().or(running.tls.clone());
    }
    if new.api.is_none() && running.api.as_ref().is_some_and(|api| !api.listen.is_empty()) {
        // Its sockets stay open until the restart, and admit nobody.
        new.api_tokens = Tokens::default();
        let api = running.api.clone().map(|api| Api { tls: api.tls && new.tls.is_some(), ..api });
        changed.extend(keep("api.listen", &mut new.api, api));
    }
    changed
}

/// Puts the running value back, and gives the setting's name if that was a change.
fn keep<T: PartialEq>(name: &str, setting: &mut T, running: T) -> Option<String> {
    (std::mem::replace(setting, running) != *setting).then(|| name.into())
}
