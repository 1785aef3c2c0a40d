//! What PowerDNS's kinds of zone metadata mean for a zone's settings.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use answer::AccessRule;
use config::{Address, Peer, SerialPolicy, UpdateRule, ZoneSettings};
use diagnostic::Diagnostic;
use ipnet::IpNet;
use wire::NameBuf;

use crate::error::ZoneError;

pub const TRANSFER_KEYS: &str = "TSIG-ALLOW-AXFR";
pub const PRIMARY_KEY: &str = "AXFR-MASTER-TSIG";
pub const SERIAL_POLICY: &str = "SOA-EDIT-API";
pub const RECTIFY: &str = "API-RECTIFY";
pub(crate) const SOURCE: &str = "AXFR-SOURCE";
const UPDATE_KEYS: &str = "TSIG-ALLOW-DNSUPDATE";
/// Clients read and delete kinds that they have never set, so those of PowerDNS that take no value
/// here are listed too.
const KINDS: &str = "ALLOW-AXFR-FROM ALLOW-DNSUPDATE-FROM ALSO-NOTIFY API-RECTIFY AXFR-MASTER-TSIG \
    AXFR-SOURCE ENABLE-LUA-RECORDS FORWARD-DNSUPDATE GSS-ACCEPTOR-PRINCIPAL GSS-ALLOW-AXFR-PRINCIPAL \
    IXFR LUA-AXFR-SCRIPT NOTIFY-DNSUPDATE NSEC3NARROW NSEC3PARAM PRESIGNED PUBLISH-CDNSKEY PUBLISH-CDS \
    SLAVE-RENOTIFY SOA-EDIT SOA-EDIT-API SOA-EDIT-DNSUPDATE TSIG-ALLOW-AXFR TSIG-ALLOW-DNSUPDATE";
const NO_SUCH_KIND: &str = "zonecast has no such kind; a kind of your own starts with `X-`";

/// Each entry is a NOTIFY for every change, or a rule to go through.
const MAX_VALUES: usize = 64;
const MAX_RULES: usize = 256;
const MAX_BYTES: usize = 16 << 10;
const MAX_QUOTED: usize = 100;

#[derive(Default)]
pub(crate) struct Metadata {
    pub(crate) serial: Option<SerialPolicy>,
    transfer_from: Vec<IpNet>,
    transfer_keys: Vec<NameBuf>,
    update_from: Vec<IpNet>,
    update_keys: Vec<NameBuf>,
    notify: Vec<SocketAddr>,
    primary_key: Option<NameBuf>,
    source: Option<IpAddr>,
    is_axfr_only: bool,
}

impl Metadata {
    pub(crate) fn read(kinds: &BTreeMap<String, Vec<String>>) -> Result<Self, Diagnostic> {
        let len = |(kind, values): (&String, &Vec<String>)| {
            kind.len() + values.iter().map(|it| it.len() + 1).sum::<usize>()
        };
        if kinds.iter().map(len).sum::<usize>() > MAX_BYTES {
            let what = format!("a zone's metadata may have {} KiB", MAX_BYTES >> 10);
            return Err(Diagnostic::error(what, ""));
        }
        let mut metadata = Self::default();
        for (kind, values) in kinds {
            let is_single = [PRIMARY_KEY, SOURCE, SERIAL_POLICY, "IXFR"].contains(&&**kind);
            let most = if is_single { 1 } else { MAX_VALUES };
            if values.len() > most {
                let what = format!("the metadata {kind} has {} values", values.len());
                return Err(Diagnostic::error(what, format!("give {most} at most")));
            }
            for value in values {
                metadata.take(kind, value.trim()).map_err(|advice| {
                    let (kind, value) = (kind.escape_debug(), value.escape_debug());
                    Diagnostic::error(format!("the metadata {kind} cannot be `{value}`"), advice)
                })?;
            }
        }
        let rules = metadata.update_keys.len() * metadata.update_from.len();
        if rules.max(metadata.transfer_from.len()).max(metadata.update_from.len()) > MAX_RULES {
            let what = format!(
                "the metadata gives over {MAX_RULES} prefixes, or pairs of a prefix and a key"
            );
            return Err(Diagnostic::error(what, "use fewer, and wider prefixes"));
        }
        Ok(metadata)
    }

    fn take(&mut self, kind: &str, value: &str) -> Result<(), String> {
        let key = || value.parse::<NameBuf>().map_err(|error| error.to_string());
        match kind {
            "ALLOW-AXFR-FROM" => self.transfer_from.extend(prefixes(value)?),
            "ALLOW-DNSUPDATE-FROM" => self.update_from.extend(prefixes(value)?),
            "ALSO-NOTIFY" => self.notify.push(value.parse::<Address>()?.or_port(Address::DNS_PORT)),
            TRANSFER_KEYS => self.transfer_keys.push(key()?),
            UPDATE_KEYS => self.update_keys.push(key()?),
            PRIMARY_KEY => self.primary_key = Some(key()?),
            SOURCE => self.source = Some(value.parse().map_err(|_| "give an IP address")?),
            "IXFR" => self.is_axfr_only = value == "0",
            SERIAL_POLICY => self.serial = Some(serial_policy(value)?),
            // Both ask for what is always done.
            RECTIFY => {}
            "NOTIFY-DNSUPDATE" if value == "1" => {}
            _ if kind.starts_with("X-") => {}
            "SOA-EDIT" => {
                return Err("each new signature raises the serial already; leave it out".into());
            }
            "NSEC3PARAM" => return Err("set the zone's `nsec3param`".into()),
            "PUBLISH-CDS" | "PUBLISH-CDNSKEY" => {
                return Err("the policy's `cds` decides that".into());
            }
            _ => return Err(NO_SUCH_KIND.into()),
        }
        Ok(())
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &NameBuf> {
        self.transfer_keys.iter().chain(&self.update_keys).chain(&self.primary_key)
    }

    pub(crate) fn primary(&self, peer: Peer) -> Peer {
        let source = self.source.filter(|it| it.is_ipv4() == peer.address.is_ipv4());
        let (key, ixfr) = (self.primary_key.clone(), !self.is_axfr_only);
        Peer { key, ixfr, source: source.map(|it| (it, 0).into()), ..peer }
    }

    /// The pattern's entries stay, and its denials win. A list that gains nothing is still shared.
    pub(crate) fn add_access_to(&self, settings: &mut ZoneSettings) {
        let allow = |from, key| AccessRule { from, key, unsigned: false, deny: false };
        let by_address = self.transfer_from.iter().map(|&net| allow(Some(net), None));
        let by_key = self.transfer_keys.iter().map(|key| allow(None, Some(key.clone())));
        let rules = Vec::from_iter(by_address.chain(by_key));
        if !rules.is_empty() {
            settings.allow_transfer =
                settings.allow_transfer.rules().iter().cloned().chain(rules).collect();
        }
        let is_new =
            |address: &&SocketAddr| settings.notify.iter().all(|it| it.address != **address);
        // As in PowerDNS, the first key that may transfer signs the NOTIFY.
        let peer =
            |&address| Peer { key: self.transfer_keys.first().cloned(), ..Peer::from(address) };
        let peers = Vec::from_iter(self.notify.iter().filter(is_new).map(peer));
        if !peers.is_empty() {
            settings.notify = settings.notify.iter().cloned().chain(peers).collect();
        }
        let sources = match &self.update_from[..] {
            [] => vec![None],
            nets => nets.iter().copied().map(Some).collect(),
        };
        let rules = self.update_keys.iter().flat_map(|key| {
            sources.iter().map(|&from| UpdateRule {
                is_sig0: false,
                from,
                key: Some(key.clone()),
                keys_below: None,
                own_name: None,
                names: None,
                types: None,
                except_types: Vec::new(),
                deny: false,
            })
        });
        if !self.update_keys.is_empty() {
            settings.allow_update = settings.allow_update.iter().cloned().chain(rules).collect();
        }
    }
}

/// Deleting a mistyped kind must not look as if access had been withdrawn.
pub fn ensure_kind_exists(kind: &str) -> Result<(), ZoneError> {
    if kind.starts_with("X-") || KINDS.split(' ').any(|known| known == kind) {
        return Ok(());
    }
    let kind = kind[..kind.floor_char_boundary(MAX_QUOTED)].escape_debug();
    Err(ZoneError::refused(format!("the metadata cannot be of the kind `{kind}`"), NO_SUCH_KIND))
}

fn prefixes(list: &str) -> Result<Vec<IpNet>, &'static str> {
    let prefix = |text: &str| text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    let words = list.split([',', ' ']).filter(|word| !word.is_empty());
    let nets = words.map(|word| prefix(word).map(|net| net.trunc())).collect::<Result<Vec<_>, _>>();
    (nets.ok().filter(|nets| (1..=MAX_VALUES).contains(&nets.len())))
        .ok_or("give an address or a prefix, such as 192.0.2.0/24")
}

/// A change always raises the serial, since secondaries would not follow otherwise.
fn serial_policy(value: &str) -> Result<SerialPolicy, &'static str> {
    match &*value.to_ascii_uppercase() {
        "DEFAULT" | "INCEPTION-INCREMENT" => Ok(SerialPolicy::Dateserial),
        "EPOCH" => Ok(SerialPolicy::Unixtime),
        "INCREASE" | "SOA-EDIT" | "SOA-EDIT-INCREASE" | "OFF" => Ok(SerialPolicy::Increment),
        _ => Err("give DEFAULT, INCREASE or EPOCH"),
    }
}
