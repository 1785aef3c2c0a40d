//! A TLD too large for a file: each delegation follows from its number and its version alone.

use std::io::{self, Write};
use std::net::Ipv4Addr;

use anyhow::Result;
use data_encoding::HEXUPPER;
use fastrand::Rng;
use hickory_proto::rr::rdata::{A, NS, NULL};
use hickory_proto::rr::{Name, RData, Record, RecordType};

use crate::workload::{self, APEX_TEXT, CONSONANTS, Servers, TLD, VOWELS};

/// So many syllables tell all numbers apart. Up to three more follow.
const DISTINCT_SYLLABLES: usize = 5;
/// For so many delegations there is one name that only a change can register.
const NAMES_PER_SPARE: u32 = 20;
const SHARE_OF_DELETIONS: f64 = 0.1;
const TTL: u32 = 3600;

pub(crate) struct Registry {
    pub(crate) delegations: u32,
    ds_share: f64,
    providers: Vec<String>,
    /// How often each name has changed.
    versions: Vec<u8>,
}

/// One name as it is now.
pub(crate) struct Delegation {
    /// Without the final dot.
    pub(crate) owner: String,
    /// Absent if the name is not registered.
    servers: Option<Servers>,
    addresses: [u8; 3],
    ds: Option<[u8; 34]>,
}

/// Records to remove and to add, and their size without compression.
#[derive(Default)]
pub(crate) struct Difference {
    pub(crate) removed: Vec<Record>,
    pub(crate) added: Vec<Record>,
    pub(crate) wire_len: u64,
}

impl Registry {
    pub(crate) fn new(delegations: usize, ds_share: f64) -> Self {
        let providers = workload::providers(&mut Rng::with_seed(1));
        let versions = vec![0; delegations + delegations / NAMES_PER_SPARE as usize];
        Self { delegations: delegations as u32, ds_share, providers, versions }
    }

    /// A name that is registered, or one that may come to be.
    pub(crate) fn any_number(&self, rng: &mut Rng) -> u32 {
        rng.u32(..self.versions.len() as u32)
    }

    pub(crate) fn delegation(&self, number: u32) -> Delegation {
        // The label and the DS never change, so the signatures and the NSEC3 chain stay right.
        let mut fixed = Rng::with_seed(scramble(number).into());
        let owner = owner(number, &mut fixed);
        let is_original = number < self.delegations;
        let ds = (is_original && fixed.f64() < self.ds_share)
            .then(|| std::array::from_fn(|_| fixed.u8(..)));
        let version = self.versions[number as usize];
        let mut rng = Rng::with_seed(fixed.u64(..) ^ u64::from(version));
        let exists =
            if version == 0 { is_original } else { ds.is_some() || rng.f64() > SHARE_OF_DELETIONS };
        let servers = exists.then(|| Servers::choose(&mut rng));
        Delegation { owner, servers, addresses: std::array::from_fn(|_| rng.u8(..)), ds }
    }

    /// Writes the zone, with its names in random order.
    pub(crate) fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut text = String::from(APEX_TEXT);
        for number in 0..self.delegations {
            let Delegation { owner, servers, addresses, ds } = &self.delegation(number);
            let Some(servers) = servers else { continue };
            let domain = servers.provider.map_or(owner, |index| &self.providers[index]);
            for (n, address) in ["1", "2", "3"].iter().zip(addresses).take(servers.count.into()) {
                text.extend([owner, ". 3600 IN NS ns", n, ".", domain, ".\n"]);
                if servers.provider.is_none() {
                    text += &format!("ns{n}.{domain}. 3600 IN A 198.51.100.{address}\n");
                }
            }
            if let Some([high, low, digest @ ..]) = ds {
                let tag = u16::from_be_bytes([*high, *low]);
                text += &format!("{owner}. 3600 IN DS {tag} 13 2 {}\n", HEXUPPER.encode(digest));
            }
            if text.len() > 60_000 {
                out.write_all(text.as_bytes())?;
                text.clear();
            }
        }
        out.write_all(text.as_bytes())
    }

    /// The records of a referral, without signatures and proofs.
    pub(crate) fn records(&self, delegation: &Delegation) -> Result<Vec<Record>> {
        let Delegation { owner, servers: Some(servers), addresses, ds } = delegation else {
            return Ok(Vec::new());
        };
        let (name, mut records) = (Name::from_ascii(format!("{owner}."))?, Vec::new());
        let domain = servers.provider.map_or(owner, |index| &self.providers[index]);
        for (n, &address) in (1..=servers.count).zip(addresses) {
            let server = Name::from_ascii(format!("ns{n}.{domain}."))?;
            if servers.provider.is_none() {
                let address = RData::A(A(Ipv4Addr::new(198, 51, 100, address)));
                records.push(Record::from_rdata(server.clone(), TTL, address));
            }
            records.push(Record::from_rdata(name.clone(), TTL, RData::NS(NS(server))));
        }
        records.extend(ds.map(|ds| {
            let rdata = NULL::with([&ds[..2], &[13, 2], &ds[2..]].concat());
            Record::from_rdata(name, TTL, RData::Unknown { code: RecordType::DS, rdata })
        }));
        Ok(records)
    }

    /// Moves each of these names to other servers, deletes it, or registers it.
    pub(crate) fn change(&mut self, numbers: impl IntoIterator<Item = u32>) -> Result<Difference> {
        let mut difference = Difference::default();
        for number in numbers {
            let old = self.records(&self.delegation(number))?;
            self.versions[number as usize] = self.versions[number as usize].wrapping_add(1).max(1);
            let new = self.records(&self.delegation(number))?;
            difference.removed.extend(old.iter().filter(|it| !new.contains(it)).cloned());
            difference.added.extend(new.into_iter().filter(|it| !old.contains(it)));
        }
        difference.wire_len =
            difference.removed.iter().chain(&difference.added).map(wire_len).sum();
        Ok(difference)
    }
}

impl Delegation {
    pub(crate) fn is_registered(&self) -> bool {
        self.servers.is_some()
    }
}

/// Of an NS or an A.
fn wire_len(record: &Record) -> u64 {
    let name_len = |name: &Name| name.iter().map(|label| label.len() + 1).sum::<usize>() + 1;
    let data_len = if let RData::NS(NS(server)) = &record.data { name_len(server) } else { 4 };
    (name_len(&record.name) + 10 + data_len) as u64
}

/// A permutation: each of its steps can be undone.
fn scramble(number: u32) -> u32 {
    let stir = |it: u32| (it ^ it >> 16).wrapping_mul(0x9e37_79b1);
    stir(stir(stir(number)))
}

fn owner(number: u32, rng: &mut Rng) -> String {
    let syllables = CONSONANTS.len() * VOWELS.len();
    let (mut rest, mut owner) = (scramble(number) as usize, String::with_capacity(24));
    for at in 0..DISTINCT_SYLLABLES + rng.usize(..=3) {
        let syllable =
            if at < DISTINCT_SYLLABLES { rest % syllables } else { rng.usize(..syllables) };
        owner.extend(
            [CONSONANTS[syllable / VOWELS.len()], VOWELS[syllable % VOWELS.len()]].map(char::from),
        );
        rest /= syllables;
    }
    owner + "." + TLD
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn names_are_distinct_and_the_text_has_the_records_of_the_model() {
        let (registry, mut text) = (Registry::new(5000, 0.04), Vec::new());
        registry.write(&mut text).unwrap();
        let all = Vec::from_iter((0..5250).map(|number| registry.delegation(number)));
        assert_eq!(HashSet::<_>::from_iter(all.iter().map(|it| &it.owner)).len(), all.len());
        let records: usize = all.iter().map(|it| registry.records(it).unwrap().len()).sum();
        assert_eq!(
            String::from_utf8(text).unwrap().lines().count(),
            records + APEX_TEXT.lines().count()
        );
    }
}
