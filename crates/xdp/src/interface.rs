//! One interface with our filter on it, and a socket on each of its queues.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::thread::CapabilitySet;
use sys::bpf::{self, BpfMap, MapType};
use sys::xsk::XdpSocket;

use crate::error::Step;
use crate::filter::{self, KEY_LEN};
use crate::{Error, Network, Reach};

/// Each address and port takes two: with a VLAN tag, and without.
const MAX_DESTINATIONS: u32 = 1 << 14;
/// The kernel frees a queue some time after the last process has closed its socket.
const BIND_TIMEOUT: Duration = Duration::from_secs(3);
const BIND_PAUSE: Duration = Duration::from_millis(10);

/// Where the filter runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// In the driver.
    Native,
    /// After the kernel has made a socket buffer of the frame, with any driver.
    Generic,
}

pub struct Interface {
    pub index: u32,
    pub mode: Mode,
    pub queues: Vec<XdpSocket>,
    /// The kernel removes the filter when this is closed, so also when the process is killed.
    link: OwnedFd,
    destinations: BpfMap<KEY_LEN>,
}

impl Interface {
    /// Attaches in `mode`, or else natively if the driver can. Nothing reaches the queues until
    /// [`Self::follow`]. Also gives why the driver could not.
    pub fn attach(
        network: &Network,
        name: &str,
        mode: Option<Mode>,
    ) -> Result<(Self, Option<Error>), Error> {
        let index = find(network, name)?;
        check_capabilities()?;
        let queue_count = count_queues(name).map_err(Error::reading_links)?;
        let queues = (0..queue_count).map(|_| XdpSocket::new()).collect::<io::Result<Vec<_>>>();
        let queues = queues.map_err(|error| Step::OpenSocket.explain(error))?;

        let loading = |error| Step::LoadFilter.explain(error);
        let destinations = BpfMap::new(MapType::Hash, MAX_DESTINATIONS).map_err(loading)?;
        let sockets = BpfMap::new(MapType::XdpSockets, queue_count).map_err(loading)?;
        let code = filter::program(&destinations, &sockets);
        let program = bpf::load_xdp_program(*b"zonecast\0\0\0\0\0\0\0\0", &code);
        let program = program.map_err(|(error, log)| {
            let Error { problem, advice } = loading(error);
            // The last line holds only statistics.
            let reason = log.lines().nth_back(1).map(|reason| format!(" ({reason})"));
            Error::new(problem + &reason.unwrap_or_default(), advice)
        })?;
        let attach = |mode| {
            let step = if mode == Mode::Native { Step::AttachNative } else { Step::AttachGeneric };
            let link = bpf::attach_xdp_program(&program, index, mode == Mode::Native);
            link.map(|link| (link, mode)).map_err(|error| step.explain(error))
        };
        let ((link, mode), refusal) = match attach(mode.unwrap_or(Mode::Native)) {
            Err(refusal) if mode.is_none() => (attach(Mode::Generic)?, Some(refusal)),
            attached => (attached?, None),
        };

        for (queue, socket) in (0_u32..).zip(&queues) {
            bind(socket, index, queue, mode)
                .and_then(|()| {
                    sockets.insert(&queue.to_ne_bytes(), socket.as_fd().as_raw_fd() as u32)
                })
                .map_err(|error| Step::Bind(queue).explain(error))?;
        }
        Ok((Self { index, mode, queues, link, destinations }, refusal))
    }

    /// All that another process needs for [`Self::adopt`], which takes no privilege.
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let queues = self.queues.iter().flat_map(XdpSocket::descriptors);
        [self.link.as_fd(), self.destinations.as_fd()].into_iter().chain(queues)
    }

    pub fn adopt(index: u32, mode: Mode, descriptors: Vec<OwnedFd>) -> Result<Self, Error> {
        let mut descriptors = descriptors.into_iter();
        let mut pairs = std::iter::from_fn(|| Some([descriptors.next()?, descriptors.next()?]));
        let mut adopt = || {
            let [link, destinations] = pairs.next().ok_or(ErrorKind::UnexpectedEof)?;
            let queues = pairs.by_ref().map(XdpSocket::adopt).collect::<io::Result<_>>()?;
            Ok(Self { index, mode, queues, link, destinations: BpfMap::adopt(destinations)? })
        };
        adopt().map_err(|error| Step::Adopt.explain(error))
    }

    pub fn is_zero_copy(&self) -> bool {
        self.queues.iter().all(XdpSocket::is_zero_copy)
    }

    /// What the interface should take now. Gives nothing once it has gone.
    pub fn reach(&self, network: &Network, listen: &[SocketAddr]) -> Option<Reach> {
        Reach::of(network, self.index, listen)
            .filter(|_| self.queues.iter().all(XdpSocket::is_bound))
    }

    /// Makes the filter take just that.
    pub fn follow(&self, reach: &Reach) -> Result<(), Error> {
        let (map, wanted) = (&self.destinations, &reach.destinations);
        let follow = || {
            let present = BTreeSet::from_iter(map.keys()?);
            present.difference(wanted).try_for_each(|key| map.remove(key))?;
            wanted.difference(&present).try_for_each(|key| map.insert(key, 0))
        };
        follow().map_err(|error| Step::SetAddresses.explain(error))
    }
}

fn find(network: &Network, name: &str) -> Result<u32, Error> {
    let ethernet = network.links.iter().filter(|link| link.mac.is_some());
    let names = Vec::from_iter(ethernet.map(|link| &*link.name)).join(", ");
    let advice = match &*names {
        "" => "this machine has no Ethernet interface".into(),
        _ => format!("this machine's Ethernet interfaces are {names}"),
    };
    match network.links.iter().find(|link| link.name == name) {
        None => Err(Error::new("there is no such interface", advice)),
        Some(link) if link.mac.is_none() => Err(Error::new("it is not Ethernet", advice)),
        Some(link) => Ok(link.index),
    }
}

/// Names all that are missing at once. The kernel would refuse one step at a time, with no name.
fn check_capabilities() -> Result<(), Error> {
    let held =
        rustix::thread::capabilities(None).map_or(CapabilitySet::all(), |sets| sets.effective);
    let needed = [
        ("CAP_BPF", CapabilitySet::BPF | CapabilitySet::SYS_ADMIN),
        ("CAP_NET_ADMIN", CapabilitySet::NET_ADMIN),
        ("CAP_NET_RAW", CapabilitySet::NET_RAW),
    ];
    let missing = needed.into_iter().filter(|(_, any)| !held.intersects(*any));
    match &*Vec::from_iter(missing.map(|(name, _)| name)).join(", ") {
        "" => Ok(()),
        names => Err(Error::new(
            format!("the process lacks {names}"),
            "start as root and set `user`, or under systemd install the drop-in xdp.conf",
        )),
    }
}

fn count_queues(name: &str) -> io::Result<u32> {
    let (family, flags) = (AddressFamily::INET, SocketFlags::CLOEXEC);
    sys::queue_count(&rustix::net::socket_with(family, SocketType::DGRAM, flags, None)?, name)
}

fn bind(socket: &XdpSocket, index: u32, queue: u32, mode: Mode) -> io::Result<()> {
    let start = Instant::now();
    loop {
        match socket.bind(index, queue, mode == Mode::Native) {
            Err(error)
                if error.kind() == ErrorKind::ResourceBusy && start.elapsed() < BIND_TIMEOUT =>
            {
                sleep(BIND_PAUSE);
            }
            result => return result,
        }
    }
}
