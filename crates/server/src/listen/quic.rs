//! DNS over QUIC (RFC 9250). Each request has a stream, which also carries its reply or its transfer.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::sync::{Arc, Weak};
use std::time::Duration;

use answer::Transport;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use quinn::{
    AsyncUdpSocket, Connecting, Connection, Endpoint, EndpointConfig, ReadToEndError, RecvStream,
    Runtime, SendStream, TokioRuntime,
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep, timeout};
use wire::{Query, Rtype, edns};

use super::Listeners;
use super::connections::TableEntry;
use super::stream::{WRITE_BYTES, answer, split_frame, until_slot_is_needed};
use crate::metrics::{Counters, Event};
use crate::quic_runtime::{QuicRuntime, SendLock};
use crate::request::Origin;
use crate::tls::quic::{INTERNAL_ERROR, MAX_REQUEST_LEN, NO_ERROR, PROTOCOL_ERROR};

/// Handshakes at once with clients whose addresses may be forged. Further ones must first answer a
/// Retry, which costs us no state and no signature (RFC 9000 §8.1.2).
const MAX_UNVALIDATED: usize = 64;
/// Handshakes at once with those that have answered it.
const MAX_VALIDATED: usize = 1024;

/// A closed connection lingers for three round trips, and for seconds if it has never had one.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(500);

/// RFC 9250 §4.3.3.
struct ProtocolError(&'static str);

/// Why a reply was given up.
struct Unsent;

struct Client {
    origin: Origin,
    send_lock: SendLock,
}

pub(super) struct QuicListener {
    pub(super) endpoint: Endpoint,
    pub(super) runtime: Arc<QuicRuntime>,
    /// The endpoint's tasks hold the socket until they have ended.
    socket: Weak<dyn AsyncUdpSocket>,
}

impl QuicListener {
    pub(super) fn new(socket: &UdpSocket, listeners: &Listeners) -> io::Result<Self> {
        let (config, socket) = (
            listeners.service().quic.as_deref().cloned(),
            TokioRuntime.wrap_udp_socket(socket.try_clone()?)?,
        );
        let runtime = Arc::<QuicRuntime>::default();
        let endpoint = Endpoint::new_with_abstract_socket(
            EndpointConfig::default(),
            config,
            socket.clone(),
            runtime.clone(),
        )?;
        Ok(Self { endpoint, runtime, socket: Arc::downgrade(&socket) })
    }

    /// Tells the clients, and returns once the socket is let go.
    pub(super) async fn close(self) {
        self.endpoint.close(NO_ERROR, b"");
        drop(self.endpoint);
        let is_let_go = async || {
            let start = Instant::now();
            while self.socket.strong_count() > 0 && start.elapsed() < CLOSE_TIMEOUT {
                sleep(Duration::from_millis(1)).await;
            }
            self.socket.strong_count() == 0
        };
        if !is_let_go().await {
            self.runtime.abort_tasks();
            if !is_let_go().await {
                tracing::warn!("a QUIC port stays bound until the process has ended");
            }
        }
    }
}

pub(super) async fn accept(
    endpoint: Endpoint,
    runtime: Arc<QuicRuntime>,
    bound: SocketAddr,
    listeners: Arc<Listeners>,
) {
    let [unvalidated, validated] =
        [MAX_UNVALIDATED, MAX_VALIDATED].map(|it| Arc::new(Semaphore::new(it)));
    while let Some(incoming) = endpoint.accept().await {
        let (service, peer) = (listeners.service(), incoming.remote_address());
        let is_validated = incoming.remote_address_validated();
        let permit =
            if is_validated { &validated } else { &unvalidated }.clone().try_acquire_owned();
        // A proxy cannot name its client here, who would so get the proxy's access.
        match (service.quic.clone().filter(|_| !service.is_proxy(peer.ip())), permit) {
            (Some(config), Ok(permit)) => {
                let local =
                    SocketAddr::new(incoming.local_ip().unwrap_or(bound.ip()), bound.port());
                match incoming.accept_with(config) {
                    Ok(connecting) => {
                        let origin = Origin::new(peer, local, Transport::Quic);
                        let client = Client { origin, send_lock: runtime.newest_lock() };
                        tokio::spawn(shake_hands(connecting, client, permit, listeners.clone()));
                    }
                    Err(_) => Counters::local().add(Event::QuicError, 1),
                }
            }
            (Some(_), Err(_)) if !is_validated => {
                Counters::local().add(Event::QuicRetry, incoming.retry().is_ok().into())
            }
            _ => {
                Counters::local().add(Event::QuicError, 1);
                incoming.refuse();
            }
        }
    }
}

/// Only a whole handshake proves the address, so only that may evict another connection.
async fn shake_hands(
    connecting: Connecting,
    client: Client,
    _permit: OwnedSemaphorePermit,
    listeners: Arc<Listeners>,
) {
    match timeout(listeners.idle_timeout(), connecting).await {
        Ok(Ok(connection)) => {
            Counters::local().add(Event::QuicConnection, 1);
            listeners
                .connections
                .spawn(|entry| serve(connection, client, entry, listeners.clone()));
        }
        _ => Counters::local().add(Event::QuicError, 1),
    }
}

/// A client that sends no request is idle, whatever else it sends.
async fn serve(
    connection: Connection,
    client: Client,
    entry: TableEntry,
    listeners: Arc<Listeners>,
) {
    let (entry, mut streams) = (Mutex::new(entry), FuturesUnordered::new());
    let mut idle = std::pin::pin!(sleep(listeners.idle_timeout()));
    loop {
        tokio::select! {
            biased;
            Some(result) = streams.next() => {
                if let Err(ProtocolError(reason)) = result {
                    Counters::local().add(Event::QuicError, 1);
                    tracing::debug!(client = %client.origin.address, "a QUIC connection is closed: {reason}");
                    return connection.close(PROTOCOL_ERROR, reason.as_bytes());
                }
                if streams.is_empty() {
                    entry.lock().touch();
                    idle.as_mut().reset(Instant::now() + listeners.idle_timeout());
                }
            }
            accepted = connection.accept_bi() => match accepted {
                Ok(stream) => streams.push(serve_stream(stream, &client, &entry, &listeners)),
                Err(_) => return,
            },
            () = &mut idle, if streams.is_empty() => return,
        }
    }
}

async fn serve_stream(
    (mut replies, mut request): (SendStream, RecvStream),
    client: &Client,
    entry: &Mutex<TableEntry>,
    listeners: &Listeners,
) -> Result<(), ProtocolError> {
    let sent = match timeout(listeners.idle_timeout(), request.read_to_end(MAX_REQUEST_LEN)).await {
        Ok(Ok(frame)) => {
            check_request(&frame)?;
            reply(&frame, &mut replies, client, entry, listeners).await
        }
        Ok(Err(ReadToEndError::TooLong)) => {
            return Err(ProtocolError("a stream has several messages"));
        }
        // The client has cancelled it (RFC 9250 §4.3.1).
        Ok(Err(ReadToEndError::Read(_))) => Err(Unsent),
        Err(_) => return Err(ProtocolError("a request does not end")),
    };
    // Dropping the stream would finish it, as if the reply were whole.
    _ = sent.map_or_else(|Unsent| replies.reset(INTERNAL_ERROR), Ok);
    Ok(())
}

fn check_request(frame: &[u8]) -> Result<(), ProtocolError> {
    let Some((message, [])) = split_frame(frame) else {
        return Err(ProtocolError("a stream must have one whole message"));
    };
    let query = Query::parse(message).ok_or(ProtocolError("the message is no request"))?;
    match query.edns.and_then(|it| it.option(edns::TCP_KEEPALIVE)) {
        _ if query.header.id != 0 && !is_between_servers(&query) => {
            Err(ProtocolError("the message ID must be 0"))
        }
        Some(_) => Err(ProtocolError("edns-tcp-keepalive is not for QUIC")),
        None => Ok(()),
    }
}

/// Knot 3.4 gives these an ID, and crashes if its connection is closed for that.
fn is_between_servers(query: &Query<'_>) -> bool {
    query.question.is_some_and(|it| matches!(it.qtype, Rtype::SOA | Rtype::AXFR | Rtype::IXFR))
}

async fn reply(
    mut frame: &[u8],
    stream: &mut SendStream,
    Client { origin, send_lock }: &Client,
    entry: &Mutex<TableEntry>,
    listeners: &Listeners,
) -> Result<(), Unsent> {
    let (output, pending) = answer(listeners, *origin, &mut frame);
    let Some(mut pending) = pending else {
        return write(stream, &output, Some(send_lock), listeners).await;
    };
    let mut next = pending.parts.recv().await;
    while let Some(part) = next {
        next = pending.parts.recv().await;
        // As over TCP, a reply with a second part has a slot under `max-transfers-out`.
        if next.is_some() {
            entry.lock().exempt_from_eviction();
        }
        let mut chunks = part.chunks(2 * WRITE_BYTES);
        while let Some(chunk) = chunks.next() {
            let last = (next.is_none() && chunks.len() == 0).then_some(send_lock);
            tokio::select! {
                biased;
                written = write(stream, chunk, last, listeners) => written?,
                () = until_slot_is_needed(listeners) => return Err(Unsent),
            }
        }
    }
    // The connection is not idle while the end of a transfer is still on its way.
    if pending.is_transfer {
        _ = stream.finish();
        _ = timeout(listeners.idle_timeout(), stream.stopped()).await;
    }
    Ok(())
}

/// With the lock, these are the stream's `last` bytes.
async fn write(
    stream: &mut SendStream,
    bytes: &[u8],
    last: Option<&SendLock>,
    listeners: &Listeners,
) -> Result<(), Unsent> {
    let writing = async {
        match last {
            Some(lock) => lock.write_and_finish(stream, bytes).await,
            None => Ok(stream.write_all(bytes).await?),
        }
    };
    timeout(listeners.idle_timeout(), writing).await.map_err(|_| Unsent)?.map_err(|_| Unsent)
}
