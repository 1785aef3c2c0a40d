//! The errors that keep a zone from being served.

use wire::nsec3::{MAX_ITERATIONS, Params};
use wire::{Name, Rtype};

use super::Subject;
use crate::{Finding, Findings, Node, Rrset, SetKey};

#[inline]
pub(super) fn check_node(subject: Subject<'_>, node: Node<'_>, findings: &mut Findings) {
    // A name within the zone that is as long as the apex is the apex.
    let is_apex = node.owner.as_bytes().len() == subject.apex.as_bytes().len();
    if is_apex {
        check_apex(subject, node, findings);
    }
    check_sets(subject, node, is_apex, findings);
}

pub(super) fn check_part(subject: Subject<'_>, node: Node<'_>, findings: &mut Findings) {
    check_sets(subject, node, node.owner == subject.apex, findings);
    for set in node.rrsets() {
        let advice = match set.rtype() {
            Rtype::ALIAS => "give the view its addresses",
            Rtype::RRSIG | Rtype::NSEC | Rtype::NSEC3 | Rtype::NSEC3PARAM | Rtype::ZONEMD => {
                "each view is signed and digested for itself; remove the record"
            }
            Rtype::DNSKEY | Rtype::CDS | Rtype::CDNSKEY if node.owner == subject.apex => {
                "every view has the zone's keys; remove the record"
            }
            Rtype::CNAME if node.owner == subject.apex => {
                "the apex has an SOA, so it can have no CNAME"
            }
            _ => continue,
        };
        findings.refuse(|| {
            let message = format!("a view's file cannot give `{} {}`", node.owner, set.rtype());
            Finding::error(subject.place(node.owner, set.key, None), message, advice)
        });
    }
}

#[inline(always)]
fn check_sets(subject: Subject<'_>, node: Node<'_>, is_apex: bool, findings: &mut Findings) {
    for set in node.rrsets().filter(|set| !set.key.is_signatures) {
        let mut refuse = |fault: &str, advice: &str| {
            findings.refuse(|| {
                let place = subject.place(node.owner, set.key, None);
                Finding::error(place, format!("`{}` has {fault}", node.owner), advice)
            });
        };
        match set.rtype() {
            rtype if set.body.len() > usize::from(u16::MAX) => refuse(
                &format!("more than 65,535 bytes of {rtype} data"),
                "no DNS message could hold the set; spread the records over more names",
            ),
            Rtype::SOA if !is_apex => refuse(
                "an SOA record, but is not the zone's apex",
                "give each zone a file of its own, and delegate to it with NS records",
            ),
            Rtype::SOA | Rtype::DNAME => check_single(subject, node, set, findings),
            Rtype::ALIAS if subject.is_strict => check_single(subject, node, set, findings),
            Rtype::CNAME => {
                check_single(subject, node, set, findings);
                check_cname_is_alone(subject, node, findings);
            }
            Rtype::NSEC3PARAM if is_apex => check_iterations(subject, node, set, findings),
            Rtype::DS | Rtype::NSEC3 | Rtype::NSEC3PARAM if subject.is_strict => {
                match misplacement(node.owner, set.rtype(), subject.apex) {
                    Some((fault, advice)) => refuse(fault, advice),
                    None if set.rtype() == Rtype::DS => {}
                    None => check_iterations(subject, node, set, findings),
                }
            }
            rtype if rtype.is_meta() => refuse(
                &format!("a record of type {rtype}"),
                "that type exists only in messages (RFC 6895 §3.1); remove the record",
            ),
            _ => {}
        }
    }
}

/// What `owner` has, and what to do, if no record of this type belongs there. Such a record does no
/// harm to lookups, so a file with it is refused, but a transfer is not.
#[inline]
pub fn misplacement(
    owner: &Name,
    rtype: Rtype,
    apex: &Name,
) -> Option<(&'static str, &'static str)> {
    match rtype {
        Rtype::DS if owner == apex => Some((
            "a DS record, but is the zone's apex",
            "the DS belongs in the parent zone (RFC 4035 §2.4); remove it here",
        )),
        Rtype::NSEC3 if !owner.labels().next().is_some_and(is_base32hex) => Some((
            "an NSEC3 record, but its first label is not a hash",
            "the label must be base32hex without padding (RFC 5155 §3); sign the zone again",
        )),
        _ => None,
    }
}

fn check_apex(subject: Subject<'_>, apex: Node<'_>, findings: &mut Findings) {
    let needs = [
        (Rtype::SOA, "a zone needs one SOA record at its apex (RFC 1035 §5.2)"),
        (Rtype::NS, "name the zone's servers, with a line such as `@ NS ns1.example.net.`"),
    ];
    // Lookups need no NS, and the API's clients make a zone first and name its servers later.
    let needs = needs.into_iter().filter(|(rtype, _)| subject.is_strict || *rtype == Rtype::SOA);
    for (rtype, advice) in needs.filter(|(rtype, _)| !apex.has(*rtype)) {
        let message = format!("the zone `{}` has no {rtype} record at its apex", subject.apex);
        findings.push(Finding::error(
            subject.place_of_set(apex.owner, Rtype::SOA),
            message,
            advice,
        ));
    }
}

fn check_single(subject: Subject<'_>, node: Node<'_>, set: Rrset<'_>, findings: &mut Findings) {
    let mut rdatas = set.rdatas();
    let (Some(one), Some(other)) = (rdatas.next(), rdatas.next()) else { return };
    findings.refuse(|| {
        let [one, other] =
            [one, other].map(|rdata| subject.place(node.owner, set.key, Some(rdata)));
        let message = format!("`{}` has more than one {} record", node.owner, set.rtype());
        let rule = match set.rtype() {
            Rtype::CNAME => "RFC 2181 §10.1",
            Rtype::DNAME => "RFC 6672 §2.4",
            Rtype::ALIAS => "a name follows one target",
            _ => "RFC 1035 §5.2",
        };
        Finding::error(one.max(other), message, format!("keep only one ({rule})"))
            .related_to("another", one.min(other))
    });
}

fn check_cname_is_alone(subject: Subject<'_>, node: Node<'_>, findings: &mut Findings) {
    let conflicts =
        |set: &Rrset<'_>| set.rtype() != Rtype::CNAME && !set.rtype().may_accompany_cname();
    let Some(other) = node.rrsets().find(conflicts) else { return };
    findings.refuse(|| {
        let message = format!("`{}` has both a CNAME and {} data", node.owner, other.rtype());
        let advice = "a name with a CNAME can hold nothing else (RFC 1034 §3.6.2)";
        let cname = subject.place(node.owner, SetKey::data(Rtype::CNAME), None);
        let other = subject.place(node.owner, other.key, None);
        if other > cname {
            Finding::error(other, message, advice).related_to("the CNAME", cname)
        } else {
            Finding::error(cname, message, advice).related_to("the other record", other)
        }
    });
}

fn check_iterations(subject: Subject<'_>, node: Node<'_>, set: Rrset<'_>, findings: &mut Findings) {
    for rdata in set.rdatas() {
        let iterations = Params::split(rdata).map_or(0, |(params, ..)| params.iterations);
        if iterations > MAX_ITERATIONS {
            findings.refuse(|| {
                let message = format!(
                    "the {} of `{}` asks for {iterations} iterations; the limit is {MAX_ITERATIONS}",
                    set.rtype(),
                    node.owner
                );
                let advice = "sign the zone again with 0 iterations (RFC 9276 §3.1)";
                Finding::error(subject.place(node.owner, set.key, Some(rdata)), message, advice)
            });
        }
    }
}

fn is_base32hex(label: &[u8]) -> bool {
    let is_digit = |byte: &u8| byte.is_ascii_digit() | (b'a'..=b'v').contains(&(byte | 0x20));
    // Without an early exit, this is done with vector instructions.
    label.iter().fold(true, |all, byte| all & is_digit(byte))
}
