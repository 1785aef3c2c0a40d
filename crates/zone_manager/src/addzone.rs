//! Zones that are added while the daemon runs: by `addzone`, or by a catalog.

use std::collections::HashSet;
use std::sync::Arc;

use config::{CatalogRole, Config, ZoneSettings};
use diagnostic::Diagnostic;
use parking_lot::MutexGuard;
use wire::ZoneName;

use crate::addition::NewZone;
use crate::api_metadata::Metadata;
use crate::api_zone::ApiZone;
use crate::catalog::consumer::MemberConfigs;
use crate::commit::{Action, LockedZone};
use crate::error::ZoneError;
use crate::manager::ZoneManager;
use crate::metadata::{ListedIn, MergeBase, StoredZone, ZoneMetadata};
use crate::removal::Removal;
use crate::report::{Outcome, Report, Verdict};
use crate::zone_config::{ConfigKind, ZoneConfig, ZoneConfigs, pattern_of};

impl ZoneManager {
    /// Adding a zone again that has never loaded tries its file again.
    pub fn add_zones(&self, zones: Vec<(ZoneName, String)>) -> Report {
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

    pub fn change_zone(&self, apex: ZoneName, pattern: String) -> Report {
        self.add_or_change(vec![(apex, pattern)], Verdict::Reconfigured, |apex| {
            self.ensure_added(apex)
        })
    }

    pub fn delete_zones(&self, zones: Vec<ZoneName>) -> Report {
        self.delete_named(zones, self.naming.lock())
    }

    pub(crate) fn delete_named(&self, zones: Vec<ZoneName>, naming: MutexGuard<'_, ()>) -> Report {
        let mut report = Report::default();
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

    fn add_or_change(
        &self,
        zones: Vec<(ZoneName, String)>,
        verdict: Verdict,
        allows: impl Fn(&ZoneName) -> Result<(), Diagnostic>,
    ) -> Report {
        let (naming, config) = (self.naming.lock(), self.config());
        let (mut report, mut configs) = (Report::default(), ZoneConfigs::new(ConfigKind::Added));
        let (mut arriving, mut seen) = (Vec::new(), HashSet::new());
        for (apex, pattern) in zones {
            let twice = || Diagnostic::error("the zone is listed twice", "");
            let of_api =
                self.zone_config(&apex).and_then(|_| self.metadata(&apex).listed_in.api().cloned());
            let of_api = of_api.map(|zone| ApiZone { pattern: Some(pattern.clone()), ..zone });
            let config = allows(&apex)
                .and_then(|()| match &of_api {
                    Some(zone) => self
                        .api_config(&config, zone)
                        .and_then(|new| self.ensure_keys_stay(&apex, &new).map(|()| new)),
                    None => added_config(&config, &pattern, &mut configs),
                })
                .and_then(|config| seen.insert(apex.clone()).then_some(config).ok_or_else(twice));
            match config {
                Ok(config) => {
                    let listed_in =
                        of_api.map_or(ListedIn::Added { pattern }, |it| ListedIn::Api(it.into()));
                    arriving.push(NewZone { apex, config, listed_in })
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

    fn ensure_keys_stay(&self, apex: &ZoneName, new: &ZoneConfig) -> Result<(), Diagnostic> {
        let folder =
            |settings: &ZoneSettings| settings.dnssec.as_ref().map(|it| self.config().key_dir(it));
        match self.settings(apex).and_then(|it| folder(&it)).zip(folder(&new.settings)) {
            Some((old, new))
                if old != new && !dnssec::KeyFolder::new(&new).has_keys(apex).unwrap_or(false) =>
            {
                let what = format!(
                    "the zone's keys are in {}, and that pattern's in {}",
                    old.display(),
                    new.display()
                );
                Err(Diagnostic::error(what, "copy the zone's key files there first"))
            }
            _ => Ok(()),
        }
    }

    fn has_failed_to_load(&self, apex: &ZoneName, config: &ZoneConfig) -> bool {
        !config.settings.is_secondary() && !self.has_loaded(apex)
    }

    fn is_consumer(&self, apex: &ZoneName) -> bool {
        self.zone_config(apex).is_some_and(|config| config.catalog(CatalogRole::Consumer).is_some())
    }

    fn ensure_added(&self, apex: &ZoneName) -> Result<(), Diagnostic> {
        let config = self
            .zone_config(apex)
            .ok_or_else(|| Diagnostic::error(ZoneError::Unknown.to_string(), ""))?;
        match config.kind {
            ConfigKind::Added | ConfigKind::Api | ConfigKind::MissingPattern { .. } => Ok(()),
            _ => Err(Diagnostic::error(
                format!("the zone was not added with `addzone`: it {}", config.describe()),
                "change it there",
            )),
        }
    }

    /// For a zone that changes its account, or returns after another may have taken a key's name.
    pub(crate) fn ensure_keys_are_own(&self, zone: &ApiZone) -> Result<(), ZoneError> {
        let (keys, metadata) = (self.tsig_keys.load(), Metadata::read(&zone.metadata)?);
        let is_foreign = |name: &&wire::NameBuf| {
            keys.get(*name).is_some_and(|it| {
                !it.stored.account.is_empty() && it.stored.account != zone.account
            })
        };
        match metadata.keys().find(is_foreign) {
            Some(name) => {
                let what = format!("the zone admits the key `{name}`, which is another account's");
                Err(ZoneError::refused(
                    what,
                    "delete that key, or take it out of the zone's metadata",
                ))
            }
            None => Ok(()),
        }
    }

    /// Serves a deleted zone again, as an added zone with the settings that it had.
    pub fn restore(&self, apex: &ZoneName) -> Report {
        let (naming, mut restored) = (self.naming.lock(), None);
        let committed = self.commit(apex, |zone| {
            let (digest, mut metadata) = deleted_content(zone)?;
            let config = match metadata.listed_in.clone() {
                ListedIn::Added { pattern } => {
                    let configs = &mut ZoneConfigs::new(ConfigKind::Added);
                    added_config(&self.config(), &pattern, configs)?
                }
                ListedIn::Api(of_api) => {
                    self.ensure_keys_are_own(&of_api)?;
                    self.api_config(&self.config(), &of_api)?
                }
                ListedIn::Catalog { catalog, pattern, .. }
                | ListedIn::Restored { catalog, pattern } => {
                    let (owner, configs) =
                        (self.zone_config(&catalog), &mut MemberConfigs::default());
                    let config =
                        configs.of_restored(&self.config(), (&catalog, owner), pattern.as_ref())?;
                    metadata.listed_in = ListedIn::Restored { catalog, pattern };
                    config
                }
                ListedIn::Config | ListedIn::Source { .. } => {
                    let advice = "put it back in the config or its source";
                    return Err(ZoneError::refused("the zone had no pattern", advice));
                }
            };
            restored =
                Some(NewZone { apex: apex.into(), config, listed_in: metadata.listed_in.clone() });
            self.store.protect()?;
            Ok(Action::Restore(self.open_merge_base(MergeBase { digest, mark: None })?, metadata))
        });
        if let Err(error) = committed {
            return Report::from(Outcome::failed(Some(apex), error)).logged();
        }
        let (mut report, loaded) = self.add(Vec::from_iter(restored), naming);
        report
            .outcomes
            .iter_mut()
            .filter(|it| it.verdict.is_ok())
            .for_each(|it| it.verdict = Verdict::Restored);
        report.append(loaded);
        report.append(self.follow_catalogs());
        report.logged()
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

fn deleted_content(zone: &LockedZone<'_>) -> Result<(u128, ZoneMetadata), ZoneError> {
    let StoredZone { version, metadata, .. } = &zone.stored;
    let (what, advice) = match (zone.config(), version, &metadata.provenance.deleted) {
        (Ok(_), None, Some(_)) => {
            ("another zone has the name, and has no content yet", "remove that one first")
        }
        (Ok(_), ..) => {
            ("the zone is served", "`zonecast ctl rollback` brings back an earlier version")
        }
        (_, Some(_), _) => (
            "the zone was not deleted",
            "put it back in the config or its source, and it returns as it was",
        ),
        (_, None, Some(deleted)) => return Ok((**deleted).clone()),
        (_, None, None) => (
            "no removed zone of this name is kept",
            "`zonecast ctl zonestatus --removed` lists those that are",
        ),
    };
    Err(ZoneError::refused(what, advice))
}
