//! The API's connections, with the limits on their number and on slow clients.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_io_timeout::TimeoutWriter;

use super::call::{Limits, Shared, find_token};
use crate::admin::AdminService;
use crate::listen::{ConnectionTable, TableEntry, accept};

/// A further one takes the place of the one whose last request is oldest.
const MAX_CONNECTIONS: usize = 256;
const MAX_HEAD_BYTES: usize = 64 << 10;
/// For the TLS handshake, for the next request's head, and for a client that does not read.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// A connection is closed between two requests after this long, and cut after as long again.
const LIFETIME: Duration = Duration::from_secs(600);

pub(crate) async fn serve(listeners: Vec<TcpListener>, daemon: Arc<AdminService>) {
    let routes =
        super::routes().with_state(Shared { daemon: daemon.clone(), limits: Limits::new().into() });
    let (connections, mut tasks) = (ConnectionTable::new(MAX_CONNECTIONS), JoinSet::new());
    for listener in listeners {
        let (daemon, routes) = (daemon.clone(), routes.clone());
        let serve =
            move |socket, _, entry| serve_socket(socket, entry, daemon.clone(), routes.clone());
        tasks.spawn(accept(listener, connections.clone(), serve));
    }
    tasks.join_all().await;
}

async fn serve_socket(
    socket: TcpStream,
    entry: TableEntry,
    daemon: Arc<AdminService>,
    routes: Router,
) {
    match daemon.listeners.service().api_tls.clone() {
        None => serve_stream(socket, entry, &daemon, routes).await,
        Some(acceptor) => {
            if let Ok(Ok(stream)) = timeout(IDLE_TIMEOUT, acceptor.accept(socket)).await {
                serve_stream(stream, entry, &daemon, routes).await;
            }
        }
    }
}

/// A failure here is the client's, and logging it would let anyone fill the log.
async fn serve_stream(
    stream: impl AsyncRead + AsyncWrite,
    entry: TableEntry,
    daemon: &AdminService,
    routes: Router,
) {
    let (entry, routes) = (Mutex::new(entry), TowerToHyperService::new(routes));
    let service = service_fn(|request: hyper::Request<_>| {
        if find_token(daemon, request.headers()).is_some() {
            entry.lock().touch();
        }
        routes.call(request)
    });
    let mut stream = TimeoutWriter::new(stream);
    stream.set_timeout(Some(IDLE_TIMEOUT));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
    http.half_close(true).max_buf_size(MAX_HEAD_BYTES);
    let mut connection = pin!(http.serve_connection(TokioIo::new(Box::pin(stream)), service));
    if timeout(LIFETIME, &mut connection).await.is_err() {
        connection.as_mut().graceful_shutdown();
        _ = timeout(LIFETIME, connection).await;
    }
}
