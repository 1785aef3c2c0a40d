//! A query and its reply, as two data frames of dnstap's protobuf schema.
//!
//! The fields are written here, since a general encoder took as long as the answer itself.

use std::net::IpAddr;
use std::time::Duration;

use answer::Transport;
use wire::{Header, Opcode};

use crate::request::Origin;

/// The fields of `Dnstap`.
const IDENTITY: u8 = 1;
const VERSION: u8 = 2;
const MESSAGE: u8 = 14;
const FRAME_TYPE: u8 = 15;

/// The fields of `Message`.
const MESSAGE_TYPE: u8 = 1;
const SOCKET_FAMILY: u8 = 2;
const SOCKET_PROTOCOL: u8 = 3;
const QUERY_ADDRESS: u8 = 4;
const RESPONSE_ADDRESS: u8 = 5;
const QUERY_PORT: u8 = 6;
const RESPONSE_PORT: u8 = 7;
const QUERY_TIME: [u8; 2] = [8, 9];
const QUERY_MESSAGE: u8 = 10;
const RESPONSE_TIME: [u8; 2] = [12, 13];
const RESPONSE_MESSAGE: u8 = 14;

/// The types of a message. That of a reply is one more than its query's.
const AUTH_QUERY: u8 = 1;
const UPDATE_QUERY: u8 = 13;

/// Protobuf's wire types.
const VARINT: u8 = 0;
const BYTES: u8 = 2;
const FIXED32: u8 = 5;

/// Encoded fields, kept from one exchange to the next so that nothing is allocated.
#[derive(Default)]
pub(super) struct Frame {
    head: Vec<u8>,
    query_time: Vec<u8>,
    response_time: Vec<u8>,
    exchange: Vec<u8>,
}

impl Frame {
    /// Sets what a batch of exchanges shares. `now` counts from 1970.
    pub(super) fn begin(&mut self, settings: &answer::Settings, now: Duration) {
        self.head.clear();
        for (field, text) in [(IDENTITY, &settings.identity), (VERSION, &settings.version)] {
            text.iter().for_each(|text| put_bytes(&mut self.head, field, text.as_bytes()));
        }
        put_number(&mut self.head, FRAME_TYPE, VARINT, 1);
        for (out, [seconds, nanoseconds]) in
            [(&mut self.query_time, QUERY_TIME), (&mut self.response_time, RESPONSE_TIME)]
        {
            out.clear();
            put_number(out, seconds, VARINT, now.as_secs());
            out.push(key(nanoseconds, FIXED32));
            out.extend(now.subsec_nanos().to_le_bytes());
        }
    }

    /// Gives the number of frames.
    pub(super) fn write(
        &mut self,
        origin: Origin,
        query: &[u8],
        reply: Option<&[u8]>,
        out: &mut Vec<u8>,
    ) -> usize {
        let is_update = Header::parse(query).is_some_and(|it| it.opcode() == Opcode::UPDATE);
        let kind = if is_update { UPDATE_QUERY } else { AUTH_QUERY };
        self.set_origin(origin);
        self.append(kind, QUERY_MESSAGE, query, out);
        let Some(reply) = reply else { return 1 };
        self.exchange.extend_from_slice(&self.response_time);
        self.append(kind + 1, RESPONSE_MESSAGE, reply, out);
        2
    }

    fn set_origin(&mut self, origin: Origin) {
        // A proxy may name one address of each family.
        let is_ipv4 = origin.address.is_ipv4() && origin.local.is_ipv4();
        let (out, family) = (&mut self.exchange, if is_ipv4 { 1 } else { 2 });
        let protocol = match origin.transport {
            Transport::Udp => 1,
            Transport::Tcp => 2,
            Transport::Tls => 3,
            Transport::Quic => 7,
        };
        out.clear();
        out.extend([key(SOCKET_FAMILY, VARINT), family, key(SOCKET_PROTOCOL, VARINT), protocol]);
        for (field, address) in [(QUERY_ADDRESS, origin.address), (RESPONSE_ADDRESS, origin.local)]
        {
            match address {
                IpAddr::V4(address) if is_ipv4 => put_bytes(out, field, &address.octets()),
                IpAddr::V4(address) => put_bytes(out, field, &address.to_ipv6_mapped().octets()),
                IpAddr::V6(address) => put_bytes(out, field, &address.octets()),
            }
        }
        put_number(out, QUERY_PORT, VARINT, origin.ports[0].into());
        put_number(out, RESPONSE_PORT, VARINT, origin.ports[1].into());
        out.extend_from_slice(&self.query_time);
    }

    fn append(&self, kind: u8, field: u8, dns: &[u8], out: &mut Vec<u8>) {
        let kind = [key(MESSAGE_TYPE, VARINT), kind];
        let len = kind.len() + self.exchange.len() + field_len(dns.len());
        out.extend(((self.head.len() + field_len(len)) as u32).to_be_bytes());
        out.extend_from_slice(&self.head);
        put_number(out, MESSAGE, BYTES, len as u64);
        out.extend(kind);
        out.extend_from_slice(&self.exchange);
        put_bytes(out, field, dns);
    }
}

/// One byte, since no field's number is above 15.
const fn key(field: u8, wire_type: u8) -> u8 {
    field << 3 | wire_type
}

#[inline]
fn put_number(out: &mut Vec<u8>, field: u8, wire_type: u8, mut number: u64) {
    out.push(key(field, wire_type));
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

#[inline]
fn put_bytes(out: &mut Vec<u8>, field: u8, bytes: &[u8]) {
    put_number(out, field, BYTES, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

/// What [`put_bytes`] writes for so many bytes.
fn field_len(len: usize) -> usize {
    2 + (len | 1).ilog2() as usize / 7 + len
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_is_as_long_as_announced() {
        for len in [0, 1, 127, 128, 16_383, 16_384, 65_535] {
            let mut out = Vec::new();
            put_bytes(&mut out, QUERY_MESSAGE, &vec![0; len]);
            assert_eq!(out.len(), field_len(len), "{len}");
        }
    }
}
