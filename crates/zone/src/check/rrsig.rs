//! Warnings about signatures and keys that need no cryptography.

use budget::Error;
use wire::{NameBuf, Rrsig, Rtype, Serial};

use super::Subject;
use crate::{Finding, Findings, Node, SetKey, Span};

pub(super) fn check(
    subject: Subject<'_>,
    apex: Node<'_>,
    now: Serial,
    findings: &mut Findings,
) -> Result<(), Error> {
    check_times(subject, now, findings)?;
    // Where the algorithm stands in each type (RFC 4034 §2.1, §5.1).
    for (rtype, at) in [(Rtype::CDS, 2), (Rtype::CDNSKEY, 3)] {
        check_keys_for_parent(subject, apex, rtype, at, findings);
    }
    Ok(())
}

/// Signatures with one fault. They tend to have it all at once, so they make one warning.
#[derive(Default)]
struct TimeFault {
    count: u64,
    first: Option<(NameBuf, SetKey, Box<[u8]>)>,
}

fn check_times(subject: Subject<'_>, now: Serial, findings: &mut Findings) -> Result<(), Error> {
    let mut all: [TimeFault; 2] = Default::default();
    let check = |span: &Span, faults: &mut [TimeFault; 2]| {
        span.for_each(subject.zone, |node| {
            for set in node.rrsets().filter(|set| set.key.is_signatures) {
                for rdata in set.rdatas() {
                    let fault = match Rrsig::parse(rdata) {
                        Some(rrsig) if rrsig.expiration < now => &mut faults[0],
                        Some(rrsig) if rrsig.inception > now => &mut faults[1],
                        _ => continue,
                    };
                    fault.count += 1;
                    fault.first.get_or_insert_with(|| (node.owner.into(), set.key, rdata.into()));
                }
            }
        });
    };
    subject.for_each_span(check, |faults| {
        for (sum, part) in all.iter_mut().zip(std::mem::take(faults)) {
            (sum.count, sum.first) = (sum.count + part.count, sum.first.take().or(part.first));
        }
        Ok(())
    })?;
    for (TimeFault { count, first }, fault) in all.iter().zip(["has expired", "is not valid yet"]) {
        let Some((owner, key, rdata)) = first else { continue };
        let others = match count - 1 {
            0 => String::new(),
            others => format!(", like {others} more"),
        };
        findings.push(Finding::warning(
            subject.place(owner, *key, Some(rdata)),
            format!("the signature on the {} of `{owner}` {fault}{others}", key.subject),
            "validating resolvers will answer SERVFAIL; check the clock, and sign the zone again",
        ));
    }
    Ok(())
}

/// A parent that follows a CDS or CDNSKEY for which there is no key breaks the zone.
fn check_keys_for_parent(
    subject: Subject<'_>,
    apex: Node<'_>,
    rtype: Rtype,
    algorithm_at: usize,
    findings: &mut Findings,
) {
    let rdatas = |rtype| apex.rrset(rtype).into_iter().flat_map(|set| set.rdatas());
    let mut has_key = [false; 256];
    rdatas(Rtype::DNSKEY)
        .filter_map(|key| key.get(3))
        .for_each(|&a| has_key[usize::from(a)] = true);
    for rdata in rdatas(rtype) {
        // Algorithm 0 asks the parent to remove the DS (RFC 8078 §4).
        let is_missing = |algorithm: &&u8| **algorithm != 0 && !has_key[usize::from(**algorithm)];
        let Some(algorithm) = rdata.get(algorithm_at).filter(is_missing) else { continue };
        findings.warn(|| {
            Finding::warning(
                subject.place(apex.owner, SetKey::data(rtype), Some(rdata)),
                format!("the {rtype} has algorithm {algorithm}, which no DNSKEY has"),
                "a parent that followed it would break the zone (RFC 7344 §4.1); remove it",
            )
        });
    }
}
