//! The data of an SOA record (RFC 1035 §3.3.13).

use crate::{Name, Serial};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Soa<'a> {
    pub primary: &'a Name,
    pub mailbox: &'a Name,
    pub serial: Serial,
    pub refresh: u32,
    pub retry: u32,
    pub expire: u32,
    pub minimum: u32,
}

impl<'a> Soa<'a> {
    pub fn parse(rdata: &'a [u8]) -> Option<Self> {
        let (primary, rest) = Name::split(rdata).ok()?;
        let (mailbox, rest) = Name::split(rest).ok()?;
        let (&[serial, refresh, retry, expire, minimum], []) = rest.as_chunks() else {
            return None;
        };
        Some(Self {
            primary,
            mailbox,
            serial: Serial(u32::from_be_bytes(serial)),
            refresh: u32::from_be_bytes(refresh),
            retry: u32::from_be_bytes(retry),
            expire: u32::from_be_bytes(expire),
            minimum: u32::from_be_bytes(minimum),
        })
    }

    /// Reads just the last field, which every negative answer needs.
    #[inline]
    pub fn minimum_of(rdata: &[u8]) -> Option<u32> {
        rdata.last_chunk().copied().map(u32::from_be_bytes)
    }

    pub fn to_rdata(&self) -> Box<[u8]> {
        let numbers = [self.serial.0, self.refresh, self.retry, self.expire, self.minimum];
        let numbers = numbers.map(u32::to_be_bytes);
        let parts = [self.primary.as_bytes(), self.mailbox.as_bytes(), numbers.as_flattened()];
        parts.concat().into()
    }
}
