//! DNS over TLS (RFC 7858), which also carries outgoing zone transfers (RFC 9103).

use std::net::SocketAddr;
use std::sync::Arc;

use answer::Transport;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::Listeners;
use super::close::CloseGuard;
use super::connections::TableEntry;
use super::tcp::{Connection, End};
use crate::metrics::{Counters, Event};

pub(super) async fn serve(
    mut socket: TcpStream,
    peer: SocketAddr,
    mut entry: TableEntry,
    listeners: Arc<Listeners>,
) {
    let (acceptor, patience) = {
        let service = listeners.service.load();
        (service.tls.clone(), service.idle_timeout)
    };
    let Some(acceptor) = acceptor else { return };
    let guard = CloseGuard::new(&mut socket);
    let handshake = timeout(patience, acceptor.accept(&mut *guard.socket)).await;
    let mut stream = match handshake.unwrap_or_else(|elapsed| Err(elapsed.into())) {
        Ok(stream) => stream,
        Err(error) => {
            Counters::local().add(Event::TlsFailure, 1);
            return tracing::debug!(%peer, "a TLS handshake failed: {error}");
        }
    };
    let end =
        Connection::new(&mut stream, peer, Transport::Tls, &mut entry, &listeners).run().await;
    if end != End::Stalled {
        let _ = timeout(patience, stream.shutdown()).await;
        drop(stream);
        guard.drain(patience).await;
    }
}
