//! The journal: segments of frames, each frame one group of commits.
//!
//! A segment is `magic, version, salt, checksum, frames`. A frame is `number, length of the blobs,
//! length of the operations, checksum of both, checksum of this header, blobs, operations`.

use std::io;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::disk::{Appender, Disk, FileId, Kind};
use crate::error::{Error, Result};
use crate::manifest::{PREAMBLE_LEN, VERSION, preamble, verify};
use crate::new_file::PendingFiles;
use crate::record::{self, Operation};

const MAGIC: [u8; 8] = *b"ZCASTJNL";
pub(crate) const HEADER_LEN: u64 = PREAMBLE_LEN as u64 + 16;
const FRAME_HEADER_LEN: usize = 40;

/// Where the next frame goes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Position {
    pub(crate) file: FileId,
    pub(crate) offset: u64,
    pub(crate) frame: u64,
    /// Where the last frame that was read begins, or else the segment's header.
    last_read: u64,
    /// Seeds the checksums of frame headers, so that no record's data can pass for a frame.
    salt: u64,
}

/// The segment that is being written.
pub(crate) struct Journal {
    out: Box<dyn Appender>,
    pub(crate) end: Position,
    /// Whether bytes of a failed frame may stand after `end`.
    pub(crate) has_partial_frame: bool,
}

impl Journal {
    /// Starts a segment, durably.
    pub(crate) fn create(pending_files: &PendingFiles, frame: u64) -> Result<Self> {
        let (disk, file) = (&pending_files.disk, pending_files.next_id(Kind::Journal));
        let salt = disk.salt();
        let mut header = preamble(MAGIC, VERSION);
        header.extend(salt.to_le_bytes());
        header.extend(xxh3_64(&header).to_le_bytes());
        let name = file.to_string();
        let create = || {
            let mut out = disk.append(&name)?;
            out.write_all(&header)?;
            out.sync()?;
            disk.sync().map(|()| out)
        };
        let out = create().map_err(|cause| {
            // Should it stay, a segment without frames does no harm.
            _ = disk.remove(&name);
            pending_files.failed(file, HEADER_LEN, cause)
        })?;
        Ok(Self {
            out,
            end: Position { file, offset: HEADER_LEN, frame, last_read: 0, salt },
            has_partial_frame: false,
        })
    }

    /// Goes on with a segment. A killed process may have left its last frame unsynced. If its sync
    /// had failed, Linux still reads the frame from memory, and no later sync would write it.
    pub(crate) fn resume(disk: &dyn Disk, end: Position) -> Result<Self> {
        let resume = || {
            disk.rewrite(&end.file.to_string(), end.last_read..end.offset)?;
            let mut journal =
                Self { out: disk.append(&end.file.to_string())?, end, has_partial_frame: true };
            journal.truncate_partial_frame().map(|()| journal)
        };
        resume().map_err(|cause| Error::io("write", disk.path(end.file), cause))
    }

    /// Where the blobs of the next frame will start.
    pub(crate) fn blobs_offset(&self) -> u64 {
        self.end.offset + FRAME_HEADER_LEN as u64
    }

    pub(crate) fn frame(&self, blobs: &[&[u8]], operations: &[Operation]) -> Vec<u8> {
        let mut frame = vec![0; FRAME_HEADER_LEN];
        blobs.iter().for_each(|blobs| frame.extend_from_slice(blobs));
        let blobs_end = frame.len();
        record::encode(&operations, &mut frame);
        let lens = [blobs_end - FRAME_HEADER_LEN, frame.len() - blobs_end].map(|len| len as u64);
        let fields = [self.end.frame, lens[0], lens[1], xxh3_64(&frame[FRAME_HEADER_LEN..])];
        let fields = fields.map(u64::to_le_bytes);
        let checksum = xxh3_64_with_seed(fields.as_flattened(), self.end.salt).to_le_bytes();
        frame[..FRAME_HEADER_LEN].copy_from_slice(&[fields.as_flattened(), &checksum].concat());
        frame
    }

    /// Writes and syncs a frame. After a failure, `has_partial_frame` tells whether it could be undone.
    pub(crate) fn append(&mut self, frame: &[u8]) -> io::Result<()> {
        if let Err(error) = self.out.write_all(frame).and_then(|()| self.out.sync()) {
            self.has_partial_frame = true;
            _ = self.truncate_partial_frame();
            return Err(error);
        }
        self.end.offset += frame.len() as u64;
        self.end.frame += 1;
        Ok(())
    }

    pub(crate) fn truncate_partial_frame(&mut self) -> io::Result<()> {
        if self.has_partial_frame {
            self.out.truncate(self.end.offset)?;
            self.out.sync()?;
            self.has_partial_frame = false;
        }
        Ok(())
    }
}

/// How the frames of a segment ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SegmentEnd {
    Clean,
    /// The last frame is incomplete, as a crash leaves it.
    Torn,
    /// A frame is bad although a later one was begun, so it had been synced.
    Damaged,
}

impl Position {
    /// The start of a segment, whose first frame should have the number `frame`.
    pub(crate) fn start_of(disk: &dyn Disk, file: FileId, frame: u64) -> Result<Self> {
        let header = disk.read_range(file, 0..HEADER_LEN)?;
        verify(disk, &file.to_string(), &header, MAGIC, VERSION)?;
        let [salt] = words(&header[PREAMBLE_LEN..]).expect("a header has a salt");
        Ok(Self { file, offset: HEADER_LEN, frame, last_read: 0, salt })
    }

    /// Visits the operations from here to the offset `end`, and stops before a frame that is bad.
    pub(crate) fn advance(
        &mut self,
        disk: &dyn Disk,
        end: u64,
        mut visit: impl FnMut(Operation),
    ) -> Result<SegmentEnd> {
        let bytes = disk.read_range(self.file, self.offset..end)?;
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            let Some((operations, len)) = self.frame_at(rest) else { return Ok(self.judge(rest)) };
            operations.into_iter().for_each(&mut visit);
            rest = &rest[len..];
            self.last_read = self.offset;
            self.offset += len as u64;
            self.frame += 1;
        }
        Ok(SegmentEnd::Clean)
    }

    fn frame_at(&self, bytes: &[u8]) -> Option<(Vec<Operation>, usize)> {
        let [number, blobs_len, operations_len, checksum] = self.header_at(bytes)?;
        let body =
            bytes[FRAME_HEADER_LEN..].get(..blobs_len.checked_add(operations_len)? as usize)?;
        if number != self.frame || xxh3_64(body) != checksum {
            return None;
        }
        let operations = postcard::from_bytes(&body[blobs_len as usize..]).ok()?;
        Some((operations, FRAME_HEADER_LEN + body.len()))
    }

    fn header_at(&self, bytes: &[u8]) -> Option<[u64; 4]> {
        let [fields @ .., checksum] = words::<5>(bytes)?;
        (xxh3_64_with_seed(&bytes[..FRAME_HEADER_LEN - 8], self.salt) == checksum).then_some(fields)
    }

    fn judge(&self, bad: &[u8]) -> SegmentEnd {
        let is_later = |at| self.header_at(&bad[at..]).is_some_and(|header| header[0] > self.frame);
        if (0..bad.len()).any(is_later) { SegmentEnd::Damaged } else { SegmentEnd::Torn }
    }
}

fn words<const N: usize>(bytes: &[u8]) -> Option<[u64; N]> {
    Some(bytes.as_chunks().0.first_chunk()?.map(u64::from_le_bytes))
}
