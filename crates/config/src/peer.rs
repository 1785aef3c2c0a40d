//! Another server that we send requests to.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use wire::NameBuf;

use crate::value::{self, Address, resolve_paths};

/// A primary, a secondary, or a server of the parent zone.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Peer {
    pub address: SocketAddr,
    pub key: Option<NameBuf>,
    /// The address to send from, with port 0.
    pub source: Option<SocketAddr>,
    pub tls: Option<Box<PeerTls>>,
    /// Whether a primary is asked for an IXFR before an AXFR.
    pub ixfr: bool,
}

impl From<SocketAddr> for Peer {
    fn from(address: SocketAddr) -> Self {
        Self { address, key: None, source: None, tls: None, ixfr: true }
    }
}

impl Peer {
    pub(crate) fn resolve_paths(&mut self, folder: &Path) {
        if let Some(tls) = &mut self.tls {
            resolve_paths(
                folder,
                [&mut tls.ca, &mut tls.certificate, &mut tls.key].into_iter().flatten(),
            );
        }
    }
}

/// An entry of `notify`, `watch` or `parent`: a [`Peer`] without the keys that concern a primary alone.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct NotifyPeer(pub(crate) Peer);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "Vec<NotifyPeer>")]
pub(crate) struct NotifyList(pub(crate) Arc<[Peer]>);

impl From<Vec<NotifyPeer>> for NotifyList {
    fn from(peers: Vec<NotifyPeer>) -> Self {
        Self(peers.into_iter().map(|peer| peer.0).collect())
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PeerTable {
    address: Address,
    key: Option<NameBuf>,
    source: Option<Address>,
    tls: Option<Box<PeerTls>>,
    ixfr: Option<bool>,
    #[serde(default)]
    quic: bool,
}

impl FromStr for PeerTable {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Self {
            address: text.parse()?,
            key: None,
            source: None,
            tls: None,
            ixfr: None,
            quic: false,
        })
    }
}

impl TryFrom<PeerTable> for Peer {
    type Error = &'static str;

    fn try_from(table: PeerTable) -> Result<Self, Self::Error> {
        let PeerTable { address, key, source, mut tls, ixfr, quic } = table;
        if quic {
            tls.get_or_insert_default().is_quic = true;
        }
        let port = if tls.is_some() { Address::TLS_PORT } else { Address::DNS_PORT };
        let (address, source) = (address.or_port(port), source.map(|source| source.or_port(0)));
        if source.is_some_and(|source| source.is_ipv4() != address.is_ipv4()) {
            return Err("`source` and `address` mix IPv4 and IPv6");
        }
        if source.is_some_and(|source| source.port() != 0) {
            return Err("`source` takes no port, since many requests may be under way at once");
        }
        Ok(Self { address, key, source, tls, ixfr: ixfr.unwrap_or(true) })
    }
}

impl<'de> Deserialize<'de> for Peer {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        value::table_or_text::<_, PeerTable>(from)?.try_into().map_err(Error::custom)
    }
}

impl<'de> Deserialize<'de> for NotifyPeer {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let table: PeerTable = value::table_or_text(from)?;
        if table.ixfr.is_some() {
            return Err(Error::custom("`ixfr` belongs in `primaries`; remove it here"));
        }
        table.try_into().map(Self).map_err(Error::custom)
    }
}

/// How to verify a peer, and the certificate to show it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"a table such as { name = "ns", ca = "ca.pem" }"#)]
pub struct PeerTls {
    /// What the peer's certificate must name. Its address, if absent.
    pub name: Option<String>,
    pub ca: Option<PathBuf>,
    /// If there are any, the peer must have one of these keys, or a certificate from one.
    #[serde(default)]
    pub pins: Vec<KeyPin>,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    /// The peer's `quic`.
    #[serde(skip)]
    pub is_quic: bool,
}

/// The SHA-256 hash of a certificate's SubjectPublicKeyInfo (RFC 7858 §4.2).
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct KeyPin(pub [u8; 32]);

impl TryFrom<String> for KeyPin {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let hash = data_encoding::BASE64.decode(text.as_bytes()).unwrap_or_default();
        let fault = "a pin is the SHA-256 hash of a public key, as 44 characters of base64";
        hash.try_into().map(Self).map_err(|_| fault)
    }
}
