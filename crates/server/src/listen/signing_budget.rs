//! How much of a worker's time may go to signing online, so that a flood of random names cannot
//! starve the answers that need no signature.

use std::net::UdpSocket;
use std::time::{Duration, Instant};

/// While queries do not pile up, a batch may sign for this long: about a hundred P-256 signatures.
const BATCH_BUDGET: Duration = Duration::from_millis(2);
/// Queries pile up once this many bytes wait, as the kernel counts them: about 300 queries. In a
/// flood, all that comes waits behind that many.
const BACKLOG_BYTES: u32 = 256 << 10;
/// While queries pile up, signing pauses this many times as long as it ran.
const PAUSE_FACTOR: u32 = 3;

pub(super) struct SigningBudget {
    /// Until when this batch may sign freely. Worked out at its first signature.
    budget_ends: Option<Instant>,
    paused_until: Instant,
}

impl SigningBudget {
    pub(super) fn new() -> Self {
        Self { budget_ends: None, paused_until: Instant::now() }
    }

    #[inline]
    pub(super) fn start_batch(&mut self) {
        self.budget_ends = None;
    }

    /// Runs `sign` if there is time for it.
    #[cold]
    pub(super) fn spend<T>(&mut self, socket: &UdpSocket, sign: impl FnOnce() -> T) -> Option<T> {
        let start = Instant::now();
        let budget_ends = *self.budget_ends.get_or_insert_with(|| {
            let has_no_backlog = sys::receive_queue(socket)
                .is_ok_and(|queue| queue.used < BACKLOG_BYTES.min(queue.size / 4));
            if has_no_backlog { start + BATCH_BUDGET } else { start }
        });
        if start >= budget_ends && start < self.paused_until {
            return None;
        }
        let result = sign();
        self.paused_until = start + start.elapsed() * (1 + PAUSE_FACTOR);
        Some(result)
    }
}
