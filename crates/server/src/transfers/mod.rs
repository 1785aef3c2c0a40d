//! Incoming zone transfers, NOTIFY and UPDATE. The rules are in the `transfer` crate; this is their
//! I/O.

mod clock;
mod fetch;
mod notify;
mod secondary;
mod update;
mod verbs;

use std::sync::Arc;

use arc_swap::ArcSwap;
use ring::rand::SystemRandom;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use wire::tsig::Key;

use self::clock::{Clock, LogBudget};
pub use self::secondary::Status;
use crate::metrics::TransferCounters;
use crate::xfr::connection::ConnectionPool;
use crate::zones::{Event, Zones};
use config::{Config, Peer};

#[derive(Clone)]
pub struct Transfers(Arc<Engine>);

pub(crate) struct Engine {
    pub(crate) zones: Zones,
    config: ArcSwap<Config>,
    pub(crate) runtime: Handle,
    clock: Clock,
    pub(crate) counters: TransferCounters,
    /// For what strangers can cause, or what befalls many zones at once.
    pub(crate) warnings: LogBudget,
    secondary: secondary::Secondary,
    links: ConnectionPool,
    notices: notify::Notices,
    updates: update::Queues,
}

impl Transfers {
    /// Starts to refresh and announce the zones. It needs a tokio runtime.
    pub(crate) fn start(zones: Zones, config: Arc<Config>) -> Self {
        let events = zones.subscribe();
        let engine = Arc::new(Engine {
            zones,
            runtime: Handle::current(),
            clock: Clock::start(),
            counters: TransferCounters::default(),
            warnings: LogBudget::default(),
            secondary: secondary::Secondary::new(config.server.max_transfers_in),
            links: ConnectionPool::default(),
            notices: notify::Notices::default(),
            updates: update::Queues::default(),
            config: ArcSwap::new(config),
        });
        tokio::spawn(engine.clone().follow(events));
        tokio::spawn(engine.clone().run_refresh_timers());
        tokio::spawn(engine.clone().run_notify_timers());
        Self(engine)
    }

    /// Takes new keys and limits. The zones' own settings arrive as events.
    pub fn reconfigure(&self, config: Arc<Config>) {
        let slots_in = config.server.max_transfers_in;
        self.0.config.store(config);
        self.0.links.clear();
        self.0.with_schedule(|schedule| schedule.set_max_attempts(slots_in));
    }

    pub(crate) fn engine(&self) -> Arc<Engine> {
        self.0.clone()
    }

    pub(crate) fn counters(&self) -> &TransferCounters {
        &self.0.counters
    }

    /// How many secondary zones are in a refresh, and how many failed their last one.
    pub(crate) fn refreshing_and_failing(&self) -> (usize, usize) {
        self.0.secondary.load()
    }

    /// The secondary zones whose refresh is due or under way.
    pub(crate) fn refreshing(&self) -> Vec<wire::NameBuf> {
        self.0.with_schedule(|schedule| schedule.in_a_round().map(Into::into).collect())
    }
}

impl Engine {
    async fn follow(self: Arc<Self>, mut events: mpsc::UnboundedReceiver<Event>) {
        let engine = self.clone();
        blocking(move || {
            engine.enrol_all();
            engine.announce_all();
            sys::trim_heap();
        })
        .await;
        while let Some(event) = events.recv().await {
            match event {
                Event::Added(apex) | Event::Reconfigured(apex) => {
                    self.enrol(&apex);
                    self.announce(&apex, false);
                }
                Event::Removed(apex) => self.enrol(&apex),
                Event::Changed(apex) => self.announce(&apex, true),
            }
        }
    }

    /// A zone can name a key that has just gone, while a new config is being applied.
    fn key_for(&self, peer: &Peer) -> anyhow::Result<Option<Arc<Key>>> {
        let Some(name) = &peer.key else { return Ok(None) };
        let key = self.config.load().keys.get(name).cloned();
        key.map(Some).ok_or_else(|| anyhow::anyhow!("there is no key `{name}`"))
    }
}

/// An id that nobody off the path can guess (RFC 5452 §9.2).
fn message_id() -> u16 {
    let bytes = ring::rand::generate(&SystemRandom::new()).expect("the kernel gives random bytes");
    u16::from_ne_bytes(bytes.expose())
}

pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    joined(tokio::task::spawn_blocking(work)).await
}

pub(crate) async fn joined<T>(task: tokio::task::JoinHandle<T>) -> T {
    match task.await {
        Ok(result) => result,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is stopping, and drops this future too.
        Err(_) => std::future::pending().await,
    }
}
