//! A NOTIFY, UPDATE, transfer request or signed query as its handler sees it, and why one fails.

use std::fmt::Display;
use std::net::IpAddr;
use std::sync::Arc;

use answer::{Client, Transport};
use config::ZoneSettings;
use transfer::ReplyWriter;
use wire::edns::ExtendedError;
use wire::{Class, Message, Name, Opcode, Rcode, Rtype};
use zone_manager::NotifyRefusal;

use crate::zones::Zones;

/// Who sent a message, and how.
#[derive(Clone, Copy)]
pub(crate) struct Origin {
    pub(crate) address: IpAddr,
    pub(crate) transport: Transport,
    /// Whether a TLS handshake selected the ALPN token `dot`.
    pub(crate) has_dot_alpn: bool,
    /// The longest UDP reply that fits the interface, where the kernel is not there to fragment it.
    pub(crate) max_datagram: u16,
}

/// A well-formed request whose TSIG, if it has one, is good.
pub(crate) struct Request<'a> {
    pub(crate) message: Message<'a>,
    /// The name in the question.
    pub(crate) apex: &'a Name,
    pub(crate) origin: Origin,
    pub(crate) key: Option<&'a Name>,
    pub(crate) reply_writer: &'a ReplyWriter,
}

/// Why a request gets an error.
pub(crate) struct Denial {
    pub(crate) rcode: Rcode,
    pub(crate) code: Option<ExtendedError>,
    pub(crate) reason: String,
}

impl Origin {
    #[inline]
    pub(crate) fn new(address: IpAddr, transport: Transport) -> Self {
        Self { address, transport, has_dot_alpn: false, max_datagram: u16::MAX }
    }

    /// `now` is Unix time.
    #[inline]
    pub(crate) fn client(&self, now: u32) -> Client<'static> {
        Client { max_datagram: self.max_datagram, ..Client::new(self.address, self.transport, now) }
    }
}

impl Request<'_> {
    /// The settings of the zone that the question names. In a NOTIFY or an UPDATE, the question's
    /// type must be SOA (RFC 1996 §3.7, RFC 2136 §3.1.1).
    pub(crate) fn zone_settings(&self, zones: &Zones) -> Result<Arc<ZoneSettings>, Denial> {
        let is_query = self.message.header.opcode() == Opcode::QUERY;
        let question = (self.message.question.filter(|q| is_query || q.qtype == Rtype::SOA))
            .ok_or_else(|| Denial::new(Rcode::FORMERR, "the question names no zone"))?;
        let settings =
            zones.published_settings(question.name).filter(|_| question.class == Class::IN);
        settings.ok_or_else(|| {
            Denial::new(Rcode::NOTAUTH, "there is no such zone")
                .with(ExtendedError::NOT_AUTHORITATIVE)
        })
    }
}

impl Denial {
    pub(crate) fn new(rcode: Rcode, reason: impl Display) -> Self {
        Self { rcode, code: None, reason: reason.to_string() }
    }

    pub(crate) fn prohibited(reason: impl Display) -> Self {
        Self::new(Rcode::REFUSED, reason).with(ExtendedError::PROHIBITED)
    }

    pub(crate) fn not_ready() -> Self {
        Self::new(Rcode::SERVFAIL, "the zone has no content, or has expired")
            .with(ExtendedError::NOT_READY)
    }

    fn with(self, code: ExtendedError) -> Self {
        Self { code: Some(code), ..self }
    }
}

impl From<NotifyRefusal> for Denial {
    fn from(refusal: NotifyRefusal) -> Self {
        match refusal {
            NotifyRefusal::NotSecondary => Self::new(Rcode::NOTAUTH, refusal),
            NotifyRefusal::NotAllowed => Self::prohibited(refusal),
        }
    }
}
