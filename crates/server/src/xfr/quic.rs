//! The client's side of DNS over QUIC (RFC 9250), where each request has a stream of its own.

use std::io;
use std::sync::Arc;

use config::Peer;
use quinn::{Connection, Endpoint, EndpointConfig, RecvStream};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use transfer::Frames;

use super::udp;
use crate::quic_runtime::{QuicRuntime, SendLock};
use crate::tls::quic::client_config;

pub(super) struct QuicClient {
    connection: Connection,
    send_lock: SendLock,
    /// That of the last request. On the wire it is zero (RFC 9250 §4.2.1).
    pub(super) id: [u8; 2],
}

impl QuicClient {
    pub(super) async fn connect(
        peer: &Peer,
        name: &ServerName<'_>,
        crypto: Arc<ClientConfig>,
    ) -> anyhow::Result<Self> {
        let runtime = Arc::<QuicRuntime>::default();
        let endpoint =
            Endpoint::new(EndpointConfig::default(), None, udp::bind(peer)?, runtime.clone())?;
        let connection =
            endpoint.connect_with(client_config(crypto)?, peer.address, &name.to_str())?.await?;
        Ok(Self { connection, send_lock: runtime.newest_lock(), id: [0; 2] })
    }

    /// Gives the stream of the reply. A TSIG holds the original ID, and so stays valid.
    pub(super) async fn send(&mut self, message: &[u8]) -> io::Result<RecvStream> {
        let ((mut request, reply), mut frame) =
            (self.connection.open_bi().await?, Frames::of(message).into_bytes());
        self.id = [0; 2];
        frame[2..4].swap_with_slice(&mut self.id);
        self.send_lock.write_and_finish(&mut request, &frame).await?;
        Ok(reply)
    }
}
