//! DNS over TCP (RFC 7766), and on the byte stream of a TLS session.
//!
//! All the queries that have come get their replies in one write. Several zone transfers can run on
//! one connection, and their parts take turns with each other and with queries (RFC 9103 §6.3).

use std::collections::VecDeque;
use std::future::poll_fn;
use std::mem::{self, MaybeUninit};
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use answer::Transport;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::Listeners;
use super::close::CloseGuard;
use super::connections::TableEntry;
use super::proxy::read_header;
use super::stream::{PendingReply, WRITE_BYTES, answer, split_frame, until_slot_is_needed};
use crate::metrics::{Counters, Event};
use crate::request::Origin;

const READ_BYTES: usize = 16 << 10;
/// Transfers at once on one connection. Further requests stay unread until one of them ends.
const MAX_TRANSFERS: usize = 16;
/// A connection that `is_adopted` from the last process is past its start, and had no PROXY header.
pub(super) async fn serve(
    mut socket: TcpStream,
    peer: SocketAddr,
    mut entry: TableEntry,
    listeners: Arc<Listeners>,
    is_adopted: bool,
) {
    let Ok(local) = socket.local_addr() else { return };
    let mut origin = Origin::new(peer, local, Transport::Tcp);
    let is_proxied = !is_adopted && listeners.handler.service.load().is_proxy(peer.ip());
    if is_proxied {
        let Some(client) = Box::pin(read_header(&mut socket, origin, listeners.service())).await
        else {
            return;
        };
        origin = client;
    }
    let guard = CloseGuard::new(&mut socket);
    let connection = Connection::new(&mut *guard.socket, origin, &mut entry, &listeners);
    match (Connection { may_hand_over: !is_proxied, ..connection }).run().await {
        End::HandedOver => {
            guard.release();
            if let (Some(successor), Ok(socket)) =
                (listeners.successor.load_full(), socket.into_std())
            {
                // If the send fails, the connection closes as it would at any stop.
                let _ = successor.send(socket);
            }
        }
        End::Stalled => drop(guard),
        End::Closed | End::Idle => guard.drain(listeners.idle_timeout()).await,
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum End {
    Closed,
    Idle,
    /// The client does not read.
    Stalled,
    /// The next process takes the connection, in an upgrade.
    HandedOver,
}

pub(super) struct Connection<'a, S> {
    stream: &'a mut S,
    origin: Origin,
    entry: &'a mut TableEntry,
    listeners: &'a Listeners,
    /// In the order in which they next get to send.
    pending: VecDeque<PendingReply>,
    /// Whether the socket is all that the next process needs.
    may_hand_over: bool,
}

impl<'a, S: AsyncRead + AsyncWrite + Unpin> Connection<'a, S> {
    pub(super) fn new(
        stream: &'a mut S,
        origin: Origin,
        entry: &'a mut TableEntry,
        listeners: &'a Listeners,
    ) -> Self {
        Self { stream, origin, entry, listeners, pending: VecDeque::new(), may_hand_over: false }
    }

    pub(super) async fn run(mut self) -> End {
        Counters::local().add(Event::TcpConnection, 1);
        let Err(end) = self.read_and_answer().await;
        Counters::local().add(Event::TcpTimeout, matches!(end, End::Idle | End::Stalled).into());
        end
    }

    async fn read_and_answer(&mut self) -> Result<std::convert::Infallible, End> {
        let mut input = Vec::new();
        loop {
            if self.pending.is_empty() {
                self.read(&mut input).await?;
                self.entry.touch();
            } else {
                // Boxed, so that every idle connection does not carry its state.
                Box::pin(self.send_pending_part(&mut input)).await?;
            }
            let mut rest = &input[..];
            while split_frame(rest).is_some() && self.takes_requests() {
                let (output, pending) = answer(self.listeners, self.origin, &mut rest);
                self.pending.extend(pending);
                if self.pending.is_empty() {
                    self.write(&output).await?;
                } else {
                    Box::pin(self.write_beside_transfers(&output)).await?;
                }
                if output.len() >= WRITE_BYTES {
                    // A long pipeline takes turns with other connections.
                    tokio::task::yield_now().await;
                }
            }
            if rest.len() < input.len() {
                input = rest.to_vec();
            }
        }
    }

    /// Only transfers may be overtaken, so that a request sees the UPDATEs that came before it.
    fn takes_requests(&self) -> bool {
        self.pending.len() < MAX_TRANSFERS && self.pending.iter().all(|reply| reply.is_transfer)
    }

    /// Waits for one whole message. Bytes that trickle in do not put off the deadline.
    async fn read(&mut self, input: &mut Vec<u8>) -> Result<(), End> {
        let mut handover = pin!(self.entry.handover_requested());

        let whole_message = poll_fn(|context| {
            if self.may_hand_over && input.is_empty() && self.listeners.successor.load().is_some() {
                return Poll::Ready(Err(End::HandedOver));
            }
            match poll_message(self.stream, input, context) {
                Poll::Pending if self.may_hand_over && input.is_empty() => {
                    handover.as_mut().poll(context).map(|()| Err(End::HandedOver))
                }
                poll => poll,
            }
        });
        timeout(self.listeners.idle_timeout(), whole_message).await.unwrap_or(Err(End::Idle))
    }

    /// Writes the next part of a pending reply. Returns without one if a request has come, or if a
    /// reply has ended. No idle timeout runs meanwhile, and a client that closes its half of the
    /// connection still gets its replies.
    async fn send_pending_part(&mut self, input: &mut Vec<u8>) -> Result<(), End> {
        let next_part = poll_fn(|context| {
            let has_request = self.takes_requests()
                && poll_message(self.stream, input, context) == Poll::Ready(Ok(()));
            for index in 0..self.pending.len() {
                let Poll::Ready(part) = self.pending[index].parts.poll_recv(context) else {
                    continue;
                };
                if part.is_none() {
                    self.pending.remove(index);
                    self.entry.touch();
                } else {
                    // A reply with a second part has a slot under `max-transfers-out`, which bounds
                    // the connections that are spared from eviction.
                    if mem::replace(&mut self.pending[index].has_begun, true) {
                        self.entry.exempt_from_eviction();
                    }
                    self.pending.rotate_left(index + 1);
                }
                return Poll::Ready(part);
            }
            if has_request { Poll::Ready(None) } else { Poll::Pending }
        });
        let Some(part) = next_part.await else { return Ok(()) };
        self.write_beside_transfers(&part).await
    }

    /// Each chunk has a deadline of its own, so a client is stalled only if it stops reading. The
    /// deadline is shorter while a transfer waits for a slot that this connection may hold.
    async fn write_beside_transfers(&mut self, bytes: &[u8]) -> Result<(), End> {
        let listeners = self.listeners;
        for chunk in bytes.chunks(2 * WRITE_BYTES) {
            tokio::select! {
                biased;
                written = self.write(chunk) => written?,
                () = until_slot_is_needed(listeners) => return Err(End::Stalled),
            }
        }
        Ok(())
    }

    async fn write(&mut self, bytes: &[u8]) -> Result<(), End> {
        let written = async {
            self.stream.write_all(bytes).await?;
            self.stream.flush().await
        };
        let result = timeout(self.listeners.idle_timeout(), written).await;
        result.map_err(|_| End::Stalled)?.map_err(|_| End::Closed)
    }
}

/// Reads until `input` starts with a whole message.
fn poll_message(
    stream: &mut (impl AsyncRead + Unpin),
    input: &mut Vec<u8>,
    context: &mut Context<'_>,
) -> Poll<Result<(), End>> {
    while split_frame(input).is_none() {
        let mut room = [MaybeUninit::uninit(); READ_BYTES];
        let mut buffer = ReadBuf::uninit(&mut room);
        match ready!(Pin::new(&mut *stream).poll_read(context, &mut buffer)) {
            Ok(()) if !buffer.filled().is_empty() => input.extend_from_slice(buffer.filled()),
            _ => return Poll::Ready(Err(End::Closed)),
        }
    }
    Poll::Ready(Ok(()))
}
