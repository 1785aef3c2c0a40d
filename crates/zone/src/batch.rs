//! Collects records as they come, and packs each run of one owner into a node.

use std::ops::Range;

use wire::{Name, Record, RecordRef, rdata};

use crate::node::RrsetPacker;
use crate::{Finding, Findings, Node, Place, SetKey, Severity};

/// Blocks are filled and never moved, so that a large zone is never in memory twice.
const BLOCK_LEN: usize = 2 << 20;
/// The first block starts at what a small zone needs.
const FIRST_BLOCK_LEN: usize = 1024;

const WHOLE_PLACE: u32 = u32::MAX;

/// Records in any order, from one thread. [`Zone::from_batches`](crate::Zone) joins batches.
#[derive(Default)]
pub struct Batch {
    pub(crate) blocks: Vec<Block>,
    pub(crate) findings: Findings,
    /// The records whose TTL gave way to their set's, as they came.
    pub(crate) overruled: Vec<Record>,
    /// The owner of the current run, then the data of its records.
    run_bytes: Vec<u8>,
    run_owner_len: usize,
    run: Vec<Pending>,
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

    #[inline]
    pub(crate) fn extend_run(&mut self, record: RecordRef<'_>, place: Place) {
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
            self.overruled.extend(set.iter().filter(|odd| odd.ttl != ttl).map(|odd| {
                RecordRef { owner, rtype: odd.key.rtype(), ttl: odd.ttl, rdata: data(odd) }
                    .to_record()
            }));
            unify_ttls(owner, set, &mut self.findings);
        }
        if !self.run.is_sorted_by(|a, b| order(a, b).is_lt()) {
            self.run.sort_by(order);
            self.run.dedup_by(|a, b| order(a, b).is_eq());
        }

        let most = self.run_bytes.len() + Block::overhead(self.run.len());
        if self.blocks.last().is_none_or(|block| block.packer.bytes.len() + most > BLOCK_LEN) {
            let room = if self.blocks.is_empty() { FIRST_BLOCK_LEN } else { BLOCK_LEN };
            self.blocks.push(Block { packer: Vec::with_capacity(room).into(), starts: Vec::new() });
        }
        if let Some(block) = self.blocks.last_mut() {
            block.push(owner, &self.run, &self.run_bytes);
        }
        self.run.clear();
        self.run_bytes.clear();
        self.run_owner_len = 0;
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

/// Nodes one after the other, each as `owner, length of the sets, sets, a place for each record`.
/// A place is its line alone while the file stays the same, starting with the zone's own. Any
/// other is `WHOLE_PLACE, file, line`.
pub(crate) struct Block {
    packer: RrsetPacker,
    pub(crate) starts: Vec<u32>,
}

impl Block {
    /// The most that a node takes beyond its owner and its records' data.
    const fn overhead(records: usize) -> usize {
        4 + records * 25
    }

    #[inline]
    fn push(&mut self, owner: &Name, records: &[Pending], data: &[u8]) {
        let packer = &mut self.packer;
        self.starts.push(packer.bytes.len() as u32);
        packer.bytes.extend_from_slice(owner.as_bytes());
        packer.bytes.extend_from_slice(&[0; 4]);
        let start = packer.bytes.len();
        packer.close();
        for record in records {
            packer.push(record.key, record.ttl, &[&data[record.rdata.clone()]]);
        }
        let len = (packer.bytes.len() - start) as u32;
        packer.bytes[start - 4..start].copy_from_slice(&len.to_le_bytes());
        let mut file = 0;
        for Pending { place, .. } in records {
            if place.file != file || place.line == WHOLE_PLACE {
                file = place.file;
                packer.bytes.extend([WHOLE_PLACE, file].map(u32::to_le_bytes).as_flattened());
            }
            packer.bytes.extend_from_slice(&place.line.to_le_bytes());
        }
    }

    /// The node at `start`, and an iterator that begins with the places of its records.
    #[inline]
    pub(crate) fn node(&self, start: u32) -> (Node<'_>, impl Iterator<Item = Place>) {
        let written = "a node starts where one was written";
        let (owner, rest) = Name::split(&self.packer.bytes[start as usize..]).expect(written);
        let (&len, rest) = rest.split_first_chunk().expect(written);
        let (sets, rest) = rest.split_at(u32::from_le_bytes(len) as usize);
        let mut numbers = rest.as_chunks().0.iter().copied().map(u32::from_le_bytes);
        let mut file = 0;
        let places = std::iter::from_fn(move || {
            let mut line = numbers.next()?;
            if line == WHOLE_PLACE {
                (file, line) = (numbers.next()?, numbers.next()?);
            }
            Some(Place { file, line })
        });
        (Node { owner, sets }, places)
    }

    /// Starts loading the first cache lines of the node at `start`.
    #[inline]
    pub(crate) fn prefetch(&self, start: u32, lines: usize) {
        self.packer.bytes[start as usize..].iter().step_by(64).take(lines).for_each(sys::prefetch);
    }

    pub(crate) fn len(&self) -> usize {
        self.packer.bytes.len()
    }

    pub(crate) fn len_for(node: Node<'_>) -> usize {
        let places = node.records().count() * size_of::<u32>();
        node.owner.as_bytes().len() + 4 + node.sets.len() + places
    }

    pub(crate) fn shrink_to_fit(&mut self) {
        self.packer.bytes.shrink_to_fit();
    }
}
