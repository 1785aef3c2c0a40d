//! Refuses a broken version of a consumed catalog (RFC 9432 §5.1), and tells when any catalog loses
//! too many members.

use std::collections::{BTreeSet, HashSet};

use config::{CatalogRole, MaxShrink};
use snapshot::ZoneVersion;
use wire::ZoneName;
use wire::{Name, Rtype};
use zone::Changeset;

use crate::catalog_members::{Member, MemberList, broken, check_catalog, listed_twice};
use crate::commit::LockedZone;
use crate::commit::gate::{MIN_LOST, is_mass_removal};
use crate::error::ZoneError;
use crate::manager::ZoneManager;
use crate::registry::catalog_work::CatalogChanges;

impl ZoneManager {
    /// Refuses a broken version of a consumed catalog, in time proportional to the change.
    pub(super) fn check_catalog_version(
        &self,
        zone: &LockedZone<'_>,
        next: &ZoneVersion,
        changes: Option<&[Changeset]>,
    ) -> Result<Option<CatalogChanges>, ZoneError> {
        if zone.config()?.catalog(CatalogRole::Consumer).is_none() {
            return Ok(None);
        }
        Ok(Some(match changes {
            Some(changes) => self.check_changes(zone.apex(), next, changes).map_err(broken)?,
            None => check_catalog(next).map(|()| CatalogChanges::All)?,
        }))
    }

    /// Describes a mass removal from a consumed or a produced catalog.
    pub(super) fn lost_members(
        &self,
        zone: &LockedZone<'_>,
        next: &ZoneVersion,
        changes: Option<&[Changeset]>,
    ) -> Option<String> {
        let settings = zone.settings().ok()?;
        let is_consumer = match (settings.catalog.as_ref()?.role, settings.max_shrink) {
            (CatalogRole::Consumer, None) => true,
            (CatalogRole::Producer, None | Some(MaxShrink::At(_))) => false,
            _ => return None,
        };
        let removed = changes.map(|changes| changes.iter().flat_map(|change| &change.removed));
        if removed.is_some_and(|all| all.filter(|it| it.rtype == Rtype::PTR).count() < MIN_LOST) {
            return None;
        }
        let members = |version| MemberList::new(version).and_then(|list| list.members()).ok();
        let (before, after) = (members(zone.version().ok()?)?, members(next)?);
        let kept = HashSet::<_>::from_iter(after.iter().map(|member| &member.zone));
        let is_lost = |member: &&Member| match is_consumer {
            _ if kept.contains(&member.zone) => false,
            // Another catalog may have taken it over.
            true => self
                .membership(&zone.apex().beside(&*member.zone))
                .is_none_or(|(of, _)| of == *zone.apex()),
            // A zone without content was deleted on purpose.
            false => self
                .stored(&zone.apex().beside(&*member.zone))
                .is_ok_and(|stored| stored.version.is_some()),
        };
        let (lost, before) = (before.iter().filter(is_lost).count(), before.len());
        is_mass_removal(lost, before)
            .then(|| format!("the new version of the catalog removes {lost} of its {before} zones"))
    }

    fn check_changes(
        &self,
        apex: &ZoneName,
        catalog: &ZoneVersion,
        changes: &[Changeset],
    ) -> Result<CatalogChanges, String> {
        let list = MemberList::new(catalog)?;
        let records = changes.iter().flat_map(|change| change.removed.iter().chain(&change.added));
        let labels: BTreeSet<_> = records.filter_map(|record| list.id_of(&record.owner)).collect();
        let (mut seen, mut is_unknown) = (HashSet::new(), self.has_unfollowed_members(apex));
        for id in &labels {
            let Some(Member { zone, .. }) = list.member(id)? else { continue };
            let zone = apex.beside(zone);
            let label = self.membership(&zone).filter(|(of, _)| of == apex).map(|(_, id)| id);
            is_unknown |= label.is_none() && self.zone_config(&zone).is_some();
            let has_other_label =
                label.is_some_and(|other| other != *id && list.lists(&other, &zone));
            if has_other_label || !seen.insert(zone.clone()) {
                return Err(listed_twice(&zone));
            }
        }
        // Nothing notes the label of an entry that is not served, so only a search finds its double.
        if is_unknown && !labels.is_empty() {
            list.members()?;
        }
        let targets = changes.iter().flat_map(|it| &it.removed).filter(|it| it.rtype == Rtype::PTR);
        let zones =
            targets.filter_map(|record| Some(apex.beside(Name::split(&record.rdata).ok()?.0)));
        Ok(CatalogChanges::Some { labels, zones: zones.collect() })
    }

    fn has_unfollowed_members(&self, catalog: &ZoneName) -> bool {
        self.activity(catalog, |zone| zone.catalog.as_ref()?.pending.as_ref().map(drop)).is_some()
    }
}
