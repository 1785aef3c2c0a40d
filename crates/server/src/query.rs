//! The query handler, which every transport calls with the messages that it has received.
//!
//! It knows no socket. Answering an ordinary query takes no allocation and no lock. Anything else
//! goes to [`dispatch`].

mod dispatch;
mod sig0;

use std::ops::ControlFlow;
use std::sync::Arc;

use answer::{Batch, Client, MAX_BATCH, Outcome, Reply, Responder, SCRATCH_PER_QUERY};
use answer::{Snapshot, Transport};
use arc_swap::ArcSwap;
use arrayvec::ArrayVec;
use wire::Query;

pub(crate) use self::dispatch::{Accepted, Dispatcher, Response};
use crate::metrics::{Counters, Event, TransferCounters};
use crate::request::Origin;
use crate::service::{Service, unix_now};
use crate::zones::Zones;

pub(crate) struct QueryHandler {
    pub(crate) service: Arc<ArcSwap<Service>>,
    pub(crate) dispatcher: Arc<Dispatcher>,
    snapshot: Arc<ArcSwap<Snapshot>>,
}

/// The memory that one thread needs to answer.
pub(crate) struct Scratch {
    responder: Responder,
    room: Vec<u8>,
}

/// One query of a batch, ready to be answered.
pub(crate) struct Exchange<'a, 'z, 'q> {
    responder: &'a mut Responder,
    counters: &'a Counters,
    dispatcher: &'a Dispatcher,
    service: &'a Service,
    batch: &'a Batch<'z, 'q>,
    query: &'a Query<'q>,
    index: usize,
    now: u32,
}

pub(crate) enum Handled<'q> {
    /// The reply is in the caller's buffer.
    Answered(Reply<'q>),
    /// A request that is malformed or not allowed, with its error reply.
    Rejected(Response),
    /// A request that takes time. The caller passes it to the [`Dispatcher`].
    Accepted(Box<Accepted>),
}

impl QueryHandler {
    pub(crate) fn new(service: Service, zones: &Zones, counters: Arc<TransferCounters>) -> Self {
        let service = Arc::new(ArcSwap::from_pointee(service));
        Self {
            snapshot: zones.snapshot().clone(),
            dispatcher: Arc::new(Dispatcher::new(zones, counters, service.clone())),
            service,
        }
    }

    /// Parses up to `N` messages into `queries`, and calls `each` with every query and its position
    /// among the messages, until `each` breaks. Gives the number of messages that are dealt with.
    ///
    /// The snapshot is held for this one batch only, so that its publisher runs its last drop.
    #[inline(always)]
    #[expect(clippy::too_many_arguments, reason = "each is borrowed apart from the others")]
    pub(crate) fn handle<'b, 'q, const N: usize>(
        &self,
        service: &Service,
        Scratch { responder, room }: &mut Scratch,
        counters: &Counters,
        (transport, messages): (Transport, impl Iterator<Item = &'q [u8]>),
        origin_of: impl Fn(usize) -> Origin,
        queries: &'b mut ArrayVec<Query<'q>, N>,
        mut each: impl FnMut(usize, &'b Query<'q>, Exchange<'_, '_, 'q>) -> ControlFlow<()>,
    ) -> usize {
        let (mut positions, mut taken) = ([0; N], 0);
        for message in messages.take(N) {
            if let Some(query) = Query::parse(message) {
                positions[queries.len()] = taken as u8;
                queries.push(query);
            }
            taken += 1;
        }
        let (queries, snapshot): (&'b [Query<'q>], _) = (queries, self.snapshot.load());
        let mut batch = Batch::new(room);
        if snapshot.views().is_empty() {
            batch.fill(queries, snapshot.zones());
        } else {
            // A query with a TSIG is answered later, from the view that its key selects.
            let zones_of =
                |at: &u8| snapshot.zones_in(origin_of((*at).into()).view(&snapshot, None));
            let zones =
                ArrayVec::<_, N>::from_iter(positions[..queries.len()].iter().map(zones_of));
            batch.fill_from(queries, |index| zones[index]);
        }
        let now = unix_now();
        let mut handled = queries.len();
        for (index, (query, position)) in queries.iter().zip(positions).enumerate() {
            counters.add_query(query);
            let exchange = Exchange {
                responder,
                counters,
                dispatcher: &self.dispatcher,
                service,
                batch: &batch,
                query,
                index,
                now,
            };
            if each(position.into(), query, exchange).is_break() {
                (handled, taken) = (index + 1, usize::from(position) + 1);
                break;
            }
        }
        let arrival = match transport {
            Transport::Udp => Event::Udp,
            Transport::Tcp => Event::Tcp,
            Transport::Tls => Event::Tls,
            Transport::Quic => Event::Quic,
        };
        counters.add(arrival, handled);
        counters.add(Event::Ignored, taken - handled);
        taken
    }
}

impl Default for Scratch {
    fn default() -> Self {
        Self { responder: Responder::default(), room: vec![0; MAX_BATCH * SCRATCH_PER_QUERY] }
    }
}

impl<'q> Exchange<'_, '_, 'q> {
    /// Writes the reply into `out`.
    ///
    /// Over UDP a reply that needs a new signature is first written truncated. `limit_signing` gets
    /// that reply, and decides whether to call its second argument, which writes the signed one.
    #[inline(always)]
    pub(crate) fn respond(
        self,
        origin: Origin,
        out: &mut [u8],
        limit_signing: impl FnOnce(&Reply<'q>, &mut dyn FnMut() -> Outcome<'q>) -> Option<Outcome<'q>>,
    ) -> Handled<'q> {
        let Self { responder, service, batch, index, .. } = self;
        let client = origin.client(self.now);
        let Outcome::Reply(mut reply) =
            responder.respond_in(&service.settings, batch, index, &client, out)
        else {
            return match self.dispatcher.check(service, self.query, origin) {
                Ok(accepted) => Handled::Accepted(accepted),
                Err(response) => Handled::Rejected(response),
            };
        };
        if reply.signing.is_wanted {
            let client = Client { may_sign: true, ..client };
            let mut sign =
                move || responder.respond_in(&service.settings, batch, index, &client, out);
            // A copy is lent, so that the reply itself can stay in registers.
            if let Some(Outcome::Reply(signed)) = limit_signing(&{ reply }, &mut sign) {
                reply = signed;
            }
        }
        self.counters.add_signing(&reply.signing);
        if let Some(counts) = batch.query_counts(index).filter(|_| reply.has_zone) {
            counts.add(reply.rcode);
        }
        Handled::Answered(reply)
    }
}
