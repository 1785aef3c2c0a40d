//! What both ends of DNS over QUIC (RFC 9250) set up.

use std::sync::Arc;
use std::time::Duration;

use config::{Tls, TlsVersion};
use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn::{ClientConfig, IdleTimeout, ServerConfig, TransportConfig, VarInt};

/// RFC 9250 §4.1.1.
pub(crate) const ALPN: &[u8] = b"doq";
/// RFC 9250 §4.3.
pub(crate) const NO_ERROR: VarInt = VarInt::from_u32(0);
pub(crate) const INTERNAL_ERROR: VarInt = VarInt::from_u32(1);
pub(crate) const PROTOCOL_ERROR: VarInt = VarInt::from_u32(2);

/// The largest message, behind its length.
pub(crate) const MAX_REQUEST_LEN: usize = 2 + u16::MAX as usize;
/// Requests at once on one connection.
const MAX_STREAMS: u32 = 100;
/// What one client can make us hold of its requests, and of our replies.
const RECEIVE_WINDOW: u32 = 128 << 10;
const SEND_WINDOW: u64 = 1 << 20;
/// What clients may send before their connections are accepted.
const MAX_EARLY_BYTES: u64 = 16 << 20;
const MAX_UNACCEPTED: usize = 4096;

/// It takes no 0-RTT data, which could be replayed, and comes before the address is validated.
pub(crate) fn server_config(
    tls: &Tls,
    idle_timeout: Duration,
) -> anyhow::Result<Arc<ServerConfig>> {
    let mut crypto = super::server_config(ALPN, tls, tls.client_ca.as_deref(), TlsVersion::Tls13)?;
    let settings = Arc::make_mut(&mut crypto);
    // A Knot 3.4 secondary tries 0-RTT with any ticket, and has been seen to abort when that fails.
    settings.send_tls13_tickets = 0;
    settings.ignore_client_order = true;
    let mut transport = transport();
    transport
        .max_concurrent_bidi_streams(MAX_STREAMS.into())
        .receive_window(RECEIVE_WINDOW.into())
        .send_window(SEND_WINDOW)
        .max_idle_timeout(IdleTimeout::try_from(idle_timeout).ok());
    let mut config = ServerConfig::with_crypto(Arc::new(QuicServerConfig::try_from(crypto)?));
    // Access lists and views go by the address that the handshake has validated.
    config.transport_config(transport.into()).migration(false);
    config.max_incoming(MAX_UNACCEPTED).incoming_buffer_size_total(MAX_EARLY_BYTES);
    Ok(config.into())
}

pub(crate) fn client_config(crypto: Arc<rustls::ClientConfig>) -> anyhow::Result<ClientConfig> {
    let (mut config, mut transport) =
        (ClientConfig::new(Arc::new(QuicClientConfig::try_from(crypto)?)), transport());
    transport.max_concurrent_bidi_streams(0_u8.into());
    config.transport_config(transport.into());
    Ok(config)
}

/// Most connections carry a few small messages, for which probing the path's MTU is wasted.
fn transport() -> TransportConfig {
    let mut transport = TransportConfig::default();
    transport
        .max_concurrent_uni_streams(0_u8.into())
        .datagram_receive_buffer_size(None)
        .mtu_discovery_config(None);
    transport
}
