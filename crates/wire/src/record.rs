//! One resource record of class IN, with its data in uncompressed wire form.

use crate::{Name, NameBuf, Rtype};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RecordRef<'a> {
    pub owner: &'a Name,
    pub rtype: Rtype,
    pub ttl: u32,
    pub rdata: &'a [u8],
}

impl RecordRef<'_> {
    pub fn to_record(self) -> Record {
        Record {
            owner: self.owner.to_owned(),
            rtype: self.rtype,
            ttl: self.ttl,
            rdata: self.rdata.into(),
        }
    }

    /// The record's size in a message without compression.
    pub fn wire_len(self) -> usize {
        self.owner.as_bytes().len() + 10 + self.rdata.len()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Record {
    pub owner: NameBuf,
    pub rtype: Rtype,
    pub ttl: u32,
    pub rdata: Box<[u8]>,
}

impl Record {
    pub fn view(&self) -> RecordRef<'_> {
        RecordRef { owner: &self.owner, rtype: self.rtype, ttl: self.ttl, rdata: &self.rdata }
    }
}
