//! Walks a zone in parts, on all cores, with the empty non-terminals filled in.

use std::io;

use budget::Step;
use wire::nsec3::Params;
use wire::{Name, NameArray};
use zone::{Node, Span, ZoneRead};

use crate::node::SplitNode;

pub(super) struct ParallelWalk<'a, Z> {
    pub(super) zone: &'a Z,
    pub(super) params: Option<Params<'a>>,
    pub(super) spans: &'a [Span],
    pub(super) step: &'a Step<'a>,
}

impl<Z: ZoneRead> ParallelWalk<'_, Z> {
    /// Runs `work` on each span by its index, and gives the results to `take` in order.
    /// `take` leaves each empty, for its memory to be used again.
    pub(super) fn in_order<T: Default + Send>(
        &self,
        work: impl Fn(usize, &mut T) + Sync,
        take: impl FnMut(&mut T) -> io::Result<()> + Send,
    ) -> io::Result<()> {
        self.step.in_order(self.spans.len(), 1, work, take)
    }

    /// Visits the names of a span that have records.
    #[inline]
    pub(super) fn records(&self, span: usize, mut visit: impl FnMut(&SplitNode<'_>)) {
        let apex = self.zone.apex();
        self.spans[span]
            .for_each(self.zone, |node| visit(&SplitNode::new(node, apex, self.params)));
    }

    /// Visits them with each empty non-terminal before its first descendant.
    #[inline]
    pub(super) fn names(&self, span: usize, mut visit: impl FnMut(&SplitNode<'_>)) {
        let apex = self.zone.apex();
        let mut previous: Option<NameArray> = None;
        self.records(span, |split| {
            if split.is_visible {
                let owner = split.node.owner;
                let is_new = |ancestor: &&Name| match &previous {
                    _ if ancestor.as_bytes().len() < apex.as_bytes().len() => false,
                    Some(_) if ancestor.as_bytes().len() == apex.as_bytes().len() => false,
                    Some(previous) => !previous.is_within(ancestor),
                    None => self.is_first_within(ancestor, owner),
                };
                let missing = owner.ancestors().skip(1).take_while(is_new).count();
                for ancestor in (1..=missing).rev().filter_map(|up| owner.ancestors().nth(up)) {
                    visit(&SplitNode::new(Node::empty(ancestor), apex, None));
                }
                previous.get_or_insert_with(|| Name::ROOT.into()).set(owner);
            }
            visit(split);
        });
    }

    /// Whether no visible name within `ancestor` comes before `owner`, in any span.
    fn is_first_within(&self, ancestor: &Name, owner: &Name) -> bool {
        let mut nodes = self.zone.nodes_from(ancestor);
        while let Some(node) = nodes.next() {
            if SplitNode::new(node, self.zone.apex(), self.params).is_visible {
                return node.owner == owner;
            }
        }
        true
    }
}
