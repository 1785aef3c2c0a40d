//! Querying a server over UDP and TCP.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, UdpSocket};
use std::time::Duration;

use hickory_proto::op::{Edns, Message, Query};
use hickory_proto::rr::{Name, RecordType};
use rustix::net::{AddressFamily, SocketFlags, SocketType};

use crate::{DEADLINE, Response, ResponseCode, wait_for, wait_until};

/// How long one UDP query waits before it counts as lost.
const UDP_TIMEOUT: Duration = Duration::from_secs(1);

/// How to ask: by default over UDP, with EDNS and 1232 bytes, without DO or RD.
#[derive(Clone, Copy, Debug)]
pub struct Client {
    server: SocketAddr,
    source: IpAddr,
    tcp: bool,
    edns_size: Option<u16>,
    dnssec: bool,
    recursive: bool,
}

impl Client {
    pub fn new(server: SocketAddr) -> Self {
        let source = if server.is_ipv4() {
            Ipv4Addr::UNSPECIFIED.into()
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        Self { server, source, tcp: false, edns_size: Some(1232), dnssec: false, recursive: false }
    }

    /// Sends from another loopback address, such as `127.0.1.1`.
    pub fn source(self, address: &str) -> Self {
        Self { source: address.parse().expect("not an IP address"), ..self }
    }

    pub fn tcp(self) -> Self {
        Self { tcp: true, ..self }
    }

    pub fn dnssec(self) -> Self {
        Self { dnssec: true, ..self }
    }

    pub fn recursive(self) -> Self {
        Self { recursive: true, ..self }
    }

    /// `None` leaves out the OPT record.
    pub fn edns_size(self, edns_size: Option<u16>) -> Self {
        Self { edns_size, ..self }
    }

    /// Asks until a reply comes. `rtype` is a mnemonic, or such as `TYPE39`.
    #[track_caller]
    pub fn ask(&self, name: &str, rtype: &str) -> Response {
        self.send(&self.query(name, rtype))
    }

    /// Asks once.
    pub fn probe(&self, name: &str, rtype: &str) -> Option<Response> {
        self.exchange(&encode(&self.query(name, rtype))).ok().map(Response::decode)
    }

    /// The zone's serial, if the server answers for it now.
    pub fn serial(&self, zone: &str) -> Option<u32> {
        self.probe(zone, "SOA")?.serial()
    }

    #[track_caller]
    pub fn wait_for_serial(&self, zone: &str, serial: u32) {
        wait_until(&format!("serial {serial} of {zone} at {}", self.server), || {
            self.serial(zone) == Some(serial)
        });
    }

    /// The records of an AXFR, as [`Response::answer`] shows them, with the SOA at both ends.
    #[track_caller]
    pub fn axfr(&self, zone: &str) -> Result<Vec<String>, ResponseCode> {
        let mut stream = self.connect().expect("cannot connect");
        write_frame(&mut stream, &encode(&self.query(zone, "AXFR")))
            .expect("cannot ask for the transfer");
        let mut records = Vec::new();
        while records.len() < 2 || records.first() != records.last() {
            let response =
                Response::decode(read_frame(&mut stream).expect("the transfer broke off"));
            if response.rcode() != ResponseCode::NoError {
                return Err(response.rcode());
            }
            records.extend(response.answer());
        }
        Ok(records)
    }

    /// The message that [`Client::ask`] sends, for a test to alter.
    pub fn query(&self, name: &str, rtype: &str) -> Message {
        let mut name = Name::from_ascii(name).expect("not a domain name");
        name.set_fqdn(true);
        let rtype = match rtype.strip_prefix("TYPE") {
            Some(number) => RecordType::from(number.parse::<u16>().expect("not a type number")),
            None => rtype.parse().expect("not a type that hickory knows: write TYPEn"),
        };
        let mut message = Message::query();
        message.metadata.recursion_desired = self.recursive;
        message.add_query(Query::query(name, rtype));
        if let Some(size) = self.edns_size {
            let mut edns = Edns::new();
            edns.set_max_payload(size).set_dnssec_ok(self.dnssec);
            message.set_edns(edns);
        }
        message
    }

    /// Sends `message` until a reply comes.
    #[track_caller]
    pub fn send(&self, message: &Message) -> Response {
        let bytes = encode(message);
        let response = Response::decode(wait_for("a reply", || self.exchange(&bytes).ok()));
        assert_eq!(response.message.metadata.id, message.metadata.id);
        response
    }

    /// Sends any bytes once, and gives the reply's. Over UDP, a second of silence is an error.
    pub fn exchange(&self, query: &[u8]) -> io::Result<Vec<u8>> {
        if self.tcp {
            let mut stream = self.connect()?;
            write_frame(&mut stream, query)?;
            return read_frame(&mut stream);
        }
        let socket = self.socket()?;
        socket.send(query)?;
        let mut reply = vec![0; usize::from(u16::MAX)];
        let len = socket.recv(&mut reply)?;
        reply.truncate(len);
        Ok(reply)
    }

    /// A UDP socket connected to the server.
    pub fn socket(&self) -> io::Result<UdpSocket> {
        let socket = UdpSocket::bind((self.source, 0))?;
        socket.connect(self.server)?;
        socket.set_read_timeout(Some(UDP_TIMEOUT))?;
        Ok(socket)
    }

    /// A TCP connection to the server.
    pub fn connect(&self) -> io::Result<TcpStream> {
        let family = if self.server.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let socket =
            rustix::net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
        if !self.source.is_unspecified() {
            rustix::net::bind(&socket, &SocketAddr::new(self.source, 0))?;
        }
        rustix::net::connect(&socket, &self.server)?;
        let stream = TcpStream::from(socket);
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(DEADLINE))?;
        Ok(stream)
    }
}

/// Writes a message after its length (RFC 1035 §4.2.2).
pub fn write_frame(stream: &mut impl Write, message: &[u8]) -> io::Result<()> {
    let len = u16::try_from(message.len()).map_err(io::Error::other)?;
    stream.write_all(&[&len.to_be_bytes(), message].concat())
}

pub fn read_frame(stream: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut len = [0; 2];
    stream.read_exact(&mut len)?;
    let mut message = vec![0; usize::from(u16::from_be_bytes(len))];
    stream.read_exact(&mut message)?;
    Ok(message)
}

fn encode(message: &Message) -> Vec<u8> {
    message.to_vec().expect("cannot encode the query")
}
