//! The load generator, and the socket floor that it is also pointed at.

pub(crate) mod floor;
pub(crate) mod http;
pub(crate) mod quic;
pub(crate) mod tcp;
pub(crate) mod udp;
pub(crate) mod veth;

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::harness::Harness;
use crate::queries::Queries;
use crate::results::quantile;
use crate::server::Server;
use crate::usage::pin_this_thread;

/// As much as zonecast asks for: room for what arrives while a process is not running.
pub(crate) const SOCKET_BUFFER: i32 = 16 << 20;

/// What became of the queries of one run.
#[derive(Default)]
pub(crate) struct LoadStats {
    pub(crate) sent: usize,
    /// Those of them that our own kernel did not take. They count as lost.
    refused: usize,
    /// Whole replies with the right rcode, and their bytes.
    pub(crate) answered: usize,
    pub(crate) bytes: usize,
    pub(crate) truncated: usize,
    pub(crate) wrong: usize,
    /// How long the sending went on.
    pub(crate) duration: Duration,
    /// In microseconds, of each answer to a paced load.
    latencies: Vec<f64>,
}

impl LoadStats {
    /// The latency of a query that got no answer: about when a resolver would have asked another server.
    const LOST_MICROSECONDS: f64 = 1e6;

    pub(crate) fn lost(&self) -> usize {
        self.sent.saturating_sub(self.answered)
    }

    pub(crate) fn per_second(&self, count: usize) -> f64 {
        count as f64 / self.duration.as_secs_f64()
    }

    pub(crate) fn share(&self, count: usize) -> f64 {
        count as f64 / self.sent as f64
    }

    /// Whether the generator managed the rate that it was asked for.
    pub(crate) fn kept_up(&self, rate: f64) -> bool {
        self.refused == 0 && self.per_second(self.sent) >= 0.97 * rate
    }

    /// In microseconds. Lost queries count as the slowest.
    pub(crate) fn latency(&mut self, share: f64) -> f64 {
        self.latencies.resize(self.sent, Self::LOST_MICROSECONDS);
        quantile(&mut self.latencies, share)
    }

    /// Counts a reply, and tells whether it was an answer.
    fn count(&mut self, reply: &[u8], rcode: u8) -> bool {
        match reply {
            [_, _, flags, ..] if flags & 0x82 == 0x82 => self.truncated += 1,
            [_, _, flags, codes, ..] if flags & 0x80 != 0 && codes & 0xf == rcode => {
                self.answered += 1;
                self.bytes += reply.len();
                return true;
            }
            _ => self.wrong += 1,
        }
        false
    }
}

/// Runs a load on the generator's core, and refuses its stats if an rcode was wrong.
pub(crate) fn generate(
    harness: &Harness,
    load: impl FnOnce() -> Result<LoadStats>,
) -> Result<LoadStats> {
    pin_this_thread(&harness.cores[harness.cores.len() - 1..]);
    let stats = load();
    pin_this_thread(&harness.cores);
    let stats = stats?;
    ensure!(stats.wrong == 0, "{} of {} replies had the wrong rcode", stats.wrong, stats.sent);
    Ok(stats)
}

/// Offers `rate` queries a second for as long as `action` takes.
pub(crate) fn during<T>(
    server: &Server,
    queries: &Queries,
    rate: f64,
    action: impl FnOnce() -> Result<T> + Send,
) -> Result<(LoadStats, T)>
where
    T: Send,
{
    let (harness, done) = (server.harness, AtomicBool::new(false));
    thread::scope(|scope| {
        let action = scope.spawn(|| {
            let _done = SetOnDrop(&done);
            action()
        });
        let goes_on = |elapsed| elapsed < harness.timeout() && !done.load(Ordering::Relaxed);
        let stats = generate(harness, || udp::offer(server.address, queries, rate, goes_on));
        let value = action.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        let stats = stats?;
        if !stats.kept_up(rate) {
            harness.note(format!(
                "the generator sent {} {:.0} of {rate:.0} queries a second",
                server.subject,
                stats.per_second(stats.sent)
            ));
        }
        Ok((stats, value))
    })
}

/// Raises a flag that other threads wait for, also in a panic.
pub(crate) struct SetOnDrop<'a>(pub(crate) &'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}
