//! Accepts connections, and makes room for a new one by closing the one that was quiet longest.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use rustix::io::Errno;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;

use crate::metrics::{Counters, Event};

/// With no descriptor free: how long an evicted connection gets to close, and how long to wait if
/// there is none to evict.
const EVICTION_PAUSE: Duration = Duration::from_millis(1);
const SHORTAGE_PAUSE: Duration = Duration::from_millis(50);
/// How many evicted connections may still hold their descriptors when another is accepted.
const MAX_CLOSING: usize = 16;
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// Runs `serve` for each connection, until it ends or is evicted.
pub(crate) async fn accept<F: Future<Output = ()> + Send + 'static>(
    listener: TcpListener,
    connections: Arc<ConnectionTable>,
    serve: impl Fn(TcpStream, SocketAddr, TableEntry) -> F,
) {
    let mut warned_at: Option<Instant> = None;
    let closing = Arc::downgrade(&connections.lock().closing);
    loop {
        // Their tasks are ready to run, and need only a turn.
        while closing.strong_count() > 1 + MAX_CLOSING {
            tokio::task::yield_now().await;
        }
        match listener.accept().await {
            Ok((socket, peer)) => connections.spawn(|entry| serve(socket, peer, entry)),
            // Linux reports here what went wrong with one connection, and the next may be fine.
            Err(error) if Errno::from_io_error(&error) == Some(Errno::CONNABORTED) => {}
            Err(error) => {
                if warned_at.is_none_or(|time| time.elapsed() > WARNING_INTERVAL) {
                    tracing::warn!("cannot accept connections: {error}");
                    warned_at = Some(Instant::now());
                }
                let made_room = connections.lock().evict_oldest();
                tokio::time::sleep(if made_room { EVICTION_PAUSE } else { SHORTAGE_PAUSE }).await;
            }
        }
    }
}

/// The open connections, in the order of their last activity.
pub(crate) struct ConnectionTable(Mutex<TableState>);

#[derive(Default)]
struct TableState {
    capacity: usize,
    /// Counts the connections that are exempt from eviction, too.
    open: usize,
    last_sequence: u64,
    /// The connections that can be evicted, by the sequence number of their last activity.
    wakers: BTreeMap<u64, Arc<Wakers>>,
    /// Each evicted connection holds a clone until its task has ended.
    closing: Arc<()>,
}

/// The ways to wake a connection's task.
#[derive(Default)]
struct Wakers {
    eviction: Notify,
    handover: Notify,
    closing: OnceLock<Arc<()>>,
}

/// One connection's place in the table, which it leaves when this is dropped.
pub(crate) struct TableEntry {
    connections: Arc<ConnectionTable>,
    sequence: u64,
    wakers: Arc<Wakers>,
}

impl ConnectionTable {
    pub(crate) fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self(Mutex::new(TableState { capacity, ..TableState::default() })))
    }

    pub(crate) fn open(&self) -> usize {
        self.lock().open
    }

    /// The open connections that count against the capacity.
    pub(super) fn evictable(&self) -> usize {
        self.lock().wakers.len()
    }

    pub(super) fn resize(&self, capacity: usize) {
        self.lock().capacity = capacity;
    }

    pub(super) fn request_handover(&self) {
        self.lock().wakers.values().for_each(|wakers| wakers.handover.notify_one());
    }

    pub(super) fn spawn<F: Future<Output = ()> + Send + 'static>(
        self: &Arc<Self>,
        serve: impl FnOnce(TableEntry) -> F,
    ) {
        let wakers = Arc::new(Wakers::default());
        let mut state = self.lock();
        while state.wakers.len() >= state.capacity && state.evict_oldest() {}
        state.open += 1;
        let sequence = state.push(wakers.clone());
        drop(state);
        let work =
            serve(TableEntry { connections: self.clone(), sequence, wakers: wakers.clone() });
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = wakers.eviction.notified() => {}
                () = work => {}
            }
        });
    }

    fn lock(&self) -> MutexGuard<'_, TableState> {
        self.0.lock()
    }
}

impl TableState {
    fn push(&mut self, wakers: Arc<Wakers>) -> u64 {
        self.last_sequence += 1;
        self.wakers.insert(self.last_sequence, wakers);
        self.last_sequence
    }

    fn evict_oldest(&mut self) -> bool {
        let Some((_, wakers)) = self.wakers.pop_first() else { return false };
        wakers.closing.get_or_init(|| self.closing.clone());
        wakers.eviction.notify_one();
        Counters::local().add(Event::TcpEviction, 1);
        true
    }
}

impl TableEntry {
    /// Makes this connection the last to be evicted.
    pub(crate) fn touch(&mut self) {
        let mut state = self.connections.lock();
        let wakers = state.wakers.remove(&self.sequence).unwrap_or_else(|| self.wakers.clone());
        self.sequence = state.push(wakers);
    }

    /// Keeps this connection from being evicted, until it is next touched.
    pub(super) fn exempt_from_eviction(&self) {
        self.connections.lock().wakers.remove(&self.sequence);
    }

    pub(super) async fn handover_requested(&self) {
        self.wakers.handover.notified().await;
    }
}

impl Drop for TableEntry {
    fn drop(&mut self) {
        let mut state = self.connections.lock();
        state.wakers.remove(&self.sequence);
        state.open -= 1;
    }
}
