//! Where DNSSEC keys come from: folders of key files, and PKCS#11 tokens.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use config::Hsm;
use dnssec::{Algorithm, Key, KeyFolder, KeySpec, Role, Timing, Token};
use parking_lot::Mutex;
use rayon::{ThreadPool, ThreadPoolBuilder};
use wire::Name;

use crate::error::ZoneError;

/// Where the keys of one zone are.
pub struct KeyLocation<'a> {
    pub zone: &'a Name,
    pub folder: &'a Path,
    /// The token's name in the config, and its table.
    pub hsm: Option<(&'a String, &'a Hsm)>,
}

pub trait KeyStore: Send + Sync {
    fn load(&self, at: &KeyLocation<'_>) -> Result<Vec<Key>, ZoneError>;
    /// Makes and stores a combined signing key.
    fn generate(
        &self,
        at: &KeyLocation<'_>,
        algorithm: Algorithm,
        timing: Timing,
    ) -> Result<Key, ZoneError>;
    /// The token's own threads, whose waiting holds up no other work.
    fn token_threads(&self, at: &KeyLocation<'_>) -> Result<Option<Arc<ThreadPool>>, ZoneError>;
    /// The folders in which a file has come, gone or been replaced since the last call.
    fn changed_folders(&self) -> Vec<PathBuf>;
}

/// The real key folders and tokens, each opened once for all the zones that share it.
#[derive(Default)]
pub(crate) struct KeyFolders {
    folders: Mutex<HashMap<PathBuf, WatchedFolder>>,
    tokens: Mutex<HashMap<String, OpenToken>>,
}

struct WatchedFolder {
    keys: Arc<KeyFolder>,
    modified: Option<SystemTime>,
}

#[derive(Clone)]
struct OpenToken {
    settings: Hsm,
    token: Arc<Token>,
    threads: Arc<ThreadPool>,
}

impl KeyStore for KeyFolders {
    fn load(&self, at: &KeyLocation<'_>) -> Result<Vec<Key>, ZoneError> {
        let token = self.token(at)?.map(|open| open.token);
        Ok(self.folder(at).load(at.zone, token.as_ref())?)
    }

    fn generate(
        &self,
        at: &KeyLocation<'_>,
        algorithm: Algorithm,
        timing: Timing,
    ) -> Result<Key, ZoneError> {
        let token = self.token(at)?.map(|open| open.token);
        let spec =
            KeySpec { algorithm, bits: None, role: Role::Csk, timing, token: token.as_ref() };
        let key = self.folder(at).generate(at.zone, spec)?;
        // A new folder that is gone again by the next poll must not look unchanged.
        if let Some(folder) = self.folders.lock().get_mut(at.folder) {
            folder.modified.get_or_insert(SystemTime::UNIX_EPOCH);
        }
        Ok(key)
    }

    fn token_threads(&self, at: &KeyLocation<'_>) -> Result<Option<Arc<ThreadPool>>, ZoneError> {
        Ok(self.token(at)?.map(|open| open.threads))
    }

    fn changed_folders(&self) -> Vec<PathBuf> {
        let mut folders = self.folders.lock();
        let changed = folders.iter_mut().filter_map(|(path, WatchedFolder { keys, modified })| {
            (std::mem::replace(modified, keys.modified()) != *modified).then(|| path.clone())
        });
        changed.collect()
    }
}

impl KeyFolders {
    fn folder(&self, at: &KeyLocation<'_>) -> Arc<KeyFolder> {
        let open = || {
            let keys = Arc::new(KeyFolder::new(at.folder));
            WatchedFolder { modified: keys.modified(), keys }
        };
        self.folders.lock().entry(at.folder.into()).or_insert_with(open).keys.clone()
    }

    fn token(&self, at: &KeyLocation<'_>) -> Result<Option<OpenToken>, ZoneError> {
        let Some((name, hsm)) = at.hsm else { return Ok(None) };
        let mut tokens = self.tokens.lock();
        if tokens.get(name).is_none_or(|open| open.settings != *hsm) {
            let threads =
                ThreadPoolBuilder::new().num_threads(hsm.threads).thread_name(|_| "hsm".into());
            let threads = threads.build().map(Arc::new).map_err(|error| {
                ZoneError::refused(format!("cannot start the HSM's threads: {error}"), "")
            })?;
            let open = OpenToken { settings: hsm.clone(), token: Arc::new(hsm.token()), threads };
            tokens.insert(name.clone(), open);
        }
        Ok(tokens.get(name).cloned())
    }
}
