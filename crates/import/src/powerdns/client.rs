//! Requests to one server's API.

use std::io::{BufReader, Read};
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread::sleep;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::Value;
use ureq::http::{HeaderValue, Method, Request, Uri};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Body};

const SERVER: &str = "/api/v1/servers/localhost";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// PowerDNS builds the whole of a large zone's reply before it sends a byte.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(600);
/// Some tens of millions of records, which are held in memory.
const MAX_REPLY_BYTES: u64 = 4 << 30;
const MAX_ERROR_BYTES: u64 = 2048;
/// A 503 changes nothing, and says that other large requests are under way.
const BUSY_PAUSES: [u64; 5] = [1, 2, 4, 8, 16];
/// After so many requests in a row without a reply, the other zones fail without waiting.
const MAX_UNANSWERED: u32 = 10;

/// A server's API. It has no `Debug`, so that the key cannot be printed.
pub struct Client {
    agent: Agent,
    url: String,
    is_exposed: bool,
    key: HeaderValue,
    unanswered: AtomicU32,
}

impl Client {
    /// An error quotes neither argument, since a URL may hold a password.
    pub fn new(url: &str, key: &str) -> Result<Self, &'static str> {
        const FORM: &str =
            "give a URL such as http://127.0.0.1:8081, with no user, password or query";
        let uri: Uri = url.parse().map_err(|_| FORM)?;
        let (Some(scheme @ ("http" | "https")), Some(authority), None) = (
            uri.scheme_str(),
            uri.authority().filter(|it| !it.as_str().contains('@')),
            uri.query(),
        ) else {
            return Err(FORM);
        };
        let path = uri.path().trim_end_matches('/');
        let prefix =
            [SERVER, "/api/v1"].iter().find_map(|it| path.strip_suffix(it)).unwrap_or(path);
        let mut key = (HeaderValue::from_str(key).ok().filter(|it| !it.is_empty()))
            .ok_or("the API key must be one line of text")?;
        key.set_sensitive(true);
        let host = authority.host().trim_matches(['[', ']']);
        let is_local = host == "localhost" || host.parse().is_ok_and(|it: IpAddr| it.is_loopback());
        // The key goes to this server alone: through no proxy, and after no redirect.
        let config = Agent::config_builder()
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_global(Some(REQUEST_TIMEOUT));
        let config = if scheme == "https" { config.tls_config(tls_config()) } else { config };
        Ok(Self {
            agent: config.build().into(),
            url: format!("{scheme}://{authority}{prefix}"),
            is_exposed: scheme == "http" && !is_local,
            key,
            unanswered: AtomicU32::new(0),
        })
    }

    pub(super) fn url(&self) -> &str {
        &self.url
    }

    /// Whether secrets cross a network in the clear.
    pub(super) fn is_exposed(&self) -> bool {
        self.is_exposed
    }

    /// `path` goes on from the server's own, and so starts with a slash unless it is empty.
    pub(super) fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, String> {
        let absent =
            || format!("GET {}{SERVER}{path} got 404: the server has no such thing", self.url);
        self.find(path)?.ok_or_else(absent)
    }

    /// The same, for what may be absent.
    pub(super) fn find<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, String> {
        let Some(body) = self.request(&Method::GET, path, &[])? else { return Ok(None) };
        let reader = BufReader::new(body.into_with_config().limit(MAX_REPLY_BYTES).reader());
        // serde's own message may quote a secret.
        serde_json::from_reader(reader).map(Some).map_err(|error| match error.io_error_kind() {
            Some(kind) => format!("the reply to GET {}{SERVER}{path} broke off: {kind}", self.url),
            None => format!(
                "the reply to GET {}{SERVER}{path} is not the JSON of PowerDNS's API, at line {}, column {}",
                self.url,
                error.line(),
                error.column()
            ),
        })
    }

    pub(super) fn change(&self, method: &Method, path: &str, body: &Value) -> Result<(), String> {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        // Only a connection whose reply has been read is used again.
        _ = self.request(method, path, body.as_bytes())?.map(|mut it| it.read_to_vec());
        Ok(())
    }

    fn request(&self, method: &Method, path: &str, body: &[u8]) -> Result<Option<Body>, String> {
        let (url, mut pauses) = (format!("{}{SERVER}{path}", self.url), BUSY_PAUSES.into_iter());
        loop {
            if self.unanswered.load(Ordering::Relaxed) >= MAX_UNANSWERED {
                return Err(format!("{} has stopped answering", self.url));
            }
            let request = Request::builder().method(method).uri(&url);
            let request =
                request.header("X-API-Key", &self.key).header("Accept", "application/json");
            let reply = match body.is_empty() {
                true => request.body(()).map(|it| self.agent.run(it)),
                false => (request.header("Content-Type", "application/json").body(body))
                    .map(|it| self.agent.run(it)),
            };
            let reply = reply.map_err(ureq::Error::from).flatten().map_err(|error| {
                self.unanswered.fetch_add(1, Ordering::Relaxed);
                format!("{method} {url} got no reply: {error}")
            })?;
            self.unanswered.store(0, Ordering::Relaxed);
            let (status, body) = (reply.status(), reply.into_body());
            let cause = match (status.as_u16(), pauses.next()) {
                (200..=299, _) => return Ok(Some(body)),
                (404, _) if method == Method::GET => return Ok(None),
                (503, Some(seconds)) => {
                    sleep(Duration::from_secs(seconds));
                    continue;
                }
                (300..=399, _) => {
                    "a redirect is not followed with a key; give the final URL".into()
                }
                (401, _) => "the server does not take the API key".into(),
                _ => self.error_in(body),
            };
            return Err(format!("{method} {url} got {}: {cause}", status.as_u16()));
        }
    }

    fn error_in(&self, body: Body) -> String {
        let mut bytes = Vec::new();
        _ = body.into_reader().take(MAX_ERROR_BYTES).read_to_end(&mut bytes);
        let json: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        // A proxy's error page may repeat the request's headers.
        let key = String::from_utf8_lossy(self.key.as_bytes());
        json["error"].as_str().unwrap_or(text.trim()).replace(&*key, "…")
    }
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds with only cc")]
fn tls_config() -> TlsConfig {
    let roots = rustls_native_certs::load_native_certs().certs;
    let roots = Vec::from_iter(roots.iter().map(|it| Certificate::from_der(it).to_owned()));
    TlsConfig::builder()
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .root_certs(RootCerts::new_with_certs(&roots))
        .build()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_may_end_in_the_path_of_the_api() {
        for tail in ["", "/", "/api/v1", "/api/v1/servers/localhost/"] {
            let client = Client::new(&format!("http://[::1]:81/dns{tail}"), "k").unwrap();
            assert_eq!((client.url(), client.is_exposed()), ("http://[::1]:81/dns", false));
        }
        assert!(Client::new("http://192.0.2.1", "k").unwrap().is_exposed());
        for url in ["", "host:81", "ftp://host", "http://a:b@host", "http://host/?key=k"] {
            assert!(Client::new(url, "k").is_err(), "{url}");
        }
        assert!(Client::new("http://host", "a\nb").is_err());
    }
}
