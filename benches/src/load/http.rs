//! A client of the HTTP API that costs little, since it shares the cores with the server.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use anyhow::{Context, Result, ensure};
use testkit::{API_SECRET, DEADLINE, loopback};

/// It keeps its connection unless the server says that it closes it.
pub(crate) struct HttpClient {
    port: u16,
    stream: Option<BufReader<TcpStream>>,
}

impl HttpClient {
    pub(crate) fn new(port: u16) -> Self {
        Self { port, stream: None }
    }

    /// Gives the body of a reply that has this `status`. `path` follows the path of the zones.
    pub(crate) fn send(
        &mut self,
        method: &str,
        path: &str,
        body: &str,
        status: u16,
    ) -> Result<Vec<u8>> {
        let mut stream = self.stream.take().map_or_else(|| self.connect(), Ok)?;
        let request = format!(
            "{method} /api/v1/servers/localhost/zones{path} HTTP/1.1\r\nHost: localhost\r\n\
             X-API-Key: {API_SECRET}\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        stream.get_mut().write_all(request.as_bytes())?;
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            ensure!(stream.read_line(&mut head)? > 0, "the connection was closed");
        }
        head.make_ascii_lowercase();
        ensure!(!head.contains("chunked"), "the reply is chunked");
        let len = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let mut reply = vec![0; len.unwrap_or("0").parse()?];
        stream.read_exact(&mut reply)?;
        let got: u16 = head.split(' ').nth(1).context("the reply has no status")?.parse()?;
        ensure!(got == status, "{method} {path} got {got}: {}", String::from_utf8_lossy(&reply));
        self.stream = Some(stream).filter(|_| !head.contains("connection: close"));
        Ok(reply)
    }

    fn connect(&self) -> Result<BufReader<TcpStream>> {
        let stream = TcpStream::connect(loopback(self.port))?;
        stream.set_read_timeout(Some(DEADLINE))?;
        Ok(BufReader::new(stream))
    }
}
