//! Queries over UDP from many source ports. The generator polls and never sleeps, so that the
//! server does not pay for waking it.

use std::io::ErrorKind;
use std::net::{SocketAddr, UdpSocket};
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;
use testkit::Client;

use super::{LoadStats, SOCKET_BUFFER};
use crate::queries::Queries;

pub(super) const PORTS: usize = 64;

/// Queries sent in one call.
const BURST: usize = 32;

/// Queries in flight that keep a server busy and still fit in a socket buffer of the default size.
pub(crate) const FULL_WINDOW: usize = 6 * BURST;

/// After a stall a paced load catches up by this many queries at most. A longer burst would
/// overflow the server's socket, and the loss would be the generator's doing.
const MOST_OVERDUE: usize = 4 * BURST;

/// With no reply for this long, the queries in flight are taken as lost.
pub(super) const REPLY_TIMEOUT: Duration = Duration::from_millis(200);

/// Sends the queries of `range` as fast as they are answered, `window` of them in flight.
pub(crate) fn saturate(
    server: SocketAddr,
    queries: &Queries,
    range: Range<usize>,
    window: usize,
) -> Result<LoadStats> {
    let mut generator = Generator::new(server, queries, range.start)?;
    while generator.stats.sent < range.len() {
        let burst = BURST.min(window).min(range.len() - generator.stats.sent);
        if generator.in_flight + burst <= window {
            generator.send(burst);
        } else {
            generator.receive()?;
        }
    }
    generator.finish()
}

/// Sends `rate` queries a second, whatever comes back, while `goes_on` says so of the time elapsed.
pub(crate) fn offer(
    server: SocketAddr,
    queries: &Queries,
    rate: f64,
    goes_on: impl Fn(Duration) -> bool,
) -> Result<LoadStats> {
    let mut generator = Generator { is_timed: true, ..Generator::new(server, queries, 0)? };
    generator.pace(rate, goes_on)?;
    generator.finish()
}

/// Offers a rate without a pause, and counts what is sent and received in the `duration` after
/// the `warm_up`: the steady state, with the server's buffers and credits as they then are.
pub(crate) fn steady_state(
    server: SocketAddr,
    queries: &Queries,
    rate: f64,
    warm_up: Duration,
    duration: Duration,
) -> Result<LoadStats> {
    let mut generator = Generator::new(server, queries, 0)?;
    generator.pace(rate, |elapsed| elapsed < warm_up)?;
    generator.first = generator.stats.sent;
    generator.stats = LoadStats::default();
    generator.start = Instant::now();
    generator.pace(rate, |elapsed| elapsed < duration)?;
    Ok(LoadStats { duration: generator.start.elapsed(), ..generator.stats })
}

struct Generator<'a> {
    queries: &'a Queries,
    first: usize,
    ports: Vec<Port>,
    next_to_send: usize,
    next_to_receive: usize,
    in_flight: usize,
    start: Instant,
    last_heard: Instant,
    is_timed: bool,
    /// The queries of one call, with their IDs.
    burst: [Vec<u8>; BURST],
    receive_batch: sys::ReceiveBatch,
    stats: LoadStats,
}

struct Port {
    socket: UdpSocket,
    in_flight: usize,
    next_id: u16,
    /// By ID, when each unanswered query was sent and the rcode that it must get.
    awaited: Vec<Option<(Instant, u8)>>,
}

impl<'a> Generator<'a> {
    /// IDs of one port. They come round again after a second at the highest rates.
    const IDS: u16 = 8192;

    fn new(server: SocketAddr, queries: &'a Queries, first: usize) -> Result<Self> {
        let port = |_| {
            let socket = Client::new(server).socket()?;
            sys::set_buffer_sizes(&socket, SOCKET_BUFFER)?;
            Ok(Port { socket, in_flight: 0, next_id: 0, awaited: vec![None; Self::IDS.into()] })
        };
        Ok(Self {
            queries,
            first,
            ports: (0..PORTS).map(port).collect::<Result<_>>()?,
            next_to_send: 0,
            next_to_receive: 0,
            in_flight: 0,
            burst: Default::default(),
            receive_batch: sys::ReceiveBatch::default(),
            start: Instant::now(),
            last_heard: Instant::now(),
            is_timed: false,
            stats: LoadStats::default(),
        })
    }

    fn pace(&mut self, rate: f64, goes_on: impl Fn(Duration) -> bool) -> Result<()> {
        let mut skipped = 0;
        loop {
            let elapsed = self.start.elapsed();
            if !goes_on(elapsed) {
                return Ok(());
            }
            let due = (elapsed.as_secs_f64() * rate) as usize - skipped - self.stats.sent;
            skipped += due.saturating_sub(MOST_OVERDUE);
            if due > 0 {
                self.send(due.min(BURST));
            }
            self.receive()?;
        }
    }

    fn send(&mut self, count: usize) {
        let port = &mut self.ports[self.next_to_send];
        self.next_to_send = (self.next_to_send + 1) % PORTS;
        let now = Instant::now();
        if self.in_flight == 0 {
            self.last_heard = now;
        }
        for (index, copy) in (self.stats.sent..).zip(&mut self.burst[..count]) {
            let (query, rcode) = self.queries.get(self.first + index);
            query.clone_into(copy);
            copy[..2].copy_from_slice(&port.next_id.to_be_bytes());
            port.awaited[usize::from(port.next_id)] = Some((now, rcode));
            port.next_id = (port.next_id + 1) % Self::IDS;
        }
        let burst = self.burst[..count].iter().map(Vec::as_slice);
        self.stats.refused += sys::send_batch(&port.socket, burst);
        port.in_flight += count;
        self.in_flight += count;
        self.stats.sent += count;
    }

    /// Takes the replies of the next port that awaits some.
    fn receive(&mut self) -> Result<()> {
        let mut round = (0..PORTS).map(|step| (self.next_to_receive + step) % PORTS);
        let Some(index) = round.find(|&index| self.ports[index].in_flight > 0) else {
            return Ok(());
        };
        self.next_to_receive = index + 1;
        let port = &mut self.ports[index];
        let count = match self.receive_batch.try_receive(&port.socket) {
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::ConnectionRefused) =>
            {
                if self.last_heard.elapsed() > REPLY_TIMEOUT {
                    self.ports.iter_mut().for_each(|port| port.in_flight = 0);
                    self.in_flight = 0;
                }
                return Ok(());
            }
            outcome => outcome?,
        };
        self.last_heard = Instant::now();
        for reply in (0..count).map(|index| self.receive_batch.message(index)) {
            let id = reply.first_chunk().map(|id| usize::from(u16::from_be_bytes(*id)));
            let Some((sent_at, rcode)) = id.and_then(|id| port.awaited.get_mut(id)?.take()) else {
                continue;
            };
            if self.stats.count(reply, rcode) && self.is_timed {
                self.stats.latencies.push((self.last_heard - sent_at).as_secs_f64() * 1e6);
            }
            if port.in_flight > 0 {
                port.in_flight -= 1;
                self.in_flight -= 1;
            }
        }
        Ok(())
    }

    fn finish(mut self) -> Result<LoadStats> {
        self.stats.duration = self.start.elapsed();
        while self.in_flight > 0 {
            self.receive()?;
        }
        Ok(self.stats)
    }
}
