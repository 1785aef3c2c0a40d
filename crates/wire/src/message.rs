//! Reads the records of any message, request or reply.

use crate::edns::Edns;
use crate::rdata::{self, read_name};
use crate::{Class, Header, Name, NameArray, NameBuf, Query, Question, Rcode, RecordRef};
use crate::{Rtype, Section};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MessageError {
    #[error("the message is malformed")]
    Malformed,
    #[error("at `{owner}`, {cause}")]
    InvalidData { owner: NameBuf, cause: rdata::Invalid },
}

/// A message whose records are well framed, with OPT and TSIG in their places.
#[derive(Clone, Copy, Debug)]
pub struct Message<'a> {
    pub bytes: &'a [u8],
    pub header: Header,
    pub question: Option<Question<'a>>,
    pub edns: Option<Edns<'a>>,
    pub tsig_start: Option<usize>,
}

impl<'a> Message<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, MessageError> {
        let query = Header::parse(bytes).map(|header| Query::parse_after_header(bytes, header));
        let Some(Query { header, question, edns, tsig_start, is_well_formed: true, .. }) = query
        else {
            return Err(MessageError::Malformed);
        };
        Ok(Self { bytes, header, question, edns, tsig_start })
    }

    /// The response code, with the bits that the OPT record adds.
    pub fn rcode(&self) -> Rcode {
        let high = self.edns.map_or(0, |edns| u16::from(edns.rcode_high));
        Rcode(high << 4 | self.header.rcode().0)
    }

    pub fn records(&self) -> Records<'a> {
        Records {
            message: self.bytes,
            position: Header::LEN + self.question.map_or(0, |question| question.wire_len()),
            left: self.header.counts,
            owner: Name::ROOT.into(),
            owner_start: None,
            rdata: Vec::new(),
        }
    }
}

/// A record, and where and in which class the message has it.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    pub section: Section,
    pub class: Class,
    pub record: RecordRef<'a>,
}

/// Lends a message's records one at a time, without OPT and TSIG.
pub struct Records<'a> {
    message: &'a [u8],
    position: usize,
    left: [u16; 4],
    owner: NameArray,
    /// Where `owner` is spelt out: most records point to the owner before them.
    owner_start: Option<usize>,
    rdata: Vec<u8>,
}

impl Records<'_> {
    /// The next record, with its names decompressed and its data valid for its type. Only in the
    /// classes ANY and NONE may the data be absent (RFC 2136 §2.4, §2.5).
    #[inline]
    pub fn read(&mut self) -> Result<Option<Entry<'_>>, MessageError> {
        let Some(entry) = self.read_unvalidated()? else { return Ok(None) };
        let RecordRef { owner, rtype, rdata, .. } = entry.record;
        if !rdata.is_empty() || !matches!(entry.class, Class::ANY | Class::NONE) {
            rdata::validate(rtype, rdata)
                .map_err(|cause| MessageError::InvalidData { owner: owner.into(), cause })?;
        }
        Ok(Some(entry))
    }

    /// Like [`Records::read`], for a caller that validates the data itself.
    #[inline]
    pub fn read_unvalidated(&mut self) -> Result<Option<Entry<'_>>, MessageError> {
        let sections = [Section::Answer, Section::Authority, Section::Additional];
        while let Some(section) = sections.into_iter().find(|&s| self.left[s as usize] > 0) {
            self.left[section as usize] -= 1;
            self.read_owner().ok_or(MessageError::Malformed)?;
            let (words, _) = self.message[self.position..].as_chunks();
            let words = words.first_chunk().ok_or(MessageError::Malformed)?;
            let [rtype, class, ttl_high, ttl_low, len] = words.map(u16::from_be_bytes);
            let (rtype, class) = (Rtype(rtype), Class(class));
            let data = self.position + 10..self.position + 10 + usize::from(len);
            self.position = data.end;
            if matches!(rtype, Rtype::OPT | Rtype::TSIG) {
                continue;
            }
            self.rdata.clear();
            if len > 0 {
                rdata::decompress(rtype, self.message, data, &mut self.rdata).map_err(|cause| {
                    MessageError::InvalidData { owner: (*self.owner).into(), cause }
                })?;
            }
            let ttl = u32::from(ttl_high) << 16 | u32::from(ttl_low);
            let record = RecordRef { owner: &self.owner, rtype, ttl, rdata: &self.rdata };
            return Ok(Some(Entry { section, class, record }));
        }
        Ok(None)
    }

    #[inline]
    fn read_owner(&mut self) -> Option<()> {
        let word = u16::from_be_bytes(*self.message.get(self.position..)?.first_chunk()?);
        let pointer = word.checked_sub(0xc000).map(usize::from);
        if pointer.is_some() && pointer == self.owner_start {
            self.position += 2;
        } else {
            self.owner_start = pointer.or(Some(self.position));
            (self.owner, self.position) = read_name(self.message, self.position)?;
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEAD: &[u8] = b"\0\x01\x80\0\0\x01\0\x02\0\0\0\x01\x01A\x03org\0\0\x02\0\x01";
    const NS: &[u8] = b"\x01b\xc0\x0c\0\x02\0\x01\0\x01\0\0\0\x05\x02Ns\xc0\x0e";
    const BADVERS: &[u8] = b"\0\0\x29\x04\xd0\x01\0\0\0\0\0";

    fn read_all(second: &[u8]) -> Result<Vec<(String, u32, Vec<u8>)>, MessageError> {
        let bytes = [HEAD, NS, second, BADVERS].concat();
        let message = Message::parse(&bytes)?;
        assert_eq!(message.rcode(), Rcode::BADVERS);
        let (mut records, mut all) = (message.records(), Vec::new());
        while let Some(Entry { record, .. }) = records.read()? {
            all.push((record.owner.to_string(), record.ttl, record.rdata.to_vec()));
        }
        Ok(all)
    }

    #[test]
    fn names_are_decompressed_in_their_own_case() {
        let records = read_all(b"\xc0\x17\0\x01\0\x01\0\0\0\x05\0\x04abcd").unwrap();
        assert_eq!(records[0], ("b.A.org.".into(), 65536, b"\x02Ns\x03org\0".into()));
        assert_eq!(records[1..], [("b.A.org.".into(), 5, b"abcd".into())]);
    }

    #[test]
    fn data_may_be_absent_only_in_the_classes_of_an_update() {
        assert!(read_all(b"\0\0\x01\0\xff\0\0\0\0\0\0").is_ok());
        let error = read_all(b"\0\0\x01\0\x01\0\0\0\0\0\0").unwrap_err();
        assert!(matches!(error, MessageError::InvalidData { owner, .. } if owner.is_root()));
    }

    #[test]
    fn an_owner_that_points_to_itself_is_malformed() {
        let second = b"\xc0\x2a\0\x01\0\x01\0\0\0\x05\0\x04abcd";
        assert_eq!(read_all(second), Err(MessageError::Malformed));
    }
}
