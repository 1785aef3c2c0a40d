//! As much of HTTP as a scraper and a health check need: one GET a connection.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::daemon::Handle;
use crate::listen::{ConnectionTable, accept};

/// Scrapers and load balancers are few, and their requests are short and prompt.
const MAX_CONNECTIONS: usize = 64;
const MAX_REQUEST_BYTES: u64 = 16 << 10;
const DEADLINE: Duration = Duration::from_secs(10);

const UNAVAILABLE: &str = "503 Service Unavailable";

/// There is no `daemon` until the zones are loaded.
pub(crate) async fn serve(listener: TcpListener, daemon: Option<Arc<Handle>>) {
    accept(listener, ConnectionTable::new(MAX_CONNECTIONS), |socket, _, seat| {
        let daemon = daemon.clone();
        async move {
            // A client that fails here has only itself to tell.
            let _ = tokio::time::timeout(DEADLINE, exchange(socket, daemon)).await;
            drop(seat);
        }
    })
    .await;
}

async fn exchange(mut socket: TcpStream, daemon: Option<Arc<Handle>>) -> io::Result<()> {
    let mut lines = BufReader::new((&mut socket).take(MAX_REQUEST_BYTES)).lines();
    let request = lines.next_line().await?.unwrap_or_default();
    while lines.next_line().await?.is_some_and(|header| !header.is_empty()) {}
    let is_head = request.starts_with("HEAD ");
    let (status, body) = match daemon {
        Some(daemon) => tokio::task::spawn_blocking(move || respond(&request, &daemon)).await?,
        None => (UNAVAILABLE, "the zones are loading\n".into()),
    };
    let response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
         Content-Length: {}\r\nConnection: close\r\n\r\n{}",
        body.len(),
        if is_head { "" } else { &body },
    );
    socket.write_all(response.as_bytes()).await
}

fn respond(request: &str, daemon: &Handle) -> (&'static str, String) {
    let mut words = request.split([' ', '?']);
    match (words.next(), words.next()) {
        (Some("GET" | "HEAD"), Some("/metrics")) => ("200 OK", daemon.stats().to_string()),
        (Some("GET" | "HEAD"), Some("/ready")) => ("200 OK", "ok\n".into()),
        (Some("GET" | "HEAD"), Some("/health" | "/healthz")) => {
            match &daemon.zones.problems()[..] {
                [] => ("200 OK", "ok\n".into()),
                problems => (UNAVAILABLE, problems.join("\n") + "\n"),
            }
        }
        (Some("GET" | "HEAD"), _) => ("404 Not Found", "try /metrics, /health or /ready\n".into()),
        _ => ("501 Not Implemented", "only GET and HEAD are served\n".into()),
    }
}
