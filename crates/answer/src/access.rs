//! Who may do something, by address and TSIG key.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use wire::{Name, NameBuf};

use crate::PrefixSet;

/// Any entry suffices, and one that denies wins. An empty list allows nobody.
///
/// Clones share their entries, and a verdict takes a few binary searches.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AccessList(Option<Arc<Index>>);

/// Matches a client if all its fields do.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AccessRule {
    pub from: Option<IpNet>,
    pub key: Option<NameBuf>,
    /// Matches only a request without a TSIG.
    pub unsigned: bool,
    pub deny: bool,
}

#[derive(Debug, PartialEq, Eq)]
struct Index {
    rules: Vec<AccessRule>,
    /// From the rules that do not look at the TSIG.
    for_all: Addresses,
    unsigned: Addresses,
    by_key: HashMap<NameBuf, Addresses>,
}

#[derive(Debug, PartialEq, Eq)]
struct Addresses {
    allowed: PrefixSet,
    denied: PrefixSet,
}

impl AccessList {
    pub fn rules(&self) -> &[AccessRule] {
        self.0.as_ref().map_or(&[], |index| &index.rules)
    }

    pub fn allows(&self, address: IpAddr, key: Option<&Name>) -> bool {
        self.verdict(address, key) == Some(true)
    }

    /// Whether the client is allowed, if any entry matches it.
    pub fn verdict(&self, address: IpAddr, key: Option<&Name>) -> Option<bool> {
        let index = self.0.as_ref()?;
        let for_key = key.map_or(Some(&index.unsigned), |key| index.by_key.get(key));
        for_key.into_iter().chain([&index.for_all]).filter_map(|it| it.verdict(address)).min()
    }
}

impl FromIterator<AccessRule> for AccessList {
    fn from_iter<I: IntoIterator<Item = AccessRule>>(rules: I) -> Self {
        let rules = Vec::from_iter(rules);
        if rules.is_empty() {
            return Self(None);
        }
        let (mut for_all, mut unsigned) = (Vec::new(), Vec::new());
        let mut by_key = HashMap::<&NameBuf, Vec<&AccessRule>>::new();
        for rule in &rules {
            match (&rule.key, rule.unsigned) {
                (None, false) => for_all.push(rule),
                (None, true) => unsigned.push(rule),
                (Some(key), false) => by_key.entry(key).or_default().push(rule),
                (Some(_), true) => {}
            }
        }
        let by_key = by_key.into_iter().map(|(key, own)| (key.clone(), Addresses::of(&own)));
        let (for_all, unsigned) = (Addresses::of(&for_all), Addresses::of(&unsigned));
        Self(Some(Arc::new(Index { by_key: by_key.collect(), for_all, unsigned, rules })))
    }
}

impl Hash for AccessList {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.rules().hash(hasher);
    }
}

impl Addresses {
    fn of(rules: &[&AccessRule]) -> Self {
        let everywhere = [Ipv4Net::default().into(), Ipv6Net::default().into()];
        let prefixes = |deny: bool| {
            let rules = rules.iter().filter(|rule| rule.deny == deny);
            rules.flat_map(|rule| rule.from.map_or(everywhere, |from| [from; 2])).collect()
        };
        Self { allowed: prefixes(false), denied: prefixes(true) }
    }

    fn verdict(&self, address: IpAddr) -> Option<bool> {
        match self.denied.contains(address) {
            true => Some(false),
            false => self.allowed.contains(address).then_some(true),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_verdict_is_that_of_reading_every_rule() {
        let mut random = fastrand::Rng::with_seed(1);
        let keys = [None, Some("a"), Some("A"), Some("b")].map(|key| key?.parse::<NameBuf>().ok());
        // The ends of both families, with all prefixes of up to five bits between.
        let address = |random: &mut fastrand::Rng| {
            let (top, rest) = (random.u8(..) & 0xf8, random.choice([0, 0xff]).unwrap());
            let mut bytes = [rest; 16];
            bytes[0] = top | rest & 7;
            let short: [u8; 4] = *bytes.first_chunk().unwrap();
            if random.bool() { IpAddr::from(short) } else { IpAddr::from(bytes) }
        };
        for _ in 0..2000 {
            let list = AccessList::from_iter((0..random.usize(..12)).map(|_| {
                let len = random.choice([0, 1, 2, 3, 4, 5, 32]).unwrap();
                let from =
                    IpNet::new(address(&mut random), len).ok().filter(|_| random.u8(..8) > 0);
                let key = random.choice(&keys).unwrap().clone().filter(|_| random.bool());
                AccessRule { from, key, unsigned: random.u8(..4) == 0, deny: random.u8(..4) == 0 }
            }));
            for key in keys.iter().map(Option::as_deref) {
                let address = address(&mut random);
                let matching = (list.rules().iter())
                    .filter(|rule| rule.from.is_none_or(|net| net.contains(&address)))
                    .filter(|rule| !rule.unsigned || key.is_none())
                    .filter(|rule| rule.key.as_deref().is_none_or(|wanted| Some(wanted) == key));
                let expected = matching.map(|rule| !rule.deny).min();
                assert_eq!(list.verdict(address, key), expected, "{address} {key:?} {list:?}");
            }
        }
    }
}
