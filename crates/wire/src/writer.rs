//! Writes a message into a caller's buffer, with compression.

use crate::compressor::{Compressor, POINTER, reachable};
use crate::{
    Class, Excerpt, Header, Name, Question, Rcode, RecordRef, Rtype, Section, rdata, short,
};

/// The type, class, TTL and data length of a record.
const FIXED_LEN: usize = 10;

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
    /// Where the question's name ends, or 0 without one.
    question_end: usize,
    compressor: &'a mut Compressor,
}

/// A state to which a [`Writer`] can go back.
#[derive(Clone, Copy)]
pub struct Mark {
    len: usize,
    names: usize,
    counts: [u16; 4],
}

/// An owner name, and once it has been written, where: the next record then needs no search.
#[derive(Clone, Copy)]
pub struct Owner<'a>(Spelling<'a>);

#[derive(Clone, Copy)]
enum Spelling<'a> {
    Name(&'a Name),
    At(u16),
    /// A label that no other name shares, in front of the name at an offset or of the root.
    Hashed(&'a [u8; 32], Option<u16>),
}

impl<'a> Owner<'a> {
    #[inline]
    pub fn new(name: &'a Name) -> Self {
        Self(Spelling::Name(name))
    }

    /// The owner for `name`, which is the question's name or one of its ancestors.
    #[inline]
    pub fn in_question(name: &'a Name, question: &Name) -> Self {
        Self(question_offset(name, question).map_or(Spelling::Name(name), Spelling::At))
    }

    /// The owner of an NSEC3, whose `label` is not worth looking for or remembering. `apex` is as
    /// the name for [`Owner::in_question`].
    #[inline]
    pub fn hashed(label: &'a [u8; 32], apex: &Name, question: &Name) -> Self {
        Self(Spelling::Hashed(label, question_offset(apex, question)))
    }
}

/// The root is shorter than a pointer to it.
#[inline]
fn question_offset(name: &Name, question: &Name) -> Option<u16> {
    let offset = Header::LEN + question.as_bytes().len() - name.as_bytes().len();
    (!name.is_root()).then_some(offset as u16)
}

impl<'a> Writer<'a> {
    pub const MAX_LEN: usize = u16::MAX as usize;

    /// The buffer must have room for a header. Its size, up to 65,535, is the first limit.
    #[inline]
    pub fn new(buffer: &'a mut [u8], compressor: &'a mut Compressor, header: Header) -> Self {
        compressor.truncate(0);
        let limit = buffer.len().min(Self::MAX_LEN);
        let header = Header { counts: [0; 4], ..header };
        Self { header, buffer, len: Header::LEN, limit, question_end: 0, compressor }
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
        Mark { len: self.len, names: self.compressor.len(), counts: self.header.counts }
    }

    /// Takes back all that was written since `mark`. An [`Owner`] first written since then must
    /// not be used again.
    #[inline]
    pub fn rewind(&mut self, mark: Mark) {
        if mark.len < self.question_end {
            self.question_end = 0;
        }
        self.len = mark.len;
        self.header.counts = mark.counts;
        self.compressor.truncate(mark.names);
    }

    /// Call it once, before any record.
    #[inline(always)]
    pub fn question(&mut self, question: Question<'_>) -> Result<(), Full> {
        debug_assert_eq!(self.len, Header::LEN);
        let mut room = self.room(question.wire_len())?;
        put(&mut room, question.name.as_bytes());
        put(
            &mut room,
            &(u32::from(question.qtype.0) << 16 | u32::from(question.class.0)).to_be_bytes(),
        );
        self.question_end = Header::LEN + question.name.as_bytes().len();
        self.header.counts[Section::Question as usize] += 1;
        Ok(())
    }

    pub fn record(&mut self, section: Section, record: RecordRef<'_>) -> Result<(), Full> {
        let RecordRef { owner, rtype, ttl, rdata } = record;
        self.record_of(section, &mut Owner::new(owner), rtype, ttl, rdata)
    }

    /// Writes a record of class IN, compressing the names in its data where its type allows.
    #[inline(always)]
    pub fn record_of(
        &mut self,
        section: Section,
        owner: &mut Owner<'_>,
        rtype: Rtype,
        ttl: u32,
        rdata: &[u8],
    ) -> Result<(), Full> {
        let (fields, (start, count)) = ((rtype, Class::IN, ttl), rdata::compressible_names(rtype));
        if count == 0 || start >= rdata.len() {
            return self.raw_record(section, owner, fields, &[rdata]);
        }
        // Nearly always there is room for the data as it is, and a name at its end is cut short there.
        if count == 1 && self.raw_record(section, owner, fields, &[rdata]).is_ok() {
            let rdata_at = self.len - rdata.len();
            if let Some((at, offset)) = self.find_suffix(&rdata[start..], rdata_at + start) {
                self.len = at + 2;
                let written = &mut self.buffer[rdata_at - 2..self.len];
                *written.last_chunk_mut().expect("it has a length") =
                    (POINTER | offset).to_be_bytes();
                written[..2].copy_from_slice(&((self.len - rdata_at) as u16).to_be_bytes());
            }
            return Ok(());
        }
        self.record_by_names(section, *owner, fields, rdata).map(|written| *owner = written)
    }

    /// Writes the usual NS set of a referral with no search: its servers have one parent, and the
    /// message names them nowhere else. Gives nothing for any other set, and writes nothing then.
    /// On an error, some records may be left.
    #[inline(never)]
    pub fn sibling_servers<'r>(
        &mut self,
        section: Section,
        owner: Owner<'_>,
        ttl: u32,
        mut rdatas: impl Iterator<Item = &'r [u8]>,
    ) -> Option<Result<(), Full>> {
        let Spelling::At(owner) = owner.0 else { return None };
        let split = |name: &'r [u8]| name.split_at_checked(1 + usize::from(*name.first()?));
        let (mark, first) = (self.mark(), rdatas.next()?);
        let (label, parent) = split(first).filter(|(_, parent)| parent.len() > 1)?;
        let mut pointer = POINTER | reachable(self.len + 2 + FIXED_LEN + label.len())?;
        let question = self.buffer.get(Header::LEN..self.question_end).unwrap_or_default();
        let mut rest = parent;
        let shared = loop {
            match (find_in_question(question, rest), split(rest)) {
                (None, Some((_, above @ [_, _, ..]))) => rest = above,
                (shared, _) => break shared,
            }
        };
        let write = |writer: &mut Self, labels: &[u8], pointer: u16| {
            let parts = [labels, &pointer.to_be_bytes()];
            writer.raw_record(
                section,
                &mut Owner(Spelling::At(owner)),
                (Rtype::NS, Class::IN, ttl),
                &parts,
            )
        };
        let mut written = match shared {
            Some(offset) => {
                if rest.len() == parent.len() {
                    pointer = POINTER | offset;
                }
                write(self, &first[..first.len() - rest.len()], POINTER | offset)
            }
            // The last two bytes take the place of a pointer.
            None => {
                let (labels, &end) = first.split_last_chunk()?;
                write(self, labels, u16::from_be_bytes(end))
            }
        };
        for rdata in rdatas {
            let Some((label, _)) = split(rdata).filter(|(_, own)| short::equal(own, parent)) else {
                self.rewind(mark);
                return None;
            };
            written = written.and_then(|()| write(self, label, pointer));
        }
        Some(written)
    }

    /// Needs no more room than the record takes in the end.
    #[inline(never)]
    fn record_by_names<'o>(
        &mut self,
        section: Section,
        mut owner: Owner<'o>,
        fields: (Rtype, Class, u32),
        rdata: &[u8],
    ) -> Result<Owner<'o>, Full> {
        let (start, count) = rdata::compressible_names(fields.0);
        let (head, mut rest) = rdata.split_at(start);
        let mark = self.mark();
        let mut write = || {
            self.begin(&mut owner, fields, 0)?;
            let start = self.len;
            self.bytes(head)?;
            for _ in 0..count {
                let Ok((name, after)) = Name::split(rest) else { break };
                self.name(name)?;
                rest = after;
            }
            self.bytes(rest)?;
            let rdata_len = (self.len - start) as u16;
            self.buffer[start - 2..][..2].copy_from_slice(&rdata_len.to_be_bytes());
            Ok(())
        };
        write().inspect_err(|_| self.rewind(mark))?;
        self.header.counts[section as usize] += 1;
        Ok(owner)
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
        let mut room = self.begin(owner, fields, parts.iter().map(|part| part.len()).sum())?;
        for part in parts {
            put(&mut room, part);
        }
        self.header.counts[section as usize] += 1;
        Ok(())
    }

    /// The records written since `mark`, all in one section, unless they are too long to keep.
    pub fn excerpt(&self, mark: Mark) -> Option<Excerpt> {
        Excerpt::new(&self.buffer[..self.len], mark.len, self.question_end)
    }

    /// Writes those records again. The names that they share with their own question must end this
    /// one too. No later name is compressed against theirs.
    #[inline(always)]
    pub fn repeat(&mut self, section: Section, excerpt: &Excerpt) -> Result<(), Full> {
        let (start, question_end) = (self.len, self.question_end);
        debug_assert!(reachable(start + excerpt.len()).is_some());
        excerpt.copy_to(self.room(excerpt.len())?, start, question_end);
        self.header.counts[section as usize] += excerpt.records;
        Ok(())
    }

    /// Whether pointers would reach all of an excerpt that came next.
    #[inline]
    pub fn can_repeat(&self) -> bool {
        reachable(self.len + Excerpt::MAX_LEN).is_some()
    }

    /// Writes an OPT record of version 0, which holds the high bits of `rcode`.
    #[inline(always)]
    pub fn opt(
        &mut self,
        udp_size: u16,
        rcode: Rcode,
        flags: u16,
        options: &[(u16, &[u8])],
    ) -> Result<(), Full> {
        let len = options.iter().map(|(_, value)| 4 + value.len()).sum();
        let ttl = u32::from(rcode.0 >> 4) << 24 | u32::from(flags);
        let mut room = self.room(1 + FIXED_LEN + len)?;
        put(&mut room, &[0]);
        put_fixed(&mut room, (Rtype::OPT, Class(udp_size), ttl), len);
        for (code, value) in options {
            put(&mut room, &(u32::from(*code) << 16 | value.len() as u32).to_be_bytes());
            put(&mut room, value);
        }
        self.header.counts[Section::Additional as usize] += 1;
        Ok(())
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

    /// Writes a record up to its data, and gives the room for that. Nothing is written on an error.
    #[inline(always)]
    fn begin(
        &mut self,
        owner: &mut Owner<'_>,
        fields: (Rtype, Class, u32),
        rdata_len: usize,
    ) -> Result<&mut [u8], Full> {
        let rest_len = FIXED_LEN + rdata_len;
        let mut room;
        match owner.0 {
            Spelling::At(offset) => {
                room = self.room(2 + rest_len)?;
                put(&mut room, &(POINTER | offset).to_be_bytes());
            }
            Spelling::Hashed(label, parent) => {
                let offset = reachable(self.len);
                room = self.room(1 + label.len() + parent.map_or(1, |_| 2) + rest_len)?;
                put(&mut room, &[label.len() as u8]);
                put(&mut room, label);
                match parent {
                    Some(parent) => put(&mut room, &(POINTER | parent).to_be_bytes()),
                    None => put(&mut room, &[0]),
                }
                owner.0 = offset.map_or(owner.0, Spelling::At);
            }
            Spelling::Name(name) => {
                owner.0 = self.owner_name(name, rest_len)?.map_or(owner.0, Spelling::At);
                room = self.room(rest_len)?;
            }
        }
        put_fixed(&mut room, fields, rdata_len);
        Ok(room)
    }

    /// Writes a name only if `rest_len` more bytes fit behind it.
    fn owner_name(&mut self, name: &Name, rest_len: usize) -> Result<Option<u16>, Full> {
        let mark = self.mark();
        let written = self.name(name).ok().filter(|_| self.len + rest_len <= self.limit);
        written.ok_or(Full).inspect_err(|_| self.rewind(mark))
    }

    /// Gives the offset to which a later copy of the name can point.
    #[inline(always)]
    fn name(&mut self, name: &Name) -> Result<Option<u16>, Full> {
        let (bytes, start) = (name.as_bytes(), self.len);
        let Some((at, offset)) = self.find_suffix(bytes, start) else {
            self.bytes(bytes)?;
            return Ok(reachable(start).filter(|_| !name.is_root()));
        };
        let mut room = self.room(at + 2 - start)?;
        put(&mut room, &bytes[..at - start]);
        put(&mut room, &(POINTER | offset).to_be_bytes());
        Ok(if at == start { Some(offset) } else { reachable(start) })
    }

    /// For a name that will stand at `start`: where a pointer can end it, and to what offset.
    /// The labels in front of that are remembered.
    #[inline(never)]
    fn find_suffix(&mut self, mut name: &[u8], start: usize) -> Option<(usize, u16)> {
        let (message, end) = (&self.buffer[..start], start + name.len());
        let question = message.get(Header::LEN..self.question_end).unwrap_or_default();
        while let [len @ 1..=63, _, _, ..] = *name {
            let at = end - name.len();
            let found = find_in_question(question, name);
            if let Some(offset) = found.or_else(|| self.compressor.find_or_add(message, name, at)) {
                return Some((at, offset));
            }
            name = name.get(1 + usize::from(len)..)?;
        }
        None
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

/// The question is not in the compressor: a name's length tells where it would stand there.
#[inline(always)]
fn find_in_question(question: &[u8], name: &[u8]) -> Option<u16> {
    let skipped = question.len().checked_sub(name.len())?;
    let is_there = question.get(skipped + 1)? == name.get(1)? && ends_in(question, name);
    is_there.then_some((Header::LEN + skipped) as u16)
}

/// Whether `name` is `question` or an ancestor of it, in the same letter case.
#[inline(never)]
fn ends_in(mut question: &[u8], name: &[u8]) -> bool {
    while question.len() > name.len() {
        question = &question[1 + usize::from(question[0])..];
    }
    short::equal(question, name)
}

/// Fills the front of `room`, and takes those bytes off it.
#[inline(always)]
fn put(room: &mut &mut [u8], bytes: &[u8]) {
    let filled;
    (filled, *room) = std::mem::take(room).split_at_mut(bytes.len());
    short::copy(filled, bytes);
}

#[inline(always)]
fn put_fixed(room: &mut &mut [u8], (rtype, class, ttl): (Rtype, Class, u32), rdata_len: usize) {
    let fields = u64::from(rtype.0) << 48 | u64::from(class.0) << 32 | u64::from(ttl);
    put(room, &fields.to_be_bytes());
    put(room, &(rdata_len as u16).to_be_bytes());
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

    fn message(qname: &str, fill: impl FnOnce(&mut Writer, &Name)) -> Vec<u8> {
        let (mut buffer, mut compressor) = ([0; 512], Compressor::default());
        let (mut writer, name) =
            (Writer::new(&mut buffer, &mut compressor, HEADER), qname.parse::<NameBuf>().unwrap());
        writer.question(Question { name: &name, qtype: Rtype::A, class: Class::IN }).unwrap();
        fill(&mut writer, &name);
        writer.message().to_vec()
    }

    #[test]
    fn a_pointer_into_the_question_leads_to_a_label() {
        let written =
            message(r"a\003org", |writer, _| write(writer, "org", Rtype::NS, ".").unwrap());
        assert_eq!(written[23..28], *b"\x03org\0");
        let written = message("a.org", |writer, _| write(writer, "org", Rtype::NS, ".").unwrap());
        assert_eq!(written[23..25], *b"\xc0\x0e");
    }

    #[test]
    fn sibling_servers_are_compressed_as_any_records_are() {
        for (servers, are_siblings) in [
            (&["a.x.net", "bb.x.net", "c.x.net"][..], true),
            (&["a.x.org", "b.x.org"], true),
            (&["a.org", "b.org"], true),
            (&["a.x.net", "b.x.net", "c.X.net"], false),
            (&["net", "org"], false),
            (&["."], false),
        ] {
            let servers =
                Vec::from_iter(servers.iter().map(|name| name.parse::<NameBuf>().unwrap()));
            let together = message("kid.org", |writer, name| {
                let (owner, rdatas) =
                    (Owner::in_question(name, name), servers.iter().map(|it| it.as_bytes()));
                let written = writer.sibling_servers(Section::Answer, owner, 1, rdatas);
                assert_eq!(written, are_siblings.then_some(Ok(())));
            });
            let singly = message("kid.org", |writer, _| {
                for server in servers.iter().filter(|_| are_siblings) {
                    write(writer, "kid.org", Rtype::NS, &server.to_string()).unwrap();
                }
            });
            assert_eq!(together, singly);
        }
    }

    #[test]
    fn an_excerpt_has_its_pointers_moved() {
        let fill = |writer: &mut Writer| {
            write(writer, "x.org", Rtype::NS, "a.net").unwrap();
            write(writer, "x.org", Rtype::NS, "b.a.net").unwrap();
        };
        let mut excerpt = None;
        message("a.org", |writer, _| {
            let mark = writer.mark();
            fill(writer);
            excerpt = writer.excerpt(mark);
            // This one points into the records before it.
            let mark = writer.mark();
            fill(writer);
            assert!(writer.excerpt(mark).is_none());
        });
        let repeat = |writer: &mut Writer, _: &Name| {
            writer.repeat(Section::Answer, excerpt.as_ref().unwrap()).unwrap();
        };
        assert_eq!(
            message("a.longer.org", repeat),
            message("a.longer.org", |writer, _| fill(writer))
        );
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
