//! A client of DNS over QUIC, and the certificate that it trusts.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use quinn::crypto::rustls::QuicClientConfig;
use quinn::{Connection, Endpoint};
use rustls::crypto::SupportedKxGroup;
use rustls::crypto::ring::kx_group::{SECP384R1, X25519};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio::runtime::{Builder, Runtime};

use crate::{Scratch, loopback};

/// More than any zone of a test.
const MAX_REPLY_LEN: usize = 64 << 20;

/// Writes `NAME.pem` and `NAME.key`, a certificate for `ns.test` that signs itself.
pub fn certify(scratch: &Scratch, name: &str) {
    let arguments = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN={name} \
         -addext subjectAltName=DNS:ns.test -addext basicConstraints=CA:FALSE \
         -keyout {name}.key -out {name}.pem"
    );
    scratch.run("openssl", &arguments.split_whitespace().collect::<Vec<_>>()).success();
}

/// Every connection makes a whole handshake, with no token from an earlier one.
pub struct QuicClient {
    endpoint: Endpoint,
    server: SocketAddr,
    runtime: Runtime,
}

impl QuicClient {
    /// Trusts a `certificate` from [`certify`].
    pub fn new(server: SocketAddr, certificate: &Path) -> Self {
        Self::with_group(server, certificate, X25519)
    }

    /// The same with a costlier key exchange than most clients ask for.
    pub fn with_p384(server: SocketAddr, certificate: &Path) -> Self {
        Self::with_group(server, certificate, SECP384R1)
    }

    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds with only cc")]
    fn with_group(
        server: SocketAddr,
        certificate: &Path,
        group: &'static dyn SupportedKxGroup,
    ) -> Self {
        let mut provider = rustls::crypto::ring::default_provider();
        provider.kx_groups = vec![group];
        let mut roots = RootCertStore::empty();
        roots
            .add(CertificateDer::from_pem_file(certificate).expect("cannot read the certificate"))
            .expect("it is no certificate");
        let builder = ClientConfig::builder_with_provider(provider.into());
        let builder =
            builder.with_protocol_versions(&[&rustls::version::TLS13]).expect("ring has TLS 1.3");
        let mut crypto = builder.with_root_certificates(roots).with_no_client_auth();
        (crypto.alpn_protocols, crypto.resumption) =
            (vec![b"doq".into()], rustls::client::Resumption::disabled());
        let crypto = QuicClientConfig::try_from(crypto).expect("ring has QUIC's ciphers");
        let runtime =
            Builder::new_current_thread().enable_all().build().expect("cannot start a runtime");
        let mut endpoint = runtime
            .block_on(async { Endpoint::client(loopback(0)) })
            .expect("cannot bind a socket");
        let mut config = quinn::ClientConfig::new(Arc::new(crypto));
        config.token_store(Arc::new(quinn::NoneTokenStore));
        endpoint.set_default_client_config(config);
        Self { endpoint, server, runtime }
    }

    /// Nothing is sent or received but while this runs.
    pub fn run<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(work)
    }

    pub async fn connect(&self) -> Result<Connection, quinn::ConnectionError> {
        self.endpoint.connect(self.server, "ns.test").expect("the settings are valid").await
    }

    /// Sends `bytes` as a whole stream, and gives all that comes back.
    pub async fn exchange(connection: &Connection, bytes: &[u8]) -> std::io::Result<Vec<u8>> {
        let (mut request, mut reply) = connection.open_bi().await?;
        request.write_all(bytes).await?;
        request.finish()?;
        reply.read_to_end(MAX_REPLY_LEN).await.map_err(std::io::Error::other)
    }

    /// `message` behind its length, with the ID that QUIC asks for.
    pub fn frame(message: &[u8]) -> Vec<u8> {
        [&(message.len() as u16).to_be_bytes(), &[0, 0], &message[2..]].concat()
    }
}
