//! The client's side of zone transfer over TLS (RFC 9103), and of the handshake of QUIC.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context, bail};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;

use crate::tls::{ALPN, ServerVerifier, certificates, private_key, provider, quic};
use config::PeerTls;

/// Reads the CA, and our own certificate and key, as they are on disk now.
pub(super) fn client_config(tls: &PeerTls) -> anyhow::Result<Arc<ClientConfig>> {
    let builder = ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(ServerVerifier::new(tls)?));
    let mut config = match (&tls.certificate, &tls.key) {
        (Some(certificate), Some(key)) => builder
            .with_client_auth_cert(certificates(certificate)?, private_key(key)?)
            .with_context(|| format!("cannot use {} with its key", certificate.display()))?,
        (None, None) => builder.with_no_client_auth(),
        _ => bail!("`tls` needs both `certificate` and `key`, or neither"),
    };
    config.alpn_protocols = vec![if tls.is_quic { quic::ALPN } else { ALPN }.into()];
    Ok(Arc::new(config))
}

/// What the peer's certificate must name.
pub(super) fn server_name(tls: &PeerTls, address: IpAddr) -> anyhow::Result<ServerName<'static>> {
    let Some(name) = &tls.name else { return Ok(address.into()) };
    ServerName::try_from(name.trim_end_matches('.').to_owned())
        .with_context(|| format!("{name:?} is no name for a certificate"))
}
