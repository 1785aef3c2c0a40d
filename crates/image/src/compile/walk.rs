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
    /// Two waves of results are held at a time. `take` leaves each empty, for its memory to be
    /// used again.
    pub(super) fn in_waves<T: Default + Send>(
        &self,
        work: impl Fn(usize, &mut T) + Sync,
        mut take: impl FnMut(&mut T) -> io::Result<()> + Send,
    ) -> io::Result<()> {
        if self.spans.len() == 1 {
            let mut only = T::default();
            work(0, &mut only);
            return take(&mut only);
        }
        let wave = 8 * rayon::current_num_threads();
        let (mut done, mut next) = (Vec::new(), Vec::new());
        for first in (0..self.spans.len() + wave).step_by(wave) {
            next.resize_with(wave.min(self.spans.len().saturating_sub(first)), T::default);
            let results = next.par_iter_mut().with_max_len(1).enumerate();
            let (taken, ()) = rayon::join(
                || done.iter_mut().try_for_each(&mut take),
                || results.for_each(|(index, result)| work(first + index, result)),
            );
            taken?;
            std::mem::swap(&mut done, &mut next);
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
                    Some(_) if ancestor.as_bytes().len() == apex.as_bytes().len() => false,
                    Some(previous) => !previous.is_within(ancestor),
                    None => self.is_first_within(ancestor, owner),
                };
                let missing = owner.ancestors().skip(1).take_while(is_new).count();
                for ancestor in (1..=missing).rev().filter_map(|up| owner.ancestors().nth(up)) {
                    visit(&Parted::new(Node::empty(ancestor), apex, None));
                }
                previous.get_or_insert_with(|| Name::ROOT.into()).set(owner);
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
