//! Socket options that socket2 lacks, and waiting on several sockets.

use std::io;
use std::mem::size_of_val;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

use libc::{IPPROTO_IP, IPPROTO_IPV6, SOL_SOCKET, c_int};

use crate::check;

/// Makes each received datagram carry the address that it was sent to.
pub fn report_destination(socket: &impl AsRawFd, is_ipv4: bool) -> io::Result<()> {
    match is_ipv4 {
        true => set(socket, IPPROTO_IP, libc::IP_PKTINFO, 1),
        false => set(socket, IPPROTO_IPV6, libc::IPV6_RECVPKTINFO, 1),
    }
}

/// Makes the socket disregard path-MTU messages, which anyone can forge to have replies
/// fragmented (RFC 9715).
pub fn ignore_path_mtu(socket: &impl AsRawFd, is_ipv4: bool) -> io::Result<()> {
    match is_ipv4 {
        true => set(socket, IPPROTO_IP, libc::IP_MTU_DISCOVER, libc::IP_PMTUDISC_OMIT),
        false => set(socket, IPPROTO_IPV6, libc::IPV6_MTU_DISCOVER, libc::IPV6_PMTUDISC_OMIT),
    }
}

/// Lets a listener take data with a SYN (RFC 7413), if `net.ipv4.tcp_fastopen` allows that too.
pub fn accept_fast_open(socket: &impl AsRawFd, max_pending: i32) -> io::Result<()> {
    set(socket, libc::IPPROTO_TCP, libc::TCP_FASTOPEN, max_pending)
}

/// Sizes both buffers: fully with `CAP_NET_ADMIN`, else as far as the system's limits allow.
pub fn set_buffer_sizes(socket: &impl AsRawFd, bytes: i32) -> io::Result<()> {
    for (forced, plain) in
        [(libc::SO_RCVBUFFORCE, libc::SO_RCVBUF), (libc::SO_SNDBUFFORCE, libc::SO_SNDBUF)]
    {
        set(socket, SOL_SOCKET, forced, bytes)
            .or_else(|_| set(socket, SOL_SOCKET, plain, bytes))?;
    }
    Ok(())
}

/// The kernel's account of a socket's receive buffer.
pub struct ReceiveQueue {
    pub used: u32,
    pub size: u32,
    pub drops: u32,
}

/// Unlike `SO_RXQ_OVFL`, which gives the same drops, this costs nothing for each datagram.
pub fn receive_queue(socket: &impl AsRawFd) -> io::Result<ReceiveQueue> {
    let mut info = [0_u32; libc::SK_MEMINFO_DROPS as usize + 1];
    let (mut len, start) = (size_of_val(&info) as _, info.as_mut_ptr().cast());
    // SAFETY: the kernel writes at most `len` bytes at `start`.
    check(unsafe {
        libc::getsockopt(socket.as_raw_fd(), SOL_SOCKET, libc::SO_MEMINFO, start, &mut len)
    })?;
    Ok(ReceiveQueue {
        used: info[libc::SK_MEMINFO_RMEM_ALLOC as usize],
        size: info[libc::SK_MEMINFO_RCVBUF as usize],
        drops: info[libc::SK_MEMINFO_DROPS as usize],
    })
}

/// What was written to a TCP socket and has not left yet, as for lack of room at the other end.
pub fn unsent_bytes(socket: &impl AsRawFd) -> io::Result<usize> {
    let mut bytes: c_int = 0;
    // SAFETY: the kernel writes one `int` at the pointer.
    check(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCOUTQNSD as _, &raw mut bytes) })?;
    Ok(bytes as usize)
}

/// How many queues of an interface both receive and send. `socket` is any one of its namespace.
pub fn queue_count(socket: &impl AsRawFd, interface: &str) -> io::Result<u32> {
    const ETHTOOL_GCHANNELS: u32 = 0x3c;
    let mut channels = [ETHTOOL_GCHANNELS, 0, 0, 0, 0, 0, 0, 0, 0];
    // SAFETY: `ifreq` is plain C data, for which all zeros is a value.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    let name = request.ifr_name[..libc::IFNAMSIZ - 1].iter_mut();
    name.zip(interface.bytes()).for_each(|(to, from)| *to = from as _);
    request.ifr_ifru.ifru_data = channels.as_mut_ptr().cast();
    // SAFETY: the name ends in a zero, and `channels` has the size of `ethtool_channels`.
    match check(unsafe {
        libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &raw mut request)
    }) {
        Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => Ok(1),
        result => result.map(|()| {
            let [.., receiving, sending, _other, combined] = channels;
            (receiving.min(sending) + combined).max(1)
        }),
    }
}

/// Waits for any of a fixed set of sockets to become readable.
pub struct Poller(Vec<libc::pollfd>);

impl Poller {
    pub fn new<'a>(sockets: impl IntoIterator<Item = BorrowedFd<'a>>) -> Self {
        let entry = |fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
        Self(sockets.into_iter().map(|socket| entry(socket.as_raw_fd())).collect())
    }

    /// Gives the positions of the sockets that are ready.
    pub fn wait(&mut self, timeout: Option<Duration>) -> io::Result<impl Iterator<Item = usize>> {
        let timeout = timeout.map_or(-1, |timeout| timeout.as_millis() as c_int);
        // SAFETY: the pointer and the length describe one vector.
        check(unsafe { libc::poll(self.0.as_mut_ptr(), self.0.len() as _, timeout) })?;
        Ok(self.0.iter().enumerate().filter(|(_, entry)| entry.revents != 0).map(|(at, _)| at))
    }
}

fn set(socket: &impl AsRawFd, level: c_int, option: c_int, value: c_int) -> io::Result<()> {
    let (start, len) = ((&raw const value).cast(), size_of_val(&value) as _);
    // SAFETY: the kernel reads `len` bytes at `start`.
    check(unsafe { libc::setsockopt(socket.as_raw_fd(), level, option, start, len) })
}
