//! A PATCH: one changeset on the path of an UPDATE, with its comments and disabled records.

use config::{UpdateRule, ZoneSettings};
use wire::ZoneName;
use wire::{Name, Rtype};

use super::edit::{EditedSets, SetEdit};
use super::{Caller, Changed, HostedZone};
use crate::api_zone::ZoneKind;
use crate::commit::Action;
use crate::error::ZoneError;
use crate::manager::ZoneManager;
use crate::proposal::{Cause, Proposal, Revision};

impl ZoneManager {
    /// Applies all of `edits` or none. It returns once they are synced and served.
    pub fn patch_zone(
        &self,
        caller: &Caller,
        apex: &ZoneName,
        edits: Vec<SetEdit>,
    ) -> Result<Changed, ZoneError> {
        let (locked, zone) = self.lock_for(caller, apex)?;
        ensure_records_may_change(&zone)?;
        locked.version()?;
        edits.iter().try_for_each(|edit| check_access(caller, &zone, edit))?;
        let content = zone.into_content(caller.token.clone());
        let sets = EditedSets::new(apex, edits, |owner| content.sets_at(owner))?;
        if content.zone.api().is_none() && sets.empties(apex, Rtype::NS) {
            return Err(ZoneError::refused(
                format!("`{apex} NS` must keep a record, as the zone's file must"),
                "",
            ));
        }
        let (change, annotations) = (sets.changeset(), sets.annotations(&content.annotations)?);
        let action = match change.is_empty() {
            true => {
                let mut metadata = locked.stored.metadata.clone();
                metadata.extras.annotations = annotations;
                locked.set_metadata(metadata)
            }
            false => Action::NewVersion(Proposal {
                author: caller.author(),
                annotations: Some(annotations),
                ..Proposal::new(Cause::Update, Revision::Changes(vec![change]))
            }),
        };
        if caller.is_dry_run {
            if let Action::NewVersion(proposal) = action {
                self.rehearse(&locked, proposal)?;
            }
            return Ok(Changed { etag: content.zone.etag(), difference: Some(sets.changeset()) });
        }
        self.commit_locked(&locked, |_| Ok(action))?;
        let etag = self.hosted_zone(&caller.token, apex).map_or(0, |zone| zone.etag());
        drop(locked);
        caller.log(apex, "updated");
        self.follow_catalog(apex).logged();
        Ok(Changed { etag, difference: None })
    }
}

pub(super) fn ensure_records_may_change(zone: &HostedZone) -> Result<(), ZoneError> {
    Err(ZoneError::NotAllowed(match zone.kind() {
        ZoneKind::Secondary | ZoneKind::Consumer => {
            "the zone is a secondary here; change it at its primary"
        }
        ZoneKind::Producer => "a catalog's records follow its members; set their `catalog`",
        _ if !zone.settings.allows_api() => {
            "the zone comes from a file, and takes no changes; give it allow-api = true in the config"
        }
        _ => return Ok(()),
    }))
}

fn check_access(caller: &Caller, zone: &HostedZone, edit: &SetEdit) -> Result<(), ZoneError> {
    let (apex, SetEdit { owner, rtype, .. }) = (&zone.apex, edit);
    if owner.is_within(apex) && !caller.token.covers_set(apex, owner, *rtype) {
        let why = format!("`{owner} {rtype}` is outside the token's `names` and `types`");
        return Err(ZoneError::Forbidden(why.into()));
    } else if zone.is_signers(owner, *rtype) {
        return Err(edit.refusal("is left to the signer", ""));
    }
    ensure_not_denied(&zone.settings, apex, owner, *rtype)
}

pub(super) fn ensure_not_denied(
    settings: &ZoneSettings,
    apex: &Name,
    owner: &Name,
    rtype: Rtype,
) -> Result<(), ZoneError> {
    let is_for_everyone = |rule: &&UpdateRule| {
        matches!(rule, UpdateRule { from: None, key: None, keys_below: None, own_name: None, .. })
    };
    let mut rules = settings.allow_update.iter().filter(is_for_everyone);
    match rules.any(|rule| rule.deny && rule.matches_record(apex, owner, rtype)) {
        true => Err(ZoneError::Forbidden(
            format!("`{owner} {rtype}` is denied to everyone by `allow-update`").into(),
        )),
        false => Ok(()),
    }
}
