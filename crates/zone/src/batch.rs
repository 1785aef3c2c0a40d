//! Collects records as they come, and packs each run of one owner into a node.

use std::mem::take;
use std::ops::Range;

use budget::Budget;
use wire::{Name, Record, RecordRef, rdata};

use crate::block::{Block, Packed};
use crate::{Finding, Findings, Place, SetKey, Severity};

/// Blocks are filled and never moved, so that a large zone is never in memory twice.
const BLOCK_LEN: usize = 2 << 20;
/// The first block starts at what a small zone needs.
const FIRST_BLOCK_LEN: usize = 1024;

/// The records whose TTL was overruled are kept for a ZONEMD's sake, one for so much of the budget.
const BUDGET_PER_OVERRULED: u64 = 1024;

/// Records in any order, from one thread. A [`Sorter`](crate::Sorter) joins batches.
#[derive(Default)]
pub struct Batch {
    pub(crate) blocks: Vec<Block>,
    pub(crate) remarks: Remarks,
    /// The owner of the current run, then the data of its records.
    run_bytes: Vec<u8>,
    run_owner_len: usize,
    run: Vec<Pending>,
}

/// What packing has found wrong with the records.
#[derive(Default)]
pub(crate) struct Remarks {
    pub(crate) findings: Findings,
    /// The records whose TTL gave way to their set's, as they came.
    pub(crate) overruled: Vec<Record>,
}

struct Pending {
    key: SetKey,
    ttl: u32,
    rdata: Range<usize>,
    place: Place,
}

impl Batch {
    /// Adds a record, whose data must be valid for its type and at most 65,535 bytes.
    #[inline]
    pub fn push(&mut self, record: RecordRef<'_>, place: Place) {
        let owner = record.owner.as_bytes();
        if self.run_bytes[..self.run_owner_len] != *owner || self.run_bytes.len() > BLOCK_LEN {
            self.end_run();
        }
        self.extend_run(record, place);
    }

    /// Takes out the records of the blocks that are full, if there are any.
    #[inline]
    pub fn take_full(&mut self) -> Option<Self> {
        let full = self.blocks.len().checked_sub(1).filter(|&full| full > 0)?;
        let (blocks, remarks) = (self.blocks.drain(..full).collect(), take(&mut self.remarks));
        Some(Self { blocks, remarks, ..Self::default() })
    }

    /// About how much heap the records take.
    pub(crate) fn heap_bytes(&self) -> usize {
        self.blocks.iter().map(Block::len).sum::<usize>() + self.run_bytes.len()
    }

    /// Packs the records of nodes that have one owner as one node, and gives where it starts in
    /// the last block.
    pub(crate) fn join<'a>(&mut self, nodes: impl Iterator<Item = Packed<'a>>) -> u32 {
        for (node, places) in nodes.map(Packed::split) {
            node.records().zip(places).for_each(|(record, place)| self.extend_run(record, place));
        }
        self.end_run();
        *self.blocks.last().and_then(|block| block.starts.last()).expect("a run was just packed")
    }

    #[inline]
    fn extend_run(&mut self, record: RecordRef<'_>, place: Place) {
        if self.run.is_empty() {
            self.run_bytes.extend_from_slice(record.owner.as_bytes());
            self.run_owner_len = self.run_bytes.len();
        }
        let start = self.run_bytes.len();
        self.run_bytes.extend_from_slice(record.rdata);
        let key = SetKey::of(record.rtype, record.rdata);
        self.run.push(Pending { key, ttl: record.ttl, rdata: start..self.run_bytes.len(), place });
    }

    pub(crate) fn end_run(&mut self) {
        let Ok((owner, _)) = Name::split(&self.run_bytes) else { return };
        let data = |pending: &Pending| &self.run_bytes[pending.rdata.clone()];
        let order = |a: &Pending, b: &Pending| {
            (a.key.cmp(&b.key)).then_with(|| rdata::canonical_cmp(a.key.rtype(), data(a), data(b)))
        };
        self.run.sort_by_key(|pending| pending.key);
        for set in self.run.chunk_by_mut(|a, b| a.key == b.key) {
            let ttl = set[0].ttl;
            self.remarks.overrule(set.iter().filter(|odd| odd.ttl != ttl).map(|odd| {
                RecordRef { owner, rtype: odd.key.rtype(), ttl: odd.ttl, rdata: data(odd) }
                    .to_record()
            }));
            unify_ttls(owner, set, &mut self.remarks.findings);
        }
        if !self.run.is_sorted_by(|a, b| order(a, b).is_lt()) {
            self.run.sort_by(order);
            self.run.dedup_by(|a, b| order(a, b).is_eq());
        }

        let most = self.run_bytes.len() + Block::overhead(self.run.len());
        if self.blocks.last().is_none_or(|block| block.len() + most > BLOCK_LEN) {
            let room = if self.blocks.is_empty() { FIRST_BLOCK_LEN } else { BLOCK_LEN };
            self.blocks.push(Block::with_capacity(room));
        }
        if let Some(block) = self.blocks.last_mut() {
            block.push(owner, self.run.iter().map(|it| (it.key, it.ttl, data(it), it.place)));
        }
        self.run.clear();
        self.run_bytes.clear();
        self.run_owner_len = 0;
    }
}

impl Remarks {
    pub(crate) fn append(&mut self, other: Self) {
        self.findings.append(other.findings);
        self.overrule(other.overruled.into_iter());
    }

    #[inline]
    fn overrule(&mut self, records: impl Iterator<Item = Record>) {
        let most = (Budget::of_process().limit() / BUDGET_PER_OVERRULED) as usize;
        self.overruled.extend(records.take(most.saturating_sub(self.overruled.len())));
    }
}

/// Gives every record of a set the TTL of the first (RFC 2181 §5.2).
#[inline]
fn unify_ttls(owner: &Name, set: &mut [Pending], findings: &mut Findings) {
    let [first, others @ ..] = set else { return };
    if let Some(odd) = others.iter().find(|other| other.ttl != first.ttl) {
        findings.push_with(Severity::Warning, || {
            let (rtype, kept) = (first.key.rtype(), first.ttl);
            let message =
                format!("the {rtype} records of `{owner}` have TTLs {kept} and {}", odd.ttl);
            let advice = format!("a set has one TTL (RFC 2181 §5.2), so all get {kept}");
            Finding::warning(odd.place, message, advice).related_to("the first", first.place)
        });
        others.iter_mut().for_each(|other| other.ttl = first.ttl);
    }
}
