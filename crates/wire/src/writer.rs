//! Writes a message into a caller's buffer, with compression.

use arrayvec::ArrayVec;

use crate::compressor::{Compressor, ROOT};
use crate::{Class, Header, Name, Question, Rcode, RecordRef, Rtype, Section, rdata};

/// The message has no room for what was to be added, and is as it was before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the message is full")]
pub struct Full;

/// Sections must be written in their order.
pub struct Writer<'a> {
    /// Written out by [`Writer::finish`]. The counts are kept up to date here.
    pub header: Header,
    buffer: &'a mut [u8],
    len: usize,
    limit: usize,
    compressor: &'a mut Compressor,
}

/// A state to which a [`Writer`] can go back.
#[derive(Clone, Copy)]
pub struct Mark {
    len: usize,
    labels: usize,
    counts: [u16; 4],
}

/// An owner name, and once it has been written, where: the next record then needs no search.
#[derive(Clone, Copy)]
pub struct Owner<'a> {
    pub name: &'a Name,
    offset: Option<u16>,
}

impl<'a> Owner<'a> {
    #[inline]
    pub fn new(name: &'a Name) -> Self {
        Self { name, offset: None }
    }

    /// The owner for `name`, which is the question's name or one of its ancestors.
    #[inline]
    pub fn in_question(name: &'a Name, question: &Name) -> Self {
        let offset = Header::LEN + question.as_bytes().len() - name.as_bytes().len();
        Self { name, offset: (!name.is_root()).then_some(offset as u16) }
    }
}

impl<'a> Writer<'a> {
    pub const MAX_LEN: usize = u16::MAX as usize;

    /// The buffer must have room for a header. Its size, up to 65,535, is the first limit.
    #[inline]
    pub fn new(buffer: &'a mut [u8], compressor: &'a mut Compressor, header: Header) -> Self {
        compressor.truncate(0);
        let limit = buffer.len().min(Self::MAX_LEN);
        let header = Header { counts: [0; 4], ..header };
        Self { header, buffer, len: Header::LEN, limit, compressor }
    }

    /// Bounds the message from now on. Lower it to keep room for OPT and TSIG, then raise it.
    #[inline]
    pub fn set_limit(&mut self, limit: usize) {
        self.limit = limit.min(self.buffer.len()).min(Self::MAX_LEN);
    }

    /// The bytes written so far, with the header's.
    #[inline]
    pub fn size(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn mark(&self) -> Mark {
        Mark { len: self.len, labels: self.compressor.len(), counts: self.header.counts }
    }

    /// Takes back all that was written since `mark`. An [`Owner`] first written since then must
    /// not be used again.
    #[inline]
    pub fn rewind(&mut self, mark: Mark) {
        self.len = mark.len;
        self.header.counts = mark.counts;
        self.compressor.truncate(mark.labels);
    }

    #[inline]
    pub fn question(&mut self, question: Question<'_>) -> Result<(), Full> {
        self.entry(Section::Question, |writer| {
            writer.name(question.name)?;
            writer.bytes([question.qtype.0, question.class.0].map(u16::to_be_bytes).as_flattened())
        })
    }

    pub fn record(&mut self, section: Section, record: RecordRef<'_>) -> Result<(), Full> {
        let RecordRef { owner, rtype, ttl, rdata } = record;
        self.record_of(section, &mut Owner::new(owner), rtype, ttl, rdata)
    }

    /// Writes a record of class IN, compressing the names in its data where its type allows.
    #[inline]
    pub fn record_of(
        &mut self,
        section: Section,
        owner: &mut Owner<'_>,
        rtype: Rtype,
        ttl: u32,
        rdata: &[u8],
    ) -> Result<(), Full> {
        self.framed(section, owner, (rtype, Class::IN, ttl), |writer| {
            let (start, count) = rdata::compressible_names(rtype);
            let Some((head, mut rest)) = rdata.split_at_checked(start).filter(|_| count > 0) else {
                return writer.bytes(rdata);
            };
            writer.some_bytes(head)?;
            for _ in 0..count {
                let Ok((name, after)) = Name::split(rest) else { break };
                writer.name(name)?;
                rest = after;
            }
            writer.some_bytes(rest)
        })
    }

    /// Writes a record whose data is `parts`, one after the other and untouched.
    #[inline]
    pub fn raw_record(
        &mut self,
        section: Section,
        owner: &mut Owner<'_>,
        fields: (Rtype, Class, u32),
        parts: &[&[u8]],
    ) -> Result<(), Full> {
        self.framed(section, owner, fields, |writer| {
            parts.iter().try_for_each(|part| writer.bytes(part))
        })
    }

    /// Writes an OPT record of version 0, which holds the high bits of `rcode`.
    #[inline]
    pub fn opt(
        &mut self,
        udp_size: u16,
        rcode: Rcode,
        flags: u16,
        options: &[(u16, &[u8])],
    ) -> Result<(), Full> {
        let fields =
            (Rtype::OPT, Class(udp_size), u32::from(rcode.0 >> 4) << 24 | u32::from(flags));
        self.framed(Section::Additional, &mut Owner::new(Name::ROOT), fields, |writer| {
            options.iter().try_for_each(|(code, value)| {
                writer.bytes([*code, value.len() as u16].map(u16::to_be_bytes).as_flattened())?;
                writer.bytes(value)
            })
        })
    }

    /// Writes the header, and gives the size of the message.
    #[inline]
    pub fn finish(mut self) -> usize {
        self.message().len()
    }

    /// Writes the header, and lends the message as it stands.
    #[inline]
    pub fn message(&mut self) -> &[u8] {
        self.buffer[..Header::LEN].copy_from_slice(&self.header.to_bytes());
        &self.buffer[..self.len]
    }

    #[inline]
    fn framed(
        &mut self,
        section: Section,
        owner: &mut Owner<'_>,
        (rtype, class, ttl): (Rtype, Class, u32),
        write_rdata: impl FnOnce(&mut Self) -> Result<(), Full>,
    ) -> Result<(), Full> {
        let mut offset = owner.offset;
        self.entry(section, |writer| {
            match offset {
                Some(offset) => writer.pointer(offset)?,
                None => offset = writer.name(owner.name)?,
            }
            let fixed = [rtype.0, class.0, (ttl >> 16) as u16, ttl as u16, 0];
            writer.bytes(fixed.map(u16::to_be_bytes).as_flattened())?;
            let start = writer.len;
            write_rdata(writer)?;
            let rdata_len = (writer.len - start) as u16;
            writer.buffer[start - 2..start].copy_from_slice(&rdata_len.to_be_bytes());
            Ok(())
        })?;
        owner.offset = offset;
        Ok(())
    }

    #[inline]
    fn entry(
        &mut self,
        section: Section,
        write: impl FnOnce(&mut Self) -> Result<(), Full>,
    ) -> Result<(), Full> {
        let mark = self.mark();
        write(self).inspect_err(|_| self.rewind(mark))?;
        self.header.counts[section as usize] += 1;
        Ok(())
    }

    /// Gives the offset to which a later copy of the name can point.
    fn name(&mut self, name: &Name) -> Result<Option<u16>, Full> {
        let bytes = name.as_bytes();
        let mut starts = ArrayVec::<u8, { Name::MAX_LABELS }>::new();
        let mut end = 0;
        while bytes[end] != 0 {
            starts.push(end as u8);
            end += 1 + usize::from(bytes[end]);
        }
        let mut parent = ROOT;
        while let Some(&start) = starts.last() {
            let label = &bytes[start.into()..end];
            let Some(offset) = self.compressor.find(self.buffer, label, parent) else { break };
            (parent, end) = (offset, start.into());
            starts.pop();
        }
        let base = self.len;
        self.some_bytes(&bytes[..end])?;
        if parent == ROOT { self.bytes(&[0]) } else { self.pointer(parent) }?;
        for start in starts.iter().rev().copied().map(usize::from) {
            let remembered = self.compressor.remember(base + start, &bytes[start..end], parent);
            let Some(offset) = remembered else { return Ok(None) };
            (parent, end) = (offset, start);
        }
        Ok((parent != ROOT).then_some(parent))
    }

    #[inline]
    fn pointer(&mut self, offset: u16) -> Result<(), Full> {
        self.bytes(&(0xc000 | offset).to_be_bytes())
    }

    /// Saves the call to `memcpy` where there is usually nothing to copy.
    #[inline]
    fn some_bytes(&mut self, bytes: &[u8]) -> Result<(), Full> {
        if bytes.is_empty() { Ok(()) } else { self.bytes(bytes) }
    }

    #[inline]
    fn bytes(&mut self, bytes: &[u8]) -> Result<(), Full> {
        let end = self.len + bytes.len();
        if end > self.limit {
            return Err(Full);
        }
        self.buffer[self.len..end].copy_from_slice(bytes);
        self.len = end;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::NameBuf;

    const HEADER: Header = Header { id: 1, flags: 0, counts: [0; 4] };

    fn write(writer: &mut Writer, owner: &str, rtype: Rtype, target: &str) -> Result<(), Full> {
        let (owner, target): (NameBuf, NameBuf) = (owner.parse().unwrap(), target.parse().unwrap());
        let record = RecordRef { owner: &owner, rtype, ttl: 1, rdata: target.as_bytes() };
        writer.record(Section::Answer, record)
    }

    #[test]
    fn compresses_only_identical_bytes_in_the_oldest_types() {
        let (mut buffer, mut compressor) = ([0; 512], Compressor::default());
        let mut writer = Writer::new(&mut buffer, &mut compressor, HEADER);
        write(&mut writer, "a.org", Rtype::NS, "b.a.org").unwrap();
        write(&mut writer, "b.a.org", Rtype::NS, "A.org").unwrap();
        write(&mut writer, "org", Rtype::DNAME, "a.org").unwrap();
        let len = writer.finish();
        let expected: [&[u8]; 3] = [
            b"\x01a\x03org\0\0\x02\0\x01\0\0\0\x01\0\x04\x01b\xc0\x0c",
            b"\xc0\x1d\0\x02\0\x01\0\0\0\x01\0\x04\x01A\xc0\x0e",
            b"\xc0\x0e\0\x27\0\x01\0\0\0\x01\0\x07\x01a\x03org\0",
        ];
        assert_eq!(buffer[12..len], expected.concat());
    }

    #[test]
    fn a_record_that_does_not_fit_leaves_no_trace() {
        let (mut buffer, mut compressor) = ([0; 512], Compressor::default());
        let mut writer = Writer::new(&mut buffer, &mut compressor, HEADER);
        writer.set_limit(30);
        assert_eq!(write(&mut writer, "a.org", Rtype::NS, "b.net"), Err(Full));
        assert_eq!((writer.size(), writer.header.counts), (12, [0; 4]));
        write(&mut writer, "org", Rtype::NS, ".").unwrap();
        assert_eq!(buffer[12..17], *b"\x03org\0");
    }
}
