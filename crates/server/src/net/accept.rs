//! Accepts connections, and makes room for a new one by closing the one that was quiet longest.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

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
    seats: Arc<Seats>,
    serve: impl Fn(TcpStream, SocketAddr, Seat) -> F,
) {
    let mut warned_at: Option<Instant> = None;
    loop {
        match listener.accept().await {
            Ok((socket, peer)) => {
                let seat = seats.admit();
                let (eviction, work) = (seat.eviction.clone(), serve(socket, peer, seat));
                tokio::spawn(async move {
                    tokio::select! {
                        biased;
                        () = eviction.notified() => {}
                        () = work => {}
                    }
                });
            }
            // Linux reports here what went wrong with one connection, and the next may be fine.
            Err(error) if Errno::from_io_error(&error) == Some(Errno::CONNABORTED) => {}
            Err(error) => {
                if warned_at.is_none_or(|time| time.elapsed() > WARNING_INTERVAL) {
                    tracing::warn!("cannot accept connections: {error}");
                    warned_at = Some(Instant::now());
                }
                let made_room = seats.order().evict_oldest();
                tokio::time::sleep(if made_room { EVICTION_PAUSE } else { SHORTAGE_PAUSE }).await;
            }
        }
    }
}

/// The open connections, in the order of their last activity.
pub(crate) struct Seats(Mutex<Order>);

struct Order {
    capacity: usize,
    next_turn: u64,
    evictions: BTreeMap<u64, Arc<Notify>>,
}

pub(crate) struct Seat {
    seats: Arc<Seats>,
    turn: u64,
    eviction: Arc<Notify>,
}

impl Seats {
    pub(crate) fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Order { capacity, next_turn: 0, evictions: BTreeMap::new() })))
    }

    pub(crate) fn taken(&self) -> usize {
        self.order().evictions.len()
    }

    pub(super) fn resize(&self, capacity: usize) {
        self.order().capacity = capacity;
    }

    fn admit(self: &Arc<Self>) -> Seat {
        let eviction = Arc::new(Notify::new());
        let mut order = self.order();
        while order.evictions.len() >= order.capacity && order.evict_oldest() {}
        Seat { seats: self.clone(), turn: order.push(eviction.clone()), eviction }
    }

    fn order(&self) -> MutexGuard<'_, Order> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Order {
    fn push(&mut self, eviction: Arc<Notify>) -> u64 {
        self.next_turn += 1;
        self.evictions.insert(self.next_turn, eviction);
        self.next_turn
    }

    fn evict_oldest(&mut self) -> bool {
        let Some((_, eviction)) = self.evictions.pop_first() else { return false };
        eviction.notify_one();
        Counters::local().add(Event::TcpEviction, 1);
        true
    }
}

impl Seat {
    /// Makes this connection the last to be evicted.
    pub(super) fn touch(&mut self) {
        let mut order = self.seats.order();
        let eviction = order.evictions.remove(&self.turn).unwrap_or_else(|| self.eviction.clone());
        self.turn = order.push(eviction);
    }

    /// Keeps this connection from being evicted, until it is next touched.
    pub(super) fn shield(&self) {
        self.seats.order().evictions.remove(&self.turn);
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.seats.order().evictions.remove(&self.turn);
    }
}
