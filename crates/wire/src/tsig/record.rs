//! The TSIG record, and what its MAC covers (RFC 8945 §4).

use std::fmt;

use subtle::ConstantTimeEq;

use super::Key;
use super::digest::Digest;
use crate::rdata::read_name;
use crate::{Class, Header, NameArray, Rtype, Section};

/// The clock difference that we allow our peers, as RFC 8945 §10 recommends.
const FUDGE: u16 = 300;
const TIME_LEN: usize = 6;

/// The error field of a TSIG record (RFC 8945 §3).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault(pub u16);

impl Fault {
    pub(super) const NONE: Self = Self(0);
    pub const BADSIG: Self = Self(16);
    pub const BADKEY: Self = Self(17);
    pub const BADTIME: Self = Self(18);
    pub const BADTRUNC: Self = Self(22);
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::BADSIG => f.write_str("BADSIG (the secrets differ)"),
            Self::BADKEY => f.write_str("BADKEY (no key has that name and algorithm)"),
            Self::BADTIME => f.write_str("BADTIME (the clocks differ)"),
            Self::BADTRUNC => f.write_str("BADTRUNC (the MAC is truncated)"),
            Self(code) => write!(f, "TSIG error {code}"),
        }
    }
}

/// How much of its own record a MAC covers. Later messages of a reply have only the timers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Coverage {
    Variables,
    Timers,
}

#[derive(Clone, Debug)]
pub(super) struct Tsig {
    pub(super) key_name: NameArray,
    pub(super) algorithm: NameArray,
    pub(super) time: u64,
    pub(super) fudge: u16,
    pub(super) mac: Vec<u8>,
    pub(super) original_id: u16,
    pub(super) fault: Fault,
    pub(super) other: Vec<u8>,
}

impl Tsig {
    /// A record that still lacks its MAC.
    pub(super) fn new(key: &Key, original_id: u16, time: u64) -> Self {
        Self {
            key_name: key.name().into(),
            algorithm: key.algorithm().name().into(),
            time,
            fudge: FUDGE,
            mac: Vec::new(),
            original_id,
            fault: Fault::NONE,
            other: Vec::new(),
        }
    }

    /// Reads the record at `start`, which is known to run to the end of `message`.
    pub(super) fn parse(message: &[u8], start: usize) -> Option<Self> {
        let (key_name, end) = read_name(message, start)?;
        if message.get(end + 2..end + 8)? != CLASS_AND_TTL {
            return None;
        }
        let (algorithm, end) = read_name(message, end + 10)?;
        let (time, rest) = message[end..].split_first_chunk::<TIME_LEN>()?;
        let (fudge, rest) = split_word(rest)?;
        let (mac, rest) = split_sized(rest)?;
        let (original_id, rest) = split_word(rest)?;
        let (fault, rest) = split_word(rest)?;
        let (other, []) = split_sized(rest)? else { return None };
        Some(Self {
            key_name,
            algorithm,
            time: time.iter().fold(0, |time, &byte| time << 8 | u64::from(byte)),
            fudge,
            mac: mac.into(),
            original_id,
            fault: Fault(fault),
            other: other.into(),
        })
    }

    pub(super) fn names(&self, key: &Key) -> bool {
        *self.key_name == *key.name() && *self.algorithm == *key.algorithm().name()
    }

    pub(super) fn is_timely(&self, now: u64) -> bool {
        self.time.abs_diff(now) <= self.fudge.into()
    }

    /// Whether the MAC, which may be truncated, is right for what stood in front of this record.
    pub(super) fn matches(&self, digest: Digest, signed: &[u8], coverage: Coverage) -> bool {
        let Some(mut header) = Header::parse(signed) else { return false };
        header.counts[Section::Additional as usize] -= 1;
        let mac = self.compute(digest, header, &signed[Header::LEN..], coverage);
        mac.get(..self.mac.len()).is_some_and(|mac| mac.ct_eq(&self.mac).into())
    }

    /// Sets the MAC for `message`, which has no TSIG yet.
    pub(super) fn sign(&mut self, digest: Digest, message: &[u8], coverage: Coverage) {
        let header = Header::parse(message).expect("our messages have a header");
        self.mac = self.compute(digest, header, &message[Header::LEN..], coverage);
    }

    /// Adds the record to the message that runs from `start` to the end of `out`.
    pub(super) fn append(&self, out: &mut Vec<u8>, start: usize) {
        let mut header = Header::parse(&out[start..]).expect("our messages have a header");
        header.counts[Section::Additional as usize] += 1;
        out[start..][..Header::LEN].copy_from_slice(&header.to_bytes());
        let rdata_len = self.wire_len() - self.key_name.as_bytes().len() - 10;
        let parts: [&[u8]; _] = [
            self.key_name.as_bytes(),
            &Rtype::TSIG.0.to_be_bytes(),
            &CLASS_AND_TTL,
            &(rdata_len as u16).to_be_bytes(),
            self.algorithm.as_bytes(),
            &time_bytes(self.time),
            &self.fudge.to_be_bytes(),
            &(self.mac.len() as u16).to_be_bytes(),
            &self.mac,
            &self.original_id.to_be_bytes(),
            &self.fault.0.to_be_bytes(),
            &(self.other.len() as u16).to_be_bytes(),
            &self.other,
        ];
        parts.iter().for_each(|part| out.extend_from_slice(part));
    }

    pub(super) fn wire_len(&self) -> usize {
        let names = self.key_name.as_bytes().len() + self.algorithm.as_bytes().len();
        names + 26 + self.mac.len() + self.other.len()
    }

    /// RFC 8945 §4.3.2, §4.3.3 and §5.3.1.
    fn compute(
        &self,
        mut digest: Digest,
        header: Header,
        body: &[u8],
        coverage: Coverage,
    ) -> Vec<u8> {
        digest.update(&Header { id: self.original_id, ..header }.to_bytes());
        digest.update(body);
        if coverage == Coverage::Variables {
            digest.update(self.key_name.to_lowercase().as_bytes());
            digest.update(&CLASS_AND_TTL);
            digest.update(self.algorithm.to_lowercase().as_bytes());
        }
        digest.update(&time_bytes(self.time));
        digest.update(&self.fudge.to_be_bytes());
        if coverage == Coverage::Variables {
            digest.update(&self.fault.0.to_be_bytes());
            digest.update(&(self.other.len() as u16).to_be_bytes());
            digest.update(&self.other);
        }
        digest.finish()
    }
}

const CLASS_AND_TTL: [u8; 6] = [0, Class::ANY.0 as u8, 0, 0, 0, 0];

pub(super) fn time_bytes(time: u64) -> [u8; TIME_LEN] {
    let [_, _, low @ ..] = time.to_be_bytes();
    low
}

fn split_word(bytes: &[u8]) -> Option<(u16, &[u8])> {
    bytes.split_first_chunk().map(|(&word, rest)| (u16::from_be_bytes(word), rest))
}

fn split_sized(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (len, rest) = split_word(bytes)?;
    rest.split_at_checked(len.into())
}
