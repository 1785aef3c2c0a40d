//! The HTTP endpoints for scrapers and health checks.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use prometheus_client::encoding::prometheus_text;
use tokio::net::TcpListener;
use zone_manager::Health;

use crate::admin::AdminService;
use crate::listen::{ConnectionTable, accept};

/// Scrapers and load balancers are few, and their requests are short and prompt.
const MAX_CONNECTIONS: usize = 64;
const MAX_REQUEST_BYTES: usize = 16 << 10;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);

/// Picks the problems that an endpoint fails on.
type Problems = fn(&Health) -> Vec<String>;

pub(crate) async fn serve(listener: TcpListener, daemon: Arc<AdminService>) {
    let check = |problems: Problems| get(move |daemon| health(daemon, problems));
    let routes = Router::new()
        .route("/metrics", get(metrics))
        .route("/ready", get("ok\n"))
        .route("/health", check(Health::problems))
        .route("/healthz", check(Health::problems))
        .route("/health/server", check(|health| health.server_problems.clone()))
        .route("/health/zones", check(|health| health.zone_problems.clone()))
        .fallback((StatusCode::NOT_FOUND, "try /metrics, /health or /ready\n"));
    serve_routes(listener, routes.with_state(daemon)).await;
}

pub(crate) async fn serve_while_loading(listener: TcpListener) {
    let unavailable = (StatusCode::SERVICE_UNAVAILABLE, "the zones are loading\n");
    serve_routes(listener, Router::new().fallback(unavailable)).await;
}

/// Serves one request a connection. `axum::serve` would bound neither their number nor their time.
async fn serve_routes(listener: TcpListener, routes: Router) {
    let mut http = http1::Builder::new();
    // A client such as `nc` closes its sending side after the request, and still reads.
    http.keep_alive(false).half_close(true).max_buf_size(MAX_REQUEST_BYTES);
    accept(listener, ConnectionTable::new(MAX_CONNECTIONS), |socket, _, entry| {
        let routes = TowerToHyperService::new(routes.clone());
        let connection = http.serve_connection(TokioIo::new(socket), routes);
        async move {
            // A failure here is the client's, and logging it would let anyone fill the log.
            let _ = tokio::time::timeout(CONNECTION_TIMEOUT, connection).await;
            drop(entry);
        }
    })
    .await;
}

async fn metrics(State(daemon): State<Arc<AdminService>>) -> impl IntoResponse {
    ([(CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], daemon.stats().await.prometheus_text())
}

async fn health(
    State(daemon): State<Arc<AdminService>>,
    problems: Problems,
) -> (StatusCode, String) {
    match &problems(&*daemon.health().await)[..] {
        [] => (StatusCode::OK, "ok\n".into()),
        problems => (StatusCode::SERVICE_UNAVAILABLE, problems.join("\n") + "\n"),
    }
}
