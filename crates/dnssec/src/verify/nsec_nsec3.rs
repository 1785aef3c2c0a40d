//! Checks that the NSEC or NSEC3 chain is closed, and lists just the zone's names and types.

use std::convert::Infallible;

use budget::Phase;
use wire::nsec3::{Hash, Nsec3, OPT_OUT, Params};
use wire::{Name, NameArray, Rtype, bitmap};
use zone::{Node, Nsec3Chain, SetKey, Span, ZoneRead};

use super::Report;
use crate::Denial;
use crate::walk::{NodeKind, between, data_sets, has_data, hashed_owner, next_visible, walk};

const NSEC: SetKey = SetKey::data(Rtype::NSEC);
const NSEC3: SetKey = SetKey::data(Rtype::NSEC3);

pub(super) fn check_whole(
    zone: &dyn ZoneRead,
    apex: Node<'_>,
    spans: &[Span],
    report: &mut Report<'_>,
) -> Denial {
    match zone::active_nsec3_params(apex) {
        Some(params) => return check_nsec3_chain(zone, params, spans, report),
        None if apex.has(Rtype::NSEC) => {
            report.in_parallel(spans, |report, span| check_nsec_span(zone, span, report));
        }
        None => report.error(apex.owner, SetKey::data(Rtype::SOA), || {
            format!("`{}` has neither an NSEC nor a usable NSEC3PARAM", apex.owner)
        }),
    }
    Denial::Nsec
}

fn check_nsec_span(zone: &dyn ZoneRead, span: &Span, report: &mut Report<'_>) {
    // The last name with an NSEC, and the name that this gives as next.
    let mut open: Option<(NameArray, NameArray)> = None;
    let Ok(()) = walk(zone, span, |node, kind| {
        if let Some((owner, claimed)) = open.take_if(|_| kind != NodeKind::Hidden) {
            check_next(&owner, &claimed, node.owner, report);
        }
        if let Some(claimed) = check_nsec(node, kind, report) {
            open = Some((node.owner.into(), claimed.into()));
        }
        Ok::<_, Infallible>(())
    });
    if let Some((owner, claimed)) = open {
        check_next(&owner, &claimed, &next_visible(zone, &owner), report);
    }
}

/// Checks that a name has the NSEC it should, and gives the next name that this claims.
pub(super) fn check_nsec<'a>(
    node: Node<'a>,
    kind: NodeKind,
    report: &mut Report<'_>,
) -> Option<&'a Name> {
    let owner = node.owner;
    let mut rdatas = node.rrset(Rtype::NSEC).into_iter().flat_map(|set| set.rdatas());
    let fault = match (kind, rdatas.next(), rdatas.next()) {
        (NodeKind::Hidden, None, _) => return None,
        (NodeKind::Hidden, Some(_), _) => "has an NSEC, but no data that the zone speaks for",
        (_, None, _) => "has no NSEC",
        (_, Some(_), Some(_)) => "has several NSEC records",
        (_, Some(rdata), None) => {
            let (next, listed) = Name::split(rdata).ok()?;
            check_types(node, kind, true, listed, report);
            return Some(next);
        }
    };
    report.error(owner, first_key(node), || format!("`{owner}` {fault}"));
    None
}

pub(super) fn check_next(owner: &Name, claimed: &Name, next: &Name, report: &mut Report<'_>) {
    if claimed != next {
        report.error(owner, NSEC, || {
            format!("the NSEC of `{owner}` points to `{claimed}`, but `{next}` is next")
        });
    }
}

/// The fields of one NSEC3 record that the checks need.
pub(super) struct Nsec3Fields {
    pub(super) hash: Hash,
    pub(super) next: Hash,
    pub(super) opts_out: bool,
    pub(super) bitmap: Box<[u8]>,
}

impl Nsec3Fields {
    pub(super) fn at(node: Node<'_>, apex: &Name, params: Params<'_>) -> Option<Self> {
        let (hash, nsec3) = zone::chain_link(node, apex, params).filter(|it| counts(&it.1))?;
        let next = Hash(nsec3.next.try_into().ok()?);
        Some(Self { hash, next, opts_out: nsec3.flags == OPT_OUT, bitmap: nsec3.bitmap.into() })
    }

    pub(super) fn check_next(&self, next: Option<Hash>, apex: &Name, report: &mut Report<'_>) {
        if Some(self.next) != next {
            report_wrong_next(self.hash, self.next, apex, report);
        }
    }
}

/// Validators ignore a record with any other flag than opt-out (RFC 5155 §8.2).
fn counts(nsec3: &Nsec3<'_>) -> bool {
    nsec3.flags <= OPT_OUT
}

fn report_wrong_next(hash: Hash, next: Hash, apex: &Name, report: &mut Report<'_>) {
    let (owner, claimed) = (hashed_owner(hash, apex), hashed_owner(next, apex));
    report.error(&owner, NSEC3, || {
        format!("the NSEC3 `{}` points to `{}`, which is not the next link", &*owner, &*claimed)
    });
}

/// Lookups in an NSEC3 chain.
pub(super) trait Chain {
    /// The bitmap of the link for `name`, which thereby is accounted for.
    fn claim(&self, name: &Name) -> Option<Box<[u8]>>;

    fn lists(&self, name: &Name) -> bool;

    fn is_opted_out(&self, name: &Name) -> bool;
}

/// Checks the link of a name that exists: `node` is empty for an empty non-terminal.
/// Without `is_needed`, the name may be left to an opt-out span (RFC 5155 §7.1).
pub(super) fn check_nsec3(
    chain: &impl Chain,
    node: Node<'_>,
    kind: NodeKind,
    is_needed: bool,
    report: &mut Report<'_>,
) {
    let owner = node.owner;
    let has_listed_parent = || owner.parent().is_some_and(|parent| chain.lists(parent));
    let fault = match chain.claim(owner) {
        Some(listed) => return check_types(node, kind, false, &listed, report),
        None if is_needed => "has no NSEC3",
        // Only the name next to the closest provable encloser must lie in such a span.
        None if !chain.is_opted_out(owner) && has_listed_parent() => {
            "has no NSEC3, and lies in no opt-out span"
        }
        None => return,
    };
    report.error(owner, first_key(node), || format!("`{owner}` {fault}"));
}

struct WholeChain<'a> {
    params: Params<'a>,
    links: Nsec3Chain,
}

impl Chain for WholeChain<'_> {
    fn claim(&self, name: &Name) -> Option<Box<[u8]>> {
        Some(self.links.bitmap(self.links.claim(self.params.hash(name)).ok()?).into())
    }

    fn lists(&self, name: &Name) -> bool {
        self.links.find(self.params.hash(name)).is_ok()
    }

    fn is_opted_out(&self, name: &Name) -> bool {
        matches!(self.links.find(self.params.hash(name)), Err(Some(cover)) if cover.flags == OPT_OUT)
    }
}

fn check_nsec3_chain(
    zone: &dyn ZoneRead,
    params: Params<'_>,
    spans: &[Span],
    report: &mut Report<'_>,
) -> Denial {
    let apex = zone.apex();
    let chain =
        match Nsec3Chain::gather(zone, params, counts, (report.verifier.build, Phase::Verifying)) {
            Ok(links) => WholeChain { params, links },
            Err(error) => {
                report.give_up(&error);
                return Denial::Nsec3;
            }
        };
    report.in_parallel(spans, |report, span| {
        // The last name, and the last that needs a link. The names above them are checked.
        let mut last = [None::<NameArray>, None];
        let Ok(()) = walk(zone, span, |node, kind| {
            if kind != NodeKind::Hidden {
                let is_needed = kind.is_secure(node);
                check_nsec3(&chain, node, kind, is_needed, report);
                let last = &mut last[usize::from(is_needed)];
                let is_new = |name: &&Name| last.as_ref().is_none_or(|last| !last.is_within(name));
                for above in between(node.owner, apex).take_while(is_new) {
                    if !zone.node(above).is_some_and(|node| has_data(node.view())) {
                        check_nsec3(
                            &chain,
                            Node::empty(above),
                            NodeKind::Hidden,
                            is_needed,
                            report,
                        );
                    }
                }
                *last = Some(node.owner.into());
            }
            Ok::<_, Infallible>(())
        });
    });
    for (link, _) in chain.links.breaks() {
        report_wrong_next(link.hash, link.next, apex, report);
    }
    for link in chain.links.unclaimed() {
        let owner = hashed_owner(link.hash, apex);
        let message = || format!("the NSEC3 `{}` matches no name of the zone", &*owner);
        report.error(&owner, NSEC3, message);
    }
    if chain.links.links().iter().any(|link| link.flags == OPT_OUT) {
        Denial::Nsec3OptOut
    } else {
        Denial::Nsec3
    }
}

fn check_types(
    node: Node<'_>,
    kind: NodeKind,
    is_nsec: bool,
    listed: &[u8],
    report: &mut Report<'_>,
) {
    let mut held = Vec::new();
    kind.write_bitmap(node, is_nsec, &mut held);
    // A zone on its way from NSEC to NSEC3 may list the NSEC records that it still has.
    let types = |types| bitmap::types(types).filter(|&rtype| is_nsec || rtype != Rtype::NSEC);
    if held != listed && !types(&held).eq(types(listed)) {
        let text =
            |bitmap| types(bitmap).map(|rtype| rtype.to_string()).collect::<Vec<_>>().join(" ");
        let (owner, kind) = (node.owner, if is_nsec { "NSEC" } else { "NSEC3" });
        report.error(owner, first_key(node), || {
            format!(
                "the {kind} of `{owner}` lists ({}), but the name has ({})",
                text(listed),
                text(&held)
            )
        });
    }
}

fn first_key(node: Node<'_>) -> SetKey {
    data_sets(node).next().map_or(NSEC, |set| set.key)
}
