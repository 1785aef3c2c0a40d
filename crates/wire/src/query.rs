//! Reads a request without allocating: its question, and the OPT and TSIG records after it.

use crate::edns::Edns;
use crate::{Class, Header, Name, Rtype, Section};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Question<'a> {
    pub name: &'a Name,
    pub qtype: Rtype,
    pub class: Class,
}

impl Question<'_> {
    #[inline]
    pub fn wire_len(&self) -> usize {
        self.name.as_bytes().len() + 4
    }
}

/// A request of any opcode, as far as it could be read.
#[derive(Clone, Copy, Debug)]
pub struct Query<'a> {
    /// Without any bytes that trail a transfer request.
    pub message: &'a [u8],
    pub header: Header,
    /// Present if the message has exactly one question, and it could be read.
    pub question: Option<Question<'a>>,
    pub edns: Option<Edns<'a>>,
    /// Where the TSIG record starts. It is the last thing in the message.
    pub tsig_start: Option<usize>,
    /// False if the request deserves FORMERR. The other fields then hold what came before the fault.
    pub is_well_formed: bool,
}

impl<'a> Query<'a> {
    /// Gives nothing for what must never be answered: a response, or less than a header.
    #[inline(always)]
    pub fn parse(message: &'a [u8]) -> Option<Self> {
        let header = Header::parse(message).filter(|header| !header.has(Header::QR))?;
        Some(Self::parse_after_header(message, header))
    }

    #[inline(always)]
    pub(crate) fn parse_after_header(message: &'a [u8], header: Header) -> Self {
        let mut query = Self {
            message,
            header,
            question: None,
            edns: None,
            tsig_start: None,
            is_well_formed: false,
        };
        query.is_well_formed = query.read_sections().is_some();
        query
    }

    #[inline]
    pub fn wants_dnssec(&self) -> bool {
        self.edns.is_some_and(|edns| edns.has(Edns::DO))
    }

    /// Where the last record of the additional section starts, its type, and its data.
    pub(crate) fn last_additional(&self) -> Option<(usize, Rtype, &'a [u8])> {
        let [_, answers, authorities, additionals] = self.header.counts.map(u32::from);
        let mut rest = self.message.get(Header::LEN + self.question?.wire_len()..)?;
        for _ in 0..answers + authorities + additionals.checked_sub(1)? {
            rest = RawRecord::split(rest)?.1;
        }
        let (record, _) = RawRecord::split(rest)?;
        Some((self.message.len() - rest.len(), record.rtype, record.rdata))
    }

    #[inline(always)]
    fn read_sections(&mut self) -> Option<()> {
        let mut rest = &self.message[Header::LEN..];
        let [questions, answers, authorities, additionals] = self.header.counts;
        if self.header.count(Section::Question) == 1 {
            let (name, fixed) = Name::split(rest).ok()?;
            let (&fields, after) = fixed.split_first_chunk()?;
            let fields = u32::from_be_bytes(fields);
            let (qtype, class) = ((fields >> 16) as u16, fields as u16);
            self.question = Some(Question { name, qtype: Rtype(qtype), class: Class(class) });
            rest = after;
        } else {
            for _ in 0..questions {
                rest = skip_name(rest)?.get(4..)?;
            }
        }
        for _ in 0..u32::from(answers) + u32::from(authorities) {
            let record;
            (record, rest) = RawRecord::split(rest)?;
            if matches!(record.rtype, Rtype::OPT | Rtype::TSIG) {
                return None;
            }
        }
        for left in (0..additionals).rev() {
            let (record, after) = RawRecord::split(rest)?;
            match record.rtype {
                // RFC 6891 §6.1.1: one OPT, owned by the root.
                Rtype::OPT if self.edns.is_some() || rest[0] != 0 => return None,
                Rtype::OPT => {
                    let edns = Edns::parse(record.class, record.ttl, record.rdata);
                    // Broken options still get an OPT in their FORMERR (RFC 6891 §7).
                    self.edns = edns.or_else(|| Edns::parse(record.class, record.ttl, &[]));
                    edns?;
                }
                // RFC 8945 §5.2: one TSIG, in the last place.
                Rtype::TSIG if left != 0 => return None,
                Rtype::TSIG => self.tsig_start = Some(self.message.len() - rest.len()),
                _ => {}
            }
            rest = after;
        }
        if !rest.is_empty() {
            // Windows appends `MS` to a transfer request. BIND and NSD ignore trailing bytes too.
            let is_transfer = matches!(self.question?.qtype, Rtype::AXFR | Rtype::IXFR);
            if !is_transfer || self.header.has(Header::QR) {
                return None;
            }
            self.message = &self.message[..self.message.len() - rest.len()];
        }
        // RFC 9619 §4: at most one question.
        (questions <= 1).then_some(())
    }
}

struct RawRecord<'a> {
    rtype: Rtype,
    class: u16,
    ttl: u32,
    rdata: &'a [u8],
}

impl<'a> RawRecord<'a> {
    #[inline]
    fn split(bytes: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (&[fields @ .., high, low], rest) = skip_name(bytes)?.split_first_chunk::<10>()?;
        let (rdata, rest) = rest.split_at_checked(u16::from_be_bytes([high, low]).into())?;
        let fields = u64::from_be_bytes(fields);
        let (rtype, class) = (Rtype((fields >> 48) as u16), (fields >> 32) as u16);
        Some((Self { rtype, class, ttl: fields as u32, rdata }, rest))
    }
}

/// What follows a name that may end in a pointer. The pointer is not followed.
#[inline]
fn skip_name(mut bytes: &[u8]) -> Option<&[u8]> {
    loop {
        match *bytes.first()? {
            0 => return bytes.get(1..),
            len @ 1..=63 => bytes = bytes.get(1 + usize::from(len)..)?,
            0xc0.. => return bytes.get(2..),
            _ => return None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUESTION: &[u8] = b"\x01a\0\0\x01\0\x01";
    const OPT: &[u8] = b"\0\0\x29\x04\xd0\0\0\x80\0\0\0";
    const TSIG: &[u8] = b"\x01k\0\0\xfa\0\xff\0\0\0\0\0\0";

    fn message(counts: [u16; 4], parts: &[&[u8]]) -> Vec<u8> {
        [&Header { id: 7, flags: 0, counts }.to_bytes()[..], &parts.concat()].concat()
    }

    #[test]
    fn finds_question_opt_and_tsig() {
        let bytes = message([1, 0, 0, 2], &[QUESTION, OPT, TSIG]);
        let query = Query::parse(&bytes).unwrap();
        assert!(query.is_well_formed && query.wants_dnssec());
        assert_eq!(query.question.unwrap().name.to_string(), "a.");
        assert_eq!(query.edns.unwrap().udp_size, 1232);
        assert_eq!(query.tsig_start, Some(bytes.len() - TSIG.len()));
    }

    #[test]
    fn misplaced_or_cut_parts_are_malformed() {
        for bytes in [
            message([2, 0, 0, 0], &[QUESTION, QUESTION]),
            message([1, 0, 0, 2], &[QUESTION, OPT, OPT]),
            message([1, 0, 0, 2], &[QUESTION, TSIG, OPT]),
            message([1, 1, 0, 0], &[QUESTION, OPT]),
            message([1, 0, 0, 1], &[QUESTION, &OPT[..10]]),
            message([1, 0, 0, 0], &[QUESTION, b"x"]),
            message([1, 0, 0, 0], &[b"\xc0\x0c\0\x01\0\x01"]),
        ] {
            assert!(!Query::parse(&bytes).unwrap().is_well_formed, "{bytes:?}");
        }
    }

    #[test]
    fn responses_and_scraps_are_no_queries() {
        let mut bytes = message([1, 0, 0, 0], &[QUESTION]);
        assert!(Query::parse(&bytes[..11]).is_none());
        bytes[2] |= 0x80;
        assert!(Query::parse(&bytes).is_none());
    }
}
