//! All that the daemon says to other servers and hears from them: zone transfers, NOTIFY and
//! UPDATE, and every request with a TSIG. The rules are in the `transfer` crate; this is their I/O.

mod clock;
mod fetch;
mod notify;
mod primary;
mod request;
mod secondary;
mod update;
mod verbs;

use std::net::SocketAddr;
use std::sync::Arc;

use answer::Transport;
use arc_swap::ArcSwap;
use ring::rand::SystemRandom;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, mpsc};
use wire::tsig::Key;

use self::clock::{Clock, LogBudget};
pub use self::secondary::Status;
use crate::metrics::TransferCounters;
use crate::service::Service;
use crate::xfr::connection::ConnectionPool;
use crate::zones::{Event, Zones};
use config::{Config, Peer};

/// Requests over UDP that wait for their answer. More are dropped, and their senders ask again.
const MAX_DATAGRAMS: usize = 4096;
/// Each of these may hold a zone's whole history in memory.
const MAX_HISTORY_READERS: usize = 8;

#[derive(Clone)]
pub struct Transfers(Arc<Engine>);

struct Engine {
    zones: Zones,
    config: ArcSwap<Config>,
    service: Arc<ArcSwap<Service>>,
    runtime: Handle,
    clock: Clock,
    counters: TransferCounters,
    /// For what strangers can cause, or what befalls many zones at once.
    warnings: LogBudget,
    datagrams: Arc<Semaphore>,
    /// Leave to send a large transfer.
    outgoing: ArcSwap<Semaphore>,
    history_readers: Semaphore,
    /// Each transfer that waits for that leave holds a clone.
    waiting: Arc<()>,
    secondary: secondary::Secondary,
    links: ConnectionPool,
    notices: notify::Notices,
    updates: update::Queues,
}

impl Transfers {
    /// Starts to refresh and announce the zones. It needs a tokio runtime.
    pub(crate) fn start(zones: Zones, config: Arc<Config>, service: Arc<ArcSwap<Service>>) -> Self {
        let events = zones.subscribe();
        let engine = Arc::new(Engine {
            zones,
            service,
            runtime: Handle::current(),
            clock: Clock::start(),
            counters: TransferCounters::default(),
            warnings: LogBudget::default(),
            datagrams: Arc::new(Semaphore::new(MAX_DATAGRAMS)),
            outgoing: ArcSwap::from_pointee(Semaphore::new(config.server.max_transfers_out)),
            history_readers: Semaphore::new(MAX_HISTORY_READERS),
            waiting: Arc::default(),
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
        let (slots_in, slots_out) =
            (config.server.max_transfers_in, config.server.max_transfers_out);
        if self.0.config.swap(config).server.max_transfers_out != slots_out {
            self.0.outgoing.store(Arc::new(Semaphore::new(slots_out)));
        }
        self.0.links.clear();
        self.0.with_schedule(|schedule| schedule.set_max_attempts(slots_in));
    }

    pub(crate) fn counters(&self) -> &TransferCounters {
        &self.0.counters
    }

    /// How many secondary zones are in a refresh, and how many failed their last one.
    pub(crate) fn refreshing_and_failing(&self) -> (usize, usize) {
        self.0.secondary.load()
    }

    pub(crate) fn is_short_of_slots(&self) -> bool {
        Arc::strong_count(&self.0.waiting) > 1
    }

    /// Whether any request that came over UDP still waits for its answer.
    pub(crate) fn has_datagrams(&self) -> bool {
        self.0.datagrams.available_permits() < MAX_DATAGRAMS
    }

    /// The secondary zones whose refresh is due or under way.
    pub(crate) fn refreshing(&self) -> Vec<wire::NameBuf> {
        self.0.with_schedule(|schedule| schedule.in_a_round().map(Into::into).collect())
    }

    /// Answers a request that came over UDP, by calling `reply` later, with the reply and whether
    /// the request has a valid TSIG. This never blocks.
    pub fn datagram(
        &self,
        request: Vec<u8>,
        from: SocketAddr,
        reply: impl FnOnce(&[u8], bool) + Send + 'static,
    ) {
        let Ok(permit) = self.0.datagrams.clone().try_acquire_owned() else {
            return self.0.counters.dropped.raise();
        };
        let engine = self.0.clone();
        self.0.runtime.spawn(async move {
            let (frames, is_signed) = engine.answer(&request, from, Transport::Udp, None).await;
            if let Some(message) = frames.messages().next() {
                reply(message, is_signed);
            }
            drop(permit);
        });
    }

    /// Answers a request that came over TCP or TLS. Each item is one or more whole messages, behind
    /// their lengths. Dropping the receiver ends a transfer.
    pub fn stream(
        &self,
        request: Vec<u8>,
        from: SocketAddr,
        transport: Transport,
    ) -> mpsc::Receiver<Vec<u8>> {
        let (sender, receiver) = mpsc::channel(1);
        let engine = self.0.clone();
        self.0.runtime.spawn(async move {
            let (last, _) = engine.answer(&request, from, transport, Some(&sender)).await;
            sender.send(last.into_bytes()).await.ok();
        });
        receiver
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

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    joined(tokio::task::spawn_blocking(work)).await
}

async fn joined<T>(task: tokio::task::JoinHandle<T>) -> T {
    match task.await {
        Ok(result) => result,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is stopping, and drops this future too.
        Err(_) => std::future::pending().await,
    }
}
