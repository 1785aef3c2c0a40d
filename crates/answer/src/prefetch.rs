//! Loads what a batch of answers will read, one step of each lookup at a time.
//!
//! A lookup is a chain of reads that each wait for memory. Taking a step for all queries before
//! the next step for any lets those waits overlap. It only guesses: a wrong guess costs time.

use arrayvec::ArrayVec;
use image::{View, name_hash};
use wire::nsec3::Hash;
use wire::{Name, NameArray, Query};

use crate::Snapshot;
use crate::proofs::next_closer;

/// More would evict the first query's lines before they are used.
const MAX_BATCH: usize = 64;
/// An image up to this size stays in the processor's cache by itself.
const CACHED_IMAGE_LEN: usize = 512 << 10;
/// So do this many small zones.
const CACHED_ZONES: usize = 256;

/// A query for a name below the apex of a large zone.
struct Lookup<'a> {
    zone: View<'a>,
    /// The name's ancestor right below the apex, and its hash as a relative name.
    top: &'a Name,
    hash: u64,
    wants_dnssec: bool,
    next: Next,
}

enum Next {
    Nothing,
    Node(u32),
    Cover(Hash),
}

pub fn prefetch<'q>(zones: &Snapshot, queries: impl IntoIterator<Item = &'q Query<'q>>) {
    let mut names = ArrayVec::<(NameArray, bool), MAX_BATCH>::new();
    for query in queries.into_iter().take(MAX_BATCH) {
        names.extend(
            query.question.map(|question| (question.name.to_lowercase(), query.wants_dnssec())),
        );
    }
    if names.len() < 2 {
        return;
    }
    let mut guesses = ArrayVec::<_, MAX_BATCH>::new();
    guesses.extend(names.iter().map(|(name, _)| zones.prefetch(name)));

    let mut lookups = ArrayVec::<Lookup<'_>, MAX_BATCH>::new();
    for ((name, wants_dnssec), guess) in names.iter().zip(guesses) {
        let Some((hash, apex)) = guess else { continue };
        let Some(image) = zones.guess(hash).and_then(|zone| Some(zone.version()?.image())) else {
            continue;
        };
        if image.as_bytes().len() <= CACHED_IMAGE_LEN {
            if zones.len() > CACHED_ZONES {
                image.prefetch_if_small();
            }
            continue;
        }
        let top = next_closer(name, apex);
        let Some(hash) = top.without(apex).map(|relative| name_hash(&relative)) else { continue };
        let zone = image.view();
        zone.prefetch_bucket(hash);
        lookups.push(Lookup { zone, top, hash, wants_dnssec: *wants_dnssec, next: Next::Nothing });
    }
    for lookup in &mut lookups {
        if let Some(node) = lookup.zone.prefetch_node(lookup.hash) {
            lookup.next = Next::Node(node);
        } else if lookup.wants_dnssec
            // Hashing twice is only worth it for a single round.
            && let Some(params) = lookup.zone.nsec3_params().filter(|params| params.iterations == 0)
        {
            let hash = params.hash(lookup.top);
            lookup.zone.prefetch_chain_index(&hash);
            lookup.next = Next::Cover(hash);
        }
    }
    for lookup in &lookups {
        match &lookup.next {
            Next::Node(node) => lookup.zone.prefetch_shared(*node, lookup.wants_dnssec),
            Next::Cover(hash) => lookup.zone.prefetch_proof(hash),
            Next::Nothing => {}
        }
    }
}
