//! Asks a snapshot, and reads the reply back as text.

use std::net::Ipv4Addr;

use image::ZoneImage;
use snapshot::ZoneVersion;
use wire::edns::Edns;
use wire::{Class, Compressor, Header, Message, NameBuf, Query, Question, Rcode, Section, Writer};
use zone::ZoneRead;
use zonecast_answer::{
    Batch, Client, Outcome, Responder, SCRATCH_PER_QUERY, ServedZone, ServedZones, Settings,
    Transport,
};

pub(crate) const HEAD: &str =
    "$TTL 300\n@ SOA ns.invalid. admin.invalid. 1 2 3 4 60\n@ NS ns.invalid.\n";
pub(crate) const SOA: &str = "example.org. 60 SOA ns.invalid. admin.invalid. 1 2 3 4 60";

pub(crate) fn name(text: &str) -> NameBuf {
    text.parse().unwrap()
}

pub(crate) fn version(zone: &impl ZoneRead) -> ZoneVersion {
    ZoneImage::compile(zone).unwrap().into()
}

pub(crate) fn served(origin: &str, text: &str) -> ServedZone {
    version(&zonefile::zone(origin, &format!("{HEAD}{text}"))).into()
}

#[derive(Clone)]
pub(crate) struct Request {
    pub(crate) name: NameBuf,
    pub(crate) qtype: wire::Rtype,
    pub(crate) class: Class,
    /// The size and flags of the OPT.
    pub(crate) edns: Option<(u16, u16)>,
    pub(crate) options: Vec<(u16, &'static [u8])>,
}

impl Request {
    /// Reads `name type`, with a final `+do` for DNSSEC.
    pub(crate) fn new(text: &str) -> Self {
        let words: Vec<&str> = text.split(' ').collect();
        let edns = Some((4096, if words.len() > 2 { Edns::DO } else { 0 }));
        Self {
            name: name(words[0]),
            qtype: words[1].parse().unwrap(),
            class: Class::IN,
            edns,
            options: vec![],
        }
    }

    pub(crate) fn bytes(&self) -> Vec<u8> {
        let (mut buffer, mut compressor) = (vec![0; 512], Compressor::default());
        let mut writer =
            Writer::new(&mut buffer, &mut compressor, Header { id: 9, flags: 0, counts: [0; 4] });
        writer
            .question(Question { name: &self.name, qtype: self.qtype, class: self.class })
            .unwrap();
        if let Some((size, flags)) = self.edns {
            writer.opt(size, Rcode::NOERROR, flags, &self.options).unwrap();
        }
        let len = writer.finish();
        buffer[..len].to_vec()
    }
}

pub(crate) struct Server {
    pub(crate) zones: ServedZones,
    pub(crate) settings: Settings,
    pub(crate) client: Client<'static>,
    responder: Responder,
}

impl Server {
    pub(crate) fn of(zones: impl IntoIterator<Item = ServedZone>) -> Self {
        Self {
            zones: zones.into_iter().collect(),
            settings: Settings::default(),
            client: Client::new(Ipv4Addr::LOCALHOST.into(), Transport::Udp, 1000),
            responder: Responder::default(),
        }
    }

    /// Serves `example.org` with these records.
    pub(crate) fn new(text: &str) -> Self {
        Self::of([served("example.org", text)])
    }

    pub(crate) fn over_tcp(mut self) -> Self {
        self.client.transport = Transport::Tcp;
        self
    }

    /// Nothing for silence or a hand-off.
    pub(crate) fn exchange(&mut self, query: &[u8]) -> Option<Vec<u8>> {
        let (query, mut out) = (Query::parse(query)?, vec![0; 65535]);
        match self.responder.respond(&self.settings, &self.zones, &query, &self.client, &mut out) {
            Outcome::Reply(reply) => Some(out[..reply.len].to_vec()),
            Outcome::HandOff => None,
        }
    }

    pub(crate) fn exchange_together(&mut self, queries: &[Vec<u8>]) -> Vec<Option<Vec<u8>>> {
        let queries: Vec<_> = queries.iter().map(|bytes| Query::parse(bytes).unwrap()).collect();
        let (mut room, mut out) = (vec![0; queries.len() * SCRATCH_PER_QUERY], vec![0; 65535]);
        let mut batch = Batch::new(&mut room);
        batch.fill(&queries, &self.zones);
        let Self { responder, settings, client, .. } = self;
        let reply = |index| match responder.respond_in(settings, &batch, index, client, &mut out) {
            Outcome::Reply(reply) => Some(out[..reply.len].to_vec()),
            Outcome::HandOff => None,
        };
        (0..queries.len()).map(reply).collect()
    }

    pub(crate) fn send(&mut self, request: &Request) -> Answer {
        Answer::read(&self.exchange(&request.bytes()).unwrap())
    }

    pub(crate) fn ask(&mut self, request: &str) -> Answer {
        self.send(&Request::new(request))
    }
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Answer {
    /// The rcode, then `aa` and `tc` if set.
    pub(crate) status: String,
    pub(crate) answer: Vec<String>,
    pub(crate) authority: Vec<String>,
    pub(crate) additional: Vec<String>,
    pub(crate) options: Option<Vec<(u16, Vec<u8>)>>,
}

impl Answer {
    pub(crate) fn read(bytes: &[u8]) -> Self {
        hickory_proto::op::Message::from_vec(bytes).expect("another decoder reads the reply");
        let message = Message::parse(bytes).unwrap();
        let flag = |flag, text| if message.header.has(flag) { text } else { "" };
        let mut answer = Self {
            status: format!(
                "{}{}{}",
                message.rcode(),
                flag(Header::AA, " aa"),
                flag(Header::TC, " tc")
            ),
            options: message
                .edns
                .map(|edns| edns.options().map(|(code, value)| (code, value.to_vec())).collect()),
            ..Self::default()
        };
        let mut records = message.records();
        while let Some(entry) = records.read().unwrap() {
            match entry.section {
                _ if entry.record.rtype == wire::Rtype::OPT => {}
                Section::Answer => answer.answer.push(line(entry.record)),
                Section::Authority => answer.authority.push(line(entry.record)),
                _ => answer.additional.push(line(entry.record)),
            }
        }
        answer
    }
}

/// A record without its class, and of an RRSIG's data only the covered type.
pub(crate) fn line(record: wire::RecordRef) -> String {
    let text = zonefile::to_text(record);
    let words = text.split_whitespace().filter(|word| *word != "IN");
    words
        .take(if record.rtype == wire::Rtype::RRSIG { 4 } else { usize::MAX })
        .collect::<Vec<_>>()
        .join(" ")
}
