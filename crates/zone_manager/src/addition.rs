//! Puts zones that the config does not name in the registry and the store.

use std::sync::Arc;

use parking_lot::MutexGuard;
use wire::ZoneName;

use crate::commit::{Action, BatchMode};
use crate::files::Rescan;
use crate::files::read::ZoneFile;
use crate::manager::ZoneManager;
use crate::metadata::ListedIn;
use crate::registry::Registration;
use crate::removal::deleted;
use crate::report::{Outcome, Report, Verdict};
use crate::zone_config::ZoneConfig;

/// A zone to put in the registry, or to give other settings.
pub(crate) struct NewZone {
    pub(crate) apex: ZoneName,
    pub(crate) config: Arc<ZoneConfig>,
    pub(crate) listed_in: ListedIn,
}

impl ZoneManager {
    /// Records the zones in the store, and serves them. Gives what became of that, and what their
    /// files gave cause to say. A zone whose file is bad stays, and answers SERVFAIL.
    pub(crate) fn add(&self, zones: Vec<NewZone>, naming: MutexGuard<'_, ()>) -> (Report, Report) {
        let items = zones.iter().map(|zone| (zone.apex.clone(), zone)).collect();
        let stored = self.commit_all(items, BatchMode::Serial, |zone, new: &NewZone| {
            let listed_in = &new.listed_in;
            let metadata = &zone.stored.metadata;
            // It was removed with its catalog, which has reset it since (RFC 9432 §5.6).
            let is_reset = matches!((&metadata.listed_in, listed_in),
                (ListedIn::Catalog { id: old, .. }, ListedIn::Catalog { id, .. }) if old != id);
            Ok(match is_reset {
                true => Action::DeleteContent(deleted(&zone.stored, 0).listed(listed_in.clone())),
                false => {
                    let mut metadata = metadata.clone().listed(listed_in.clone());
                    new.config.record_privacy(&mut metadata);
                    zone.set_metadata(metadata)
                }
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

        let mut loaded = self.load_files(files, Rescan::NewSettings);
        loaded.outcomes.retain(|zone| !zone.diagnostics.is_empty());
        self.activate(&added);
        report.outcomes.extend(added.iter().zip(verdicts).map(|(apex, it)| self.outcome(apex, it)));
        (report, Report { unchanged: 0, ..loaded })
    }
}
