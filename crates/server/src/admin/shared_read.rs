//! Read-only work that all waiting clients share, so that their requests cannot pile up.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::Mutex;

#[derive(Default)]
pub(super) struct SharedRead<T>(Arc<Mutex<Option<LastRead<T>>>>);

/// The time at which a read began, and its result.
type LastRead<T> = (Instant, Arc<T>);

impl<T: Send + Sync + 'static> SharedRead<T> {
    /// Gives the result of a read that began after this call, and so is never out of date. One
    /// read runs at a time, and a caller that is dropped while it waits starts none.
    pub(super) async fn get(&self, read: impl FnOnce() -> T + Send + 'static) -> Arc<T> {
        let asked_at = Instant::now();
        let mut last = self.0.clone().lock_owned().await;
        if let Some((_, result)) = last.as_ref().filter(|(began_at, _)| *began_at > asked_at) {
            return result.clone();
        }
        // The thread holds the lock, since it goes on if this future is dropped.
        let reading = move || last.insert((Instant::now(), Arc::new(read()))).1.clone();
        match tokio::task::spawn_blocking(reading).await {
            Ok(result) => result,
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            // The runtime is stopping, and drops this future too.
            Err(_) => std::future::pending().await,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::Pin;
    use std::task::{Context, Waker};

    use super::*;

    fn begin<F: Future>(future: F) -> Pin<Box<F>> {
        let mut future = Box::pin(future);
        assert!(future.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
        future
    }

    #[tokio::test]
    async fn waiting_callers_share_one_fresh_read_and_dropped_ones_start_none() {
        let shared = SharedRead::default();
        let (began, has_begun) = std::sync::mpsc::channel();
        let (finish, may_finish) = std::sync::mpsc::channel();
        drop(begin(shared.get(move || {
            began.send(()).unwrap();
            may_finish.recv().unwrap()
        })));
        has_begun.recv().unwrap();
        drop(begin(shared.get(|| "dropped")));
        let (second, third) = (begin(shared.get(|| "second")), begin(shared.get(|| "third")));
        finish.send("first").unwrap();
        assert_eq!([*second.await, *third.await], ["second", "second"]);
        assert_eq!(*shared.get(|| "later").await, "later");
    }
}
