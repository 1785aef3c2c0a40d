//! Runs the real `zonecast` binary, and NSD, Knot, BIND and Unbound beside it.
//!
//! Whatever goes wrong here panics with its cause, which is what a test wants.
//!
//! ```text
//! let scratch = Scratch::new();
//! scratch.write("zones/example.org.zone", zone_text("example.org", 1, "www A 192.0.2.1"));
//! let daemon = Daemon::start(&scratch, "[[source]]\npath = 'zones'");
//! assert_eq!(daemon.ask("www.example.org", "A").data(), ["192.0.2.1"]);
//! daemon.ctl(&["reload"]).success();
//! ```

mod api;
mod client;
mod clock;
mod daemon;
pub mod format_1;
mod network;
mod output;
mod peer;
mod process;
mod proxy;
mod quic;
mod response;
mod scratch;
mod update;
mod veth;
mod wait;

pub use api::{API_SECRET, Api, ApiReply, rrset};
pub use client::{Client, read_frame, write_frame};
pub use clock::FakeClock;
pub use daemon::Daemon;
pub use hickory_proto::op::ResponseCode;
pub use network::{free_port, isolate, loopback};
pub use output::{Output, run, run_with_input};
pub use peer::{
    Peer, PowerDns, Setup, Software, TSIG_NAME, TSIG_SECRET, Unbound, powerdns_command, tsig_table,
};
pub use process::Process;
pub use proxy::Proxy;
pub use quic::{QuicClient, certify};
pub use response::Response;
pub use rustix::process::Signal;
pub use scratch::{Scratch, binary, released_binary, shared, zone_text};
pub use update::{address_update, txt_update};
pub use veth::Veth;
pub use wait::{DEADLINE, wait_for, wait_until};
