//! The life of a zone: which zones there are, what each serves, and the one way to change it.
//!
//! The [`ZoneManager`] has no socket and no event loop. Its calls block, it reaches the world
//! through an [`Environment`], and [`ZoneManager::next_task`] tells its caller what to send and to
//! run. `docs/architecture.md` has the states, the events and the order of the locks.

mod activate;
mod addition;
mod addzone;
mod alias;
mod alias_targets;
mod annotations;
pub mod api_metadata;
mod api_zone;
mod approve;
mod backup;
mod builds;
mod catalog;
mod catalog_members;
mod change_plan;
mod child_ds;
mod clock;
mod commands;
mod commit;
mod derive;
mod derived_sets;
mod drift;
mod ds_record;
mod environment;
mod error;
mod events;
mod explain;
mod file_mark;
mod file_owner;
mod files;
#[cfg(test)]
mod format_1;
mod forward_zones;
mod hosting;
mod key_log;
mod key_orders;
mod key_responses;
mod key_status;
mod keystore;
mod layer;
mod lock;
mod manager;
mod mass_removal;
mod metadata;
mod online_signer;
mod patched;
mod plan_report;
mod proposal;
mod registry;
mod reload;
mod removal;
mod report;
mod revert;
mod rollback;
mod rrsets;
mod scan;
mod soa_timers;
mod state;
mod status;
mod trust;
mod tsig_store;
mod unknown_serial;
mod update;
mod view_file;
mod views;
mod xfr_out;
mod zone_config;

use std::path::Path;
use std::sync::Arc;

use config::Config;
use store::Store;

pub use self::alias::{find_aliases, warn_of_own_addresses};
pub use self::annotations::Comment;
pub use self::api_zone::{ApiDenial, ApiSigning, ApiZone, ZoneKind};
pub use self::backup::{BackupGaps, record_key_folders, restore_key_folders};
pub use self::builds::{BuildProgress, BuildTask, Builds, ListedBuild};
pub use self::catalog_members::check_catalog;
pub use self::commands::{Commands, Invocation};
pub use self::commit::zonemd::{
    ensure_zonemd_can_be_added, with_generated_zonemd, with_zonemd_placeholder,
};
pub use self::drift::{Drift, DriftedSet};
pub use self::ds_record::DsRecord;
pub use self::environment::{Clock, Environment, FileInfo, ZoneFiles};
pub use self::error::ZoneError;
pub use self::events::Task;
pub use self::events::alias::Resolution;
pub use self::events::cds::CdsScan;
pub use self::events::job::Job;
pub use self::events::notify::Notification;
pub use self::events::probe::Probe;
pub use self::events::question::{Question, Reception};
pub use self::events::refresh::NotifyRefusal;
pub use self::events::xfr_in::{
    ReceivedTransfer, Refresh, RefreshError, RefreshResult, RefreshStep,
};
pub use self::explain::{BlockedWildcard, ChangeSource, RecordSource, SourceKind, ZoneSources};
use self::files::Rescan;
pub use self::hosting::{
    Caller, Changed, Cryptokey, HostedZone, NewApiZone, NewCryptokey, RecordSet, SetChange,
    SetEdit, SetRecord, ZoneContent,
};
pub use self::key_log::{LoggedStep, read_key_log};
pub use self::key_status::{DsLine, KeyLine, KeyPlan, KeyStatus, PlanLine, ZoneDs};
pub use self::keystore::{ChangedFolder, KeyLocation, KeyStore};
pub use self::manager::ZoneManager;
use self::manager::log_warnings;
use self::metadata::ZoneMetadata;
pub use self::online_signer::CompactDenialSigner;
pub use self::plan_report::{Break, ChangePlan, SetDifference, ZoneAction, ZonePlan};
use self::registry::Registry;
pub use self::registry::dependencies::Dependencies;
pub use self::registry::keys::{KEY_ROLES, KEY_STATES};
pub use self::removal::RemovedZone;
pub use self::report::{Outcome, Report, Verdict};
pub use self::rollback::Version;
pub use self::state::{ZoneState, ZoneStatus};
pub use self::status::{Digests, Figures, Health};
pub use self::tsig_store::TsigKey;
pub use self::update::{UpdateKey, UpdateRequest, check_update_access};
pub use self::view_file::{is_displaced_by, view_file_options};
pub use self::xfr_out::{IxfrError, OutgoingIxfr};

impl ZoneManager {
    /// Loads and publishes every zone. A bad zone is logged, and is no error.
    pub fn open(
        config: Arc<Config>,
        store: Store,
        environment: Environment,
    ) -> Result<Arc<Self>, ZoneError> {
        log_warnings(&config);
        let registry = Registry::new(config.server.max_transfers_in, (environment.random)());
        let manager = Self::new(config, store, environment, registry);
        manager.load_tsig_keys()?;
        manager.ensure_sources_exist()?;
        manager.scan(Rescan::Start)?;
        manager.registry.write().compact();
        manager.doubt_serials_after_loss();
        manager.publish_all();
        manager.resign_before_serving();
        manager.derive_waiting().logged();
        Ok(Arc::new(manager))
    }

    /// Adds, removes and changes zones to match `config`. Other zones' files are not read.
    pub fn reconfigure(&self, config: Arc<Config>) -> Report {
        self.replace_config(config);
        self.scan(Rescan::NewSettings).unwrap_or_else(Report::from)
    }

    /// Has `status` name a config that was refused, until [`Self::reconfigure`] gets a good one.
    pub fn note_refused_config(&self, error: &str) {
        self.registry.write().config_problem = Some(format!(
            "the config was refused, and the next start would fail; mend it and run `zonecast ctl reconfig`: {error}"
        ));
    }

    /// The same for a config that is served, and is not the one that a start reads.
    pub fn note_foreign_config(&self, served: &Path, own: &Path) {
        let (served, own) = (served.display(), own.display());
        self.registry.write().config_problem = Some(format!(
            "a plan for {served} is served, and the next start would read {own}; put the same config and files there, and run `zonecast ctl reconfig --reload`"
        ));
    }

    /// Flushes the store and unlocks the state folder. Queries are still answered.
    pub fn release_store(&self) {
        self.registry.write().store_failure = None;
        self.store.release();
    }
}

/// A zone that zonecast 0.1.0 would misread: the API has made it, or it has a view or derived sets.
pub fn first_newer_zone(store: &Store) -> Option<wire::NameBuf> {
    let is_of_api = |it: &ZoneMetadata| it.listed_in.api().is_some();
    let has_any = |it: ZoneMetadata| {
        is_of_api(&it) || it.provenance.deleted.is_some_and(|old| is_of_api(&old.1))
    };
    store
        .entries()
        .find(|it| {
            it.apex.view().is_some() || ZoneMetadata::decode(&it.metadata).is_some_and(has_any)
        })
        .map(|it| it.apex.name().into())
}
