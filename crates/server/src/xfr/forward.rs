//! Passes an UPDATE from a secondary on to its primary (RFC 2136 §6).

use std::time::Duration;

use anyhow::ensure;
use config::Peer;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use wire::{Header, Opcode, Rcode};

use super::connection::{ConnectionPool, PeerConnection};
use crate::request::Denial;

/// Each takes a connection to the primary. This also ends a loop of secondaries.
const MAX_AT_ONCE: usize = 64;
const MAX_WAITING: usize = 1024;
/// Less than a client waits in all.
const TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct UpdateForwarder {
    connections: ConnectionPool,
    admitted: Semaphore,
    under_way: Semaphore,
}

impl Default for UpdateForwarder {
    fn default() -> Self {
        let (admitted, under_way) = (Semaphore::new(MAX_WAITING), Semaphore::new(MAX_AT_ONCE));
        Self { connections: ConnectionPool::default(), admitted, under_way }
    }
}

impl UpdateForwarder {
    /// Has certificates read again.
    pub(crate) fn reconfigure(&self) {
        self.connections.clear();
    }

    /// Changes nothing in the request or the reply but the ID over QUIC, so their signatures hold from end to end.
    /// It goes to the first primary that takes a connection, and never twice.
    pub(crate) async fn forward(
        &self,
        request: &[u8],
        primaries: &[Peer],
    ) -> Result<Vec<u8>, Denial> {
        let failure = |reason: String| Denial::new(Rcode::SERVFAIL, reason);
        let _admitted = self
            .admitted
            .try_acquire()
            .map_err(|_| failure("too many updates wait for a primary".into()))?;
        let forwarding = async {
            let (_under_way, mut last) = (
                self.under_way.acquire().await,
                "a SIG(0) cannot go to a primary over QUIC".to_owned(),
            );
            for peer in primaries {
                let at_peer =
                    |error: anyhow::Error| format!("at the primary {}: {error:#}", peer.address);
                match self.connections.connect(peer).await {
                    Ok(connection) => return exchange(connection, request).await.map_err(at_peer),
                    Err(error) => last = at_peer(error),
                }
            }
            Err(last)
        };
        let result = timeout(TIMEOUT, forwarding).await;
        result.unwrap_or_else(|_| Err("no primary has answered in time".into())).map_err(failure)
    }
}

async fn exchange(mut connection: PeerConnection, request: &[u8]) -> anyhow::Result<Vec<u8>> {
    connection.send(request).await?;
    let reply = connection.receive().await?;
    let is_reply = |header: Header| header.has(Header::QR) && header.opcode() == Opcode::UPDATE;
    ensure!(
        Header::parse(reply).is_some_and(is_reply) && reply[..2] == request[..2],
        "its reply is to another request"
    );
    Ok(reply.into())
}
