//! Compiles a zone in three passes: a survey, the NSEC3 chain, then the nodes that link to it.
//!
//! The output is streamed, and does not depend on how the zone was split among threads.

mod estimate;
mod survey;
mod walk;

use std::io::{self, Write};

use wire::nsec3::{Hash, Params};
use wire::{Name, NameArray, Rtype};
use zerocopy::IntoBytes;
use zerocopy::little_endian::U32;
use zone::{Span, ZoneRead, active_nsec3_params};

pub use self::estimate::{Estimate, Estimator};
use self::survey::Survey;
use self::walk::Walk;
use crate::bytes::align;
use crate::chain::{ChainSlot, narrow, prefix, range_starts};
use crate::item::Encoder;
use crate::layout::{CACHE_LINE, Trailer};
use crate::name_hash;
use crate::names::{Bucket, LANDMARK_EVERY, buckets_for, enter};
use crate::node::{LinkRef, Parted};
use crate::pool::PlacedPool;

/// A thread's part of the zone: enough to hide the cost of finding its start.
const NODES_A_SPAN: usize = 8192;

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
        Self::with_spans(zone, NODES_A_SPAN)
    }

    fn with_spans(zone: &'a Z, nodes_a_span: usize) -> io::Result<Self> {
        let mut params = Vec::new();
        if let Some(active) = zone.nodes().next().and_then(active_nsec3_params) {
            active.write(0, &mut params);
        }
        let spans = zone.spans(nodes_a_span);
        let survey = Survey::of(&Walk { zone, params: parse_params(&params), spans: &spans })?;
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
        let mut passes = Passes {
            walk: Walk { zone, params: parse_params(&params), spans: &spans },
            pool,
            shift,
            chain_ranges: range_starts(&survey.hashes),
            hashes: survey.hashes,
            chain_index: Vec::new(),
        };
        let chain;
        (chain, passes.chain_index) = passes.write_chain(&survey.links_before, out)?;
        let nodes = passes.write_nodes(survey.nodes, out)?;

        let wildcard =
            NameArray::child(b"*", zone.apex()).ok().and_then(|name| passes.link_to(&name));
        let pool = (pool_section.len() >> shift) as u32;
        let count = |len: usize| U32::new(len as u32);
        let trailer = Trailer {
            apex_len: zone.apex().as_bytes().len() as u8,
            shift,
            params_len: (params.len() as u16).into(),
            pool: pool.into(),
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
        let sections = [pool, chain, nodes.units].map(|units| (units as usize) << shift);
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
    walk: Walk<'a, Z>,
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
        let encode = |span: usize| {
            let (mut encoder, mut bytes, mut slots) =
                (Encoder::new(&self.pool), Vec::new(), Vec::new());
            self.walk.records(span, |parted| {
                let Some(link) = parted.link else { return };
                slots.push((prefix(&link.0), align(&mut bytes, self.shift)));
                let follower = self.hashes.get(links_before[span] + slots.len());
                encoder.encode_link(parted, link, self.walk.zone.apex(), follower, &mut bytes);
            });
            (align(&mut bytes, self.shift), bytes, slots)
        };
        self.walk.in_waves(encode, |(added, bytes, slots)| {
            index.extend(slots.into_iter().map(|(prefix, reference)| ChainSlot {
                prefix: prefix.into(),
                reference: (units + reference).into(),
            }));
            units += added;
            out.write_all(&bytes)
        })?;
        Ok((units, index))
    }

    fn write_nodes(&self, count: usize, out: &mut (impl Write + Send)) -> io::Result<NodeIndexes> {
        let mut indexes = NodeIndexes { buckets: buckets_for(count), ..NodeIndexes::default() };
        let is_hashed = !indexes.buckets.is_empty();
        let encode = |span: usize| {
            let (mut encoder, mut bytes, mut placed) =
                (Encoder::new(&self.pool), Vec::new(), Vec::new());
            self.walk.names(span, |parted| {
                if !parted.needs_node() {
                    return;
                }
                placed.push(Placed {
                    reference: align(&mut bytes, self.shift),
                    hash: (is_hashed && parted.is_visible).then(|| hash_of(parted)).flatten(),
                    has_nsec: parted.node.has(Rtype::NSEC),
                });
                let link = needs_proof(parted).then(|| self.link_to(parted.node.owner)).flatten();
                encoder.encode_node(parted, self.walk.zone.apex(), link, &mut bytes);
            });
            (align(&mut bytes, self.shift), bytes, placed)
        };
        self.walk.in_waves(encode, |(added, bytes, placed)| {
            placed.iter().for_each(|node| indexes.enter(node));
            indexes.units += added;
            out.write_all(&bytes)
        })?;
        Ok(indexes)
    }

    #[inline]
    fn link_to(&self, name: &Name) -> Option<LinkRef> {
        let last = self.hashes.len().checked_sub(1)?;
        let hash = self.walk.params?.hash(name);
        let range = narrow(&self.chain_ranges, &hash, self.hashes.len());
        let after = range.start + self.hashes[range].partition_point(|link| *link <= hash);
        let index = after.checked_sub(1).unwrap_or(last);
        Some(LinkRef {
            reference: self.chain_index[index].reference.get(),
            matches: self.hashes[index] == hash,
        })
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

#[inline]
fn hash_of(parted: &Parted<'_>) -> Option<u64> {
    Some(name_hash(&NameArray::join(parted.labels, Name::ROOT).ok()?.to_lowercase()))
}

/// Whether answers are likely to need the NSEC3 of this name: not for glue, nor for a delegation
/// with a DS. A name without a link is hashed when it is asked for.
#[inline]
fn needs_proof(parted: &Parted<'_>) -> bool {
    let node = parted.node;
    if node.has(Rtype::NS) && !parted.labels.is_empty() {
        return !node.has(Rtype::DS);
    }
    node.is_empty() || node.rrsets().any(|set| set.key.is_signatures)
}

#[cfg(test)]
mod tests;
