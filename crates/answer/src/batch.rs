//! Queries that came together: finds their zones, and loads what their answers will read.
//!
//! A lookup is a chain of reads that each wait for memory. Taking a step for all queries before
//! the next step for any lets those waits overlap. Loading only guesses: a wrong guess costs time.

use std::cell::Cell;

use arrayvec::ArrayVec;
use image::{LinkPlace, NodeRef, name_hash};
use snapshot::Reader;
use wire::nsec3::Hash;
use wire::{Name, NameArray, Query, Rtype};

use crate::apex_records::ApexRecords;
use crate::locate::{Found, locate, lookup_name};
use crate::{ServedZone, ServedZones};

/// More would evict the first query's lines before they are used.
pub const MAX_BATCH: usize = 64;
/// The bytes that a [`Batch`] needs for each query.
pub const SCRATCH_PER_QUERY: usize = 2 * Name::MAX_LEN;
/// An image up to this size stays in the processor's cache by itself.
const CACHED_IMAGE_LEN: usize = 512 << 10;
/// So do this many small zones.
const CACHED_ZONES: usize = 256;
/// Saving records costs about as much as writing them twice more.
const MIN_QUERIES_TO_SAVE: usize = 6;

pub struct Batch<'a, 'q> {
    scratch: &'a mut [u8],
    pub(crate) requests: ArrayVec<Request<'a, 'q>, MAX_BATCH>,
    /// The queries' zones. On a server of one large zone, they all share the first.
    pub(crate) opened: OpenZones<'a>,
    /// Of the first zone, if enough queries are for it.
    pub(crate) apex_records: Option<ApexRecords<'a>>,
}

pub(crate) struct Request<'a, 'q> {
    pub(crate) query: &'a Query<'q>,
    /// The question's name, in lower case.
    pub(crate) name: &'a Name,
    pub(crate) target: Option<Target<'a>>,
    pub(crate) top: Top<'a>,
}

/// Where a question's name lies.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a> {
    pub(crate) served: &'a ServedZone,
    /// Its place in [`Batch::opened`], unless it has no content.
    pub(crate) opened: Option<u8>,
    /// The end of the name, and its labels in front of that.
    pub(crate) apex: &'a Name,
    pub(crate) relative: &'a Name,
}

/// What is known already of a name's ancestor right below the apex.
pub(crate) enum Top<'a> {
    Unknown,
    Node(NodeRef<'a>),
    /// With its NSEC3 hash and the link for that, if they were worked out.
    Missing(Option<(Hash, Option<LinkPlace>)>),
}

/// A query for a DS opens the parent too.
type OpenZones<'a> = ArrayVec<OpenZone<'a>, { 2 * MAX_BATCH }>;

pub(crate) struct OpenZone<'a> {
    pub(crate) reader: Reader<'a>,
    pub(crate) apex_node: NodeRef<'a>,
    is_large: bool,
    /// Set once a miss right below the apex has looked in vain.
    lacks_apex_wildcard: Cell<bool>,
}

impl<'a> OpenZone<'a> {
    #[inline(always)]
    pub(crate) fn new(served: &'a ServedZone) -> Option<Self> {
        let version = served.version()?;
        let (reader, is_large) =
            (version.reader(), version.image().as_bytes().len() > CACHED_IMAGE_LEN);
        let apex_node = reader.apex_node().filter(|node| node.relative.is_root())?;
        Some(Self { apex_node, reader, is_large, lacks_apex_wildcard: Cell::new(false) })
    }

    /// The wildcard right below a relative name.
    #[inline]
    pub(crate) fn wildcard_of(&self, relative: &Name) -> Option<NodeRef<'a>> {
        if relative.is_root() && self.lacks_apex_wildcard.get() {
            return None;
        }
        let wildcard = self.reader.find(&NameArray::child(b"*", relative).ok()?);
        self.lacks_apex_wildcard
            .update(|lacks| lacks || (relative.is_root() && wildcard.is_none()));
        wildcard
    }
}

impl<'a, 'q> Batch<'a, 'q> {
    /// `scratch` has [`SCRATCH_PER_QUERY`] bytes for each query that will be added.
    #[inline]
    pub fn new(scratch: &'a mut [u8]) -> Self {
        Self { scratch, requests: ArrayVec::new(), opened: ArrayVec::new(), apex_records: None }
    }

    /// Takes up to [`MAX_BATCH`] queries. Call it once.
    pub fn fill(&mut self, queries: &'a [Query<'q>], zones: &'a ServedZones) {
        self.fill_from(queries, |_| zones);
    }

    /// The same for clients of several views. `zones_of` takes a query's index.
    #[inline]
    pub fn fill_from(
        &mut self,
        queries: &'a [Query<'q>],
        zones_of: impl Fn(usize) -> &'a ServedZones,
    ) {
        for query in queries {
            let name = query.question.map_or(Name::ROOT, |question| question.name);
            let name = name.lowercase_in(&mut self.scratch);
            self.requests.push(Request { query, name, target: None, top: Top::Unknown });
        }
        self.find_zones(zones_of);
        if queries.len() >= self.opened.len() + MIN_QUERIES_TO_SAVE {
            self.apex_records = Some(ApexRecords::default());
        }
        if queries.len() > 1 && self.opened.iter().any(|zone| zone.is_large) {
            self.find_tops();
        }
    }

    #[inline]
    fn find_zones(&mut self, zones_of: impl Fn(usize) -> &'a ServedZones) {
        let Self { scratch, requests, opened, .. } = self;
        let [head, rest @ ..] = &mut requests[..] else { return };
        let zones = zones_of(0);
        let head_zone = zones.closest(head.name);
        let first = head_zone.map(|(served, apex)| (served, apex, open(served, opened)));
        if let Some((served, apex, place)) = first {
            head.enter(zones, (served, apex, place), opened, scratch);
        }

        let is_deepest = first.is_some_and(|(_, apex, _)| zones.has_none_deeper_than(apex));
        let mut others = ArrayVec::<_, MAX_BATCH>::new();
        let head_zones = zones;
        for (index, request) in (1..).zip(rest) {
            let zones = zones_of(index);
            let apex = match first {
                Some((served, known, place))
                    if is_deepest
                        && std::ptr::eq(zones, head_zones)
                        && let apex = request.name.suffix(known.as_bytes().len())
                        && apex.is_identical(known) =>
                {
                    request.enter(zones, (served, apex, place), opened, scratch);
                    continue;
                }
                _ => zones.deepest_possible_apex(request.name),
            };
            if let Some(apex) = apex {
                others.push((request, zones.key(apex), index));
            }
        }
        if zones.len() > CACHED_ZONES {
            others.iter().for_each(|(_, key, index)| zones_of(*index).prefetch_shard(key));
            others.iter().for_each(|(_, key, index)| zones_of(*index).prefetch_entries(key));
            let versions =
                others.iter().filter_map(|(_, key, index)| zones_of(*index).guess(key)?.version());
            versions.for_each(|version| version.image().prefetch_if_small());
        }
        for (request, key, index) in &mut others {
            let zones = zones_of(*index);
            let Some((served, apex)) = zones.closest_to(key) else { continue };
            let place = match first {
                Some((first, _, place)) if std::ptr::eq(first, served) => place,
                _ => open(served, opened),
            };
            request.enter(zones, (served, apex, place), opened, scratch);
        }
    }

    #[inline]
    fn find_tops(&mut self) {
        let mut lookups = ArrayVec::<Lookup<'_, 'a, 'q>, MAX_BATCH>::new();
        for request in &mut self.requests {
            let Some(Target { opened: Some(place), relative, .. }) = request.target else {
                continue;
            };
            let zone = &self.opened[usize::from(place)];
            if zone.is_large && !relative.is_root() {
                let top = relative.ancestor_longer_than(1);
                let (zone, hash) = (&zone.reader, name_hash(top));
                zone.image.prefetch_bucket(hash);
                lookups.push(Lookup { zone, request, top, hash });
            }
        }
        // A name that seems to have a node is looked up once that has come from memory.
        let mut misses = ArrayVec::<_, MAX_BATCH>::new();
        let mut hits = ArrayVec::<_, MAX_BATCH>::new();
        for lookup in &mut lookups {
            if lookup.zone.image.prefetch_node(lookup.hash) {
                hits.push(lookup);
            } else if !lookup.find()
                && let Some(hash) = lookup.nsec3_hash()
            {
                lookup.zone.image.prefetch_chain_range(&hash);
                misses.push((lookup, hash));
            }
        }
        for lookup in hits {
            if !lookup.find()
                && let Some(hash) = lookup.nsec3_hash()
            {
                misses.push((lookup, hash));
            }
        }
        misses.iter().for_each(|(lookup, hash)| lookup.zone.image.prefetch_chain_index(hash));
        for (lookup, hash) in &mut misses {
            lookup.request.top = Top::Missing(Some((*hash, lookup.zone.image.find_link(hash))));
        }
    }
}

impl<'a> Request<'a, '_> {
    /// Sets the target, given the closest zone, its apex within the name, and its place in `opened`.
    #[inline(always)]
    fn enter(
        &mut self,
        zones: &'a ServedZones,
        (mut served, mut apex, mut place): (&'a ServedZone, &'a Name, Option<u8>),
        opened: &mut OpenZones<'a>,
        scratch: &mut &'a mut [u8],
    ) {
        if apex.as_bytes().len() == self.name.as_bytes().len()
            && self.query.question.is_some_and(|question| question.qtype == Rtype::DS)
            && let Some(parent) = delegator(zones, apex)
        {
            (served, apex) = parent;
            place = open(served, opened);
        }
        let relative = self.name.prefix_in(apex.as_bytes().len(), scratch);
        self.target = Some(Target { served, opened: place, apex, relative });
    }
}

/// A query for a name below the apex of a large zone.
struct Lookup<'b, 'a, 'q> {
    zone: &'b Reader<'a>,
    request: &'b mut Request<'a, 'q>,
    /// The relative name's last label, and its hash.
    top: &'a Name,
    hash: u64,
}

impl Lookup<'_, '_, '_> {
    /// Tells whether the name exists.
    #[inline(always)]
    fn find(&mut self) -> bool {
        let Self { zone, request, top, hash } = self;
        request.top = zone.find_hashed(top, *hash).map_or(Top::Missing(None), Top::Node);
        let Top::Node(node) = &request.top else { return false };
        zone.image.prefetch_shared(node, request.query.wants_dnssec());
        true
    }

    /// More rounds than one are too dear to spend before access is checked and a wildcard looked for.
    #[inline]
    fn nsec3_hash(&self) -> Option<Hash> {
        let Self { zone, request, top, .. } = self;
        let params =
            zone.nsec3_params().filter(|it| request.query.wants_dnssec() && it.iterations == 0)?;
        let len = top.as_bytes().len() - 1 + zone.image.apex.as_bytes().len();
        Some(params.hash(request.name.ancestor_of_len(len)))
    }
}

/// Gives the zone's place.
#[inline(never)]
fn open<'a>(served: &'a ServedZone, opened: &mut OpenZones<'a>) -> Option<u8> {
    opened.push(OpenZone::new(served)?);
    Some(opened.len() as u8 - 1)
}

/// The zone that delegates the zone at `name`, and so holds its DS, if that is ours too
/// (RFC 4035 §3.1.4.1).
#[cold]
fn delegator<'a>(zones: &'a ServedZones, name: &'a Name) -> Option<(&'a ServedZone, &'a Name)> {
    zones.closest(name.parent()?).filter(|(parent, apex)| {
        let Some(zone) = OpenZone::new(parent) else { return true };
        let found =
            lookup_name(name, apex).map(|name| locate(&zone, &name, &Top::Unknown, Rtype::DS));
        matches!(found, Some(Found::Exact(node)) if node.has_ns())
    })
}

impl<'a> Batch<'a, '_> {
    /// The counters of the zone that the query at `index` is for.
    #[inline]
    pub fn query_counts(&self, index: usize) -> Option<&'a crate::QueryCounts> {
        self.requests[index].target.as_ref()?.served.queries.as_deref()
    }
}
