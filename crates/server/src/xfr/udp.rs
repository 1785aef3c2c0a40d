//! A socket for datagrams to one peer.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::Context;
use config::Peer;
use tokio::net::UdpSocket;

pub(super) fn connect(peer: &Peer) -> anyhow::Result<UdpSocket> {
    let socket = bind(peer)?;
    socket.connect(peer.address)?;
    socket.set_nonblocking(true)?;
    Ok(UdpSocket::from_std(socket)?)
}

pub(super) fn bind(peer: &Peer) -> anyhow::Result<std::net::UdpSocket> {
    let any: IpAddr = match peer.address {
        SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let source = peer.source.unwrap_or(SocketAddr::new(any, 0));
    std::net::UdpSocket::bind(source).with_context(|| format!("from {}", source.ip()))
}
