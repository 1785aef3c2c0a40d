//! Sends a NOTIFY, and waits for its answer (RFC 1996).

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use anyhow::Context;
use config::Peer;
use tokio::net::UdpSocket;
use tokio::time::timeout;
use wire::edns;
use zone_manager::Notification;

use super::XfrClient;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
/// An answer holds a question and a TSIG, and at most the SOA that we sent.
const MAX_ANSWER_LEN: usize = 4 * edns::MIN_UDP_SIZE as usize;

impl XfrClient {
    pub(crate) async fn notify(&self, mut notification: Box<Notification>) {
        if let Ok(Err(error)) = timeout(ANSWER_TIMEOUT, self.exchange(&mut notification)).await {
            notification.fail(format!("{error:#}"));
        }
        match notification.is_accepted() {
            true => self.counters.notifies_answered.raise(),
            false => self.counters.notifies_failed.raise(),
        }
    }

    async fn exchange(&self, notification: &mut Notification) -> anyhow::Result<()> {
        if notification.peer.tls.is_some() {
            let mut connection = self.connections.connect(&notification.peer).await?;
            connection.send(&notification.request).await?;
            while !notification.receive(connection.receive().await?) {}
            return Ok(());
        }
        let (socket, mut buffer) = (connect(&notification.peer)?, [0; MAX_ANSWER_LEN]);
        socket.send(&notification.request).await?;
        loop {
            let len = socket.recv(&mut buffer).await?;
            if notification.receive(&buffer[..len]) {
                return Ok(());
            }
        }
    }
}

pub(super) fn connect(peer: &Peer) -> anyhow::Result<UdpSocket> {
    let any: IpAddr = match peer.address {
        SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let source = peer.source.unwrap_or(SocketAddr::new(any, 0));
    let socket =
        std::net::UdpSocket::bind(source).with_context(|| format!("from {}", source.ip()))?;
    socket.connect(peer.address)?;
    socket.set_nonblocking(true)?;
    Ok(UdpSocket::from_std(socket)?)
}
