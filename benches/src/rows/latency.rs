//! Latency at half the best peer's capacity, at rest and while the zone is reloaded.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result};
use testkit::{Setup, Signal};

use super::cost;
use crate::lab::Lab;
use crate::load::{self, udp};
use crate::queries::Queries;
use crate::server::Contender::{self, Zonecast};
use crate::server::Server;
use crate::workload::{TLD, TLD1M, Workload};

/// One delegation in this many gets another server: too many changes to leave in an overlay.
const CHANGED_ONE_IN: usize = 10;

pub(super) fn during_reload(lab: &Lab) -> Result<()> {
    let workload = Workload::open(lab, TLD1M)?;
    let queries = Queries::hits(lab, &workload);
    let start = |who: Contender| {
        let scratch = lab.scratch();
        fs::copy(workload.source(), scratch.join("tld.zone"))?;
        Server::start(
            lab,
            who,
            scratch,
            &Setup { zones: vec![(TLD.into(), "tld.zone".into())], ..who.setup(lab) },
        )
    };
    // The tld1m row may have shown which peer is the best. Otherwise they are all tried.
    let known = lab
        .results()
        .peers("tld1m-referral.cpu_us")
        .into_iter()
        .find(|(who, _)| lab.peers.contains(who));
    let mut peers = Vec::new();
    for who in known.map_or(lab.peers.clone(), |(who, _)| vec![who]) {
        let server = start(who)?;
        peers.push((cost::capacity(&server, &queries)?, server));
    }
    let (capacity, best) =
        peers.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).context("no peer is on PATH")?;
    for server in [start(Zonecast)?, best] {
        lab.attempt(server.who, || measure(&server, &workload, &queries, capacity / 2.0));
    }
    Ok(())
}

fn measure(server: &Server, workload: &Workload, queries: &Queries, rate: f64) -> Result<()> {
    let (lab, client) = (server.lab, server.client());
    let serial = client.serial(TLD).context("no SOA")? + 1;
    write_edition(workload, serial, &server.scratch.join("next.zone"))?;
    rustix::fs::sync();
    server.pin(1);
    let at_rest = load::generate(lab, || {
        udp::offer(server.address, queries, rate, |elapsed| elapsed < lab.seconds(2.0))
    })?;
    let (reloading, ()) = load::during(server, queries, rate, || {
        fs::rename(server.scratch.join("next.zone"), server.scratch.join("tld.zone"))?;
        server.process.signal(Signal::HUP);
        server.wait("the new serial", || Ok(client.serial(TLD) == Some(serial)))?;
        // What a server does after the switch, such as a merge or freeing the old zone, counts too.
        server.wait("the merge", || {
            std::thread::sleep(lab.seconds(3.0));
            Ok(server.who != Zonecast || server.counter("overlay_bytes")? == 0.0)
        })?;
        Ok(())
    })?;
    for (name, mut tally) in [("latency-rest", at_rest), ("latency-reload", reloading)] {
        server.record(format!("{name}.offered_per_s"), tally.per_second(tally.sent));
        server.record(format!("{name}.duration_s"), tally.duration.as_secs_f64());
        server.record(format!("{name}.lost_share"), tally.share(tally.lost()));
        server.record(format!("{name}.p50_us"), tally.latency(0.5));
        server.record(format!("{name}.p99_us"), tally.latency(0.99));
    }
    Ok(())
}

/// The workload with a new serial and more NS records. Its first line is its SOA.
fn write_edition(workload: &Workload, serial: u32, path: &Path) -> Result<()> {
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
