//! The compiler's first pass: what the zone holds, and what in it repeats.

use std::io;

use wire::nsec3::Hash;
use zone::{Tally, ZoneRead};

use super::walk::Walk;
use crate::item::Encoder;
use crate::layout::MAX_SHIFT;
use crate::pool::Pool;

#[derive(Default)]
pub(super) struct Survey {
    pub(super) tally: Tally,
    pub(super) pool: Pool,
    /// The hashes of the active chain, ascending.
    pub(super) hashes: Vec<Hash>,
    /// For each span, how many of them come before it.
    pub(super) links_before: Vec<usize>,
    pub(super) nodes: usize,
    name_bytes: u64,
}

impl Survey {
    pub(super) fn of(walk: &Walk<'_, impl ZoneRead>) -> io::Result<Self> {
        let mut whole = Self::default();
        walk.in_waves(
            |span| Self::of_span(walk, span),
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

    fn of_span(walk: &Walk<'_, impl ZoneRead>, span: usize) -> Self {
        let mut part = Self::default();
        let (mut encoder, mut scratch) = (Encoder::new(Pool::default()), Vec::new());
        walk.names(span, |parted| {
            part.tally += Tally::of(parted.node);
            if parted.needs_node() {
                part.nodes += 1;
                part.name_bytes += parted.node.owner.as_bytes().len() as u64;
                encoder.encode_items(parted.node.owner, parted.node_sets());
            }
            if let Some(link) = parted.link {
                part.hashes.push(link.0);
                encoder.encode_link(parted, link, walk.zone.apex(), None, &mut scratch);
                scratch.clear();
            }
        });
        Self { pool: encoder.pool, ..part }
    }

    fn absorb(&mut self, part: Self) {
        if self.links_before.is_empty() {
            *self = Self { links_before: vec![0], ..part };
            return;
        }
        self.tally += part.tally;
        self.pool.absorb(&part.pool);
        self.links_before.push(self.hashes.len());
        self.hashes.extend(part.hashes);
        self.nodes += part.nodes;
        self.name_bytes += part.name_bytes;
    }
}
