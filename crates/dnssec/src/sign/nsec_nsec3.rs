//! Makes NSEC and NSEC3 records, and updates their chain round the names that a change touches.

use std::collections::BTreeMap;

use wire::nsec3::Hash;
use wire::{Name, Rtype};

use super::Signer;
use super::rrsig::{Emit, RrsetSigner};
use crate::Error;
use crate::walk::hashed_owner;

impl RrsetSigner<'_> {
    /// Emits an NSEC record and its signatures.
    pub(super) fn nsec(
        &mut self,
        owner: &Name,
        next: &Name,
        bitmap: &[u8],
        emit: Emit<'_>,
    ) -> Result<(), Error> {
        // In lower case, validators agree on it whether or not they follow RFC 6840 §5.1.
        self.denial(owner, Rtype::NSEC, &[next.to_lowercase().as_bytes(), bitmap], emit)
    }

    /// Emits an NSEC3 record and its signatures.
    pub(super) fn nsec3(
        &mut self,
        hash: Hash,
        next: Hash,
        bitmap: &[u8],
        emit: Emit<'_>,
    ) -> Result<(), Error> {
        let Signer { policy, apex, .. } = self.job.signer;
        let mut head = Vec::new();
        policy.nsec3().inspect(|params| params.write(policy.nsec3_flags(), &mut head));
        self.denial(&hashed_owner(hash, apex), Rtype::NSEC3, &[&head, &[20], &next.0, bitmap], emit)
    }
}

/// An NSEC or NSEC3 record. They differ only in the key: a name, or a hash.
pub(super) struct ChainEntry<K> {
    pub(super) key: K,
    pub(super) next: K,
    pub(super) bitmap: Vec<u8>,
}

/// For each key, the bitmap that the chain should show there, or that it should have no link.
pub(super) type Wanted<K> = BTreeMap<K, Option<Vec<u8>>>;

/// The links to write: those wanted, and those whose successor may have changed.
///
/// `at` and `before` read the old chain. The result is `None` if that has no link at all.
pub(super) fn update_chain<K: Ord + Clone>(
    wanted: &Wanted<K>,
    at: impl Fn(&K) -> Option<ChainEntry<K>>,
    before: impl Fn(&K) -> Option<ChainEntry<K>>,
) -> Option<Vec<ChainEntry<K>>> {
    // Every new link points at a wanted key, or at the old successor of a link read here.
    // Those successors stand in `near` without a bitmap, and are not written.
    let mut near: BTreeMap<K, Option<Vec<u8>>> = BTreeMap::new();
    for (key, bitmap) in wanted {
        let old = at(key);
        if old.is_some() != bitmap.is_some() {
            let ChainEntry { key, next, bitmap } = before(key)?;
            near.insert(key, Some(bitmap));
            near.entry(next).or_default();
        }
        if let Some(old) = old {
            near.entry(old.next).or_default();
        }
    }
    for (key, bitmap) in wanted {
        match bitmap {
            Some(_) => near.insert(key.clone(), bitmap.clone()),
            None => near.remove(key),
        };
    }
    let successors = near.keys().cycle().skip(1);
    let links = near.iter().zip(successors).filter_map(|((key, bitmap), next)| {
        Some(ChainEntry { key: key.clone(), next: next.clone(), bitmap: bitmap.clone()? })
    });
    Some(links.collect())
}
