//! Compiles a large zone and its changes into a new image.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use budget::Build;
use image::ZoneImage;

use crate::checkpoint::Extra;
use crate::error::Result;
use crate::new_file::NewImage;
use crate::record::{Base, Key, apex_of};
use crate::shared::Shared;

/// For the changes that came during a merge, and for what the kernel counts against the process.
const SPARE_MEMORY: u64 = 64 << 20;

/// A new image of one zone, as it was at the step `sequence`.
pub(crate) struct Merged {
    pub(crate) key: Key,
    pub(crate) sequence: u64,
    pub(crate) base: Base,
    pub(crate) image: Arc<NewImage>,
    switch: Option<Switch>,
}

/// A merged image that becomes resident only once the old one is no longer served.
#[derive(Clone)]
pub(crate) struct Switch {
    old: ZoneImage,
    new: ZoneImage,
}

impl Shared {
    /// Compiles a zone's current version, while commits go on.
    pub(crate) fn merge(&self, key: Key, build: &Build) -> Result<Option<Merged>> {
        let (sequence, version) = match self.state.read().current(&key) {
            (Some(id), Some(version)) => (id.sequence, version),
            _ => return Ok(None),
        };
        self.ensure_room("a merged image", version.image().as_bytes().len() as u64)?;
        let staged = self.stream(&version, build)?;
        // Two images that do not fit would evict each other for as long as the later changes take
        // to replay, and every query would wait for the disk.
        let is_tight = sys::memory_room() < staged.zone.as_bytes().len() as u64 + SPARE_MEMORY;
        let switch =
            is_tight.then(|| Switch { old: version.image().clone(), new: staged.zone.clone() });
        staged
            .zone
            .map()
            .inspect(|map| if is_tight { map.read_sparingly() } else { map.preload() });
        let merged = |(base, (image, _))| Merged { key, sequence, base, image, switch };
        Ok(staged.location().zip(staged.image_slot).map(merged))
    }

    pub(crate) fn install(&self, merged: &Merged) -> Result<()> {
        self.checkpoint(Extra::Merged(merged))?;
        self.switches.lock().extend(merged.switch.clone());
        self.merges.fetch_add(1, Ordering::Relaxed);
        tracing::debug!(zone = %apex_of(&merged.key), "merged the changes into a new image");
        Ok(())
    }

    pub(crate) fn preload_merged(&self) {
        let switches = std::mem::take(&mut *self.switches.lock());
        for Switch { old, new } in switches {
            old.map().inspect(|map| map.evict());
            new.map().inspect(|map| map.preload());
        }
    }

    /// Filling the disk to find out would make commits fail too.
    pub(crate) fn ensure_room(&self, what: &str, len: u64) -> Result<()> {
        match self.disk.free_bytes() {
            Ok(free) if free < len => {
                Err(self.pending_files.failed(what, len, io::ErrorKind::StorageFull.into()))
            }
            _ => Ok(()),
        }
    }
}
