//! What an operator can order, or tell us of the parent.

use dnssec::{KeyId, KeyIds, Role, Time};

use crate::parent::Ds;
use crate::states::Fate;
use crate::{Action, KeyStates, Rules, Scheme};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum OrderError {
    #[error(
        "the zone has no policy; give its dnssec table one, or set the keys' times with `zonecast key set`"
    )]
    NoPolicy,
    #[error("the zone is going insecure; `zonecast ctl resign`, or a policy with keys, ends that")]
    Insecure,
    #[error("the zone's policy has no {0}; roll {1}")]
    NoSuchRole(Role, &'static str),
    #[error(
        "the {0}'s last rollover is still under way; `zonecast ctl zonestatus` says what it waits for"
    )]
    UnderWay(Role),
    #[error("the zone publishes no KSK or CSK with the tag {0}; `zonecast ctl ds` lists them")]
    NoSuchKey(u16),
    #[error(
        "the parent can still read the CDS of key {0} from a server or a cache, and add its DS; look again once `zonecast ctl zonestatus` waits for neither"
    )]
    CdsStillCached(u16),
    #[error(
        "the KSK is offline, so a new ZSK needs its signature; run `zonecast key ksr --new-zsk`, have the request signed, and run `zonecast key import-skr`"
    )]
    OfflineZsk,
    #[error(
        "the KSK is offline; on its machine, make a successor with `zonecast key generate --role ksk`, end the old one with `zonecast key set`, and sign a new request"
    )]
    OfflineKsk,
}

impl KeyStates {
    /// Has the next [`KeyStates::advance`] replace the key of a role. Gives the keys that will go.
    pub fn order_rollover(
        &mut self,
        role: Role,
        is_emergency: bool,
        rules: &Rules,
        now: Time,
    ) -> Result<KeyIds, OrderError> {
        let policy = rules.policy.as_ref().ok_or(OrderError::NoPolicy)?;
        self.set_management(Some(policy), now);
        if self.wants_no_ds(rules) {
            return Err(OrderError::Insecure);
        }
        if policy.has_offline_ksk {
            return Err(if role == Role::Zsk {
                OrderError::OfflineZsk
            } else {
                OrderError::OfflineKsk
            });
        }
        // During a change of scheme, the keys of the old one can be compromised too.
        let is_old_role = is_emergency && self.keys.iter().any(|key| key.role == role);
        if !policy.scheme.roles().contains(&role) && !is_old_role {
            let roles = if policy.scheme == Scheme::Csk { "its csk" } else { "its ksk or its zsk" };
            return Err(OrderError::NoSuchRole(role, roles));
        }
        let is_in_use = |id| match role {
            Role::Zsk => self.duties.data_signers.contains(&id),
            _ => self.is_requested(id) || self.key(id).is_some_and(|key| key.ds.may_be_served()),
        };
        let of_role = || self.keys.iter().filter(|key| key.role == role);
        if !is_emergency && of_role().any(|key| key.fate != Fate::Wanted && is_in_use(key.id)) {
            return Err(OrderError::UnderWay(role));
        }
        let ids = KeyIds::from_iter(
            of_role().filter(|key| is_emergency || key.fate == Fate::Wanted).map(|key| key.id),
        );
        for key in self.keys.iter_mut().filter(|key| ids.contains(&key.id)) {
            key.fate = key.fate.max(Fate::NeedsSuccessor);
            key.is_compromised |= is_emergency;
        }
        let evidence = if is_emergency { "ordered, as an emergency" } else { "ordered" };
        ids.iter().for_each(|&id| self.log(now, Action::Rollover, Some(id), evidence));
        Ok(ids)
    }

    pub fn order_insecure(&mut self, is_wanted: bool, now: Time) {
        if std::mem::replace(&mut self.is_going_insecure, is_wanted) != is_wanted {
            self.log(
                now,
                if is_wanted { Action::GoInsecure } else { Action::StaySecure },
                None,
                "ordered",
            );
        }
    }

    /// Takes the operator's word for what the parent serves.
    pub fn report_ds(
        &mut self,
        tag: u16,
        is_gone: bool,
        rules: &Rules,
        now: Time,
    ) -> Result<KeyId, OrderError> {
        let has_ds = |id: &&KeyId| id.tag == tag;
        let id = *self.duties.key_signers.iter().find(has_ds).ok_or(OrderError::NoSuchKey(tag))?;
        let old = self.key(id).ok_or(OrderError::NoSuchKey(tag))?;
        let stays = self.is_managed && old.fate == Fate::Wanted && !self.wants_no_ds(rules);
        let is_removal = self.duties.ds.as_ref().is_some_and(KeyIds::is_empty);
        let ds = match old.ds {
            _ if !is_gone => Ds::Seen,
            // It is asked for, so it may be back at any time.
            _ if stays
                || (self.is_managed && self.is_requested(id) && !self.wants_no_ds(rules)) =>
            {
                Ds::Possible
            }
            Ds::Hidden | Ds::Expiring { .. } => old.ds,
            // An absent DS that was never seen does not show that the parent has read our latest CDS.
            Ds::Possible if is_removal && self.caches.has_cds_of(id) => {
                return Err(OrderError::CdsStillCached(tag));
            }
            _ => Ds::Withdrawn,
        };
        self.parent.has_only_other_ds &= is_gone;
        self.set_ds(id, ds, "`ds-seen`", now);
        Ok(id)
    }

    /// Takes all signing from keys that can no longer do it.
    pub fn relieve(&mut self, keys: &KeyIds, now: Time) {
        let Self { duties, .. } = self;
        let relieved = Vec::from_iter(duties.signers().filter(|key| keys.contains(key)));
        duties.key_signers.retain(|key| !keys.contains(key));
        duties.data_signers.retain(|key| !keys.contains(key));
        for id in relieved {
            self.key_mut(id).into_iter().for_each(|key| key.fate = Fate::Superseded);
            self.log(
                now,
                Action::Force,
                Some(id),
                "it cannot sign, and the zone goes on without it",
            );
        }
    }

    /// The same, and they leave the DNSKEY set at once.
    pub fn give_up(&mut self, keys: &KeyIds, now: Time) {
        self.relieve(keys, now);
        keys.iter().for_each(|&id| self.log(now, Action::Remove, Some(id), "it is lost"));
        self.duties.published.retain(|key| !keys.contains(key));
        self.duties.ds.take_if(|requested| !requested.is_disjoint(keys));
        self.keys.retain(|key| !keys.contains(&key.id));
    }
}
