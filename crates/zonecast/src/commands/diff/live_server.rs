//! Asks a running server. It uses TCP, to which no server applies its rate limit.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use anyhow::bail;
use diagnostic::Diagnostic;
use server::local_query::{Answer, Question};
use wire::{Header, Message};

/// For one try, from connecting to the reply's last byte.
const TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct LiveServer {
    address: SocketAddr,
    dnssec: bool,
    stream: Option<TcpStream>,
    id: u16,
}

impl LiveServer {
    pub(super) fn new(address: SocketAddr, dnssec: bool) -> Self {
        Self { address, dnssec, stream: None, id: 0 }
    }

    pub(super) fn query(&mut self, question: &Question) -> anyhow::Result<Answer> {
        self.id = self.id.wrapping_add(1);
        let request = question.to_message(self.id, self.dnssec)?;
        // A server may close a connection after any reply (RFC 7766 §6.2.4).
        let was_connected = self.stream.is_some();
        let reply = match self.exchange(&request) {
            Err(_) if was_connected => self.exchange(&request),
            result => result,
        };
        reply.map_err(Into::into).and_then(|reply| self.read(&reply, question)).map_err(|error| {
            let Question { name, qtype } = question;
            let message = format!("cannot ask {} for `{name} {qtype}`: {error}", self.address);
            Diagnostic::error(message, "check that the server answers over TCP there").into()
        })
    }

    fn exchange(&mut self, request: &[u8]) -> io::Result<Vec<u8>> {
        let end = Instant::now() + TIMEOUT;
        let mut stream = match self.stream.take() {
            Some(stream) => stream,
            None => TcpStream::connect_timeout(&self.address, TIMEOUT)?,
        };
        stream.set_nodelay(true)?;
        stream.set_write_timeout(Some(TIMEOUT))?;
        stream.write_all(&[&(request.len() as u16).to_be_bytes(), request].concat())?;
        let mut len = [0; 2];
        receive(&mut stream, &mut len, end)?;
        let mut reply = vec![0; u16::from_be_bytes(len).into()];
        receive(&mut stream, &mut reply, end)?;
        self.stream = Some(stream);
        Ok(reply)
    }

    fn read(&self, reply: &[u8], asked: &Question) -> anyhow::Result<Answer> {
        let Message { header, question, .. } = Message::parse(reply)?;
        // An error may come without the question.
        let is_other =
            question.is_some_and(|it| *it.name != *asked.name || it.qtype != asked.qtype);
        if header.id != self.id || !header.has(Header::QR) || is_other {
            bail!("its reply is for another query");
        }
        Answer::read(reply, false)
    }
}

/// `read_exact` would start its timeout again with each byte.
fn receive(stream: &mut TcpStream, mut room: &mut [u8], end: Instant) -> io::Result<()> {
    while !room.is_empty() {
        let left = end.saturating_duration_since(Instant::now());
        if left.is_zero() {
            let seconds = TIMEOUT.as_secs();
            return Err(io::Error::other(format!("it has not answered within {seconds} s")));
        }
        stream.set_read_timeout(Some(left))?;
        match stream.read(room) {
            Ok(0) => return Err(io::Error::other("it has closed the connection")),
            Ok(count) => room = &mut room[count..],
            Err(error)
                if [ErrorKind::WouldBlock, ErrorKind::Interrupted].contains(&error.kind()) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
