//! Secondaries of one large zone.

use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use testkit::Setup;
use wire::Rtype;

use super::cost::{self, Entrant, TURNS_WHEN_CLOSE};
use crate::feeder::{Feeder, Recording};
use crate::lab::Lab;
use crate::queries::Queries;
use crate::server::Contender::{self, Zonecast};
use crate::server::Server;
use crate::workload::{NL, NL_TENTH, ROOT500, TLD, TLD1M, Workload};
use crate::{load, usage};

/// A change adds a record to five delegations and removes one from five others.
const NAMES_A_CHANGE: usize = 5;

/// The stream's changes are ten times that size, so that a merge comes every few seconds.
const NAMES_A_STREAMED_CHANGE: usize = 50;
const CHANGES_A_SECOND: usize = 100;
const MERGES: usize = 4;

/// A secondary with a primary of its own.
pub(super) struct Secondary<'a> {
    pub(super) server: Server<'a>,
    feeder: Feeder,
    /// From its start until it served the zone.
    seconds: f64,
}

impl<'a> Secondary<'a> {
    /// `adjust` may alter the set-up, and changes add records of `rtype`.
    pub(super) fn start(
        lab: &'a Lab,
        who: Contender,
        recording: &Arc<Recording>,
        rtype: Rtype,
        adjust: impl FnOnce(&mut Setup),
    ) -> Result<Self> {
        let feeder = Feeder::start(recording, rtype)?;
        let mut setup = who.secondary(lab, TLD, feeder.port);
        adjust(&mut setup);
        let server = Server::launch(lab, who, lab.scratch(), &setup);
        let seconds = server.seconds_to_serve(&[TLD.into()])?;
        server.wait_until_idle()?;
        Ok(Self { server, feeder, seconds })
    }

    /// Milliseconds from the NOTIFY until a change to these delegations is served.
    fn change(&self, labels: &[String]) -> Result<f64> {
        let change = self.feeder.change(labels.iter())?;
        let start = Instant::now();
        self.feeder.notify(&self.server)?;
        self.feeder.wait_until_served(&self.server, &change)?;
        Ok(start.elapsed().as_secs_f64() * 1e3)
    }
}

pub(super) fn ixfr(lab: &Lab) -> Result<()> {
    let workloads = [TLD1M, ROOT500, NL_TENTH, NL].map(|shape| Workload::open(lab, shape));
    let workloads = workloads.into_iter().collect::<Result<Vec<_>>>()?;
    let mut secondaries = Vec::new();
    for workload in &workloads {
        let (name, recording) = (workload.name, record(lab, workload)?);
        for who in lab
            .contenders()
            .filter(|&who| who == Zonecast || [TLD1M.name, ROOT500.name].contains(&name))
        {
            if let Some(secondary) =
                lab.attempt(who, || Secondary::start(lab, who, &recording, Rtype::NS, |_| ()))
            {
                lab.record(format!("{name}.axfr_in_s"), who, secondary.seconds);
                secondaries.push((format!("{name}.ixfr_ms"), workload, secondary));
            }
        }
    }
    time_changes(lab, secondaries);
    Ok(())
}

/// Gives the secondaries 10-record changes in turn. Each has the name of its figure, and its zone.
pub(super) fn time_changes(lab: &Lab, mut secondaries: Vec<(String, &Workload, Secondary)>) {
    for turn in 0..=TURNS_WHEN_CLOSE {
        secondaries.retain(|(figure, workload, secondary)| {
            let server = &secondary.server;
            let timed = lab.attempt(server.who, || {
                let milliseconds = secondary
                    .change(&workload.labels[turn * NAMES_A_CHANGE..][..NAMES_A_CHANGE])?;
                // The first change has nothing to remove.
                if turn > 0 {
                    server.record(figure, milliseconds);
                }
                server.wait_until_idle_for(Duration::from_millis(40))
            });
            timed.is_some()
        });
    }
}

pub(super) fn overlay(lab: &Lab) -> Result<()> {
    let workload = Workload::open(lab, TLD1M)?;
    let (recording, queries) = (record(lab, &workload)?, Queries::hits(lab, &workload));
    let start = || Secondary::start(lab, Zonecast, &recording, Rtype::NS, |_| ());
    let (changed, fresh) = (start()?, start()?);
    changed.change(&workload.labels.iter().step_by(100).cloned().collect::<Vec<_>>())?;
    changed.server.wait_until_idle()?;
    let entrant = |name, server| Entrant { name, server, queries: &queries };
    let entrants = vec![entrant("overlay", &changed.server), entrant("fresh", &fresh.server)];
    cost::compare(lab, entrants, cost::over_udp, queries.len().div_ceil(lab.turns()));
    ensure!(
        changed.server.counter("overlay_bytes")? > 0.0,
        "the overlay was merged before it was measured"
    );
    drop(changed);

    let server = &fresh.server;
    let rate = cost::capacity(server, &queries)? / 2.0;
    let (mut tally, ()) = load::during(server, &queries, rate, || stream(&fresh, &workload))?;
    server.record("stream.lost_queries", tally.lost() as f64);
    server.record("stream.offered_per_s", tally.per_second(tally.sent));
    server.record("stream.p99_us", tally.latency(0.99));
    Ok(())
}

/// Sends changes at a fixed pace through several merges, and records how much the peaks of memory
/// and disk grow from the second merge's period to the last one's.
fn stream(Secondary { server, feeder, .. }: &Secondary, workload: &Workload) -> Result<()> {
    let (start, merged_before) = (Instant::now(), server.counter("merges")?);
    let mut labels = workload.labels.iter().cycle();
    let mut peaks = [(0.0_f64, 0.0_f64); MERGES];
    let mut sent = 0;
    loop {
        sleep(
            (Duration::from_secs(sent as u64) / CHANGES_A_SECOND as u32)
                .saturating_sub(start.elapsed()),
        );
        let change = feeder.change(labels.by_ref().take(NAMES_A_STREAMED_CHANGE))?;
        feeder.notify(server)?;
        sent += 1;
        if sent % (CHANGES_A_SECOND / 4) > 0 {
            continue;
        }
        let merges = (server.counter("merges")? - merged_before) as usize;
        let Some((memory, disk)) = peaks.get_mut(merges) else {
            feeder.wait_until_served(server, &change)?;
            break;
        };
        *memory = memory.max(server.memory_megabytes());
        *disk = disk.max(usage::disk_megabytes(&server.scratch.join("state")));
        ensure!(
            start.elapsed() < server.lab.patience(),
            "only {merges} merges in {sent} changes, at serial {:?}",
            server.client().serial(TLD)
        );
    }
    server.record("stream.changes_per_s", sent as f64 / start.elapsed().as_secs_f64());
    for (period, (memory, disk)) in [("early", peaks[1]), ("late", peaks[MERGES - 1])] {
        server.record(format!("stream.{period}_memory_mb"), memory);
        server.record(format!("stream.{period}_disk_mb"), disk);
    }
    Ok(())
}

/// The zone's AXFR, as zonecast sends it.
pub(super) fn record(lab: &Lab, workload: &Workload) -> Result<Arc<Recording>> {
    Recording::of(&Server::start(lab, Zonecast, lab.scratch(), &Zonecast.primary(lab, workload))?)
}
