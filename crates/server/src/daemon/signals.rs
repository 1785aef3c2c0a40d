//! The signals that reload and stop the daemon.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

pub(super) struct Signals {
    pub(super) hangup: Signal,
    pub(super) stop: StopSignals,
}

pub(super) struct StopSignals([Signal; 2]);

impl Signals {
    pub(super) fn catch() -> io::Result<Self> {
        let stop = [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
        Ok(Self { hangup: signal(SignalKind::hangup())?, stop: StopSignals(stop) })
    }
}

impl StopSignals {
    pub(super) async fn recv(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}
