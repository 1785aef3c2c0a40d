//! What signer and verifier both need to know of a name: whether the zone is authoritative for
//! it, and what must be signed and listed there.

use rayon::prelude::*;
use wire::nsec3::Hash;
use wire::{Name, NameArray, RecordRef, Rtype, bitmap, rdata};
use zone::{Node, NodeBuf, Rrset, Span, ZoneRead};

/// Whether a name is above, at or below a zone cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NodeKind {
    Authoritative,
    /// Only its DS and NSEC are the zone's own (RFC 4035 §2.2).
    Delegation,
    /// Below a delegation or a DNAME, or without data: nothing is signed, and no chain lists it.
    Hidden,
}

impl NodeKind {
    /// Finds the kind of any one node, by looking at its ancestors.
    pub(crate) fn of(node: Node<'_>, apex: &Name, find: impl Fn(&Name) -> Option<NodeBuf>) -> Self {
        Cuts::above(node.owner, apex, find).kind(node)
    }

    pub(crate) fn signs(self, rtype: Rtype) -> bool {
        match self {
            _ if rtype == Rtype::NSEC3 => true,
            Self::Authoritative => true,
            Self::Delegation => matches!(rtype, Rtype::DS | Rtype::NSEC),
            Self::Hidden => false,
        }
    }

    /// Whether an NSEC3 chain with opt-out must list the name (RFC 5155 §7.1).
    pub(crate) fn is_secure(self, node: Node<'_>) -> bool {
        self == Self::Authoritative || (self == Self::Delegation && node.has(Rtype::DS))
    }

    /// Appends the type bitmap of the name's NSEC, or else of its NSEC3.
    pub(crate) fn write_bitmap(self, node: Node<'_>, is_nsec: bool, out: &mut Vec<u8>) {
        let types = (data_sets(node).map(|set| set.rtype()))
            .filter(|&rtype| self.signs(rtype) || rtype == Rtype::NS);
        let made: &[Rtype] = match is_nsec {
            true => &[Rtype::RRSIG, Rtype::NSEC],
            false if self.is_secure(node) => &[Rtype::RRSIG],
            false => &[],
        };
        let (low, high) = (types.clone(), types);
        let low = low.filter(|&rtype| rtype < Rtype::RRSIG);
        bitmap::write(
            low.chain(made.iter().copied()).chain(high.filter(|&rtype| rtype > Rtype::NSEC)),
            out,
        );
    }
}

/// Tells the kind of nodes that come in canonical order.
pub(crate) struct Cuts<'a> {
    apex: &'a Name,
    hiding: Option<NameArray>,
}

impl<'a> Cuts<'a> {
    /// Prepares for the nodes at and after `start`.
    pub(crate) fn above(
        start: &Name,
        apex: &'a Name,
        find: impl Fn(&Name) -> Option<NodeBuf>,
    ) -> Self {
        let ancestors = start.ancestors().skip(1).take_while(|name| name.is_within(apex));
        let hides = |name: &&Name| find(name).is_some_and(|node| hides_below(node.view(), apex));
        Self { apex, hiding: ancestors.filter(hides).last().map(NameArray::from) }
    }

    #[inline]
    pub(crate) fn kind(&mut self, node: Node<'_>) -> NodeKind {
        let is_hidden = self.hiding.as_ref().is_some_and(|cut| node.owner.is_below(cut));
        if is_hidden || !has_data(node) {
            return NodeKind::Hidden;
        }
        self.hiding = hides_below(node, self.apex).then(|| node.owner.into());
        match node.has(Rtype::NS) && node.owner != self.apex {
            true => NodeKind::Delegation,
            false => NodeKind::Authoritative,
        }
    }
}

/// Visits every node of `span`, with its kind.
pub(crate) fn walk<E>(
    zone: &dyn ZoneRead,
    span: &Span,
    mut visit: impl FnMut(Node<'_>, NodeKind) -> Result<(), E>,
) -> Result<(), E> {
    let mut cuts = Cuts::above(&span.start, zone.apex(), |name| zone.node(name));
    let mut outcome = Ok(());
    span.for_each(zone, |node| {
        if outcome.is_ok() {
            outcome = visit(node, cuts.kind(node));
        }
    });
    outcome
}

/// The name that follows `name` in an NSEC chain.
pub(crate) fn next_visible(zone: &dyn ZoneRead, name: &Name) -> NameArray {
    let mut cuts = Cuts::above(name, zone.apex(), |name| zone.node(name));
    let mut nodes = zone.nodes_from(name);
    while let Some(node) = nodes.next() {
        if cuts.kind(node) != NodeKind::Hidden && node.owner != name {
            return node.owner.into();
        }
    }
    zone.apex().into()
}

/// The first result of `find` among the nodes below `name`.
pub(crate) fn find_below<T>(
    zone: &dyn ZoneRead,
    name: &Name,
    mut find: impl FnMut(Node<'_>) -> Option<T>,
) -> Option<T> {
    let mut nodes = zone.nodes_from(name);
    loop {
        let node = nodes.next().filter(|node| node.owner.is_within(name))?;
        if let Some(found) = (node.owner != name).then(|| find(node)).flatten() {
            return Some(found);
        }
    }
}

/// The names between `name` and the apex, nearest first.
pub(crate) fn between<'a>(name: &'a Name, apex: &Name) -> impl Iterator<Item = &'a Name> + use<'a> {
    let apex_len = apex.as_bytes().len();
    name.ancestors().skip(1).take_while(move |above| above.as_bytes().len() > apex_len)
}

#[inline]
pub(crate) fn hides_below(node: Node<'_>, apex: &Name) -> bool {
    (node.has(Rtype::NS) && node.owner != apex) || node.has(Rtype::DNAME)
}

/// The sets of a node without signatures and denial records.
#[inline]
pub(crate) fn data_sets(node: Node<'_>) -> impl Iterator<Item = Rrset<'_>> + Clone {
    node.rrsets().filter(|set| !is_proof(set.rtype()))
}

#[inline]
pub(crate) fn has_data(node: Node<'_>) -> bool {
    data_sets(node).next().is_some()
}

#[inline]
pub(crate) fn is_proof(rtype: Rtype) -> bool {
    matches!(rtype, Rtype::RRSIG | Rtype::NSEC | Rtype::NSEC3)
}

/// The owner of an NSEC3 record. An apex that leaves no room for one is given back.
pub(crate) fn hashed_owner(hash: Hash, apex: &Name) -> NameArray {
    NameArray::child(&hash.label(), apex).unwrap_or_else(|_| apex.into())
}

/// The labels field of a signature at `owner` (RFC 4034 §3.1.3).
pub(crate) fn signed_labels(owner: &Name) -> u8 {
    (owner.label_count() - usize::from(owner.is_wildcard())) as u8
}

/// Appends a set as signatures and digests cover it (RFC 4034 §6.2).
#[inline]
pub(crate) fn write_canonical(owner: &Name, set: Rrset<'_>, out: &mut Vec<u8>) {
    set.records(&owner.to_lowercase()).for_each(|record| write_canonical_record(record, out));
}

/// The owner must be in lower case.
#[inline]
pub(crate) fn write_canonical_record(record: RecordRef<'_>, out: &mut Vec<u8>) {
    out.extend_from_slice(record.owner.as_bytes());
    out.extend(record.rtype.0.to_be_bytes());
    out.extend([0, 1]);
    out.extend(record.ttl.to_be_bytes());
    out.extend((record.rdata.len() as u16).to_be_bytes());
    out.extend_from_slice(&rdata::canonical(record.rtype, record.rdata));
}

/// Hands `items` out one at a time to all threads, and gives what each thread has gathered.
/// A single item stays on this thread, so that a small zone never waits for a large one.
pub(crate) fn fold_in_parallel<T: Send, S: Send, E: Send>(
    items: impl ExactSizeIterator<Item = T> + Send,
    start: impl Fn() -> S + Sync + Send,
    work: impl Fn(&mut S, T) -> Result<(), E> + Sync + Send,
) -> Result<Vec<S>, E> {
    let step = |mut state, item| work(&mut state, item).map(|()| state);
    if items.len() <= 1 {
        return items.map(|item| step(start(), item)).collect();
    }
    items.par_bridge().try_fold(start, step).collect()
}
