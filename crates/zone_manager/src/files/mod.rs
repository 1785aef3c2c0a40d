//! Zones that come from files and images: finding them, telling when they have changed, and loading
//! them.

mod load;
mod read;
mod scan;

use std::collections::HashSet;

use wire::NameBuf;

pub(crate) use self::read::{ZoneFile, hash_stamps};
use crate::{Outcome, Report, ZoneError, ZoneManager};

/// Which files are read.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Rescan {
    /// Those that changed, before anything is served.
    Start,
    /// Those that are new, or whose settings changed.
    NewSettings,
    Changes,
    Forced,
}

impl ZoneManager {
    /// Loads the files of `zones` that changed. Without any, it looks at every source.
    pub fn reload(&self, zones: &[NameBuf], force: bool) -> Report {
        let rescan = if force { Rescan::Forced } else { Rescan::Changes };
        self.reload_keys(zones);
        match zones {
            [] => self.scan(rescan).unwrap_or_else(Report::from),
            _ => self.reload_zones(zones, rescan).logged(),
        }
    }

    pub(crate) fn reload_zones(&self, zones: &[NameBuf], rescan: Rescan) -> Report {
        let (mut report, mut files, mut seen) = (Report::default(), Vec::new(), HashSet::new());
        for apex in zones.iter().filter(|&apex| seen.insert(apex)) {
            let Some(config) = self.zone_config(apex) else {
                report.push(Outcome::failed(Some(apex), ZoneError::Unknown));
                continue;
            };
            match ZoneFile::of(apex, &config, self.metadata(apex).listed_in) {
                Some(file) => files.push(file),
                None => report.unchanged += 1,
            }
        }
        report.append(self.load_files(files, rescan, &mut |_, _, _| {}));
        report.append(self.follow_catalogs());
        report
    }
}
