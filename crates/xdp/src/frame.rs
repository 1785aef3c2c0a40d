//! Reads and writes Ethernet frames that hold one UDP datagram.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

pub(crate) const MACS_LEN: usize = 12;
pub(crate) const TAG_LEN: usize = 4;
/// A provider's tag and a customer's (IEEE 802.1ad).
pub(crate) const MAX_TAGS: usize = 2;
pub(crate) const TAG_TYPES: [u16; 2] = [0x8100, 0x88a8];
pub(crate) const IPV4_TYPE: u16 = 0x0800;
pub(crate) const IPV6_TYPE: u16 = 0x86dd;
pub(crate) const IPV4_LEN: usize = 20;
pub(crate) const IPV6_LEN: usize = 40;
pub(crate) const UDP_LEN: usize = 8;
pub(crate) const UDP: u8 = 17;
/// Version 4, and a header without options.
pub(crate) const PLAIN_IPV4: u8 = 0x45;
/// The bits of IPv4's flags and offset that only a fragment has.
pub(crate) const FRAGMENT: u16 = 0x3fff;

const DONT_FRAGMENT: u16 = 0x4000;
/// Linux's default.
const HOP_LIMIT: u8 = 64;

/// The most bytes in front of a payload.
pub const MAX_HEADERS_LEN: usize = MACS_LEN + MAX_TAGS * TAG_LEN + 2 + IPV6_LEN + UDP_LEN;

/// One end of a datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub mac: [u8; 6],
    pub address: SocketAddr,
}

/// A frame whose lengths agree.
#[derive(Clone, Copy)]
pub struct Datagram<'a> {
    macs: &'a [u8; MACS_LEN],
    tags: &'a [u8],
    ip: IpHeader<'a>,
    udp: &'a [u8; UDP_LEN],
    pub payload: &'a [u8],
}

#[derive(Clone, Copy)]
enum IpHeader<'a> {
    V4(&'a [u8; IPV4_LEN]),
    V6(&'a [u8; IPV6_LEN]),
}

impl<'a> Datagram<'a> {
    /// Takes what the filter lets through: no IP options, extension headers or fragments.
    #[inline]
    pub fn parse(frame: &'a [u8]) -> Option<Self> {
        let (macs, rest) = frame.split_first_chunk()?;
        let mut tags_len = 0;
        while tags_len < MAX_TAGS * TAG_LEN && TAG_TYPES.contains(&number(rest, tags_len)?) {
            tags_len += TAG_LEN;
        }
        let (tags, rest) = rest.split_at_checked(tags_len)?;
        let (ip, body) = match (number(rest, 0)?, rest.get(2..)?) {
            (IPV4_TYPE, packet) => {
                let (ip, body) = packet.split_first_chunk()?;
                let is_plain = ip[0] == PLAIN_IPV4 && number(ip, 6)? & FRAGMENT == 0;
                let len = usize::from(number(ip, 2)?).checked_sub(IPV4_LEN)?;
                (is_plain && ip[9] == UDP).then_some((IpHeader::V4(ip), body.get(..len)?))?
            }
            (IPV6_TYPE, packet) => {
                let (ip, body) = packet.split_first_chunk()?;
                let body = body.get(..number(ip, 4)?.into())?;
                (ip[0] >> 4 == 6 && ip[6] == UDP).then_some((IpHeader::V6(ip), body))?
            }
            _ => return None,
        };
        let (udp, payload) = body.get(..number(body, 4)?.into())?.split_first_chunk()?;
        Some(Self { macs, tags, ip, udp, payload })
    }

    /// Whether the checksums are right, and the source is one that a reply may go to
    /// (RFC 1122 §3.2.1.3, RFC 4291 §2.5). Access lists trust that 127.0.0.1 is not on the wire.
    #[inline]
    pub fn is_sound(&self) -> bool {
        let (is_sound, addresses) = match self.ip {
            IpHeader::V4(ip) => {
                let is_unicast = !matches!(ip[12], 0 | 127 | 224..240) && ip[12..16] != [255; 4];
                (is_unicast && fold(sum(ip)) == u16::MAX, sum(&ip[12..]))
            }
            IpHeader::V6(ip) => {
                let source = Ipv6Addr::from(bytes(ip, 8));
                let is_special = source.to_bits() <= 1 || source.to_ipv4_mapped().is_some();
                (!is_special && !source.is_multicast(), sum(&ip[8..]))
            }
        };
        let pseudo_header = pseudo_header(addresses, bytes(self.udp, 4));
        let has_right_checksum = match u16::from_ne_bytes(bytes(self.udp, 6)) {
            // RFC 768, RFC 8200 §8.1.
            0 => matches!(self.ip, IpHeader::V4(_)),
            // Over a virtual link such as veth, the sender leaves the rest of the sum to a card
            // that the frame never meets. The kernel takes those frames too.
            checksum => {
                fold(pseudo_header + sum(self.udp) + sum(self.payload)) == u16::MAX
                    || checksum == fold(pseudo_header)
            }
        };
        let is_group_mac = self.macs[6] & 1 != 0;
        is_sound && has_right_checksum && !is_group_mac && self.udp[..2] != [0; 2]
    }

    #[inline]
    pub fn source(&self) -> Endpoint {
        self.endpoint(6, 0)
    }

    #[inline]
    pub fn destination(&self) -> Endpoint {
        self.endpoint(0, 1)
    }

    /// The outer tag's VLAN. A tag that holds only a priority names none.
    #[inline]
    pub fn vlan(&self) -> Option<u16> {
        number(self.tags, 2).map(|control| control & 0xfff).filter(|&id| id != 0)
    }

    /// The bytes of IP and UDP in front of the payload, which count against the MTU.
    #[inline]
    pub fn overhead(&self) -> usize {
        UDP_LEN + if matches!(self.ip, IpHeader::V4(_)) { IPV4_LEN } else { IPV6_LEN }
    }

    /// Writes the frame that takes `payload` back, and gives its length.
    #[inline]
    pub fn write_reply(&self, payload: &[u8], out: &mut [u8]) -> usize {
        write_frame(self.destination(), self.source(), self.tags, payload, out)
    }

    /// IP and UDP both name the source first.
    #[inline(always)]
    fn endpoint(&self, mac_at: usize, place: usize) -> Endpoint {
        let ip: IpAddr = match self.ip {
            IpHeader::V4(ip) => Ipv4Addr::from(bytes(ip, 12 + 4 * place)).into(),
            IpHeader::V6(ip) => Ipv6Addr::from(bytes(ip, 8 + 16 * place)).into(),
        };
        let port = u16::from_be_bytes(bytes(self.udp, 2 * place));
        Endpoint { mac: bytes(self.macs, mac_at), address: (ip, port).into() }
    }
}

/// Gives the frame's length. `out` has [`MAX_HEADERS_LEN`] bytes more than `payload`, and the two
/// addresses are of one family.
#[inline(always)]
pub fn write_frame(
    from: Endpoint,
    to: Endpoint,
    tags: &[u8],
    payload: &[u8],
    out: &mut [u8],
) -> usize {
    let (room, mut rest) = (out.len(), out);
    let mut put = |bytes: &[u8]| {
        rest.split_off_mut(..bytes.len()).expect("the frame has room").copy_from_slice(bytes);
    };
    put(&to.mac);
    put(&from.mac);
    tags.as_chunks::<TAG_LEN>().0.iter().for_each(|tag| put(tag));
    let udp_len = (UDP_LEN + payload.len()) as u16;
    let addresses = match (from.address.ip(), to.address.ip()) {
        (IpAddr::V4(from), IpAddr::V4(to)) => {
            // With DF the ID may be zero (RFC 6864 §4.1), and no forged fragment can join a reply.
            let mut ip = [PLAIN_IPV4, 0, 0, 0, 0, 0, 0, 0, HOP_LIMIT, UDP, 0, 0];
            ip[2..4].copy_from_slice(&(IPV4_LEN as u16 + udp_len).to_be_bytes());
            ip[6..8].copy_from_slice(&DONT_FRAGMENT.to_be_bytes());
            let addresses = sum(&from.octets()) + sum(&to.octets());
            let checksum = !fold(sum(&ip) + addresses);
            ip[10..].copy_from_slice(&checksum.to_ne_bytes());
            put(&IPV4_TYPE.to_be_bytes());
            put(&ip);
            put(&from.octets());
            put(&to.octets());
            addresses
        }
        (IpAddr::V6(from), IpAddr::V6(to)) => {
            let [high, low] = udp_len.to_be_bytes();
            put(&IPV6_TYPE.to_be_bytes());
            put(&[6 << 4, 0, 0, 0, high, low, UDP, HOP_LIMIT]);
            put(&from.octets());
            put(&to.octets());
            sum(&from.octets()) + sum(&to.octets())
        }
        _ => unreachable!("a datagram has one family"),
    };
    let mut udp = [from.address.port(), to.address.port(), udp_len, 0].map(u16::to_be_bytes);
    let total = pseudo_header(addresses, udp[2]) + sum(udp.as_flattened()) + sum(payload);
    udp[3] = match !fold(total) {
        0 => [u8::MAX; 2],
        checksum => checksum.to_ne_bytes(),
    };
    put(udp.as_flattened());
    put(payload);
    room - rest.len()
}

#[inline(always)]
fn pseudo_header(addresses: u64, udp_len: [u8; 2]) -> u64 {
    addresses + sum(&[0, UDP, udp_len[0], udp_len[1]])
}

/// A number that [`fold`] makes the ones' complement sum. That sum is the same in either byte
/// order, and over words of any size (RFC 1071 §2).
#[inline(always)]
fn sum(bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks();
    // The upper halves are added twice, so that a vector of words needs no carries.
    let (all, upper) = words.iter().fold((0_u64, 0_u64), |(all, upper), word| {
        let word = u64::from_ne_bytes(*word);
        (all.wrapping_add(word), upper + (word >> 32))
    });
    let (pairs, odd) = rest.as_chunks();
    let last = pairs.iter().copied().chain(odd.first().map(|&byte| [byte, 0]));
    let rest: u64 = last.map(|pair| u64::from(u16::from_ne_bytes(pair))).sum();
    all.wrapping_sub(upper << 32) + upper + rest
}

#[inline(always)]
fn fold(sum: u64) -> u16 {
    let half = (sum.wrapping_add(sum.rotate_left(32)) >> 32) as u32;
    (half.wrapping_add(half.rotate_left(16)) >> 16) as u16
}

#[inline(always)]
fn number(bytes: &[u8], at: usize) -> Option<u16> {
    bytes.get(at..)?.first_chunk().copied().map(u16::from_be_bytes)
}

#[inline(always)]
fn bytes<const N: usize>(header: &[u8], at: usize) -> [u8; N] {
    std::array::from_fn(|index| header[at + index])
}

#[cfg(test)]
mod tests {
    use super::*;

    const TAGS: &[u8] = b"\x88\xa8\x20\x07\x81\x00\x00\x09";
    const PAIRS: [(&str, &str); 2] =
        [("192.0.2.7:4000", "192.0.2.1:53"), ("[2001:db8::7]:4000", "[2001:db8::1]:53")];

    fn frame(from: &str, to: &str, tags: &[u8], payload: &[u8]) -> Vec<u8> {
        let end = |address: &str, last| Endpoint {
            mac: [2, 0, 0, 0, 0, last],
            address: address.parse().unwrap(),
        };
        let mut out = vec![0; MAX_HEADERS_LEN + payload.len()];
        let len = write_frame(end(from, 7), end(to, 1), tags, payload, &mut out);
        out[..len].to_vec()
    }

    fn is_taken(frame: &[u8]) -> bool {
        Datagram::parse(frame).is_some_and(|datagram| datagram.is_sound())
    }

    #[test]
    fn the_sum_is_that_of_rfc_1071() {
        let example = [0x00, 0x01, 0xf2, 0x03, 0xf4, 0xf5, 0xf6, 0xf7];
        assert_eq!(fold(sum(&example)).to_ne_bytes(), [0xdd, 0xf2]);
        let mut rng = fastrand::Rng::with_seed(1);
        for len in 0..300 {
            let bytes = Vec::from_iter((0..len).map(|_| rng.u8(..) | (0xfe * (len % 2) as u8)));
            let word =
                |pair: &[u8]| u32::from(pair[0]) << 8 | u32::from(*pair.get(1).unwrap_or(&0));
            let add = |sum: u32, word: u32| (sum + word) % 0x1_0000 + (sum + word) / 0x1_0000;
            let expected = bytes.chunks(2).map(word).fold(0, add) as u16;
            assert_eq!(fold(sum(&bytes)).to_ne_bytes(), expected.to_be_bytes());
        }
    }

    #[test]
    fn a_reply_goes_back_with_the_same_tags() {
        for ((client, server), tags) in PAIRS
            .into_iter()
            .flat_map(|pair| [&TAGS[..0], &TAGS[4..], TAGS].map(|tags| (pair, tags)))
        {
            let padded = [frame(client, server, tags, b"ask"), vec![0xaa; 20]].concat();
            let query = Datagram::parse(&padded).unwrap();
            assert!(query.is_sound() && query.payload == b"ask");
            assert_eq!(query.vlan(), [None, Some(9), Some(7)][tags.len() / TAG_LEN]);
            let mut out = [0; 100];
            let len = query.write_reply(b"reply", &mut out);
            let reply = Datagram::parse(&out[..len]).unwrap();
            assert!(reply.is_sound() && reply.payload == b"reply" && reply.tags == tags);
            assert_eq!(
                (reply.source(), reply.destination()),
                (query.destination(), query.source())
            );
            assert_eq!(reply.destination().address.to_string(), client);
        }
    }

    #[test]
    fn a_cut_or_damaged_frame_is_not_taken() {
        for (client, server) in PAIRS {
            let whole = frame(client, server, &[], b"a query");
            assert!((0..whole.len()).all(|len| !is_taken(&whole[..len])));
            // No checksum covers the MACs, nor IPv6's class, flow label and hop limit.
            let is_covered = |at: &usize| !client.starts_with('[') || !matches!(at, 14..=17 | 21);
            for at in (MACS_LEN..whole.len()).filter(is_covered) {
                for bit in 0..8 {
                    let mut damaged = whole.clone();
                    damaged[at] ^= 1 << bit;
                    assert!(!is_taken(&damaged), "bit {bit} of byte {at} from {client}");
                }
            }
        }
    }

    #[test]
    fn only_ipv4_may_go_without_a_checksum() {
        let taken = PAIRS.map(|(client, server)| {
            let mut frame = frame(client, server, &[], b"");
            frame.last_chunk_mut::<2>().unwrap().fill(0);
            is_taken(&frame)
        });
        assert_eq!(taken, [true, false]);
    }

    #[test]
    fn a_source_that_cannot_be_on_the_wire_is_not_taken() {
        for source in
            ["127.0.0.1:9", "0.0.0.0:9", "224.0.0.1:9", "255.255.255.255:9", "192.0.2.7:0"]
        {
            assert!(!is_taken(&frame(source, PAIRS[0].1, &[], b"")), "{source}");
        }
        for source in ["[::1]:9", "[::]:9", "[ff02::1]:9", "[::ffff:192.0.2.7]:9"] {
            assert!(!is_taken(&frame(source, PAIRS[1].1, &[], b"")), "{source}");
        }
    }
}
