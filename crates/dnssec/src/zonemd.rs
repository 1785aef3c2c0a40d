//! The digest of a whole zone (RFC 8976).

use std::cmp::Ordering;
use std::collections::{BTreeSet, HashMap};

use ring::digest::{self, Context, SHA384, SHA512};
use wire::{Name, Record, RecordRef, Rtype, Serial};
use zone::{Node, Span, ZoneRead};

use crate::walk::write_canonical_record;

const SIMPLE: u8 = 1;

/// The apex ZONEMD records of the unsigned `zone`, computed afresh for its SOA's serial: one for
/// each scheme and hash that the apex has and that is known. Without any, the zone is not read.
pub fn records(zone: &dyn ZoneRead) -> Vec<Record> {
    let Some(apex) = zone.node(zone.apex()) else { return Vec::new() };
    let apex = apex.view();
    let mut records = placeholders(apex);
    let Some(serial) = records.first().and_then(|_| zone.serial()) else { return Vec::new() };
    for record in &mut records {
        if let Some(kind) = Zonemd::parse(&record.rdata)
            && let Some(mut digester) = Digester::like(&kind, apex.owner, &[])
        {
            Span { start: apex.owner.into(), end: None }.for_each(zone, |node| digester.add(node));
            record.rdata = Zonemd { serial, digest: &digester.finish(), ..kind }.to_rdata().into();
        }
    }
    records
}

/// The same records as [`records`] gives, with serial and digest zeroed (RFC 8976 §3.1).
pub fn placeholders(apex: Node<'_>) -> Vec<Record> {
    let Some(set) = apex.rrset(Rtype::ZONEMD) else { return Vec::new() };
    let known = Zonemd::all_at(apex).filter(|zonemd| zonemd.algorithm().is_some());
    let rdatas: BTreeSet<_> = known.map(|zonemd| zonemd.placeholder()).collect();
    let (owner, rtype, ttl) = (apex.owner, Rtype::ZONEMD, set.ttl);
    rdatas.iter().map(|rdata| RecordRef { owner, rtype, ttl, rdata }.to_record()).collect()
}

/// The placeholder of a SHA-384 ZONEMD, with the TTL of the zone's SOA (RFC 8976 §3.1).
pub fn new_placeholder(soa: &Record) -> Record {
    let kind = Zonemd { serial: Serial(0), scheme: SIMPLE, hash: 1, digest: &[] };
    Record { rtype: Rtype::ZONEMD, rdata: kind.placeholder().into(), ..soa.clone() }
}

/// The data of a ZONEMD record.
pub(crate) struct Zonemd<'a> {
    pub(crate) serial: Serial,
    pub(crate) scheme: u8,
    pub(crate) hash: u8,
    pub(crate) digest: &'a [u8],
}

impl<'a> Zonemd<'a> {
    pub(crate) fn all_at(apex: Node<'a>) -> impl Iterator<Item = Self> {
        let rdatas = apex.rrset(Rtype::ZONEMD).into_iter().flat_map(|set| set.rdatas());
        rdatas.filter_map(Self::parse)
    }

    pub(crate) fn parse(rdata: &'a [u8]) -> Option<Self> {
        let (&serial, rest) = rdata.split_first_chunk()?;
        let (&[scheme, hash], digest) = rest.split_first_chunk()?;
        Some(Self { serial: Serial(u32::from_be_bytes(serial)), scheme, hash, digest })
    }

    /// The hash function, if the scheme and the hash number are known (RFC 8976 §5.2, §5.3).
    fn algorithm(&self) -> Option<&'static digest::Algorithm> {
        match (self.scheme, self.hash) {
            (SIMPLE, 1) => Some(&SHA384),
            (SIMPLE, 2) => Some(&SHA512),
            _ => None,
        }
    }

    /// The data of a record of this kind that is still to be computed (RFC 8976 §3.1).
    pub(crate) fn placeholder(&self) -> Vec<u8> {
        let len = self.algorithm().map_or(self.digest.len(), digest::Algorithm::output_len);
        Zonemd { serial: Serial(0), digest: &vec![0; len], ..*self }.to_rdata()
    }

    pub(crate) fn to_rdata(&self) -> Vec<u8> {
        [&self.serial.0.to_be_bytes()[..], &[self.scheme, self.hash], self.digest].concat()
    }
}

/// Takes a zone's nodes in canonical order.
pub(crate) struct Digester<'a> {
    apex: &'a Name,
    context: Context,
    buffer: Vec<u8>,
    /// Records that count with a TTL of their own, and not their set's.
    ttls: HashMap<(&'a Name, Rtype, &'a [u8]), u32>,
}

impl<'a> Digester<'a> {
    /// A digester of the kind that `record` asks for, if that is a known one.
    pub(crate) fn like(
        record: &Zonemd<'_>,
        apex: &'a Name,
        odd_ttls: &'a [Record],
    ) -> Option<Self> {
        // A record that was overruled twice came with the TTL that it lost first.
        let ttls = odd_ttls
            .iter()
            .rev()
            .map(|odd| ((&*odd.owner, odd.rtype, &*odd.rdata), odd.ttl))
            .collect();
        Some(Self { apex, context: Context::new(record.algorithm()?), buffer: Vec::new(), ttls })
    }

    /// RFC 8976 §3.3.1.
    pub(crate) fn add(&mut self, node: Node<'_>) {
        let sets = (node.rrsets())
            .filter(|set| set.key.subject != Rtype::ZONEMD || node.owner != self.apex);
        let owner = node.owner.to_lowercase();
        // A node keeps each signature beside its set; the digest wants all at their own type.
        for order in [Ordering::Less, Ordering::Equal, Ordering::Greater] {
            for set in sets.clone().filter(|set| set.rtype().cmp(&Rtype::RRSIG) == order) {
                for record in set.records(&owner) {
                    let ttl = *self
                        .ttls
                        .get(&(node.owner, record.rtype, record.rdata))
                        .unwrap_or(&set.ttl);
                    write_canonical_record(RecordRef { ttl, ..record }, &mut self.buffer);
                }
            }
        }
        self.context.update(&self.buffer);
        self.buffer.clear();
    }

    pub(crate) fn finish(self) -> Vec<u8> {
        self.context.finish().as_ref().into()
    }
}
