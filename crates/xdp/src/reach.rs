//! Which datagrams an interface takes past the kernel, and how long their replies may be.
//!
//! In any doubt a datagram is left to the kernel, whose sockets give the same answer.

use std::collections::BTreeSet;
use std::iter::successors;
use std::net::{IpAddr, SocketAddr};

use crate::Datagram;
use crate::filter::{Key, key};
use crate::network::Network;

/// Below this a reply of 512 bytes may need fragments, which only the kernel makes (RFC 791 §3.1).
const MIN_MTU: usize = 576;

#[derive(Default)]
pub struct Reach {
    pub is_running: bool,
    mtu: usize,
    /// The ID and MTU of each VLAN device on the interface.
    vlans: Vec<(u16, usize)>,
    /// Sorted.
    own_addresses: Vec<IpAddr>,
    pub(crate) destinations: BTreeSet<Key>,
}

impl Reach {
    /// A wildcard in `listen` stands for the machine's own addresses, never for those that it routes.
    pub(crate) fn of(network: &Network, index: u32, listen: &[SocketAddr]) -> Option<Self> {
        let link = network.link(index)?;
        // The interface, and then its masters. A reading amid changes may hold a cycle.
        let stack = successors(Some(link), |link| network.link(link.master?));
        let stack = Vec::from_iter(stack.take(network.links.len()));
        let is_ours = |index: u32| stack.iter().any(|link| link.index == index);
        let parent = |index: u32| Some(network.link(index)?.vlan?.0);
        let (mut vlans, mut has_nested_vlans) = (Vec::new(), false);
        for (device, (below, id)) in network.links.iter().filter_map(|it| Some((it, it.vlan?))) {
            vlans.extend(is_ours(below).then_some((id, device.mtu)));
            has_nested_vlans |= parent(below).is_some_and(is_ours);
        }
        let mtu = stack.iter().map(|link| link.mtu).min()?;
        let is_understood = stack[1..].iter().all(|link| link.is_plain_master) && !has_nested_vlans;
        let has_room = vlans.iter().all(|vlan| vlan.1 >= MIN_MTU) && mtu >= MIN_MTU;
        let mac = stack.last()?.mac.filter(|_| is_understood && has_room);
        let mut destinations = BTreeSet::new();
        for (mac, &(ip, holder)) in network.addresses.iter().filter_map(|it| Some((mac?, it))) {
            // A link-local address may be another link's, and loopback's are no link's.
            if ip.is_loopback() || matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local()) {
                continue;
            }
            let addresses = listen.iter().map(|&bound| (bound, SocketAddr::new(ip, bound.port())));
            for (_, address) in addresses.filter(|&(bound, address)| covers(bound, address)) {
                destinations.insert(key(mac, true, address));
                // Most cards strip the tag before XDP sees a frame, and a reply without it is lost.
                if vlans.is_empty() || is_ours(holder) {
                    destinations.insert(key(mac, false, address));
                }
            }
        }
        let own_addresses = BTreeSet::from_iter(network.addresses.iter().map(|(ip, _)| *ip));
        let own_addresses = own_addresses.into_iter().collect();
        Some(Self { is_running: link.is_running, mtu, vlans, own_addresses, destinations })
    }

    /// Whether no datagram at all would come through AF_XDP.
    pub fn is_empty(&self) -> bool {
        self.destinations.is_empty()
    }

    /// The longest payload of a reply. Gives nothing for a datagram that the kernel would drop: a
    /// damaged one, one that claims to be from us, or one of a VLAN that is not among the interface's.
    #[inline]
    pub fn admit(&self, datagram: &Datagram<'_>) -> Option<usize> {
        let mtu = match datagram.vlan() {
            Some(id) if !self.vlans.is_empty() => self.vlans.iter().find(|vlan| vlan.0 == id)?.1,
            _ => self.mtu,
        };
        let is_from_us = self.own_addresses.binary_search(&datagram.source().address.ip()).is_ok();
        (datagram.is_sound() && !is_from_us).then(|| mtu.saturating_sub(datagram.overhead()))
    }
}

/// Whether a socket that is bound to the first address gets what is sent to the second.
pub fn covers(bound: SocketAddr, address: SocketAddr) -> bool {
    let is_wildcard = bound.ip().is_unspecified() && bound.is_ipv4() == address.is_ipv4();
    bound.port() == address.port() && (is_wildcard || bound.ip() == address.ip())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::network::Link;
    use crate::{Endpoint, write_frame};

    const MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];

    /// Loopback with an anycast address, and the interface with index 2.
    fn network() -> Network {
        let link = |index, mac| Link { index, mac, mtu: 1500, ..Link::default() };
        let addresses = [("127.0.0.1", 1), ("192.0.2.53", 1), ("192.0.2.1", 2), ("fe80::1", 2)];
        Network {
            links: vec![link(1, None), link(2, Some(MAC))],
            addresses: addresses.map(|(ip, index)| (ip.parse().unwrap(), index)).into(),
        }
    }

    fn with_vlan(mut network: Network, parent: u32) -> Network {
        network.links.push(Link {
            index: 9,
            mtu: 1400,
            vlan: Some((parent, 7)),
            ..Link::default()
        });
        network
    }

    fn reach(network: &Network, listen: &[&str]) -> Reach {
        Reach::of(network, 2, &Vec::from_iter(listen.iter().map(|it| it.parse().unwrap()))).unwrap()
    }

    fn keys(mac: [u8; 6], destinations: &[(bool, &str)]) -> BTreeSet<Key> {
        destinations.iter().map(|(tagged, to)| key(mac, *tagged, to.parse().unwrap())).collect()
    }

    fn admit(reach: &Reach, from: &str, tags: &[u8]) -> Option<usize> {
        let end = |address: &str| Endpoint { mac: MAC, address: address.parse().unwrap() };
        let mut frame = [0; 100];
        let len = write_frame(end(from), end("192.0.2.1:53"), tags, b"", &mut frame);
        reach.admit(&Datagram::parse(&frame[..len]).unwrap())
    }

    #[test]
    fn only_addresses_that_the_machine_has_are_taken() {
        let (own, anycast) = ("192.0.2.1:53", "192.0.2.53:53");
        assert_eq!(
            reach(&network(), &["0.0.0.0:53", "[::]:53"]).destinations,
            keys(MAC, &[(false, own), (true, own), (false, anycast), (true, anycast)])
        );
        assert_eq!(
            reach(&network(), &[own, "192.0.2.99:53"]).destinations,
            keys(MAC, &[(false, own), (true, own)])
        );
    }

    #[test]
    fn a_frame_whose_tag_may_have_been_stripped_is_left_to_the_kernel() {
        let (own, anycast) = ("192.0.2.1:53", "192.0.2.53:53");
        assert_eq!(
            reach(&with_vlan(network(), 2), &["0.0.0.0:53"]).destinations,
            keys(MAC, &[(false, own), (true, own), (true, anycast)])
        );
    }

    #[test]
    fn a_port_has_the_mac_and_vlans_of_the_bridge_over_its_bond() {
        let (mut network, bridge) = (with_vlan(network(), 4), [2; 6]);
        network.links[1].master = Some(3);
        let master = Link { mtu: 1500, is_plain_master: true, ..Link::default() };
        network.links.push(Link { index: 3, mac: Some(MAC), master: Some(4), ..master.clone() });
        network.links.push(Link { index: 4, mac: Some(bridge), ..master });
        let anycast = "192.0.2.53:53";
        assert_eq!(reach(&network, &[anycast]).destinations, keys(bridge, &[(true, anycast)]));

        network.links.last_mut().unwrap().is_plain_master = false;
        assert!(reach(&network, &[anycast]).is_empty());
    }

    #[test]
    fn nested_vlans_are_left_to_the_kernel() {
        let mut network = with_vlan(network(), 2);
        network.links.push(Link { index: 10, mtu: 1400, vlan: Some((9, 8)), ..Link::default() });
        assert!(reach(&network, &["0.0.0.0:53"]).is_empty());
    }

    #[test]
    fn a_reply_fits_the_mtu_of_its_vlan() {
        let (plain, trunk) = (reach(&network(), &[]), reach(&with_vlan(network(), 2), &[]));
        let admitted = |reach| {
            [&b""[..], b"\x81\0\0\x07", b"\x81\0\0\x08"].map(|tag| admit(reach, "192.0.2.7:9", tag))
        };
        assert_eq!(admitted(&plain), [Some(1472); 3]);
        assert_eq!(admitted(&trunk), [Some(1472), Some(1372), None]);
        assert_eq!(admit(&plain, "192.0.2.53:9", b""), None);
    }
}
