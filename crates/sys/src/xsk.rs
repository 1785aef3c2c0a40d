//! An AF_XDP socket on one queue of an interface, with its frames and its four rings.
//!
//! All state lies in the rings and the frames, which a second process can map from the two
//! descriptors. The sizes below are therefore part of the upgrade protocol.

use std::fs::File;
use std::io;
use std::marker::PhantomData;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::slice;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};

use arrayvec::ArrayVec;
use libc::xdp_desc;
use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{FlockOperation, MemfdFlags, fcntl_lock, memfd_create};
use rustix::io::Errno;
use rustix::net::xdp::{self, SocketAddrXdp, SocketAddrXdpFlags, XdpRingOffset};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, sockopt};

use crate::BATCH;

/// The least size that the kernel takes.
pub const FRAME_LEN: usize = 2048;
/// The kernel keeps 256 bytes in front of a received frame, and some drivers round the rest down.
pub const MAX_RECEIVED_LEN: usize = 1536;
/// How many frames can wait for us.
const RECEIVE_RING: u32 = 2048;
/// In zero-copy mode all of a queue's traffic arrives in these. Those beyond a full ring keep TCP
/// and ARP going in a flood.
const RECEIVE_FRAMES: u32 = RECEIVE_RING + 512;
const FILL_RING: u32 = RECEIVE_FRAMES.next_power_of_two();
/// In copy mode, one call sends at most so many frames.
const FRAMES_A_SEND: u32 = 32;
/// Some drivers give sent frames back only a quarter of their ring at a time.
const SEND_FRAMES: u32 = 1024;
/// What one socket locks in memory.
pub const MEMORY_LEN: usize = (RECEIVE_FRAMES + SEND_FRAMES) as usize * FRAME_LEN;

pub struct XdpSocket {
    socket: OwnedFd,
    memory: File,
    frames: MmapRaw,
    fill: Ring<u64, FILL_RING>,
    received: Ring<xdp_desc, RECEIVE_RING>,
    to_send: Ring<xdp_desc, SEND_FRAMES>,
    /// Also the list of free frames: the frame for place `n` of `to_send` is the one that was
    /// completed a whole ring earlier, and so stands at place `n` here.
    completed: Ring<u64, SEND_FRAMES>,
    is_claimed: AtomicBool,
}

impl XdpSocket {
    /// A socket that is ready for [`Self::bind`].
    pub fn new() -> io::Result<Self> {
        let (family, flags) = (AddressFamily::XDP, SocketFlags::CLOEXEC);
        let socket = rustix::net::socket_with(family, SocketType::RAW, flags, None)?;
        sockopt::set_xdp_umem_fill_ring_size(&socket, FILL_RING)?;
        sockopt::set_xdp_rx_ring_size(&socket, RECEIVE_RING)?;
        sockopt::set_xdp_tx_ring_size(&socket, SEND_FRAMES)?;
        sockopt::set_xdp_umem_completion_ring_size(&socket, SEND_FRAMES)?;
        crate::set_buffer_sizes(&socket, (SEND_FRAMES as usize * FRAME_LEN) as i32)?;
        let memory = File::from(memfd_create("zonecast-xdp", MemfdFlags::CLOEXEC)?);
        memory.set_len(MEMORY_LEN as u64)?;
        let new = Self::adopt([socket, memory.into()])?;
        let frames = xdp::XdpUmemReg {
            addr: new.frames.as_ptr() as u64,
            len: MEMORY_LEN as u64,
            chunk_size: FRAME_LEN as u32,
            headroom: 0,
            flags: xdp::XdpUmemRegFlags::empty(),
            tx_metadata_len: 0,
        };
        sockopt::set_xdp_umem_reg(&new.socket, frames)?;
        let address = |frame: u32| u64::from(frame) * FRAME_LEN as u64;
        // SAFETY: the kernel does not touch the rings before the socket is bound.
        unsafe {
            (0..RECEIVE_FRAMES).for_each(|at| new.fill.slot(at).write(address(at)));
            (0..SEND_FRAMES)
                .for_each(|at| new.completed.slot(at).write(address(RECEIVE_FRAMES + at)));
        }
        new.fill.producer().store(RECEIVE_FRAMES, Release);
        Ok(new)
    }

    /// Maps what [`Self::descriptors`] gave in another process. For a bound socket that takes
    /// Linux 6.4.
    pub fn adopt([socket, memory]: [OwnedFd; 2]) -> io::Result<Self> {
        let (offsets, memory) = (sockopt::xdp_mmap_offsets(&socket)?, File::from(memory));
        if memory.metadata()?.len() != MEMORY_LEN as u64 {
            return Err(io::Error::other("the AF_XDP socket has another number of frames"));
        }
        Ok(Self {
            frames: MmapOptions::new().populate().map_raw(&memory)?,
            fill: Ring::map(&socket, xdp::XDP_UMEM_PGOFF_FILL_RING, offsets.fr)?,
            received: Ring::map(&socket, xdp::XDP_PGOFF_RX_RING, offsets.rx)?,
            to_send: Ring::map(&socket, xdp::XDP_PGOFF_TX_RING, offsets.tx)?,
            completed: Ring::map(&socket, xdp::XDP_UMEM_PGOFF_COMPLETION_RING, offsets.cr)?,
            is_claimed: AtomicBool::new(false),
            socket,
            memory,
        })
    }

    pub fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        [self.socket.as_fd(), self.memory.as_fd()]
    }

    /// With `may_share_frames`, the kernel chooses zero-copy mode if the driver has it.
    pub fn bind(&self, interface: u32, queue: u32, may_share_frames: bool) -> io::Result<()> {
        let mut flags = SocketAddrXdpFlags::XDP_USE_NEED_WAKEUP;
        flags.set(SocketAddrXdpFlags::XDP_COPY, !may_share_frames);
        Ok(rustix::net::bind(&self.socket, &SocketAddrXdp::new(flags, interface, queue))?)
    }

    /// False for good once the interface was deleted, or moved to another namespace.
    pub fn is_bound(&self) -> bool {
        self.wake_receiver() != Err(Errno::NXIO)
    }

    pub fn is_zero_copy(&self) -> bool {
        (sockopt::xdp_options(&self.socket))
            .is_ok_and(|options| options.contains(xdp::XdpOptionsFlags::XDP_OPTIONS_ZEROCOPY))
    }

    /// Frames that the kernel dropped for lack of room.
    pub fn receive_drops(&self) -> u64 {
        (sockopt::xdp_statistics(&self.socket))
            .map_or(0, |counts| counts.rx_dropped + counts.rx_ring_full.unwrap_or(0))
    }

    /// Waits until no other process uses the rings, or a signal comes. The kernel passes the lock
    /// on within microseconds, also when its holder dies, and frames wait in the ring meanwhile.
    pub fn claim(&self) -> io::Result<Claim<'_>> {
        if self.is_claimed.swap(true, Acquire) {
            return Err(io::ErrorKind::ResourceBusy.into());
        }
        let claim = Claim(self);
        fcntl_lock(&self.memory, FlockOperation::LockExclusive)?;
        Ok(claim)
    }

    fn wake_receiver(&self) -> Result<(), Errno> {
        rustix::net::recv(&self.socket, &mut [0_u8; 0], RecvFlags::DONTWAIT).map(drop)
    }

    /// Where the `len` bytes at an address from a ring are mapped.
    #[inline]
    fn frame(&self, address: u64, len: usize) -> *mut u8 {
        assert!(address as usize <= MEMORY_LEN - len.min(MEMORY_LEN) && len <= FRAME_LEN);
        self.frames.as_mut_ptr().wrapping_add(address as usize)
    }
}

impl AsFd for XdpSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// The sole use of a socket's rings, among all threads and processes.
pub struct Claim<'a>(&'a XdpSocket);

impl Claim<'_> {
    /// Takes up to [`BATCH`] frames without waiting, and gives the means to send meanwhile.
    #[inline]
    pub fn receive(&mut self) -> (Received<'_>, Sender<'_>) {
        let XdpSocket { received, to_send, completed, .. } = self.0;
        let first = received.consumer().load(Relaxed);
        let waiting = received.producer().load(Acquire).wrapping_sub(first);
        let (next, done) = (to_send.producer().load(Relaxed), completed.producer().load(Acquire));
        completed.consumer().store(done, Release);
        (
            Received { socket: self.0, first, count: waiting.min(BATCH as u32), waiting },
            Sender { socket: self.0, next, end: done.wrapping_add(SEND_FRAMES) },
        )
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        // This cannot fail on an open file, and the process's end would unlock it too.
        let _ = fcntl_lock(&self.0.memory, FlockOperation::Unlock);
        self.0.is_claimed.store(false, Release);
    }
}

/// Frames that go back to the kernel when this is dropped.
pub struct Received<'a> {
    socket: &'a XdpSocket,
    first: u32,
    count: u32,
    waiting: u32,
}

impl Received<'_> {
    #[inline]
    pub fn frames(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.descriptors().map(|xdp_desc { addr, len, .. }| {
            // SAFETY: the frame is within the mapping, and is ours until `self` is dropped.
            unsafe { slice::from_raw_parts(self.socket.frame(addr, len as usize), len as usize) }
        })
    }

    /// How many frames waited, these among them.
    #[inline]
    pub fn waiting(&self) -> usize {
        self.waiting as usize
    }

    #[inline]
    fn descriptors(&self) -> impl ExactSizeIterator<Item = xdp_desc> {
        // SAFETY: the kernel has published these places, and has not got them back yet.
        (0..self.count)
            .map(|at| unsafe { self.socket.received.slot(self.first.wrapping_add(at)).read() })
    }
}

impl Drop for Received<'_> {
    #[inline]
    fn drop(&mut self) {
        let XdpSocket { fill, received, .. } = self.socket;
        let addresses: ArrayVec<u64, BATCH> =
            self.descriptors().map(|frame| frame.addr & !(FRAME_LEN as u64 - 1)).collect();
        // In this order a process that is killed can lose frames, but never give one back twice.
        received.consumer().store(self.first.wrapping_add(self.count), Release);
        let mut next = fill.producer().load(Relaxed);
        for address in addresses {
            // SAFETY: the ring has a place for every frame, so this one is free.
            unsafe { fill.slot(next).write(address) };
            next = next.wrapping_add(1);
        }
        fill.producer().store(next, Release);
        if self.count > 0 && fill.needs_wakeup() {
            // It fails only while the link is down, and the driver starts afresh then.
            let _ = self.socket.wake_receiver();
        }
    }
}

pub struct Sender<'a> {
    socket: &'a XdpSocket,
    next: u32,
    /// The first place for which no frame is free yet.
    end: u32,
}

/// What became of the frames in a [`Sender::flush`].
#[derive(Default)]
pub struct Flushed {
    /// The driver dropped so many.
    pub dropped: usize,
    /// Some still wait, and need another flush soon.
    pub is_pending: bool,
}

impl Sender<'_> {
    /// Lets `write` fill a frame and give its length. Returns false if no frame is free.
    #[inline]
    pub fn push(&mut self, write: impl FnOnce(&mut [u8; FRAME_LEN]) -> usize) -> bool {
        if self.next == self.end {
            return false;
        }
        let XdpSocket { to_send, completed, .. } = self.socket;
        // SAFETY: the kernel has completed this frame, so it is done with it and with the same place
        // of `to_send`. It writes to this place of `completed` only once we have sent the frame.
        unsafe {
            let addr = completed.slot(self.next).read();
            let len = write(&mut *self.socket.frame(addr, FRAME_LEN).cast());
            // The kernel would never complete a frame of another length.
            assert!((1..=FRAME_LEN).contains(&len));
            to_send.slot(self.next).write(xdp_desc { addr, len: len as u32, options: 0 });
        }
        self.next = self.next.wrapping_add(1);
        true
    }

    /// Has the kernel send what was pushed, without waiting.
    #[inline]
    pub fn flush(self) -> Flushed {
        let (ring, mut flushed) = (&self.socket.to_send, Flushed::default());
        ring.producer().store(self.next, Release);
        let waiting = || self.next.wrapping_sub(ring.consumer().load(Acquire));
        // Before Linux 6.17 the consumer shows no progress until all is sent, so count frames here.
        let mut left = waiting();
        while waiting() > 0 && ring.needs_wakeup() {
            if left == 0 {
                flushed.is_pending = true;
                break;
            }
            match rustix::net::send(&self.socket.socket, &[], SendFlags::DONTWAIT) {
                Err(Errno::BUSY) => (flushed.dropped, left) = (flushed.dropped + 1, left - 1),
                Err(Errno::NETDOWN | Errno::NXIO) => break,
                _ => left = left.saturating_sub(FRAMES_A_SEND),
            }
        }
        flushed
    }
}

/// `LEN` places that one side fills and the other empties. The counts wrap round.
struct Ring<T, const LEN: u32> {
    map: MmapRaw,
    offsets: XdpRingOffset,
    slots: PhantomData<T>,
}

impl<T, const LEN: u32> Ring<T, LEN> {
    fn map(socket: &OwnedFd, page: u64, offsets: XdpRingOffset) -> io::Result<Self> {
        let len = offsets.desc as usize + LEN as usize * size_of::<T>();
        let map = MmapOptions::new().offset(page).len(len).populate().map_raw(socket)?;
        Ok(Self { map, offsets, slots: PhantomData })
    }

    #[inline]
    fn producer(&self) -> &AtomicU32 {
        self.word(self.offsets.producer)
    }

    #[inline]
    fn consumer(&self) -> &AtomicU32 {
        self.word(self.offsets.consumer)
    }

    #[inline]
    fn needs_wakeup(&self) -> bool {
        let flags = self.offsets.flags.map(|offset| self.word(offset).load(Relaxed));
        flags.is_none_or(|flags| flags & libc::XDP_RING_NEED_WAKEUP != 0)
    }

    #[inline]
    fn slot(&self, count: u32) -> *mut T {
        let slots = self.map.as_mut_ptr().wrapping_add(self.offsets.desc as usize);
        slots.cast::<T>().wrapping_add((count % LEN) as usize)
    }

    #[inline]
    fn word(&self, offset: u64) -> &AtomicU32 {
        // SAFETY: the kernel named this offset of an aligned word, in front of the slots.
        unsafe { AtomicU32::from_ptr(self.map.as_mut_ptr().add(offset as usize).cast()) }
    }
}
