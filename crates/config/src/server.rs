//! The tables that concern the daemon as a whole.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::thread;
use std::time::Duration;

use answer::rrl::Limits;
use budget::Budget;
use bytesize::ByteSize;
use data_encoding::HEXLOWER_PERMISSIVE;
use ipnet::IpNet;
use serde::de::{Error, IntoDeserializer};
use serde::{Deserialize, Deserializer, Serialize};
use wire::NameBuf;

use crate::access::ClientPrefix;
use crate::value::{self, Address, SizeValue, resolve_paths};
use crate::{SYSTEM_CONTROL_SOCKET, SYSTEM_STATE_DIR};

/// Leaves room for an answer beside the option in a reply of 512 bytes.
const MAX_NSID_LEN: usize = 128;
/// What one string of a TXT record holds.
const MAX_IDENTITY_LEN: usize = 255;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case", expecting = "a table")]
pub struct Server {
    #[serde(deserialize_with = "value::addresses::<{ Address::DNS_PORT }, _>")]
    pub listen: Vec<SocketAddr>,
    /// The number of UDP threads: one for each core if absent.
    #[serde(deserialize_with = "workers")]
    pub workers: Option<NonZeroUsize>,
    pub state_dir: PathBuf,
    pub control_socket: PathBuf,
    #[serde(deserialize_with = "metrics")]
    pub metrics: Option<SocketAddr>,
    pub user: Option<String>,
    #[serde(deserialize_with = "nsid")]
    pub nsid: Option<Vec<u8>>,
    /// The host's name if absent, and hidden if empty.
    #[serde(deserialize_with = "identity")]
    pub identity: Option<String>,
    pub hide_version: bool,
    #[serde(deserialize_with = "value::within::<512, { Server::MAX_EDNS_SIZE as i64 }, _, _>")]
    pub edns_size: u16,
    pub cookies: bool,
    pub cookie_secret_file: Option<PathBuf>,
    #[serde(deserialize_with = "value::within::<1, 1_000_000, _, _>")]
    pub max_tcp_connections: usize,
    #[serde(deserialize_with = "value::duration")]
    pub tcp_idle_timeout: Duration,
    #[serde(deserialize_with = "value::within::<1, 10_000, _, _>")]
    pub max_transfers_in: usize,
    #[serde(deserialize_with = "value::within::<1, 10_000, _, _>")]
    pub max_transfers_out: usize,
    /// How long a zone that is no longer served keeps its content.
    #[serde(deserialize_with = "value::duration_or_zero")]
    pub keep_removed: Duration,
    /// The memory budget of all loads, transfers, signing and merges together.
    #[serde(deserialize_with = "compile_memory")]
    pub compile_memory: Option<u64>,
    /// Whatever comes from these starts with a PROXYv2 header.
    #[serde(deserialize_with = "proxies")]
    pub proxy_from: Vec<IpNet>,
    pub minimal_responses: bool,
    #[serde(deserialize_with = "report_channel")]
    pub report_channel: Option<NameBuf>,
}

impl Server {
    /// The size that RFC 6891 §6.2.5 starts from. Nothing larger crosses the internet whole.
    pub const MAX_EDNS_SIZE: u16 = 4096;
    /// More than any machine has cores.
    pub const MAX_WORKERS: usize = 1024;

    pub fn worker_count(&self) -> usize {
        self.workers.or_else(|| thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get)
    }

    /// By default, three quarters of `memory_limit` are left for the images, old and new.
    pub fn memory_budget(&self, memory_limit: u64) -> u64 {
        self.compile_memory.unwrap_or((memory_limit / 4).max(Budget::MIN))
    }

    pub(crate) fn resolve_paths(&mut self, folder: &Path) {
        let paths = [&mut self.state_dir, &mut self.control_socket];
        resolve_paths(folder, paths.into_iter().chain(&mut self.cookie_secret_file));
    }
}

impl Default for Server {
    fn default() -> Self {
        Self {
            listen: Vec::new(),
            workers: None,
            state_dir: SYSTEM_STATE_DIR.into(),
            control_socket: SYSTEM_CONTROL_SOCKET.into(),
            metrics: None,
            user: None,
            nsid: None,
            identity: None,
            hide_version: false,
            // Fits the least IPv6 MTU, 1280, with the headers.
            edns_size: 1232,
            cookies: true,
            cookie_secret_file: None,
            max_tcp_connections: 16_384,
            // RFC 7766 §6.2.3 asks for "the order of seconds".
            tcp_idle_timeout: Duration::from_secs(10),
            max_transfers_in: 32,
            max_transfers_out: 64,
            // Long enough for a removal by mistake to be noticed after a holiday.
            keep_removed: Duration::from_secs(30 * 86_400),
            compile_memory: None,
            proxy_from: Vec::new(),
            minimal_responses: true,
            report_channel: None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Log {
    pub level: Level,
    pub format: LogFormat,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
    Trace,
}

impl FromStr for Level {
    type Err = serde::de::value::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::deserialize(text.into_deserializer())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case", expecting = "a table")]
pub struct Tls {
    #[serde(default, deserialize_with = "value::addresses::<{ Address::TLS_PORT }, _>")]
    pub listen: Vec<SocketAddr>,
    pub certificate: PathBuf,
    pub key: PathBuf,
    pub client_ca: Option<PathBuf>,
    /// For queries.
    #[serde(default)]
    pub min_version: TlsVersion,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub enum TlsVersion {
    #[serde(rename = "1.2")]
    Tls12,
    #[default]
    #[serde(rename = "1.3")]
    Tls13,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Quic {
    #[serde(deserialize_with = "value::addresses::<{ Address::TLS_PORT }, _>")]
    pub listen: Vec<SocketAddr>,
}

impl Tls {
    pub(crate) fn resolve_paths(&mut self, folder: &Path) {
        let paths = [&mut self.certificate, &mut self.key];
        resolve_paths(folder, paths.into_iter().chain(&mut self.client_ca));
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Xdp {
    #[serde(deserialize_with = "interfaces")]
    pub interfaces: BTreeSet<String>,
    #[serde(default)]
    pub mode: XdpMode,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum XdpMode {
    #[default]
    Auto,
    Native,
    Generic,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case", expecting = "a table")]
pub struct Hsm {
    pub module: PathBuf,
    pub token: String,
    pub pin_file: PathBuf,
    /// How many signatures are asked of the token at once.
    #[serde(default = "Hsm::default_threads")]
    #[serde(deserialize_with = "value::within::<1, 1024, _, _>")]
    pub threads: usize,
}

impl Hsm {
    /// Threads mostly wait for a token, so there may be many more than cores.
    fn default_threads() -> usize {
        16
    }

    pub fn token(&self, name: &str) -> dnssec::Token {
        dnssec::Token::new(name, &self.module, &self.token, &self.pin_file)
    }

    pub(crate) fn resolve_paths(&mut self, folder: &Path) {
        resolve_paths(folder, [&mut self.module, &mut self.pin_file]);
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case", expecting = "a table")]
pub struct Rrl {
    pub(crate) enabled: bool,
    #[serde(deserialize_with = "value::within::<1, { u32::MAX as i64 }, _, _>")]
    pub rate: u32,
    #[serde(deserialize_with = "value::within::<0, 1000, _, _>")]
    pub slip: u32,
    #[serde(deserialize_with = "value::prefixes")]
    pub exempt: Vec<IpNet>,
    pub dry_run: bool,
    #[serde(deserialize_with = "value::within::<0, 32, _, _>")]
    pub ipv4_prefix_length: u8,
    #[serde(deserialize_with = "value::within::<0, 128, _, _>")]
    pub ipv6_prefix_length: u8,
}

impl Rrl {
    pub fn limits(&self) -> Limits {
        let Self { rate, slip, dry_run, ipv4_prefix_length, ipv6_prefix_length, .. } = *self;
        let exempt = self.exempt.iter().copied().collect();
        Limits { rate, slip, exempt, dry_run, ipv4_prefix_length, ipv6_prefix_length }
    }
}

impl Default for Rrl {
    fn default() -> Self {
        Self {
            enabled: true,
            rate: 200,
            slip: 2,
            exempt: Vec::new(),
            dry_run: false,
            ipv4_prefix_length: 24,
            ipv6_prefix_length: 56,
        }
    }
}

fn workers<'de, D: Deserializer<'de>>(from: D) -> Result<Option<NonZeroUsize>, D::Error> {
    value::within::<1, { Server::MAX_WORKERS as i64 }, _, _>(from).map(NonZeroUsize::new)
}

/// A size of at least [`Budget::MIN`].
pub fn parse_memory_budget(text: &str) -> Result<u64, String> {
    at_least_the_least_budget(text.parse()?)
}

fn compile_memory<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u64>, D::Error> {
    at_least_the_least_budget(SizeValue::deserialize(from)?).map(Some).map_err(Error::custom)
}

fn at_least_the_least_budget(SizeValue(bytes): SizeValue) -> Result<u64, String> {
    let (given, least) = (ByteSize(bytes), Budget::MIN >> 20);
    let too_small = || format!("a memory budget of {given} is too small; give at least {least}MiB");
    Some(bytes).filter(|&bytes| bytes >= Budget::MIN).ok_or_else(too_small)
}

fn metrics<'de, D: Deserializer<'de>>(from: D) -> Result<Option<SocketAddr>, D::Error> {
    /// The port that CoreDNS has made usual for a nameserver's metrics.
    const PORT: u16 = 9153;
    Ok(Some(Address::deserialize(from)?.or_port(PORT)))
}

fn interfaces<'de, D: Deserializer<'de>>(from: D) -> Result<BTreeSet<String>, D::Error> {
    /// Linux's IFNAMSIZ, less the final zero.
    const MAX_LEN: usize = 15;
    let names = BTreeSet::<String>::deserialize(from)?;
    let is_forbidden = |c: char| c.is_whitespace() || c.is_control() || matches!(c, '/' | ':');
    let is_bad =
        |name: &&String| !(1..=MAX_LEN).contains(&name.len()) || name.contains(is_forbidden);
    match names.iter().find(is_bad) {
        Some(name) => Err(Error::custom(format!(
            "{name:?} cannot name an interface; `ip link` shows the names, such as \"eth0\""
        ))),
        None if names.is_empty() => Err(Error::custom("name an interface, or remove `[xdp]`")),
        None => Ok(names),
    }
}

fn proxies<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<IpNet>, D::Error> {
    let prefixes =
        Vec::from_iter(Vec::<ClientPrefix>::deserialize(from)?.into_iter().map(|it| it.0));
    match prefixes.iter().any(|it| it.prefix_len() == 0) {
        true => {
            Err(Error::custom("this would let anyone claim any address; list the proxies alone"))
        }
        false => Ok(prefixes),
    }
}

/// RFC 9567 §6.2.
fn report_channel<'de, D: Deserializer<'de>>(from: D) -> Result<Option<NameBuf>, D::Error> {
    let agent = Some(NameBuf::deserialize(from)?).filter(|it| !it.is_root());
    agent
        .map(Some)
        .ok_or_else(|| Error::custom("the root cannot take reports; give the agent's domain"))
}

/// Text as it stands, or bytes in hexadecimal after `0x`.
fn nsid<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Vec<u8>>, D::Error> {
    let text = String::deserialize(from)?;
    let bytes = match text.strip_prefix("0x") {
        Some(hex) => (HEXLOWER_PERMISSIVE.decode(hex.as_bytes()))
            .map_err(|_| Error::custom("pairs of hexadecimal digits must follow `0x`"))?,
        None => text.into_bytes(),
    };
    at_most(MAX_NSID_LEN, bytes)
}

fn identity<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    at_most(MAX_IDENTITY_LEN, String::deserialize(from)?)
}

fn at_most<T: AsRef<[u8]>, E: Error>(limit: usize, value: T) -> Result<Option<T>, E> {
    match value.as_ref().len() {
        len if len <= limit => Ok(Some(value)),
        _ => Err(E::custom(format!("the value is too long; it may have {limit} bytes"))),
    }
}
