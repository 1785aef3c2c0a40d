//! Serves the zones that a catalog lists (RFC 9432 §5).
//!
//! A broken version of a catalog is never committed, so the stored one can always be followed.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use config::{Catalog, CatalogRole, Config, ZoneSettings};
use diagnostic::Diagnostic;
use snapshot::ZoneVersion;
use wire::ZoneName;

use crate::addition::NewZone;
use crate::catalog_members::{Member, MemberList, broken};
use crate::manager::ZoneManager;
use crate::metadata::ListedIn;
use crate::registry::catalog_work::CatalogChanges;
use crate::removal::Removal;
use crate::report::{Outcome, Report, Verdict};
use crate::zone_config::{ConfigKind, ZoneConfig, pattern_of};

/// Makes one [`ZoneConfig`] for each catalog and pattern.
#[derive(Default)]
pub(crate) struct MemberConfigs(HashMap<(ZoneName, Option<String>), Arc<ZoneConfig>>);

impl ZoneManager {
    /// Adds, changes and removes the members that the catalog's last commits have touched.
    pub(super) fn consume(&self, apex: &ZoneName) -> Report {
        let naming = self.naming.lock();
        let work =
            self.take_catalog_work(apex).zip(self.zone_config(apex)).zip(self.content(apex).ok());
        let Some(((changes, owner), version)) = work else { return Report::default() };
        let Some(catalog) = owner.catalog(CatalogRole::Consumer) else { return Report::default() };
        let is_whole = matches!(changes, CatalogChanges::All);
        let (members, mut leaving) = match self.read_members(apex, &version, changes) {
            Ok(read) => read,
            Err(why) => {
                self.mark_stale(apex, why.one_line());
                return Outcome::failed(Some(apex), why).into();
            }
        };

        let (config, mut configs) = (self.config(), MemberConfigs::default());
        let (mut report, mut arriving, mut skipped) = (Report::default(), Vec::new(), Vec::new());
        for member in members {
            let name = apex.beside(&*member.zone);
            let (id, pattern) = (member.id.clone(), pattern_for(catalog, &member));
            let listed_in =
                ListedIn::Catalog { catalog: apex.into(), id, pattern: pattern.cloned() };
            let zone = configs.of(&config, apex, &owner.settings, pattern).and_then(|config| {
                let is_due = self.may_add(apex, &member, &listed_in, &mut leaving)?;
                Ok(is_due.then(|| NewZone { apex: name.clone(), config, listed_in }))
            });
            match zone {
                Ok(zone) => arriving.extend(zone),
                Err(why) => {
                    let diagnostics = vec![Diagnostic::warning(why.message, why.advice)];
                    report.push(Outcome { diagnostics, ..Outcome::new(&name, Verdict::Skipped) });
                    skipped.push((name, member.id));
                }
            }
        }
        let mut leaving = Vec::from_iter(leaving);
        leaving.sort_unstable_by(ZoneName::listing_cmp);
        let removed = self.remove_zones(leaving, Removal::LeftCatalog);
        // A member whose state could not be dropped must not go on under its new label.
        let stuck: HashSet<_> = removed.failures().filter_map(|it| it.zone.clone()).collect();
        arriving.retain(|zone| !stuck.contains(&zone.apex));
        let (added, loaded) = self.add(arriving, naming);
        let failure =
            removed.failures().chain(added.failures()).flat_map(|it| &it.diagnostics).next();
        let failure =
            failure.map(|why| format!("its members cannot follow it: {}", why.one_line()));
        self.conclude_catalog_work(apex, failure);
        self.registry.write().update(apex, |zone| {
            if let Some(work) = &mut zone.catalog {
                if is_whole {
                    work.skipped.clear();
                }
                work.skipped.extend(skipped);
            }
        });
        [removed, added, loaded].into_iter().for_each(|part| report.append(part));
        report
    }

    /// The zones that were added from a catalog.
    pub(crate) fn members_of(&self, catalog: &ZoneName) -> Vec<ZoneName> {
        let zones =
            self.zones_where(|config| !config.is_configured()).into_iter().map(|(zone, _)| zone);
        zones.filter(|zone| self.membership(zone).is_some_and(|(of, _)| of == *catalog)).collect()
    }

    /// The members that may have changed, and the zones that are no longer listed under their label.
    fn read_members(
        &self,
        apex: &ZoneName,
        catalog: &ZoneVersion,
        changes: CatalogChanges,
    ) -> Result<(Vec<Member>, HashSet<ZoneName>), Diagnostic> {
        let list = MemberList::new(catalog).map_err(broken)?;
        let (members, candidates) = match changes {
            CatalogChanges::All => (list.members(), self.members_of(apex)),
            CatalogChanges::Some { labels, zones } => {
                (labels.iter().filter_map(|id| list.member(id).transpose()).collect(), zones)
            }
        };
        let is_unlisted = |zone: &ZoneName| {
            self.membership(zone).is_some_and(|(of, id)| of == *apex && !list.lists(&id, zone))
        };
        Ok((members.map_err(broken)?, candidates.into_iter().filter(is_unlisted).collect()))
    }

    /// Tells whether the member has to be added, or given other settings. One whose state must be
    /// reset first is put among those that are `leaving`.
    fn may_add(
        &self,
        catalog: &ZoneName,
        member: &Member,
        listed_in: &ListedIn,
        leaving: &mut HashSet<ZoneName>,
    ) -> Result<bool, Diagnostic> {
        let zone = &catalog.beside(&*member.zone);
        let Some(holder) = self.zone_config(zone).filter(|_| !leaving.contains(zone)) else {
            return Ok(true);
        };
        let clash = |holder: String| {
            let what = format!("the catalog `{catalog}` lists a zone that {holder}");
            Diagnostic::error(what, "the zone stays as it is")
        };
        let was_ours = |listed_in| matches!(listed_in, ListedIn::Restored { catalog: of, .. } if of == *catalog);
        if !holder.is_configured() && was_ours(self.metadata(zone).listed_in) {
            return Ok(true);
        }
        let (owner, id) = self.membership(zone).ok_or_else(|| clash(holder.describe()))?;
        if owner == *catalog {
            return Ok(self.metadata(zone).listed_in != *listed_in);
        }
        // RFC 9432 §4.3.1: only the catalog that has a member can hand it over.
        let next = |version| MemberList::new(&version).ok()?.member(&id).ok()??.next_catalog;
        if self.content(&owner).ok().and_then(next).as_deref() != Some(catalog.name()) {
            return Err(clash(format!("the catalog `{owner}` has")));
        }
        if id != member.id {
            leaving.insert(zone.clone());
        }
        Ok(true)
    }
}

impl MemberConfigs {
    /// For a former member that `restore` has added. It can outlive its catalog if it has a pattern.
    pub(crate) fn of_restored(
        &mut self,
        config: &Config,
        (catalog, owner): (&ZoneName, Option<Arc<ZoneConfig>>),
        pattern: Option<&String>,
    ) -> Result<Arc<ZoneConfig>, Diagnostic> {
        let of_catalog = owner.map(|owner| owner.settings.clone()).unwrap_or_default();
        let member = self.of(config, catalog, &of_catalog, pattern)?;
        Ok(ZoneConfig::new(ConfigKind::Added, &member.settings))
    }

    /// A pattern that names no source gets the catalog's primaries. Without any pattern, a member
    /// is transferred in and out as the catalog itself is.
    pub(crate) fn of(
        &mut self,
        config: &Config,
        catalog: &ZoneName,
        of_catalog: &ZoneSettings,
        pattern: Option<&String>,
    ) -> Result<Arc<ZoneConfig>, Diagnostic> {
        let key = (catalog.to_owned(), pattern.cloned());
        if let Some(config) = self.0.get(&key) {
            return Ok(config.clone());
        }
        let mut settings = match pattern {
            Some(pattern) => ZoneSettings::clone(pattern_of(config, pattern)?),
            None => ZoneSettings {
                notify: of_catalog.notify.clone(),
                allow_transfer: of_catalog.allow_transfer.clone(),
                ..ZoneSettings::default()
            },
        };
        settings.only_in.clone_from(&of_catalog.only_in);
        if settings.file.is_none() && !settings.is_secondary() {
            settings.primaries.clone_from(&of_catalog.primaries);
            let rules = [settings.allow_notify.rules(), of_catalog.allow_notify.rules()];
            settings.allow_notify = rules.concat().into_iter().collect();
        }
        if settings.file.is_none() && !settings.is_secondary() {
            let what = format!("the catalog `{catalog}` has no source for this member");
            return Err(Diagnostic::error(
                what,
                "give its `catalog` a `pattern` with `primaries` or a `file`",
            ));
        }
        if settings.catalog.as_ref().is_some_and(|own| own.role != CatalogRole::Member) {
            return Err(Diagnostic::error(
                "a catalog's member cannot be a catalog",
                "give it another pattern",
            ));
        }
        let config = ZoneConfig::new(ConfigKind::CatalogMember, &Arc::new(settings));
        Ok(self.0.entry(key).or_insert(config).clone())
    }
}

/// Of several groups that the config knows, the first in sorted order counts.
fn pattern_for<'a>(catalog: &'a Catalog, member: &Member) -> Option<&'a String> {
    let is_in = |name: &String| member.groups.iter().any(|group| group == name.as_bytes());
    let of_group = catalog.groups.iter().find(|(name, _)| is_in(name));
    of_group.map(|(_, pattern)| pattern).or(catalog.pattern.as_ref())
}
