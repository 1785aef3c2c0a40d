//! The zones of a running daemon: which there are, what each serves, and the one way to change it.
//!
//! The store holds each zone's content and its `Note`, the roster its settings. Whoever changes a
//! zone takes its turn, and goes through `commit`. The manager blocks; [`Zones`] lends it threads.

mod added;
mod arrivals;
mod catalog;
mod commit;
#[cfg(test)]
mod format_1;
mod lend;
mod load;
mod note;
mod plan;
mod publish;
mod read;
mod replication;
mod report;
mod roster;
mod scan;
mod serial;
mod signing;
mod status;
mod trouble;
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
use snapshot::ZoneVersion;
use store::Store;
pub use store::Timers;
use tokio::sync::mpsc;
use wire::{Name, NameBuf};

pub use self::commit::{Cause, CommitError, Committed};
use self::note::Note;
use self::publish::Publisher;
use self::read::Depth;
pub use self::report::{Outcome, Report, Verdict};
use self::roster::Roster;
use self::signing::{KeyStores, Surveys, Watches};
pub use self::status::{Expiries, Figures};
use self::trouble::Trouble;
use self::turns::Turns;
pub use self::undo::Version;
use config::{Config, ZoneSettings};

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
    arrivals: arrivals::Arrivals,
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
            arrivals: arrivals::Arrivals::default(),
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

    pub fn metered(&self) -> Vec<NameBuf> {
        let zones = self.0.zones_where(|group| group.settings.metrics);
        zones.into_iter().map(|(apex, _)| apex).collect()
    }

    pub fn figures(&self) -> Figures {
        self.0.figures()
    }

    /// What needs an operator, a line for each: what `status --check` fails on.
    pub fn problems(&self, figures: &Figures) -> Vec<String> {
        self.0.problems(figures)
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
        self.store.get(apex).map(|entry| Note::decode(&entry.metadata))
    }
}

pub(crate) fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs())
}
