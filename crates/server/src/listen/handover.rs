//! Passing TCP connections from one process to the next, in an upgrade.

use std::net::TcpStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::{Listeners, tcp};

/// For what cannot be passed on: TLS sessions, and requests that are half read or half answered.
const GRACE: Duration = Duration::from_secs(2);
/// For outgoing transfers. A secondary whose transfer takes longer asks again.
const TRANSFER_GRACE: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

impl Listeners {
    /// Gives each TCP connection as soon as it is between two queries, until [`Listeners::drain`] ends.
    pub(crate) fn recall_connections(&self) -> UnboundedReceiver<TcpStream> {
        let (sender, connections) = unbounded_channel();
        self.successor.store(Some(Arc::new(sender)));
        self.connections.recall_all();
        connections
    }

    /// Waits a while for the connections and hand-offs that are left.
    pub(crate) async fn drain(&self) {
        let start = Instant::now();
        loop {
            let is_busy = self.connections.open() > 0 || self.transfers.has_datagrams();
            let grace = if self.connections.open() > self.connections.taken() {
                TRANSFER_GRACE
            } else {
                GRACE
            };
            if !is_busy || start.elapsed() > grace {
                return self.successor.store(None);
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Serves a connection that the last process accepted, unless its client has gone.
    pub(crate) fn adopt(self: &Arc<Self>, socket: TcpStream) {
        if let (Ok(peer), Ok(socket)) = (socket.peer_addr(), socket.try_into()) {
            self.connections.spawn(|entry| tcp::serve(socket, peer, entry, self.clone()));
        }
    }
}
