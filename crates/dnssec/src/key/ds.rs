//! Whether a DS record at the parent is that of a key (RFC 4034 §5.1.4).

use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, SHA384, digest};
use wire::Name;
use zone::Rrset;

use crate::{Dnskey, KeyId};

impl Dnskey {
    /// Knows the digests SHA-1, SHA-256 (RFC 4509) and SHA-384 (RFC 6605).
    pub fn matches_ds(&self, zone: &Name, ds: &[u8]) -> bool {
        let Some(hash) = hash_of(ds) else { return false };
        let input = || [zone.to_lowercase().as_bytes(), self.rdata()].concat();
        KeyId::of_ds(ds) == Some(self.id()) && digest(hash, &input()).as_ref() == &ds[4..]
    }

    /// Whether the parent's DS set makes a zone with `keys` bogus. A DS whose digest is unknown here
    /// may yet match.
    pub fn none_matches(keys: &[Self], zone: &Name, ds: Rrset<'_>) -> bool {
        let is_wrong = |ds| hash_of(ds).is_some() && !keys.iter().any(|it| it.matches_ds(zone, ds));
        ds.rdatas().all(is_wrong)
    }
}

fn hash_of(ds: &[u8]) -> Option<&'static ring::digest::Algorithm> {
    match ds.get(3)? {
        1 => Some(&SHA1_FOR_LEGACY_USE_ONLY),
        2 => Some(&SHA256),
        4 => Some(&SHA384),
        _ => None,
    }
}
