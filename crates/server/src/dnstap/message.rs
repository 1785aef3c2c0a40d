//! A query and its reply, as two data frames of dnstap's protobuf schema.

use std::net::IpAddr;
use std::time::Duration;

use answer::Transport;
use prost::Message as _;
use wire::{Header, Opcode};

use crate::request::Origin;

/// The schema's numbers. That of a reply is one more than its query's.
const MESSAGE: u32 = 1;
const AUTH_QUERY: u32 = 1;
const UPDATE_QUERY: u32 = 13;

/// Kept from one exchange to the next, so that nothing is allocated.
#[derive(prost::Message)]
pub(super) struct Frame {
    #[prost(bytes = "vec", tag = "1")]
    identity: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    version: Vec<u8>,
    #[prost(message, required, tag = "14")]
    message: Message,
    #[prost(uint32, tag = "15")]
    kind: u32,
}

#[derive(prost::Message)]
struct Message {
    #[prost(uint32, tag = "1")]
    kind: u32,
    #[prost(uint32, tag = "2")]
    family: u32,
    #[prost(uint32, tag = "3")]
    protocol: u32,
    #[prost(bytes = "vec", tag = "4")]
    query_address: Vec<u8>,
    #[prost(bytes = "vec", tag = "5")]
    response_address: Vec<u8>,
    #[prost(uint32, required, tag = "6")]
    query_port: u32,
    #[prost(uint32, required, tag = "7")]
    response_port: u32,
    #[prost(uint64, optional, tag = "8")]
    query_seconds: Option<u64>,
    #[prost(fixed32, optional, tag = "9")]
    query_nanoseconds: Option<u32>,
    #[prost(bytes = "vec", tag = "10")]
    query: Vec<u8>,
    #[prost(uint64, optional, tag = "12")]
    response_seconds: Option<u64>,
    #[prost(fixed32, optional, tag = "13")]
    response_nanoseconds: Option<u32>,
    #[prost(bytes = "vec", tag = "14")]
    response: Vec<u8>,
}

impl Frame {
    /// Sets what a batch of exchanges shares. `now` counts from 1970.
    pub(super) fn begin(&mut self, settings: &answer::Settings, now: Duration) {
        self.kind = MESSAGE;
        replace(&mut self.identity, settings.identity.as_deref().unwrap_or_default().as_bytes());
        replace(&mut self.version, settings.version.as_deref().unwrap_or_default().as_bytes());
        (self.message.query_seconds, self.message.query_nanoseconds) =
            (Some(now.as_secs()), Some(now.subsec_nanos()));
    }

    /// Gives the number of frames.
    pub(super) fn write(
        &mut self,
        origin: Origin,
        query: &[u8],
        reply: Option<&[u8]>,
        out: &mut Vec<u8>,
    ) -> usize {
        let message = &mut self.message;
        let is_update = Header::parse(query).is_some_and(|it| it.opcode() == Opcode::UPDATE);
        message.kind = if is_update { UPDATE_QUERY } else { AUTH_QUERY };
        message.family = if origin.address.is_ipv4() { 1 } else { 2 };
        message.protocol = match origin.transport {
            Transport::Udp => 1,
            Transport::Tcp => 2,
            Transport::Tls => 3,
            Transport::Quic => 7,
        };
        for (field, address) in [
            (&mut message.query_address, origin.address),
            (&mut message.response_address, origin.local),
        ] {
            match address {
                IpAddr::V4(address) => replace(field, &address.octets()),
                IpAddr::V6(address) => replace(field, &address.octets()),
            }
        }
        [message.query_port, message.response_port] = origin.ports.map(u32::from);
        (message.response_seconds, message.response_nanoseconds) = (None, None);
        message.response.clear();
        replace(&mut message.query, query);
        self.append_to(out);

        let (Some(reply), message) = (reply, &mut self.message) else { return 1 };
        message.kind += 1;
        (message.response_seconds, message.response_nanoseconds) =
            (message.query_seconds, message.query_nanoseconds);
        message.query.clear();
        message.response.extend_from_slice(reply);
        self.append_to(out);
        2
    }

    fn append_to(&self, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend([0; 4]);
        self.encode_raw(out);
        let len = (out.len() - start - 4) as u32;
        out[start..start + 4].copy_from_slice(&len.to_be_bytes());
    }
}

fn replace(field: &mut Vec<u8>, bytes: &[u8]) {
    field.clear();
    field.extend_from_slice(bytes);
}
