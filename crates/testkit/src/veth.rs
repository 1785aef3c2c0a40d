//! A veth pair from this thread's private namespace to a client's.

use std::fs::File;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::AsRawFd;
use std::process::{self, Command};
use std::{panic, thread};

use crate::network::{assert_isolated, enter, new_namespace};
use crate::{run, wait_until};

/// Pair `n` has the networks 10.53.`n`.0/24 and fd53:`n`::/64. The server is host 1 in both, and the
/// client host 2.
pub struct Veth {
    /// The names of the two ends. They are unlike those of any other process's pairs.
    pub server_link: String,
    pub client_link: String,
    number: u8,
    client_namespace: File,
}

impl Veth {
    pub const SERVER_MAC: [u8; 6] = [2, 0, 0, 0, 0x53, 1];
    pub const CLIENT_MAC: [u8; 6] = [2, 0, 0, 0, 0x53, 2];

    #[track_caller]
    pub fn new(number: u8, queues: usize) -> Self {
        assert_isolated();
        let [server_link, client_link] =
            ['s', 'c'].map(|end| format!("{end}{number}-{}", process::id()));
        let pair = Self { server_link, client_link, number, client_namespace: new_namespace() };
        let end = |name: &str, mac: [u8; 6]| {
            let mac = mac.map(|byte| format!("{byte:02x}")).join(":");
            format!("name {name} address {mac} numrxqueues {queues} numtxqueues {queues}")
        };
        Self::ip(&format!(
            "link add {} type veth peer {} netns /proc/{}/fd/{}",
            end(&pair.server_link, Self::SERVER_MAC),
            end(&pair.client_link, Self::CLIENT_MAC),
            process::id(),
            pair.client_namespace.as_raw_fd(),
        ));
        let raise = |link: &str, [ipv4, ipv6]: [IpAddr; 2]| {
            Self::ip(&format!("address add {ipv4}/24 dev {link}"));
            Self::ip(&format!("address add {ipv6}/64 dev {link} nodad"));
            Self::ip(&format!("link set {link} up"));
        };
        raise(&pair.server_link, pair.host(1));
        pair.at_client(|| raise(&pair.client_link, pair.host(2)));
        let wait = |link: &str| {
            wait_until("the link", || Self::ip(&format!("link show {link}")).contains("state UP"));
        };
        wait(&pair.server_link);
        pair.at_client(|| wait(&pair.client_link));
        pair
    }

    /// A host's IPv4 and IPv6 addresses.
    pub fn host(&self, host: u8) -> [IpAddr; 2] {
        let ipv6 = Ipv6Addr::new(0xfd53, self.number.into(), 0, 0, 0, 0, 0, host.into());
        [Ipv4Addr::new(10, 53, self.number, host).into(), ipv6.into()]
    }

    /// Runs `work` in the client's namespace. The sockets that it opens stay there.
    pub fn at_client<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let there = || {
            enter(&self.client_namespace);
            work()
        };
        thread::scope(|scope| scope.spawn(there).join())
            .unwrap_or_else(|it| panic::resume_unwind(it))
    }

    /// Runs `ip` with these words in this thread's namespace, and gives its output.
    #[track_caller]
    pub fn ip(words: &str) -> String {
        run(Command::new("ip").args(words.split(' '))).success().stdout
    }
}
