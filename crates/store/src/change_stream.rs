//! Reads a zone's changes a few records at a time, for an IXFR of any size.

use std::ops::ControlFlow::{self, Break, Continue};

use wire::{Name, NameBuf, Record, RecordRef, Rtype, Serial};
use zone::ZoneRead;

use crate::changes::{List, read_record};
use crate::disk::Bytes;
use crate::error::{Error, Result};
use crate::record::{Blob, Change, Undo, key_of};
use crate::store::Store;

/// A larger change is mapped, so that it takes no heap.
const MAX_READ_LEN: u64 = 64 << 10;
/// About how much longer a record is in a message without compression than it is stored.
const WIRE_BYTES_PER_RECORD: u64 = 5;

/// It holds no file and no records between calls, however slow its reader is.
#[derive(Clone)]
pub struct ChangeStream {
    store: Store,
    apex: NameBuf,
    /// The SOA that the last change leads to.
    pub soa: Record,
    /// About the size of all records without compression.
    pub wire_len: u64,
    /// The sequence numbers of the last step that has been read, and of the last to be read.
    done: u64,
    last: u64,
    /// Absent between two changes.
    place: Option<Place>,
}

#[derive(Clone, Copy)]
struct Place {
    list: List,
    is_added: bool,
    has_given_soa: bool,
}

impl Store {
    /// The changes of [`Store::changes_since`], unless there are none.
    pub fn stream_changes(&self, apex: &Name, since: Serial) -> Option<ChangeStream> {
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
            place: None,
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
        let _reading = store.shared().files_in_use.read_recursive();
        while self.done < self.last {
            let (sequence, blob) = self.next_change().ok_or(Error::Forgotten)?;
            let (bytes, disk) = (self.bytes_of(blob)?, &*store.shared().disk);
            let bytes = &bytes.0[bytes.1..][..blob.len as usize];
            let flow = self.read_change(bytes, visit);
            if flow.ok_or_else(|| disk.damaged(blob.file, "a change is malformed"))?.is_break() {
                return Ok(false);
            }
            (self.done, self.place) = (sequence, None);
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

    /// Bytes that hold the blob, and where it starts.
    fn bytes_of(&self, blob: Blob) -> Result<(Bytes, usize)> {
        let disk = &*self.store.shared().disk;
        if blob.len <= MAX_READ_LEN {
            return Ok((Box::new(blob.read(disk)?), 0));
        }
        let file = blob.map(disk)?;
        if self.place.is_none() {
            blob.check(&file[blob.range()], disk)?;
        }
        Ok((file, blob.offset as usize))
    }

    fn read_change(
        &mut self,
        bytes: &[u8],
        visit: &mut dyn FnMut(RecordRef<'_>) -> ControlFlow<()>,
    ) -> Option<ControlFlow<()>> {
        let begin = |list, is_added| Place { list, is_added, has_given_soa: false };
        let place = self.place.get_or_insert(begin(List::at(bytes, 0)?, false));
        loop {
            let record = if !std::mem::replace(&mut place.has_given_soa, true) {
                let mut ahead = place.list;
                std::iter::from_fn(|| read_record(bytes, &mut ahead))
                    .find(|it| it.rtype == Rtype::SOA)
            } else if !place.list.is_empty() {
                Some(read_record(bytes, &mut place.list)?).filter(|it| it.rtype != Rtype::SOA)
            } else if place.is_added {
                return Some(Continue(()));
            } else {
                *place = begin(place.list.following(bytes)?, true);
                None
            };
            if record.is_some_and(|record| visit(record).is_break()) {
                return Some(Break(()));
            }
        }
    }
}
