//! Finds a zone's DNSSEC keys and signing settings, from flags or a config.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail};
use config::{Config, Dnssec, Hsm, Server, ZoneSettings};
use dnssec::{Denial, Key, KeyFolder, KeySpec, Role, Signer, Token, Tokens};
use wire::{Name, ZoneName};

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
    /// Make the key in this [hsm.NAME], and look there for keys that name no token
    #[arg(long, value_name = "NAME", requires = "config")]
    hsm: Option<String>,
}

pub(crate) struct ZoneKeys {
    pub(crate) folder: KeyFolder,
    pub(crate) table: Dnssec,
    pub(crate) tokens: Tokens,
    hsms: BTreeMap<String, Hsm>,
    /// From `--hsm`.
    chosen_hsm: Option<String>,
    pub(crate) settings: ZoneSettings,
    /// Absent without a config.
    pub(crate) key_log: Option<PathBuf>,
    server: Server,
}

impl KeyArgs {
    pub(crate) fn open(&self, zone: &Name) -> anyhow::Result<ZoneKeys> {
        let config = self.read_config()?;
        self.open_in(&config, config.tokens(), zone)
    }

    pub(crate) fn read_config(&self) -> anyhow::Result<Config> {
        Ok(self.config.as_deref().map(Config::read).transpose()?.unwrap_or_default())
    }

    /// For many zones, which share the config and the logins to its `tokens`.
    pub(crate) fn open_in(
        &self,
        config: &Config,
        tokens: Vec<Arc<Token>>,
        zone: &Name,
    ) -> anyhow::Result<ZoneKeys> {
        let settings = self.settings(config, zone)?;
        let mut table =
            settings.and_then(|zone| zone.dnssec.as_deref()).cloned().unwrap_or_default();
        table.key_dir = self.key_dir.clone().or(table.key_dir);
        if let Some(name) = self.hsm.as_ref().filter(|&name| !config.hsms.contains_key(name)) {
            bail!("the config has no [hsm.{name}]");
        }
        let named = self.hsm.as_deref().into_iter().chain(table.hsm_names());
        Ok(ZoneKeys {
            folder: KeyFolder::new(config.key_dir(&table)),
            tokens: Tokens::new(tokens, named),
            chosen_hsm: self.hsm.clone(),
            settings: settings.cloned().unwrap_or_default(),
            key_log: config.path.as_ref().map(|_| config.key_log()),
            table,
            hsms: config.hsms.clone(),
            server: config.server.clone(),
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
        // Views may each have a zone of this name.
        let named = Vec::from_iter(config.zones.iter().filter(|it| *it.name == *zone));
        let folder = |it: &config::Zone| Some(config.key_dir(it.settings.dnssec.as_ref()?));
        let signed = Vec::from_iter(named.iter().filter(|it| folder(it).is_some()));
        let given = self.key_dir.as_deref().map(std::path::absolute).transpose()?;
        let chosen = signed.iter().copied().find(|it| folder(it) == given);
        if chosen.is_none() && signed.len() > 1 {
            bail!(Failure::Usage(format!(
                "several views sign a zone named `{zone}`; choose one with --key-dir"
            )));
        }
        if let Some(configured) = chosen.or(signed.first().copied()).or(named.first()) {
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
    /// The name under which the daemon knows the zone.
    pub(crate) fn zone_name(&self, apex: &Name) -> ZoneName {
        ZoneName::new(apex, self.settings.only_in.first().cloned())
    }

    /// Absent without a config.
    pub(crate) fn control_socket(&self) -> Option<&Path> {
        self.key_log.as_ref().map(|_| &*self.server.control_socket)
    }

    /// The token in which a key of this role is made.
    pub(crate) fn token_for(&self, role: Role) -> Option<&Arc<Token>> {
        self.tokens.get(self.chosen_hsm.as_ref().or(self.table.hsm_for(role))?)
    }

    /// How many threads the token is worth that signs the zone's data.
    pub(crate) fn token_threads(&self, signer: &Signer) -> Option<usize> {
        Some(self.hsms.get(signer.data_token()?.name())?.threads)
    }

    pub(crate) fn load(&self, zone: &Name) -> Result<Vec<Key>, dnssec::Error> {
        self.folder.load(zone, Some(&self.tokens))
    }

    /// Makes a key that the config's daemon can read.
    pub(crate) fn generate(&self, zone: &Name, spec: KeySpec<'_>) -> anyhow::Result<Key> {
        if spec.token.is_some() && spec.role != Role::Ksk && self.table.denial == Denial::Compact {
            bail!(
                "`{zone}` has compact denial, which is too slow with an HSM; only its KSK may be in one"
            );
        }
        self.make_folder()?;
        Ok(self.folder.generate(zone, spec)?)
    }

    /// Makes the key folder so that the config's daemon can read it.
    pub(crate) fn make_folder(&self) -> anyhow::Result<()> {
        let folder = self.folder.path();
        server::daemon::make_folder_for_user(&self.server, folder)
            .with_context(|| format!("cannot make {}", folder.display()))
    }

    /// The zone's keys, of which there must be one at least.
    pub(crate) fn keys(&self, zone: &Name) -> anyhow::Result<Vec<Key>> {
        let keys = self.load(zone)?;
        if keys.is_empty() {
            let folder = self.folder.path().display();
            bail!("{folder} has no key of `{zone}`; make one with `zonecast key generate`");
        }
        Ok(keys)
    }
}
