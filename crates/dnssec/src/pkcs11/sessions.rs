//! The open sessions of one token, which threads take in turn.

use std::collections::HashMap;
use std::time::Duration;

use cryptoki::object::ObjectHandle;
use cryptoki::session::Session;
use parking_lot::{Condvar, Mutex};

/// Signing needs only a read-only session, which a write-protected token gives too.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    ReadOnly,
    ReadWrite,
}

/// A session, which one thread uses at a time.
pub(super) struct Connection {
    pub(super) session: Session,
    /// The keys that have made a good signature in this session.
    pub(super) proven: HashMap<Vec<u8>, ObjectHandle>,
}

#[derive(Default)]
pub(super) struct SessionPool {
    state: Mutex<State>,
    released: Condvar,
}

#[derive(Default)]
struct State {
    /// All are read-only and logged in.
    idle: Vec<Connection>,
    in_use: usize,
}

/// A session in use, which is closed unless it is kept.
pub(super) struct Lease<'a> {
    pub(super) connection: Connection,
    /// Dropped second, so that the thread that it wakes finds the session closed.
    in_use: InUse<'a>,
}

struct InUse<'a>(&'a SessionPool);

impl SessionPool {
    pub(super) fn take_idle(&self) -> Option<Lease<'_>> {
        let mut state = self.state.lock();
        let connection = state.idle.pop()?;
        state.in_use += 1;
        Some(Lease { connection, in_use: InUse(self) })
    }

    pub(super) fn add(&self, session: Session) -> Lease<'_> {
        self.state.lock().in_use += 1;
        Lease { connection: Connection { session, proven: HashMap::new() }, in_use: InUse(self) }
    }

    pub(super) fn close_idle(&self) {
        // Closing calls the token and may hang, so the lock is released first.
        let idle = std::mem::take(&mut self.state.lock().idle);
        drop(idle);
    }

    pub(super) fn is_empty(&self) -> bool {
        let state = self.state.lock();
        state.idle.is_empty() && state.in_use == 0
    }

    /// Waits up to `limit` for a session to be released, unless one is idle.
    pub(super) fn wait(&self, limit: Duration) {
        let mut state = self.state.lock();
        if state.idle.is_empty() {
            self.released.wait_for(&mut state, limit);
        }
    }
}

impl Lease<'_> {
    pub(super) fn keep(self) {
        self.in_use.0.state.lock().idle.push(self.connection);
    }
}

impl Drop for InUse<'_> {
    fn drop(&mut self) {
        self.0.state.lock().in_use -= 1;
        self.0.released.notify_one();
    }
}
