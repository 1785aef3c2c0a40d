//! Works out the size of a zone's image from its nodes in any order, and keeps none of them.
//!
//! The bytes are counted by the compiler's own encoder. Only the empty non-terminals of a large
//! zone are counted from a sample.

use std::collections::{HashMap, HashSet};

use wire::nsec3::Hash;
use wire::{Name, NameBuf, Rtype};
use xxhash_rust::xxh3::xxh3_64;
use zerocopy::little_endian::U32;
use zone::{Node, Tally, active_nsec3_params};

use super::survey::{NODE_FRAMING, shift_for, unshared_bound};
use super::{needs_proof, parse_params};
use crate::item::Encoder;
use crate::layout::{CACHE_LINE, MAX_SHIFT, Trailer};
use crate::names::{Bucket, LANDMARK_EVERY, bucket_count};
use crate::node::SplitNode;
use crate::nsec3_index::{ChainSlot, SLOTS_PER_RANGE};
use crate::pool::{self, MAX_POOL_LEN, Share};
use crate::{Sections, name_hash};

/// A sample of at least half as many names gives a count within about half a percent.
const MAX_SAMPLE: usize = 100_000;

pub struct Estimator {
    apex: NameBuf,
    params: Vec<u8>,
    encoder: Encoder<CountedPool>,
    encoded: Vec<u8>,
    sum: Estimate,
    nsec_owners: u64,
    wire_bytes: u64,
    name_bytes: u64,
    /// Whether an NSEC3 came before the NSEC3PARAM that might make it a link.
    has_early_nsec3: bool,
    /// The names whose hash starts with `sample_bits` zeros.
    sample: HashMap<u64, Sampled>,
    sample_bits: u32,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Estimate {
    pub sections: Sections,
    /// With the empty non-terminals, and without the NSEC3 chain.
    pub names: u64,
    pub links: u64,
    pub records: u64,
    /// About the most that the compiler holds on the heap, beside the zone that it reads.
    pub compiler_bytes: u64,
    /// The part of that which cannot be spilled.
    pub pool_heap_bytes: u64,
    /// What the compiler chooses the shift by: its bound on a section, and the number of entries.
    shift_inputs: [u64; 2],
}

impl Estimate {
    /// What the sections gain by alignment once one nears 4 GiB, in a zone of `growth` times this.
    pub fn padding_bytes(&self, growth: f64) -> u64 {
        let [content, entries] = self.shift_inputs.map(|it| (it as f64 * growth) as u64);
        let shift = shift_for(content, entries, u32::MAX.into()).unwrap_or(MAX_SHIFT);
        entries * ((1 << shift) - 1) / 2
    }
}

#[derive(Clone, Copy, Default)]
struct Sampled {
    /// How often the name came with records.
    times: u32,
    len_if_empty: u32,
}

impl Estimator {
    pub fn new(apex: &Name) -> Self {
        Self {
            apex: apex.into(),
            params: Vec::new(),
            encoder: Encoder::new(CountedPool::default()),
            encoded: Vec::new(),
            sum: Estimate::default(),
            nsec_owners: 0,
            wire_bytes: 0,
            name_bytes: 0,
            has_early_nsec3: false,
            sample: HashMap::new(),
            sample_bits: 0,
        }
    }

    /// Counts a node within the zone. The apex should come first, and no name twice.
    pub fn add(&mut self, node: Node<'_>) {
        if node.owner == &*self.apex && self.params.is_empty() {
            active_nsec3_params(node).inspect(|active| active.write(0, &mut self.params));
        }
        self.has_early_nsec3 |= self.params.is_empty() && node.has(Rtype::NSEC3);
        for record in node.records() {
            self.sum.records += 1;
            self.wire_bytes += record.wire_len() as u64;
        }
        self.name_bytes += node.owner.as_bytes().len() as u64;
        let split = SplitNode::new(node, &self.apex, parse_params(&self.params));
        if let Some(link @ (hash, nsec3)) = split.link {
            // A sound chain's next hash is that of the following link, but where it wraps round.
            let next_hash = nsec3.next.try_into().ok().map(Hash).filter(|next| *next > hash);
            self.encoded.clear();
            self.encoder.encode_link(
                &split,
                link,
                &self.apex,
                next_hash.as_ref(),
                &mut self.encoded,
            );
            self.sum.sections.nsec3 += self.encoded.len() as u64;
            self.sum.links += 1;
        }
        if split.needs_node() {
            self.sum.sections.nodes += u64::from(self.node_len(&split));
            self.sum.names += 1;
            self.nsec_owners += u64::from(node.has(Rtype::NSEC));
        }
        self.sample_names(&split);
    }

    /// Whether the nodes came in a way that spoils the estimate: many names in several pieces, or
    /// the NSEC3PARAM after its chain.
    pub fn is_scattered(&self) -> bool {
        let repeats = self.sample.values().map(|name| name.times.saturating_sub(1) as usize);
        repeats.sum::<usize>() * 500 > self.sample.len()
            || (self.has_early_nsec3 && !self.params.is_empty())
    }

    pub fn finish(self) -> Estimate {
        let Estimate { mut sections, mut names, links, records, .. } = self.sum;
        for empty in self.sample.values().filter(|name| name.times == 0) {
            names += 1 << self.sample_bits;
            sections.nodes += u64::from(empty.len_if_empty) << self.sample_bits;
        }
        let pool = self.encoder.pool;
        sections.shared = pool.len as u64;

        let landmarks = names.saturating_sub(1) / LANDMARK_EVERY as u64;
        let references = landmarks + self.nsec_owners + links / SLOTS_PER_RANGE as u64;
        let ordered = references * size_of::<U32>() as u64 + links * size_of::<ChainSlot>() as u64;
        let buckets = (bucket_count(names as usize) * size_of::<Bucket>()) as u64;
        let before_buckets = sections.nodes + sections.shared + sections.nsec3 + ordered;
        let padding =
            if buckets == 0 { 0 } else { before_buckets.wrapping_neg() % CACHE_LINE as u64 };
        let end = self.params.len() + self.apex.as_bytes().len() + size_of::<Trailer>();
        sections.indexes = ordered + padding + buckets + end as u64;

        // The pool is held as found and as laid out, with an end, a reference and a slot an entry.
        let pool_bytes = 2 * sections.shared + 18 * pool.seen.len() as u64;
        let pool_bytes = pool_bytes + pool.server_sets * size_of::<U32>() as u64;
        let compiler_bytes = sections.indexes + pool_bytes + links * size_of::<Hash>() as u64;
        let pool_heap_bytes = pool::heap_bytes(pool.len, pool.seen.len());
        let entries = names + links + pool.seen.len() as u64;
        let framing = (NODE_FRAMING + self.apex.as_bytes().len()) as u64;
        let tally = Tally { records, bytes: self.wire_bytes, digest: 0 };
        let content = match pool.len >= MAX_POOL_LEN {
            true => unshared_bound(tally, self.name_bytes, entries),
            false => sections.nodes + sections.nsec3 + names * framing,
        };
        let shift_inputs = [content, entries];
        Estimate { sections, names, links, records, compiler_bytes, pool_heap_bytes, shift_inputs }
    }

    fn node_len(&mut self, split: &SplitNode<'_>) -> u32 {
        let is_linked = !self.params.is_empty() && needs_proof(split);
        self.encoded.clear();
        self.encoder.encode_node(split, &self.apex, is_linked, &mut self.encoded);
        self.encoded.len() as u32
    }

    /// Notes the node's name, and the names above it, which may turn out to be empty.
    fn sample_names(&mut self, split: &SplitNode<'_>) {
        let owner = split.node.owner;
        let apex_len = self.apex.as_bytes().len();
        let above = owner.ancestors().skip(1).take_while(|name| name.as_bytes().len() > apex_len);
        for (index, name) in std::iter::once(owner).chain(above).enumerate() {
            let hash = name_hash(&name.to_lowercase());
            if hash.leading_zeros() < self.sample_bits {
                continue;
            }
            if index == 0 {
                self.sample.entry(hash).or_default().times += 1;
            } else if !self.sample.contains_key(&hash) {
                let len_if_empty =
                    self.node_len(&SplitNode::new(Node::empty(name), &self.apex, None));
                self.sample.insert(hash, Sampled { times: 0, len_if_empty });
            }
        }
        if self.sample.len() > MAX_SAMPLE {
            self.sample_bits += 1;
            self.sample.retain(|hash, _| hash.leading_zeros() >= self.sample_bits);
        }
    }
}

/// Shares what the compiler's pool would, but keeps only a hash of each entry.
#[derive(Default)]
struct CountedPool {
    seen: HashSet<u64>,
    len: usize,
    /// The compiler remembers the entry of each.
    server_sets: u64,
}

impl Share for CountedPool {
    fn share(&mut self, bytes: &[u8]) -> Option<u32> {
        let hash = xxh3_64(bytes);
        if self.len >= MAX_POOL_LEN {
            return self.seen.contains(&hash).then_some(0);
        }
        if self.seen.insert(hash) {
            self.len += bytes.len();
        }
        Some(0)
    }

    fn share_servers(&mut self, bytes: &[u8]) -> Option<u32> {
        self.server_sets += 1;
        self.share(bytes)
    }
}
