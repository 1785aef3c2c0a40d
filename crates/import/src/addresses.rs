//! Sets of IP addresses.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

/// IPv4 is kept at `::ffff:0:0/96`, where no IPv6 client is (RFC 4291 §2.5.5.2).
const IPV4: Range = (0xffff << 32, (0xffff << 32) | 0xffff_ffff);

/// The first and the last address.
type Range = (u128, u128);

/// The ranges are in order, and no two touch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Addresses(Vec<Range>);

impl Addresses {
    pub(crate) fn all() -> Self {
        Self(vec![(0, u128::MAX)])
    }

    pub(crate) fn all_ipv4() -> Self {
        Self(vec![IPV4])
    }

    /// Empty unless both are of one family, and in order.
    pub(crate) fn between(first: IpAddr, last: IpAddr) -> Self {
        if first.is_ipv4() != last.is_ipv4() || first > last {
            return Self::default();
        }
        let range = Self(vec![(number(first), number(last))]);
        if first.is_ipv4() { range } else { range.without(&Self::all_ipv4()) }
    }

    pub(crate) fn union_of(sets: impl IntoIterator<Item = Self>) -> Self {
        let mut ranges = Vec::from_iter(sets.into_iter().flat_map(|set| set.0));
        ranges.sort();
        ranges.dedup_by(|next, kept| {
            let touches = next.0 <= kept.1.saturating_add(1);
            kept.1 = if touches { kept.1.max(next.1) } else { kept.1 };
            touches
        });
        Self(ranges)
    }

    pub(crate) fn union(&self, other: &Self) -> Self {
        Self::union_of([self.clone(), other.clone()])
    }

    pub(crate) fn without(&self, other: &Self) -> Self {
        self.complement().union(other).complement()
    }

    pub(crate) fn intersection(&self, other: &Self) -> Self {
        self.without(&other.complement())
    }

    pub(crate) fn complement(&self) -> Self {
        let (mut gaps, mut start) = (Vec::new(), Some(0));
        for &(first, last) in &self.0 {
            gaps.extend(start.filter(|&start| start < first).map(|start| (start, first - 1)));
            start = last.checked_add(1);
        }
        gaps.extend(start.map(|start| (start, u128::MAX)));
        Self(gaps)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn is_all(&self) -> bool {
        self.0 == [(0, u128::MAX)]
    }

    pub(crate) fn range_count(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn contains(&self, address: IpAddr) -> bool {
        self.covers((number(address), number(address)))
    }

    fn covers(&self, (first, last): Range) -> bool {
        let at = self.0.partition_point(|range| range.1 < first);
        self.0.get(at).is_some_and(|range| range.0 <= first && last <= range.1)
    }

    /// The fewest prefixes that cover just this set.
    pub(crate) fn prefixes(&self) -> Vec<IpNet> {
        let (ipv4, ipv6) = self.families();
        ipv4.0.into_iter().chain(ipv6.0).flat_map(prefixes).collect()
    }

    /// Prefixes to allow, and prefixes to deny within them. Only what is `deniable` is denied, and
    /// only where that makes the list shorter.
    pub(crate) fn prefixes_with_holes(&self, deniable: &Self) -> (Vec<IpNet>, Vec<IpNet>) {
        let (ipv4, ipv6) = self.families();
        let (mut allowed, mut holes) = (Vec::new(), Vec::new());
        for Self(mut ranges) in [ipv4, ipv6] {
            ranges.dedup_by(|next, kept| {
                let (gap, joined) = ((kept.1 + 1, next.0 - 1), (kept.0, next.1));
                let count = |a, b| prefixes(a).len() + prefixes(b).len();
                let joins = deniable.covers(gap) && count(joined, gap) < count(*kept, *next);
                if joins {
                    holes.extend(prefixes(gap));
                    *kept = joined;
                }
                joins
            });
            allowed.extend(ranges.into_iter().flat_map(prefixes));
        }
        (allowed, holes)
    }

    /// The IPv6 part takes in IPv4's range if it has the other half of its /95, so that `::/0` stays whole.
    fn families(&self) -> (Self, Self) {
        let ipv6 = self.without(&Self::all_ipv4());
        let surrounds = ipv6.covers((0xfffe << 32, IPV4.0 - 1));
        let ipv6 = if surrounds { ipv6.union(&Self::all_ipv4()) } else { ipv6 };
        (self.intersection(&Self::all_ipv4()), ipv6)
    }
}

impl From<IpNet> for Addresses {
    fn from(net: IpNet) -> Self {
        Self::between(net.network(), net.broadcast())
    }
}

impl From<IpAddr> for Addresses {
    fn from(address: IpAddr) -> Self {
        Self::between(address, address)
    }
}

/// A host is written without a length.
pub(crate) fn prefix_text(net: IpNet) -> String {
    if net.prefix_len() == net.max_prefix_len() { net.addr().to_string() } else { net.to_string() }
}

fn number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().to_bits(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

/// Leaves out the unspecified address by itself, which no client has and our config refuses.
fn prefixes((mut first, last): Range) -> Vec<IpNet> {
    let mut nets = Vec::new();
    loop {
        let fitting = (last - first).checked_add(1).map_or(128, u128::ilog2);
        let host_bits = first.trailing_zeros().min(fitting);
        let (address, len): (IpAddr, _) = match (IPV4.0..=IPV4.1).contains(&first) {
            true => (Ipv4Addr::from_bits(first as u32).into(), 32 - host_bits),
            false => (Ipv6Addr::from_bits(first).into(), 128 - host_bits),
        };
        let is_usable = host_bits > 0 || !address.is_unspecified();
        nets.extend(IpNet::new(address, len as u8).ok().filter(|_| is_usable));
        match 1u128.checked_shl(host_bits).and_then(|size| first.checked_add(size)) {
            Some(next) if next <= last => first = next,
            _ => return nets,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(text: &str) -> Addresses {
        Addresses::union_of(text.split(' ').map(|net| net.parse::<IpNet>().unwrap().into()))
    }

    fn text(nets: Vec<IpNet>) -> String {
        Vec::from_iter(nets.into_iter().map(prefix_text)).join(" ")
    }

    #[test]
    fn a_set_is_written_with_the_fewest_prefixes() {
        assert_eq!(text(Addresses::all().prefixes()), "0.0.0.0/0 ::/0");
        assert_eq!(text(set("::/0").prefixes()), "::/0");
        assert_eq!(text(set("::/0").complement().prefixes()), "0.0.0.0/0");
        assert_eq!(text(set("192.0.2.128/25 192.0.2.0/25 ::1/128").prefixes()), "192.0.2.0/24 ::1");
        let rest = set("192.0.2.0/30").without(&set("192.0.2.1/32"));
        assert_eq!(text(rest.prefixes()), "192.0.2.0 192.0.2.2/31");
    }

    #[test]
    fn a_hole_is_denied_only_where_that_may_be() {
        let rest = Addresses::all().without(&set("192.0.2.66/32 2001:db8::/32"));
        let (allowed, holes) = rest.prefixes_with_holes(&rest.complement());
        assert_eq!([text(allowed), text(holes)], ["0.0.0.0/0 ::/0", "192.0.2.66 2001:db8::/32"]);
        let (allowed, holes) = rest.prefixes_with_holes(&Addresses::default());
        assert_eq!((allowed.len(), holes.len()), (64, 0));
    }
}
