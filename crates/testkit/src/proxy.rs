//! One address in front of several servers, whose TCP a test can cut.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;

use crate::{Client, Response, ResponseCode, free_port, loopback};

/// Passes each query and each connection to a server that it picks at random. As a resolver would,
/// it goes on to another if that one is down, or says SERVFAIL or REFUSED over UDP.
pub struct Proxy {
    port: u16,
    shared: Arc<Shared>,
}

struct Shared {
    /// Each port, and how many of its UDP answers were passed on.
    servers: Vec<(u16, AtomicUsize)>,
    is_tcp_cut: AtomicBool,
    has_ended: AtomicBool,
}

impl Proxy {
    pub fn start(servers: &[u16]) -> Self {
        let (port, servers) = (free_port(), servers.iter().map(|&it| (it, 0.into())).collect());
        let shared =
            Arc::new(Shared { servers, is_tcp_cut: false.into(), has_ended: false.into() });
        let socket = UdpSocket::bind(loopback(port)).expect("cannot bind the proxy");
        let listener = TcpListener::bind(loopback(port)).expect("cannot bind the proxy");
        let (for_udp, for_tcp) = (shared.clone(), shared.clone());
        thread::spawn(move || for_udp.serve_udp(Arc::new(socket)));
        thread::spawn(move || for_tcp.serve_tcp(&listener));
        Self { port, shared }
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// While TCP is cut, nothing passes over it, on open connections either. So no transfer does.
    pub fn cut_tcp(&self, is_cut: bool) {
        self.shared.is_tcp_cut.store(is_cut, SeqCst);
    }

    /// How many UDP answers each server has given.
    pub fn answers(&self) -> Vec<usize> {
        self.shared.servers.iter().map(|(_, count)| count.load(SeqCst)).collect()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.has_ended.store(true, SeqCst);
        // Each thread waits for a client.
        let client = Client::new(loopback(self.port));
        _ = (client.socket().and_then(|socket| socket.send(&[])), client.connect());
    }
}

impl Shared {
    fn shuffled(&self) -> Vec<&(u16, AtomicUsize)> {
        let mut servers = Vec::from_iter(&self.servers);
        fastrand::shuffle(&mut servers);
        servers
    }

    fn serve_udp(self: Arc<Self>, socket: Arc<UdpSocket>) {
        let mut buffer = [0; 4096];
        while let Ok((len, client)) = socket.recv_from(&mut buffer)
            && !self.has_ended.load(SeqCst)
        {
            let (shared, socket, query) = (self.clone(), socket.clone(), buffer[..len].to_vec());
            thread::spawn(move || shared.ask(&query).map(|reply| socket.send_to(&reply, client)));
        }
    }

    fn ask(&self, query: &[u8]) -> Option<Vec<u8>> {
        self.shuffled().into_iter().find_map(|(port, count)| {
            let reply = Response::decode(Client::new(loopback(*port)).exchange(query).ok()?);
            let is_answer =
                ![ResponseCode::ServFail, ResponseCode::Refused].contains(&reply.rcode());
            count.fetch_add(is_answer.into(), SeqCst);
            is_answer.then_some(reply.bytes)
        })
    }

    fn serve_tcp(self: Arc<Self>, listener: &TcpListener) {
        for client in listener.incoming().take_while(|_| !self.has_ended.load(SeqCst)).flatten() {
            let mut servers = self.shuffled().into_iter();
            let server = servers.find_map(|(port, _)| TcpStream::connect(loopback(*port)).ok());
            let Some(server) = server else { continue };
            let [client, server] = [client, server].map(Arc::new);
            for (from, to) in [(client.clone(), server.clone()), (server, client)] {
                let shared = self.clone();
                thread::spawn(move || (shared.copy(&from, &to), to.shutdown(Shutdown::Both)));
            }
        }
    }

    fn copy(&self, mut from: &TcpStream, mut to: &TcpStream) -> io::Result<()> {
        let mut buffer = [0; 16384];
        loop {
            let len = from.read(&mut buffer)?;
            if len == 0 || self.is_tcp_cut.load(SeqCst) {
                return Ok(());
            }
            to.write_all(&buffer[..len])?;
        }
    }
}
