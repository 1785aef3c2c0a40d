//! Walks down from the apex to what decides a name's answer (RFC 1034 §4.3.2, step 3).

use arrayvec::ArrayVec;
use image::NodeRef;
use wire::{Name, NameArray, Rtype};

use crate::batch::{OpenZone, Top};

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
    zone: &OpenZone<'z>,
    relative: &Name,
    top: &Top<'z>,
    qtype: Rtype,
) -> Found<'z> {
    let len = relative.as_bytes().len();
    // The DS is on the parent's side of its cut (RFC 4035 §3.1.4.1).
    let is_cut = |node: &NodeRef<'_>| {
        node.has_ns() && !(qtype == Rtype::DS && node.relative.as_bytes().len() == len)
    };
    let missing = |encloser: NodeRef<'z>| match zone
        .wildcard_of(relative.ancestor_of_len(encloser.relative.as_bytes().len()))
    {
        Some(wildcard) => Found::Wildcard { encloser, wildcard },
        None => Found::Missing { encloser },
    };
    let mut node = match top {
        _ if zone.apex_node.has_dname() => zone.apex_node,
        Top::Unknown => zone.apex_node,
        Top::Node(node) if is_cut(node) => return Found::Cut(*node),
        Top::Node(node) => *node,
        Top::Missing(_) => return missing(zone.apex_node),
    };
    let end = len - node.relative.as_bytes().len();
    let mut starts: ArrayVec<u8, { Name::MAX_LABELS }> = ArrayVec::new();
    relative.label_starts().take_while(|&start| start < end).for_each(|it| starts.push(it as u8));
    while let Some(start) = starts.pop() {
        if node.has_dname() {
            return Found::Dname(node);
        }
        match zone.reader.find(relative.ancestor_of_len(len - usize::from(start))) {
            Some(child) if is_cut(&child) => return Found::Cut(child),
            Some(child) => node = child,
            None => return missing(node),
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
