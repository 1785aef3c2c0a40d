//! What is stored about one zone, and the operations that move it on.
//!
//! These types are stored as they stand, in the postcard encoding: a change to their fields, or
//! to the order of fields or variants, is a new format version.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use wire::{Name, Serial, ZoneName};
use xxhash_rust::xxh3::xxh3_64;

use crate::disk::{Bytes, Disk, FileId, Kind};
use crate::error::{Error, Result};

/// What a step of history counts for beyond its records: about its size in memory.
const STEP_COST: u64 = 128;

/// In a stored cause, this parts the cause from its author.
pub(crate) const AUTHOR_MARK: char = '\t';

/// A zone's apex in lower-case wire form, and then its view. Zones are ordered by these bytes.
pub(crate) type Key = Box<[u8]>;

pub(crate) fn key_of(zone: &ZoneName) -> Key {
    let view = zone.view().map_or("", |view| view);
    [zone.to_lowercase().as_bytes(), view.as_bytes()].concat().into()
}

pub(crate) fn apex_of(key: &[u8]) -> ZoneName {
    let (apex, view) = Name::split(key).unwrap_or((Name::ROOT, &[]));
    ZoneName::new(
        apex,
        (!view.is_empty()).then(|| String::from_utf8_lossy(view).into_owned().into()),
    )
}

pub(crate) fn encode(value: &impl Serialize, bytes: &mut Vec<u8>) {
    *bytes = postcard::to_extend(value, std::mem::take(bytes)).expect("a vector takes any value");
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) head: Head,
    pub(crate) history: History,
}

/// The start of a [`Record`], which can be decoded without the rest.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Head {
    pub(crate) content: Option<Content>,
    #[serde(with = "serde_bytes")]
    pub(crate) metadata: Vec<u8>,
    pub(crate) timers: Option<Timers>,
    pub(crate) has_updates: bool,
    pub(crate) is_damaged: bool,
}

/// A secondary zone's timers, in seconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timers {
    pub refreshed_at: u64,
    pub expires_at: u64,
}

/// One version of a zone: a compiled base, and the changes to apply to it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Content {
    pub(crate) base: Base,
    /// The sequence number of the step that `base` shows.
    pub(crate) base_sequence: u64,
    /// Each with the sequence number of the step that it leads to. Deltas come first.
    pub(crate) changes: Vec<(u64, Blob)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Base {
    Image { file: FileId, index: u32, len: u64 },
    Blob(Blob),
}

/// A run of bytes in a journal segment, a history file or a delta file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Blob {
    pub(crate) file: FileId,
    pub(crate) offset: u64,
    pub(crate) len: u64,
    pub(crate) checksum: [u8; 8],
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct History {
    /// Oldest first. The last is the current version.
    pub(crate) steps: VecDeque<Step>,
    /// The cost of all steps.
    bytes: u64,
    /// The sequence number and cost of the latest replacement, which does not count: a large
    /// zone would otherwise have no way back from a bad full transfer.
    spared: (u64, u64),
    /// The sum of each step's [`rise`], once it has been asked for.
    #[serde(skip)]
    total_rise: OnceLock<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Step {
    pub(crate) sequence: u64,
    pub(crate) time: u64,
    pub(crate) cause: String,
    pub(crate) info: VersionInfo,
    pub(crate) undo: Undo,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct VersionInfo {
    pub(crate) serial: u32,
    pub(crate) records: u64,
}

/// How to get from a step back to the version before it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Undo {
    Start,
    Change(Change),
    Replaced(Content),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Change {
    pub(crate) blob: Blob,
    pub(crate) removed: u64,
    pub(crate) added: u64,
}

/// One zone's part of a commit.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Operation {
    #[serde(with = "serde_bytes")]
    pub(crate) key: Key,
    pub(crate) action: Action,
    #[serde(with = "serde_bytes")]
    pub(crate) metadata: Option<Vec<u8>>,
    pub(crate) timers: Option<Timers>,
    pub(crate) has_updates: Option<bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Action {
    /// Leaves the content alone, and does nothing to a zone that is not there.
    Touch,
    /// Leaves the content alone, and creates a zone that is not there.
    Create,
    Delete,
    Clear,
    Replace(Reason, Base, VersionInfo),
    Change(Reason, Vec<(Change, VersionInfo)>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Reason {
    pub(crate) time: u64,
    pub(crate) cause: String,
    pub(crate) history_size: u64,
}

impl Operation {
    pub(crate) fn new(key: Key, action: Action) -> Self {
        Self { key, action, metadata: None, timers: None, has_updates: None }
    }

    /// Applies the operation to a zone's record. `sequence` is the last number given to a step.
    pub(crate) fn apply(self, record: Option<Record>, sequence: &mut u64) -> Option<Record> {
        let mut record = match self.action {
            Action::Delete => return None,
            Action::Touch => record?,
            _ => record.unwrap_or_default(),
        };
        match self.action {
            Action::Touch | Action::Create | Action::Delete => {}
            Action::Clear => record.clear(false),
            Action::Replace(reason, base, info) => {
                *sequence += 1;
                let content = Content { base, base_sequence: *sequence, changes: Vec::new() };
                let undo = record.head.content.replace(content).map_or(Undo::Start, Undo::Replaced);
                record.head.is_damaged = false;
                record.history.push(*sequence, &reason, info, undo);
            }
            Action::Change(reason, changes) => {
                for (change, info) in changes {
                    *sequence += 1;
                    if let Some(content) = &mut record.head.content {
                        content.changes.reserve_exact(usize::from(content.changes.is_empty()));
                        content.changes.push((*sequence, change.blob));
                        record.history.push(*sequence, &reason, info, Undo::Change(change));
                    }
                }
            }
        }
        let head = &mut record.head;
        head.metadata = self.metadata.unwrap_or_else(|| std::mem::take(&mut head.metadata));
        head.timers = self.timers.or(head.timers);
        head.has_updates = self.has_updates.unwrap_or(head.has_updates);
        Some(record)
    }
}

impl Record {
    pub(crate) fn clear(&mut self, is_damaged: bool) {
        self.head.content = None;
        self.head.is_damaged = is_damaged;
        self.history = History::default();
    }

    /// Visits every file that the record needs, with the bytes it needs of it.
    pub(crate) fn for_each_use(&self, mut visit: impl FnMut(FileId, u64)) {
        let replaced = self.history.steps.iter().filter_map(|step| match &step.undo {
            Undo::Replaced(content) => Some(content),
            _ => None,
        });
        for content in self.head.content.iter().chain(replaced) {
            visit(content.base.file(), content.base.len());
            content.changes.iter().for_each(|(_, blob)| visit(blob.file, blob.len));
        }
        for step in &self.history.steps {
            if let Undo::Change(Change { blob, .. }) = step.undo {
                visit(blob.file, blob.len);
            }
        }
    }
}

/// How far a step takes the serial round its circle. One that stands still counts as a whole turn.
fn rise(before: VersionInfo, after: VersionInfo) -> u64 {
    u64::from(after.serial.wrapping_sub(before.serial).wrapping_sub(1)) + 1
}

impl History {
    /// The sequence number of the step with this serial, and the changes since, if they are all
    /// kept and each raised the serial. The time does not grow with the steps before.
    pub(crate) fn changes_since(
        &self,
        serial: Serial,
    ) -> Option<(u64, impl Iterator<Item = Change>)> {
        let start = self.steps.iter().rposition(|step| step.info.serial == serial.0)?;
        let change = |(before, step): (&Step, &Step)| match step.undo {
            Undo::Change(it) if Serial(step.info.serial) > Serial(before.info.serial) => Some(it),
            _ => None,
        };
        let changes = self.steps.range(start..).zip(self.steps.range(start + 1..)).map(change);
        // Where content changed under one serial, that serial does not say what a client holds.
        let is_repeated = || {
            self.may_repeat_serials()
                && self.steps.range(..start).any(|it| it.info.serial == serial.0)
        };
        let is_clear =
            changes.clone().all(|it| it.is_some()) && (changes.len() == 0 || !is_repeated());
        is_clear.then(|| (self.steps[start].sequence, changes.flatten()))
    }

    fn may_repeat_serials(&self) -> bool {
        let pairs = self.steps.iter().zip(self.steps.iter().skip(1));
        let sum = || pairs.map(|(before, step)| rise(before.info, step.info)).sum();
        *self.total_rise.get_or_init(sum) > u32::MAX.into()
    }

    /// Sums the steps' costs anew, after the versions that they replaced have changed their form.
    pub(crate) fn recount(&mut self) {
        self.bytes = self.steps.iter().map(|step| step.undo.cost()).sum();
        let spared = self.steps.iter().find(|step| step.sequence == self.spared.0);
        self.spared.1 = spared.map_or(0, |step| step.undo.cost());
    }

    fn push(&mut self, sequence: u64, reason: &Reason, info: VersionInfo, undo: Undo) {
        if matches!(undo, Undo::Replaced(_)) {
            self.spared = (sequence, undo.cost());
        }
        self.bytes += undo.cost();
        if let (Some(total), Some(last)) = (self.total_rise.get_mut(), self.steps.back()) {
            *total += rise(last.info, info);
        }
        let (time, cause) = (reason.time, reason.cause.clone());
        // A reload of many zones gives each a second step, and `push_back` would make room for four.
        self.steps.reserve_exact(usize::from(self.steps.len() < 2));
        self.steps.push_back(Step { sequence, time, cause, info, undo });

        // However large the last change was, it can be undone.
        let least = if reason.history_size == 0 { 1 } else { 2 };
        while self.steps.len() > least
            && (least == 1 || self.bytes - self.spared.1 > reason.history_size)
        {
            if let Some(total) = self.total_rise.get_mut() {
                *total -= rise(self.steps[0].info, self.steps[1].info);
            }
            self.steps.pop_front();
            let oldest = &mut self.steps[0];
            self.bytes -= std::mem::replace(&mut oldest.undo, Undo::Start).cost();
            if oldest.sequence == self.spared.0 {
                self.spared.1 = 0;
            }
        }
    }
}

impl Step {
    pub(crate) fn cause_and_author(&self) -> (&str, Option<&str>) {
        let parts = self.cause.split_once(AUTHOR_MARK);
        parts.map_or((&self.cause, None), |(cause, author)| (cause, Some(author)))
    }
}

impl Undo {
    fn cost(&self) -> u64 {
        match self {
            Self::Start => 0,
            Self::Change(change) => STEP_COST + change.blob.len,
            Self::Replaced(content) => STEP_COST + content.base.len() + content.change_bytes(),
        }
    }
}

impl Content {
    /// The sequence number of the step that this content shows.
    pub(crate) fn sequence(&self) -> u64 {
        self.changes.last().map_or(self.base_sequence, |&(sequence, _)| sequence)
    }

    pub(crate) fn change_bytes(&self) -> u64 {
        self.changes.iter().map(|(_, blob)| blob.len).sum()
    }

    pub(crate) fn deltas(&self) -> &[(u64, Blob)] {
        &self.changes[..self.changes.partition_point(|(_, blob)| blob.is_delta())]
    }

    /// Whether the version can be served straight from a mapped image.
    pub(crate) fn is_mappable(&self) -> bool {
        self.changes.is_empty() && matches!(self.base, Base::Image { .. })
    }

    /// Takes a base that shows the step `sequence`, unless the zone was replaced after that.
    pub(crate) fn rebase(&mut self, base: Base, sequence: u64) {
        if self.base_sequence <= sequence {
            (self.base, self.base_sequence) = (base, sequence);
            self.changes.retain(|&(change, _)| change > sequence);
        }
    }
}

impl Base {
    pub(crate) fn file(self) -> FileId {
        let (Self::Image { file, .. } | Self::Blob(Blob { file, .. })) = self;
        file
    }

    pub(crate) fn len(self) -> u64 {
        let (Self::Image { len, .. } | Self::Blob(Blob { len, .. })) = self;
        len
    }
}

impl Blob {
    pub(crate) fn is_delta(self) -> bool {
        self.file.kind == Kind::Delta
    }

    pub(crate) fn of(bytes: &[u8], file: FileId, offset: u64) -> Self {
        Self { file, offset, len: bytes.len() as u64, checksum: xxh3_64(bytes).to_le_bytes() }
    }

    pub(crate) fn read(self, disk: &dyn Disk) -> Result<Vec<u8>> {
        let bytes =
            disk.read_range(self.file, self.offset..self.offset.saturating_add(self.len))?;
        self.check(&bytes, disk).map(|()| bytes)
    }

    /// The whole file, once the blob has been checked in it.
    pub(crate) fn map(self, disk: &dyn Disk) -> Result<Bytes> {
        let holds_blob = |file: Bytes| match file.len() >= self.range().end {
            true => Ok(file),
            false => Err(io::ErrorKind::UnexpectedEof.into()),
        };
        let file = disk.map(&self.file.to_string()).and_then(holds_blob);
        let file = file.map_err(|cause| Error::reading(disk.path(self.file), cause))?;
        self.check(&file[self.range()], disk).map(|()| file)
    }

    pub(crate) fn range(self) -> Range<usize> {
        self.offset as usize..self.offset.saturating_add(self.len) as usize
    }

    fn check(self, bytes: &[u8], disk: &dyn Disk) -> Result<()> {
        match Self::of(bytes, self.file, self.offset) == self {
            true => Ok(()),
            false => {
                Err(disk.damaged(self.file, format!("wrong checksum at byte {}", self.offset)))
            }
        }
    }
}
