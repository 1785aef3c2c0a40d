//! NSD, Knot, BIND and Unbound, found on PATH. They run only after [`crate::isolate`].

mod bind;
mod knot;
mod nsd;
mod powerdns;
mod unbound;

use std::net::{IpAddr, Ipv4Addr};
use std::ops::Deref;
use std::path::PathBuf;
use std::process::Command;

pub use powerdns::{PowerDns, powerdns_command};
pub use unbound::Unbound;

use crate::network::assert_isolated;
use crate::{Client, Process, Response, Scratch, Signal, free_port, loopback};

/// The one TSIG key of the tests, an HMAC-SHA256 key.
pub const TSIG_NAME: &str = "xfr";
pub const TSIG_SECRET: &str = "b25seSBmb3IgdGVzdHMgb24gbG9vcGJhY2sgLi4uLi4=";

/// That key in zonecast's config.
pub fn tsig_table() -> String {
    format!("[key.{TSIG_NAME}]\nalgorithm = 'hmac-sha256'\nsecret = '{TSIG_SECRET}'\n")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Software {
    Nsd,
    Knot,
    Bind,
}

impl Software {
    pub const ALL: [Self; 3] = [Self::Nsd, Self::Knot, Self::Bind];

    pub fn program(self) -> &'static str {
        match self {
            Self::Nsd => "nsd",
            Self::Knot => "knotd",
            Self::Bind => "named",
        }
    }
}

/// What a peer serves, and how. Responses are minimal, RRL is off, and loopback may transfer.
#[derive(Clone, Debug)]
pub struct Setup {
    /// What Knot listens on. The other peers keep to 127.0.0.1.
    pub address: IpAddr,
    pub port: u16,
    pub workers: usize,
    /// Each zone's name and file, which may be relative to the peer's folder.
    pub zones: Vec<(String, PathBuf)>,
    /// The port of the primary, which makes the peer a secondary for all its zones.
    pub primary: Option<u16>,
    /// The ports that get NOTIFY.
    pub notify: Vec<u16>,
    /// Transfers and NOTIFY need the key [`TSIG_NAME`].
    pub tsig: bool,
    /// A reloaded file yields an IXFR.
    pub ixfr: bool,
    /// More config, in the peer's syntax and without indentation: for the `server` section or
    /// BIND's `options`; for every zone; and whole sections, which come before the zones.
    pub server_lines: String,
    pub zone_lines: String,
    pub sections: String,
}

impl Setup {
    /// A primary for one zone.
    pub fn primary(zone: &str, file: impl Into<PathBuf>) -> Self {
        Self { zones: vec![(zone.into(), file.into())], ..Self::default() }
    }

    /// A secondary for one zone.
    pub fn secondary(zone: &str, primary: u16) -> Self {
        Self { primary: Some(primary), ..Self::primary(zone, format!("{zone}.copy")) }
    }
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            address: Ipv4Addr::LOCALHOST.into(),
            port: free_port(),
            workers: 1,
            zones: Vec::new(),
            primary: None,
            notify: Vec::new(),
            tsig: false,
            ixfr: true,
            server_lines: String::new(),
            zone_lines: String::new(),
            sections: String::new(),
        }
    }
}

/// A running NSD, Knot or BIND. Its config is `peer.conf` in its folder, and Knot's control socket
/// is `knot.sock`.
pub struct Peer {
    process: Process,
    port: u16,
    _scratch: Scratch,
}

impl Peer {
    /// Starts a peer and waits until it answers, for its zones too if it is their primary.
    #[track_caller]
    pub fn start(software: Software, scratch: &Scratch, setup: &Setup) -> Self {
        let peer = Self::launch(Self::prepare(software, scratch, setup), scratch, setup.port);
        peer.wait_until_answering(peer.client());
        for (zone, _) in setup.zones.iter().filter(|_| setup.primary.is_none()) {
            crate::wait_for(&format!("{software:?} to load {zone}"), || peer.client().serial(zone));
        }
        peer
    }

    /// Writes the config, and gives the command that runs the peer in the foreground.
    pub fn prepare(software: Software, scratch: &Scratch, setup: &Setup) -> Command {
        let folder = scratch.path().display().to_string();
        let mut command = scratch.command(software.program());
        let config = match software {
            Software::Nsd => {
                command.arg("-d");
                nsd::config(setup, &folder)
            }
            Software::Knot => {
                command.args(["-m", knot::CONFIG_MEBIBYTES]);
                knot::config(setup, &folder)
            }
            Software::Bind => {
                command.args(["-g", "-n", &setup.workers.to_string()]);
                bind::config(setup, &folder)
            }
        };
        command.arg("-c").arg(scratch.write("peer.conf", config));
        command
    }

    /// Runs a prepared command, and does not wait.
    #[track_caller]
    pub fn launch(mut command: Command, scratch: &Scratch, port: u16) -> Self {
        assert_isolated();
        Self {
            process: Process::spawn(&mut command, scratch.join("peer.log")),
            port,
            _scratch: scratch.clone(),
        }
    }

    /// Makes the peer read its changed files. It does so in the background.
    pub fn reload(&self) {
        self.signal(Signal::HUP);
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn client(&self) -> Client {
        Client::new(loopback(self.port))
    }

    #[track_caller]
    pub fn ask(&self, name: &str, rtype: &str) -> Response {
        self.client().ask(name, rtype)
    }
}

impl Deref for Peer {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

/// Indents `lines` as Knot's parser demands.
fn indent(lines: &str, spaces: usize) -> String {
    lines.lines().map(|line| format!("{:spaces$}{line}\n", "")).collect()
}
