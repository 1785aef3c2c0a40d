//! A worker on AF_XDP sockets.

use std::net::{SocketAddr, UdpSocket};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use answer::Transport;
use arrayvec::ArrayVec;
use sys::xsk::{Claim, FRAME_LEN};
use sys::{BATCH, Poller, ReturnPath};
use xdp::{Datagram, MAX_HEADERS_LEN};

use super::Listeners;
use super::datagrams::{DatagramResponder, Datagrams};
use super::signing_budget::BACKLOG_QUERIES;
use super::xdp_interface::XdpInterface;
use crate::metrics::Event;
use crate::request::Origin;

/// How soon to try again when a driver's queue was full. Nothing tells us that it has room.
const SEND_RETRY: Duration = Duration::from_millis(1);

/// An interface, and the number of one of its queues.
pub(super) type Queue = (Arc<XdpInterface>, usize);

/// `sockets` has one for each address of `listen`.
pub(super) fn run(
    listeners: &Arc<Listeners>,
    queues: &[Queue],
    sockets: &[Arc<UdpSocket>],
    is_stopping: &AtomicBool,
) {
    let mut responder = DatagramResponder::new(listeners);
    let sockets = Vec::from_iter(sockets.iter().filter_map(|it| Some((it.local_addr().ok()?, it))));
    let xdp_sockets = queues.iter().map(|(interface, queue)| &interface.attached.queues[*queue]);
    let mut poller = Poller::new(xdp_sockets.clone().map(AsFd::as_fd));
    // In an upgrade this waits for the old process's worker to stop.
    let mut claims = Vec::new();
    for socket in xdp_sockets {
        while !is_stopping.load(Relaxed) {
            match socket.claim() {
                Ok(claim) => {
                    claims.push(claim);
                    break;
                }
                Err(_) => std::thread::sleep(SEND_RETRY),
            }
        }
    }
    while !is_stopping.load(Relaxed) {
        let mut timeout = None;
        for ((interface, _), claim) in queues.iter().zip(&mut claims) {
            let wait = answer_queue(&mut responder, interface, claim, &sockets);
            timeout = timeout.into_iter().chain(wait).min();
        }
        if timeout != Some(Duration::ZERO) {
            // An error is an interruption.
            let _ = poller.wait(timeout);
        }
    }
}

/// Answers one batch, and gives the longest time until the queue needs its worker again.
fn answer_queue(
    responder: &mut DatagramResponder<'_>,
    interface: &XdpInterface,
    claim: &mut Claim<'_>,
    sockets: &[(SocketAddr, &Arc<UdpSocket>)],
) -> Option<Duration> {
    let (frames, mut sender) = claim.receive();
    let (count, mut refused) = (frames.frames().len(), 0);
    if count > 0 {
        let index = interface.attached.index;
        let mut received =
            Received { datagrams: ArrayVec::new(), waiting: frames.waiting(), index, sockets };
        let reach = interface.reach.load();
        frames.frames().for_each(sys::prefetch);
        for datagram in frames.frames().filter_map(Datagram::parse) {
            if let Some(room) = reach.admit(&datagram) {
                received.datagrams.push((datagram, room));
            }
        }
        responder.counters.add(Event::XdpFrame, count);
        responder.counters.add(Event::XdpMalformed, count - received.datagrams.len());
        responder.answer(&received);
        for (position, reply) in responder.replies() {
            let (datagram, room) = &received.datagrams[position];
            let fits = reply.len() <= (*room).min(FRAME_LEN - MAX_HEADERS_LEN);
            // A driver with a long ring may hold all our frames until it has sent more.
            if !(fits && sender.push(|frame| datagram.write_reply(reply, frame))) {
                let (socket, path) = received.return_path(position);
                refused += usize::from(path.send(socket, reply).is_err());
            }
        }
    }
    drop(frames);
    let flushed = sender.flush();
    responder.counters.add(Event::SendError, refused + flushed.dropped);
    if count > 0 { Some(Duration::ZERO) } else { flushed.is_pending.then_some(SEND_RETRY) }
}

struct Received<'a> {
    /// Each with the longest reply that the MTU allows.
    datagrams: ArrayVec<(Datagram<'a>, usize), BATCH>,
    waiting: usize,
    /// The interface's.
    index: u32,
    sockets: &'a [(SocketAddr, &'a Arc<UdpSocket>)],
}

impl Datagrams for Received<'_> {
    #[inline]
    fn messages(&self) -> impl Iterator<Item = &[u8]> {
        self.datagrams.iter().map(|(datagram, _)| datagram.payload)
    }

    #[inline(always)]
    fn origin(&self, position: usize) -> Origin {
        let (datagram, room) = &self.datagrams[position];
        let origin =
            Origin::new(datagram.source().address, datagram.destination().address, Transport::Udp);
        Origin { max_datagram: (*room).try_into().unwrap_or(u16::MAX), ..origin }
    }

    /// Only its worker may use a queue's rings, so these replies go through the kernel.
    #[cold]
    fn return_path(&self, position: usize) -> (&Arc<UdpSocket>, ReturnPath) {
        let (datagram, _) = &self.datagrams[position];
        let (mut client, local) = (datagram.source().address, datagram.destination().address);
        if let SocketAddr::V6(client) = &mut client {
            // The kernel heeds this only for a link-local address.
            client.set_scope_id(self.index);
        }
        let socket = self.sockets.iter().find(|(bound, _)| xdp::covers(*bound, local));
        let (_, socket) = socket.expect("the filter takes only what a socket listens on");
        (socket, ReturnPath::new(client, local.ip()))
    }

    fn has_backlog(&self) -> bool {
        self.waiting >= BACKLOG_QUERIES
    }
}
