//! The first line of a file that we wrote, which tells the version that an edit began from.

use std::path::Path;

use crate::manager::ZoneManager;

pub(crate) const MARK_PREFIX: &str = "; written by zonecast, version ";

impl ZoneManager {
    pub(crate) fn mark_of(&self, path: &Path) -> Option<u64> {
        let line = self.environment.files.first_line(path).ok()?;
        u64::from_str_radix(line.split_once(MARK_PREFIX)?.1.trim(), 16).ok()
    }
}
