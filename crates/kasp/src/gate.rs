//! Would a resolver that has cached anything we served, and any DS that the parent may have,
//! accept this version?

use dnssec::{KeyId, KeyIds, KeySet, Role, Survey, Time};
use wire::Serial;

use crate::KeyStates;
use crate::parent::Ds;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Conflict {
    #[error("key {0} would sign, and resolvers may have a DNSKEY set without it")]
    UncachedSigner(KeyId),
    #[error("key {0} would leave the DNSKEY set, and resolvers may have its signatures")]
    CachedSignatures(KeyId),
    #[error("key {0} or its algorithm would stop signing, and resolvers may have its DS")]
    CachedDs(KeyId),
    #[error("key {0} would stop signing the DNSKEY set, and resolvers may lack its successor")]
    UncachedSuccessor(KeyId),
}

impl KeyStates {
    /// Takes in a finished version, and gives what speaks against serving it.
    pub fn admit(&mut self, survey: &Survey, serial: Serial, now: Time) -> Option<Conflict> {
        let mut caches = self.caches.clone();
        let new_signers = caches.record(survey, serial, now);
        let conflict = self.conflict(&survey.key_set, &new_signers);
        self.caches = caches;
        conflict
    }

    /// Judges a version with this key set, in which some data is newly signed by each of `signers`.
    ///
    /// A fault that the served version has too does not count, so that it can be mended.
    pub(crate) fn conflict(&self, set: &KeySet, signers: &[KeyIds]) -> Option<Conflict> {
        let served = self.caches.served_key_set().filter(|it| !it.signers.is_empty())?;
        if set == served && signers.is_empty() {
            return None;
        }
        let with_ds = self.keys.iter().filter(|key| served.signers.contains(&key.id));
        if set.signers.is_empty() {
            return with_ds
                .filter(|key| key.ds != Ds::Hidden)
                .map(|key| Conflict::CachedDs(key.id))
                .next();
        }
        let cached_sets = self.caches.key_sets.iter().map(|it| &it.what);
        let cached_sets = cached_sets.filter(|it| !it.signers.is_empty());
        for signers in signers {
            if let Some(key) = cached_sets.clone().chain([set]).find_map(|it| lacks(it, signers)) {
                return Some(Conflict::UncachedSigner(key));
            }
        }
        let cached_data = self.caches.data.iter().map(|it| &it.what);
        let mut valid_data = cached_data.filter(|signers| lacks(served, signers).is_none());
        if let Some(key) = valid_data.find_map(|signers| lacks(set, signers)) {
            return Some(Conflict::CachedSignatures(key));
        }
        let loses = |key: KeyId| {
            !set.signers.contains(&key) || signers.iter().any(|it| !has_algorithm(it, key))
        };
        if let Some(key) = with_ds.clone().find(|key| key.ds.may_be_cached() && loses(key.id)) {
            return Some(Conflict::CachedDs(key.id));
        }
        // Whichever DS the parent has, some key must lead from every cached set to the new one.
        let links =
            with_ds.filter(|key| cached_sets.clone().all(|it| it.signers.contains(&key.id)));
        let has_entry_point = links.clone().any(|key| key.role != Role::Zsk);
        let mut links = links.filter(|key| key.role != Role::Zsk || !has_entry_point);
        let first = links.clone().next()?;
        links
            .all(|key| !set.signers.contains(&key.id))
            .then_some(Conflict::UncachedSuccessor(first.id))
    }
}

/// A key of `signers` that a resolver needs, and `set` does not have. Some resolvers want a good
/// signature of each algorithm that both have (RFC 6840 §5.11).
fn lacks(set: &KeySet, signers: &KeyIds) -> Option<KeyId> {
    let usable = &set.published & signers;
    signers.iter().copied().find(|&key| {
        !has_algorithm(&usable, key) && (usable.is_empty() || has_algorithm(&set.published, key))
    })
}

pub(crate) fn has_algorithm(keys: &KeyIds, like: KeyId) -> bool {
    keys.iter().any(|key| key.algorithm == like.algorithm)
}
