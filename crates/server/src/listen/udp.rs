//! The UDP workers. Answering a query takes no allocation and no lock.

use std::io;
use std::net::UdpSocket;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use answer::rrl::Dice;
use answer::{Batch, Client, Outcome, ROOM_A_QUERY, Responder, Standing, Transport};
use arrayvec::ArrayVec;
use sys::{BATCH, Inbox, Outbox, Poller};
use wire::Query;

use super::rrl::{RateLimiter, RrlAction};
use super::signing_budget::SigningBudget;
use super::{Listeners, hand_off, unix_now};
use crate::metrics::{Counters, Event};

/// How many full batches one socket gets in a row while its worker has others.
const MAX_TURN: usize = 8;

pub(super) struct Workers {
    threads: Vec<JoinHandle<()>>,
    is_stopping: Arc<AtomicBool>,
}

impl Workers {
    pub(super) fn start(
        listeners: &Arc<Listeners>,
        sockets: &[Vec<Arc<UdpSocket>>],
    ) -> io::Result<Self> {
        let is_stopping = Arc::new(AtomicBool::new(false));
        let threads = sockets.iter().enumerate().map(|(index, sockets)| {
            let (listeners, sockets, is_stopping) =
                (listeners.clone(), sockets.clone(), is_stopping.clone());
            thread::Builder::new().name(format!("udp-{index}")).spawn(move || {
                // The kernel would go on giving a dead worker its share of the clients.
                let run = || Worker::new(&listeners).run(&sockets, &is_stopping);
                while panic::catch_unwind(AssertUnwindSafe(run)).is_err() {}
            })
        });
        Ok(Self { threads: threads.collect::<io::Result<_>>()?, is_stopping })
    }

    pub(super) async fn stop(mut self) {
        self.is_stopping.store(true, Relaxed);
        // An interruption that comes just before a worker waits is lost, so it is repeated.
        while !self.threads.is_empty() {
            self.threads.iter().for_each(sys::interrupt);
            tokio::time::sleep(Duration::from_millis(1)).await;
            self.threads.retain(|thread| !thread.is_finished());
        }
    }
}

struct Worker<'a> {
    listeners: &'a Arc<Listeners>,
    inbox: Inbox,
    outbox: Outbox,
    responder: Responder,
    room: Vec<u8>,
    dice: Dice,
    signing: SigningBudget,
    counters: Arc<Counters>,
}

impl<'a> Worker<'a> {
    fn new(listeners: &'a Arc<Listeners>) -> Self {
        Self {
            listeners,
            inbox: Inbox::default(),
            outbox: Outbox::default(),
            responder: Responder::default(),
            room: vec![0; BATCH * ROOM_A_QUERY],
            dice: Dice::default(),
            signing: SigningBudget::new(),
            counters: Counters::claim(),
        }
    }

    /// An error from an unconnected socket is an interruption or passing, so it is only retried.
    fn run(&mut self, sockets: &[Arc<UdpSocket>], is_stopping: &AtomicBool) {
        let mut poller = Poller::new(sockets.iter().map(|socket| &**socket));
        while !is_stopping.load(Relaxed) {
            if let [socket] = sockets {
                if let Ok(count) = self.inbox.receive(socket) {
                    self.answer(socket, count);
                }
            } else if let Ok(ready) = poller.wait() {
                ready.for_each(|index| self.take_turn(&sockets[index]));
            }
        }
    }

    fn take_turn(&mut self, socket: &Arc<UdpSocket>) {
        for _ in 0..MAX_TURN {
            let Ok(count) = self.inbox.try_receive(socket) else { return };
            self.answer(socket, count);
            if count < BATCH {
                return;
            }
        }
    }

    /// The snapshot is held for one batch only. Its publisher runs its last drop.
    fn answer(&mut self, socket: &Arc<UdpSocket>, count: usize) {
        let Self { listeners, inbox, outbox, responder, room, dice, signing, counters } = self;
        let mut queries = ArrayVec::<Query, BATCH>::new();
        let mut positions = [0; BATCH];
        for position in 0..count {
            let Some(query) = Query::parse(inbox.message(position)) else { continue };
            positions[queries.len()] = position as u8;
            queries.push(query);
        }
        counters.add(Event::Udp, queries.len());
        counters.add(Event::Ignored, count - queries.len());

        let (service, snapshot) = (listeners.service.load(), listeners.snapshot.load());
        let mut batch = Batch::new(&snapshot, room);
        batch.fill(&queries);
        let (now, zone_queries) = (unix_now(), listeners.zone_queries.load());
        let mut rate_limiter = RateLimiter::new(listeners, &service, dice, counters);
        let mut queued = ArrayVec::<_, BATCH>::new();
        signing.start_batch();
        for (index, (query, position)) in queries.iter().zip(positions).enumerate() {
            counters.add_query(query);
            let (path, out) = (inbox.return_path(position.into()), outbox.room());
            let client = Client::new(path.peer().ip(), Transport::Udp, now);
            let mut respond = |client: &Client| {
                responder.respond_in(&service.settings, &batch, index, client, out)
            };
            let Outcome::Reply(mut reply) = respond(&client) else {
                hand_off::datagram(listeners, query.message, socket, path);
                continue;
            };
            let is_proved = reply.cookie == Some(Standing::Valid);
            let mut stream = rate_limiter.announce(client.address, reply.likeness, is_proved);
            let mut action = RrlAction::Send;
            // A response that will be limited is not worth a signature.
            if reply.signing.is_wanted {
                action = rate_limiter.charge(stream.take(), client.address, reply.likeness);
            }
            if reply.signing.is_wanted && action == RrlAction::Send {
                match signing.spend(socket, || respond(&Client { may_sign: true, ..client })) {
                    Some(Outcome::Reply(signed)) => reply = signed,
                    _ => counters.add(Event::SigningOverBudget, 1),
                }
            }
            counters.add_signing(&reply.signing);
            zone_queries.count(reply.zone);
            outbox.push(reply.len, Some(&path));
            queued.push((query, reply.rcode, reply.likeness, client.address, stream, action));
        }
        // The rate limiter's counts have come from memory meanwhile.
        let mut queued = queued.into_iter();
        outbox.revise(|out| {
            let (query, rcode, like, client, stream, action) = queued.next()?;
            let action =
                if stream.is_some() { rate_limiter.charge(stream, client, like) } else { action };
            rate_limiter.finish(action, query, rcode, out, out.len())
        });
        counters.add(Event::SendError, outbox.send(socket));
    }
}
