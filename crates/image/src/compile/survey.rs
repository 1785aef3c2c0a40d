//! The compiler's first pass: what the zone holds, and what in it repeats.

use std::io;
use std::mem::take;

use budget::{Budget, Reservation, Table, TableWriter};
use wire::nsec3::Hash;
use zone::{Sorter, Tally, ZoneRead};

use super::walk::ParallelWalk;
use crate::item::Encoder;
use crate::layout::MAX_SHIFT;
use crate::pool::{Pool, PoolCandidates};

/// The most that a node takes beyond its owner and its items: flags, a zero, a link and a length.
pub(super) const NODE_FRAMING: usize = 11;
/// The same for any entry, if nothing is shared.
const MOST_FRAMING: u64 = 64;

pub(super) struct Survey {
    pub(super) counts: Counts,
    pub(super) pool: Pool,
    pub(super) pool_reservation: Reservation,
    /// The hashes of the active chain, ascending.
    pub(super) hashes: Table<Hash>,
    /// The pool's entry for each NS set in turn.
    pub(super) servers: Table<u32>,
    /// For each span and for the end, how many hashes and how many NS sets come before it.
    pub(super) before: Vec<(usize, usize)>,
}

#[derive(Default)]
pub(super) struct Counts {
    pub(super) tally: Tally,
    pub(super) nodes: usize,
    name_bytes: u64,
    /// No section is larger than this, if the pool has room for all that it is offered.
    shared_bytes: u64,
}

/// What one span holds.
#[derive(Default)]
struct SpanSurvey {
    counts: Counts,
    offers: PoolCandidates,
    hashes: Vec<Hash>,
}

impl Survey {
    pub(super) fn of(
        walk: &ParallelWalk<'_, impl ZoneRead>,
        budget: &'static Budget,
    ) -> io::Result<Self> {
        let (mut counts, mut pool) = (Counts::default(), Pool::default());
        let (mut hashes, mut servers) = (TableWriter::new(budget), TableWriter::new(budget));
        let (mut pool_reservation, mut before) =
            (budget.reservation(), Vec::with_capacity(walk.spans.len() + 1));
        walk.in_order(
            |span, part: &mut SpanSurvey| part.survey(walk, span),
            |part| {
                before.push((hashes.len(), servers.len()));
                counts.add(take(&mut part.counts));
                servers.extend(&pool.absorb(&mut part.offers))?;
                hashes.extend(&part.hashes)?;
                part.hashes.clear();
                Ok(pool_reservation.require(pool.heap_bytes(), Sorter::MAX_POOL_HEAP)?)
            },
        )?;
        before.push((hashes.len(), servers.len()));
        let (hashes, servers) = (hashes.finish()?, servers.finish()?);
        Ok(Self { counts, pool, pool_reservation, hashes, servers, before })
    }

    /// The smallest unit of which `max_units` are sure to reach all of each section.
    pub(super) fn shift(&self, max_units: u64) -> Option<u8> {
        let Counts { tally, nodes, name_bytes, shared_bytes } = self.counts;
        let entries = (nodes + self.hashes.len() + self.pool.len()) as u64;
        let content = match self.pool.is_full() {
            true => unshared_bound(tally, name_bytes, entries),
            false => shared_bytes.max(self.pool.heap_bytes()),
        };
        shift_for(content, entries, max_units)
    }
}

/// No section is larger than this.
pub(super) fn unshared_bound(tally: Tally, name_bytes: u64, entries: u64) -> u64 {
    tally.bytes + 4 * tally.records + name_bytes + entries * MOST_FRAMING
}

/// Each entry may be padded to a whole unit.
pub(super) fn shift_for(content: u64, entries: u64, max_units: u64) -> Option<u8> {
    (0..=MAX_SHIFT).find(|shift| (content + entries * ((1 << shift) - 1)) >> shift <= max_units)
}

impl Counts {
    fn add(&mut self, other: Self) {
        self.tally += other.tally;
        self.nodes += other.nodes;
        self.name_bytes += other.name_bytes;
        self.shared_bytes += other.shared_bytes;
    }
}

impl SpanSurvey {
    fn survey(&mut self, walk: &ParallelWalk<'_, impl ZoneRead>, span: usize) {
        let (mut encoder, mut scratch) =
            (Encoder::new(&mut self.offers), Vec::with_capacity(zone::USUAL_NODE_LEN));
        let counts = &mut self.counts;
        walk.names(span, |split| {
            counts.tally += Tally::of(split.node);
            if split.needs_node() {
                let name_len = split.node.owner.as_bytes().len();
                encoder.encode_items(split.node.owner, split.node_sets());
                counts.nodes += 1;
                counts.name_bytes += name_len as u64;
                counts.shared_bytes += (NODE_FRAMING + name_len + encoder.items.len()) as u64;
            }
            if let Some(link) = split.link {
                self.hashes.push(link.0);
                encoder.encode_link(split, link, walk.zone.apex(), None, &mut scratch);
                counts.shared_bytes += scratch.len() as u64;
                scratch.clear();
            }
        });
    }
}
