//! Warnings that show only when the zones of one server are seen together.

use std::collections::{HashMap, HashSet};

use wire::{Name, Rtype, rdata};

use super::Subject;
use super::cuts::{Cut, Cuts, is_hashed};
use super::targets::{is_missing, resolve};
use crate::{Finding, Findings, Node, Rrset, ZoneRead};

/// One of a server's zones.
#[derive(Clone, Copy)]
pub struct KnownZone<'a> {
    pub apex: &'a Name,
    /// Absent if it is not at hand, as for a secondary without a file.
    pub content: Option<&'a dyn ZoneRead>,
    /// Whether it is served signed.
    pub is_signed: bool,
}

/// Tells whether a DS set surely matches no key of the zone.
type DsJudge<'a> = &'a (dyn Fn(KnownZone<'_>, Rrset<'_>) -> bool + Sync);

/// Gives the deepest zone that holds a name.
type ZoneFinder<'a> = &'a (dyn Fn(&Name) -> Option<KnownZone<'a>> + Sync);

/// All of a server's zones.
pub struct KnownZones<'a> {
    closest: ZoneFinder<'a>,
    /// For each zone, those below it with no other in between.
    children: HashMap<&'a Name, Vec<KnownZone<'a>>>,
    is_ds_wrong: DsJudge<'a>,
}

impl<'a> KnownZones<'a> {
    /// `below` has at least the zones that lie below those that will be checked.
    pub fn new(closest: ZoneFinder<'a>, below: &[KnownZone<'a>], is_ds_wrong: DsJudge<'a>) -> Self {
        let mut children = HashMap::<_, Vec<_>>::new();
        for zone in below {
            if let Some(parent) = zone.apex.parent().and_then(closest) {
                children.entry(parent.apex).or_default().push(*zone);
            }
        }
        children
            .values_mut()
            .for_each(|zones| zones.sort_unstable_by(|a, b| a.apex.canonical_cmp(b.apex)));
        Self { closest, children, is_ds_wrong }
    }
}

impl Subject<'_> {
    /// What is wrong between this zone and the others, as far as it is to be mended here.
    pub fn warnings_among(self, zones: &KnownZones<'_>) -> Findings {
        let mut findings = Findings::default();
        for &child in zones.children.get(self.apex).into_iter().flatten() {
            match Cut::over(self, child.apex) {
                None => check_undelegated(self, child, zones, &mut findings),
                Some(cut) if cut.rtype == Rtype::NS && *cut.owner == *child.apex => {
                    check_delegation(self, child, zones, &mut findings);
                }
                // The zone in between is another server's.
                Some(_) => {}
            }
        }
        let checked = self.check_spans(&mut findings, |span, findings| {
            let mut cuts = Cuts::starting_at(self, &span.start);
            span.for_each(self.zone, |node| {
                let relation = cuts.enter(node);
                let sets = node.rrsets().filter(|set| !set.key.is_signatures);
                for set in sets.filter(|set| relation.owns(set.rtype())) {
                    check_targets(self, node.owner, set, zones, findings);
                }
            });
        });
        checked.unwrap_or_else(|error| findings.push((&error).into()));
        findings
    }
}

fn check_undelegated(
    parent: Subject<'_>,
    child: KnownZone<'_>,
    zones: &KnownZones<'_>,
    findings: &mut Findings,
) {
    let (apex, name) = (parent.apex, child.apex);
    let consequence = match (zones.closest)(apex).is_some_and(|it| it.is_signed) {
        true => Some("validators reject its answers, since this zone proves that it is none"),
        false => child.is_signed.then_some("no DS can lead to its keys"),
    };
    if let Some(consequence) = consequence {
        findings.warn(|| {
            let message = format!("`{apex}` has no delegation to the zone `{name}`");
            let advice = format!("{consequence}; add its NS records here");
            Finding::warning(parent.place_of_set(apex, Rtype::SOA), message, advice)
        });
    }
    let mut nodes = parent.zone.nodes_from(name);
    while let Some(node) = nodes.next().filter(|node| node.owner.is_within(name)) {
        let is_data = |set: &Rrset<'_>| !set.key.is_signatures && set.rtype() != Rtype::NSEC;
        for set in node.rrsets().filter(is_data).filter(|_| !is_hashed(node)) {
            findings.warn(|| {
                let (owner, rtype) = (node.owner, set.rtype());
                let message =
                    format!("the {rtype} data of `{owner}` is hidden by the zone `{name}`");
                let advice = "no query reaches it; move it to that zone";
                Finding::warning(parent.place(owner, set.key, None), message, advice)
            });
        }
    }
}

fn check_delegation(
    parent: Subject<'_>,
    child: KnownZone<'_>,
    zones: &KnownZones<'_>,
    findings: &mut Findings,
) {
    let name = child.apex;
    let Some(cut) = parent.zone.node(name) else { return };
    if cut.view().rrset(Rtype::DS).is_some_and(|ds| (zones.is_ds_wrong)(child, ds)) {
        let (fault, advice) = match child.is_signed {
            true => ("matches none of that zone's keys", "put here what `zonecast ctl ds` prints"),
            false => ("is for a zone that is not signed", "sign that zone, or remove the DS"),
        };
        findings.warn(|| {
            let message = format!("the DS of `{name}` {fault}");
            let advice = format!("validators reject all of its answers; {advice}");
            Finding::warning(parent.place_of_set(name, Rtype::DS), message, advice)
        });
    }
    let Some(own) = child.content.and_then(|zone| zone.node(name)) else { return };
    let sides = [(cut.view(), own.view(), "the delegation"), (own.view(), cut.view(), "the zone")];
    for (one, other, side) in sides {
        let others = HashSet::<_>::from_iter(servers(other));
        for server in servers(one).filter(|server| !others.contains(server)) {
            findings.warn(|| {
                let message =
                    format!("the NS sets of `{name}` disagree: only {side} has `{server}`");
                let advice = "resolvers may use either; make them the same (RFC 1034 §4.2.2)";
                Finding::warning(parent.place_of_set(name, Rtype::NS), message, advice)
            });
        }
    }
}

fn servers(node: Node<'_>) -> impl Iterator<Item = &Name> {
    let rdatas = node.rrset(Rtype::NS).into_iter().flat_map(|set| set.rdatas());
    rdatas.flat_map(|data| rdata::names(Rtype::NS, data))
}

fn check_targets(
    subject: Subject<'_>,
    owner: &Name,
    set: Rrset<'_>,
    zones: &KnownZones<'_>,
    findings: &mut Findings,
) {
    let rtype = set.rtype();
    if !matches!(rtype, Rtype::CNAME | Rtype::MX | Rtype::NS | Rtype::SRV | Rtype::PTR) {
        return;
    }
    for data in set.rdatas() {
        // The root stands for "no such service" (RFC 2782, RFC 7505).
        let Some(name) = rdata::names(rtype, data).next().filter(|it| !it.is_root()) else {
            continue;
        };
        let home = (zones.closest)(name).filter(|it| it.apex != subject.apex);
        let Some(zone) = home.and_then(|it| it.content) else { continue };
        let home = Subject { zone, apex: zone.apex(), places: None, ..subject };
        let fault = match rtype {
            Rtype::CNAME | Rtype::PTR => is_missing(home, name)
                .then_some(("does not exist", "add it there, or mend the name")),
            _ => resolve(home, name).fault(),
        };
        if let Some((fault, advice)) = fault {
            findings.warn(|| {
                let message = format!(
                    "the {rtype} of `{owner}` points at `{name}`, which {fault} in the zone `{}`",
                    home.apex
                );
                Finding::warning(subject.place(owner, set.key, Some(data)), message, advice)
            });
        }
    }
}
