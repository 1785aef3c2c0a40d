//! The names under which addresses have their PTR records.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use crate::{Label, Name, NameArray, NameBuf};

const IPV4_LABELS: usize = 6;

/// RFC 1035 §3.5, RFC 3596 §2.5.
pub fn reverse_name(address: IpAddr) -> NameBuf {
    let (labels, top) = match address {
        IpAddr::V4(it) => (it.octets().map(|byte| format!("{byte}.")).to_vec(), "in-addr.arpa"),
        IpAddr::V6(it) => (
            it.octets().map(|byte| format!("{:x}.{:x}.", byte & 15, byte >> 4)).to_vec(),
            "ip6.arpa",
        ),
    };
    (String::from_iter(labels.into_iter().rev()) + top).parse().expect("the labels are short")
}

/// The addresses that a reverse zone stands for.
pub struct AddressBlock<'a> {
    apex: &'a Name,
    /// The last octets, for a classless zone such as `64/26.2.0.192.in-addr.arpa` (RFC 2317 §4).
    hosts: Option<RangeInclusive<u8>>,
}

impl<'a> AddressBlock<'a> {
    pub fn of(apex: &'a Name) -> Option<Self> {
        let labels = Vec::from_iter(apex.labels().map(Label::to_ascii_lowercase));
        let is_octet = |label: &Vec<u8>| number(label).is_some();
        let hosts = match Vec::from_iter(labels.iter().map(Vec::as_slice))[..] {
            [ref nibbles @ .., b"ip6", b"arpa"] => {
                let is_nibble = |label: &&[u8]| matches!(label, [it] if it.is_ascii_hexdigit());
                nibbles.iter().all(is_nibble).then_some(None)?
            }
            [ref octets @ .., b"in-addr", b"arpa"]
                if labels[..octets.len()].iter().all(is_octet) =>
            {
                None
            }
            [first, _, _, _, b"in-addr", b"arpa"] if labels[1..4].iter().all(is_octet) => {
                Some(host_range(first)?)
            }
            _ => return None,
        };
        Some(Self { apex, hosts })
    }

    /// The [`reverse_name`] of each of its addresses is within this name.
    pub fn top(&self) -> &'a Name {
        self.apex.parent().filter(|_| self.hosts.is_some()).unwrap_or(self.apex)
    }

    /// Where the PTR of the address with this [`reverse_name`] stands, if it is in the block.
    pub fn owner_of(&self, reverse: &Name) -> Option<NameBuf> {
        let reverse = Some(reverse).filter(|it| it.is_within(self.top()))?;
        let Some(hosts) = &self.hosts else { return Some(reverse.into()) };
        let host = reverse.labels().next().filter(|_| reverse.label_count() == IPV4_LABELS)?;
        let owner = NameArray::child(host, self.apex).ok()?;
        hosts.contains(&number(host)?).then(|| NameBuf::from(&*owner))
    }
}

/// `64/26`, `64-127`, or `64-26` where that is no range of a whole subnet.
fn host_range(label: &Label) -> Option<RangeInclusive<u8>> {
    let at = label.iter().position(|byte| b"/-".contains(byte))?;
    let (first, second) = (number(&label[..at])?, number(&label[at + 1..])?);
    let is_subnet = |size: u16| size.is_power_of_two() && u16::from(first) % size == 0;
    let range = Some(first..=second).filter(|it| label[at] == b'-' && !it.is_empty());
    let of_prefix = (24..=32).contains(&second).then(|| 1u16 << (32 - second));
    let of_prefix = of_prefix.filter(|&it| is_subnet(it)).map(|it| first..=first + (it - 1) as u8);
    range.clone().filter(|it| is_subnet(it.len() as u16)).or(of_prefix).or(range)
}

fn number(label: &Label) -> Option<u8> {
    str::from_utf8(label).ok()?.parse().ok().filter(|it: &u8| it.to_string().as_bytes() == label)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_of_a_block_holds_just_its_addresses() {
        let held = |label: &str| {
            let apex: NameBuf = format!("{label}2.0.192.IN-ADDR.arpa").parse().unwrap();
            let block = AddressBlock::of(&apex)?;
            let holds =
                |&host: &u8| block.owner_of(&reverse_name([192, 0, 2, host].into())).is_some();
            assert_eq!(block.owner_of(&reverse_name([192, 0, 3, 64].into())), None);
            Some(((0..=255).find(holds)?, (0..=255).rfind(holds)?))
        };
        let labels = ["", "7.", "64/26.", "64-26.", "64-127.", "0-31.", "0-25.", "10-20.", "0/24."];
        let ranges = [
            (0, 255),
            (7, 7),
            (64, 127),
            (64, 127),
            (64, 127),
            (0, 31),
            (0, 127),
            (10, 20),
            (0, 255),
        ];
        assert_eq!(labels.map(held), ranges.map(Some));
        assert_eq!(["65/26.", "lab.", "9-3.", "07."].map(held), [None; 4]);
    }
}
