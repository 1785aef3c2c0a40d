//! An image file: a header, compiled zones each with a note, their directory, and checksums.

use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::Arc;

use budget::{Budget, Build, Table, TableWriter};
use rayon::prelude::*;
use xxhash_rust::xxh3::xxh3_64;
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};
use zone::ZoneRead;

use crate::ZoneImage;
use crate::compile::Plan;
use crate::layout::CACHE_LINE;
use crate::zone_image::Backing;

/// The high byte and the line end catch a copy that treated the file as text.
const MAGIC: &[u8; 12] = b"\x89zonecast\r\n\0";
pub const FORMAT_VERSION: u32 = 1;
/// What one checksum covers, and what one write holds: the kernel can map it as one huge page.
const BLOCK_LEN: usize = 2 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("this is no zonecast image; make one with `zonecast compile`")]
    NotAnImage,
    #[error("the image has format {0}, and this zonecast reads up to {FORMAT_VERSION}; upgrade it")]
    Newer(u32),
    #[error("the image is damaged: {0}; copy or compile it again")]
    Damaged(&'static str),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Error {
    pub(crate) const BAD_LAYOUT: Self = Self::Damaged("a zone's sections do not fit together");
}

/// Where a zone starts, where its note starts, and where that ends.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Listing([U64; 3]);

#[derive(PartialEq)]
enum Checksums {
    Verify,
    Trust,
}

/// An image whose checksums and directory are sound.
#[derive(Clone)]
pub struct Image {
    backing: Arc<Backing>,
    directory_start: usize,
    zone_count: usize,
}

impl Image {
    /// Maps a file, which nobody may change from now on.
    pub fn open(file: &File) -> Result<Self, Error> {
        let map = sys::Map::open(file)?;
        map.preload();
        Self::read(Backing::Mapped(map), Checksums::Verify)
    }

    /// Maps a file that this process has just written, and reads only its directory. It then takes
    /// no memory until [`ZoneImage::preload`], by when what it was compiled from can be freed.
    pub fn open_own(file: &File) -> Result<Self, Error> {
        Self::read(Backing::Mapped(sys::Map::open(file)?), Checksums::Trust)
    }

    /// Copies a file that others may change into memory, or into a spill file. If `cp` overwrote a
    /// mapped file, a read would give records of both versions, or SIGBUS. A copy that mixes them
    /// fails its checksums.
    pub fn copy_of(file: &File) -> Result<Self, Error> {
        let mut bytes = TableWriter::new(Budget::of_process());
        io::copy(&mut file.take(file.metadata()?.len()), &mut bytes)?;
        Self::from_table(bytes.finish().map_err(io::Error::from)?)
    }

    pub fn from_table(bytes: Table<u8>) -> Result<Self, Error> {
        Self::read(bytes.into(), Checksums::Verify)
    }

    /// Whether a file that starts with these bytes is an image, be it damaged or of another format.
    pub fn has_magic(start: &[u8]) -> bool {
        start.starts_with(MAGIC)
    }

    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self, Error> {
        Self::read(Backing::Heap(bytes.into()), Checksums::Verify)
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.backing.bytes()
    }

    pub fn zone_count(&self) -> usize {
        self.zone_count
    }

    /// The zones with their notes, in the order in which they were added.
    pub fn zones(&self) -> impl Iterator<Item = (ZoneImage, &[u8])> {
        (0..self.zone_count).filter_map(|index| self.zone(index))
    }

    pub fn zone(&self, index: usize) -> Option<(ZoneImage, &[u8])> {
        let directory = &self.as_bytes()[self.directory_start..];
        let (directory, _) =
            <[Listing]>::ref_from_prefix_with_elems(directory, self.zone_count).ok()?;
        let [start, note, end] = directory.get(index)?.0.map(|offset| offset.get() as usize);
        Some((
            ZoneImage::within(self.backing.clone(), start..note)?,
            self.as_bytes().get(note..end)?,
        ))
    }

    fn read(backing: Backing, trust: Checksums) -> Result<Self, Error> {
        let after_magic = backing.bytes().strip_prefix(MAGIC).ok_or(Error::NotAnImage)?;
        let version = after_magic.first_chunk().map_or(0, |&version| u32::from_le_bytes(version));
        if version != FORMAT_VERSION && was_written_as_our_version(backing.bytes()) {
            return Err(Error::Damaged("its version field is corrupt"));
        }
        if version > FORMAT_VERSION {
            return Err(Error::Newer(version));
        }
        let (body, checksums) = split_checksums(backing.bytes())
            .ok_or(Error::Damaged("it is cut short or too long"))?;
        if trust == Checksums::Verify
            && body
                .par_chunks(BLOCK_LEN)
                .zip(checksums)
                .any(|(block, sum)| xxh3_64(block) != sum.get())
        {
            return Err(Error::Damaged("a checksum is wrong"));
        }
        let (directory_start, zone_count) = locate_directory(body).ok_or(Error::BAD_LAYOUT)?;
        let image = Self { backing: Arc::new(backing), directory_start, zone_count };
        if image.zones().count() == zone_count { Ok(image) } else { Err(Error::BAD_LAYOUT) }
    }
}

/// Whether the first checksum, which covers the version, fits [`FORMAT_VERSION`].
fn was_written_as_our_version(file: &[u8]) -> bool {
    let Some((body, [checksum, ..])) = split_checksums(file) else { return false };
    let version = FORMAT_VERSION.to_le_bytes();
    let rest = body.get(MAGIC.len() + version.len()..body.len().min(BLOCK_LEN)).unwrap_or_default();
    xxh3_64(&[MAGIC, &version[..], rest].concat()) == checksum.get()
}

fn split_checksums(file: &[u8]) -> Option<(&[u8], &[U64])> {
    let (rest, body_len) = U64::read_from_suffix(file).ok()?;
    let (body, checksums) = rest.split_at_checked(body_len.get() as usize)?;
    Some((
        body,
        <[U64]>::ref_from_bytes_with_elems(checksums, body.len().div_ceil(BLOCK_LEN)).ok()?,
    ))
}

fn locate_directory(body: &[u8]) -> Option<(usize, usize)> {
    let (rest, count) = U64::read_from_suffix(body).ok()?;
    let count = count.get() as usize;
    Some((rest.len().checked_sub(count.checked_mul(size_of::<Listing>())?)?, count))
}

/// Streams zones into an image. It buffers, so give it a plain file.
pub struct ImageWriter<W> {
    blocks: ChecksumWriter<W>,
    directory: Vec<Listing>,
}

impl<W: Write + Send> ImageWriter<W> {
    pub fn new(out: W) -> Self {
        let block = [&MAGIC[..], &FORMAT_VERSION.to_le_bytes()].concat();
        Self { blocks: ChecksumWriter { out, block, checksums: Vec::new() }, directory: Vec::new() }
    }

    /// Compiles a zone into the image. The note is the caller's, and is given back with the zone.
    pub fn add(&mut self, zone: &impl ZoneRead, note: &[u8], build: &Build) -> io::Result<()> {
        let plan = Plan::new(zone, build)?;
        self.append(plan.is_indexed(), note, |blocks| plan.write(blocks))
    }

    /// Adds a zone that is compiled already.
    pub fn copy(&mut self, zone: &ZoneImage, note: &[u8]) -> io::Result<()> {
        self.append(zone.view().is_indexed(), note, |blocks| blocks.write_all(zone.as_bytes()))
    }

    /// The bytes taken so far, written or not.
    pub fn size(&self) -> u64 {
        self.blocks.position()
    }

    pub fn finish(self) -> io::Result<W> {
        let Self { mut blocks, directory } = self;
        blocks.write_all(directory.as_bytes())?;
        blocks.write_all(&(directory.len() as u64).to_le_bytes())?;
        let body_len = blocks.position();
        blocks.end_block()?;
        blocks.checksums.push(body_len.into());
        blocks.out.write_all(blocks.checksums.as_bytes())?;
        blocks.flush()?;
        Ok(blocks.out)
    }

    fn append(
        &mut self,
        is_indexed: bool,
        note: &[u8],
        write: impl FnOnce(&mut ChecksumWriter<W>) -> io::Result<()>,
    ) -> io::Result<()> {
        if is_indexed {
            let padding = self.size().wrapping_neg() as usize % CACHE_LINE;
            self.blocks.write_all(&[0; CACHE_LINE][..padding])?;
        }
        let start = self.size();
        write(&mut self.blocks)?;
        let note_start = self.size();
        self.blocks.write_all(note)?;
        self.directory.push(Listing([start, note_start, self.size()].map(U64::new)));
        Ok(())
    }
}

/// Writes whole blocks, and keeps their checksums.
struct ChecksumWriter<W> {
    out: W,
    block: Vec<u8>,
    checksums: Vec<U64>,
}

impl<W: Write> ChecksumWriter<W> {
    fn position(&self) -> u64 {
        (self.checksums.len() * BLOCK_LEN + self.block.len()) as u64
    }

    fn end_block(&mut self) -> io::Result<()> {
        self.out.write_all(&self.block)?;
        self.checksums.push(xxh3_64(&self.block).into());
        self.block.clear();
        Ok(())
    }
}

impl<W: Write> Write for ChecksumWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.block.len() == BLOCK_LEN {
            self.end_block()?;
        }
        let taken = bytes.len().min(BLOCK_LEN - self.block.len());
        self.block.extend_from_slice(&bytes[..taken]);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
