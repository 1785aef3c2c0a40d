//! A server that BIND or Knot sends requests to.

use std::net::{IpAddr, SocketAddr};

use crate::output::Table;

pub(crate) const UNVERIFIED_TLS: &str = "zonecast always verifies a peer's certificate; give `tls` \
    a `ca` or `pins`, unless the system trusts that certificate";
pub(crate) const SOURCE_PORT: &str = "the port to send from is always random";

#[derive(Clone, PartialEq)]
pub(crate) struct Peer {
    pub(crate) address: SocketAddr,
    pub(crate) key: Option<String>,
    pub(crate) source: Option<IpAddr>,
    pub(crate) tls: Option<Table>,
    pub(crate) quic: bool,
    /// Only a primary may have this false.
    pub(crate) ixfr: bool,
}

pub(crate) fn tables(peers: &[Peer]) -> Vec<Table> {
    let table = |peer: &Peer| {
        let mut table = Table::default();
        table.set("address", peer.address.to_string());
        peer.key.as_deref().inspect(|&key| table.set("key", key));
        let source = peer.source.filter(|source| !source.is_unspecified());
        source.inspect(|source| table.set("source", source.to_string()));
        peer.tls.as_ref().inspect(|&tls| table.set("tls", tls.clone()));
        if peer.quic {
            table.set("quic", true);
        }
        if !peer.ixfr {
            table.set("ixfr", false);
        }
        table
    };
    let mut seen = std::collections::HashSet::new();
    peers.iter().map(table).filter(|table| seen.insert(table.text())).collect()
}
