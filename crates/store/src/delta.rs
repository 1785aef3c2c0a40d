//! Moves the changes of a very large zone from the heap into delta files, and maps those.

use std::io::{self, BufWriter, Write};

use budget::Build;
use snapshot::{Delta, ZoneVersion};
use xxhash_rust::xxh3::Xxh3;

use crate::disk::{Disk, Kind};
use crate::error::Result;
use crate::manifest::{DELTA_VERSION, preamble};
use crate::new_file::{self, NewFile, Output};
use crate::record::{Base, Blob, Content, Key};
use crate::shared::Shared;

const MAGIC: [u8; 8] = *b"ZCASTDLT";
/// A delta is kept only beside newer ones that are so many times smaller. The number of deltas, and
/// how often a change is written again, then grow with the logarithm of the zone's size.
const GROWTH: u64 = 3;

/// A delta that no manifest names yet, which brings one zone to the step `sequence`.
pub(crate) struct NewDelta {
    pub(crate) key: Key,
    sequence: u64,
    /// How many older deltas stay below it.
    kept: usize,
    pub(crate) blob: Blob,
    pub(crate) file: NewFile,
    base: Base,
    version: ZoneVersion,
}

impl NewDelta {
    /// Does nothing if the zone has been replaced meanwhile.
    pub(crate) fn insert_into(&self, content: &mut Content) {
        if content.base_sequence < self.sequence {
            let end = content.changes.partition_point(|&(step, _)| step <= self.sequence);
            content.changes.splice(self.kept..end, [(self.sequence, self.blob)]);
        }
    }

    /// The version that `content` starts with, and how many of its changes that has.
    pub(crate) fn version_for(&self, content: &Content) -> Option<(ZoneVersion, usize)> {
        let newest = content.deltas().last().map(|&(_, blob)| blob);
        (content.base == self.base && newest == Some(self.blob))
            .then(|| (self.version.clone(), self.kept + 1))
    }
}

impl Shared {
    /// Writes a zone's recent changes, and the deltas that are not much larger, into a new delta.
    pub(crate) fn write_delta(&self, key: Key, build: &Build) -> Result<Option<NewDelta>> {
        let Some((content, version)) = self.state.read().overlaid(&key) else { return Ok(None) };
        let (mut kept, mut len) = (content.deltas(), version.unmerged_bytes() as u64);
        while let Some(((_, newest), older)) = kept.split_last()
            && newest.len < GROWTH * len
        {
            (kept, len) = (older, len + newest.len);
        }
        self.ensure_room("a delta", len)?;
        let (id, mut output) = Output::numbered(&self.pending_files, Kind::Delta)?;
        output.write_all(&preamble(MAGIC, DELTA_VERSION)).map_err(new_file::unwrap)?;
        let (offset, mut hasher) = (output.len(), Xxh3::new());
        let mut out = BufWriter::new(Hashed(&mut output, &mut hasher));
        let written = version.write_delta(kept.len(), &mut out, build).and_then(|()| out.flush());
        drop(out);
        written.map_err(new_file::unwrap)?;
        let (len, checksum) = (output.len() - offset, hasher.digest().to_le_bytes());
        let (blob, file) = (Blob { file: id, offset, len, checksum }, output.finish()?);
        let version = version.into_delta_version(kept.len(), open(&*self.disk, blob)?);
        let (sequence, kept, base) = (content.sequence(), kept.len(), content.base);
        Ok(Some(NewDelta { key, sequence, kept, blob, file, base, version }))
    }
}

/// Checking it also makes it resident.
pub(crate) fn open(disk: &dyn Disk, blob: Blob) -> Result<Delta> {
    let file = blob.map(disk)?;
    Delta::new(file, blob.range()).ok_or_else(|| disk.damaged(blob.file, "its footer is malformed"))
}

struct Hashed<'a>(&'a mut Output, &'a mut Xxh3);

impl Write for Hashed<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect(|&len| self.1.update(&bytes[..len]))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
