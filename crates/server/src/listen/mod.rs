//! Sockets, and the threads and tasks that answer on them.

mod close;
mod connections;
mod handover;
mod rrl;
mod signing_budget;
mod sockets;
mod tcp;
mod tls;
mod udp;

use std::io;
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use tokio::runtime::Runtime;
use tokio::sync::mpsc::UnboundedSender;
use tokio::task::JoinSet;

pub(crate) use self::connections::{ConnectionTable, accept};
use self::rrl::RrlLog;
pub(crate) use self::sockets::Sockets;
use self::udp::Workers;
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
    ) -> io::Result<ListenerTasks> {
        let _entered = streams.enter();
        let mut tasks = JoinSet::new();
        for listener in &sockets.tcp {
            let listeners = self.clone();
            let serve =
                move |socket, peer, entry| tcp::serve(socket, peer, entry, listeners.clone());
            tasks.spawn(accept(for_tokio(listener)?, self.connections.clone(), serve));
        }
        for listener in &sockets.tls {
            let listeners = self.clone();
            let serve =
                move |socket, peer, entry| tls::serve(socket, peer, entry, listeners.clone());
            tasks.spawn(accept(for_tokio(listener)?, self.connections.clone(), serve));
        }
        tasks.spawn(rrl::run_log(self.clone()));
        Ok(ListenerTasks { workers: Workers::start(self, &sockets.udp)?, tasks })
    }
}

impl ListenerTasks {
    /// Returns once every datagram that was taken from a socket is answered or queued.
    /// What has not been taken stays in the sockets.
    pub(crate) async fn stop(mut self) {
        self.tasks.shutdown().await;
        self.workers.stop().await;
    }
}

pub(crate) fn for_tokio(listener: &TcpListener) -> io::Result<tokio::net::TcpListener> {
    tokio::net::TcpListener::from_std(listener.try_clone()?)
}
