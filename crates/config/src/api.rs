//! The `[api]` and `[alias]` tables.

use std::net::SocketAddr;
use std::time::Duration;

use serde::Deserialize;

use crate::peer::{NotifyList, Peer};
use crate::value;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case", expecting = "a table")]
pub struct Api {
    #[serde(deserialize_with = "value::addresses::<{ Api::PORT }, _>")]
    pub listen: Vec<SocketAddr>,
    /// Whether it speaks HTTPS, with the certificate of `[tls]`.
    #[serde(default)]
    pub tls: bool,
    /// The settings of the zones that it creates.
    pub pattern: Option<String>,
}

impl Api {
    /// PowerDNS's, which its clients assume.
    const PORT: u16 = 8081;

    /// An address from which tokens would cross a network in the clear.
    pub(crate) fn exposed_address(&self) -> Option<&SocketAddr> {
        self.listen.iter().find(|it| !self.tls && !it.ip().to_canonical().is_loopback())
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case", expecting = "a table")]
pub struct Alias {
    pub(crate) resolvers: NotifyList,
    #[serde(default = "Alias::default_min_ttl", deserialize_with = "value::duration")]
    pub min_ttl: Duration,
}

impl Alias {
    /// In the order in which they are asked.
    pub fn resolvers(&self) -> &[Peer] {
        &self.resolvers.0
    }

    /// Each change of a target is a new version of its zones, which secondaries must transfer.
    fn default_min_ttl() -> Duration {
        Duration::from_secs(30)
    }
}
