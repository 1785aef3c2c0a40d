//! Makes the roster match the config and what its sources hold.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use diagnostic::Diagnostic;
use wire::{Name, NameBuf};

use super::added::pattern_of;
use super::catalog::MemberGroups;
use super::load::Claims;
use super::note::{Home, Note, path_id};
use super::read::{Depth, Found, Job};
use super::roster::{Enrolment, Group, Groups, Kind};
use super::{Event, Manager, Outcome, Report, Verdict};
use config::{CatalogRole, Config, Source};

/// The zones that each file of a source held, by the source's id and the file's name.
type Held = HashMap<u64, HashMap<Option<OsString>, Vec<NameBuf>>>;

struct Scan<'a> {
    manager: &'a Manager,
    config: &'a Config,
    depth: Depth,
    report: Report,
    jobs: Vec<Job>,
    held: Held,
    /// Zones that go unless a source turns out to have them.
    leaving: HashSet<NameBuf>,
    /// Where the zones that are new to a source were found.
    claimed: HashMap<NameBuf, PathBuf>,
    enrolled: Vec<(NameBuf, Enrolment)>,
    unwritten: Vec<NameBuf>,
    /// The catalogs' members, and whether each has content.
    members: Vec<(NameBuf, Home, bool)>,
    has_config_lost_zones: bool,
    /// The group of each source, by its id.
    sources: HashMap<u64, Arc<Group>>,
}

impl Manager {
    pub(super) fn scan(&self, depth: Depth) -> Report {
        let _scanning = self.scanning.lock();
        let enrolling = self.enrolling.lock();
        let config = self.config.load_full();
        let mut scan = Scan {
            manager: self,
            config: &config,
            depth,
            report: Report::default(),
            jobs: Vec::new(),
            held: Held::new(),
            leaving: self
                .zones_where(Group::is_configured)
                .into_iter()
                .map(|(apex, _)| apex)
                .collect(),
            claimed: HashMap::new(),
            enrolled: Vec::new(),
            unwritten: Vec::new(),
            members: Vec::new(),
            has_config_lost_zones: false,
            sources: HashMap::new(),
        };
        scan.enrol_configured();
        scan.enrol_stored();
        config.sources.iter().for_each(|source| scan.enrol_source(source));
        scan.enrol_members();
        drop(enrolling);
        scan.announce(Enrolment::Reconfigured);

        let loaded = self.load(std::mem::take(&mut scan.jobs), depth, &mut scan);
        scan.report.append(loaded);
        scan.finish().logged()
    }

    /// A source on the command line that never existed is a slip, which must remove nothing.
    pub(super) fn ensure_sources_exist(&self) -> anyhow::Result<()> {
        let config = self.config.load();
        for Source { path, .. } in config.sources.iter().filter(|_| config.path.is_none()) {
            let Err(error) = std::fs::metadata(path) else { continue };
            let mut homes = self.store.entries().map(|entry| Note::decode(&entry.metadata).home);
            if !homes
                .any(|home| matches!(home, Home::Source { source, .. } if source == path_id(path)))
            {
                anyhow::bail!("cannot read {}: {error}", path.display());
            }
        }
        Ok(())
    }
}

impl Scan<'_> {
    fn enrol_configured(&mut self) {
        let mut groups = Groups::new(Kind::Config);
        self.manager.reserve(self.config.zones.len());
        for zone in &self.config.zones {
            let group = groups.of(&zone.settings);
            self.enrol(&zone.name, &group);
            self.jobs.extend(Job::of(&zone.name, &group, Home::Config));
        }
    }

    /// Enrols the zones that only the store knows of, and learns what each source held.
    fn enrol_stored(&mut self) {
        let mut added = Groups::new(Kind::Added);
        let is_bare = self.config.path.is_none() && self.config.sources.is_empty();
        let bare = is_bare.then(|| Group::new(Kind::Stored, &Arc::default()));
        let mut rehomed = Vec::new();
        for entry in self.manager.store.entries() {
            let (apex, note) = (entry.apex, Note::decode(&entry.metadata));
            if note.is_unwritten {
                self.unwritten.push(apex.clone());
            }
            if note.signing.sweep().is_some() {
                self.manager.watches.add(&apex);
            }
            if let Some(group) = &bare {
                self.enrol(&apex, group);
                continue;
            }
            if self.holder(&apex).is_some_and(|group| group.kind == Kind::Config) {
                rehomed.extend((note.home != Home::Config).then_some(apex));
                continue;
            }
            match note.home {
                Home::Added { ref pattern } => {
                    let group = pattern_of(self.config, pattern).map(|settings| added.of(settings));
                    self.readmit(&apex, group, note.home, entry.version.is_some());
                }
                Home::Catalog { .. } => {
                    self.members.push((apex, note.home, entry.version.is_some()))
                }
                Home::Source { source, file } => {
                    self.held
                        .entry(source)
                        .or_default()
                        .entry(file)
                        .or_default()
                        .push(apex.clone());
                    self.leaving.insert(apex);
                }
                Home::Config => {
                    self.has_config_lost_zones = true;
                    self.leaving.insert(apex);
                }
            }
        }
        let failures = self.manager.annotate(rehomed, |_, note| note.home = Home::Config);
        self.report.append(failures);
    }

    /// Members go with their catalog, which must be on the roster by now.
    fn enrol_members(&mut self) {
        let mut groups = MemberGroups::default();
        self.manager.reserve(self.members.len());
        for (apex, home, has_content) in std::mem::take(&mut self.members) {
            let Home::Catalog { catalog, pattern, .. } = &home else { continue };
            match self.holder(catalog).filter(|group| {
                group.catalog(CatalogRole::Consumer).is_some() || !group.can_serve()
            }) {
                Some(owner) => {
                    let group = groups.of(self.config, catalog, &owner.settings, pattern.as_ref());
                    self.readmit(&apex, group, home, has_content);
                }
                None => _ = self.leaving.insert(apex),
            }
        }
    }

    fn readmit(
        &mut self,
        apex: &Name,
        group: Result<Arc<Group>, Diagnostic>,
        home: Home,
        has_content: bool,
    ) {
        match group {
            Ok(group) => {
                self.enrol(apex, &group);
                if !(group.settings.is_secondary() && has_content) {
                    self.jobs.extend(Job::of(apex, &group, home));
                }
            }
            Err(why) => {
                let old = self.manager.group(apex).filter(|old| old.can_serve());
                let kind = Kind::Orphan { has_settings: old.is_some() };
                self.enrol(
                    apex,
                    &Group::new(kind, &old.map(|old| old.settings.clone()).unwrap_or_default()),
                );
                self.manager.mark_stale(apex, why.one_line());
                // A member's catalog may yet give it another pattern.
                if matches!(home, Home::Added { .. }) {
                    self.report.push(Outcome::failed(Some(apex), why));
                }
            }
        }
    }

    fn enrol_source(&mut self, source: &Source) {
        let (id, group) =
            (path_id(&source.path), Group::new(Kind::Source(source.clone()), &source.settings));
        self.sources.insert(id, group.clone());
        let mut held = self.held.remove(&id).unwrap_or_default();
        let was_folder = held.keys().any(Option::is_some);
        let files = if source.path.is_dir() || (was_folder && !source.path.is_file()) {
            match load::list_folder(&source.path) {
                Ok(paths) => {
                    paths.into_iter().map(|path| (path.file_name().map(Into::into), path)).collect()
                }
                Err(error) => return self.keep_folder(&group, &source.path, held, &error),
            }
        } else {
            vec![(None, source.path.clone())]
        };
        // A zone that has left the config may have hidden one of an image.
        let may_uncover = self.has_config_lost_zones && load::is_image(&source.path);
        self.jobs.reserve(files.len());
        self.claimed.reserve(files.len().saturating_sub(held.len()));
        self.manager.reserve(files.len());
        for (file, path) in files {
            let known = held.remove(&file).unwrap_or_default();
            known.iter().for_each(|apex| self.enrol(apex, &group));
            let home = Home::Source { source: id, file };
            self.jobs.push(Job {
                path,
                group: group.clone(),
                home,
                known,
                is_open: true,
                is_urgent: may_uncover,
            });
        }
    }

    /// A folder that cannot be read removes nothing.
    fn keep_folder(
        &mut self,
        group: &Arc<Group>,
        path: &Path,
        held: HashMap<Option<OsString>, Vec<NameBuf>>,
        error: &std::io::Error,
    ) {
        let what = format!("cannot read the folder: {error}");
        let diagnostic = Diagnostic::error(what, "its zones are served as they were").in_file(path);
        let reason = diagnostic.one_line();
        for apex in held.into_values().flatten() {
            self.enrol(&apex, group);
            self.manager.mark_stale(&apex, reason.clone());
        }
        self.report.push(Outcome::failed(None, diagnostic));
    }

    fn enrol(&mut self, apex: &Name, group: &Arc<Group>) {
        self.leaving.remove(apex);
        let enrolment = self.manager.enrol(apex, group);
        if enrolment != Enrolment::Same && self.depth != Depth::Start {
            self.enrolled.push((apex.into(), enrolment));
        }
    }

    /// The group of a zone that stays.
    fn holder(&self, apex: &Name) -> Option<Arc<Group>> {
        self.manager.group(apex).filter(|_| !self.leaving.contains(apex))
    }

    /// Publishes the zones that were enrolled so, and reports those that nothing else has.
    fn announce(&mut self, which: Enrolment) {
        let zones: Vec<_> = self.enrolled.extract_if(.., |(_, how)| *how == which).collect();
        if zones.is_empty() {
            return;
        }
        self.manager.publish(zones.iter().map(|(apex, _)| &**apex));
        let reported: HashSet<_> =
            self.report.outcomes.iter().flat_map(|o| o.zone.clone()).collect();
        for (apex, _) in zones {
            let (event, verdict): (fn(NameBuf) -> Event, _) = match which {
                Enrolment::New => (Event::Added, Verdict::Added),
                _ => (Event::Reconfigured, Verdict::Reconfigured),
            };
            if !reported.contains(&apex) {
                self.report.push(Outcome::new(&apex, verdict));
            }
            self.manager.announce(&event(apex));
        }
    }

    /// A source that is missing may be a slip for one that has left the config, whose zones
    /// therefore stay as they are.
    fn keep_for_missing_source(&mut self) {
        if self.config.sources.iter().any(|source| !source.path.exists()) {
            let home = |apex: &Name| self.manager.note(apex).unwrap_or_default().home;
            self.leaving.retain(|apex| !matches!(home(apex), Home::Source { source, .. } if !self.sources.contains_key(&source)));
        }
    }

    /// A file that is gone for a moment must not take with it updates that it never had.
    fn keep_updated(&mut self) {
        let updated = self.leaving.iter().filter_map(|apex| {
            match self.manager.note(apex).filter(Note::has_updates)?.home {
                Home::Source { source, .. } => {
                    Some((apex.clone(), self.sources.get(&source)?.clone()))
                }
                _ => None,
            }
        });
        for (apex, group) in updated.collect::<Vec<_>>() {
            let why = Diagnostic::error(
                "the zone has left its source, but has updates that were never written",
                "put its file back, or remove the zone with `reload --force`",
            );
            self.enrol(&apex, &group);
            self.manager.mark_stale(&apex, why.one_line());
            self.report.push(Outcome::failed(Some(&apex), why));
        }
    }

    fn finish(mut self) -> Report {
        let manager = self.manager;
        if self.depth != Depth::Forced {
            self.keep_updated();
        }
        self.keep_for_missing_source();
        self.announce(Enrolment::New);
        self.announce(Enrolment::Reconfigured);
        let enrolling = manager.enrolling.lock();
        self.report.append(manager.remove(self.leaving));
        drop(enrolling);
        if self.depth != Depth::Start {
            self.report.append(manager.follow_all());
        }
        self.report.append(manager.produce_all());
        for apex in self.unwritten {
            manager.group(&apex).inspect(|group| manager.schedule_write(&apex, group));
        }
        let of_sources =
            self.report.outcomes.iter().filter(|o| o.zone.is_none() && !o.verdict.is_ok());
        *manager.source_faults.lock() =
            of_sources.filter_map(|fault| Some(fault.diagnostics.first()?.one_line())).collect();
        self.report
    }
}

impl Claims for Scan<'_> {
    fn settle(&mut self, job: &Job, found: &mut Vec<Found>, report: &mut Report) {
        if !job.is_open {
            return;
        }
        let _enrolling = self.manager.enrolling.lock();
        let mut missing: HashSet<_> = job.known.iter().collect();
        found.retain(|Found { apex, .. }| {
            if missing.remove(apex) {
                return true;
            }
            // A catalog yields to the config, whichever came first.
            let Some(holder) =
                self.holder(apex).filter(|holder| holder.kind != Kind::CatalogMember)
            else {
                self.enrol(apex, &job.group);
                self.claimed.insert(apex.clone(), job.path.clone());
                return true;
            };
            if holder.kind != Kind::Config {
                let home = || self.manager.note(apex).unwrap_or_default().home;
                let first = self.claimed.get(apex).cloned().or_else(|| holder.file(apex, &home()));
                let error = match first {
                    Some(first) => Diagnostic::duplicate(apex, &first, &job.path),
                    None => {
                        let what = format!("the zone `{apex}` {} already", holder.provenance());
                        Diagnostic::error(what, "remove one of the two").in_file(&job.path)
                    }
                };
                report.push(Outcome::failed(None, error));
            }
            false
        });
        self.leaving.extend(missing.into_iter().cloned());
    }
}
