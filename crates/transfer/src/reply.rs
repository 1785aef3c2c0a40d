//! Packs the reply to an AXFR, IXFR, NOTIFY or UPDATE into messages, and signs them with TSIG.

use std::cell::RefCell;

use wire::edns::{self, Edns, ExtendedError};
use wire::tsig::Signer;
use wire::{
    Class, Compressor, Header, Mark, Name, NameBuf, Owner, Query, Question, Rcode, RecordRef,
};
use wire::{Rtype, Section, Writer};

/// Pointers reach no further into a message, so longer messages would compress worse.
const MESSAGE_LEN: usize = 16 << 10;
/// An OPT record with an EXPIRE option, which is longer than an extended error.
const MAX_OPT_LEN: usize = edns::OPT_LEN + OPTION_HEADER_LEN + 4;
const OPTION_HEADER_LEN: usize = 4;
/// RFC 8467 §4.1.
const PADDING_BLOCK: usize = 468;

thread_local! {
    /// Kept by the thread, since clearing new buffers would cost more than writing a short reply.
    static SCRATCH: RefCell<(Vec<u8>, Compressor)> =
        RefCell::new((vec![0; Writer::MAX_LEN], Compressor::default()));
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a record of type {rtype} at `{owner}` is too large for a message")]
pub struct Oversized {
    owner: NameBuf,
    rtype: Rtype,
}

/// What every message of one reply has around its records.
#[derive(Clone)]
pub struct ReplyWriter {
    header: Header,
    question: Option<(NameBuf, Rtype, Class)>,
    /// Our size, and the flags that we echo.
    edns: Option<(u16, u16)>,
    wants_expire: bool,
    wants_padding: bool,
    wants_keepalive: bool,
    keepalive: Option<[u8; 2]>,
    is_padded: bool,
    expire: Option<[u8; 4]>,
    cookie: Option<Box<[u8]>>,
    tsig_len: usize,
}

impl ReplyWriter {
    /// `tsig_len` is the room to leave for a signature.
    pub fn new(request: &Query<'_>, edns_size: u16, tsig_len: usize) -> Self {
        let has_option =
            |code| request.edns.is_some_and(|opt| opt.version == 0 && opt.option(code).is_some());
        Self {
            header: request.header.reply(),
            question: request.question.map(|q| (q.name.into(), q.qtype, q.class)),
            edns: request.edns.map(|opt| (edns_size, opt.flags & Edns::DO)),
            wants_expire: has_option(edns::EXPIRE),
            wants_padding: has_option(edns::PADDING),
            wants_keepalive: has_option(edns::TCP_KEEPALIVE),
            keepalive: None,
            is_padded: false,
            expire: None,
            cookie: None,
            tsig_len,
        }
    }

    /// Answers the request's COOKIE option with this value (RFC 7873 §5.2).
    #[must_use]
    pub fn with_cookie(self, option: Option<&[u8]>) -> Self {
        Self { cookie: option.map(Box::from), ..self }
    }

    /// On an encrypted transport, pads every message if the request was padded (RFC 7830 §4).
    #[must_use]
    pub fn with_padding(self, is_encrypted: bool) -> Self {
        Self { is_padded: self.wants_padding && is_encrypted, ..self }
    }

    /// Tells a client that asked the connection's idle timeout, in tenths of a second (RFC 7828 §3.3.2).
    #[must_use]
    pub fn with_keepalive(self, tenths: Option<u16>) -> Self {
        Self { keepalive: tenths.filter(|_| self.wants_keepalive).map(u16::to_be_bytes), ..self }
    }

    /// Marks the reply as authoritative.
    #[must_use]
    pub fn authoritative(mut self) -> Self {
        self.header.flags |= Header::AA;
        self
    }

    /// Tells a client that asked how many seconds our copy has left (RFC 7314 §3).
    #[must_use]
    pub fn expiring_in(self, seconds: u32) -> Self {
        Self { expire: self.wants_expire.then(|| seconds.to_be_bytes()), ..self }
    }

    /// A reply without records.
    pub fn bare(&self, rcode: Rcode, reason: Option<ExtendedError>) -> Frames {
        self.pack(|packer| {
            packer.writer.header.set_rcode(rcode);
            let reason = reason.map(|reason| reason.0.to_be_bytes());
            packer.flush_with(rcode, reason.as_ref().map(|code| (edns::EXTENDED_ERROR, &code[..])));
        })
        .0
    }

    /// A reply that sends the client to TCP.
    pub fn truncated(&self) -> Frames {
        let header = Header { flags: self.header.flags | Header::TC, ..self.header };
        Self { header, ..self.clone() }.bare(Rcode::NOERROR, None)
    }

    pub(crate) fn pack<T>(&self, fill: impl FnOnce(&mut MessagePacker<'_>) -> T) -> (Frames, T) {
        SCRATCH.with_borrow_mut(|(buffer, compressor)| {
            let mut writer = Writer::new(buffer, compressor, self.header);
            if let Some((name, qtype, class)) = &self.question {
                let question = Question { name, qtype: *qtype, class: *class };
                writer.question(question).expect("a question is far shorter than a message");
            }
            writer.set_limit(MESSAGE_LEN);
            let mut packer = MessagePacker {
                reply_writer: self,
                start: writer.mark(),
                writer,
                frames: Frames::default(),
            };
            let result = fill(&mut packer);
            if !packer.is_empty() {
                packer.flush();
            }
            (packer.frames, result)
        })
    }
}

pub(crate) struct MessagePacker<'a> {
    reply_writer: &'a ReplyWriter,
    writer: Writer<'a>,
    /// The end of the question.
    start: Mark,
    frames: Frames,
}

impl MessagePacker<'_> {
    pub(crate) fn push(&mut self, record: RecordRef<'_>) -> Result<(), Oversized> {
        self.push_of(&mut Owner::new(record.owner), record)
    }

    /// Adds a record of `owner`, which remembers where the message has that name.
    #[inline(always)]
    pub(crate) fn push_of<'r>(
        &mut self,
        owner: &mut Owner<'r>,
        record: RecordRef<'r>,
    ) -> Result<(), Oversized> {
        let RecordRef { rtype, ttl, rdata, .. } = record;
        if self.writer.record_of(Section::Answer, owner, rtype, ttl, rdata).is_ok() {
            return Ok(());
        }
        self.push_in_next_message(owner, record)
    }

    /// The same for a record whose data is `parts`, and has no name to compress.
    #[inline(always)]
    pub(crate) fn push_parts<'r, const N: usize>(
        &mut self,
        (name, owner): (&'r Name, &mut Owner<'r>),
        rtype: Rtype,
        ttl: u32,
        parts: &[&[u8]; N],
    ) -> Result<(), Oversized> {
        if self.writer.raw_record(Section::Answer, owner, (rtype, Class::IN, ttl), parts).is_ok() {
            return Ok(());
        }
        let rdata = parts.concat();
        // The next record will find the name in the new message.
        *owner = Owner::new(name);
        self.push_in_next_message(
            &mut { *owner },
            RecordRef { owner: name, rtype, ttl, rdata: &rdata },
        )
    }

    /// Puts the messages into `buffer`, with room for `len` bytes. Call it before the first record.
    pub(crate) fn reuse(&mut self, mut buffer: Vec<u8>, len: usize) {
        buffer.clear();
        buffer.reserve(len);
        self.frames.0 = buffer;
    }

    #[cold]
    fn push_in_next_message<'r>(
        &mut self,
        owner: &mut Owner<'r>,
        record: RecordRef<'r>,
    ) -> Result<(), Oversized> {
        let RecordRef { rtype, ttl, rdata, .. } = record;
        if !self.is_empty() {
            self.flush();
        }
        // The first record of a message may have all of it.
        *owner = Owner::new(record.owner);
        let opt_len = self.reply_writer.edns.map_or(0, |_| MAX_OPT_LEN);
        self.writer.set_limit(Writer::MAX_LEN - opt_len - self.reply_writer.tsig_len);
        let written = self.writer.record_of(Section::Answer, owner, rtype, ttl, rdata);
        self.writer.set_limit(MESSAGE_LEN);
        written.map_err(|_| Oversized { owner: record.owner.into(), rtype })
    }

    /// The size of the messages that are complete.
    pub(crate) fn size(&self) -> usize {
        self.frames.0.len()
    }

    fn is_empty(&self) -> bool {
        self.writer.header.count(Section::Answer) == 0
    }

    fn flush(&mut self) {
        let expire = self.reply_writer.expire.as_ref();
        self.flush_with(Rcode::NOERROR, expire.map(|seconds| (edns::EXPIRE, &seconds[..])));
    }

    fn flush_with(&mut self, rcode: Rcode, option: Option<(u16, &[u8])>) {
        self.writer.set_limit(Writer::MAX_LEN);
        if let Some((size, flags)) = self.reply_writer.edns {
            let ReplyWriter { cookie, keepalive, tsig_len, .. } = self.reply_writer;
            let optional = [
                (edns::COOKIE, cookie.as_deref()),
                (edns::TCP_KEEPALIVE, keepalive.as_ref().map(|it| &it[..])),
            ];
            // A record that fills the message goes before these.
            let (mut used, mut options) = (self.writer.size() + MAX_OPT_LEN + tsig_len, Vec::new());
            for (code, value) in
                optional.into_iter().filter_map(|(code, value)| Some((code, value?)))
            {
                used += OPTION_HEADER_LEN + value.len();
                options.extend((used <= Writer::MAX_LEN).then_some((code, value)));
            }
            options.extend(option);
            if self.reply_writer.is_padded {
                let values: usize = options.iter().map(|(_, value)| value.len()).sum();
                let opt_len = edns::OPT_LEN + OPTION_HEADER_LEN * (options.len() + 1) + values;
                let unpadded = self.writer.size() + opt_len + self.reply_writer.tsig_len;
                let padded = unpadded.next_multiple_of(PADDING_BLOCK).min(Writer::MAX_LEN);
                let padding = padded.checked_sub(unpadded).map(|len| &[0; PADDING_BLOCK][..len]);
                options.extend(padding.map(|padding| (edns::PADDING, padding)));
            }
            self.writer.opt(size, rcode, flags, &options).expect("room was kept for it");
        }
        self.frames.push(self.writer.message(), |_, _| ());
        self.writer.rewind(self.start);
        self.writer.set_limit(MESSAGE_LEN);
    }
}

/// Messages, each behind its length, as they go over TCP (RFC 1035 §4.2.2).
#[derive(Clone, Debug, Default)]
pub struct Frames(Vec<u8>);

impl Frames {
    pub fn of(message: &[u8]) -> Self {
        let mut frames = Self::default();
        frames.push(message, |_, _| ());
        frames
    }

    pub fn messages(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || {
            let (&len, after) = rest.split_first_chunk()?;
            let message;
            (message, rest) = after.split_at(u16::from_be_bytes(len).into());
            Some(message)
        })
    }

    /// The messages' size, without their lengths.
    pub fn size(&self) -> usize {
        self.messages().map(<[u8]>::len).sum()
    }

    /// Signs every message, if the request was signed (RFC 8945 §5.3.1).
    #[must_use]
    pub fn signed(self, signer: Option<&mut Signer>, now: u64) -> Self {
        let Some(signer) = signer else { return self };
        let growth = self.messages().count() * signer.wire_len();
        let mut signed = Self(Vec::with_capacity(self.0.len() + growth));
        for message in self.messages() {
            signed.push(message, |out, start| signer.sign(out, start, now));
        }
        signed
    }

    /// Completes the reply to a request whose TSIG failed.
    #[must_use]
    pub fn rejected(self, rejection: wire::tsig::Rejection) -> Self {
        let mut rejected = Self::default();
        rejected.push(&self.0[2..], |out, start| rejection.append(out, start));
        rejected
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.0
    }

    /// `extend` may add to the message, which starts at the offset that it is given.
    fn push(&mut self, message: &[u8], extend: impl FnOnce(&mut Vec<u8>, usize)) {
        let start = self.0.len() + 2;
        self.0.extend_from_slice(&[0; 2]);
        self.0.extend_from_slice(message);
        extend(&mut self.0, start);
        let len = (self.0.len() - start) as u16;
        self.0[start - 2..start].copy_from_slice(&len.to_be_bytes());
    }
}
