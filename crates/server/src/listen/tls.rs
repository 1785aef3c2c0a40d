//! DNS over TLS (RFC 7858), which also carries outgoing zone transfers (RFC 9103).

use std::net::SocketAddr;
use std::sync::Arc;

use answer::Transport;
use rustls::ProtocolVersion;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::Listeners;
use super::close::CloseGuard;
use super::connections::TableEntry;
use super::proxy::read_header;
use super::tcp::{Connection, End};
use crate::metrics::{Counters, Event};
use crate::request::Origin;
use crate::tls::ALPN;

pub(super) async fn serve(
    mut socket: TcpStream,
    peer: SocketAddr,
    mut entry: TableEntry,
    listeners: Arc<Listeners>,
) {
    let (acceptor, idle_timeout, is_proxied) = {
        let service = listeners.handler.service.load();
        (service.tls.clone(), service.idle_timeout, service.is_proxy(peer.ip()))
    };
    let (Some(acceptor), Ok(local)) = (acceptor, socket.local_addr()) else { return };
    let mut origin = Origin::new(peer, local, Transport::Tls);
    if is_proxied {
        let Some(client) = read_header(&mut socket, origin, listeners.service()).await else {
            return;
        };
        origin = client;
    }
    let guard = CloseGuard::new(&mut socket);
    let handshake = timeout(idle_timeout, acceptor.accept(&mut *guard.socket)).await;
    let mut stream = match handshake.unwrap_or_else(|elapsed| Err(elapsed.into())) {
        Ok(stream) => stream,
        Err(error) => {
            Counters::local().add(Event::TlsFailure, 1);
            return tracing::debug!(%peer, "a TLS handshake failed: {error}");
        }
    };
    let session = stream.get_ref().1;
    origin.is_xot = session.alpn_protocol() == Some(ALPN)
        && session.protocol_version() == Some(ProtocolVersion::TLSv1_3);
    let end = Connection::new(&mut stream, origin, &mut entry, &listeners).run().await;
    if end != End::Stalled {
        let _ = timeout(idle_timeout, stream.shutdown()).await;
        drop(stream);
        guard.drain(idle_timeout).await;
    }
}
