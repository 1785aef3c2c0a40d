//! Whether the answers of two different servers say the same.

use std::collections::BTreeSet;

use server::local_query::Answer;
use wire::{Name, Record, Rrsig, Rtype, Serial, Soa};

pub(super) fn differ(old: &Answer, new: &Answer) -> bool {
    essentials(old) != essentials(new) || has_other_glue(old, new) || has_serial_fallen(old, new)
}

/// Whether the answer says nothing about a zone's data, as REFUSED and SERVFAIL do.
pub(super) fn is_failure(answer: &Answer) -> bool {
    !["NOERROR", "NXDOMAIN", "YXDOMAIN"].contains(&&*answer.rcode)
}

/// What two correct servers with the same zone agree on. Order and letter case are free, and so
/// are the additional section, but for glue, and the zone's NS set beside an answer.
fn essentials(answer: &Answer) -> impl PartialEq {
    let subject = |record: &Record| match Rrsig::parse(&record.rdata) {
        Some(signature) if record.rtype == Rtype::RRSIG => signature.covered,
        _ => record.rtype,
    };
    let is_optional = |record: &Record| answer.authoritative && subject(record) == Rtype::NS;
    let authority = answer.authority.iter().filter(|record| !is_optional(record));
    let records = BTreeSet::from_iter(answer.answer.iter().map(comparable));
    (&answer.rcode, answer.authoritative, records, BTreeSet::from_iter(authority.map(comparable)))
}

/// A referral must have the addresses of the servers below its zone cut (RFC 9471 §3.1). Other
/// addresses are optional, and so count only if both sides give them.
fn has_other_glue(old: &Answer, new: &Answer) -> bool {
    let mut servers = old.authority.iter().filter(|it| it.rtype == Rtype::NS && !old.authoritative);
    servers.any(|ns| {
        let Ok((server, _)) = Name::split(&ns.rdata) else { return false };
        [Rtype::A, Rtype::AAAA].into_iter().any(|rtype| {
            let [old, new] = [old, new].map(|answer| {
                let glue =
                    answer.additional.iter().filter(|it| it.rtype == rtype && *it.owner == *server);
                BTreeSet::from_iter(glue.map(comparable))
            });
            old != new && (server.is_within(&ns.owner) || !(old.is_empty() || new.is_empty()))
        })
    })
}

/// A record without its serial, or without its signature's times and bytes.
fn comparable(record: &Record) -> (Vec<u8>, Rtype, u32, Vec<u8>) {
    let rdata = wire::rdata::canonical(record.rtype, &record.rdata);
    let mut kept = Vec::new();
    match record.rtype {
        Rtype::SOA if let Some(soa) = Soa::parse(&rdata) => {
            kept.extend(Soa { serial: Serial(0), ..soa }.to_rdata());
        }
        Rtype::RRSIG if let Some(rrsig) = Rrsig::parse(&rdata) => {
            let (expiration, inception) = (Serial(0), Serial(0));
            Rrsig { expiration, inception, signature: &[], ..rrsig }.write(&mut kept);
        }
        _ => kept.extend(&*rdata),
    }
    (record.owner.to_lowercase().as_bytes().into(), record.rtype, record.ttl, kept)
}

/// A move may raise the serial, but secondaries would not follow a lower one.
fn has_serial_fallen(old: &Answer, new: &Answer) -> bool {
    let serial = |answer: &Answer| {
        let soa = answer.answer.iter().find(|record| record.rtype == Rtype::SOA)?;
        Soa::parse(&soa.rdata).map(|soa| soa.serial)
    };
    serial(old)
        .zip(serial(new))
        .is_some_and(|(old, new)| new.partial_cmp(&old).is_none_or(|it| it.is_lt()))
}
