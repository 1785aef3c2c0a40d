//! DNS on a byte stream (RFC 7766): all the queries that have come get their replies in one write.

use std::cell::RefCell;
use std::future::poll_fn;
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use answer::{Batch, Client, Outcome, ROOM_A_QUERY, Responder, Transport};
use arrayvec::ArrayVec;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use wire::{Header, Query, Writer};

use super::close::CloseGuard;
use super::connections::TableEntry;
use super::{Listeners, unix_now};
use crate::metrics::{Counters, Event};

const READ_BYTES: usize = 16 << 10;
/// Replies are gathered up to this size, and nothing more is read until they are written. That
/// bounds what a client that never reads can make us hold.
const WRITE_BYTES: usize = 32 << 10;
/// How many queries have their zone data fetched into the cache together.
const PREFETCH: usize = 16;
/// How long a transfer may stand still while another waits for its place.
const CROWDED_PATIENCE: Duration = Duration::from_secs(2);

thread_local! {
    /// Kept by the thread, so that an idle connection holds no buffer.
    static SCRATCH: RefCell<(Responder, Vec<u8>, Vec<u8>)> = RefCell::new((
        Responder::default(),
        vec![0; PREFETCH * ROOM_A_QUERY],
        vec![0; Writer::MAX_LEN],
    ));
}

pub(super) async fn serve(
    mut socket: TcpStream,
    peer: SocketAddr,
    mut entry: TableEntry,
    listeners: Arc<Listeners>,
) {
    let guard = CloseGuard::new(&mut socket);
    match Connection::new(&mut *guard.socket, peer, Transport::Tcp, &mut entry, &listeners)
        .run()
        .await
    {
        End::Recalled => {
            guard.release();
            if let (Some(successor), Ok(socket)) =
                (listeners.successor.load_full(), socket.into_std())
            {
                // If that fails, the connection closes as it would at any stop.
                let _ = successor.send(socket);
            }
        }
        End::Stalled => drop(guard),
        End::Closed | End::Idle => guard.drain(listeners.service().idle_timeout).await,
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum End {
    Closed,
    Idle,
    /// The client does not read.
    Stalled,
    /// Another process goes on with it.
    Recalled,
}

pub(super) struct Connection<'a, S> {
    stream: &'a mut S,
    peer: SocketAddr,
    transport: Transport,
    entry: &'a mut TableEntry,
    listeners: &'a Listeners,
}

impl<'a, S: AsyncRead + AsyncWrite + Unpin> Connection<'a, S> {
    pub(super) fn new(
        stream: &'a mut S,
        peer: SocketAddr,
        transport: Transport,
        entry: &'a mut TableEntry,
        listeners: &'a Listeners,
    ) -> Self {
        Self { stream, peer, transport, entry, listeners }
    }

    pub(super) async fn run(mut self) -> End {
        Counters::local().add(Event::TcpConnection, 1);
        let Err(end) = self.converse().await;
        Counters::local().add(Event::TcpTimeout, matches!(end, End::Idle | End::Stalled).into());
        end
    }

    async fn converse(&mut self) -> Result<std::convert::Infallible, End> {
        let mut input = Vec::new();
        loop {
            self.read(&mut input).await?;
            self.entry.touch();
            let mut rest = &input[..];
            while split_frame(rest).is_some() {
                let (output, handed_off) = self.answer(&mut rest);
                self.write(&output).await?;
                if let Some(request) = handed_off {
                    // Boxed, so that every idle connection does not carry its state.
                    Box::pin(self.relay(request)).await?;
                } else if output.len() >= WRITE_BYTES {
                    // A long pipeline takes turns with other connections.
                    tokio::task::yield_now().await;
                }
            }
            input = rest.to_vec();
        }
    }

    /// Waits for one whole message. Bytes that trickle in do not put off the deadline.
    async fn read(&mut self, input: &mut Vec<u8>) -> Result<(), End> {
        let patience = self.patience();
        let mut recalled = pin!(self.entry.recalled());
        let can_move = self.transport == Transport::Tcp;
        let whole_message = poll_fn(|context| {
            while split_frame(input).is_none() {
                let can_move = can_move && input.is_empty();
                if can_move && self.listeners.successor.load().is_some() {
                    return Poll::Ready(Err(End::Recalled));
                }
                let mut room = [MaybeUninit::uninit(); READ_BYTES];
                let mut buffer = ReadBuf::uninit(&mut room);
                match Pin::new(&mut *self.stream).poll_read(context, &mut buffer) {
                    Poll::Pending if can_move => {
                        return recalled.as_mut().poll(context).map(|()| Err(End::Recalled));
                    }
                    Poll::Pending => return Poll::Pending,
                    Poll::Ready(Ok(())) if !buffer.filled().is_empty() => {
                        input.extend_from_slice(buffer.filled());
                    }
                    Poll::Ready(_) => return Poll::Ready(Err(End::Closed)),
                }
            }
            Poll::Ready(Ok(()))
        });
        timeout(patience, whole_message).await.unwrap_or(Err(End::Idle))
    }

    /// Answers messages from the start of `rest`, until there is enough to write or one of them
    /// must be handed off.
    fn answer<'i>(&self, rest: &mut &'i [u8]) -> (Vec<u8>, Option<&'i [u8]>) {
        let (service, snapshot) = (self.listeners.service.load(), self.listeners.snapshot.load());
        let client = Client::new(self.peer.ip(), self.transport, unix_now());
        let arrival = if self.transport == Transport::Tcp { Event::Tcp } else { Event::Tls };
        let (counters, zone_queries) = (Counters::local(), self.listeners.zone_queries.load());
        let mut output = Vec::new();
        let handed_off = SCRATCH.with_borrow_mut(|(responder, room, out)| {
            while let Some((_, after)) = split_frame(rest) {
                let queries: ArrayVec<Query, PREFETCH> =
                    frames(rest).map_while(Query::parse).take(PREFETCH).collect();
                if queries.is_empty() {
                    counters.add(Event::Ignored, 1);
                    *rest = after;
                }
                let mut batch = Batch::new(&snapshot, room);
                batch.fill(&queries);
                for (index, query) in queries.iter().enumerate() {
                    *rest = &rest[2 + query.message.len()..];
                    counters.add(arrival, 1);
                    counters.add_query(query);
                    let outcome =
                        responder.respond_in(&service.settings, &batch, index, &client, out);
                    let Outcome::Reply(reply) = outcome else { return Some(query.message) };
                    counters.add_response(reply.rcode, reply.truncated);
                    counters.add_signing(&reply.signing);
                    zone_queries.count(reply.zone);
                    output.extend_from_slice(&(reply.len as u16).to_be_bytes());
                    output.extend_from_slice(&out[..reply.len]);
                    if output.len() >= WRITE_BYTES {
                        return None;
                    }
                }
            }
            None
        });
        (output, handed_off)
    }

    /// Writes the reply to a request that was handed off. Only a zone transfer has more than one
    /// piece, and transfers have a bound of their own, so one that is under way is not evicted.
    async fn relay(&mut self, request: &[u8]) -> Result<(), End> {
        let mut pieces =
            self.listeners.transfers.stream(request.to_vec(), self.peer, self.transport);
        let first = pieces.recv().await.ok_or(End::Closed)?;
        if let Some(header) = first.get(2..).and_then(Header::parse) {
            Counters::local().add_response(header.rcode(), false);
        }
        self.write_piece(&first).await?;
        while let Some(piece) = pieces.recv().await {
            self.entry.shield();
            self.write_piece(&piece).await?;
        }
        self.entry.touch();
        Ok(())
    }

    /// Each part has a deadline of its own, so a client is stalled only if it stops reading.
    async fn write_piece(&mut self, piece: &[u8]) -> Result<(), End> {
        let transfers = &self.listeners.transfers;
        for part in piece.chunks(2 * WRITE_BYTES) {
            let in_the_way = async {
                sleep(CROWDED_PATIENCE).await;
                while !transfers.is_short_of_slots() {
                    sleep(CROWDED_PATIENCE / 4).await;
                }
            };
            tokio::select! {
                biased;
                written = self.write(part) => written?,
                () = in_the_way => return Err(End::Stalled),
            }
        }
        Ok(())
    }

    async fn write(&mut self, bytes: &[u8]) -> Result<(), End> {
        let patience = self.patience();
        let written = async {
            self.stream.write_all(bytes).await?;
            self.stream.flush().await
        };
        timeout(patience, written).await.map_err(|_| End::Stalled)?.map_err(|_| End::Closed)
    }

    fn patience(&self) -> Duration {
        self.listeners.service.load().idle_timeout
    }
}

fn frames(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let message;
        (message, bytes) = split_frame(bytes)?;
        Some(message)
    })
}

/// The first message, if it is whole, and what follows it (RFC 1035 §4.2.2).
fn split_frame(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (len, rest) = bytes.split_first_chunk()?;
    rest.split_at_checked(u16::from_be_bytes(*len).into())
}
