//! Which keys a zone has published, so that none of them passes for another signer's.

use serde::{Deserialize, Serialize};
use wire::Name;
use zone::Node;

use crate::Dnskey;

/// Two decades of monthly rollovers.
const MAX_KEYS: usize = 256;

/// Oldest first. It is stored with the zone, in postcard's encoding.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KeyHistory(Vec<DigestPrefix>);

/// The first bytes of the digest in a key's DS, by which a CDS record can be matched too.
type DigestPrefix = [u8; 4];

impl KeyHistory {
    pub fn record(&mut self, zone: &Name, key: &Dnskey) {
        self.0.extend(prefix_of(&key.ds(zone)).filter(|prefix| !self.0.contains(prefix)));
        self.0.drain(..self.0.len().saturating_sub(MAX_KEYS));
    }

    /// The latest `count` keys, for a zone that is no longer served.
    #[must_use]
    pub fn latest(&self, count: usize) -> Self {
        Self(self.0[self.0.len().saturating_sub(count)..].into())
    }

    pub fn has_key(&self, zone: &Name, key: &Dnskey) -> bool {
        self.has_ds(&key.ds(zone))
    }

    /// Whether the DNSKEY set at `apex` holds one of the keys.
    pub fn has_key_at(&self, apex: Node<'_>) -> bool {
        Dnskey::all_at(apex).iter().any(|key| self.has_key(apex.owner, key))
    }

    /// Whether this is the data of a DS for one of the keys.
    pub(crate) fn has_ds(&self, ds: &[u8]) -> bool {
        prefix_of(ds).is_some_and(|prefix| self.0.contains(&prefix))
    }
}

/// The digest follows the tag, the algorithm and the digest type (RFC 4034 §5.1).
fn prefix_of(ds: &[u8]) -> Option<DigestPrefix> {
    ds.get(4..)?.first_chunk().copied()
}
