//! Threads that answer datagrams until they are stopped.

use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::Duration;

#[derive(Default)]
pub(super) struct Workers {
    threads: Vec<JoinHandle<()>>,
    is_stopping: Arc<AtomicBool>,
}

impl Workers {
    /// `run` returns once its flag is raised. Any system call in it may be interrupted.
    pub(super) fn spawn(
        &mut self,
        name: String,
        run: impl Fn(&AtomicBool) + Send + 'static,
    ) -> io::Result<()> {
        let is_stopping = self.is_stopping.clone();
        self.threads.push(thread::Builder::new().name(name).spawn(move || {
            // The kernel would go on giving a dead worker its share of the clients.
            while panic::catch_unwind(AssertUnwindSafe(|| run(&is_stopping))).is_err() {}
        })?);
        Ok(())
    }

    pub(super) async fn stop(mut self) {
        self.is_stopping.store(true, Relaxed);
        // An interruption that comes just before a worker waits is lost, so it is repeated.
        while !self.threads.is_empty() {
            self.threads.iter().for_each(sys::interrupt);
            tokio::time::sleep(Duration::from_millis(1)).await;
            self.threads.retain(|thread| !thread.is_finished());
        }
    }
}
