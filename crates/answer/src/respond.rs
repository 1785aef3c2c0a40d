//! Decides whether a request gets an error or an answer from a zone, or is left to the caller.

use std::net::IpAddr;

use arrayvec::ArrayVec;
use wire::edns::{Edns, ExtendedError};
use wire::{
    Class, Compressor, Header, Name, NameBuf, Opcode, Query, Question, Rcode, Rtype, Section, Soa,
    Writer,
};

use crate::batch::{Batch, OpenZone, Request, SCRATCH_PER_QUERY, Target, Top};
use crate::edns::ReplyEdns;
use crate::resolve::RrlKind;
use crate::rrl::RrlClass;
use crate::signature_cache::{Online, SignatureCache};
use crate::zone_reply::{ReplyError, ZoneReply};
use crate::{CookieSecrets, CookieStatus, Explanation, OnlineSigning, ServedZones, chaos};

/// How a PROXYv2 header starts.
pub const PROXY_SIGNATURE: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub edns_size: u16,
    pub nsid: Option<Vec<u8>>,
    pub identity: Option<String>,
    pub version: Option<String>,
    /// Without secrets, a cookie is an unknown option.
    pub cookies: Option<CookieSecrets>,
    /// The idle timeout of a connection, in tenths of a second (RFC 7828 §3.1).
    pub keepalive: u16,
    /// Where resolvers may report errors (RFC 9567).
    pub report_channel: Option<NameBuf>,
    /// Whether an answer comes with the addresses of its targets.
    pub adds_addresses: bool,
}

impl Default for Settings {
    fn default() -> Self {
        // 1232 bytes fit the smallest IPv6 packet.
        Self {
            edns_size: 1232,
            nsid: None,
            identity: None,
            version: None,
            cookies: None,
            keepalive: 100,
            report_channel: None,
            adds_addresses: false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Udp,
    Tcp,
    Tls,
    Quic,
}

impl Transport {
    pub fn is_encrypted(self) -> bool {
        matches!(self, Self::Tls | Self::Quic)
    }

    /// RFC 7828 §3.3.1, RFC 9250 §5.5.2.
    pub fn has_keepalive(self) -> bool {
        matches!(self, Self::Tcp | Self::Tls)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Client<'a> {
    pub address: IpAddr,
    pub transport: Transport,
    /// Unix time, for cookies and online signing.
    pub now: u32,
    /// The key of the query's TSIG, once it has been verified.
    pub key: Option<&'a Name>,
    /// The longest UDP reply that the way back carries whole, where that is known.
    pub max_datagram: u16,
    /// Bytes to keep free for the reply's TSIG.
    pub reserve: usize,
    /// The zone's seconds to live, for an EXPIRE option (RFC 7314).
    pub expire: Option<u32>,
    /// If not set, a reply that needs a new signature is truncated. Ask that way first, and again
    /// once the rate limit and the time budget allow it.
    pub may_sign: bool,
}

impl Client<'_> {
    #[inline]
    pub fn new(address: IpAddr, transport: Transport, now: u32) -> Self {
        let may_sign = transport != Transport::Udp;
        let max_datagram = u16::MAX;
        Self {
            address,
            transport,
            now,
            key: None,
            max_datagram,
            reserve: 0,
            expire: None,
            may_sign,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Outcome<'q> {
    Reply(Reply<'q>),
    /// NOTIFY, UPDATE, a transfer, a TSIG to verify, or an EXPIRE option to fill in.
    HandOff,
}

#[derive(Clone, Copy, Debug)]
pub struct Reply<'q> {
    pub len: usize,
    pub rcode: Rcode,
    pub truncated: bool,
    pub rrl_class: RrlClass<'q>,
    /// Whether the request got as far as a zone.
    pub has_zone: bool,
    pub cookie: Option<CookieStatus>,
    pub signing: OnlineSigning,
}

/// What one thread needs to answer. Unless it signs, it neither allocates nor locks.
#[derive(Default)]
pub struct Responder {
    compressor: Compressor,
    signatures: SignatureCache,
}

impl Responder {
    /// Writes the reply into `out`, which has at least 512 bytes.
    #[inline]
    pub fn respond<'q>(
        &mut self,
        settings: &Settings,
        zones: &ServedZones,
        query: &Query<'q>,
        client: &Client<'_>,
        out: &mut [u8],
    ) -> Outcome<'q> {
        self.explain(settings, zones, query, client, out, None)
    }

    /// The same, and tells where each record came from.
    pub fn explain<'q>(
        &mut self,
        settings: &Settings,
        zones: &ServedZones,
        query: &Query<'q>,
        client: &Client<'_>,
        out: &mut [u8],
        explanation: Option<&mut Explanation>,
    ) -> Outcome<'q> {
        let mut room = [0; SCRATCH_PER_QUERY];
        let mut batch = Batch::new(&mut room);
        batch.fill(std::slice::from_ref(query), zones);
        self.exchange(settings, &batch, 0, client, out, explanation)
    }

    /// As [`Self::respond`], for the query at `index` of a batch.
    #[inline]
    pub fn respond_in<'q>(
        &mut self,
        settings: &Settings,
        batch: &Batch<'_, 'q>,
        index: usize,
        client: &Client<'_>,
        out: &mut [u8],
    ) -> Outcome<'q> {
        self.exchange(settings, batch, index, client, out, None)
    }

    fn exchange<'q>(
        &mut self,
        settings: &Settings,
        batch: &Batch<'_, 'q>,
        index: usize,
        client: &Client<'_>,
        out: &mut [u8],
        explanation: Option<&mut Explanation>,
    ) -> Outcome<'q> {
        let request = &batch.requests[index];
        let (query, room) = (request.query, out.len());
        let mut exchange = Exchange {
            settings,
            query,
            client,
            writer: Writer::new(out, &mut self.compressor, query.header.reply()),
            reply_edns: ReplyEdns::new(settings, query, client, room),
            signatures: &mut self.signatures,
            explanation,
            kind: RrlKind::Error,
            has_zone: false,
            signing: OnlineSigning::default(),
        };
        let Some(rcode) = exchange.run(batch, request) else { return Outcome::HandOff };
        let Exchange { ref mut writer, ref reply_edns, kind, has_zone, signing, .. } = exchange;
        writer.header.set_rcode(rcode);
        reply_edns.close(rcode, writer);
        let truncated = writer.header.has(Header::TC);
        let cookie = reply_edns.cookie.as_ref().map(|cookie| cookie.cookie_status);
        let len = writer.message().len();
        // Names were compressed against the question in lower case. Now it gets its own back.
        if let Some(Question { name, .. }) = query.question {
            name.copy_to(&mut out[Header::LEN..]);
        }
        Outcome::Reply(Reply {
            len,
            rcode,
            truncated,
            rrl_class: query.question.map_or(RrlClass::Error, |q| kind.rrl_class(q.name, q.qtype)),
            has_zone,
            cookie,
            signing,
        })
    }
}

/// One request, and its reply so far.
struct Exchange<'a> {
    settings: &'a Settings,
    query: &'a Query<'a>,
    client: &'a Client<'a>,
    writer: Writer<'a>,
    reply_edns: ReplyEdns<'a>,
    signatures: &'a mut SignatureCache,
    explanation: Option<&'a mut Explanation>,
    kind: RrlKind,
    has_zone: bool,
    signing: OnlineSigning,
}

impl Exchange<'_> {
    /// Writes all but the OPT, and gives the rcode. Gives nothing for a hand-off.
    #[inline]
    fn run<'z>(&mut self, batch: &Batch<'z, '_>, request: &Request<'z, '_>) -> Option<Rcode> {
        let query = self.query;
        let question = query.question.map(|question| Question { name: request.name, ..question });
        if let Some(question) = question {
            self.writer.question(question).ok()?;
        }
        let opcode = query.header.opcode();
        if !matches!(opcode, Opcode::QUERY | Opcode::NOTIFY | Opcode::UPDATE) {
            // A PROXYv2 header reads as an IQUERY.
            let is_header = query.message.starts_with(PROXY_SIGNATURE);
            return Some(if is_header { Rcode::FORMERR } else { Rcode::NOTIMP });
        }
        if !query.is_well_formed {
            return Some(Rcode::FORMERR);
        }
        if query.tsig_start.is_some() && self.client.key.is_none() {
            return None;
        }
        if query.edns.is_some_and(|edns| edns.version != 0) {
            return Some(Rcode::BADVERS);
        }
        let Some(question) = question.filter(|_| !self.reply_edns.has_bad_option) else {
            // A client may ask for nothing but a cookie (RFC 7873 §5.4).
            return Some(
                match self
                    .reply_edns
                    .cookie
                    .filter(|_| opcode == Opcode::QUERY && !self.reply_edns.has_bad_option)
                {
                    Some(cookie) if cookie.cookie_status == CookieStatus::Invalid => {
                        Rcode::BADCOOKIE
                    }
                    Some(_) => Rcode::NOERROR,
                    None => Rcode::FORMERR,
                },
            );
        };
        if opcode != Opcode::QUERY || matches!(question.qtype, Rtype::AXFR | Rtype::IXFR) {
            return None;
        }
        if query.header.count(Section::Answer) != 0 || query.header.count(Section::Authority) != 0 {
            return Some(Rcode::FORMERR);
        }
        self.writer.set_limit(self.reply_edns.room());
        match (question.class, question.qtype) {
            (_, Rtype::OPT | Rtype::TSIG) => Some(Rcode::FORMERR),
            (_, Rtype::NXNAME) => self.fail(Rcode::FORMERR, ExtendedError::INVALID_QUERY_TYPE),
            (_, Rtype::MAILA | Rtype::MAILB | Rtype::TKEY) => {
                self.fail(Rcode::NOTIMP, ExtendedError::NOT_SUPPORTED)
            }
            (Class::IN | Class::ANY, _) => match &request.target {
                Some(target) => self.answer(batch, target, &request.top, question),
                None => self.fail(Rcode::REFUSED, ExtendedError::NOT_AUTHORITATIVE),
            },
            (Class::CH, _)
                if let Some(written) = chaos::answer(self.settings, question, &mut self.writer) =>
            {
                self.kind = RrlKind::Answer;
                self.writer.header.flags |= Header::TC * u16::from(written.is_err());
                Some(Rcode::NOERROR)
            }
            _ => self.fail(Rcode::REFUSED, ExtendedError::NOT_SUPPORTED),
        }
    }

    #[inline]
    fn answer<'z>(
        &mut self,
        batch: &Batch<'z, '_>,
        target: &Target<'_>,
        top: &Top<'z>,
        question: Question<'_>,
    ) -> Option<Rcode> {
        let Target { served, opened, apex, relative } = *target;
        let (client, policy) = (self.client, &*served.policy);
        self.has_zone = true;
        if policy.allow_query.as_ref().is_some_and(|list| !list.allows(client.address, client.key))
        {
            return self.fail(Rcode::REFUSED, ExtendedError::PROHIBITED);
        }
        let Some(zone) = opened.map(|place| &batch.opened[usize::from(place)]) else {
            return self.fail(Rcode::SERVFAIL, ExtendedError::INVALID_DATA);
        };
        if self.reply_edns.has_rare_options || self.settings.report_channel.is_some() {
            self.add_zone_options(zone, apex, question)?;
        }
        let wants_dnssec = self.query.wants_dnssec();
        let signer = policy.online_signer.as_ref().filter(|_| wants_dnssec);
        if signer.is_some() {
            self.reply_edns.flags |= self.query.edns.map_or(0, |edns| edns.flags & Edns::CO);
        }
        let empty = self.writer.mark();
        let written = ZoneReply {
            writer: &mut self.writer,
            zone,
            qname: question.name,
            apex,
            top,
            apex_records: batch.apex_records.as_ref().filter(|_| opened == Some(0)),
            qtype: question.qtype,
            wants_dnssec,
            adds_addresses: self.settings.adds_addresses,
            online: signer.map(|signer| Online {
                signer,
                cache: self.signatures,
                used: &mut self.signing,
                now: client.now,
                may_sign: client.may_sign,
                client_knows_nxname: self.reply_edns.flags & Edns::CO != 0,
            }),
            written: ArrayVec::new(),
            trace: self.explanation.as_deref_mut().map(|explanation| {
                explanation.zone = Some(zone.reader.image.apex.into());
                &mut explanation.records
            }),
        }
        .resolve(relative, &mut self.kind);

        if let Err(halt) = written {
            self.writer.rewind(empty);
            self.explanation.iter_mut().for_each(|explanation| explanation.records.clear());
            if halt == ReplyError::Broken || client.transport != Transport::Udp {
                return self.fail(Rcode::SERVFAIL, ExtendedError::OTHER);
            }
            self.writer.header.flags |= Header::TC;
        }
        Some(self.writer.header.rcode())
    }

    /// Gives nothing for a hand-off.
    #[cold]
    fn add_zone_options(
        &mut self,
        zone: &OpenZone<'_>,
        apex: &Name,
        question: Question<'_>,
    ) -> Option<()> {
        let asks_soa = question.qtype == Rtype::SOA && question.name == apex;
        if asks_soa && self.reply_edns.asks_expire && self.client.expire.is_none() {
            return None;
        }
        let soa = zone.apex_node.rrset(Rtype::SOA).and_then(|set| Soa::parse(set.first()?));
        self.reply_edns.add_zone(apex, soa.map(|it| it.serial), self.settings);
        self.writer.set_limit(self.reply_edns.room());
        Some(())
    }

    fn fail(&mut self, rcode: Rcode, cause: ExtendedError) -> Option<Rcode> {
        self.reply_edns.error = Some(cause);
        self.kind = RrlKind::Error;
        self.writer.header.flags &= !Header::AA;
        Some(rcode)
    }
}
