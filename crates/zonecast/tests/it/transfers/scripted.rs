//! A primary that answers as a test tells it to, and a client that signs its requests.

use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::SystemTime;

use testkit::{
    Client, Response, TSIG_NAME, TSIG_SECRET, free_port, loopback, read_frame, write_frame,
};
use wire::tsig::{self, Algorithm, Key};
use wire::{Class, Compressor, Header, Message, NameBuf, Opcode, Owner, Query, Question, Rcode};
use wire::{Record, Rtype, Section, Writer};

use super::ZONE;

pub(super) enum Answer {
    /// These lines of zone text, one a message.
    Records(Vec<String>),
    /// These records in one message, whatever their data.
    Wire(Vec<Record>),
    Error(Rcode),
    /// These, and then the connection closes.
    Cut(Vec<String>),
    /// An SOA with this serial, and more records until the secondary hangs up.
    Endless(u32),
}

type Script = Arc<dyn Fn(Rtype) -> Answer + Send + Sync>;

pub(super) struct Scripted {
    pub(super) port: u16,
    script: Arc<Mutex<Script>>,
    /// The number of the connection, and the type, of each request.
    asked: Arc<Mutex<Vec<(usize, Rtype)>>>,
}

impl Scripted {
    pub(super) fn start(script: impl Fn(Rtype) -> Answer + Send + Sync + 'static) -> Self {
        let port = free_port();
        let listener = TcpListener::bind(loopback(port)).unwrap();
        let primary =
            Self { port, script: Arc::new(Mutex::new(Arc::new(script))), asked: Arc::default() };
        let (script, asked) = (primary.script.clone(), primary.asked.clone());
        thread::spawn(move || {
            for (number, mut stream) in listener.incoming().flatten().enumerate() {
                let (script, asked) = (script.clone(), asked.clone());
                thread::spawn(move || {
                    while let Ok(bytes) = read_frame(&mut stream) {
                        let query = Query::parse(&bytes).unwrap();
                        let qtype = query.question.unwrap().qtype;
                        let script = script.lock().unwrap().clone();
                        asked.lock().unwrap().push((number, qtype));
                        respond(&mut stream, &query, script(qtype))?;
                    }
                    Some(())
                });
            }
        });
        primary
    }

    /// Answers from now on by `script`, and forgets what was asked.
    pub(super) fn switch(&self, script: impl Fn(Rtype) -> Answer + Send + Sync + 'static) {
        *self.script.lock().unwrap() = Arc::new(script);
        self.asked.lock().unwrap().clear();
    }

    pub(super) fn asked(&self) -> Vec<Rtype> {
        self.asked.lock().unwrap().iter().map(|&(_, qtype)| qtype).collect()
    }

    pub(super) fn connections(&self) -> usize {
        self.asked.lock().unwrap().iter().map(|&(number, _)| number + 1).max().unwrap_or(0)
    }
}

/// Gives nothing once the connection is to close.
fn respond(stream: &mut TcpStream, query: &Query<'_>, answer: Answer) -> Option<()> {
    let question = query.question?;
    let mut send_records = |rcode: Rcode, records: Vec<Record>| {
        let header = Header { flags: Header::QR | Header::AA | rcode.0, ..query.header };
        let entries: Vec<_> =
            records.into_iter().map(|r| (Section::Answer, Class::IN, r)).collect();
        write_frame(stream, &message(header, question, &entries)).ok()
    };
    let mut send = |rcode, text: &str| {
        send_records(rcode, zonefile::records(&question.name.to_string(), text))
    };
    match answer {
        Answer::Wire(records) => send_records(Rcode::NOERROR, records),
        Answer::Records(lines) => lines.iter().try_for_each(|line| send(Rcode::NOERROR, line)),
        Answer::Error(rcode) => send(rcode, ""),
        Answer::Cut(lines) => {
            lines.iter().try_for_each(|line| send(Rcode::NOERROR, line)).and(None)
        }
        Answer::Endless(serial) => {
            send(Rcode::NOERROR, &soa(serial))?;
            (0..1_000_000).try_for_each(|n| send(Rcode::NOERROR, &format!("n{n} TXT filler")))
        }
    }
}

pub(super) fn soa(serial: u32) -> String {
    format!("@ SOA ns hostmaster {serial} 3600 600 86400 300")
}

/// Answers every transfer with the whole zone, in which `www` holds `text`.
pub(super) fn whole(soa: String, text: &str) -> impl Fn(Rtype) -> Answer + use<> {
    let lines = [soa.clone(), "@ NS ns.example.net.".into(), format!("www TXT {text}"), soa];
    move |qtype| Answer::Records(lines[..if qtype == Rtype::SOA { 1 } else { 4 }].into())
}

pub(crate) type Entry = (Section, Class, Record);

pub(crate) fn entry(section: Section, class: Class, line: &str) -> Entry {
    (section, class, zonefile::records(ZONE, line).remove(0))
}

pub(crate) fn request(opcode: Opcode, name: &str, qtype: Rtype, entries: &[Entry]) -> Vec<u8> {
    let header = Header { id: 7, flags: u16::from(opcode.0) << 11, counts: [0; 4] };
    let name: NameBuf = name.parse().unwrap();
    message(header, Question { name: &name, qtype, class: Class::IN }, entries)
}

fn message(header: Header, question: Question<'_>, entries: &[Entry]) -> Vec<u8> {
    let (mut bytes, mut compressor) = (vec![0; 4096], Compressor::default());
    let mut writer = Writer::new(&mut bytes, &mut compressor, header);
    writer.question(question).unwrap();
    for (section, class, Record { owner, rtype, ttl, rdata }) in entries {
        let fields = (*rtype, *class, *ttl);
        writer.raw_record(*section, &mut Owner::new(owner), fields, &[rdata]).unwrap();
    }
    writer.message().to_vec()
}

pub(super) fn key() -> Key {
    let secret = data_encoding::BASE64.decode(TSIG_SECRET.as_bytes()).unwrap();
    Key::new(TSIG_NAME.parse().unwrap(), Algorithm::Sha256, &secret)
}

pub(super) fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

/// Sends `request` until a reply comes.
pub(crate) fn send(client: Client, request: &[u8]) -> Response {
    Response::decode(testkit::wait_for("a reply", || client.exchange(request).ok()))
}

/// Signs `request` with the key `xfr`, and insists that the reply is signed too.
pub(crate) fn send_signed(client: Client, mut request: Vec<u8>) -> Response {
    let mut verifier = tsig::sign_request(&key(), &mut request, now());
    let response = send(client, &request);
    verifier.verify(&Message::parse(&response.bytes).unwrap(), now()).unwrap();
    response
}
