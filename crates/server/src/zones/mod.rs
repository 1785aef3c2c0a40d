//! The zones of a running daemon: which there are, what each serves, and the one way to change it.
//!
//! The store holds each zone's content and its `Note`, the roster its settings. Whoever changes a
//! zone takes its turn, and goes through `commit`. The manager blocks; [`Zones`] lends it threads.

mod added;
mod catalog;
mod commit;
mod lend;
mod load;
mod note;
mod plan;
mod publish;
mod read;
mod report;
mod roster;
mod scan;
mod serial;
mod signing;
mod status;
mod turns;
mod undo;
mod updates;
mod with_soa;
mod write_back;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant, SystemTime};

use answer::Snapshot;
use arc_swap::ArcSwap;
use parking_lot::{Mutex, RwLock};
use rayon::prelude::*;
use snapshot::ZoneVersion;
use store::Store;
pub use store::Timers;
use tokio::sync::mpsc;
use wire::{Name, NameBuf, Serial};
use zone::{Changeset, Zone};

pub use self::commit::{Cause, CommitError, Committed};
use self::commit::{Proposal, Revision};
use self::note::Note;
use self::publish::Publisher;
use self::read::Depth;
pub use self::report::{Outcome, Report, Verdict};
use self::roster::Roster;
use self::signing::{KeyStores, Surveys, Watches};
use self::status::Trouble;
pub use self::status::{Expiries, Figures};
use self::turns::Turns;
pub use self::undo::Version;
use crate::config::{Config, ZoneSettings};

/// How often files that are due are written, and snapshots that nobody reads are freed.
const TICK: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Zones(Arc<Manager>);

/// What happened to a zone. It is sent once queries see it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    Added(NameBuf),
    Removed(NameBuf),
    Reconfigured(NameBuf),
    Changed(NameBuf),
}

pub(crate) struct Manager {
    store: Store,
    /// Where the files of [`updates`] are.
    bases_dir: PathBuf,
    config: ArcSwap<Config>,
    roster: RwLock<Roster>,
    /// How many zones have been enrolled since the roster was packed.
    unpacked: AtomicUsize,
    turns: Turns,
    /// Held while a secondary's file is written. It is taken before the zone's turn.
    writing: Turns,
    /// Read through each piece of work, and written while the state folder is lent.
    working: Arc<tokio::sync::RwLock<()>>,
    /// Held through a scan, so that two do not remove each other's finds.
    scanning: Mutex<()>,
    /// Held while deciding who has a name. It is taken before any zone's turn.
    enrolling: Mutex<()>,
    /// Read by each backup.
    copying: RwLock<()>,
    /// What the last scan could not load, nor blame on a zone.
    source_faults: Mutex<Vec<String>>,
    /// What the commits of each consumed catalog have touched, until its members follow.
    unfollowed: Mutex<HashMap<NameBuf, catalog::Touched>>,
    producers: Mutex<Vec<NameBuf>>,
    publisher: Publisher,
    troubles: Mutex<HashMap<NameBuf, Trouble>>,
    writes_due: Mutex<HashMap<NameBuf, Instant>>,
    key_stores: KeyStores,
    watches: Watches,
    surveys: Surveys,
    subscribers: Mutex<Vec<mpsc::UnboundedSender<Event>>>,
}

impl Zones {
    /// Locks the state folder and loads every zone. A bad zone is logged, and is no error.
    pub fn open(config: Arc<Config>) -> anyhow::Result<Self> {
        sys::bound_idle_heap();
        let itself = Arc::new(Mutex::new(Weak::<Manager>::new()));
        let for_merges = itself.clone();
        let (store, damages) = Store::open(&config.server.state_dir, move |moved| {
            let manager = for_merges.lock().upgrade();
            manager.inspect(|manager| manager.publish(moved.iter().map(|apex| &**apex)));
        })?;
        for damage in damages {
            tracing::error!("{damage}");
        }
        let manager = Arc::new(Manager {
            store,
            bases_dir: config.server.state_dir.join("bases"),
            config: ArcSwap::new(config),
            roster: RwLock::default(),
            unpacked: AtomicUsize::new(0),
            turns: Turns::default(),
            writing: Turns::default(),
            working: Arc::default(),
            scanning: Mutex::default(),
            enrolling: Mutex::default(),
            copying: RwLock::default(),
            source_faults: Mutex::default(),
            unfollowed: Mutex::default(),
            producers: Mutex::default(),
            publisher: Publisher::default(),
            troubles: Mutex::default(),
            writes_due: Mutex::default(),
            key_stores: KeyStores::default(),
            watches: Watches::default(),
            surveys: Surveys::default(),
            subscribers: Mutex::default(),
        });
        *itself.lock() = Arc::downgrade(&manager);
        manager.ensure_sources_exist()?;
        manager.scan(Depth::Start);
        manager.pack_roster();
        manager.publish_all();
        manager.keep_up_at_start();
        manager.sweep_bases();
        sys::trim_heap();
        Ok(Self(manager))
    }

    /// Starts the timers. It needs a tokio runtime.
    pub fn start(&self) {
        self.repeat(|manager| manager.publisher.free_retired());
        self.repeat(Manager::write_due);
        // The config may have changed, or a crash have come between a catalog and its members.
        let zones = self.clone();
        tokio::spawn(async move {
            zones.run_and_trim(|manager| drop(manager.follow_all().logged())).await
        });
        self.start_upkeep();
    }

    /// Flushes the store and unlocks the state folder. Queries are still answered.
    pub async fn close(&self) {
        self.run(|manager| manager.store.release()).await;
    }

    pub fn snapshot(&self) -> Arc<ArcSwap<Snapshot>> {
        self.0.publisher.snapshot.clone()
    }

    pub fn subscribe(&self) -> mpsc::UnboundedReceiver<Event> {
        let (sender, events) = mpsc::unbounded_channel();
        self.0.subscribers.lock().push(sender);
        events
    }

    /// Adds, removes and changes zones to match `config`. Other zones' files are not read.
    pub async fn reconfigure(&self, config: Arc<Config>) -> Report {
        self.0.config.store(config);
        self.run_and_trim(|manager| manager.scan(Depth::Settings)).await
    }

    /// Loads the files of `zones` that changed. Without any, it looks at every source.
    pub async fn reload(&self, zones: Vec<NameBuf>, force: bool) -> Report {
        let depth = if force { Depth::Forced } else { Depth::Changes };
        let named = zones.clone();
        self.run(move |manager| manager.reload_keys(&named)).await;
        if zones.is_empty() {
            return self.run_and_trim(move |manager| manager.scan(depth)).await;
        }
        self.run(move |manager| manager.reload(zones, depth)).await
    }

    pub fn settings(&self, apex: &Name) -> Option<Arc<ZoneSettings>> {
        self.0.group(apex).map(|group| group.settings.clone())
    }

    /// What queries see, unless that is SERVFAIL.
    pub fn version(&self, apex: &Name) -> Option<ZoneVersion> {
        self.0.publisher.snapshot.load().get(apex)?.version().cloned()
    }

    /// The serial of the last version that the source gave, even if that one is held.
    pub fn source_serial(&self, apex: &Name) -> Option<Serial> {
        self.0.held_serial(apex).or_else(|| {
            let entry = self.0.store.get(apex).filter(|entry| entry.version.is_some())?;
            Note::decode(&entry.note).source_serial
        })
    }

    /// Why `max-shrink` holds a version of the zone, if it does.
    pub fn held_reason(&self, apex: &Name) -> Option<String> {
        self.0.held_reason(apex)
    }

    /// For a primary whose serial is behind a held version's. Gives the source's serial of the
    /// served version, unless `theirs` is behind that too. If the zone has no other primary, the
    /// held version has been withdrawn, and is dropped.
    pub async fn look_past_hold(&self, apex: &Name, theirs: Serial) -> Option<Serial> {
        let apex = apex.to_owned();
        self.run(move |manager| {
            manager.held_serial(&apex)?;
            let draft = manager.draft(&apex).ok()?;
            let ours = draft.note.source_serial.filter(|&ours| theirs >= ours)?;
            if draft.group.settings.primaries.len() == 1 {
                manager.take_held(&apex);
            }
            Some(ours)
        })
        .await
    }

    /// Serves a whole new version. Like the next two, it returns once that is synced and served.
    pub async fn replace(
        &self,
        apex: &Name,
        zone: Zone,
        cause: Cause,
    ) -> Result<Committed, CommitError> {
        let apex = apex.to_owned();
        self.run(move |manager| {
            let findings = zone::check::zone(&zone);
            let is_large = zone.node_count() > publish::MANY;
            let committed =
                match findings.kept().iter().find(|f| f.severity == zone::Severity::Error) {
                    Some(finding) => manager.with_draft(&apex, |_| {
                        Err(manager.fail(&apex, cause, finding.clone().into()))
                    }),
                    None => manager.with_draft(&apex, |draft| {
                        manager.commit(draft, Proposal::new(cause, Revision::whole(zone)))
                    }),
                };
            if is_large {
                manager.pack_roster();
                sys::trim_heap();
            }
            committed
        })
        .await
    }

    /// Applies the source's changes, each of which removes its old SOA and adds its new one.
    pub async fn change(
        &self,
        apex: &Name,
        changes: Vec<Changeset>,
        cause: Cause,
    ) -> Result<Committed, CommitError> {
        let (apex, proposal) = (apex.to_owned(), Proposal::new(cause, Revision::Changes(changes)));
        self.run(move |manager| {
            manager.with_draft(&apex, |draft| match manager.held_serial(&apex) {
                Some(_) => Err(CommitError::Diverged),
                None => manager.commit(draft, proposal),
            })
        })
        .await
    }

    /// Applies what `edit` makes of the current version, while nothing else can change the zone.
    /// The serial is raised for it, and an empty change commits nothing.
    pub async fn edit<T: Send + 'static>(
        &self,
        apex: &Name,
        edit: impl FnOnce(&ZoneVersion) -> (Changeset, T) + Send + 'static,
        cause: Cause,
    ) -> Result<T, CommitError> {
        let apex = apex.to_owned();
        self.run(move |manager| {
            manager.with_draft(&apex, |draft| {
                let (change, result) = edit(draft.version()?);
                if !change.is_empty() {
                    manager.commit(draft, Proposal::new(cause, Revision::Changes(vec![change])))?;
                }
                Ok(result)
            })
        })
        .await
    }

    /// The changes from `serial` to the current version, if all are kept. It reads from disk.
    pub fn history_since(&self, apex: &Name, serial: Serial) -> Option<Vec<Changeset>> {
        (self.0.store.changes_since(apex, serial))
            .inspect_err(|error| tracing::warn!(zone = %apex, "cannot read the history: {error}"))
            .ok()?
    }

    pub fn timers(&self, apex: &Name) -> Option<Timers> {
        self.0.store.get(apex)?.timers
    }

    /// Records a refresh that succeeded. It reaches the disk soon.
    pub fn set_timers(&self, apex: &Name, timers: Timers) {
        self.0.store.set_timers(apex, timers);
        let mut troubles = self.0.troubles.lock();
        if matches!(troubles.get(apex), Some(Trouble::Stale(_))) {
            troubles.remove(apex);
        }
    }

    /// Records that a primary has a newer version, which we could not get.
    pub fn set_stale(&self, apex: &Name, reason: String) {
        self.0.troubles.lock().entry(apex.into()).or_insert(Trouble::Stale(reason));
    }

    pub fn set_expired(&self, apex: &Name, is_expired: bool) {
        if self.0.publisher.set_expired(apex, is_expired) {
            self.0.publish([apex]);
        }
    }

    pub fn metered(&self) -> Vec<NameBuf> {
        let zones = self.0.zones_where(|group| group.settings.metrics);
        zones.into_iter().map(|(apex, _)| apex).collect()
    }

    pub fn secondaries(&self) -> Vec<(NameBuf, Arc<ZoneSettings>, Option<Timers>)> {
        let mut zones = self.0.zones_where(|group| group.settings.is_secondary());
        // In the store's own order, each search finds most of its way in the cache.
        zones.par_sort_unstable_by(|(a, _), (b, _)| a.as_bytes().cmp(b.as_bytes()));
        let with_timers = zones.into_par_iter().map(|(apex, group)| {
            let timers = self.timers(&apex);
            (apex, group.settings.clone(), timers)
        });
        with_timers.collect()
    }

    /// The zones that have someone to NOTIFY.
    pub fn notifying(&self) -> Vec<NameBuf> {
        let zones = self.0.zones_where(|group| !group.settings.notify.is_empty());
        zones.into_iter().map(|(apex, _)| apex).collect()
    }

    pub fn figures(&self) -> Figures {
        self.0.figures()
    }

    /// What needs an operator, a line for each: what `status --check` fails on.
    pub fn problems(&self) -> Vec<String> {
        self.0.problems(&self.0.figures())
    }

    /// This takes time in proportion to the number of zones.
    pub fn expiries(&self) -> Expiries {
        self.0.expiries()
    }

    /// Runs `work` on a thread that may block. It runs to its end even if nobody waits.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Manager) -> T + Send + 'static,
    ) -> T {
        let (manager, working) = (self.0.clone(), self.0.working.clone().read_owned().await);
        match tokio::task::spawn_blocking(move || (work(&manager), drop(working)).0).await {
            Ok(result) => result,
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            // The runtime is stopping, and drops this future too.
            Err(_) => std::future::pending().await,
        }
    }

    /// For work on every zone, whose freed heap would otherwise stay resident.
    pub(crate) async fn run_and_trim<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Manager) -> T + Send + 'static,
    ) -> T {
        self.run(|manager| {
            let result = work(manager);
            manager.pack_roster();
            sys::trim_heap();
            result
        })
        .await
    }

    fn repeat(&self, work: fn(&Manager)) {
        let zones = self.clone();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(TICK).await;
                zones.run(work).await;
            }
        });
    }
}

impl Manager {
    fn announce(&self, event: &Event) {
        self.subscribers.lock().retain(|subscriber| subscriber.send(event.clone()).is_ok());
    }

    fn note(&self, apex: &Name) -> Option<Note> {
        self.store.get(apex).map(|entry| Note::decode(&entry.note))
    }
}

pub(crate) fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs())
}
