//! A worker on UDP sockets.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use answer::Transport;
use sys::{BATCH, Poller, ReceiveBatch, ReturnPath};

use super::Listeners;
use super::datagrams::{DatagramResponder, Datagrams};
use super::signing_budget::BACKLOG_QUERIES;
use crate::metrics::Event;
use crate::request::Origin;

/// How many full batches one socket gets in a row while its worker has others.
const MAX_BATCHES_IN_A_ROW: usize = 8;
/// About what the kernel counts against a socket's buffer for one query.
const BYTES_A_QUERY: u32 = 850;

/// An error from an unconnected socket is an interruption or passing, so it is only retried.
pub(super) fn run(
    listeners: &Arc<Listeners>,
    sockets: &[Arc<UdpSocket>],
    is_stopping: &AtomicBool,
) {
    let (mut responder, mut batch) = (DatagramResponder::new(listeners), ReceiveBatch::default());
    let bound =
        |socket: &Arc<UdpSocket>| socket.local_addr().unwrap_or((Ipv4Addr::UNSPECIFIED, 0).into());
    let addresses = Vec::from_iter(sockets.iter().map(bound));
    let mut poller = Poller::new(sockets.iter().map(|socket| socket.as_fd()));
    while !is_stopping.load(Relaxed) {
        if let [socket] = sockets {
            if let Ok(count) = batch.receive(socket) {
                Received { socket, bound: addresses[0], batch: &batch, count }
                    .answer(&mut responder);
            }
            continue;
        }
        for (socket, bound) in
            poller.wait(None).into_iter().flatten().map(|at| (&sockets[at], addresses[at]))
        {
            for _ in 0..MAX_BATCHES_IN_A_ROW {
                let Ok(count) = batch.try_receive(socket) else { break };
                Received { socket, bound, batch: &batch, count }.answer(&mut responder);
                if count < BATCH {
                    break;
                }
            }
        }
    }
}

struct Received<'a> {
    socket: &'a Arc<UdpSocket>,
    /// On a wildcard address, each datagram tells its own.
    bound: SocketAddr,
    batch: &'a ReceiveBatch,
    count: usize,
}

impl Received<'_> {
    fn answer(&self, responder: &mut DatagramResponder<'_>) {
        responder.answer(self);
        responder
            .counters
            .add(Event::SendError, self.batch.reply(self.socket, responder.replies()));
    }
}

impl Datagrams for Received<'_> {
    #[inline]
    fn messages(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.count).map(|position| self.batch.message(position))
    }

    #[inline(always)]
    fn origin(&self, position: usize) -> Origin {
        let path = self.batch.return_path(position);
        let (peer, local) = (
            (self.batch.peer(position), path.peer().port()),
            path.local().unwrap_or(self.bound.ip()),
        );
        Origin::new(peer.into(), (local, self.bound.port()).into(), Transport::Udp)
    }

    fn return_path(&self, position: usize) -> (&Arc<UdpSocket>, ReturnPath) {
        (self.socket, self.batch.return_path(position))
    }

    fn has_backlog(&self) -> bool {
        let backlog = BACKLOG_QUERIES as u32 * BYTES_A_QUERY;
        !sys::receive_queue(self.socket).is_ok_and(|queue| queue.used < backlog.min(queue.size / 4))
    }
}
