//! What PowerDNS's API says of zones and keys. Older versions leave out some fields.

use std::fmt::Write;

use serde::{Deserialize, Serialize};

#[derive(Deserialize)]
pub(super) struct ListedZone {
    pub(super) name: String,
    pub(super) kind: Kind,
    #[serde(default)]
    pub(super) catalog: String,
}

/// In the order of copying: a producer must be there before its members.
#[derive(Clone, Copy, Deserialize, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) enum Kind {
    Producer,
    Native,
    #[serde(alias = "Primary")]
    Master,
    #[serde(alias = "Secondary")]
    Slave,
    Consumer,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Zone {
    pub(super) account: String,
    pub(super) masters: Vec<String>,
    pub(super) serial: u32,
    /// The serial that is served, after `SOA-EDIT`.
    pub(super) edited_serial: Option<u32>,
    pub(super) dnssec: bool,
    pub(super) presigned: bool,
    pub(super) nsec3param: String,
    pub(super) nsec3narrow: bool,
    pub(super) soa_edit_api: String,
    pub(super) rrsets: Vec<Rrset>,
}

#[derive(Deserialize, Serialize)]
pub(super) struct Rrset {
    pub(super) name: String,
    #[serde(rename = "type")]
    pub(super) rtype: String,
    pub(super) ttl: u32,
    pub(super) records: Vec<Record>,
    #[serde(default)]
    pub(super) comments: Vec<Comment>,
}

#[derive(Deserialize, Serialize)]
pub(super) struct Record {
    pub(super) content: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) disabled: bool,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct Comment {
    content: String,
    account: String,
    modified_at: u64,
}

#[derive(Deserialize)]
pub(super) struct Metadata {
    pub(super) kind: String,
    pub(super) metadata: Vec<String>,
}

#[derive(Deserialize)]
pub(super) struct Cryptokey {
    pub(super) id: u64,
    pub(super) keytype: String,
    pub(super) active: bool,
    pub(super) published: Option<bool>,
    pub(super) dnskey: String,
    pub(super) privatekey: Option<String>,
}

#[derive(Deserialize, Serialize)]
pub(super) struct TsigKey {
    pub(super) name: String,
    pub(super) algorithm: String,
    #[serde(default)]
    pub(super) key: String,
    #[serde(default)]
    pub(super) account: String,
}

impl Kind {
    pub(super) fn is_secondary(self) -> bool {
        matches!(self, Self::Slave | Self::Consumer)
    }

    /// Whether the zone's records are its own, and not its primary's or a list of members.
    pub(super) fn has_records(self) -> bool {
        matches!(self, Self::Native | Self::Master)
    }
}

/// In lower case and with a final dot, so that equal names are equal strings.
pub(super) fn normal_name(name: &str) -> String {
    let name = name.trim();
    format!("{}.", name.strip_suffix('.').unwrap_or(name).to_ascii_lowercase())
}

/// A name as a part of a path.
pub(super) fn id_of(name: &str) -> String {
    let (name, mut id) = (normal_name(name), String::new());
    for (at, byte) in name.bytes().enumerate() {
        match byte.is_ascii_alphanumeric() || byte == b'-' || (byte == b'.' && at > 0) {
            true => id.push(byte.into()),
            false => _ = write!(id, "={byte:02X}"),
        }
    }
    id
}
