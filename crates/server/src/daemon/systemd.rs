//! Tells the service manager the daemon's state, by the protocol of sd_notify(3).

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use rustix::time::{ClockId, clock_gettime};

/// Sends `assignments`, such as `READY=1`, if a service manager started this process.
pub(super) fn notify(assignments: &str) {
    let Some(socket) = std::env::var_os("NOTIFY_SOCKET") else { return };
    let address = match socket.as_encoded_bytes() {
        [b'@', name @ ..] => SocketAddr::from_abstract_name(name),
        _ => SocketAddr::from_pathname(&socket),
    };
    let message = format!("{assignments}\n");
    let send = |address| UnixDatagram::unbound()?.send_to_addr(message.as_bytes(), &address);
    if let Err(error) = address.and_then(send) {
        tracing::warn!("cannot notify the service manager at {}: {error}", socket.display());
    }
}

/// The time tells the service manager that this reload began after its signal.
pub(super) fn notify_reloading() {
    let now = clock_gettime(ClockId::Monotonic);
    notify(&format!("RELOADING=1\nMONOTONIC_USEC={}", now.tv_sec * 1_000_000 + now.tv_nsec / 1000));
}
