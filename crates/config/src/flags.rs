//! The flags of `serve` that override a config, and the defaults for running without one.

use std::env;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use diagnostic::{Diagnostic, Diagnostics};
use wire::NameBuf;

use crate::{Config, SecretFiles, Server, Source, SourceOrigin, ZoneSettings, absolute};

/// Where `serve` listens without a config. It needs no privilege.
pub const TRIAL_PORT: u16 = 5300;

/// The command line of `serve`, which overrides the files.
#[derive(Clone, Debug, Default)]
pub struct Flags {
    pub config: Option<PathBuf>,
    pub sources: Vec<PathBuf>,
    pub origin: Option<NameBuf>,
    pub include_base: Option<PathBuf>,
    pub listen: Vec<SocketAddr>,
    pub state_dir: Option<PathBuf>,
    pub control_socket: Option<PathBuf>,
    pub workers: Option<NonZeroUsize>,
}

impl Config {
    pub fn from_flags(flags: &Flags) -> Result<Self, Diagnostics> {
        Self::from_flags_with(flags, SecretFiles::Read)
    }

    pub fn from_flags_with(flags: &Flags, secret_files: SecretFiles) -> Result<Self, Diagnostics> {
        let mut config = match &flags.config {
            Some(path) => Self::read_with(path, secret_files)?,
            None => Self::for_trial(flags)?,
        };
        config.apply(flags)?;
        match &config.path {
            Some(path) if config.server.listen.is_empty() => {
                let advice = r#"under [server], add listen = ["0.0.0.0:53", "[::]:53"]"#;
                Err(Diagnostic::error("the config gives no `listen`", advice).in_file(path).into())
            }
            _ => Ok(config),
        }
    }

    fn for_trial(flags: &Flags) -> Result<Self, Diagnostic> {
        let state_dir = flags.state_dir.clone().or_else(user_state_dir).ok_or_else(|| {
            Diagnostic::error("there is no home folder to keep the state in", "give --state-dir")
        })?;
        let state_dir = absolute(&state_dir)?;
        let server = Server {
            listen: vec![
                (Ipv4Addr::LOCALHOST, TRIAL_PORT).into(),
                (Ipv6Addr::LOCALHOST, TRIAL_PORT).into(),
            ],
            control_socket: user_control_socket().unwrap_or_else(|| state_dir.join("control.sock")),
            state_dir,
            ..Server::default()
        };
        Ok(Self { server, ..Self::default() })
    }

    fn apply(&mut self, flags: &Flags) -> Result<(), Diagnostic> {
        let server = &mut self.server;
        if !flags.listen.is_empty() {
            server.listen.clone_from(&flags.listen);
        }
        if let Some(path) = &flags.state_dir {
            server.state_dir = absolute(path)?;
        }
        if let Some(path) = &flags.control_socket {
            server.control_socket = absolute(path)?;
        }
        server.workers = flags.workers.or(server.workers);
        let include_base = flags.include_base.as_deref().map(absolute).transpose()?;
        let settings = Arc::new(ZoneSettings { include_base, ..ZoneSettings::default() });
        for path in &flags.sources {
            self.sources.push(Source {
                path: absolute(path)?,
                origin: flags.origin.clone().map_or(SourceOrigin::Soa, SourceOrigin::Given),
                confined: false,
                settings: settings.clone(),
            });
        }
        Ok(())
    }
}

/// Where a daemon without a config has its control socket.
pub fn user_control_socket() -> Option<PathBuf> {
    Some(xdg_dir("XDG_RUNTIME_DIR").or_else(user_state_dir)?.join("control.sock"))
}

fn user_state_dir() -> Option<PathBuf> {
    xdg_dir("XDG_STATE_HOME").or_else(|| Some(env::home_dir()?.join(".local/state/zonecast")))
}

/// The XDG specification has relative values ignored.
fn xdg_dir(variable: &str) -> Option<PathBuf> {
    let base = PathBuf::from(env::var_os(variable)?);
    base.is_absolute().then(|| base.join("zonecast"))
}
