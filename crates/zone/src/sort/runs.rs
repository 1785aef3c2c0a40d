//! Runs of sorted nodes in spill files, and their merging. A single run is a whole zone.

use std::ops::Range;

use budget::{Budget, Build, Error, Phase, Reservation, Step, Table, TableWriter};
use wire::{Name, NameBuf};

use super::order::{Addressed, Keyed, LOOK_AHEAD, Order};
use crate::Batch;
use crate::batch::Remarks;
use crate::block::Packed;

/// A search reads no more of a run than one part in so many of [`Budget::part_len`].
const SAMPLES_PER_PART: u64 = 16;
/// The samples, and the spans into which later passes cut a zone, take a byte for so many nodes.
pub(super) const NODES_PER_INDEX_BYTE: u64 = 2;
/// The kernel reads ahead in each run that is merged, so their number follows the budget.
const PARTS_PER_MERGED_RUN: u64 = 4;
const MAX_MERGED_RUNS: u64 = 256;

pub(super) struct RunWriter {
    bytes: TableWriter<u8>,
    /// Where each node starts, and where the last one ends.
    starts: TableWriter<u64>,
    index: RunIndex,
    /// The bytes since the last sample.
    unsampled: u64,
    last_owner: Option<NameBuf>,
}

pub(crate) struct Runs {
    bytes: Table<u8>,
    starts: Table<u64>,
    index: RunIndex,
}

struct RunIndex {
    /// The number of each run's first node, and of its first sample.
    firsts: Vec<(usize, usize)>,
    samples: Vec<Sample>,
    reservation: Reservation,
}

struct Sample {
    owner: NameBuf,
    node: usize,
    /// The bytes after the sample before, up to this node's end.
    weight: u64,
}

/// Nodes that one thread has packed for a run.
#[derive(Default)]
pub(super) struct Part {
    bytes: Vec<u8>,
    ends: Vec<usize>,
    joined: Batch,
}

impl Part {
    pub(super) fn pack(&mut self, order: &Order<'_, impl Addressed + ?Sized>, sorted: &[Keyed]) {
        let mut ahead = sorted.iter().skip(LOOK_AHEAD);
        for same_owner in sorted.chunk_by(|a, b| order.have_same_owner(a, b)) {
            for later in ahead.by_ref().take(same_owner.len()) {
                order.nodes.at(later.address).prefetch(4);
            }
            if let Some(start) = order.join(same_owner, &mut self.joined) {
                let blocks = &mut self.joined.blocks;
                blocks.drain(..blocks.len() - 1);
                self.bytes.extend_from_slice(blocks[0].at(start).0);
                blocks[0].clear();
            } else {
                self.bytes.extend_from_slice(order.nodes.bytes_at(same_owner[0].address));
            }
            self.ends.push(self.bytes.len());
        }
    }
}

impl RunWriter {
    pub(super) fn new(budget: &'static Budget) -> Result<Self, Error> {
        let (bytes, mut starts) = (TableWriter::spilled(budget)?, TableWriter::spilled(budget)?);
        starts.push(0)?;
        let (firsts, samples) = Default::default();
        let index = RunIndex { firsts, samples, reservation: budget.reservation() };
        Ok(Self { bytes, starts, index, unsampled: 0, last_owner: None })
    }

    /// Appends a part, and leaves it empty. One that does not follow the last begins a new run.
    pub(super) fn append(&mut self, part: &mut Part, remarks: &mut Remarks) -> Result<(), Error> {
        remarks.append(std::mem::take(&mut part.joined.remarks));
        let Some(first) = part.ends.first().map(|_| Packed(&part.bytes).owner()) else {
            return Ok(());
        };
        let RunIndex { firsts, samples, reservation } = &mut self.index;
        if self.last_owner.as_ref().is_none_or(|last| last.canonical_cmp(first).is_ge()) {
            firsts.push((self.starts.len() - 1, samples.len()));
        }
        let every = reservation.budget().part_len() / SAMPLES_PER_PART;
        let (offset, mut node) = (self.bytes.len(), 0..0);
        for end in part.ends.drain(..) {
            node = node.end..end;
            self.unsampled += node.len() as u64;
            if self.unsampled >= every {
                samples.push(Sample {
                    owner: Packed(&part.bytes[node.clone()]).owner().into(),
                    node: self.starts.len() - 1,
                    weight: std::mem::take(&mut self.unsampled),
                });
            }
            self.starts.push((offset + end) as u64)?;
        }
        self.last_owner = Some(Packed(&part.bytes[node]).owner().into());
        self.bytes.extend(&part.bytes)?;
        part.bytes.clear();
        let index_bytes = self.starts.len() as u64 / NODES_PER_INDEX_BYTE;
        reservation.require(index_bytes, 4 * index_bytes)
    }

    /// Fails as soon as the disk could not hold the runs a second time, as their merge needs.
    pub(super) fn ensure_room_to_merge(&self) -> Result<(), Error> {
        let bytes = self.bytes.len() + self.starts.len() * size_of::<u64>();
        if self.index.firsts.len() > 1 { self.bytes.ensure_room(bytes as u64) } else { Ok(()) }
    }

    pub(super) fn finish(self) -> Result<Runs, Error> {
        Ok(Runs { bytes: self.bytes.finish()?, starts: self.starts.finish()?, index: self.index })
    }
}

impl Runs {
    pub(super) fn run_count(&self) -> usize {
        self.index.firsts.len()
    }

    pub(crate) fn node_count(&self) -> usize {
        self.starts.len() - 1
    }

    pub(crate) fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Merges as many neighbouring runs at a time as the budget allows.
    pub(super) fn merged(
        mut self,
        apex: &Name,
        build: &Build,
        remarks: &mut Remarks,
    ) -> Result<Self, Error> {
        let budget = build.budget();
        let at_once =
            (budget.limit() / budget.part_len() / PARTS_PER_MERGED_RUN).min(MAX_MERGED_RUNS);
        let runs = Vec::from_iter(0..self.run_count());
        // The new index takes the place of this one.
        self.index.reservation.resize(0);
        let groups = Vec::from_iter(
            runs.chunks(at_once as usize).map(|runs| (runs, self.cuts(runs, budget.part_len()))),
        );
        let step = build.step_of(Phase::Sorting, groups.iter().map(|it| it.1.len() + 1).sum());
        let mut merged = RunWriter::new(budget)?;
        for (runs, cuts) in &groups {
            let take = |part: &mut Part| merged.append(part, remarks);
            self.merge(&Order { nodes: &self, apex }, runs, cuts, &step, take)?;
        }
        merged.finish()
    }

    fn merge(
        &self,
        order: &Order<'_, Self>,
        runs: &[usize],
        cuts: &[&Name],
        step: &Step<'_>,
        take: impl FnMut(&mut Part) -> Result<(), Error> + Send,
    ) -> Result<(), Error> {
        let work = |index: usize, part: &mut Part| {
            let (from, to) = (index.checked_sub(1).map(|before| cuts[before]), cuts.get(index));
            let mut keyed = Vec::new();
            for &run in runs {
                let all = self.extent(run).0;
                let start = from.map_or(all.start, |name| self.count_before(run, name));
                let end = to.map_or(all.end, |name| self.count_before(run, name));
                keyed.extend((start..end).map(|node| order.keyed(node as u64)));
                self.passing(start..end);
            }
            // Unlike the unstable sort, this one finds the runs and merges them.
            keyed.sort_by(|a, b| order.compare(a, b));
            order.drop_outside(&mut keyed, &mut part.joined.remarks.findings);
            part.pack(order, &keyed);
        };
        step.in_order(cuts.len() + 1, 1, work, take)
    }

    /// Ascending names, between each two of which these runs hold about `len` bytes together.
    fn cuts(&self, runs: &[usize], len: u64) -> Vec<&Name> {
        let samples = runs.iter().flat_map(|&run| &self.index.samples[self.extent(run).1]);
        let mut samples = Vec::from_iter(samples);
        samples.sort_by(|a, b| a.owner.canonical_cmp(&b.owner));
        let mut weight = 0;
        let is_cut = |sample: &&Sample| {
            weight = if weight >= len { 0 } else { weight } + sample.weight;
            weight >= len
        };
        samples.into_iter().filter(is_cut).map(|sample| &*sample.owner).collect()
    }

    /// The number of the run's first node that is not before `name`.
    pub(crate) fn count_before(&self, run: usize, name: &Name) -> usize {
        let (nodes, samples) = self.extent(run);
        let samples = &self.index.samples[samples];
        let after = samples.partition_point(|sample| sample.owner.canonical_cmp(name).is_lt());
        let start = samples[..after].last().map_or(nodes.start, |sample| sample.node);
        let end = samples.get(after).map_or(nodes.end, |sample| sample.node);
        let is_before =
            |&at: &u64| Packed(&self.bytes[at as usize..]).owner().canonical_cmp(name).is_lt();
        start + self.starts[start..end].partition_point(is_before)
    }

    /// Owners with about `every` nodes between each two, without a read from the disk, if the
    /// samples are dense enough.
    pub(crate) fn sampled_owners(&self, every: usize) -> Option<Vec<NameBuf>> {
        let (samples, mut due) = (&self.index.samples, every);
        let is_due = move |sample: &&Sample| {
            let is_due = sample.node >= due;
            due = if is_due { sample.node / every * every + every } else { due };
            is_due
        };
        let owners = samples.iter().filter(is_due).map(|sample| sample.owner.clone());
        (2 * samples.len() * every >= self.node_count()).then(|| owners.collect())
    }

    /// Says that a pass from front to back is at these nodes.
    #[inline]
    pub(crate) fn passing(&self, nodes: Range<usize>) {
        self.bytes.passing(self.starts[nodes.start] as usize..self.starts[nodes.end] as usize);
        self.starts.passing(nodes);
    }

    /// The nodes and the samples of a run. A zone without nodes has one empty run.
    fn extent(&self, run: usize) -> (Range<usize>, Range<usize>) {
        let end = (self.node_count(), self.index.samples.len());
        let [start, end] = [run, run + 1].map(|run| *self.index.firsts.get(run).unwrap_or(&end));
        (start.0..end.0, start.1..end.1)
    }
}

/// An address is a node's number.
impl Addressed for Runs {
    #[inline]
    fn at(&self, address: u64) -> Packed<'_> {
        Packed(self.bytes_at(address))
    }

    #[inline]
    fn bytes_at(&self, address: u64) -> &[u8] {
        let (starts, node) = (&*self.starts, address as usize);
        &self.bytes[starts[node] as usize..starts[node + 1] as usize]
    }
}
