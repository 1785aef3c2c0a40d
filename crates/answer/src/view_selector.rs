//! Finds a client's view by its address, the address that it sent to, and its TSIG key.

use std::collections::{BTreeSet, HashSet};
use std::net::IpAddr;

use ipnet::IpNet;
use wire::{Name, ViewName};

use crate::AccessList;
use crate::address_map::{AddressMap, range_starts};

/// Whom one view is for. Any entry suffices, and one that denies wins.
#[derive(Clone, Debug, PartialEq)]
pub struct ViewMatch {
    pub name: ViewName,
    /// The entries, by the addresses of ours that they are confined to.
    pub lists: Vec<(Option<IpNet>, AccessList)>,
}

/// The first view that matches is the client's.
#[derive(Debug)]
pub struct ViewSelector {
    views: Vec<ViewMatch>,
    /// For a request without a TSIG: by its destination, an index into `by_source`.
    by_destination: AddressMap<usize>,
    by_source: Vec<AddressMap<Option<u8>>>,
}

impl ViewSelector {
    pub const MAX_VIEWS: usize = 255;
    /// Each takes a table of all the views' prefixes.
    pub const MAX_DESTINATIONS: usize = 64;

    pub fn new(views: Vec<ViewMatch>) -> Self {
        let (sources, mut by_source) = (source_starts(&views), Vec::new());
        let by_destination = AddressMap::new(&destination_starts(&views), |to| {
            let view_of = |from| first_match(&views, from, to, None).map(|at| at as u8);
            by_source.push(AddressMap::new(&sources, view_of));
            by_source.len() - 1
        });
        Self { views, by_destination, by_source }
    }

    pub fn views(&self) -> &[ViewMatch] {
        &self.views
    }

    /// An index into [`Self::views`]. `key` has been verified.
    #[inline]
    pub fn select(&self, from: IpAddr, to: IpAddr, key: Option<&Name>) -> Option<usize> {
        let (from, to) = (from.to_canonical(), to.to_canonical());
        match key {
            None => self.by_source[*self.by_destination.get(to)].get(from).map(usize::from),
            Some(_) => first_match(&self.views, from, to, key),
        }
    }

    /// Each pair of views that one request gets from the two `selectors`, and first that of no view.
    pub fn pairs(selectors: [Option<&Self>; 2]) -> BTreeSet<[Option<usize>; 2]> {
        let ([old, new], mut pairs) =
            (selectors.map(|it| it.map_or(&[][..], Self::views)), BTreeSet::from([[None; 2]]));
        if old == new {
            pairs.extend((0..old.len()).map(|at| [Some(at); 2]));
            return pairs;
        }
        let all = [old, new].concat();
        let named = all
            .iter()
            .flat_map(|view| &view.lists)
            .flat_map(|(_, list)| list.rules())
            .flat_map(|it| &it.key);
        let (keys, sources) = (
            HashSet::<_>::from_iter(named.map(|key| Some(&**key)).chain([None])),
            source_starts(&all),
        );
        for to in destination_starts(&all) {
            for &from in sources.iter().filter(|from| from.is_ipv4() == to.is_ipv4()) {
                pairs.extend(keys.iter().map(|&key| selectors.map(|it| it?.select(from, to, key))));
            }
        }
        pairs
    }

    /// The views that no request can get.
    pub fn unreachable(&self) -> Vec<usize> {
        let reached = HashSet::<_>::from_iter(self.by_source.iter().flat_map(AddressMap::values));
        let is_unreachable = |&at: &usize| {
            !reached.contains(&Some(at as u8)) && !is_last_reached_with_key(&self.views[..=at])
        };
        (0..self.views.len()).filter(is_unreachable).collect()
    }
}

impl ViewMatch {
    fn matches(&self, from: IpAddr, to: IpAddr, key: Option<&Name>) -> bool {
        let lists = self.lists.iter().filter(|(own, _)| own.is_none_or(|it| it.contains(&to)));
        lists.filter_map(|(_, list)| list.verdict(from, key)).min() == Some(true)
    }
}

fn first_match(views: &[ViewMatch], from: IpAddr, to: IpAddr, key: Option<&Name>) -> Option<usize> {
    views.iter().position(|view| view.matches(from, to, key))
}

fn is_last_reached_with_key<'v>(views: &'v [ViewMatch]) -> bool {
    let Some((last, earlier)) = views.split_last() else { return false };
    let rules = |view: &'v ViewMatch| view.lists.iter().flat_map(|(_, list)| list.rules());
    let denials = earlier.iter().flat_map(rules).filter(|it| it.deny);
    let named = rules(last).chain(denials).flat_map(|it| &it.key);
    // The root stands for a key that no entry names.
    let keys = HashSet::<_>::from_iter(named.map(|key| &**key).chain([Name::ROOT]));
    let (sources, destinations) = (source_starts(views), destination_starts(views));
    let is_reached = |from: IpAddr, to: IpAddr, key| {
        from.is_ipv4() == to.is_ipv4()
            && last.matches(from, to, key)
            && first_match(earlier, from, to, key).is_none()
    };
    keys.into_iter().any(|key| {
        destinations.iter().any(|&to| sources.iter().any(|&from| is_reached(from, to, Some(key))))
    })
}

fn source_starts(views: &[ViewMatch]) -> Vec<IpAddr> {
    let lists = views.iter().flat_map(|view| &view.lists);
    range_starts(lists.flat_map(|(_, list)| list.rules()).filter_map(|rule| rule.from))
}

fn destination_starts(views: &[ViewMatch]) -> Vec<IpAddr> {
    range_starts(views.iter().flat_map(|view| &view.lists).filter_map(|(to, _)| *to))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::AccessRule;

    #[test]
    fn the_table_gives_the_view_that_reading_every_entry_gives() {
        let mut random = fastrand::Rng::with_seed(1);
        let address = |random: &mut fastrand::Rng| {
            let byte = random.u8(..) | random.choice([0, 0x0f]).unwrap();
            if random.bool() { IpAddr::from([byte; 4]) } else { IpAddr::from([byte; 16]) }
        };
        let prefix = |random: &mut fastrand::Rng| {
            let len = random.choice([0, 1, 2, 3, 32]).unwrap();
            IpNet::new(address(random), len)
                .ok()
                .map(|it| it.trunc())
                .filter(|_| random.u8(..4) > 0)
        };
        for _ in 0..300 {
            let views = Vec::from_iter((0..4).map(|_| {
                let lists = (0..random.usize(..4)).map(|_| {
                    let (from, deny) = (prefix(&mut random), random.u8(..4) == 0);
                    let rule = AccessRule { from, key: None, unsigned: false, deny };
                    (prefix(&mut random), AccessList::from_iter([rule]))
                });
                ViewMatch { lists: lists.collect(), name: ViewName::default() }
            }));
            let selector = ViewSelector::new(views.clone());
            let unreachable = selector.unreachable();
            for _ in 0..50 {
                let (from, to) = (address(&mut random), address(&mut random));
                let expected = first_match(&views, from, to, None);
                assert_eq!(selector.select(from, to, None), expected);
                assert!(expected.is_none_or(|it| !unreachable.contains(&it)));
            }
        }
    }
}
