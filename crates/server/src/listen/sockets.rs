//! Opens every socket that the config asks for, while the process may still be root.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};
use std::sync::Arc;

use diagnostic::Diagnostic;
use rustix::io::Errno;
use socket2::{Domain, Socket, Type};

use super::xdp_interface::XdpInterface;
use config::Config;

/// Holds some 40,000 queries. A hypervisor or another process can keep a worker from its core for a
/// few tenths of a second, and a worker answers that many within a resolver's shortest timeout.
const UDP_BUFFER_BYTES: i32 = 16 << 20;
/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: i32 = 16_384;
/// Connections that have sent data with their SYN, and not yet ended the handshake (RFC 7413 §5.1).
const MAX_FAST_OPENS: i32 = 1024;
/// What the kernel may hold unsent for one client. Left alone, it grows to megabytes for a client
/// that never reads.
const MAX_UNSENT_BYTES: u32 = 128 << 10;

#[derive(Default)]
pub(crate) struct Sockets {
    /// For each worker, one socket on each address.
    pub(crate) udp: Vec<Vec<Arc<UdpSocket>>>,
    pub(crate) xdp: Vec<Arc<XdpInterface>>,
    pub(crate) tcp: Vec<TcpListener>,
    pub(crate) tls: Vec<TcpListener>,
    pub(crate) quic: Vec<UdpSocket>,
    pub(crate) metrics: Option<TcpListener>,
    pub(crate) api: Vec<TcpListener>,
}

impl Sockets {
    /// With `ipv6_is_optional`, a machine without IPv6 listens on the other addresses.
    pub(crate) fn bind(config: &Config, ipv6_is_optional: bool) -> Result<Self, Diagnostic> {
        let udp = vec![Vec::new(); config.server.worker_count()];
        let mut sockets = Self { udp, ..Self::default() };
        for address in distinct(&config.server.listen) {
            if !(ipv6_is_optional && address.is_ipv6() && is_absent(address)) {
                sockets.bind_dns(address).map_err(|error| explain(address, &error))?;
            }
        }
        let listen = |address| bind_tcp(address).map_err(|error| explain(address, &error));
        for address in config.tls.iter().flat_map(|tls| distinct(&tls.listen)) {
            sockets
                .tls
                .push(listen(address).inspect(|it| _ = sys::accept_fast_open(it, MAX_FAST_OPENS))?);
        }
        for address in config.quic.iter().flat_map(|quic| distinct(&quic.listen)) {
            sockets.quic.push(bind_quic(address).map_err(|error| explain(address, &error))?);
        }
        for address in config.api.iter().flat_map(|api| distinct(&api.listen)) {
            sockets.api.push(listen(address)?);
        }
        sockets.metrics = config.server.metrics.map(listen).transpose()?;
        if let Some(xdp) = &config.xdp {
            sockets.xdp = XdpInterface::attach_all(xdp)?;
        }
        Ok(sockets)
    }

    /// Datagrams that the kernel dropped because no worker took them in time.
    pub(crate) fn receive_drops(&self) -> u64 {
        let sockets = self.udp.iter().flatten().flat_map(sys::receive_queue);
        let queues = self.xdp.iter().flat_map(|interface| &interface.attached.queues);
        sockets.map(|queue| u64::from(queue.drops)).chain(queues.map(|it| it.receive_drops())).sum()
    }

    /// `SO_REUSEPORT` would share a port with another server in silence. So the TCP listener goes
    /// without it, and so does a first UDP socket.
    fn bind_dns(&mut self, address: SocketAddr) -> io::Result<()> {
        let listener = bind_tcp(address)?;
        let address = listener.local_addr()?;
        let alone = bind_udp(address, false)?;
        if let [worker] = &mut self.udp[..] {
            worker.push(alone);
        } else {
            drop(alone);
            for worker in &mut self.udp {
                worker.push(bind_udp(address, true)?);
            }
        }
        // A kernel without it answers all the same.
        _ = sys::accept_fast_open(&listener, MAX_FAST_OPENS);
        self.tcp.push(listener);
        Ok(())
    }
}

fn bind_udp(address: SocketAddr, is_shared: bool) -> io::Result<Arc<UdpSocket>> {
    let socket = open(address, Type::DGRAM)?;
    socket.set_reuse_port(is_shared)?;
    sys::set_buffer_sizes(&socket, UDP_BUFFER_BYTES)?;
    sys::ignore_path_mtu(&socket, address.is_ipv4())?;
    if address.ip().is_unspecified() {
        sys::report_destination(&socket, address.is_ipv4())?;
    }
    socket.bind(&address.into())?;
    Ok(Arc::new(socket.into()))
}

fn bind_quic(address: SocketAddr) -> io::Result<UdpSocket> {
    let socket = open(address, Type::DGRAM)?;
    sys::set_buffer_sizes(&socket, UDP_BUFFER_BYTES)?;
    socket.bind(&address.into())?;
    Ok(socket.into())
}

/// Connections inherit the listener's options, which saves each of them the system calls.
fn bind_tcp(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = open(address, Type::STREAM.nonblocking())?;
    socket.set_reuse_address(true)?;
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_notsent_lowat(MAX_UNSENT_BYTES)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    if is_absent(address) {
        tracing::warn!(
            "this machine has no address {}; {address} will answer once it is added",
            address.ip()
        );
    }
    Ok(socket.into())
}

/// `IP_FREEBIND` lets the daemon start before an anycast address is added, or while an IPv6 address
/// is still tentative.
fn open(address: SocketAddr, kind: Type) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), kind, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
        socket.set_freebind_v6(true)?;
    } else {
        socket.set_freebind_v4(true)?;
    }
    Ok(socket)
}

/// Leaves out repeats, and what a wildcard covers: the kernel would call their port in use.
fn distinct(addresses: &[SocketAddr]) -> impl Iterator<Item = SocketAddr> {
    let is_covered = |address: &SocketAddr| {
        let any: IpAddr = if address.is_ipv4() {
            Ipv4Addr::UNSPECIFIED.into()
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        address.ip() != any && addresses.contains(&SocketAddr::new(any, address.port()))
    };
    let is_first = |&at: &usize| !addresses[..at].contains(&addresses[at]);
    (0..addresses.len()).filter(is_first).map(|at| addresses[at]).filter(move |at| !is_covered(at))
}

/// Whether the machine lacks the address now. Only a socket without `IP_FREEBIND` can tell.
fn is_absent(mut address: SocketAddr) -> bool {
    address.set_port(0);
    let errno = UdpSocket::bind(address).err().and_then(|error| Errno::from_io_error(&error));
    matches!(errno, Some(Errno::ADDRNOTAVAIL | Errno::AFNOSUPPORT))
}

fn explain(address: SocketAddr, error: &io::Error) -> Diagnostic {
    let advice = match error.kind() {
        ErrorKind::AddrInUse => {
            "the port is in use, by another zonecast or another server: stop that one, or listen \
             elsewhere (`ss -lntup` shows who holds it)"
        }
        ErrorKind::PermissionDenied => {
            "a port below 1024 needs root or CAP_NET_BIND_SERVICE; `user` gives root up again"
        }
        _ if is_absent(address) => "this machine has no such address",
        _ => "",
    };
    Diagnostic::error(format!("cannot listen on {address}: {error}"), advice)
}
