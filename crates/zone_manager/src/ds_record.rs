//! The DS record of a key, as operators and their scripts get it.

use data_encoding::HEXUPPER;
use dnssec::Dnskey;
use serde::{Deserialize, Serialize};
use wire::Name;

#[derive(Debug, Serialize, Deserialize)]
pub struct DsRecord {
    pub tag: u16,
    pub algorithm: u8,
    pub digest_type: u8,
    pub digest: String,
}

impl DsRecord {
    pub fn of(zone: &Name, key: &Dnskey) -> Self {
        let ds = key.ds(zone);
        Self {
            tag: key.tag(),
            algorithm: ds[2],
            digest_type: ds[3],
            digest: HEXUPPER.encode(&ds[4..]),
        }
    }

    pub fn line(&self, zone: &Name) -> String {
        let Self { tag, algorithm, digest_type, digest } = self;
        format!("{zone} IN DS {tag} {algorithm} {digest_type} {digest}")
    }
}
