//! The configuration: TOML files and flags in, checked and resolved plain data out.

mod access;
mod document;
mod problem;
mod resolve;
mod server;
mod signing;
mod template;
#[cfg(test)]
mod tests;
mod value;
mod zone;

use std::collections::{BTreeMap, HashMap};
use std::env;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;

use pipeline::{Diagnostic, Diagnostics};
use wire::{NameBuf, tsig};

pub use self::access::{NamePattern, UpdateRule};
pub use self::server::{Hsm, Level, Log, LogFormat, Rrl, Server, Tls};
pub use self::signing::{Dnssec, Salt};
pub use self::template::FileTemplate;
pub use self::value::{Address, Percent};
pub use self::zone::{Catalog, CatalogRole, Peer, PeerTls, SerialPolicy, ZoneSettings};

pub const SYSTEM_STATE_DIR: &str = "/var/lib/zonecast";
pub const SYSTEM_CONTROL_SOCKET: &str = "/run/zonecast/control.sock";
/// Where `serve` listens without a config. It needs no privilege.
pub const TRIAL_PORT: u16 = 5300;

/// Every path in it is absolute, and every key, pattern and HSM that it names exists.
#[derive(Debug, Default)]
pub struct Config {
    /// The main file, if there is one.
    pub path: Option<PathBuf>,
    pub server: Server,
    pub log: Log,
    pub tls: Option<Tls>,
    /// Absent if rate limiting is off.
    pub rrl: Option<Rrl>,
    /// From `cookie-secret-file`.
    pub cookie_secrets: Option<answer::CookieSecrets>,
    pub keys: HashMap<NameBuf, Arc<tsig::Key>>,
    pub hsms: BTreeMap<String, Hsm>,
    pub patterns: BTreeMap<String, Arc<ZoneSettings>>,
    pub sources: Vec<Source>,
    pub zones: Vec<Zone>,
}

/// A `[[zone]]`. Zones with equal settings share them.
#[derive(Clone, Debug, PartialEq)]
pub struct Zone {
    pub name: NameBuf,
    pub settings: Arc<ZoneSettings>,
}

/// A zone file, a folder of them, or an image: a `[[source]]`, or an argument of `serve`.
#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    pub path: PathBuf,
    /// What names the zones. A single file is named by its SOA unless this is `Given`.
    pub origin: SourceOrigin,
    /// Whether, in a folder, `$INCLUDE` must stay within the settings' `include_dirs`.
    pub confined: bool,
    pub settings: Arc<ZoneSettings>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum SourceOrigin {
    FileName,
    Soa,
    Given(NameBuf),
}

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
    /// Reads a config that is fit to serve from.
    pub fn load(path: &Path) -> Result<Self, Diagnostics> {
        Self::from_flags(&Flags { config: Some(path.into()), ..Flags::default() })
    }

    /// As [`Config::load`], for commands that need no `listen`.
    pub fn read(path: &Path) -> Result<Self, Diagnostics> {
        let path = absolute(path)?;
        let config = resolve::resolve(document::read(&path)?)?;
        Ok(Self { path: Some(path), ..config })
    }

    pub fn from_flags(flags: &Flags) -> Result<Self, Diagnostics> {
        let mut config = match &flags.config {
            Some(path) => Self::read(path)?,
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

    /// The folder that holds the DNSSEC keys of zones with these settings.
    pub fn key_dir(&self, dnssec: &Dnssec) -> PathBuf {
        dnssec.key_dir.clone().unwrap_or_else(|| self.server.state_dir.join("keys"))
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

/// The control socket that a config names. The `[server]` table alone is read where that is
/// enough, so that a slip further down, or a secret that only the daemon may read, is no hindrance.
pub fn control_socket_of(path: &Path) -> Result<PathBuf, Diagnostics> {
    let from_table = || {
        let lines = BufReader::new(File::open(path).ok()?).lines().map_while(Result::ok);
        let body = lines.skip_while(|line| line.trim() != "[server]").skip(1);
        let body: Vec<_> = body.take_while(|line| !line.trim_start().starts_with('[')).collect();
        let table: toml::Table = toml::from_str(&body.join("\n")).ok()?;
        match table.get("control-socket") {
            Some(socket) => Some(path.parent()?.join(socket.as_str()?)),
            None => (!table.is_empty()).then(|| SYSTEM_CONTROL_SOCKET.into()),
        }
    };
    from_table().map_or_else(|| Ok(Config::read(path)?.server.control_socket), Ok)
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

fn absolute(path: &Path) -> Result<PathBuf, Diagnostic> {
    path::absolute(path).map_err(|error| Diagnostic::error(error.to_string(), "").in_file(path))
}
