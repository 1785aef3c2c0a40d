//! Connections to other servers, which are kept a moment for the next request (RFC 7766 §6.2.1).

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use parking_lot::Mutex;
use rustls::ClientConfig;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsConnector;
use transfer::Frames;

use super::quic::QuicClient;
use super::tls;
use config::{Peer, PeerTls};

/// Enough for a lost SYN to be sent twice more.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Primaries close idle connections after a few seconds, and have few to give.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);
/// Bounds the descriptors that are kept idle, when zones come from very many primaries.
const MAX_IDLE: usize = 128;
const FIRST_BUFFER_LEN: usize = 4 << 10;
/// Many messages a read, and still within the cache.
const MAX_BUFFER_LEN: usize = 256 << 10;

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub(super) struct PeerConnection {
    /// With QUIC, that of the last request's reply.
    stream: Box<dyn Stream>,
    quic: Option<QuicClient>,
    buffer: Vec<u8>,
    /// How much of the buffer has been given to the caller.
    consumed: usize,
}

#[derive(Default)]
pub(super) struct ConnectionPool {
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// The most recent last.
    idle: Vec<(Peer, PeerConnection, Instant)>,
    has_idle_timer: bool,
    last_replies: HashMap<SocketAddr, Instant>,
    tls_configs: HashMap<PeerTls, Arc<ClientConfig>>,
}

impl ConnectionPool {
    pub(super) async fn connect(&self, peer: &Peer) -> anyhow::Result<PeerConnection> {
        let connect = async {
            let Some(settings) = &peer.tls else {
                return Ok((Box::new(connect(peer).await?) as Box<dyn Stream>, None));
            };
            let (name, config) =
                (tls::server_name(settings, peer.address.ip())?, self.tls_config(settings)?);
            if settings.is_quic {
                return Ok((
                    Box::new(tokio::io::empty()),
                    Some(QuicClient::connect(peer, &name, config).await?),
                ));
            }
            anyhow::Ok((
                Box::new(TlsConnector::from(config).connect(name, connect(peer).await?).await?),
                None,
            ))
        };
        let connected = timeout(CONNECT_TIMEOUT, connect).await;
        let connected =
            connected.unwrap_or_else(|_| Err(io::Error::from(io::ErrorKind::TimedOut).into()));
        let ((stream, quic), buffer) =
            (connected.context("cannot connect")?, Vec::with_capacity(FIRST_BUFFER_LEN));
        Ok(PeerConnection { stream, quic, buffer, consumed: 0 })
    }

    pub(super) fn take(&self, peer: &Peer) -> Option<PeerConnection> {
        let idle = &mut self.state.lock().idle;
        let index = idle.iter().rposition(|(other, ..)| other == peer)?;
        Some(idle.remove(index).1)
    }

    /// Takes back a connection over which a whole reply has come.
    pub(super) fn keep(&self, peer: &Peer, connection: PeerConnection) {
        let (mut state, now) = (self.state.lock(), Instant::now());
        state.last_replies.insert(peer.address, now);
        if state.idle.len() < MAX_IDLE && connection.consumed == connection.buffer.len() {
            state.idle.push((peer.clone(), connection, now));
            if !std::mem::replace(&mut state.has_idle_timer, true) {
                tokio::spawn(close_idle(self.state.clone()));
            }
        }
    }

    pub(super) fn has_replied(&self, peer: &Peer, since: Instant) -> bool {
        self.state.lock().last_replies.get(&peer.address).is_some_and(|&time| time > since)
    }

    /// Forgets all that came from the config, so that renewed certificates are read.
    pub(super) fn clear(&self) {
        let mut state = self.state.lock();
        *state = State { has_idle_timer: state.has_idle_timer, ..State::default() };
    }

    fn tls_config(&self, settings: &PeerTls) -> anyhow::Result<Arc<ClientConfig>> {
        if let Some(config) = self.state.lock().tls_configs.get(settings) {
            return Ok(config.clone());
        }
        let config = tls::client_config(settings)?;
        self.state.lock().tls_configs.insert(settings.clone(), config.clone());
        Ok(config)
    }
}

async fn close_idle(state: Arc<Mutex<State>>) {
    loop {
        sleep(IDLE_TIMEOUT / 2).await;
        let mut state = state.lock();
        state.idle.retain(|(.., since)| since.elapsed() < IDLE_TIMEOUT);
        if state.idle.is_empty() {
            state.has_idle_timer = false;
            return;
        }
    }
}

async fn connect(peer: &Peer) -> anyhow::Result<TcpStream> {
    let socket = if peer.address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    if let Some(source) = peer.source {
        socket.bind(source).with_context(|| format!("from {}", source.ip()))?;
    }
    socket.set_nodelay(true)?;
    Ok(socket.connect(peer.address).await?)
}

impl PeerConnection {
    pub(super) async fn send(&mut self, message: &[u8]) -> io::Result<()> {
        if let Some(quic) = &mut self.quic {
            self.stream = Box::new(tokio::io::join(quic.send(message).await?, tokio::io::sink()));
            return Ok(());
        }
        self.stream.write_all(&Frames::of(message).into_bytes()).await?;
        self.stream.flush().await
    }

    /// The next message, without its length.
    pub(super) async fn receive(&mut self) -> io::Result<&[u8]> {
        self.fill(2).await?;
        let len = u16::from_be_bytes([self.buffer[self.consumed], self.buffer[self.consumed + 1]]);
        self.fill(2 + usize::from(len)).await?;
        let start = self.consumed + 2;
        self.consumed = start + usize::from(len);
        let message = &mut self.buffer[start..self.consumed];
        match self.quic.as_ref().zip(message.first_chunk_mut()) {
            Some((quic, id @ [0, 0])) => *id = quic.id,
            Some(_) => {
                return Err(io::Error::other("a reply over QUIC has an ID (RFC 9250 §4.2.1)"));
            }
            None => {}
        }
        Ok(message)
    }

    async fn fill(&mut self, wanted: usize) -> io::Result<()> {
        while self.buffer.len() - self.consumed < wanted {
            self.buffer.drain(..std::mem::take(&mut self.consumed));
            if wanted > FIRST_BUFFER_LEN {
                self.buffer.reserve_exact(MAX_BUFFER_LEN - self.buffer.len());
            }
            if self.stream.read_buf(&mut self.buffer).await? == 0 {
                return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the peer closed it"));
            }
        }
        Ok(())
    }
}
