//! Warnings about data that no query reaches, and about servers that no resolver finds.

use std::collections::HashMap;

use budget::Error;
use wire::{Name, NameBuf, Rtype, rdata};

use super::cuts::{Cut, CutRelation, Cuts, is_hashed};
use super::name_set::NameSet;
use super::targets::{Target, is_missing, resolve};
use super::{Subject, mail_policy, spelling};
use crate::{Finding, Findings, Node, Rrset, Span};

pub(super) fn check(subject: Subject<'_>, findings: &mut Findings) -> Result<(), Error> {
    let servers = NameSet::gather(subject, |start| {
        let mut cuts = Cuts::starting_at(subject, start);
        move |node: Node<'_>, add: &mut dyn FnMut(&Name)| {
            if !is_hashed(node) && cuts.enter(node).owns(Rtype::NS) {
                let servers = node.rrset(Rtype::NS).into_iter().flat_map(|set| set.rdatas());
                let servers = servers.flat_map(|data| rdata::names(Rtype::NS, data));
                servers.filter(|name| name.is_within(subject.apex)).for_each(add);
            }
        }
    })?;
    subject.check_spans(findings, |span, findings| {
        DelegationCheck { subject, findings, servers: &servers, targets: HashMap::new() }
            .over(span);
    })
}

struct DelegationCheck<'a> {
    subject: Subject<'a>,
    findings: &'a mut Findings,
    /// The names within the zone that NS records point at. Only their addresses are glue.
    servers: &'a NameSet,
    /// Many delegations share a few servers.
    targets: HashMap<NameBuf, Target>,
}

impl DelegationCheck<'_> {
    fn over(mut self, span: &Span) {
        let mut cuts = Cuts::starting_at(self.subject, &span.start);
        span.for_each(self.subject.zone, |node| {
            if !is_hashed(node) {
                self.visit(node, cuts.enter(node));
            }
        });
    }

    fn visit(&mut self, node: Node<'_>, relation: CutRelation<'_>) {
        let (subject, owner) = (self.subject, node.owner);
        for set in node.rrsets().filter(|set| !set.key.is_signatures) {
            match (set.rtype(), relation) {
                (rtype, _) if relation.owns(rtype) => {
                    self.check_set(owner, set, relation);
                    self.check_targets(owner, set, relation);
                    mail_policy::check(subject, owner, set, self.findings);
                }
                (
                    Rtype::A | Rtype::AAAA,
                    CutRelation::Delegation | CutRelation::Below(Cut { rtype: Rtype::NS, .. }),
                ) if self.servers.contains(owner) => {}
                (rtype, CutRelation::Below(cut)) => {
                    self.findings.warn(|| hidden(subject, owner, rtype, cut));
                }
                (rtype, _) => self.findings.warn(|| {
                    hidden(subject, owner, rtype, &Cut { owner: owner.into(), rtype: Rtype::NS })
                }),
            }
        }
    }

    fn check_set(&mut self, owner: &Name, set: Rrset<'_>, relation: CutRelation<'_>) {
        // The header, the question and an OPT; each record has a pointer and three fields more.
        let least_answer = 27 + owner.as_bytes().len() + set.body.len() + 10 * set.rdatas().count();
        let (fault, advice) = match (set.rtype(), relation) {
            (Rtype::DS, CutRelation::Authoritative) if owner != self.subject.apex => {
                ("stands at no delegation", "add the NS records, or remove it (RFC 4035 §2.4)")
            }
            (Rtype::NS | Rtype::DNAME, _) if owner.is_wildcard() => (
                "stands at a wildcard",
                "servers and resolvers disagree on what that means (RFC 4592 §4); list the names",
            ),
            // A set that is too large even without those is an error.
            _ if (set.body.len()..least_answer).contains(&usize::from(u16::MAX)) => (
                "is too large for a DNS message",
                "an answer holds at most 65,535 bytes, even over TCP; use more names",
            ),
            _ => return,
        };
        self.findings.warn(|| {
            let message = format!("the {} data of `{owner}` {fault}", set.rtype());
            Finding::warning(self.subject.place(owner, set.key, None), message, advice)
        });
    }

    fn check_targets(&mut self, owner: &Name, set: Rrset<'_>, relation: CutRelation<'_>) {
        let (subject, rtype) = (self.subject, set.rtype());
        if matches!(rtype, Rtype::PTR | Rtype::CNAME) {
            spelling::check_reverse(subject, owner, set, self.findings);
        }
        if !matches!(rtype, Rtype::NS | Rtype::MX | Rtype::SRV | Rtype::CNAME) {
            return;
        }
        for data in set.rdatas() {
            let Some(name) = rdata::names(rtype, data).next() else { continue };
            let misspelling = spelling::address_as_target(subject, owner, set, data, name)
                .or_else(|| spelling::url_or_mailbox_as_target(subject, owner, set, data, name));
            if let Some(warning) = misspelling {
                self.findings.push(warning);
                continue;
            }
            if rtype == Rtype::CNAME {
                self.check_alias(owner, set, name);
                continue;
            }
            // The root stands for "no such service" (RFC 2782, RFC 7505).
            if !name.is_within(subject.apex) || name.is_root() {
                continue;
            }
            let needs_glue = matches!(relation, CutRelation::Delegation) && name.is_within(owner);
            let target = *self.targets.entry(name.into()).or_insert_with(|| resolve(subject, name));
            let fault = match target {
                Target::Delegated if needs_glue => Some((
                    "has no glue",
                    "add its A or AAAA records here, or nobody can reach the child (RFC 9471 §2.1)",
                )),
                _ => target.fault(),
            };
            let Some((fault, advice)) = fault else { continue };
            self.findings.warn(|| {
                let message = format!("the {rtype} of `{owner}` points at `{name}`, which {fault}");
                Finding::warning(subject.place(owner, set.key, Some(data)), message, advice)
            });
        }
    }

    /// This also finds a forgotten final dot, whatever the target's top-level domain is.
    fn check_alias(&mut self, owner: &Name, set: Rrset<'_>, name: &Name) {
        let subject = self.subject;
        if name.is_within(subject.apex) && is_missing(subject, name) {
            self.findings.warn(|| {
                let message =
                    format!("the CNAME of `{owner}` points at `{name}`, which does not exist");
                let advice = "add that name; if another zone's was meant, end it with a dot";
                Finding::warning(subject.place(owner, set.key, None), message, advice)
            });
        }
    }
}

fn hidden(subject: Subject<'_>, owner: &Name, rtype: Rtype, cut: &Cut) -> Finding {
    let (what, advice) = match cut.rtype {
        Rtype::NS => ("the delegation", "no query reaches it; move it to the child zone"),
        _ => ("the DNAME", "no query reaches it (RFC 6672 §2.4); move it below the DNAME's target"),
    };
    let message = format!("the {rtype} data of `{owner}` is hidden by {what} at `{}`", cut.owner);
    Finding::warning(subject.place_of_set(owner, rtype), message, advice)
        .related_to(what, subject.place_of_set(&cut.owner, cut.rtype))
}
