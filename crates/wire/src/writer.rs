//! Writes a message into a caller's buffer, with compression.

use arrayvec::ArrayVec;

use crate::compressor::{Compressor, ROOT, reachable};
use crate::{Class, Header, Label, Name, Question, Rcode, RecordRef, Rtype, Section, rdata, short};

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
pub struct Owner<'a>(Spelling<'a>);

#[derive(Clone, Copy)]
enum Spelling<'a> {
    Name(&'a Name),
    At(u16),
    /// A label that no other name shares, in front of the name at an offset.
    Unique(&'a Label, u16),
}

impl<'a> Owner<'a> {
    #[inline]
    pub fn new(name: &'a Name) -> Self {
        Self(Spelling::Name(name))
    }

    /// The owner for `name`, which is the question's name or one of its ancestors.
    #[inline]
    pub fn in_question(name: &'a Name, question: &Name) -> Self {
        match question_offset(name, question) {
            ROOT => Self::new(name),
            offset => Self(Spelling::At(offset)),
        }
    }

    /// The owner of an NSEC3, whose `label` is not worth looking for or remembering. `apex` is as
    /// the name for [`Owner::in_question`].
    #[inline]
    pub fn hashed(label: &'a [u8; 32], apex: &Name, question: &Name) -> Self {
        Self(Spelling::Unique(label, question_offset(apex, question)))
    }
}

#[inline]
fn question_offset(name: &Name, question: &Name) -> u16 {
    let offset = Header::LEN + question.as_bytes().len() - name.as_bytes().len();
    if name.is_root() { ROOT } else { offset as u16 }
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
            writer.bytes(head)?;
            for _ in 0..count {
                let Ok((name, after)) = Name::split(rest) else { break };
                writer.name(name)?;
                rest = after;
            }
            writer.bytes(rest)
        })
    }

    /// Writes a record whose data is `parts`, one after the other and untouched.
    #[inline(always)]
    pub fn raw_record<const N: usize>(
        &mut self,
        section: Section,
        owner: &mut Owner<'_>,
        fields: (Rtype, Class, u32),
        parts: &[&[u8]; N],
    ) -> Result<(), Full> {
        self.framed(section, owner, fields, |writer| {
            let mut room = writer.room(parts.iter().map(|part| part.len()).sum())?;
            for part in parts {
                let filled;
                (filled, room) = room.split_at_mut(part.len());
                short::copy(filled, part);
            }
            Ok(())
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
        self.framed(Section::Additional, &mut Owner(Spelling::At(ROOT)), fields, |writer| {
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

    #[inline(always)]
    fn framed(
        &mut self,
        section: Section,
        owner: &mut Owner<'_>,
        (rtype, class, ttl): (Rtype, Class, u32),
        write_rdata: impl FnOnce(&mut Self) -> Result<(), Full>,
    ) -> Result<(), Full> {
        let mut spelling = owner.0;
        self.entry(section, |writer| {
            match spelling {
                Spelling::At(offset) => writer.end_name(offset)?,
                _ => spelling = writer.owner(spelling)?,
            }
            let fixed = writer.room(10)?;
            let fields = u64::from(rtype.0) << 48 | u64::from(class.0) << 32 | u64::from(ttl);
            fixed[..8].copy_from_slice(&fields.to_be_bytes());
            let start = writer.len;
            write_rdata(writer)?;
            let rdata_len = (writer.len - start) as u16;
            writer.buffer[start - 2..start].copy_from_slice(&rdata_len.to_be_bytes());
            Ok(())
        })?;
        owner.0 = spelling;
        Ok(())
    }

    #[inline(always)]
    fn entry(
        &mut self,
        section: Section,
        write: impl FnOnce(&mut Self) -> Result<(), Full>,
    ) -> Result<(), Full> {
        let (len, labels) = (self.len, self.compressor.len());
        if write(self).is_err() {
            self.rewind(Mark { len, labels, counts: self.header.counts });
            return Err(Full);
        }
        self.header.counts[section as usize] += 1;
        Ok(())
    }

    /// Gives the spelling for the owner's next record.
    fn owner<'o>(&mut self, spelling: Spelling<'o>) -> Result<Spelling<'o>, Full> {
        let offset = match spelling {
            Spelling::Name(name) => self.name(name)?,
            Spelling::At(offset) => self.end_name(offset).map(|()| None)?,
            Spelling::Unique(label, parent) => {
                let offset = reachable(self.len);
                self.bytes(&[label.len() as u8])?;
                self.bytes(label)?;
                self.end_name(parent).map(|()| offset)?
            }
        };
        Ok(offset.map_or(spelling, Spelling::At))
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
        let (mut starts, mut parent) = (&starts[..], ROOT);
        while let [earlier @ .., start] = starts {
            let label = &bytes[usize::from(*start)..end];
            let Some(offset) = self.compressor.find(self.buffer, label, parent) else { break };
            (starts, parent, end) = (earlier, offset, usize::from(*start));
        }
        let base = self.len;
        self.bytes(&bytes[..end])?;
        self.end_name(parent)?;
        for start in starts.iter().rev().copied().map(usize::from) {
            let remembered = self.compressor.remember(base + start, &bytes[start..end], parent);
            let Some(offset) = remembered else { return Ok(None) };
            (parent, end) = (offset, start);
        }
        Ok((parent != ROOT).then_some(parent))
    }

    /// Ends a name with the one at `rest`.
    #[inline(always)]
    fn end_name(&mut self, rest: u16) -> Result<(), Full> {
        if rest == ROOT { self.bytes(&[0]) } else { self.bytes(&(0xc000 | rest).to_be_bytes()) }
    }

    #[inline(always)]
    fn bytes(&mut self, bytes: &[u8]) -> Result<(), Full> {
        self.room(bytes.len()).map(|room| short::copy(room, bytes))
    }

    /// Takes the next `len` bytes of the message, for the caller to fill.
    #[inline(always)]
    fn room(&mut self, len: usize) -> Result<&mut [u8], Full> {
        let (start, end) = (self.len, self.len + len);
        if end > self.limit {
            return Err(Full);
        }
        self.len = end;
        Ok(&mut self.buffer[start..end])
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
