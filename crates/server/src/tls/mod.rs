//! Reads TLS certificates and keys, for the listeners and for transfers from primaries.

pub(crate) mod quic;
mod verify;

use std::collections::{BTreeSet, HashSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use self::verify::ClientVerifier;
pub(crate) use self::verify::ServerVerifier;
use anyhow::{Context, anyhow, bail, ensure};
use config::{Config, PeerTls, Tls, TlsVersion};
use diagnostic::Diagnostic;
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::kx_group::{SECP256R1, SECP384R1, X25519};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{CertificateError, CipherSuite, Error, RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;

/// RFC 9103 §7.1.
pub(crate) const ALPN: &[u8] = b"dot";
/// Many times a bundle of all public CAs, and an end to reading a device.
const MAX_PEM_BYTES: u64 = 16 << 20;

/// Reads the certificate, the key and the clients' CA as they are on disk now.
pub(crate) fn acceptor(tls: &Tls) -> anyhow::Result<TlsAcceptor> {
    Ok(server_config(ALPN, tls, tls.client_ca.as_deref(), tls.min_version)?.into())
}

/// The API's clients show a token, and no certificate.
pub(crate) fn https_acceptor(tls: &Tls) -> anyhow::Result<TlsAcceptor> {
    Ok(server_config(b"http/1.1", tls, None, TlsVersion::Tls13)?.into())
}

fn server_config(
    alpn: &[u8],
    tls: &Tls,
    client_ca: Option<&Path>,
    oldest: TlsVersion,
) -> anyhow::Result<Arc<ServerConfig>> {
    let versions: &[_] = match oldest {
        TlsVersion::Tls12 => &[&TLS13, &TLS12],
        TlsVersion::Tls13 => &[&TLS13],
    };
    let verifier = match client_ca {
        Some(path) => Arc::new(ClientVerifier::new(path)?),
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let identity = SingleCertAndKey::from(certified_key(&tls.certificate, &tls.key)?);
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(versions)?
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(Arc::new(identity));
    config.alpn_protocols = vec![alpn.into()];
    Ok(Arc::new(config))
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds with only cc")]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    // As a client we offer the first. P-384, the default, takes both ends ten times as long.
    let kx_groups = vec![X25519, SECP256R1, SECP384R1];
    let mut provider = CryptoProvider { kx_groups, ..rustls::crypto::ring::default_provider() };
    // Processors have instructions for its hash, which a handshake uses dozens of times.
    provider.cipher_suites.sort_by_key(|it| it.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
    Arc::new(provider)
}

/// Why the TLS files that `config` names cannot be used, be they the listeners' or for a peer, and
/// a warning for each of our own certificates that is not valid at the Unix time `now`.
pub fn check_tls_files(config: &Config, now: u64) -> (Vec<anyhow::Error>, Vec<Diagnostic>) {
    let peers = config.all_settings().flat_map(|zone| zone.primaries.iter().chain(&*zone.notify));
    let mut seen = HashSet::new();
    let peers = peers.filter_map(|peer| peer.tls.as_deref()).filter(|&tls| seen.insert(tls));
    let peers = Vec::from_iter(peers);
    let listeners = config.tls.iter().map(|tls| acceptor(tls).map(drop));
    let results = listeners.chain(peers.iter().map(|tls| check_peer_files(tls)));
    let own = config.tls.iter().map(|tls| &tls.certificate);
    let own = BTreeSet::from_iter(own.chain(peers.iter().flat_map(|tls| &tls.certificate)));
    let now = UnixTime::since_unix_epoch(Duration::from_secs(now));
    let warnings = own.into_iter().filter_map(|path| warn_of_dates(path, now));
    (results.filter_map(Result::err).collect(), warnings.collect())
}

/// webpki checks the dates before it looks for an issuer, so it needs no CA for this.
fn warn_of_dates(path: &Path, now: UnixTime) -> Option<Diagnostic> {
    let (chain, no_roots) = (certificates(path).ok()?, RootCertStore::empty());
    let own = ParsedCertificate::try_from(&chain[0]).ok()?;
    let result = verify_server_cert_signed_by_trust_anchor(&own, &no_roots, &[], now, &[]);
    let Err(Error::InvalidCertificate(fault)) = result else { return None };
    let message = match fault {
        CertificateError::Expired | CertificateError::ExpiredContext { .. } => {
            "the certificate has expired"
        }
        CertificateError::NotValidYet | CertificateError::NotValidYetContext { .. } => {
            "the certificate is not valid yet"
        }
        _ => return None,
    };
    let advice = "peers that verify it refuse the connection; renew it, or correct the clock";
    Some(Diagnostic::warning(message, advice).in_file(path))
}

fn check_peer_files(tls: &PeerTls) -> anyhow::Result<()> {
    if tls.ca.is_some() {
        ServerVerifier::new(tls)?;
    }
    match (&tls.certificate, &tls.key) {
        (Some(certificate), Some(key)) => certified_key(certificate, key).map(drop),
        (None, None) => Ok(()),
        _ => bail!("a peer's `tls` needs both `certificate` and `key`, or neither"),
    }
}

fn certified_key(certificate: &Path, key: &Path) -> anyhow::Result<CertifiedKey> {
    let chain = certificates(certificate)?;
    let (shown, key_shown) = (certificate.display(), key.display());
    match webpki::EndEntityCert::try_from(&chain[0]) {
        Ok(_) => {}
        Err(webpki::Error::UnsupportedCertVersion) => bail!(
            "{shown} is an X.509 v1 certificate, and TLS 1.3 needs v3; `openssl x509 -req` makes \
             v3 if it is given an extension, as with `-extfile <(echo subjectAltName=DNS:NAME)`"
        ),
        Err(error) => {
            bail!("{shown} is no valid X.509 certificate ({error}); have it issued again")
        }
    }
    CertifiedKey::from_der(chain, private_key(key)?, &provider()).map_err(|_| {
        anyhow!(
            "{key_shown} is not the key of the first certificate in {shown}; put the server's own \
             certificate before its chain, and give the key that it was issued for"
        )
    })
}

pub(crate) fn certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let shown = path.display();
    let text = read(path).with_context(|| format!("cannot read the certificate file {shown}"))?;
    match CertificateDer::pem_slice_iter(&text).collect::<Result<Vec<_>, _>>() {
        Ok(chain) if !chain.is_empty() => Ok(chain),
        _ => bail!(
            "{shown} holds no certificate in PEM form; `openssl x509 -inform der` converts DER"
        ),
    }
}

/// The errors of the PEM parser are not passed on, since they quote the file.
pub(crate) fn private_key(path: &Path) -> anyhow::Result<PrivateKeyDer<'static>> {
    let shown = path.display();
    let text = read(path).with_context(|| match path.exists() || path.extension().is_some() {
        true => format!("cannot read the private key {shown}"),
        // A bare word may be the secret itself.
        false => "cannot read the file that a TLS `key` names".into(),
    })?;
    let Ok(key) = PrivateKeyDer::from_pem_slice(&text) else {
        bail!(
            "{shown} holds no private key in PEM form, or an encrypted one; `openssl pkey` \
             converts a key and removes its passphrase"
        );
    };
    ensure!(
        provider().key_provider.load_private_key(key.clone_key()).is_ok(),
        "{shown} is a kind of key that zonecast cannot use, such as P-521, Ed448 or a short RSA \
         key; use P-256, P-384, Ed25519, or RSA of 2048 to 4096 bits, as from `openssl req \
         -newkey ec -pkeyopt ec_paramgen_curve:P-256`"
    );
    Ok(key)
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    File::open(path)?.take(MAX_PEM_BYTES).read_to_end(&mut text)?;
    Ok(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text).into())
}
