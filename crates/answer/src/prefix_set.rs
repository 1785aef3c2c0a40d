//! Tells whether an address lies in any of many prefixes.

use std::net::IpAddr;

use ipnet::IpNet;

/// Sorted, and none within another.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PrefixSet(Box<[IpNet]>);

impl PrefixSet {
    #[inline]
    pub fn contains(&self, address: IpAddr) -> bool {
        let after = self.0.partition_point(|prefix| prefix.addr() <= address);
        self.0[..after].last().is_some_and(|prefix| prefix.contains(&address))
    }
}

impl FromIterator<IpNet> for PrefixSet {
    fn from_iter<I: IntoIterator<Item = IpNet>>(prefixes: I) -> Self {
        let mut prefixes = Vec::from_iter(prefixes.into_iter().map(|prefix| prefix.trunc()));
        prefixes.sort_unstable_by_key(|prefix| (prefix.addr(), prefix.prefix_len()));
        prefixes.dedup_by(|later, kept| kept.contains(&*later));
        Self(prefixes.into())
    }
}
