//! Queries over a veth pair that has a core for each end. They are sent through AF_XDP, since
//! sockets on one core could not keep a server on AF_XDP busy.

use std::fs;
use std::net::SocketAddr;
use std::ops::Range;
use std::os::fd::AsFd;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result};
use testkit::Veth;
use xdp::{Datagram, Endpoint, Interface, Mode, Network};

use super::LoadStats;
use super::udp::{PORTS, REPLY_TIMEOUT};
use crate::harness::Harness;
use crate::queries::Queries;
use crate::usage;

/// Queries in flight: two batches, and less than the 256 frames that a veth holds.
const WINDOW: usize = 128;
const FIRST_PORT: u16 = 4000;

pub(crate) struct Wire {
    pub(crate) pair: Veth,
    /// The kernel's thread that receives at the server's end. Its time counts as the server's.
    pub(crate) receiver: u32,
    client: Interface,
}

impl Wire {
    pub(crate) fn new(harness: &Harness, number: u8) -> Result<Self> {
        let (pair, cores) = (Veth::new(number, 1), &harness.cores);
        let receiver = receive_on(&pair.server_link, cores[0])?;
        let client = pair.at_client(|| {
            receive_on(&pair.client_link, cores[cores.len() - 1])?;
            attach(&pair.client_link, &Vec::from_iter((0..PORTS).map(|at| source(&pair, at))))
        })?;
        Ok(Self { pair, receiver, client })
    }

    /// Sends the queries of `range` as fast as they are answered.
    pub(crate) fn saturate(
        &self,
        server: SocketAddr,
        queries: &Queries,
        mut range: Range<usize>,
    ) -> Result<LoadStats> {
        let socket = &self.client.queues[0];
        let (mut claim, mut poller) = (socket.claim()?, sys::Poller::new([socket.as_fd()]));
        let to = Endpoint { mac: Veth::SERVER_MAC, address: server };
        let mut stats = LoadStats { sent: range.len(), ..LoadStats::default() };
        let (mut rcodes, mut message) = (vec![None; 1 << u16::BITS], Vec::new());
        let (start, mut in_flight) = (Instant::now(), 0_usize);
        while !range.is_empty() || in_flight > 0 {
            let (received, mut sender) = claim.receive();
            for Datagram { payload, .. } in received.frames().filter_map(Datagram::parse) {
                let id = payload.first_chunk().map(|id| usize::from(u16::from_be_bytes(*id)));
                if let Some(rcode) = id.and_then(|id| rcodes[id].take()) {
                    stats.count(payload, rcode);
                    in_flight = in_flight.saturating_sub(1);
                }
            }
            for index in range.by_ref().take(WINDOW - in_flight) {
                let ((query, rcode), id) = (queries.get(index), index as u16);
                query.clone_into(&mut message);
                message[..2].copy_from_slice(&id.to_be_bytes());
                rcodes[usize::from(id)] = Some(rcode);
                let from = Endpoint { mac: Veth::CLIENT_MAC, address: source(&self.pair, index) };
                sender.push(|frame| xdp::write_frame(from, to, &[], &message, frame));
                in_flight += 1;
            }
            // The thread that receives for us needs this core.
            let must_wait = !sender.flush().is_pending && received.waiting() == 0;
            if must_wait && poller.wait(Some(REPLY_TIMEOUT))?.count() == 0 {
                in_flight = 0;
            }
        }
        Ok(LoadStats { duration: start.elapsed(), ..stats })
    }
}

/// Takes the datagrams for `addresses` on an interface.
pub(super) fn attach(name: &str, addresses: &[SocketAddr]) -> Result<Interface> {
    let network = Network::read()?;
    let (interface, _) = Interface::attach(&network, name, Some(Mode::Native))?;
    interface.follow(&interface.reach(&network, addresses).context("the interface has gone")?)?;
    Ok(interface)
}

fn source(pair: &Veth, index: usize) -> SocketAddr {
    (pair.host(2)[0], FIRST_PORT + (index % PORTS) as u16).into()
}

/// Gives a link a thread of its own to receive with, on `core`. Otherwise the sender's core would
/// do that work. Without XDP, veth uses the thread only if the receiver has GRO and the sender no TSO.
fn receive_on(link: &str, core: usize) -> Result<u32> {
    let script = "ethtool -K $0 gro on tso off; mount -t sysfs sysfs /sys; \
                  echo 1 >/sys/class/net/$0/threaded";
    testkit::run(Command::new("unshare").args(["--mount", "sh", "-ec", script, link])).success();
    let is_ours = |pid: &u32| {
        let name = fs::read_to_string(format!("/proc/{pid}/comm"));
        name.is_ok_and(|name| name.starts_with(&format!("napi/{link}-")))
    };
    let mut pids =
        fs::read_dir("/proc")?.filter_map(|it| it.ok()?.file_name().to_str()?.parse().ok());
    let thread = pids.find(is_ours).with_context(|| format!("{link} has no NAPI thread"))?;
    usage::pin(&[thread], &[core]);
    Ok(thread)
}
