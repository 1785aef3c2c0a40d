//! Judges the `names` that an `allow-update` entry denies in a reverse zone.

use wire::Name;

const IPV4_OCTETS: usize = 4;
const IPV6_NIBBLES: usize = 32;

/// The names that a pattern covers, beside the one that its labels spell.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reach {
    /// The records of one address.
    Address,
    /// A name above the addresses: a subtree, or the NS and DS records of a delegation.
    Network,
    /// Further labels may stand before the zone's name.
    AnyDepth,
}

pub(crate) enum ReverseZone<'a> {
    /// The labels before `in-addr.arpa`.
    Ipv4(Vec<&'a [u8]>),
    /// How many labels stand before `ip6.arpa`.
    Ipv6(usize),
}

impl<'a> ReverseZone<'a> {
    pub(crate) fn of(apex: &'a Name) -> Option<Self> {
        let mut labels = Vec::from_iter(apex.labels());
        labels.pop().filter(|last| last.eq_ignore_ascii_case(b"arpa"))?;
        match &*labels.pop()?.to_ascii_lowercase() {
            b"in-addr" => Some(Self::Ipv4(labels)),
            b"ip6" => Some(Self::Ipv6(labels.len())),
            _ => None,
        }
    }

    /// Why `name` misses the addresses that it seems to stand for. It completes "the name …".
    pub(crate) fn fault(&self, name: &Name, reach: Reach) -> Option<String> {
        let labels = Vec::from_iter(name.labels());
        match self {
            _ if labels.is_empty() => None,
            Self::Ipv4(zone) => ipv4_fault(&labels, zone, reach),
            Self::Ipv6(zone) => ipv6_fault(&labels, *zone, reach),
        }
    }
}

fn ipv4_fault(labels: &[&[u8]], zone: &[&[u8]], reach: Reach) -> Option<String> {
    if let Some(at) = labels.iter().position(|label| is_range(label)) {
        // The label of a classless delegation follows three octets (RFC 2317 §4).
        let is_classless = labels.len() - at + zone.len() == IPV4_OCTETS
            && match labels[..at] {
                [] => reach == Reach::Network,
                [host] => is_octet(host),
                _ => false,
            };
        return (!is_classless).then(|| RANGE.into());
    }
    if labels.iter().any(|label| is_number(label) && !is_octet(label)) {
        return Some("has a label that is no octet; write 0 to 255, with no leading zero".into());
    }
    let octets = labels.len() + zone.len();
    let is_short = octets < IPV4_OCTETS && labels.iter().chain(zone).all(|label| is_octet(label));
    (is_short && reach == Reach::Address).then(|| {
        format!(
            "makes {octets} octets with the zone's, and an address has {IPV4_OCTETS}; put `**.` \
             before it to deny a whole network"
        )
    })
}

fn ipv6_fault(labels: &[&[u8]], zone: usize, reach: Reach) -> Option<String> {
    if labels.iter().any(|label| is_range(label)) {
        return Some(RANGE.into());
    }
    let nibbles = labels.len() + zone;
    let is_wrong = nibbles > IPV6_NIBBLES || (nibbles < IPV6_NIBBLES && reach == Reach::Address);
    let is_nibble = |label: &&[u8]| matches!(label, [digit] if digit.is_ascii_hexdigit());
    (is_wrong && labels.iter().all(is_nibble)).then(|| {
        format!(
            "makes {nibbles} nibbles with the zone's, and an address has {IPV6_NIBBLES}; give the \
             {} before the zone's name, or `**.` and fewer to deny a whole network",
            IPV6_NIBBLES.saturating_sub(zone)
        )
    })
}

const RANGE: &str = "is one name, and no range of addresses; list each address, or end the name \
    in `.@` if it is a label of a classless delegation (RFC 2317)";

fn is_range(label: &[u8]) -> bool {
    let mut parts = label.split(|byte| matches!(byte, b'/' | b'-'));
    !is_number(label) && parts.all(is_number)
}

fn is_number(label: &[u8]) -> bool {
    !label.is_empty() && label.iter().all(u8::is_ascii_digit)
}

fn is_octet(label: &[u8]) -> bool {
    let octet = str::from_utf8(label).ok().and_then(|text| text.parse::<u8>().ok());
    octet.is_some_and(|octet| octet.to_string().as_bytes() == label)
}
