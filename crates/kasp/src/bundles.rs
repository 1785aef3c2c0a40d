//! The steps of a zone whose KSK is offline. Its key sets can only be those of a signed bundle, so
//! the choices left are when to enter the next bundle, and which of its ZSKs signs.

use std::sync::Arc;

use dnssec::{Bundle, Duties, KeyIds, KeySet, Role, Time, choose_zsks};

use crate::gate::has_algorithm;
use crate::states::{Fate, KeyState};
use crate::{Action, Advanced, Conflict, KeyStates, Rules, Situation};

/// A bundle whose time has come, and which is not safe yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DelayedBundle {
    pub start: Time,
    pub conflict: Conflict,
    /// When it is entered regardless.
    pub deadline: Time,
}

impl KeyStates {
    /// A zone that is going insecure needs its KSK, to sign the request for that.
    pub fn follows_bundles(&self, rules: &Rules) -> bool {
        rules.has_offline_ksk() && !self.wants_no_ds(rules)
    }

    /// The newest bundle with the keys that are published now. While the CDS set of that one is
    /// premature, an earlier one serves for as long as it can.
    pub fn held_bundle<'a>(
        &self,
        bundles: &'a [Arc<Bundle>],
        rules: &Rules,
        now: Time,
    ) -> Option<&'a Arc<Bundle>> {
        let fitting = || bundles.iter().filter(|it| it.start <= now && self.has_keys_of(it));
        let newest = fitting().max_by_key(|it| it.is_valid(now))?;
        let has_our_cds = |it: &&Arc<Bundle>| {
            it.keys.cds.is_some() && it.keys.cds == self.duties.ds && now < deadline(it, rules)
        };
        let earlier = fitting().rfind(has_our_cds).filter(|_| newest.keys.cds.is_some());
        earlier.or(Some(newest))
    }

    /// Whether the next bundle must be entered now, safe or not: some resolvers may then reject
    /// the zone, but all of them reject expired signatures.
    pub fn must_leave_bundle(&self, bundles: &[Arc<Bundle>], rules: &Rules, now: Time) -> bool {
        self.end_of_hold(bundles, rules, now).is_some_and(|end| end <= now)
            && !self.later_bundles(bundles, rules, now).is_empty()
    }

    pub fn delayed_bundle(&self, at: &Situation<'_>) -> Option<DelayedBundle> {
        let next = *self.later_bundles(at.bundles, at.rules, at.now).first()?;
        Some(DelayedBundle {
            start: next.start,
            conflict: self.conflict_of(&self.duties_in(next, at))?,
            deadline: self.end_of_hold(at.bundles, at.rules, at.now)?,
        })
    }

    /// With `is_forced`, the bundle that is due is entered whatever caches hold.
    pub(crate) fn follow_bundles(&mut self, at: &Situation<'_>, is_forced: bool) -> Advanced {
        let Situation { bundles, rules, now, .. } = *at;
        self.assume_ds();
        let later = self.later_bundles(bundles, rules, now);
        let is_safe = |it: &&&Bundle| self.conflict_of(&self.duties_in(it, at)).is_none();
        let has_no_choice = is_forced || self.held_bundle(bundles, rules, now).is_none();
        let entered = match later.iter().rfind(is_safe) {
            _ if has_no_choice => later.last(),
            None if self.must_leave_bundle(bundles, rules, now) => later.first(),
            safe => safe,
        };
        let mut next = entered.map_or_else(|| self.duties.clone(), |it| self.duties_in(it, at));
        if let Some(bundle) = entered {
            self.enter(bundle, &next, is_forced, now);
        }
        let goal = self.goal_of_bundles(at);
        let wanted = due_bundle(at).map(|due| choose_zsks(at.keys, &next.published, due, now));
        let wanted = Duties { data_signers: wanted.unwrap_or_default(), ..Duties::default() };
        let can_sign =
            |id| at.keys.iter().any(|key| key.dnskey.id() == id && key.problem().is_none());
        for &like in wanted.data_signers.iter().filter(|&&id| can_sign(id)) {
            let mut candidate = next.clone();
            self.hand_over_data(&mut candidate, &wanted, like);
            if self.conflict_of(&candidate).is_none() {
                next = candidate;
            }
        }
        // The parent is asked as the due bundle says, since that may be what the bundle waits for.
        let is_ready = |keys: &KeyIds| keys.is_subset(&next.published) && self.may_request(keys);
        if goal.ds.as_ref().is_some_and(is_ready) {
            next.ds.clone_from(&goal.ds);
        }
        self.set_fates(at);
        let before = self.duties.clone();
        self.set_duties(next, at);
        self.keys.retain(|key| self.duties.published.contains(&key.id));
        Advanced { has_new_duties: self.duties != before }
    }

    /// The duties once the zone has caught up with the bundle that is due.
    pub(crate) fn goal_of_bundles(&self, at: &Situation<'_>) -> Duties {
        let Some(due) = due_bundle(at) else { return self.duties.clone() };
        let KeySet { published, signers, .. } = due.keys.clone();
        let zsks = choose_zsks(at.keys, &published, due, at.now);
        Duties {
            data_signers: if zsks.is_empty() { self.duties.data_signers.clone() } else { zsks },
            ds: Some(self.wanted_ds(due, at)),
            key_signers: signers,
            published,
        }
    }

    /// When a bundle with other keys begins, and when the held one must be left.
    pub(crate) fn bundle_times(&self, at: &Situation<'_>) -> impl Iterator<Item = Time> {
        let pairs = at.bundles.iter().zip(at.bundles.iter().skip(1));
        let changes = pairs.filter(|(old, new)| old.keys != new.keys).map(|(_, new)| new.start);
        let is_delayed = !self.later_bundles(at.bundles, at.rules, at.now).is_empty();
        let end = self.end_of_hold(at.bundles, at.rules, at.now).filter(|_| is_delayed);
        changes.chain(at.bundles.first().map(|it| it.start)).chain(end)
    }

    fn has_keys_of(&self, bundle: &Bundle) -> bool {
        (&bundle.keys.published, &bundle.keys.signers)
            == (&self.duties.published, &self.duties.key_signers)
    }

    fn end_of_hold(&self, bundles: &[Arc<Bundle>], rules: &Rules, now: Time) -> Option<Time> {
        let fitting = bundles.iter().filter(|it| it.start <= now && self.has_keys_of(it));
        fitting.map(|it| deadline(it, rules)).max()
    }

    /// The bundles that have begun since the held one, oldest first, and are still worth entering.
    fn later_bundles<'a>(
        &self,
        bundles: &'a [Arc<Bundle>],
        rules: &Rules,
        now: Time,
    ) -> Vec<&'a Bundle> {
        let valid = bundles.iter().rev().filter(|it| it.is_valid(now));
        let later = valid.take_while(|it| !self.has_keys_of(it)).enumerate();
        let lasting = later.filter(|(newer, it)| *newer == 0 || now < deadline(it, rules));
        let mut later = Vec::from_iter(lasting.map(|(_, it)| &**it));
        later.reverse();
        later
    }

    /// The keys that sign data go on, as far as the bundle has them.
    fn duties_in(&self, bundle: &Bundle, at: &Situation<'_>) -> Duties {
        let KeySet { published, signers, .. } = bundle.keys.clone();
        let staying = &self.duties.data_signers & &published;
        let mut data_signers = choose_zsks(at.keys, &published, bundle, at.now);
        data_signers.retain(|&key| !has_algorithm(&staying, key));
        data_signers.extend(staying);
        Duties { published, key_signers: signers, data_signers, ds: self.duties.ds.clone() }
    }

    fn conflict_of(&self, next: &Duties) -> Option<Conflict> {
        let Duties { published, key_signers, data_signers, .. } = next.clone();
        let signers = (data_signers != self.duties.data_signers).then_some(data_signers);
        self.conflict(&KeySet { published, signers: key_signers, cds: None }, signers.as_slice())
    }

    fn enter(&mut self, bundle: &Bundle, next: &Duties, is_forced: bool, now: Time) {
        let start = bundle.start;
        match self.conflict_of(next) {
            Some(conflict) => {
                let why = if is_forced { "ordered" } else { "the one before expires" };
                let evidence =
                    format!("the bundle of {start} is entered ({why}), though {conflict}");
                self.log(now, Action::Force, None, evidence);
            }
            None => {
                let evidence = format!("the bundle of {start} is due, and fits what caches hold");
                self.log(now, Action::Bundle, None, evidence);
            }
        }
        for key in bundle.ksks() {
            if self.key(key.id()).is_none() {
                self.keys.push(KeyState::new(key.id(), Role::Ksk, start));
            }
        }
    }

    /// The keys of the bundle's CDS set. Without one, its newest signer of those that stay.
    fn wanted_ds(&self, bundle: &Bundle, at: &Situation<'_>) -> KeyIds {
        bundle.keys.cds.clone().unwrap_or_else(|| {
            let rank = |id: &_| {
                let stays = at.bundles.last().is_some_and(|it| it.keys.signers.contains(id));
                (stays, self.key(*id).map_or(bundle.start, |key| key.created))
            };
            let best = bundle.keys.signers.iter().map(rank).max();
            bundle.keys.signers.iter().filter(|id| Some(rank(id)) == best).copied().collect()
        })
    }

    /// A KSK is on its way out once no bundle from the due one on asks for its DS.
    fn set_fates(&mut self, at: &Situation<'_>) {
        let Some((due, last)) = due_bundle(at).zip(at.bundles.last()) else { return };
        let coming = at.bundles.iter().filter(|it| it.start > at.now).map(|it| &**it);
        let wanted = KeyIds::from_iter(coming.chain([due]).flat_map(|it| self.wanted_ds(it, at)));
        let requested = self.duties.ds.clone().unwrap_or_default();
        for key in &mut self.keys {
            let is_last = last.keys.published.contains(&key.id);
            let is_leaving = match key.role {
                Role::Zsk => !due.keys.published.contains(&key.id),
                _ if wanted.contains(&key.id) => false,
                _ => !is_last || key.fate != Fate::Wanted || requested.contains(&key.id),
            };
            key.fate = if is_leaving { Fate::Superseded } else { Fate::Wanted };
        }
    }
}

fn due_bundle<'a>(at: &Situation<'a>) -> Option<&'a Bundle> {
    at.bundles.iter().rfind(|it| it.is_valid(at.now)).map(|it| &**it)
}

/// The last moment at which a successor still reaches servers and caches before `bundle` expires.
fn deadline(bundle: &Bundle, rules: &Rules) -> Time {
    bundle.expires - bundle.ttl - rules.propagation_delay - 1
}
