//! Answers queries with the daemon's own code, but with no network.

pub mod json;
pub(crate) mod live;
mod result;

use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr};

use answer::{Client, Explanation, Outcome, Reply, Responder, Settings};
use answer::{ServedZones, Transport};
use anyhow::{Context, bail};
use serde::{Deserialize, Serialize};
use wire::edns::Edns;
use wire::{Class, Compressor, Header, Message, NameBuf, Query, Rcode, Record};
use wire::{Rtype, Section, Writer};

pub use self::result::QueryResult;

/// The EDNS buffer size that `dig` and most resolvers offer.
pub const UDP_SIZE: u16 = 1232;

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Question {
    pub name: NameBuf,
    #[serde(rename = "type")]
    pub qtype: Rtype,
}

#[derive(Serialize, Deserialize)]
pub struct Answer {
    pub rcode: String,
    pub authoritative: bool,
    /// Whether the answer did not fit into UDP, and this is the one over TCP.
    pub needs_tcp: bool,
    pub bytes: usize,
    #[serde(serialize_with = "json::records", deserialize_with = "json::read_records")]
    pub answer: Vec<Record>,
    #[serde(serialize_with = "json::records", deserialize_with = "json::read_records")]
    pub authority: Vec<Record>,
    #[serde(serialize_with = "json::records", deserialize_with = "json::read_records")]
    pub additional: Vec<Record>,
}

pub struct LocalServer {
    zones: ServedZones,
    settings: Settings,
    responder: Responder,
    buffer: Vec<u8>,
    dnssec: bool,
    /// The client, and the time that online signatures are made at.
    address: IpAddr,
    key: Option<NameBuf>,
    now: u32,
}

impl LocalServer {
    /// With `dnssec`, every query has the DO bit.
    pub fn new(zones: ServedZones, dnssec: bool) -> Self {
        let (settings, responder, key) = Default::default();
        let (buffer, address) = (vec![0; Writer::MAX_LEN], Ipv4Addr::LOCALHOST.into());
        Self { zones, settings, responder, buffer, dnssec, address, key, now: 0 }
    }

    /// Asks over UDP, and again over TCP if the reply is truncated.
    pub fn query(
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
        let client = Client::new(self.address, transport, self.now);
        let client = Client { key: self.key.as_deref(), ..client };
        let why = why.map(|why| {
            *why = Explanation::default();
            why
        });
        let Self { settings, zones, buffer, .. } = self;
        match self.responder.explain(settings, zones, query, &client, buffer, why) {
            Outcome::Reply(reply) => Ok(reply),
            Outcome::HandOff => bail!("only a daemon answers that query"),
        }
    }
}

impl Question {
    /// With `dnssec`, the query has the DO bit.
    pub fn to_message(&self, id: u16, dnssec: bool) -> anyhow::Result<Vec<u8>> {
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
    pub fn read(bytes: &[u8], needs_tcp: bool) -> anyhow::Result<Self> {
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

    pub fn sections(&self) -> [(&'static str, &[Record]); 3] {
        [("ANSWER", &self.answer), ("AUTHORITY", &self.authority), ("ADDITIONAL", &self.additional)]
    }

    /// The status line, as `dig` has it.
    pub fn write_status(&self, out: &mut dyn Write) -> io::Result<()> {
        let flags = if self.authoritative { "qr aa" } else { "qr" };
        let transport = if self.needs_tcp { " over TCP (truncated over UDP)" } else { "" };
        writeln!(out, ";; status: {}, flags: {flags}; {} bytes{transport}", self.rcode, self.bytes)
    }
}

/// Reads a type that can be asked for in a single query.
pub fn parse_qtype(text: &str) -> Result<Rtype, String> {
    match Rtype::from_text(text.as_bytes()) {
        Some(Rtype::AXFR | Rtype::IXFR) => Err("`zonecast dump` lists a whole zone".into()),
        Some(qtype) => Ok(qtype),
        None => Err("write a type like A, MX or TYPE65".into()),
    }
}
