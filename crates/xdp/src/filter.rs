//! The XDP program. It sends a whole, plain UDP datagram for one of our destinations to the AF_XDP
//! socket of its queue, and all else to the kernel.
//!
//! It is assembled here, so that a build needs no compiler for BPF. RFC 9669 has the encoding.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd};

use sys::bpf::{BpfMap, Instruction};
use sys::xsk::MAX_RECEIVED_LEN;

use crate::frame::{FRAGMENT, IPV4_LEN, IPV4_TYPE, IPV6_LEN, IPV6_TYPE, MACS_LEN, MAX_TAGS};
use crate::frame::{PLAIN_IPV4, TAG_LEN, TAG_TYPES, UDP, UDP_LEN};

/// A destination is `MAC (6), port (2), tagged (2), IP version (2), address (16)`. An upgrade keeps
/// the program and its map, so this layout is part of the upgrade protocol.
pub(crate) const KEY_LEN: usize = 28;
const PORT_AT: usize = 6;
const TAGGED_AT: usize = 8;
const VERSION_AT: usize = 10;
const ADDRESS_AT: usize = 12;

pub(crate) type Key = [u8; KEY_LEN];

pub(crate) fn key(mac: [u8; 6], is_tagged: bool, address: SocketAddr) -> Key {
    let mut key = [0; KEY_LEN];
    let mut put = |at: usize, bytes: &[u8]| key[at..][..bytes.len()].copy_from_slice(bytes);
    put(0, &mac);
    put(PORT_AT, &address.port().to_be_bytes());
    put(TAGGED_AT, &u16::from(is_tagged).to_ne_bytes());
    put(VERSION_AT, &if address.is_ipv4() { 4_u16 } else { 6 }.to_ne_bytes());
    match address.ip() {
        IpAddr::V4(ip) => put(ADDRESS_AT, &ip.octets()),
        IpAddr::V6(ip) => put(ADDRESS_AT, &ip.octets()),
    }
    key
}

/// Registers. A call takes its arguments from 1 up, and leaves its result in 0.
const RESULT: u8 = 0;
const ARGUMENTS: [u8; 3] = [1, 2, 3];
const VALUE: u8 = 4;
const CONTEXT: u8 = 6;
const FRAME: u8 = 7;
const FRAME_END: u8 = 8;
const STACK: u8 = 10;
/// The key stands at this offset from the top of the stack.
const KEY: i16 = -32;

/// Sizes, to be added to `LOAD`, `STORE` and `STORE_NUMBER`.
const WORD: u8 = 0x00;
const HALF: u8 = 0x08;
const BYTE: u8 = 0x10;
const DOUBLE: u8 = 0x18;

const LOAD: u8 = 0x61;
const STORE_NUMBER: u8 = 0x62;
const STORE: u8 = 0x63;
const ADD_NUMBER: u8 = 0x07;
const AND_NUMBER: u8 = 0x57;
const MOVE_NUMBER: u8 = 0xb7;
const MOVE: u8 = 0xbf;
const JUMP: u8 = 0x05;
const IF_EQUAL: u8 = 0x15;
const IF_NOT_EQUAL: u8 = 0x55;
const IF_ABOVE_REGISTER: u8 = 0x2d;
const IF_NOT_ABOVE_REGISTER: u8 = 0xbd;
const CALL: u8 = 0x85;
const EXIT: u8 = 0x95;

const MAP_LOOKUP_ELEM: i32 = 1;
const REDIRECT_MAP: i32 = 51;
const XDP_PASS: i32 = 2;

/// The places that jumps lead to.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Label {
    /// The type field behind so many tags.
    Type(usize),
    Ipv4(usize),
    Ipv6(usize),
    Lookup,
    Pass,
}

/// Each number of tags has code of its own. The verifier allows an offset that varies only to
/// those who also have CAP_PERFMON.
pub(crate) fn program(destinations: &BpfMap<KEY_LEN>, sockets: &BpfMap<4>) -> Vec<Instruction> {
    let [first, second, third] = ARGUMENTS;
    let mut code = Assembler::default();
    code.emit(MOVE, CONTEXT, first, 0, 0);
    code.emit(LOAD | WORD, FRAME, CONTEXT, 0, 0); // xdp_md.data
    code.emit(LOAD | WORD, FRAME_END, CONTEXT, 4, 0); // xdp_md.data_end
    code.pass_by_length(IF_NOT_ABOVE_REGISTER, MAX_RECEIVED_LEN + 1);
    (KEY..0).step_by(8).for_each(|at| code.emit(STORE_NUMBER | DOUBLE, STACK, 0, at, 0));

    for tags in 0..=MAX_TAGS {
        let type_at = MACS_LEN + tags * TAG_LEN;
        let ip = type_at + 2;
        code.label(Label::Type(tags));
        code.pass_by_length(IF_ABOVE_REGISTER, ip + IPV4_LEN + UDP_LEN);
        code.set_in_key(TAGGED_AT, (tags > 0).into());
        code.load(HALF, type_at);
        code.jump(IF_EQUAL, IPV4_TYPE.to_be(), Label::Ipv4(tags));
        code.jump(IF_EQUAL, IPV6_TYPE.to_be(), Label::Ipv6(tags));
        for tag_type in TAG_TYPES.iter().filter(|_| tags < MAX_TAGS) {
            code.jump(IF_EQUAL, tag_type.to_be(), Label::Type(tags + 1));
        }
        code.go_to(Label::Pass);

        code.label(Label::Ipv4(tags));
        code.pass_unless_byte(ip, PLAIN_IPV4);
        code.pass_unless_byte(ip + 9, UDP);
        code.load(HALF, ip + 6);
        code.emit(AND_NUMBER, VALUE, 0, 0, FRAGMENT.to_be().into());
        code.jump(IF_NOT_EQUAL, 0, Label::Pass);
        code.set_in_key(VERSION_AT, 4);
        code.copy_to_key(ADDRESS_AT, ip + 16, 4);
        code.copy_to_key(PORT_AT, ip + IPV4_LEN + 2, 2);
        code.go_to(Label::Lookup);

        code.label(Label::Ipv6(tags));
        code.pass_by_length(IF_ABOVE_REGISTER, ip + IPV6_LEN + UDP_LEN);
        code.pass_unless_byte(ip + 6, UDP);
        code.set_in_key(VERSION_AT, 6);
        code.copy_to_key(ADDRESS_AT, ip + 24, 16);
        code.copy_to_key(PORT_AT, ip + IPV6_LEN + 2, 2);
        code.go_to(Label::Lookup);
    }

    code.label(Label::Lookup);
    code.copy_to_key(0, 0, 6);
    code.load_map(first, destinations);
    code.emit(MOVE, second, STACK, 0, 0);
    code.emit(ADD_NUMBER, second, 0, 0, KEY.into());
    code.emit(CALL, 0, 0, 0, MAP_LOOKUP_ELEM);
    code.emit(MOVE, VALUE, RESULT, 0, 0);
    code.jump(IF_EQUAL, 0, Label::Pass);
    code.load_map(first, sockets);
    code.emit(LOAD | WORD, second, CONTEXT, 16, 0); // xdp_md.rx_queue_index
    code.emit(MOVE_NUMBER, third, 0, 0, XDP_PASS); // for a queue without a socket
    code.emit(CALL, 0, 0, 0, REDIRECT_MAP);
    code.emit(EXIT, 0, 0, 0, 0);

    code.label(Label::Pass);
    code.emit(MOVE_NUMBER, RESULT, 0, 0, XDP_PASS);
    code.emit(EXIT, 0, 0, 0, 0);
    code.finish()
}

#[derive(Default)]
struct Assembler {
    code: Vec<Instruction>,
    labels: Vec<(usize, Label)>,
    jumps: Vec<(usize, Label)>,
}

impl Assembler {
    fn pass_by_length(&mut self, condition: u8, len: usize) {
        self.emit(MOVE, VALUE, FRAME, 0, 0);
        self.emit(ADD_NUMBER, VALUE, 0, 0, len as i32);
        self.jumps.push((self.code.len(), Label::Pass));
        self.emit(condition, VALUE, FRAME_END, 0, 0);
    }

    fn pass_unless_byte(&mut self, at: usize, expected: u8) {
        self.load(BYTE, at);
        self.jump(IF_NOT_EQUAL, expected.into(), Label::Pass);
    }

    /// Two bytes at a time, which are aligned on every processor.
    fn copy_to_key(&mut self, key_at: usize, frame_at: usize, len: usize) {
        for offset in (0..len).step_by(2) {
            self.load(HALF, frame_at + offset);
            self.emit(STORE | HALF, STACK, VALUE, KEY + (key_at + offset) as i16, 0);
        }
    }

    fn set_in_key(&mut self, at: usize, value: i32) {
        self.emit(STORE_NUMBER | HALF, STACK, 0, KEY + at as i16, value);
    }

    fn load(&mut self, size: u8, frame_at: usize) {
        self.emit(LOAD | size, VALUE, FRAME, frame_at as i16, 0);
    }

    fn load_map(&mut self, register: u8, map: &impl AsFd) {
        const MAP_BY_DESCRIPTOR: u8 = 1;
        self.emit(DOUBLE, register, MAP_BY_DESCRIPTOR, 0, map.as_fd().as_raw_fd());
        self.emit(0, 0, 0, 0, 0);
    }

    /// Compares the register `VALUE`.
    fn jump(&mut self, condition: u8, number: u16, to: Label) {
        self.jumps.push((self.code.len(), to));
        self.emit(condition, VALUE, 0, 0, number.into());
    }

    fn go_to(&mut self, to: Label) {
        self.jumps.push((self.code.len(), to));
        self.emit(JUMP, 0, 0, 0, 0);
    }

    fn label(&mut self, label: Label) {
        self.labels.push((self.code.len(), label));
    }

    fn emit(&mut self, opcode: u8, to: u8, from: u8, offset: i16, immediate: i32) {
        let registers =
            if cfg!(target_endian = "little") { from << 4 | to } else { to << 4 | from };
        self.code.push(Instruction { opcode, registers, offset, immediate });
    }

    fn finish(mut self) -> Vec<Instruction> {
        for (from, label) in self.jumps {
            let (to, _) = self.labels.iter().find(|(_, it)| *it == label).expect("it was placed");
            self.code[from].offset = (to - from - 1) as i16;
        }
        self.code
    }
}
