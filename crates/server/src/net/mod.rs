//! Sockets, and the threads and tasks that answer on them.

mod accept;
mod close;
mod hand_off;
mod leave;
mod limit;
mod service;
mod signing;
mod sockets;
mod stream;
pub(crate) mod tls;
mod udp;

use std::io;
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use answer::Snapshot;
use arc_swap::{ArcSwap, ArcSwapOption};
use tokio::runtime::Runtime;
use tokio::sync::mpsc::UnboundedSender;
use tokio::task::JoinSet;

pub(crate) use self::accept::{Seats, accept};
use self::limit::LimitLog;
pub(crate) use self::service::Service;
pub(crate) use self::sockets::Sockets;
use self::udp::Workers;
use crate::metrics::ZoneQueries;
use crate::transfers::Transfers;

/// What all who answer share.
pub(crate) struct Front {
    pub(crate) seats: Arc<Seats>,
    pub(crate) zone_queries: ArcSwap<ZoneQueries>,
    service: Arc<ArcSwap<Service>>,
    snapshot: Arc<ArcSwap<Snapshot>>,
    transfers: Transfers,
    limit_log: LimitLog,
    /// Where TCP connections go once another process serves.
    successor: ArcSwapOption<UnboundedSender<TcpStream>>,
    /// What the rate limiter's times count from.
    epoch: Instant,
}

/// The running workers and listeners.
pub(crate) struct Serving {
    workers: Workers,
    tasks: JoinSet<()>,
}

impl Front {
    pub(crate) fn new(
        service: Arc<ArcSwap<Service>>,
        snapshot: Arc<ArcSwap<Snapshot>>,
        transfers: Transfers,
    ) -> Arc<Self> {
        let seats = Seats::new(service.load().max_connections);
        Arc::new(Self {
            seats,
            zone_queries: ArcSwap::default(),
            service,
            snapshot,
            transfers,
            limit_log: LimitLog::default(),
            successor: ArcSwapOption::empty(),
            epoch: Instant::now(),
        })
    }

    pub(crate) fn service(&self) -> Arc<Service> {
        self.service.load_full()
    }

    pub(crate) fn replace_service(&self, service: Service) {
        self.seats.resize(service.max_connections);
        self.service.store(Arc::new(service));
    }

    /// Starts answering. The sockets stay the caller's, so that they can outlive this.
    /// Connections run on the threads of `streams`.
    pub(crate) fn serve(
        self: &Arc<Self>,
        sockets: &Sockets,
        streams: &Runtime,
    ) -> io::Result<Serving> {
        let _entered = streams.enter();
        let mut tasks = JoinSet::new();
        for listener in &sockets.tcp {
            let front = self.clone();
            let serve = move |socket, peer, seat| stream::serve(socket, peer, seat, front.clone());
            tasks.spawn(accept(for_tokio(listener)?, self.seats.clone(), serve));
        }
        for listener in &sockets.tls {
            let front = self.clone();
            let serve = move |socket, peer, seat| tls::serve(socket, peer, seat, front.clone());
            tasks.spawn(accept(for_tokio(listener)?, self.seats.clone(), serve));
        }
        tasks.spawn(limit::keep_log(self.clone()));
        Ok(Serving { workers: Workers::start(self, &sockets.udp)?, tasks })
    }
}

impl Serving {
    /// Returns once every datagram that was taken from a socket is answered or handed off.
    /// What has not been taken stays in the sockets.
    pub(crate) async fn stop(mut self) {
        self.tasks.shutdown().await;
        self.workers.stop().await;
    }
}

pub(crate) fn for_tokio(listener: &TcpListener) -> io::Result<tokio::net::TcpListener> {
    tokio::net::TcpListener::from_std(listener.try_clone()?)
}

/// Seconds of Unix time, as cookies and signatures count them.
fn unix_now() -> u32 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs() as u32)
}
