//! Takes every step towards the wanted duties that caches allow.

use std::sync::Arc;

use dnssec::{Bundle, Duties, Key, KeyId, KeyIds, KeySet, Presence, Role, State, Time};
use wire::Serial;

use crate::caches::{Cached, Stage};
use crate::emergency::Expiry;
use crate::gate::has_algorithm;
use crate::parent::Ds;
use crate::policy::duration;
use crate::states::{Fate, KeyState};
use crate::succession::Generate;
use crate::{Action, KeyStates, Rules};

#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub rules: &'a Rules,
    /// What the key folder holds.
    pub keys: &'a [Key],
    /// What an offline KSK has signed, in the order of their times.
    pub bundles: &'a [Arc<Bundle>],
    /// Whether the zone has ever published the key.
    pub was_published: &'a dyn Fn(&Key) -> bool,
    pub now: Time,
    /// When the clock was last set. A wait that began earlier begins again.
    pub clock_set_at: Time,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Advanced {
    pub has_new_duties: bool,
}

impl KeyStates {
    /// Starts the wait for all that a version up to `served` has replaced, if `has_followed` says
    /// that every watched server has that version's serial.
    pub fn observe_servers(
        &mut self,
        has_followed: impl Fn(Serial) -> bool,
        evidence: &str,
        now: Time,
    ) {
        let mut latest = None;
        for stage in self.caches.stages_mut() {
            if let Stage::Replaced { serial, .. } = *stage
                && has_followed(serial)
            {
                *stage = Stage::Expiring { since: now };
                latest = latest.filter(|&other| other > serial).or(Some(serial));
            }
        }
        if let Some(serial) = latest {
            self.log(now, Action::Propagated, None, format!("serial {serial}: {evidence}"));
        }
    }

    /// Has every wait begin again at the next [`KeyStates::advance`], whichever clock that goes by.
    pub fn suspend_waits(&mut self) {
        let since = Time(i64::MAX);
        for stage in self.caches.stages_mut().filter(|it| matches!(it, Stage::Expiring { .. })) {
            *stage = Stage::Expiring { since };
        }
        for key in self.keys.iter_mut().filter(|key| matches!(key.ds, Ds::Expiring { .. })) {
            key.ds = Ds::Expiring { since };
        }
    }

    pub fn advance(&mut self, at: &Situation<'_>, generate: Generate<'_>) -> Advanced {
        self.set_management(at.rules.policy.as_ref(), at.now);
        self.expire(at);
        self.settle_withdrawn_ds(at.now);
        if self.follows_bundles(at.rules) {
            return self.follow_bundles(at, false);
        }
        if let Some(policy) = at.rules.policy.as_ref().filter(|_| !self.wants_no_ds(at.rules)) {
            self.provide_keys(policy, at, generate);
        }
        let goal = self.goal(at);
        if !self.is_managed {
            self.follow_dates(&goal, at);
        }
        if self.is_managed || at.rules.has_parent {
            self.assume_ds();
        }
        let next = self.next_duties(&goal, at);
        let advanced = Advanced { has_new_duties: next != self.duties };
        self.set_duties(next, at);
        advanced
    }

    /// The same, but a zone without a policy follows its keys' times whatever caches hold.
    pub fn advance_by_force(&mut self, at: &Situation<'_>, generate: Generate<'_>) {
        self.advance(at, generate);
        if self.follows_bundles(at.rules) {
            self.follow_bundles(at, true);
        }
        let goal = Duties { ds: self.duties.ds.clone(), ..self.goal(at) };
        if !self.is_managed && goal != self.duties {
            self.log(at.now, Action::Force, None, "the keys' times are followed at once");
            self.set_duties(goal, at);
        }
    }

    pub(crate) fn wants_no_ds(&self, rules: &Rules) -> bool {
        rules.is_insecure() || self.is_going_insecure
    }

    pub(crate) fn goal(&self, at: &Situation<'_>) -> Duties {
        if self.wants_no_ds(at.rules) {
            return Duties::default();
        }
        match at.rules.policy {
            Some(_) if at.rules.has_offline_ksk() => self.goal_of_bundles(at),
            Some(_) => self.goal_of_policy(at.keys, at.now),
            None => {
                let mut goal = Duties::by_dates(at.keys, at.now);
                // The times of a key that an earlier policy has superseded do not say so yet.
                let is_wanted =
                    |id: &KeyId| self.key(*id).is_none_or(|key| key.fate != Fate::Superseded);
                goal.ds.iter_mut().for_each(|keys| keys.retain(is_wanted));
                goal.ds.take_if(|keys| keys.is_empty());
                let is_active = |key: &Key| key.timing.state(at.now) == State::Active;
                let has_begun = at.keys.iter().any(|key| {
                    key.timing.activated_from().is_some_and(|time| time <= at.now)
                        && !key.is_revoked()
                });
                let stays = !self.duties.published.is_empty() && !at.keys.iter().any(is_active);
                if stays || !has_begun { self.duties.clone() } else { goal }
            }
        }
    }

    /// Forgets what has left all caches.
    fn expire(&mut self, at: &Situation<'_>) {
        let Situation { rules, now, clock_set_at, .. } = *at;
        let restart = |since: Time| since.max(clock_set_at).min(now);
        let expiries = Vec::from_iter(self.expiries(rules).map(|(_, expiry)| expiry));
        let mut has_given_up = false;
        self.parent.requested_at = self.parent.requested_at.min(Some(now));
        for (stage, expiry) in self.caches.stages_mut().zip(&expiries) {
            match *stage {
                Stage::Expiring { since } => *stage = Stage::Expiring { since: restart(since) },
                Stage::Replaced { at, .. }
                    if expiry.end_of_grace(at).is_some_and(|end| end <= now) =>
                {
                    (*stage, has_given_up) = (Stage::Expiring { since: now }, true);
                }
                Stage::Replaced { serial, at } if at > now => {
                    *stage = Stage::Replaced { serial, at: now }
                }
                _ => {}
            }
        }
        if has_given_up {
            self.log(now, Action::Force, None, "the emergency does not wait for lagging servers");
        }
        let waited = |what: &str, since, Expiry { ttl, delay, .. }: Expiry| {
            let (ttl, delay) = (duration(ttl), duration(delay));
            format!("{what}: a TTL of {ttl} and a delay of {delay} since {since}")
        };
        let (of_key_sets, of_data) = expiries.split_at(self.caches.key_sets.len());
        let key_sets = remove_expired(&mut self.caches.key_sets, of_key_sets, now);
        let data = remove_expired(&mut self.caches.data, of_data, now);
        let mut without_ds = Vec::new();
        for key in &self.keys {
            if let Ds::Expiring { since } = key.ds {
                without_ds.push((key.id, restart(since), self.ds_expiry(key, rules)));
            }
        }
        for (what, ended) in
            [("an earlier DNSKEY set", key_sets), ("earlier signatures or unsigned data", data)]
        {
            if let Some((since, expiry)) = ended {
                self.log(now, Action::LeftCaches, None, waited(what, since, expiry));
            }
        }
        for (id, since, expiry) in without_ds {
            let has_ended = expiry.end(since) <= now;
            self.key_mut(id).into_iter().for_each(|key| {
                key.ds = if has_ended { Ds::Hidden } else { Ds::Expiring { since } }
            });
            if has_ended {
                self.log(now, Action::LeftCaches, Some(id), waited("its DS", since, expiry));
            }
        }
    }

    /// Without a policy, a key is on its way out when its times say so.
    fn follow_dates(&mut self, goal: &Duties, at: &Situation<'_>) {
        for key in self.keys.iter_mut().filter(|key| key.fate != Fate::Superseded) {
            let file = at.keys.iter().find(|file| file.dnskey.id() == key.id);
            let is_ending = !goal.published.contains(&key.id)
                || file.is_none_or(|file| {
                    file.timing.state(at.now) == State::Retired
                        || file.timing.sync_delete.is_some_and(|time| time <= at.now)
                        || file.state_file.is_some_and(|state| state.is_superseded)
                });
            key.fate = if is_ending { Fate::NeedsSuccessor } else { Fate::Wanted };
        }
    }

    fn next_duties(&self, goal: &Duties, at: &Situation<'_>) -> Duties {
        let mut next = self.duties.clone();
        if self.wants_no_ds(at.rules) {
            return self.next_duties_without_ds(at.rules);
        }
        let attempt = |next: &mut Duties, edit: &dyn Fn(&mut Duties)| {
            let mut candidate = next.clone();
            edit(&mut candidate);
            if candidate != *next && self.allows(&candidate, at.keys) {
                *next = candidate;
            }
        };
        let publish = |it: &mut Duties| {
            it.published.extend(&goal.published);
            it.key_signers.extend(&goal.key_signers);
            // Every published algorithm signs everything (RFC 4035 §2.2).
            let old = it.data_signers.clone();
            it.data_signers
                .extend(goal.data_signers.iter().filter(|&&key| !has_algorithm(&old, key)));
        };
        let can_sign = |key: &KeyId| {
            has_algorithm(&next.data_signers, *key) && has_algorithm(&next.key_signers, *key)
        };
        match !next.published.is_empty() && next.published.iter().all(can_sign) {
            true => attempt(&mut next, &publish),
            // There is no version to stay with.
            false => publish(&mut next),
        }
        for &like in &goal.data_signers {
            attempt(&mut next, &|it| self.hand_over_data(it, goal, like));
        }
        for &key in self.duties.published.difference(&goal.published) {
            if !has_algorithm(&goal.published, key) {
                attempt(&mut next, &|it| {
                    for keys in [&mut it.published, &mut it.key_signers, &mut it.data_signers] {
                        keys.retain(|other| other.algorithm != key.algorithm);
                    }
                });
            }
        }
        for &key in self.duties.key_signers.difference(&goal.key_signers) {
            attempt(&mut next, &|it| {
                if has_algorithm(&(&it.key_signers & &goal.key_signers), key) {
                    it.key_signers.remove(&key);
                }
            });
        }
        for &key in self.duties.published.difference(&goal.published) {
            attempt(&mut next, &|it| {
                if !it.signers().any(|it| it == key)
                    && !self.caches.data_signatures(key).is_served()
                {
                    it.published.remove(&key);
                }
            });
        }
        if goal.ds.as_ref().is_none_or(|keys| self.may_request(keys)) {
            attempt(&mut next, &|it| it.ds.clone_from(&goal.ds));
        }
        next
    }

    /// Lets the wanted keys of one algorithm sign data, as far as caches have them (RFC 7583 §3.2.1).
    pub(crate) fn hand_over_data(&self, duties: &mut Duties, goal: &Duties, like: KeyId) {
        let wanted = goal.data_signers.iter().filter(|key| key.algorithm == like.algorithm);
        let wanted =
            KeyIds::from_iter(wanted.filter(|key| duties.published.contains(key)).copied());
        let signed_sets = self.caches.key_sets.iter().filter(|it| !it.what.signers.is_empty());
        let is_cached =
            |key: &&KeyId| signed_sets.clone().all(|it| it.what.published.contains(key));
        let ready = KeyIds::from_iter(wanted.iter().filter(is_cached).copied());
        if !ready.is_empty() {
            duties.data_signers.retain(|key| key.algorithm != like.algorithm);
            duties.data_signers.extend(ready);
        } else if self.has_compromised(&duties.data_signers) {
            // With both signatures, the two waits of a rollover overlap (RFC 7583 §3.2.2).
            duties.data_signers.extend(wanted);
        }
    }

    /// The DS goes first, and all else once no cache has it (RFC 8078 §4).
    fn next_duties_without_ds(&self, rules: &Rules) -> Duties {
        // A DS that has been asked for could otherwise arrive after the parent showed none.
        let is_under_way = rules.has_parent && self.awaited_ds().any(|(_, is_added)| is_added);
        match self.keys.iter().any(|key| key.ds.may_be_cached()) || self.has_wrong_ds() {
            true if is_under_way => self.duties.clone(),
            true => Duties { ds: Some(KeyIds::new()), ..self.duties.clone() },
            false => Duties::default(),
        }
    }

    /// Whether all servers and caches have what a resolver needs with just these DS records
    /// (RFC 7344 §4.1).
    pub(crate) fn may_request(&self, keys: &KeyIds) -> bool {
        keys.iter().all(|&like| {
            let vouches = |&key: &KeyId| {
                key.algorithm == like.algorithm
                    && self.caches.key_signature(key) == Presence::Omnipresent
            };
            keys.iter().any(vouches)
                && self.caches.data.iter().all(|it| has_algorithm(&it.what, like))
        })
    }

    fn allows(&self, next: &Duties, files: &[Key]) -> bool {
        let Duties { published, key_signers, data_signers, ds } = next;
        let old = &self.duties;
        let changes_key_sets =
            (published, key_signers, ds) != (&old.published, &old.key_signers, &old.ds);
        let cannot_sign = |key: &Key| {
            let id = key.dnskey.id();
            key.problem().is_some()
                && ((changes_key_sets && key_signers.contains(&id)) || data_signers.contains(&id))
        };
        let set = KeySet { published: published.clone(), signers: key_signers.clone(), cds: None };
        let signers =
            Vec::from_iter((*data_signers != old.data_signers).then(|| data_signers.clone()));
        !data_signers.is_empty()
            && !files.iter().any(cannot_sign)
            && self.conflict(&set, &signers).is_none()
    }

    /// Takes the duties, and logs each step that leads to them.
    pub(crate) fn set_duties(&mut self, mut next: Duties, at: &Situation<'_>) {
        let now = at.now;
        if let Some(keys) = next.ds.as_mut().filter(|keys| !keys.is_empty()) {
            keys.retain(|key| next.published.contains(key));
            next.ds.take_if(|keys| keys.is_empty());
        }
        let old = std::mem::replace(&mut self.duties, next.clone());
        let unknown = at.keys.iter().filter(|key| next.published.contains(&key.dnskey.id()));
        for key in unknown.map(KeyState::of) {
            if self.key(key.id).is_none() {
                self.keys.push(key);
            }
        }
        let why = match &at.rules.policy {
            Some(policy) => format!("policy `{}` wants it", policy.name),
            None => "its times say so".into(),
        };
        let [old_ds, new_ds] = [&old.ds, &next.ds].map(|keys| keys.clone().unwrap_or_default());
        let first = |key: KeyId| !has_algorithm(&old.data_signers, key);
        for (action, keys) in [
            (Action::Publish, &next.published - &old.published),
            (Action::SignData, &next.data_signers - &old.data_signers),
            (Action::StopSigningData, &(&old.data_signers - &next.data_signers) & &next.published),
            (Action::RequestDs, &new_ds - &old_ds),
            (Action::RequestDsRemoval, &old_ds - &new_ds),
            (Action::StopSigningKeys, &(&old.key_signers - &next.key_signers) & &next.published),
            (Action::Remove, &old.published - &next.published),
        ] {
            for id in keys {
                let evidence = match action {
                    Action::SignData if first(id) => "it is the first of its algorithm",
                    Action::SignData if old.data_signers.is_subset(&next.data_signers) => {
                        "it signs beside the old key"
                    }
                    Action::SignData => "every cached DNSKEY set has it",
                    Action::StopSigningData => "its successor signs",
                    Action::RequestDs => {
                        "every server and cache has it, and signatures of its algorithm"
                    }
                    Action::RequestDsRemoval if self.wants_no_ds(at.rules) => {
                        "the zone goes insecure"
                    }
                    Action::RequestDsRemoval if !new_ds.is_empty() => {
                        "its successor's DS is asked for"
                    }
                    Action::StopSigningKeys | Action::Remove => "no cache needs it",
                    _ => &why,
                };
                self.log(now, action, Some(id), evidence);
            }
        }
        if next.ds != old.ds && next.ds.is_some() {
            if old_ds.is_empty() && new_ds.is_empty() {
                self.log(now, Action::RequestDsRemoval, None, "the zone goes insecure");
            }
            self.record_request(now);
        }
        if next.published.is_empty() && !old.published.is_empty() {
            self.log(now, Action::Unsign, None, "no cache has a DS");
        }
        // The request may date from before a key, if the zone has turned back in between.
        let asks_for_removal = next.ds.as_ref().is_some_and(KeyIds::is_empty)
            && (self.wants_no_ds(at.rules) || !old.ds.as_ref().is_some_and(KeyIds::is_empty));
        for key in &mut self.keys {
            let signers =
                if key.role == Role::Ksk { &next.key_signers } else { &next.data_signers };
            if signers.contains(&key.id) {
                key.active_since = Some(key.active_since.unwrap_or(now).min(now));
            }
            // After a request for removal, only a new key's DS shows that the parent has caught up.
            if asks_for_removal && key.ds.may_be_cached() {
                key.fate = key.fate.max(Fate::NeedsSuccessor);
            }
        }
        let is_managed = self.is_managed && !self.wants_no_ds(at.rules);
        self.keys.retain(|key| {
            next.published.contains(&key.id) || (is_managed && key.fate != Fate::Superseded)
        });
        if self.is_managed || at.rules.has_parent {
            self.assume_ds();
        }
    }
}

/// Gives the wait that has ended last.
fn remove_expired<T>(
    entries: &mut Vec<Cached<T>>,
    expiries: &[Expiry],
    now: Time,
) -> Option<(Time, Expiry)> {
    let (mut expiries, mut ended) = (expiries.iter(), Vec::new());
    entries.retain(|entry| match (entry.stage, expiries.next()) {
        (Stage::Expiring { since }, Some(&expiry)) if expiry.end(since) <= now => {
            ended.push((since, expiry));
            false
        }
        _ => true,
    });
    ended.into_iter().max_by_key(|&(since, expiry)| expiry.end(since))
}
