//! How much of a worker's time may go to signing online, so that a flood of random names cannot
//! starve the answers that need no signature.

use std::net::UdpSocket;
use std::time::{Duration, Instant};

/// While queries do not pile up, a batch may sign for this long: about a hundred P-256 signatures.
const CALM_BUDGET: Duration = Duration::from_millis(2);
/// Queries pile up once this many bytes wait, as the kernel counts them: about 300 queries. In a
/// flood, all that comes waits behind that many.
const CALM_QUEUE: u32 = 256 << 10;
/// While they do, signing rests this many times as long as it ran.
const REST_FACTOR: u32 = 3;

pub(super) struct SigningBudget {
    /// Until when this batch may sign freely. Worked out at its first signature.
    calm_until: Option<Instant>,
    rest_until: Instant,
}

impl SigningBudget {
    pub(super) fn new() -> Self {
        Self { calm_until: None, rest_until: Instant::now() }
    }

    #[inline]
    pub(super) fn start_batch(&mut self) {
        self.calm_until = None;
    }

    /// Runs `sign` if there is time for it.
    #[cold]
    pub(super) fn spend<T>(&mut self, socket: &UdpSocket, sign: impl FnOnce() -> T) -> Option<T> {
        let start = Instant::now();
        let calm_until = *self.calm_until.get_or_insert_with(|| {
            let is_calm = sys::receive_queue(socket)
                .is_ok_and(|queue| queue.used < CALM_QUEUE.min(queue.size / 4));
            if is_calm { start + CALM_BUDGET } else { start }
        });
        if start >= calm_until && start < self.rest_until {
            return None;
        }
        let result = sign();
        self.rest_until = start + start.elapsed() * (1 + REST_FACTOR);
        Some(result)
    }
}
