//! Waiting for a condition.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// Long enough for a debug build on an overloaded machine. Only a failing test waits this long.
pub const DEADLINE: Duration = Duration::from_secs(60);

const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// Polls until `condition` holds. `what` completes "gave up waiting for".
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Polls until `attempt` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    let mut pause = Duration::from_millis(2);
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(start.elapsed() < DEADLINE, "gave up waiting for {what}");
        sleep(pause);
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}
