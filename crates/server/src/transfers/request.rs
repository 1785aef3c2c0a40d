//! A request that the query path handed off: checks its TSIG, and finds who answers it.

use std::cell::RefCell;
use std::fmt::Display;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use answer::{Client, Outcome, Responder, Transport};
use tokio::sync::mpsc::Sender;
use transfer::{Envelope, Frames};
use wire::edns::{self, ExtendedError};
use wire::tsig::{self, Signer};
use wire::{Class, Message, Name, Opcode, Query, Rcode, Rtype, Writer};

use super::Engine;
use crate::zones::unix_time;
use config::ZoneSettings;

/// A well-formed request whose TSIG, if it has one, is good.
pub(super) struct Request<'a> {
    pub(super) message: Message<'a>,
    /// The name in the question.
    pub(super) apex: &'a Name,
    pub(super) address: IpAddr,
    pub(super) transport: Transport,
    pub(super) envelope: Envelope,
    /// Where a reply of many parts goes. Absent over UDP.
    pub(super) stream: Option<&'a Sender<Vec<u8>>>,
    signer: Option<Signer>,
}

/// Why a request gets an error.
pub(super) struct Denial {
    rcode: Rcode,
    code: Option<ExtendedError>,
    reason: String,
}

impl Engine {
    /// Gives the reply, or its last part if the others went into `stream`, and whether the request
    /// has a valid TSIG.
    pub(super) async fn answer(
        self: &Arc<Self>,
        bytes: &[u8],
        from: SocketAddr,
        transport: Transport,
        stream: Option<&Sender<Vec<u8>>>,
    ) -> (Frames, bool) {
        let Some(query) = Query::parse(bytes) else { return (Frames::default(), false) };
        let (config, address) = (self.config.load_full(), from.ip().to_canonical());
        let cookie = self.service.load().judge_cookie(&query, address);
        let is_malformed = cookie == Some(None);
        let cookie = cookie.flatten();
        let envelope = |tsig_len| {
            Envelope::new(&query, config.server.edns_size, tsig_len)
                .with_cookie(cookie.as_ref().map(|cookie| &cookie.option[..]))
        };
        let Ok(message) = Message::parse(bytes) else {
            return (envelope(0).bare(Rcode::FORMERR, None), false);
        };
        let find_key = |name: &Name| config.keys.get(name).map(|key| &**key);
        let verify = |start| tsig::verify_request(bytes, start, find_key, unix_time());
        let signer = match query.tsig_start.map(verify).transpose() {
            Ok(signer) => signer,
            Err(rejection) => {
                self.counters.tsig_failures.raise();
                if let Some((fault, key)) = rejection.fault().filter(|_| self.warnings.allows()) {
                    tracing::warn!(client = %address, %key, "a request fails with {fault}");
                }
                return (envelope(0).bare(rejection.rcode(), None).rejected(rejection), false);
            }
        };
        let envelope = envelope(signer.as_ref().map_or(0, Signer::wire_len));
        let apex = query.question.map_or(Name::ROOT, |question| question.name);
        let mut request = Request { message, apex, address, transport, envelope, stream, signer };
        let reply = match is_malformed {
            true => request.envelope.bare(Rcode::FORMERR, None),
            false => self.dispatch(&query, &mut request).await,
        };
        (request.sign(reply), request.signer.is_some())
    }

    async fn dispatch(self: &Arc<Self>, query: &Query<'_>, request: &mut Request<'_>) -> Frames {
        let counters = &self.counters;
        let qtype = query.question.map(|question| question.qtype);
        let (what, denials, result) = match (query.header.opcode(), qtype) {
            _ if query.edns.is_some_and(|opt| opt.version != 0) => {
                return request.envelope.bare(Rcode::BADVERS, None);
            }
            (Opcode::NOTIFY, _) => ("NOTIFY", &counters.notifies_denied, self.heed(request)),
            (Opcode::UPDATE, _) => ("UPDATE", &counters.updates_denied, self.update(request).await),
            (Opcode::QUERY, Some(Rtype::AXFR | Rtype::IXFR)) => {
                ("transfer", &counters.transfers_denied, self.send_zone(request).await)
            }
            _ => return self.look_up(query, request),
        };
        result.unwrap_or_else(|Denial { rcode, code, reason }| {
            denials.raise();
            if self.warnings.allows() {
                let (zone, client) = (request.apex, request.address);
                let key = request.key().map(tracing::field::display);
                tracing::warn!(%zone, %client, key, "{what} gets {rcode}: {reason}");
            }
            request.envelope.bare(rcode, code)
        })
    }

    /// An ordinary query that is signed, or that asks how long the zone has left.
    fn look_up(&self, query: &Query<'_>, request: &Request<'_>) -> Frames {
        thread_local! {
            static SCRATCH: RefCell<(Responder, Vec<u8>)> =
                RefCell::new((Responder::default(), vec![0; Writer::MAX_LEN]));
        }
        let wants_expire = query.edns.is_some_and(|opt| opt.option(edns::EXPIRE).is_some());
        let client = Client {
            key: request.key(),
            reserve: request.tsig_len(),
            expire: wants_expire.then(|| self.lifetime(request.apex)).flatten(),
            may_sign: request.transport != Transport::Udp || request.key().is_some(),
            ..Client::new(request.address, request.transport, unix_time() as u32)
        };
        let (service, snapshot) = (self.service.load(), self.zones.snapshot());
        SCRATCH.with_borrow_mut(|(responder, out)| {
            match responder.respond(&service.settings, &snapshot.load(), query, &client, out) {
                Outcome::Reply(reply) => Frames::of(&out[..reply.len]),
                Outcome::HandOff => request.envelope.bare(Rcode::NOTIMP, None),
            }
        })
    }

    /// The settings of the zone that a request names with a question of one of `types`.
    pub(super) fn settings_for(
        &self,
        request: &Request<'_>,
        types: &[Rtype],
    ) -> Result<Arc<ZoneSettings>, Denial> {
        let question = (request.message.question.filter(|q| types.contains(&q.qtype)))
            .ok_or_else(|| Denial::new(Rcode::FORMERR, "the question names no zone"))?;
        let settings = self.zones.settings(question.name).filter(|_| question.class == Class::IN);
        settings.ok_or_else(|| {
            Denial::new(Rcode::NOTAUTH, "there is no such zone")
                .with(ExtendedError::NOT_AUTHORITATIVE)
        })
    }
}

impl Request<'_> {
    pub(super) fn key(&self) -> Option<&Name> {
        self.signer.as_ref().map(|signer| signer.key().name())
    }

    pub(super) fn tsig_len(&self) -> usize {
        self.signer.as_ref().map_or(0, Signer::wire_len)
    }

    /// Sends a part of the reply that is not its last.
    pub(super) async fn send(&mut self, frames: Frames) -> Result<(), Denial> {
        let closed = || Denial::new(Rcode::SERVFAIL, "the connection has closed");
        // Signing waits for room, so that a deadline leaves no gap in the chain of MACs.
        let room = self.stream.ok_or_else(closed)?.reserve().await.map_err(|_| closed())?;
        room.send(self.sign(frames).into_bytes());
        Ok(())
    }

    fn sign(&mut self, frames: Frames) -> Frames {
        frames.signed(self.signer.as_mut(), unix_time())
    }
}

impl Denial {
    pub(super) fn new(rcode: Rcode, reason: impl Display) -> Self {
        Self { rcode, code: None, reason: reason.to_string() }
    }

    pub(super) fn prohibited(reason: impl Display) -> Self {
        Self::new(Rcode::REFUSED, reason).with(ExtendedError::PROHIBITED)
    }

    pub(super) fn not_ready() -> Self {
        Self::new(Rcode::SERVFAIL, "the zone has no content, or has expired")
            .with(ExtendedError::NOT_READY)
    }

    fn with(self, code: ExtendedError) -> Self {
        Self { code: Some(code), ..self }
    }
}
