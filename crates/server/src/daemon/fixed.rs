//! The settings that only a restart can change, since they were used up in binding sockets and
//! giving up root.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use config::Config;

#[derive(Serialize, Deserialize)]
pub(super) struct Fixed {
    listen: Vec<SocketAddr>,
    workers: Option<NonZeroUsize>,
    state_dir: PathBuf,
    control_socket: PathBuf,
    metrics: Option<SocketAddr>,
    user: Option<String>,
    tls_listen: Vec<SocketAddr>,
}

impl Fixed {
    pub(super) fn of(config: &Config) -> Self {
        let server = config.server.clone();
        Self {
            listen: server.listen,
            workers: server.workers,
            state_dir: server.state_dir,
            control_socket: server.control_socket,
            metrics: server.metrics,
            user: server.user,
            tls_listen: config.tls.as_ref().map(|tls| tls.listen.clone()).unwrap_or_default(),
        }
    }

    /// Puts these values into `config`, and names those that differed.
    pub(super) fn impose(self, config: &mut Config) -> Vec<String> {
        let server = &mut config.server;
        let changed = [
            keep("server.listen", &mut server.listen, self.listen),
            keep("server.workers", &mut server.workers, self.workers),
            keep("server.state-dir", &mut server.state_dir, self.state_dir),
            keep("server.control-socket", &mut server.control_socket, self.control_socket),
            keep("server.metrics", &mut server.metrics, self.metrics),
            keep("server.user", &mut server.user, self.user),
            config
                .tls
                .as_mut()
                .and_then(|tls| keep("tls.listen", &mut tls.listen, self.tls_listen)),
        ];
        changed.into_iter().flatten().collect()
    }
}

/// Puts the running value back, and gives the setting's name if that was a change.
pub(super) fn keep<T: PartialEq>(name: &str, setting: &mut T, running: T) -> Option<String> {
    (std::mem::replace(setting, running) != *setting).then(|| name.into())
}
