//! Compiles or copies whole zones ahead of their commit, without holding any lock.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::Arc;

use budget::Build;
use image::{Image, ImageWriter, ZoneImage};
use snapshot::ZoneVersion;
use zone::ZoneRead;

use crate::disk::Kind;
use crate::error::{Error, Result};
use crate::new_file::{self, NewImage, Output};
use crate::packer::ImagePacker;
use crate::record::Base;
use crate::shared::Shared;

/// About the least that a name takes in an image, to judge a zone's size before compiling it.
const NODE_LEN: u64 = 64;

/// A whole zone, ready for [`Edit::replace`](crate::Edit::replace). Dropped, it leaves no file.
#[derive(Clone)]
pub struct Staged {
    pub(crate) zone: ZoneImage,
    /// The image and the zone's index in it. A small zone is on the heap.
    pub(crate) image_slot: Option<(Arc<NewImage>, u32)>,
}

impl Staged {
    pub fn version(&self) -> ZoneVersion {
        self.zone.clone().into()
    }

    /// Where a commit finds the zone, if it has an image.
    pub(crate) fn location(&self) -> Option<Base> {
        let (image, index) = self.image_slot.as_ref()?;
        Some(Base::Image { file: image.id, index: *index, len: self.zone.as_bytes().len() as u64 })
    }

    /// Makes the image resident, just before it is served. Its first zone does that for all.
    pub(crate) fn preload(&self) {
        if matches!(self.image_slot, Some((_, 0))) {
            self.zone.map().inspect(|map| map.preload());
        }
    }
}

impl Shared {
    pub(crate) fn is_small(&self, zone: &ZoneImage) -> bool {
        zone.as_bytes().len() as u64 <= self.tuning.small_zone
    }

    pub(crate) fn stage(&self, zone: &impl ZoneRead, build: &Build) -> Result<Staged> {
        if !zone.landmarks((self.tuning.small_zone / NODE_LEN).max(1) as usize).is_empty() {
            return self.stream(zone, build);
        }
        let zone = ZoneImage::compile(zone).map_err(new_file::unwrap)?;
        if self.is_small(&zone) {
            return Ok(Staged { zone, image_slot: None });
        }
        let mut packer = ImagePacker::new(self);
        packer.add(&zone)?;
        self.only_zone(packer.finish()?.remove(0))
    }

    /// Compiles a zone straight into an image of its own.
    pub(crate) fn stream(&self, zone: &impl ZoneRead, build: &Build) -> Result<Staged> {
        let (id, output) = Output::numbered(&self.pending_files, Kind::Image)?;
        let mut writer = ImageWriter::new(output);
        writer.add(zone, &[], build).map_err(new_file::unwrap)?;
        let output = writer.finish().map_err(new_file::unwrap)?;
        self.only_zone(Arc::new(NewImage::open(Image::open_own, id, output)?))
    }

    pub(crate) fn adopt(&self, path: &Path) -> Result<Vec<Staged>> {
        let unreadable = |cause| Error::io("read", path, cause);
        let source = File::open(path).map_err(unreadable)?;
        // A file that grows meanwhile is being overwritten, and fails its checksums anyway.
        let mut source = (&source).take(source.metadata().map_err(unreadable)?.len());
        let (id, mut output) = Output::numbered(&self.pending_files, Kind::Image)?;
        io::copy(&mut source, &mut output as &mut dyn Write)
            .map_err(|error| error.downcast().unwrap_or_else(unreadable))?;
        let image = NewImage::open(Image::open, id, output).map_err(|error| match error {
            Error::Damaged { cause, .. } => Error::Damaged { file: path.into(), cause },
            Error::Newer(_) => Error::Newer(path.into()),
            other => other,
        })?;
        self.zones_of(Arc::new(image))
    }

    fn only_zone(&self, image: Arc<NewImage>) -> Result<Staged> {
        let id = image.id;
        self.zones_of(image)?.pop().ok_or_else(|| self.disk.damaged(id, "it holds no zone"))
    }

    fn zones_of(&self, image: Arc<NewImage>) -> Result<Vec<Staged>> {
        self.disk.sync_names()?;
        let staged = |(index, (zone, _))| Staged { zone, image_slot: Some((image.clone(), index)) };
        Ok((0..).zip(image.image.zones()).map(staged).collect())
    }
}
