//! The names that changed since a zone was compiled, in maps that share their unchanged parts.

use std::cmp::Ordering;
use std::ops::Bound;
use std::sync::Arc;

use equivalent::{Comparable, Equivalent};
use image::{Entry, LooseEntry, NodeRef, View, ZoneImage, name_hash};
use imbl::{HashSet, OrdMap};
use wire::nsec3::Hash;
use wire::{Name, NameBuf, Rtype};
use zone::{Node, Tally, sort_key};

use crate::filter::Filter;

/// What the maps spend on a name, beside its records.
const BYTES_PER_NAME: usize = 256;

#[derive(Clone)]
pub(crate) struct Overlay {
    pub(crate) tally: Tally,
    /// Lookups search this too. A persistent hash map would copy several wide nodes for each name.
    pub(crate) in_order: OrdMap<Key, ()>,
    pub(crate) nsec_owners: OrdMap<Key, ()>,
    pub(crate) links: OrdMap<Hash, Key>,
    /// Hashes whose link in the image is gone.
    pub(crate) unlinked: HashSet<Hash>,
    /// The names here, and the image's NSEC3s that are out of date: those that were
    /// replaced or removed, and those after which a link was inserted.
    filter: Filter,
    /// What the replacements take.
    pub(crate) bytes: usize,
}

/// All that one name now has. It hides what the image has for that name.
pub(crate) struct Replacement {
    /// In lower case.
    pub(crate) relative: NameBuf,
    records: LooseEntry,
    /// The node, if lookups find the name although it has no visible records.
    non_terminal: Option<LooseEntry>,
}

impl Replacement {
    #[inline]
    pub(crate) fn entry(&self) -> Entry<'_> {
        self.records.entry()
    }

    #[inline]
    pub(crate) fn visible_node(&self) -> Option<NodeRef<'_>> {
        match &self.non_terminal {
            Some(empty) => empty.entry().node,
            None => self.entry().node.filter(has_visible_records),
        }
    }

    fn size(&self) -> usize {
        BYTES_PER_NAME + self.records.size()
    }
}

fn has_visible_records(node: &NodeRef<'_>) -> bool {
    !node.is_empty() && !node.is_hidden()
}

impl Overlay {
    pub(crate) fn new(image: &ZoneImage) -> Self {
        let tally = image.tally();
        // With a hundredth of the names changed, about one lookup in 5,000 is a false positive.
        // The count is only what the image claims, so its size sets a bound.
        let filter = Filter::new(tally.records.min(image.as_bytes().len() as u64));
        Self {
            tally,
            in_order: OrdMap::new(),
            nsec_owners: OrdMap::new(),
            links: OrdMap::new(),
            unlinked: HashSet::new(),
            bytes: 0,
            filter,
        }
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        self.bytes + self.filter.heap_bytes()
    }

    /// The replacement for a relative name with this [`name_hash`].
    #[inline]
    pub(crate) fn find(&self, relative: &Name, hash: u64) -> Option<&Replacement> {
        if self.filter.may_hold(hash) { self.search(relative) } else { None }
    }

    /// The name may be in any letter case.
    pub(crate) fn get(&self, relative: &Name) -> Option<&Replacement> {
        self.find(relative, relative.with_lowercase(name_hash))
    }

    fn search(&self, relative: &Name) -> Option<&Replacement> {
        self.in_order.get_key_value(&Canonical::new(relative)).map(|(key, ())| &*key.0)
    }

    /// Whether the image's link with this hash still matches and covers what it did.
    #[inline]
    pub(crate) fn trusts_link(&self, hash: &[u8; 20]) -> bool {
        !self.filter.may_hold(link_filter_hash(hash))
    }

    /// Puts `nodes`, which are within the zone, in the place of what their names had.
    pub(crate) fn replace<'n>(&mut self, image: &View<'_>, nodes: impl Iterator<Item = Node<'n>>) {
        let mut to_recheck = foldhash::HashSet::<NameBuf>::default();
        for node in nodes {
            let Some(relative) = node.owner.without(image.apex) else { continue };
            let relative = relative.to_lowercase();
            let records = LooseEntry::new(node, image);
            let is_visible = records.entry().node.is_some_and(|node| has_visible_records(&node));
            self.insert(
                image,
                Replacement { relative: (&*relative).into(), records, non_terminal: None },
            );
            // A name that is there already brought its ancestors with it.
            relative
                .ancestors()
                .skip(is_visible.into())
                .all(|name| !to_recheck.contains(name) && to_recheck.insert(name.into()));
        }
        for relative in &to_recheck {
            self.update_existence(image, relative);
        }
    }

    /// Makes a name without records exist just if it has descendants (RFC 4592 §2.2.2).
    fn update_existence(&mut self, image: &View<'_>, relative: &Name) -> Option<()> {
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
        let empty = Node::empty(&owner);
        let records = LooseEntry::new(hidden.as_ref().map_or(empty, |node| node.view()), image);
        let non_terminal = node.is_none().then(|| LooseEntry::new(empty, image));
        self.insert(image, Replacement { relative: relative.into(), records, non_terminal });
        Some(())
    }

    fn has_descendants(&self, image: &View<'_>, relative: &Name) -> bool {
        let after = (Bound::Excluded(Canonical::new(relative)), Bound::Unbounded);
        let mut ours = (self.in_order.range::<_, Canonical>(after))
            .take_while(|(key, ())| key.0.relative.is_below(relative))
            .filter_map(|(key, ())| key.0.entry().node);
        let mut compiled =
            (image.entries_from(relative).map_while(|entry| Some((entry.relative()?, entry))))
                .take_while(|(name, _)| name.is_within(relative))
                .filter(|(name, _)| **name != *relative && self.get(name).is_none())
                .filter_map(|(_, entry)| entry.node);
        ours.any(|node| has_visible_records(&node))
            || compiled.any(|node| has_visible_records(&node))
    }

    fn insert(&mut self, image: &View<'_>, replacement: Replacement) {
        let (hash, order) =
            (name_hash(&replacement.relative), Canonical::new(&replacement.relative).order);
        self.bytes += replacement.size();
        let key = Key(Arc::new(replacement), order);
        // A map keeps its old key when one is inserted again, and here the key is the value.
        if self.filter.may_hold(hash)
            && let Some((old, ())) = self.in_order.remove_with_key(&key)
        {
            self.bytes -= old.0.size();
            self.nsec_owners.remove(&key);
        }
        self.filter.insert(hash);
        self.in_order.insert(key.clone(), ());
        let entry = key.0.entry();
        if entry.node.is_some_and(|node| node.rrset(Rtype::NSEC).is_some()) {
            self.nsec_owners.insert(key.clone(), ());
        }
        let Some(hash) = Hash::of_owner(&key.0.relative, Name::ROOT) else { return };
        if let Some(proof) = image.proof(&hash) {
            self.filter.insert(link_filter_hash(proof.link.hash));
        }
        if entry.link.is_some() {
            self.links.insert(hash, key.clone());
            self.unlinked.remove(&hash);
        } else {
            self.links.remove(&hash);
            self.unlinked.insert(hash);
        }
    }
}

#[inline]
fn link_filter_hash(hash: &[u8; 20]) -> u64 {
    u64::from_le_bytes(hash.as_chunks().0[0])
}

/// A name to look for among the [`Key`]s, which are in canonical order.
#[derive(Clone, Copy)]
pub(crate) struct Canonical<'a> {
    /// The start of the name's [`sort_key`]. It decides most comparisons, which then need not wait
    /// for the other name to come from memory.
    order: u64,
    name: &'a Name,
}

impl<'a> Canonical<'a> {
    pub(crate) fn new(name: &'a Name) -> Self {
        let [order, _] = sort_key(name, Name::ROOT).unwrap_or_default();
        Self { order, name }
    }
}

impl Comparable<Key> for Canonical<'_> {
    #[inline]
    fn compare(&self, Key(replacement, order): &Key) -> Ordering {
        self.order.cmp(order).then_with(|| self.name.canonical_cmp(&replacement.relative))
    }
}

impl Equivalent<Key> for Canonical<'_> {
    fn equivalent(&self, key: &Key) -> bool {
        self.compare(key).is_eq()
    }
}

/// A replacement that stands for its name in a map, with [`Canonical::order`].
#[derive(Clone)]
pub(crate) struct Key(pub(crate) Arc<Replacement>, u64);

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Key {}

impl Ord for Key {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        Canonical { order: self.1, name: &self.0.relative }.compare(other)
    }
}

impl PartialOrd for Key {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
