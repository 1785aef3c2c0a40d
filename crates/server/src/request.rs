//! A NOTIFY, UPDATE, transfer request or signed query as its handler sees it, and why one fails.

use std::fmt::Display;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use answer::{Client, Snapshot, Transport, View};
use config::ZoneSettings;
use transfer::ReplyWriter;
use wire::edns::ExtendedError;
use wire::{Class, Message, Name, Opcode, Query, Rcode, Rtype, Sig0, ViewName, ZoneName};
use zone_manager::NotifyRefusal;

use crate::zones::Zones;

/// Who sent a message, and how.
#[derive(Clone, Copy)]
pub(crate) struct Origin {
    pub(crate) address: IpAddr,
    /// The address of ours that it was sent to.
    pub(crate) local: IpAddr,
    /// The client's, and ours.
    pub(crate) ports: [u16; 2],
    pub(crate) transport: Transport,
    /// Whether a handshake gave TLS 1.3 and the ALPN token `dot` (RFC 9103 §7.1, §7.2).
    pub(crate) is_xot: bool,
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

/// The zone that a request names, in its client's view.
#[derive(Clone)]
pub(crate) struct RequestedZone {
    pub(crate) name: ZoneName,
    pub(crate) view: Option<ViewName>,
    pub(crate) settings: Arc<ZoneSettings>,
    pub(crate) signs_online: bool,
}

/// Why a request gets an error.
pub(crate) struct Denial {
    pub(crate) rcode: Rcode,
    pub(crate) code: Option<ExtendedError>,
    pub(crate) reason: String,
}

impl Origin {
    #[inline]
    pub(crate) fn new(peer: SocketAddr, local: SocketAddr, transport: Transport) -> Self {
        Self {
            address: peer.ip(),
            local: local.ip(),
            ports: [peer.port(), local.port()],
            transport,
            is_xot: false,
            max_datagram: u16::MAX,
        }
    }

    /// `key` has been verified.
    #[inline]
    pub(crate) fn view<'s>(&self, snapshot: &'s Snapshot, key: Option<&Name>) -> Option<&'s View> {
        snapshot.view_for(self.address, self.local, key)
    }

    /// The zone at `apex`, in the client's view.
    pub(crate) fn zone(
        &self,
        zones: &Zones,
        apex: &Name,
        key: Option<&Name>,
    ) -> Option<RequestedZone> {
        let snapshot = zones.snapshot().load();
        let view = self.view(&snapshot, key);
        let zone = snapshot.zones_in(view).get(apex)?;
        Some(RequestedZone {
            name: zone.name(),
            view: view.map(|it| it.name.clone()),
            settings: zone.policy.settings.clone()?.downcast().ok()?,
            signs_online: zone.policy.online_signer.is_some(),
        })
    }

    /// `now` is Unix time.
    #[inline]
    pub(crate) fn client(&self, now: u32) -> Client<'static> {
        Client { max_datagram: self.max_datagram, ..Client::new(self.address, self.transport, now) }
    }
}

impl<'a> Request<'a> {
    pub(crate) fn sig0(&self) -> Option<Sig0<'a>> {
        Sig0::of(&Query::parse(self.message.bytes)?)
    }

    /// In a NOTIFY or an UPDATE, the question's type must be SOA (RFC 1996 §3.7, RFC 2136 §3.1.1).
    /// It takes no lock, so a UDP worker may call it.
    pub(crate) fn zone(&self, zones: &Zones) -> Result<RequestedZone, Denial> {
        let is_query = self.message.header.opcode() == Opcode::QUERY;
        let question = (self.message.question.filter(|q| is_query || q.qtype == Rtype::SOA))
            .ok_or_else(|| Denial::new(Rcode::FORMERR, "the question names no zone"))?;
        let zone = self
            .origin
            .zone(zones, question.name, self.key)
            .filter(|_| question.class == Class::IN);
        zone.ok_or_else(|| {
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
