//! Passing TCP connections from one process to the next, in an upgrade.

use std::net::TcpStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::{Listeners, tcp};

/// How long to wait for what cannot be passed on:
/// TLS sessions, connections from a proxy, and requests that are half read or half answered.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);
/// How long to wait for outgoing transfers. A secondary whose transfer is cut asks again.
const TRANSFER_DRAIN_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

impl Listeners {
    /// Gives each TCP connection as soon as it is between two queries, until [`Listeners::drain`] ends.
    pub(crate) fn hand_over_connections(&self) -> UnboundedReceiver<TcpStream> {
        let (sender, connections) = unbounded_channel();
        self.successor.store(Some(Arc::new(sender)));
        self.connections.request_handover();
        connections
    }

    /// Waits a while for the connections and queued requests that are left.
    pub(crate) async fn drain(&self) {
        let start = Instant::now();
        loop {
            let is_busy = self.connections.open() > 0 || self.handler.dispatcher.has_datagrams();
            let limit = if self.connections.open() > self.connections.evictable() {
                TRANSFER_DRAIN_TIMEOUT
            } else {
                DRAIN_TIMEOUT
            };
            if !is_busy || start.elapsed() > limit {
                return self.successor.store(None);
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Serves a connection that the last process accepted, unless its client has gone.
    pub(crate) fn adopt(self: &Arc<Self>, socket: TcpStream) {
        if let (Ok(peer), Ok(socket)) = (socket.peer_addr(), socket.try_into()) {
            self.connections.spawn(|entry| tcp::serve(socket, peer, entry, self.clone(), true));
        }
    }
}
