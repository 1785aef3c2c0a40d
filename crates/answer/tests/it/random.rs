//! Random zones from a few labels, so that every kind of node meets every other.

use std::collections::{BTreeMap, HashSet};

use fastrand::Rng;
use wire::nsec3::{Hash, Params};
use wire::{Name, NameBuf, Record, Rtype};
use zone::{Zone, ZoneRead};

use crate::ask::{HEAD, Request, name};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Denial {
    Unsigned,
    Nsec,
    Nsec3,
    OptOut,
}

pub(crate) const DENIALS: [Denial; 4] =
    [Denial::Unsigned, Denial::Nsec, Denial::Nsec3, Denial::OptOut];
pub(crate) const PARAMS: Params = Params { algorithm: 1, iterations: 0, salt: &[] };

/// What each name holds. A new entry replaces the old, so no name holds data that conflict.
#[derive(Default)]
pub(crate) struct Contents(BTreeMap<String, Vec<String>>);

impl Contents {
    pub(crate) fn change(&mut self, random: &mut Rng, times: usize) {
        for _ in 0..times {
            let (owner, target) = (owner(random, 1..4), owner(random, 0..4));
            let is_wildcard = owner.starts_with('*');
            let data = match random.u8(..12) {
                0..3 => vec![format!("A 192.0.2.{}", random.u8(..))],
                3 => vec!["TXT t".into(), "AAAA 2001:db8::1".into()],
                4 | 5 => vec![format!("CNAME {target}")],
                6 if !is_wildcard => vec![format!("DNAME {target}")],
                7 if !is_wildcard => vec![format!("NS {target}"), format!("NS a.{owner}")],
                8 if !is_wildcard => {
                    vec![format!("NS {target}"), format!("DS 1 13 2 {}", "ab".repeat(32))]
                }
                _ => {
                    let victim = random.choice(self.0.keys()).cloned();
                    victim.and_then(|victim| self.0.remove(&victim));
                    continue;
                }
            };
            self.0.insert(owner, data);
        }
    }

    /// The zone, with a true chain and signatures that only look right.
    pub(crate) fn zone(&self, denial: Denial) -> Zone {
        // The padding makes the zone large enough to take its changes in an overlay.
        let mut text = format!("{HEAD}@ TYPE999 \\# 4100 {}\n", "00".repeat(4100));
        if matches!(denial, Denial::Nsec3 | Denial::OptOut) {
            text += "@ NSEC3PARAM 1 0 0 -\n";
        }
        for (owner, lines) in &self.0 {
            text.extend(lines.iter().map(|data| format!("{owner} {data}\n")));
        }
        let plain = zonefile::zone("example.org", &text);
        if denial != Denial::Unsigned {
            text += &dnssec_text(&plain, denial);
        }
        zonefile::zone("example.org", &text)
    }
}

fn dnssec_text(zone: &Zone, denial: Denial) -> String {
    let apex = zone.apex();
    let has = |name: &Name, rtype| zone.node(name).is_some_and(|node| node.view().has(rtype));
    let is_cut = |name: &Name| name != apex && has(name, Rtype::NS);
    let sign = |owner: &Name, rtype: Rtype| {
        format!("{owner} RRSIG {rtype} 13 2 300 2 1 7 example.org. AAAA\n")
    };
    let (mut text, mut chain) = (String::new(), Vec::<(NameBuf, String)>::new());
    for node in zone.iter() {
        if node.owner.ancestors().skip(1).any(|above| is_cut(above) || has(above, Rtype::DNAME)) {
            continue;
        }
        let types: Vec<Rtype> = node.rrsets().map(|set| set.rtype()).collect();
        let signed = types.iter().filter(|&&rtype| !is_cut(node.owner) || rtype == Rtype::DS);
        text.extend(signed.map(|&rtype| sign(node.owner, rtype)));
        if denial != Denial::OptOut || !is_cut(node.owner) || node.has(Rtype::DS) {
            chain
                .push((node.owner.into(), types.iter().map(|rtype| format!(" {rtype}")).collect()));
        }
    }
    if denial == Denial::Nsec {
        for ((owner, types), (next, _)) in chain.iter().zip(chain.iter().cycle().skip(1)) {
            text += &format!("{owner} NSEC {next}{types} NSEC RRSIG\n{}", sign(owner, Rtype::NSEC));
        }
        return text;
    }
    let ancestors: HashSet<&Name> = chain.iter().flat_map(|(owner, _)| owner.ancestors()).collect();
    let empty = ancestors.into_iter().filter(|name| name.is_within(apex)).map(|name| (name, ""));
    let all = empty.chain(chain.iter().map(|(owner, types)| (&**owner, &**types)));
    let hashed: BTreeMap<Hash, &str> =
        all.map(|(name, types)| (PARAMS.hash(name), types)).collect();
    let label = |hash: &Hash| String::from_utf8(hash.label().to_vec()).unwrap();
    for ((hash, types), next) in hashed.iter().zip(hashed.keys().cycle().skip(1)) {
        let (owner, flags) =
            (name(&format!("{}.example.org", label(hash))), u8::from(denial == Denial::OptOut));
        text += &format!(
            "{owner} NSEC3 1 {flags} 0 - {}{types}\n{}",
            label(next),
            sign(&owner, Rtype::NSEC3)
        );
    }
    text
}

fn owner(random: &mut Rng, depth: std::ops::Range<usize>) -> String {
    let labels =
        (0..random.usize(depth)).map(|_| random.choice(["a.", "b.", "c.", "d.", "*."]).unwrap());
    labels.chain(["example.org."]).collect()
}

pub(crate) fn request(random: &mut Rng) -> Request {
    let qtype = random.choice(["A", "TXT", "NS", "DS", "CNAME", "DNAME"]).unwrap();
    Request::new(&format!(
        "{} {qtype}{}",
        owner(random, 0..5),
        if random.u8(..4) > 0 { " +do" } else { "" }
    ))
}

pub(crate) fn records(zone: &impl ZoneRead) -> Vec<Record> {
    let mut records = Vec::new();
    let _ = zone.try_for_each_record(|record| {
        records.push(record.to_record());
        Ok::<(), ()>(())
    });
    records
}
