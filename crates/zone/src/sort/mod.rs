//! Sorts records into a zone: on the heap while the budget allows, and otherwise in spilled runs.

mod key;
pub(crate) mod order;
pub(crate) mod runs;
#[cfg(test)]
mod tests;

use budget::{Budget, Build, Error, Phase, Reservation};
use rayon::prelude::*;
use wire::Name;

pub use self::key::sort_key;
use self::order::{Addressed, Keyed, LOOK_AHEAD, Order, block_address};
use self::runs::{NODES_PER_INDEX_BYTE, Part, RunWriter};
use crate::batch::Remarks;
use crate::block::Block;
use crate::sorted::Nodes;
use crate::{Batch, Findings, Node, Zone};

/// Less than this is not worth handing to a thread.
pub(crate) const NODES_PER_THREAD: usize = 4096;
/// What a node takes beside its bytes while it is sorted.
const SORTING_BYTES_PER_NODE: u64 = (size_of::<Keyed>() + size_of::<u64>()) as u64;

/// Takes batches in the order of the input. The zone is the same whatever the budget is.
pub struct Sorter {
    /// What is not spilled, the oldest first.
    blocks: Vec<Block>,
    heap_bytes: u64,
    /// The same, had nothing been spilled.
    pushed_bytes: u64,
    reservation: Reservation,
    max_run_len: u64,
    runs: Option<Box<RunWriter>>,
    /// Whether a run was written before the apex was known, and may hold names outside the zone.
    has_unfiltered_run: bool,
    remarks: Remarks,
}

impl Sorter {
    /// The compiler's pool cannot be spilled. It takes no more than this, nor than the records do.
    pub const MAX_POOL_HEAP: u64 = 112 << 20;

    pub fn new(budget: &'static Budget) -> Self {
        Self::with_run_len(budget, u64::MAX)
    }

    /// Spills only about so many bytes at a time, for an input that must not be kept waiting.
    pub fn with_run_len(budget: &'static Budget, max_run_len: u64) -> Self {
        Self {
            blocks: Vec::new(),
            heap_bytes: 0,
            pushed_bytes: 0,
            reservation: budget.reservation(),
            max_run_len,
            runs: None,
            has_unfiltered_run: false,
            remarks: Remarks::default(),
        }
    }

    /// The least budget in which records that take so much heap to sort are not spilled.
    pub fn budget_for(heap_bytes: u64) -> u64 {
        Budget::limit_for(heap_bytes + headroom(heap_bytes))
    }

    /// The heap that `node` takes to sort, if its records come together. It takes less in a run.
    pub fn heap_bytes_for(node: Node<'_>) -> u64 {
        Block::len_for(node) as u64 + SORTING_BYTES_PER_NODE
    }

    /// The heap that a spilled zone of so many nodes keeps.
    pub fn index_bytes_for(nodes: u64) -> u64 {
        nodes / NODES_PER_INDEX_BYTE
    }

    pub fn push(&mut self, mut batch: Batch) {
        batch.end_run();
        batch.blocks.last_mut().map(Block::shrink_to_fit);
        let bytes: u64 = batch.blocks.iter().map(heap_bytes_of).sum();
        (self.heap_bytes, self.pushed_bytes) = (self.heap_bytes + bytes, self.pushed_bytes + bytes);
        match self.blocks.is_empty() {
            true => self.blocks = batch.blocks,
            false => self.blocks.append(&mut batch.blocks),
        }
        self.remarks.append(batch.remarks);
    }

    /// Whether the budget has no room for what was pushed.
    pub fn is_full(&mut self) -> bool {
        !self.reservation.try_resize(self.heap_bytes, headroom(self.heap_bytes))
    }

    /// `apex` may be absent only for as long as it is not known.
    pub fn spill_if_full(&mut self, apex: Option<&Name>, build: &Build) -> Result<(), Error> {
        while self.is_full() {
            let mut len = 0;
            let is_in_run = |block: &&Block| {
                let has_room = len < self.max_run_len;
                len += heap_bytes_of(block);
                has_room
            };
            let oldest = self.blocks.iter().take_while(is_in_run).count();
            self.has_unfiltered_run |= apex.is_none();
            self.spill(oldest, apex.unwrap_or(Name::ROOT), true, build)?;
            self.reservation.budget().trim_if_short();
        }
        Ok(())
    }

    /// Sorts on all cores. Records outside the zone are left out, with a warning.
    pub fn finish(mut self, apex: &Name, build: &Build) -> Result<(Zone, Findings), Error> {
        if self.runs.is_none()
            && !self.is_full()
            && let Some(order) = self.sort_on_heap(apex, build, true)
        {
            return Ok(self.into_heap_zone(apex, order));
        }
        self.spill(self.blocks.len(), apex, false, build)?;
        self.reservation.budget().trim_if_short();
        let Self { runs, mut has_unfiltered_run, mut remarks, pushed_bytes, .. } = self;
        let mut runs = runs.expect("a run was just spilled").finish()?;
        while std::mem::take(&mut has_unfiltered_run) || runs.run_count() > 1 {
            runs = runs.merged(apex, build, &mut remarks)?;
        }
        let nodes = Nodes::Spilled(runs.into());
        Ok((Zone::new(apex, nodes, remarks.overruled, pushed_bytes), remarks.findings))
    }

    /// For records that were on the heap all along.
    pub(crate) fn finish_on_heap(mut self, apex: &Name) -> Zone {
        let order = self.sort_on_heap(apex, Build::unwatched(), false);
        self.into_heap_zone(apex, order.unwrap_or_default()).0
    }

    /// The addresses of the zone's nodes, unless it `may_give_up` for want of room for joined ones.
    fn sort_on_heap(&mut self, apex: &Name, build: &Build, may_give_up: bool) -> Option<Vec<u64>> {
        let _step = (self.blocks.len() > 1).then(|| build.step(Phase::Sorting, None));
        let order = Order { nodes: &self.blocks[..], apex };
        let (mut joined, mut joined_blocks) = (Batch::default(), 0);
        let (mut sorted, mut addresses) = sorted(&order);
        order.drop_outside(&mut sorted, &mut joined.remarks.findings);
        addresses.clear();
        for same_owner in sorted.chunk_by(|a, b| order.have_same_owner(a, b)) {
            addresses.push(match order.join(same_owner, &mut joined) {
                Some(start) => block_address(self.blocks.len() + joined.blocks.len() - 1, start),
                None => same_owner[0].address,
            });
            if std::mem::replace(&mut joined_blocks, joined.blocks.len()) < joined_blocks {
                let bytes = self.heap_bytes + joined.heap_bytes() as u64;
                if may_give_up && !self.reservation.try_resize(bytes, headroom(self.heap_bytes)) {
                    return None;
                }
            }
        }
        self.push(joined);
        Some(addresses)
    }

    fn into_heap_zone(self, apex: &Name, order: Vec<u64>) -> (Zone, Findings) {
        let Self { mut blocks, mut reservation, remarks, pushed_bytes, .. } = self;
        blocks.iter_mut().for_each(|block| block.starts = Vec::new());
        let len = blocks.iter().map(Block::len).sum();
        reservation.resize((len + order.capacity() * size_of::<u64>()) as u64);
        (blocks.len() > 1).then(|| reservation.budget().trim_if_short());
        let nodes = Nodes::Heap { blocks, order, len, _reservation: reservation };
        (Zone::new(apex, nodes, remarks.overruled, pushed_bytes), remarks.findings)
    }

    /// Writes the first `count` blocks as a run.
    fn spill(
        &mut self,
        count: usize,
        apex: &Name,
        has_more: bool,
        build: &Build,
    ) -> Result<(), Error> {
        let budget = self.reservation.budget();
        let runs = match &mut self.runs {
            Some(runs) => runs,
            none => none.insert(RunWriter::new(budget)?.into()),
        };
        // While records come, their reading is the phase that shows.
        let _step = (!has_more).then(|| build.step(Phase::Sorting, None));
        let order = Order { nodes: &self.blocks[..count], apex };
        let mut sorted = sorted(&order).0;
        order.drop_outside(&mut sorted, &mut self.remarks.findings);

        // The last owner's records may go on. If it waits for them, sorted input makes one run.
        let mut held_back = Block::with_capacity(0);
        let last = sorted.chunk_by(|a, b| order.have_same_owner(a, b)).next_back();
        let last = last.unwrap_or_default().iter().map(|node| order.nodes.at(node.address));
        let last_len: u64 =
            last.clone().map(|it| it.bytes().len() as u64 + SORTING_BYTES_PER_NODE).sum();
        if has_more && count > 1 && last_len < budget.part_len() / 2 {
            last.for_each(|node| held_back.push_packed(node));
            sorted.truncate(sorted.len() - held_back.starts.len());
        }

        let len: usize = order.nodes.iter().map(Block::len).sum();
        let per_part =
            (sorted.len() as u64 * budget.part_len() / len.max(1) as u64).max(1) as usize;
        let cut = |part: usize| {
            let is_cut =
                |&at: &usize| at == 0 || !order.have_same_owner(&sorted[at - 1], &sorted[at]);
            let near = (part * per_part).min(sorted.len());
            let same = |it: &Keyed| order.have_same_owner(it, &sorted[near]);
            match near == sorted.len() || is_cut(&near) {
                true => near,
                false => near + sorted[near..].partition_point(same),
            }
        };
        let pack = |index, part: &mut Part| part.pack(&order, &sorted[cut(index)..cut(index + 1)]);
        let append = |part: &mut Part| runs.append(part, &mut self.remarks);
        build.step_of(Phase::Sorting, 0).in_order(
            sorted.len().div_ceil(per_part),
            1,
            pack,
            append,
        )?;
        runs.ensure_room_to_merge()?;

        self.blocks.splice(..count, Some(held_back).filter(|block| block.len() > 0));
        self.heap_bytes = self.blocks.iter().map(heap_bytes_of).sum();
        _ = self.is_full();
        Ok(())
    }
}

/// The nodes of all blocks in order, and room for as many addresses.
fn sorted(order: &Order<'_, [Block]>) -> (Vec<Keyed>, Vec<u64>) {
    let blocks = order.nodes;
    let mut addresses = Vec::with_capacity(blocks.iter().map(|block| block.starts.len()).sum());
    for (index, block) in blocks.iter().enumerate() {
        addresses.extend(block.starts.iter().map(|&start| block_address(index, start)));
    }
    let keyed = |(index, &address)| {
        addresses.get(index + LOOK_AHEAD).inspect(|&&later: &&u64| blocks.at(later).prefetch(2));
        order.keyed(address)
    };
    let mut sorted: Vec<_> =
        addresses.par_iter().with_min_len(NODES_PER_THREAD).enumerate().map(keyed).collect();
    sorted.par_sort_unstable_by(|a, b| order.compare(a, b));
    (sorted, addresses)
}

fn heap_bytes_of(block: &Block) -> u64 {
    let starts = block.starts.capacity() * size_of::<u32>() + size_of::<Block>();
    (block.len() + starts) as u64 + block.starts.len() as u64 * SORTING_BYTES_PER_NODE
}

fn headroom(heap_bytes: u64) -> u64 {
    heap_bytes.min(Sorter::MAX_POOL_HEAP)
}
