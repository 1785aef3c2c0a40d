//! A zone's versions through the API: the list, the difference of two, and the way back.

use std::collections::HashSet;

use config::Token;
use snapshot::ZoneVersion;
use wire::ZoneName;
use wire::{Name, Record, Rtype, Serial};
use zone::{Changeset, ZoneRead};

use super::patch::ensure_records_may_change;
use super::read::HostedZone;
use super::{Caller, Changed};
use crate::alias::ADDRESS_TYPES;
use crate::commit::Action;
use crate::error::ZoneError;
use crate::manager::ZoneManager;
use crate::proposal::Proposal;
use crate::rollback::Version;

/// The reply is built in memory.
const MAX_DIFFERENCE: usize = 200_000;

/// What goes and comes, without the records that the API does not show.
fn difference(
    zone: &HostedZone,
    token: &Token,
    old: &ZoneVersion,
    new: &ZoneVersion,
) -> Result<Changeset, ZoneError> {
    let [old, new]: [Box<dyn ZoneRead>; 2] = [old, new].map(|version| -> Box<dyn ZoneRead> {
        match zone.is_signed_here() || zone.api().is_some_and(|it| !it.kind.is_secondary()) {
            true => Box::new(dnssec::without_dnssec(version)),
            false => Box::new(version),
        }
    });
    let too_large = || {
        ZoneError::refused(
            format!("the versions differ in over {MAX_DIFFERENCE} records"),
            "export each",
        )
    };
    let Changeset { mut removed, mut added } =
        Changeset::between_within(&&*old, &&*new, MAX_DIFFERENCE).ok_or_else(too_large)?;
    for (records, version) in [(&mut removed, old), (&mut added, new)] {
        let has_alias =
            |owner: &Name| version.node(owner).is_some_and(|node| node.view().has(Rtype::ALIAS));
        let is_address = |it: &&Record| ADDRESS_TYPES.contains(&it.rtype);
        let owners = HashSet::<_>::from_iter(records.iter().filter(is_address).map(|it| &it.owner));
        let aliases =
            HashSet::<_>::from_iter(owners.into_iter().filter(|it| has_alias(it)).cloned());
        let is_derived =
            |it: &Record| zone.is_derived(&it.owner, it.rtype, aliases.contains(&it.owner));
        records.retain(|it| token.covers_set(&zone.apex, &it.owner, it.rtype) && !is_derived(it));
    }
    Ok(Changeset { removed, added })
}

impl ZoneManager {
    /// Newest first.
    pub fn hosted_history(
        &self,
        token: &Token,
        apex: &ZoneName,
    ) -> Result<Vec<Version>, ZoneError> {
        self.hosted_settings(token, apex)?;
        let versions = self.history(apex)?;
        // The name may have passed to another account meanwhile.
        self.hosted_zone(token, apex).map(|_| versions)
    }

    /// By default `to` is the served version, and `from` the one before `to`.
    pub fn hosted_difference(
        &self,
        token: &Token,
        apex: &ZoneName,
        from: Option<Serial>,
        to: Option<Serial>,
    ) -> Result<Changeset, ZoneError> {
        self.hosted_zone(token, apex)?;
        let (history, zone) = (self.store.history(apex), self.hosted_zone(token, apex)?);
        let find = |serial| history.iter().rposition(|step| step.serial == serial);
        let to = to.map_or(history.len().checked_sub(1), find);
        let from = from.map_or(to.and_then(|it| it.checked_sub(1)), find);
        let version = |at: Option<usize>| {
            let version = at.map(|at| self.store.version_at(apex, history[at].sequence));
            version.transpose()?.flatten().ok_or(ZoneError::Missing("version in the history"))
        };
        let (old, new) = (version(from)?, version(to)?);
        difference(&zone, token, &old, &new)
    }

    /// Comments, disabled records and settings stay as they are.
    pub fn hosted_rollback(
        &self,
        caller: &Caller,
        apex: &ZoneName,
        serial: Option<Serial>,
        is_forced: bool,
    ) -> Result<Changed, ZoneError> {
        let (locked, zone) = self.lock_for(caller, apex)?;
        if !caller.token.sees_all_records() {
            return Err(ZoneError::forbidden(
                "a rollback needs a token for all of the zone's records",
            ));
        }
        ensure_records_may_change(&zone)?;
        if zone.api().is_none() && caller.token.has_scope() {
            return Err(ZoneError::forbidden(
                "only a token with no scope may undo a file's versions",
            ));
        }
        let (proposal, _) = self.propose_rollback(&locked, serial, is_forced)?;
        let proposal = Proposal { author: caller.author(), ..proposal };
        if caller.is_dry_run {
            let next = self.rehearse(&locked, proposal)?;
            let difference = difference(&zone, &caller.token, locked.version()?, &next)?;
            return Ok(Changed { etag: zone.etag(), difference: Some(difference) });
        }
        self.commit_locked(&locked, |_| Ok(Action::NewVersion(proposal)))?;
        caller.log(apex, "rolled back");
        let etag = self.hosted_zone(&caller.token, apex).map_or(0, |zone| zone.etag());
        Ok(Changed { etag, difference: None })
    }
}
