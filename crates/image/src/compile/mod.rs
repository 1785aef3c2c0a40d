//! Compiles a zone in three passes: a survey, the NSEC3 chain, then the nodes that link to it.
//!
//! The output is streamed, and does not depend on how the zone was split among threads, or on
//! the memory budget.

mod estimate;
mod hash_table;
mod survey;
mod walk;

use std::io::{self, Write};
use std::ops::Range;

use arrayvec::ArrayVec;
use budget::{Build, Phase, Step, Table, TableWriter};
use wire::nsec3::{Hash, Params};
use wire::{Name, NameArray, Rtype};
use zerocopy::IntoBytes;
use zerocopy::little_endian::U32;
use zone::{Span, ZoneRead, active_nsec3_params};

pub use self::estimate::{Estimate, Estimator};
use self::hash_table::{HashTable, Listed};
use self::survey::Survey;
use self::walk::ParallelWalk;
use crate::bytes::align;
use crate::item::Encoder;
use crate::layout::{CACHE_LINE, Trailer};
use crate::name_hash;
use crate::names::LANDMARK_EVERY;
use crate::node::{Nsec3Ref, Nsec3RefSlot, SplitNode};
use crate::nsec3_index::{ChainSlot, narrow, prefix, range_starts};
use crate::pool::{PlacedPool, Replay};

/// A thread's part of the zone: enough to hide the cost of finding its start.
const NODES_PER_SPAN: usize = 4096;
/// So many searches of an index wait for memory together.
const SEARCHES: usize = 32;

/// The survey, the chain and the nodes.
const PASSES: usize = 3;

/// A zone that has been surveyed.
pub(crate) struct Plan<'a, Z> {
    zone: &'a Z,
    /// The active chain's parameters as in an NSEC3PARAM, or nothing.
    params: Vec<u8>,
    spans: Vec<Span>,
    survey: Survey,
    shift: u8,
    build: &'a Build,
    step: Step<'a>,
}

impl<'a, Z: ZoneRead> Plan<'a, Z> {
    pub(crate) fn new(zone: &'a Z, build: &'a Build) -> io::Result<Self> {
        Self::with_limits(zone, build, NODES_PER_SPAN, u32::MAX)
    }

    fn with_limits(
        zone: &'a Z,
        build: &'a Build,
        nodes_a_span: usize,
        max_units: u32,
    ) -> io::Result<Self> {
        let mut params = Vec::new();
        if let Some(active) = zone.nodes().next().and_then(active_nsec3_params) {
            active.write(0, &mut params);
        }
        let spans = zone.spans(nodes_a_span);
        let step = build.step_of(Phase::Compiling, PASSES * spans.len());
        let walk = ParallelWalk { zone, params: parse_params(&params), spans: &spans, step: &step };
        let survey = Survey::of(&walk, build.budget())?;
        let shift = survey.shift(max_units.into()).ok_or_else(|| {
            io::Error::other(format!("the zone `{}` is larger than 256 GiB", zone.apex()))
        })?;
        Ok(Self { zone, params, spans, survey, shift, build, step })
    }

    /// Whether the zone has a hash table, which is fastest if the zone starts on a cache line.
    pub(crate) fn is_indexed(&self) -> bool {
        self.survey.counts.nodes > LANDMARK_EVERY
    }

    pub(crate) fn write(self, out: &mut (impl Write + Send)) -> io::Result<()> {
        let Self { zone, params, spans, survey, shift, build, step } = self;
        let Survey { counts, pool, pool_reservation, hashes, servers, before } = survey;
        let (pool_units, pool) = pool.write(shift, out)?;
        let mut passes = Passes {
            walk: ParallelWalk { zone, params: parse_params(&params), spans: &spans, step: &step },
            build,
            pool,
            shift,
            before,
            chain_ranges: range_starts(&hashes),
            hashes: &hashes,
            chain_index: &[],
        };
        let (chain, chain_index) = passes.write_chain(out)?;
        passes.chain_index = &chain_index;
        let nodes = passes.write_nodes(counts.nodes, &servers, out)?;

        let wildcard = NameArray::child(b"*", zone.apex()).ok();
        let wildcard = (wildcard.zip(passes.chain_params()))
            .map(|(name, params)| params.hash(&name))
            .map(|hash| passes.link_to(&hash, passes.slots_near(&hash)));
        let count = |len: usize| U32::new(len as u32);
        let trailer = Trailer {
            apex_len: zone.apex().as_bytes().len() as u8,
            shift,
            params_len: (params.len() as u16).into(),
            pool: pool_units.into(),
            chain: chain.into(),
            nodes: nodes.units.into(),
            landmarks: count(nodes.landmarks.len()),
            nsec_owners: count(nodes.nsec_owners.len()),
            chain_index: count(passes.chain_index.len()),
            chain_ranges: count(passes.chain_ranges.len()),
            buckets: count(nodes.buckets.len()),
            wildcard_link: wildcard.map_or(u32::MAX, |link| link.reference).into(),
            wildcard_matches: wildcard.is_some_and(|link| link.matches).into(),
            records: counts.tally.records.into(),
            wire_bytes: counts.tally.bytes.into(),
            digest: counts.tally.digest.into(),
        };
        let chain_ranges = passes.chain_ranges;
        // The hash table may need all the room that the budget has.
        drop((passes.pool, pool_reservation, servers));
        drop(hashes);

        let (landmarks, nsec_owners) = (nodes.landmarks.finish()?, nodes.nsec_owners.finish()?);
        let references = landmarks.parts().chain(nsec_owners.parts()).map(IntoBytes::as_bytes);
        let indexes = references.chain(chain_index.parts().map(IntoBytes::as_bytes));
        let mut len =
            [pool_units, chain, nodes.units].map(|it| (it as usize) << shift).iter().sum::<usize>();
        for bytes in indexes.chain([chain_ranges.as_bytes()]) {
            out.write_all(bytes)?;
            len += bytes.len();
        }
        drop((landmarks, nsec_owners, chain_index));
        if nodes.buckets.len() > 0 {
            out.write_all(&[0; CACHE_LINE][..len.wrapping_neg() % CACHE_LINE])?;
            nodes.buckets.write(build, out)?;
        }
        let end = [&params, zone.apex().as_bytes(), trailer.as_bytes()];
        end.iter().try_for_each(|bytes| out.write_all(bytes))
    }
}

fn parse_params(params: &[u8]) -> Option<Params<'_>> {
    Params::split(params).map(|(params, ..)| params)
}

/// What the two writing passes share.
struct Passes<'a, Z> {
    walk: ParallelWalk<'a, Z>,
    build: &'a Build,
    pool: PlacedPool,
    shift: u8,
    /// As [`Survey::before`].
    before: Vec<(usize, usize)>,
    hashes: &'a [Hash],
    chain_ranges: Vec<U32>,
    chain_index: &'a [ChainSlot],
}

struct NodeIndexes {
    units: u32,
    count: usize,
    landmarks: TableWriter<U32>,
    nsec_owners: TableWriter<U32>,
    buckets: HashTable,
}

/// The links or the nodes of a span, and what the indexes need of each.
struct Encoded<T> {
    bytes: Vec<u8>,
    entries: Vec<T>,
}

impl<T> Default for Encoded<T> {
    fn default() -> Self {
        Self { bytes: Vec::with_capacity(zone::USUAL_NODE_LEN), entries: Vec::new() }
    }
}

impl<T> Encoded<T> {
    /// Gives the size in units, and leaves it empty.
    fn write(&mut self, shift: u8, out: &mut impl Write) -> io::Result<u32> {
        let units = align(&mut self.bytes, shift);
        out.write_all(&self.bytes)?;
        self.bytes.clear();
        self.entries.clear();
        Ok(units)
    }
}

/// A node that was encoded, by its reference within its span.
struct Placed {
    reference: u32,
    /// Nothing if lookups must not find it.
    hash: Option<u64>,
    has_nsec: bool,
}

impl<Z: ZoneRead> Passes<'_, Z> {
    /// Gives the section's size in units, and its index.
    fn write_chain(&self, out: &mut (impl Write + Send)) -> io::Result<(u32, Table<ChainSlot>)> {
        let (mut units, mut index) = (0, TableWriter::new(self.build.budget()));
        if self.hashes.is_empty() {
            self.walk.step.advance(self.walk.spans.len() as u64);
            return Ok((units, index.finish()?));
        }
        let encode = |span: usize, Encoded { bytes, entries }: &mut Encoded<(u32, u32)>| {
            let links_before = self.before[span].0;
            if links_before == self.before[span + 1].0 {
                return;
            }
            let mut encoder = Encoder::new(&self.pool);
            self.walk.records(span, |split| {
                let Some(link) = split.link else { return };
                entries.push((prefix(&link.0), align(bytes, self.shift)));
                let next_hash = self.hashes.get(links_before + entries.len());
                encoder.encode_link(split, link, self.walk.zone.apex(), next_hash, bytes);
            });
        };
        self.walk.in_order(encode, |encoded| {
            for &(prefix, reference) in &encoded.entries {
                let (prefix, reference) = (prefix.into(), (units + reference).into());
                index.push(ChainSlot { prefix, reference })?;
            }
            units += encoded.write(self.shift, out)?;
            Ok(())
        })?;
        Ok((units, index.finish()?))
    }

    fn write_nodes(
        &self,
        count: usize,
        servers: &Table<u32>,
        out: &mut (impl Write + Send),
    ) -> io::Result<NodeIndexes> {
        let budget = self.build.budget();
        let mut indexes = NodeIndexes {
            units: 0,
            count: 0,
            landmarks: TableWriter::new(budget),
            nsec_owners: TableWriter::new(budget),
            buckets: HashTable::new(count, budget)?,
        };
        let (is_hashed, params) = (indexes.buckets.len() > 0, self.chain_params());
        let encode = |span: usize, Encoded { bytes, entries }: &mut Encoded<Placed>| {
            let sets = self.before[span].1..self.before[span + 1].1;
            servers.passing(sets.clone());
            let mut encoder = Encoder::new(Replay { pool: &self.pool, servers: &servers[sets] });
            let mut unlinked = ArrayVec::new();
            self.walk.names(span, |split| {
                if !split.needs_node() {
                    return;
                }
                entries.push(Placed {
                    reference: align(bytes, self.shift),
                    hash: (is_hashed && split.is_visible).then_some(0),
                    has_nsec: split.node.has(Rtype::NSEC),
                });
                let is_linked = params.is_some() && needs_proof(split);
                let place = encoder.encode_node(split, self.walk.zone.apex(), is_linked, bytes);
                if let Some((place, params)) = place.zip(params) {
                    unlinked.push((place, params.hash(split.node.owner)));
                    if unlinked.is_full() {
                        self.link(&mut unlinked, bytes);
                    }
                }
            });
            self.link(&mut unlinked, bytes);
            // Each relative name now stands whole behind its node's flags.
            for Placed { reference, hash, .. } in entries {
                let name = || Name::split(&bytes[((*reference as usize) << self.shift) + 1..]).ok();
                *hash = hash.and_then(|_| Some(name()?.0.with_lowercase(name_hash)));
            }
        };
        let mut listed = Vec::new();
        self.walk.in_order(encode, |encoded| {
            listed.clear();
            encoded.entries.iter().try_for_each(|node| indexes.enter(node, &mut listed))?;
            indexes.buckets.extend(&listed)?;
            indexes.units += encoded.write(self.shift, out)?;
            Ok(())
        })?;
        Ok(indexes)
    }

    /// Nothing unless the chain has a link.
    fn chain_params(&self) -> Option<Params<'_>> {
        self.walk.params.filter(|_| !self.hashes.is_empty())
    }

    /// Gives their links to the `unlinked` nodes of `bytes`.
    fn link(&self, unlinked: &mut ArrayVec<(Nsec3RefSlot, Hash), SEARCHES>, bytes: &mut [u8]) {
        let ranges: ArrayVec<_, SEARCHES> =
            unlinked.iter().map(|(_, hash)| self.slots_near(hash)).collect();
        for range in &ranges {
            for end in [range.start, range.end] {
                self.chain_index.get(end.saturating_sub(1)).map(sys::prefetch);
            }
        }
        for ((place, hash), range) in unlinked.drain(..).zip(ranges) {
            place.fill(self.link_to(&hash, range), bytes);
        }
    }

    #[inline]
    fn slots_near(&self, hash: &Hash) -> Range<usize> {
        narrow(&self.chain_ranges, hash, self.hashes.len())
    }

    /// The whole hashes are read only where their prefixes do not decide.
    #[inline]
    fn link_to(&self, hash: &Hash, near: Range<usize>) -> Nsec3Ref {
        let (wanted, slots) = (prefix(hash), &self.chain_index[near.clone()]);
        let mut after = near.start + slots.partition_point(|slot| slot.prefix.get() <= wanted);
        let is_tie = after > near.start && self.chain_index[after - 1].prefix.get() == wanted;
        if is_tie {
            after = near.start + self.hashes[near].partition_point(|link| link <= hash);
        }
        let index = after.checked_sub(1).unwrap_or(self.hashes.len() - 1);
        Nsec3Ref {
            reference: self.chain_index[index].reference.get(),
            matches: is_tie && self.hashes[index] == *hash,
        }
    }
}

impl NodeIndexes {
    #[inline]
    fn enter(&mut self, node: &Placed, listed: &mut Vec<Listed>) -> Result<(), budget::Error> {
        let reference = U32::new(self.units + node.reference);
        if self.count > 0 && self.count.is_multiple_of(LANDMARK_EVERY) {
            self.landmarks.push(reference)?;
        }
        self.count += 1;
        if node.has_nsec {
            self.nsec_owners.push(reference)?;
        }
        listed.extend(node.hash.map(|hash| Listed { hash: hash.into(), reference }));
        Ok(())
    }
}

/// Whether answers are likely to need the NSEC3 of this name: not for glue, nor for a delegation
/// with a DS. A name without a link is hashed when it is asked for.
#[inline]
fn needs_proof(split: &SplitNode<'_>) -> bool {
    let node = split.node;
    if node.has(Rtype::NS) && !split.labels.is_empty() {
        return !node.has(Rtype::DS);
    }
    node.is_empty() || node.rrsets().any(|set| set.key.is_signatures)
}

#[cfg(test)]
mod tests;
