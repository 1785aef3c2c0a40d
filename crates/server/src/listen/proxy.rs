//! PROXYv2: a proxy in `proxy-from` names the real client before each datagram and connection.
//!
//! What it sends without a header is dropped, or its clients would get the proxy's own access.

use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;

use arrayvec::ArrayVec;
use proxy_header::{ParseConfig, ProxyHeader};
use sys::{BATCH, ReturnPath};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::datagrams::Datagrams;
use crate::metrics::{Counters, Event};
use crate::request::Origin;
use crate::service::Service;

/// A header's last two fixed bytes give the length of the rest.
const FIXED_LEN: usize = 16;
/// Cloud balancers send under a kilobyte.
const MAX_LEN: usize = 4096;

/// A batch without its headers. A datagram that is dropped is left empty.
pub(super) struct Proxied<'a, D> {
    datagrams: &'a D,
    messages: ArrayVec<(&'a [u8], Origin), BATCH>,
}

impl<'a, D: Datagrams> Proxied<'a, D> {
    pub(super) fn new(datagrams: &'a D, service: &Service, counters: &Counters) -> Self {
        let unwrap = |(position, message): (usize, &'a [u8])| {
            let origin = datagrams.origin(position);
            match service.is_proxy(origin.address).then(|| split_header(message, origin)) {
                None => (message, origin),
                Some(Some(unwrapped)) => unwrapped,
                Some(None) => {
                    counters.add(Event::ProxyError, 1);
                    (&[][..], origin)
                }
            }
        };
        Self { datagrams, messages: datagrams.messages().enumerate().map(unwrap).collect() }
    }
}

impl<D: Datagrams> Datagrams for Proxied<'_, D> {
    fn messages(&self) -> impl Iterator<Item = &[u8]> {
        self.messages.iter().map(|it| it.0)
    }

    fn origin(&self, position: usize) -> Origin {
        self.messages[position].1
    }

    fn return_path(&self, position: usize) -> (&Arc<UdpSocket>, ReturnPath) {
        self.datagrams.return_path(position)
    }

    fn has_backlog(&self) -> bool {
        self.datagrams.has_backlog()
    }
}

/// Reads a connection's header and not a byte more, since TLS may follow.
pub(super) async fn read_header(
    socket: &mut TcpStream,
    proxy: Origin,
    service: Arc<Service>,
) -> Option<Origin> {
    let read = async {
        let mut header = vec![0; FIXED_LEN];
        socket.read_exact(&mut header).await.ok()?;
        let len = FIXED_LEN + usize::from(u16::from_be_bytes([header[14], header[15]]));
        header.resize(
            Some(len)
                .filter(|&len| len <= MAX_LEN && header.starts_with(answer::PROXY_SIGNATURE))?,
            0,
        );
        socket.read_exact(&mut header[FIXED_LEN..]).await.ok()?;
        Some(split_header(&header, proxy)?.1)
    };
    let origin = timeout(service.idle_timeout, read).await.ok().flatten();
    Counters::local().add(Event::ProxyError, origin.is_none().into());
    origin
}

/// A header without addresses, as of a health check, stands for the proxy itself.
fn split_header(bytes: &[u8], proxy: Origin) -> Option<(&[u8], Origin)> {
    let config = ParseConfig { include_tlvs: false, allow_v1: false, allow_v2: true };
    let (header, len) = ProxyHeader::parse(bytes, config).ok()?;
    let canonical = |it: SocketAddr| SocketAddr::new(it.ip().to_canonical(), it.port());
    let origin = header.proxied_address().map_or(proxy, |it| Origin {
        max_datagram: proxy.max_datagram,
        ..Origin::new(canonical(it.source), canonical(it.destination), proxy.transport)
    });
    Some((bytes.get(len..)?, origin))
}
