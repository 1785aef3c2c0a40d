//! Asks the watched servers which version they have, and the parent which DS records.

use std::net::SocketAddr;
use std::sync::Arc;

use config::{Peer, ZoneSettings};
use dnssec::{Dnskey, KeyIds};
use kasp::{KeyStates, ParentView};
use transfer::{Exchange, Failure, Request};
use wire::{Header, Message, Name, NameBuf, Rcode, Record, Rtype, Section, Serial, Soa};
use zone::ZoneRead;

use crate::commit::serial;
use crate::events::divergence::find_divergence;
use crate::manager::ZoneManager;
use crate::metadata::StoredZone;
use crate::registry::event::Event;
use crate::registry::keys::{Divergence, ServerSeen};

/// For so long, a server that has not answered is not asked whether it is ahead of us. With many
/// zones, each would otherwise wait for it in turn before its first NOTIFY.
const SILENCE_SECONDS: u32 = 10;

/// One round of questions about one zone. The caller asks them all, and then drops it.
pub struct Probe {
    manager: Arc<ZoneManager>,
    apex: NameBuf,
    slot: SocketAddr,
    /// Whether the watched servers are also asked for their keys.
    is_check: bool,
    after_request: Option<u32>,
    pub questions: Vec<Question>,
}

pub struct Question {
    pub peer: Peer,
    pub request: Vec<u8>,
    rtype: Rtype,
    manager: Arc<ZoneManager>,
    exchange: Exchange,
    /// The records at the apex, or else the SOA that denies them. Absent until something is heard.
    answer: Option<Result<Vec<Record>, String>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reception {
    Stray,
    /// The request must be sent again, over TCP.
    Truncated,
    Done,
}

impl Probe {
    pub(super) fn new(manager: Arc<ZoneManager>, slot: SocketAddr, apex: NameBuf) -> Self {
        let (is_check, after_request, questions) = Default::default();
        let mut probe = Self { manager, apex, slot, is_check, after_request, questions };
        probe.write_questions();
        probe
    }

    fn write_questions(&mut self) -> Option<()> {
        let Self { manager, apex, .. } = &*self;
        let (settings, stored) = (manager.settings(apex)?, manager.stored(apex).ok()?);
        let (table, _) = (settings.dnssec.as_ref()?, stored.version?);
        let (is_check, is_waiting) = manager.activity(apex, |zone| {
            let is_waiting =
                zone.key_summary().is_some_and(|it| it.outlook.unconfirmed_since.is_some());
            Some((zone.signing.as_ref()?.watch.needs_check(&settings), is_waiting))
        })?;
        let is_silent = |peer: &Peer| {
            let since = manager.registry.read().probes.silent.get(&peer.address).copied();
            since.is_some_and(|since| manager.steady_time() < since + SILENCE_SECONDS)
        };
        let watched = settings.watched().iter();
        let watched = watched.filter(|peer| if is_check { !is_silent(peer) } else { is_waiting });
        let types = if is_check { &[Rtype::SOA, Rtype::DNSKEY][..] } else { &[Rtype::SOA] };
        let of_servers = watched.flat_map(|peer| types.iter().map(move |&rtype| (peer, rtype)));
        let of_parent = table.parent.iter().filter(|_| !is_check).map(|peer| (peer, Rtype::DS));
        let ask = |(peer, rtype): (&Peer, Rtype)| {
            let (key, id, now) =
                (manager.key_of(peer).ok().flatten(), manager.message_id(), manager.unix_time());
            let (exchange, request) =
                Exchange::start(apex, Request::Signed(rtype), id, key.as_deref(), now);
            Question {
                peer: peer.clone(),
                request,
                rtype,
                manager: manager.clone(),
                exchange,
                answer: None,
            }
        };
        self.questions = of_servers.chain(of_parent).map(ask).collect();
        self.after_request =
            stored.metadata.provenance.key_states.and_then(|it| it.settled_request());
        self.is_check = is_check;
        Some(())
    }

    fn answers(&self, rtype: Rtype) -> impl Iterator<Item = (SocketAddr, Result<&[Record], &str>)> {
        self.questions.iter().filter(move |it| it.rtype == rtype).map(|it| {
            let answer = it.answer.as_ref().map(|answer| answer.as_deref().map_err(String::as_str));
            (it.peer.address, answer.unwrap_or(Err("no answer")))
        })
    }

    /// What the parent holds, if each of its servers has answered.
    fn parent_view(&self, dnskeys: &[Dnskey]) -> Option<Result<ParentView, String>> {
        let mut view = ParentView { after_request: self.after_request, ..ParentView::default() };
        let (mut at_all, mut servers, mut denial_ttl) = (None::<KeyIds>, Vec::new(), 0);
        for (address, answer) in self.answers(Rtype::DS) {
            let (mut keys, Ok(records)) = (KeyIds::new(), answer) else {
                return answer.err().map(|error| Err(format!("{address}: {error}")));
            };
            for record in records {
                match (
                    record.rtype,
                    dnskeys.iter().find(|key| key.matches_ds(&self.apex, &record.rdata)),
                ) {
                    (Rtype::DS, key) => {
                        view.has_other_ds |= key.is_none();
                        view.ttl = view.ttl.max(record.ttl);
                        keys.extend(key.map(Dnskey::id));
                    }
                    (Rtype::SOA, _) => {
                        let minimum = Soa::parse(&record.rdata).map_or(0, |soa| soa.minimum);
                        denial_ttl = denial_ttl.max(record.ttl.min(minimum));
                    }
                    _ => {}
                }
            }
            view.at_any.extend(&keys);
            at_all = Some(at_all.map_or(keys.clone(), |all| &all & &keys));
            servers.push(address.to_string());
        }
        if view.at_any.is_empty() && !view.has_other_ds {
            view.ttl = denial_ttl;
        }
        Some(Ok(ParentView {
            at_all: at_all?,
            evidence: format!("asked of {}", servers.join(", ")),
            ..view
        }))
    }

    fn conclude(&self, settings: &ZoneSettings, stored: &StoredZone) -> Option<()> {
        let Self { manager, apex, .. } = self;
        let (version, now) = (stored.version.as_ref()?, manager.signer_time().now);
        let (ours, node) = (version.serial(), version.node(apex)?);
        let parent = self.parent_view(&Dnskey::all_at(node.view()));
        let divergence = self.is_check.then(|| {
            let sets = self.answers(Rtype::SOA).zip(self.answers(Rtype::DNSKEY));
            let sets = sets.filter_map(|((address, soa), (_, keys))| {
                Some((address, [soa.ok()?, keys.unwrap_or_default()].concat()))
            });
            find_divergence(version, &stored.metadata.provenance.keys, sets)
        });
        let old = stored.metadata.provenance.key_states.as_deref();
        let (mut states, mut change_of_hold) =
            (old.cloned().unwrap_or_else(KeyStates::default), None);
        manager.registry.write().update(apex, |zone| {
            let watch = &mut zone.signing.as_mut()?.watch;
            for (address, answer) in self.answers(Rtype::SOA) {
                let serial: Option<Serial> =
                    answer.ok().and_then(|it| it.iter().find_map(serial::of));
                let earlier = watch.servers.extract_if(.., |it| it.address == address).last();
                let is_ahead = serial > ours;
                watch.is_checked &= self.is_check || !is_ahead;
                let serial = serial.or(earlier.and_then(|it| it.serial));
                watch.servers.push(ServerSeen {
                    address,
                    serial,
                    error: answer.err().map(Box::from),
                });
            }
            // An order may have ended the hold while the servers were being asked.
            if let Some(found) = divergence.filter(|_| watch.needs_check(settings)) {
                let is_heard = self.answers(Rtype::SOA).filter(|it| it.1.is_ok()).count()
                    == settings.watched().len();
                if found.is_some() || is_heard || !watch.is_checked {
                    let reason = |it: &Option<Arc<_>>| {
                        it.as_deref().map(|it: &Divergence| it.reason.clone())
                    };
                    let old = std::mem::replace(&mut watch.divergence, found.map(Arc::new));
                    let is_first = !std::mem::replace(&mut watch.is_checked, true);
                    change_of_hold = (is_first || reason(&old) != reason(&watch.divergence))
                        .then(|| (old.is_some(), reason(&watch.divergence)));
                }
            }
            let has_followed = |serial| {
                settings.watched().iter().all(|it| watch.has_followed(it.address, serial, ours))
            };
            states.observe_servers(has_followed, "", now);
            if let Some(parent) = parent {
                watch.has_asked_parent = true;
                watch.parent_error = parent.as_ref().err().map(|it| it.as_str().into());
                parent.iter().for_each(|view| states.observe_parent(view, now));
                watch.parent = parent.ok().filter(|_| old != Some(&states)).map(Box::new);
            }
            Some(())
        });
        match &change_of_hold {
            Some((_, Some(reason))) if manager.may_warn() => {
                tracing::error!(zone = %apex, "{reason}")
            }
            Some((true, None)) => {
                tracing::info!(zone = %apex, "no watched server is ahead any more")
            }
            _ => {}
        }
        if matches!(change_of_hold, Some((true, _) | (_, Some(_)))) {
            manager.publish([&**apex]);
        }
        manager.edit_registry(|registry| {
            let is_released = matches!(change_of_hold, Some((_, None)));
            if is_released {
                registry.notifies.announce(apex, settings, false);
            }
            if is_released || old != Some(&states) {
                registry.schedule(apex, Event::Resign, 0);
            }
        });
        Some(())
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        let Self { manager, apex, .. } = &*self;
        let zone = manager.settings(apex).zip(manager.stored(apex).ok());
        let has_asked = self.is_check || !self.questions.is_empty();
        let is_concluded = zone
            .filter(|_| has_asked)
            .and_then(|(settings, stored)| self.conclude(&settings, &stored));
        let (now, steady) = (manager.signer_time().now, manager.steady_time());
        manager.edit_registry(|registry| {
            registry.probes.queue.finish(&self.slot);
            for question in &self.questions {
                match question.answer {
                    None => registry.probes.silent.insert(question.peer.address, steady),
                    Some(_) => registry.probes.silent.remove(&question.peer.address),
                };
            }
            registry.update(apex, |zone| {
                zone.signing.iter_mut().for_each(|it| it.watch.is_probing = false)
            });
            // A zone without content has its servers asked once it gets some.
            if is_concluded.is_some()
                || manager.store.get(apex).is_some_and(|it| it.version.is_some())
            {
                registry.schedule_probe(apex, now, steady + u32::from(is_concluded.is_none()));
            }
        });
    }
}

impl Question {
    /// Takes a message from the peer.
    pub fn receive(&mut self, message: &[u8]) -> Reception {
        let header = Header::parse(message).filter(|_| message[..2] == self.request[..2]);
        if header.is_some_and(|header| header.has(Header::TC)) {
            return Reception::Truncated;
        }
        self.answer = Some(match self.exchange.accept(message, self.manager.unix_time()) {
            Err(Failure::Stray) => return Reception::Stray,
            Ok(message) => read_answer(&message, self.rtype),
            // A parent without the delegation has no DS either.
            Err(Failure::Rcode(Rcode::NXDOMAIN)) if self.rtype == Rtype::DS => {
                Message::parse(message)
                    .map_err(|it| it.to_string())
                    .and_then(|it| read_answer(&it, Rtype::DS))
            }
            Err(failure) => Err(failure.to_string()),
        });
        Reception::Done
    }

    /// Says why no answer can come.
    pub fn fail(&mut self, cause: String) {
        self.answer = Some(Err(cause));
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
    match kept.iter().any(|it| it.rtype == Rtype::SOA) || rtype != Rtype::SOA {
        true => Ok(kept),
        false => Err("the answer has no SOA".into()),
    }
}
