//! Datagrams in batches: one `recvmmsg` in, one `sendmmsg` out.

use std::io;
use std::mem::{self, size_of};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6, UdpSocket};
use std::os::fd::AsRawFd;
use std::ptr;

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

    /// Sends one datagram, without waiting.
    pub fn send(mut self, socket: &UdpSocket, message: &[u8]) -> io::Result<()> {
        let mut part = iovec(message.as_ptr().cast_mut(), message.len());
        let header = self.header(&mut part);
        // SAFETY: the header points into `self`, `part` and `message`, which are only read.
        let sent = unsafe { libc::sendmsg(socket.as_raw_fd(), &header, libc::MSG_DONTWAIT) };
        if sent < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
    }

    /// Keeps the source address but lets the routing table choose the interface, since the way
    /// back need not be the way in. A link-local address has a meaning only with its interface.
    #[inline]
    fn forget_interface(&mut self) {
        if self.control.header.cmsg_level == libc::IPPROTO_IP {
            self.control.info.v4.ipi_ifindex = 0;
            return;
        }
        // SAFETY: all bytes of the union are initialised, and any bytes make either variant.
        let address = Ipv6Addr::from(unsafe { self.control.info.v6.ipi6_addr.s6_addr });
        if !address.is_unicast_link_local() {
            self.control.info.v6.ipi6_ifindex = 0;
        }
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

// SAFETY: null pointers and zero lengths.
const NO_HEADER: libc::mmsghdr = unsafe { mem::zeroed() };

/// The datagrams of the last [`ReceiveBatch::receive`].
pub struct ReceiveBatch {
    /// These point into the other three vectors, which are never resized, nor written from Rust.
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
        Ok(self.count)
    }

    #[inline]
    pub fn message(&self, index: usize) -> &[u8] {
        &self.bytes[index * STRIDE..][..self.headers[..self.count][index].msg_len as usize]
    }

    #[inline]
    pub fn return_path(&self, index: usize) -> ReturnPath {
        let header = &self.headers[..self.count][index].msg_hdr;
        let (peer_len, control_len) = (header.msg_namelen, header.msg_controllen as _);
        let mut path = ReturnPath { peer_len, control_len, ..self.paths[index] };
        if control_len != 0 {
            path.forget_interface();
        }
        path
    }
}

/// Up to [`BATCH`] datagrams to send, packed end to end so that few cache lines hold them.
pub struct SendBatch {
    headers: Vec<libc::mmsghdr>,
    parts: Vec<libc::iovec>,
    paths: Vec<ReturnPath>,
    bytes: Vec<u8>,
    count: usize,
    used: usize,
}

// SAFETY: the pointers lead only to heap memory that the value owns.
unsafe impl Send for SendBatch {}

impl Default for SendBatch {
    fn default() -> Self {
        Self {
            headers: vec![NO_HEADER; BATCH],
            parts: vec![iovec(ptr::null_mut(), 0); BATCH],
            paths: vec![ReturnPath::NONE; BATCH],
            bytes: vec![0; BATCH * MAX_DATAGRAM],
            count: 0,
            used: 0,
        }
    }
}

impl SendBatch {
    /// Where to write the next datagram.
    #[inline]
    pub fn room(&mut self) -> &mut [u8] {
        &mut self.bytes[self.used..][..MAX_DATAGRAM]
    }

    /// Queues the first `len` bytes of [`SendBatch::room`]. A connected socket needs no path.
    #[inline]
    pub fn push(&mut self, len: usize, path: Option<&ReturnPath>) {
        assert!(len <= MAX_DATAGRAM);
        self.parts[self.count].iov_len = len;
        self.paths[self.count] = *path.unwrap_or(&ReturnPath::NONE);
        self.count += 1;
        self.used += len;
    }

    /// Lets `revise` edit each queued datagram in turn, and give how much of it is sent, if any.
    #[inline]
    pub fn revise(&mut self, mut revise: impl FnMut(&mut [u8]) -> Option<usize>) {
        let (mut start, count) = (0, mem::take(&mut self.count));
        self.used = 0;
        for index in 0..count {
            let old_len = self.parts[index].iov_len;
            if let Some(len) = revise(&mut self.bytes[start..][..old_len]) {
                assert!(len <= old_len);
                if start != self.used || index != self.count {
                    self.bytes.copy_within(start..start + len, self.used);
                    self.paths[self.count] = self.paths[index];
                }
                self.parts[self.count].iov_len = len;
                self.count += 1;
                self.used += len;
            }
            start += old_len;
        }
    }

    /// Sends what is queued, without waiting, and gives the number that the kernel refused.
    /// One that is refused does not hold up the rest.
    #[inline]
    pub fn send(&mut self, socket: &UdpSocket) -> usize {
        let count = mem::take(&mut self.count);
        self.used = 0;
        let mut start = self.bytes.as_mut_ptr();
        let queued = self.parts.iter_mut().zip(&mut self.paths);
        for (header, (part, path)) in self.headers[..count].iter_mut().zip(queued) {
            part.iov_base = start.cast();
            start = start.wrapping_add(part.iov_len);
            header.msg_hdr = path.header(part);
        }
        let (mut done, mut refused) = (0, 0);
        while done < count {
            let (socket, rest) = (socket.as_raw_fd(), &mut self.headers[done..count]);
            // SAFETY: each header was just pointed at its path and at bytes within `self.bytes`.
            let sent = unsafe {
                libc::sendmmsg(socket, rest.as_mut_ptr(), rest.len() as _, libc::MSG_DONTWAIT as _)
            };
            done += sent.max(1) as usize;
            refused += usize::from(sent < 1);
        }
        refused
    }
}

fn iovec(start: *mut u8, len: usize) -> libc::iovec {
    libc::iovec { iov_base: start.cast(), iov_len: len }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn revised_datagrams_are_cut_or_left_out() {
        let [sender, receiver] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
        sender.connect(receiver.local_addr().unwrap()).unwrap();
        let (mut receive_batch, mut send_batch) = (ReceiveBatch::default(), SendBatch::default());
        for text in [b"one", b"two", b"six", b"ten"] {
            send_batch.room()[..3].copy_from_slice(text);
            send_batch.push(3, None);
        }
        let mut lens = [Some(3), None, Some(1), Some(3)].into_iter();
        send_batch.revise(|_| lens.next().unwrap());
        assert_eq!((send_batch.send(&sender), receive_batch.receive(&receiver).unwrap()), (0, 3));
        assert_eq!(
            [0, 1, 2].map(|index| receive_batch.message(index)),
            [&b"one"[..], b"s", b"ten"]
        );
    }

    #[test]
    fn a_reply_that_is_refused_does_not_hold_up_the_rest() {
        let [server, client] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
        client.connect(server.local_addr().unwrap()).unwrap();
        let (mut receive_batch, mut send_batch) = (ReceiveBatch::default(), SendBatch::default());
        assert_eq!(
            receive_batch.try_receive(&server).unwrap_err().kind(),
            io::ErrorKind::WouldBlock
        );
        send_batch.room()[..3].copy_from_slice(b"ask");
        send_batch.push(3, None);
        assert_eq!(send_batch.send(&client), 0);

        assert_eq!(receive_batch.receive(&server).unwrap(), 1);
        let path = receive_batch.return_path(0);
        assert_eq!(
            (receive_batch.message(0), path.peer()),
            (&b"ask"[..], client.local_addr().unwrap())
        );
        send_batch.push(9, None);
        send_batch.room()[..5].copy_from_slice(b"reply");
        send_batch.push(5, Some(&path));
        assert_eq!(send_batch.send(&server), 1);
        assert_eq!(
            (receive_batch.receive(&client).unwrap(), receive_batch.message(0)),
            (1, &b"reply"[..])
        );
    }
}
