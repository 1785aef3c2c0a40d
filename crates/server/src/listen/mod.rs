//! Sockets, and the threads and tasks that answer on them.

mod close;
mod connections;
mod datagrams;
mod handover;
mod proxy;
mod quic;
mod rrl;
mod signing_budget;
mod sockets;
mod stream;
mod tcp;
mod tls;
mod udp;
mod workers;
mod xdp;
pub(crate) mod xdp_interface;

use std::io;
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use futures_util::future::join_all;
use tokio::runtime::Runtime;
use tokio::sync::mpsc::UnboundedSender;
use tokio::task::JoinSet;

pub(crate) use self::connections::{ConnectionTable, TableEntry, accept};
use self::quic::QuicListener;
use self::rrl::RrlLog;
pub(crate) use self::sockets::Sockets;
use self::workers::Workers;
use crate::query::QueryHandler;
use crate::service::Service;

/// What the UDP workers and the connections share.
pub(crate) struct Listeners {
    pub(crate) connections: Arc<ConnectionTable>,
    pub(crate) handler: QueryHandler,
    rrl_log: RrlLog,
    /// Where TCP connections go once another process serves.
    successor: ArcSwapOption<UnboundedSender<TcpStream>>,
    /// What the rate limiter's times count from.
    epoch: Instant,
}

/// The running workers and listeners.
pub(crate) struct ListenerTasks {
    workers: Workers,
    tasks: JoinSet<()>,
    quic: Vec<QuicListener>,
}

impl Listeners {
    pub(crate) fn new(handler: QueryHandler) -> Arc<Self> {
        Arc::new(Self {
            connections: ConnectionTable::new(handler.service.load().max_connections),
            handler,
            rrl_log: RrlLog::default(),
            successor: ArcSwapOption::empty(),
            epoch: Instant::now(),
        })
    }

    pub(crate) fn service(&self) -> Arc<Service> {
        self.handler.service.load_full()
    }

    pub(crate) fn replace_service(&self, service: Service) {
        self.connections.resize(service.max_connections);
        self.handler.service.store(Arc::new(service));
        self.handler.dispatcher.forwarder.reconfigure();
        self.handler.dispatcher.dnstap.follow_config();
    }

    fn idle_timeout(&self) -> Duration {
        self.handler.service.load().idle_timeout
    }

    /// Starts answering. The sockets stay the caller's, so that they can outlive this.
    /// Connections run on the threads of `streams`.
    pub(crate) fn serve(
        self: &Arc<Self>,
        sockets: &Sockets,
        streams: &Runtime,
    ) -> anyhow::Result<ListenerTasks> {
        let _entered = streams.enter();
        let mut tasks = JoinSet::new();
        for listener in &sockets.tcp {
            let listeners = self.clone();
            let serve = move |socket, peer, entry| {
                tcp::serve(socket, peer, entry, listeners.clone(), false)
            };
            tasks.spawn(accept(for_tokio(listener)?, self.connections.clone(), serve));
        }
        for listener in &sockets.tls {
            let listeners = self.clone();
            let serve =
                move |socket, peer, entry| tls::serve(socket, peer, entry, listeners.clone());
            tasks.spawn(accept(for_tokio(listener)?, self.connections.clone(), serve));
        }
        let mut quic = Vec::new();
        for socket in &sockets.quic {
            let listener = QuicListener::new(socket, self)?;
            tasks.spawn(quic::accept(
                listener.endpoint.clone(),
                listener.runtime.clone(),
                socket.local_addr()?,
                self.clone(),
            ));
            quic.push(listener);
        }
        self.handler.dispatcher.dnstap.follow_config();
        tasks.spawn(rrl::run_log(self.clone()));
        Ok(ListenerTasks { workers: self.start_workers(sockets)?, tasks, quic })
    }

    /// The AF_XDP queues are dealt out among as many threads again as the sockets have.
    fn start_workers(self: &Arc<Self>, sockets: &Sockets) -> anyhow::Result<Workers> {
        let mut workers = Workers::default();
        if !sockets.xdp.is_empty() {
            let listen = sockets.udp[0].iter().flat_map(|socket| socket.local_addr()).collect();
            let follow = xdp_interface::start_following(sockets.xdp.clone(), listen)?;
            workers.spawn("xdp-links".into(), follow)?;
        }
        let queues = sockets.xdp.iter().flat_map(|interface| {
            (0..interface.attached.queues.len()).map(|queue| (interface.clone(), queue))
        });
        for (index, own) in sockets.udp.iter().enumerate() {
            let (listeners, udp) = (self.clone(), own.clone());
            workers.spawn(format!("udp-{index}"), move |stop| udp::run(&listeners, &udp, stop))?;
            let queues = Vec::from_iter(queues.clone().skip(index).step_by(sockets.udp.len()));
            if !queues.is_empty() {
                let (listeners, udp) = (self.clone(), own.clone());
                let run = move |stop: &_| xdp::run(&listeners, &queues, &udp, stop);
                workers.spawn(format!("xdp-{index}"), run)?;
            }
        }
        Ok(workers)
    }
}

impl ListenerTasks {
    /// Returns once every datagram that was taken from a socket is answered or queued.
    /// What has not been taken stays in the sockets.
    pub(crate) async fn stop(mut self) {
        self.tasks.shutdown().await;
        tokio::join!(self.workers.stop(), join_all(self.quic.into_iter().map(QuicListener::close)));
    }
}

pub(crate) fn for_tokio(listener: &TcpListener) -> io::Result<tokio::net::TcpListener> {
    tokio::net::TcpListener::from_std(listener.try_clone()?)
}
