//! An empty file whose name says how far the journal reached at the last clean stop.
//!
//! A journal that ends sooner has lost acknowledged commits, and was not just cut short by a crash.
//! The name stays true while the journal grows, so a start leaves it alone, and a zonecast that
//! does not know of it can use the folder in between. Having no data, it fits on a full disk.

use std::fmt;
use std::io;

use crate::disk::{Disk, FileId, Kind};
use crate::journal::Position;

const PREFIX: &str = "stopped-at-";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct CleanStop {
    /// The segment that was being written. A manifest that starts after it makes this file void.
    pub(crate) segment: FileId,
    /// Every frame below this number was durable.
    pub(crate) frame: u64,
}

impl CleanStop {
    pub(crate) fn at(end: Position) -> Self {
        Self { segment: end.file, frame: end.frame }
    }

    pub(crate) fn parse(name: &str) -> Option<Self> {
        let (number, frame) = name.strip_prefix(PREFIX)?.split_once('-')?;
        let segment = FileId { kind: Kind::Journal, number: number.parse().ok()? };
        Some(Self { segment, frame: frame.parse().ok()? }).filter(|stop| stop.to_string() == name)
    }

    /// Writes the file durably, in place of the one from the stop before.
    pub(crate) fn save(self, disk: &dyn Disk, previous: Option<Self>) -> io::Result<()> {
        match previous {
            Some(previous) if previous == self => return Ok(()),
            Some(previous) => disk.rename(&previous.to_string(), &self.to_string())?,
            None => drop(disk.append(&self.to_string())?),
        }
        disk.sync()
    }
}

impl fmt::Display for CleanStop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}{:08}-{}", self.segment.number, self.frame)
    }
}
