//! A request's public-key signature (RFC 2931).

use crate::{Header, Query, Rrsig, Rtype, Section};

pub struct Sig0<'a> {
    pub fields: Rrsig<'a>,
    header: Header,
    /// From the header to the SIG record.
    body: &'a [u8],
    rdata: &'a [u8],
}

impl<'a> Sig0<'a> {
    /// It is the last record, and covers no type (RFC 2931 §3).
    pub fn of(query: &Query<'a>) -> Option<Self> {
        let (start, rtype, rdata) = query.last_additional()?;
        let fields =
            Rrsig::parse(rdata).filter(|it| rtype == Rtype::SIG && it.covered == Rtype(0))?;
        Some(Self { fields, header: query.header, body: &query.message[Header::LEN..start], rdata })
    }

    /// RFC 2931 §3.1.
    pub fn signed_data(&self) -> Vec<u8> {
        let mut header = self.header;
        header.counts[Section::Additional as usize] -= 1;
        let fields = &self.rdata[..self.rdata.len() - self.fields.signature.len()];
        [fields, &header.to_bytes(), self.body].concat()
    }
}
