//! Which names a delegation or a DNAME hides.

use wire::{Name, NameArray, Rtype};

use super::Subject;
use crate::Node;

/// A name below which the zone is not authoritative.
pub(super) struct Cut {
    pub(super) owner: NameArray,
    /// NS or DNAME.
    pub(super) rtype: Rtype,
}

impl Cut {
    /// The highest cut at or above `name`, which is within the zone.
    pub(super) fn over(subject: Subject<'_>, name: &Name) -> Option<Self> {
        let path = name.ancestors().take_while(|name| name.is_within(subject.apex));
        path.filter_map(|name| Self::at(subject, subject.zone.node(name)?.view())).last()
    }

    fn at(subject: Subject<'_>, node: Node<'_>) -> Option<Self> {
        let is_delegation = node.has(Rtype::NS) && node.owner != subject.apex;
        let rtype = if is_delegation { Rtype::NS } else { node.rrset(Rtype::DNAME)?.rtype() };
        Some(Self { owner: node.owner.into(), rtype })
    }
}

/// Where a node lies relative to the cuts of its zone.
#[derive(Clone, Copy)]
pub(super) enum CutRelation<'a> {
    Authoritative,
    Delegation,
    Below(&'a Cut),
}

/// Follows the cuts along a walk in canonical order.
pub(super) struct Cuts<'a> {
    subject: Subject<'a>,
    current: Option<Cut>,
}

impl<'a> Cuts<'a> {
    pub(super) fn starting_at(subject: Subject<'a>, start: &Name) -> Self {
        Self { subject, current: start.parent().and_then(|parent| Cut::over(subject, parent)) }
    }

    pub(super) fn enter(&mut self, node: Node<'_>) -> CutRelation<'_> {
        let is_below = self.current.as_ref().is_some_and(|cut| node.owner.is_below(&cut.owner));
        if !is_below {
            self.current = Cut::at(self.subject, node);
        }
        match &self.current {
            Some(cut) if is_below => CutRelation::Below(cut),
            Some(cut) if cut.rtype == Rtype::NS => CutRelation::Delegation,
            _ => CutRelation::Authoritative,
        }
    }
}

impl CutRelation<'_> {
    /// Whether the zone is authoritative for a set of this type at the node (RFC 4035 §2.3).
    pub(super) fn owns(self, rtype: Rtype) -> bool {
        match self {
            Self::Authoritative => true,
            Self::Delegation => matches!(rtype, Rtype::NS | Rtype::DS | Rtype::NSEC | Rtype::RRSIG),
            Self::Below(_) => false,
        }
    }

    /// The types that an NSEC or NSEC3 for the node has to list, in ascending order.
    pub(super) fn types(self, node: Node<'_>) -> Vec<Rtype> {
        let sets = node.rrsets().filter(|set| set.key.subject != Rtype::NSEC3);
        let mut types: Vec<Rtype> =
            sets.filter(|set| self.owns(set.key.subject)).map(|set| set.rtype()).collect();
        types.sort_unstable();
        types.dedup();
        types
    }
}

/// Whether the node is only the owner of an NSEC3, which is no name of the zone (RFC 5155 §7.2.8).
pub(super) fn is_hashed(node: Node<'_>) -> bool {
    node.rrsets().all(|set| set.key.subject == Rtype::NSEC3)
}
