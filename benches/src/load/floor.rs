//! The socket floor: what a UDP answer costs with no DNS in it.

use std::net::{SocketAddr, UdpSocket};

use anyhow::Result;

use super::SOCKET_BUFFER;

pub(crate) const READY: &str = "reflecting";

/// Replies to each datagram with its ID, the QR bit, and zeros up to `size` bytes.
pub(crate) fn reflect(address: SocketAddr, size: usize) -> Result<()> {
    let socket = UdpSocket::bind(address)?;
    sys::set_buffer_sizes(&socket, SOCKET_BUFFER)?;
    sys::ignore_path_mtu(&socket, address.is_ipv4())?;
    let (mut inbox, mut outbox) = (sys::Inbox::default(), sys::Outbox::default());
    println!("{READY}");
    loop {
        for index in 0..inbox.receive(&socket)? {
            if let [high, low, ..] = *inbox.message(index) {
                outbox.room()[..3].copy_from_slice(&[high, low, 0x80]);
                outbox.push(size, Some(&inbox.return_path(index)));
            }
        }
        outbox.send(&socket);
    }
}
