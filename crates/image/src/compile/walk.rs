//! Walks a zone in parts, on all cores, with the empty non-terminals filled in.

use std::io;

use rayon::prelude::*;
use wire::nsec3::Params;
use wire::{Name, NameArray};
use zone::{Node, Span, ZoneRead};

use crate::node::Parted;

pub(super) struct Walk<'a, Z> {
    pub(super) zone: &'a Z,
    pub(super) params: Option<Params<'a>>,
    pub(super) spans: &'a [Span],
}

impl<Z: ZoneRead> Walk<'_, Z> {
    /// Runs `work` on each span by its index, and gives the results to `take` in order.
    /// Only two waves of results are held at a time.
    pub(super) fn in_waves<T: Send>(
        &self,
        work: impl Fn(usize) -> T + Sync,
        mut take: impl FnMut(T) -> io::Result<()> + Send,
    ) -> io::Result<()> {
        if self.spans.len() == 1 {
            return take(work(0));
        }
        let wave = 8 * rayon::current_num_threads();
        let mut done: Vec<T> = Vec::new();
        for first in (0..self.spans.len() + wave).step_by(wave) {
            let next = first..self.spans.len().min(first + wave);
            let taken;
            (taken, done) = rayon::join(
                || done.into_iter().try_for_each(&mut take),
                || next.into_par_iter().map(&work).collect(),
            );
            taken?;
        }
        Ok(())
    }

    /// Visits the names of a span that have records.
    #[inline]
    pub(super) fn records(&self, span: usize, mut visit: impl FnMut(&Parted<'_>)) {
        let apex = self.zone.apex();
        self.spans[span].for_each(self.zone, |node| visit(&Parted::new(node, apex, self.params)));
    }

    /// Visits them with each empty non-terminal before its first descendant.
    #[inline]
    pub(super) fn names(&self, span: usize, mut visit: impl FnMut(&Parted<'_>)) {
        let apex = self.zone.apex();
        let mut previous: Option<NameArray> = None;
        self.records(span, |parted| {
            if parted.is_visible {
                let owner = parted.node.owner;
                let is_new = |ancestor: &&Name| match &previous {
                    _ if ancestor.as_bytes().len() < apex.as_bytes().len() => false,
                    Some(previous) => !previous.is_within(ancestor),
                    None => self.is_first_within(ancestor, owner),
                };
                let missing = owner.ancestors().skip(1).take_while(is_new).count();
                for ancestor in (1..=missing).rev().filter_map(|up| owner.ancestors().nth(up)) {
                    visit(&Parted::new(Node::empty(ancestor), apex, None));
                }
                previous = Some(owner.into());
            }
            visit(parted);
        });
    }

    /// Whether no visible name within `ancestor` comes before `owner`, in any span.
    fn is_first_within(&self, ancestor: &Name, owner: &Name) -> bool {
        let mut nodes = self.zone.nodes_from(ancestor);
        while let Some(node) = nodes.next() {
            if Parted::new(node, self.zone.apex(), self.params).is_visible {
                return node.owner == owner;
            }
        }
        true
    }
}
