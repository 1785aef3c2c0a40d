//! One question to a watched server, a parent or a resolver, and what counts as its answer.

use std::sync::Arc;

use config::Peer;
use transfer::{Exchange, Failure, Request};
use wire::{Header, Message, Name, Rcode, Record, Rtype, Section, Soa};

use crate::manager::ZoneManager;

/// Resolvers follow about a dozen.
const MAX_CNAMES: usize = 32;

pub struct Question {
    pub peer: Peer,
    pub request: Vec<u8>,
    pub(super) rtype: Rtype,
    is_recursive: bool,
    manager: Arc<ZoneManager>,
    exchange: Exchange,
    /// Absent until something is heard.
    answer: Option<Result<Vec<Record>, String>>,
}

/// The records at the apex, or else the SOA that denies them.
pub(super) type Answer<'a> = Result<&'a [Record], &'a str>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reception {
    Stray,
    /// The request must be sent again, over TCP.
    Truncated,
    Done,
}

impl Question {
    pub(super) fn new(
        manager: &Arc<ZoneManager>,
        apex: &Name,
        peer: &Peer,
        rtype: Rtype,
    ) -> Option<Self> {
        Self::start(manager, apex, peer, (rtype, false))
    }

    pub(super) fn recursive(
        manager: &Arc<ZoneManager>,
        name: &Name,
        resolver: &Peer,
        rtype: Rtype,
    ) -> Option<Self> {
        Self::start(manager, name, resolver, (rtype, true))
    }

    fn start(
        manager: &Arc<ZoneManager>,
        name: &Name,
        peer: &Peer,
        (rtype, is_recursive): (Rtype, bool),
    ) -> Option<Self> {
        let (key, id) = (manager.key_of(peer).ok()?, manager.message_id());
        let request = if is_recursive { Request::Recursive(rtype) } else { Request::Signed(rtype) };
        let (exchange, request) =
            Exchange::start(name, request, id, key.as_deref(), manager.unix_time());
        let (peer, manager) = (peer.clone(), manager.clone());
        Some(Self { peer, request, rtype, is_recursive, manager, exchange, answer: None })
    }

    /// Takes a message from the peer.
    pub fn receive(&mut self, message: &[u8]) -> Reception {
        let header = Header::parse(message).filter(|_| message[..2] == self.request[..2]);
        if header.is_some_and(|header| header.has(Header::TC)) {
            return Reception::Truncated;
        }
        let read = if self.is_recursive { read_resolution } else { read_answer };
        self.answer = Some(match self.exchange.accept(message, self.manager.unix_time()) {
            Err(Failure::Stray) => return Reception::Stray,
            Ok(message) => read(&message, self.rtype),
            // A parent without the delegation has no DS either. An error may come without its
            // TSIG, so it proves nothing of a peer that has a key.
            Err(Failure::Rcode(Rcode::NXDOMAIN))
                if (self.is_recursive || self.rtype == Rtype::DS) && self.peer.key.is_none() =>
            {
                Message::parse(message)
                    .map_err(|it| it.to_string())
                    .and_then(|it| read(&it, self.rtype))
            }
            Err(failure) => Err(failure.to_string()),
        });
        Reception::Done
    }

    /// Says why no answer can come.
    pub fn fail(&mut self, cause: String) {
        self.answer = Some(Err(cause));
    }

    pub(super) fn answer(&self) -> Answer<'_> {
        self.answer.as_ref().map_or(Err("no answer"), |it| it.as_deref().map_err(String::as_str))
    }

    pub(super) fn has_timed_out(&self) -> bool {
        self.answer.is_none()
    }
}

fn read_answer(message: &Message<'_>, rtype: Rtype) -> Result<Vec<Record>, String> {
    let question = message.question.filter(|it| it.qtype == rtype);
    let apex: &Name = question.ok_or("the answer is to another question")?.name;
    // A cache's answer says nothing of what is served now.
    if !message.header.has(Header::AA) {
        return Err("the answer is not authoritative".into());
    }
    let (mut records, mut kept) = (message.records(), Vec::new());
    while let Some(entry) = records.read().map_err(|error| error.to_string())? {
        let (section, record) = (entry.section, entry.record);
        let is_denial =
            (section, record.rtype, rtype) == (Section::Authority, Rtype::SOA, Rtype::DS);
        if is_denial && record.owner == apex {
            return Err("it serves the zone itself, and not its parent".into());
        }
        if is_denial || (section == Section::Answer && record.owner == apex) {
            kept.push(record.to_record());
        }
    }
    let has = |rtype| kept.iter().any(|it| it.rtype == rtype);
    match rtype {
        Rtype::SOA if !has(Rtype::SOA) => Err("the answer has no SOA".into()),
        // Only an SOA tells a denial from a referral, and for how long it is cached (RFC 2308 §3).
        Rtype::DS if !has(Rtype::DS) && !has(Rtype::SOA) => {
            Err("the answer has neither a DS nor the parent's SOA".into())
        }
        _ => Ok(kept),
    }
}

/// The CNAMEs that lead from the question's name, and then the addresses or the SOA that denies them.
fn read_resolution(message: &Message<'_>, rtype: Rtype) -> Result<Vec<Record>, String> {
    let question = message.question.filter(|it| it.qtype == rtype);
    let mut name = question.ok_or("the answer is to another question")?.name.to_owned();
    let (mut records, mut answers, mut denial) = (message.records(), Vec::new(), None);
    while let Some(entry) = records.read().map_err(|error| error.to_string())? {
        let record = entry.record.to_record();
        match (entry.section, Soa::parse(entry.record.rdata)) {
            (Section::Answer, _) => answers.push(record),
            // RFC 2308 §5.
            (Section::Authority, Some(soa)) if record.rtype == Rtype::SOA => {
                denial = Some(Record { ttl: record.ttl.min(soa.minimum), ..record });
            }
            _ => {}
        }
    }
    let mut kept = Vec::new();
    while let Some(cname) = answers.iter().find(|it| it.rtype == Rtype::CNAME && it.owner == name) {
        name = Name::split(&cname.rdata).map_err(|error| error.to_string())?.0.into();
        kept.push(cname.clone());
        if kept.len() > MAX_CNAMES {
            return Err("its CNAMEs form a loop".into());
        }
    }
    answers.retain(|it| it.rtype == rtype && it.owner == name);
    if answers.is_empty() {
        let is_final =
            message.header.has(Header::RA) || (message.header.has(Header::AA) && kept.is_empty());
        if denial.is_none() && !is_final {
            return Err("it does not resolve names for this server".into());
        }
        kept.extend(denial);
    }
    Ok([kept, answers].concat())
}
