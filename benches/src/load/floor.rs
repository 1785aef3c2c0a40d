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
    let (mut receive_batch, mut send_batch) =
        (sys::ReceiveBatch::default(), sys::SendBatch::default());
    println!("{READY}");
    loop {
        for index in 0..receive_batch.receive(&socket)? {
            if let [high, low, ..] = *receive_batch.message(index) {
                send_batch.room()[..3].copy_from_slice(&[high, low, 0x80]);
                send_batch.push(size, Some(&receive_batch.return_path(index)));
            }
        }
        send_batch.send(&socket);
    }
}
