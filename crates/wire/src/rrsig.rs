//! The data of an RRSIG record (RFC 4034 §3.1).

use crate::{Name, Rtype, Serial};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rrsig<'a> {
    pub covered: Rtype,
    pub algorithm: u8,
    pub labels: u8,
    pub original_ttl: u32,
    pub expiration: Serial,
    pub inception: Serial,
    pub key_tag: u16,
    pub signer: &'a Name,
    pub signature: &'a [u8],
}

impl<'a> Rrsig<'a> {
    #[inline]
    pub fn parse(rdata: &'a [u8]) -> Option<Self> {
        let (&[high, low, algorithm, labels], rest) = rdata.split_first_chunk()?;
        let (&original_ttl, rest) = rest.split_first_chunk()?;
        let (&expiration, rest) = rest.split_first_chunk()?;
        let (&inception, rest) = rest.split_first_chunk()?;
        let (&key_tag, rest) = rest.split_first_chunk()?;
        let (signer, signature) = Name::split(rest).ok()?;
        Some(Self {
            covered: Rtype(u16::from_be_bytes([high, low])),
            algorithm,
            labels,
            original_ttl: u32::from_be_bytes(original_ttl),
            expiration: Serial(u32::from_be_bytes(expiration)),
            inception: Serial(u32::from_be_bytes(inception)),
            key_tag: u16::from_be_bytes(key_tag),
            signer,
            signature,
        })
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.covered.0.to_be_bytes());
        out.extend([self.algorithm, self.labels]);
        out.extend(self.original_ttl.to_be_bytes());
        out.extend(self.expiration.0.to_be_bytes());
        out.extend(self.inception.0.to_be_bytes());
        out.extend(self.key_tag.to_be_bytes());
        out.extend(self.signer.as_bytes());
        out.extend(self.signature);
    }
}
