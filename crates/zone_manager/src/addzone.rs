//! Zones that are added while the daemon runs: by `addzone`, or by a catalog.

use std::collections::HashSet;
use std::sync::Arc;

use config::{CatalogRole, Config};
use diagnostic::Diagnostic;
use parking_lot::MutexGuard;
use wire::{Name, NameBuf};

use crate::commit::{Action, BatchMode};
use crate::files::{Rescan, ZoneFile};
use crate::metadata::ListedIn;
use crate::registry::Registration;
use crate::removal::{Removal, deleted};
use crate::zone_config::{ConfigKind, ZoneConfig, ZoneConfigs, pattern_of};
use crate::{Outcome, Report, Verdict, ZoneError, ZoneManager};

/// A zone to put in the registry, or to give other settings.
pub(crate) struct NewZone {
    pub(crate) apex: NameBuf,
    pub(crate) config: Arc<ZoneConfig>,
    pub(crate) listed_in: ListedIn,
}

impl ZoneManager {
    /// Adding a zone again that has never loaded tries its file again.
    pub fn add_zones(&self, zones: Vec<(NameBuf, String)>) -> Report {
        self.add_or_change(zones, Verdict::Added, |apex| match self.zone_config(apex) {
            Some(config)
                if config.kind != ConfigKind::Added || !self.has_failed_to_load(apex, &config) =>
            {
                Err(Diagnostic::error(
                    format!("the zone exists already: it {}", config.describe()),
                    "`changezone` gives an added zone another pattern",
                ))
            }
            _ => Ok(()),
        })
    }

    pub fn change_zone(&self, apex: NameBuf, pattern: String) -> Report {
        self.add_or_change(vec![(apex, pattern)], Verdict::Reconfigured, |apex| {
            self.ensure_added(apex)
        })
    }

    pub fn delete_zones(&self, zones: Vec<NameBuf>) -> Report {
        let (naming, mut report) = (self.naming.lock(), Report::default());
        let (mut leaving, mut members, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        for apex in zones.into_iter().filter(|apex| seen.insert(apex.clone())) {
            match self.ensure_added(&apex) {
                Ok(()) => leaving.push(apex),
                Err(why) => report.push(Outcome::failed(Some(&apex), why)),
            }
        }
        let catalogs =
            Vec::from_iter(leaving.iter().filter(|apex| self.is_consumer(apex)).cloned());
        report.append(self.remove_zones(leaving, Removal::Deleted));
        for catalog in catalogs.iter().filter(|apex| !self.is_consumer(apex)) {
            members.extend(self.members_of(catalog));
        }
        report.append(self.remove_zones(members, Removal::LeftCatalog));
        drop(naming);
        report.append(self.follow_catalogs());
        report.logged()
    }

    /// Records the zones in the store, and serves them. Gives what became of that, and what their
    /// files gave cause to say. A zone whose file is bad stays, and answers SERVFAIL.
    pub(crate) fn add(&self, zones: Vec<NewZone>, naming: MutexGuard<'_, ()>) -> (Report, Report) {
        let items = zones.iter().map(|zone| (zone.apex.clone(), &zone.listed_in)).collect();
        let stored = self.commit_all(items, BatchMode::Serial, |zone, listed_in| {
            let metadata = &zone.stored.metadata;
            // It was removed with its catalog, which has reset it since (RFC 9432 §5.6).
            let is_reset = matches!((&metadata.listed_in, listed_in),
                (ListedIn::Catalog { id: old, .. }, ListedIn::Catalog { id, .. }) if old != id);
            Ok(match is_reset {
                true => Action::DeleteContent(deleted(&zone.stored, 0).listed(listed_in.clone())),
                false => Action::SetMetadata(metadata.clone().listed(listed_in.clone())),
            })
        });
        let (mut report, mut files, mut added) = (Report::default(), Vec::new(), Vec::new());
        let mut verdicts = Vec::new();
        for ((_, result), NewZone { apex, config, listed_in }) in stored.into_iter().zip(zones) {
            if let Err(error) = result {
                report.push(Outcome::failed(Some(&apex), error));
                continue;
            }
            let is_new = self.registry.write().insert(&apex, &config) == Registration::New;
            let must_read = is_new || !self.has_loaded(&apex);
            files.extend(
                ZoneFile::of(&apex, &config, listed_in).map(|file| file.read_anyway(must_read)),
            );
            verdicts.push(if is_new { Verdict::Added } else { Verdict::Reconfigured });
            added.push(apex);
        }
        drop(naming);

        let mut loaded = self.load_files(files, Rescan::NewSettings, &mut |_, _, _| {});
        loaded.outcomes.retain(|zone| !zone.diagnostics.is_empty());
        self.activate(&added);
        report.outcomes.extend(added.iter().zip(verdicts).map(|(apex, it)| self.outcome(apex, it)));
        (report, Report { unchanged: 0, ..loaded })
    }

    fn add_or_change(
        &self,
        zones: Vec<(NameBuf, String)>,
        verdict: Verdict,
        allows: impl Fn(&Name) -> Result<(), Diagnostic>,
    ) -> Report {
        let (naming, config) = (self.naming.lock(), self.config());
        let (mut report, mut configs) = (Report::default(), ZoneConfigs::new(ConfigKind::Added));
        let (mut arriving, mut seen) = (Vec::new(), HashSet::new());
        for (apex, pattern) in zones {
            let twice = || Diagnostic::error("the zone is listed twice", "");
            let config = allows(&apex)
                .and_then(|()| added_config(&config, &pattern, &mut configs))
                .and_then(|config| seen.insert(apex.clone()).then_some(config).ok_or_else(twice));
            match config {
                Ok(config) => {
                    arriving.push(NewZone { apex, config, listed_in: ListedIn::Added { pattern } })
                }
                Err(why) => report.push(Outcome::failed(Some(&apex), why)),
            }
        }
        if !arriving.is_empty()
            && let Err(error) = self.store.protect()
        {
            report.push(Outcome::failed(None, ZoneError::from(error)));
            arriving.clear();
        }
        let catalogs = Vec::from_iter(
            arriving.iter().map(|it| it.apex.clone()).filter(|it| self.is_consumer(it)),
        );
        let (mut added, mut loaded) = self.add(arriving, naming);
        added
            .outcomes
            .iter_mut()
            .filter(|it| it.verdict.is_ok())
            .for_each(|it| it.verdict = verdict);
        for failure in
            loaded.outcomes.iter_mut().filter(|it| !it.verdict.is_ok() && it.serial.is_none())
        {
            failure.diagnostics.push(Diagnostic::warning(
                "the zone was added, and answers SERVFAIL until its file loads",
                "mend the file, and run `reload` or this again; `delzone` removes the zone",
            ));
        }
        [added, loaded].into_iter().for_each(|part| report.append(part));
        for catalog in catalogs.iter().filter(|apex| !self.is_consumer(apex)) {
            let _naming = self.naming.lock();
            report.append(self.remove_zones(self.members_of(catalog), Removal::Vanished));
        }
        report.append(self.follow_catalogs());
        report.logged()
    }

    fn has_failed_to_load(&self, apex: &Name, config: &ZoneConfig) -> bool {
        !config.settings.is_secondary() && !self.has_loaded(apex)
    }

    fn is_consumer(&self, apex: &Name) -> bool {
        self.zone_config(apex).is_some_and(|config| config.catalog(CatalogRole::Consumer).is_some())
    }

    fn ensure_added(&self, apex: &Name) -> Result<(), Diagnostic> {
        let config = self
            .zone_config(apex)
            .ok_or_else(|| Diagnostic::error(ZoneError::Unknown.to_string(), ""))?;
        match config.kind {
            ConfigKind::Added | ConfigKind::MissingPattern { .. } => Ok(()),
            _ => Err(Diagnostic::error(
                format!("the zone was not added with `addzone`: it {}", config.describe()),
                "change it there",
            )),
        }
    }
}

pub(crate) fn added_config(
    config: &Config,
    pattern: &str,
    configs: &mut ZoneConfigs,
) -> Result<Arc<ZoneConfig>, Diagnostic> {
    let settings = pattern_of(config, pattern)?;
    if settings.file.is_none() && !settings.is_secondary() {
        let what = format!("the pattern `{pattern}` gives a zone no content");
        return Err(Diagnostic::error(what, "give it a `file` or `primaries`"));
    }
    Ok(configs.of(settings))
}
