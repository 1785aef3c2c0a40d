//! The forms of a reply.

use axum::body::{Body, Bytes};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_TYPE, ETAG, LINK};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use tokio::sync::OwnedSemaphorePermit;

pub(super) const JSON: &str = "application/json";
/// A shorter reply waits in memory without being counted.
const LARGE_LEN: usize = 1 << 20;

pub(super) fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("a reply has text for keys")
}

pub(super) fn json(value: &impl Serialize) -> Response {
    json_body(to_json(value))
}

pub(super) fn json_body(body: impl Into<Body>) -> Response {
    ([(CONTENT_TYPE, JSON)], body.into()).into_response()
}

/// A reply that keeps its `slot` until it has been sent, if it is large.
pub(super) fn counted(json: Vec<u8>, slot: OwnedSemaphorePermit) -> Response {
    struct Counted(
        Vec<u8>,
        #[expect(dead_code, reason = "it is held")] Option<OwnedSemaphorePermit>,
    );
    impl AsRef<[u8]> for Counted {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }
    let slot = (json.len() >= LARGE_LEN).then_some(slot);
    json_body(Bytes::from_owner(Counted(json, slot)))
}

pub(super) fn created(reply: Response) -> Response {
    (StatusCode::CREATED, reply).into_response()
}

pub(super) fn no_content() -> Response {
    StatusCode::NO_CONTENT.into_response()
}

pub(super) fn with_etag(etag: u64, reply: Response) -> Response {
    ([(ETAG, format!("\"{etag:016x}\""))], reply).into_response()
}

/// RFC 8288. The reference is relative to the request's own path.
pub(super) fn with_next_page(query: Option<String>, reply: Response) -> Response {
    (query.map(|query| [(LINK, format!("<?{query}>; rel=\"next\""))]), reply).into_response()
}
