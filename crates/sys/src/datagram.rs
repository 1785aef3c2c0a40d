//! Datagrams in batches: one `recvmmsg` in, one `sendmmsg` out.

use std::io;
use std::mem::{self, MaybeUninit, size_of};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6, UdpSocket};
use std::os::fd::AsRawFd;
use std::ptr;

use arrayvec::ArrayVec;

/// Beyond this many datagrams a call, the call's own cost no longer shows.
pub const BATCH: usize = 64;
/// A longer datagram is cut to this length when received.
pub const MAX_DATAGRAM: usize = 4096;
/// One cache line more than a page, so that the buffers do not all start in one cache set.
const STRIDE: usize = MAX_DATAGRAM + 64;

/// Where a reply goes and, on a socket with [`report_destination`](crate::report_destination),
/// the address that it leaves from.
#[derive(Clone, Copy)]
pub struct ReturnPath {
    peer: SocketAddress,
    peer_len: libc::socklen_t,
    control: Control,
    control_len: usize,
}

#[derive(Clone, Copy)]
#[repr(C)]
union SocketAddress {
    v4: libc::sockaddr_in,
    v6: libc::sockaddr_in6,
}

/// One control message. The header's size is a multiple of its alignment, as `CMSG_DATA` needs.
#[derive(Clone, Copy)]
#[repr(C)]
struct Control {
    header: libc::cmsghdr,
    info: PacketInfo,
}

#[derive(Clone, Copy)]
#[repr(C)]
union PacketInfo {
    v4: libc::in_pktinfo,
    v6: libc::in6_pktinfo,
}

impl ReturnPath {
    // SAFETY: every field is plain C data, for which all zeros is a value.
    const NONE: Self = unsafe { mem::zeroed() };

    /// For a datagram that did not come through the socket that sends its reply.
    pub fn new(peer: SocketAddr, local: IpAddr) -> Self {
        let mut path = Self::NONE;
        match peer {
            SocketAddr::V4(peer) => {
                path.peer.v4.sin_family = libc::AF_INET as _;
                path.peer.v4.sin_port = peer.port().to_be();
                path.peer.v4.sin_addr.s_addr = peer.ip().to_bits().to_be();
                path.peer_len = size_of::<libc::sockaddr_in>() as _;
            }
            SocketAddr::V6(peer) => {
                path.peer.v6.sin6_family = libc::AF_INET6 as _;
                path.peer.v6.sin6_port = peer.port().to_be();
                path.peer.v6.sin6_addr.s6_addr = peer.ip().octets();
                path.peer.v6.sin6_scope_id = peer.scope_id();
                path.peer_len = size_of::<libc::sockaddr_in6>() as _;
            }
        }
        let Control { header, info } = &mut path.control;
        let info_len;
        (header.cmsg_level, header.cmsg_type, info_len) = match local {
            IpAddr::V4(local) => {
                info.v4.ipi_spec_dst.s_addr = local.to_bits().to_be();
                (libc::IPPROTO_IP, libc::IP_PKTINFO, size_of::<libc::in_pktinfo>())
            }
            IpAddr::V6(local) => {
                info.v6.ipi6_addr.s6_addr = local.octets();
                (libc::IPPROTO_IPV6, libc::IPV6_PKTINFO, size_of::<libc::in6_pktinfo>())
            }
        };
        path.control_len = size_of::<libc::cmsghdr>() + info_len;
        header.cmsg_len = path.control_len as _;
        path
    }

    #[inline]
    pub fn peer(&self) -> SocketAddr {
        // SAFETY: all bytes of the union are initialised, and any bytes make either variant.
        let (v4, v6) = unsafe { (self.peer.v4, self.peer.v6) };
        let port = u16::from_be(v4.sin_port);
        if i32::from(v4.sin_family) == libc::AF_INET {
            SocketAddr::new(IpAddr::V4(Ipv4Addr::from(v4.sin_addr.s_addr.to_ne_bytes())), port)
        } else {
            SocketAddrV6::new(v6.sin6_addr.s6_addr.into(), port, 0, v6.sin6_scope_id).into()
        }
    }

    /// The address that the datagram came to, if the socket reports that.
    #[inline]
    pub fn local(&self) -> Option<IpAddr> {
        // SAFETY: all bytes of the union are initialised, and any bytes make either variant.
        let (v4, v6) = unsafe { (self.control.info.v4, self.control.info.v6) };
        (self.control_len != 0).then(|| match self.control.header.cmsg_level {
            libc::IPPROTO_IP => v4.ipi_spec_dst.s_addr.to_ne_bytes().into(),
            _ => v6.ipi6_addr.s6_addr.into(),
        })
    }

    /// Sends one datagram, without waiting.
    pub fn send(mut self, socket: &UdpSocket, message: &[u8]) -> io::Result<()> {
        let mut part = iovec(message.as_ptr().cast_mut(), message.len());
        let header = self.header(&mut part);
        // SAFETY: the header points into `self`, `part` and `message`, which are only read.
        let sent = unsafe { libc::sendmsg(socket.as_raw_fd(), &header, libc::MSG_DONTWAIT) };
        if sent < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
    }

    #[inline]
    fn header(&mut self, part: *mut libc::iovec) -> libc::msghdr {
        let mut header = NO_HEADER.msg_hdr;
        (header.msg_iov, header.msg_iovlen) = (part, 1);
        if self.peer_len != 0 {
            (header.msg_name, header.msg_namelen) = ((&raw mut self.peer).cast(), self.peer_len);
        }
        if self.control_len != 0 {
            header.msg_control = (&raw mut self.control).cast();
            header.msg_controllen = self.control_len as _;
        }
        header
    }
}

impl Control {
    /// Keeps the source address but lets the routing table choose the interface, since the way
    /// back need not be the way in. A link-local address has a meaning only with its interface.
    #[inline]
    fn forget_interface(&mut self) {
        if self.header.cmsg_level == libc::IPPROTO_IP {
            self.info.v4.ipi_ifindex = 0;
            return;
        }
        // SAFETY: all bytes of the union are initialised, and any bytes make either variant.
        let address = Ipv6Addr::from(unsafe { self.info.v6.ipi6_addr.s6_addr });
        if !address.is_unicast_link_local() {
            self.info.v6.ipi6_ifindex = 0;
        }
    }
}

// SAFETY: null pointers and zero lengths.
const NO_HEADER: libc::mmsghdr = unsafe { mem::zeroed() };

/// The datagrams of the last [`ReceiveBatch::receive`].
pub struct ReceiveBatch {
    /// These point into the other three vectors, which are never resized, and are written only so.
    headers: Vec<libc::mmsghdr>,
    _parts: Vec<libc::iovec>,
    paths: Vec<ReturnPath>,
    bytes: Vec<u8>,
    count: usize,
}

// SAFETY: the pointers lead only to heap memory that the value owns.
unsafe impl Send for ReceiveBatch {}

impl Default for ReceiveBatch {
    fn default() -> Self {
        let mut bytes = vec![0; BATCH * STRIDE];
        let mut parts: Vec<_> =
            bytes.chunks_mut(STRIDE).map(|room| iovec(room.as_mut_ptr(), MAX_DATAGRAM)).collect();
        let room = ReturnPath {
            peer_len: size_of::<SocketAddress>() as _,
            control_len: size_of::<Control>(),
            ..ReturnPath::NONE
        };
        let mut paths = vec![room; BATCH];
        let headers = (paths.iter_mut().zip(&mut parts))
            .map(|(path, part)| libc::mmsghdr { msg_hdr: path.header(part), msg_len: 0 })
            .collect();
        Self { headers, _parts: parts, paths, bytes, count: 0 }
    }
}

impl ReceiveBatch {
    /// Takes what has come, up to [`BATCH`] datagrams. A blocking socket waits for the first only.
    #[inline]
    pub fn receive(&mut self, socket: &UdpSocket) -> io::Result<usize> {
        self.receive_with(socket, libc::MSG_WAITFORONE)
    }

    /// As [`ReceiveBatch::receive`], but fails with `WouldBlock` rather than wait.
    #[inline]
    pub fn try_receive(&mut self, socket: &UdpSocket) -> io::Result<usize> {
        self.receive_with(socket, libc::MSG_DONTWAIT)
    }

    #[inline]
    fn receive_with(&mut self, socket: &UdpSocket, flags: libc::c_int) -> io::Result<usize> {
        for header in &mut self.headers[..mem::take(&mut self.count)] {
            header.msg_hdr.msg_namelen = size_of::<SocketAddress>() as _;
            header.msg_hdr.msg_controllen = size_of::<Control>() as _;
        }
        let (socket, headers) = (socket.as_raw_fd(), self.headers.as_mut_ptr());
        // SAFETY: there are BATCH headers. Each points to buffers of the lengths that it states,
        // which `self` owns and which nothing else borrows while `self` is borrowed mutably.
        let count =
            unsafe { libc::recvmmsg(socket, headers, BATCH as _, flags as _, ptr::null_mut()) };
        self.count = usize::try_from(count).map_err(|_| io::Error::last_os_error())?;
        for header in self.headers[..self.count].iter().filter(|it| it.msg_hdr.msg_controllen != 0)
        {
            // SAFETY: it points to the control data of a path, which nothing else borrows.
            unsafe { (*header.msg_hdr.msg_control.cast::<Control>()).forget_interface() };
        }
        Ok(self.count)
    }

    #[inline]
    pub fn message(&self, index: usize) -> &[u8] {
        &self.bytes[index * STRIDE..][..self.headers[..self.count][index].msg_len as usize]
    }

    #[inline]
    pub fn peer(&self, index: usize) -> IpAddr {
        self.paths[index].peer().ip()
    }

    #[inline]
    pub fn return_path(&self, index: usize) -> ReturnPath {
        let header = &self.headers[..self.count][index].msg_hdr;
        let (peer_len, control_len) = (header.msg_namelen, header.msg_controllen as _);
        ReturnPath { peer_len, control_len, ..self.paths[index] }
    }

    /// As [`send_batch`], each message to the sender of the datagram at its index.
    #[inline]
    pub fn reply<'a>(
        &self,
        socket: &UdpSocket,
        replies: impl Iterator<Item = (usize, &'a [u8])>,
    ) -> usize {
        let headers = &self.headers[..self.count];
        // SAFETY: a received header points to its path, of the lengths that the kernel gave.
        unsafe { send(socket, replies.map(|(index, message)| (headers[index], message))) }
    }
}

/// Sends up to [`BATCH`] messages on a connected socket without waiting, and gives the number that
/// the kernel refused. One that is refused does not hold up the rest.
#[inline]
pub fn send_batch<'a>(socket: &UdpSocket, messages: impl Iterator<Item = &'a [u8]>) -> usize {
    // SAFETY: the headers point nowhere.
    unsafe { send(socket, messages.map(|message| (NO_HEADER, message))) }
}

/// # Safety
/// Each header's name and control data must be readable.
#[inline]
unsafe fn send<'a>(
    socket: &UdpSocket,
    messages: impl Iterator<Item = (libc::mmsghdr, &'a [u8])>,
) -> usize {
    let mut parts = [MaybeUninit::uninit(); BATCH];
    let mut headers = ArrayVec::<_, BATCH>::new();
    for (part, (mut header, message)) in parts.iter_mut().zip(messages) {
        let part = part.write(iovec(message.as_ptr().cast_mut(), message.len()));
        (header.msg_hdr.msg_iov, header.msg_hdr.msg_iovlen) = (part, 1);
        headers.push(header);
    }
    let (mut done, mut refused) = (0, 0);
    while done < headers.len() {
        let (socket, rest) = (socket.as_raw_fd(), &mut headers[done..]);
        // SAFETY: all that the headers point to is valid, and is only read.
        let sent = unsafe {
            libc::sendmmsg(socket, rest.as_mut_ptr(), rest.len() as _, libc::MSG_DONTWAIT as _)
        };
        done += sent.max(1) as usize;
        refused += usize::from(sent < 1);
    }
    refused
}

fn iovec(start: *mut u8, len: usize) -> libc::iovec {
    libc::iovec { iov_base: start.cast(), iov_len: len }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_that_is_refused_does_not_hold_up_the_rest() {
        let [server, client] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
        client.connect(server.local_addr().unwrap()).unwrap();
        let mut received = ReceiveBatch::default();
        assert_eq!(received.try_receive(&server).unwrap_err().kind(), io::ErrorKind::WouldBlock);
        assert_eq!(send_batch(&client, [&b"ask"[..]].into_iter()), 0);

        assert_eq!(received.receive(&server).unwrap(), 1);
        let path = received.return_path(0);
        assert_eq!((received.message(0), path.peer()), (&b"ask"[..], client.local_addr().unwrap()));
        let too_long = vec![0; 70_000];
        assert_eq!(received.reply(&server, [(0, &too_long[..]), (0, b"reply")].into_iter()), 1);
        assert_eq!((received.receive(&client).unwrap(), received.message(0)), (1, &b"reply"[..]));
    }

    #[test]
    fn a_path_that_is_made_up_sets_both_addresses() {
        let [server, client] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
        let from = Ipv4Addr::new(127, 0, 0, 7);
        let path = ReturnPath::new(client.local_addr().unwrap(), from.into());
        path.send(&server, b"reply").unwrap();
        let (_, source) = client.recv_from(&mut [0; 8]).unwrap();
        assert_eq!(source, (from, server.local_addr().unwrap().port()).into());
    }
}
