//! Counts of traffic. Each set has one writer, so counting needs no locked instruction.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use answer::OnlineSigning;
use parking_lot::Mutex;
use wire::{Query, Rcode, Rtype};

use super::Reading;

#[derive(Clone, Copy)]
pub(crate) enum Event {
    Udp,
    Tcp,
    Tls,
    Quic,
    Ignored,
    Truncated,
    SendError,
    XdpFrame,
    XdpMalformed,
    RrlDrop,
    RrlSlip,
    RrlStart,
    TcpConnection,
    TcpTimeout,
    TcpEviction,
    SigningHit,
    SigningMiss,
    SigningOverBudget,
    QuicConnection,
    QuicRetry,
    QuicError,
    ProxyError,
    DnstapFrame,
    DnstapDrop,
    TlsFailure,
}

#[rustfmt::skip]
const EVENT_METRICS: [(&str, &str, Event); 21] = [
    ("truncated_total", "Responses sent with TC, slips included.", Event::Truncated),
    ("ignored_total", "Messages that were responses, or shorter than a header.", Event::Ignored),
    ("rrl_dropped_total", "Responses that rate limiting dropped, or would have.", Event::RrlDrop),
    ("rrl_slipped_total", "Responses that rate limiting truncated, or would have.", Event::RrlSlip),
    ("rrl_starts_total", "Times that rate limiting began for some prefix.", Event::RrlStart),
    ("udp_send_errors_total", "UDP responses that the kernel did not take.", Event::SendError),
    ("xdp_frames_total", "Frames received through AF_XDP.", Event::XdpFrame),
    ("xdp_malformed_total", "Those of them that were dropped as malformed or forged.", Event::XdpMalformed),
    ("tcp_connections_total", "TCP and TLS connections served.", Event::TcpConnection),
    ("tcp_timeouts_total", "Connections closed as idle, or for not reading.", Event::TcpTimeout),
    ("tcp_evictions_total", "Connections closed to make room for a new one.", Event::TcpEviction),
    ("tls_failures_total", "TLS handshakes that failed or took too long.", Event::TlsFailure),
    ("quic_connections_total", "QUIC connections served.", Event::QuicConnection),
    ("quic_retries_total", "QUIC clients that were asked to prove their address first.", Event::QuicRetry),
    ("quic_errors_total", "QUIC connections that were refused, or failed in the handshake or by a protocol error.", Event::QuicError),
    ("proxy_errors_total", "Datagrams and connections from `proxy-from` that had no valid header.", Event::ProxyError),
    ("dnstap_frames_total", "dnstap frames written.", Event::DnstapFrame),
    ("dnstap_dropped_total", "dnstap frames dropped, since the sink was slow or absent.", Event::DnstapDrop),
    ("signing_cache_hits_total", "Online signatures found in a cache.", Event::SigningHit),
    ("signing_cache_misses_total", "Online signatures made.", Event::SigningMiss),
    ("signing_over_budget_total", "Responses truncated for lack of time to sign.", Event::SigningOverBudget),
];

const EVENTS: usize = Event::TlsFailure as usize + 1;
const RCODES: usize = Rcode::BADCOOKIE.0 as usize + 1;
/// The types in use are below this. The rest share type 0's counter, so that clients cannot make
/// up labels without end.
const TYPES: usize = 272;

/// Every set that was ever claimed. Counts outlive their thread.
static ALL: Mutex<Vec<Arc<Counters>>> = Mutex::new(Vec::new());

thread_local! {
    static LOCAL: Arc<Counters> = Counters::claim();
}

/// Aligned so that two threads' sets share no cache line.
#[repr(align(128))]
pub(crate) struct Counters([AtomicU64; EVENTS + RCODES + TYPES]);

impl Counters {
    /// A set for the caller alone, for as long as it holds it.
    pub(crate) fn claim() -> Arc<Self> {
        let mut all = ALL.lock();
        let free = all.iter_mut().position(|set| Arc::get_mut(set).is_some());
        let index = free.unwrap_or_else(|| {
            all.push(Arc::new(Self::zero()));
            all.len() - 1
        });
        all[index].clone()
    }

    /// This thread's set. A task must not keep it across an `await`.
    pub(crate) fn local() -> Arc<Self> {
        LOCAL.with(Arc::clone)
    }

    pub(crate) fn total() -> Self {
        let total = Self::zero();
        for set in ALL.lock().iter() {
            (0..total.0.len()).for_each(|index| total.raise(index, set.0[index].load(Relaxed)));
        }
        total
    }

    #[inline]
    pub(crate) fn add(&self, event: Event, count: usize) {
        self.raise(event as usize, count as u64);
    }

    #[inline]
    pub(crate) fn add_query(&self, query: &Query) {
        let code = query.question.map_or(0, |question| usize::from(question.qtype.0));
        self.raise(EVENTS + RCODES + if code < TYPES { code } else { 0 }, 1);
    }

    #[inline]
    pub(crate) fn add_response(&self, rcode: Rcode, truncated: bool) {
        self.raise(EVENTS + usize::from(rcode.0).min(RCODES - 1), 1);
        self.add(Event::Truncated, truncated.into());
    }

    #[inline]
    pub(crate) fn add_signing(&self, signing: &OnlineSigning) {
        if signing.cache_hits | signing.cache_misses != 0 {
            self.add(Event::SigningHit, signing.cache_hits.into());
            self.add(Event::SigningMiss, signing.cache_misses.into());
        }
    }

    pub(crate) fn add_to(&self, to: &mut Reading) {
        let transports =
            [("udp", Event::Udp), ("tcp", Event::Tcp), ("tls", Event::Tls), ("quic", Event::Quic)];
        let by_transport = transports.map(|(name, event)| (name, self.event(event)));
        to.add_by("queries_total", "Requests received.", "transport", by_transport);
        to.add_by("queries_by_type_total", "Requests by the type asked.", "type", self.by_type());
        to.add_by("responses_total", "Responses sent.", "rcode", self.by_rcode());
        for (name, help, event) in EVENT_METRICS {
            to.add(name, help, self.event(event));
        }
    }

    pub(crate) fn event(&self, event: Event) -> u64 {
        self.0[event as usize].load(Relaxed)
    }

    pub(crate) fn by_rcode(&self) -> impl Iterator<Item = (String, u64)> {
        let count = |rcode: &Rcode| self.0[EVENTS + usize::from(rcode.0)].load(Relaxed);
        Rcode::NAMED.iter().map(move |rcode| (rcode.to_string(), count(rcode)))
    }

    /// The types that were asked for, after `other`.
    pub(crate) fn by_type(&self) -> impl Iterator<Item = (String, u64)> {
        let counts = self.0[EVENTS + RCODES..].iter().map(|count| count.load(Relaxed));
        (0..).zip(counts).filter_map(|(code, count)| match code {
            0 => Some(("other".into(), count)),
            _ => (count > 0).then(|| (Rtype(code).to_string(), count)),
        })
    }

    fn zero() -> Self {
        Self([const { AtomicU64::new(0) }; _])
    }

    #[inline]
    fn raise(&self, index: usize, count: u64) {
        self.0[index].store(self.0[index].load(Relaxed) + count, Relaxed);
    }
}
