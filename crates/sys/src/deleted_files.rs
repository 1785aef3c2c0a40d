//! The deleted files that this process keeps on the disk by mapping them.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// Their former paths and their mapped sizes, from the lines of proc_pid_maps(5).
pub fn mapped_deleted_files() -> BTreeMap<PathBuf, u64> {
    let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
    let (mut files, mut seen) = (BTreeMap::new(), HashSet::new());
    for (path, offset, len) in maps.split(|&byte| byte == b'\n').filter_map(parse) {
        // A file may be mapped twice, and advice splits a mapping into pieces.
        if seen.insert((path, offset)) {
            *files.entry(OsStr::from_bytes(path).into()).or_default() += len;
        }
    }
    files
}

fn parse(line: &[u8]) -> Option<(&[u8], &str, u64)> {
    let line = line.strip_suffix(b" (deleted)")?;
    let (fields, path) = line.split_at(line.iter().position(|&byte| byte == b'/')?);
    let mut fields = str::from_utf8(fields).ok()?.split([' ', '-']).filter(|it| !it.is_empty());
    let mut address = || u64::from_str_radix(fields.next()?, 16).ok();
    let (start, end) = (address()?, address()?);
    Some((path, fields.nth_back(2)?, end - start))
}
