//! Answers queries with the daemon's own code, but with no daemon and no network.

use std::io::{self, Write};
use std::net::Ipv4Addr;

use answer::{Client, Explanation, Outcome, Reply, Responder, ServedZone, Settings};
use answer::{Snapshot, Transport};
use anyhow::{Context, bail};
use load::Content;
use serde::Serialize;
use snapshot::ZoneVersion;
use wire::edns::Edns;
use wire::{Class, Compressor, Header, Message, NameBuf, Query, Rcode, Record};
use wire::{Rtype, Section, Writer};

use crate::{json, long_work};

/// The EDNS buffer size that `dig` and most resolvers offer.
pub(crate) const UDP_SIZE: u16 = 1232;

#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
pub(crate) struct Question {
    pub(crate) name: NameBuf,
    #[serde(rename = "type")]
    pub(crate) qtype: Rtype,
}

#[derive(Serialize)]
pub(crate) struct Answer {
    pub(crate) rcode: String,
    pub(crate) authoritative: bool,
    /// Whether the answer did not fit into UDP, and this is the one over TCP.
    pub(crate) needs_tcp: bool,
    pub(crate) bytes: usize,
    #[serde(serialize_with = "json::records")]
    pub(crate) answer: Vec<Record>,
    #[serde(serialize_with = "json::records")]
    pub(crate) authority: Vec<Record>,
    #[serde(serialize_with = "json::records")]
    pub(crate) additional: Vec<Record>,
}

pub(crate) struct OfflineServer {
    snapshot: Snapshot,
    settings: Settings,
    responder: Responder,
    buffer: Vec<u8>,
    dnssec: bool,
}

impl OfflineServer {
    /// With `dnssec`, every query has the DO bit.
    pub(crate) fn new(zones: Vec<Content>, dnssec: bool) -> io::Result<Self> {
        let _spinner = long_work::show_progress();
        let serve = |zone: Content| {
            Ok(ServedZone::from(ZoneVersion::from(zone.into_image(long_work::build())?)))
        };
        Ok(Self::of(zones.into_iter().map(serve).collect::<io::Result<_>>()?, dnssec))
    }

    pub(crate) fn of(snapshot: Snapshot, dnssec: bool) -> Self {
        let (settings, responder) = Default::default();
        Self { snapshot, settings, responder, buffer: vec![0; Writer::MAX_LEN], dnssec }
    }

    /// Asks over UDP, and again over TCP if the reply is truncated.
    pub(crate) fn query(
        &mut self,
        question: &Question,
        mut why: Option<&mut Explanation>,
    ) -> anyhow::Result<Answer> {
        let request = question.to_message(0, self.dnssec)?;
        let query = Query::parse(&request).context("cannot read the query back")?;
        let mut reply = self.respond(&query, Transport::Udp, why.as_deref_mut())?;
        let needs_tcp = reply.truncated;
        if needs_tcp {
            reply = self.respond(&query, Transport::Tcp, why)?;
        }
        Answer::read(&self.buffer[..reply.len], needs_tcp)
    }

    fn respond<'q>(
        &mut self,
        query: &Query<'q>,
        transport: Transport,
        why: Option<&mut Explanation>,
    ) -> anyhow::Result<Reply<'q>> {
        // The time matters only to cookies and to online signatures, which nobody validates here.
        let client = Client::new(Ipv4Addr::LOCALHOST.into(), transport, 0);
        let why = why.map(|why| {
            *why = Explanation::default();
            why
        });
        let Self { settings, snapshot, buffer, .. } = self;
        match self.responder.explain(settings, snapshot, query, &client, buffer, why) {
            Outcome::Reply(reply) => Ok(reply),
            Outcome::HandOff => bail!("only a daemon answers that query"),
        }
    }
}

impl Question {
    /// With `dnssec`, the query has the DO bit.
    pub(crate) fn to_message(&self, id: u16, dnssec: bool) -> anyhow::Result<Vec<u8>> {
        let (mut bytes, mut compressor) = ([0; 512], Compressor::default());
        let header = Header { id, flags: 0, counts: [0; 4] };
        let mut writer = Writer::new(&mut bytes, &mut compressor, header);
        writer.question(wire::Question {
            name: &self.name,
            qtype: self.qtype,
            class: Class::IN,
        })?;
        writer.opt(UDP_SIZE, Rcode::NOERROR, if dnssec { Edns::DO } else { 0 }, &[])?;
        Ok(writer.message().into())
    }
}

impl Answer {
    pub(crate) fn read(bytes: &[u8], needs_tcp: bool) -> anyhow::Result<Self> {
        let message = Message::parse(bytes)?;
        let (mut answer, mut authority, mut additional) = (Vec::new(), Vec::new(), Vec::new());
        let mut records = message.records();
        while let Some(entry) = records.read()? {
            let section = match entry.section {
                Section::Question | Section::Answer => &mut answer,
                Section::Authority => &mut authority,
                Section::Additional => &mut additional,
            };
            section.push(entry.record.to_record());
        }
        let (rcode, authoritative) = (message.rcode().to_string(), message.header.has(Header::AA));
        let bytes = bytes.len();
        Ok(Self { rcode, authoritative, needs_tcp, bytes, answer, authority, additional })
    }

    pub(crate) fn sections(&self) -> [(&'static str, &[Record]); 3] {
        [("ANSWER", &self.answer), ("AUTHORITY", &self.authority), ("ADDITIONAL", &self.additional)]
    }

    /// The status line, as `dig` has it.
    pub(crate) fn write_status(&self, out: &mut dyn Write) -> io::Result<()> {
        let flags = if self.authoritative { "qr aa" } else { "qr" };
        let transport = if self.needs_tcp { " over TCP (truncated over UDP)" } else { "" };
        writeln!(out, ";; status: {}, flags: {flags}; {} bytes{transport}", self.rcode, self.bytes)
    }
}

/// Reads a type that can be asked for in a single query.
pub(crate) fn parse_qtype(text: &str) -> Result<Rtype, String> {
    match Rtype::from_text(text.as_bytes()) {
        Some(Rtype::AXFR | Rtype::IXFR) => Err("`zonecast dump` lists a whole zone".into()),
        Some(qtype) => Ok(qtype),
        None => Err("write a type like A, MX or TYPE65".into()),
    }
}
