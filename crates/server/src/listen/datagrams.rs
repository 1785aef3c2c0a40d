//! Answers a batch of datagrams, from a socket or from AF_XDP, under the rate limit.
//! An ordinary query takes no allocation and no lock.

use std::net::UdpSocket;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use answer::rrl::{RrlClass, SlipRandom};
use answer::{CookieStatus, Reply, Transport};
use arrayvec::ArrayVec;
use sys::{BATCH, MAX_DATAGRAM, ReturnPath};
use wire::{Header, Opcode, Query, Rcode, Section};

use super::Listeners;
use super::proxy::Proxied;
use super::rrl::{RateLimiter, RrlAction};
use super::signing_budget::SigningBudget;
use crate::metrics::{Counters, Event};
use crate::query::{Accepted, Handled, Scratch};
use crate::request::Origin;
use crate::service::Service;

/// Up to [`BATCH`] datagrams that came together.
pub(super) trait Datagrams {
    fn messages(&self) -> impl Iterator<Item = &[u8]>;

    fn origin(&self, position: usize) -> Origin;

    /// How another thread can send the reply.
    fn return_path(&self, position: usize) -> (&Arc<UdpSocket>, ReturnPath);

    /// Whether queries pile up behind these.
    fn has_backlog(&self) -> bool;
}

/// What one worker needs to answer.
pub(super) struct DatagramResponder<'a> {
    pub(super) counters: Arc<Counters>,
    listeners: &'a Arc<Listeners>,
    scratch: Scratch,
    slip_random: SlipRandom,
    signing: SigningBudget,
    /// The replies, end to end so that few cache lines hold them.
    bytes: Vec<u8>,
    /// Each reply's query, by its position, and the reply's place in `bytes`.
    replies: ArrayVec<(usize, Range<usize>), BATCH>,
}

impl<'a> DatagramResponder<'a> {
    pub(super) fn new(listeners: &'a Arc<Listeners>) -> Self {
        Self {
            counters: Counters::claim(),
            listeners,
            scratch: Scratch::default(),
            slip_random: SlipRandom::default(),
            signing: SigningBudget::new(),
            bytes: vec![0; BATCH * MAX_DATAGRAM],
            replies: ArrayVec::new(),
        }
    }

    /// What [`Self::answer`] left to be sent, each with the position of its query.
    #[inline]
    pub(super) fn replies(&self) -> impl Iterator<Item = (usize, &[u8])> {
        self.replies.iter().map(|(position, range)| (*position, &self.bytes[range.clone()]))
    }

    pub(super) fn answer(&mut self, datagrams: &impl Datagrams) {
        let service = self.listeners.handler.service.load();
        match service.proxies {
            None => self.answer_clients(&service, datagrams),
            Some(_) => {
                self.answer_clients(&service, &Proxied::new(datagrams, &service, &self.counters))
            }
        }
    }

    #[inline(never)]
    fn answer_clients(&mut self, service: &Service, datagrams: &impl Datagrams) {
        let Self { listeners, scratch, slip_random, signing, counters, bytes, replies } = self;
        let mut rate_limiter = RateLimiter::new(listeners, service, slip_random, counters);
        let (mut queries, mut written) = (ArrayVec::<_, BATCH>::new(), ArrayVec::<_, BATCH>::new());
        let mut used = 0;
        signing.start_batch();
        listeners.handler.handle(
            service,
            scratch,
            counters,
            (Transport::Udp, datagrams.messages()),
            |position| datagrams.origin(position),
            &mut queries,
            |position, query, exchange| {
                let (origin, out) =
                    (datagrams.origin(position), &mut bytes[used..][..MAX_DATAGRAM]);
                let client = origin.address;
                let is_verified = |reply: &Reply| reply.cookie == Some(CookieStatus::Valid);
                // A reply that will be limited is not worth a signature, so it is charged first.
                let mut charged = None;
                let handled = exchange.respond(origin, out, |reply, sign| {
                    let stream =
                        rate_limiter.find_stream(client, reply.rrl_class, is_verified(reply));
                    let action =
                        *charged.insert(rate_limiter.charge(stream, || client, &reply.rrl_class));
                    let signed = (action == RrlAction::Send)
                        .then(|| signing.spend(|| datagrams.has_backlog(), sign))?;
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
                        answer_later(listeners, request, datagrams.return_path(position));
                        return ControlFlow::Continue(());
                    }
                };
                let stream =
                    rate_limiter.find_stream(client, like, is_verified || charged.is_some());
                let action = charged.unwrap_or(RrlAction::Send);
                written.push((position, used..used + len, query, rcode, like, stream, action));
                used += len;
                ControlFlow::Continue(())
            },
        );
        // The rate limiter's counts have come from memory meanwhile.
        replies.clear();
        for (position, range, query, rcode, like, stream, action) in &written {
            let client = || datagrams.origin(*position).address;
            let action =
                if stream.is_some() { rate_limiter.charge(*stream, client, like) } else { *action };
            if let Some(len) = rate_limiter.finish(action, query, *rcode, &mut bytes[range.clone()])
            {
                replies.push((*position, range.start..range.start + len));
            }
        }
        let mut sent = replies.iter().peekable();
        let exchanges = written.iter().map(|(position, _, query, ..)| {
            let reply = sent.next_if(|it| it.0 == *position).map(|it| &bytes[it.1.clone()]);
            (datagrams.origin(*position), query.message, reply)
        });
        listeners.handler.dispatcher.dnstap.log(service, exchanges);
    }
}

/// Queues a request that needs a task. Its reply is rate limited as a worker's is.
#[cold]
fn answer_later(
    listeners: &Arc<Listeners>,
    request: Box<Accepted>,
    (socket, path): (&Arc<UdpSocket>, ReturnPath),
) {
    let (shared, socket, origin) = (listeners.clone(), socket.clone(), request.origin);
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
        let stream = rate_limiter.find_stream(origin.address, like, response.is_verified);
        let action = rate_limiter.charge(stream, || origin.address, &like);
        let reply =
            rate_limiter.finish(action, &query, response.rcode, &mut out).map(|len| &out[..len]);
        counters
            .add(Event::SendError, reply.is_some_and(|it| path.send(&socket, it).is_err()).into());
        shared.handler.dispatcher.dnstap.log(&service, [(origin, request, reply)]);
    });
}
