//! Accepts connections, and makes room for a new one by closing the one that was quiet longest.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use rustix::io::Errno;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;

use crate::metrics::{Counters, Event};

/// With no descriptor free: how long an evicted connection gets to close, and how long to rest if
/// there is none to evict.
const EVICTION_PAUSE: Duration = Duration::from_millis(1);
const SHORTAGE_PAUSE: Duration = Duration::from_millis(50);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// Runs `serve` for each connection, until it ends or is evicted.
pub(crate) async fn accept<F: Future<Output = ()> + Send + 'static>(
    listener: TcpListener,
    connections: Arc<ConnectionTable>,
    serve: impl Fn(TcpStream, SocketAddr, TableEntry) -> F,
) {
    let mut warned_at: Option<Instant> = None;
    loop {
        match listener.accept().await {
            Ok((socket, peer)) => connections.spawn(|entry| serve(socket, peer, entry)),
            // Linux reports here what went wrong with one connection, and the next may be fine.
            Err(error) if Errno::from_io_error(&error) == Some(Errno::CONNABORTED) => {}
            Err(error) => {
                if warned_at.is_none_or(|time| time.elapsed() > WARNING_INTERVAL) {
                    tracing::warn!("cannot accept connections: {error}");
                    warned_at = Some(Instant::now());
                }
                let made_room = connections.order().evict_oldest();
                tokio::time::sleep(if made_room { EVICTION_PAUSE } else { SHORTAGE_PAUSE }).await;
            }
        }
    }
}

/// The open connections, in the order of their last activity.
pub(crate) struct ConnectionTable(Mutex<Order>);

#[derive(Default)]
struct Order {
    capacity: usize,
    /// Counts the shielded connections too.
    open: usize,
    next_turn: u64,
    wakers: BTreeMap<u64, Arc<Wakers>>,
}

/// The ways to wake a connection's task.
#[derive(Default)]
struct Wakers {
    eviction: Notify,
    recall: Notify,
}

pub(crate) struct TableEntry {
    connections: Arc<ConnectionTable>,
    turn: u64,
    wakers: Arc<Wakers>,
}

impl ConnectionTable {
    pub(crate) fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Order { capacity, ..Order::default() })))
    }

    pub(crate) fn open(&self) -> usize {
        self.order().open
    }

    /// The open connections that count against the capacity.
    pub(super) fn taken(&self) -> usize {
        self.order().wakers.len()
    }

    pub(super) fn resize(&self, capacity: usize) {
        self.order().capacity = capacity;
    }

    pub(super) fn recall_all(&self) {
        self.order().wakers.values().for_each(|wakers| wakers.recall.notify_one());
    }

    pub(super) fn spawn<F: Future<Output = ()> + Send + 'static>(
        self: &Arc<Self>,
        serve: impl FnOnce(TableEntry) -> F,
    ) {
        let wakers = Arc::new(Wakers::default());
        let mut order = self.order();
        while order.wakers.len() >= order.capacity && order.evict_oldest() {}
        order.open += 1;
        let turn = order.push(wakers.clone());
        drop(order);
        let work = serve(TableEntry { connections: self.clone(), turn, wakers: wakers.clone() });
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = wakers.eviction.notified() => {}
                () = work => {}
            }
        });
    }

    fn order(&self) -> MutexGuard<'_, Order> {
        self.0.lock()
    }
}

impl Order {
    fn push(&mut self, wakers: Arc<Wakers>) -> u64 {
        self.next_turn += 1;
        self.wakers.insert(self.next_turn, wakers);
        self.next_turn
    }

    fn evict_oldest(&mut self) -> bool {
        let Some((_, wakers)) = self.wakers.pop_first() else { return false };
        wakers.eviction.notify_one();
        Counters::local().add(Event::TcpEviction, 1);
        true
    }
}

impl TableEntry {
    /// Makes this connection the last to be evicted.
    pub(super) fn touch(&mut self) {
        let mut order = self.connections.order();
        let wakers = order.wakers.remove(&self.turn).unwrap_or_else(|| self.wakers.clone());
        self.turn = order.push(wakers);
    }

    /// Keeps this connection from being evicted, until it is next touched.
    pub(super) fn shield(&self) {
        self.connections.order().wakers.remove(&self.turn);
    }

    pub(super) async fn recalled(&self) {
        self.wakers.recall.notified().await;
    }
}

impl Drop for TableEntry {
    fn drop(&mut self) {
        let mut order = self.connections.order();
        order.wakers.remove(&self.turn);
        order.open -= 1;
    }
}
