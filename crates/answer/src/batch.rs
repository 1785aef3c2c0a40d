//! Queries that came together: finds their zones, and loads what their answers will read.
//!
//! A lookup is a chain of reads that each wait for memory. Taking a step for all queries before
//! the next step for any lets those waits overlap. Loading only guesses: a wrong guess costs time.

use arrayvec::ArrayVec;
use image::{NodeRef, View, name_hash};
use snapshot::Reader;
use wire::nsec3::Hash;
use wire::{Name, Query, Rtype};

use crate::locate::{Found, locate, lookup_name};
use crate::nsec_proofs::next_closer;
use crate::{ServedZone, Snapshot};

/// More would evict the first query's lines before they are used.
pub const MAX_BATCH: usize = 64;
/// The bytes that a [`Batch`] needs for each query.
pub const SCRATCH_PER_QUERY: usize = 2 * Name::MAX_LEN;
/// An image up to this size stays in the processor's cache by itself.
const CACHED_IMAGE_LEN: usize = 512 << 10;
/// So do this many small zones.
const CACHED_ZONES: usize = 256;

pub struct Batch<'a, 'q> {
    zones: &'a Snapshot,
    scratch: &'a mut [u8],
    pub(crate) requests: ArrayVec<Request<'a, 'q>, MAX_BATCH>,
    /// The first query's zone. On a server of one large zone, it is every query's.
    first: Option<(&'a ServedZone, OpenZone<'a>)>,
}

pub(crate) struct Request<'a, 'q> {
    pub(crate) query: &'a Query<'q>,
    /// The question's name, in lower case.
    pub(crate) name: &'a Name,
    pub(crate) target: Option<Target<'a>>,
}

/// Where a question's name lies.
pub(crate) struct Target<'a> {
    pub(crate) served: &'a ServedZone,
    /// The end of the name, and its labels in front of that.
    pub(crate) apex: &'a Name,
    pub(crate) relative: &'a Name,
    /// The NSEC3 hash of the name's ancestor right below the apex, if that seems to be missing.
    pub(crate) top_hash: Option<Hash>,
}

pub(crate) struct OpenZone<'a> {
    pub(crate) reader: Reader<'a>,
    pub(crate) apex_node: NodeRef<'a>,
}

impl<'a> OpenZone<'a> {
    #[inline]
    pub(crate) fn new(served: &'a ServedZone) -> Option<Self> {
        let reader = served.version()?.reader();
        Some(Self { apex_node: reader.apex_node()?, reader })
    }
}

impl<'a, 'q> Batch<'a, 'q> {
    /// `scratch` has [`SCRATCH_PER_QUERY`] bytes for each query that will be added.
    #[inline]
    pub fn new(zones: &'a Snapshot, scratch: &'a mut [u8]) -> Self {
        Self { zones, scratch, requests: ArrayVec::new(), first: None }
    }

    /// Takes up to [`MAX_BATCH`] queries. Call it once.
    pub fn fill(&mut self, queries: &'a [Query<'q>]) {
        for query in queries {
            let name = query.question.map_or(Name::ROOT, |question| question.name);
            let name = name.lowercase_in(&mut self.scratch);
            self.requests.push(Request { query, name, target: None });
        }
        self.find_zones();
        if queries.len() > 1 {
            self.prefetch_nodes();
        }
    }

    #[inline]
    pub(crate) fn opened(&self, served: &ServedZone) -> Option<&OpenZone<'a>> {
        opened(&self.first, served)
    }

    #[inline]
    fn find_zones(&mut self) {
        let Self { zones, scratch, requests, first } = self;
        let mut enter = |request: &mut Request<'a, 'q>, found: Option<(_, &'a Name)>| {
            let asks_ds = request.query.question.is_some_and(|q| q.qtype == Rtype::DS);
            let Some((served, apex)) = found else { return };
            let parent = (asks_ds && apex == request.name).then(|| delegator(zones, apex));
            let (served, apex) = parent.flatten().unwrap_or((served, apex));
            let relative = request.name.prefix_in(apex.as_bytes().len(), scratch);
            request.target = Some(Target { served, apex, relative, top_hash: None });
        };
        let [head, rest @ ..] = &mut requests[..] else { return };
        let head_zone = zones.closest(head.name);
        enter(head, head_zone);
        *first = head_zone.and_then(|(served, _)| Some((served, OpenZone::new(served)?)));

        let mut others = ArrayVec::<_, MAX_BATCH>::new();
        for request in rest {
            let Some(apex) = zones.deepest_possible_apex(request.name) else { continue };
            match head_zone.filter(|(_, known)| known.is_identical(apex)) {
                Some((served, _)) => enter(request, Some((served, apex))),
                None => others.push((request, zones.key(apex))),
            }
        }
        if zones.len() > CACHED_ZONES {
            others.iter().for_each(|(_, key)| zones.prefetch_shard(key));
            others.iter().for_each(|(_, key)| zones.prefetch_entries(key));
            let versions = others.iter().filter_map(|(_, key)| zones.guess(key)?.version());
            versions.for_each(|version| version.image().prefetch_if_small());
        }
        for (request, key) in &mut others {
            enter(request, zones.closest_to(key));
        }
    }

    #[inline]
    fn prefetch_nodes(&mut self) {
        let mut lookups = ArrayVec::<Lookup<'_, 'a>, MAX_BATCH>::new();
        for Request { query, name, target } in &mut self.requests {
            let Some(target) = target else { continue };
            let Some(image) = target.served.version().map(|version| version.image()) else {
                continue;
            };
            if image.as_bytes().len() <= CACHED_IMAGE_LEN {
                continue;
            }
            let opened = opened(&self.first, target.served);
            let zone = opened.map_or_else(|| image.view(), |zone| zone.reader.image);
            let wants_dnssec = query.wants_dnssec();
            let hash = name_hash(next_closer(target.relative, Name::ROOT));
            zone.prefetch_bucket(hash);
            lookups.push(Lookup { zone, name, target, hash, wants_dnssec, node: None });
        }
        for lookup in &mut lookups {
            lookup.node = lookup.zone.prefetch_node(lookup.hash);
            if lookup.node.is_none()
                && lookup.wants_dnssec
                // More rounds are too dear to spend on a guess.
                && let Some(params) = lookup.zone.nsec3_params().filter(|p| p.iterations == 0)
            {
                let hash = params.hash(next_closer(lookup.name, lookup.target.apex));
                lookup.zone.prefetch_chain_range(&hash);
                lookup.target.top_hash = Some(hash);
            }
        }
        for Lookup { zone, target, wants_dnssec, node, .. } in &lookups {
            node.inspect(|&node| zone.prefetch_shared(node, *wants_dnssec));
            target.top_hash.inspect(|hash| zone.prefetch_chain_index(hash));
        }
        for Lookup { zone, target, .. } in &lookups {
            target.top_hash.inspect(|hash| zone.prefetch_proof(hash));
        }
    }
}

/// A query for a name in a large zone.
struct Lookup<'b, 'a> {
    zone: View<'a>,
    name: &'a Name,
    target: &'b mut Target<'a>,
    /// Of the relative name's last label.
    hash: u64,
    wants_dnssec: bool,
    node: Option<u32>,
}

#[inline]
fn opened<'b, 'a>(
    first: &'b Option<(&'a ServedZone, OpenZone<'a>)>,
    served: &ServedZone,
) -> Option<&'b OpenZone<'a>> {
    first.as_ref().filter(|(first, _)| std::ptr::eq(*first, served)).map(|(_, zone)| zone)
}

/// The zone that delegates the zone at `name`, and so holds its DS, if that is ours too
/// (RFC 4035 §3.1.4.1).
#[cold]
fn delegator<'a>(zones: &'a Snapshot, name: &'a Name) -> Option<(&'a ServedZone, &'a Name)> {
    zones.closest(name.parent()?).filter(|(parent, apex)| {
        let Some(zone) = parent.version().map(|version| version.reader()) else { return true };
        let found = zone.apex_node().zip(lookup_name(name, apex));
        let found = found.map(|(apex, relative)| locate(&zone, apex, &relative, Rtype::DS));
        matches!(found, Some(Found::Exact(node)) if node.has_ns())
    })
}
