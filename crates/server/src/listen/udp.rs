//! The UDP workers. Answering an ordinary query takes no allocation and no lock.

use std::io;
use std::net::UdpSocket;
use std::ops::ControlFlow;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use answer::rrl::{RrlClass, SlipRandom};
use answer::{CookieStatus, Reply, Transport};
use arrayvec::ArrayVec;
use sys::{BATCH, Poller, ReceiveBatch, ReturnPath, SendBatch};
use wire::{Header, Opcode, Query, Rcode, Section};

use super::Listeners;
use super::rrl::{RateLimiter, RrlAction};
use super::signing_budget::SigningBudget;
use crate::metrics::{Counters, Event};
use crate::query::{Accepted, Handled, Scratch};
use crate::request::Origin;

/// How many full batches one socket gets in a row while its worker has others.
const MAX_BATCHES_IN_A_ROW: usize = 8;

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
    receive_batch: ReceiveBatch,
    send_batch: SendBatch,
    scratch: Scratch,
    slip_random: SlipRandom,
    signing: SigningBudget,
    counters: Arc<Counters>,
}

impl<'a> Worker<'a> {
    fn new(listeners: &'a Arc<Listeners>) -> Self {
        Self {
            listeners,
            receive_batch: ReceiveBatch::default(),
            send_batch: SendBatch::default(),
            scratch: Scratch::default(),
            slip_random: SlipRandom::default(),
            signing: SigningBudget::new(),
            counters: Counters::claim(),
        }
    }

    /// An error from an unconnected socket is an interruption or passing, so it is only retried.
    fn run(&mut self, sockets: &[Arc<UdpSocket>], is_stopping: &AtomicBool) {
        let mut poller = Poller::new(sockets.iter().map(|socket| &**socket));
        while !is_stopping.load(Relaxed) {
            if let [socket] = sockets {
                if let Ok(count) = self.receive_batch.receive(socket) {
                    self.answer(socket, count);
                }
            } else if let Ok(ready) = poller.wait() {
                ready.for_each(|index| self.answer_waiting(&sockets[index]));
            }
        }
    }

    fn answer_waiting(&mut self, socket: &Arc<UdpSocket>) {
        for _ in 0..MAX_BATCHES_IN_A_ROW {
            let Ok(count) = self.receive_batch.try_receive(socket) else { return };
            self.answer(socket, count);
            if count < BATCH {
                return;
            }
        }
    }

    fn answer(&mut self, socket: &Arc<UdpSocket>, count: usize) {
        let Self { listeners, receive_batch, send_batch, scratch, slip_random, signing, counters } =
            self;
        let service = listeners.handler.service.load();
        let mut rate_limiter = RateLimiter::new(listeners, &service, slip_random, counters);
        let (mut queries, mut replies) = (ArrayVec::<_, BATCH>::new(), ArrayVec::<_, BATCH>::new());
        let input = (Transport::Udp, (0..count).map(|position| receive_batch.message(position)));
        signing.start_batch();
        listeners.handler.handle(
            &service,
            scratch,
            counters,
            input,
            &mut queries,
            |position, query, exchange| {
                let (path, out) = (receive_batch.return_path(position), send_batch.room());
                let client = path.peer().ip();
                let is_verified = |reply: &Reply| reply.cookie == Some(CookieStatus::Valid);
                // A reply that will be limited is not worth a signature, so it is charged first.
                let mut charged = None;
                let origin = Origin::new(client, Transport::Udp);
                let handled = exchange.respond(origin, out, |reply, sign| {
                    let stream =
                        rate_limiter.find_stream(client, reply.rrl_class, is_verified(reply));
                    let action =
                        *charged.insert(rate_limiter.charge(stream, client, reply.rrl_class));
                    let signed =
                        (action == RrlAction::Send).then(|| signing.spend(socket, sign))?;
                    counters.add(Event::SigningOverBudget, signed.is_none().into());
                    signed
                });
                let (len, rcode, like, is_verified) = match handled {
                    Handled::Answered(reply) => {
                        (reply.len, reply.rcode, reply.rrl_class, is_verified(&reply))
                    }
                    Handled::Rejected(response) => {
                        let message = response.message();
                        out[..message.len()].copy_from_slice(message);
                        (message.len(), response.rcode, RrlClass::Error, response.is_verified)
                    }
                    Handled::Accepted(request) => {
                        answer_later(listeners, request, socket, path);
                        return ControlFlow::Continue(());
                    }
                };
                let stream =
                    rate_limiter.find_stream(client, like, is_verified || charged.is_some());
                send_batch.push(len, Some(&path));
                replies.push((
                    query,
                    rcode,
                    like,
                    client,
                    stream,
                    charged.unwrap_or(RrlAction::Send),
                ));
                ControlFlow::Continue(())
            },
        );
        // The rate limiter's counts have come from memory meanwhile.
        let mut replies = replies.into_iter();
        send_batch.revise(|out| {
            let (query, rcode, like, client, stream, action) = replies.next()?;
            let action =
                if stream.is_some() { rate_limiter.charge(stream, client, like) } else { action };
            rate_limiter.finish(action, query, rcode, out)
        });
        counters.add(Event::SendError, send_batch.send(socket));
    }
}

/// Queues a request that needs a task. Its reply is rate limited as a worker's is.
#[cold]
fn answer_later(
    listeners: &Arc<Listeners>,
    request: Box<Accepted>,
    socket: &Arc<UdpSocket>,
    path: ReturnPath,
) {
    let (shared, socket) = (listeners.clone(), socket.clone());
    listeners.handler.dispatcher.spawn_datagram(request, move |request, response| {
        let mut out = response.message().to_vec();
        let (Some(query), Some(header)) = (Query::parse(request), Header::parse(&out)) else {
            return;
        };
        let has_result = header.count(Section::Answer) > 0 || header.opcode() != Opcode::QUERY;
        let like = (query.question.filter(|_| response.rcode == Rcode::NOERROR && has_result))
            .map_or(RrlClass::Error, |question| RrlClass::Answer(question.name, question.qtype));
        let (service, counters, mut slip_random) =
            (shared.service(), Counters::local(), SlipRandom::default());
        let mut rate_limiter = RateLimiter::new(&shared, &service, &mut slip_random, &counters);
        let stream = rate_limiter.find_stream(path.peer().ip(), like, response.is_verified);
        let action = rate_limiter.charge(stream, path.peer().ip(), like);
        if let Some(len) = rate_limiter.finish(action, &query, response.rcode, &mut out) {
            counters.add(Event::SendError, path.send(&socket, &out[..len]).is_err().into());
        }
    });
}
