//! Which keys a zone has had, and from when resolvers have each in their caches.

use serde::{Deserialize, Serialize};
use wire::{Name, Rtype};
use zone::Node;

use crate::{Dnskey, Key, Time};

/// Two decades of monthly rollovers.
const MAX_KEYS: usize = 256;
const ALWAYS: Time = Time(0);

/// Oldest first. It is stored with the zone, in postcard's encoding.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KeyHistory(Vec<OwnKey>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct OwnKey {
    id: KeyId,
    /// From then on, no cache holds a DNSKEY set that lacks the key.
    cached_at: Time,
}

/// The first bytes of the digest in a key's DS, by which a CDS record can be matched too.
type KeyId = [u8; 4];

impl KeyHistory {
    /// Takes in the zone's keys, for a version that is to replace the one with the apex `served`.
    pub fn record(&mut self, zone: &Name, keys: &[Key], served: Option<Node<'_>>, now: Time) {
        let signed = served.filter(|apex| apex.signatures(Rtype::SOA).is_some());
        let served_set = signed.and_then(|apex| apex.rrset(Rtype::DNSKEY));
        for key in keys {
            let id = id_of_ds(&key.dnskey.ds(zone)).unwrap_or_default();
            let at = self.0.iter().position(|own| own.id == id).unwrap_or_else(|| {
                self.0.push(OwnKey { id, cached_at: ALWAYS });
                self.0.len() - 1
            });
            let is_new = |set: &zone::Rrset<'_>| {
                key.timing.state(now).is_published()
                    && set.rdatas().all(|rdata| rdata != key.dnskey.rdata())
            };
            match served_set {
                None => self.0[at].cached_at = ALWAYS,
                Some(set) if is_new(&set) => self.0[at].cached_at = now + set.ttl,
                Some(_) => {}
            }
        }
        self.0.drain(..self.0.len().saturating_sub(MAX_KEYS));
    }

    /// The latest `count` keys, for a zone that is no longer served.
    #[must_use]
    pub fn latest(&self, count: usize) -> Self {
        let latest = self.0.iter().skip(self.0.len().saturating_sub(count));
        Self(latest.map(|own| OwnKey { id: own.id, cached_at: ALWAYS }).collect())
    }

    pub(crate) fn cached_at(&self, zone: &Name, key: &Dnskey) -> Time {
        self.find(&key.ds(zone)).map_or(ALWAYS, |own| own.cached_at)
    }

    /// Whether the DNSKEY set at `apex` holds one of the keys.
    pub fn has_key_at(&self, apex: Node<'_>) -> bool {
        Dnskey::all_at(apex).iter().any(|key| self.has_ds(&key.ds(apex.owner)))
    }

    /// Whether this is the data of a DS for one of the keys.
    pub(crate) fn has_ds(&self, ds: &[u8]) -> bool {
        self.find(ds).is_some()
    }

    fn find(&self, ds: &[u8]) -> Option<&OwnKey> {
        self.0.iter().find(|own| Some(own.id) == id_of_ds(ds))
    }
}

/// The digest follows the tag, the algorithm and the digest type (RFC 4034 §5.1).
fn id_of_ds(ds: &[u8]) -> Option<KeyId> {
    ds.get(4..)?.first_chunk().copied()
}
