//! Steady time for the timers, which becomes wall time for what outlasts a restart.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use crate::zones::unix_time;

/// Enough to show what is wrong, and too few to fill a disk or hide the rest.
const MAX_WARNINGS_A_SECOND: u64 = 20;

/// Counts seconds from the daemon's start.
pub(super) struct Clock(Instant);

impl Clock {
    pub(super) fn start() -> Self {
        Self(Instant::now())
    }

    pub(super) fn now(&self) -> u32 {
        self.0.elapsed().as_secs() as u32
    }

    pub(super) fn to_unix(&self, time: u32) -> u64 {
        (unix_time() + u64::from(time)).saturating_sub(self.now().into())
    }

    /// Sleeps until `due`, or until `alarm` says that there is a new time to sleep until.
    pub(super) async fn sleep(&self, due: Option<u32>, alarm: &Notify) {
        match due {
            Some(due) => {
                let deadline = self.0 + Duration::from_secs(due.into());
                timeout_at(deadline, alarm.notified()).await.ok();
            }
            None => alarm.notified().await,
        }
    }
}

#[derive(Default)]
pub(crate) struct LogBudget {
    second: AtomicU64,
    spent: AtomicU64,
}

impl LogBudget {
    pub(crate) fn allows(&self) -> bool {
        let now = unix_time();
        if self.second.swap(now, Relaxed) != now {
            self.spent.store(0, Relaxed);
        }
        self.spent.fetch_add(1, Relaxed) < MAX_WARNINGS_A_SECOND
    }
}
