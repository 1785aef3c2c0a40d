//! A zone's `dnssec` table.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use data_encoding::HEXLOWER_PERMISSIVE;
use dnssec::{Algorithm, Denial, Policy};
use serde::Deserialize;

use crate::value;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case", expecting = "a table")]
pub struct Dnssec {
    /// [`Config::key_dir`](super::Config::key_dir) fills in the default.
    pub key_dir: Option<PathBuf>,
    pub generate: bool,
    /// The algorithm of generated keys.
    #[serde(deserialize_with = "value::parsed")]
    pub algorithm: Algorithm,
    pub hsm: Option<String>,
    #[serde(deserialize_with = "value::some_duration")]
    pub signature_lifetime: Option<Duration>,
    #[serde(deserialize_with = "value::some_duration")]
    pub signature_refresh: Option<Duration>,
    #[serde(deserialize_with = "value::some_duration")]
    pub dnskey_ttl: Option<Duration>,
    pub cds: bool,
    pub denial: Denial,
    #[serde(deserialize_with = "value::parsed")]
    pub salt: Salt,
    pub iterations: u16,
}

impl Default for Dnssec {
    fn default() -> Self {
        let Policy { denial, salt, iterations, cds, .. } = Policy::default();
        Self {
            key_dir: None,
            generate: false,
            algorithm: Algorithm::P256,
            hsm: None,
            signature_lifetime: None,
            signature_refresh: None,
            dnskey_ttl: None,
            cds,
            denial,
            salt: Salt(salt),
            iterations,
        }
    }
}

impl Dnssec {
    pub fn policy(&self) -> Policy {
        let default = Policy::default();
        let seconds =
            |time: Option<Duration>| time.map(|time| time.as_secs().min(i32::MAX as u64) as u32);
        let lifetime = seconds(self.signature_lifetime).unwrap_or(default.lifetime);
        Policy {
            denial: self.denial,
            salt: self.salt.0.clone(),
            iterations: self.iterations,
            lifetime,
            refresh: seconds(self.signature_refresh).unwrap_or(lifetime / 2),
            dnskey_ttl: seconds(self.dnskey_ttl).unwrap_or(default.dnskey_ttl),
            cds: self.cds,
        }
    }

    pub fn check(&self) -> Result<(), String> {
        let is_hashed = matches!(self.denial, Denial::Nsec3 | Denial::Nsec3OptOut);
        if !is_hashed && (self.iterations > 0 || !self.salt.0.is_empty()) {
            return Err(
                "salt and iterations are NSEC3's; choose the denial nsec3 or nsec3-opt-out".into(),
            );
        }
        if self.denial == Denial::Compact && self.hsm.is_some() {
            return Err("compact denial signs while a query waits, which is too slow with an HSM; use file keys, or another denial".into());
        }
        self.policy().check()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Salt(pub Vec<u8>);

impl FromStr for Salt {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let digits = if text == "-" { "" } else { text };
        let salt = HEXLOWER_PERMISSIVE.decode(digits.as_bytes());
        salt.map(Self).map_err(|_| "a salt is pairs of hexadecimal digits, or `-` for none")
    }
}
