//! Finds the keys that the daemon would sign a zone with, and writes nothing.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, bail};
use config::{Config, Dnssec, Hsm};
use dnssec::{
    Algorithm, Dnskey, Key, KeyFolder, KeyResponse, KeySpec, Role, State, Time, Timing, Token,
    Tokens,
};
use rustix::fs::{Access, access};
use wire::Name;

pub(super) struct KeyFinder<'a> {
    config: &'a Config,
    now: Time,
    /// The daemon gives an empty state folder to its `user`, who may not be able to read it yet.
    is_state_empty: bool,
    folders: Mutex<HashMap<PathBuf, Arc<KeyFolder>>>,
    /// One for all zones, since a token remembers a wrong PIN and does not try it again.
    tokens: Vec<Arc<Token>>,
    /// Keys in memory that take the place of those that the daemon would generate.
    temporary_keys: Mutex<BTreeMap<Algorithm, Key>>,
}

impl<'a> KeyFinder<'a> {
    pub(super) fn new(config: &'a Config, now: Time) -> Self {
        let state = fs::read_dir(&config.server.state_dir);
        Self {
            config,
            now,
            is_state_empty: state.is_ok_and(|mut entries| entries.next().is_none()),
            folders: Mutex::default(),
            tokens: config.tokens(),
            temporary_keys: Mutex::default(),
        }
    }

    pub(super) fn keys(
        &self,
        apex: &Name,
        table: &Dnssec,
        is_source_signed: bool,
    ) -> anyhow::Result<Vec<Key>> {
        let path = self.config.key_dir(table);
        let is_in_state = path.starts_with(&self.config.server.state_dir);
        let tokens = Tokens::new(self.tokens.iter().cloned(), table.hsm_names());
        if !(is_in_state && self.is_state_empty) {
            let keys = self.folder(&path).load(apex, Some(&tokens))?;
            // A policy makes new keys for a zone that has gone insecure.
            let is_spent = |key: &Key| key.timing.state(self.now) == State::Deleted;
            if !keys.iter().all(|key| table.rules.policy.is_some() && is_spent(key)) {
                // A policy makes further keys in the zone's tokens.
                if table.rules.policy.is_some() {
                    self.log_in(table, &tokens)?;
                }
                return Ok(keys);
            }
        }
        let folder = path.display();
        if !table.generate {
            bail!(
                "{folder} has no key of it; run `zonecast key import` or `zonecast key generate`, or set generate = true"
            );
        } else if is_source_signed {
            bail!(
                "{folder} has no key of it, and none is generated for a source that is signed; \
                 copy its keys there, or run `zonecast key generate`"
            );
        }
        if !is_in_state {
            let existing = path.ancestors().find(|folder| folder.exists()).unwrap_or(&path);
            (access(existing, Access::WRITE_OK | Access::EXEC_OK).map_err(io::Error::from))
                .with_context(|| format!("cannot write a key in {folder}"))?;
        }
        self.log_in(table, &tokens)?;
        Ok(vec![self.temporary_key(table.algorithm)?])
    }

    fn log_in(&self, table: &Dnssec, tokens: &Tokens) -> anyhow::Result<()> {
        let is_used =
            |name: &&str| !table.rules.has_offline_ksk() || table.hsm.as_deref() == Some(name);
        let named = table
            .hsm_names()
            .filter(is_used)
            .filter_map(|it| tokens.get(it).zip(self.config.hsms.get(it)));
        for (token, Hsm { module, pin_file, .. }) in named {
            File::open(module).with_context(|| format!("cannot read {}", module.display()))?;
            // A path that names no file may be the PIN itself.
            File::open(pin_file).with_context(|| match pin_file.exists() {
                true => format!("cannot read {}", pin_file.display()),
                false => "cannot read the `pin-file`".into(),
            })?;
            token.log_in()?;
        }
        Ok(())
    }

    /// The response that the daemon would find for a zone whose KSK is offline.
    pub(super) fn response(&self, apex: &Name, table: &Dnssec) -> anyhow::Result<KeyResponse> {
        let path = self.folder(&self.config.key_dir(table)).response_file(apex);
        Ok(KeyResponse::read_stored(apex, &path)?)
    }

    /// The zone's keys that are or will be published. Their public files suffice.
    pub(super) fn public_keys(&self, apex: &Name, table: &Dnssec) -> Option<Vec<Dnskey>> {
        let keys = self.folder(&self.config.key_dir(table)).load(apex, None).ok()?;
        let live = keys.into_iter().filter(|key| key.timing.state(self.now) != State::Deleted);
        Some(live.map(|key| key.dnskey).collect())
    }

    pub(super) fn has_none(&self, apex: &Name, table: &Dnssec) -> bool {
        self.folder(&self.config.key_dir(table)).has_keys(apex).is_ok_and(|has_keys| !has_keys)
    }

    fn folder(&self, path: &Path) -> Arc<KeyFolder> {
        let mut folders = self.folders.lock().unwrap_or_else(PoisonError::into_inner);
        folders.entry(path.into()).or_insert_with(|| Arc::new(KeyFolder::new(path))).clone()
    }

    fn temporary_key(&self, algorithm: Algorithm) -> Result<Key, dnssec::Error> {
        let mut keys = self.temporary_keys.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(key) = keys.get(&algorithm) {
            return Ok(key.clone());
        }
        let timing = Timing::active_from(self.now);
        let spec = KeySpec { algorithm, bits: None, role: Role::Csk, timing, token: None };
        let key = Key::generate(Name::ROOT, spec)?;
        Ok(keys.entry(algorithm).or_insert(key).clone())
    }
}
