//! The service behind the HTTP API. Each call judges its token under the zone's lock, and to a token
//! a zone outside its scope does not exist.

mod create;
mod cryptokeys;
mod edit;
mod history;
mod patch;
mod read;
mod settings;
mod tsig_keys;

use std::sync::Arc;
use std::time::Duration;

use config::Token;
use parking_lot::MutexGuard;
use transfer::refresh_queue::Trigger;
use wire::ZoneName;
use zone::Changeset;

pub use self::create::NewApiZone;
pub use self::cryptokeys::{Cryptokey, NewCryptokey};
pub use self::edit::{SetChange, SetEdit};
pub use self::read::{HostedZone, RecordSet, SetRecord, ZoneContent};
use crate::commit::LockedZone;
use crate::error::ZoneError;
use crate::manager::ZoneManager;

/// Enough for the syncs of a few other requests.
const NAMING_PATIENCE: Duration = Duration::from_millis(50);
const READ_ONLY: &str = "the token is read-only";
const NOT_A_MANAGER: &str = "the token may not create, delete or configure zones";

/// Who asks for a change, and on what terms.
#[derive(Clone, Default)]
pub struct Caller {
    pub token: Arc<Token>,
    /// The ETags of which the zone must have one.
    pub if_match: Option<Vec<u64>>,
    /// Whether the change is only checked.
    pub is_dry_run: bool,
}

/// What came of a change to a zone's records.
pub struct Changed {
    pub etag: u64,
    /// Present for a dry run.
    pub difference: Option<Changeset>,
}

impl Caller {
    fn author(&self) -> Option<String> {
        Some(format!("token {}", self.token.name))
    }

    pub fn ensure_manager(&self) -> Result<(), ZoneError> {
        self.token.may_manage_zones().then_some(()).ok_or(ZoneError::forbidden(NOT_A_MANAGER))
    }

    fn log(&self, zone: &ZoneName, what: &str) {
        tracing::info!(%zone, token = self.token.name, "{what}");
    }
}

impl ZoneManager {
    /// Has a NOTIFY sent to each of the zone's secondaries, and does not wait for them.
    pub fn queue_notify(&self, caller: &Caller, apex: &ZoneName) -> Result<(), ZoneError> {
        let (_locked, zone) = self.lock_for(caller, apex)?;
        self.edit_registry(|registry| registry.notifies.announce(apex, &zone.settings, false));
        Ok(())
    }

    /// Has a secondary take the whole zone from a primary, and does not wait for that.
    pub fn queue_transfer(&self, caller: &Caller, apex: &ZoneName) -> Result<(), ZoneError> {
        let _locked = self.lock_for(caller, apex)?;
        caller.ensure_manager()?;
        let is_begun =
            self.edit_registry(|it| it.begin_refresh(apex, Trigger::Operator { force: true }));
        is_begun.then_some(()).ok_or(ZoneError::NotAllowed("the zone is no secondary"))
    }

    /// Also takes `naming`, which must not be held through the wait for a busy zone. That is against
    /// the order of the locks, so the zone is let go whenever `naming` does not come at once.
    fn lock_with_name(
        &self,
        caller: &Caller,
        apex: &ZoneName,
    ) -> Result<(MutexGuard<'_, ()>, LockedZone<'_>, HostedZone), ZoneError> {
        loop {
            let (locked, _) = self.lock_for(caller, apex)?;
            if let Some(naming) = self.naming.try_lock_for(NAMING_PATIENCE) {
                // A scan may have given it other settings since it was locked.
                let locked = self.read_locked(locked.lock)?;
                return Ok((naming, locked, self.hosted_zone(&caller.token, apex)?));
            }
            drop(locked);
            drop(self.naming.lock());
        }
    }

    /// Locks a zone that the caller may change in some way.
    fn lock_for(
        &self,
        caller: &Caller,
        apex: &ZoneName,
    ) -> Result<(LockedZone<'_>, HostedZone), ZoneError> {
        let lock = match self.zone_locks.try_lock(apex) {
            Some(lock) => lock,
            // Not even the wait for a lock may show that another's zone is there.
            None => self.hosted_zone(&caller.token, apex).map(|_| self.zone_locks.lock(apex))?,
        };
        let locked = self.read_locked(lock)?;
        let zone = self.hosted_zone(&caller.token, apex)?;
        if caller.token.is_read_only {
            return Err(ZoneError::forbidden(READ_ONLY));
        } else if !locked.config()?.can_serve() {
            return Err(ZoneError::NotAllowed("the zone's settings have left the config"));
        }
        match &caller.if_match {
            Some(etags) if !etags.contains(&zone.etag()) => Err(ZoneError::Outdated),
            _ => Ok((locked, zone)),
        }
    }
}
