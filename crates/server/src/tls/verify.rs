//! Decides whether to trust a peer's certificate: by a CA, as that one certificate, or by a key pin.

use std::path::Path;
use std::sync::Arc;

use anyhow::ensure;
use config::{KeyPin, PeerTls};
use ring::digest::{SHA256, digest};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, OtherError, RootCertStore,
    SignatureScheme,
};

use super::{certificates, provider};

/// The methods that both of rustls's verifier traits have: the peer proves that it holds its key.
macro_rules! verify_handshake_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls12_signature(message, certificate, signature, &algorithms())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls13_signature(message, certificate, signature, &algorithms())
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            algorithms().supported_schemes()
        }
    };
}

/// Verifies a primary, or a secondary that gets NOTIFY.
#[derive(Debug)]
pub(crate) struct ServerVerifier {
    /// Absent if the pins alone decide.
    trusted: Option<TrustedCertificates>,
    pins: Vec<KeyPin>,
    has_name: bool,
}

/// Verifies the clients of our TLS listener against `client-ca`.
#[derive(Debug)]
pub(crate) struct ClientVerifier {
    trusted: TrustedCertificates,
    by_chain: Arc<dyn ClientCertVerifier>,
}

#[derive(Debug)]
struct TrustedCertificates {
    roots: Arc<RootCertStore>,
    /// Those that a peer may show as its own.
    listed: Vec<CertificateDer<'static>>,
}

impl ServerVerifier {
    pub(crate) fn new(tls: &PeerTls) -> anyhow::Result<Self> {
        let trusted = match &tls.ca {
            Some(path) => Some(TrustedCertificates::read(path)?),
            None => tls.pins.is_empty().then(TrustedCertificates::of_system).transpose()?,
        };
        Ok(Self { trusted, pins: tls.pins.clone(), has_name: tls.name.is_some() })
    }

    fn is_pinned(&self, certificate: &CertificateDer<'_>) -> bool {
        ParsedCertificate::try_from(certificate).is_ok_and(|parsed| {
            let hash = digest(&SHA256, &parsed.subject_public_key_info());
            self.pins.iter().any(|pin| pin.0 == hash.as_ref())
        })
    }
}

impl ServerCertVerifier for ServerVerifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let (parsed, all) = (ParsedCertificate::try_from(own)?, algorithms().all);
        let verify_chain = |roots: &RootCertStore| {
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, issuers, now, all)
        };
        let is_pinned = self.is_pinned(own);
        if !is_pinned && !self.pins.is_empty() {
            // Anyone can send a CA's certificate, so it must have signed (RFC 7858 §4.2).
            let mut pinned = RootCertStore::empty();
            pinned.add_parsable_certificates(issuers.iter().filter(|c| self.is_pinned(c)).cloned());
            if pinned.is_empty() {
                return Err(Error::General("no key of the peer matches `pins`".into()));
            }
            verify_chain(&pinned)?;
        }
        if let Some(trusted) = &self.trusted {
            verify_chain(&trusted.roots).or_else(|error| trusted.accept_listed(own, error))?;
        }
        let is_known = is_pinned || self.trusted.as_ref().is_some_and(|t| t.listed.contains(own));
        match verify_server_name(&parsed, name) {
            Err(_) if is_pinned && !self.has_name => {}
            // Unless it is told otherwise, `openssl req -x509` gives only a common name.
            Err(Error::InvalidCertificate(CertificateError::NotValidForNameContext {
                presented,
                ..
            })) if is_known
                && presented.is_empty()
                && (!self.has_name || has_common_name(own, &name.to_str())) => {}
            result => result?,
        }
        Ok(ServerCertVerified::assertion())
    }

    verify_handshake_signatures!();
}

impl ClientVerifier {
    pub(crate) fn new(client_ca: &Path) -> anyhow::Result<Self> {
        let trusted = TrustedCertificates::read(client_ca)?;
        let builder =
            WebPkiClientVerifier::builder_with_provider(trusted.roots.clone(), provider());
        Ok(Self { trusted, by_chain: builder.build()? })
    }
}

impl ClientCertVerifier for ClientVerifier {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.by_chain.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        own: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.by_chain.verify_client_cert(own, issuers, now).or_else(|error| {
            self.trusted.accept_listed(own, error).map(|()| ClientCertVerified::assertion())
        })
    }

    verify_handshake_signatures!();
}

impl TrustedCertificates {
    fn read(path: &Path) -> anyhow::Result<Self> {
        let (mut roots, listed) = (RootCertStore::empty(), certificates(path)?);
        roots.add_parsable_certificates(listed.iter().cloned());
        ensure!(!roots.is_empty(), "{} holds no valid certificate", path.display());
        Ok(Self { roots: roots.into(), listed })
    }

    fn of_system() -> anyhow::Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        ensure!(!roots.is_empty(), "the system has no CA certificates; give `ca` or `pins`");
        Ok(Self { roots: roots.into(), listed: Vec::new() })
    }

    /// `openssl req -x509` marks its certificate as a CA's, which webpki refuses as a peer's own.
    /// webpki checks the dates before that, so an expired certificate has another error.
    fn accept_listed(&self, own: &CertificateDer<'_>, error: Error) -> Result<(), Error> {
        match &error {
            Error::InvalidCertificate(CertificateError::Other(OtherError(cause)))
                if matches!(cause.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity)) =>
            {
                self.listed
                    .contains(own)
                    .then_some(())
                    .ok_or(CertificateError::UnknownIssuer.into())
            }
            _ => Err(error),
        }
    }
}

/// In DER, a common name is its OID, a string's tag, a length and the text (RFC 5280 §4.1.2.4).
fn has_common_name(certificate: &CertificateDer<'_>, name: &str) -> bool {
    webpki::EndEntityCert::try_from(certificate).is_ok_and(|parsed| {
        parsed.subject().windows(7 + name.len()).any(|bytes| {
            matches!(bytes, [6, 3, 85, 4, 3, _, len, text @ ..]
                if usize::from(*len) == name.len() && text.eq_ignore_ascii_case(name.as_bytes()))
        })
    })
}

fn algorithms() -> WebPkiSupportedAlgorithms {
    provider().signature_verification_algorithms
}
