//! Lists of queries in wire form, each with the rcode that it must get.

use fastrand::Rng;
use wire::Rtype;

use crate::harness::Harness;
use crate::workload::{TLD, Workload};

/// More than any cache of the processor holds the answers to.
pub(crate) const DISTINCT: usize = 500_000;

pub(crate) const NOERROR: u8 = 0;
pub(crate) const NXDOMAIN: u8 = 3;

const CLIENT_COOKIE: [u8; 12] = *b"\0\x0a\0\x08a cookie";

#[derive(Default)]
pub(crate) struct Queries {
    bytes: Vec<u8>,
    /// Where each query starts and ends, and its rcode.
    entries: Vec<(usize, usize, u8)>,
}

impl Queries {
    /// Referrals, or for hosting a mix of its five usual questions.
    pub(crate) fn hits(harness: &Harness, workload: &Workload) -> Self {
        let (mut queries, count) = (Self::default(), harness.scaled(DISTINCT));
        if workload.is_hosting() {
            let kinds = [
                ("", Rtype::A, NOERROR),
                ("", Rtype::AAAA, NOERROR),
                ("", Rtype::MX, NOERROR),
                ("www.", Rtype::A, NOERROR),
                ("nx.", Rtype::A, NXDOMAIN),
            ];
            let mut all: Vec<_> =
                workload.labels.iter().flat_map(|label| kinds.map(|kind| (label, kind))).collect();
            Rng::with_seed(2).shuffle(&mut all);
            for (label, (host, rtype, rcode)) in all.into_iter().take(count) {
                queries.push(&encode(&format!("{host}{label}.example"), rtype, false), rcode);
            }
            return queries;
        }
        Self::referrals(harness, &workload.labels, workload.is_signed())
    }

    pub(crate) fn referrals(harness: &Harness, labels: &[String], is_signed: bool) -> Self {
        let mut queries = Self::default();
        for (index, label) in labels.iter().cycle().take(harness.scaled(DISTINCT)).enumerate() {
            let name = match index / labels.len() {
                0 => format!("www.{label}.{TLD}"),
                round => format!("w{round}.{label}.{TLD}"),
            };
            queries.push(&encode(&name, Rtype::A, is_signed), NOERROR);
        }
        queries
    }

    pub(crate) fn misses(harness: &Harness) -> Self {
        Self::random_names(harness.scaled(DISTINCT), NXDOMAIN)
    }

    /// Names that do not exist and never repeat, with DO. Compact denial calls them NOERROR.
    pub(crate) fn random_names(count: usize, rcode: u8) -> Self {
        let mut queries = Self::default();
        for index in 0..count as u64 {
            // Multiplying by an odd number permutes the 48-bit numbers.
            let number = index.wrapping_mul(0x9e37_79b9_7f4b) & ((1 << 48) - 1);
            queries.push(&encode(&format!("x{number:012x}.{TLD}"), Rtype::A, true), rcode);
        }
        queries
    }

    pub(crate) fn one(name: &str, rtype: Rtype) -> Self {
        let mut queries = Self::default();
        queries.push(&encode(name, rtype, false), NOERROR);
        queries
    }

    /// With a client cookie alone, which makes the server compute one and does not exempt from RRL.
    pub(crate) fn with_cookies(&self) -> Self {
        let mut queries = Self::default();
        for (query, rcode) in (0..self.len()).map(|index| self.get(index)) {
            let options_len = (CLIENT_COOKIE.len() as u16).to_be_bytes();
            queries
                .push(&[&query[..query.len() - 2], &options_len, &CLIENT_COOKIE].concat(), rcode);
        }
        queries
    }

    pub(crate) fn expecting_noerror(&self) -> Self {
        let entries = self.entries.iter().map(|&(start, end, _)| (start, end, NOERROR)).collect();
        Self { bytes: self.bytes.clone(), entries }
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    /// A query and its rcode. The list repeats without end.
    pub(crate) fn get(&self, index: usize) -> (&[u8], u8) {
        let (start, end, rcode) = self.entries[index % self.len()];
        (&self.bytes[start..end], rcode)
    }

    fn push(&mut self, query: &[u8], rcode: u8) {
        self.entries.push((self.bytes.len(), self.bytes.len() + query.len(), rcode));
        self.bytes.extend(query);
    }
}

/// A query with ID 0 that offers 1232 bytes. `name` has plain labels and no final dot.
pub(crate) fn encode(name: &str, rtype: Rtype, dnssec: bool) -> Vec<u8> {
    let mut query = vec![0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 1];
    for label in name.split('.').chain([""]) {
        query.push(label.len() as u8);
        query.extend(label.bytes());
    }
    query.extend(rtype.0.to_be_bytes());
    query.extend([0, 1]);
    query.extend([0, 0, 41, 0x04, 0xd0, 0, 0, if dnssec { 0x80 } else { 0 }, 0, 0, 0]);
    query
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use hickory_proto::op::Message;
    use hickory_proto::rr::rdata::opt::EdnsCode;

    use super::*;

    #[test]
    fn random_names_are_distinct_and_well_formed() {
        let queries = Queries::random_names(1000, NXDOMAIN).with_cookies();
        let mut names = HashSet::new();
        for index in 0..queries.len() {
            let message = Message::from_vec(queries.get(index).0).unwrap();
            let edns = message.edns.unwrap();
            assert!(
                edns.flags().dnssec_ok
                    && edns.max_payload() == 1232
                    && edns.option(EdnsCode::Cookie).is_some()
            );
            assert!(names.insert(message.queries[0].name.clone()));
        }
    }
}
