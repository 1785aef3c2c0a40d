//! Answers messages that come behind their lengths, as over TCP, TLS and QUIC.

use std::cell::RefCell;
use std::ops::ControlFlow;
use std::time::Duration;

use arrayvec::ArrayVec;
use tokio::sync::mpsc::Receiver;
use tokio::time::sleep;
use wire::Writer;

use super::Listeners;
use crate::metrics::Counters;
use crate::query::{Handled, Scratch};
use crate::request::Origin;
use crate::xfr::Part;

/// Replies are gathered up to this size, and nothing more is read until they are written. That
/// bounds what a client that never reads can make us hold.
pub(super) const WRITE_BYTES: usize = 32 << 10;
/// How many queries have their zone data fetched into the cache together.
const PREFETCH: usize = 16;
/// How long a transfer may stall while another waits for its slot under `max-transfers-out`.
const CONTENDED_STALL_TIMEOUT: Duration = Duration::from_secs(2);

thread_local! {
    /// Kept by the thread, so that an idle connection holds no buffer.
    static SCRATCH: RefCell<(Scratch, Vec<u8>)> =
        RefCell::new((Scratch::default(), vec![0; Writer::MAX_LEN]));
}

/// A reply that a task is making.
pub(super) struct PendingReply {
    pub(super) parts: Receiver<Part>,
    pub(super) is_transfer: bool,
    pub(super) has_begun: bool,
}

/// Answers messages from the start of `rest`, until there is enough to write or one of them needs
/// a task.
#[inline]
pub(super) fn answer(
    listeners: &Listeners,
    origin: Origin,
    rest: &mut &[u8],
) -> (Vec<u8>, Option<PendingReply>) {
    let handler = &listeners.handler;
    let (service, counters) = (handler.service.load(), Counters::local());
    let (mut output, mut pending, mut is_done) = (Vec::new(), None, false);
    SCRATCH.with_borrow_mut(|(scratch, out)| {
        while !is_done && split_frame(rest).is_some() {
            let taken = handler.handle(
                &service,
                scratch,
                &counters,
                (origin.transport, frames(rest)),
                |_| origin,
                &mut ArrayVec::<_, PREFETCH>::new(),
                |_, query, exchange| {
                    let start = output.len();
                    match exchange.respond(origin, out, |_, sign| Some(sign())) {
                        Handled::Answered(reply) => {
                            counters.add_response(reply.rcode, reply.truncated);
                            output.extend_from_slice(&(reply.len as u16).to_be_bytes());
                            output.extend_from_slice(&out[..reply.len]);
                        }
                        Handled::Rejected(response) => {
                            counters.add_response(response.rcode, false);
                            output.extend(response.frames.into_bytes());
                        }
                        Handled::Accepted(request) => {
                            let is_transfer = request.is_transfer();
                            let parts = handler.dispatcher.spawn_stream(request);
                            pending = Some(PendingReply { parts, is_transfer, has_begun: false });
                            is_done = true;
                            return ControlFlow::Break(());
                        }
                    }
                    let exchange = || (origin, query.message, output.get(start + 2..));
                    handler.dispatcher.dnstap.log(&service, std::iter::once_with(exchange));
                    is_done = output.len() >= WRITE_BYTES;
                    if is_done { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
                },
            );
            *rest = &rest[frames(rest).take(taken).map(|message| 2 + message.len()).sum()..];
        }
    });
    (output, pending)
}

/// Ends a stalled write early if a transfer waits for a slot that the writer may hold.
pub(super) async fn until_slot_is_needed(listeners: &Listeners) {
    sleep(CONTENDED_STALL_TIMEOUT).await;
    while !listeners.handler.dispatcher.outgoing.is_short_of_slots() {
        sleep(CONTENDED_STALL_TIMEOUT / 4).await;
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
pub(super) fn split_frame(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (len, rest) = bytes.split_first_chunk()?;
    rest.split_at_checked(u16::from_be_bytes(*len).into())
}
