//! Makes the registry match the config and what its sources hold.

use std::cell::LazyCell;
use std::mem::take;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use answer::AccessList;
use config::{CatalogRole, Config, Source, ZoneSettings};
use diagnostic::Diagnostic;
use foldhash::{HashMap, HashMapExt, HashSet, HashSetExt};
use snapshot::ZoneVersion;
use wire::ZoneName;

use crate::catalog::consumer::MemberConfigs;
use crate::catalog_members::MemberList;
use crate::commit::{Action, BatchMode};
use crate::error::ZoneError;
use crate::files::Rescan;
use crate::files::read::{FoundZone, ZoneFile};
use crate::manager::ZoneManager;
use crate::mass_removal::Departures;
use crate::metadata::{FileName, ListedIn, StoredZone, ZoneMetadata, source_id};
use crate::registry::Registration;
use crate::registry::catalog_work::CatalogChanges;
use crate::registry::related::DerivedWork;
use crate::removal::Removal;
use crate::report::{Outcome, Report, Verdict};
use crate::zone_config::{ConfigKind, ZoneConfig, ZoneConfigs, pattern_of};

/// The zones that each file of a source held, by the file's name.
type ZonesByFile = HashMap<Option<FileName>, Vec<ZoneName>>;

struct Scan<'a> {
    manager: &'a ZoneManager,
    config: &'a Config,
    rescan: Rescan,
    report: Report,
    files: Vec<ZoneFile>,
    /// By the source's id.
    sources: HashMap<u64, Arc<ZoneConfig>>,
    stored_by_source: HashMap<u64, ZonesByFile>,
    /// Zones that go unless a source turns out to have them.
    leaving: HashSet<ZoneName>,
    /// Those whose removal is not held.
    approved: HashSet<ZoneName>,
    /// Those that are private, and that a source without `allow-query` has.
    exposed: HashSet<ZoneName>,
    /// Where the zones that are new to a source were found.
    claimed: HashMap<ZoneName, PathBuf>,
    changed: Vec<(ZoneName, Registration)>,
    members: Vec<(ZoneName, ListedIn)>,
    /// Zones whose metadata may lag behind their settings.
    outdated: Vec<ZoneName>,
    /// The zones that are stored as private.
    private: HashSet<ZoneName>,
    /// At the start: the zones whose stored version we have signed.
    signed: Vec<ZoneName>,
    /// The zones that views change, or have changed.
    with_views: Vec<ZoneName>,
    /// The sources that are images.
    images: Vec<ZoneFile>,
    /// Zones that a file holds although another has them, with the error for that.
    duplicates: Vec<(ZoneFile, ZoneName, Diagnostic)>,
}

impl ZoneManager {
    pub(crate) fn scan(&self, rescan: Rescan) -> Result<Report, ZoneError> {
        self.scan_with(rescan, HashSet::new())
    }

    /// The removal of the `approved` zones is not held.
    pub(crate) fn scan_with(
        &self,
        rescan: Rescan,
        approved: HashSet<ZoneName>,
    ) -> Result<Report, ZoneError> {
        let (scanning, naming, config) = (self.scanning.lock(), self.naming.lock(), self.config());
        let configured = self.zones_where(ZoneConfig::is_configured);
        self.api_configs.lock().clear();
        let mut scan = Scan {
            manager: self,
            config: &config,
            rescan,
            report: Report::default(),
            files: Vec::new(),
            sources: HashMap::new(),
            stored_by_source: HashMap::new(),
            leaving: configured.into_iter().map(|(apex, _)| apex).collect(),
            approved,
            exposed: HashSet::new(),
            claimed: HashMap::new(),
            changed: Vec::new(),
            members: Vec::new(),
            outdated: Vec::new(),
            private: HashSet::new(),
            signed: Vec::new(),
            with_views: Vec::new(),
            images: Vec::new(),
            duplicates: Vec::new(),
        };
        scan.register_zone_tables();
        scan.register_stored()?;
        config.sources.iter().for_each(|source| scan.register_source(source));
        scan.register_members();
        scan.update_metadata();
        drop(naming);
        // New access lists do not wait for the files.
        let reconfigured =
            scan.changed.iter().filter(|(_, how)| *how == Registration::Reconfigured);
        self.publish_views(reconfigured.map(|(apex, _)| apex));

        let mut files = take(&mut scan.files);
        // The first file to claim a new zone gets it, in whichever source the other one is.
        files.sort_by_cached_key(|file| load::FileNameForm::of(&file.path));
        let (loaded, mut verified) =
            self.load_and_claim(files, rescan, &mut |file, found| scan.claim(file, found));
        scan.report.append(loaded);
        verified.append(&mut scan.find_moved_zones());
        let mut with_views = take(&mut scan.with_views);
        let mut report = scan.finish();
        with_views.extend(
            config.views.iter().flat_map(|_| self.zones_with(|it| !it.view_files.is_empty())),
        );
        with_views = sorted(with_views);
        with_views.dedup();
        report.append_later_work(self.reload_views(&with_views, rescan));
        if rescan != Rescan::Start {
            report.append_later_work(self.derive_waiting());
        }
        let mut report = report.logged();
        // The next scan does not wait for a `verify-command`.
        drop(scanning);
        if !verified.is_empty() {
            report.append(self.load_verified_files(verified, rescan).logged());
            if rescan != Rescan::Start {
                report.append(self.derive_waiting().logged());
                report.append(self.follow_catalogs().logged());
            }
        }
        Ok(report)
    }

    /// A source on the command line that never existed is a typo, which must remove nothing.
    pub(crate) fn ensure_sources_exist(&self) -> Result<(), ZoneError> {
        let config = self.config();
        for Source { path, .. } in config.sources.iter().filter(|_| config.path.is_none()) {
            let Err(error) = self.environment.files.info(path) else { continue };
            let mut listings =
                self.stored_zones().flatten().map(|(_, zone)| zone.metadata.listed_in);
            if !listings.any(
                |it| matches!(it, ListedIn::Source { source, .. } if source == source_id(path)),
            ) {
                return Err(ZoneError::refused(
                    format!("cannot read {}: {error}", path.display()),
                    "",
                ));
            }
        }
        Ok(())
    }

    /// Loads the files of `zones` that changed. Without any, it looks at every source.
    pub fn reload(&self, zones: &[ZoneName], force: bool) -> Report {
        let rescan = if force { Rescan::Forced } else { Rescan::Changes };
        self.reload_keys(zones);
        self.scan_cds_now(zones);
        match zones {
            [] => self.scan(rescan).unwrap_or_else(Report::from),
            _ => self.reload_zones(zones, rescan).logged(),
        }
    }
}

impl Scan<'_> {
    fn register_zone_tables(&mut self) {
        let mut configs = ZoneConfigs::new(ConfigKind::ZoneTable);
        self.manager.registry.write().reserve(self.config.zones.len());
        for zone in &self.config.zones {
            let config = configs.of(&zone.settings);
            let holder = self.manager.zone_config(&zone.name);
            if holder.as_ref().is_some_and(|it| it.kind == ConfigKind::Api) {
                self.report.push(clash_with_api(&zone.name));
                continue;
            }
            let was_private = holder.is_some_and(|it| it.is_private());
            let guarded = was_private.then(|| self.keep_catalog_private(&zone.name, &config));
            self.register_with_file(
                &zone.name,
                &guarded.flatten().unwrap_or(config),
                ListedIn::Config,
            );
        }
    }

    /// For a zone that was private: a catalog does not become public by losing its `catalog` key.
    fn keep_catalog_private(
        &self,
        apex: &ZoneName,
        config: &ZoneConfig,
    ) -> Option<Arc<ZoneConfig>> {
        let is_catalog = || self.manager.content(apex).is_ok_and(|it| MemberList::new(&it).is_ok());
        (!config.is_private() && is_catalog()).then(|| config.as_private())
    }

    /// Registers the zones that only the store knows of, and learns what each source held. Nothing
    /// has been written when this fails.
    fn register_stored(&mut self) -> Result<(), ZoneError> {
        let mut added = ZoneConfigs::new(ConfigKind::Added);
        let has_no_config = self.config.path.is_none() && self.config.sources.is_empty();
        // Without the config, nobody is known to be allowed to ask a private zone.
        let of_state_folder = has_no_config.then(|| {
            [None, Some(AccessList::default())].map(|allow_query| {
                let settings = ZoneSettings { allow_query, ..ZoneSettings::default() };
                ZoneConfig::new(ConfigKind::StateFolder, &Arc::new(settings))
            })
        });
        let mut bases = Vec::new();
        for zone in self.manager.stored_zones() {
            let (apex, zone) = zone?;
            let mut table =
                self.holder(&apex).filter(|config| config.kind == ConfigKind::ZoneTable);
            let (apex, zone) =
                match table.is_none().then(|| self.table_in_other_view(&apex, &zone)).flatten() {
                    Some(new) => {
                        self.manager.move_zone(&apex, &new)?;
                        self.leaving.remove(&apex);
                        table = self.holder(&new);
                        (new.clone(), self.manager.stored(&new)?)
                    }
                    None => (apex, zone),
                };
            self.with_views.extend((!zone.metadata.extras.views.is_empty()).then(|| apex.clone()));
            if self.rescan == Rescan::Start && zone.metadata.extras.has_derived_sets {
                self.manager
                    .registry
                    .write()
                    .followers
                    .waiting
                    .insert(apex.clone(), DerivedWork::whole());
            }
            bases.extend(zone.metadata.base_ids().map(|id| (id, apex.clone())));
            if self.rescan == Rescan::Start && zone.metadata.signing.renewal().is_some() {
                self.signed.push(apex.clone());
            }
            let has_timers = || {
                let is_signed = zone.version.as_ref().is_some_and(ZoneVersion::is_signed);
                zone.metadata.is_unwritten
                    || is_signed
                    || zone.metadata.provenance.is_serial_unknown
                    || zone.metadata.provenance.has_generated_zonemd
                    || !zone.metadata.extras.aliases.is_empty()
            };
            if self.rescan == Rescan::Start && has_timers() {
                self.manager.registry.write().stored_with_timers.push(apex.clone());
            }
            let is_removed = zone.metadata.provenance.removed_at.is_some();
            let is_private = zone.metadata.provenance.is_private;
            self.private.extend(is_private.then(|| apex.clone()));
            // At the start, only the store tells that the name is the API's.
            if table.take_if(|_| zone.metadata.listed_in.api().is_some()).is_some() {
                self.files.retain(|file| !file.known.contains(&apex));
                self.report.push(clash_with_api(&apex));
            }
            let of_private = table.as_ref().filter(|_| is_private);
            if let Some(guarded) = of_private.and_then(|it| self.keep_catalog_private(&apex, it)) {
                self.register(&apex, &guarded);
            }
            let is_relisted =
                table.is_some() && (is_removed || zone.metadata.listed_in != ListedIn::Config);
            if is_relisted || zone.has_unrecorded_primaries() {
                self.outdated.push(apex.clone());
            }
            match (&of_state_folder, zone.metadata.listed_in.clone()) {
                _ if table.is_some() => {}
                _ if is_removed => self.manager.track_removed(&apex, &zone),
                (Some([open, private]), _) => {
                    let is_catalog = || zone.version.iter().any(|it| MemberList::new(it).is_ok());
                    self.register(&apex, if is_private || is_catalog() { private } else { open });
                }
                (None, listed_in) => self.register_listed(apex, listed_in, &mut added),
            }
        }
        if self.rescan == Rescan::Start {
            self.manager.check_bases(bases);
        }
        Ok(())
    }

    /// The new `[[zone]]` of a stored zone whose own has gone, if only its `view` can have changed.
    fn table_in_other_view(&self, apex: &ZoneName, zone: &StoredZone) -> Option<ZoneName> {
        let ZoneMetadata { listed_in, provenance, last_read, .. } = &zone.metadata;
        if *listed_in != ListedIn::Config
            || provenance.removed_at.is_some()
            || zone.version.is_none()
        {
            return None;
        }
        let mut tables = self.manager.zones_named(apex);
        // Another file is another zone, which must not show this one's updates.
        let has_same_source =
            |name: &ZoneName, config: &ZoneConfig| match config.file(apex, listed_in) {
                _ if config.settings.is_secondary() => {
                    name.view().is_some() && !provenance.primaries.is_empty()
                }
                Some(path) => {
                    last_read.settings == config.read_hash(&path)
                        || self.manager.is_fresh(last_read, &path)
                }
                None => true,
            };
        tables.retain(|name| {
            let table = self.holder(name).filter(|it| it.kind == ConfigKind::ZoneTable);
            table.is_some_and(|it| has_same_source(name, &it)) && !self.manager.has_loaded(name)
        });
        tables.pop().filter(|_| tables.is_empty())
    }

    fn register_listed(&mut self, apex: ZoneName, listed_in: ListedIn, added: &mut ZoneConfigs) {
        match listed_in {
            ListedIn::Added { ref pattern } => {
                let config = pattern_of(self.config, pattern).map(|settings| added.of(settings));
                return self.register_with_pattern(&apex, config, listed_in);
            }
            ListedIn::Api(ref zone) => {
                let config = self.manager.api_config(self.config, zone);
                return self.register_with_pattern(&apex, config, listed_in);
            }
            ListedIn::Catalog { .. } | ListedIn::Restored { .. } => {
                return self.members.push((apex, listed_in));
            }
            ListedIn::Source { source, file } => {
                let files = self.stored_by_source.entry(source).or_default();
                files.entry(file).or_default().push(apex.clone());
            }
            ListedIn::Config => {}
        }
        self.leaving.insert(apex);
    }

    /// Members go with their catalog, which must be in the registry by now.
    fn register_members(&mut self) {
        let mut configs = MemberConfigs::default();
        self.manager.registry.write().reserve(self.members.len());
        for (apex, listed_in) in take(&mut self.members) {
            if let ListedIn::Restored { catalog, pattern } = &listed_in {
                let owner = (catalog, self.holder(catalog));
                let config = configs.of_restored(self.config, owner, pattern.as_ref());
                self.register_with_pattern(&apex, config, listed_in);
                continue;
            }
            let ListedIn::Catalog { catalog, pattern, .. } = &listed_in else { continue };
            match self.holder(catalog).filter(|_| self.is_consumer(catalog, &self.leaving)) {
                Some(owner) => {
                    let config =
                        configs.of(self.config, catalog, &owner.settings, pattern.as_ref());
                    self.register_with_pattern(&apex, config, listed_in);
                }
                None => _ = self.leaving.insert(apex),
            }
        }
    }

    fn register_with_pattern(
        &mut self,
        apex: &ZoneName,
        config: Result<Arc<ZoneConfig>, Diagnostic>,
        listed_in: ListedIn,
    ) {
        let why = match config {
            Ok(config) => return self.register_with_file(apex, &config, listed_in),
            Err(why) => why,
        };
        let old = self.manager.zone_config(apex).filter(|old| old.can_serve());
        let kind =
            ConfigKind::MissingPattern { has_settings: old.is_some(), problem: why.one_line() };
        self.register(
            apex,
            &ZoneConfig::new(kind, &old.map(|it| it.settings.clone()).unwrap_or_default()),
        );
        // A member's catalog may yet give it another pattern.
        if !matches!(listed_in, ListedIn::Catalog { .. }) {
            self.report.push(Outcome::failed(Some(apex), why));
        }
    }

    fn register_source(&mut self, source: &Source) {
        let (id, files) = (source_id(&source.path), &self.manager.environment.files);
        let config = ZoneConfig::new(ConfigKind::Source(source.clone()), &source.settings);
        self.sources.insert(id, config.clone());
        let mut stored = self.stored_by_source.remove(&id).unwrap_or_default();
        let was_folder = || stored.keys().any(Option::is_some);
        let mut with_bind_files = None;
        let paths = match files.info(&source.path).map_or_else(|_| was_folder(), |it| it.is_folder)
        {
            true => match files.list(&source.path) {
                Ok(listing) => {
                    with_bind_files = Some(listing.with_bind_files);
                    listing.files.into_iter().map(|path| (FileName::of(&path), path)).collect()
                }
                Err(error) => return self.keep_folder(&config, &source.path, stored, &error),
            },
            false => vec![(None, source.path.clone())],
        };
        self.files.reserve(paths.len());
        self.claimed.reserve(paths.len().saturating_sub(stored.len()));
        self.manager.registry.write().reserve(paths.len());
        for (file, path) in paths {
            let known = stored.remove(&file).unwrap_or_default();
            let must_read =
                known.iter().fold(false, |must, apex| self.register(apex, &config) | must);
            let (config, listed_in) = (config.clone(), ListedIn::Source { source: id, file });
            let file = ZoneFile {
                has_bind_files: with_bind_files.as_ref().map(|it| it.contains(&path)),
                path,
                config,
                listed_in,
                known,
                is_open: true,
                must_read,
                stamps_before: None,
            };
            self.images.extend(load::is_image(&file.path).then(|| file.as_new()));
            self.files.push(file);
        }
    }

    /// A folder that cannot be read removes nothing.
    fn keep_folder(
        &mut self,
        config: &Arc<ZoneConfig>,
        path: &Path,
        stored: ZonesByFile,
        error: &std::io::Error,
    ) {
        let what = format!("cannot read the folder: {error}");
        let diagnostic = Diagnostic::error(what, "its zones are served as they were").in_file(path);
        for apex in sorted(stored.into_values().flatten()) {
            self.register(&apex, config);
            self.manager.mark_stale(&apex, diagnostic.one_line());
        }
        self.report.push(Outcome::failed(None, diagnostic));
    }

    fn register_with_file(
        &mut self,
        apex: &ZoneName,
        config: &Arc<ZoneConfig>,
        listed_in: ListedIn,
    ) {
        let must_read = self.register(apex, config);
        self.files
            .extend(ZoneFile::of(apex, config, listed_in).map(|file| file.read_anyway(must_read)));
    }

    /// Tells whether the zone is new to a running daemon, which has not watched its file.
    fn register(&mut self, apex: &ZoneName, config: &Arc<ZoneConfig>) -> bool {
        self.leaving.remove(apex);
        let registration = self.manager.registry.write().insert(apex, config);
        let is_changed = registration != Registration::Same && self.rescan != Rescan::Start;
        self.changed.extend(is_changed.then(|| (apex.into(), registration)));
        is_changed && registration == Registration::New
    }

    /// The config of a zone that stays.
    fn holder(&self, apex: &ZoneName) -> Option<Arc<ZoneConfig>> {
        self.manager.zone_config(apex).filter(|_| !self.leaving.contains(apex))
    }

    /// A catalog that has lost its pattern may be one still.
    fn is_consumer(&self, catalog: &ZoneName, leaving: &HashSet<ZoneName>) -> bool {
        let config = self.manager.zone_config(catalog).filter(|_| !leaving.contains(catalog));
        config.is_some_and(|it| it.catalog(CatalogRole::Consumer).is_some() || !it.can_serve())
    }

    /// Stores that a `[[zone]]` has taken a zone over, whose content a secondary has, and which zones
    /// are private.
    fn update_metadata(&mut self) {
        let (mut zones, mut was_private) = (take(&mut self.outdated), take(&mut self.private));
        let mut private = self.manager.zones_where(ZoneConfig::is_private);
        private.retain(|(apex, _)| !was_private.remove(apex) && self.manager.has_loaded(apex));
        zones.extend(private.into_iter().map(|(apex, _)| apex).chain(was_private));
        let mut zones = sorted(zones);
        zones.dedup();
        let zones = zones.into_iter().map(|apex| (apex, ())).collect();
        let results = self.manager.commit_all(zones, BatchMode::Serial, |zone, ()| {
            let Ok(config) = zone.config() else { return Ok(Action::Nothing) };
            let mut metadata = zone.stored.metadata.clone();
            if config.kind == ConfigKind::ZoneTable {
                metadata = metadata.listed(ListedIn::Config);
            }
            if zone.stored.has_unrecorded_primaries() {
                metadata.record_primaries(&config.settings);
            }
            config.record_privacy(&mut metadata);
            Ok(zone.set_metadata(metadata))
        });
        let failure = results.into_iter().find_map(|(_, result)| result.err());
        self.report.outcomes.extend(failure.map(|error| Outcome::failed(None, error)));
    }

    /// Decides what becomes of the zones of a file that may hold any.
    fn claim(&mut self, file: &ZoneFile, found: &mut Vec<FoundZone>) {
        if !file.is_open {
            return;
        }
        let _naming = self.manager.naming.lock();
        let (mut missing, duplicates) =
            (HashSet::<_>::from_iter(&file.known), self.duplicates.len());
        found.retain(|FoundZone { apex, .. }| {
            if missing.remove(apex) {
                return true;
            }
            if self.leaving.contains(apex)
                && !file.config.is_private()
                && !self.approved.contains(apex)
                && (self.manager.metadata(apex).provenance.is_private
                    || self.manager.zone_config(apex).is_some_and(|it| it.is_private()))
            {
                self.exposed.insert(apex.clone());
                return false;
            }
            // A catalog yields to the config, whichever came first.
            let Some(holder) = self.holder(apex).filter(|it| it.kind != ConfigKind::CatalogMember)
            else {
                self.register(apex, &file.config);
                self.claimed.insert(apex.clone(), file.path.clone());
                return true;
            };
            if holder.kind != ConfigKind::ZoneTable {
                let stored = || holder.file(apex, &self.manager.metadata(apex).listed_in);
                let error = match self.claimed.get(apex).cloned().or_else(stored) {
                    Some(first) => Diagnostic::duplicate(apex, &first, &file.path),
                    None => {
                        let what = format!("the zone `{apex}` {} already", holder.describe());
                        Diagnostic::error(what, "remove one of the two").in_file(&file.path)
                    }
                };
                self.duplicates.push((file.as_new(), apex.clone(), error));
            } else if let Some(warning) = load::warn_if_overridden(
                &file.path,
                apex,
                holder.file(apex, &ListedIn::Config).as_deref(),
            ) {
                self.report
                    .push(Outcome { verdict: Verdict::Skipped, ..Outcome::failed(None, warning) });
            }
            false
        });
        if self.duplicates.len() > duplicates {
            found.iter_mut().for_each(FoundZone::keep_due);
        }
        self.leaving.extend(missing.into_iter().cloned());
    }

    /// A zone that leaves one place may be in a file that was read first, or in an unchanged image.
    /// Gives the files that are still to be loaded.
    fn find_moved_zones(&mut self) -> Vec<ZoneFile> {
        let (moved, others): (Vec<_>, Vec<_>) =
            self.duplicates.drain(..).partition(|(_, apex, _)| self.leaving.contains(apex));
        let texts = moved.into_iter().map(|it| it.0).filter(|file| !load::is_image(&file.path));
        let images = self.images.drain(..).filter(|_| !self.leaving.is_empty());
        let (files, wanted) = (texts.chain(images).collect(), self.leaving.clone());
        let (mut loaded, verified) =
            self.manager.load_and_claim(files, self.rescan, &mut |file, found| {
                found.retain(|zone| wanted.contains(&zone.apex));
                self.claim(file, found);
            });
        // An image that cannot be read has been reported already.
        loaded.outcomes.retain(|outcome| outcome.zone.is_some());
        self.report.append(loaded);
        let errors = others.into_iter().chain(self.duplicates.drain(..));
        self.report.outcomes.extend(errors.map(|(.., error)| Outcome::failed(None, error)));
        verified
    }

    /// The zones that nothing lists any more.
    fn vanished(&mut self) -> Vec<ZoneName> {
        let files = &self.manager.environment.files;
        let is_source_missing = self.config.sources.iter().any(|it| files.info(&it.path).is_err());
        let leaving = take(&mut self.leaving);
        let mut vanished = sorted(leaving.iter().cloned());
        vanished.retain(|apex| {
            let StoredZone { metadata, .. } = self.manager.stored(apex).unwrap_or_default();
            let source = match metadata.listed_in {
                ListedIn::Source { source, .. } => source,
                ListedIn::Config => return true,
                // `addzone`, the API or a catalog has taken the name since the scan began.
                ListedIn::Added { .. } | ListedIn::Restored { .. } | ListedIn::Api(_) => {
                    return false;
                }
                ListedIn::Catalog { catalog, .. } => return !self.is_consumer(&catalog, &leaving),
            };
            match self.sources.get(&source).cloned() {
                // The missing source may be a mistyped name for this one.
                None if is_source_missing => {
                    self.manager.register_absent(
                        [apex].into_iter().filter(|_| self.rescan == Rescan::Start),
                    );
                    false
                }
                None => true,
                // If its removal is held, the zone is served under the source's present settings.
                Some(config) => {
                    self.register(apex, &config);
                    true
                }
            }
        });
        vanished
    }

    fn finish(mut self) -> Report {
        let (manager, naming) = (self.manager, self.manager.naming.lock());
        let mut leaving = self.vanished();
        let added = LazyCell::new(|| {
            let new = self.changed.iter().filter(|(_, how)| *how == Registration::New);
            HashSet::<_>::from_iter(new.map(|(apex, _)| apex))
        });
        let is_new = |apex: &ZoneName| self.claimed.contains_key(apex) || added.contains(apex);
        // What a command line no longer names is not missed.
        let holds_absent = self.rescan == Rescan::Start && self.config.path.is_some();
        let departures =
            Departures { approved: &self.approved, exposed: &self.exposed, holds_absent };
        let holds = manager.hold_removals(&mut leaving, departures, is_new);
        drop(added);
        self.report.outcomes.extend(holds);
        let gone = HashSet::<_>::from_iter(&leaving);
        self.changed.retain(|(apex, _)| !gone.contains(apex));
        let removed = manager.remove_zones(leaving, Removal::Vanished);
        drop(naming);

        let outcomes = self.report.outcomes.iter().filter(|_| !self.changed.is_empty());
        let reported: HashSet<_> = outcomes.flat_map(|it| it.zone.clone()).collect();
        let (zones, registrations): (Vec<_>, Vec<_>) = self.changed.into_iter().unzip();
        manager.activate(&zones);
        manager.apply_signing_settings(&zones);
        for (apex, registration) in zones.iter().zip(registrations) {
            match registration {
                Registration::New if reported.contains(apex) => {}
                Registration::New => self.report.push(Outcome::new(apex, Verdict::Added)),
                _ => self.report.push(Outcome::new(apex, Verdict::Reconfigured)),
            }
        }
        self.report.append(removed);
        let now = manager.steady_time();
        manager.edit_registry(|registry| {
            for apex in &self.signed {
                registry.update(apex, |zone| _ = zone.signing.get_or_insert_default());
            }
            for apex in registry.catalogs.clone() {
                registry.add_catalog_work_soon(&apex, CatalogChanges::All, now);
            }
        });
        self.report.append(match self.rescan {
            Rescan::Start => manager.produce_catalogs(),
            _ => manager.follow_catalogs(),
        });
        let of_sources =
            self.report.outcomes.iter().filter(|it| it.zone.is_none() && !it.verdict.is_ok());
        let problems = of_sources.filter_map(|fault| Some(fault.diagnostics.first()?.one_line()));
        manager.registry.write().source_problems = problems.collect();
        self.report
    }
}

/// The zone's records exist nowhere else, so a `[[zone]]` does not take it over.
fn clash_with_api(apex: &ZoneName) -> Outcome {
    let what =
        format!("the [[zone]] `{apex}` is passed over, since the API has made a zone of that name");
    let advice =
        "remove the table; or save `zonecast ctl dump` as its file, and run `delzone` first";
    Outcome::failed(None, Diagnostic::error(what, advice))
}

/// Gives the work an order that no hash decides.
fn sorted(zones: impl IntoIterator<Item = ZoneName>) -> Vec<ZoneName> {
    let mut zones = Vec::from_iter(zones);
    zones.sort_unstable_by(ZoneName::bytes_cmp);
    zones
}
