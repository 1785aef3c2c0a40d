//! Finds a zone's DNSSEC keys and signing settings, from flags or a config.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail};
use config::{Config, Dnssec, Server, ZoneSettings};
use dnssec::{Key, KeyFolder, KeySpec, Token};
use wire::Name;

use crate::terminal::Failure;

#[derive(clap::Args)]
pub(crate) struct KeyArgs {
    /// The folder of the K*.key and K*.private files
    #[arg(long, value_name = "DIR", required_unless_present = "config")]
    key_dir: Option<PathBuf>,
    /// Take the folder, the HSM and the defaults from the zone's dnssec table
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Take the dnssec table from this pattern, for a zone that has no [[zone]]
    #[arg(long, value_name = "NAME", requires = "config")]
    pattern: Option<String>,
    /// Use this [hsm.NAME] of the config
    #[arg(long, value_name = "NAME", requires = "config")]
    hsm: Option<String>,
}

pub(crate) struct ZoneKeys {
    pub(crate) folder: KeyFolder,
    pub(crate) table: Dnssec,
    pub(crate) token: Option<Arc<Token>>,
    /// How many threads the token is worth.
    pub(crate) token_threads: Option<usize>,
    pub(crate) settings: ZoneSettings,
    /// Absent without a config.
    pub(crate) key_log: Option<PathBuf>,
    server: Server,
}

impl KeyArgs {
    pub(crate) fn open(&self, zone: &Name) -> anyhow::Result<ZoneKeys> {
        let config = self.config.as_deref().map(Config::read).transpose()?.unwrap_or_default();
        let settings = self.settings(&config, zone)?;
        let mut table =
            settings.and_then(|zone| zone.dnssec.as_deref()).cloned().unwrap_or_default();
        table.key_dir = self.key_dir.clone().or(table.key_dir);
        table.hsm = self.hsm.clone().or(table.hsm);
        let hsm =
            |name| config.hsms.get(name).with_context(|| format!("the config has no [hsm.{name}]"));
        let hsm = table.hsm.as_ref().map(hsm).transpose()?;
        Ok(ZoneKeys {
            folder: KeyFolder::new(config.key_dir(&table)),
            token: hsm.map(|hsm| Arc::new(hsm.token())),
            token_threads: hsm.map(|hsm| hsm.threads),
            settings: settings.cloned().unwrap_or_default(),
            key_log: config.path.as_ref().map(|_| config.key_log()),
            table,
            server: config.server,
        })
    }

    fn settings<'a>(
        &self,
        config: &'a Config,
        zone: &Name,
    ) -> anyhow::Result<Option<&'a ZoneSettings>> {
        if let Some(name) = &self.pattern {
            let pattern = config.patterns.get(name);
            return Ok(Some(
                pattern.with_context(|| format!("the config has no [pattern.{name}]"))?,
            ));
        }
        if let Some(configured) = config.zones.iter().find(|configured| *configured.name == *zone) {
            return Ok(Some(&configured.settings));
        }
        let sources = config.sources.iter().map(|source| &source.settings);
        let mut signing =
            sources.chain(config.patterns.values()).filter(|zone| zone.dnssec.is_some());
        let first = signing.next();
        if signing.any(|other| first.is_some_and(|first| first.dnssec != other.dnssec)) {
            let problem = "has no [[zone]], and the config has several dnssec tables";
            bail!(Failure::Usage(format!("`{zone}` {problem}; choose one with --pattern")));
        }
        Ok(first.map(Arc::as_ref))
    }
}

impl ZoneKeys {
    /// Absent without a config.
    pub(crate) fn control_socket(&self) -> Option<&Path> {
        self.key_log.as_ref().map(|_| &*self.server.control_socket)
    }

    /// Makes a key that the config's daemon can read.
    pub(crate) fn generate(&self, zone: &Name, spec: KeySpec<'_>) -> anyhow::Result<Key> {
        let folder = self.folder.path();
        server::daemon::make_folder_for_user(&self.server, folder)
            .with_context(|| format!("cannot make {}", folder.display()))?;
        Ok(self.folder.generate(zone, spec)?)
    }

    /// The zone's keys, of which there must be one at least.
    pub(crate) fn keys(&self, zone: &Name) -> anyhow::Result<Vec<Key>> {
        let keys = self.folder.load(zone, self.token.as_ref())?;
        if keys.is_empty() {
            let folder = self.folder.path().display();
            bail!("{folder} has no key of `{zone}`; make one with `zonecast key generate`");
        }
        Ok(keys)
    }
}
