//! A zone with some of its nodes replaced, while a change is being signed.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::ops::ControlFlow;

use wire::{Name, NameBuf};
use zone::{Changeset, Node, NodeBuf, ZoneRead};

use crate::walk::NodeKind;

/// A name that sorts in canonical order.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Canonical(pub(super) NameBuf);

impl Ord for Canonical {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.canonical_cmp(&other.0)
    }
}

impl PartialOrd for Canonical {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

pub(super) struct EditedZone<'a> {
    pub(super) old: &'a dyn ZoneRead,
    replaced: BTreeMap<Canonical, NodeBuf>,
}

impl<'a> EditedZone<'a> {
    pub(super) fn new(old: &'a dyn ZoneRead) -> Self {
        Self { old, replaced: BTreeMap::new() }
    }

    pub(super) fn put(&mut self, node: NodeBuf) {
        self.replaced.insert(Canonical(node.view().owner.into()), node);
    }

    pub(super) fn replaced(&self) -> impl Iterator<Item = Node<'_>> {
        self.replaced.values().map(NodeBuf::view)
    }

    /// The node of `name`, which is empty if there is none.
    pub(super) fn node(&self, name: &Name) -> NodeBuf {
        let replaced = self.replaced.get(&Canonical(name.into())).cloned();
        replaced.or_else(|| self.old.node(name)).unwrap_or_else(|| NodeBuf::new(name))
    }

    pub(super) fn kind(&self, node: Node<'_>) -> NodeKind {
        NodeKind::of(node, self.old.apex(), |name| Some(self.node(name)))
    }

    /// Visits the nodes at and after `start` in order, the emptied ones too.
    pub(super) fn visit_from<T>(
        &self,
        start: &Name,
        mut visit: impl FnMut(Node<'_>) -> ControlFlow<T>,
    ) -> ControlFlow<T> {
        let replaced = self.replaced.range(Canonical(start.into())..);
        let mut replaced = replaced.map(|(_, node)| node.view()).peekable();
        let mut olds = self.old.nodes_from(start);
        while let Some(old) = olds.next() {
            while let Some(new) = replaced.next_if(|new| new.owner.canonical_cmp(old.owner).is_lt())
            {
                visit(new)?;
            }
            visit(replaced.next_if(|new| new.owner == old.owner).unwrap_or(old))?;
        }
        replaced.try_for_each(visit)
    }

    pub(super) fn to_change(&self) -> Changeset {
        let mut change = Changeset::default();
        for new in self.replaced() {
            let old = self.old.node(new.owner);
            change.push_difference(old.as_ref().map_or(Node::empty(new.owner), NodeBuf::view), new);
        }
        change
    }
}
