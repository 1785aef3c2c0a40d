//! Datagrams that a worker cannot answer by itself: NOTIFY, UPDATE, IXFR and all with a TSIG.

use std::net::UdpSocket;
use std::sync::Arc;

use answer::Standing;
use answer::rrl::{Dice, Likeness};
use sys::ReturnPath;
use wire::{Header, Opcode, Query, Rcode, Section};

use super::Listeners;
use super::rrl::RateLimiter;
use crate::metrics::{Counters, Event};

/// Queues the request without waiting. Its reply leaves by the way that a worker's would.
#[cold]
pub(super) fn datagram(
    listeners: &Arc<Listeners>,
    request: &[u8],
    socket: &Arc<UdpSocket>,
    path: ReturnPath,
) {
    let (sender, socket, kept) = (listeners.clone(), socket.clone(), request.to_vec());
    listeners.transfers.datagram(request.to_vec(), path.peer(), move |reply, is_signed| {
        let (Some(query), Some(header)) = (Query::parse(&kept), Header::parse(reply)) else {
            return;
        };
        let (service, client, counters) = (sender.service(), path.peer().ip(), Counters::local());
        let cookie = service.judge_cookie(&query, client.to_canonical()).flatten();
        let is_proved = is_signed || cookie.is_some_and(|c| c.standing == Standing::Valid);
        let mut out = reply.to_vec();
        // A slipped reply is no longer than the request, but may be longer than a bare refusal.
        out.resize(out.len().max(kept.len()), 0);
        let mut dice = Dice::default();
        let mut rate_limiter = RateLimiter::new(&sender, &service, &mut dice, &counters);
        let action = rate_limiter.judge(client, likeness(&query, &header), is_proved);
        if let Some(len) =
            rate_limiter.finish(action, &query, header.rcode(), &mut out, reply.len())
        {
            counters.add(Event::SendError, path.send(&socket, &out[..len]).is_err().into());
        }
    });
}

fn likeness<'a>(query: &Query<'a>, reply: &Header) -> Likeness<'a> {
    let has_result = reply.count(Section::Answer) > 0 || reply.opcode() != Opcode::QUERY;
    match query.question {
        Some(question) if reply.rcode() == Rcode::NOERROR && has_result => {
            Likeness::Answer(question.name, question.qtype)
        }
        _ => Likeness::Error,
    }
}
