//! Zones that come and go while the daemon runs.

use std::collections::HashSet;
use std::sync::Arc;

use diagnostic::Diagnostic;
use store::Edit;
use wire::{Name, NameBuf};

use super::commit::CommitError;
use super::note::{Home, Note};
use super::read::{Depth, Job};
use super::roster::{Enrolment, Group, Groups, Kind};
use super::{Event, Manager, Outcome, Report, Verdict};
use config::{CatalogRole, Config, ZoneSettings};

/// A zone to put on the roster, or to give other settings.
pub(super) struct Admission {
    pub(super) apex: NameBuf,
    pub(super) group: Arc<Group>,
    pub(super) home: Home,
}

impl Manager {
    pub(crate) fn add_zones(&self, zones: Vec<(NameBuf, String)>) -> Report {
        self.add_or_change(zones, |group| match group {
            None => Ok(()),
            Some(group) => Err(Diagnostic::error(
                format!("the zone exists already: it {}", group.provenance()),
                "`changezone` gives an added zone another pattern",
            )),
        })
    }

    pub(crate) fn change_zone(&self, apex: NameBuf, pattern: String) -> Report {
        self.add_or_change(vec![(apex, pattern)], is_added)
    }

    pub(crate) fn delete_zones(&self, zones: Vec<NameBuf>) -> Report {
        let (enrolling, mut report) = (self.enrolling.lock(), Report::default());
        let mut leaving = HashSet::new();
        for apex in zones {
            match is_added(self.group(&apex).as_deref()) {
                Ok(()) => _ = leaving.insert(apex),
                Err(why) => report.push(Outcome::failed(Some(&apex), why)),
            }
        }
        let catalogs: Vec<_> = leaving
            .iter()
            .filter(|apex| {
                self.group(apex).is_some_and(|group| group.catalog(CatalogRole::Consumer).is_some())
            })
            .cloned()
            .collect();
        report.append(self.remove(leaving));
        drop(enrolling);
        report.append(self.follow_anew(&catalogs));
        report.logged()
    }

    fn add_or_change(
        &self,
        zones: Vec<(NameBuf, String)>,
        allows: impl Fn(Option<&Group>) -> Result<(), Diagnostic>,
    ) -> Report {
        let enrolling = self.enrolling.lock();
        let (config, mut groups) = (self.config.load_full(), Groups::new(Kind::Added));
        let (mut report, mut admissions, mut seen) =
            (Report::default(), Vec::new(), HashSet::new());
        for (apex, pattern) in zones {
            let group = allows(self.group(&apex).as_deref())
                .and_then(|()| group_of(&config, &pattern, &mut groups))
                .and_then(|group| match seen.insert(apex.clone()) {
                    true => Ok(group),
                    false => Err(Diagnostic::error("the zone is listed twice", "")),
                });
            match group {
                Ok(group) => {
                    admissions.push(Admission { apex, group, home: Home::Added { pattern } })
                }
                Err(why) => report.push(Outcome::failed(Some(&apex), why)),
            }
        }
        if !admissions.is_empty()
            && let Err(error) = self.store.protect()
        {
            report.push(Outcome::failed(None, CommitError::from(error)));
            admissions.clear();
        }
        let is_catalog = |apex: &Name| {
            self.group(apex).is_some_and(|group| group.catalog(CatalogRole::Consumer).is_some())
        };
        let catalogs = admissions.iter().filter(|zone| {
            zone.group.catalog(CatalogRole::Consumer).is_some() || is_catalog(&zone.apex)
        });
        let catalogs: Vec<_> = catalogs.map(|zone| zone.apex.clone()).collect();
        report.append(self.admit(admissions, enrolling));
        report.append(self.follow_anew(&catalogs));
        report.logged()
    }

    /// Records the zones in the store, and serves them. A zone whose file is bad stays, stale.
    pub(super) fn admit(&self, zones: Vec<Admission>, enrolling: impl Sized) -> Report {
        let (mut report, mut admitted) = (Report::default(), Vec::new());
        self.turns.in_batches(
            zones,
            |zone| &zone.apex,
            |batch| {
                let edit = |Admission { apex, home, .. }: &Admission| {
                    let note = Note { home: home.clone(), ..self.note(apex).unwrap_or_default() };
                    Edit::new(apex).metadata(note.encode())
                };
                let stored = self.store.commit(batch.iter().map(|(_, zone)| edit(zone)).collect());
                for (_turn, zone) in batch {
                    match stored.clone() {
                        Ok(()) => admitted.push((self.enrol(&zone.apex, &zone.group), zone)),
                        Err(error) => {
                            report.push(Outcome::failed(Some(&zone.apex), CommitError::from(error)))
                        }
                    }
                }
            },
        );
        drop(enrolling);

        let job = |(_, zone): &(_, Admission)| Job::of(&zone.apex, &zone.group, zone.home.clone());
        let loaded = self.load(admitted.iter().filter_map(job).collect(), Depth::Settings, &mut ());
        self.publish(admitted.iter().map(|(_, zone)| &*zone.apex));
        let produced =
            self.produce(&admitted.iter().map(|(_, zone)| &*zone.apex).collect::<Vec<_>>());
        for (enrolment, Admission { apex, .. }) in admitted {
            let (event, verdict): (fn(NameBuf) -> Event, _) = match enrolment {
                Enrolment::New => (Event::Added, Verdict::Added),
                _ => (Event::Reconfigured, Verdict::Reconfigured),
            };
            report.push(Outcome {
                serial: self.served_serial(&apex),
                ..Outcome::new(&apex, verdict)
            });
            self.announce(&event(apex));
        }
        report.append(produced);
        report
            .outcomes
            .extend(loaded.outcomes.into_iter().filter(|zone| !zone.diagnostics.is_empty()));
        report
    }

    /// Forgets the zones, with their history. The caller holds `enrolling`.
    pub(super) fn remove(&self, zones: HashSet<NameBuf>) -> Report {
        let mut report = Report::default();
        self.turns.in_batches(
            zones,
            |apex| apex,
            |batch| {
                let notes: Vec<_> =
                    batch.iter().map(|(_, apex)| self.note(apex).unwrap_or_default()).collect();
                let stored =
                    self.store.commit(batch.iter().map(|(_, apex)| Edit::delete(apex)).collect());
                for ((_, apex), note) in batch.iter().zip(notes) {
                    if let Err(error) = stored.clone() {
                        report.push(Outcome::failed(Some(apex), CommitError::from(error)));
                        continue;
                    }
                    self.roster.write().remove(apex);
                    self.troubles.lock().remove(apex);
                    self.remove_bases(&note.bases, &[]);
                    let lost = note.has_updates().then(|| {
                        Diagnostic::warning(
                            "updates that were not in the zone's file went with it",
                            "",
                        )
                    });
                    report.push(Outcome {
                        diagnostics: Vec::from_iter(lost),
                        ..Outcome::new(apex, Verdict::Removed)
                    });
                }
                if stored.is_ok() {
                    self.publish(batch.iter().map(|(_, apex)| &**apex));
                    batch.iter().for_each(|(_, apex)| self.announce(&Event::Removed(apex.clone())));
                }
            },
        );
        let removed = report.outcomes.iter().filter_map(|outcome| outcome.zone.as_deref());
        report.append(self.produce(&removed.collect::<Vec<_>>()));
        report
    }

    /// Changes the notes of zones, and reports only failures.
    pub(super) fn annotate(
        &self,
        zones: Vec<NameBuf>,
        change: impl Fn(&Name, &mut Note),
    ) -> Report {
        let mut report = Report::default();
        self.turns.in_batches(
            zones,
            |apex| apex,
            |batch| {
                let edits = batch.iter().filter_map(|(_, apex)| {
                    let mut note = self.note(apex)?;
                    change(apex, &mut note);
                    Some(Edit::new(apex).metadata(note.encode()))
                });
                if let Err(error) = self.store.commit(edits.collect()) {
                    report.push(Outcome::failed(None, CommitError::from(error)));
                }
            },
        );
        report
    }
}

fn is_added(group: Option<&Group>) -> Result<(), Diagnostic> {
    match group {
        Some(Group { kind: Kind::Added | Kind::Orphan { .. }, .. }) => Ok(()),
        Some(group) => Err(Diagnostic::error(
            format!("the zone was not added with `addzone`: it {}", group.provenance()),
            "change it there",
        )),
        None => Err(Diagnostic::error(CommitError::Unknown.to_string(), "")),
    }
}

fn group_of(config: &Config, pattern: &str, groups: &mut Groups) -> Result<Arc<Group>, Diagnostic> {
    let settings = pattern_of(config, pattern)?;
    if settings.file.is_none() && !settings.is_secondary() {
        let what = format!("the pattern `{pattern}` gives a zone no content");
        return Err(Diagnostic::error(what, "give it a `file` or `primaries`"));
    }
    Ok(groups.of(settings))
}

pub(super) fn pattern_of<'a>(
    config: &'a Config,
    pattern: &str,
) -> Result<&'a Arc<ZoneSettings>, Diagnostic> {
    config.patterns.get(pattern).ok_or_else(|| {
        let advice = "add a [pattern.NAME] table to the config, and run `zonecast ctl reconfig`";
        Diagnostic::error(format!("there is no pattern `{pattern}`"), advice)
    })
}
