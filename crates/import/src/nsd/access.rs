//! NSD's access lists and peers.

use std::net::{IpAddr, SocketAddr};

use diagnostic::Diagnostic;
use ipnet::{IpNet, IpSubnets, Ipv4Subnets, Ipv6Subnets};

use super::keys::Keys;
use super::syntax::Statement;
use crate::output::{Output, Table};

const NO_KEY: &str = "its key is left out";

#[derive(Clone, PartialEq)]
pub(crate) struct Rule {
    from: IpNet,
    credential: Credential,
    deny: bool,
}

#[derive(Clone, PartialEq)]
enum Credential {
    Any,
    /// NSD's NOKEY matches no signed request, whatever its key.
    Unsigned,
    Key(String),
}

impl Rule {
    /// Reads `addresses[@port] key|NOKEY|BLOCKED [tls-auth]`. Of what we cannot match exactly, an
    /// entry that allows is left out, and one that blocks is made wider.
    pub(crate) fn parse(
        option: &Statement,
        keys: &Keys,
        out: &mut Output,
    ) -> Result<Vec<Self>, Diagnostic> {
        let ([addresses, key] | [addresses, key, _]) = &option.values[..] else {
            return Err(option
                .error(format!("`{}:` takes addresses and a key, NOKEY or BLOCKED", option.name)));
        };
        let (addresses, port) = split_port(option, addresses)?;
        let (prefixes, is_exact) = prefixes(addresses).ok_or_else(|| no_address(option))?;
        let credential = match &**key {
            "BLOCKED" => Some(Credential::Any),
            "NOKEY" => Some(Credential::Unsigned),
            name => keys.tsig(option, name)?.map(Credential::Key),
        };
        let deny = key == "BLOCKED";
        let mismatches = [
            (port.is_some(), "a client's port cannot be matched"),
            (!is_exact, "the mask is no prefix"),
            (option.values.len() == 3, "a client's certificate cannot be matched by name"),
            (credential.is_none(), NO_KEY),
        ];
        match mismatches.iter().find(|(applies, _)| *applies) {
            Some((_, why)) if deny => {
                out.report_changed(option, &format!("{why}, so more is denied"))
            }
            Some((_, why)) => {
                out.report_dropped(option, &format!("{why}, so this entry allows nobody"));
                return Ok(Vec::new());
            }
            None => {}
        }
        let credential = credential.unwrap_or(Credential::Any);
        Ok(prefixes
            .into_iter()
            .map(|from| Self { from, credential: credential.clone(), deny })
            .collect())
    }

    /// Our primaries may always NOTIFY, NSD's only if `allowed` says so. These entries deny the rest.
    pub(crate) fn deny_notify_from(primary: &Peer, allowed: &[Self], keys: &Keys) -> Vec<Self> {
        let from = IpNet::from(primary.address.ip());
        let matching: Vec<&Self> =
            allowed.iter().filter(|rule| rule.from.contains(&from)).collect();
        let lacks =
            |credential: &Credential| matching.iter().all(|rule| rule.credential != *credential);
        let mut denied = match &primary.key {
            _ if matching.is_empty() => vec![Credential::Any],
            Some(key) => vec![Credential::Key(key.clone())],
            None if !lacks(&Credential::Unsigned) => Vec::new(),
            None => keys
                .tsig_names()
                .cloned()
                .map(Credential::Key)
                .chain([Credential::Unsigned])
                .collect(),
        };
        denied.retain(lacks);
        denied.into_iter().map(|credential| Self { from, credential, deny: true }).collect()
    }

    pub(crate) fn table(&self) -> Table {
        let mut table = Table::default();
        let is_host = self.from.prefix_len() == self.from.max_prefix_len();
        table.set(
            "from",
            if is_host { self.from.addr().to_string() } else { self.from.to_string() },
        );
        match &self.credential {
            Credential::Any => {}
            Credential::Unsigned => table.set("unsigned", true),
            Credential::Key(name) => table.set("key", &**name),
        }
        if self.deny {
            table.set("deny", true);
        }
        table
    }
}

/// Prefixes that cover `address`, `address/length`, `address&mask` or `first-last`, and whether
/// they cover no more.
fn prefixes(text: &str) -> Option<(Vec<IpNet>, bool)> {
    let Some(at) = text.find(['/', '&', '-']) else {
        return Some((vec![text.parse::<IpAddr>().ok()?.into()], true));
    };
    let (address, rest): (IpAddr, _) = (text[..at].parse().ok()?, &text[at + 1..]);
    let prefix = |len| IpNet::new(address, len).ok().map(|net| vec![net.trunc()]);
    let range: IpSubnets = match (&text[at..=at], address, rest.parse().ok()) {
        ("/", ..) => return Some((prefix(rest.parse().ok()?)?, true)),
        ("-", IpAddr::V4(first), Some(IpAddr::V4(last))) => Ipv4Subnets::new(first, last, 0).into(),
        ("-", IpAddr::V6(first), Some(IpAddr::V6(last))) => Ipv6Subnets::new(first, last, 0).into(),
        ("&", _, Some(mask)) if mask.is_ipv4() == address.is_ipv4() => {
            let bits = match mask {
                IpAddr::V4(mask) => u128::from(mask.to_bits()) << 96,
                IpAddr::V6(mask) => mask.to_bits(),
            };
            return Some((
                prefix(bits.leading_ones() as u8)?,
                bits.leading_ones() == bits.count_ones(),
            ));
        }
        _ => return None,
    };
    Some((range.collect(), true))
}

/// A server of `request-xfr` or `notify`.
#[derive(Clone, PartialEq)]
pub(crate) struct Peer {
    address: SocketAddr,
    key: Option<String>,
    tls: Option<Table>,
    ixfr: bool,
}

impl Peer {
    /// Reads `[AXFR|UDP] address[@port] key|NOKEY [tls-auth]`.
    pub(crate) fn parse(
        option: &Statement,
        keys: &Keys,
        out: &mut Output,
    ) -> Result<Option<Self>, Diagnostic> {
        let mode = option.values.first().map(String::as_str);
        let mode =
            mode.filter(|mode| option.name == "request-xfr" && ["AXFR", "UDP"].contains(mode));
        let (address, key, tls) = match &option.values[usize::from(mode.is_some())..] {
            [address, key] => (address, key, None),
            [address, key, tls] => (address, key, Some(keys.tls(option, tls)?.clone())),
            _ => {
                return Err(
                    option.error(format!("`{}:` takes an address and a key or NOKEY", option.name))
                );
            }
        };
        let address = socket(option, address, if tls.is_some() { 853 } else { 53 })?;
        let key = if key == "NOKEY" { None } else { Some(keys.tsig(option, key)?) };
        if key == Some(None) {
            out.report_dropped(option, NO_KEY);
            return Ok(None);
        } else if mode == Some("UDP") {
            out.report_changed(option, "an IXFR is always asked for over TCP");
        }
        Ok(Some(Self { address, key: key.flatten(), tls, ixfr: mode != Some("AXFR") }))
    }

    /// Sends from the first of `sources` that is of the peer's family.
    pub(crate) fn table(&self, sources: &[IpAddr]) -> Table {
        let mut table = Table::default();
        table.set("address", self.address.to_string());
        self.key.as_deref().inspect(|&key| table.set("key", key));
        let source = sources.iter().find(|source| source.is_ipv4() == self.address.is_ipv4());
        source.inspect(|source| table.set("source", source.to_string()));
        self.tls.as_ref().inspect(|&tls| table.set("tls", tls.clone()));
        if !self.ixfr {
            table.set("ixfr", false);
        }
        table
    }
}

pub(crate) fn socket(
    option: &Statement,
    text: &str,
    default_port: u16,
) -> Result<SocketAddr, Diagnostic> {
    let (address, port) = split_port(option, text)?;
    Ok(SocketAddr::new(
        address.parse().map_err(|_| no_address(option))?,
        port.unwrap_or(default_port),
    ))
}

pub(crate) fn split_port<'a>(
    option: &Statement,
    text: &'a str,
) -> Result<(&'a str, Option<u16>), Diagnostic> {
    let Some((address, port)) = text.rsplit_once('@') else { return Ok((text, None)) };
    let port = port.parse().map_err(|_| option.error("a port number must follow `@`".into()))?;
    Ok((address, Some(port)))
}

fn no_address(option: &Statement) -> Diagnostic {
    option.error(format!("`{}:` has no valid IP address", option.name))
}
