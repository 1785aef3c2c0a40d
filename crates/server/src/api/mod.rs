//! Version 1 of PowerDNS's HTTP API, as a translation of the zone manager's hosting service.

mod call;
mod connection;
mod cryptokeys;
mod error;
mod history;
mod metadata;
mod record_content;
mod records;
mod reply;
mod rrset_json;
mod search;
mod server_info;
mod tsig_keys;
mod zone_id;
mod zone_json;
mod zones;

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::{get, post, put};

use self::call::{Call, Shared};
pub(crate) use self::connection::serve;
use self::error::Error;
use self::zone_json::SERVER;

fn routes() -> Router<Shared> {
    let of_zone = Router::new()
        .route(
            "/",
            get(records::read).patch(records::patch).put(zones::change).delete(zones::delete),
        )
        .route("/export", get(records::export))
        .route("/notify", put(zones::notify))
        .route("/axfr-retrieve", put(zones::retrieve))
        .route("/rectify", put(zones::rectify))
        .route("/statistics", get(server_info::zone_statistics))
        .route("/history", get(history::list))
        .route("/diff", get(history::difference))
        .route("/rollback", post(history::rollback).put(history::rollback))
        .route("/cryptokeys", get(cryptokeys::list).post(cryptokeys::create))
        .route(
            "/cryptokeys/{id}",
            get(cryptokeys::read).put(cryptokeys::change).delete(cryptokeys::delete),
        )
        .route("/metadata", get(metadata::list).post(metadata::add))
        .route(
            "/metadata/{id}",
            get(metadata::read).put(metadata::replace).delete(metadata::delete),
        );
    let of_server = Router::new()
        .route("/", get(server_info::server))
        .route("/config", get(server_info::config))
        .route("/statistics", get(server_info::statistics))
        .route("/cache/flush", put(server_info::flush_cache))
        .route("/search-data", get(search::search))
        .route("/tsigkeys", get(tsig_keys::list).post(tsig_keys::create))
        .route(
            "/tsigkeys/{id}",
            get(tsig_keys::read).put(tsig_keys::change).delete(tsig_keys::delete),
        )
        .route("/zones", get(zones::list).post(zones::create))
        .nest("/zones/{zone}", of_zone);
    let refuse =
        |status, what: &'static str| move |_: Call| async move { Error::new(status, what) };
    Router::new()
        .route("/api", get(server_info::versions))
        .route("/api/docs", get(([(CONTENT_TYPE, reply::JSON)], include_str!("openapi.json"))))
        .route("/api/v1/servers", get(server_info::servers))
        .nest(SERVER, of_server)
        .fallback(refuse(
            StatusCode::NOT_FOUND,
            "zonecast has no such path; /api/docs lists those that it has",
        ))
        .method_not_allowed_fallback(refuse(
            StatusCode::METHOD_NOT_ALLOWED,
            "the path does not take this method",
        ))
}
