//! Checks the zones of a config against each other.

use std::collections::HashMap;
use std::io;
use std::path::Path;

use budget::Budget;
use config::{Config, ZoneSettings};
use diagnostic::Diagnostics;
use dnssec::Dnskey;
use load::{Content, Input, Options, Origin, ZoneList};
use rayon::prelude::*;
use wire::{Name, NameBuf};
use zone::check::{KnownZone, KnownZones, Subject};
use zone::{Findings, Rrset, ZoneRead};

use super::settings::{SettingsCheck, has_signed_soa};
use crate::report::Report;
use crate::sources::Sources;

/// The zones that have been read, as images, which take a fraction of the memory of parsed text.
pub(super) struct ReadZones<'a> {
    images: ZoneList,
    files: HashMap<NameBuf, ZoneFile<'a>>,
}

struct ZoneFile<'a> {
    path: Box<Path>,
    source: u32,
    settings: &'a ZoneSettings,
}

impl<'a> ReadZones<'a> {
    /// Nothing for a config with one zone.
    pub(super) fn of(config: &Config) -> Option<Self> {
        (config.zones.len() > 1 || !config.sources.is_empty())
            .then(|| Self { images: ZoneList::new(Budget::of_process()), files: HashMap::new() })
    }

    pub(super) fn add(
        &mut self,
        apex: &Name,
        input: &Input<'_>,
        settings: &'a ZoneSettings,
        image: io::Result<Content>,
    ) {
        let file = ZoneFile { path: input.path.clone(), source: input.source, settings };
        self.files.insert(apex.into(), file);
        self.images.push(image);
    }

    pub(super) fn check(
        self,
        config: &Config,
        sources: &Sources<'_>,
        settings_check: &SettingsCheck<'_>,
        report: &mut Report,
    ) -> io::Result<()> {
        let (images, files) = (self.images.into_sorted()?, self.files);
        let mut settings = HashMap::<&Name, &ZoneSettings>::new();
        settings.extend(config.zones.iter().map(|zone| (&*zone.name, &*zone.settings)));
        settings.extend(files.iter().map(|(apex, file)| (&**apex, file.settings)));
        let known = |apex, content: Option<_>| {
            let table = settings[apex].dnssec.as_ref();
            let is_signed =
                table.map_or(content.is_some_and(has_signed_soa), |it| !it.rules.is_insecure());
            KnownZone { apex, content, is_signed }
        };
        let unread = config.zones.iter().filter(|zone| !files.contains_key(&zone.name));
        let zones = images.iter().map(|zone| known(zone.apex(), Some(zone as &dyn ZoneRead)));
        let zones = Vec::from_iter(zones.chain(unread.map(|zone| known(&zone.name, None))));
        let is_ds_wrong = |child: KnownZone<'_>, ds: Rrset<'_>| {
            let keys = settings_check.served_keys(child, settings[child.apex]);
            keys.is_some_and(|keys| Dnskey::none_matches(&keys, child.apex, ds))
        };
        let zones = KnownZones::new(&zones, &is_ds_wrong);
        let check = |zone| (zone, Subject::unplaced(zone).warnings_among(&zones));
        let faulty = images.par_iter().map(check).filter(|(_, found)| !found.kept().is_empty());
        for (zone, findings) in faulty.collect::<Vec<(&Content, _)>>() {
            let file = &files[zone.apex()];
            let options = sources.options(file.source);
            report.add(with_lines(zone.apex(), &file.path, options, &zones, &findings));
        }
        Ok(())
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
