//! What QUIC and dnstap cost.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Result, ensure};
use testkit::{QuicClient, Setup, certify, free_port, loopback};

use super::cost::{self, Case, TURNS_WHEN_CLOSE};
use crate::harness::Harness;
use crate::load::{self, quic};
use crate::queries::Queries;
use crate::server::Server;
use crate::server::Subject::{Knot, Zonecast};
use crate::workload::{ROOT500, TLD1M, Workload};

type NewClient = fn(SocketAddr, &Path) -> QuicClient;

/// The figure, the client, the queries of a turn, and the streams at once on a connection that is
/// used again. Knot 3.4 stalls with eight.
const QUIC_LOADS: [(&str, NewClient, usize, usize); 4] = [
    ("quic-new", QuicClient::new, 500, 0),
    ("quic-new-p384", QuicClient::with_p384, 100, 0),
    ("quic-reused", QuicClient::new, 5000, 1),
    ("quic-pipelined", QuicClient::new, 5000, 4),
];

/// Both servers have the same P-256 certificate, and no session is resumed.
pub(super) fn quic(harness: &Harness) -> Result<()> {
    let (workload, shared) = (Workload::open(harness, ROOT500)?, harness.scratch());
    certify(&shared, "server");
    let [certificate, key] = ["server.pem", "server.key"].map(|name| shared.join(name));
    let (queries, mut servers) = (Queries::hits(harness, &workload), Vec::new());
    for subject in harness.subjects().filter(|it| [Zonecast, Knot].contains(it)) {
        let (mut setup, port) = (subject.primary(harness, &workload), free_port());
        match subject {
            Knot => {
                setup.server_lines += &format!(
                    "listen-quic: 127.0.0.1@{port}\ncert-file: {certificate:?}\nkey-file: {key:?}\n"
                )
            }
            _ => {
                setup.sections += &format!(
                    "[tls]\ncertificate = {certificate:?}\nkey = {key:?}\n[quic]\nlisten = ['127.0.0.1:{port}']\n"
                )
            }
        }
        servers.push((Server::start(harness, subject, harness.scratch(), &setup)?, loopback(port)));
    }
    for (name, new_client, count, depth) in QUIC_LOADS {
        for (server, address) in (0..TURNS_WHEN_CLOSE).flat_map(|_| &servers) {
            let client = &new_client(*address, &certificate);
            server.pin(1);
            let (before, range) = (server.cpu_time(), 0..harness.scaled(count));
            let stats = load::generate(harness, || quic::exchange(client, &queries, range, depth))?;
            // Closing the connections is part of their cost.
            server.wait_until_idle()?;
            let cpu = server.cpu_time().saturating_sub(before).as_secs_f64();
            server.unpin();
            ensure!(stats.lost() == 0, "{} has lost {} queries", server.subject, stats.lost());
            server.record(format!("{name}.cpu_us"), cpu * 1e6 / stats.answered as f64);
        }
    }
    Ok(())
}

/// The CPU time includes that of the thread which writes the file.
pub(super) fn dnstap(harness: &Harness) -> Result<()> {
    let workload = Workload::open(harness, TLD1M)?;
    let (queries, plain) =
        (Queries::hits(harness, &workload), Zonecast.primary(harness, &workload));
    let tapped = Setup {
        sections: "[dnstap]\nsink = 'file:tap'\n".into(),
        ..Zonecast.primary(harness, &workload)
    };
    let [tapped, plain] =
        [tapped, plain].map(|setup| Server::start(harness, Zonecast, harness.scratch(), &setup));
    let (tapped, plain) = (tapped?, plain?);
    let cases = [("with-dnstap", &tapped), ("without-dnstap", &plain)].map(|(name, server)| Case {
        name,
        server,
        queries: &queries,
    });
    cost::compare(harness, cases.into(), cost::over_udp, queries.len().div_ceil(harness.turns()));
    tapped.wait_until_idle()?;
    ensure!(tapped.counter("dnstap_frames")? > 0.0, "no frame was written");
    tapped.record("with-dnstap.dropped_frames", tapped.counter("dnstap_dropped")?);
    Ok(fs::remove_file(tapped.scratch.join("tap"))?)
}
