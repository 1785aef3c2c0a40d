//! Loopback ports and private network namespaces.

use std::fs::{self, File};
use std::io::Read;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixDatagram};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Mutex;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

/// Below the kernel's ephemeral ports, so that no client takes a port before its server binds it.
const PORTS: Range<u16> = 10_000..32_000;

static PRIVATE_NAMESPACES: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
static PORT_CLAIMS: Mutex<Vec<UnixDatagram>> = Mutex::new(Vec::new());

pub fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

/// A port that is free for UDP and TCP, and that no other test is given while this process lives.
pub fn free_port() -> u16 {
    // A trial bind would be held open by any child that another test forks at that moment.
    let table =
        |name| fs::read_to_string(format!("/proc/thread-self/net/{name}")).unwrap_or_default();
    let sockets = ["udp", "udp6", "tcp", "tcp6"].map(table).concat();
    let claim = |port: u16| {
        let name =
            net::SocketAddr::from_abstract_name(format!("zonecast-test-port-{port}")).ok()?;
        let claim = UnixDatagram::bind_addr(&name).ok()?;
        PORT_CLAIMS.lock().unwrap().push(claim);
        Some(port)
    };
    let unbound = |port: &u16| !sockets.contains(&format!(":{port:04X} "));
    PORTS.map(|_| fastrand::u16(PORTS)).filter(unbound).find_map(claim).expect("no port is free")
}

/// Moves this thread, and the threads and processes that it starts from now on, into a new network
/// namespace that has only loopback. Needs root.
pub fn isolate() {
    enter(&new_namespace());
    PRIVATE_NAMESPACES.lock().unwrap().push(namespace());
}

/// A network namespace that has only loopback, and ends when nothing uses it any more.
pub(crate) fn new_namespace() -> File {
    let mut holder = Command::new("unshare")
        .args(["--net", "sh", "-c", "ip link set lo up && echo && read _"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .expect("cannot run unshare");
    let ready = holder.stdout.as_mut().expect("piped").read_exact(&mut [0]);
    let namespace = ready.and_then(|()| File::open(format!("/proc/{}/ns/net", holder.id())));
    holder.wait().expect("cannot wait for unshare");
    namespace.expect("cannot make a network namespace, which needs root and iproute2")
}

pub(crate) fn enter(namespace: &File) {
    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))
        .expect("cannot enter a network namespace");
}

/// Other nameservers send queries and NOTIFYs of their own accord, so they run only in a
/// namespace with no route out.
#[track_caller]
pub(crate) fn assert_isolated() {
    let isolated = PRIVATE_NAMESPACES.lock().unwrap().contains(&namespace());
    assert!(isolated, "call testkit::isolate() before starting any server of this test");
}

fn namespace() -> PathBuf {
    fs::read_link("/proc/thread-self/ns/net").expect("cannot read /proc")
}
