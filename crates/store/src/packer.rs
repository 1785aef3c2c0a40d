//! Writes compiled zones into images: small ones together, and each large one alone.

use std::sync::Arc;

use image::{ImageWriter, ZoneImage};

use crate::disk::{FileId, Kind};
use crate::error::Result;
use crate::new_file::{self, NewImage, Output};
use crate::record::Base;
use crate::shared::Shared;

pub(crate) struct ImagePacker<'a> {
    shared: &'a Shared,
    open: Option<Pack>,
    done: Vec<Arc<NewImage>>,
}

struct Pack {
    id: FileId,
    writer: ImageWriter<Output>,
    zones: u32,
}

impl<'a> ImagePacker<'a> {
    pub(crate) fn new(shared: &'a Shared) -> Self {
        Self { shared, open: None, done: Vec::new() }
    }

    /// After an error, the bases given out earlier are void.
    pub(crate) fn add(&mut self, zone: &ZoneImage) -> Result<Base> {
        let is_small = self.shared.is_small(zone);
        let mut pack = match self.open.take_if(|_| is_small) {
            Some(pack) => pack,
            None => {
                let (id, output) = Output::numbered(&self.shared.pending_files, Kind::Image)?;
                Pack { id, writer: ImageWriter::new(output), zones: 0 }
            }
        };
        pack.writer.copy(zone, &[]).map_err(new_file::unwrap)?;
        let len = zone.as_bytes().len() as u64;
        let base = Base::Image { file: pack.id, index: pack.zones, len };
        pack.zones += 1;
        if is_small && pack.writer.size() < self.shared.tuning.pack {
            self.open = Some(pack);
        } else {
            self.close(pack)?;
        }
        Ok(base)
    }

    /// The images, synced. Their names are durable only after the folder's next sync.
    pub(crate) fn finish(mut self) -> Result<Vec<Arc<NewImage>>> {
        self.open.take().map(|pack| self.close(pack)).transpose()?;
        Ok(self.done)
    }

    fn close(&mut self, pack: Pack) -> Result<()> {
        let output = pack.writer.finish().map_err(new_file::unwrap)?;
        self.done.push(Arc::new(NewImage::open(image::Image::open, pack.id, output)?));
        Ok(())
    }
}
