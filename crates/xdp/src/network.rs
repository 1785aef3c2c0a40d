//! The machine's links and addresses, as rtnetlink(7) tells of them.

use std::fmt::Debug;
use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use neli::consts::nl::{NlTypeWrapper, NlmF};
use neli::consts::rtnl::{Arphrd, Ifa, IfaF, Iff, Ifla, IflaInfo, RtAddrFamily};
use neli::consts::rtnl::{RtScope, Rtm};
use neli::consts::socket::NlFamily;
use neli::nl::{NlPayload, NlmsghdrBuilder};
use neli::rtnl::{Ifaddrmsg, IfaddrmsgBuilder, Ifinfomsg, IfinfomsgBuilder};
use neli::socket::synchronous::NlSocketHandle;
use neli::utils::Groups;
use neli::{FromBytesWithInput, Size, ToBytes};
use rustix::io::Errno;
use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{AddressFamily, SocketFlags, SocketType};

const IFLA_VLAN_ID: u16 = 1;
const IFLA_BR_VLAN_FILTERING: u16 = 7;

type Failure = Box<dyn std::error::Error>;

#[derive(Default)]
pub struct Network {
    pub(crate) links: Vec<Link>,
    /// With the index of the link that has each.
    pub(crate) addresses: Vec<(IpAddr, u32)>,
}

#[derive(Clone, Default)]
pub(crate) struct Link {
    pub(crate) index: u32,
    pub(crate) name: String,
    /// Absent unless it is Ethernet.
    pub(crate) mac: Option<[u8; 6]>,
    pub(crate) mtu: usize,
    pub(crate) is_running: bool,
    /// The bond, bridge, VRF or switch that it is part of.
    pub(crate) master: Option<u32>,
    /// Whether it takes in its ports' frames as they are: a bond, or a bridge that ignores VLANs.
    pub(crate) is_plain_master: bool,
    /// For a VLAN device, its parent's index and its ID.
    pub(crate) vlan: Option<(u32, u16)>,
}

impl Network {
    pub fn read() -> io::Result<Self> {
        Self::dump().map_err(|error| io::Error::other(error.to_string()))
    }

    fn dump() -> Result<Self, Failure> {
        let links = IfinfomsgBuilder::default().ifi_family(RtAddrFamily::Unspecified).build();
        let addresses = IfaddrmsgBuilder::default().ifa_family(RtAddrFamily::Unspecified);
        let addresses =
            addresses.ifa_prefixlen(0).ifa_scope(RtScope::Universe).ifa_index(0).build();
        Ok(Self {
            links: dump(Rtm::Getlink, links?, link_in)?,
            addresses: dump(Rtm::Getaddr, addresses?, address_in)?,
        })
    }

    pub(crate) fn link(&self, index: u32) -> Option<&Link> {
        self.links.iter().find(|link| link.index == index)
    }
}

/// Tells when a link or an address changes.
pub struct NetworkChanges(OwnedFd);

impl NetworkChanges {
    pub fn subscribe() -> io::Result<Self> {
        const LINK: u32 = 0x1;
        const IPV4_IFADDR: u32 = 0x10;
        const IPV6_IFADDR: u32 = 0x100;
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket =
            rustix::net::socket_with(AddressFamily::NETLINK, SocketType::RAW, flags, None)?;
        rustix::net::bind(&socket, &SocketAddrNetlink::new(0, LINK | IPV4_IFADDR | IPV6_IFADDR))?;
        Ok(Self(socket))
    }

    /// Waits for a change, a signal or the timeout. Messages can be lost, so theirs are not read.
    pub fn wait(&self, timeout: Option<Duration>) {
        let _ = sys::Poller::new([self.0.as_fd()]).wait(timeout);
        while let Ok(_) | Err(Errno::NOBUFS) = rustix::io::read(&self.0, &mut [0]) {}
    }
}

fn dump<M, T>(kind: Rtm, request: M, read: fn(&M) -> Option<T>) -> Result<Vec<T>, Failure>
where
    M: Size + ToBytes + FromBytesWithInput<Input = usize> + Debug,
{
    let socket = NlSocketHandle::connect(NlFamily::Route, None, Groups::empty())?;
    let header = NlmsghdrBuilder::default().nl_type(kind).nl_flags(NlmF::REQUEST | NlmF::DUMP);
    socket.send(&header.nl_payload(NlPayload::Payload(request)).build()?)?;
    let mut all = Vec::new();
    loop {
        for reply in socket.recv::<NlTypeWrapper, M>()?.0 {
            match reply?.nl_payload() {
                NlPayload::Payload(message) => all.extend(read(message)),
                NlPayload::Err(error) => return Err(error.to_string().into()),
                _ => return Ok(all),
            }
        }
    }
}

fn link_in(message: &Ifinfomsg) -> Option<Link> {
    let attributes = message.rtattrs().get_attr_handle();
    let number = |attribute| attributes.get_attr_payload_as::<u32>(attribute).ok();
    let mac =
        attributes.get_attribute(Ifla::Address).filter(|_| *message.ifi_type() == Arphrd::Ether);
    let info = attributes.get_nested_attributes::<IflaInfo>(Ifla::Linkinfo).ok();
    let kind = info.as_ref().and_then(|info| info.get_attribute(IflaInfo::Kind));
    let kind = kind.map_or(&[][..], |kind| kind.rta_payload().as_ref());
    let data = || info.as_ref()?.get_nested_attributes::<u16>(IflaInfo::Data).ok();
    let vlan_id = || data().filter(|_| kind == b"vlan\0")?.get_attr_payload_as(IFLA_VLAN_ID).ok();
    let filters_vlans = || data()?.get_attr_payload_as::<u8>(IFLA_BR_VLAN_FILTERING).ok();
    Some(Link {
        index: message.ifi_index().cast_unsigned(),
        name: attributes.get_attr_payload_as_with_len(Ifla::Ifname).unwrap_or_default(),
        mac: mac.and_then(|mac| mac.rta_payload().as_ref().try_into().ok()),
        mtu: number(Ifla::Mtu)? as usize,
        is_running: message.ifi_flags().contains(Iff::RUNNING),
        master: number(Ifla::Master),
        is_plain_master: match kind {
            b"bond\0" | b"team\0" => true,
            b"bridge\0" => filters_vlans().is_none_or(|flag| flag == 0),
            _ => false,
        },
        vlan: number(Ifla::Link).zip(vlan_id()),
    })
}

/// A tentative address is not ours yet (RFC 4862 §5.4).
fn address_in(message: &Ifaddrmsg) -> Option<(IpAddr, u32)> {
    let attributes = message.rtattrs().get_attr_handle();
    // On a point-to-point link, the second one is the other end's.
    let address = attributes.get_attribute(Ifa::Local).or(attributes.get_attribute(Ifa::Address))?;
    let bytes = address.rta_payload().as_ref();
    let address = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    let address = address.or(<[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()?;
    (!message.ifa_flags().contains(IfaF::TENTATIVE)).then_some((address, *message.ifa_index()))
}
