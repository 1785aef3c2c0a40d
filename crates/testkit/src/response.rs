//! A reply, decoded by hickory so that the tests do not rely on our own parser.

use hickory_proto::op::{Message, ResponseCode};
use hickory_proto::rr::{RData, Record, RecordType};

#[derive(Debug)]
pub struct Response {
    pub message: Message,
    pub bytes: Vec<u8>,
}

impl Response {
    #[track_caller]
    pub fn decode(bytes: Vec<u8>) -> Self {
        let message = Message::from_vec(&bytes)
            .unwrap_or_else(|error| panic!("bad reply, {error}: {bytes:02x?}"));
        Self { message, bytes }
    }

    pub fn rcode(&self) -> ResponseCode {
        self.message.metadata.response_code
    }

    pub fn is_authoritative(&self) -> bool {
        self.message.metadata.authoritative
    }

    pub fn is_truncated(&self) -> bool {
        self.message.metadata.truncation
    }

    /// Whether a resolver validated it: the AD flag.
    pub fn is_authentic(&self) -> bool {
        self.message.metadata.authentic_data
    }

    /// The data of each answer record, such as `192.0.2.1`.
    pub fn data(&self) -> Vec<String> {
        self.message.answers.iter().map(data).collect()
    }

    /// A line for each record, such as `www.example.org. 300 A 192.0.2.1`. An RRSIG shows only the
    /// type that it covers, and other DNSSEC records show their data in base64.
    pub fn answer(&self) -> Vec<String> {
        lines(&self.message.answers)
    }

    pub fn authority(&self) -> Vec<String> {
        lines(&self.message.authorities)
    }

    pub fn additional(&self) -> Vec<String> {
        lines(&self.message.additionals)
    }

    /// The data of each answer of a DNSSEC type, such as `DNSKEY`, in wire format.
    pub fn rdatas(&self, rtype: &str) -> Vec<&[u8]> {
        let records = self.message.answers.iter();
        let rdatas = records.filter_map(|record| match &record.data {
            RData::Unknown { code, rdata } if code.to_string() == rtype => {
                Some(&rdata.anything[..])
            }
            _ => None,
        });
        rdatas.collect()
    }

    /// The serial of the first SOA among the answers.
    pub fn serial(&self) -> Option<u32> {
        self.message.answers.iter().find_map(|record| match &record.data {
            RData::SOA(soa) => Some(soa.serial),
            _ => None,
        })
    }
}

fn lines(records: &[Record]) -> Vec<String> {
    let line =
        |r: &Record| format!("{} {} {} {}", r.name.to_ascii(), r.ttl, r.record_type(), data(r));
    records.iter().map(line).collect()
}

fn data(record: &Record) -> String {
    match &record.data {
        RData::Unknown { code: RecordType::RRSIG, rdata } => {
            RecordType::from(u16::from_be_bytes([rdata.anything[0], rdata.anything[1]])).to_string()
        }
        other => other.to_string(),
    }
}
