//! The compiler's first pass: what the zone holds, and what in it repeats.

use std::io;
use std::mem::take;

use wire::nsec3::Hash;
use zone::{Tally, ZoneRead};

use super::walk::ParallelWalk;
use crate::item::Encoder;
use crate::layout::MAX_SHIFT;
use crate::pool::{Pool, PoolCandidates};

#[derive(Default)]
pub(super) struct Survey {
    pub(super) tally: Tally,
    pub(super) pool: Pool,
    /// The hashes of the active chain, ascending.
    pub(super) hashes: Vec<Hash>,
    /// For each span, how many of them come before it.
    pub(super) links_before: Vec<usize>,
    /// For each span, the pool's entries for its NS sets.
    pub(super) servers: Vec<Vec<u32>>,
    pub(super) nodes: usize,
    name_bytes: u64,
}

/// What one span holds.
#[derive(Default)]
struct SpanSurvey {
    tally: Tally,
    offers: PoolCandidates,
    hashes: Vec<Hash>,
    nodes: usize,
    name_bytes: u64,
}

impl Survey {
    pub(super) fn of(walk: &ParallelWalk<'_, impl ZoneRead>) -> io::Result<Self> {
        let mut whole = Self::default();
        walk.in_batches(
            |span, part: &mut SpanSurvey| part.survey(walk, span),
            |part| {
                whole.absorb(part);
                Ok(())
            },
        )?;
        Ok(whole)
    }

    /// The smallest unit with which 32 bits reach all of each section, even if nothing is shared.
    pub(super) fn shift(&self) -> Option<u8> {
        const MOST_FRAMING: u64 = 64;
        let entries = (self.nodes + self.hashes.len() + self.pool.len()) as u64;
        let content = self.tally.bytes + 4 * self.tally.records + self.name_bytes;
        (0..=MAX_SHIFT).find(|shift| {
            (content + entries * (MOST_FRAMING + (1 << shift))) >> shift <= u32::MAX.into()
        })
    }

    fn absorb(&mut self, part: &mut SpanSurvey) {
        self.tally += take(&mut part.tally);
        self.servers.push(self.pool.absorb(&mut part.offers));
        self.links_before.push(self.hashes.len());
        self.hashes.append(&mut part.hashes);
        self.nodes += take(&mut part.nodes);
        self.name_bytes += take(&mut part.name_bytes);
    }
}

impl SpanSurvey {
    fn survey(&mut self, walk: &ParallelWalk<'_, impl ZoneRead>, span: usize) {
        let (mut encoder, mut scratch) =
            (Encoder::new(&mut self.offers), Vec::with_capacity(zone::USUAL_NODE_LEN));
        walk.names(span, |split| {
            self.tally += Tally::of(split.node);
            if split.needs_node() {
                self.nodes += 1;
                self.name_bytes += split.node.owner.as_bytes().len() as u64;
                encoder.encode_items(split.node.owner, split.node_sets());
            }
            if let Some(link) = split.link {
                self.hashes.push(link.0);
                encoder.encode_link(split, link, walk.zone.apex(), None, &mut scratch);
                scratch.clear();
            }
        });
    }
}
