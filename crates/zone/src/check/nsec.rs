//! Warnings about an NSEC chain that does not match its zone (RFC 4035 §2.3).

use wire::{Name, NameArray, Rtype, bitmap};

use super::Subject;
use super::cuts::{CutRelation, Cuts, is_hashed};
use crate::{Finding, Findings, Node, active_nsec3_params};

pub(super) const ADVICE: &str =
    "validating resolvers will reject some negative answers; sign the zone again";

pub(super) fn check(subject: Subject<'_>, apex: Node<'_>, findings: &mut Findings) {
    if !apex.has(Rtype::NSEC) || active_nsec3_params(apex).is_some() {
        return;
    }
    let mut warn = |owner: &Name, rtype: Rtype, fault: &dyn Fn() -> String| {
        findings.warn(|| {
            let message = format!("the NSEC chain is broken: {}", fault());
            Finding::warning(subject.place_of_set(owner, rtype), message, ADVICE)
        });
    };
    // The owner and the next name of the last NSEC.
    let mut last: Option<(NameArray, NameArray)> = None;
    let mut cuts = Cuts::starting_at(subject, subject.apex);
    let mut nodes = subject.zone.nodes();
    while let Some(node) = nodes.next() {
        let relation = cuts.enter(node);
        if matches!(relation, CutRelation::Below(_)) || is_hashed(node) {
            continue;
        }
        let owner = node.owner;
        let types = relation.types(node);
        let nsec = node.rrset(Rtype::NSEC).and_then(|set| Name::split(set.first()?).ok());
        let Some((next, listed)) = nsec else {
            warn(owner, types[0], &|| format!("`{owner}` has no NSEC"));
            continue;
        };
        if !bitmap::types(listed).eq(types) {
            warn(owner, Rtype::NSEC, &|| format!("the NSEC of `{owner}` lists the wrong types"));
        }
        if let Some((before, next)) = last.filter(|(_, next)| **next != *owner) {
            warn(&before, Rtype::NSEC, &|| describe_wrong_next(&before, &next, owner));
        }
        last = Some((owner.into(), next.into()));
    }
    if let Some((before, next)) = last.filter(|(_, next)| **next != *subject.apex) {
        warn(&before, Rtype::NSEC, &|| describe_wrong_next(&before, &next, subject.apex));
    }
}

fn describe_wrong_next(owner: &Name, next: &Name, successor: &Name) -> String {
    format!("`{owner}` leads to `{next}`, but `{successor}` comes next")
}
