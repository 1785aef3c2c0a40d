//! DNS over TLS (RFC 7858), which also carries outgoing zone transfers (RFC 9103).

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use answer::Transport;
use anyhow::{Context, ensure};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::Front;
use super::accept::Seat;
use super::close::Closer;
use super::stream::{Connection, End};
use crate::metrics::{Counters, Event};
use config::Tls;

/// RFC 9103 §7.1.
pub(crate) const ALPN: &[u8] = b"dot";

pub(super) async fn serve(
    mut socket: TcpStream,
    peer: SocketAddr,
    mut seat: Seat,
    front: Arc<Front>,
) {
    let (acceptor, patience) = {
        let service = front.service.load();
        (service.tls.clone(), service.idle_timeout)
    };
    let Some(acceptor) = acceptor else { return };
    let closer = Closer::new(&mut socket);
    let handshake = timeout(patience, acceptor.accept(&mut *closer.socket)).await;
    let mut stream = match handshake.unwrap_or_else(|elapsed| Err(elapsed.into())) {
        Ok(stream) => stream,
        Err(error) => {
            Counters::local().add(Event::TlsFailure, 1);
            return tracing::debug!(%peer, "a TLS handshake failed: {error}");
        }
    };
    let end = Connection::new(&mut stream, peer, Transport::Tls, &mut seat, &front).run().await;
    if end != End::Stalled {
        let _ = timeout(patience, stream.shutdown()).await;
        drop(stream);
        closer.drain(patience).await;
    }
}

/// Reads the certificate, the key and the clients' CA as they are on disk now.
pub(super) fn acceptor(tls: &Tls) -> anyhow::Result<TlsAcceptor> {
    let verifier = match &tls.client_ca {
        Some(path) => {
            WebPkiClientVerifier::builder_with_provider(Arc::new(roots(path)?), provider())
                .build()?
        }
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

pub(crate) fn roots(path: &Path) -> anyhow::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates(path)?);
    ensure!(!roots.is_empty(), "{} holds no valid certificate", path.display());
    Ok(roots)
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
