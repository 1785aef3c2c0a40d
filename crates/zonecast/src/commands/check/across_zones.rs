//! Checks the zones of a config against each other, as each view shows them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::path::Path;

use budget::Budget;
use config::{ChildDs, Config, ZoneSettings};
use diagnostic::Diagnostics;
use dnssec::Dnskey;
use load::{Content, Input, InputKind, Options, Origin, ZoneList};
use rayon::prelude::*;
use snapshot::ZoneVersion;
use wire::{Name, Rtype, ViewName, ZoneName};
use zone::check::{KnownZone, KnownZones, Subject};
use zone::{Findings, Rrset, ZoneRead};

use super::settings::{SettingsCheck, has_signed_soa};
use super::views::{self, ViewFiles};
use crate::long_work;
use crate::report::Report;
use crate::sources::Sources;

/// The zones that have been read, as images, which take a fraction of the memory of parsed text.
#[derive(Default)]
pub(super) struct ReadZones<'a> {
    images: BTreeMap<Option<ViewName>, ZoneList>,
    files: HashMap<ZoneName, ZoneFile<'a>>,
}

struct ZoneFile<'a> {
    path: Box<Path>,
    source: u32,
    is_confined: bool,
    settings: &'a ZoneSettings,
}

struct ConfiguredZone<'a> {
    name: ZoneName,
    settings: &'a ZoneSettings,
    content: Option<(ZoneVersion, ZoneFile<'a>)>,
    view_files: ViewFiles,
}

/// A zone as one view shows it.
#[derive(Clone, Copy)]
struct Shown<'a> {
    zone: &'a ConfiguredZone<'a>,
    version: Option<&'a ZoneVersion>,
}

impl<'a> ReadZones<'a> {
    /// Nothing for a config with one zone and no view.
    pub(super) fn of(config: &Config) -> Option<Self> {
        (config.zones.len() > 1 || !config.sources.is_empty() || config.views.is_some())
            .then(Self::default)
    }

    pub(super) fn add(
        &mut self,
        name: ZoneName,
        input: &Input<'_>,
        settings: &'a ZoneSettings,
        image: io::Result<Content>,
    ) {
        let (path, is_confined) = (input.path.clone(), input.kind != InputKind::Configured);
        let list = self.images.entry(name.view().cloned());
        list.or_insert_with(|| ZoneList::new(Budget::of_process())).push(image);
        self.files.insert(name, ZoneFile { path, source: input.source, is_confined, settings });
    }

    pub(super) fn check(
        self,
        config: &'a Config,
        sources: &Sources<'_>,
        settings_check: &SettingsCheck<'_>,
        report: &mut Report,
    ) -> anyhow::Result<()> {
        let zones = self.with_view_files(config, report)?;
        let mut check = Check { sources, settings_check, report, reported: HashSet::new() };
        let shared = zones.iter().filter(|zone| zone.name.view().is_none());
        let shared = HashMap::from_iter(shared.map(|zone| (zone.name.name(), Shown::plain(zone))));
        check.run(None, &shared);
        for view in config.views.iter().flat_map(|it| it.views()).map(|it| &it.name) {
            let changed = zones.iter().filter_map(|zone| {
                let (version, (_, file)) =
                    zone.content.as_ref().map(|it| &it.0).zip(zone.view_files.get(view))?;
                Some(views::with_file(version.clone(), file).map(|version| (zone, version)))
            });
            let changed = changed.collect::<anyhow::Result<Vec<_>>>()?;
            let own =
                zones.iter().filter(|zone| zone.settings.only_in.contains(view)).map(Shown::plain);
            let differing = Vec::from_iter(
                own.chain(changed.iter().map(|(zone, it)| Shown { zone, version: Some(it) })),
            );
            if !differing.is_empty() {
                let mut shown = shared.clone();
                shown.extend(differing.into_iter().map(|it| (it.zone.name.name(), it)));
                check.run(Some(view), &shown);
            }
        }
        Ok(())
    }

    fn with_view_files(
        mut self,
        config: &'a Config,
        report: &mut Report,
    ) -> io::Result<Vec<ConfiguredZone<'a>>> {
        let unread = config.zones.iter().filter(|zone| !self.files.contains_key(&zone.name));
        let mut zones = Vec::from_iter(unread.map(|it| (it.name.clone(), &*it.settings, None)));
        for (view, images) in self.images {
            for content in images.into_sorted()? {
                let name = ZoneName::new(content.apex(), view.clone());
                let Some(file) = self.files.remove(&name) else { continue };
                let version = ZoneVersion::from(content.into_image(long_work::build())?);
                zones.push((name, file.settings, Some((version, file))));
            }
        }
        let with_files = |(name, settings, content): (
            ZoneName,
            &'a ZoneSettings,
            Option<(ZoneVersion, ZoneFile<'a>)>,
        )| {
            let is_confined = content.as_ref().is_some_and(|it| it.1.is_confined);
            let view_files = views::read_files(&name, settings, is_confined, report);
            let signed =
                content.as_ref().filter(|it| settings.dnssec.is_none() && has_signed_soa(&it.0));
            if let Some((path, _)) = signed.and(view_files.values().next()) {
                report.add(views::signed_elsewhere(&name).in_file(path).into());
            }
            ConfiguredZone { name, settings, content, view_files }
        };
        Ok(zones.into_iter().map(with_files).collect())
    }
}

impl<'a> Shown<'a> {
    fn plain(zone: &'a ConfiguredZone<'a>) -> Self {
        Self { zone, version: zone.content.as_ref().map(|it| &it.0) }
    }

    /// A view's own child has no DS in a shared parent, and a view's file may replace that of another.
    fn keeps_ds_of(self, child: &ZoneName, view: Option<&ViewName>) -> bool {
        let in_file = view.and_then(|view| self.zone.view_files.get(view)?.1.node(child));
        self.zone.settings.child_ds != ChildDs::Off
            && (child.view().is_none() || child.view() == self.zone.name.view())
            && !in_file.is_some_and(|node| node.view().has(Rtype::DS))
    }

    fn known(self) -> KnownZone<'a> {
        let content = self.version.map(|it| it as &dyn ZoneRead);
        let table = self.zone.settings.dnssec.as_ref();
        let is_signed =
            table.map_or(content.is_some_and(has_signed_soa), |it| !it.rules.is_insecure());
        KnownZone { apex: &self.zone.name, content, is_signed }
    }
}

struct Check<'a> {
    sources: &'a Sources<'a>,
    settings_check: &'a SettingsCheck<'a>,
    report: &'a mut Report,
    /// So that a fault of the zone is not named again for each view.
    reported: HashSet<String>,
}

impl Check<'_> {
    fn run(&mut self, view: Option<&ViewName>, shown: &HashMap<&Name, Shown<'_>>) {
        let closest = |name: &Name| name.ancestors().find_map(|apex| shown.get(apex)).copied();
        let settings_check = self.settings_check;
        let is_ds_wrong = |child: KnownZone<'_>, ds: Rrset<'_>| {
            let (settings, parent) =
                (shown[child.apex].zone.settings, child.apex.parent().and_then(closest));
            let is_kept = settings.dnssec.is_some()
                && parent.is_some_and(|it| it.keeps_ds_of(&shown[child.apex].zone.name, view));
            let keys = settings_check.served_keys(child, settings).filter(|_| !is_kept);
            keys.is_some_and(|keys| Dnskey::none_matches(&keys, child.apex, ds))
        };
        let (find, all) = (
            |name: &Name| closest(name).map(Shown::known),
            Vec::from_iter(shown.values().map(|it| it.known())),
        );
        let zones = KnownZones::new(&find, &all, &is_ds_wrong);
        let faulty = shown.par_iter().filter_map(|(_, it)| {
            let findings = Subject::unplaced(it.version?).warnings_among(&zones);
            (!findings.kept().is_empty()).then_some((it.zone, findings))
        });
        let mut faulty: Vec<_> = faulty.collect();
        faulty.sort_unstable_by(|a, b| a.0.name.listing_cmp(&b.0.name));
        for (zone, findings) in faulty {
            let Some((_, file)) = &zone.content else { continue };
            let mut found = match view.and_then(|view| zone.view_files.get(view)) {
                Some((path, _)) => load::describe(&findings, path, &[]),
                None => with_lines(
                    &zone.name,
                    &file.path,
                    self.sources.options(file.source),
                    &zones,
                    &findings,
                ),
            };
            let Some(view) = view else {
                self.reported.extend(found.shown.iter().map(|it| it.message.clone()));
                self.report.add(found);
                continue;
            };
            for mut warning in
                found.shown.drain(..).filter(|it| self.reported.insert(it.message.clone()))
            {
                warning.message.insert_str(0, &format!("in the view {view}, "));
                self.report.add(warning.into());
            }
        }
    }
}

/// An image has no line numbers, so the few files with findings are read and checked again.
fn with_lines(
    apex: &Name,
    path: &Path,
    options: Options<'_>,
    zones: &KnownZones<'_>,
    findings: &Findings,
) -> Diagnostics {
    let options = Options { origin: Origin::Given(apex), thorough: None, ..options };
    let loaded = (!load::is_image(path) && path.is_file()).then(|| load::load(path, &options));
    match loaded.and_then(|it| Some((it.zone.ok()?, it.files))) {
        Some((zone, files)) => {
            load::describe(&Subject::from(&zone).warnings_among(zones), path, &files)
        }
        None => load::describe(findings, path, &[]),
    }
}
