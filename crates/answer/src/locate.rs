//! Walks down from the apex to what decides a name's answer (RFC 1034 §4.3.2, step 3).

use arrayvec::ArrayVec;
use image::NodeRef;
use snapshot::Reader;
use wire::{Name, NameArray, Rtype};

#[derive(Clone, Copy)]
pub(crate) enum Found<'z> {
    Exact(NodeRef<'z>),
    Cut(NodeRef<'z>),
    Dname(NodeRef<'z>),
    Wildcard { encloser: NodeRef<'z>, wildcard: NodeRef<'z> },
    Missing { encloser: NodeRef<'z> },
}

/// `relative` is in lower case.
#[inline]
pub(crate) fn locate<'z>(
    zone: &Reader<'z>,
    apex: NodeRef<'z>,
    relative: &Name,
    qtype: Rtype,
) -> Found<'z> {
    let mut below: ArrayVec<&Name, { Name::MAX_LABELS }> = ArrayVec::new();
    below.extend(relative.ancestors().take_while(|name| !name.is_root()));
    let mut node = apex;
    while let Some(name) = below.pop() {
        if node.has_dname() {
            return Found::Dname(node);
        }
        let Some(child) = zone.find(name) else {
            let wildcard = name.parent().and_then(|parent| NameArray::child(b"*", parent).ok());
            return match wildcard.and_then(|wildcard| zone.find(&wildcard)) {
                Some(wildcard) => Found::Wildcard { encloser: node, wildcard },
                None => Found::Missing { encloser: node },
            };
        };
        node = child;
        // The DS is on the parent's side of its cut (RFC 4035 §3.1.4.1).
        if node.has_ns() && !(below.is_empty() && qtype == Rtype::DS) {
            return Found::Cut(node);
        }
    }
    Found::Exact(node)
}

/// The labels of `name` below `apex`, in lower case, if it is in the zone.
#[inline]
pub(crate) fn lookup_name(name: &Name, apex: &Name) -> Option<NameArray> {
    let mut relative = name.without(apex)?;
    relative.make_lowercase();
    Some(relative)
}
