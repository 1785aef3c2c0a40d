//! A PKCS#11 library, which has one state in a process however many of its tokens are used.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cryptoki::context::{CInitializeArgs, CInitializeFlags, Pkcs11};
use cryptoki::error::{Error as Pkcs11Error, RvError};
use parking_lot::{Mutex, RwLock};

use super::CALL_LIMIT;
use super::deadline::{Deadline, Workers};
use super::failure::{Failure, Outcome};
use super::sessions::SessionPool;

/// A restart costs the module's other tokens their sessions, so a lost token gets one this seldom.
const SHARED_RESTART_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Module {
    path: PathBuf,
    /// Held for reading during every call to a token, so that a restart interrupts none.
    pub(super) library: RwLock<Library>,
    last_restart: Mutex<Option<Instant>>,
    /// By label. They outlast a `Token`, so that a new config does not forget a stuck call.
    tokens: Mutex<HashMap<String, Arc<TokenState>>>,
}

#[derive(Default)]
pub(super) struct Library {
    pub(super) context: Option<Pkcs11>,
    pub(super) starts: u64,
}

#[derive(Default)]
pub(super) struct TokenState {
    pub(super) workers: Workers,
    pub(super) sessions: SessionPool,
}

impl Module {
    pub(super) fn at(path: &Path) -> Arc<Self> {
        static MODULES: Mutex<BTreeMap<PathBuf, Arc<Module>>> = Mutex::new(BTreeMap::new());
        let path = path.canonicalize().unwrap_or_else(|_| path.into());
        let new = Self { path: path.clone(), ..Self::default() };
        MODULES.lock().entry(path).or_insert(Arc::new(new)).clone()
    }

    pub(super) fn token(&self, label: &str) -> Arc<TokenState> {
        self.tokens.lock().entry(label.into()).or_default().clone()
    }

    /// Restarts the library to look for the token `label`, unless that would too often disturb others.
    pub(super) fn restart_for(&self, label: &str, starts: u64, deadline: &Deadline) -> Outcome<()> {
        let is_shared =
            self.tokens.lock().iter().any(|(other, it)| other != label && !it.sessions.is_empty());
        let is_recent = |at: Instant| at.elapsed() < SHARED_RESTART_INTERVAL;
        if is_shared && self.last_restart.lock().is_some_and(is_recent) {
            return Ok(());
        }
        self.restart(starts, deadline)
    }

    /// Initialises the library anew, unless another thread has since it was seen with `starts`.
    pub(super) fn restart(&self, starts: u64, deadline: &Deadline) -> Outcome<()> {
        deadline.renew()?;
        *self.last_restart.lock() = Some(Instant::now());
        // A stuck call holds the lock, and waiting for it would stop the module's other tokens.
        let Some(mut library) = self.library.try_write_for(CALL_LIMIT / 2) else { return Ok(()) };
        deadline.renew()?;
        if library.starts != starts {
            return Ok(());
        }
        let tokens: Vec<_> = self.tokens.lock().values().cloned().collect();
        tokens.iter().for_each(|token| token.sessions.close_idle());
        let context = match library.context.take() {
            Some(context) => {
                // A module that has lost its device may fail to end, and still start again.
                let _ = context.clone().finalize();
                context
            }
            None => Pkcs11::new(&self.path).map_err(|error| {
                Failure::Final(format!("cannot load {}: {error}", self.path.display()))
            })?,
        };
        deadline.renew()?;
        match context.initialize(CInitializeArgs::new(CInitializeFlags::OS_LOCKING_OK)) {
            Ok(()) | Err(Pkcs11Error::Pkcs11(RvError::CryptokiAlreadyInitialized, _)) => {}
            Err(error) => return Err(Failure::Final(error.to_string())),
        }
        *library = Library { context: Some(context), starts: starts + 1 };
        Ok(())
    }
}
