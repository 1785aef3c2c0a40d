//! Which DS records the parent, and the caches of its data, may hold.

use dnssec::{KeyId, KeyIds, Role, Time};
use serde::{Deserialize, Serialize};

use crate::states::{Fate, KeyState};
use crate::{Action, KeyStates, Rules};

/// What the DS records of most TLDs stay within, for a parent that has never been seen.
const ASSUMED_DS_TTL: u32 = 86_400;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Ds {
    /// Nobody tells us, so the times in the key files must allow for it.
    Unknown,
    Hidden,
    /// The parent may have it, or may add it at any time.
    Possible,
    Seen,
    /// The operator says that it is gone, but an old CDS set could still bring it back.
    Withdrawn,
    Expiring {
        since: Time,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Parent {
    /// The longest TTL seen on a DS set, and on a denial of one.
    ds_ttl: Option<u32>,
    denial_ttl: Option<u32>,
    pub(crate) has_only_other_ds: bool,
    /// Counts the requests.
    request: u32,
    pub(crate) requested_at: Option<Time>,
    is_command_due: bool,
}

/// What the parent is to hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DsRequest {
    pub number: u32,
    pub keys: KeyIds,
}

/// What all of the parent's servers have answered.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ParentView {
    /// Our keys whose DS every server has, and those whose DS any has.
    pub at_all: KeyIds,
    pub at_any: KeyIds,
    /// Whether any has a DS that matches none of our keys.
    pub has_other_ds: bool,
    pub ttl: u32,
    /// [`KeyStates::settled_request`], as it was before the servers were asked.
    pub after_request: Option<u32>,
    /// Who has answered.
    pub evidence: String,
}

impl Ds {
    pub(crate) fn may_be_cached(self) -> bool {
        !matches!(self, Self::Unknown | Self::Hidden)
    }

    pub(crate) fn may_be_served(self) -> bool {
        matches!(self, Self::Possible | Self::Seen | Self::Withdrawn)
    }
}

impl KeyStates {
    /// The number of the latest request, once no server or cache can show the parent an earlier one.
    pub fn settled_request(&self) -> Option<u32> {
        (!self.caches.has_old_cds()).then_some(self.parent.request)
    }

    /// What `ds-command` is still to be run for.
    pub fn unsent_request(&self) -> Option<DsRequest> {
        let keys = self.duties.ds.clone().filter(|_| self.parent.is_command_due)?;
        self.awaited_ds().next().map(|_| DsRequest { number: self.parent.request, keys })
    }

    pub fn record_sent_request(&mut self, number: u32, now: Time) {
        if number == self.parent.request && std::mem::take(&mut self.parent.is_command_due) {
            self.log(now, Action::DsCommand, None, "it exited with 0");
        }
    }

    pub fn observe_parent(&mut self, view: &ParentView, now: Time) {
        let is_empty = view.at_any.is_empty() && !view.has_other_ds;
        let ttl = if is_empty { &mut self.parent.denial_ttl } else { &mut self.parent.ds_ttl };
        *ttl = (*ttl).max(Some(view.ttl));
        self.parent.has_only_other_ds =
            !is_empty && view.at_any.is_disjoint(&self.duties.key_signers);
        let is_final = view.after_request == Some(self.parent.request)
            && match self.newest_requested() {
                Some(key) => view.at_all.contains(&key.id),
                None => is_empty && self.duties.ds.is_some(),
            };
        for (id, ds) in Vec::from_iter(self.keys.iter().map(|key| (key.id, key.ds))) {
            let next = match ds {
                _ if view.at_all.contains(&id) => Ds::Seen,
                Ds::Seen if view.at_any.contains(&id) => ds,
                _ if view.at_any.contains(&id) => Ds::Possible,
                _ if ds.may_be_served() && is_final && self.may_lose_ds(id) => {
                    Ds::Expiring { since: now }
                }
                Ds::Seen if self.is_requested(id) => Ds::Possible,
                _ => ds,
            };
            self.set_ds(id, next, &view.evidence, now);
        }
    }

    /// The keys whose DS the parent is still to add (true) or to remove (false).
    pub(crate) fn awaited_ds(&self) -> impl Iterator<Item = (KeyId, bool)> {
        self.keys.iter().filter_map(|key| match key.ds {
            Ds::Possible if self.is_requested(key.id) => Some((key.id, true)),
            Ds::Possible | Ds::Seen if !self.is_requested(key.id) => {
                (self.duties.ds.is_some() && key.fate != Fate::Wanted).then_some((key.id, false))
            }
            _ => None,
        })
    }

    /// The parent may be given a DS for a key from the moment that the key can be seen.
    pub(crate) fn assume_ds(&mut self) {
        let signers = &self.duties.key_signers;
        let has_entry_point =
            self.keys.iter().any(|key| key.role != Role::Zsk && signers.contains(&key.id));
        for key in self.keys.iter_mut().filter(|key| key.ds == Ds::Unknown) {
            if signers.contains(&key.id) && (key.role != Role::Zsk || !has_entry_point) {
                key.ds = Ds::Possible;
            } else if key.role == Role::Zsk {
                key.ds = Ds::Hidden;
            }
        }
    }

    /// Starts the wait for each DS that the operator has reported gone, once it cannot return.
    pub(crate) fn settle_withdrawn_ds(&mut self, now: Time) {
        let is_met = match self.newest_requested() {
            Some(key) => matches!(key.ds, Ds::Seen | Ds::Unknown),
            None => self.duties.ds.is_some(),
        };
        if !is_met || self.settled_request().is_none() {
            return;
        }
        for key in self.keys.iter_mut().filter(|key| key.ds == Ds::Withdrawn) {
            key.ds = Ds::Expiring { since: now };
        }
    }

    pub(crate) fn record_request(&mut self, now: Time) {
        let parent = &mut self.parent;
        (parent.request, parent.requested_at) = (parent.request.wrapping_add(1), Some(now));
        parent.is_command_due = true;
        let requested = self.duties.ds.clone().unwrap_or_default();
        // Once one DS is tracked, an untracked successor's would pass for being in every cache.
        let mut follows_tracked = false;
        for key in &mut self.keys {
            let stays = key.ds == Ds::Seen || (key.ds == Ds::Unknown && !follows_tracked);
            if requested.contains(&key.id) && !stays {
                key.ds = Ds::Possible;
            }
            follows_tracked |= key.ds.may_be_served();
        }
    }

    pub(crate) fn ds_ttl(&self, rules: &Rules) -> u32 {
        let known = self.parent.ds_ttl.max(rules.parent_ds_ttl);
        known.or(self.parent.denial_ttl).unwrap_or(ASSUMED_DS_TTL)
    }

    pub(crate) fn is_requested(&self, id: KeyId) -> bool {
        self.duties.ds.as_ref().is_some_and(|keys| keys.contains(&id))
    }

    pub(crate) fn set_ds(&mut self, id: KeyId, ds: Ds, evidence: &str, now: Time) {
        let Some(old) = self.key_mut(id).map(|key| std::mem::replace(&mut key.ds, ds)) else {
            return;
        };
        match (old, ds) {
            _ if old == ds => {}
            (_, Ds::Seen) => self.log(now, Action::DsSeen, Some(id), evidence),
            (Ds::Seen, _) | (_, Ds::Withdrawn | Ds::Expiring { .. }) => {
                self.log(now, Action::DsGone, Some(id), evidence);
            }
            _ => {}
        }
    }

    /// A parent that has this key's DS has dealt with every earlier request.
    fn newest_requested(&self) -> Option<&KeyState> {
        self.keys.iter().rfind(|key| self.is_requested(key.id))
    }

    /// A key that is wanted will be asked for, if it is not yet.
    fn may_lose_ds(&self, id: KeyId) -> bool {
        !self.is_requested(id) && self.key(id).is_some_and(|key| key.fate != Fate::Wanted)
    }
}
