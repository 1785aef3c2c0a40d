//! Runs quinn's tasks so that a stream's last bytes and its FIN leave in one frame.
//!
//! Knot 3.4 gives up a connection on which a FIN comes alone. quinn has no call that both writes and
//! finishes, and a connection's task may send from another thread between the two.

use std::future::poll_fn;
use std::io;
use std::net::UdpSocket;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use quinn::{AsyncTimer, AsyncUdpSocket, Runtime, SendStream, TokioRuntime};
use tokio::task::JoinSet;

/// For one endpoint.
#[derive(Debug, Default)]
pub(crate) struct QuicRuntime {
    newest: Mutex<SendLock>,
    tasks: Mutex<JoinSet<()>>,
}

/// Held while one connection's task runs.
#[derive(Clone, Debug, Default)]
pub(crate) struct SendLock(Arc<Mutex<()>>);

impl QuicRuntime {
    /// That of the connection which the endpoint has just accepted or begun.
    pub(crate) fn newest_lock(&self) -> SendLock {
        self.newest.lock().clone()
    }

    pub(crate) fn abort_tasks(&self) {
        self.tasks.lock().abort_all();
    }
}

impl SendLock {
    pub(crate) async fn write_and_finish(
        &self,
        stream: &mut SendStream,
        bytes: &[u8],
    ) -> io::Result<()> {
        self.hold_in_each_poll(async {
            stream.write_all(bytes).await?;
            Ok(stream.finish()?)
        })
        .await
    }

    async fn hold_in_each_poll<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        poll_fn(|context| {
            let _held = self.0.lock();
            work.as_mut().poll(context)
        })
        .await
    }
}

impl Runtime for QuicRuntime {
    fn spawn(&self, task: Pin<Box<dyn Future<Output = ()> + Send>>) {
        let lock = SendLock::default();
        *self.newest.lock() = lock.clone();
        let mut tasks = self.tasks.lock();
        while tasks.try_join_next().is_some() {}
        tasks.spawn(async move { lock.hold_in_each_poll(task).await });
    }

    fn new_timer(&self, time: Instant) -> Pin<Box<dyn AsyncTimer>> {
        TokioRuntime.new_timer(time)
    }

    fn wrap_udp_socket(&self, socket: UdpSocket) -> io::Result<Arc<dyn AsyncUdpSocket>> {
        TokioRuntime.wrap_udp_socket(socket)
    }
}
