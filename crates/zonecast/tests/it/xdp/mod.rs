//! AF_XDP on veth pairs. The kernel's counts show which way a query took.

mod answers;
mod frames;
mod lifecycle;
mod refusals;

use std::net::IpAddr;

use testkit::{Client, Daemon, Scratch, Veth, isolate, tsig_table};

use crate::monitoring::stat;
use crate::serving::example_zone;

const QUEUES: usize = 4;

/// A zone whose `big` has TXT records of 1,000 bytes, and whose `huge` has 3,000.
fn setup() -> (Scratch, Veth) {
    isolate();
    let texts = |name, count| (0..count).map(move |at| format!("{name} TXT {at:0>237}\n"));
    let records = String::from_iter(texts("big", 4).chain(texts("huge", 12)));
    (example_zone(&format!("www A 192.0.2.7\n{records}")).0, Veth::new(0, QUEUES))
}

/// `server` and `zone` are more lines for those tables. `rest` follows `interfaces`.
fn config(pairs: &[&Veth], server: &str, zone: &str, rest: &str) -> String {
    let links = Vec::from_iter(pairs.iter().map(|pair| &pair.server_link));
    format!(
        "[server]\nlisten = ['0.0.0.0:53', '[::]:53']\nworkers = 2\n{server}\n{}\n\
         [[zone]]\nname = 'example.org'\nfile = 'example.org.zone'\n{zone}\n\
         [xdp]\ninterfaces = {links:?}\n{rest}",
        tsig_table()
    )
}

fn client(server: IpAddr) -> Client {
    Client::new((server, 53).into())
}

fn frames(daemon: &Daemon) -> u64 {
    stat(daemon, "/xdp_frames")
}

fn status(daemon: &Daemon) -> serde_json::Value {
    daemon.ctl(&["status", "--json"]).success().json()
}

/// Asks from the client's end, and tells whether the answer came through AF_XDP.
fn is_answered_by_xdp(daemon: &Daemon, pair: &Veth, server: IpAddr) -> bool {
    let before = frames(daemon);
    assert_eq!(pair.at_client(|| client(server).ask("www.example.org", "A")).data(), ["192.0.2.7"]);
    frames(daemon) > before
}
