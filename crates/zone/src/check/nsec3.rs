//! Warnings about an NSEC3 chain that does not match its zone (RFC 5155 §7.1).

use budget::{Error, Phase};
use wire::nsec3::{Hash, OPT_OUT, Params};
use wire::{Name, NameArray, Rtype, bitmap};

use super::Subject;
use super::cuts::{CutRelation, Cuts, is_hashed};
use super::nsec::ADVICE;
use crate::{Finding, Findings, Link, Node, Nsec3Chain, Place, Span, active_nsec3_params};

pub(super) fn check(
    subject: Subject<'_>,
    apex: Node<'_>,
    findings: &mut Findings,
) -> Result<(), Error> {
    let Some(params) = active_nsec3_params(apex) else {
        check_without_chain(subject, apex, findings);
        return Ok(());
    };
    let links =
        Nsec3Chain::gather(subject.zone, params, |_| true, (subject.build, Phase::Checking))?;
    if links.links().is_empty() {
        let place = subject.place_of_set(subject.apex, Rtype::NSEC3PARAM);
        findings.push(broken(place, "no NSEC3 record matches the NSEC3PARAM"));
        return Ok(());
    }
    let chain = Chain { subject, params, links };
    chain.check_order(findings);
    subject.check_spans(findings, |span, findings| chain.check_names(span, findings))?;
    for link in chain.links.unclaimed() {
        let fault = || format!("`{}` is the hash of no name in the zone", text(link.hash));
        findings.warn(|| broken(chain.place(link), &fault()));
    }
    Ok(())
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
    links: Nsec3Chain,
}

impl Chain<'_> {
    fn check_order(&self, findings: &mut Findings) {
        for (link, successor) in self.links.breaks() {
            findings.warn(|| {
                let [owner, next, successor] = [link.hash, link.next, successor.hash].map(text);
                let fault = format!("`{owner}` leads to `{next}`, but `{successor}` comes next");
                broken(self.place(link), &fault)
            });
        }
    }

    fn check_names(&self, span: &Span, findings: &mut Findings) {
        let apex = self.subject.apex;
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
                        self.check_types(link, name, &relation.types(node), findings);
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
    }

    fn check_types(&self, link: &Link, name: &Name, types: &[Rtype], findings: &mut Findings) {
        if !bitmap::types(self.links.bitmap(link)).eq(types.iter().copied()) {
            let fault = || format!("the NSEC3 of `{name}` lists the wrong types");
            findings.warn(|| broken(self.place(link), &fault()));
        }
    }

    /// Only the first missing name on the way down needs an opt-out cover (RFC 5155 §7.2.7).
    fn may_leave_out(&self, name: &Name, cover: Option<&Link>) -> bool {
        cover.is_some_and(|cover| cover.flags & OPT_OUT != 0)
            || name.parent().is_some_and(|parent| self.find(parent).is_err())
    }

    /// The link that matches `name`, which is then marked, or else the one that covers it.
    fn find(&self, name: &Name) -> Result<&Link, Option<&Link>> {
        self.links.claim(self.params.hash(name))
    }

    fn place(&self, link: &Link) -> Place {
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
