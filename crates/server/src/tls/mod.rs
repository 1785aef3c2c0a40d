//! Reads TLS certificates and keys, for the listeners and for transfers from primaries.

mod verify;

use std::path::Path;
use std::sync::Arc;

use self::verify::ClientVerifier;
pub(crate) use self::verify::ServerVerifier;
use anyhow::{Context, ensure};
use config::Tls;
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use tokio_rustls::TlsAcceptor;

/// RFC 9103 §7.1.
pub(crate) const ALPN: &[u8] = b"dot";

/// Reads the certificate, the key and the clients' CA as they are on disk now.
pub(crate) fn acceptor(tls: &Tls) -> anyhow::Result<TlsAcceptor> {
    let verifier = match &tls.client_ca {
        Some(path) => Arc::new(ClientVerifier::new(path)?),
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_single_cert(certificates(&tls.certificate)?, private_key(&tls.key)?)
        .with_context(|| {
            format!("cannot use {} with the key {}", tls.certificate.display(), tls.key.display())
        })?;
    config.alpn_protocols = vec![ALPN.into()];
    Ok(Arc::new(config).into())
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds with only cc")]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

pub(crate) fn certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let chain: Vec<_> = (CertificateDer::pem_file_iter(path).and_then(Iterator::collect))
        .with_context(|| format!("cannot read certificates from {}", path.display()))?;
    ensure!(!chain.is_empty(), "{} holds no certificate in PEM form", path.display());
    Ok(chain)
}

pub(crate) fn private_key(path: &Path) -> anyhow::Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_file(path)
        .with_context(|| format!("cannot read a private key in PEM form from {}", path.display()))
}
