//! Warnings about an NSEC3 chain that does not match its zone (RFC 5155 §7.1).

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use wire::nsec3::{Hash, OPT_OUT, Params};
use wire::{Name, NameArray, Rtype, bitmap};

use super::Subject;
use super::cuts::{CutRelation, Cuts, is_hashed};
use super::nsec::ADVICE;
use crate::{Finding, Findings, Node, Place, Span, active_nsec3_params, chain_link};

pub(super) fn check(subject: Subject<'_>, apex: Node<'_>, findings: &mut Findings) {
    let Some(params) = active_nsec3_params(apex) else {
        return check_without_chain(subject, apex, findings);
    };
    let at_params = subject.place_of_set(subject.apex, Rtype::NSEC3PARAM);
    let chain = Chain::gather(subject, params);
    if chain.links.is_empty() {
        return findings.push(broken(at_params, "no NSEC3 record matches the NSEC3PARAM"));
    }
    chain.check_order(findings);
    for part in subject.map_spans(|span| chain.check_names(span)) {
        findings.append(part);
    }
    for link in chain.links.iter().filter(|link| !link.is_matched.load(Relaxed)) {
        let fault = || format!("`{}` is the hash of no name in the zone", text(link.hash));
        findings.warn(|| broken(chain.place(link), &fault()));
    }
}

fn check_without_chain(subject: Subject<'_>, apex: Node<'_>, findings: &mut Findings) {
    if apex.signatures(Rtype::SOA).is_some() && !apex.has(Rtype::NSEC) {
        let message = "the zone is signed, but has neither an NSEC chain nor an NSEC3PARAM \
            that names a usable NSEC3 chain";
        let place = subject.place_of_set(subject.apex, Rtype::SOA);
        findings.push(Finding::warning(place, message, ADVICE));
    }
}

struct Chain<'a> {
    subject: Subject<'a>,
    params: Params<'a>,
    /// In the order of their hashes.
    links: Vec<HashedName>,
}

struct HashedName {
    hash: Hash,
    next: Hash,
    opts_out: bool,
    bitmap: Box<[u8]>,
    is_matched: AtomicBool,
}

impl<'a> Chain<'a> {
    fn gather(subject: Subject<'a>, params: Params<'a>) -> Self {
        let link = |node: Node<'_>| {
            let (hash, nsec3) = chain_link(node, subject.apex, params)?;
            let next = Hash(nsec3.next.try_into().ok()?);
            let (opts_out, bitmap) = (nsec3.flags & OPT_OUT != 0, nsec3.bitmap.into());
            Some(HashedName { hash, next, opts_out, bitmap, is_matched: false.into() })
        };
        let parts = subject.map_spans(|span| {
            let mut links = Vec::new();
            span.for_each(subject.zone, |node| links.extend(link(node)));
            links
        });
        Self { subject, params, links: parts.into_iter().flatten().collect() }
    }

    fn check_order(&self, findings: &mut Findings) {
        let pairs = self.links.iter().zip(self.links.iter().cycle().skip(1));
        for (link, successor) in pairs.filter(|(link, successor)| link.next != successor.hash) {
            findings.warn(|| {
                let [owner, next, successor] = [link.hash, link.next, successor.hash].map(text);
                let fault = format!("`{owner}` leads to `{next}`, but `{successor}` comes next");
                broken(self.place(link), &fault)
            });
        }
    }

    fn check_names(&self, span: &Span) -> Findings {
        let apex = self.subject.apex;
        let mut findings = Findings::default();
        let mut cuts = Cuts::starting_at(self.subject, &span.start);
        // The last name that was checked, and the last that needed an NSEC3: their ancestors are done.
        let [mut last, mut last_needed] = [apex, apex].map(NameArray::from);
        span.for_each(self.subject.zone, |node| {
            let relation = cuts.enter(node);
            if matches!(relation, CutRelation::Below(_)) || is_hashed(node) {
                return;
            }
            let is_needed = matches!(relation, CutRelation::Authoritative) || node.has(Rtype::DS);
            let done = if is_needed { &last_needed } else { &last };
            let above = node.owner.ancestors().skip(1).take_while(|name| !done.is_within(name));
            for name in std::iter::once(node.owner).chain(above) {
                match self.find(name) {
                    Ok(link) if name == node.owner => {
                        self.check_types(link, name, &relation.types(node), &mut findings);
                    }
                    Ok(_) => {}
                    Err(cover) if !is_needed && self.may_leave_out(name, cover) => {}
                    Err(_) => findings.warn(|| {
                        let rtype = relation.types(node)[0];
                        let place = self.subject.place_of_set(node.owner, rtype);
                        broken(place, &format!("`{name}` has no NSEC3"))
                    }),
                }
            }
            last = node.owner.into();
            if is_needed {
                last_needed = node.owner.into();
            }
        });
        findings
    }

    fn check_types(
        &self,
        link: &HashedName,
        name: &Name,
        types: &[Rtype],
        findings: &mut Findings,
    ) {
        if !bitmap::types(&link.bitmap).eq(types.iter().copied()) {
            let fault = || format!("the NSEC3 of `{name}` lists the wrong types");
            findings.warn(|| broken(self.place(link), &fault()));
        }
    }

    /// Only the first missing name on the way down needs an opt-out cover (RFC 5155 §7.2.7).
    fn may_leave_out(&self, name: &Name, cover: &HashedName) -> bool {
        cover.opts_out || name.parent().is_some_and(|parent| self.find(parent).is_err())
    }

    /// The link that matches `name`, which is then marked, or else the one that covers it.
    fn find(&self, name: &Name) -> Result<&HashedName, &HashedName> {
        let count = self.links.len();
        (self.links.binary_search_by_key(&self.params.hash(name), |link| link.hash))
            .map(|index| &self.links[index])
            .inspect(|link| link.is_matched.store(true, Relaxed))
            .map_err(|index| &self.links[(index + count - 1) % count])
    }

    fn place(&self, link: &HashedName) -> Place {
        let owner = NameArray::child(&link.hash.label(), self.subject.apex);
        owner.map_or(Place::NOWHERE, |owner| self.subject.place_of_set(&owner, Rtype::NSEC3))
    }
}

fn broken(place: Place, fault: &str) -> Finding {
    Finding::warning(place, format!("the NSEC3 chain is broken: {fault}"), ADVICE)
}

fn text(hash: Hash) -> String {
    String::from_utf8_lossy(&hash.label()).into()
}
