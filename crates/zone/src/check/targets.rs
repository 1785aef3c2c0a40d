//! What a zone holds for a name that a record points at.

use wire::{Name, NameArray, Rtype};

use super::Subject;
use super::cuts::Cut;
use crate::{Node, NodeBuf, ZoneRead};

/// What a resolver finds when it asks for a name's address.
#[derive(Clone, Copy)]
pub(super) enum Target {
    Address,
    NoAddress,
    Alias(Rtype),
    /// It is referred to a child zone, and is given no glue for the name.
    Delegated,
}

impl Target {
    /// Why an NS, MX or SRV must not point at such a name, and what to do.
    pub(super) fn fault(self) -> Option<(&'static str, &'static str)> {
        match self {
            Self::Address | Self::Delegated => None,
            Self::NoAddress => {
                Some(("has no address", "add its A or AAAA records, or mend the name"))
            }
            Self::Alias(alias) => Some((
                if alias == Rtype::CNAME { "is a CNAME" } else { "lies below a DNAME" },
                "point at the name that has the addresses, not at an alias (RFC 2181 §10.3)",
            )),
        }
    }
}

/// What decides a zone's answers for a name (RFC 1034 §4.3.2).
pub enum Lookup {
    /// The name's own records, or a wildcard's.
    Records(NodeBuf),
    /// It exists, since names below it do.
    Empty,
    Missing,
    Delegated,
    /// With the node that has the DNAME.
    Redirected(NodeBuf),
}

/// `name` is within the zone.
pub fn look_up(zone: &dyn ZoneRead, name: &Name) -> Lookup {
    let subject = Subject::unplaced(&zone);
    match Cut::over(subject, name) {
        Some(cut) if cut.rtype == Rtype::NS => return Lookup::Delegated,
        Some(cut) if *cut.owner != *name => {
            return zone.node(&cut.owner).map_or(Lookup::Missing, Lookup::Redirected);
        }
        _ => {}
    }
    let wildcard = source_of_synthesis(subject, name);
    let source = wildcard.as_deref().unwrap_or(name);
    let without_node = || if exists(subject, source) { Lookup::Empty } else { Lookup::Missing };
    zone.node(source).map_or_else(without_node, Lookup::Records)
}

/// Whether a delegation or a DNAME above `name`, which is within the zone, hides it.
pub fn is_below_cut(zone: &dyn ZoneRead, name: &Name) -> bool {
    let parent = name.parent().filter(|_| name != zone.apex());
    parent.is_some_and(|parent| Cut::over(Subject::unplaced(&zone), parent).is_some())
}

/// Whether the zone answers NXDOMAIN for `name`, which is within it.
pub(super) fn is_missing(subject: Subject<'_>, name: &Name) -> bool {
    source_of_synthesis(subject, name).is_some_and(|wildcard| !exists(subject, &wildcard))
        && Cut::over(subject, name).is_none()
}

pub(super) fn resolve(subject: Subject<'_>, name: &Name) -> Target {
    let holds = |node: Node<'_>| {
        if node.has(Rtype::CNAME) {
            Target::Alias(Rtype::CNAME)
        } else if [Rtype::A, Rtype::AAAA, Rtype::ALIAS].iter().any(|&it| node.has(it)) {
            Target::Address
        } else {
            Target::NoAddress
        }
    };
    let at = |name: &Name| subject.zone.node(name).map_or(Target::NoAddress, |n| holds(n.view()));
    match (Cut::over(subject, name), at(name)) {
        (Some(cut), _) if cut.rtype == Rtype::DNAME && *cut.owner != *name => {
            Target::Alias(Rtype::DNAME)
        }
        (Some(cut), Target::NoAddress) if cut.rtype == Rtype::NS => Target::Delegated,
        (None, Target::NoAddress) => {
            source_of_synthesis(subject, name).map_or(Target::NoAddress, |source| at(&source))
        }
        (_, target) => target,
    }
}

/// The wildcard that would answer for `name`, if `name` does not exist (RFC 4592 §3.3.1).
fn source_of_synthesis(subject: Subject<'_>, name: &Name) -> Option<NameArray> {
    let mut ancestors = name.ancestors().take_while(|name| name.is_within(subject.apex));
    let encloser = ancestors.find(|name| exists(subject, name))?;
    NameArray::child(b"*", encloser).ok().filter(|_| encloser != name)
}

fn exists(subject: Subject<'_>, name: &Name) -> bool {
    subject.zone.nodes_from(name).next().is_some_and(|node| node.owner.is_within(name))
}
