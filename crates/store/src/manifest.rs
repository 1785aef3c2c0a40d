//! The manifest: every zone's record at one point of the journal, in a mapped file.
//!
//! `magic, version, (apex, record)…, offset of each record, summary, trailer`. The trailer holds
//! where the offsets and the summary start, and the checksum of all that stands before it.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use wire::Name;
use xxhash_rust::xxh3::Xxh3;

use crate::bases::is_base;
use crate::disk::{Bytes, Disk, FileId};
use crate::error::{Error, Result};
use crate::journal::Position;
use crate::record::{self, Record};

pub const NAME: &str = "manifest";
/// The manifest's name until it is published.
pub(crate) const TEMPORARY_NAME: &str = "manifest.new";

const MAGIC: [u8; 8] = *b"ZCASTMAN";
/// The version of the manifest, the journal and the history files together.
pub(crate) const VERSION: u32 = 1;
/// A manifest has this version once it has named a delta, so that other folders can go back to 0.1.0.
pub(crate) const DELTA_VERSION: u32 = 2;
const _: () =
    assert!(image::FORMAT_VERSION == 1, "the journal holds compiled zones: raise VERSION");
pub(crate) const PREAMBLE_LEN: usize = 12;

/// A record with more steps than this is decoded only once, while the cache has room for its steps.
const LONG_HISTORY: usize = 256;
const MAX_CACHED_STEPS: usize = 1 << 18;

pub(crate) struct Manifest {
    bytes: Bytes,
    pub(crate) version: u32,
    offsets_start: usize,
    zone_count: usize,
    /// By the zones' indexes.
    long_records: Mutex<BTreeMap<usize, Arc<Record>>>,
    pub(crate) summary: Summary,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Summary {
    /// The segment with which the journal goes on.
    pub(crate) journal: FileId,
    /// The number of that segment's first frame.
    pub(crate) frame: u64,
    /// The last sequence number given to a step.
    pub(crate) sequence: u64,
    /// Every file that a record needs, and whether a current version is mapped from it.
    pub(crate) files: BTreeMap<FileId, bool>,
    /// The indexes of the zones that cannot be served straight from a mapped image.
    pub(crate) unmappable: Vec<usize>,
}

/// How each of the store's own files begins.
pub(crate) fn preamble(magic: [u8; 8], version: u32) -> Vec<u8> {
    [&magic[..], &version.to_le_bytes()].concat()
}

/// Checks bytes that start with a preamble, and end in a checksum of all before it. Gives their
/// version, which is at most `newest`.
pub(crate) fn verify(
    disk: &dyn Disk,
    name: &str,
    bytes: &[u8],
    magic: [u8; 8],
    newest: u32,
) -> Result<u32> {
    let split = || {
        let (version, rest) = bytes.strip_prefix(&magic)?.split_first_chunk()?;
        let (body, checksum) = rest.split_last_chunk()?;
        Some((u32::from_le_bytes(*version), body, u64::from_le_bytes(*checksum)))
    };
    let (version, body, checksum) =
        split().ok_or_else(|| disk.damaged(name, "its header is wrong"))?;
    // The checksum covers the version. If it fits one of ours, the file was written with that.
    let fits = |version| {
        let mut hasher = Xxh3::new();
        hasher.update(&preamble(magic, version));
        hasher.update(body);
        hasher.digest() == checksum
    };
    let known = VERSION..=newest;
    if known.contains(&version) && fits(version) {
        Ok(version)
    } else if version < VERSION || known.into_iter().any(fits) {
        Err(disk.damaged(name, "its version field is corrupt"))
    } else if version > newest {
        Err(Error::Newer(disk.path(name)))
    } else {
        Err(disk.damaged(name, "its checksum is wrong"))
    }
}

impl Manifest {
    pub(crate) fn open(disk: &dyn Disk, name: &str) -> Result<Self> {
        let bytes = disk.map(name).map_err(|cause| Error::reading(disk.path(name), cause))?;
        let version = verify(disk, name, &bytes, MAGIC, DELTA_VERSION)?;
        Self::parse(bytes, version).ok_or_else(|| disk.damaged(name, "its summary is malformed"))
    }

    fn parse(bytes: Bytes, version: u32) -> Option<Self> {
        let (checked, _checksum) = bytes.split_last_chunk::<8>()?;
        let (body, &summary_start) = checked.split_last_chunk()?;
        let (body, &offsets_start) = body.split_last_chunk()?;
        let [offsets_start, summary_start] =
            [offsets_start, summary_start].map(|start| u64::from_le_bytes(start) as usize);
        let summary = postcard::from_bytes(body.get(summary_start..)?).ok()?;
        let zone_count = body.get(offsets_start..summary_start)?.len() / 8;
        Some(Self {
            bytes,
            version,
            offsets_start,
            zone_count,
            long_records: Mutex::default(),
            summary,
        })
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(crate) fn key(&self, index: usize) -> Option<&[u8]> {
        Some(self.split(self.offsets().get(index)?)?.0)
    }

    /// The zone's [`Record`], or only its head.
    pub(crate) fn decode<T: DeserializeOwned>(&self, index: usize) -> Option<T> {
        postcard::from_bytes(self.split(self.offsets().get(index)?)?.1).ok()
    }

    /// For a zone that may be asked for again, as by each secondary's IXFR.
    pub(crate) fn cached_record(&self, index: usize) -> Arc<Record> {
        if let Some(record) = self.long_records.lock().get(&index) {
            return record.clone();
        }
        let record = Arc::<Record>::new(self.decode(index).unwrap_or_default());
        if record.history.steps.len() > LONG_HISTORY {
            let mut cache = self.long_records.lock();
            if cache.values().map(|it| it.history.steps.len()).sum::<usize>() > MAX_CACHED_STEPS {
                cache.clear();
            }
            cache.insert(index, record.clone());
        }
        record
    }

    pub(crate) fn find(&self, key: &[u8]) -> Option<usize> {
        let key_at = |offset| self.split(offset).map(|(key, _)| key);
        self.offsets().binary_search_by_key(&Some(key), key_at).ok()
    }

    /// The index of the first key that is not less than `key`.
    pub(crate) fn lower_bound(&self, key: &[u8]) -> usize {
        self.offsets().partition_point(|offset| self.split(offset).is_some_and(|(at, _)| at < key))
    }

    fn offsets(&self) -> &[[u8; 8]] {
        &self.bytes[self.offsets_start..].as_chunks().0[..self.zone_count]
    }

    fn split(&self, offset: &[u8; 8]) -> Option<(&[u8], &[u8])> {
        let bytes = self.bytes.get(u64::from_le_bytes(*offset) as usize..)?;
        Name::split(bytes).ok().map(|(apex, record)| (apex.as_bytes(), record))
    }
}

/// Streams a manifest. Zones come in the order of their keys.
pub(crate) struct ManifestWriter<W> {
    out: W,
    hasher: Xxh3,
    written: u64,
    buffer: Vec<u8>,
    offsets: Vec<[u8; 8]>,
    pub(crate) summary: Summary,
}

impl<W: Write> ManifestWriter<W> {
    pub(crate) fn new(
        out: W,
        version: u32,
        Position { file: journal, frame, .. }: Position,
    ) -> Self {
        let (files, unmappable) = Default::default();
        let summary = Summary { journal, frame, sequence: 0, files, unmappable };
        let (hasher, buffer) = (Xxh3::new(), preamble(MAGIC, version));
        Self { out, hasher, written: 0, buffer, offsets: Vec::new(), summary }
    }

    pub(crate) fn push(&mut self, key: &[u8], record: &Record) -> io::Result<()> {
        record.for_each_use(|file, _| _ = self.summary.files.entry(file).or_default());
        match &record.head.content {
            Some(_) if is_base(key) => {}
            Some(content) if content.is_mappable() => {
                self.summary.files.insert(content.base.file(), true);
            }
            Some(_) => self.summary.unmappable.push(self.offsets.len()),
            None => {}
        }
        self.offsets.push(self.position().to_le_bytes());
        self.buffer.extend_from_slice(key);
        record::encode(record, &mut self.buffer);
        self.drain()
    }

    pub(crate) fn finish(mut self) -> io::Result<W> {
        let offsets_start = self.position();
        self.buffer.extend_from_slice(self.offsets.as_flattened());
        let summary_start = self.position();
        record::encode(&self.summary, &mut self.buffer);
        self.buffer.extend([offsets_start, summary_start].map(u64::to_le_bytes).as_flattened());
        self.drain()?;
        self.out.write_all(&self.hasher.digest().to_le_bytes())?;
        Ok(self.out)
    }

    fn position(&self) -> u64 {
        self.written + self.buffer.len() as u64
    }

    fn drain(&mut self) -> io::Result<()> {
        self.out.write_all(&self.buffer)?;
        self.hasher.update(&self.buffer);
        self.written = self.position();
        self.buffer.clear();
        Ok(())
    }
}
