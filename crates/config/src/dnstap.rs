//! The `[dnstap]` table.

use std::fmt;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::value::{self, resolve_paths};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Dnstap {
    pub sink: DnstapSink,
    /// One query in so many is logged.
    #[serde(default = "every_query", deserialize_with = "value::within::<1, 1_000_000_000, _, _>")]
    pub sample: u32,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum DnstapSink {
    Unix(PathBuf),
    Tcp(SocketAddr),
    File(PathBuf),
}

impl Dnstap {
    pub(crate) fn resolve_paths(&mut self, folder: &Path) {
        if let DnstapSink::Unix(path) | DnstapSink::File(path) = &mut self.sink {
            resolve_paths(folder, [path]);
        }
    }
}

impl TryFrom<String> for DnstapSink {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match text.split_once(':').filter(|(_, place)| !place.is_empty()) {
            Some(("unix", path)) => Ok(Self::Unix(path.into())),
            Some(("file", path)) => Ok(Self::File(path.into())),
            Some(("tcp", address)) => address.parse().map(Self::Tcp).map_err(|_| {
                r#"this needs an address and a port; write it like "tcp:192.0.2.1:6000" or "tcp:[::1]:6000""#
            }),
            _ => Err(r#"this is no sink; write "unix:PATH", "tcp:ADDRESS:PORT" or "file:PATH""#),
        }
    }
}

impl fmt::Display for DnstapSink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
            Self::Tcp(address) => write!(f, "tcp:{address}"),
            Self::File(path) => write!(f, "file:{}", path.display()),
        }
    }
}

fn every_query() -> u32 {
    1
}
