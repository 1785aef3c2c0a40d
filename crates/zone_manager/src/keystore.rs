//! Where DNSSEC keys come from: folders of key files, and PKCS#11 tokens.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use config::Hsm;
use dnssec::{
    ChangedZones, FolderWatcher, Key, KeyFolder, KeyResponse, KeySpec, NewKey, PreviousSigner,
    Timing, Token, Tokens,
};
use parking_lot::{Mutex, RwLock};
use rayon::{ThreadPool, ThreadPoolBuilder};
use wire::Name;

use crate::error::ZoneError;
use crate::key_log::{KeyLog, LoggedStep};
use crate::key_responses::KeyResponses;
use crate::tsig_store::{self, TsigKey};

/// Where the keys of one zone are.
pub struct KeyLocation<'a> {
    pub zone: &'a Name,
    pub folder: &'a Path,
    /// Every token of the config, since a key's `Label` may name any.
    pub hsms: &'a BTreeMap<String, Hsm>,
    /// The name of the token that makes a key, or whose threads are wanted. A key whose `Label`
    /// names no token is looked for there, and then in `ksk_hsm`.
    pub hsm: Option<&'a str>,
    pub ksk_hsm: Option<&'a str>,
}

pub struct ChangedFolder {
    pub path: PathBuf,
    pub zones: ChangedZones,
}

pub trait KeyStore: Send + Sync {
    fn load(&self, at: &KeyLocation<'_>) -> Result<Vec<Key>, ZoneError>;
    /// What an offline KSK has signed for the zone, which may be nothing.
    fn load_response(&self, _: &KeyLocation<'_>) -> Result<KeyResponse, ZoneError> {
        Ok(KeyResponse::default())
    }
    /// What `key import` has recorded. A store that it cannot write to has nothing.
    fn previous_signer(&self, _: &KeyLocation<'_>) -> Result<Option<PreviousSigner>, ZoneError> {
        Ok(None)
    }
    /// Makes a key with none of the `taken` tags, in the location's token if it has one.
    fn generate(
        &self,
        at: &KeyLocation<'_>,
        spec: KeySpec<'_>,
        taken: &[u16],
    ) -> Result<NewKey, ZoneError>;
    /// Stores all of the keys durably, or none.
    fn store(&self, folder: &Path, keys: &[&NewKey]) -> Result<(), ZoneError>;
    fn set_timing(&self, at: &KeyLocation<'_>, key: &Key, timing: Timing) -> Result<(), ZoneError>;
    fn retire_state_file(&self, at: &KeyLocation<'_>, key: &Key) -> Result<(), ZoneError>;
    /// Puts all of the zone's keys where no later zone of that name finds them, and gives their files.
    fn retire_all(&self, at: &KeyLocation<'_>) -> Result<Vec<PathBuf>, ZoneError>;
    /// Undoes [`Self::retire_all`].
    fn reinstate(&self, _: &KeyLocation<'_>, _files: &[PathBuf]) -> Result<(), ZoneError> {
        Ok(())
    }
    /// A key's secret in BIND's format, unless it cannot leave the store.
    fn private_text(&self, _: &KeyLocation<'_>, _: &Key) -> Result<Option<String>, ZoneError> {
        Ok(None)
    }
    fn tsig_keys(&self, _folder: &Path) -> Result<Vec<TsigKey>, ZoneError> {
        Ok(Vec::new())
    }
    /// Stores the TSIG key of this name durably, or without one removes it.
    fn set_tsig_key(&self, _folder: &Path, _: &Name, _: Option<&TsigKey>) -> Result<(), ZoneError> {
        Err(ZoneError::NotAllowed("this store keeps no TSIG keys"))
    }
    fn append_to_log(&self, path: &Path, steps: &[LoggedStep]) -> Result<(), ZoneError>;
    fn sync_log(&self) -> Result<(), ZoneError>;
    /// The token's own threads, whose waiting holds up no other work.
    fn token_threads(&self, at: &KeyLocation<'_>) -> Result<Option<Arc<ThreadPool>>, ZoneError>;
    /// The folders in which someone else has changed a key file since the last call. For a reload,
    /// also those in which a change could have gone unseen.
    fn changed_folders(&self, is_reload: bool) -> Vec<ChangedFolder>;
}

/// The real key folders and tokens, each opened once for all the zones that share it.
#[derive(Default)]
pub(crate) struct KeyFolders {
    folders: RwLock<HashMap<PathBuf, Arc<KeyFolder>>>,
    watcher: OnceLock<Option<Arc<FolderWatcher>>>,
    tokens: Mutex<HashMap<String, OpenToken>>,
    log: KeyLog,
    responses: KeyResponses,
}

struct OpenToken {
    settings: Hsm,
    token: Arc<Token>,
    /// Started when the token first signs a zone's data.
    threads: Option<Arc<ThreadPool>>,
}

impl KeyStore for KeyFolders {
    fn load(&self, at: &KeyLocation<'_>) -> Result<Vec<Key>, ZoneError> {
        Ok(self.folder(at.folder).load(at.zone, Some(&self.tokens(at)))?)
    }

    fn generate(
        &self,
        at: &KeyLocation<'_>,
        spec: KeySpec<'_>,
        taken: &[u16],
    ) -> Result<NewKey, ZoneError> {
        let tokens = self.tokens(at);
        let missing = |name| plain(format!("the config has no [hsm.{name}]"));
        let token = at.hsm.map(|name| tokens.get(name).ok_or_else(|| missing(name))).transpose()?;
        let spec = KeySpec { token, ..spec };
        Ok(NewKey::generate(at.zone, spec, |tag| taken.contains(&tag))?)
    }

    fn load_response(&self, at: &KeyLocation<'_>) -> Result<KeyResponse, ZoneError> {
        self.responses.load(at.zone, &self.folder(at.folder).response_file(at.zone))
    }

    fn previous_signer(&self, at: &KeyLocation<'_>) -> Result<Option<PreviousSigner>, ZoneError> {
        Ok(self.folder(at.folder).previous_signer(at.zone)?)
    }

    fn store(&self, folder: &Path, keys: &[&NewKey]) -> Result<(), ZoneError> {
        Ok(self.folder(folder).store(keys)?)
    }

    fn set_timing(&self, at: &KeyLocation<'_>, key: &Key, timing: Timing) -> Result<(), ZoneError> {
        self.folder(at.folder).set_timing(at.zone, key, timing).map_err(plain)
    }

    fn retire_state_file(&self, at: &KeyLocation<'_>, key: &Key) -> Result<(), ZoneError> {
        self.folder(at.folder).retire_state_file(at.zone, key).map_err(plain)
    }

    fn reinstate(&self, at: &KeyLocation<'_>, files: &[PathBuf]) -> Result<(), ZoneError> {
        self.folder(at.folder).import(files).map_err(plain)
    }

    fn retire_all(&self, at: &KeyLocation<'_>) -> Result<Vec<PathBuf>, ZoneError> {
        self.folder(at.folder).retire_all(at.zone).map_err(|it| ZoneError::GivenUp(it.to_string()))
    }

    fn private_text(&self, at: &KeyLocation<'_>, key: &Key) -> Result<Option<String>, ZoneError> {
        self.folder(at.folder).private_text(at.zone, key).map_err(plain)
    }

    fn tsig_keys(&self, folder: &Path) -> Result<Vec<TsigKey>, ZoneError> {
        tsig_store::read_all(folder).map_err(|error| {
            let what = format!("cannot read the TSIG keys in {}: {error}", folder.display());
            ZoneError::refused(what, "restore them from a backup")
        })
    }

    fn set_tsig_key(
        &self,
        folder: &Path,
        name: &Name,
        key: Option<&TsigKey>,
    ) -> Result<(), ZoneError> {
        tsig_store::write(folder, name, key)
            .map_err(|error| ZoneError::GivenUp(format!("cannot store the key: {error}")))
    }

    fn append_to_log(&self, path: &Path, steps: &[LoggedStep]) -> Result<(), ZoneError> {
        self.log.append(path, steps).map_err(|error| plain(format!("{}: {error}", path.display())))
    }

    fn sync_log(&self) -> Result<(), ZoneError> {
        self.log.sync().map_err(plain)
    }

    fn token_threads(&self, at: &KeyLocation<'_>) -> Result<Option<Arc<ThreadPool>>, ZoneError> {
        let Some((name, hsm)) = at.hsm.and_then(|name| at.hsms.get_key_value(name)) else {
            return Ok(None);
        };
        self.with_token(name, hsm, |open| {
            if open.threads.is_none() {
                let pool = ThreadPoolBuilder::new().num_threads(hsm.threads);
                let pool = pool.thread_name(|_| "hsm".into()).build();
                let failed = |error| plain(format!("cannot start the HSM's threads: {error}"));
                open.threads = Some(Arc::new(pool.map_err(failed)?));
            }
            Ok(open.threads.clone())
        })
    }

    fn changed_folders(&self, is_reload: bool) -> Vec<ChangedFolder> {
        self.watcher.get().into_iter().flatten().for_each(|watcher| watcher.read_events());
        let folders = Vec::from_iter(self.folders.read().values().cloned());
        let changed = folders.iter().filter_map(|folder| {
            let zones = folder.take_changes(is_reload)?;
            Some(ChangedFolder { path: folder.path().into(), zones })
        });
        changed.collect()
    }
}

impl KeyFolders {
    fn folder(&self, path: &Path) -> Arc<KeyFolder> {
        if let Some(folder) = self.folders.read().get(path) {
            return folder.clone();
        }
        let watcher = self.watcher.get_or_init(|| {
            let warn = |error: &_| {
                tracing::warn!("cannot use inotify, so a changed key folder is read whole: {error}")
            };
            FolderWatcher::new().inspect_err(warn).ok()
        });
        let open = || Arc::new(KeyFolder::watched(path, watcher.clone()));
        self.folders.write().entry(path.into()).or_insert_with(open).clone()
    }

    fn tokens(&self, at: &KeyLocation<'_>) -> Tokens {
        let all =
            at.hsms.iter().map(|(name, hsm)| self.with_token(name, hsm, |it| it.token.clone()));
        Tokens::new(all, at.hsm.into_iter().chain(at.ksk_hsm))
    }

    fn with_token<T>(&self, name: &str, hsm: &Hsm, work: impl FnOnce(&mut OpenToken) -> T) -> T {
        let mut tokens = self.tokens.lock();
        if let Some(open) = tokens.get_mut(name).filter(|open| open.settings == *hsm) {
            return work(open);
        }
        let open =
            OpenToken { settings: hsm.clone(), token: Arc::new(hsm.token(name)), threads: None };
        work(tokens.entry(name.into()).insert_entry(open).get_mut())
    }
}

fn plain(error: impl ToString) -> ZoneError {
    ZoneError::refused(error.to_string(), "")
}
