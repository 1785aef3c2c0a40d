//! Serves the zones that a catalog lists (RFC 9432 §5).
//!
//! A broken version of a catalog is never committed, so the stored one can always be followed.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use diagnostic::Diagnostic;
use wire::{Name, NameBuf, Rtype};
use zone::Changeset;

use super::listing::{Listing, Member, listed_twice};
use crate::zones::added::{Admission, pattern_of};
use crate::zones::commit::{CommitError, Draft};
use crate::zones::note::Home;
use crate::zones::plan::{Plan, Step};
use crate::zones::roster::{Group, Kind};
use crate::zones::{Manager, Outcome, Report, Verdict};
use config::{Catalog, CatalogRole, Config, ZoneSettings};

/// Which members a catalog's commits may have affected.
pub(in crate::zones) enum Touched {
    All,
    /// `gone` are the zones whose PTR records were removed.
    Some {
        ids: HashSet<Vec<u8>>,
        gone: Vec<NameBuf>,
    },
}

/// Makes one group for each catalog and pattern.
#[derive(Default)]
pub(in crate::zones) struct MemberGroups(HashMap<(NameBuf, Option<String>), Arc<Group>>);

/// Refuses a broken catalog, in time proportional to the change.
pub(in crate::zones) fn check(
    manager: &Manager,
    draft: &Draft<'_>,
    plan: &Plan,
    is_whole: bool,
) -> Result<Option<Touched>, CommitError> {
    if draft.group.catalog(CatalogRole::Consumer).is_none() {
        return Ok(None);
    }
    let touched = Listing::new(&plan.next).and_then(|listing| match &plan.step {
        Step::Change(changes) if !is_whole => {
            manager.check_changes(draft.apex(), &listing, changes)
        }
        _ => listing.members().map(|_| Touched::All),
    });
    touched.map(Some).map_err(|reason| CommitError::Refused(Box::new(broken(&reason))))
}

impl Manager {
    /// Notes what `follow` has to do, which must wait until the catalog's turn is over.
    pub(in crate::zones) fn remember_touched(&self, catalog: &Name, touched: Touched) {
        let mut unfollowed = self.unfollowed.lock();
        let touched = if unfollowed.contains_key(catalog) { Touched::All } else { touched };
        unfollowed.insert(catalog.into(), touched);
    }

    /// Brings every catalog's members into line with the config.
    pub(in crate::zones) fn follow_all(&self) -> Report {
        let catalogs = self.zones_where(|group| group.catalog(CatalogRole::Consumer).is_some());
        self.follow_anew(&catalogs.into_iter().map(|(apex, _)| apex).collect::<Vec<_>>())
    }

    /// For zones that have become catalogs, ceased to be, or got other settings.
    pub(in crate::zones) fn follow_anew(&self, catalogs: &[NameBuf]) -> Report {
        let mut report = Report::default();
        for apex in catalogs {
            self.remember_touched(apex, Touched::All);
            report.append(self.follow(apex));
        }
        report
    }

    /// Adds, changes and removes the members that the zone's last commits touched, if any.
    /// The caller holds no turn.
    pub(in crate::zones) fn follow(&self, apex: &Name) -> Report {
        let Some(touched) = self.unfollowed.lock().remove(apex) else { return Report::default() };
        let enrolling = self.enrolling.lock();
        let group = self.group(apex);
        let Some((group, catalog)) =
            group.as_ref().and_then(|g| Some((g, g.catalog(CatalogRole::Consumer)?)))
        else {
            return self.remove(self.members_of(apex).into_iter().collect());
        };
        let Some(version) = self.store.get(apex).and_then(|entry| entry.version) else {
            return Report::default();
        };
        let read = Listing::new(&version).and_then(|listing| {
            let (members, suspects) = match touched {
                Touched::All => (listing.members()?, self.members_of(apex)),
                Touched::Some { ids, gone } => {
                    let members = ids.iter().filter_map(|id| listing.member(id).transpose());
                    (members.collect::<Result<_, _>>()?, gone)
                }
            };
            let is_unlisted = |zone: &NameBuf| {
                self.membership(zone)
                    .is_some_and(|(of, id)| *of == *apex && !listing.lists(&id, zone))
            };
            Ok((members, suspects.into_iter().filter(is_unlisted).collect::<HashSet<_>>()))
        });
        let (members, mut leaving) = match read {
            Ok(read) => read,
            Err(reason) => {
                self.mark_stale(apex, broken(&reason).one_line());
                return Report::from_iter([Outcome::failed(Some(apex), broken(&reason))]);
            }
        };

        let (config, mut groups) = (self.config.load_full(), MemberGroups::default());
        let (mut report, mut admissions) = (Report::default(), Vec::new());
        for member in members {
            let pattern = pattern_for(catalog, &member);
            let admission = groups.of(&config, apex, &group.settings, pattern).and_then(|group| {
                let home = Home::Catalog {
                    catalog: apex.into(),
                    id: member.id.clone(),
                    pattern: pattern.cloned(),
                };
                let is_due = self.may_admit(apex, &member, &home, &mut leaving)?;
                Ok(is_due.then(|| Admission { apex: member.zone.clone(), group, home }))
            });
            match admission {
                Ok(admission) => admissions.extend(admission),
                Err(why) => {
                    let warning = Diagnostic::warning(why.message, why.advice);
                    report.push(Outcome {
                        diagnostics: vec![warning],
                        ..Outcome::new(&member.zone, Verdict::Skipped)
                    });
                }
            }
        }
        report.append(self.remove(leaving));
        report.append(self.admit(admissions, enrolling));
        report
    }

    fn check_changes(
        &self,
        apex: &Name,
        listing: &Listing<'_>,
        changes: &[Changeset],
    ) -> Result<Touched, String> {
        let records = changes.iter().flat_map(|change| change.removed.iter().chain(&change.added));
        let ids: HashSet<_> = records.filter_map(|record| listing.id_of(&record.owner)).collect();
        let (mut seen, mut has_clash) = (HashSet::new(), false);
        for id in &ids {
            let Some(Member { zone, .. }) = listing.member(id)? else { continue };
            let label = self.membership(&zone).filter(|(of, _)| **of == *apex).map(|(_, id)| id);
            has_clash |= label.is_none() && self.group(&zone).is_some();
            let has_other_label =
                label.is_some_and(|other| other != *id && listing.lists(&other, &zone));
            if has_other_label || !seen.insert(zone.clone()) {
                return Err(listed_twice(&zone));
            }
        }
        // Nothing notes the label of an entry that was skipped, so only a search finds its double.
        if has_clash {
            listing.members()?;
        }
        let removed = changes.iter().flat_map(|change| &change.removed);
        let targets = removed.filter(|record| record.rtype == Rtype::PTR);
        let gone = targets.filter_map(|record| Some(Name::split(&record.rdata).ok()?.0.into()));
        Ok(Touched::Some { ids, gone: gone.collect() })
    }

    /// Tells whether the member has to be admitted. One whose state must be reset first is put
    /// among those that are `leaving`.
    fn may_admit(
        &self,
        catalog: &Name,
        member: &Member,
        home: &Home,
        leaving: &mut HashSet<NameBuf>,
    ) -> Result<bool, Diagnostic> {
        let zone = &member.zone;
        let Some(holder) = self.group(zone).filter(|_| !leaving.contains(zone)) else {
            return Ok(true);
        };
        let clash = |provenance: String| {
            let what = format!("the catalog `{catalog}` lists a zone that {provenance}");
            Diagnostic::error(what, "the zone stays as it is")
        };
        let (owner, id) = self.membership(zone).ok_or_else(|| clash(holder.provenance()))?;
        if *owner == *catalog {
            return Ok(self.note(zone).is_none_or(|note| note.home != *home));
        }
        // RFC 9432 §4.3.1: only the catalog that has a member can hand it over.
        let version = self.store.get(&owner).and_then(|entry| entry.version);
        let heir = version.and_then(|version| Listing::new(&version).ok()?.member(&id).ok()??.heir);
        if heir.as_deref() != Some(catalog) {
            return Err(clash(format!("the catalog `{owner}` has")));
        }
        if id != member.id {
            leaving.insert(zone.clone());
        }
        Ok(true)
    }

    /// The catalog that the zone was added from, and its label there.
    fn membership(&self, zone: &Name) -> Option<(NameBuf, Vec<u8>)> {
        self.group(zone).filter(|group| !group.is_configured())?;
        match self.note(zone)?.home {
            Home::Catalog { catalog, id, .. } => Some((catalog, id)),
            _ => None,
        }
    }

    fn members_of(&self, catalog: &Name) -> Vec<NameBuf> {
        let zones =
            self.zones_where(|group| !group.is_configured()).into_iter().map(|(zone, _)| zone);
        zones.filter(|zone| self.membership(zone).is_some_and(|(of, _)| *of == *catalog)).collect()
    }
}

impl MemberGroups {
    /// A pattern that names no source gets the catalog's primaries. Without any pattern, a member
    /// is transferred in and out as the catalog itself is.
    pub(in crate::zones) fn of(
        &mut self,
        config: &Config,
        catalog: &Name,
        of_catalog: &ZoneSettings,
        pattern: Option<&String>,
    ) -> Result<Arc<Group>, Diagnostic> {
        let key = (catalog.to_owned(), pattern.cloned());
        if let Some(group) = self.0.get(&key) {
            return Ok(group.clone());
        }
        let mut settings = match pattern {
            Some(pattern) => ZoneSettings::clone(pattern_of(config, pattern)?),
            None => ZoneSettings {
                notify: of_catalog.notify.clone(),
                allow_transfer: of_catalog.allow_transfer.clone(),
                ..ZoneSettings::default()
            },
        };
        if settings.file.is_none() && !settings.is_secondary() {
            settings.primaries.clone_from(&of_catalog.primaries);
            settings.allow_notify.0.extend(of_catalog.allow_notify.0.iter().cloned());
        }
        let group = Group::new(Kind::CatalogMember, &Arc::new(settings));
        if group.settings.file.is_none() && !group.settings.is_secondary() {
            let what = format!("the catalog `{catalog}` has no source for this member");
            return Err(Diagnostic::error(
                what,
                "give its `catalog` a `pattern` with `primaries` or a `file`",
            ));
        }
        if group.settings.catalog.as_ref().is_some_and(|own| own.role != CatalogRole::Member) {
            return Err(Diagnostic::error(
                "a catalog's member cannot be a catalog",
                "give it another pattern",
            ));
        }
        Ok(self.0.entry(key).or_insert(group).clone())
    }
}

/// Of several groups that the config knows, the first in sorted order counts.
fn pattern_for<'a>(catalog: &'a Catalog, member: &Member) -> Option<&'a String> {
    let is_in = |name: &String| member.groups.iter().any(|group| group == name.as_bytes());
    let of_group = catalog.groups.iter().find(|(name, _)| is_in(name));
    of_group.map(|(_, pattern)| pattern).or(catalog.pattern.as_ref())
}

fn broken(reason: &str) -> Diagnostic {
    let what = format!("the catalog is broken: {reason}");
    Diagnostic::error(what, "its members stay as they are until it is mended (RFC 9432 §5.1)")
}
