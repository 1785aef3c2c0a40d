//! How a zone's keys stand, and what their next step waits for.

use dnssec::{KeyId, Presence, Role, State, Time};
use wire::Serial;

use crate::caches::Stage;
use crate::parent::Ds;
use crate::states::{Fate, KeyState};
use crate::{KeyStates, PlannedStep, Situation};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// For every watched server to serve this serial, or a later one.
    Servers(Serial),
    /// For the zone to be signed with the new key.
    Signatures {
        rrsets: u64,
    },
    /// For earlier records to leave caches.
    Caches {
        until: Time,
    },
    DsAdded(KeyId),
    DsRemoved(KeyId),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outlook {
    pub next: Option<PlannedStep>,
    pub waits: Vec<Wait>,
    /// Since when a step has waited for a server, the parent or the operator.
    pub overdue_since: Option<Time>,
    /// When [`KeyStates::advance`] has work, unless something is seen sooner.
    pub due: Option<Time>,
    /// Since when the oldest version has been served that some server is not known to have.
    pub unconfirmed_since: Option<Time>,
    pub requested_at: Option<Time>,
    /// Whether a step depends on what the parent serves.
    pub needs_parent: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyReport {
    pub id: KeyId,
    pub role: Role,
    pub state: State,
    pub dnskey: Presence,
    /// Of the DNSKEY set for a KSK, and of the zone's data for any other key.
    pub signatures: Presence,
    /// Absent where it is not known.
    pub ds: Option<Presence>,
    /// Whether the parent should hold its DS now.
    pub is_ds_wanted: bool,
    /// Whether the parent has been asked to hold other DS records than this key's.
    pub is_ds_retired: bool,
}

impl KeyStates {
    pub fn outlook(&self, at: &Situation<'_>) -> Outlook {
        let is_rolling = self.goal(at) != self.duties;
        let unconfirmed_since = self.unconfirmed().map(|(_, since)| since).min();
        let has_old_ds =
            self.keys.iter().any(|key| key.fate != Fate::Wanted && key.ds.may_be_cached());
        let needs_parent = is_rolling && (has_old_ds || self.wants_no_ds(at.rules));
        let for_parent =
            self.parent.requested_at.filter(|_| needs_parent && self.awaited_ds().next().is_some());
        let mut waits = self.waits(at);
        waits.retain(|wait| is_rolling || matches!(wait, Wait::DsAdded(_) | Wait::DsRemoved(_)));
        Outlook {
            next: self.timeline(at, Time(i64::MAX), 1).into_iter().next(),
            waits,
            overdue_since: unconfirmed_since
                .filter(|_| is_rolling)
                .into_iter()
                .chain(for_parent)
                .min(),
            due: self.next_due(at),
            unconfirmed_since,
            requested_at: self.parent.requested_at,
            needs_parent,
        }
    }

    pub fn key_reports(&self) -> impl Iterator<Item = KeyReport> {
        self.keys.iter().map(|key| KeyReport {
            id: key.id,
            role: key.role,
            state: self.state_of(key),
            dnskey: self.caches.dnskey(key.id),
            signatures: match key.role {
                Role::Ksk => self.caches.key_signature(key.id),
                _ => self.caches.data_signatures(key.id),
            },
            ds: match key.ds {
                _ if key.role == Role::Zsk && !key.ds.may_be_cached() => None,
                Ds::Unknown => None,
                Ds::Hidden => Some(Presence::Hidden),
                Ds::Seen if key.fate == Fate::Wanted || self.is_requested(key.id) => {
                    Some(Presence::Omnipresent)
                }
                Ds::Possible if self.is_requested(key.id) => Some(Presence::Rumoured),
                Ds::Possible if key.fate == Fate::Wanted => Some(Presence::Hidden),
                _ => Some(Presence::Unretentive),
            },
            is_ds_wanted: self.is_requested(key.id) || self.keeps_earlier_ds(key),
            is_ds_retired: key.fate != Fate::Wanted
                && self.duties.ds.is_some()
                && !self.is_requested(key.id),
        })
    }

    /// Until our first request, the DS of a key that was taken over must stay.
    fn keeps_earlier_ds(&self, key: &KeyState) -> bool {
        self.duties.ds.is_none()
            && key.role != Role::Zsk
            && (key.fate != Fate::Wanted || key.ds == Ds::Seen)
            && key.ds != Ds::Hidden
            && self.may_request(&[key.id].into())
    }

    /// Differs after a version that gives the next step something else to wait for.
    pub fn progress(&self) -> impl PartialEq + use<> {
        (self.unconfirmed().collect::<Vec<_>>(), self.rrsets_to_sign_anew() == 0)
    }

    pub(crate) fn unconfirmed(&self) -> impl Iterator<Item = (Serial, Time)> {
        self.caches.stages().filter_map(|stage| match stage {
            Stage::Replaced { serial, at } => Some((serial, at)),
            _ => None,
        })
    }

    pub(crate) fn waits(&self, at: &Situation<'_>) -> Vec<Wait> {
        let latest =
            self.unconfirmed().map(|(serial, _)| serial).reduce(|a, b| if b > a { b } else { a });
        let rrsets = Some(self.rrsets_to_sign_anew()).filter(|&count| count > 0);
        let until = self.ends_of_waits(at).min();
        let ds = self.awaited_ds().map(|(key, is_added)| match is_added {
            true => Wait::DsAdded(key),
            false => Wait::DsRemoved(key),
        });
        (latest.map(Wait::Servers).into_iter())
            .chain(rrsets.map(|rrsets| Wait::Signatures { rrsets }))
            .chain(ds)
            .chain(until.map(|until| Wait::Caches { until }))
            .collect()
    }

    pub(crate) fn next_due(&self, at: &Situation<'_>) -> Option<Time> {
        let graces = self.expiries(at.rules).filter_map(|(stage, expiry)| match stage {
            Stage::Replaced { at, .. } => expiry.end_of_grace(at),
            _ => None,
        });
        let rolls = self.keys.iter().filter_map(|key| self.successor_due(key, at.rules));
        let rolls = rolls.filter(|_| !self.wants_no_ds(at.rules));
        let dates = at.keys.iter().filter_map(|key| key.timing.next_event(at.now));
        self.ends_of_waits(at)
            .chain(graces)
            .chain(rolls)
            .chain(dates)
            .chain(self.bundle_times(at))
            .filter(|&time| time > at.now)
            .min()
    }

    fn ends_of_waits(&self, at: &Situation<'_>) -> impl Iterator<Item = Time> {
        let cached = self.expiries(at.rules).filter_map(|(stage, expiry)| match stage {
            Stage::Expiring { since } => Some((since, expiry)),
            _ => None,
        });
        let ds = self.keys.iter().filter_map(|key| match key.ds {
            Ds::Expiring { since } => Some((since, self.ds_expiry(key, at.rules))),
            _ => None,
        });
        cached.chain(ds).map(|(since, expiry)| expiry.end(since.min(at.now)))
    }

    fn state_of(&self, key: &KeyState) -> State {
        let signs_keys = self.duties.key_signers.contains(&key.id)
            && (key.fate == Fate::Wanted || self.is_requested(key.id));
        match key.active_since {
            _ if !self.duties.published.contains(&key.id) => State::Waiting,
            _ if self.duties.data_signers.contains(&key.id) => State::Active,
            Some(_) if signs_keys => State::Active,
            Some(_) => State::Retired,
            None => State::Published,
        }
    }
}
