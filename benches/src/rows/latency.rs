//! Latency at half the best peer's capacity, at rest and while the zone is reloaded.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result};
use testkit::{Setup, Signal};

use super::cost;
use crate::harness::Harness;
use crate::load::{self, udp};
use crate::queries::Queries;
use crate::server::Server;
use crate::server::Subject;
use crate::workload::{TLD, TLD1M, Workload};

/// One delegation in this many gets another server: too many changes to leave in an overlay.
const CHANGED_ONE_IN: usize = 10;

/// The best peer's capacity as a share of ours, which sets the rate in a run without peers.
const BEST_PEERS_SHARE: f64 = 0.5;

pub(super) fn during_reload(harness: &Harness) -> Result<()> {
    let workload = Workload::open(harness, TLD1M)?;
    let queries = Queries::hits(harness, &workload);
    let start = |subject: Subject| {
        let scratch = harness.scratch();
        fs::copy(workload.source(), scratch.join("tld.zone"))?;
        Server::start(
            harness,
            subject,
            scratch,
            &Setup { zones: vec![(TLD.into(), "tld.zone".into())], ..subject.setup(harness) },
        )
    };
    // The tld1m row may have shown which peer is the best. Otherwise they are all tried.
    let known = harness
        .results()
        .peers("tld1m-referral.cpu_us")
        .into_iter()
        .find(|(subject, _)| harness.peers.contains(subject));
    let mut peers = Vec::new();
    for subject in known.map_or(harness.peers.clone(), |(subject, _)| vec![subject]) {
        let server = start(subject)?;
        peers.push((cost::capacity(&server, &queries)?, server));
    }
    let best = peers.into_iter().max_by(|a, b| a.0.total_cmp(&b.0));
    let mut servers = harness.zonecasts().map(start).collect::<Result<Vec<_>>>()?;
    let capacity = match best {
        Some((capacity, peer)) => {
            servers.push(peer);
            capacity
        }
        None => BEST_PEERS_SHARE * cost::capacity(&servers[0], &queries)?,
    };
    for server in servers {
        harness.attempt(server.subject, || measure(&server, &workload, &queries, capacity / 2.0));
    }
    Ok(())
}

fn measure(server: &Server, workload: &Workload, queries: &Queries, rate: f64) -> Result<()> {
    let (harness, client) = (server.harness, server.client());
    let serial = client.serial(TLD).context("no SOA")? + 1;
    write_changed_zone(workload, serial, &server.scratch.join("next.zone"))?;
    rustix::fs::sync();
    server.pin(1);
    let at_rest = load::generate(harness, || {
        udp::offer(server.address, queries, rate, |elapsed| elapsed < harness.seconds(2.0))
    })?;
    let (reloading, ()) = load::during(server, queries, rate, || {
        fs::rename(server.scratch.join("next.zone"), server.scratch.join("tld.zone"))?;
        server.process.signal(Signal::HUP);
        server.wait("the new serial", || Ok(client.serial(TLD) == Some(serial)))?;
        // What a server does after the switch, such as a merge or freeing the old zone, counts too.
        server.wait("the merge", || {
            std::thread::sleep(harness.seconds(3.0));
            Ok(!server.subject.is_zonecast() || server.counter("overlay_bytes")? == 0.0)
        })?;
        Ok(())
    })?;
    for (name, mut stats) in [("latency-rest", at_rest), ("latency-reload", reloading)] {
        server.record(format!("{name}.offered_per_s"), stats.per_second(stats.sent));
        server.record(format!("{name}.duration_s"), stats.duration.as_secs_f64());
        server.record(format!("{name}.lost_share"), stats.share(stats.lost()));
        server.record(format!("{name}.p50_us"), stats.latency(0.5));
        server.record(format!("{name}.p99_us"), stats.latency(0.99));
    }
    Ok(())
}

/// The workload with a new serial and more NS records. Its first line is its SOA.
pub(super) fn write_changed_zone(workload: &Workload, serial: u32, path: &Path) -> Result<()> {
    let (mut old, mut new) =
        (BufReader::new(File::open(workload.source())?), BufWriter::new(File::create(path)?));
    let mut soa = String::new();
    old.read_line(&mut soa)?;
    let mut fields: Vec<_> = soa.split_whitespace().map(String::from).collect();
    *fields.iter_mut().nth_back(4).context("the first line is no SOA")? = serial.to_string();
    writeln!(new, "{}", fields.join(" "))?;
    std::io::copy(&mut old, &mut new)?;
    for label in workload.labels.iter().step_by(CHANGED_ONE_IN) {
        writeln!(new, "{label}.{TLD}. 3600 IN NS another.example.")?;
    }
    Ok(new.flush()?)
}
