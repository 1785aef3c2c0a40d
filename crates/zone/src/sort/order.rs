//! Puts packed nodes in canonical order, and joins those of one owner, wherever they are held.

use std::cmp::Ordering;

use wire::Name;

use super::sort_key;
use crate::block::{Block, Packed};
use crate::{Batch, Finding, Findings, Node, Severity};

/// A walk starts loading a node this many steps before it reads it.
pub(crate) const LOOK_AHEAD: usize = 12;

/// Sorts after every key of a name in the zone, whose last byte is always 0.
const OUTSIDE: [u64; 2] = [u64::MAX; 2];

#[derive(Clone, Copy)]
pub(super) struct Keyed {
    key: [u64; 2],
    pub(super) address: u64,
}

/// Nodes by addresses that ascend in the order in which the records came.
pub(crate) trait Addressed: Sync {
    fn at(&self, address: u64) -> Packed<'_>;

    #[inline]
    fn bytes_at(&self, address: u64) -> &[u8] {
        self.at(address).bytes()
    }
}

impl Addressed for [Block] {
    #[inline]
    fn at(&self, address: u64) -> Packed<'_> {
        self[(address >> 32) as usize].at(address as u32)
    }
}

pub(super) fn block_address(block: usize, start: u32) -> u64 {
    (block as u64) << 32 | u64::from(start)
}

/// Compares and joins the nodes of one zone.
pub(super) struct Order<'a, N: ?Sized> {
    pub(super) nodes: &'a N,
    pub(super) apex: &'a Name,
}

impl<N: Addressed + ?Sized> Order<'_, N> {
    #[inline]
    pub(super) fn keyed(&self, address: u64) -> Keyed {
        let key = sort_key(self.nodes.at(address).owner(), self.apex).unwrap_or(OUTSIDE);
        Keyed { key, address }
    }

    /// Of one owner's nodes, the one that came first is first.
    #[inline]
    pub(super) fn compare(&self, a: &Keyed, b: &Keyed) -> Ordering {
        self.compare_owners(a, b).then(a.address.cmp(&b.address))
    }

    #[inline]
    pub(super) fn have_same_owner(&self, a: &Keyed, b: &Keyed) -> bool {
        self.compare_owners(a, b).is_eq()
    }

    #[inline]
    fn compare_owners(&self, a: &Keyed, b: &Keyed) -> Ordering {
        let owner = |node: &Keyed| self.nodes.at(node.address).owner();
        a.key.cmp(&b.key).then_with(|| owner(a).canonical_cmp(owner(b)))
    }

    /// Takes the nodes outside the zone out of `sorted`, with a warning for each.
    pub(super) fn drop_outside(&self, sorted: &mut Vec<Keyed>, findings: &mut Findings) {
        for outside in sorted.drain(sorted.partition_point(|node| node.key != OUTSIDE)..) {
            let (node, mut places) = self.nodes.at(outside.address).split();
            findings.push_with(Severity::Warning, || {
                let message = format!("`{}` is outside the zone `{}`", node.owner, self.apex);
                let advice = "its records are left out; check the name and its final dot";
                Finding::warning(places.next().unwrap_or_default(), message, advice)
            });
        }
    }

    /// Packs one owner's nodes, which stood apart in the input, as the next node of `joined`, and
    /// gives its start in the last block. Without one, the first node stands for them all.
    #[inline]
    pub(super) fn join(&self, same_owner: &[Keyed], joined: &mut Batch) -> Option<u32> {
        let [first, _, ..] = same_owner else { return None };
        let nodes = || same_owner.iter().map(|node| self.nodes.at(node.address));
        if nodes().map(|node| node.node().sets.len()).sum::<usize>() <= Node::MAX_LEN {
            return Some(joined.join(nodes()));
        }
        let (node, mut places) = self.nodes.at(first.address).split();
        joined.remarks.findings.push(Finding::error(
            places.next().unwrap_or_default(),
            format!("`{}` holds more than {} MiB", node.owner, Node::MAX_LEN >> 20),
            "spread the records over more names",
        ));
        None
    }
}
