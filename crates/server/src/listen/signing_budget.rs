//! How much of a worker's time may go to signing online, so that a flood of random names cannot
//! starve the answers that need no signature.

use std::time::{Duration, Instant};

/// While queries do not pile up, a batch may sign for this long: about a hundred P-256 signatures.
const BATCH_BUDGET: Duration = Duration::from_millis(2);
/// Queries pile up once this many wait. In a flood, all that comes waits behind that many.
pub(super) const BACKLOG_QUERIES: usize = 300;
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
    pub(super) fn spend<T>(
        &mut self,
        has_backlog: impl FnOnce() -> bool,
        sign: impl FnOnce() -> T,
    ) -> Option<T> {
        let start = Instant::now();
        let budget_ends = *self
            .budget_ends
            .get_or_insert_with(|| if has_backlog() { start } else { start + BATCH_BUDGET });
        if start >= budget_ends && start < self.paused_until {
            return None;
        }
        let result = sign();
        self.paused_until = start + start.elapsed() * (1 + PAUSE_FACTOR);
        Some(result)
    }
}
