//! The names that changed since a zone was compiled: the latest in maps that share their unchanged
//! parts, and the older ones in deltas.

use std::io::{self, Write};
use std::ops::Bound;
use std::sync::Arc;

use budget::Build;
use image::{View, ZoneImage, name_hash};
use imbl::OrdMap;
use wire::nsec3::Hash;
use wire::{Name, NameBuf};
use zone::{Node, Tally};

use crate::Delta;
use crate::filter::{Filter, link_filter_hash};
use crate::replacement::{Canonical, Key, Replacement, has_visible_records};

/// What the maps spend on a name, beside its replacement.
const BYTES_PER_NAME: usize = 160;

#[derive(Clone)]
pub(crate) struct Overlay {
    pub(crate) totals: Totals,
    recent: Recent,
    /// The oldest first.
    deltas: Vec<Arc<Delta>>,
    /// The names here, and the image's NSEC3s that are out of date: those that were
    /// replaced or removed, and those after which a link was inserted.
    filter: Filter,
}

/// Of the whole version.
#[derive(Clone, Copy)]
pub(crate) struct Totals {
    pub(crate) tally: Tally,
    /// How many of the image's links are gone.
    pub(crate) removed_links: u64,
}

/// The replacements that are in no delta.
#[derive(Clone, Default)]
struct Recent {
    /// Lookups search this too. A persistent hash map would copy several wide nodes for each name.
    in_order: OrdMap<Key, ()>,
    nsec_owners: OrdMap<Key, ()>,
    links: OrdMap<Hash, Key>,
    heap_bytes: usize,
}

impl Overlay {
    pub(crate) fn new(image: &ZoneImage) -> Self {
        let tally = image.tally();
        // With a hundredth of the names changed, about one lookup in 5,000 is a false positive.
        // The count is only what the image claims, so its size sets a bound.
        let filter = Filter::new(tally.records.min(image.as_bytes().len() as u64));
        let totals = Totals { tally, removed_links: 0 };
        Self { totals, recent: Recent::default(), deltas: Vec::new(), filter }
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        self.recent_bytes() + self.filter.heap_bytes()
    }

    pub(crate) fn recent_bytes(&self) -> usize {
        self.recent.heap_bytes
    }

    /// Writes the recent replacements, and those of all but the first `kept` deltas, as one delta.
    pub(crate) fn write_delta(
        &self,
        kept: usize,
        image: &View<'_>,
        out: &mut dyn Write,
        build: &Build,
    ) -> io::Result<()> {
        let deltas = self.deltas.get(kept..).unwrap_or_default();
        let count =
            deltas.iter().map(|it| it.names).sum::<u64>() + self.recent.in_order.len() as u64;
        Delta::write((self.joined(deltas, Name::ROOT), count), self.totals, image, out, build)
    }

    /// Puts `delta` in the place of all but the first `kept` deltas, and of the recent replacements.
    pub(crate) fn push_delta(&mut self, kept: usize, delta: Delta) {
        delta.filter_hashes().for_each(|hash| self.filter.insert(hash));
        (self.totals, self.recent) = (delta.totals, Recent::default());
        self.deltas.truncate(kept);
        self.deltas.push(delta.into());
    }

    /// The replacement for a relative name with this [`name_hash`].
    #[inline]
    pub(crate) fn find(&self, relative: &Name, hash: u64) -> Option<Replacement<'_>> {
        if self.filter.may_hold(hash) { self.search(relative, hash) } else { None }
    }

    /// The name may be in any letter case.
    pub(crate) fn get(&self, relative: &Name) -> Option<Replacement<'_>> {
        self.find(relative, relative.with_lowercase(name_hash))
    }

    fn search(&self, relative: &Name, hash: u64) -> Option<Replacement<'_>> {
        let recent = self.recent.in_order.get_key_value(&Canonical::new(relative));
        let in_delta = || self.deltas.iter().rev().find_map(|delta| delta.find(relative, hash));
        recent.map(|(key, ())| key.get()).or_else(in_delta)
    }

    /// The replacements at and after a relative name, in canonical order.
    pub(crate) fn iter_from(
        &self,
        start: &Name,
    ) -> impl Iterator<Item = Replacement<'_>> + Send + use<'_> {
        self.joined(&self.deltas, start)
    }

    fn joined<'a>(
        &'a self,
        deltas: &'a [Arc<Delta>],
        start: &Name,
    ) -> impl Iterator<Item = Replacement<'a>> + Send + use<'a> {
        let start = Canonical::new(start);
        let recent =
            self.recent.in_order.range::<_, Canonical>((Bound::Included(start), Bound::Unbounded));
        let mut recent = recent.map(|(key, ())| key.get()).peekable();
        let mut deltas =
            Vec::from_iter(deltas.iter().rev().map(|it| it.iter_from(start).peekable()));
        std::iter::from_fn(move || {
            // Of several for one name, this picks the first, which is the newest.
            let heads = recent.peek().into_iter().chain(deltas.iter_mut().flat_map(|it| it.peek()));
            let next = *heads.min_by(|a, b| a.relative.canonical_cmp(b.relative))?;
            let is_due = |it: &Replacement<'_>| it.relative.as_bytes() == next.relative.as_bytes();
            recent.next_if(is_due);
            deltas.iter_mut().for_each(|delta| _ = delta.next_if(is_due));
            Some(next)
        })
    }

    /// The last name here that has an NSEC, before `end` if there is one.
    pub(crate) fn last_nsec_before(&self, end: Option<&Name>) -> Option<Replacement<'_>> {
        let (owners, end) = (&self.recent.nsec_owners, end.map(Canonical::new));
        let recent = match end {
            Some(name) if owners.contains_key(&name) => {
                let earlier = (Bound::Unbounded, Bound::Excluded(name));
                owners.range::<_, Canonical>(earlier).next_back().map(|(key, ())| key)
            }
            Some(name) => owners.get_prev(&name).map(|(key, ())| key),
            None => owners.get_max().map(|(key, ())| key),
        };
        self.last_current(recent, |delta| delta.nsec_owners_before(end))
    }

    /// The last name here that has a link, at or before `hash`.
    pub(crate) fn last_link(&self, hash: &Hash) -> Option<Replacement<'_>> {
        let recent = self.recent.links.get_prev(hash).map(|(_, key)| key);
        self.last_current(recent, |delta| delta.links_back_from(hash))
    }

    /// The last of `recent` and of the deltas' candidates that nothing newer hides.
    fn last_current<'a, I: Iterator<Item = Replacement<'a>>>(
        &'a self,
        recent: Option<&'a Key>,
        backwards: impl Fn(&'a Delta) -> I,
    ) -> Option<Replacement<'a>> {
        let is_current = |candidate: &Replacement<'_>| {
            self.get(candidate.relative).is_some_and(|it| std::ptr::eq(it.bytes, candidate.bytes))
        };
        self.deltas.iter().rev().fold(recent.map(Key::get), |last, delta| {
            let is_later = |it: &Replacement<'_>| {
                last.is_none_or(|last| it.relative.canonical_cmp(last.relative).is_gt())
            };
            backwards(delta).take_while(is_later).find(is_current).or(last)
        })
    }

    /// Whether the image's link with this hash still matches and covers what it did.
    #[inline]
    pub(crate) fn trusts_link(&self, hash: &[u8; 20]) -> bool {
        !self.filter.may_hold(link_filter_hash(hash))
    }

    /// Puts `nodes`, which are within the zone, in the place of what their names had.
    pub(crate) fn replace<'n>(&mut self, image: &View<'_>, nodes: impl Iterator<Item = Node<'n>>) {
        let (mut to_recheck, mut bytes) = (foldhash::HashSet::<NameBuf>::default(), Vec::new());
        for node in nodes {
            let Some(relative) = node.owner.without(image.apex) else { continue };
            let relative = relative.to_lowercase();
            Replacement::encode(&relative, node, false, image, &mut bytes);
            let replacement = Replacement::read(&bytes);
            self.insert(image, replacement);
            // A name that is there already brought its ancestors with it.
            relative
                .ancestors()
                .skip(replacement.visible_node().is_some().into())
                .all(|name| !to_recheck.contains(name) && to_recheck.insert(name.into()));
        }
        for relative in &to_recheck {
            self.update_existence(image, relative, &mut bytes);
        }
    }

    /// Makes a name without records exist just if it has descendants (RFC 4592 §2.2.2).
    fn update_existence(
        &mut self,
        image: &View<'_>,
        relative: &Name,
        bytes: &mut Vec<u8>,
    ) -> Option<()> {
        let replaced = self.get(relative);
        let node = match replaced {
            Some(replacement) => replacement.visible_node(),
            None => image.find(relative, name_hash(relative)),
        };
        if node.is_some_and(|node| !node.is_empty())
            || node.is_some() == self.has_descendants(image, relative)
        {
            return None;
        }
        let owner = relative.under(image.apex).ok()?;
        let entry = replaced.map(Replacement::entry).or_else(|| image.entry(&owner));
        let hidden = entry.and_then(|entry| entry.to_buf(image));
        let records = hidden.as_ref().map_or(Node::empty(&owner), |node| node.view());
        Replacement::encode(relative, records, node.is_none(), image, bytes);
        self.insert(image, Replacement::read(bytes));
        Some(())
    }

    fn has_descendants(&self, image: &View<'_>, relative: &Name) -> bool {
        let mut ours = (self.iter_from(relative).skip_while(|it| it.relative == relative))
            .take_while(|it| it.relative.is_below(relative))
            .filter_map(|it| it.entry().node);
        let mut compiled =
            (image.entries_from(relative).map_while(|entry| Some((entry.relative()?, entry))))
                .take_while(|(name, _)| name.is_within(relative))
                .filter(|(name, _)| **name != *relative && self.get(name).is_none())
                .filter_map(|(_, entry)| entry.node);
        ours.any(|node| has_visible_records(&node))
            || compiled.any(|node| has_visible_records(&node))
    }

    fn insert(&mut self, image: &View<'_>, replacement: Replacement<'_>) {
        let (hash, key) = (name_hash(replacement.relative), Key::new(replacement));
        if let Some(hash) = Hash::of_owner(replacement.relative, Name::ROOT) {
            self.update_link(image, hash, &key);
        }
        let Recent { in_order, nsec_owners, heap_bytes, .. } = &mut self.recent;
        // A map keeps its old key when one is inserted again, and here the key is the value.
        if self.filter.may_hold(hash)
            && let Some((old, ())) = in_order.remove_with_key(&key)
        {
            *heap_bytes -= BYTES_PER_NAME + old.get().bytes.len();
            nsec_owners.remove(&key);
        }
        *heap_bytes += BYTES_PER_NAME + replacement.bytes.len();
        self.filter.insert(hash);
        if replacement.has_nsec() {
            nsec_owners.insert(key.clone(), ());
        }
        in_order.insert(key, ());
    }

    fn update_link(&mut self, image: &View<'_>, hash: Hash, key: &Key) {
        let is_unlinked = |replacement: Replacement<'_>| replacement.entry().link.is_none();
        if let Some(proof) = image.proof(&hash) {
            self.filter.insert(link_filter_hash(proof.link.hash));
            if proof.matches {
                let was_unlinked = self.get(key.get().relative).is_some_and(is_unlinked);
                let removed = self.totals.removed_links + u64::from(is_unlinked(key.get()));
                self.totals.removed_links = removed.saturating_sub(was_unlinked.into());
            }
        }
        match is_unlinked(key.get()) {
            true => self.recent.links.remove(&hash),
            false => self.recent.links.insert(hash, key.clone()),
        };
    }
}
