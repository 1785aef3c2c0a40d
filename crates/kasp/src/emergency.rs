//! Which waits an emergency shortens: only those for records that rest on a compromised key. A KSK
//! may stay for weeks until the parent acts, and other rollovers must keep their margins meanwhile.

use dnssec::{KeyId, KeyIds, KeySet, Role, Time};

use crate::caches::Stage;
use crate::gate::has_algorithm;
use crate::states::KeyState;
use crate::{KeyStates, Rules};

/// In an emergency, a server gets this many seconds at most to show a step.
const GRACE: u32 = 60;

/// How long a record may outlast its replacement.
#[derive(Clone, Copy)]
pub(crate) struct Expiry {
    pub(crate) ttl: u32,
    pub(crate) delay: u32,
    is_urgent: bool,
}

impl Expiry {
    fn new(ttl: u32, is_urgent: bool, rules: &Rules) -> Self {
        Self { ttl, delay: if is_urgent { 0 } else { rules.propagation_delay }, is_urgent }
    }

    /// When a wait that began at `since` is over. Both times are rounded down.
    pub(crate) fn end(self, since: Time) -> Time {
        since + self.ttl + self.delay + 1
    }

    /// When a step that was published `at` counts as seen, though some server may lack it.
    pub(crate) fn end_of_grace(self, at: Time) -> Option<Time> {
        self.is_urgent.then(|| at + self.ttl.min(GRACE) + 1)
    }
}

impl KeyStates {
    /// For every cached DNSKEY set, and then for all cached data.
    pub(crate) fn expiries(&self, rules: &Rules) -> impl Iterator<Item = (Stage, Expiry)> {
        let key_sets = self.caches.key_sets.iter();
        let key_sets = key_sets.map(|it| (it.stage, it.ttl, self.is_key_set_urgent(&it.what)));
        let data = self.caches.data.iter();
        let data = data.map(|it| (it.stage, it.ttl, self.is_data_urgent(&it.what)));
        key_sets.chain(data).map(|(stage, ttl, urgent)| (stage, Expiry::new(ttl, urgent, rules)))
    }

    pub(crate) fn ds_expiry(&self, key: &KeyState, rules: &Rules) -> Expiry {
        Expiry::new(self.ds_ttl(rules), key.is_compromised, rules)
    }

    /// Whether some served signatures are still to be taken from a compromised key.
    pub fn replaces_compromised_signatures(&self) -> bool {
        let mut old = self.caches.served_signers().filter(|it| **it != self.duties.data_signers);
        old.any(|keys| self.has_compromised(keys))
    }

    pub(crate) fn has_compromised(&self, keys: &KeyIds) -> bool {
        keys.iter().any(|&id| self.is_compromised(id))
    }

    fn is_compromised(&self, id: KeyId) -> bool {
        self.key(id).is_some_and(|key| key.is_compromised)
    }

    /// Such data is signed by compromised keys alone, or by one beside its successor.
    fn is_data_urgent(&self, signers: &KeyIds) -> bool {
        let (compromised, sound): (KeyIds, KeyIds) =
            signers.iter().partition(|&&id| self.is_compromised(id));
        compromised.iter().any(|&key| sound.is_empty() || has_algorithm(&sound, key))
    }

    fn is_key_set_urgent(&self, set: &KeySet) -> bool {
        self.has_only_compromised(&set.published, Role::Ksk)
            || self.has_only_compromised(&set.published, Role::Zsk)
            || set.cds.as_ref().is_some_and(|keys| self.has_compromised(keys))
    }

    fn has_only_compromised(&self, keys: &KeyIds, except: Role) -> bool {
        let known = |id: &KeyId| self.key(*id).filter(|key| key.role != except);
        let mut keys = keys.iter().filter_map(known).peekable();
        keys.peek().is_some() && keys.all(|key| key.is_compromised)
    }
}
