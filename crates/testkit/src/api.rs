//! A client of PowerDNS's HTTP API, for zonecast and for PowerDNS itself.

use serde_json::{Value, json};
use ureq::Agent;
use ureq::http::{HeaderMap, Request};

use crate::{DEADLINE, loopback};

pub const API_SECRET: &str = "the-secret-of-the-tests";

/// It keeps its connection, if the server does.
#[derive(Clone)]
pub struct Api {
    agent: Agent,
    port: u16,
    headers: Vec<(String, String)>,
}

#[derive(Debug)]
pub struct ApiReply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Api {
    /// It sends [`API_SECRET`].
    pub fn new(port: u16) -> Self {
        let config = Agent::config_builder().http_status_as_error(false).proxy(None);
        let agent = config.timeout_global(Some(DEADLINE)).build().into();
        Self { agent, port, headers: Vec::new() }.with_secret(API_SECRET)
    }

    /// An `[api]` table with these `keys` too, and the token `panel`, which has no scope.
    pub fn tables(&self, keys: &str) -> String {
        format!(
            "[token.panel]\nsecret = '{API_SECRET}'\n[api]\nlisten = ['{}']\n{keys}\n",
            loopback(self.port)
        )
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn url(&self) -> String {
        format!("http://{}", loopback(self.port))
    }

    #[must_use]
    pub fn with_secret(&self, secret: &str) -> Self {
        self.with_header("X-API-Key", secret)
    }

    #[must_use]
    pub fn with_header(&self, name: &str, value: &str) -> Self {
        let mut api = self.clone();
        api.headers.retain(|(other, _)| other != name);
        api.headers.push((name.into(), value.into()));
        api
    }

    /// A `path` without a slash at its start is below `/api/v1/servers/localhost/`.
    pub fn try_send(&self, method: &str, path: &str, body: &str) -> Result<ApiReply, ureq::Error> {
        let base = if path.starts_with('/') { "" } else { "/api/v1/servers/localhost/" };
        let request = Request::builder().method(method).uri(format!("{}{base}{path}", self.url()));
        let request = self.headers.iter().fold(request, |it, (name, value)| it.header(name, value));
        let (head, mut body) = self.agent.run(request.body(body)?)?.into_parts();
        let text = body.with_config().limit(u64::MAX).read_to_string()?;
        Ok(ApiReply { status: head.status.as_u16(), headers: head.headers, text })
    }

    #[track_caller]
    pub fn send(&self, method: &str, path: &str, body: &Value) -> ApiReply {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        match self.try_send(method, path, &body) {
            Ok(reply) => reply,
            Err(error) => panic!("{method} {path}: {error}"),
        }
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> ApiReply {
        self.send("GET", path, &Value::Null)
    }

    #[track_caller]
    pub fn delete(&self, path: &str) -> ApiReply {
        self.send("DELETE", path, &Value::Null)
    }

    /// Creates a zone with one NS, and with the fields of `more`.
    #[track_caller]
    pub fn create(&self, zone: &str, more: &Value) -> ApiReply {
        let mut body =
            json!({ "name": zone, "kind": "Native", "nameservers": ["ns.example.net."] });
        more.as_object().into_iter().flatten().for_each(|(key, value)| body[key] = value.clone());
        self.send("POST", "zones", &body)
    }

    #[track_caller]
    pub fn patch(&self, zone: &str, rrsets: &[Value]) -> ApiReply {
        self.send("PATCH", &format!("zones/{zone}"), &json!({ "rrsets": rrsets }))
    }
}

impl ApiReply {
    #[track_caller]
    pub fn is(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{}", self.text);
        self
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.text.contains(words), "{words:?} is not in {}", self.text);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        match serde_json::from_str(&self.text) {
            Ok(json) => json,
            Err(error) => panic!("{error} in the reply {}: {}", self.status, self.text),
        }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }
}

/// A set with a TTL of 300 that replaces the one of its name and type, or without records deletes it.
pub fn rrset(name: &str, rtype: &str, contents: &[&str]) -> Value {
    let records =
        Vec::from_iter(contents.iter().map(|it| json!({ "content": it, "disabled": false })));
    json!({ "name": name, "type": rtype, "ttl": 300, "changetype": "REPLACE", "records": records })
}
