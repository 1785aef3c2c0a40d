//! The configuration: TOML files and flags in, checked and resolved plain data out.

mod access;
mod api;
mod bounded_read;
mod changed_keys;
mod command;
mod dnstap;
mod document;
mod flags;
mod location;
mod name_pattern;
mod named_lists;
mod peer;
mod permissions;
mod redact;
mod related_zones;
mod resolve;
mod reverse_name;
mod secrets;
mod server;
mod signing;
mod template;
#[cfg(test)]
mod tests;
mod token;
mod value;
mod view;
mod zone;

use std::collections::{BTreeMap, HashMap};
use std::path::{self, Path, PathBuf};
use std::sync::Arc;

use diagnostic::{Diagnostic, Diagnostics};
use wire::{NameBuf, ZoneName, tsig};

pub use self::access::{OwnName, UpdateClient, UpdateRule};
pub use self::api::{Alias, Api};
pub use self::changed_keys::changed_keys;
pub use self::command::Command;
pub use self::dnstap::{Dnstap, DnstapSink};
pub use self::flags::{Flags, TRIAL_PORT, user_control_socket};
pub use self::name_pattern::NamePattern;
pub use self::peer::{KeyPin, Peer, PeerTls};
pub use self::redact::{without_key_material, without_secrets};
pub use self::secrets::SecretFiles;
pub use self::server::{
    Hsm, Level, Log, LogFormat, Quic, Rrl, Server, Tls, TlsVersion, Xdp, XdpMode,
    parse_memory_budget,
};
pub use self::signing::{Dnssec, Salt};
pub use self::template::FileTemplate;
pub use self::token::{Token, Tokens};
pub use self::value::{Address, MaxShrink, Percent};
pub use self::zone::{Catalog, CatalogRole, ChildDs, SerialPolicy, ZoneSettings, ZonemdPolicy};

pub const SYSTEM_STATE_DIR: &str = "/var/lib/zonecast";
pub const SYSTEM_CONTROL_SOCKET: &str = "/run/zonecast/control.sock";

/// A checked config: every path is absolute, and every key, pattern and HSM that is named exists.
#[derive(Debug, Default)]
pub struct Config {
    /// The main file, if there is one.
    pub path: Option<PathBuf>,
    /// Of the text of its files.
    pub digest: u64,
    pub server: Server,
    pub log: Log,
    pub tls: Option<Tls>,
    pub quic: Option<Quic>,
    pub xdp: Option<Xdp>,
    pub dnstap: Option<Dnstap>,
    /// Absent if rate limiting is off.
    pub rrl: Option<Rrl>,
    pub api: Option<Api>,
    pub api_tokens: Tokens,
    /// The `default` policy, for the API's zones whose pattern has no `dnssec`.
    pub default_signing: ZoneSettings,
    pub alias: Option<Alias>,
    /// From `cookie-secret-file`.
    pub cookie_secrets: Option<answer::CookieSecrets>,
    pub keys: HashMap<NameBuf, Arc<tsig::Key>>,
    pub hsms: BTreeMap<String, Hsm>,
    pub patterns: BTreeMap<String, Arc<ZoneSettings>>,
    /// Absent without a `[[view]]`. A view's `notify` is in the settings of the zones that it shows.
    pub views: Option<Arc<answer::ViewSelector>>,
    pub sources: Vec<Source>,
    pub zones: Vec<Zone>,
}

/// A `[[zone]]`. Zones with equal settings share them.
#[derive(Clone, Debug, PartialEq)]
pub struct Zone {
    pub name: ZoneName,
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

impl Config {
    /// Reads a config for the daemon, which must have `listen`.
    pub fn load(path: &Path) -> Result<Self, Diagnostics> {
        Self::from_flags(&Flags { config: Some(path.into()), ..Flags::default() })
    }

    /// As [`Config::load`], for commands that need no `listen`.
    pub fn read(path: &Path) -> Result<Self, Diagnostics> {
        Self::read_with(path, SecretFiles::Read)
    }

    pub(crate) fn read_with(path: &Path, secret_files: SecretFiles) -> Result<Self, Diagnostics> {
        let path = absolute(path)?;
        let config = resolve::resolve(document::read(&path)?, secret_files)?;
        Ok(Self { path: Some(path), ..config })
    }

    /// As [`Config::read`], if the file at `path` held `text`. The files that `text` names, such as
    /// includes and secrets, are still read from the disk.
    pub fn from_text(path: &Path, text: &str) -> Result<Self, Diagnostics> {
        let path = absolute(path)?;
        let config = resolve::resolve(document::from_text(&path, text.into())?, SecretFiles::Read)?;
        Ok(Self { path: Some(path), ..config })
    }

    /// The settings of every `[[zone]]`, `[[source]]` and pattern, some of them many times.
    pub fn all_settings(&self) -> impl Iterator<Item = &ZoneSettings> {
        let zones = self.zones.iter().map(|zone| &zone.settings);
        let sources = self.sources.iter().map(|source| &source.settings);
        let of_api = self.api.iter().map(|_| &self.default_signing);
        zones.chain(sources).chain(self.patterns.values()).map(Arc::as_ref).chain(of_api)
    }

    /// The files that no source may publish, as they are on the disk now.
    pub fn private_files(&self) -> load::PrivateFiles {
        let zones = if self.sources.is_empty() { &[] } else { &*self.zones };
        let files = zones.iter().flat_map(|Zone { name, settings }| {
            let own =
                settings.file.iter().filter(|_| settings.is_private() || name.view().is_some());
            own.chain(settings.view_files.values()).map(|file| (name.name(), file.path(name)))
        });
        let private = files
            // An image names its zones itself, and may hold public ones too.
            .filter(|(_, path)| !load::is_image(path));
        load::PrivateFiles::new(
            private,
            zones.iter().filter(|it| it.name.view().is_none()).map(|zone| &*zone.name),
        )
    }

    /// The file that records every key step. A backup takes in the state folder's subfolders.
    pub fn key_log(&self) -> PathBuf {
        self.server.state_dir.join("key-log/steps.jsonl")
    }

    /// The folder of the TSIG keys that the API has made.
    pub fn tsig_key_dir(&self) -> PathBuf {
        self.server.state_dir.join("tsig-keys")
    }

    /// For `check`, and for the daemon's log.
    pub fn warnings(&self) -> impl Iterator<Item = Diagnostic> {
        self.iterations_warning()
            .into_iter()
            .chain(self.api_warnings())
            .chain(self.update_warnings())
            .chain(self.md5_warning())
            .chain(related_zones::unkept_ds_warnings(self))
    }

    fn md5_warning(&self) -> Option<Diagnostic> {
        let weak = self.keys.values().filter(|key| key.algorithm() == tsig::Algorithm::Md5);
        let name = weak.map(|key| key.name()).min_by(|a, b| a.canonical_cmp(b))?;
        let advice =
            "once its clients can use another, replace it with one from `zonecast key tsig`";
        Some(Diagnostic::warning(
            format!("the key `{name}` has hmac-md5, which is weak (RFC 8945 §6)"),
            advice,
        ))
    }

    /// One warning for the whole config, however many zones it concerns.
    fn iterations_warning(&self) -> Option<diagnostic::Diagnostic> {
        let tables = self.all_settings().filter_map(|settings| settings.dnssec.as_ref());
        let finding = tables.max_by_key(|table| table.iterations)?.policy().check_iterations()?;
        Some(diagnostic::Diagnostic::warning(finding.message, finding.advice))
    }

    fn api_warnings(&self) -> Vec<Diagnostic> {
        let Some(api) = &self.api else { return Vec::new() };
        let make = "make one with `zonecast key token NAME`";
        let exposed = api.exposed_address().map(|address| {
            let what =
                format!("the API listens on {address} without TLS, so tokens can be overheard");
            Diagnostic::warning(what, "set tls = true in [api], or listen on loopback")
        });
        let closed = (self.api_tokens.iter().next().is_none())
            .then(|| Diagnostic::warning("the API has no token, and refuses every request", make));
        let short =
            self.api_tokens.iter().filter(|it| it.has_short_secret).map(|it| &it.name).min();
        let short = short.map(|name| {
            Diagnostic::warning(
                format!("the secret of [token.{name}] is short enough to guess"),
                make,
            )
        });
        [exposed, closed, short].into_iter().flatten().collect()
    }

    /// One for each distinct name in `allow-update` that grants less than it seems to.
    fn update_warnings(&self) -> impl Iterator<Item = Diagnostic> {
        let rules = self.all_settings().flat_map(|settings| &*settings.allow_update);
        let mut seen = std::collections::HashSet::new();
        rules.flat_map(UpdateRule::doubtful_names).filter(move |it| seen.insert(it.message.clone()))
    }

    /// One for each `[hsm.NAME]`. No module is loaded until its token is used.
    pub fn tokens(&self) -> Vec<Arc<dnssec::Token>> {
        self.hsms.iter().map(|(name, hsm)| Arc::new(hsm.token(name))).collect()
    }

    /// The folder that holds the DNSSEC keys of zones with these settings.
    pub fn key_dir(&self, dnssec: &Dnssec) -> PathBuf {
        dnssec.key_dir.clone().unwrap_or_else(|| self.server.state_dir.join("keys"))
    }
}

/// The control socket that a config names. All other keys are ignored, so that a mistyped one, or a
/// secret that only the daemon may read, does not keep `ctl` from the daemon.
pub fn control_socket_of(path: &Path) -> Result<PathBuf, Diagnostics> {
    let socket = document::find_control_socket(&absolute(path)?)?;
    Ok(socket.unwrap_or_else(|| SYSTEM_CONTROL_SOCKET.into()))
}

fn absolute(path: &Path) -> Result<PathBuf, Diagnostic> {
    path::absolute(path).map_err(|error| Diagnostic::error(error.to_string(), "").in_file(path))
}
