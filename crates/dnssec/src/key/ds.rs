//! Whether a DS record at the parent is that of a key (RFC 4034 §5.1.4).

use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, SHA384, digest};
use wire::Name;

use crate::{Dnskey, KeyId};

impl Dnskey {
    /// Knows the digests SHA-1, SHA-256 (RFC 4509) and SHA-384 (RFC 6605).
    pub fn matches_ds(&self, zone: &Name, ds: &[u8]) -> bool {
        let hash = match ds.get(3) {
            Some(1) => &SHA1_FOR_LEGACY_USE_ONLY,
            Some(2) => &SHA256,
            Some(4) => &SHA384,
            _ => return false,
        };
        let input = || [zone.to_lowercase().as_bytes(), self.rdata()].concat();
        KeyId::of_ds(ds) == Some(self.id()) && digest(hash, &input()).as_ref() == &ds[4..]
    }
}
