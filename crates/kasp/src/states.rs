//! All that is stored about a zone's keys. It is stored in postcard's encoding, in which the order
//! of fields and variants counts.

use dnssec::{Duties, Key, KeyId, Role, Time};
use serde::{Deserialize, Serialize};

use crate::caches::Caches;
use crate::parent::{Ds, Parent};
use crate::{Action, Step};

/// Bounds what is stored while the key log cannot be written.
const MAX_UNLOGGED_STEPS: usize = 256;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KeyStates {
    pub(crate) keys: Vec<KeyState>,
    pub(crate) duties: Duties,
    pub(crate) caches: Caches,
    pub(crate) parent: Parent,
    /// Whether a policy has taken the keys over.
    pub(crate) is_managed: bool,
    /// Whether the operator has ordered that, whatever the policy says.
    pub(crate) is_going_insecure: bool,
    steps_taken: u32,
    /// Stored with the version that enacts them, until they are in the key log.
    pub(crate) unlogged: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct KeyState {
    pub(crate) id: KeyId,
    pub(crate) role: Role,
    pub(crate) created: Time,
    /// What its lifetime counts from.
    pub(crate) active_since: Option<Time>,
    pub(crate) fate: Fate,
    /// Whether it is replaced in an emergency.
    pub(crate) is_compromised: bool,
    pub(crate) ds: Ds,
}

/// A key never goes back in this order. So a parent that shows the latest DS has dealt with every
/// earlier request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Fate {
    Wanted,
    NeedsSuccessor,
    Superseded,
}

impl KeyStates {
    pub fn duties(&self) -> &Duties {
        &self.duties
    }

    pub fn unlogged_steps(&self) -> &[Step] {
        &self.unlogged
    }

    pub fn forget_logged_steps(&mut self) {
        self.unlogged.clear();
    }

    /// Has the key log go on from where `earlier` left it.
    pub fn continue_log_of(&mut self, earlier: &Self) {
        let own = std::mem::replace(&mut self.unlogged, earlier.unlogged.clone());
        self.steps_taken = earlier.steps_taken;
        for Step { time, action, key, evidence, .. } in own {
            self.push_step(time, action, key, evidence);
        }
    }

    pub fn log(
        &mut self,
        time: Time,
        action: Action,
        key: Option<KeyId>,
        evidence: impl Into<String>,
    ) {
        let key = key.and_then(|id| Some((id, self.key(id)?.role)));
        self.push_step(time, action, key, evidence.into());
    }

    fn push_step(
        &mut self,
        time: Time,
        action: Action,
        key: Option<(KeyId, Role)>,
        evidence: String,
    ) {
        self.steps_taken = self.steps_taken.wrapping_add(1);
        self.unlogged.push(Step { number: self.steps_taken, time, action, key, evidence });
        self.unlogged.drain(..self.unlogged.len().saturating_sub(MAX_UNLOGGED_STEPS));
    }

    /// How many served RRsets are not yet signed by just the keys that now sign.
    pub fn rrsets_to_sign_anew(&self) -> u64 {
        let others = self.caches.data.iter().filter(|it| it.what != self.duties.data_signers);
        others.map(|it| it.rrsets().unsigned_abs()).sum()
    }

    pub fn is_going_insecure(&self) -> bool {
        self.is_going_insecure
    }

    /// Whether the parent has DS records, and none names a key that signs the DNSKEY set.
    pub fn has_wrong_ds(&self) -> bool {
        self.parent.has_only_other_ds
    }

    pub(crate) fn key(&self, id: KeyId) -> Option<&KeyState> {
        self.keys.iter().find(|key| key.id == id)
    }

    pub(crate) fn key_mut(&mut self, id: KeyId) -> Option<&mut KeyState> {
        self.keys.iter_mut().find(|key| key.id == id)
    }
}

impl KeyState {
    pub(crate) fn new(id: KeyId, role: Role, created: Time) -> Self {
        let (fate, ds) = (Fate::Wanted, Ds::Unknown);
        Self { id, role, created, active_since: None, fate, is_compromised: false, ds }
    }

    pub(crate) fn of(key: &Key) -> Self {
        let timing = key.timing;
        let created = timing.created.or(timing.publish).or(timing.activate).unwrap_or(Time(0));
        Self::new(key.dnskey.id(), key.role, created)
    }
}
