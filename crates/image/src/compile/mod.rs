//! Compiles a zone in three passes: a survey, the NSEC3 chain, then the nodes that link to it.
//!
//! The output is streamed, and does not depend on how the zone was split among threads.

mod estimate;
mod survey;
mod walk;

use std::io::{self, Write};
use std::ops::Range;

use arrayvec::ArrayVec;
use wire::nsec3::{Hash, Params};
use wire::{Name, NameArray, Rtype};
use zerocopy::IntoBytes;
use zerocopy::little_endian::U32;
use zone::{Span, ZoneRead, active_nsec3_params};

pub use self::estimate::{Estimate, Estimator};
use self::survey::Survey;
use self::walk::ParallelWalk;
use crate::bytes::align;
use crate::item::Encoder;
use crate::layout::{CACHE_LINE, Trailer};
use crate::name_hash;
use crate::names::{Bucket, LANDMARK_EVERY, buckets_for, enter, prefetch_entry};
use crate::node::{Nsec3Ref, Nsec3RefSlot, SplitNode};
use crate::nsec3_index::{ChainSlot, narrow, prefix, range_starts};
use crate::pool::{PlacedPool, Replay};

/// A thread's part of the zone: enough to hide the cost of finding its start.
const NODES_PER_SPAN: usize = 4096;
/// So many searches of an index wait for memory together.
const SEARCHES: usize = 32;

/// A zone that has been surveyed.
pub(crate) struct Plan<'a, Z> {
    zone: &'a Z,
    /// The active chain's parameters as in an NSEC3PARAM, or nothing.
    params: Vec<u8>,
    spans: Vec<Span>,
    survey: Survey,
    shift: u8,
}

impl<'a, Z: ZoneRead> Plan<'a, Z> {
    pub(crate) fn new(zone: &'a Z) -> io::Result<Self> {
        Self::with_spans(zone, NODES_PER_SPAN)
    }

    fn with_spans(zone: &'a Z, nodes_a_span: usize) -> io::Result<Self> {
        let mut params = Vec::new();
        if let Some(active) = zone.nodes().next().and_then(active_nsec3_params) {
            active.write(0, &mut params);
        }
        let spans = zone.spans(nodes_a_span);
        let survey =
            Survey::of(&ParallelWalk { zone, params: parse_params(&params), spans: &spans })?;
        let shift = survey.shift().ok_or_else(|| {
            io::Error::other(format!("the zone `{}` is larger than 256 GiB", zone.apex()))
        })?;
        Ok(Self { zone, params, spans, survey, shift })
    }

    /// Whether the zone has a hash table, which is fastest if the zone starts on a cache line.
    pub(crate) fn is_indexed(&self) -> bool {
        self.survey.nodes > LANDMARK_EVERY
    }

    pub(crate) fn write(self, out: &mut (impl Write + Send)) -> io::Result<()> {
        let Self { zone, params, spans, survey, shift } = self;
        let (pool_section, pool) = survey.pool.lay_out(shift);
        out.write_all(&pool_section)?;
        let pool_units = (pool_section.len() >> shift) as u32;
        drop(pool_section);
        let mut passes = Passes {
            walk: ParallelWalk { zone, params: parse_params(&params), spans: &spans },
            pool,
            shift,
            chain_ranges: range_starts(&survey.hashes),
            hashes: survey.hashes,
            chain_index: Vec::new(),
        };
        let chain;
        (chain, passes.chain_index) = passes.write_chain(&survey.links_before, out)?;
        let nodes = passes.write_nodes(survey.nodes, &survey.servers, out)?;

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
            records: survey.tally.records.into(),
            wire_bytes: survey.tally.bytes.into(),
            digest: survey.tally.digest.into(),
        };
        let indexes = [
            nodes.landmarks.as_bytes(),
            nodes.nsec_owners.as_bytes(),
            passes.chain_index.as_bytes(),
            passes.chain_ranges.as_bytes(),
        ];
        let sections = [pool_units, chain, nodes.units].map(|units| (units as usize) << shift);
        let len: usize = sections.into_iter().chain(indexes.map(<[u8]>::len)).sum();
        let padding = if nodes.buckets.is_empty() { 0 } else { len.wrapping_neg() % CACHE_LINE };
        let padding = &[0; CACHE_LINE][..padding];
        let end = [
            padding,
            nodes.buckets.as_bytes(),
            &params,
            zone.apex().as_bytes(),
            trailer.as_bytes(),
        ];
        indexes.iter().chain(&end).try_for_each(|bytes| out.write_all(bytes))
    }
}

fn parse_params(params: &[u8]) -> Option<Params<'_>> {
    Params::split(params).map(|(params, ..)| params)
}

/// What the two writing passes share.
struct Passes<'a, Z> {
    walk: ParallelWalk<'a, Z>,
    pool: PlacedPool,
    shift: u8,
    hashes: Vec<Hash>,
    chain_ranges: Vec<U32>,
    chain_index: Vec<ChainSlot>,
}

#[derive(Default)]
struct NodeIndexes {
    units: u32,
    count: usize,
    landmarks: Vec<U32>,
    nsec_owners: Vec<U32>,
    buckets: Vec<Bucket>,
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
    fn write_chain(
        &self,
        links_before: &[usize],
        out: &mut (impl Write + Send),
    ) -> io::Result<(u32, Vec<ChainSlot>)> {
        let (mut units, mut index) = (0, Vec::with_capacity(self.hashes.len()));
        if self.hashes.is_empty() {
            return Ok((units, index));
        }
        let encode = |span: usize, Encoded { bytes, entries }: &mut Encoded<(u32, u32)>| {
            if links_before[span] == links_before.get(span + 1).map_or(self.hashes.len(), |&n| n) {
                return;
            }
            let mut encoder = Encoder::new(&self.pool);
            self.walk.records(span, |split| {
                let Some(link) = split.link else { return };
                entries.push((prefix(&link.0), align(bytes, self.shift)));
                let next_hash = self.hashes.get(links_before[span] + entries.len());
                encoder.encode_link(split, link, self.walk.zone.apex(), next_hash, bytes);
            });
        };
        self.walk.in_batches(encode, |encoded| {
            index.extend(encoded.entries.iter().map(|&(prefix, reference)| ChainSlot {
                prefix: prefix.into(),
                reference: (units + reference).into(),
            }));
            units += encoded.write(self.shift, out)?;
            Ok(())
        })?;
        Ok((units, index))
    }

    fn write_nodes(
        &self,
        count: usize,
        servers: &[Vec<u32>],
        out: &mut (impl Write + Send),
    ) -> io::Result<NodeIndexes> {
        let mut indexes = NodeIndexes { buckets: buckets_for(count), ..NodeIndexes::default() };
        let (is_hashed, params) = (!indexes.buckets.is_empty(), self.chain_params());
        let encode = |span: usize, Encoded { bytes, entries }: &mut Encoded<Placed>| {
            let mut encoder = Encoder::new(Replay { pool: &self.pool, servers: &servers[span] });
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
        self.walk.in_batches(encode, |encoded| {
            for nodes in encoded.entries.chunks(SEARCHES) {
                let hashes = nodes.iter().filter_map(|node| node.hash);
                hashes.for_each(|hash| prefetch_entry(&indexes.buckets, hash));
                nodes.iter().for_each(|node| indexes.enter(node));
            }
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
    fn enter(&mut self, node: &Placed) {
        let reference = self.units + node.reference;
        if self.count > 0 && self.count.is_multiple_of(LANDMARK_EVERY) {
            self.landmarks.push(reference.into());
        }
        self.count += 1;
        if node.has_nsec {
            self.nsec_owners.push(reference.into());
        }
        if let Some(hash) = node.hash {
            enter(&mut self.buckets, hash, reference);
        }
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
