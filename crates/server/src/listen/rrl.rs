//! Applies the rate limit to UDP replies, and logs when limiting starts and ends.

use std::net::IpAddr;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use answer::rrl::{self, Limiter, RrlClass, SlipRandom, Stream, Verdict};
use ipnet::IpNet;
use wire::{Header, Name, NameArray, Query, Rcode, Rtype};

use super::Listeners;
use crate::metrics::{Counters, Event};
use crate::service::Service;

const TICK: Duration = Duration::from_millis(250);
/// The log names at most this many new streams in each period, and counts the rest.
const MAX_LOGGED: usize = 20;
const TICKS_A_PERIOD: usize = 240;
/// How many streams are watched for their end. No more are logged while that many go on.
const MAX_WATCHED: usize = 1000;

/// Applies the rate limit to one batch of UDP replies, and counts them.
pub(super) struct RateLimiter<'a> {
    /// With the time of the batch.
    limiter: Option<(&'a Limiter, Duration)>,
    log: &'a RrlLog,
    edns_size: u16,
    slip_random: &'a mut SlipRandom,
    counters: &'a Counters,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RrlAction {
    Send,
    Slip,
    Drop,
}

impl<'a> RateLimiter<'a> {
    #[inline]
    pub(super) fn new(
        listeners: &'a Listeners,
        service: &'a Service,
        slip_random: &'a mut SlipRandom,
        counters: &'a Counters,
    ) -> Self {
        let limiter =
            service.limiter.as_deref().map(|limiter| (limiter, listeners.epoch.elapsed()));
        let edns_size = service.settings.edns_size;
        Self { limiter, log: &listeners.rrl_log, edns_size, slip_random, counters }
    }

    /// Finds the reply's stream, and starts to load its count. A client whose address is verified,
    /// by a cookie or a TSIG, is never limited.
    #[inline(always)]
    pub(super) fn find_stream(
        &self,
        client: IpAddr,
        like: RrlClass,
        is_verified: bool,
    ) -> Option<Stream> {
        self.limiter.filter(|_| !is_verified)?.0.announce(client, like)
    }

    /// Counts one reply against its stream's rate.
    #[inline(always)]
    pub(super) fn charge(
        &mut self,
        stream: Option<Stream>,
        client: impl FnOnce() -> IpAddr,
        like: &RrlClass,
    ) -> RrlAction {
        let Some(((limiter, now), stream)) = self.limiter.zip(stream) else {
            return RrlAction::Send;
        };
        let Verdict::Limit { slips, began } = limiter.charge(stream, now, self.slip_random) else {
            return RrlAction::Send;
        };
        if let Some(stream) = began {
            self.counters.add(Event::RrlStart, 1);
            // If the queue is full, the log gives only the count.
            let _ = self.log.sender.try_send(LimitedStream::new(
                stream,
                limiter.prefix(client()),
                *like,
            ));
        }
        let (event, action) = if slips {
            (Event::RrlSlip, RrlAction::Slip)
        } else {
            (Event::RrlDrop, RrlAction::Drop)
        };
        self.counters.add(event, 1);
        if limiter.limits().dry_run { RrlAction::Send } else { action }
    }

    /// Applies `action` to the reply in `out`, counts it, and gives how much to send.
    #[inline]
    pub(super) fn finish(
        &self,
        action: RrlAction,
        query: &Query,
        rcode: Rcode,
        out: &mut [u8],
    ) -> Option<usize> {
        let len = match action {
            RrlAction::Send => out.len(),
            RrlAction::Slip => rrl::slip(query, rcode, self.edns_size, out),
            RrlAction::Drop => return None,
        };
        self.counters.add_response(rcode, Header::parse(out)?.has(Header::TC));
        Some(len)
    }
}

/// A queue from the workers, who may neither wait nor allocate, to the log.
pub(super) struct RrlLog {
    sender: SyncSender<LimitedStream>,
    receiver: Mutex<Receiver<LimitedStream>>,
}

impl Default for RrlLog {
    fn default() -> Self {
        let (sender, receiver) = sync_channel(MAX_LOGGED);
        Self { sender, receiver: Mutex::new(receiver) }
    }
}

impl RrlLog {
    fn next(&self) -> Option<LimitedStream> {
        self.receiver.lock().ok()?.try_recv().ok()
    }
}

/// A stream that is being limited, as the log names it.
struct LimitedStream {
    stream: Stream,
    prefix: IpNet,
    responses: &'static str,
    name: Option<NameArray>,
    rtype: Option<Rtype>,
}

impl LimitedStream {
    #[cold]
    fn new(stream: Stream, prefix: IpNet, like: RrlClass) -> Self {
        let (responses, name, rtype): (_, Option<&Name>, _) = match like {
            RrlClass::Answer(name, rtype) => ("answers", Some(name), Some(rtype)),
            RrlClass::Derived(name) => ("answers", Some(name), None),
            RrlClass::Denial(zone) => ("denials", Some(zone), None),
            RrlClass::Referral(cut) => ("referrals", Some(cut), None),
            RrlClass::Error => ("errors", None, None),
        };
        Self { stream, prefix, responses, name: name.map(NameArray::from), rtype }
    }

    fn log(&self, what: &str, dry_run: bool) {
        tracing::warn!(
            prefix = %self.prefix,
            responses = %self.responses,
            name = self.name.as_ref().map(tracing::field::display),
            r#type = self.rtype.map(tracing::field::display),
            dry_run = dry_run.then_some(true),
            "rate limiting {what}"
        );
    }
}

pub(super) async fn run_log(listeners: Arc<Listeners>) {
    let starts = || Counters::total().event(Event::RrlStart);
    let mut watched: Vec<LimitedStream> = Vec::new();
    loop {
        let (starts_before, mut logged) = (starts(), 0);
        for _ in 0..TICKS_A_PERIOD {
            tokio::time::sleep(TICK).await;
            let (limiter, now) =
                (listeners.handler.service.load().limiter.clone(), listeners.epoch.elapsed());
            let dry_run = limiter.as_ref().is_some_and(|limiter| limiter.limits().dry_run);
            let is_over = |limited: &mut LimitedStream| {
                limiter.as_ref().is_none_or(|limiter| !limiter.is_limiting(limited.stream, now))
            };
            watched.extract_if(.., is_over).for_each(|limited| limited.log("ends", dry_run));
            for limited in std::iter::from_fn(|| listeners.rrl_log.next()).take(MAX_LOGGED) {
                if logged < MAX_LOGGED && watched.len() < MAX_WATCHED {
                    limited.log("starts", dry_run);
                    watched.push(limited);
                    logged += 1;
                }
            }
        }
        if let more @ 1.. = (starts() - starts_before).saturating_sub(logged as u64) {
            tracing::warn!("rate limiting started {more} more times in the last minute");
        }
        if let Some(limiter) = &listeners.handler.service.load().limiter {
            limiter.sweep(listeners.epoch.elapsed());
        }
    }
}
