//! A loaded zone: parsed text, or a compiled image.

use std::io;

use budget::Build;
use image::ZoneImage;
use wire::nsec3::Hash;
use wire::{Name, NameBuf};
use zone::{Cursor, NodeBuf, Zone, ZoneRead};

pub enum Content {
    Parsed(Zone),
    Compiled(ZoneImage),
}

impl Content {
    /// Compiles a parsed zone, and frees its records.
    pub fn into_image(self, build: &Build) -> io::Result<ZoneImage> {
        match self {
            Self::Parsed(zone) => ZoneImage::compile_within(&zone, build),
            Self::Compiled(image) => Ok(image),
        }
    }

    pub fn record_count(&self) -> u64 {
        match self {
            Self::Parsed(zone) => zone.record_count(),
            Self::Compiled(image) => image.tally().records,
        }
    }

    fn inner(&self) -> &dyn ZoneRead {
        match self {
            Self::Parsed(zone) => zone,
            Self::Compiled(image) => image,
        }
    }
}

impl ZoneRead for Content {
    fn apex(&self) -> &Name {
        self.inner().apex()
    }

    fn node(&self, name: &Name) -> Option<NodeBuf> {
        self.inner().node(name)
    }

    fn nodes_from(&self, start: &Name) -> Box<dyn Cursor + '_> {
        self.inner().nodes_from(start)
    }

    fn landmarks(&self, every: usize) -> Vec<NameBuf> {
        self.inner().landmarks(every)
    }

    fn nsec_before(&self, name: &Name) -> Option<NodeBuf> {
        self.inner().nsec_before(name)
    }

    fn nsec3_before(&self, hash: Hash) -> Option<NodeBuf> {
        self.inner().nsec3_before(hash)
    }
}
