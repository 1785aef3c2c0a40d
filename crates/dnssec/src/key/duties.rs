//! What each key of a zone does in one version, and what the times in the key files ask for.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};
use wire::Rrsig;

use crate::{Algorithm, Dnskey, Key, Role, State, Time};

/// A key as RRSIG and DS records name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct KeyId {
    pub algorithm: u8,
    pub tag: u16,
}

pub type KeyIds = BTreeSet<KeyId>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Duties {
    pub published: KeyIds,
    /// The keys that sign DNSKEY, CDS and CDNSKEY.
    pub key_signers: KeyIds,
    pub data_signers: KeyIds,
    /// The keys for which the parent is asked to hold a DS. An empty set asks it to hold none
    /// (RFC 8078 §4).
    pub ds: Option<KeyIds>,
}

/// The last key that a DS can name is due to stop, and no other is scheduled to follow it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MissingSuccessor {
    pub key: KeyId,
    pub role: Role,
    pub ends: Time,
}

impl Duties {
    /// What the keys' times say, except that the last KSK or CSK never leaves: the parent's DS may
    /// name it.
    pub fn by_dates(keys: &[Key], now: Time) -> Self {
        let published = keys.iter().filter(|key| key.timing.state(now).is_published());
        let (revoked, mut usable): (Vec<&Key>, Vec<&Key>) =
            published.partition(|key| key.dnskey.is_revoked());
        if !usable.iter().any(|key| key.role != Role::Zsk) {
            let has_signed = |key: &&Key| {
                key.timing.state(now) == State::Deleted
                    && key.timing.activated_from().is_some_and(|time| time <= now)
            };
            usable
                .extend(entry_points(keys).filter(has_signed).max_by_key(|key| key.timing.delete));
        }
        // A revoked key signs the set that says so (RFC 5011 §2.1).
        let mut duties = Self { key_signers: ids(&revoked), ..Self::default() };
        duties.published = &ids(&usable) | &duties.key_signers;
        usable.sort_by_key(|key| key.dnskey.algorithm());
        for family in usable.chunk_by(|a, b| a.dnskey.algorithm() == b.dnskey.algorithm()) {
            duties.key_signers.extend(ids(&choose(family, Role::Ksk, now)));
            duties.data_signers.extend(ids(&choose(family, Role::Zsk, now)));
        }
        usable.retain(|key| key.role != Role::Zsk && key.timing.wants_ds(now));
        duties.ds = Some(ids(&usable)).filter(|keys| !keys.is_empty());
        duties
    }

    pub fn signers(&self) -> impl Iterator<Item = KeyId> {
        self.key_signers.union(&self.data_signers).copied()
    }
}

impl MissingSuccessor {
    pub fn among(keys: &[Key]) -> Option<Self> {
        let end = |key: &Key| key.timing.inactive.into_iter().chain(key.timing.delete).min();
        let signing = entry_points(keys).filter(|key| key.timing.activated_from().is_some());
        let last = signing.max_by_key(|key| end(key).unwrap_or(Time(i64::MAX)))?;
        Some(Self { key: last.dnskey.id(), role: last.role, ends: end(last)? })
    }
}

impl fmt::Display for MissingSuccessor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { key, role, ends } = self;
        write!(
            f,
            "{role} {key} is set to stop at {ends} and has no successor, so it stays and signs; \
             make one with `zonecast key generate --role {role}`, or clear its times with \
             `zonecast key set`"
        )
    }
}

impl KeyId {
    pub fn of_rrsig(rrsig: &Rrsig<'_>) -> Self {
        Self { algorithm: rrsig.algorithm, tag: rrsig.key_tag }
    }

    /// The key that the data of a DS or CDS record names (RFC 4034 §5.1).
    pub fn of_ds(rdata: &[u8]) -> Option<Self> {
        let &[high, low, algorithm] = rdata.first_chunk()?;
        Some(Self { algorithm, tag: u16::from_be_bytes([high, low]) })
    }

    pub fn algorithm(self) -> Algorithm {
        Algorithm(self.algorithm)
    }
}

impl fmt::Display for KeyId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.tag.fmt(f)
    }
}

impl Dnskey {
    pub fn id(&self) -> KeyId {
        KeyId { algorithm: self.algorithm().0, tag: self.tag() }
    }
}

fn entry_points(keys: &[Key]) -> impl Iterator<Item = &Key> {
    keys.iter().filter(|key| key.role != Role::Zsk && !key.dnskey.is_revoked())
}

fn ids(keys: &[&Key]) -> KeyIds {
    keys.iter().map(|key| key.dnskey.id()).collect()
}

/// The keys among the published ones of an algorithm that do the work of `role`.
///
/// Every published algorithm must sign everything (RFC 4035 §2.2). So where no key of the role
/// is active, another active key stands in, and failing that, one that is only published.
pub(crate) fn choose<'a>(family: &[&'a Key], role: Role, now: Time) -> Vec<&'a Key> {
    let rank = |key: &Key| {
        let is_active = key.timing.state(now) == State::Active;
        let fits = key.role == role || key.role == Role::Csk;
        // Only a key with a DS can vouch for the others, so there the role counts first.
        if role == Role::Ksk { (fits, is_active) } else { (is_active, fits) }
    };
    let best = family.iter().map(|key| rank(key)).max();
    family.iter().copied().filter(|key| Some(rank(key)) == best).collect()
}
