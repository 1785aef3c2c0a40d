//! A copy of the zone manager, which takes a config by the usual path and leaves no trace.
//!
//! Its commits stay in a transaction of the store, and its new keys in memory. Nobody asks it for
//! tasks, so it sends nothing.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use config::Config;
use dnssec::{Key, KeyResponse, KeySpec, NewKey, PreviousSigner, Timing};
use parking_lot::Mutex;
use rayon::ThreadPool;
use tracing::subscriber::{NoSubscriber, with_default};
use wire::ZoneName;

use crate::commands::{Commands, Invocation};
use crate::environment::Environment;
use crate::error::ZoneError;
use crate::files::Rescan;
use crate::key_log::LoggedStep;
use crate::keystore::{ChangedFolder, KeyLocation, KeyStore};
use crate::layer::is_layer;
use crate::manager::ZoneManager;
use crate::manager::publish::Publisher;
use crate::registry::related::DerivedWork;
use crate::report::Report;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    /// No command runs, and no key is made in a token.
    Plan,
    Apply,
}

pub(super) struct Rehearsal {
    pub(super) before: ZoneManager,
    pub(super) after: ZoneManager,
    keys: Arc<UnstoredKeys>,
}

impl Rehearsal {
    /// The caller holds `scanning` and `naming`, so that no zone is half added.
    pub(super) fn of(live: &ZoneManager, purpose: Purpose) -> Self {
        let keys = Arc::new(UnstoredKeys {
            stored: live.environment.keys.clone(),
            purpose,
            new: Mutex::default(),
        });
        let commands = if purpose == Purpose::Plan {
            Arc::new(NoCommands)
        } else {
            live.environment.commands.clone()
        };
        let environment = Environment { keys: keys.clone(), commands, ..live.environment.clone() };
        // The snapshot first: whatever it shows, the store has.
        let (snapshot, start) = (live.snapshot().load_full(), live.store.begin_transaction());
        let copy = || {
            let (registry, clock_watch) =
                (live.registry.read().copy(), live.clock_watch.lock().clone());
            ZoneManager {
                publisher: Publisher::starting_from(snapshot.clone()),
                clock_watch: clock_watch.into(),
                tsig_keys: live.tsig_keys.load_full().into(),
                are_commands_interrupted: live.are_commands_interrupted.clone(),
                running_commands: live.running_commands.clone(),
                is_rehearsal: true,
                ..ZoneManager::new(
                    live.config(),
                    start.begin_transaction(),
                    environment.clone(),
                    registry,
                )
            }
        };
        Self { before: copy(), after: copy(), keys }
    }

    /// Does what `reconfig --reload` would. Also gives the zones that this may have touched.
    pub(super) fn run(&self, config: Arc<Config>) -> Result<(Report, Vec<ZoneName>), ZoneError> {
        self.after.config.store(config);
        let report = with_default(NoSubscriber::new(), || self.after.scan(Rescan::Changes))?;
        with_default(NoSubscriber::new(), || self.catch_up_reverse_zones());
        let edited = self.after.store.edited().into_iter().filter(|it| !is_layer(it));
        let mut zones =
            Vec::from_iter(report.outcomes.iter().flat_map(|it| it.zone.clone()).chain(edited));
        zones.sort_unstable_by(ZoneName::listing_cmp);
        zones.dedup();
        // A change may have been stored and not yet served when the copies were made.
        self.before.publish(&zones);
        self.after.publish(&zones);
        Ok((report, zones))
    }

    /// A lease may have reached its zone and not yet the reverse zone. Its PTR is no part of the plan.
    fn catch_up_reverse_zones(&self) {
        let edited = self.after.store.edited();
        for manager in [&self.before, &self.after] {
            let is_reverse =
                |it: &&ZoneName| manager.settings(it).is_some_and(|it| !it.reverse_from.is_empty());
            for apex in edited.iter().filter(is_reverse) {
                manager.registry.write().add_derived_work(apex, DerivedWork::whole(), 0);
            }
            manager.derive_waiting();
        }
    }

    pub(super) fn store_new_keys(&self) -> Result<(), ZoneError> {
        let new = self.keys.new.lock();
        new.iter().try_for_each(|(folder, keys)| {
            self.keys.stored.store(folder, &Vec::from_iter(keys.values().flatten()))
        })
    }
}

struct NoCommands;

impl Commands for NoCommands {
    fn run(&self, _: &Invocation<'_>) -> Result<(), String> {
        Ok(())
    }
}

type KeysByApex = BTreeMap<Vec<u8>, Vec<NewKey>>;

struct UnstoredKeys {
    stored: Arc<dyn KeyStore>,
    purpose: Purpose,
    /// By folder, and by the zone's name in lower case.
    new: Mutex<BTreeMap<PathBuf, KeysByApex>>,
}

/// A step that cannot be recorded stays in the zone's metadata, until the live manager records it.
const UNRECORDED: ZoneError = ZoneError::NotAllowed("a plan changes no key file");

impl KeyStore for UnstoredKeys {
    fn load(&self, at: &KeyLocation<'_>) -> Result<Vec<Key>, ZoneError> {
        let (mut keys, new) = (self.stored.load(at)?, self.new.lock());
        let new = new.get(at.folder).and_then(|zones| zones.get(at.zone.to_lowercase().as_bytes()));
        keys.extend(new.into_iter().flatten().map(|it| it.key.clone()));
        Ok(keys)
    }

    fn load_response(&self, at: &KeyLocation<'_>) -> Result<KeyResponse, ZoneError> {
        self.stored.load_response(at)
    }

    fn previous_signer(&self, at: &KeyLocation<'_>) -> Result<Option<PreviousSigner>, ZoneError> {
        self.stored.previous_signer(at)
    }

    fn generate(
        &self,
        at: &KeyLocation<'_>,
        spec: KeySpec<'_>,
        taken: &[u16],
    ) -> Result<NewKey, ZoneError> {
        let hsm = at.hsm.filter(|_| self.purpose == Purpose::Apply);
        self.stored.generate(&KeyLocation { hsm, ..*at }, spec, taken)
    }

    fn store(&self, folder: &Path, keys: &[&NewKey]) -> Result<(), ZoneError> {
        let mut new = self.new.lock();
        for &key in keys {
            let zones = new.entry(folder.into()).or_default();
            zones.entry(key.zone.to_lowercase().as_bytes().into()).or_default().push(key.clone());
        }
        Ok(())
    }

    fn set_timing(&self, _: &KeyLocation<'_>, _: &Key, _: Timing) -> Result<(), ZoneError> {
        Err(UNRECORDED)
    }

    fn retire_state_file(&self, _: &KeyLocation<'_>, _: &Key) -> Result<(), ZoneError> {
        Err(UNRECORDED)
    }

    fn retire_all(&self, _: &KeyLocation<'_>) -> Result<Vec<PathBuf>, ZoneError> {
        Err(UNRECORDED)
    }

    fn append_to_log(&self, _: &Path, _: &[LoggedStep]) -> Result<(), ZoneError> {
        Err(UNRECORDED)
    }

    fn sync_log(&self) -> Result<(), ZoneError> {
        self.stored.sync_log()
    }

    fn token_threads(&self, at: &KeyLocation<'_>) -> Result<Option<Arc<ThreadPool>>, ZoneError> {
        self.stored.token_threads(at)
    }

    fn changed_folders(&self, _: bool) -> Vec<ChangedFolder> {
        Vec::new()
    }
}
