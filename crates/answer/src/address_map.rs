//! A value for every address, found by one binary search.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

#[derive(Debug)]
pub(crate) struct AddressMap<T> {
    v4: Ranges<u32, T>,
    v6: Ranges<u128, T>,
}

/// The first range starts at zero. The starts lie apart from the values, so that a search reads
/// few cache lines.
#[derive(Debug)]
struct Ranges<A, T> {
    starts: Vec<A>,
    values: Vec<T>,
}

/// An address from each of the ranges into which `prefixes` cut both families: its first, ascending.
pub(crate) fn range_starts(prefixes: impl Iterator<Item = IpNet>) -> Vec<IpAddr> {
    let mut starts = vec![Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()];
    for prefix in prefixes {
        starts.push(prefix.network());
        starts.extend(match prefix.broadcast() {
            IpAddr::V4(last) => last.to_bits().checked_add(1).map(|it| IpAddr::V4(it.into())),
            IpAddr::V6(last) => last.to_bits().checked_add(1).map(|it| IpAddr::V6(it.into())),
        });
    }
    starts.sort_unstable();
    starts.dedup();
    starts
}

impl<T: PartialEq> AddressMap<T> {
    /// `starts` are [`range_starts`].
    pub(crate) fn new(starts: &[IpAddr], mut value_at: impl FnMut(IpAddr) -> T) -> Self {
        let mut map = Self { v4: Ranges::new(), v6: Ranges::new() };
        for &start in starts {
            match start {
                IpAddr::V4(address) => map.v4.push(address.to_bits(), value_at(start)),
                IpAddr::V6(address) => map.v6.push(address.to_bits(), value_at(start)),
            }
        }
        map
    }

    #[inline]
    pub(crate) fn get(&self, address: IpAddr) -> &T {
        match address {
            IpAddr::V4(address) => self.v4.get(address.to_bits()),
            IpAddr::V6(address) => self.v6.get(address.to_bits()),
        }
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &T> {
        self.v4.values.iter().chain(&self.v6.values)
    }
}

impl<A: Ord + Copy, T: PartialEq> Ranges<A, T> {
    fn new() -> Self {
        Self { starts: Vec::new(), values: Vec::new() }
    }

    fn push(&mut self, start: A, value: T) {
        if self.values.last() != Some(&value) {
            self.starts.push(start);
            self.values.push(value);
        }
    }

    #[inline]
    fn get(&self, address: A) -> &T {
        &self.values[self.starts.partition_point(|&start| start <= address) - 1]
    }
}
