//! Deadlines for calls into a PKCS#11 module.
//!
//! A call into C cannot be interrupted. So it runs on a worker thread, which the caller leaves
//! behind if the call is late.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// The threads that make the calls to one token.
#[derive(Default)]
pub(super) struct Workers {
    idle: Mutex<Vec<Sender<Job>>>,
    /// The deadlines that have passed. Each lives until its worker returns from the call.
    missed: Mutex<Vec<Weak<Deadline>>>,
}

type Job = Box<dyn FnOnce() + Send>;

#[derive(Debug, thiserror::Error)]
pub(super) enum CallError {
    #[error("it has not answered within {} s; check the device and the way to it", .0.as_secs())]
    Late(Duration),
    #[error(
        "an earlier call to it has not returned, and no other is made until it does; \
        check the device, or restart zonecast"
    )]
    Stuck,
    #[error("cannot start a thread for it: {0}")]
    Spawn(#[from] std::io::Error),
    #[error("the thread that called it has panicked")]
    Panicked,
}

/// When a worker's current call must have returned.
pub(super) struct Deadline {
    limit: Duration,
    at: Mutex<Instant>,
}

impl Workers {
    /// Runs `work` on a worker, and gives up once `limit` passes with no [`Deadline::renew`].
    pub(super) fn run<T: Send + 'static>(
        &self,
        limit: Duration,
        work: impl FnOnce(&Deadline) -> T + Send + 'static,
    ) -> Result<T, CallError> {
        self.check_not_stuck()?;
        let idle = self.idle.lock().pop();
        let worker = idle.map_or_else(spawn_worker, Ok)?;
        let deadline = Arc::new(Deadline { limit, at: Mutex::new(Instant::now() + limit) });
        let ((reply, replies), renewed) = (mpsc::sync_channel(1), deadline.clone());
        let job = Box::new(move || drop(reply.send(work(&renewed))));
        worker.send(job).or(Err(CallError::Panicked))?;
        while let Some(left) = deadline.time_left() {
            match replies.recv_timeout(left) {
                Ok(result) => {
                    self.idle.lock().push(worker);
                    return Ok(result);
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Err(CallError::Panicked),
            }
        }
        self.missed.lock().push(Arc::downgrade(&deadline));
        Err(CallError::Late(limit))
    }

    pub(super) fn check_not_stuck(&self) -> Result<(), CallError> {
        let mut missed = self.missed.lock();
        missed.retain(|deadline| deadline.strong_count() > 0);
        if missed.is_empty() { Ok(()) } else { Err(CallError::Stuck) }
    }
}

/// The thread ends once its sender is dropped and its last job is done.
fn spawn_worker() -> std::io::Result<Sender<Job>> {
    let (sender, jobs) = mpsc::channel::<Job>();
    thread::Builder::new()
        .name("pkcs11".into())
        .spawn(|| jobs.into_iter().for_each(|job| job()))?;
    Ok(sender)
}

impl Deadline {
    /// Gives the next call the whole limit. Fails once the deadline has passed, since the caller
    /// has then left, and the rest of the work is for nobody.
    pub(super) fn renew(&self) -> Result<(), CallError> {
        let mut at = self.at.lock();
        let now = Instant::now();
        if now > *at {
            return Err(CallError::Late(self.limit));
        }
        *at = now + self.limit;
        Ok(())
    }

    fn time_left(&self) -> Option<Duration> {
        self.at.lock().checked_duration_since(Instant::now())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const AMPLE: Duration = Duration::from_secs(60);

    #[test]
    fn a_late_call_is_left_behind_and_bars_others_until_it_returns() {
        let workers = Workers::default();
        let ((release, released), (report, reports)) = (mpsc::channel::<()>(), mpsc::channel());
        let late = workers.run(Duration::from_millis(20), move |deadline| {
            _ = released.recv();
            report.send(deadline.renew()).unwrap();
        });
        assert!(matches!(late, Err(CallError::Late(_))));
        assert!(matches!(workers.run(AMPLE, |_| ()), Err(CallError::Stuck)));

        drop(release);
        assert!(reports.recv().unwrap().is_err(), "abandoned work went on");
        let mut attempts = (0..6000).map(|_| {
            thread::sleep(AMPLE / 6000);
            workers.run(AMPLE, |_| 7)
        });
        assert_eq!(attempts.find_map(Result::ok), Some(7));
    }

    #[test]
    fn one_thread_makes_successive_calls_and_a_panic_fails_only_its_own() {
        let workers = Workers::default();
        let id = || workers.run(AMPLE, |_| thread::current().id()).unwrap();
        assert_eq!(id(), id());
        assert!(matches!(workers.run(AMPLE, |_| panic!("in a call")), Err(CallError::Panicked)));
        assert_ne!(id(), thread::current().id());
    }
}
