//! Carries out the zone managers' tasks, a step at a time, over a network that loses and cuts
//! messages. It stands in for `server::xfr`, and sends the same bytes.

use std::io::ErrorKind;

use transfer::{Frames, Received, ReplyWriter, XfrReader, serial_in, xfr_out};
use wire::ZoneName;
use wire::{
    Compressor, Header, Message, Name, Query, Rcode, RecordRef, Rtype, Section, Serial, Writer,
};
use zone::{Span, ZoneRead};
use zone_manager::{
    Job, Notification, Probe, Question, ReceivedTransfer, Refresh, RefreshError, RefreshResult,
    RefreshStep, ZoneManager,
};

use crate::PlantedFault;
use crate::server::Host;
use crate::world::{Checked, World};
use crate::zones::Zone;

const EDNS_SIZE: u16 = 1232;

pub(crate) enum InFlight {
    Refresh(Box<Refresh>, Stage, Option<Shown>),
    Notify(Box<Notification>),
    Probe(Box<Probe>),
    Job(Job),
}

pub(crate) enum Stage {
    Begin,
    Request,
    Reply(Box<XfrReader>, Result<Vec<u8>, RefreshError>),
    Commit(Box<ReceivedTransfer>),
}

/// What a whole reply has told a secondary.
#[derive(Clone, Copy)]
pub(crate) struct Shown {
    pub(crate) theirs: Serial,
    /// The serial of the secondary's own copy at the time.
    pub(crate) ours: Option<Serial>,
}

impl InFlight {
    pub(crate) fn refresh(refresh: Box<Refresh>) -> Self {
        Self::Refresh(refresh, Stage::Begin, None)
    }
}

impl World {
    /// Gives what is left of the task.
    pub(crate) fn advance(&mut self, host: Host, task: InFlight) -> Checked<Option<InFlight>> {
        match task {
            InFlight::Refresh(refresh, stage, shown) => {
                return self.advance_refresh(host, refresh, stage, shown);
            }
            InFlight::Notify(notification) => self.deliver_notify(host, *notification)?,
            InFlight::Probe(probe) => self.ask_all(host, *probe),
            InFlight::Job(job) => job.run(),
        }
        Ok(None)
    }

    fn advance_refresh(
        &mut self,
        host: Host,
        mut refresh: Box<Refresh>,
        stage: Stage,
        mut shown: Option<Shown>,
    ) -> Checked<Option<InFlight>> {
        let manager = self.manager(host).expect("a daemon's tasks end with it");
        let zone = Zone::named(refresh.apex());
        let step = match stage {
            Stage::Begin => refresh.first_step(),
            Stage::Request => {
                let (reader, request) = refresh.start_request();
                let reply = self.ask(host, Host::at(refresh.peer.address.ip()), &request);
                let stage = Stage::Reply(Box::new(reader), reply);
                return Ok(Some(InFlight::Refresh(refresh, stage, shown)));
            }
            Stage::Reply(_, Err(RefreshError::NoReply { .. }))
                if self.planted == Some(PlantedFault::HangingRefresh) =>
            {
                std::mem::forget(refresh);
                return Ok(None);
            }
            Stage::Reply(mut reader, reply) => {
                let reply = reply.and_then(|reply| read(&mut reader, &reply, manager.unix_time()));
                if let Ok((received, _)) = &reply {
                    let ours =
                        manager.zone_status(refresh.apex()).ok().and_then(|it| it.source_serial);
                    shown = Some(Shown { theirs: received.serial, ours });
                }
                refresh.replied(reply)
            }
            Stage::Commit(_)
                if self.planted == Some(PlantedFault::DroppedCommit) && self.loss > 0 =>
            {
                refresh.committed(Ok(()))
            }
            Stage::Commit(transfer) => {
                refresh.release_slot();
                self.observations.confirm(host, zone, self.now);
                refresh.committed(manager.commit_transfers(vec![*transfer]).remove(0))
            }
        };
        let stage = match step {
            RefreshStep::Ask => Stage::Request,
            RefreshStep::Commit(transfer) => Stage::Commit(transfer),
            RefreshStep::Done(result) => {
                let what = match result {
                    RefreshResult::Current => "refresh: up to date",
                    RefreshResult::Ixfr => "refresh: IXFR",
                    RefreshResult::Axfr => "refresh: AXFR",
                    RefreshResult::Failed => "refresh: failed",
                    RefreshResult::Cancelled => return Ok(None),
                };
                self.record(what, (host, zone));
                if result != RefreshResult::Failed {
                    self.observations.confirm(host, zone, self.now);
                }
                return self.check_refresh(host, &manager, &refresh, shown).map(|()| None);
            }
        };
        Ok(Some(InFlight::Refresh(refresh, stage, shown)))
    }

    /// The bytes that arrive on the connection before it closes.
    fn ask(&mut self, client: Host, peer: Host, request: &[u8]) -> Result<Vec<u8>, RefreshError> {
        let Some(manager) = self.manager(peer).filter(|_| self.is_connected(client, peer)) else {
            return Err(RefreshError::NoConnection { cause: "no route".into(), is_down: true });
        };
        let mut reply = answer(&manager, client, request).into_bytes();
        if self.is_lost() {
            match self.random.u8(..3) {
                0 => {
                    return Err(RefreshError::NoReply { seconds: 10, is_down: self.random.bool() });
                }
                1 => return Err(RefreshError::Stalled),
                _ => reply.truncate(self.random.usize(..reply.len())),
            }
        }
        Ok(reply)
    }

    fn deliver_notify(&mut self, sender: Host, mut notification: Notification) -> Checked {
        let peer = Host::at(notification.peer.address.ip());
        let Some(manager) = self.manager(peer).filter(|_| self.is_connected(sender, peer)) else {
            return Ok(());
        };
        if self.is_lost() {
            return Ok(());
        }
        let (query, message) = parse(&notification.request);
        let apex = &ZoneName::plain(query.question.expect("a NOTIFY names its zone").name);
        let serial = serial_in(&message, Section::Answer);
        let verdict = manager.receive_notify(apex, (sender.address(), None), serial);
        let rcode = verdict.map_or(Rcode::REFUSED, |()| Rcode::NOERROR);
        let reply = ReplyWriter::new(&query, EDNS_SIZE, 0).authoritative().bare(rcode, None);
        if !self.is_lost() {
            reply.messages().for_each(|message| _ = notification.receive(message));
        }
        self.take_tasks(peer).map(drop)
    }

    fn ask_all(&mut self, client: Host, mut probe: Probe) {
        for question in &mut probe.questions {
            let peer = Host::at(question.peer.address.ip());
            let manager = self.manager(peer).filter(|_| self.is_connected(client, peer));
            if let Some(manager) = manager.filter(|_| !self.is_lost()) {
                answer_at_apex(question, manager.served(Zone::Signed.apex()).as_ref());
            }
        }
    }

    fn is_connected(&self, a: Host, b: Host) -> bool {
        [a, b].iter().all(|&host| !self.servers[host as usize].is_cut_off)
    }

    fn is_lost(&mut self) -> bool {
        self.random.u8(..100) < self.loss
    }
}

/// Answers an SOA query, an IXFR or an AXFR.
fn answer(manager: &ZoneManager, client: Host, request: &[u8]) -> Frames {
    let (query, message) = parse(request);
    let question = query.question.expect("a request names its zone");
    let (apex, writer) = (&ZoneName::plain(question.name), ReplyWriter::new(&query, EDNS_SIZE, 0));
    let is_allowed = manager.settings(apex).is_some_and(|settings| {
        question.qtype == Rtype::SOA || settings.allow_transfer.allows(client.address(), None)
    });
    if !is_allowed {
        return writer.bare(Rcode::REFUSED, None);
    }
    let version = match question.qtype {
        Rtype::SOA => Ok(manager.served(apex)),
        _ => manager.version_to_transfer(apex, None),
    };
    let Ok(version) = version else { return writer.bare(Rcode::REFUSED, None) };
    let Some((version, lifetime)) = version.zip(manager.lifetime(apex)) else {
        return writer.bare(Rcode::SERVFAIL, None);
    };
    let (writer, since) =
        (writer.authoritative().expiring_in(lifetime), serial_in(&message, Section::Authority));
    let frames = if question.qtype == Rtype::SOA || (since.is_some() && version.serial() <= since) {
        xfr_out::soa_alone(&version.soa().expect("a zone has an SOA"), &writer)
    } else if let Some(mut ixfr) = since.and_then(|since| manager.ixfr_since(apex, None, since)) {
        let (frames, is_last) = ixfr.next_part(&writer).expect("the history is sound");
        assert!(is_last, "a simulated zone's changes fit one part");
        Ok(frames)
    } else {
        xfr_out::axfr(&version, Span { start: apex.name().into(), end: None }, &writer, Vec::new())
            .map(|all| all.0)
    };
    frames.expect("every record fits a message")
}

/// Gives a probe the set that it asks for, with its signatures, or the root's denial of a DS.
pub(crate) fn answer_at_apex(question: &mut Question, zone: Option<&impl ZoneRead>) {
    let request = question.request.clone();
    let query = parse(&request).0;
    let asked = query.question.expect("a request names its zone");
    let mut reply = vec![0; usize::from(u16::MAX)];
    let flags = Header::QR | zone.map_or(Rcode::SERVFAIL.0, |_| Header::AA);
    let (header, mut compressor) =
        (Header { id: query.header.id, flags, counts: [0; 4] }, Compressor::default());
    let mut writer = Writer::new(&mut reply, &mut compressor, header);
    writer.question(asked).expect("there is room");
    if let Some(node) = zone.and_then(|zone| zone.node(asked.name)) {
        for set in node.view().rrsets().filter(|set| set.key.subject == asked.qtype) {
            set.records(asked.name)
                .for_each(|it| writer.record(Section::Answer, it).expect("there is room"));
        }
    }
    if asked.qtype == Rtype::DS
        && zone
            .is_some_and(|it| !it.node(asked.name).is_some_and(|node| node.view().has(Rtype::DS)))
    {
        // Two root names, and 900 for each of the five numbers.
        let rdata = [&[0, 0][..], &900_u32.to_be_bytes().repeat(5)].concat();
        let soa = RecordRef { owner: Name::ROOT, rtype: Rtype::SOA, ttl: 900, rdata: &rdata };
        writer.record(Section::Authority, soa).expect("there is room");
    }
    let len = writer.finish();
    question.receive(&reply[..len]);
}

fn parse(request: &[u8]) -> (Query<'_>, Message<'_>) {
    Query::parse(request).zip(Message::parse(request).ok()).expect("a request is well formed")
}

/// Reads the messages of a TCP stream (RFC 1035 §4.2.2).
fn read(
    reader: &mut XfrReader,
    mut stream: &[u8],
    now: u64,
) -> Result<(Received, u64), RefreshError> {
    while let Some((len, rest)) = stream.split_first_chunk()
        && let Some((message, rest)) = rest.split_at_checked(u16::from_be_bytes(*len).into())
    {
        if let Some(received) = reader.receive(message, now)? {
            return Ok((received, reader.size()));
        }
        stream = rest;
    }
    Err(RefreshError::Broken(ErrorKind::UnexpectedEof.into()))
}
