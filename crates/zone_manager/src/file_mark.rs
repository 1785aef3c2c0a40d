//! The first line of a file that we wrote, which tells the version that an edit began from.

use std::path::Path;

use crate::manager::ZoneManager;

pub(crate) const MARK_PREFIX: &str = "; written by zonecast, version ";
/// Room for the line.
const MAX_LINE_LEN: u64 = 200;

impl ZoneManager {
    pub(crate) fn mark_of(&self, path: &Path) -> Option<u64> {
        let head = self.environment.files.head(path, MAX_LINE_LEN).ok()?;
        let line = String::from_utf8_lossy(head.split(|&byte| byte == b'\n').next()?);
        u64::from_str_radix(line.split_once(MARK_PREFIX)?.1.trim(), 16).ok()
    }
}
