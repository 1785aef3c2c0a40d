//! One request, once its token is known and its body is read.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::{FromRequest, FromRequestParts, Query, RawPathParams, Request};
use axum::http::header::{AUTHORIZATION, IF_MATCH};
use axum::http::{HeaderMap, Method, StatusCode};
use config::Token;
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use wire::ZoneName;
use zone_manager::{Caller, ZoneError, ZoneManager};

use super::error::{Error, Result};
use super::{reply, zone_id};
use crate::admin::AdminService;

/// Some 300,000 records.
const MAX_BODY_BYTES: usize = 32 << 20;
/// Of all the bodies that are being read or worked on. Small ones are not counted.
const MAX_BODIES_BYTES: usize = 4 * MAX_BODY_BYTES;
const SMALL_BODY_BYTES: usize = 64 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(60);
/// Each has a thread, which goes on if its client has gone.
const MAX_RUNNING: usize = 256;
/// Lists and searches that are being made, or are large and wait for their client.
const MAX_LARGE_REPLIES: usize = 8;
/// A mistyped `dry_run` must not lead to the real change, so a change takes no others.
const PARAMETERS_OF_CHANGES: [&str; 5] = ["dry_run", "rrsets", "serial", "force", "domain"];

#[derive(Clone)]
pub(super) struct Shared {
    pub(super) daemon: Arc<AdminService>,
    pub(super) limits: Arc<Limits>,
}

pub(super) struct Limits {
    body_bytes: Arc<Semaphore>,
    running: Arc<Semaphore>,
    large_replies: Arc<Semaphore>,
}

pub(super) struct Call {
    pub(super) daemon: Arc<AdminService>,
    pub(super) token: Arc<Token>,
    pub(super) headers: HeaderMap,
    limits: Arc<Limits>,
    zone: Option<String>,
    id: Option<String>,
    parameters: BTreeMap<String, String>,
    body: Vec<u8>,
    _body_room: Vec<OwnedSemaphorePermit>,
}

impl Limits {
    pub(super) fn new() -> Self {
        let [body_bytes, running, large_replies] =
            [MAX_BODIES_BYTES, MAX_RUNNING, MAX_LARGE_REPLIES]
                .map(|it| Arc::new(Semaphore::new(it)));
        Self { body_bytes, running, large_replies }
    }
}

impl FromRequest<Shared> for Call {
    type Rejection = Error;

    async fn from_request(request: Request, Shared { daemon, limits }: &Shared) -> Result<Self> {
        let (mut head, body) = request.into_parts();
        let authenticate = |headers: &HeaderMap| {
            let advice = "send the secret of a [token.NAME] as X-API-Key, or as a Bearer token";
            find_token(daemon, headers).ok_or_else(|| Error::new(StatusCode::UNAUTHORIZED, advice))
        };
        authenticate(&head.headers)?;
        let is_late =
            |_| Error::new(StatusCode::REQUEST_TIMEOUT, "the body did not come within a minute");
        let (body, _body_room) =
            timeout(BODY_TIMEOUT, read_body(body, limits)).await.map_err(is_late)??;
        // It may have been withdrawn meanwhile.
        let token = authenticate(&head.headers)?;
        let Query(parameters): Query<BTreeMap<String, String>> =
            Query::try_from_uri(&head.uri).map_err(|error| Error::invalid(error.body_text()))?;
        let is_change = !matches!(head.method, Method::GET | Method::HEAD);
        if let Some(name) =
            parameters.keys().find(|it| is_change && !PARAMETERS_OF_CHANGES.contains(&&***it))
        {
            return Err(Error::invalid(format!(
                "there is no parameter `{name}`; was `dry_run` meant?"
            )));
        }
        let path = RawPathParams::from_request_parts(&mut head, &()).await.ok();
        let segment =
            |name| path.iter().flatten().find(|(key, _)| *key == name).map(|(_, it)| it.to_owned());
        let (zone, id, daemon, limits) =
            (segment("zone"), segment("id"), daemon.clone(), limits.clone());
        Ok(Self {
            daemon,
            token,
            headers: head.headers,
            limits,
            zone,
            id,
            parameters,
            body,
            _body_room,
        })
    }
}

pub(super) fn find_token(daemon: &AdminService, headers: &HeaderMap) -> Option<Arc<Token>> {
    let bearer = || {
        let (scheme, secret) =
            headers.get(AUTHORIZATION)?.as_bytes().split_at_checked("Bearer ".len())?;
        scheme.eq_ignore_ascii_case(b"Bearer ").then_some(secret.trim_ascii())
    };
    let secret = headers.get("x-api-key").map(|it| it.as_bytes()).or_else(bearer)?;
    daemon.zones.config().api_tokens.find(secret).cloned()
}

/// Room is counted as the bytes come, so that announcing a large body reserves nothing.
async fn read_body(body: Body, limits: &Limits) -> Result<(Vec<u8>, Vec<OwnedSemaphorePermit>)> {
    let too_large = || {
        let what = format!(
            "a body may have {} MiB; send the records in several requests",
            MAX_BODY_BYTES >> 20
        );
        Error::new(StatusCode::PAYLOAD_TOO_LARGE, what)
    };
    if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
        return Err(too_large());
    }
    let (mut bytes, mut room, mut parts) = (Vec::new(), Vec::new(), body.into_data_stream());
    while let Some(part) = parts.next().await {
        bytes.extend_from_slice(
            &part.map_err(|_| Error::new(StatusCode::BAD_REQUEST, "the body is cut short"))?,
        );
        if bytes.len() > MAX_BODY_BYTES {
            return Err(too_large());
        }
        while bytes.len() > (room.len() + 1) * SMALL_BODY_BYTES {
            let permit = limits.body_bytes.clone().try_acquire_many_owned(SMALL_BODY_BYTES as u32);
            let is_busy = |_| {
                Error::new(
                    StatusCode::SERVICE_UNAVAILABLE,
                    "other large requests are under way; try again",
                )
            };
            room.push(permit.map_err(is_busy)?);
        }
    }
    Ok((bytes, room))
}

impl Call {
    pub(super) fn zone(&self) -> Result<ZoneName> {
        Ok(self
            .zone
            .as_deref()
            .and_then(zone_id::decode)
            .map(ZoneName::plain)
            .ok_or(ZoneError::Unknown)?)
    }

    /// The last part of a path that names a key or a kind of metadata.
    pub(super) fn id(&self) -> &str {
        self.id.as_deref().unwrap_or_default()
    }

    pub(super) fn parameter<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let parse = |text: &String| {
            text.parse().map_err(|_| Error::invalid(format!("`{name}` cannot be `{text}`")))
        };
        self.parameters.get(name).map(parse).transpose()
    }

    pub(super) fn flag(&self, name: &str) -> Result<Option<bool>> {
        match self.parameters.get(name).map(|it| it.to_ascii_lowercase()).as_deref() {
            None => Ok(None),
            Some("true" | "1" | "") => Ok(Some(true)),
            Some("false" | "0") => Ok(Some(false)),
            Some(_) => Err(Error::invalid(format!("`{name}` must be true or false"))),
        }
    }

    pub(super) fn has_body(&self) -> bool {
        !self.body.trim_ascii().is_empty()
    }

    pub(super) fn json<T: DeserializeOwned>(&self) -> Result<T> {
        let text = self.body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.body);
        // serde would take an array for an object's fields in their order.
        if !text.trim_ascii_start().starts_with(b"{") {
            return Err(Error::new(StatusCode::BAD_REQUEST, "the body must be a JSON object"));
        }
        serde_json::from_slice(text).map_err(|error| match error.is_data() {
            true => Error::invalid(format!("the body is not what this request takes: {error}")),
            false => Error::new(StatusCode::BAD_REQUEST, format!("the body is not JSON: {error}")),
        })
    }

    /// For a change that can be a dry run.
    pub(super) fn caller(&self) -> Result<Caller> {
        let lists = self.headers.get_all(IF_MATCH).iter().map(|it| it.to_str().unwrap_or_default());
        let tags = Vec::from_iter(lists.flat_map(|list| list.split(',')).map(str::trim));
        let numbers =
            tags.iter().filter_map(|tag| u64::from_str_radix(tag.trim_matches('"'), 16).ok());
        let if_match = (!tags.is_empty() && !tags.contains(&"*")).then(|| numbers.collect());
        Ok(Caller {
            token: self.token.clone(),
            if_match,
            is_dry_run: self.flag("dry_run")? == Some(true),
        })
    }

    pub(super) fn caller_without_dry_run(&self) -> Result<Caller> {
        Some(self.caller()?)
            .filter(|it| !it.is_dry_run)
            .ok_or_else(|| Error::invalid("this request has no dry run"))
    }

    /// Runs `work` on a thread that may block.
    pub(super) async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self, &ZoneManager) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (call, permit) = (self.clone(), self.limits.running.clone().acquire_owned().await);
        let work = move |zones: &ZoneManager| {
            let _permit = permit;
            work(&call, zones)
        };
        match self.zone() {
            Ok(apex) => self.daemon.zones.run_for_zone(&apex, work).await,
            Err(_) => self.daemon.zones.run(work).await,
        }
    }

    /// The same for the whole of a request.
    pub(super) async fn answer(
        self,
        work: impl FnOnce(&Self, &ZoneManager) -> Result + Send + 'static,
    ) -> Result {
        Arc::new(self).run(work).await
    }

    /// For a read whose JSON may be large. It gives that, and the query of the next page.
    pub(super) async fn answer_at_length(
        self,
        read: impl FnOnce(&Self, &ZoneManager) -> Result<(Vec<u8>, Option<String>)> + Send + 'static,
    ) -> Result {
        let slot =
            self.limits.large_replies.clone().acquire_owned().await.expect("it is never closed");
        let daemon = self.daemon.clone();
        let (json, next) = daemon.read_zones(move |zones| read(&self, zones)).await?;
        Ok(reply::with_next_page(next, reply::counted(json, slot)))
    }

    /// The query of the page after this one, which differs in one parameter.
    pub(super) fn next_page(&self, name: &str, value: impl ToString) -> String {
        let mut parameters = self.parameters.clone();
        parameters.insert(name.into(), value.to_string());
        serde_urlencoded::to_string(parameters).unwrap_or_default()
    }
}
