//! Which keys a policy wants, and when one of them gets a successor.

use dnssec::{Duties, Key, KeyId, KeyIds, Role, State, Time};

use crate::policy::duration;
use crate::states::{Fate, KeyState};
use crate::{Action, KeyPolicy, KeyStates, Rules, Scheme, Situation};

/// Six overlapping rollovers of split keys. With more, the DNSKEY set would outgrow a datagram
/// for no good reason, so a further rollover waits for the earlier ones.
const MAX_KEYS: usize = 12;

/// Makes a key of the policy's algorithm, which may have to sign at once.
pub(crate) type Generate<'a> = &'a mut dyn FnMut(Role, bool) -> Option<KeyId>;

impl KeyStates {
    /// Puts the keys under a policy, or takes them out from under it.
    pub(crate) fn set_management(&mut self, policy: Option<&KeyPolicy>, now: Time) {
        if std::mem::replace(&mut self.is_managed, policy.is_some()) == policy.is_some() {
            return;
        }
        let Some(policy) = policy else {
            self.is_going_insecure = false;
            return self.keys.iter_mut().for_each(|key| key.is_compromised = false);
        };
        for key in &mut self.keys {
            // Flags cannot tell a CSK from a KSK.
            let signs_data = self.duties.data_signers.contains(&key.id);
            if key.role == Role::Ksk && signs_data && policy.scheme == Scheme::Csk {
                key.role = Role::Csk;
            }
        }
        for id in Vec::from_iter(self.keys.iter().map(|key| key.id)) {
            self.log(
                now,
                Action::Adopt,
                Some(id),
                format!("policy `{}` takes it over", policy.name),
            );
        }
    }

    /// Finds or makes a key for each role of the policy. Only once all are there do they supersede
    /// the others, so that a failure leaves no half of a new algorithm.
    pub(crate) fn provide_keys(
        &mut self,
        policy: &KeyPolicy,
        at: &Situation<'_>,
        generate: Generate<'_>,
    ) {
        let has_room = self.keys.len() + policy.scheme.roles().len() <= MAX_KEYS;
        let (mut wanted, mut added) = (KeyIds::new(), Vec::new());
        for &role in policy.scheme.roles() {
            let present = self.present_key(policy, role, at.keys);
            let reason = self.reason_for_successor(present, policy, role, at);
            let (key, action, reason) = match (self.offered_key(policy, role, at), present, reason)
            {
                (Some(key), ..) if has_room => (
                    KeyState { role, ..KeyState::of(key) },
                    Action::Adopt,
                    "it is new in the key folder".into(),
                ),
                (_, Some(key), reason) if reason.is_none() || !has_room => {
                    wanted.insert(key.id);
                    continue;
                }
                (_, _, Some(reason)) if has_room => {
                    let signs = |key: &KeyId| key.algorithm() == policy.algorithm;
                    let is_active =
                        role != Role::Zsk || !self.duties.data_signers.iter().any(signs);
                    let Some(id) = generate(role, is_active) else { return };
                    (KeyState::new(id, role, at.now), Action::Generate, reason)
                }
                _ => return,
            };
            wanted.insert(key.id);
            added.push((key, action, reason));
        }
        for (key, action, reason) in added {
            let id = key.id;
            self.keys.push(key);
            self.log(at.now, action, Some(id), reason);
        }
        for key in self.keys.iter_mut().filter(|key| !wanted.contains(&key.id)) {
            key.fate = Fate::Superseded;
        }
    }

    /// The duties once every rollover has ended.
    pub(crate) fn goal_of_policy(&self, files: &[Key], now: Time) -> Duties {
        let wanted = || self.keys.iter().filter(|key| key.fate != Fate::Superseded);
        let except =
            |role| KeyIds::from_iter(wanted().filter(|key| key.role != role).map(|key| key.id));
        let (mut key_signers, data_signers) = (except(Role::Zsk), except(Role::Ksk));
        if key_signers.is_empty() || data_signers.is_empty() {
            return self.duties.clone();
        }
        let ds = Some(key_signers.clone());
        // Resolvers need weeks to learn of a revocation (RFC 5011 §2.4.1), so its times count.
        let revoked =
            files.iter().filter(|key| key.is_revoked() && key.timing.state(now).is_published());
        key_signers.extend(revoked.map(|key| key.dnskey.id()));
        Duties { published: &key_signers | &data_signers, key_signers, data_signers, ds }
    }

    /// When the key's successor is published. A key that signs data must be in caches by the end.
    pub(crate) fn successor_due(&self, key: &KeyState, rules: &Rules) -> Option<Time> {
        let lifetime = Some(rules.policy.as_ref()?.lifetime(key.role)).filter(|&time| time > 0)?;
        let is_rolling =
            |other: &KeyState| other.fate == Fate::Superseded && other.role == key.role;
        if key.fate != Fate::Wanted || self.keys.iter().any(is_rolling) {
            return None;
        }
        let lead = rules.dnskey_ttl.saturating_add(rules.propagation_delay);
        Some(key.active_since? + lifetime - if key.role == Role::Ksk { 0 } else { lead })
    }

    /// The newest key that does the role's work as the policy asks.
    fn present_key(&self, policy: &KeyPolicy, role: Role, files: &[Key]) -> Option<&KeyState> {
        let fits = |key: &&KeyState| {
            (key.role, key.id.algorithm()) == (role, policy.algorithm)
                && key.fate != Fate::Superseded
                && !files.iter().any(|file| file.dnskey.id() == key.id && file.is_revoked())
        };
        self.keys.iter().filter(fits).max_by_key(|key| (key.fate == Fate::Wanted, key.created))
    }

    /// A key that somebody has put in the folder, or that a crash has left there unused.
    fn offered_key<'a>(
        &self,
        policy: &KeyPolicy,
        role: Role,
        at: &Situation<'a>,
    ) -> Option<&'a Key> {
        let newest = self.keys.iter().filter(|key| key.role == role).map(|key| key.created).max();
        let is_offered = |key: &&Key| {
            (key.role == role || (key.role, role) == (Role::Ksk, Role::Csk))
                && key.dnskey.algorithm() == policy.algorithm
                && matches!(key.timing.state(at.now), State::Published | State::Active)
                && Some(KeyState::of(key).created) > newest
                && (key.problem().is_none() && !key.is_revoked())
                && self.key(key.dnskey.id()).is_none()
                && !(at.was_published)(key)
        };
        at.keys.iter().filter(is_offered).max_by_key(|key| key.timing.created)
    }

    fn reason_for_successor(
        &self,
        present: Option<&KeyState>,
        policy: &KeyPolicy,
        role: Role,
        at: &Situation<'_>,
    ) -> Option<String> {
        let KeyPolicy { name, algorithm, .. } = policy;
        match present {
            None => Some(format!("policy `{name}` asks for a {role} of {algorithm}")),
            Some(key) if key.fate != Fate::Wanted => {
                Some(format!("key {} is to be replaced", key.id))
            }
            Some(key) if self.successor_due(key, at.rules)? <= at.now => Some(format!(
                "key {} nears the end of its {}",
                key.id,
                duration(policy.lifetime(role))
            )),
            Some(_) => None,
        }
    }
}
