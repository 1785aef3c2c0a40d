//! Reads a zone's changes a few records at a time, for an IXFR of any size.

use std::ops::ControlFlow::{self, Break, Continue};
use std::ops::Range;
use std::sync::Arc;

use wire::ZoneName;
use wire::{Record, RecordRef, Rtype, Serial};
use zone::ZoneRead;

use crate::changes::{List, malformed, read_record};
use crate::disk::{Bytes, Disk, FileId};
use crate::error::{Error, Result};
use crate::record::{Blob, Change, Undo, key_of};
use crate::store::Store;

/// A larger change is mapped, so that it takes no heap.
const MAX_READ_LEN: u64 = 64 << 10;
/// About how much longer a record is in a message without compression than it is stored.
const WIRE_BYTES_PER_RECORD: u64 = 5;

/// Between calls it holds only the change that it is in, however slow its reader is.
#[derive(Clone)]
pub struct ChangeStream {
    store: Store,
    apex: ZoneName,
    /// The SOA that the last change leads to.
    pub soa: Record,
    /// About the size of all records without compression.
    pub wire_len: u64,
    /// The sequence numbers of the last step that has been read, and of the last to be read.
    done: u64,
    last: u64,
    /// Absent between two changes.
    current: Option<Current>,
}

#[derive(Clone)]
struct Current {
    sequence: u64,
    file: FileId,
    /// The change lies at this range of the bytes.
    bytes: (Arc<Bytes>, Range<usize>),
    list: List,
    is_added: bool,
    has_given_soa: bool,
}

impl Store {
    /// The changes of [`Store::changes_since`], unless there are none.
    pub fn stream_changes(&self, apex: &ZoneName, since: Serial) -> Option<ChangeStream> {
        let state = self.shared().state.read();
        let key = key_of(apex);
        let (record, soa) = (state.cached_record(&key)?, state.current(&key).1?.soa()?);
        let (done, changes) = record.history.changes_since(since)?;
        let size = |it: Change| it.blob.len + (it.removed + it.added) * WIRE_BYTES_PER_RECORD;
        let (wire_len, last) = (changes.map(size).sum(), record.history.steps.back()?.sequence);
        let (store, apex) = (self.clone(), apex.into());
        (done < last).then_some(ChangeStream {
            store,
            apex,
            soa,
            wire_len,
            done,
            last,
            current: None,
        })
    }
}

impl ChangeStream {
    /// Visits the records that each change removed and added, with the SOA first among either.
    /// `Break` ends the call after a record. Returns whether all have been visited.
    pub fn read(
        &mut self,
        visit: &mut dyn FnMut(RecordRef<'_>) -> ControlFlow<()>,
    ) -> Result<bool> {
        let store = self.store.clone();
        let disk = &*store.shared().disk;
        while self.done < self.last {
            let mut current = match self.current.take() {
                Some(current) => current,
                None => {
                    let _reading = store.shared().files_in_use.read_recursive();
                    Current::open(self.next_change().ok_or(Error::Forgotten)?, disk)?
                }
            };
            if current.read(visit).ok_or_else(|| malformed(disk, current.file))?.is_break() {
                self.current = Some(current);
                return Ok(false);
            }
            self.done = current.sequence;
        }
        Ok(true)
    }

    /// A checkpoint may have moved it, and the history may have dropped it.
    fn next_change(&self) -> Option<(u64, Blob)> {
        let state = self.store.shared().state.read();
        let record = state.cached_record(&key_of(&self.apex))?;
        let steps = &record.history.steps;
        let next = steps.get(steps.binary_search_by_key(&self.done, |it| it.sequence).ok()? + 1)?;
        if let Undo::Change(change) = next.undo { Some((next.sequence, change.blob)) } else { None }
    }
}

impl Current {
    fn open((sequence, blob): (u64, Blob), disk: &dyn Disk) -> Result<Self> {
        let (bytes, range): (Bytes, _) = if blob.len <= MAX_READ_LEN {
            (Box::new(blob.read(disk)?), 0..blob.len as usize)
        } else {
            (blob.map(disk)?, blob.range())
        };
        let list = List::at(&bytes[range.clone()], 0).ok_or_else(|| malformed(disk, blob.file))?;
        let (file, bytes) = (blob.file, (bytes.into(), range));
        Ok(Self { sequence, file, bytes, list, is_added: false, has_given_soa: false })
    }

    fn read(
        &mut self,
        visit: &mut dyn FnMut(RecordRef<'_>) -> ControlFlow<()>,
    ) -> Option<ControlFlow<()>> {
        let bytes = &self.bytes.0[self.bytes.1.clone()];
        loop {
            let record = if !std::mem::replace(&mut self.has_given_soa, true) {
                let mut ahead = self.list;
                std::iter::from_fn(|| read_record(bytes, &mut ahead))
                    .find(|it| it.rtype == Rtype::SOA)
            } else if !self.list.is_empty() {
                Some(read_record(bytes, &mut self.list)?).filter(|it| it.rtype != Rtype::SOA)
            } else if self.is_added {
                return Some(Continue(()));
            } else {
                (self.list, self.is_added, self.has_given_soa) =
                    (self.list.following(bytes)?, true, false);
                None
            };
            if record.is_some_and(|record| visit(record).is_break()) {
                return Some(Break(()));
            }
        }
    }
}
