//! Closes connections so that the kernel is not left holding replies that nobody reads. It would
//! keep them for minutes, and they would count against no limit of ours.

use std::net::Shutdown;
use std::time::Duration;

use socket2::SockRef;
use tokio::net::TcpStream;

/// Dropped with replies unsent, as in an eviction, it makes the connection end with a reset.
pub(super) struct CloseGuard<'a> {
    pub(super) socket: &'a mut TcpStream,
    is_released: bool,
}

impl<'a> CloseGuard<'a> {
    pub(super) fn new(socket: &'a mut TcpStream) -> Self {
        Self { socket, is_released: false }
    }

    /// Waits for the last replies to leave, for as long as the client takes some within `timeout`.
    pub(super) async fn drain(self, timeout: Duration) {
        let mut unsent = self.unsent();
        // A client that reads on must see the end while we sleep. This fails if it has gone.
        if unsent > 0 && SockRef::from(&*self.socket).shutdown(Shutdown::Write).is_err() {
            return;
        }
        while unsent > 0 {
            tokio::time::sleep(timeout).await;
            let before = std::mem::replace(&mut unsent, self.unsent());
            if unsent >= before {
                return;
            }
        }
        self.release();
    }

    pub(super) fn release(mut self) {
        self.is_released = true;
    }

    fn unsent(&self) -> usize {
        sys::unsent_bytes(&*self.socket).unwrap_or(0)
    }
}

impl Drop for CloseGuard<'_> {
    fn drop(&mut self) {
        if !self.is_released && self.unsent() > 0 {
            let _ = SockRef::from(&*self.socket).set_linger(Some(Duration::ZERO));
        }
    }
}
