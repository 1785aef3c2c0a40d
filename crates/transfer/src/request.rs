//! The requests that we send, and the checks on every reply to them.

use wire::tsig::{self, Key, ReplyError, Verifier};
use wire::{Class, Compressor, Header, Message, MessageError, Name, NameBuf, Opcode, Question};
use wire::{Rcode, RecordRef, Rtype, Section, Serial, Soa, Writer, edns};

/// Room for a question and an SOA with the longest names, and for an OPT record.
const MAX_REQUEST_LEN: usize = 1024;
/// What we announce. It fits the least IPv6 MTU, 1280, with the headers.
const EDNS_SIZE: u16 = 1232;

#[derive(Clone, Copy, Debug)]
pub enum Request<'a> {
    Soa,
    /// For a set at the apex, with its signatures.
    Signed(Rtype),
    /// To a resolver.
    Recursive(Rtype),
    Axfr,
    /// For a server that answers FORMERR to an OPT record (RFC 6891 §7).
    AxfrWithoutEdns,
    /// The changes since this serial.
    Ixfr(Serial),
    /// Carries our new SOA (RFC 1996 §3.7).
    Notify(RecordRef<'a>),
}

impl Request<'_> {
    pub(crate) fn qtype(self) -> Rtype {
        match self {
            Self::Soa | Self::Notify(_) => Rtype::SOA,
            Self::Axfr | Self::AxfrWithoutEdns => Rtype::AXFR,
            Self::Ixfr(_) => Rtype::IXFR,
            Self::Signed(rtype) | Self::Recursive(rtype) => rtype,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Message(#[from] MessageError),
    #[error("the reply belongs to another request")]
    Stray,
    #[error(transparent)]
    Tsig(#[from] ReplyError),
    #[error("the peer answers {0}")]
    Rcode(Rcode),
    #[error("{0}")]
    Inconsistent(&'static str),
    #[error("a difference starts at serial {found}, where {expected} was due")]
    WrongBase { expected: Serial, found: Serial },
    #[error("the transfer has more than {0} bytes, which max-zone-size or the memory allows")]
    TooLarge(u64),
    #[error("one difference has more than {0} records, so the whole zone takes less memory")]
    LargeDifference(usize),
    #[error("the changes do not fit what is left of `compile-memory`")]
    OverBudget,
}

/// One request, waiting for the messages of its reply.
pub struct Exchange {
    id: u16,
    opcode: Opcode,
    apex: NameBuf,
    verifier: Option<Verifier>,
}

impl Exchange {
    /// Also gives the request to send. `id` must be unpredictable.
    pub fn start(
        apex: &Name,
        request: Request<'_>,
        id: u16,
        key: Option<&Key>,
        now: u64,
    ) -> (Self, Vec<u8>) {
        let (opcode, flags) = match request {
            Request::Notify(_) => (Opcode::NOTIFY, Header::AA),
            Request::Recursive(_) => (Opcode::QUERY, Header::RD),
            _ => (Opcode::QUERY, 0),
        };
        let header = Header { id, flags: u16::from(opcode.0) << 11 | flags, counts: [0; 4] };
        let (mut bytes, mut compressor) = (vec![0; MAX_REQUEST_LEN], Compressor::default());
        let mut writer = Writer::new(&mut bytes, &mut compressor, header);
        write_request(&mut writer, apex, request).expect("there is room for any request");
        let len = writer.finish();
        bytes.truncate(len);
        let verifier = key.map(|key| tsig::sign_request(key, &mut bytes, now));
        (Self { id, opcode, apex: apex.into(), verifier }, bytes)
    }

    /// Checks that `bytes` is the reply's next message, that it is authentic, and no error.
    pub fn accept<'a>(&mut self, bytes: &'a [u8], now: u64) -> Result<Message<'a>, Failure> {
        let header = Header::parse(bytes).ok_or(MessageError::Malformed)?;
        if header.id != self.id || !header.has(Header::QR) || header.opcode() != self.opcode {
            return Err(Failure::Stray);
        }
        let message = Message::parse(bytes)?;
        if message.question.is_some_and(|question| *question.name != *self.apex) {
            return Err(Failure::Stray);
        }
        let verdict = self.verifier.as_mut().map_or(Ok(()), |tsig| tsig.verify(&message, now));
        match (verdict, message.rcode()) {
            (verdict, Rcode::NOERROR) => Ok(verdict.map(|()| message)?),
            // Servers leave some errors unsigned, and the code says more than that does.
            (Ok(()) | Err(ReplyError::Unsigned), rcode) => Err(Failure::Rcode(rcode)),
            (Err(error), _) => Err(error.into()),
        }
    }

    /// Checks that the reply may end with the message last accepted.
    pub(crate) fn finish(&self) -> Result<(), Failure> {
        Ok(self.verifier.as_ref().map_or(Ok(()), Verifier::finish)?)
    }

    pub(crate) fn apex(&self) -> &Name {
        &self.apex
    }
}

fn write_request(
    writer: &mut Writer<'_>,
    apex: &Name,
    request: Request<'_>,
) -> Result<(), wire::Full> {
    let qtype = request.qtype();
    writer.question(Question { name: apex, qtype, class: Class::IN })?;
    match request {
        Request::Notify(soa) => return writer.record(Section::Answer, soa),
        Request::AxfrWithoutEdns => return Ok(()),
        Request::Signed(_) => return writer.opt(EDNS_SIZE, Rcode::NOERROR, edns::Edns::DO, &[]),
        Request::Recursive(_) => return writer.opt(EDNS_SIZE, Rcode::NOERROR, 0, &[]),
        Request::Ixfr(serial) => {
            // Only the serial counts (RFC 1995 §3), and we may have changed the rest since.
            let (primary, mailbox) = (Name::ROOT, Name::ROOT);
            let soa = Soa { primary, mailbox, serial, refresh: 0, retry: 0, expire: 0, minimum: 0 };
            let soa = RecordRef { owner: apex, rtype: Rtype::SOA, ttl: 0, rdata: &soa.to_rdata() };
            writer.record(Section::Authority, soa)?;
        }
        Request::Soa | Request::Axfr => {}
    }
    writer.opt(EDNS_SIZE, Rcode::NOERROR, 0, &[(edns::EXPIRE, &[])])
}

/// The serial that an IXFR request has in its authority section, or a NOTIFY among its answers.
pub fn serial_in(message: &Message<'_>, section: Section) -> Option<Serial> {
    let apex = message.question?.name;
    let mut records = message.records();
    while let Some(entry) = records.read().ok()? {
        let RecordRef { owner, rtype, rdata, .. } = entry.record;
        if (entry.section, rtype, owner) == (section, Rtype::SOA, apex) {
            return Soa::parse(rdata).map(|soa| soa.serial);
        }
    }
    None
}
