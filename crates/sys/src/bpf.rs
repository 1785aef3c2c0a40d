//! The few commands of bpf(2) that an XDP filter needs.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr;

const MAP_CREATE: i32 = 0;
const MAP_UPDATE_ELEM: i32 = 2;
const MAP_DELETE_ELEM: i32 = 3;
const MAP_GET_NEXT_KEY: i32 = 4;
const PROG_LOAD: i32 = 5;
const OBJ_GET_INFO_BY_FD: i32 = 15;
const LINK_CREATE: i32 = 28;

const PROG_TYPE_XDP: u32 = 6;
const ATTACH_TYPE_XDP: u32 = 37;

/// One instruction of RFC 9669 §3.1.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Instruction {
    pub opcode: u8,
    pub registers: u8,
    pub offset: i16,
    pub immediate: i32,
}

#[derive(Clone, Copy)]
pub enum MapType {
    Hash = 1,
    /// From a receive queue to its AF_XDP socket.
    XdpSockets = 17,
}

/// A map from keys of `KEY` bytes to 32-bit numbers.
pub struct BpfMap<const KEY: usize>(OwnedFd);

#[repr(C)]
struct Element {
    map: u32,
    padding: u32,
    key: u64,
    value: u64,
    flags: u64,
}

impl<const KEY: usize> BpfMap<KEY> {
    pub fn new(kind: MapType, max_entries: u32) -> io::Result<Self> {
        const NO_PREALLOC: u32 = 1;
        let flags = NO_PREALLOC * u32::from(matches!(kind, MapType::Hash));
        // SAFETY: the attributes are numbers.
        unsafe { create(MAP_CREATE, [kind as u32, KEY as u32, 4, max_entries, flags]) }.map(Self)
    }

    /// Takes a hash map that another process made, if its keys and values have our sizes.
    pub fn adopt(map: OwnedFd) -> io::Result<Self> {
        #[repr(C)]
        struct Request(u32, u32, u64);
        let mut info = [0_u32; 4];
        let len = size_of_val(&info) as u32;
        let request = Request(map.as_raw_fd() as u32, len, info.as_mut_ptr() as u64);
        // SAFETY: the kernel writes at most `len` bytes to `info`.
        unsafe { call(OBJ_GET_INFO_BY_FD, request) }?;
        let [kind, _id, key_len, value_len] = info;
        match (kind, key_len, value_len) == (MapType::Hash as u32, KEY as u32, 4) {
            true => Ok(Self(map)),
            false => Err(io::Error::other("the BPF map has another layout")),
        }
    }

    pub fn insert(&self, key: &[u8; KEY], value: u32) -> io::Result<()> {
        let element = self.element(key, ptr::from_ref(&value) as u64);
        // SAFETY: the key and the value have the map's sizes.
        unsafe { call(MAP_UPDATE_ELEM, element) }.map(drop)
    }

    /// A key that is not there is no error.
    pub fn remove(&self, key: &[u8; KEY]) -> io::Result<()> {
        // SAFETY: the key has the map's size.
        match unsafe { call(MAP_DELETE_ELEM, self.element(key, 0)) } {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        }
    }

    pub fn keys(&self) -> io::Result<Vec<[u8; KEY]>> {
        let mut keys = Vec::new();
        loop {
            let mut next = [0; KEY];
            let last = keys.last().map_or(ptr::null(), ptr::from_ref);
            // SAFETY: both keys have the map's size, and a null one asks for the first.
            match unsafe { call(MAP_GET_NEXT_KEY, self.element(last, next.as_mut_ptr() as u64)) } {
                Ok(_) => keys.push(next),
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(keys),
                Err(error) => return Err(error),
            }
        }
    }

    fn element(&self, key: *const [u8; KEY], value: u64) -> Element {
        Element { map: self.0.as_raw_fd() as u32, padding: 0, key: key as u64, value, flags: 0 }
    }
}

impl<const KEY: usize> AsFd for BpfMap<KEY> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// An error comes with what the kernel's verifier said, if anything.
pub fn load_xdp_program(
    name: [u8; 16],
    code: &[Instruction],
) -> Result<OwnedFd, (io::Error, String)> {
    #[repr(C)]
    struct Program {
        kind: u32,
        len: u32,
        code: u64,
        license: u64,
        log_level: u32,
        log_len: u32,
        log: u64,
        kernel_version: u32,
        flags: u32,
        name: [u8; 16],
    }
    let mut log = vec![0_u8; 1 << 20];
    let program = Program {
        kind: PROG_TYPE_XDP,
        len: code.len() as u32,
        code: code.as_ptr() as u64,
        license: c"".as_ptr() as u64,
        log_level: 1,
        log_len: log.len() as u32,
        log: log.as_mut_ptr() as u64,
        kernel_version: 0,
        flags: 0,
        name,
    };
    // SAFETY: the code and the log have the lengths given, and the licence ends in a zero.
    unsafe { create(PROG_LOAD, program) }.map_err(|error| {
        (error, CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy().into())
    })
}

/// The program stays on the interface until the last copy of the returned link is closed.
pub fn attach_xdp_program(
    program: &OwnedFd,
    interface: u32,
    is_native: bool,
) -> io::Result<OwnedFd> {
    const SKB_MODE: u32 = 2;
    const DRV_MODE: u32 = 4;
    let flags = if is_native { DRV_MODE } else { SKB_MODE };
    // SAFETY: the attributes are numbers.
    unsafe { create(LINK_CREATE, [program.as_raw_fd() as u32, interface, ATTACH_TYPE_XDP, flags]) }
}

/// # Safety
/// As for [`call`], and the command must give a new descriptor.
unsafe fn create<T>(command: i32, attributes: T) -> io::Result<OwnedFd> {
    // SAFETY: the caller vouches for the attributes, and nothing else owns the new descriptor.
    unsafe { Ok(OwnedFd::from_raw_fd(call(command, attributes)?)) }
}

/// # Safety
/// `attributes` must be the start of the command's `bpf_attr`, and its addresses must be valid.
unsafe fn call<T>(command: i32, mut attributes: T) -> io::Result<i32> {
    // SAFETY: the kernel takes the attributes that are missing as zeros.
    let result =
        unsafe { libc::syscall(libc::SYS_bpf, command, &raw mut attributes, size_of::<T>()) };
    crate::check(result as i32).map(|()| result as i32)
}
