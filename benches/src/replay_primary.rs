//! A primary that costs next to nothing, so that a transfer's time is the secondary's. It replays
//! a recorded AXFR, and makes up changes on demand.

use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::{io, thread};

use anyhow::{Context, Result, ensure};
use hickory_proto::op::{Message, MessageType, OpCode, Query};
use hickory_proto::rr::rdata::{NS, NULL};
use hickory_proto::rr::{Name, RData, Record, RecordType};
use rustix::net::Shutdown;
use testkit::{Client, loopback, read_frame, write_frame};
use wire::Rtype;

use crate::probe;
use crate::queries::encode;
use crate::server::Server;
use crate::workload::TLD;

/// Few enough that any of our records fit in a message.
const RECORDS_A_MESSAGE: usize = 200;

/// The messages of an AXFR.
pub(crate) struct Recording {
    messages: Vec<Vec<u8>>,
    soa: Record,
}

/// Takes an AXFR from `server`, giving each message to `keep`, and tells the zone's SOA.
pub(crate) fn transfer(server: SocketAddr, mut keep: impl FnMut(Vec<u8>)) -> Result<Record> {
    let client = Client::new(server).edns_size(None);
    let soa = client.ask(TLD, "SOA").message.answers.pop().context("no SOA")?;
    let RData::SOA(data) = &soa.data else { anyhow::bail!("no SOA") };
    // The closing SOA ends in these bytes, so the messages need not be parsed.
    let timers =
        [data.serial, data.refresh as u32, data.retry as u32, data.expire as u32, data.minimum];
    let ending = timers.map(u32::to_be_bytes).concat();
    let mut stream = client.connect()?;
    write_frame(&mut stream, &client.query(TLD, "AXFR").to_vec()?)?;
    let mut records = 0;
    loop {
        let message = read_frame(&mut stream)?;
        ensure!(message[3] & 0xf == 0, "the AXFR got rcode {}", message[3] & 0xf);
        records += usize::from(u16::from_be_bytes([message[6], message[7]]));
        let is_last = records > 1 && message.ends_with(&ending);
        keep(message);
        if is_last {
            return Ok(soa);
        }
    }
}

impl Recording {
    pub(crate) fn of(server: &Server) -> Result<Arc<Self>> {
        let mut messages = Vec::new();
        let soa = transfer(server.address, |message| messages.push(message))?;
        Ok(Arc::new(Self { messages, soa }))
    }

    /// For a secondary that has the zone already, from its file.
    pub(crate) fn of_soa(server: &Server) -> Result<Arc<Self>> {
        let soa = server.client().ask(TLD, "SOA").message.answers.pop().context("no SOA")?;
        Ok(Arc::new(Self { messages: Vec::new(), soa }))
    }
}

pub(crate) struct ReplayPrimary {
    pub(crate) port: u16,
    zone: Arc<Zone>,
    /// The type of the records that a change adds to delegations.
    rtype: Rtype,
    listener: TcpListener,
    socket: UdpSocket,
}

struct Zone {
    recording: Arc<Recording>,
    /// Each change's removed and added records.
    changes: Mutex<Vec<(Vec<Record>, Vec<Record>)>>,
    full_transfers: AtomicUsize,
}

/// How to see that a change is served.
pub(crate) struct Change {
    name: String,
    rtype: Rtype,
    marker: String,
}

impl ReplayPrimary {
    /// `rtype` is NS, or DS for changes that a signer must sign.
    pub(crate) fn start(recording: &Arc<Recording>, rtype: Rtype, port: u16) -> Result<Self> {
        let zone = Arc::new(Zone {
            recording: recording.clone(),
            changes: Mutex::default(),
            full_transfers: usize::from(recording.messages.is_empty()).into(),
        });
        let (listener, socket) =
            (TcpListener::bind(loopback(port))?, UdpSocket::bind(loopback(port))?);
        let (for_tcp, connections) = (zone.clone(), listener.try_clone()?);
        thread::spawn(move || {
            for stream in connections.incoming().map_while(Result::ok) {
                let zone = for_tcp.clone();
                thread::spawn(move || zone.serve_connection(stream));
            }
        });
        let (for_udp, datagrams) = (zone.clone(), socket.try_clone()?);
        thread::spawn(move || for_udp.answer_datagrams(&datagrams));
        Ok(Self { port, zone, rtype, listener, socket })
    }

    /// Adds a record to each of these delegations, and removes those of the change before.
    pub(crate) fn change<'a>(&self, labels: impl Iterator<Item = &'a String>) -> Result<Change> {
        let mut changes = self.zone.changes.lock().unwrap();
        let marker = format!("change{:08}", changes.len());
        let data = match self.rtype {
            Rtype::NS => RData::NS(NS(Name::from_ascii(format!("{marker}.example."))?)),
            _ => RData::Unknown {
                code: RecordType::DS,
                rdata: NULL::with([&[0, 1, 13, 2], format!("{marker:32}").as_bytes()].concat()),
            },
        };
        let (mut added, mut name) = (Vec::new(), String::new());
        for label in labels {
            name = format!("{label}.{TLD}");
            added.push(Record::from_rdata(
                Name::from_ascii(format!("{name}."))?,
                3600,
                data.clone(),
            ));
        }
        let removed = changes.last().map(|(_, added)| added.clone()).unwrap_or_default();
        changes.push((removed, added));
        Ok(Change { name, rtype: self.rtype, marker })
    }

    /// Makes any change, and gives its serial. The secondary must have all changes but the last.
    pub(crate) fn push(&self, removed: Vec<Record>, added: Vec<Record>) -> u32 {
        let mut changes = self.zone.changes.lock().unwrap();
        changes.iter_mut().nth_back(1).map(std::mem::take);
        changes.push((removed, added));
        serial(&self.zone.soa(changes.len()))
    }

    pub(crate) fn notify(&self, secondary: &Server) -> Result<()> {
        let mut notify = encode(TLD, Rtype::SOA, false);
        notify[..3].copy_from_slice(&[fastrand::u8(..), fastrand::u8(..), 0x24]);
        self.socket.send_to(&notify, secondary.address)?;
        Ok(())
    }

    pub(crate) fn wait_until_served(&self, secondary: &Server, change: &Change) -> Result<()> {
        probe::wait_for_bytes(secondary, &change.name, change.rtype, change.marker.as_bytes())?;
        ensure!(
            self.zone.full_transfers.load(Ordering::Relaxed) == 1,
            "it took the whole zone again"
        );
        Ok(())
    }
}

impl Drop for ReplayPrimary {
    /// Wakes the two threads, which then end.
    fn drop(&mut self) {
        let _ = rustix::net::shutdown(&self.listener, Shutdown::Both);
        let _ = self.socket.send_to(&[], loopback(self.port));
    }
}

impl Zone {
    /// Answers anything with the SOA, which for an IXFR means "ask over TCP" (RFC 1995 §2).
    fn answer_datagrams(&self, socket: &UdpSocket) -> Result<()> {
        let mut buffer = [0; 1232];
        while let (len @ 1.., from) = socket.recv_from(&mut buffer)? {
            let request = Message::from_vec(&buffer[..len])?;
            if request.metadata.message_type == MessageType::Query {
                socket.send_to(
                    &reply(&request, &[self.soa(self.changes.lock().unwrap().len())])?,
                    from,
                )?;
            }
        }
        Ok(())
    }

    fn serve_connection(&self, mut stream: TcpStream) -> Result<()> {
        stream.set_nodelay(true)?;
        loop {
            let request = Message::from_vec(&read_frame(&mut stream)?)?;
            let qtype = request.queries.first().map(Query::query_type).context("no question")?;
            let records = match qtype {
                RecordType::AXFR => None,
                RecordType::IXFR => {
                    request.authorities.first().and_then(|soa| self.difference(serial(soa)))
                }
                _ => Some(vec![self.soa(self.changes.lock().unwrap().len())]),
            };
            match records {
                Some(records) => {
                    for part in records.chunks(RECORDS_A_MESSAGE) {
                        write_frame(&mut stream, &reply(&request, part)?)?;
                    }
                }
                None => self.replay(&mut stream, request.metadata.id, qtype)?,
            }
        }
    }

    fn replay(&self, stream: &mut TcpStream, id: u16, qtype: RecordType) -> io::Result<()> {
        const QTYPE_AT: usize = 12 + TLD.len() + 2;
        self.full_transfers.fetch_add(1, Ordering::Relaxed);
        for mut message in self.recording.messages.iter().cloned() {
            message[..2].copy_from_slice(&id.to_be_bytes());
            if message[5] == 1 {
                message[QTYPE_AT..][..2].copy_from_slice(&u16::from(qtype).to_be_bytes());
            }
            write_frame(stream, &message)?;
        }
        Ok(())
    }

    /// The records of an IXFR (RFC 1995 §4), unless we never had that serial.
    fn difference(&self, since: u32) -> Option<Vec<Record>> {
        let changes = self.changes.lock().unwrap();
        let first = since.checked_sub(serial(&self.recording.soa))? as usize;
        let mut records = vec![self.soa(changes.len())];
        for (version, (removed, added)) in (first..).zip(changes.get(first..)?) {
            records.extend(
                [&[self.soa(version)], &removed[..], &[self.soa(version + 1)], added].concat(),
            );
        }
        records.extend((first < changes.len()).then(|| self.soa(changes.len())));
        Some(records)
    }

    fn soa(&self, changes: usize) -> Record {
        let mut soa = self.recording.soa.clone();
        if let RData::SOA(data) = &mut soa.data {
            data.serial += changes as u32;
        }
        soa
    }
}

fn reply(request: &Message, records: &[Record]) -> Result<Vec<u8>> {
    let mut reply = Message::response(request.metadata.id, OpCode::Query);
    reply.metadata.authoritative = true;
    reply.add_queries(request.queries.clone()).add_answers(records.to_vec());
    Ok(reply.to_vec()?)
}

fn serial(soa: &Record) -> u32 {
    if let RData::SOA(data) = &soa.data { data.serial } else { 0 }
}
