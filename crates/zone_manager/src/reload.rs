//! Loads the files of named zones again.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use wire::ZoneName;

use crate::error::ZoneError;
use crate::files::Rescan;
use crate::files::read::ZoneFile;
use crate::manager::ZoneManager;
use crate::report::{Outcome, Report};

impl ZoneManager {
    pub(crate) fn reload_zones(&self, zones: &[ZoneName], rescan: Rescan) -> Report {
        let (mut report, mut files, mut seen) =
            (Report::default(), Vec::<ZoneFile>::new(), HashSet::new());
        let mut images = HashMap::new();
        for apex in zones.iter().filter(|&apex| seen.insert(apex)) {
            let Some(config) = self.zone_config(apex) else {
                report.push(Outcome::failed(Some(apex), ZoneError::Unknown));
                continue;
            };
            match ZoneFile::of(apex, &config, self.metadata(apex).listed_in) {
                // An image is copied whole, however many of its zones are wanted.
                Some(file) if load::is_image(&file.path) => {
                    let key = (file.path.clone(), Arc::as_ptr(&file.config));
                    match *images.entry(key).or_insert(files.len()) {
                        at if at < files.len() => files[at].known.push(apex.clone()),
                        _ => files.push(file),
                    }
                }
                Some(file) => files.push(file),
                None => report.unchanged += 1,
            }
        }
        report.append(self.load_files(files, rescan));
        report.append_later_work(self.reload_views(zones, rescan));
        report.append(self.derive_waiting());
        report.append(self.follow_catalogs());
        report
    }
}
