//! The socket floor and the AF_XDP floor: what a UDP answer costs with no DNS in it.

use std::net::{SocketAddr, UdpSocket};
use std::os::fd::AsFd;

use anyhow::Result;
use xdp::Datagram;

use super::SOCKET_BUFFER;

pub(crate) const READY: &str = "reflecting";

/// Replies to each datagram with its ID, the QR bit, and zeros up to `size` bytes.
pub(crate) fn reflect(address: SocketAddr, size: usize) -> Result<()> {
    let socket = UdpSocket::bind(address)?;
    sys::set_buffer_sizes(&socket, SOCKET_BUFFER)?;
    sys::ignore_path_mtu(&socket, address.is_ipv4())?;
    let (mut batch, mut replies) = (sys::ReceiveBatch::default(), vec![0; sys::BATCH * size]);
    println!("{READY}");
    loop {
        let count = batch.receive(&socket)?;
        let replies = replies.chunks_mut(size).take(count).enumerate();
        batch.reply(&socket, replies.map(|(at, reply)| (at, reply_to(batch.message(at), reply))));
    }
}

/// The same on the first queue of an interface. It verifies no checksum and no source.
pub(crate) fn reflect_frames(interface: &str, address: SocketAddr, size: usize) -> Result<()> {
    let interface = super::veth::attach(interface, &[address])?;
    let (mut claim, mut reply) = (interface.queues[0].claim()?, vec![0; size]);
    let mut poller = sys::Poller::new([interface.queues[0].as_fd()]);
    println!("{READY}");
    loop {
        let (received, mut sender) = claim.receive();
        for query in received.frames().filter_map(Datagram::parse) {
            sender.push(|frame| query.write_reply(reply_to(query.payload, &mut reply), frame));
        }
        if !sender.flush().is_pending && received.waiting() == 0 {
            poller.wait(None)?.count();
        }
    }
}

fn reply_to<'a>(query: &[u8], reply: &'a mut [u8]) -> &'a [u8] {
    if let [high, low, ..] = *query {
        reply[..3].copy_from_slice(&[high, low, 0x80]);
    }
    reply
}
